//! Tests the memory, the retention and the error rate of windows under different shapes of traffic.

use std::ops::Range;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use sepal_filter::{Error, Filter, Kind, Options};

const WINDOW: Kind = Kind::Window { seconds: 400 };
const QUARTER_MS: u64 = 100_000;
/// The items of a quarter arrive in this many evenly spaced batches, unless they arrive as a burst.
const STEADY_BATCH_COUNT: u64 = 10;

/// Maps the index of a quarter to its number of items.
type GetItemCount = fn(u64) -> u64;

fn to_time(millis: u64) -> SystemTime {
    UNIX_EPOCH + Duration::from_millis(millis)
}

fn create_window(options: Options) -> Filter {
    Filter::new_at(&options.kind(WINDOW), to_time(0)).unwrap()
}

fn get_items(quarter: u64, indexes: Range<u64>) -> impl Iterator<Item = [u8; 8]> {
    indexes.map(move |index| (quarter << 32 | index).to_le_bytes())
}

fn insert_quarter(filter: &mut Filter, quarter: u64, item_count: u64, batch_count: u64) {
    for batch in 0..batch_count {
        let indexes =
            (item_count * batch).div_ceil(batch_count)..(item_count * (batch + 1)).div_ceil(batch_count);
        if !indexes.is_empty() {
            let now = to_time(quarter * QUARTER_MS + QUARTER_MS * batch / batch_count);
            filter.insert_many_at(get_items(quarter, indexes), now).unwrap();
        }
    }
}

fn count_positives(filter: &Filter, items: impl Iterator<Item = [u8; 8]>, now_ms: u64) -> u64 {
    filter.contains_many_at(items, to_time(now_ms)).into_iter().map(u64::from).sum()
}

#[test]
fn forty_items_per_window_take_a_fraction_of_the_memory_of_the_capacity() {
    // The server adds 66 bytes for the key, and its target is 1,200 bytes.
    const MAX_BYTES: u64 = 1134;
    for counts in [[10, 10, 10, 10], [40, 0, 0, 0], [37, 1, 1, 1], [19, 1, 19, 1], [4, 8, 12, 16]] {
        for batch_count in [1, STEADY_BATCH_COUNT] {
            let mut filter = create_window(Options::new(1000, 0.001));
            for quarter in 0..20 {
                insert_quarter(&mut filter, quarter, counts[quarter as usize % 4], batch_count);
                assert!(filter.memory() <= MAX_BYTES, "{counts:?} in quarter {quarter}: {}", filter.memory());
            }
        }
    }
}

#[test]
fn every_shape_of_traffic_keeps_its_items_and_the_error_rate() {
    const LOOKUP_COUNT: u64 = 30_000;
    const ERROR_RATE: f64 = 0.01;
    let shapes: [(&str, GetItemCount); 7] = [
        ("idle, then the capacity", |quarter| if quarter % 6 == 5 { 8000 } else { 0 }),
        ("a trickle, then 5 times the capacity", |quarter| if quarter < 5 { 3 } else { 40_000 }),
        ("a rising ramp", |quarter| 10 << quarter),
        ("a falling ramp", |quarter| 20_000 >> quarter),
        ("alternating", |quarter| if quarter % 2 == 0 { 1 } else { 4000 }),
        ("a sawtooth", |quarter| 30 * 5u64.pow(quarter as u32 % 4)),
        ("steady at the capacity", |_| 2000),
    ];
    for (seed, (name, get_count)) in (0..).zip(shapes) {
        for batch_count in [1, STEADY_BATCH_COUNT] {
            let mut filter = create_window(Options::new(8000, ERROR_RATE).seed(seed));
            let mut highest_rate: f64 = 0.0;
            for quarter in 0..12 {
                insert_quarter(&mut filter, quarter, get_count(quarter), batch_count);
                let now_ms = (quarter + 1) * QUARTER_MS - 1;
                filter.free_expired_at(to_time(now_ms)).unwrap();
                for recent in quarter.saturating_sub(3)..=quarter {
                    let items = get_items(recent, 0..get_count(recent));
                    assert_eq!(count_positives(&filter, items, now_ms), get_count(recent), "{name}");
                }
                let positive_count = count_positives(&filter, get_items(1 << 20, 0..LOOKUP_COUNT), now_ms);
                highest_rate = highest_rate.max(positive_count as f64 / LOOKUP_COUNT as f64);
            }
            println!("{name}, {batch_count} batches per quarter: at most {highest_rate:.4}");
            assert!(highest_rate <= ERROR_RATE, "{name}: {highest_rate}");
        }
    }
}

