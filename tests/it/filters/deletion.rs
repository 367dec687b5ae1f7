//! Counting and deletable filters, and the capacity of non-scaling filters of every kind.

use sepal::filter::{Error, Filter, Kind, Options, Removal};

use crate::support::environment::create_seeded_rng;
use crate::support::filters::{FilterKey, RATE_BOUNDED_KINDS, call_pipelined};
use crate::support::items::{encode_numbers, generate_items};
use crate::support::server::Server;

#[test]
fn non_scaling_filters_hold_their_capacity_and_then_reject_adds() {
    let mut rng = create_seeded_rng();
    let mut failures = Vec::new();
    for kind in RATE_BOUNDED_KINDS {
        for (capacity, seed_count) in [(1, 300), (4, 300), (10, 300), (100, 300), (1000, 100), (200_000, 1)] {
            for rate in [0.2, 0.01, 1e-6] {
                let options = Options::new(capacity, rate).kind(kind).expansion(0);
                let failing_seeds = (0..seed_count).filter(|_| {
                    let mut filter = Filter::new(&options.seed(rng.u64(..))).unwrap();
                    let is_full_early = filter.insert_many(encode_numbers(0..capacity)).is_err();
                    assert_eq!(
                        filter.insert_many(encode_numbers(capacity..capacity * 9 + 5000)),
                        Err(Error::Full)
                    );
                    assert!(
                        is_full_early || !filter.contains_many(encode_numbers(0..capacity)).contains(&false)
                    );
                    is_full_early
                });
                let failure_count = failing_seeds.count();
                if failure_count > 0 {
                    failures.push(format!("{failure_count} of {seed_count} {kind:?} {capacity} {rate}"));
                }
            }
        }
    }
    assert!(failures.is_empty(), "full before their capacity: {failures:#?}");
}

/// Returns the fraction of a deletable filter's items that can be removed at the fill ratio `fill`.
fn measure_removable_fraction(rate: f64, expansion: u16, fill: f64, seed: u64) -> f64 {
    const CAPACITY: u64 = 100_000;
    let options = Options::new(CAPACITY, rate).kind(Kind::Deletable).expansion(expansion).seed(seed);
    let mut filter = Filter::new(&options).unwrap();
    let item_count = (CAPACITY as f64 * fill) as u64;
    filter.insert_many(encode_numbers(0..item_count)).unwrap();
    let removals = filter.remove_many(encode_numbers(0..item_count)).unwrap();
    let found = filter.contains_many(encode_numbers(0..item_count));
    for (removal, found) in removals.iter().zip(found) {
        assert_eq!(*removal, if found { Removal::Kept } else { Removal::Removed });
    }
    removals.iter().filter(|&&removal| removal == Removal::Removed).count() as f64 / item_count as f64
}

#[test]
fn a_deletable_filter_at_capacity_removes_most_items() {
    let mut rng = create_seeded_rng();
    for (rate, expansion) in [(0.01, 0), (0.01, 2), (1e-4, 2)] {
        for fill in [0.25, 0.5, 0.75, 1.0] {
            let fraction = measure_removable_fraction(rate, expansion, fill, rng.u64(..));
            println!("rate {rate:e}, expansion {expansion}, fill {fill}: {:.2}% removed", fraction * 100.0);
            assert!(fraction >= 0.85);
        }
    }
}

#[test]
fn a_counting_filter_is_a_multiset_with_saturating_counters() {
    let server = Server::start_empty(&[]);
    let mut client = server.connect();
    client.assert_ok("BF.RESERVE k 1e-6 1000 COUNTING SEED fixed");
    client.assert_reply("BF.MADD k a a b", "*3\r\n:1\r\n:0\r\n:1\r\n");
    client.assert_reply("BF.COUNT k a", ":2\r\n");
    assert_eq!(client.get_cardinality("k"), 3);
    client.assert_reply("BF.MDEL k a c a a", "*4\r\n:1\r\n:0\r\n:1\r\n:0\r\n");
    client.assert_reply("BF.MEXISTS k a b", "*2\r\n:0\r\n:1\r\n");

    let duplicates = vec!["often".to_owned(); 40];
    client.add_items("k", &duplicates);
    assert_eq!(call_pipelined(&mut client, "BF.DEL k", &duplicates), vec![":-1\r\n"; 40]);
    client.assert_reply("BF.COUNT k often", ":15\r\n");
    client.assert_reply("BF.DEL k b", ":1\r\n");
}

