//! Recorded dumps and exported files of every format version must keep loading.

use std::fs::{self, File};

use base64::prelude::{BASE64_STANDARD, Engine};
use sepal::filter::{Filter, Kind};
use serde_json::Value;

use crate::support::cli::run_file_subcommand;
use crate::support::client::Client;
use crate::support::dumps::{Chunk, dump_bloom_filter, load_dump, parse_classic_counts};
use crate::support::files::get_test_path;
use crate::support::filters::{FilterKey, has_possible_loss};
use crate::support::items::generate_items;
use crate::support::server::start_server_without_log;

fn assert_recorded_results(client: &mut Client, key: &FilterKey, record: &Value, expected_mark: bool) {
    key.assert_contains_all(client, &generate_items("member-", 0..100));
    assert_eq!(
        Value::from(key.find_positives(client, &generate_items("probe-", 0..2000))),
        record["false_positives"]
    );
    assert_eq!(has_possible_loss(client, &key.name), expected_mark, "{}", record["kind"]);
}

#[test]
fn dumps_and_exports_of_every_format_version_return_the_recorded_results() {
    let server = start_server_without_log();
    let mut client = server.connect();
    for version in [1, 2] {
        let directory = get_test_path(&format!("data/copies-format-{version}"));
        let lines = fs::read_to_string(directory.join("dumps.jsonl")).unwrap();
        assert_eq!(lines.lines().count(), 6);
        for record in lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()) {
            let kind = record["kind"].as_str().unwrap();
            let is_marked = record["possible_loss"] == true;
            let key = FilterKey::new("f", if kind == "cuckoo" { Kind::Cuckoo } else { Kind::Plain });
            let decode_chunk = |pair: &Value| Chunk {
                cursor: pair[0].as_u64().unwrap() as usize,
                data: BASE64_STANDARD.decode(pair[1].as_str().unwrap()).unwrap(),
            };
            let chunks: Vec<_> = record["chunks"].as_array().unwrap().iter().map(decode_chunk).collect();
            client.assert_ok("FLUSHALL");
            load_dump(&mut client, &key, &chunks);
            assert_recorded_results(&mut client, &key, &record, is_marked && kind != "classic");

            let path = directory.join(format!("{kind}.sepal"));
            assert_eq!(fs::read(&path).unwrap()[8], version);
            client.assert_ok("FLUSHALL");
            run_file_subcommand("import", server.port, &path, None);
            assert_recorded_results(&mut client, &key, &record, is_marked);
            let filter = Filter::read_from(File::open(&path).unwrap()).unwrap();
            assert!(generate_items("member-", 0..100).iter().all(|item| filter.contains(item)), "{kind}");
        }
    }
}

#[test]
fn import_repairs_the_counts_of_an_overfull_union_in_an_old_export() {
    let path = get_test_path("data/copies-format-1/overfull-union.sepal");
    // The dump header follows the 10-byte file header and the 12-byte record header.
    let [recorded_count, _, capacity] = parse_classic_counts(&fs::read(&path).unwrap()[22..]);
    assert!(recorded_count > capacity);

    let server = start_server_without_log();
    run_file_subcommand("import", server.port, &path, None);
    let mut client = server.connect();
    assert_eq!(client.get_cardinality("f") as u64, capacity);
    assert_eq!(parse_classic_counts(&dump_bloom_filter(&mut client, "f")[0].data), [capacity; 3]);
    client.assert_contains_all("f", &generate_items("member-", 0..1040));
}
