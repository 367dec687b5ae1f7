//! Full syncs, changes and resumed streams give a mirror exactly the server's filter.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use sepal::filter::Kind;
use sepal_mirror::{Answer, Mirror};

use crate::support::client::Client;
use crate::support::filters::{ALL_KINDS, FilterKey, query_items};
use crate::support::items::generate_items;
use crate::support::mirrors::connect_ready_mirror;
use crate::support::mirrors::raw_mirror::RawMirror;
use crate::support::mirrors::relay::Relay;
use crate::support::server::{Server, start_server_without_log};
use crate::support::threads::StopOnDrop;
use crate::support::wait::wait_until;

const LONG_STALENESS: Option<Duration> = Some(Duration::from_hours(1));

/// False positives must match too, so this compares the cells and not only the items.
#[track_caller]
fn wait_until_answers_match(client: &mut Client, mirror: &Mirror, key: &str, items: &[String]) {
    wait_until(&format!("the mirror of {key} to match the server"), || {
        let answers = mirror.guard_many(items).into_iter().map(|answer| answer as i64);
        answers.eq(query_items(client, &format!("BF.GUARD {key}"), items))
    });
}

#[test]
fn a_mirror_follows_growth_deletes_and_replacements_of_every_kind() {
    let server = Server::start_empty(&[]);
    let mut client = server.connect();
    let items = generate_items("item-", 0..6000);
    for kind in ALL_KINDS {
        let key = FilterKey::reserve(&mut client, "users", kind, 0.05, 200);
        client.assert_ok("BF.SEAL users");
        let mirror = connect_ready_mirror(server.port, "users", None);
        key.add_items(&mut client, &items[..3000]);
        assert!(!mirror.guard_many(&items[..3000]).contains(&Answer::Absent), "{kind:?}");
        if kind.removes() {
            key.remove_items(&mut client, &items[..500]);
        }
        wait_until_answers_match(&mut client, &mirror, "users", &items);
        assert_eq!(mirror.status().sync_count, 1);

        for commands in [
            "COPY users other; BF.RESET users; BF.SEAL users",
            "BF.SEAL other; RENAME other users",
            "SWAPDB 0 1",
            "SWAPDB 0 1",
            "BF.UNSEAL users",
            "BF.SEAL users",
            "PEXPIRE users 20",
        ] {
            commands.split(';').for_each(|command| assert!(!client.call(command).has_error(), "{command}"));
            wait_until_answers_match(&mut client, &mirror, "users", &items);
        }
        wait_until("the key to expire", || client.call("EXISTS users").as_integer() == 0);
        wait_until_answers_match(&mut client, &mirror, "users", &items);
    }
}

#[test]
fn a_full_sync_during_adds_and_deletes_ends_with_the_servers_filter() {
    let server = start_server_without_log();
    for kind in [Kind::Plain, Kind::Counting, Kind::Deletable, Kind::Cuckoo] {
        let mut client = server.connect();
        let key = FilterKey::reserve(&mut client, kind.name(), kind, 0.01, 2_000_000);
        client.assert_ok(&format!("BF.SEAL {}", key.name));
        let is_stopped = AtomicBool::new(false);
        let (mirrors, item_count) = thread::scope(|scope| {
            let stop_guard = StopOnDrop(&is_stopped);
            let writer = scope.spawn(|| {
                let mut client = server.connect();
                let mut item_count = 0;
                while !is_stopped.load(Relaxed) {
                    let items = generate_items("item-", item_count..item_count + 200);
                    key.add_items(&mut client, &items);
                    if kind.removes() {
                        key.remove_items(&mut client, &items[..50]);
                    }
                    item_count += items.len();
                }
                item_count
            });
            let mirrors = [(); 4].map(|()| connect_ready_mirror(server.port, &key.name, LONG_STALENESS));
            drop(stop_guard);
            (mirrors, writer.join().unwrap())
        });
        let items = generate_items("item-", 0..item_count + 1000);
        for mirror in &mirrors {
            wait_until_answers_match(&mut client, mirror, &key.name, &items);
        }
    }
}

#[test]
fn an_unleased_mirror_resumes_unless_it_has_missed_more_than_the_history() {
    let server = start_server_without_log();
    let mut client = server.connect();
    client.assert_ok("BF.RESERVE blocked 1e-12 2000000");
    client.assert_ok("BF.SEAL blocked");
    let relay = Relay::start(server.port);
    let mirror = connect_ready_mirror(relay.port, "blocked", LONG_STALENESS);
    // It stops reading after its sync, and must not make the history grow without limit.
    let _stalled_mirror = RawMirror::connect(server.port, "blocked", "UNLEASED 1");
    // Each item takes 16 bytes at this error rate, so the second batch exceeds the history.
    for (numbers, expected_counts) in [(0..20_000, (1, 1)), (20_000..1_220_000, (2, 1))] {
        relay.set_blocked(true);
        relay.close_connections();
        let items = generate_items("", numbers);
        client.add_items("blocked", &items);
        assert!(client.get_info_number("mirror_history_bytes") <= 17 << 20);
        relay.set_blocked(false);
        wait_until_answers_match(&mut client, &mirror, "blocked", &items[items.len() - 20_000..]);
        assert_eq!((mirror.status().sync_count, mirror.status().resume_count), expected_counts);
    }
    assert_eq!(client.get_info_number("mirror_writer_waits"), 0);
}
