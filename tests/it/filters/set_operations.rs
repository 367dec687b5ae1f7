//! Unions, intersections, differences, comparisons and copies.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use sepal::filter::{Filter, Kind, Operation, Options};

use crate::support::assertions::assert_error_rate_within;
use crate::support::client::Client;
use crate::support::dumps::{dump_bloom_filter, load_dump};
use crate::support::environment::create_seeded_rng;
use crate::support::files::create_temp_dir;
use crate::support::filters::{FilterKey, get_used_memory};
use crate::support::items::{encode_numbers, generate_items};
use crate::support::resp::{Reply, encode_command};
use crate::support::server::Server;
use crate::support::wait::wait_until;

const COMBINABLE_KINDS: [Kind; 3] = [Kind::Plain, Kind::Classic, Kind::Counting];
/// The filter exceeds 4 MiB, above which combine jobs read it in slices.
const LARGE_FILTER_OPTIONS: &str = "0.01 4000000";

#[track_caller]
fn assert_estimate_near(estimate: u64, exact: u64, union: u64) {
    println!("estimated {estimate} for {exact}");
    assert!(estimate.abs_diff(exact) <= union / 50);
}

#[test]
fn million_item_filters_combine_without_loss_and_are_estimated_within_two_percent() {
    const UNION_COUNT: u64 = 1_600_000;
    let mut rng = create_seeded_rng();
    for kind in COMBINABLE_KINDS {
        let options = Options::new(UNION_COUNT + 10_000, 0.01).kind(kind).seed(rng.u64(..));
        let [a, b] = [0..1_000_000, 600_000..UNION_COUNT].map(|range| {
            let mut filter = Filter::new(&options).unwrap();
            filter.insert_many(encode_numbers(range)).unwrap();
            filter
        });
        let overlap = a.compare(&b).unwrap();
        for (estimate, exact) in [
            (overlap.a, 1_000_000),
            (overlap.b, 1_000_000),
            (overlap.union, UNION_COUNT),
            (overlap.intersection, 400_000),
        ] {
            assert_estimate_near(estimate, exact, UNION_COUNT);
        }
        for (operation, members) in
            [(Operation::Union, 0..UNION_COUNT), (Operation::Intersection, 600_000..1_000_000)]
        {
            let result = Filter::combine(operation, &[&a, &b]).unwrap();
            // A union of counting filters counts the common items twice.
            if (kind, operation) != (Kind::Counting, Operation::Union) {
                assert_estimate_near(result.len(), members.end - members.start, UNION_COUNT);
            }
            assert!(!result.contains_many(encode_numbers(members)).contains(&false));
            let probe_results = result.contains_many(encode_numbers(UNION_COUNT..UNION_COUNT + 100_000));
            assert_error_rate_within(
                0.01,
                probe_results.iter().filter(|&&found| found).count(),
                100_000,
                kind.name(),
            );
        }
    }
}

#[test]
fn combined_filters_contain_every_member_can_grow_and_survive_a_crash() {
    let dir = create_temp_dir();
    let server = Server::start(dir.path(), &[]);
    let mut client = server.connect();
    let all_items = generate_items("", 0..6000);
    for kind in COMBINABLE_KINDS {
        let name = kind.name();
        for (source, range) in [("a", 0..1000), ("b", 500..1500), ("c", 700..1800)] {
            FilterKey::reserve(&mut client, source, kind, 0.01, 2000)
                .add_items(&mut client, &all_items[range]);
        }
        assert!((1700..1900).contains(&client.call(&format!("BF.UNIONSTORE any-{name} a b c")).as_integer()));
        assert!((200..400).contains(&client.call(&format!("BF.INTERSTORE all-{name} a b c")).as_integer()));
        let overlap = client.call("BF.COMPARE a b");
        let [a, only_a, both] =
            ["a", "only-a", "intersection"].map(|field| overlap.get_field(field).as_integer());
        assert!(a == only_a + both && (400..600).contains(&both), "{overlap:?}");
        assert!((0.28..0.39).contains(&overlap.get_field("jaccard").to_text().parse::<f64>().unwrap()));
        client.add_items(&format!("any-{name}"), &all_items[1800..]);
        client.assert_reply("DEL a b c", ":3\r\n");
    }
    server.kill();

    let server = Server::start(dir.path(), &[]);
    for name in COMBINABLE_KINDS.map(Kind::name) {
        server.connect().assert_contains_all(&format!("any-{name}"), &all_items);
        server.connect().assert_contains_all(&format!("all-{name}"), &all_items[700..1000]);
    }
}

