//! Edge cases of Bloom filters. Most of these inputs have caused bugs in other filter servers.

use std::thread;

use sepal::filter::{Filter, Kind, MAX_LAYERS, Options};

use crate::support::assertions::assert_contains;
use crate::support::environment::create_seeded_rng;
use crate::support::files::create_temp_dir;
use crate::support::items::generate_items;
use crate::support::resp::Reply;
use crate::support::server::Server;

/// Creates a single-layer filter whose memory is mapped but never touched.
fn create_untouched_filter(kind: Kind, capacity: u64) -> Filter {
    Filter::new(&Options::new(capacity, 0.01).expansion(0).kind(kind)).unwrap()
}

#[test]
fn filters_of_about_2_pow_32_bits_distinguish_items() {
    const LINE_BITS: u64 = 512;
    for kind in [Kind::Plain, Kind::Classic] {
        let overhead_bytes = size_of::<Filter>() as u64;
        let get_bit_count =
            |capacity| (create_untouched_filter(kind, capacity).memory() - overhead_bytes) * 8;
        for expected_bits in [(1 << 32) - LINE_BITS, 1 << 32, (1 << 32) + LINE_BITS] {
            let mut low = 1 << 28;
            let mut high = 1 << 29;
            while low < high {
                let middle = u64::midpoint(low, high);
                (low, high) =
                    if get_bit_count(middle) < expected_bits { (middle + 1, high) } else { (low, middle) };
            }
            assert_eq!(get_bit_count(low), expected_bits, "{kind:?}");
            let mut filter = create_untouched_filter(kind, low);
            assert_eq!(filter.insert_many(["a", "b", "c"]).unwrap(), [true; 3]);
            assert_eq!(filter.contains_many(["a", "b", "c"]), [true; 3]);
            assert!(
                !filter.contains_many(generate_items("absent-", 0..20)).contains(&true),
                "{kind:?}, {expected_bits} bits"
            );
        }
    }
}

#[test]
#[ignore = "needs 7 GB of memory"]
fn a_capacity_of_five_billion_works() {
    let server = Server::start_empty(&["--maxmemory", "8gb", "--appendonly", "no"]);
    let mut client = server.connect();
    client.assert_ok("BF.RESERVE k 0.01 5000000000");
    client.assert_reply("BF.INFO k CAPACITY", "*1\r\n:5000000000\r\n");
    let members = generate_items("member-", 0..100_000);
    assert_eq!(client.add_items("k", &members), members.len());
    client.assert_contains_all("k", &members);
    assert_eq!(client.find_positives("k", &generate_items("absent-", 0..100_000)).len(), 0);
}

#[test]
fn an_excessive_capacity_is_rejected_before_allocation() {
    let server = Server::start_empty(&["--maxmemory", "64mb"]);
    let mut client = server.connect();
    let used_memory = client.get_info_field("used_memory");
    client.assert_error("BF.RESERVE k 0.01 1000000000000000000", "capacity");
    client.assert_error("BF.INSERT k CAPACITY -1 ITEMS a", "capacity");
    assert!(client.call("BF.RESERVE k 0.01 1000000000000").to_error().starts_with("OOM "));
    client.assert_reply("DBSIZE", ":0\r\n");
    assert_eq!(client.get_info_field("used_memory"), used_memory);
}

#[test]
fn a_tiny_filter_with_a_high_error_rate_works() {
    let server = Server::start_empty(&[]);
    let mut client = server.connect();
    for (key, option) in [("plain", ""), ("classic", "CLASSIC")] {
        client.assert_ok(&format!("BF.RESERVE {key} 0.99 3 NONSCALING {option}"));
        assert_eq!(client.find_positives(key, &generate_items("absent-", 0..1000)).len(), 0);
        client.assert_reply(&format!("BF.ADD {key} a"), ":1\r\n");
        client.assert_reply(&format!("BF.EXISTS {key} a"), ":1\r\n");
    }
}

