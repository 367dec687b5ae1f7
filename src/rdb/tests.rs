//! Tests of the reader on a recorded file, and on hand-built bytes for the formats that have no recording.

use std::assert_matches;
use std::io::BufReader;

use crc_fast::{CrcAlgorithm, checksum};
use proptest::collection::vec;
use proptest::prelude::*;

use super::error::{RdbError, UnsupportedFilter};
use super::file::{FileReader, KeyRecord};
use super::input::Input;
use super::redisbloom::HeaderResult;
use super::string::MAX_CHUNK_BYTES;

const SMALL_FILE: &[u8] = include_bytes!("../../tests/data/rdb/small.rdb");
const BLOOM_ID_WITHOUT_VERSION: u64 = 0x3016_e5a2_89be_f800;
const CUCKOO_ID_WITHOUT_VERSION: u64 = 0x3016_e5a2_8982_1400;
/// A string key named `last`.
const LAST_RECORD: &[u8] = b"\x00\x04last\x01v";

#[derive(Debug)]
struct ParsedKey {
    key: Vec<u8>,
    expiry_ms: Option<u64>,
    header: Option<HeaderResult>,
    cells: Vec<u8>,
}

fn parse_with_buffer(file: &[u8], buffer_bytes: usize) -> Result<Vec<ParsedKey>, RdbError> {
    let mut reader = FileReader::new(BufReader::with_capacity(buffer_bytes, file))?;
    let mut keys = Vec::new();
    while let Some(KeyRecord { key, expiry_ms, filter_type, .. }) = reader.read_key()? {
        let mut cells = Vec::new();
        let append_cells = |chunk: &[u8]| {
            cells.extend_from_slice(chunk);
            Ok::<_, RdbError>(())
        };
        let header =
            filter_type.map(|filter_type| reader.read_filter(filter_type, append_cells)).transpose()?;
        keys.push(ParsedKey { key, expiry_ms, header, cells });
    }
    reader.finish()?;
    Ok(keys)
}

fn parse_file(file: &[u8]) -> Result<Vec<ParsedKey>, RdbError> {
    parse_with_buffer(file, 4096)
}

/// Builds a file with `records` and then [`LAST_RECORD`], which a reader finds only if it skips `records` exactly.
fn build_file(magic: &str, records: &[u8]) -> Vec<u8> {
    let mut file = [magic.as_bytes(), records, LAST_RECORD, b"\xff"].concat();
    file.extend(checksum(CrcAlgorithm::Crc64Redis, &file).to_le_bytes());
    file
}

fn encode_length(value: u64) -> Vec<u8> {
    [&[0x81], &value.to_be_bytes()[..]].concat()
}

fn encode_unsigned_fields(values: &[u64]) -> Vec<u8> {
    values.iter().flat_map(|&value| [vec![2], encode_length(value)].concat()).collect()
}

fn parse_module_value(id: u64, fields: &[u8]) -> HeaderResult {
    let record = [b"\x07\x01k", &encode_length(id)[..], fields, b"\x00"].concat();
    let mut keys = parse_file(&build_file("REDIS0012", &record)).unwrap();
    assert_eq!(keys[1].key, b"last");
    keys.remove(0).header.unwrap()
}

/// Encodes `filter_fields`, and then one layer of `bit_count` bits that has 8 cell bytes.
fn encode_bloom_fields(filter_fields: &[u64], bit_count: u64) -> Vec<u8> {
    let encode_double = |value: f64| [&[4], &value.to_le_bytes()[..]].concat();
    [
        encode_unsigned_fields(filter_fields),
        encode_unsigned_fields(&[4]),
        encode_double(0.005),
        encode_unsigned_fields(&[8]),
        encode_double(11.03),
        encode_unsigned_fields(&[bit_count, 0]),
        b"\x05\x08cellbits".to_vec(),
        encode_unsigned_fields(&[1]),
    ]
    .concat()
}

fn read_string(encoded: &[u8]) -> Result<Vec<u8>, RdbError> {
    let mut bytes = Vec::new();
    Input::new(encoded).read_string_chunks(|chunk| {
        assert!((1..=MAX_CHUNK_BYTES).contains(&chunk.len()));
        bytes.extend_from_slice(chunk);
        Ok::<_, RdbError>(())
    })?;
    Ok(bytes)
}

