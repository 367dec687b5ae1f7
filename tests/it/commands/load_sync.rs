//! `BF.LOADSYNC`, which builds a filter from the records of a `BF.SYNC` stream.

use crate::support::client::Client;
use crate::support::dumps::dump_bloom_filter;
use crate::support::files::create_temp_dir;
use crate::support::resp::Reply;
use crate::support::server::{Server, start_server_without_log};

/// Returns the records of the stream of the filter `source`, which holds the item `a`.
fn read_source_records(client: &mut Client, capacity: usize) -> Vec<u8> {
    client.call(&format!("BF.INSERT source CAPACITY {capacity} ITEMS a"));
    client.assert_ok("BF.SYNC source BEGIN");
    let mut records = Vec::new();
    loop {
        let fields = client.call("BF.SYNC source NEXT").to_array();
        records.extend(fields.iter().skip(2).step_by(2).flat_map(Reply::as_bytes));
        if fields[0].as_integer() == 1 {
            return records;
        }
    }
}

fn apply_records(client: &mut Client, key: &str, records: &[u8]) -> Reply {
    client.call_bytes(&[b"BF.LOADSYNC", key.as_bytes(), b"APPLY", records])
}

#[test]
fn a_filter_answers_only_after_its_load_has_ended_and_survives_a_restart() {
    let directory = create_temp_dir();
    let server = Server::start(directory.path(), &[]);
    let mut client = server.connect();
    let records = read_source_records(&mut client, 100);
    assert_eq!(apply_records(&mut client, "copy", &records).to_text(), "OK");
    for command in ["BF.EXISTS copy a", "BF.ADD copy b", "BF.SEAL copy"] {
        client.assert_error(command, "still being loaded");
    }
    assert!((86_000..=86_400).contains(&client.call("TTL copy").as_integer()));
    client.assert_ok("BF.LOADSYNC copy END RESTORED");
    server.kill();

    let server = Server::start(directory.path(), &[]);
    let mut client = server.connect();
    client.assert_reply("BF.MEXISTS copy a b", "*2\r\n:1\r\n:0\r\n");
    assert_eq!(dump_bloom_filter(&mut client, "copy")[1..], dump_bloom_filter(&mut client, "source")[1..]);
    assert_eq!(client.get_info_field("possible_loss_cause"), "restored-backup");
}

#[test]
fn other_keys_are_never_modified_and_invalid_records_delete_the_unfinished_filter() {
    let server = start_server_without_log();
    let mut client = server.connect();
    let records = read_source_records(&mut client, 100);
    client.assert_ok("SET marker 1");
    for key in ["source", "marker"] {
        assert!(apply_records(&mut client, key, &records).to_error().contains("exists"));
        client.assert_error(&format!("BF.LOADSYNC {key} END"), "not being loaded");
    }
    client.assert_error("BF.LOADSYNC missing END", "not found");
    client.assert_error("BF.LOADSYNC copy APPLY", "syntax");
    let flush_all_record = [12];
    for invalid_records in [&records[..records.len() - 1], &flush_all_record, &[0xff]] {
        apply_records(&mut client, "copy", &records).to_text();
        apply_records(&mut client, "copy", invalid_records).to_error();
        client.assert_reply("DBSIZE", ":2\r\n");
    }
}

#[test]
fn a_filter_that_exceeds_maxmemory_is_refused() {
    let source = start_server_without_log();
    let records = read_source_records(&mut source.connect(), 10_000_000);
    let server = Server::start_empty(&["--maxmemory", "4mb"]);
    let mut client = server.connect();
    assert!(apply_records(&mut client, "copy", &records).to_error().contains("maxmemory"));
    client.assert_reply("DBSIZE", ":0\r\n");
}
