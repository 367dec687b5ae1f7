//! Reads the `BF.SYNC` stream of a filter that is being written.

use super::error::TransferError;
use crate::cli::client::{Client, ClientError, Reply, Request};
use crate::cli::interrupt::check_interrupt;
use crate::record::StreamPart;

/// The image starts again whenever the key is replaced. A stream is abandoned once the image has taken this many
/// times the filter's size, plus [`IMAGE_ALLOWANCE_BYTES`] for growth.
const MAX_IMAGE_REPETITIONS: u64 = 4;
const IMAGE_ALLOWANCE_BYTES: u64 = 64 << 20;

/// The most image bytes that a stream of `memory_bytes` of keys may have before it is abandoned.
pub fn compute_image_limit(memory_bytes: u64) -> u64 {
    memory_bytes.saturating_mul(MAX_IMAGE_REPETITIONS).saturating_add(IMAGE_ALLOWANCE_BYTES)
}

pub fn build_memory_request(key: &[u8]) -> Request {
    Request::new("MEMORY").arg("USAGE").arg(key)
}

/// Passes each part of the stream to `consume`. Returns `false` if the stream was abandoned before its end, because
/// the filter of `filter_bytes` was replaced too often.
pub(super) fn read_sync_stream(
    client: &mut Client,
    key: &[u8],
    filter_bytes: u64,
    mut consume: impl FnMut(StreamPart, &[u8]) -> Result<(), TransferError>,
) -> Result<bool, TransferError> {
    client.call(&Request::new("BF.SYNC").arg(key).arg("BEGIN"))?;
    let mut image_bytes = 0;
    while image_bytes <= compute_image_limit(filter_bytes) {
        check_interrupt()?;
        let reply = StreamReply::parse(client.call(&Request::new("BF.SYNC").arg(key).arg("NEXT"))?)?;
        image_bytes += reply.count_image_bytes();
        for (part, changes) in &reply.parts {
            consume(*part, changes)?;
        }
        if reply.is_last {
            return Ok(true);
        }
    }
    Ok(false)
}

/// The next pieces of a subscription's stream.
pub struct StreamReply {
    pub is_last: bool,
    pub parts: Vec<(StreamPart, Vec<u8>)>,
}

impl StreamReply {
    pub fn parse(reply: Reply) -> Result<Self, ClientError> {
        let mut fields = reply.into_array()?.into_iter();
        let end_flag =
            fields.next().ok_or(ClientError::UnexpectedReplyType { expected: "a non-empty array" })?;
        let mut parts = Vec::new();
        while let Some((part_name, changes)) = fields.next().zip(fields.next()) {
            let part = if part_name.into_bytes()? == b"image" { StreamPart::Image } else { StreamPart::Live };
            parts.push((part, changes.into_bytes()?));
        }
        Ok(Self { is_last: end_flag.into_integer()? == 1, parts })
    }

    pub fn count_image_bytes(&self) -> u64 {
        let image_parts = self.parts.iter().filter(|(part, _)| *part == StreamPart::Image);
        image_parts.map(|(_, changes)| changes.len() as u64).sum()
    }
}
