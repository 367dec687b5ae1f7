//! `cjson.encode`. Tables are read without their metamethods, so no script code runs during encoding.

use super::error::{JsonError, MAX_DEPTH};
use crate::resp::Integer;
use crate::script::memory::StateMemory;
use crate::script::number::{convert_to_exact_integer, format_json_number};
use crate::script::stack::{Frame, Table, Value};

const INITIAL_OUTPUT_BYTES: usize = 256;
const MAX_ARRAY_INDEX: i64 = i32::MAX as i64;
/// An array up to this length may have any number of missing elements. A longer one must be at least half full.
const MAX_SPARSE_ARRAY_LENGTH: usize = 10;
/// Integers below this magnitude have at most 14 digits, so they are written without rounding.
const MIN_ROUNDED_INTEGER: u64 = 10_u64.pow(14);

pub(super) fn encode_json(frame: Frame, value: Value) -> Result<Vec<u8>, JsonError> {
    let mut encoder =
        Encoder { frame, memory: frame.get_memory(), output: Vec::with_capacity(INITIAL_OUTPUT_BYTES) };
    encoder.write_value(value, 0)?;
    Ok(encoder.output)
}

struct Encoder<'f> {
    frame: Frame<'f>,
    /// Tables that share subtables or strings can expand to far more than the memory that they occupy.
    memory: &'f StateMemory,
    output: Vec<u8>,
}

impl Encoder<'_> {
    #[inline]
    fn write_bytes(&mut self, bytes: &[u8]) -> Result<(), JsonError> {
        // The output buffer and its copy as a Lua string exist at the same time.
        if !self.memory.try_reserve(2 * (self.output.len() + bytes.len())) {
            return Err(JsonError::OutOfMemory);
        }
        self.output.extend_from_slice(bytes);
        Ok(())
    }

    /// `depth` is the number of tables that enclose `value`.
    fn write_value(&mut self, value: Value, depth: usize) -> Result<(), JsonError> {
        self.frame.poll_deadline();
        match value {
            Value::Table(_) if depth == MAX_DEPTH => Err(JsonError::TableTooDeep),
            Value::Table(table) => match measure_array(table)? {
                Some(length) => self.write_array(table, length, depth + 1),
                None => self.write_object(table, depth + 1),
            },
            _ => self.write_scalar(value),
        }
    }

    fn write_scalar(&mut self, value: Value) -> Result<(), JsonError> {
        match value {
            Value::Boolean(true) => self.write_bytes(b"true"),
            Value::Boolean(false) => self.write_bytes(b"false"),
            Value::Number(zero @ 0.0) if zero.is_sign_negative() => self.write_bytes(b"-0"),
            Value::Number(number)
                if let Some(integer) = convert_to_exact_integer(number)
                    && integer.unsigned_abs() < MIN_ROUNDED_INTEGER =>
            {
                integer.with_decimal(|digits| self.write_bytes(digits))
            }
            Value::Number(number) if !number.is_finite() => Err(JsonError::NonFiniteNumber),
            Value::Number(number) => self.write_bytes(format_json_number(number).as_bytes()),
            Value::String(text) => self.write_string(text),
            Value::Nil | Value::Null => self.write_bytes(b"null"),
            _ => Err(JsonError::UnsupportedValue(value.get_type_name())),
        }
    }

    /// Bytes above 127 are copied unchanged, whether or not they are UTF-8.
    fn write_string(&mut self, mut text: &[u8]) -> Result<(), JsonError> {
        let needs_escape = |byte: &u8| byte.is_ascii_control() || matches!(byte, b'"' | b'\\' | b'/');
        self.write_bytes(b"\"")?;
        while let Some(index) = text.iter().position(needs_escape) {
            self.write_bytes(&text[..index])?;
            self.write_escape(text[index])?;
            text = &text[index + 1..];
        }
        self.write_bytes(text)?;
        self.write_bytes(b"\"")
    }

    fn write_escape(&mut self, byte: u8) -> Result<(), JsonError> {
        let code = match byte {
            b'"' | b'\\' | b'/' => byte,
            0x08 => b'b',
            0x0c => b'f',
            b'\n' => b'n',
            b'\r' => b'r',
            b'\t' => b't',
            _ => {
                let [high, low] = [byte >> 4, byte & 0xf].map(|nibble| b"0123456789abcdef"[nibble as usize]);
                return self.write_bytes(&[b'\\', b'u', b'0', b'0', high, low]);
            }
        };
        self.write_bytes(&[b'\\', code])
    }

    fn write_array(&mut self, table: Table, length: usize, depth: usize) -> Result<(), JsonError> {
        for index in 1..=length {
            self.write_bytes(if index == 1 { b"[" } else { b"," })?;
            table.visit_element(index, |element| self.write_value(element, depth))?;
        }
        self.write_bytes(b"]")
    }

    fn write_object(&mut self, table: Table, depth: usize) -> Result<(), JsonError> {
        self.write_bytes(b"{")?;
        let mut separator: &[u8] = b"";
        table.visit_entries(|key, value| {
            self.write_bytes(std::mem::replace(&mut separator, b","))?;
            self.write_key(key)?;
            self.write_value(value, depth)
        })?;
        self.write_bytes(b"}")
    }

    fn write_key(&mut self, key: Value) -> Result<(), JsonError> {
        match key {
            Value::String(text) => self.write_string(text)?,
            Value::Number(_) => {
                self.write_bytes(b"\"")?;
                self.write_scalar(key)?;
                self.write_bytes(b"\"")?;
            }
            _ => return Err(JsonError::UnsupportedKey(key.get_type_name())),
        }
        self.write_bytes(b":")
    }
}

/// Returns the highest index of `table`, or `None` if it is empty or has a key that is not an array index.
fn measure_array(table: Table) -> Result<Option<usize>, JsonError> {
    let mut length = 0;
    let mut element_count = 0;
    let visit_result = table.visit_entries(|key, _| match key {
        Value::Number(number) if let Some(index @ 1..=MAX_ARRAY_INDEX) = convert_to_exact_integer(number) => {
            length = length.max(index as usize);
            element_count += 1;
            Ok(())
        }
        _ => Err(()),
    });
    if visit_result.is_err() {
        return Ok(None);
    }
    if length > MAX_SPARSE_ARRAY_LENGTH.max(2 * element_count) {
        return Err(JsonError::SparseArray);
    }
    Ok((length > 0).then_some(length))
}
