//! The recorded RDB files in `tests/data/rdb`, and a builder of other RDB files.

use std::fs;
use std::path::Path;

use crc_fast::{CrcAlgorithm, checksum};
use serde::Deserialize;

use super::cli::{CliResult, create_cli_command, run_with_input};
use super::client::Client;
use super::files::{create_temp_file, get_test_path};
use super::items::generate_items;
use super::server::Server;

pub const BLOOM_MODULE_ID: u64 = 0x3016_e5a2_89be_f804;
const PROBE_COUNT: usize = 2000;

/// What the server that wrote a file answered.
#[derive(Deserialize)]
pub struct Recording {
    pub other_key_count: usize,
    pub filters: Vec<RecordedFilter>,
}

#[derive(Deserialize)]
pub struct RecordedFilter {
    db: u8,
    key: String,
    family: String,
    expiry_ms: Option<usize>,
    item_count: usize,
    layer_count: usize,
    /// The answer for each of `member-0` and so on, as a digit.
    members: String,
    positive_probes: Vec<usize>,
}

impl Recording {
    pub fn load(name: &str) -> Self {
        serde_json::from_slice(&fs::read(get_test_path(&format!("data/rdb/{name}.json"))).unwrap()).unwrap()
    }

    /// Asserts that `server` has exactly the recorded filters.
    pub fn assert_matches(&self, server: &Server) {
        assert_eq!(count_keys(server), self.filters.len());
        let mut client = server.connect();
        for filter in &self.filters {
            filter.assert_matches(&mut client);
        }
    }
}

impl RecordedFilter {
    fn assert_matches(&self, client: &mut Client) {
        let Self { db, key, family, .. } = self;
        client.assert_ok(&format!("SELECT {db}"));
        let mut find_positives = |prefix, item_count| -> Vec<usize> {
            let items = generate_items(prefix, 0..item_count).join(" ");
            let replies = client.call(&format!("{family}.MEXISTS {key} {items}")).to_array();
            (0..item_count).filter(|&index| replies[index].as_integer() == 1).collect()
        };
        let expected_members: Vec<_> = self.members.match_indices('1').map(|(index, _)| index).collect();
        assert_eq!(find_positives("member-", self.members.len()), expected_members, "{key}");
        assert_eq!(find_positives("probe-", PROBE_COUNT), self.positive_probes, "{key}");

        let info = client.call(&format!("{family}.INFO {key}"));
        assert_eq!(info.get_field("Number of items inserted").as_integer(), self.item_count, "{key}");
        assert_eq!(info.get_field("Number of filters").as_integer(), self.layer_count, "{key}");
        if let Some(expected_ms) = self.expiry_ms {
            let expiry_ms = client.call(&format!("PEXPIRETIME {key}")).as_integer();
            assert!(expiry_ms.abs_diff(expected_ms) < 5000, "{key} expires at {expiry_ms}");
        } else {
            client.assert_reply(&format!("TTL {key}"), ":-1\r\n");
        }
    }
}

pub fn read_rdb_fixture(name: &str) -> Vec<u8> {
    fs::read(get_test_path(&format!("data/rdb/{name}.rdb"))).unwrap()
}

/// Counts the keys of all databases.
pub fn count_keys(server: &Server) -> usize {
    let mut client = server.connect();
    let count_in_database = |db| {
        client.assert_ok(&format!("SELECT {db}"));
        client.call("DBSIZE").as_integer()
    };
    (0..16).map(count_in_database).sum()
}

pub fn migrate_path(target: &Server, path: &Path, flags: &str) -> CliResult {
    run_with_input(create_cli_command(target, &format!("migrate {flags}")).arg(path), "")
}

pub fn migrate_bytes(target: &Server, file: &[u8], flags: &str) -> CliResult {
    migrate_path(target, create_temp_file(file).path(), flags)
}

pub fn build_rdb_file(records: &[u8]) -> Vec<u8> {
    let mut file = [b"REDIS0012", records, b"\xff"].concat();
    file.extend(checksum(CrcAlgorithm::Crc64Redis, &file).to_le_bytes());
    file
}

fn encode_length(value: u64) -> Vec<u8> {
    [&[0x81], &value.to_be_bytes()[..]].concat()
}

fn encode_string(bytes: &[u8]) -> Vec<u8> {
    [&encode_length(bytes.len() as u64), bytes].concat()
}

/// Encodes a key whose value has the fields of a Bloom filter with `byte_count` cell bytes. All bits are set.
pub fn encode_bloom_record(key: &str, module_id: u64, option_flags: u64, byte_count: usize) -> Vec<u8> {
    let encode_unsigned = |value| [vec![2], encode_length(value)].concat();
    let encode_double = |value: f64| [&[4], &value.to_le_bytes()[..]].concat();
    [
        [vec![7], encode_string(key.as_bytes()), encode_length(module_id)].concat(),
        // The item count, layer count, options and expansion, and the layer's capacity.
        [1, 1, option_flags, 2, 4].map(encode_unsigned).concat(),
        [encode_double(0.005), encode_unsigned(8), encode_double(11.03)].concat(),
        [8 * byte_count as u64, 0].map(encode_unsigned).concat(),
        [vec![5], encode_string(&vec![0xff; byte_count]), encode_unsigned(1), vec![0]].concat(),
    ]
    .concat()
}

/// Builds a file with the small filters `f0` and so on.
pub fn build_file_with_small_filters(filter_count: usize) -> Vec<u8> {
    let encode_filter = |index| encode_bloom_record(&format!("f{index}"), BLOOM_MODULE_ID, 5, 8);
    build_rdb_file(&(0..filter_count).flat_map(encode_filter).collect::<Vec<_>>())
}