#[test]
fn a_difference_keeps_the_remaining_items_despite_saturated_counters() {
    let server = Server::start_empty(&[]);
    let mut client = server.connect();
    let all_items = generate_items("", 0..2000);
    let duplicates = vec!["often".to_owned(); 20];
    let [a, b] = ["a", "b"].map(|name| FilterKey::reserve(&mut client, name, Kind::Counting, 0.01, 2100));
    a.add_items(&mut client, &[&all_items[..], &duplicates, &duplicates].concat());
    b.add_items(&mut client, &[&all_items[..1500], &duplicates].concat());
    assert!((450..550).contains(&client.call("BF.DIFFSTORE rest a b").as_integer()));
    client.assert_contains_all("rest", &[&all_items[1500..], &duplicates].concat());
    assert!(client.find_positives("rest", &all_items[..1500]).len() < 15);
}

#[test]
fn a_rejected_set_operation_reports_its_cause_and_changes_nothing() {
    let server = Server::start_empty(&[]);
    let mut client = server.connect();
    for (key, options, numbers) in [
        ("a", "0.01 1000", 0..900),
        ("others", "0.01 1000", 1000..1900),
        ("seeded", "0.01 1000 SEED other", 0..1),
        ("larger", "0.01 2000", 0..1),
        ("stricter", "0.001 1000", 0..1),
        ("fixed", "0.01 1000 NONSCALING", 0..1),
        ("grown", "0.01 1000", 0..2000),
        ("counting", "0.01 1000 COUNTING", 0..500),
        ("more", "0.01 1000 COUNTING", 0..600),
        ("deletable", "0.01 1000 DELETABLE", 0..1),
        ("window", "0.01 1000 WINDOW 60", 0..1),
        ("out", "0.01 10", 0..1),
    ] {
        client.assert_ok(&format!("BF.RESERVE {key} {options}"));
        client.add_items(key, &generate_items("", numbers));
    }
    client.assert_ok("CF.RESERVE cuckoo 1000");
    client.call("BF.INTERSTORE inexact counting more").as_integer();
    let header = dump_bloom_filter(&mut client, "a").remove(0);
    load_dump(&mut client, &FilterKey::new("half", Kind::Plain), &[header]);
    let baseline_bytes = get_used_memory(&mut client);

    for (sources, expected_error) in [
        ("a missing", "not found"),
        ("a half", "still being loaded"),
        ("a seeded", "seeds differ"),
        ("a larger", "capacities differ"),
        ("a stricter", "error rates differ"),
        ("a fixed", "NONSCALING"),
        ("a counting", "kinds differ"),
        ("grown a", "BF.REBUILD"),
        ("deletable deletable", "only plain, CLASSIC and COUNTING"),
        ("window window", "only plain, CLASSIC and COUNTING"),
        ("cuckoo cuckoo", "only plain, CLASSIC and COUNTING"),
    ] {
        for command in ["BF.UNIONSTORE out", "BF.INTERSTORE out", "BF.COMPARE"] {
            client.assert_error(&format!("{command} {sources}"), expected_error);
        }
    }
    client.assert_error("BF.DIFFSTORE out a a", "clearing bits would lose");
    client.assert_error("BF.DIFFSTORE out counting more", "items that the first lacks");
    client.assert_error("BF.DIFFSTORE out more inexact", "upper bounds");
    client.assert_error(&format!("BF.UNIONSTORE out {}", "a ".repeat(1025)), "at most 1024");
    let overfull_error = client.call("BF.UNIONSTORE out a others").to_error();
    let required_capacity =
        overfull_error.split_once("capacity of ").expect(&overfull_error).1.parse().unwrap();
    assert!((1700..2000).contains(&required_capacity), "{overfull_error}");
    client.assert_reply("BF.INFO out CAPACITY", "*1\r\n:10\r\n");
    assert_eq!(get_used_memory(&mut client), baseline_bytes);
}

#[test]
fn repeating_a_large_source_many_times_is_rejected() {
    let server = Server::start_empty(&[]);
    let mut client = server.connect();
    client.assert_ok(&format!("BF.RESERVE a {LARGE_FILTER_OPTIONS}"));
    client.assert_error(&format!("BF.UNIONSTORE out {}", ["a"; 1000].join(" ")), "repeated sources");
    client.assert_reply("BF.UNIONSTORE out a a a", ":0\r\n");
}