#[test]
fn the_result_does_not_depend_on_the_buffer_size() {
    let keys = parse_file(SMALL_FILE).unwrap();
    assert_eq!(
        keys.iter().filter(|key| matches!(key.header, Some(Ok(_))) && !key.cells.is_empty()).count(),
        4
    );
    for buffer_bytes in [1, 2, 7, 64] {
        assert_eq!(
            format!("{:?}", parse_with_buffer(SMALL_FILE, buffer_bytes).unwrap()),
            format!("{keys:?}")
        );
    }
}

#[test]
fn every_truncation_is_an_error_with_its_offset() {
    assert_matches!(parse_file(b""), Err(RdbError::Empty));
    for len in 1..SMALL_FILE.len() {
        assert_matches!(parse_file(&SMALL_FILE[..len]), Err(RdbError::Truncated { offset }) if offset == len as u64);
    }
}

#[test]
fn every_flipped_bit_is_an_error() {
    for bit_index in 0..SMALL_FILE.len() * 8 {
        let mut file = SMALL_FILE.to_vec();
        file[bit_index / 8] ^= 1 << (bit_index % 8);
        assert!(parse_file(&file).is_err(), "bit {bit_index}");
    }
}

proptest! {
    #![proptest_config(crate::seeded_cases(2000))]

    #[test]
    fn overwritten_bytes_are_an_error(edits in vec((0..SMALL_FILE.len(), any::<u8>()), 1..6)) {
        let mut file = SMALL_FILE.to_vec();
        for (index, byte) in edits {
            file[index] = byte;
        }
        prop_assert_eq!(parse_file(&file).is_ok(), file == SMALL_FILE);
    }
}

#[test]
fn types_and_opcodes_without_a_recording_are_skipped() {
    let stream_id = "0123456789abcdef";
    let stream_15 = format!(
        "\x0f\x01k\x01\x01a\x01b\x01\x02\x03\x01\x01g\x01\x02\x01{stream_id}8 bytes.\x01\x01\x01c8 bytes.\x01{stream_id}"
    );
    let mut cases: Vec<(&str, Vec<u8>)> = [
        ("REDIS0010", &b"\x01\x01k\x02\x01a\xc0\x07"[..]),
        ("REDIS0010", b"\x0e\x01k\x01\x02ab"),
        ("REDIS0010", stream_15.as_bytes()),
        ("REDIS0010", b"\xf7\x01\x02\x01\x01\x05\x034byt\x048 bytes.\x05\x01s\x00"),
        ("REDIS0012", b"\xf4\x01\x02\x03"),
        ("REDIS0013", b"\xf3\x01name\x02\x09\x00"),
        ("REDIS0014", b"\x1d\x01k\x09"),
        ("REDIS0015", b"\x21\x01k\x09"),
        ("REDIS0015", b"\xf2\x09\x02\x01a\x01b\x20\x01k\x09\x01x\x01y"),
        ("REDIS0017", b"\xf1"),
        ("REDIS0017", b"\x21\x01k\x09\x02ab"),
        ("REDIS0017", b"\x22\x01k8 bytes.\x02ab"),
        ("REDIS0017", b"\x23\x01k8 bytes.\x02\x00\x01a\x05\x01b"),
        ("REDIS0017", b"\x24\x01k\x09"),
        ("VALKEY080", b"\xf3\x03job\x01\x00\x3f"),
        ("VALKEY081", b"\x17\x01k\x01\x01p\x02\x01a\x01b\x01c\x01d"),
    ]
    .map(|(magic, records)| (magic, records.to_vec()))
    .into();
    cases.extend([9, 10, 12, 13, 30].map(|code| ("REDIS0015", [&[code], &b"\x01k\x02ab"[..]].concat())));
    for (magic, records) in cases {
        let keys = parse_file(&build_file(magic, &records));
        let keys = keys.unwrap_or_else(|error| panic!("{magic} {}: {error}", records.escape_ascii()));
        let (last, others) = keys.split_last().unwrap();
        assert!(last.key == b"last" && others.iter().all(|other| other.key == b"k"), "{keys:?}");
    }
}

#[test]
fn a_code_of_another_vendor_or_version_is_unknown() {
    for (magic, expected_code) in
        [("REDIS0012", 22), ("VALKEY080", 24), ("REDIS0012", 28), ("REDIS0017", 246), ("VALKEY081", 242)]
    {
        assert_matches!(
            parse_file(&build_file(magic, &[expected_code])),
            Err(RdbError::UnknownType { offset: 9, code }) if code == expected_code
        );
    }
    assert_matches!(
        parse_file(&build_file("REDIS0018", b"")),
        Err(RdbError::UnsupportedVersion { number: 18 })
    );
    assert_matches!(
        parse_file(&build_file("REDIS0015", b"\x20\x01k\x09")),
        Err(RdbError::UnknownTemplate { offset: 12, id: 9 })
    );
}

