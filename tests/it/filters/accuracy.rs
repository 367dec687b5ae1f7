//! The measured error rate is at most the configured rate, plus three standard deviations of sampling error.

use std::time::{Duration, SystemTime};

use sepal::filter::{Filter, Kind, Options};

use crate::support::assertions::assert_error_rate_within;
use crate::support::environment::create_seeded_rng;
use crate::support::filters::RATE_BOUNDED_KINDS;
use crate::support::items::encode_numbers;

/// Returns a distinct item for each number.
type ItemGenerator = fn(u64) -> String;

const ITEM_GENERATORS: [(&str, ItemGenerator); 4] = [
    ("integers", generate_integer),
    ("URLs", generate_url),
    ("UUIDs", generate_uuid),
    ("k-mers", generate_k_mer),
];

fn generate_integer(number: u64) -> String {
    number.to_string()
}

fn generate_url(number: u64) -> String {
    format!("https://example.com/catalogue/{}/item?id={}", number % 1000, number / 1000)
}

/// Generates time-ordered UUIDs, so consecutive items share a long prefix.
fn generate_uuid(number: u64) -> String {
    let random = fastrand::Rng::with_seed(number).u64(..1 << 48);
    format!("0190{:04x}-{:04x}-7000-8000-{random:012x}", number >> 16, number & 0xffff)
}

/// Generates overlapping substrings of one random genome. With 4^31 possible values, none repeats.
fn generate_k_mer(position: u64) -> String {
    let hash_block = |index: u64| u128::from(xxhash_rust::xxh3::xxh3_64(&index.to_le_bytes()));
    let bases = (hash_block(position / 32) | hash_block(position / 32 + 1) << 64) >> (position % 32 * 2);
    (0..31).map(|index| ['A', 'C', 'G', 'T'][(bases >> (index * 2)) as usize % 4]).collect()
}

/// Fills a filter, asserts that it has no false negatives, and counts its false positives.
fn measure_false_positives(
    options: Options,
    generate_item: ItemGenerator,
    member_count: u64,
    probe_count: u64,
) -> usize {
    let mut filter = Filter::new(&options).unwrap();
    filter.insert_many((0..member_count).map(generate_item)).unwrap();
    assert!(!filter.contains_many((0..member_count).map(generate_item)).contains(&false));
    filter
        .contains_many((member_count..member_count + probe_count).map(generate_item))
        .into_iter()
        .filter(|&found| found)
        .count()
}

#[test]
fn full_filters_meet_the_error_rate_for_structured_items() {
    const MEMBER_COUNT: u64 = 100_000;
    const PROBE_COUNT: u64 = 400_000;
    let mut rng = create_seeded_rng();
    for (name, generate_item) in ITEM_GENERATORS {
        for rate in [0.1, 0.01, 1e-3, 1e-4] {
            let options = Options::new(MEMBER_COUNT, rate).expansion(0).seed(rng.u64(..));
            assert_error_rate_within(
                rate,
                measure_false_positives(options, generate_item, MEMBER_COUNT, PROBE_COUNT),
                PROBE_COUNT,
                name,
            );
        }
    }
}

/// At the highest rate, the first entries have lost all their fingerprint bits by the end.
#[test]
fn grown_filters_meet_the_error_rate_for_structured_items() {
    const MEMBER_COUNT: u64 = 250_000;
    const PROBE_COUNT: u64 = 200_000;
    let mut rng = create_seeded_rng();
    for (name, generate_item) in ITEM_GENERATORS {
        for (rate, capacity) in [(0.25, 1), (0.01, 100), (0.01, 50_000), (1e-4, 100)] {
            let options = Options::new(capacity, rate).seed(rng.u64(..));
            let count = measure_false_positives(options, generate_item, MEMBER_COUNT, PROBE_COUNT);
            println!("{name}, from {capacity} at {rate}: {}", count as f64 / PROBE_COUNT as f64);
            assert_error_rate_within(rate, count, PROBE_COUNT, name);
        }
    }
}

#[test]
fn small_filters_meet_the_error_rate_on_average() {
    const SEED_COUNT: u64 = 200;
    let mut rng = create_seeded_rng();
    for (capacity, rate, probe_count) in
        [(1, 0.01, 2000), (10, 0.01, 2000), (100, 1e-4, 10_000), (1000, 1e-6, 40_000)]
    {
        let options = Options::new(capacity, rate).expansion(0);
        let counts = (0..SEED_COUNT).map(|_| {
            measure_false_positives(options.seed(rng.u64(..)), generate_integer, capacity, probe_count)
        });
        assert_error_rate_within(rate, counts.sum(), SEED_COUNT * probe_count, &format!("{capacity} items"));
    }
}

#[test]
fn scaled_filters_meet_the_error_rate_across_all_layers() {
    const SEED_COUNT: u64 = 20;
    const PROBE_COUNT: u64 = 20_000;
    let mut rng = create_seeded_rng();
    // Each `member_count` fills the last layer, which is when the error rate peaks.
    for (expansion, member_count) in [(2, 102_300), (1, 5000), (4, 34_100)] {
        let options = Options::new(100, 0.01).expansion(expansion);
        let counts = (0..SEED_COUNT).map(|_| {
            measure_false_positives(options.seed(rng.u64(..)), generate_integer, member_count, PROBE_COUNT)
        });
        assert_error_rate_within(
            0.01,
            counts.sum(),
            SEED_COUNT * PROBE_COUNT,
            &format!("expansion {expansion}"),
        );
    }
}

