//! Decodes the parts of a replication stream that a source needs, in version 1 of the `pgoutput` protocol.
//!
//! That version sends a transaction only after its commit, and sends transactions in the order of their commits.

use bytes::{Buf, BufMut};

/// The start position, end position and time that precede each `pgoutput` message.
const WAL_DATA_HEADER_BYTES: usize = 24;

#[derive(Debug, PartialEq)]
pub(in crate::source) enum ReplicationMessage<'a> {
    /// Every transaction whose commit record ends at or before `lsn` has been sent.
    Progress {
        lsn: u64,
        requests_reply: bool,
    },
    /// Describes the tuples that follow for this relation.
    Relation {
        oid: u32,
        column_names: Vec<&'a [u8]>,
    },
    /// An inserted row, or the new version of an updated one.
    NewRow {
        oid: u32,
        tuple: Tuple<'a>,
    },
    DeletedRow {
        oid: u32,
    },
    /// A message that adds no row.
    Other,
}

/// The bytes from the start of a tuple to the end of its message.
#[derive(Debug, PartialEq)]
pub(in crate::source) struct Tuple<'a>(&'a [u8]);

#[derive(Debug, PartialEq)]
pub(in crate::source) enum TupleValue<'a> {
    Null,
    /// A value in the TOAST table that an update did not change.
    Unchanged,
    Text(&'a [u8]),
}

impl<'a> ReplicationMessage<'a> {
    /// Returns `None` if `input` is malformed or has an unknown type.
    pub fn decode(mut input: &'a [u8]) -> Option<Self> {
        match input.try_get_u8().ok()? {
            b'k' => {
                let (lsn, _time) = (input.try_get_u64().ok()?, input.try_get_u64().ok()?);
                Some(Self::Progress { lsn, requests_reply: input.try_get_u8().ok()? != 0 })
            }
            b'w' => Self::decode_change(input.get(WAL_DATA_HEADER_BYTES..)?),
            _ => None,
        }
    }

    fn decode_change(mut input: &'a [u8]) -> Option<Self> {
        Some(match input.try_get_u8().ok()? {
            b'C' => {
                // The flags and the start of the commit record precede its end.
                input.split_off(..9)?;
                Self::Progress { lsn: input.try_get_u64().ok()?, requests_reply: false }
            }
            b'R' => {
                Self::Relation { oid: input.try_get_u32().ok()?, column_names: read_column_names(input)? }
            }
            b'I' | b'U' => Self::NewRow { oid: input.try_get_u32().ok()?, tuple: find_new_tuple(input)? },
            b'D' => Self::DeletedRow { oid: input.try_get_u32().ok()? },
            // Begin, origin, type and truncate.
            b'B' | b'O' | b'Y' | b'T' => Self::Other,
            _ => return None,
        })
    }
}

impl<'a> Tuple<'a> {
    /// Returns `None` if the tuple is malformed or has no column at `index`.
    pub fn get_value(&self, index: usize) -> Option<TupleValue<'a>> {
        let mut input = self.0;
        if index >= input.try_get_u16().ok()?.into() {
            return None;
        }
        for _ in 0..index {
            read_value(&mut input)?;
        }
        read_value(&mut input)
    }
}

/// Encodes a report of the client's positions. PostgreSQL may discard its log up to `flushed_lsn`, where 0 means none.
pub(in crate::source) fn encode_status_update(
    written_lsn: u64,
    flushed_lsn: u64,
    requests_reply: bool,
) -> Vec<u8> {
    let mut message = vec![b'r'];
    // The written, flushed and applied positions, and a time, which is optional.
    for field in [written_lsn, flushed_lsn, flushed_lsn, 0] {
        message.put_u64(field);
    }
    message.put_u8(requests_reply.into());
    message
}

fn read_column_names(mut input: &[u8]) -> Option<Vec<&[u8]>> {
    let (_schema, _table) = (read_string(&mut input)?, read_string(&mut input)?);
    let _replica_identity = input.try_get_u8().ok()?;
    let column_count = input.try_get_u16().ok()?;
    let columns = (0..column_count).map(|_| {
        let _flags = input.try_get_u8().ok()?;
        let name = read_string(&mut input)?;
        let _type_and_modifier = input.try_get_u64().ok()?;
        Some(name)
    });
    columns.collect()
}

/// Skips the old key or the old row, which an update may have.
fn find_new_tuple(mut input: &[u8]) -> Option<Tuple<'_>> {
    if let [b'K' | b'O', old_tuple @ ..] = input {
        input = old_tuple;
        for _ in 0..input.try_get_u16().ok()? {
            read_value(&mut input)?;
        }
    }
    input.strip_prefix(b"N").map(Tuple)
}

fn read_value<'a>(input: &mut &'a [u8]) -> Option<TupleValue<'a>> {
    match input.try_get_u8().ok()? {
        b'n' => Some(TupleValue::Null),
        b'u' => Some(TupleValue::Unchanged),
        b't' => {
            let value_bytes = input.try_get_u32().ok()? as usize;
            input.split_off(..value_bytes).map(TupleValue::Text)
        }
        _ => None,
    }
}

fn read_string<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = memchr::memchr(0, input)?;
    input.split_off(..=length)?.get(..length)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_truncated_update_yields_no_value() {
        let header = [&b"w"[..], &[0; WAL_DATA_HEADER_BYTES], b"U\0\0\0\x07"].concat();
        let message = [&header[..], b"K\0\x02nt\0\0\0\x011", b"N\0\x02ut\0\0\0\x0242"].concat();
        let decode_key = |length| match ReplicationMessage::decode(&message[..length])? {
            ReplicationMessage::NewRow { oid: 7, tuple } => tuple.get_value(1),
            other => panic!("decoded {other:?}"),
        };
        assert_eq!(decode_key(message.len()), Some(TupleValue::Text(b"42")));
        for length in 0..message.len() {
            assert_eq!(decode_key(length), None, "{length} bytes");
        }
    }
}
