//! Dumping and loading filters, and the dumps that were recorded from RedisBloom.

use std::fs;

use base64::prelude::{BASE64_STANDARD, Engine};
use sepal::filter::Kind;
use serde_json::Value;

use super::client::Client;
use super::files::get_test_path;
use super::filters::FilterKey;
use super::items::generate_items;
use super::resp::encode_arguments;

/// One reply of `SCANDUMP`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Chunk {
    pub cursor: usize,
    pub data: Vec<u8>,
}

pub fn dump_bloom_filter(client: &mut Client, key: &str) -> Vec<Chunk> {
    dump_filter(client, &FilterKey::new(key, Kind::Plain))
}

/// Dumps the filter and clears the guard bits of Sepal's cursors. They differ between filters with equal
/// contents, and `LOADCHUNK` ignores them.
pub fn dump_filter(client: &mut Client, key: &FilterKey) -> Vec<Chunk> {
    const SEPAL_CURSOR_BIT: usize = 1 << 52;
    const GUARD_MASK: usize = SEPAL_CURSOR_BIT - (1 << 22);
    let mut chunks = try_dump_filter(client, key).expect("the connection was closed");
    for chunk in chunks.iter_mut().filter(|chunk| chunk.cursor & SEPAL_CURSOR_BIT != 0) {
        chunk.cursor &= !GUARD_MASK;
    }
    chunks
}

/// Returns `None` if the connection is closed.
pub fn try_dump_filter(client: &mut Client, key: &FilterKey) -> Option<Vec<Chunk>> {
    let scan_command = key.format_command("SCANDUMP");
    let mut chunks: Vec<Chunk> = Vec::new();
    loop {
        let reply = client
            .try_call(&format!("{scan_command} {}", chunks.last().map_or(0, |chunk| chunk.cursor)))?
            .to_array();
        if reply[0].as_integer() == 0 {
            return Some(chunks);
        }
        chunks.push(Chunk { cursor: reply[0].as_integer(), data: reply[1].as_bytes().to_vec() });
    }
}

pub fn encode_load_request(key: &FilterKey, Chunk { cursor, data }: &Chunk) -> Vec<u8> {
    let command = format!("{} {cursor}", key.format_command("LOADCHUNK"));
    encode_arguments(&command.split(' ').map(str::as_bytes).chain([&data[..]]).collect::<Vec<_>>())
}

#[track_caller]
pub fn load_dump(client: &mut Client, key: &FilterKey, chunks: &[Chunk]) {
    for chunk in chunks {
        client.send(&encode_load_request(key, chunk));
        assert_eq!(client.receive().to_text(), "OK");
    }
}

/// A dump that was recorded from RedisBloom.
pub struct RecordedDump {
    /// The fixture's JSON record, which includes the expected results.
    pub line: Value,
    pub chunks: Vec<Chunk>,
    pub members: Vec<String>,
}

/// Parses each line of the file `name` in `tests/data`.
pub fn read_json_lines(name: &str) -> Vec<Value> {
    let text = fs::read_to_string(get_test_path(&format!("data/{name}"))).unwrap();
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// Parses an array of pairs of a cursor and base64 data.
pub fn parse_chunks(pairs: &Value) -> Vec<Chunk> {
    let parse_chunk = |pair: &Value| Chunk {
        cursor: pair[0].as_u64().unwrap() as usize,
        data: BASE64_STANDARD.decode(pair[1].as_str().unwrap()).unwrap(),
    };
    pairs.as_array().unwrap().iter().map(parse_chunk).collect()
}

/// Returns the recordings for the command family `BF` or `CF`.
pub fn read_recorded_dumps(family: &str) -> Vec<RecordedDump> {
    let parse_number = |value: &Value| value.as_u64().unwrap() as usize;
    let lines = read_json_lines("dumps.jsonl").into_iter();
    let filters = lines.filter(|line| line["family"] == family).map(|line| RecordedDump {
        chunks: parse_chunks(&line["chunks"]),
        members: generate_items(line["prefix"].as_str().unwrap(), 0..parse_number(&line["added"])),
        line,
    });
    filters.collect()
}

/// Returns the total item count, the first layer's item count and its capacity from a RedisBloom header.
pub fn parse_classic_counts(header: &[u8]) -> [u64; 3] {
    [0, 36, 64].map(|offset| u64::from_le_bytes(header[offset..][..8].try_into().unwrap()))
}
