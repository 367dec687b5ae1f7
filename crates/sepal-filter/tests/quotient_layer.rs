//! A plain filter that grows into a quotient layer: its memory, its limits and its dumps.

use std::ops::Range;

use sepal_filter::internal::{DumpChunk, DumpHeader, Family, GrowthReason};
use sepal_filter::{Error, Filter, Kind, MAX_CAPACITY, MIN_ERROR_RATE, Options};

fn encode_items(numbers: Range<u64>) -> impl Iterator<Item = [u8; 8]> {
    numbers.map(u64::to_le_bytes)
}

fn create_filled_filter(options: Options, item_count: u64) -> Filter {
    let mut filter = Filter::new(&options.seed(7)).unwrap();
    filter.insert_many(encode_items(0..item_count)).unwrap();
    filter
}

fn export_filter(filter: &Filter) -> Vec<u8> {
    let mut file = Vec::new();
    filter.write_to(&mut file).unwrap();
    file
}

#[test]
fn memory_stays_below_19_bits_per_item_and_grows_in_small_steps() {
    let mut filter = create_filled_filter(Options::new(100, 0.01), 100_000);
    for number in 100_000..1_200_000u64 {
        let old_bytes = filter.memory();
        filter.insert(number.to_le_bytes()).unwrap();
        let new_bytes = filter.memory();
        assert!(new_bytes * 8 < 19 * number, "{new_bytes} bytes for {number} items");
        assert!(
            old_bytes < 1_000_000 || new_bytes - old_bytes < old_bytes / 100,
            "{old_bytes} to {new_bytes} bytes"
        );
    }
    assert_eq!(filter.layer_count(), 2);
}

#[test]
fn only_a_plain_filter_without_an_expansion_grows_into_one_layer() {
    let plain = Options::new(100, 0.01);
    for (options, expected_layers) in
        [(plain, 2), (plain.expansion(2), 5), (plain.expansion(4), 4), (plain.kind(Kind::Counting), 5)]
    {
        // The choice must survive an export.
        let mut filter =
            Filter::read_from(export_filter(&create_filled_filter(options, 10)).as_slice()).unwrap();
        filter.insert_many(encode_items(0..2500)).unwrap();
        assert_eq!(filter.layer_count(), expected_layers, "{options:?}");
    }
}

#[test]
fn every_error_rate_is_kept_up_to_the_item_limit() {
    for exponent in 0..=96 {
        let error_rate = (0.9 * 10f64.powf(-f64::from(exponent) / 4.0)).max(MIN_ERROR_RATE);
        for capacity in [1, 100, 1_000_000] {
            let options = Options::new(capacity, error_rate);
            let filter = Filter::new(&options).unwrap();
            let second_layer = filter.plan_next_layer(GrowthReason::Capacity, 0).unwrap();
            // A quotient layer has one probe. Below this rate its slots may be too narrow, and the filter adds Bloom layers.
            assert!(second_layer.shape.probe_count() == 1 || error_rate < 2e-17, "{options:?}");
            let item_count =
                if second_layer.shape.probe_count() == 1 { MAX_CAPACITY - 10_000 } else { MAX_CAPACITY / 2 };
            let forecast = options.forecast(item_count).unwrap();
            assert!(forecast.error_rate <= error_rate * 0.99, "{options:?}: {forecast:?}");
            assert_eq!(options.forecast(MAX_CAPACITY + 1), Err(Error::Capacity));
        }
    }
}

#[test]
fn wide_slots_keep_every_item() {
    for error_rate in [1e-5, 1e-9, 1e-16, MIN_ERROR_RATE] {
        let filter = create_filled_filter(Options::new(10, error_rate), 40_000);
        let copy = Filter::read_from(export_filter(&filter).as_slice()).unwrap();
        let results = copy.contains_many(encode_items(0..80_000));
        assert!(results[..40_000].iter().all(|&is_present| is_present), "{error_rate}");
        assert!(results[40_000..].iter().filter(|&&is_present| is_present).count() <= 2, "{error_rate}");
    }
}

#[test]
fn single_insertions_and_batches_give_the_same_bytes_as_a_reloaded_filter() {
    let batched = create_filled_filter(Options::new(100, 0.01), 60_000);
    let half_filled = create_filled_filter(Options::new(100, 0.01), 30_000);
    let mut reloaded = Filter::read_from(export_filter(&half_filled).as_slice()).unwrap();
    for item in encode_items(30_000..60_000) {
        reloaded.insert(item).unwrap();
    }
    assert_eq!(reloaded.memory(), batched.memory());
    assert!(export_filter(&reloaded) == export_filter(&batched));
}

#[test]
fn a_dump_continues_during_insertions_until_the_layer_has_doubled() {
    // At this rate a chunk covers eight blocks.
    let mut filter = create_filled_filter(Options::new(100, 1e-15), 270_000);
    let mut item_count = 270_000;
    let DumpChunk { mut cursor, data } = filter.dump_chunk(0, 1, false).unwrap().unwrap();
    let first_cursor = cursor;
    let header = DumpHeader::decode(&data, Family::Bloom).unwrap().header;
    let mut copy = Filter::allocate(&header).unwrap();
    let mut unloaded_bytes = header.dump_byte_count();
    while let Some(chunk) = filter.dump_chunk(cursor, 1, false).unwrap() {
        copy.load_chunk(&mut unloaded_bytes, chunk.cursor, &chunk.data).unwrap();
        cursor = chunk.cursor;
        filter.insert_many(encode_items(item_count..item_count + 10_000)).unwrap();
        item_count += 10_000;
    }
    assert!(cursor - first_cursor >= 5 && unloaded_bytes == 0);
    assert!(copy.capacity() > header.layers.iter().map(|layer| layer.shape.capacity).sum());
    assert!(!copy.contains_many(encode_items(0..270_000)).contains(&false));
    assert_eq!(copy.to_header().validate(), Ok(()));

    filter.insert_many(encode_items(item_count..2 * item_count)).unwrap();
    assert_eq!(filter.dump_chunk(first_cursor, 1, false), Err(Error::Changed));
}