#[test]
fn a_deletable_filter_keeps_an_item_that_was_added_twice() {
    let server = Server::start_empty(&[]);
    let mut client = server.connect();
    client.assert_ok("BF.RESERVE k 1e-6 1000 DELETABLE SEED fixed");
    client.assert_reply("BF.MADD k once twice twice", "*3\r\n:1\r\n:1\r\n:0\r\n");
    client.assert_reply("BF.MDEL k once twice never", "*3\r\n:1\r\n:-1\r\n:0\r\n");
    client.assert_reply("BF.MEXISTS k once twice", "*2\r\n:0\r\n:1\r\n");
}

#[test]
fn a_counting_filter_reuses_the_capacity_that_deletes_free() {
    let server = Server::start_empty(&[]);
    let mut client = server.connect();
    client.assert_ok("BF.RESERVE k 0.01 2000 COUNTING NONSCALING SEED fixed");
    let key = FilterKey::new("k", Kind::Counting);
    for round in 0..10 {
        let batch = generate_items(&format!("{round}-"), 0..2000);
        key.add_items(&mut client, &batch);
        assert!(key.remove_items(&mut client, &batch).iter().all(|&result| result == 1));
        assert_eq!(client.get_cardinality("k"), 0);
    }
}

#[test]
fn each_pipelined_count_gets_its_own_reply() {
    let server = Server::start_empty(&[]);
    let mut client = server.connect();
    let queries = ["a", "b", "c", "a"].map(String::from);
    for (command, kind) in [("BF.COUNT", Kind::Counting), ("CF.COUNT", Kind::Cuckoo)] {
        let command = format!("{command} {}", kind.name());
        assert_eq!(call_pipelined(&mut client, &command, &queries), [":0\r\n"; 4]);
        FilterKey::reserve(&mut client, kind.name(), kind, 1e-6, 100)
            .add_items(&mut client, &["a", "a", "a", "c"].map(String::from));
        assert_eq!(call_pipelined(&mut client, &command, &queries), [":3\r\n", ":0\r\n", ":1\r\n", ":3\r\n"]);
    }
    client.assert_reply("BF.ADD plain a", ":1\r\n");
    assert!(
        call_pipelined(&mut client, "BF.COUNT plain", &queries)
            .iter()
            .all(|reply| reply.contains("COUNTING"))
    );
}

#[test]
fn unsupported_deletes_and_counts_are_rejected_and_name_the_supported_kinds() {
    let server = Server::start_empty(&[]);
    let mut client = server.connect();
    for option in ["PLAIN", "CLASSIC", "WINDOW 60", "DELETABLE"] {
        client.call(&format!("BF.INSERT k {option} ITEMS a"));
        client.assert_error("BF.COUNT k a", "COUNTING");
        if option != "DELETABLE" {
            for command in ["BF.DEL k a", "BF.MDEL k a b"] {
                client.assert_error(command, "COUNTING or DELETABLE");
            }
        }
        client.assert_reply("BF.EXISTS k a", ":1\r\n");
        client.assert_reply("DEL k", ":1\r\n");
    }
    client.assert_reply("BF.MDEL missing a b", "*2\r\n:0\r\n:0\r\n");
    client.assert_reply("BF.COUNT missing a", ":0\r\n");
    client.assert_error("BF.RESERVE k 0.01 10 COUNTING DELETABLE", "exclude each other");
    client.assert_error("BF.RESERVE k 0.01 10 WINDOW 0", "window must be");
    client.assert_reply("DBSIZE", ":0\r\n");
}