#[test]
fn the_layer_limit_error_suggests_a_larger_capacity_or_expansion() {
    let server = Server::start_empty(&[]);
    let mut client = server.connect();
    client.assert_ok("BF.RESERVE k 0.01 1 EXPANSION 1");
    let batch = generate_items("item-", 0..100_000);
    let replies = client.call(&format!("BF.MADD k {}", batch.join(" "))).to_array();
    let (error, accepted) = replies.split_last().unwrap();
    assert_contains(&error.to_error(), &format!("{MAX_LAYERS} layers"));
    assert_contains(&error.to_error(), "larger capacity or expansion");
    client.assert_reply("BF.INFO k FILTERS", &format!("*1\r\n:{MAX_LAYERS}\r\n"));
    client.assert_contains_all("k", &batch[..accepted.len()]);
}

#[test]
fn a_batch_that_exceeds_the_capacity_stores_only_the_accepted_items() {
    let dir = create_temp_dir();
    let server = Server::start(dir.path(), &[]);
    server.connect().assert_reply(
        "BF.INSERT k CAPACITY 3 NONSCALING ITEMS a b c d e",
        "*4\r\n:1\r\n:1\r\n:1\r\n-ERR non scaling filter is full\r\n",
    );
    server.kill();
    let server = Server::start(dir.path(), &[]);
    server.connect().assert_reply("BF.MEXISTS k a b c d e", "*5\r\n:1\r\n:1\r\n:1\r\n:0\r\n:0\r\n");
    assert_eq!(server.connect().get_cardinality("k"), 3);
}

#[test]
fn concurrent_growth_of_many_filters_during_batches_loses_no_items() {
    const FILTER_COUNT: usize = 10_000;
    let server = Server::start_empty(&["--threads", "3", "--bf-initial-size", "7"]);
    let run_on_all_filters = |command: &str, writer: usize, rng: &mut fastrand::Rng| {
        let mut client = server.connect();
        let batch = generate_items(&format!("{writer}-"), 0..10).join(" ");
        let mut keys = generate_items("filter-", 0..FILTER_COUNT);
        for key_group in keys.chunks_mut(10) {
            rng.shuffle(key_group);
        }
        let commands: Vec<_> = keys.iter().map(|key| format!("{command} {key} {batch}\r\n")).collect();
        client.send(commands.concat().as_bytes());
        (0..FILTER_COUNT).map(|_| client.receive().count_ones()).sum::<usize>()
    };
    let mut rng = create_seeded_rng();
    thread::scope(|scope| {
        for writer in 0..3 {
            let mut rng = rng.fork();
            scope.spawn(move || run_on_all_filters("BF.MADD", writer, &mut rng));
        }
    });
    for writer in 0..3 {
        assert_eq!(run_on_all_filters("BF.MEXISTS", writer, &mut rng), FILTER_COUNT * 10);
    }
}

#[test]
fn concurrent_growth_into_a_large_layer_loses_no_items() {
    let dir = create_temp_dir();
    let server = Server::start(dir.path(), &["--threads", "4"]);
    let mut client = server.connect();
    let batches: Vec<_> = (0..4).map(|writer| generate_items(&format!("{writer}-"), 0..5000)).collect();
    let keys = generate_items("k", 0..5);
    let mut counts = Vec::new();
    for key in &keys {
        client.assert_ok(&format!("BF.RESERVE {key} 0.01 4500 EXPANSION 1000"));
        counts.push(thread::scope(|scope| {
            let writers: Vec<_> =
                batches.iter().map(|batch| scope.spawn(|| server.connect().add_items(key, batch))).collect();
            writers.into_iter().map(|writer| writer.join().unwrap()).sum::<usize>()
        }));
        let stats = client.call(&format!("BF.STATS {key}"));
        assert_eq!(stats.get_field("layers").as_integer(), 2);
        assert!(stats.get_field("bytes").as_integer() > 4 << 20);
    }
    let assert_filters_complete = |server: &Server| {
        let mut client = server.connect();
        for (key, &count) in keys.iter().zip(&counts) {
            client.assert_contains_all(key, &batches.concat());
            assert_eq!(client.get_cardinality(key), count);
        }
    };
    assert_filters_complete(&server);
    server.kill();
    let server = Server::start(dir.path(), &[]);
    assert_filters_complete(&server);
}

