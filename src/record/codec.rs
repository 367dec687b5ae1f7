//! Encodes and decodes a [`Change`]. Each is a tag byte followed by little-endian fields.
//!
//! A change can have several encodings, and only [`Change::encode`]'s is independent of the preceding record.

use std::iter;
use std::num::NonZeroU64;
use std::ops::Range;

use bytes::BufMut;
use sepal_filter::internal::{FieldReader, FilterHeader, LayerHeader, encode_varint};

use super::change::Change;
use super::filter_state::FilterState;
use super::key::{DATABASE_COUNT, DatabaseSwap, KeyRef};
use super::loss::{LossCause, LossEvent};
use super::replication_state::{ReplicationState, ShardId};
use super::slots::SlotOwnership;
use crate::filter::{Error, Operation, Options};

mod tag {
    /// Sepal 0.1.0 wrote this record instead of [`COMPACT_CREATE`].
    pub const CREATE: u8 = 1;
    pub const ADD_LAYER: u8 = 2;
    pub const DROP_LAYER: u8 = 3;
    pub const EDIT: u8 = 4;
    pub const WRITE_CELLS: u8 = 5;
    pub const SET_STATE: u8 = 6;
    pub const SET_EXPIRY: u8 = 7;
    pub const DELETE: u8 = 8;
    pub const RENAME: u8 = 9;
    pub const COPY: u8 = 10;
    pub const FLUSH: u8 = 11;
    pub const FLUSH_ALL: u8 = 12;
    pub const SET_DEFAULT_SEED: u8 = 13;
    pub const MARK_POSSIBLE_LOSS: u8 = 14;
    pub const COMBINE: u8 = 15;
    pub const SET_REPLICATION_STATE: u8 = 16;
    pub const SET_LOSS_EVENT: u8 = 17;
    pub const SET_MARKER: u8 = 18;
    pub const SWAP_DATABASES: u8 = 19;
    pub const SET_SLOT_OWNERSHIP: u8 = 20;
    pub const SET_MIRROR_LEASE: u8 = 21;
    pub const SET_OPTIONS: u8 = 22;
    pub const COMPACT_CREATE: u8 = 23;
    /// An edit of the filter that the preceding record of the same transaction has created.
    pub const FIRST_EDIT: u8 = 24;
}

/// The flags of a compact `Create` record, which say that an optional field follows.
const HAS_EXPIRY: u8 = 1;
const HAS_STATE: u8 = 2;
/// Set in an encoded database index if it refers to that database's hidden table of replacements.
const REPLACEMENT_FLAG: u8 = 0x80;
/// The encoded size of a [`Change::SetReplicationState`].
pub(crate) const REPLICATION_STATE_CHANGE_BYTES: u64 = 44;

