//! Tests non-scaling filters that are made to grow.

use std::assert_matches;
use std::ops::Range;

use sepal_filter::internal::{FieldReader, FilterHeader};
use sepal_filter::{Error, Filter, Kind, Options, Removal};

const BOUNDED_KINDS: [Kind; 5] =
    [Kind::Plain, Kind::Counting, Kind::Deletable, Kind::Window { seconds: 86_400 }, Kind::Cuckoo];

fn get_items(numbers: Range<u64>) -> impl Iterator<Item = [u8; 8]> {
    numbers.map(u64::to_le_bytes)
}

/// Returns a full filter, and the number of items that it has accepted.
fn fill_filter(options: Options) -> (Filter, u64) {
    let mut filter = Filter::new(&options.expansion(0)).unwrap();
    let item_count = get_items(0..u64::MAX).take_while(|item| filter.insert(item).is_ok()).count();
    (filter, item_count as u64)
}

fn find_lowest_rate(filter: &mut Filter) -> f64 {
    match filter.enable_scaling(filter.error_rate() * 0.999, None) {
        Err(Error::ScalingErrorRate { lowest }) => lowest,
        result => panic!("{filter:?}: {result:?}"),
    }
}

#[test]
fn at_the_lowest_allowed_rate_a_filter_grows_within_that_rate_and_keeps_its_items() {
    const ITEM_COUNT: u64 = 100_000;
    const LOOKUP_COUNT: u64 = 200_000;
    for kind in BOUNDED_KINDS {
        for old_rate in [0.01, 0.24, 0.6] {
            let (mut filter, item_count) = fill_filter(Options::new(5000, old_rate).kind(kind));
            let lowest = find_lowest_rate(&mut filter);
            assert!((old_rate..=old_rate * 1.26).contains(&lowest), "{filter:?}: {lowest}");
            assert_eq!(
                filter.enable_scaling(lowest.next_down(), None),
                Err(Error::ScalingErrorRate { lowest })
            );
            filter.enable_scaling(lowest, Some(1)).unwrap();
            filter.insert_many(get_items(item_count..ITEM_COUNT)).unwrap();
            assert!(!filter.contains_many(get_items(0..ITEM_COUNT)).contains(&false), "{filter:?}");
            let results = filter.contains_many(get_items(ITEM_COUNT..ITEM_COUNT + LOOKUP_COUNT));
            let measured_rate = results.into_iter().map(f64::from).sum::<f64>() / LOOKUP_COUNT as f64;
            assert!(
                measured_rate.max(filter.estimated_error_rate()) <= lowest,
                "{filter:?}: {measured_rate}"
            );
        }
    }
}

#[test]
fn a_filter_keeps_its_128_bit_hash_at_a_rate_that_needs_only_64_bits() {
    for kind in BOUNDED_KINDS {
        let (mut filter, item_count) = fill_filter(Options::new(500, 9e-6).kind(kind));
        filter.enable_scaling(0.01, None).unwrap();
        filter.insert_many(get_items(item_count..3000)).unwrap();
        assert!(!filter.contains_many(get_items(0..3000)).contains(&false), "{filter:?}");
        let mut encoded = Vec::new();
        filter.encode_header(&mut encoded);
        let header = FilterHeader::decode(&mut FieldReader::new(&encoded)).unwrap();
        assert_eq!((header.options.hasher().bit_width(), &header), (128, &filter.to_header()));
        assert_eq!(Filter::new(filter.options()).unwrap().hasher().bit_width(), 64);
    }
}

#[test]
fn a_cuckoo_filter_removes_items_from_before_and_after_it_grew() {
    let (mut filter, item_count) = fill_filter(Options::new(1000, 0.01).kind(Kind::Cuckoo));
    filter.enable_scaling(0.02, None).unwrap();
    filter.insert_many(get_items(item_count..10_000)).unwrap();
    assert_eq!(filter.remove_many(get_items(0..5000)).unwrap(), [Removal::Removed; 5000]);
    assert!(!filter.contains_many(get_items(5000..10_000)).contains(&false));
}

#[test]
fn growth_after_an_overflow_layer_continues_from_the_first_layer() {
    let mut filters =
        (0..50_000).map(|seed| fill_filter(Options::new(100, 0.01).kind(Kind::Counting).seed(seed)));
    let (mut filter, item_count) = filters.find(|(filter, _)| filter.layer_count() == 2).unwrap();
    filter.enable_scaling(0.02, None).unwrap();
    filter.insert_many(get_items(item_count..200)).unwrap();
    assert_eq!(filter.layers()[2].shape().capacity, 200);
}

#[test]
fn a_classic_filter_becomes_the_scaling_filter_of_twice_its_rate() {
    let (mut filter, item_count) = fill_filter(Options::new(1000, 0.01).kind(Kind::Classic));
    assert_eq!(filter.enable_scaling(0.019, None), Err(Error::ScalingErrorRate { lowest: 0.02 }));
    filter.enable_scaling(0.1, None).unwrap();
    filter.insert_many(get_items(item_count..10_000)).unwrap();
    let mut expected = Filter::new(&Options::new(1000, 0.02).kind(Kind::Classic)).unwrap();
    expected.insert_many(get_items(0..10_000)).unwrap();
    assert_eq!(filter.to_header(), expected.to_header());
}

#[test]
fn a_rejected_request_leaves_the_filter_unchanged() {
    let (mut filter, _) = fill_filter(Options::new(1000, 0.01));
    let header = filter.to_header();
    for error_rate in [0.0, 1.0, f64::NAN] {
        assert_matches!(filter.enable_scaling(error_rate, None), Err(Error::ErrorRate { .. }));
    }
    assert_matches!(filter.enable_scaling(0.1, Some(0)), Err(Error::CannotEnableScaling(_)));
    assert_eq!(filter.enable_scaling(0.1, Some(u16::MAX)), Err(Error::Expansion));
    for options in [header.options.seed(1), header.options.kind(Kind::Counting), Options::new(1000, 1e-9)] {
        assert_matches!(filter.set_options(&options), Err(Error::Malformed(_)));
    }
    assert_eq!(filter.to_header(), header);
    for options in [Options::new(100, 0.01), Options::new(100, 0.01).kind(Kind::ClassicCuckoo).expansion(0)] {
        assert_matches!(
            Filter::new(&options).unwrap().enable_scaling(0.5, None),
            Err(Error::CannotEnableScaling(_))
        );
    }
}
