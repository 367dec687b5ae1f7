//! Skips the values of built-in types. A value has no length prefix, so skipping it requires its layout.

use std::collections::HashMap;
use std::io::BufRead;

use super::error::RdbError;
use super::input::Input;
use super::version::Version::{self, Redis, Valkey};

const TIMESTAMP_BYTES: u64 = 8;
const NUMBER_BYTES: u64 = 8;
const STREAM_ID_BYTES: u64 = 16;
/// Bounds the memory of [`HashTemplates`].
const MAX_TEMPLATES: usize = 1 << 22;

/// The field count of each hash template, by its identifier.
#[derive(Default)]
pub(super) struct HashTemplates(HashMap<u64, u64>);

impl HashTemplates {
    pub fn read_definition(&mut self, input: &mut Input<impl BufRead>) -> Result<(), RdbError> {
        if self.0.len() == MAX_TEMPLATES {
            return Err(RdbError::TooManyTemplates { offset: input.offset(), max_count: MAX_TEMPLATES });
        }
        let id = input.read_length()?;
        let field_count = input.read_length()?;
        self.0.insert(id, field_count);
        input.skip_strings(field_count)
    }

    fn skip_hash(&self, input: &mut Input<impl BufRead>) -> Result<(), RdbError> {
        let offset = input.offset();
        let id = input.read_length()?;
        let field_count = self.0.get(&id).ok_or(RdbError::UnknownTemplate { offset, id })?;
        input.skip_strings(*field_count)
    }
}

/// One part of the layout of a value.
#[derive(Clone, Copy)]
pub(super) enum Part {
    Length,
    String,
    Bytes(u64),
    /// A count, and that many repetitions of the parts.
    Sequence(&'static [Self]),
    /// A stream with the given type code.
    Stream(u8),
    Array,
    TemplateHash,
}

/// Returns `None` if `version` has no built-in type with `type_code`.
pub(super) fn find_layout(version: Version, type_code: u8) -> Option<&'static [Part]> {
    use Part::{Array, Bytes, Length, Sequence, Stream, String, TemplateHash};
    Some(match (version, type_code) {
        // Strings, and the compact encodings that store an entire collection in one string.
        (_, 0 | 9..=13 | 16 | 17 | 20) | (Redis(15..), 30) => &[String],
        // Lists and sets.
        (_, 1 | 2 | 14) => &[Sequence(&[String])],
        // Hashes.
        (_, 4) => &[Sequence(&[String, String])],
        // Sorted sets.
        (_, 5) => &[Sequence(&[String, Bytes(NUMBER_BYTES)])],
        // Lists with a container type for each node.
        (_, 18) => &[Sequence(&[Length, String])],
        (_, 15) => &[Stream(15)],
        (_, 19) => &[Stream(19)],
        (_, 21) => &[Stream(21)],
        (Redis(13..), 26) => &[Stream(26)],
        (Redis(14..), 27) => &[Stream(27)],
        // Collections whose elements can expire.
        (Redis(12..), 24) => &[Bytes(TIMESTAMP_BYTES), Sequence(&[Length, String, String])],
        (Redis(12..), 25) | (Redis(16..), 34) => &[Bytes(TIMESTAMP_BYTES), String],
        (Redis(16..), 35) => &[Bytes(TIMESTAMP_BYTES), Sequence(&[Length, String])],
        (Valkey(_), 22) => &[Sequence(&[String, String, Bytes(TIMESTAMP_BYTES)])],
        (Redis(14..), 28) => &[Array],
        (Redis(15..), 32) => &[TemplateHash],
        // The optional GCRA type has another code in each version.
        (Redis(14), 29) | (Redis(15), 33) | (Redis(17), 36) => &[Length],
        (Redis(16..), 33) => &[Length, String],
        (Valkey(81..), 23) => &[Sequence(&[String, Sequence(&[String, String])])],
        _ => return None,
    })
}

pub(super) fn skip_value(
    input: &mut Input<impl BufRead>,
    layout: &[Part],
    templates: &HashTemplates,
) -> Result<(), RdbError> {
    for part in layout {
        match *part {
            Part::Length => input.skip_lengths(1)?,
            Part::String => input.skip_string()?,
            Part::Bytes(byte_count) => input.skip_bytes(byte_count)?,
            Part::Sequence(element) => input.skip_sequence(|input| skip_value(input, element, templates))?,
            Part::Stream(type_code) => skip_stream(input, type_code)?,
            Part::Array => skip_array(input)?,
            Part::TemplateHash => templates.skip_hash(input)?,
        }
    }
    Ok(())
}

/// Each stream type adds fields to the type with the next lower code.
fn skip_stream(input: &mut Input<impl BufRead>, type_code: u8) -> Result<(), RdbError> {
    input.skip_sequence(|node| node.skip_strings(2))?;
    input.skip_lengths(if type_code >= 19 { 8 } else { 3 })?;
    input.skip_sequence(|group| skip_consumer_group(group, type_code))?;
    if type_code >= 26 {
        // The state of idempotent producers.
        input.skip_lengths(2)?;
        input.skip_sequence(|producer| {
            producer.skip_string()?;
            producer.skip_sequence(|entry| {
                entry.skip_string()?;
                entry.skip_lengths(2)
            })
        })?;
        input.skip_lengths(2)?;
    }
    Ok(())
}

fn skip_consumer_group(input: &mut Input<impl BufRead>, type_code: u8) -> Result<(), RdbError> {
    input.skip_string()?;
    input.skip_lengths(if type_code >= 19 { 3 } else { 2 })?;
    input.skip_sequence(|pending_entry| {
        pending_entry.skip_bytes(STREAM_ID_BYTES + TIMESTAMP_BYTES)?;
        pending_entry.skip_lengths(1)
    })?;
    input.skip_sequence(|consumer| {
        consumer.skip_string()?;
        consumer.skip_bytes(if type_code >= 21 { 2 * TIMESTAMP_BYTES } else { TIMESTAMP_BYTES })?;
        consumer.skip_sequence(|id| id.skip_bytes(STREAM_ID_BYTES))
    })?;
    if type_code >= 27 {
        input.skip_sequence(|id| id.skip_bytes(STREAM_ID_BYTES))?;
    }
    Ok(())
}

fn skip_array(input: &mut Input<impl BufRead>) -> Result<(), RdbError> {
    let element_count = input.read_length()?;
    let has_insert_index = input.read_length()? == 1;
    input.skip_lengths(has_insert_index.into())?;
    for _ in 0..element_count {
        let _index = input.read_length()?;
        let offset = input.offset();
        match input.read_length()? {
            0 | 3 => input.skip_string()?,
            1 | 2 => input.skip_bytes(NUMBER_BYTES)?,
            tag => return Err(RdbError::UnexpectedTag { offset, tag }),
        }
    }
    Ok(())
}