#[test]
fn generations_of_full_layers_stay_within_a_fifth_of_the_error_rate() {
    for error_rate in [0.9, 0.01, 1e-9] {
        // The second layer is regular after a fast start, and reduced after a slow one.
        for (overflow_ms, expected_reduced_count) in [(0, 1), (QUARTER_MS / 2, 2)] {
            let mut filter = create_window(Options::new(2000, error_rate).expansion(1));
            filter.insert_many_at(get_items(0, 0..24_000), to_time(overflow_ms)).unwrap();
            let shapes = filter.to_header().collect_shapes();
            assert_eq!(shapes.iter().filter(|shape| shape.capacity < 500).count(), expected_reduced_count);
            let rates = shapes.iter().map(|shape| shape.estimate_error_rate(shape.capacity as f64));
            let total_rate: f64 = rates.sum();
            assert!(shapes.len() > 30 && total_rate <= error_rate / 5.0, "{total_rate:e} at {error_rate:e}");
        }
    }
}

#[test]
fn a_window_at_its_capacity_has_one_extra_layer_only_in_its_first_generation() {
    let options = Options::new(100_000, 0.001).kind(WINDOW);
    let regular_bytes = options.forecast(100_000).unwrap().bytes;
    assert!((regular_bytes / 5..regular_bytes / 3).contains(&options.estimate_regular_layer_bytes()));
    let mut filter = create_window(options);
    for quarter in 0..8 {
        insert_quarter(&mut filter, quarter, 25_000, STEADY_BATCH_COUNT);
        assert!(filter.to_header().byte_count() <= regular_bytes + regular_bytes / 50);
        assert_eq!(filter.layer_count() as u64, if quarter < 5 { quarter + 2 } else { 5 });
    }
    assert_eq!(filter.to_header().byte_count(), regular_bytes);
}

#[test]
fn the_forecast_follows_traffic_below_the_capacity() {
    let options = Options::new(100_000, 0.001).kind(WINDOW);
    for item_count in [40, 4000, 40_000] {
        let mut filter = create_window(options);
        (0..12).for_each(|quarter| insert_quarter(&mut filter, quarter, item_count / 4, STEADY_BATCH_COUNT));
        let ratio =
            options.forecast(item_count).unwrap().bytes as f64 / filter.to_header().byte_count() as f64;
        assert!((0.99..1.01).contains(&ratio), "{item_count} items: {ratio}");
    }
}

#[test]
fn an_idle_window_shrinks_to_the_size_of_a_new_one_and_accepts_items_again() {
    let mut filter = create_window(Options::new(10_000, 1e-9));
    let initial_bytes = filter.memory();
    (0..5).for_each(|quarter| insert_quarter(&mut filter, quarter, 2500, 1));
    for quarter in 5..10 {
        assert_eq!(filter.find_free_time_ms(), Some(quarter * QUARTER_MS));
        let old_bytes = filter.memory();
        filter.free_expired_at(to_time(quarter * QUARTER_MS - 1)).unwrap();
        assert_eq!(filter.memory(), old_bytes);
        filter.free_expired_at(to_time(quarter * QUARTER_MS)).unwrap();
        assert!(filter.memory() < old_bytes);
    }
    assert_eq!((filter.memory(), filter.find_free_time_ms()), (initial_bytes, None));
    insert_quarter(&mut filter, 10, 10_000, 1);
    assert_eq!(count_positives(&filter, get_items(10, 0..10_000), 14 * QUARTER_MS), 10_000);
}

#[test]
fn a_nonscaling_window_takes_its_capacity_after_any_traffic() {
    let mut filter = create_window(Options::new(1000, 1e-9).expansion(0));
    let generation_bytes = filter.memory();
    (0..5).for_each(|quarter| insert_quarter(&mut filter, quarter, 1, 1));
    filter.free_expired_at(to_time(20 * QUARTER_MS)).unwrap();
    assert_eq!((filter.memory(), filter.find_free_time_ms()), (generation_bytes, None));
    insert_quarter(&mut filter, 20, 1000, 1);
    assert_eq!(filter.insert_many_at(["one more"], to_time(20 * QUARTER_MS)), Err(Error::Full));
}
