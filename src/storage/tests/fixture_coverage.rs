//! The stored directories of format 2 must together contain everything that the decoders accept. A later build then
//! cannot change the meaning of a tag without failing a test.

use std::collections::BTreeSet;

use sepal_filter::internal::{FieldReader, LayerHeader};

use super::fixtures::{FORMAT_2_DIRECTORIES, read_fixture_files};
use crate::filter::{Error, Options};
use crate::record::{Change, ChangeReader};
use crate::storage::format::header::{FILE_HEADER_BYTES, FRAME_HEADER_BYTES};

const END_FRAME_KIND: u8 = 3;
/// The other bits of a kind's byte are flags.
const MAX_KIND_TAG: u8 = 0x3F;

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Tag {
    Record(u8),
    Kind(u8),
    Layout(u8),
}

/// Asks each decoder about each tag, so that a new tag needs no entry in a list here.
fn list_accepted_tags() -> BTreeSet<Tag> {
    let decode_record = |tag| ChangeReader::new(&[tag]).next().unwrap().err();
    let unknown_record_error: Option<Error> = decode_record(0);
    let mut tags = BTreeSet::new();
    for tag in 0..=u8::MAX {
        let mut bytes = [0; 64];
        bytes[0] = tag;
        let is_kind = tag <= MAX_KIND_TAG && Options::decode(&mut FieldReader::new(&bytes)).is_ok();
        tags.extend(is_kind.then_some(Tag::Kind(tag)));
        tags.extend(LayerHeader::decode(&mut FieldReader::new(&bytes)).is_ok().then_some(Tag::Layout(tag)));
        tags.extend((decode_record(tag) != unknown_record_error).then_some(Tag::Record(tag)));
    }
    tags
}

/// Returns the payloads of the live and image frames of a file that has no filler.
fn split_payloads(file: &[u8]) -> Vec<&[u8]> {
    let mut reader = FieldReader::new(&file[FILE_HEADER_BYTES as usize..]);
    let mut payloads = Vec::new();
    while let Ok(header) = reader.read_bytes(FRAME_HEADER_BYTES as usize) {
        let payload_len = FieldReader::new(header).read_u64().unwrap() >> 8;
        let payload = reader.read_bytes(payload_len as usize).unwrap();
        payloads.extend((header[0] != END_FRAME_KIND).then_some(payload));
    }
    payloads
}

fn encode_first_byte(encode: impl FnOnce(&mut Vec<u8>)) -> u8 {
    let mut bytes = Vec::new();
    encode(&mut bytes);
    bytes[0]
}

fn collect_tags(payload: &[u8], tags: &mut BTreeSet<Tag>) {
    let get_layout_tag = |layer: &LayerHeader| Tag::Layout(encode_first_byte(|out| layer.encode(out)));
    for (change, record) in ChangeReader::new(payload).with_records().map(Result::unwrap) {
        tags.insert(Tag::Record(record[0]));
        if let Change::Create { header, .. } = change {
            tags.insert(Tag::Kind(encode_first_byte(|out| header.options.encode(out)) & MAX_KIND_TAG));
            tags.extend(header.layers.iter().map(get_layout_tag));
        }
    }
}

#[test]
fn the_format_2_directories_contain_every_record_kind_and_layout() {
    let mut stored_tags = BTreeSet::new();
    for file in FORMAT_2_DIRECTORIES.into_iter().flat_map(|name| read_fixture_files(name).into_values()) {
        for payload in split_payloads(&file) {
            collect_tags(payload, &mut stored_tags);
        }
    }
    let accepted_tags = list_accepted_tags();
    let differing_tags: Vec<_> = accepted_tags.symmetric_difference(&stored_tags).collect();
    assert!(differing_tags.is_empty(), "no fixture in tests/data has {differing_tags:?}");
}
