//! The server frees the expired generations of windows that receive no adds.

use sepal::filter::Kind;

use crate::support::client::Client;
use crate::support::dumps::{dump_filter, load_dump, try_dump_filter};
use crate::support::files::create_temp_dir;
use crate::support::filters::FilterKey;
use crate::support::items::generate_items;
use crate::support::mirrors::client::{start_mirror, wait_for_answers};
use crate::support::server::{Server, start_server_without_log};
use crate::support::wait::wait_until;

const WINDOW: Kind = Kind::Window { seconds: 1 };

fn get_size(client: &mut Client, key: &str) -> usize {
    client.call(&format!("BF.INFO {key} SIZE")).to_array()[0].as_integer()
}

/// Creates a window of one second with a burst of items, and returns the size that it had while it was empty.
fn create_filled_window(client: &mut Client, key: &str) -> usize {
    client.assert_ok(&format!("BF.RESERVE {key} 1e-9 1000 WINDOW 1"));
    let empty_size = get_size(client, key);
    assert_eq!(client.add_items(key, &generate_items("", 0..1000)), 1000);
    empty_size
}

fn wait_for_size(client: &mut Client, key: &str, expected_size: usize) {
    wait_until("the expired generations to be freed", || get_size(client, key) == expected_size);
}

#[test]
fn idle_windows_are_freed_under_any_key_and_the_log_and_a_mirror_follow() {
    let directory = create_temp_dir();
    let server = Server::start(directory.path(), &[]);
    let mut client = server.connect();
    let empty_size = create_filled_window(&mut client, "a");
    client.assert_ok("BF.SEAL a");
    let mirror = start_mirror(server.port, "a");
    wait_for_answers(&mirror, &["0".into()]);
    create_filled_window(&mut client, "x");
    client.assert_reply("COPY x b", ":1\r\n");
    client.assert_ok("RENAME x c");
    for key in ["a", "b", "c"] {
        wait_for_size(&mut client, key, empty_size);
    }
    wait_until("the mirror to free its layers", || mirror.status().byte_count < empty_size as u64);
    drop(mirror);
    // These edits name layers by the indexes that they have after the sweep.
    let items = generate_items("later-", 0..100);
    assert_eq!(client.add_items("c", &items), 100);
    server.kill();

    let server = Server::start(directory.path(), &[]);
    let mut client = server.connect();
    for key in ["b", "c"] {
        wait_for_size(&mut client, key, empty_size);
    }
    assert_eq!(client.get_info_number("possible_loss"), 0);
}

#[test]
fn a_window_that_is_being_loaded_is_freed_only_after_its_last_chunk() {
    let server = start_server_without_log();
    let mut client = server.connect();
    let mut dump = None;
    let mut empty_size = 0;
    // On a slow machine, a generation can expire before the dump has ended.
    wait_until("a complete dump", || {
        client.call("DEL a");
        empty_size = create_filled_window(&mut client, "a");
        dump = try_dump_filter(&mut client, &FilterKey::new("a", WINDOW));
        dump.as_ref().is_some_and(|chunks| chunks.len() > 2)
    });
    let chunks = dump.unwrap();
    let copy = FilterKey::new("b", WINDOW);
    load_dump(&mut client, &copy, &chunks[..2]);
    wait_for_size(&mut client, "a", empty_size);
    load_dump(&mut client, &copy, &chunks[2..]);
    wait_for_size(&mut client, "b", empty_size);

    let idle_chunks = dump_filter(&mut client, &copy);
    load_dump(&mut client, &FilterKey::new("c", WINDOW), &idle_chunks);
    client.assert_reply("BF.ADD c item", ":1\r\n");
}

#[test]
fn a_window_that_could_never_reach_its_capacity_is_rejected_at_creation() {
    let server = Server::start_empty(&["--maxmemory", "100mb"]);
    server.connect().assert_error("BF.RESERVE w 0.01 1000000000 WINDOW 60", "OOM");
}