impl<'a> Change<'a> {
    pub fn encode(&self, out: &mut Vec<u8>) {
        match *self {
            Self::Create { key, expires_at, state, ref header } => {
                encode_create(key, expires_at, state, out, |out| header.encode_compact(out));
            }
            Self::SetMarker { key, expires_at, value } => {
                encode_tag_and_key(tag::SET_MARKER, key, out);
                out.put_u64_le(expires_at.map_or(0, NonZeroU64::get));
                encode_bytes(value, out);
            }
            Self::AddLayer { key, layer_header } => {
                encode_tag_and_key(tag::ADD_LAYER, key, out);
                layer_header.encode(out);
            }
            Self::DropLayer { key, layer_index } => {
                encode_tag_and_key(tag::DROP_LAYER, key, out);
                out.put_u16_le(layer_index);
            }
            Self::SetOptions { key, ref options } => {
                encode_tag_and_key(tag::SET_OPTIONS, key, out);
                options.encode(out);
            }
            Self::Edit { key, edits } => {
                encode_tag_and_key(tag::EDIT, key, out);
                encode_bytes(edits, out);
            }
            Self::WriteCells { key, layer_index, offset, bytes } => {
                encode_tag_and_key(tag::WRITE_CELLS, key, out);
                out.put_u16_le(layer_index);
                out.put_u64_le(offset);
                encode_bytes(bytes, out);
            }
            Self::SetState { key, state } => {
                encode_tag_and_key(tag::SET_STATE, key, out);
                out.put_u64_le(state.0);
            }
            Self::SetExpiry { key, expires_at } => {
                encode_tag_and_key(tag::SET_EXPIRY, key, out);
                out.put_u64_le(expires_at.map_or(0, NonZeroU64::get));
            }
            Self::Delete { key } => encode_tag_and_key(tag::DELETE, key, out),
            Self::Rename { from, to } => {
                encode_tag_and_key(tag::RENAME, from, out);
                encode_key(to, out);
            }
            Self::Copy { from, to } => {
                encode_tag_and_key(tag::COPY, from, out);
                encode_key(to, out);
            }
            Self::Combine { operation, to, ref sources, ref header } => {
                encode_tag_and_key(tag::COMBINE, to, out);
                out.put_u8(operation as u8);
                out.put_u32_le(sources.len() as u32);
                for &source in sources {
                    encode_key(source, out);
                }
                header.encode(out);
            }
            Self::Flush { db: Some(db) } => out.put_slice(&[tag::FLUSH, encode_db(db)]),
            Self::Flush { db: None } => out.put_u8(tag::FLUSH_ALL),
            Self::SwapDatabases(swap) => out.put_slice(&[tag::SWAP_DATABASES, swap.0, swap.1]),
            Self::SetDefaultSeed(seed) => {
                out.put_u8(tag::SET_DEFAULT_SEED);
                out.put_u64_le(seed);
            }
            Self::SetMirrorLease { lease_ms } => {
                out.put_u8(tag::SET_MIRROR_LEASE);
                out.put_u32_le(lease_ms);
            }
            Self::SetReplicationState(state) => {
                out.put_slice(&[tag::SET_REPLICATION_STATE, state.is_intact.into()]);
                out.put_u64_le(state.shard_id.cluster);
                out.put_u16_le(state.shard_id.shard);
                out.put_u64_le(state.epoch);
                out.put_u64_le(state.offset_delta);
                out.put_u64_le(state.revision);
                out.put_u64_le(state.address_digest);
            }
            Self::SetSlotOwnership(ref ownership) => {
                out.put_slice(&[tag::SET_SLOT_OWNERSHIP, ownership.is_some().into()]);
                if let Some(ownership) = ownership {
                    ownership.encode(out);
                }
            }
            Self::MarkPossibleLoss(event) => encode_loss_event(tag::MARK_POSSIBLE_LOSS, event, out),
            Self::SetLossEvent(event) => encode_loss_event(tag::SET_LOSS_EVENT, event, out),
        }
    }

    /// `created_key` is the key of the preceding record, if that was a [`Change::Create`].
    fn decode(fields: &mut FieldReader<'a>, created_key: Option<KeyRef<'a>>) -> Result<Self, Error> {
        Ok(match fields.read_u8()? {
            tag::COMPACT_CREATE => decode_compact_create(fields)?,
            tag::FIRST_EDIT => {
                let key = created_key.ok_or(Error::Malformed("a first edit does not follow a creation"))?;
                let byte_count = fields.read_u8()?;
                Self::Edit { key, edits: fields.read_bytes(byte_count.into())? }
            }
            tag::CREATE => Self::Create {
                key: decode_key(fields)?,
                expires_at: NonZeroU64::new(fields.read_u64()?),
                state: FilterState(fields.read_u64()?),
                header: FilterHeader::decode(fields)?,
            },
            tag::SET_MARKER => Self::SetMarker {
                key: decode_key(fields)?,
                expires_at: NonZeroU64::new(fields.read_u64()?),
                value: fields.read_length_prefixed()?,
            },
            tag::ADD_LAYER => {
                Self::AddLayer { key: decode_key(fields)?, layer_header: LayerHeader::decode(fields)? }
            }
            tag::DROP_LAYER => Self::DropLayer { key: decode_key(fields)?, layer_index: fields.read_u16()? },
            tag::SET_OPTIONS => {
                Self::SetOptions { key: decode_key(fields)?, options: Options::decode(fields)? }
            }
            tag::EDIT => Self::Edit { key: decode_key(fields)?, edits: fields.read_length_prefixed()? },
            tag::WRITE_CELLS => Self::WriteCells {
                key: decode_key(fields)?,
                layer_index: fields.read_u16()?,
                offset: fields.read_u64()?,
                bytes: fields.read_length_prefixed()?,
            },
            tag::SET_STATE => {
                Self::SetState { key: decode_key(fields)?, state: FilterState(fields.read_u64()?) }
            }
            tag::SET_EXPIRY => {
                Self::SetExpiry { key: decode_key(fields)?, expires_at: NonZeroU64::new(fields.read_u64()?) }
            }
            tag::DELETE => Self::Delete { key: decode_key(fields)? },
            tag::RENAME => Self::Rename { from: decode_key(fields)?, to: decode_key(fields)? },
            tag::COPY => Self::Copy { from: decode_key(fields)?, to: decode_key(fields)? },
            tag::COMBINE => Self::Combine {
                to: decode_key(fields)?,
                operation: decode_operation(fields)?,
                sources: (0..fields.read_u32()?).map(|_| decode_key(fields)).collect::<Result<_, _>>()?,
                header: FilterHeader::decode(fields)?,
            },
            tag::FLUSH => Self::Flush { db: Some(decode_db(fields)?) },
            tag::FLUSH_ALL => Self::Flush { db: None },
            tag::SWAP_DATABASES => Self::SwapDatabases(decode_swap(fields)?),
            tag::SET_DEFAULT_SEED => Self::SetDefaultSeed(fields.read_u64()?),
            tag::SET_MIRROR_LEASE => Self::SetMirrorLease { lease_ms: fields.read_u32()? },
            tag::SET_REPLICATION_STATE => Self::SetReplicationState(ReplicationState {
                is_intact: fields.read_u8()? == 1,
                shard_id: ShardId { cluster: fields.read_u64()?, shard: fields.read_u16()? },
                epoch: fields.read_u64()?,
                offset_delta: fields.read_u64()?,
                revision: fields.read_u64()?,
                address_digest: fields.read_u64()?,
            }),
            tag::SET_SLOT_OWNERSHIP => Self::SetSlotOwnership(
                fields.read_bool()?.then(|| SlotOwnership::decode(fields).map(Box::new)).transpose()?,
            ),
            tag::MARK_POSSIBLE_LOSS => Self::MarkPossibleLoss(decode_loss_event(fields)?),
            tag::SET_LOSS_EVENT => Self::SetLossEvent(decode_loss_event(fields)?),
            _ => return Err(Error::Malformed("the kind of change is unknown to this version")),
        })
    }
}

