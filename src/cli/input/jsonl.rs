//! JSON Lines: one top-level field of the object on each line.

use std::borrow::Cow;
use std::fmt;

use anyhow::{Context, anyhow, bail};
use serde::de::{self, IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::item::{Strictness, ensure_single_line, quote_excerpt};
use super::lines::{LineParser, trim_record};
use super::sink::ItemSink;

pub(super) struct JsonLinesParser<'a> {
    pub field_name: &'a str,
    pub strictness: Strictness,
}

impl LineParser for JsonLinesParser<'_> {
    fn parse_line(&mut self, line: &[u8], sink: &mut impl ItemSink) -> anyhow::Result<()> {
        let record = trim_record(line);
        if record.is_empty() {
            return Ok(());
        }
        let field_name = self.field_name;
        let value = find_field(record, field_name)
            .map_err(|error| {
                anyhow!("{} is not one JSON object: {}", quote_excerpt(record), describe_error(&error))
            })?
            .with_context(|| format!("{} has no top-level field {field_name:?}", quote_excerpt(record)))?
            .get();
        let text = match value.as_bytes() {
            b"null" => return Ok(()),
            [b'"', ..] => {
                serde_json::from_str::<JsonString>(value).map_err(|error| anyhow!(describe_error(&error)))?.0
            }
            // The source text of a number has all its digits, which a 64-bit value may not.
            [b'-' | b'0'..=b'9', ..] => value.into(),
            other => bail!("field {field_name:?} is {}; expected a string or a number", quote_excerpt(other)),
        };
        ensure_single_line(text.as_bytes())?;
        let item = self.strictness.extract_item(text.as_bytes())?;
        if !item.is_empty() {
            sink.write_item(item)?;
        }
        Ok(())
    }
}

/// Whether the trimmed `line` begins a JSON object, or an array of objects or strings.
pub(super) fn is_json_record(line: &[u8]) -> bool {
    match line {
        [b'{', rest @ ..] => rest.trim_ascii_start().starts_with(b"\""),
        [b'[', rest @ ..] => matches!(rest.trim_ascii_start(), [b'"' | b'{', ..]),
        _ => false,
    }
}

fn find_field<'de>(record: &'de [u8], field_name: &str) -> serde_json::Result<Option<&'de RawValue>> {
    let mut deserializer = serde_json::Deserializer::from_slice(record);
    let value = deserializer.deserialize_map(FieldVisitor { field_name })?;
    deserializer.end()?;
    Ok(value)
}

/// Omits the parser's position, whose line number is always 1.
fn describe_error(error: &serde_json::Error) -> String {
    let position = format!(" at line {} column {}", error.line(), error.column());
    error.to_string().trim_end_matches(&position).to_owned()
}

/// Borrows from the line unless the string has escape sequences.
#[derive(Deserialize)]
struct JsonString<'a>(#[serde(borrow)] Cow<'a, str>);

struct FieldVisitor<'a> {
    field_name: &'a str,
}

impl<'de> Visitor<'de> for FieldVisitor<'_> {
    type Value = Option<&'de RawValue>;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<Self::Value, A::Error> {
        let mut value = None;
        while let Some(JsonString(key)) = object.next_key()? {
            if key != self.field_name {
                object.next_value::<IgnoredAny>()?;
            } else if value.replace(object.next_value()?).is_some() {
                return Err(de::Error::custom(format_args!("field {key:?} occurs twice")));
            }
        }
        Ok(value)
    }
}
