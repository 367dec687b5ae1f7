//! The quoting rules of inline requests, which are those of Redis.

use super::protocol_error::ProtocolError;

pub(super) struct UnquotedArgument {
    /// The length of the argument as it was sent.
    pub encoded_len: usize,
    /// The length without quotes and escapes, which never exceeds `encoded_len`.
    pub len: usize,
}

/// Removes the quotes and escapes of the argument at the start of `line`, in place.
pub(super) fn unquote_argument(line: &mut [u8]) -> Result<UnquotedArgument, ProtocolError> {
    let mut encoded_len = 0;
    let mut len = 0;
    let mut open_quote = None;
    loop {
        let (byte, width) = match (open_quote, &line[encoded_len..]) {
            (None, []) => break,
            (None, [byte, ..]) if byte.is_ascii_whitespace() => break,
            (None, &[quote @ (b'"' | b'\''), ..]) => {
                open_quote = Some(quote);
                encoded_len += 1;
                continue;
            }
            (Some(_), []) => return Err(ProtocolError::UnbalancedQuotes),
            (Some(quote), [byte, rest @ ..]) if *byte == quote => {
                if !rest.first().is_none_or(u8::is_ascii_whitespace) {
                    return Err(ProtocolError::UnbalancedQuotes);
                }
                encoded_len += 1;
                break;
            }
            (Some(b'"'), &[b'\\', b'x', high, low, ..])
                if let (Some(high), Some(low)) = (parse_hex_digit(high), parse_hex_digit(low)) =>
            {
                (high << 4 | low, 4)
            }
            (Some(b'"'), &[b'\\', escaped, ..]) => (unescape_byte(escaped), 2),
            (Some(b'\''), [b'\\', b'\'', ..]) => (b'\'', 2),
            (_, &[byte, ..]) => (byte, 1),
        };
        line[len] = byte;
        encoded_len += width;
        len += 1;
    }
    Ok(UnquotedArgument { encoded_len, len })
}

fn parse_hex_digit(digit: u8) -> Option<u8> {
    char::from(digit).to_digit(16).map(|value| value as u8)
}

fn unescape_byte(byte: u8) -> u8 {
    match byte {
        b'n' => b'\n',
        b'r' => b'\r',
        b't' => b'\t',
        b'b' => 0x08,
        b'a' => 0x07,
        other => other,
    }
}
