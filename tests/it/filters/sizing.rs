//! The capacity and error rate of small filters, whose variance is highest, over many seeds.

use std::assert_matches;
use std::ops::Range;

use sepal::filter::{Error, Filter, Kind, Operation, Options};

use crate::support::assertions::{assert_contains, assert_error_rate_within};
use crate::support::environment::{create_seeded_rng, read_env_number};
use crate::support::filters::LONG_WINDOW;
use crate::support::items::{encode_numbers, generate_items};
use crate::support::server::Server;

fn create_filter(options: &Options, items: Range<u64>) -> Filter {
    let mut filter = Filter::new(options).unwrap();
    filter.insert_many(encode_numbers(items)).unwrap();
    filter
}

fn count_false_positives(filter: &Filter, probe_count: u64) -> usize {
    let found = filter.contains_many(encode_numbers(1 << 50..(1 << 50) + probe_count));
    found.iter().filter(|&&found| found).count()
}

#[test]
fn repeated_unions_are_rejected_before_the_error_rate_is_exceeded() {
    const RATE: f64 = 0.01;
    const PROBE_COUNT: u64 = 200_000;
    let mut rng = create_seeded_rng();
    let mut highest_count = 0;
    for _ in 0..read_env_number("UNION_COUNT", 20) {
        let options = Options::new(200, RATE).expansion(0).seed(rng.u64(..));
        let mut union = create_filter(&options, 0..150);
        let mut item_count = 150;
        let error = loop {
            let next = create_filter(&options, item_count..item_count + 1);
            match Filter::combine(Operation::Union, &[&union, &next]) {
                Ok(result) => (union, item_count) = (result, item_count + 1),
                Err(error) => break error,
            }
        };
        assert_matches!(error, Error::Overfull { capacity } if capacity > 200, "{error}");
        assert!(item_count > 180, "rejected at {item_count} items");
        let false_positives = count_false_positives(&union, PROBE_COUNT);
        assert_error_rate_within(RATE, false_positives, PROBE_COUNT, "the last accepted union");
        highest_count = highest_count.max(false_positives);
    }
    println!("highest measured error rate: {}", highest_count as f64 / PROBE_COUNT as f64);
}

#[test]
fn small_counting_and_deletable_filters_hold_their_capacity_within_the_error_rate() {
    const RATE: f64 = 0.01;
    const PROBE_COUNT: u64 = 100_000;
    const CAPACITY: u64 = 100;
    for kind in [Kind::Counting, Kind::Deletable] {
        let options = Options::new(CAPACITY, RATE).kind(kind).expansion(0);
        let mut overflow_count = 0;
        // These seeds include some whose first layer fills early.
        for seed in 0..read_env_number("SEED_COUNT", 6000) {
            let mut filter = create_filter(&options.seed(seed), 0..CAPACITY);
            if filter.layer_count() > 1 {
                overflow_count += 1;
                assert!(!filter.contains_many(encode_numbers(0..CAPACITY)).contains(&false));
                assert_eq!(filter.insert_many(encode_numbers(CAPACITY..CAPACITY * 2)), Err(Error::Full));
                let case = format!("{kind:?} with seed {seed}");
                assert_error_rate_within(
                    RATE,
                    count_false_positives(&filter, PROBE_COUNT),
                    PROBE_COUNT,
                    &case,
                );
            }
        }
        assert!(overflow_count > 0, "no {kind:?} filter needed an overflow layer");
    }
}

#[test]
fn a_window_at_its_layer_limit_reports_that_limit() {
    let options = Options::new(1, 0.01).kind(LONG_WINDOW).expansion(1);
    let mut filter = Filter::new(&options).unwrap();
    let error = filter.insert_many(encode_numbers(0..1000)).unwrap_err();
    assert_eq!((error, filter.layer_count()), (Error::TooManyLayers, 51));
    assert_contains(&error.to_string(), "51 per generation");

    let server = Server::start_empty(&[]);
    let items = generate_items("", 0..1000).join(" ");
    let reply =
        server.connect().call(&format!("BF.INSERT w CAPACITY 1 EXPANSION 1 WINDOW 3600 ITEMS {items}"));
    assert_contains(&reply.get_last_error(), "limit of 51 layers");
}
