//! The frame format of a link. Integers are little-endian.
//!
//! | Bytes | Content |
//! |---|---|
//! | 4 | The size of the header |
//! | 8 | The size of the body |
//! | 4 | The CRC-32 of the header and the body |
//! | variable | The header: a [`Message`] as JSON |
//! | variable | The body |

use std::io;

use bytes::{Buf, BufMut, BytesMut};
use tokio_util::codec::{Decoder, Encoder};

use super::message::Message;

/// The size of a link's buffers, except while they hold a larger frame.
pub(super) const BUFFER_BYTES: usize = 1 << 20;
const PREFIX_BYTES: usize = 16;
const MAX_HEADER_BYTES: usize = 64 << 10;
/// After a larger frame, the read buffer is replaced, because it would otherwise keep its capacity.
const MAX_RETAINED_READ_BYTES: usize = 4 * BUFFER_BYTES;

pub(crate) struct Frame {
    pub message: Message,
    pub body: BytesMut,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum FrameError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(
        "a frame with a {header_bytes}-byte header and a {body_bytes}-byte body exceeds the size limit; the peer may \
         not use Sepal's link protocol"
    )]
    TooLarge { header_bytes: usize, body_bytes: usize },
    #[error("a frame has checksum {actual:#010x}, expected {expected:#010x}")]
    ChecksumMismatch { expected: u32, actual: u32 },
    #[error("a frame has an invalid header: {0}")]
    InvalidHeader(#[from] serde_json::Error),
}

#[derive(Clone, Copy)]
pub(super) struct FrameDecoder {
    /// The limit on the combined size of a frame's header and body.
    pub max_payload_bytes: usize,
}

impl FrameDecoder {
    /// Removes the first frame from `buffer` if that frame is complete. The body is not copied.
    pub fn split_frame(self, buffer: &mut BytesMut) -> Result<Option<Frame>, FrameError> {
        let Some(mut prefix) = buffer.get(..PREFIX_BYTES) else { return Ok(None) };
        let header_bytes = prefix.get_u32_le() as usize;
        let body_bytes = prefix.get_u64_le() as usize;
        let expected = prefix.get_u32_le();
        let payload_bytes = body_bytes.saturating_add(header_bytes);
        if header_bytes > MAX_HEADER_BYTES || payload_bytes > self.max_payload_bytes {
            return Err(FrameError::TooLarge { header_bytes, body_bytes });
        }
        if buffer.len() - PREFIX_BYTES < payload_bytes {
            return Ok(None);
        }
        buffer.advance(PREFIX_BYTES);
        let mut payload = buffer.split_to(payload_bytes);
        if payload_bytes > MAX_RETAINED_READ_BYTES {
            *buffer = BytesMut::from(&buffer[..]);
        }
        let actual = crc32fast::hash(&payload);
        if actual != expected {
            return Err(FrameError::ChecksumMismatch { expected, actual });
        }
        let message = serde_json::from_slice(&payload.split_to(header_bytes))?;
        Ok(Some(Frame { message, body: payload }))
    }
}

impl Decoder for FrameDecoder {
    type Item = Frame;
    type Error = FrameError;

    fn decode(&mut self, buffer: &mut BytesMut) -> Result<Option<Frame>, FrameError> {
        let frame = self.split_frame(buffer)?;
        // The buffer grows with the bytes that arrive, never with the size that a prefix announces.
        let read_bytes = BUFFER_BYTES.min(self.max_payload_bytes);
        if frame.is_none() && buffer.capacity() - buffer.len() < read_bytes / 4 {
            buffer.reserve(read_bytes);
        }
        Ok(frame)
    }

    /// Ignores a truncated last frame, so that the reader reports a closed connection.
    fn decode_eof(&mut self, buffer: &mut BytesMut) -> Result<Option<Frame>, FrameError> {
        self.split_frame(buffer)
    }
}

/// Encodes a message together with a function that appends the body, which avoids an intermediate copy of the body.
pub(super) struct FrameEncoder;

impl<F: FnOnce(&mut BytesMut)> Encoder<(&Message, F)> for FrameEncoder {
    type Error = FrameError;

    fn encode(
        &mut self,
        (message, append_body): (&Message, F),
        buffer: &mut BytesMut,
    ) -> Result<(), FrameError> {
        let frame_start = buffer.len();
        buffer.put_bytes(0, PREFIX_BYTES);
        serde_json::to_writer(buffer.writer(), message)?;
        let header_bytes = buffer.len() - frame_start - PREFIX_BYTES;
        append_body(buffer);
        let (mut prefix, payload) = buffer[frame_start..].split_at_mut(PREFIX_BYTES);
        prefix.put_u32_le(header_bytes as u32);
        prefix.put_u64_le((payload.len() - header_bytes) as u64);
        prefix.put_u32_le(crc32fast::hash(payload));
        Ok(())
    }
}