/// Looks up `probe_count` items that were never added.
fn count_false_positives(filter: &Filter, probe_count: u64, now: SystemTime) -> usize {
    filter
        .contains_many_at(encode_numbers(1 << 60..(1 << 60) + probe_count), now)
        .into_iter()
        .filter(|&found| found)
        .count()
}

/// Prints the figures in `docs/filters.md`.
#[test]
fn every_kind_meets_the_error_rate_at_capacity() {
    const CAPACITY: u64 = 200_000;
    const WINDOW_SECONDS: u32 = 100;
    let mut rng = create_seeded_rng();
    let window = Kind::Window { seconds: WINDOW_SECONDS };
    for kind in [Kind::Plain, Kind::Classic, Kind::Counting, Kind::Deletable, window, Kind::Cuckoo] {
        for (rate, probe_count) in [(0.01, 400_000), (1e-4, 4_000_000)] {
            let mut now = SystemTime::now();
            let mut filter =
                Filter::new_at(&Options::new(CAPACITY, rate).kind(kind).seed(rng.u64(..)), now).unwrap();
            // A window filter receives `CAPACITY` items per window, and is measured just before its oldest
            // generation expires.
            for second in 0..u64::from(WINDOW_SECONDS) * if kind == window { 2 } else { 1 } {
                let per_second = CAPACITY / u64::from(WINDOW_SECONDS);
                now += Duration::from_secs(second.min(1));
                filter
                    .insert_many_at(encode_numbers(second * per_second..(second + 1) * per_second), now)
                    .unwrap();
            }
            let bits_per_item = filter.memory() as f64 * 8.0 / CAPACITY as f64;
            assert_error_rate_within(
                rate,
                count_false_positives(&filter, probe_count, now),
                probe_count,
                &format!("{kind:?}, {bits_per_item:.1} bits per item"),
            );
        }
    }
}

#[test]
fn every_kind_meets_the_error_rate_when_small_and_when_scaled() {
    const PROBE_COUNT: u64 = 5000;
    let mut rng = create_seeded_rng();
    for kind in RATE_BOUNDED_KINDS {
        for (capacity, expansion, member_count, seed_count) in
            [(1, 0, 1, 60), (10, 0, 10, 60), (100, 0, 100, 60), (100, 1, 1200, 10), (100, 2, 25_500, 10)]
        {
            let counts = (0..seed_count).map(|_| {
                let options = Options::new(capacity, 0.01).kind(kind).expansion(expansion).seed(rng.u64(..));
                let mut filter = Filter::new(&options).unwrap();
                filter.insert_many(encode_numbers(0..member_count)).unwrap();
                count_false_positives(&filter, PROBE_COUNT, SystemTime::now())
            });
            assert_error_rate_within(
                0.01,
                counts.sum(),
                seed_count * PROBE_COUNT,
                &format!("{kind:?}, {member_count} in {capacity}"),
            );
        }
    }
}

/// For these kinds, `estimated_error_rate` is exact. Sampling could not measure rates this low.
#[test]
fn small_counting_and_deletable_filters_meet_the_error_rate_when_full() {
    let mut rng = create_seeded_rng();
    for _ in 0..20_000 {
        let kind = rng.choice([Kind::Counting, Kind::Deletable]).unwrap();
        let rate = 0.1f64.powi(rng.i32(1..16));
        let options = Options::new(rng.u64(1..40), rate).kind(kind).expansion(rng.u16(..2)).seed(rng.u64(..));
        let mut filter = Filter::new(&options).unwrap();
        let _ = filter.insert_many(encode_numbers(0..200));
        assert!(
            filter.estimated_error_rate() <= rate,
            "{options:?} has the error rate {}",
            filter.estimated_error_rate()
        );
    }
}

#[test]
fn kinds_that_support_removal_meet_the_error_rate_under_churn() {
    const LIVE_ITEM_COUNT: u64 = 20_000;
    const BATCH_SIZE: u64 = 1000;
    const PROBE_COUNT: u64 = 200_000;
    let mut rng = create_seeded_rng();
    for kind in RATE_BOUNDED_KINDS.into_iter().filter(|kind| kind.removes()) {
        let mut filter =
            Filter::new(&Options::new(LIVE_ITEM_COUNT, 0.01).kind(kind).seed(rng.u64(..))).unwrap();
        filter.insert_many(encode_numbers(0..LIVE_ITEM_COUNT)).unwrap();
        let initial_bytes = filter.memory();
        for first_number in (0..10 * LIVE_ITEM_COUNT).step_by(BATCH_SIZE as usize) {
            filter.remove_many(encode_numbers(first_number..first_number + BATCH_SIZE)).unwrap();
            filter
                .insert_many(encode_numbers(
                    first_number + LIVE_ITEM_COUNT..first_number + LIVE_ITEM_COUNT + BATCH_SIZE,
                ))
                .unwrap();
        }
        assert!(
            !filter
                .contains_many(encode_numbers(10 * LIVE_ITEM_COUNT..11 * LIVE_ITEM_COUNT))
                .contains(&false)
        );
        let growth = filter.memory() as f64 / initial_bytes as f64;
        let case = format!("{kind:?}, {growth:.1} times the memory after ten turnovers");
        assert_error_rate_within(
            0.01,
            count_false_positives(&filter, PROBE_COUNT, SystemTime::now()),
            PROBE_COUNT,
            &case,
        );
    }
}
