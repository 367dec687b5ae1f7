//! Decodes an input file's bytes to UTF-8 in which every line, including the last, ends with one `\n`.
//!
//! No stage waits for more than one line, so the items of a slow stream are not delayed.

use std::io::{self, BufRead, BufReader, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;

use super::compression::decompress;

/// A longer line indicates that the input has another format.
pub(super) const MAX_LINE_BYTES: usize = 1 << 20;
pub(super) const READ_BUFFER_BYTES: usize = 256 << 10;

pub(super) fn decode_text<'a>(raw: impl Read + 'a) -> io::Result<impl Read + 'a> {
    Ok(NewlineNormalizer { inner: transcode_to_utf8(decompress(raw)?)?, last_byte: b'\n' })
}

fn transcode_to_utf8<'a>(bytes: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let mut bytes = BufReader::new(bytes);
    // The decoder waits for three bytes to look for a byte-order mark, and a first line may be shorter.
    if bytes.fill_buf()?.first().is_none_or(u8::is_ascii) {
        return Ok(Box::new(bytes));
    }
    Ok(Box::new(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes)))
}

/// Rewrites `\r\n` and `\r` as `\n`, and terminates an unterminated last line.
struct NewlineNormalizer<R> {
    inner: R,
    /// The last byte read, before rewriting.
    last_byte: u8,
}

impl<R: Read> Read for NewlineNormalizer<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while !buffer.is_empty() {
            let byte_count = match self.inner.read(buffer) {
                Ok(0) if matches!(self.last_byte, b'\r' | b'\n') => break,
                Ok(0) => {
                    buffer[0] = b'\n';
                    1
                }
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                result => result?,
            };
            if let new_len @ 1.. = self.normalize_in_place(&mut buffer[..byte_count]) {
                return Ok(new_len);
            }
        }
        Ok(0)
    }
}

impl<R> NewlineNormalizer<R> {
    /// Returns the new length of `bytes`, which must not be empty.
    fn normalize_in_place(&mut self, bytes: &mut [u8]) -> usize {
        if self.last_byte != b'\r' && memchr::memchr(b'\r', bytes).is_none() {
            self.last_byte = bytes[bytes.len() - 1];
            return bytes.len();
        }
        let mut new_len = 0;
        for index in 0..bytes.len() {
            let byte = bytes[index];
            bytes[new_len] = if byte == b'\r' { b'\n' } else { byte };
            new_len += usize::from((self.last_byte, byte) != (b'\r', b'\n'));
            self.last_byte = byte;
        }
        new_len
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn line_ends_are_normalized_at_every_split_point() {
        let input = b"a\r\n\r\nb\rc\n\rd";
        for split in 0..input.len() {
            let (first, second) = input.split_at(split);
            let mut text = String::new();
            NewlineNormalizer { inner: first.chain(second), last_byte: b'\n' }
                .read_to_string(&mut text)
                .unwrap();
            assert_eq!(text, "a\n\nb\nc\n\nd\n", "split at {split}");
        }
    }
}
