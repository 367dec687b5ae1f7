//! The messages between a server and a mirror, which `docs/mirror-protocol.md` describes. Both ends use this module.
//!
//! Decoding accepts untrusted bytes, and allocates nothing but the layer list of a header.

use std::num::NonZeroU64;

use bytes::BufMut;

use crate::error::Error;
use crate::field_reader::FieldReader;
use crate::header::FilterHeader;
use crate::layer::LayerHeader;

/// The version that a mirror passes to `BF.MIRROR`.
pub const MIRROR_PROTOCOL_VERSION: u64 = 1;
/// The limit on the size of an encoded [`FeedMessage`], including its length prefix.
pub const MAX_FEED_MESSAGE_BYTES: usize = 16 << 20;
const LENGTH_BYTES: usize = size_of::<u32>();

/// A message from the server to a mirror.
#[derive(Clone, Debug, PartialEq)]
#[expect(missing_docs, reason = "docs/mirror-protocol.md describes the fields")]
pub enum FeedMessage<'a> {
    /// Begins a full sync, and revokes the lease.
    Reset,
    /// The key's filter, with all cells zero.
    Filter { expires_at: Option<NonZeroU64>, is_sealed: bool, header: FilterHeader },
    /// A piece of the filter's image.
    Cells { layer_index: u16, offset: u64, bytes: &'a [u8] },
    /// The [`MirrorChange`]s of one transaction.
    Changes { sequence: u64, changes: &'a [u8] },
    /// Ends a full sync, or accepts a request to resume.
    Synced { stream_id: u64, sequence: u64 },
    /// Accepts a [`MirrorRequest::Renew`].
    Grant { token: u64, lease_us: u64, server_time_ms: u64 },
    /// Refuses a [`MirrorRequest::Renew`].
    Deny { token: u64, retry_after_ms: u64, reason: &'a str },
    /// Revokes the lease.
    Revoke,
    /// Revokes the lease and ends the stream. `error` has the form of an error reply.
    Close { error: &'a str },
}

/// One effect on the mirrored filter.
#[derive(Clone, Debug, PartialEq)]
#[expect(missing_docs, reason = "docs/mirror-protocol.md describes the fields")]
pub enum MirrorChange<'a> {
    /// The argument of `Filter::apply_edits`.
    Edit(&'a [u8]),
    /// Appends an empty layer.
    AddLayer(LayerHeader),
    /// Removes the layer with this index.
    DropLayer(u16),
    /// Overwrites part of a layer.
    WriteCells { layer_index: u16, offset: u64, bytes: &'a [u8] },
    /// Seals or unseals the filter.
    SetSealed(bool),
    /// Sets the key's expiry, in Unix milliseconds on the server's clock.
    SetExpiry(Option<NonZeroU64>),
}

/// A message from a mirror to the server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "docs/mirror-protocol.md describes the fields")]
pub enum MirrorRequest {
    /// Lookups see every change up to `sequence`.
    Ack { sequence: u64 },
    /// Asks for a lease, or without leases for a confirmation that the mirror is current.
    Renew { token: u64 },
    /// The mirror has stopped using its lease, and ignores the replies to its earlier renewals.
    Release,
}

impl<'a> FeedMessage<'a> {
    /// Appends the message with its length prefix.
    pub fn encode(&self, output: &mut Vec<u8>) {
        let start = output.len();
        output.put_u32_le(0);
        match *self {
            Self::Reset => output.put_u8(1),
            Self::Filter { expires_at, is_sealed, ref header } => {
                encode_words(2, &[expires_at.map_or(0, NonZeroU64::get)], output);
                output.put_u8(is_sealed.into());
                header.encode(output);
            }
            Self::Cells { layer_index, offset, bytes } => encode_cells(3, layer_index, offset, bytes, output),
            Self::Changes { sequence, changes } => {
                encode_words(4, &[sequence], output);
                encode_bytes(changes, output);
            }
            Self::Synced { stream_id, sequence } => encode_words(5, &[stream_id, sequence], output),
            Self::Grant { token, lease_us, server_time_ms } => {
                encode_words(6, &[token, lease_us, server_time_ms], output);
            }
            Self::Deny { token, retry_after_ms, reason } => {
                encode_words(7, &[token, retry_after_ms], output);
                encode_bytes(reason.as_bytes(), output);
            }
            Self::Revoke => output.put_u8(8),
            Self::Close { error } => {
                output.put_u8(9);
                encode_bytes(error.as_bytes(), output);
            }
        }
        let body_len = (output.len() - start - LENGTH_BYTES) as u32;
        output[start..start + LENGTH_BYTES].copy_from_slice(&body_len.to_le_bytes());
    }

    /// Returns the first message in `input` and its encoded size, or `None` if that message is incomplete.
    ///
    /// # Errors
    /// If the message is malformed, or exceeds [`MAX_FEED_MESSAGE_BYTES`].
    pub fn decode(input: &'a [u8]) -> Result<Option<(Self, usize)>, Error> {
        let Some(&prefix) = input.first_chunk() else { return Ok(None) };
        let message_len = LENGTH_BYTES + u32::from_le_bytes(prefix) as usize;
        if message_len > MAX_FEED_MESSAGE_BYTES {
            return Err(Error::Malformed("a message to a mirror exceeds 16 MiB"));
        }
        let Some(body) = input.get(LENGTH_BYTES..message_len) else { return Ok(None) };
        let fields = &mut FieldReader::new(body);
        let message = match fields.read_u8()? {
            1 => Self::Reset,
            2 => Self::Filter {
                expires_at: NonZeroU64::new(fields.read_u64()?),
                is_sealed: fields.read_bool()?,
                header: FilterHeader::decode(fields)?,
            },
            3 => Self::Cells {
                layer_index: fields.read_u16()?,
                offset: fields.read_u64()?,
                bytes: fields.read_length_prefixed()?,
            },
            4 => Self::Changes { sequence: fields.read_u64()?, changes: fields.read_length_prefixed()? },
            5 => Self::Synced { stream_id: fields.read_u64()?, sequence: fields.read_u64()? },
            6 => Self::Grant {
                token: fields.read_u64()?,
                lease_us: fields.read_u64()?,
                server_time_ms: fields.read_u64()?,
            },
            7 => Self::Deny {
                token: fields.read_u64()?,
                retry_after_ms: fields.read_u64()?,
                reason: decode_text(fields)?,
            },
            8 => Self::Revoke,
            9 => Self::Close { error: decode_text(fields)? },
            _ => return Err(Error::Malformed("the tag of a message to a mirror is unknown to this version")),
        };
        Ok(Some((message, message_len)))
    }
}

impl<'a> MirrorChange<'a> {
    /// Appends the change.
    pub fn encode(&self, output: &mut Vec<u8>) {
        match *self {
            Self::Edit(edits) => {
                output.put_u8(1);
                encode_bytes(edits, output);
            }
            Self::AddLayer(layer_header) => {
                output.put_u8(2);
                layer_header.encode(output);
            }
            Self::DropLayer(layer_index) => {
                output.put_u8(3);
                output.put_u16_le(layer_index);
            }
            Self::WriteCells { layer_index, offset, bytes } => {
                encode_cells(4, layer_index, offset, bytes, output);
            }
            Self::SetSealed(is_sealed) => output.put_slice(&[5, is_sealed.into()]),
            Self::SetExpiry(expires_at) => encode_words(6, &[expires_at.map_or(0, NonZeroU64::get)], output),
        }
    }

    /// Reads the next change of a [`FeedMessage::Changes`].
    ///
    /// # Errors
    /// If the change is malformed or incomplete.
    pub fn decode(fields: &mut FieldReader<'a>) -> Result<Self, Error> {
        Ok(match fields.read_u8()? {
            1 => Self::Edit(fields.read_length_prefixed()?),
            2 => Self::AddLayer(LayerHeader::decode(fields)?),
            3 => Self::DropLayer(fields.read_u16()?),
            4 => Self::WriteCells {
                layer_index: fields.read_u16()?,
                offset: fields.read_u64()?,
                bytes: fields.read_length_prefixed()?,
            },
            5 => Self::SetSealed(fields.read_bool()?),
            6 => Self::SetExpiry(NonZeroU64::new(fields.read_u64()?)),
            _ => return Err(Error::Malformed("the tag of a mirror's change is unknown to this version")),
        })
    }
}

impl MirrorRequest {
    /// The size of every request.
    pub const ENCODED_BYTES: usize = 9;

    /// Appends the request.
    pub fn encode(self, output: &mut Vec<u8>) {
        match self {
            Self::Ack { sequence } => encode_words(1, &[sequence], output),
            Self::Renew { token } => encode_words(2, &[token], output),
            Self::Release => encode_words(3, &[0], output),
        }
    }

    /// Decodes one request.
    ///
    /// # Errors
    /// If the tag is unknown.
    pub fn decode([tag, value @ ..]: [u8; Self::ENCODED_BYTES]) -> Result<Self, Error> {
        match (tag, u64::from_le_bytes(value)) {
            (1, sequence) => Ok(Self::Ack { sequence }),
            (2, token) => Ok(Self::Renew { token }),
            (3, _) => Ok(Self::Release),
            _ => Err(Error::Malformed("the tag of a mirror's request is unknown to this version")),
        }
    }
}

fn encode_words(tag: u8, words: &[u64], output: &mut Vec<u8>) {
    output.put_u8(tag);
    for &word in words {
        output.put_u64_le(word);
    }
}

fn encode_bytes(bytes: &[u8], output: &mut Vec<u8>) {
    output.put_u32_le(bytes.len() as u32);
    output.extend_from_slice(bytes);
}

fn encode_cells(tag: u8, layer_index: u16, offset: u64, bytes: &[u8], output: &mut Vec<u8>) {
    output.put_u8(tag);
    output.put_u16_le(layer_index);
    output.put_u64_le(offset);
    encode_bytes(bytes, output);
}

fn decode_text<'a>(fields: &mut FieldReader<'a>) -> Result<&'a str, Error> {
    str::from_utf8(fields.read_length_prefixed()?)
        .map_err(|_| Error::Malformed("the text in a message to a mirror is not UTF-8"))
}