/// Adds to `a` directly, in transactions or in scripts, depending on `method`. Returns the added items.
fn add_until_stopped(mut client: Client, method: usize, should_stop: &AtomicBool) -> Vec<String> {
    let mut added = Vec::new();
    while added.is_empty() || !should_stop.load(Relaxed) {
        let item = format!("{method}-{}", added.len());
        let commands = match method {
            0 => vec![format!("BF.ADD a {item}")],
            1 => vec!["MULTI".into(), format!("BF.ADD a {item}"), "EXEC".into()],
            // The script declares no key, so it does not wait for a running combine job.
            _ => vec![format!("EVAL redis.call('BF.ADD','a','{item}') 0")],
        };
        assert!(commands.iter().all(|command| !client.call(command).has_error()));
        added.push(item);
    }
    added
}

#[test]
fn combining_and_copying_large_filters_loses_no_concurrent_add_and_leaks_no_memory() {
    let dir = create_temp_dir();
    let mut server = Server::start(dir.path(), &["--threads", "3"]);
    let mut client = server.connect();
    let baseline_bytes = get_used_memory(&mut client);
    let mut members = generate_items("b-", 0..100);
    client.assert_ok(&format!("BF.RESERVE a {LARGE_FILTER_OPTIONS}"));
    client.assert_ok(&format!("BF.RESERVE b {LARGE_FILTER_OPTIONS}"));
    client.add_items("b", &members);
    // The first round has no script writer, so its combine jobs run uninterrupted.
    for method_count in [2, 3] {
        let should_stop = &AtomicBool::new(false);
        thread::scope(|scope| {
            let writers = (0..method_count).map(|method| (method, server.connect()));
            let writers: Vec<_> = writers
                .map(|(method, client)| scope.spawn(move || add_until_stopped(client, method, should_stop)))
                .collect();
            let commands = ["BF.UNIONSTORE a a b", "COPY a copy REPLACE", "BF.COMPARE a copy"].repeat(6);
            let first_error = commands.into_iter().map(|command| client.call(command)).find(Reply::has_error);
            should_stop.store(true, Relaxed);
            assert_eq!(first_error, None);
            members.extend(writers.into_iter().flat_map(|writer| writer.join().unwrap()));
        });
        client.assert_contains_all("a", &members);
    }
    // Replay performs the copy at its log position, so the dumps differ if the original copy missed an add.
    let dump_filters =
        |server: &Server| ["a", "copy"].map(|key| dump_bloom_filter(&mut server.connect(), key));
    let expected_dumps = dump_filters(&server);
    let filter_bytes: usize =
        ["a", "b", "copy"].map(|key| client.call(&format!("MEMORY USAGE {key}")).as_integer()).iter().sum();
    wait_until("only the filters to take memory", || {
        get_used_memory(&mut client) == baseline_bytes + filter_bytes
    });
    server.kill();
    server = Server::start(dir.path(), &[]);
    assert!(dump_filters(&server) == expected_dumps, "the dumps have changed");
}

#[test]
fn a_rejected_or_cancelled_combine_job_releases_its_memory() {
    let server = Server::start_empty(&["--maxmemory", "13mb", "--threads", "2"]);
    let mut client = server.connect();
    client.assert_ok(&format!("BF.RESERVE a {LARGE_FILTER_OPTIONS}"));
    let baseline_bytes = get_used_memory(&mut client);
    for command in
        ["BF.UNIONSTORE b a a", "COPY a b REPLACE", &format!("BF.RESERVE b {LARGE_FILTER_OPTIONS}")].repeat(5)
    {
        let mut killed_client = server.connect();
        let id = killed_client.call("CLIENT ID").as_integer();
        killed_client.send(&encode_command(command));
        client.assert_reply(&format!("CLIENT KILL ID {id}"), ":1\r\n");
        while killed_client.try_receive().is_some() {}
        wait_until("the memory to be released", || {
            client.call("DEL b");
            get_used_memory(&mut client) == baseline_bytes
        });
    }
    client.assert_reply("COPY a b", ":1\r\n");
    let baseline_bytes = get_used_memory(&mut client);
    for command in ["BF.UNIONSTORE a a b", "COPY a c"] {
        client.assert_error(command, "OOM");
    }
    assert_eq!(get_used_memory(&mut client), baseline_bytes);
}
