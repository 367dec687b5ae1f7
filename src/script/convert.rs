//! Redis's rules for turning replies into Lua values, and Lua values into requests and replies.

use super::error::ScriptError;
use super::number::{convert_to_exact_integer, format_call_number};
use super::quota::QuotaShare;
use super::stack::{Filled, Frame, Slot, Table, TableReference, Value};
use crate::resp::{Integer, ReplyBuffer, RequestBatch};

const MAX_REUSED_TABLE_LENGTH: usize = 16;
const MAX_RESULT_DEPTH: usize = 64;
/// Tables that reference the same subtable many times can expand to far more than the memory that they
/// occupy.
const MAX_RESULT_BYTES: usize = 64 << 20;

/// The arguments of a `redis.call`.
pub(crate) struct CallArguments<'s>(pub(super) Frame<'s>);

impl CallArguments<'_> {
    /// Replaces `request` with the arguments.
    #[inline]
    pub fn write_request(self, request: &mut RequestBatch, max_bytes: usize) -> Result<(), ScriptError> {
        let arguments = self.0.iter_values();
        if arguments.len() == 0 {
            return Err(ScriptError::NoCallArguments);
        }
        request.clear();
        for argument in arguments {
            match argument {
                Value::String(text) => request.push_arg(text),
                Value::Number(number) => match convert_to_exact_integer(number) {
                    Some(integer) => integer.with_decimal(|digits| request.push_arg(digits)),
                    None => request.push_arg(format_call_number(number).as_bytes()),
                },
                _ => return Err(ScriptError::InvalidCallArgument),
            }
            if request.size_bytes() > max_bytes {
                return Err(ScriptError::RequestTooLarge);
            }
            // The arguments can repeat one string, and so be far larger than the script's values.
            if !self.0.get_memory().try_reserve(request.size_bytes()) {
                return Err(ScriptError::RequestOutOfMemory);
            }
        }
        request.end_request();
        Ok(())
    }
}

/// The `KEYS` or `ARGV` tables of earlier runs, indexed by their length. Allocating and collecting these two tables
/// would be a tenth of the cost of a short script.
pub(super) type ReusableTables = [Option<TableReference>; MAX_REUSED_TABLE_LENGTH + 1];

/// Fills `slot` with an array of `strings`. With `reusable_tables`, the script must not change that array.
#[inline]
pub(super) fn convert_strings<'s, 'a>(
    strings: impl ExactSizeIterator<Item = &'a [u8]>,
    reusable_tables: Option<&mut ReusableTables>,
    slot: Slot<'s>,
) -> Filled<'s> {
    let mut table = match reusable_tables.and_then(|tables| tables.get_mut(strings.len())) {
        Some(reference) => slot.reuse_table(reference, strings.len()),
        None => slot.create_table(strings.len(), 0),
    };
    for text in strings {
        let Ok(()) = table.append::<!>(|element| Ok(element.set_string(text)));
    }
    table.finish()
}

/// Converts the first reply of `replies`, which a [`ReplyBuffer`] has written in RESP2, and advances past it.
#[inline]
pub(super) fn convert_reply<'s>(replies: &mut &[u8], slot: Slot<'s>) -> Filled<'s> {
    // Most replies are `:0` or `:1`.
    if let [b':', digit @ b'0'..=b'9', b'\r', b'\n', remaining_replies @ ..] = *replies {
        *replies = remaining_replies;
        return slot.set_number((digit - b'0').into());
    }
    convert_long_reply(replies, slot)
}

fn convert_long_reply<'s>(replies: &mut &[u8], slot: Slot<'s>) -> Filled<'s> {
    let line = take_line(replies, replies.iter().position(|&byte| byte == b'\r').unwrap_or_default());
    match line {
        [b':', b'-', digits @ ..] => slot.set_number(-(parse_digits(digits) as f64)),
        [b':', digits @ ..] => slot.set_number(parse_digits(digits) as f64),
        [b'+', text @ ..] => convert_to_field(b"ok", text, slot),
        [b'-', text @ ..] => convert_to_field(b"err", text, slot),
        [b'$', digits @ ..] if digits != b"-1" => slot.set_string(take_line(replies, parse_digits(digits))),
        [b'*', digits @ ..] if digits != b"-1" => {
            let element_count = parse_digits(digits);
            let mut table = slot.create_table(element_count, 0);
            for _ in 0..element_count {
                let Ok(()) = table.append::<!>(|element| Ok(convert_reply(replies, element)));
            }
            table.finish()
        }
        _ => slot.set_boolean(false),
    }
}

/// Returns the first `length` bytes of `replies`, and advances past them and their CRLF.
#[inline]
fn take_line<'a>(replies: &mut &'a [u8], length: usize) -> &'a [u8] {
    let line = &replies[..length];
    *replies = replies.get(length + 2..).unwrap_or_default();
    line
}

#[inline]
fn parse_digits(digits: &[u8]) -> usize {
    digits.iter().fold(0, |number, digit| number.saturating_mul(10).saturating_add((digit - b'0').into()))
}

fn convert_to_field<'s>(name: &[u8], text: &[u8], slot: Slot<'s>) -> Filled<'s> {
    let mut table = slot.create_table(0, 1);
    let Ok(()) = table.insert::<!>(name, |field| Ok(field.set_string(text)));
    table.finish()
}

/// Writes the result of a script as a reply. After a failure, the caller must discard what has been written.
pub(super) struct ResultWriter<'a> {
    pub replies: &'a mut ReplyBuffer,
    pub reply_start: usize,
    pub share: &'a QuotaShare,
}

impl ResultWriter<'_> {
    /// `depth` is the number of tables that enclose `value`.
    #[inline]
    pub fn write_value(&mut self, frame: Frame, value: Value, depth: usize) -> Result<(), ScriptError> {
        self.reserve_bytes(if let Value::String(text) = value { text.len() } else { 0 })?;
        match value {
            _ if depth == MAX_RESULT_DEPTH => return Err(ScriptError::ReplyTooLarge),
            Value::Boolean(true) => self.replies.write_integer(1),
            Value::Number(number) => self.replies.write_integer(number as i64),
            Value::String(text) => self.replies.write_bulk(text),
            Value::Table(table) => return self.write_table(frame, table, depth),
            _ => self.replies.write_null(),
        }
        Ok(())
    }

    fn write_table(&mut self, frame: Frame, table: Table, depth: usize) -> Result<(), ScriptError> {
        // Tables with shared subtables can take far longer to serialize than to build.
        frame.poll_deadline();
        let get_text = |field: Value| match field {
            Value::String(text) => Some(String::from_utf8_lossy(text).into_owned()),
            _ => None,
        };
        if let Some(error) = table.visit_field(c"err", get_text) {
            self.replies.write_error(&error);
        } else if let Some(status) = table.visit_field(c"ok", get_text) {
            self.replies.write_status(&status.replace(['\r', '\n'], " "));
        } else {
            // An array ends at its first nil.
            let element_count = table.count_leading_elements();
            self.replies.write_array_header(element_count);
            for index in 1..=element_count {
                table.visit_element(index, |element| self.write_value(frame, element, depth + 1))?;
            }
        }
        Ok(())
    }

    #[inline]
    fn reserve_bytes(&self, extra_bytes: usize) -> Result<(), ScriptError> {
        let total_bytes = self.replies.position() - self.reply_start + extra_bytes;
        let is_within_limits = total_bytes <= MAX_RESULT_BYTES && self.share.try_reserve(total_bytes);
        if is_within_limits { Ok(()) } else { Err(ScriptError::ReplyTooLarge) }
    }
}
