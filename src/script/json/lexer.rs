//! Splits JSON text into tokens. As in Redis, a zero byte ends the text, and a number may have any form that C's
//! `strtod` accepts, provided that it does not start with a decimal point.

use std::borrow::Cow;

use super::error::JsonError;
use crate::script::stack::Frame;

pub(super) enum Token<'a> {
    /// One of `{}[]:,`.
    Punctuation(u8),
    String(Cow<'a, [u8]>),
    Number(f64),
    Boolean(bool),
    Null,
    End,
    /// Malformed text, with its description.
    Invalid(&'static str),
}

impl Token<'_> {
    /// The token's name in error messages.
    fn get_name(&self) -> &'static str {
        match self {
            Self::Punctuation(b'{') => "T_OBJ_BEGIN",
            Self::Punctuation(b'}') => "T_OBJ_END",
            Self::Punctuation(b'[') => "T_ARR_BEGIN",
            Self::Punctuation(b']') => "T_ARR_END",
            Self::Punctuation(b':') => "T_COLON",
            Self::Punctuation(_) => "T_COMMA",
            Self::String(_) => "T_STRING",
            Self::Number(_) => "T_NUMBER",
            Self::Boolean(_) => "T_BOOLEAN",
            Self::Null => "T_NULL",
            Self::End => "T_END",
            Self::Invalid(description) => description,
        }
    }
}

pub(super) struct Lexer<'f, 'a> {
    frame: Frame<'f>,
    text: &'a [u8],
    offset: usize,
    /// The start of the last token, or the offset of the error within it.
    token_offset: usize,
}

impl<'f, 'a> Lexer<'f, 'a> {
    pub fn new(frame: Frame<'f>, text: &'a [u8]) -> Self {
        Self { frame, text, offset: 0, token_offset: 0 }
    }

    pub fn token_offset(&self) -> usize {
        self.token_offset
    }

    /// Creates the error for `token`, the last token read.
    pub fn reject_token(&self, token: &Token, expected: &'static str) -> JsonError {
        JsonError::UnexpectedToken { expected, found: token.get_name(), offset: self.token_offset }
    }

    pub fn read_token(&mut self) -> Result<Token<'a>, JsonError> {
        self.offset +=
            count_leading(&self.text[self.offset..], |byte| matches!(byte, b' ' | b'\t' | b'\r' | b'\n'));
        self.token_offset = self.offset;
        let text = &self.text[self.offset..];
        let (token, length) = match text {
            [] | [0, ..] => (Token::End, 0),
            [byte @ (b'{' | b'}' | b'[' | b']' | b':' | b','), ..] => (Token::Punctuation(*byte), 1),
            [b'"', ..] => return self.read_string(),
            _ if text.starts_with(b"true") => (Token::Boolean(true), 4),
            _ if text.starts_with(b"false") => (Token::Boolean(false), 5),
            _ if text.starts_with(b"null") => (Token::Null, 4),
            [b'+' | b'-' | b'0'..=b'9', ..] => return Ok(self.read_number()),
            _ if measure_non_finite(text).is_some() => return Ok(self.read_number()),
            _ => (Token::Invalid("invalid token"), 0),
        };
        self.offset += length;
        Ok(token)
    }

    fn read_number(&mut self) -> Token<'a> {
        let text = &self.text[self.offset..];
        let sign_length = measure_sign(text);
        let magnitude = &text[sign_length..];
        let number = if let [b'0', b'x' | b'X', digits @ ..] = magnitude
            && let Some(length) = measure_numeral(digits, u8::is_ascii_hexdigit, b'p')
        {
            let literal = &text[..sign_length + 2 + length];
            self.offset += literal.len();
            // Rust cannot parse a hexadecimal float.
            self.frame.parse_number(literal)
        } else {
            let length =
                measure_non_finite(magnitude).or(measure_numeral(magnitude, u8::is_ascii_digit, b'e'));
            let literal = &text[..sign_length + length.unwrap_or(0)];
            self.offset += literal.len();
            str::from_utf8(literal).ok().and_then(|literal| literal.parse().ok())
        };
        number.map_or(Token::Invalid("invalid number"), Token::Number)
    }

    fn read_string(&mut self) -> Result<Token<'a>, JsonError> {
        self.offset += 1;
        // This stays empty, and so does not allocate, unless the string has an escape.
        let mut unescaped = Vec::new();
        let description = loop {
            let text = &self.text[self.offset..];
            let (literal, suffix) =
                text.split_at(memchr::memchr3(b'"', b'\\', 0, text).unwrap_or(text.len()));
            self.offset += literal.len();
            if suffix.starts_with(b"\"") && unescaped.is_empty() {
                return Ok(self.finish_string(literal.into()));
            }
            // The buffer and its copy as a Lua string exist at the same time.
            if !self.frame.get_memory().try_reserve(2 * (unescaped.len() + literal.len())) {
                return Err(JsonError::OutOfMemory);
            }
            unescaped.extend_from_slice(literal);
            match suffix {
                [b'"', ..] => return Ok(self.finish_string(unescaped.into())),
                [b'\\', ..] if let Some((character, length)) = parse_escape(suffix) => {
                    unescaped.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
                    self.offset += length;
                }
                [b'\\', b'u', ..] => break "invalid unicode escape code",
                [b'\\', ..] => break "invalid escape code",
                _ => break "unexpected end of string",
            }
        };
        self.token_offset = self.offset;
        Ok(Token::Invalid(description))
    }

    /// Skips the closing quote.
    fn finish_string(&mut self, bytes: Cow<'a, [u8]>) -> Token<'a> {
        self.offset += 1;
        Token::String(bytes)
    }
}