#[test]
fn pipelines_and_transactions_reply_once_per_add_during_large_growth() {
    let server = Server::start_empty(&[]);
    let mut client = server.connect();
    let format_adds = |key: &str| generate_items(&format!("BF.ADD {key} "), 0..200).join("\r\n") + "\r\n";
    for key in ["pipelined", "grouped"] {
        client.assert_ok(&format!("BF.RESERVE {key} 1e-9 100 EXPANSION 10000"));
    }
    client
        .send(format!("{}MULTI\r\n{}EXEC\r\n", format_adds("pipelined"), format_adds("grouped")).as_bytes());
    for (reply, count) in [(":1\r\n", 200), ("+OK\r\n", 1), ("+QUEUED\r\n", 200)] {
        for _ in 0..count {
            assert_eq!(client.receive_raw(), reply);
        }
    }
    assert_eq!(client.receive_raw(), format!("*200\r\n{}", ":1\r\n".repeat(200)));
    assert_eq!((client.get_cardinality("pipelined"), client.get_cardinality("grouped")), (200, 200));
}

#[test]
fn keys_and_items_are_binary_safe() {
    let server = Server::start_empty(&[]);
    let mut client = server.connect();
    let key = b"k\r\n\0\xff";
    assert_eq!(
        client.call_bytes(&[b"BF.INSERT", key, b"ERROR", b"1e-9", b"ITEMS", b"a\r\nb", b"\0"]).count_ones(),
        2
    );
    assert_eq!(client.call_bytes(&[b"BF.MEXISTS", key, b"a\r\nb", b"\0"]).count_ones(), 2);
    assert_eq!(client.call_bytes(&[b"BF.MEXISTS", key, b"a", b"a\r\n", b"", b"\0\0"]).count_ones(), 0);
    assert_eq!(client.call_bytes(&[b"EXISTS", b"k", b"k\r\n", b"k\r\n\0"]).as_integer(), 0);
    // An error message that quotes its input must not desynchronize the replies.
    client.call_bytes(&[b"BF.RESERVE", b"k", b"0.01", b"10", b"a\r\n+OK"]).to_error();
    client.call_bytes(&[b"a\r\n+OK", b"b\r\n+OK"]).to_error();
    client.assert_reply("PING", "+PONG\r\n");
}

#[test]
fn the_error_for_an_unknown_option_names_it() {
    let server = Server::start_empty(&[]);
    let mut client = server.connect();
    client.assert_error("BF.RESERVE k 0.01 1000 NOSCALING", "NOSCALING");
    client.assert_reply("EXISTS k", ":0\r\n");
}

#[test]
fn at_maxmemory_writes_are_rejected_and_nothing_is_evicted() {
    let server = Server::start_empty(&["--maxmemory", "64mb"]);
    let mut client = server.connect();
    client.assert_ok("BF.RESERVE large 0.01 40000000");
    client.assert_ok("BF.RESERVE growing 1e-9 1000 EXPANSION 10000");
    let members = generate_items("member-", 0..1000);
    client.add_items("large", &members);
    client.add_items("growing", &members);

    for command in ["BF.RESERVE more 0.01 40000000", "COPY large more", "BF.ADD growing one-more"] {
        assert!(client.call(command).to_error().starts_with("OOM "), "{command}");
    }
    client.assert_reply("DBSIZE", ":2\r\n");
    client.assert_contains_all("large", &members);
    client.assert_contains_all("growing", &members);
    client.assert_reply("BF.ADD large still-fits", ":1\r\n");
    assert!(client.get_info_field("used_memory").parse::<u64>().unwrap() <= 64 << 20);

    client.assert_reply("DEL large", ":1\r\n");
    client.assert_ok("BF.RESERVE more 0.01 40000000");
}