#[test]
fn an_expiry_applies_only_to_the_next_key() {
    let keys =
        parse_file(&build_file("REDIS0010", b"\xfd\x02\x00\x00\x00\xf9\x05\x00\xc1\x18\xfc\x01v")).unwrap();
    assert_eq!((&keys[0].key[..], keys[0].expiry_ms), (&b"-1000"[..], Some(2000)));
    assert_eq!(keys[1].expiry_ms, None);
}

#[test]
fn lzf_references_reach_across_chunks() {
    let window: Vec<u8> = (0..8192u32).map(|index| (index % 251) as u8).collect();
    let mut compressed: Vec<u8> = window.chunks(32).flat_map(|run| [&[31], run].concat()).collect();
    // Each reference copies the maximum of 264 bytes from the maximum distance.
    let reference_count = 10_000;
    compressed.extend([0xff; 3].repeat(reference_count));
    let byte_count = window.len() + 264 * reference_count;
    let encoded =
        [vec![0xc3], encode_length(compressed.len() as u64), encode_length(byte_count as u64), compressed];
    assert!(read_string(&encoded.concat()).unwrap().iter().eq(window.iter().cycle().take(byte_count)));
    assert_eq!(read_string(b"\xc3\x05\x07\x01ab\x60\x01").unwrap(), b"abababa");
}

#[test]
fn lzf_data_must_match_both_declared_sizes() {
    for encoded in [
        &b"\xc3\x05\x06\x01ab\x60\x01"[..],
        b"\xc3\x05\x08\x01ab\x60\x01\x00x",
        b"\xc3\x06\x07\x01ab\x60\x01\x00",
        b"\xc3\x05\x07\x01ab\x60\x02",
        b"\xc3\x02\x00\x00a",
    ] {
        assert_matches!(read_string(encoded), Err(RdbError::InvalidLzf { .. }), "{}", encoded.escape_ascii());
    }
}

#[test]
fn a_huge_length_is_not_allocated() {
    let huge_length = encode_length(u64::MAX);
    assert_matches!(read_string(&huge_length), Err(RdbError::Truncated { offset: 9 }));
    let encoded = [&[0xc3], &huge_length[..], &huge_length].concat();
    assert_matches!(read_string(&encoded), Err(RdbError::Truncated { offset: 19 }));
}

#[test]
fn an_older_bloom_encoding_has_the_default_expansion() {
    let current = parse_module_value(BLOOM_ID_WITHOUT_VERSION + 4, &encode_bloom_fields(&[1, 1, 5, 2], 64));
    let older = parse_module_value(BLOOM_ID_WITHOUT_VERSION + 3, &encode_bloom_fields(&[1, 1, 5], 64));
    assert_eq!(older.unwrap(), current.unwrap());
}

#[test]
fn an_unsupported_filter_is_read_to_its_end() {
    let parse_bloom = |filter_fields: &[u64], bit_count| {
        parse_module_value(BLOOM_ID_WITHOUT_VERSION + 4, &encode_bloom_fields(filter_fields, bit_count))
    };
    assert_matches!(parse_bloom(&[1, 1, 1, 2], 64), Err(error) if error.to_string().contains("32-bit hash"));
    assert_matches!(parse_bloom(&[1, 1, 5, 2], 128), Err(UnsupportedFilter::Header(_)));
    assert_matches!(parse_bloom(&[1, 4097, 5, 2], 64), Err(UnsupportedFilter::TooManyLayers(4097)));
    assert_matches!(parse_bloom(&[1, 1, 5, (1 << 32) + 2], 64), Err(UnsupportedFilter::FieldRange { .. }));
    assert_matches!(
        parse_module_value(BLOOM_ID_WITHOUT_VERSION + 5, b""),
        Err(UnsupportedFilter::EncodingVersion(5))
    );

    // The filter has 4 buckets, but its only table has 2.
    let cuckoo_fields =
        [encode_unsigned_fields(&[1, 4, 0, 0, 2, 20, 1, 2]), b"\x05\x04slot".to_vec()].concat();
    assert_matches!(
        parse_module_value(CUCKOO_ID_WITHOUT_VERSION + 4, &cuckoo_fields),
        Err(UnsupportedFilter::LayerSize)
    );
}