fn count_leading(text: &[u8], predicate: impl Fn(&u8) -> bool) -> usize {
    text.iter().take_while(|byte| predicate(byte)).count()
}

fn measure_sign(text: &[u8]) -> usize {
    matches!(text, [b'+' | b'-', ..]).into()
}

/// The length of the name of an infinity or a NaN at the start of `text`.
fn measure_non_finite(text: &[u8]) -> Option<usize> {
    let is_prefix = |name: &&str| {
        text.get(..name.len()).is_some_and(|prefix| prefix.eq_ignore_ascii_case(name.as_bytes()))
    };
    ["infinity", "inf", "nan"].into_iter().find(is_prefix).map(str::len)
}

/// The length of the digits, optional fraction and optional exponent at the start of `text`.
fn measure_numeral(text: &[u8], is_digit: fn(&u8) -> bool, exponent_marker: u8) -> Option<usize> {
    let mut length = count_leading(text, is_digit);
    if let [b'.', fraction @ ..] = &text[length..] {
        length += 1 + count_leading(fraction, is_digit);
    }
    if matches!(&text[..length], b"" | b".") {
        return None;
    }
    if let [marker, exponent @ ..] = &text[length..]
        && marker.eq_ignore_ascii_case(&exponent_marker)
    {
        let sign_length = measure_sign(exponent);
        let digit_count = count_leading(&exponent[sign_length..], u8::is_ascii_digit);
        if digit_count > 0 {
            length += 1 + sign_length + digit_count;
        }
    }
    Some(length)
}

/// Returns the character and the length of the escape sequence at the start of `text`.
fn parse_escape(text: &[u8]) -> Option<(char, usize)> {
    let character = match *text.get(1)? {
        byte @ (b'"' | b'\\' | b'/') => byte.into(),
        b'b' => '\x08',
        b'f' => '\x0c',
        b'n' => '\n',
        b'r' => '\r',
        b't' => '\t',
        _ => {
            // The second code unit is consumed only if the first is a high surrogate.
            let code_units = text.chunks(6).take(2).map_while(parse_code_unit);
            let character = char::decode_utf16(code_units).next()?.ok()?;
            return Some((character, 6 * character.len_utf16()));
        }
    };
    Some((character, 2))
}

/// Parses `\uXXXX`.
fn parse_code_unit(escape: &[u8]) -> Option<u16> {
    let digits: &[u8; 4] = escape.strip_prefix(b"\\u")?.try_into().ok()?;
    digits.iter().try_fold(0, |unit, &digit| Some(unit << 4 | char::from(digit).to_digit(16)? as u16))
}
