//! Tests the short encodings of a creation and of its first edit.

use std::num::NonZeroU64;

use sepal_filter::internal::FilterHeader;

use super::{Change, ChangeBuffer, ChangeReader, FilterState, KeyRef};
use crate::filter::{Filter, Kind, Options};

const KEY: KeyRef = KeyRef { db: 0, bytes: b"user:12345" };
const KINDS: [Kind; 7] = [
    Kind::Plain,
    Kind::Classic,
    Kind::Counting,
    Kind::Deletable,
    Kind::Window { seconds: 3600 },
    Kind::Cuckoo,
    Kind::ClassicCuckoo,
];
const NOW_MS: u64 = 1_800_000_000_000;

fn decode_all(bytes: &[u8]) -> Vec<Change<'_>> {
    ChangeReader::new(bytes).map(Result::unwrap).collect()
}

fn create_header(kind: Kind) -> FilterHeader {
    Options::new(100, 0.01).seed(u64::MAX).kind(kind).create_header(NOW_MS).unwrap()
}

fn push_creation(buffer: &mut ChangeBuffer, kind: Kind) {
    let mut compact_header = Vec::new();
    create_header(kind).encode_compact(&mut compact_header);
    buffer.push_create(KEY, None, &compact_header);
}

fn push_edits(buffer: &mut ChangeBuffer, key: KeyRef, edits: &[u8]) {
    buffer.push_edit(key, |out| out.extend_from_slice(edits));
}

#[test]
fn a_new_filter_takes_the_documented_number_of_bytes() {
    for kind in KINDS {
        let mut buffer = ChangeBuffer::default();
        push_creation(&mut buffer, kind);
        let byte_count = buffer.as_bytes().len() - KEY.bytes.len();
        assert!((20..=45).contains(&byte_count), "{kind:?} takes {byte_count} bytes");
        if kind == Kind::Plain {
            // An insertion has a prefix of six bytes, and one hash.
            push_edits(&mut buffer, KEY, &[0; 6 + 8]);
            assert_eq!(buffer.as_bytes().len() - KEY.bytes.len(), 36);
        }
    }
}

#[test]
fn every_header_round_trips_and_no_prefix_of_its_record_decodes() {
    let long_key = KeyRef { db: 3, bytes: &[b'k'; 200] }.to_replacement();
    let variants = [
        (KEY, None, FilterState::COMPLETE, Options::new(100, 0.01), 0),
        (
            long_key,
            NonZeroU64::new(u64::MAX),
            FilterState::SEALED,
            Options::new(30, 0.0123).expansion(2),
            500,
        ),
        (KEY, NonZeroU64::new(1), FilterState::COMPLETE, Options::new(1 << 14, 1e-9).expansion(300), 1),
        (KEY, None, FilterState::COMPLETE.with_possible_loss(), Options::new(500, 0.1).expansion(0), 0),
        (KEY, None, FilterState::COMPLETE, Options::new(20, 1e-5).seed(7), 500),
    ];
    for kind in KINDS {
        for (key, expires_at, state, options, item_count) in variants {
            let mut filter = Filter::new(&options.kind(kind)).unwrap();
            filter.insert_many((0..item_count).map(u32::to_le_bytes)).unwrap();
            let change = Change::Create { key, expires_at, state, header: filter.to_header() };
            let mut bytes = Vec::new();
            change.encode(&mut bytes);
            assert_eq!(decode_all(&bytes), [change]);
            for len in 1..bytes.len() {
                assert!(ChangeReader::new(&bytes[..len]).next().unwrap().is_err(), "{kind:?}, {len} bytes");
            }
        }
    }
}

#[test]
fn unknown_flags_are_rejected() {
    let mut buffer = ChangeBuffer::default();
    push_creation(&mut buffer, Kind::Plain);
    let header_start = 4 + KEY.bytes.len();
    for (index, flags) in [(1, 0x04), (header_start, 0x0A), (header_start, 0x42), (header_start, 0x82)] {
        let mut bytes = buffer.as_bytes().to_vec();
        bytes[index] = flags;
        let error = ChangeReader::new(&bytes).next().unwrap().unwrap_err();
        assert!(error.to_string().contains("flags"), "{error}");
    }
}

#[test]
fn every_edit_after_a_creation_decodes_with_its_own_key() {
    let keys = [KEY, KeyRef { db: 1, ..KEY }, KeyRef { bytes: b"user:54321", ..KEY }];
    for (key, byte_count) in keys.into_iter().flat_map(|key| [(key, 1), (key, 255), (key, 256)]) {
        let edits: Vec<_> = (0..byte_count).map(|index| index as u8).collect();
        let mut buffer = ChangeBuffer::default();
        push_creation(&mut buffer, Kind::Plain);
        push_edits(&mut buffer, key, &[]);
        push_edits(&mut buffer, key, &edits);
        push_edits(&mut buffer, KEY, b"second");
        let expected = [Change::Edit { key, edits: &edits }, Change::Edit { key: KEY, edits: b"second" }];
        assert_eq!(decode_all(buffer.as_bytes())[1..], expected);
    }
}

#[test]
fn a_first_edit_is_valid_only_directly_after_a_creation_of_its_transaction() {
    let mut buffer = ChangeBuffer::default();
    push_creation(&mut buffer, Kind::Plain);
    let creation_len = buffer.as_bytes().len();
    push_edits(&mut buffer, KEY, b"edits");
    let first_edit = &buffer.as_bytes()[creation_len..];
    for bytes in [first_edit.to_vec(), [buffer.as_bytes(), first_edit].concat()] {
        assert!(ChangeReader::new(&bytes).last().unwrap().is_err());
    }
}

#[test]
fn a_header_whose_creation_time_is_set_equals_one_created_at_that_time() {
    for kind in KINDS {
        let mut header = Options::new(100, 0.01).seed(u64::MAX).kind(kind).create_header(0).unwrap();
        header.set_creation_time(NOW_MS);
        assert_eq!(header, create_header(kind));
    }
}
