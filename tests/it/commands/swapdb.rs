//! `SWAPDB` during operations that span several commands. `keyspace/subscription/tests.rs` covers snapshots and streams.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use crate::support::client::Client;
use crate::support::server::{Server, start_server_without_log};
use crate::support::threads::StopOnDrop;
use crate::support::wait::wait_until;

fn connect_to_database(server: &Server, db: usize) -> Client {
    let mut client = server.connect();
    client.assert_ok(&format!("SELECT {db}"));
    client
}

#[test]
fn a_swap_invalidates_a_watch_if_the_key_exists_in_either_database() {
    let server = start_server_without_log();
    let [mut first, mut second] = [0, 1].map(|db| connect_to_database(&server, db));
    second.assert_ok("SET k v");
    for (key, swap, expected_reply) in [
        ("k", "SWAPDB 0 1", "*-1\r\n"),
        ("k", "SWAPDB 0 1", "*-1\r\n"),
        ("missing", "SWAPDB 0 1", "*0\r\n"),
        ("k", "SWAPDB 1 2", "*0\r\n"),
    ] {
        first.assert_ok(&format!("WATCH {key}"));
        second.assert_ok(swap);
        first.assert_ok("MULTI");
        first.assert_reply("EXEC", expected_reply);
    }
}

#[test]
fn seals_and_expiries_move_with_their_keys() {
    let server = start_server_without_log();
    let [mut first, mut second] = [0, 7].map(|db| connect_to_database(&server, db));
    first.assert_reply("BF.ADD f a", ":1\r\n");
    first.assert_ok("BF.SEAL f");
    first.assert_ok("SET k v PX 100");
    first.assert_ok("SWAPDB 0 7");
    first.assert_reply("BF.GUARD f a", "*1\r\n:-1\r\n");
    second.assert_reply("BF.GUARD f a", "*1\r\n:1\r\n");
    wait_until("the sweep", || second.call("DBSIZE").as_integer() == 1);
}

#[test]
fn a_swap_ends_the_rebuilds_of_its_databases_only() {
    let server = start_server_without_log();
    let mut rebuilds = [0, 1, 2].map(|db| {
        let mut client = connect_to_database(&server, db);
        client.assert_reply(&format!("BF.ADD f item-{db}"), ":1\r\n");
        let commit_command = format!("BF.REBUILD f COMMIT {}", client.call("BF.REBUILD f BEGIN").to_text());
        (client, commit_command)
    });
    server.connect().assert_ok("SWAPDB 0 1");
    for (db, (client, commit_command)) in rebuilds[..2].iter_mut().enumerate() {
        client.assert_error(commit_command, "no rebuild has this token");
        client.assert_reply(&format!("BF.EXISTS f item-{}", 1 - db), ":1\r\n");
    }
    let (client, commit_command) = &mut rebuilds[2];
    client.assert_ok(commit_command);
}

#[test]
fn a_dump_does_not_continue_on_the_filter_that_a_swap_brings() {
    let server = start_server_without_log();
    let [mut first, mut second] = [0, 1].map(|db| connect_to_database(&server, db));
    for kind in ["PLAIN", "CLASSIC"] {
        for client in [&mut first, &mut second] {
            client.assert_ok(&format!("BF.RESERVE {kind} 0.01 100 {kind}"));
        }
        let cursor = first.call(&format!("BF.SCANDUMP {kind} 0")).to_array()[0].as_integer();
        second.assert_ok("SWAPDB 0 1");
        first.assert_error(&format!("BF.SCANDUMP {kind} {cursor}"), "changed");
    }
}

/// The filters are large enough for a combine job, which locks its source for one slice at a time.
#[test]
fn a_copy_during_swaps_has_the_cells_of_the_source_beside_it() {
    let server = start_server_without_log();
    let [mut first, mut second] = [0, 1].map(|db| connect_to_database(&server, db));
    let items = |db| (0..200).map(|index| format!("{db}-{index}")).collect::<Vec<_>>();
    for (db, client) in [&mut first, &mut second].into_iter().enumerate() {
        client.assert_ok("BF.RESERVE f 0.01 5000000");
        client.add_items("f", &items(db));
    }
    let is_stopped = AtomicBool::new(false);
    thread::scope(|scope| {
        let _stop_guard = StopOnDrop(&is_stopped);
        scope.spawn(|| {
            while !is_stopped.load(Relaxed) {
                second.assert_ok("SWAPDB 0 1");
            }
        });
        for index in 0..8 {
            first.assert_reply(&format!("COPY f copy-{index}"), ":1\r\n");
        }
    });
    let mut checked_count = 0;
    for client in [&mut first, &mut second] {
        let members = items(usize::from(client.find_positives("f", &items(0)).len() < 200));
        for key in client.call("KEYS copy-*").to_array() {
            client.assert_contains_all(&key.to_text(), &members);
            checked_count += 1;
        }
    }
    assert_eq!(checked_count, 8);
}
