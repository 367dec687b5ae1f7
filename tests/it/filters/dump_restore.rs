//! Dumping and restoring every kind of filter.

use sepal::filter::Kind;

use crate::support::assertions::assert_contains;
use crate::support::dumps::{Chunk, dump_filter, load_dump, read_recorded_dumps};
use crate::support::files::create_temp_dir;
use crate::support::filters::{ALL_KINDS, FilterKey};
use crate::support::items::generate_items;
use crate::support::server::Server;

#[test]
fn redisbloom_cuckoo_dumps_return_the_recorded_results_and_stay_writable() {
    let dir = create_temp_dir();
    let recordings = read_recorded_dumps("CF");
    assert_eq!(recordings.len(), 3);
    for (index, recording) in recordings.iter().enumerate() {
        let server = Server::start(dir.path(), &[]);
        let key = FilterKey::new(&format!("f{index}"), Kind::Cuckoo);
        load_dump(&mut server.connect(), &key, &recording.chunks);
        server.kill();

        let server = Server::start(dir.path(), &[]);
        let mut client = server.connect();
        let members = &recording.members[recording.line["deleted"].as_u64().unwrap() as usize..];
        let reloaded = FilterKey::new(&format!("again{index}"), Kind::Cuckoo);
        let chunks = dump_filter(&mut client, &key);
        load_dump(&mut client, &reloaded, &chunks);
        for key in [&key, &reloaded] {
            key.assert_contains_all(&mut client, members);
            let positives = key.find_positives(&mut client, &generate_items("probe-", 0..20_000));
            assert_eq!(serde_json::Value::from(positives), recording.line["positive_probes"]);
            assert_eq!(key.get_stat(&mut client, "items"), members.len());
        }
        let extra_items = [generate_items("more-", 0..5000), vec!["again".into(); 50]].concat();
        key.add_items(&mut client, &extra_items);
        assert_eq!(key.remove_items(&mut client, members), vec![1; members.len()]);
        key.assert_contains_all(&mut client, &extra_items);
        assert_eq!(key.remove_items(&mut client, &extra_items), vec![1; extra_items.len()]);
        assert_eq!(key.get_stat(&mut client, "items"), 0);
    }
}

#[test]
fn every_kind_is_restored_on_another_server_and_behaves_identically() {
    let source = Server::start_empty(&[]);
    let target = Server::start_empty(&[]);
    let mut source = source.connect();
    let mut target = target.connect();
    let members = [generate_items("member-", 0..3000), vec!["again".into(); 20]].concat();
    for (kind, capacity) in ALL_KINDS.into_iter().flat_map(|kind| [(kind, 100), (kind, 1_000_000)]) {
        let key =
            FilterKey::reserve(&mut source, &format!("{}-{capacity}", kind.name()), kind, 0.01, capacity);
        key.add_items(&mut source, &members);
        if kind.removes() {
            key.remove_items(&mut source, &members[..500]);
        }
        load_dump(&mut target, &key, &dump_filter(&mut source, &key));
        key.assert_contains_all(&mut target, &members[500..]);
        for client in [&mut source, &mut target] {
            key.add_items(client, &generate_items("more-", 0..1000));
        }
        assert!(dump_filter(&mut target, &key) == dump_filter(&mut source, &key), "{key:?}");
    }
}

#[test]
fn a_write_between_chunks_fails_the_dump_of_a_kind_that_supports_removal() {
    let server = Server::start_empty(&[]);
    let mut client = server.connect();
    for kind in ALL_KINDS.into_iter().filter(|kind| kind.removes()) {
        let key = FilterKey::reserve(&mut client, kind.name(), kind, 1e-6, 1000);
        key.add_items(&mut client, &generate_items("", 0..10));
        // The last case leaves the item count unchanged.
        for changes in [&["ADD new"][..], &["DEL 1"], &["DEL 2", "ADD other"]] {
            let scan_command = key.format_command("SCANDUMP");
            let cursor = client.call(&format!("{scan_command} 0")).to_array()[0].as_integer();
            for (verb, item) in changes.iter().filter_map(|change| change.split_once(' ')) {
                client.assert_reply(&format!("{} {item}", key.format_command(verb)), ":1\r\n");
            }
            client.assert_error(&format!("{scan_command} {cursor}"), "changed");
        }
    }
}

#[test]
fn a_plain_or_window_dump_tolerates_adds_but_not_a_new_layer_or_seed() {
    let server = Server::start_empty(&[]);
    let mut client = server.connect();
    for kind in ["PLAIN", "WINDOW 1000000"] {
        client.assert_ok(&format!("BF.RESERVE k 0.01 1000 {kind}"));
        let next_command =
            format!("BF.SCANDUMP k {}", client.call("BF.SCANDUMP k 0").to_array()[0].as_integer());
        client.add_items("k", &generate_items("", 0..10));
        assert!(!client.call(&next_command).has_error());
        client.add_items("k", &generate_items("", 0..2000));
        client.assert_error(&next_command, "changed");
        client.assert_reply("DEL k", ":1\r\n");
        client.assert_ok(&format!("BF.RESERVE k 0.01 1000 {kind} SEED other"));
        client.assert_error(&next_command, "changed");
        client.assert_reply("DEL k", ":1\r\n");
    }
}

#[test]
fn adds_during_a_dump_count_toward_the_loaded_filters_capacity() {
    let server = Server::start_empty(&[]);
    let mut client = server.connect();
    let key = FilterKey::reserve(&mut client, "k", Kind::Plain, 0.01, 1000);
    let header = dump_filter(&mut client, &key).remove(0);
    let added_count = client.add_items("k", &generate_items("", 0..900));
    let mut chunks = dump_filter(&mut client, &key);
    chunks[0] = header;
    load_dump(&mut client, &FilterKey::new("loaded", Kind::Plain), &chunks);
    assert_eq!(client.get_cardinality("loaded"), added_count);
}

#[test]
fn a_dump_loads_only_with_the_command_of_its_family() {
    let server = Server::start_empty(&[]);
    let mut client = server.connect();
    for (kind, wrong_family, expected_family) in [(Kind::Cuckoo, "BF", "CF"), (Kind::Counting, "CF", "BF")] {
        let key = FilterKey::reserve(&mut client, kind.name(), kind, 0.01, 100);
        let Chunk { cursor, data: header } = dump_filter(&mut client, &key).remove(0);
        let command = format!("{wrong_family}.LOADCHUNK");
        let reply = client.call_bytes(&[command.as_bytes(), b"new", cursor.to_string().as_bytes(), &header]);
        assert_contains(&reply.to_error(), &format!("the dump is for {expected_family}.LOADCHUNK"));
    }
    client.assert_reply("EXISTS new", ":0\r\n");
}