/// Decodes the changes in untrusted bytes. The iteration ends after the first error.
pub(crate) struct ChangeReader<'a> {
    fields: FieldReader<'a>,
    created_key: Option<KeyRef<'a>>,
}

impl<'a> ChangeReader<'a> {
    /// `bytes` must begin where a transaction does.
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { fields: FieldReader::new(bytes), created_key: None }
    }

    /// Like the reader itself, but also yields the record from which each change was decoded.
    pub fn with_records(mut self) -> impl Iterator<Item = Result<(Change<'a>, &'a [u8]), Error>> {
        iter::from_fn(move || {
            let bytes = self.fields.remaining();
            let change = self.next()?;
            Some(change.map(|change| (change, &bytes[..bytes.len() - self.fields.remaining().len()])))
        })
    }
}

impl<'a> Iterator for ChangeReader<'a> {
    type Item = Result<Change<'a>, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.fields.is_empty() {
            return None;
        }
        let change = Change::decode(&mut self.fields, self.created_key.take());
        match change {
            Ok(Change::Create { key, .. }) => self.created_key = Some(key),
            Ok(_) => {}
            Err(_) => *self = Self::new(&[]),
        }
        Some(change)
    }
}

/// Encodes a [`Change::Create`] without the allocation that building its [`FilterHeader`] would take. Returns the
/// range of the key's name in `out`.
#[inline]
pub(crate) fn encode_create(
    key: KeyRef,
    expires_at: Option<NonZeroU64>,
    state: FilterState,
    out: &mut Vec<u8>,
    encode_compact_header: impl FnOnce(&mut Vec<u8>),
) -> Range<usize> {
    let has_state = state != FilterState::COMPLETE;
    let flags = if expires_at.is_some() { HAS_EXPIRY } else { 0 } | if has_state { HAS_STATE } else { 0 };
    out.extend_from_slice(&[tag::COMPACT_CREATE, flags, encode_db(key.db)]);
    encode_varint(key.bytes.len() as u64, out);
    let name_range = out.len()..out.len() + key.bytes.len();
    out.extend_from_slice(key.bytes);
    if let Some(expires_at) = expires_at {
        encode_varint(expires_at.get(), out);
    }
    if has_state {
        out.put_u64_le(state.0);
    }
    encode_compact_header(out);
    name_range
}

