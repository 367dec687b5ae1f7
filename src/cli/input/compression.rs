//! Decompresses input according to its magic number, and rejects archives with an error that names their format.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use bzip2::read::MultiBzDecoder;
use flate2::read::MultiGzDecoder;
use lzma_rust2::XzReader;

/// The longest magic number is bzip2's.
const MAGIC_BYTES: usize = 10;
/// Text can begin with `BZh`, so the marker of a block or of the end of the stream must follow.
const BZIP2_MARKERS: [&[u8]; 2] = [b"1AY&SY", b"\x17rE8P\x90"];
/// The `ustar` magic number in the first header of a tar archive.
const TAR_MAGIC_RANGE: std::ops::Range<usize> = 257..262;
/// `xz -9` needs 65 MiB to decompress.
const MAX_XZ_MEMORY_KIB: u32 = 256 << 10;

pub fn decompress<'a>(raw: impl Read + 'a) -> io::Result<impl Read + 'a> {
    let (magic, raw) = peek_first_line(raw, MAGIC_BYTES)?;
    let decompressed: Box<dyn Read> = match &magic[..] {
        [0x1f, 0x8b, ..] => Box::new(MultiGzDecoder::new(raw)),
        // The second pattern is a skippable frame, with which `pzstd` begins.
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
            Box::new(zstd::Decoder::new(raw)?)
        }
        [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => {
            Box::new(XzReader::new_mem_limit(raw, true, MAX_XZ_MEMORY_KIB))
        }
        [b'B', b'Z', b'h', b'1'..=b'9', marker @ ..] if BZIP2_MARKERS.contains(&marker) => {
            Box::new(MultiBzDecoder::new(raw))
        }
        _ => Box::new(raw),
    };
    let (header, decompressed) = peek_first_line(decompressed, TAR_MAGIC_RANGE.end)?;
    match identify_unsupported_format(&header) {
        Some((description, command)) => Err(io::Error::other(format!(
            "the input is {description}, which is not supported; extract the file first, as with `{command}`"
        ))),
        None => Ok(decompressed),
    }
}

/// The format's description, and a command that writes its content to standard output.
fn identify_unsupported_format(header: &[u8]) -> Option<(&'static str, &'static str)> {
    match header {
        [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] | [b'P', b'K', 7, 8, ..] => {
            Some(("a zip archive", "unzip -p ARCHIVE MEMBER"))
        }
        [b'7', b'z', 0xbc, 0xaf, ..] => Some(("a 7z archive", "7z e -so ARCHIVE MEMBER")),
        [b'R', b'a', b'r', b'!', 0x1a, 7, ..] => Some(("a RAR archive", "unrar p -inul ARCHIVE MEMBER")),
        [4, 0x22, 0x4d, 0x18, ..] => Some(("an LZ4 file", "lz4 -dc FILE")),
        // A long line can have "ustar" at that offset too, but it has no NUL padding.
        _ if header.get(TAR_MAGIC_RANGE) == Some(b"ustar") && header.contains(&0) => {
            Some(("a tar archive", "tar -xOf ARCHIVE MEMBER"))
        }
        _ => None,
    }
}

/// Returns up to `max_bytes` from the start of `reader`, and a reader of all its bytes. It stops reading at
/// the first line end, so it never delays an item of a slow stream.
fn peek_first_line<R: Read>(reader: R, max_bytes: usize) -> io::Result<(Vec<u8>, impl Read + use<R>)> {
    let mut reader = BufReader::new(reader);
    let mut consumed = Vec::new();
    while consumed.len() < max_bytes && memchr::memchr2(b'\n', b'\r', &consumed).is_none() {
        let available = match reader.fill_buf() {
            Ok([]) => break,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            available => available?,
        };
        consumed.extend_from_slice(available);
        let byte_count = available.len();
        reader.consume(byte_count);
    }
    let start = consumed[..consumed.len().min(max_bytes)].to_vec();
    Ok((start, Cursor::new(consumed).chain(reader)))
}
