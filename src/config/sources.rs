//! The `[sources.KEY]` tables of the settings file. No message contains a password.

use std::io;
use std::path::PathBuf;

use toml::Value;

use super::postgres_url::{PostgresUrl, PostgresUrlError};
use super::size::parse_size;
use crate::filter::Options;

/// Each source has a thread, two connections and a replication slot.
const MAX_SOURCES: usize = 64;
const MAX_SOURCE_KEY_BYTES: usize = 256;
const DEFAULT_ERROR_RATE: f64 = 0.001;
/// A limit below this is probably a number without its unit.
const MIN_WAL_LIMIT_BYTES: u64 = 1 << 20;
/// PostgreSQL truncates a longer identifier, which could then name another object.
pub(crate) const MAX_IDENTIFIER_BYTES: usize = 63;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct SourceSettings {
    pub key: String,
    pub url: PostgresUrl,
    /// `table` or `schema.table`, without quotes.
    pub table: String,
    pub column: String,
    pub error_rate: f64,
    /// `None` selects a limit that depends on the database's `max_wal_size`.
    pub max_retained_wal_bytes: Option<u64>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum SourcesError {
    #[error("[sources] has more than {MAX_SOURCES} tables")]
    TooManySources,
    #[error("source '{key}': {cause}")]
    InvalidSource { key: String, cause: SourceFieldError },
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum SourceFieldError {
    #[error("a key must have from 1 to {MAX_SOURCE_KEY_BYTES} bytes")]
    InvalidKey,
    #[error("expected a table, under a heading such as [sources.users]")]
    ExpectedTable,
    #[error("unknown field '{field}'")]
    UnknownField { field: String },
    #[error("'{field}' must be a string")]
    ExpectedString { field: String },
    #[error("'{field}' is missing")]
    MissingField { field: &'static str },
    #[error("a name in '{field}' must have from 1 to {MAX_IDENTIFIER_BYTES} bytes, and no NUL")]
    InvalidIdentifier { field: &'static str },
    #[error("give either 'url' or 'url-file'")]
    ExpectedOneUrl,
    #[error("cannot read {}: {cause}", path.display())]
    UrlFile { path: PathBuf, cause: io::Error },
    #[error("'url-file' must be a path; a URL belongs in 'url'")]
    UrlAsPath,
    #[error(transparent)]
    Url(#[from] PostgresUrlError),
    #[error("'error-rate' must be a number of at least 1e-24 and below 1")]
    InvalidErrorRate,
    #[error("'max-retained-wal' must be a size of at least 1mb, such as \"20gb\"")]
    InvalidWalLimit,
}

pub(super) fn parse_sources(tables: toml::Table) -> Result<Vec<SourceSettings>, SourcesError> {
    if tables.len() > MAX_SOURCES {
        return Err(SourcesError::TooManySources);
    }
    let sources = tables.into_iter().map(|(key, fields)| {
        SourceSettings::from_toml(&key, fields).map_err(|cause| SourcesError::InvalidSource { key, cause })
    });
    sources.collect()
}

impl SourceSettings {
    /// The identifiers in `table`: the schema, if it has one, and then the table's own name.
    pub fn split_table_name(&self) -> impl Iterator<Item = &str> {
        self.table.splitn(2, '.')
    }

    fn from_toml(key: &str, fields: Value) -> Result<Self, SourceFieldError> {
        if !(1..=MAX_SOURCE_KEY_BYTES).contains(&key.len()) {
            return Err(SourceFieldError::InvalidKey);
        }
        let Value::Table(fields) = fields else { return Err(SourceFieldError::ExpectedTable) };
        let mut urls = Vec::new();
        let (mut table, mut column, mut error_rate) = (None, None, DEFAULT_ERROR_RATE);
        let mut max_retained_wal_bytes = None;
        for (field, value) in fields {
            match (&*field, value) {
                ("url", Value::String(text)) => urls.push(text),
                ("url-file", Value::String(path)) => urls.push(read_url_file(path)?),
                ("table", Value::String(name)) => table = Some(name),
                ("column", Value::String(name)) => column = Some(name),
                ("error-rate", value) => error_rate = parse_error_rate(&value)?,
                ("max-retained-wal", value) => max_retained_wal_bytes = Some(parse_wal_limit(&value)?),
                ("url" | "url-file" | "table" | "column", _) => {
                    return Err(SourceFieldError::ExpectedString { field });
                }
                _ => return Err(SourceFieldError::UnknownField { field }),
            }
        }
        let [url] = &urls[..] else { return Err(SourceFieldError::ExpectedOneUrl) };
        let settings = Self {
            key: key.into(),
            url: PostgresUrl::parse(url.trim())?,
            table: table.ok_or(SourceFieldError::MissingField { field: "table" })?,
            column: column.ok_or(SourceFieldError::MissingField { field: "column" })?,
            error_rate,
            max_retained_wal_bytes,
        };
        settings.split_table_name().try_for_each(|name| check_identifier(name, "table"))?;
        check_identifier(&settings.column, "column")?;
        Ok(settings)
    }
}

fn read_url_file(path: String) -> Result<String, SourceFieldError> {
    // The error for a missing file would show the password.
    if path.contains("://") {
        return Err(SourceFieldError::UrlAsPath);
    }
    std::fs::read_to_string(&path).map_err(|cause| SourceFieldError::UrlFile { path: path.into(), cause })
}

fn parse_error_rate(value: &Value) -> Result<f64, SourceFieldError> {
    let error_rate = value.as_float().or_else(|| value.as_str()?.parse().ok());
    error_rate
        .filter(|&error_rate| Options::new(1, error_rate).validate().is_ok())
        .ok_or(SourceFieldError::InvalidErrorRate)
}

fn parse_wal_limit(value: &Value) -> Result<u64, SourceFieldError> {
    let bytes = value.as_str().map_or_else(|| value.as_integer()?.try_into().ok(), parse_size);
    bytes.filter(|&bytes| bytes >= MIN_WAL_LIMIT_BYTES).ok_or(SourceFieldError::InvalidWalLimit)
}

fn check_identifier(name: &str, field: &'static str) -> Result<(), SourceFieldError> {
    let is_valid = (1..=MAX_IDENTIFIER_BYTES).contains(&name.len()) && !name.contains('\0');
    if is_valid { Ok(()) } else { Err(SourceFieldError::InvalidIdentifier { field }) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_invalid_source_names_its_field_and_not_the_password() {
        const URL: &str = "url = 'postgres://u:sesame@db/shop'";
        const NAMES: &str = "table = 't', column = 'c'";
        for (fields, expected) in [
            (NAMES.to_owned(), "either 'url' or 'url-file'"),
            (format!("{URL}, table = 't'"), "'column' is missing"),
            (format!("{URL}, table = 1, column = 'c'"), "'table' must be a string"),
            (format!("{URL}, table = 'public.', column = 'c'"), "a name in 'table'"),
            (format!("{URL}, table = 't', column = '{}'", "c".repeat(64)), "a name in 'column'"),
            (format!("{URL}, {NAMES}, error-rate = 1.0"), "'error-rate' must be"),
            (format!("{URL}, {NAMES}, max-retained-wal = 20"), "'max-retained-wal' must be"),
            (format!("{URL}, {NAMES}, slot = 's'"), "unknown field 'slot'"),
            (format!("url = 'postgres://u:sesame@db:x/shop', {NAMES}"), "expected a URL"),
            (format!("url-file = 'postgres://u:sesame@db/shop', {NAMES}"), "must be a path"),
        ] {
            let error = parse_sources(format!("users = {{ {fields} }}").parse().unwrap()).unwrap_err();
            let message = error.to_string();
            assert!(message.starts_with("source 'users': ") && message.contains(expected), "{message}");
            assert!(!format!("{message} {error:?}").contains("sesame"), "{message}");
        }
    }
}
