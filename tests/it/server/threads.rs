//! Clients on different I/O threads that use the same filters at the same time.

use std::sync::Barrier;
use std::thread;

use crate::support::client::Client;
use crate::support::files::create_temp_dir;
use crate::support::filters::call_pipelined;
use crate::support::items::generate_items;
use crate::support::server::Server;

const FLAGS: &[&str] = &["--threads", "2", "--appendfsync", "everysec"];

/// Runs `run_client` on two connections at once, which the server assigns to different threads.
fn run_two_clients<R: Send>(server: &Server, run_client: impl Fn(&mut Client) -> R + Sync) -> [R; 2] {
    let clients = [server.connect(), server.connect()];
    thread::scope(|scope| {
        let run_client = &run_client;
        clients
            .map(|mut client| scope.spawn(move || run_client(&mut client)))
            .map(|thread| thread.join().unwrap())
    })
}

fn get_lookup_counts(client: &mut Client, key: &str) -> (usize, usize) {
    let stats = client.call(&format!("BF.STATS {key}"));
    (stats.get_field("lookups").as_integer(), stats.get_field("positives").as_integer())
}

#[test]
fn exactly_one_of_two_concurrent_adds_of_an_item_is_new() {
    let dir = create_temp_dir();
    let server = Server::start(dir.path(), FLAGS);
    let items = generate_items("item-", 0..4000);
    // The error rates make a false positive among these items too unlikely to matter.
    let filters = [
        ("BF.RESERVE reserved 1e-12 10000", "BF.ADD reserved"),
        ("BF.RESERVE growing 1e-12 10", "BF.ADD growing"),
        ("BF.RESERVE counting 1e-12 100 COUNTING", "BF.ADD counting"),
        ("BF.RESERVE window 1e-12 10000 WINDOW 100000", "BF.ADD window"),
        ("CF.RESERVE cuckoo 100 ERROR 1e-9", "CF.ADDNX cuckoo"),
    ];
    for (reserve_command, add_command) in filters {
        server.connect().assert_ok(reserve_command);
        let barrier = Barrier::new(2);
        let [first_replies, second_replies] = run_two_clients(&server, |client| {
            let mut replies = Vec::new();
            for pipeline in items.chunks(50) {
                barrier.wait();
                replies.extend(call_pipelined(client, add_command, pipeline));
            }
            replies
        });
        for (item, replies) in items.iter().zip(first_replies.iter().zip(&second_replies)) {
            let mut replies = [replies.0, replies.1];
            replies.sort();
            assert_eq!(replies, [":0\r\n", ":1\r\n"], "{add_command} {item}");
        }
    }

    server.kill();
    let server = Server::start(dir.path(), FLAGS);
    for key in ["reserved", "growing", "counting", "window"] {
        server.connect().assert_contains_all(key, &items);
    }
}

#[test]
fn lookup_counts_are_exact_for_more_filters_than_a_thread_caches() {
    const ROUND_COUNT: usize = 6;
    let server = Server::start_empty(FLAGS);
    let mut client = server.connect();
    let keys = generate_items("key-", 0..3000);
    let append_to_keys = |arguments| keys.iter().map(|key| format!("{key} {arguments}")).collect::<Vec<_>>();
    call_pipelined(&mut client, "BF.INSERT", &append_to_keys("ERROR 1e-12 ITEMS present"));

    let lookups = append_to_keys("present absent");
    run_two_clients(&server, |client| {
        for _ in 0..ROUND_COUNT {
            call_pipelined(client, "BF.MEXISTS", &lookups);
        }
    });
    for key in &keys {
        assert_eq!(get_lookup_counts(&mut client, key), (4 * ROUND_COUNT, 2 * ROUND_COUNT), "{key}");
    }
}

#[test]
fn lookup_counts_stay_with_their_filter_when_its_key_changes() {
    let server = Server::start_empty(FLAGS);
    let mut client = server.connect();
    let look_up = |key| {
        run_two_clients(&server, |client| {
            for _ in 0..50 {
                client.assert_reply(&format!("BF.EXISTS {key} item"), ":1\r\n");
            }
        })
    };
    client.call("BF.ADD old item");
    look_up("old");
    client.assert_ok("RENAME old new");
    client.call("BF.ADD old item");
    assert_eq!(get_lookup_counts(&mut client, "old"), (0, 0));
    assert_eq!(get_lookup_counts(&mut client, "new"), (100, 100));

    look_up("new");
    client.assert_ok("SWAPDB 0 1");
    client.call("BF.ADD new item");
    assert_eq!(get_lookup_counts(&mut client, "new"), (0, 0));
    client.assert_ok("SELECT 1");
    assert_eq!(get_lookup_counts(&mut client, "new"), (200, 200));
}
