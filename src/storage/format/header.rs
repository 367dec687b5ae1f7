//! The encoding of file headers and frame headers. Each ends with a CRC-32 of its other bytes.

use bytes::{Buf, BufMut};

pub(in crate::storage) const FORMAT_VERSION: u32 = 2;
pub(in crate::storage) const FILE_HEADER_BYTES: u64 = 32;
pub(in crate::storage) const FRAME_HEADER_BYTES: u64 = 32;
/// The byte that a segment contains after its last frame. Zero is what a power loss leaves and what records often end
/// with. With this value, a damaged last frame is seldom mistaken for an incomplete one.
pub(in crate::storage) const FILLER: u8 = 0xA5;
const CHECKSUM_BYTES: usize = 4;
/// A file header contains the directory id, so its checksum cannot be seeded with that id.
const FILE_HEADER_CHECKSUM_SEED: u64 = 0;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::storage) enum FileKind {
    Snapshot,
    Segment,
    Manifest,
    Backup,
}

impl FileKind {
    fn magic_bytes(self) -> &'static [u8; 8] {
        match self {
            Self::Snapshot => b"SEPALSNP",
            Self::Segment => b"SEPALLOG",
            Self::Manifest => b"SEPALMAN",
            Self::Backup => b"SEPALBAK",
        }
    }
}

/// The layout is the same in every format version, so that an old program can distinguish a newer file from a damaged
/// one.
#[derive(Clone, Copy)]
pub(in crate::storage) struct FileHeader {
    pub kind: FileKind,
    pub version: u32,
    pub directory_id: u64,
    /// In a segment, its own number. In a snapshot, the first segment after it. In a manifest, the last segment that
    /// must exist. In a backup, the index of the file.
    pub segment: u64,
}

impl FileHeader {
    pub fn encode(&self) -> [u8; FILE_HEADER_BYTES as usize] {
        let mut bytes = [0; FILE_HEADER_BYTES as usize];
        let mut output = &mut bytes[..];
        output.put_slice(self.kind.magic_bytes());
        output.put_u32_le(self.version);
        output.put_u64_le(self.directory_id);
        output.put_u64_le(self.segment);
        write_checksum(&mut bytes, FILE_HEADER_CHECKSUM_SEED);
        bytes
    }

    /// `bytes` must have [`FILE_HEADER_BYTES`]. Returns `None` unless they are a valid header of a file of `kind`.
    pub(super) fn decode(bytes: &[u8], kind: FileKind) -> Option<Self> {
        if !has_valid_checksum(bytes, FILE_HEADER_CHECKSUM_SEED) {
            return None;
        }
        let mut fields = bytes.strip_prefix(kind.magic_bytes())?;
        let version = fields.get_u32_le();
        if version == 0 {
            return None;
        }
        Some(Self { kind, version, directory_id: fields.get_u64_le(), segment: fields.get_u64_le() })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::storage) enum FrameKind {
    /// Changes in the order in which they were committed.
    Live = 1,
    /// Changes that recreate filters as a snapshot read them.
    Image = 2,
    /// The last frame of a snapshot, and the only frame of a manifest.
    End = 3,
}

#[derive(Clone, Copy)]
pub(in crate::storage) struct FrameHeader {
    pub kind: FrameKind,
    pub payload_bytes: u64,
    /// The number of payload bytes before this frame: in a snapshot since its start, and in the log since the
    /// directory was created.
    pub position: u64,
    /// In the log, the position up to which it was synced when this frame was written. In other files, 0.
    pub synced_position: u64,
    payload_checksum: u32,
}

impl FrameHeader {
    pub(super) fn new(kind: FrameKind, position: u64, synced_position: u64, payload: &[u8]) -> Self {
        let payload_checksum = crc32fast::hash(payload);
        Self { kind, payload_bytes: payload.len() as u64, position, synced_position, payload_checksum }
    }

    /// The position of the next frame.
    pub fn end_position(&self) -> u64 {
        self.position + self.payload_bytes
    }

    pub(super) fn matches_payload(&self, payload: &[u8]) -> bool {
        crc32fast::hash(payload) == self.payload_checksum
    }

    /// The header's checksum is seeded with `directory_id`, which clients do not know. A key that imitates a frame
    /// header is therefore not accepted as one.
    pub(super) fn encode(&self, directory_id: u64) -> [u8; FRAME_HEADER_BYTES as usize] {
        let mut bytes = [0; FRAME_HEADER_BYTES as usize];
        let mut output = &mut bytes[..];
        output.put_u64_le(self.payload_bytes << 8 | self.kind as u64);
        output.put_u64_le(self.position);
        output.put_u64_le(self.synced_position);
        output.put_u32_le(self.payload_checksum);
        write_checksum(&mut bytes, directory_id);
        bytes
    }

    /// `bytes` must have [`FRAME_HEADER_BYTES`].
    pub(super) fn decode(mut bytes: &[u8], directory_id: u64) -> Option<Self> {
        let kinds = [FrameKind::Live, FrameKind::Image, FrameKind::End];
        let kind = kinds.into_iter().find(|&kind| kind as u8 == bytes[0])?;
        if !has_valid_checksum(bytes, directory_id) {
            return None;
        }
        Some(Self {
            kind,
            payload_bytes: bytes.get_u64_le() >> 8,
            position: bytes.get_u64_le(),
            synced_position: bytes.get_u64_le(),
            payload_checksum: bytes.get_u32_le(),
        })
    }
}

/// Uses the low half of `seed`.
fn compute_checksum(bytes: &[u8], seed: u64) -> [u8; CHECKSUM_BYTES] {
    let mut hasher = crc32fast::Hasher::new_with_initial(seed as u32);
    hasher.update(bytes);
    hasher.finalize().to_le_bytes()
}

fn write_checksum(header: &mut [u8], seed: u64) {
    let (fields, checksum) = header.split_at_mut(header.len() - CHECKSUM_BYTES);
    checksum.copy_from_slice(&compute_checksum(fields, seed));
}

fn has_valid_checksum(header: &[u8], seed: u64) -> bool {
    let (fields, checksum) = header.split_at(header.len() - CHECKSUM_BYTES);
    *checksum == compute_checksum(fields, seed)
}
