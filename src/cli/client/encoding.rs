//! The RESP encoding of requests.

use crate::resp::Integer;

/// Appends a bulk string to `output`, and returns the offset of its contents.
#[inline]
pub(super) fn write_bulk(output: &mut Vec<u8>, bytes: &[u8]) -> usize {
    write_header(output, b'$', bytes.len());
    let offset = output.len();
    output.extend_from_slice(bytes);
    output.extend_from_slice(b"\r\n");
    offset
}

#[inline]
pub(super) fn write_header(output: &mut Vec<u8>, type_byte: u8, len: usize) {
    let to_digit = |value: usize| b'0' + value as u8;
    // Nearly every item is shorter than 100 bytes, and a fixed-size copy needs no `memcpy` call.
    match len {
        0..10 => output.extend_from_slice(&[type_byte, to_digit(len), b'\r', b'\n']),
        10..100 => {
            output.extend_from_slice(&[type_byte, to_digit(len / 10), to_digit(len % 10), b'\r', b'\n']);
        }
        _ => {
            output.push(type_byte);
            len.with_decimal(|digits| output.extend_from_slice(digits));
            output.extend_from_slice(b"\r\n");
        }
    }
}