#[test]
fn stats_report_filter_parameters_and_lookup_counts() {
    let server = Server::start_empty(&[]);
    let mut client = server.connect();
    client.assert_ok("BF.RESERVE k 0.000001 100 EXPANSION 2");
    client.add_items("k", &generate_items("member-", 0..150));
    client.assert_reply("BF.MEXISTS k member-0 member-1 absent", "*3\r\n:1\r\n:1\r\n:0\r\n");

    let stats = client.call("BF.STATS k");
    let counts =
        [("items", 150), ("capacity", 300), ("layers", 2), ("lookups", 3), ("positives", 2), ("sealed", 0)];
    for (name, count) in counts {
        assert_eq!(stats.get_field(name).as_integer(), count, "{name}");
    }
    let get_float = |name| stats.get_field(name).to_text().parse::<f64>().unwrap();
    assert_eq!(get_float("error-rate").to_bits(), 1e-6f64.to_bits());
    assert!(get_float("estimated-error-rate") > 0.0 && get_float("estimated-error-rate") <= 1e-6);
    assert!(get_float("fill") > 0.0 && get_float("fill") < 1.0);
    assert_eq!(stats.get_field("kind").to_text(), "plain");
    assert_eq!(stats.get_field("bytes").as_integer().to_string(), client.get_info_field("used_memory"));
    assert_eq!(client.call("BF.STATS missing").to_error(), "ERR not found");
}

#[test]
fn reset_empties_a_filter_and_keeps_its_options() {
    let server = Server::start_empty(&[]);
    let mut client = server.connect();
    client.assert_ok("BF.RESERVE k 0.01 100 EXPANSION 3 EX 100000");
    let info = client.call("BF.INFO k");
    let expiry = client.call("PEXPIRETIME k").as_integer();
    let members = generate_items("member-", 0..1000);
    let probes = generate_items("probe-", 0..5000);
    client.add_items("k", &members);
    let false_positives = client.find_positives("k", &probes);

    client.assert_ok("BF.RESET k");
    assert_eq!(client.call("BF.INFO k"), info);
    assert_eq!(client.call("PEXPIRETIME k").as_integer(), expiry);
    assert_eq!(client.find_positives("k", &members).len(), 0);
    client.add_items("k", &members);
    assert_eq!(client.find_positives("k", &probes), false_positives);
    assert_eq!(client.call("BF.RESET missing").to_error(), "ERR not found");
}

#[test]
fn a_filter_that_fills_most_of_maxmemory_can_be_reset() {
    let dir = create_temp_dir();
    let server = Server::start(dir.path(), &["--maxmemory", "64mb"]);
    let mut client = server.connect();
    client.assert_ok("BF.RESERVE k 0.01 40000000");
    client.assert_reply("BF.ADD k a", ":1\r\n");
    let used_memory = client.get_info_field("used_memory");
    client.assert_ok("BF.RESET k");
    assert_eq!(client.get_info_field("used_memory"), used_memory);
    server.kill();
    Server::start(dir.path(), &["--maxmemory", "64mb"]).connect().assert_reply("BF.EXISTS k a", ":0\r\n");
}

#[test]
fn debug_lists_every_layer() {
    let server = Server::start_empty(&[]);
    let mut client = server.connect();
    client.assert_ok("BF.RESERVE k 1e-9 10");
    client.add_items("k", &generate_items("member-", 0..25));
    let lines: Vec<_> = client.call("BF.DEBUG k").to_array().iter().map(Reply::to_text).collect();
    assert_eq!(lines.len(), 3);
    assert_eq!(lines[0], "size:25");
    assert_contains(&lines[1], "capacity:10 size:10");
    assert_contains(&lines[2], "capacity:32 size:15");
}

#[test]
fn the_seed_determines_the_false_positives_on_any_server() {
    let find_false_positives = |option: &str| {
        let server = Server::start_empty(&[]);
        let mut client = server.connect();
        client.assert_ok(&format!("BF.RESERVE k 0.05 1000 {option}"));
        client.add_items("k", &generate_items("member-", 0..1000));
        client.find_positives("k", &generate_items("probe-", 0..5000))
    };
    assert_eq!(find_false_positives("SEED salt"), find_false_positives("SEED salt"));
    assert_ne!(find_false_positives("SEED salt"), find_false_positives("SEED pepper"));
    assert_ne!(find_false_positives(""), find_false_positives(""));
}
