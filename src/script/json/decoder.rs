//! `cjson.decode`. Values are created directly in the Luau state, so its memory limit applies to them.

use super::error::{JsonError, MAX_DEPTH};
use super::lexer::{Lexer, Token};
use crate::script::stack::{Filled, Frame, Slot};

/// Most arrays and objects are short, and growing a table from nothing would move it three times up to this size.
const INITIAL_CAPACITY: usize = 4;

pub(super) fn decode_json<'s>(frame: Frame, text: &[u8], slot: Slot<'s>) -> Result<Filled<'s>, JsonError> {
    if let [0, _, ..] | [_, 0, ..] = *text {
        return Err(JsonError::WideEncoding);
    }
    let mut decoder = Decoder { frame, lexer: Lexer::new(frame, text) };
    let first_token = decoder.lexer.read_token()?;
    let value = decoder.parse_value(&first_token, 0, slot)?;
    match decoder.lexer.read_token()? {
        Token::End => Ok(value),
        token => Err(decoder.lexer.reject_token(&token, "the end")),
    }
}

struct Decoder<'f, 'a> {
    frame: Frame<'f>,
    lexer: Lexer<'f, 'a>,
}

impl Decoder<'_, '_> {
    /// Parses the value that starts with `token`, inside `depth` arrays and objects.
    fn parse_value<'s>(
        &mut self,
        token: &Token,
        depth: usize,
        slot: Slot<'s>,
    ) -> Result<Filled<'s>, JsonError> {
        self.frame.poll_deadline();
        match *token {
            Token::String(ref text) => Ok(slot.set_string(text)),
            Token::Number(number) => Ok(slot.set_number(number)),
            Token::Boolean(value) => Ok(slot.set_boolean(value)),
            Token::Null => Ok(slot.set_null()),
            Token::Punctuation(b'[' | b'{') if depth == MAX_DEPTH => {
                Err(JsonError::TextTooDeep { offset: self.lexer.token_offset() })
            }
            Token::Punctuation(b'[') => self.parse_array(depth + 1, slot),
            Token::Punctuation(b'{') => self.parse_object(depth + 1, slot),
            _ => Err(self.lexer.reject_token(token, "value")),
        }
    }

    fn parse_array<'s>(&mut self, depth: usize, slot: Slot<'s>) -> Result<Filled<'s>, JsonError> {
        let mut token = self.lexer.read_token()?;
        if let Token::Punctuation(b']') = token {
            return Ok(slot.create_table(0, 0).finish());
        }
        let mut table = slot.create_table(INITIAL_CAPACITY, 0);
        loop {
            table.append(|element| self.parse_value(&token, depth, element))?;
            token = match self.lexer.read_token()? {
                Token::Punctuation(b',') => self.lexer.read_token()?,
                Token::Punctuation(b']') => return Ok(table.finish()),
                token => return Err(self.lexer.reject_token(&token, "comma or array end")),
            };
        }
    }

    fn parse_object<'s>(&mut self, depth: usize, slot: Slot<'s>) -> Result<Filled<'s>, JsonError> {
        let mut token = self.lexer.read_token()?;
        if let Token::Punctuation(b'}') = token {
            return Ok(slot.create_table(0, 0).finish());
        }
        let mut table = slot.create_table(0, INITIAL_CAPACITY);
        loop {
            let Token::String(key) = token else {
                return Err(self.lexer.reject_token(&token, "object key string"));
            };
            let value_token = match self.lexer.read_token()? {
                Token::Punctuation(b':') => self.lexer.read_token()?,
                token => return Err(self.lexer.reject_token(&token, "colon")),
            };
            table.insert(&key, |field| self.parse_value(&value_token, depth, field))?;
            token = match self.lexer.read_token()? {
                Token::Punctuation(b',') => self.lexer.read_token()?,
                Token::Punctuation(b'}') => return Ok(table.finish()),
                token => return Err(self.lexer.reject_token(&token, "comma or object end")),
            };
        }
    }
}