/// Replaces the [`Change::Edit`] from `record_start` on, whose edits begin at `edits_start`, with a record that omits
/// the key. The preceding record must have created that key. Long edits stay as they are.
pub(super) fn shorten_first_edit(record_start: usize, edits_start: usize, out: &mut Vec<u8>) {
    if let Ok(byte_count) = u8::try_from(out.len() - edits_start) {
        let prefix = [tag::FIRST_EDIT, byte_count];
        out[record_start..][..prefix.len()].copy_from_slice(&prefix);
        out.drain(record_start + prefix.len()..edits_start);
    }
}

/// Encodes a [`Change::Edit`] with no edits. Its last four bytes are their length.
#[inline]
pub(super) fn encode_edit_prefix(key: KeyRef, out: &mut Vec<u8>) {
    encode_tag_and_key(tag::EDIT, key, out);
    out.extend_from_slice(&0u32.to_le_bytes());
}

#[inline]
fn encode_tag_and_key(tag: u8, key: KeyRef, out: &mut Vec<u8>) {
    out.push(tag);
    encode_key(key, out);
}

#[inline]
fn encode_key(key: KeyRef, out: &mut Vec<u8>) {
    out.push(encode_db(key.db));
    encode_bytes(key.bytes, out);
}

#[inline]
fn encode_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    out.extend_from_slice(&(bytes.len() as u32).to_le_bytes());
    out.extend_from_slice(bytes);
}

#[inline]
fn encode_db(db: u8) -> u8 {
    db.checked_sub(DATABASE_COUNT).map_or(db, |live_db| REPLACEMENT_FLAG | live_db)
}

fn encode_loss_event(tag: u8, event: LossEvent, out: &mut Vec<u8>) {
    out.put_slice(&[tag, event.cause as u8]);
    out.put_u64_le(event.detected_at);
}

fn decode_compact_create<'a>(fields: &mut FieldReader<'a>) -> Result<Change<'a>, Error> {
    let flags = fields.read_u8()?;
    if flags & !(HAS_EXPIRY | HAS_STATE) != 0 {
        return Err(Error::Malformed("the flags of a creation are unknown to this version"));
    }
    let db = decode_db(fields)?;
    let name_len = fields.read_varint()?;
    Ok(Change::Create {
        key: KeyRef { db, bytes: fields.read_bytes(name_len)? },
        expires_at: if flags & HAS_EXPIRY == 0 { None } else { NonZeroU64::new(fields.read_varint()?) },
        state: if flags & HAS_STATE == 0 { FilterState::COMPLETE } else { FilterState(fields.read_u64()?) },
        header: FilterHeader::decode_compact(fields)?,
    })
}

fn decode_key<'a>(fields: &mut FieldReader<'a>) -> Result<KeyRef<'a>, Error> {
    Ok(KeyRef { db: decode_db(fields)?, bytes: fields.read_length_prefixed()? })
}

fn decode_db(fields: &mut FieldReader) -> Result<u8, Error> {
    let code = fields.read_u8()?;
    let live_db = code & !REPLACEMENT_FLAG;
    if live_db >= DATABASE_COUNT {
        return Err(Error::Malformed("the database index is out of range"));
    }
    Ok(if code & REPLACEMENT_FLAG == 0 { live_db } else { live_db + DATABASE_COUNT })
}

fn decode_swap(fields: &mut FieldReader) -> Result<DatabaseSwap, Error> {
    let swap = DatabaseSwap(fields.read_u8()?, fields.read_u8()?);
    if swap.0.max(swap.1) >= DATABASE_COUNT {
        return Err(Error::Malformed("the index of a swapped database is out of range"));
    }
    Ok(swap)
}

fn decode_operation(fields: &mut FieldReader) -> Result<Operation, Error> {
    let code = fields.read_u8()?;
    [Operation::Union, Operation::Intersection, Operation::Difference]
        .into_iter()
        .find(|&operation| operation as u8 == code)
        .ok_or(Error::Malformed("the set operation is unknown to this version"))
}

fn decode_loss_event(fields: &mut FieldReader) -> Result<LossEvent, Error> {
    let code = fields.read_u8()?;
    let cause = LossCause::ALL
        .into_iter()
        .find(|&cause| cause as u8 == code)
        .ok_or(Error::Malformed("the cause of a possible loss is unknown to this version"))?;
    Ok(LossEvent { cause, detected_at: fields.read_u64()? })
}
