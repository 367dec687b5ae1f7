//! Changes values in the settings file, and keeps its comments, order, line endings, permissions and owner.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::Path;

use tempfile::NamedTempFile;
use toml_edit::{DocumentMut, Value};

use super::error::ConfigError;

const BYTE_ORDER_MARK: &str = "\u{feff}";

/// `values` maps the name of each setting to its text. The file is read now, so edits since the last load are kept.
pub(super) fn rewrite_file(path: &Path, values: &BTreeMap<&str, String>) -> Result<(), ConfigError> {
    let create_read_error = |cause| ConfigError::ReadFile { path: path.into(), cause };
    // A symbolic link stays, and the file that it points to is replaced.
    let target_path = fs::canonicalize(path).map_err(create_read_error)?;
    let text = fs::read_to_string(&target_path).map_err(create_read_error)?;
    let new_text = replace_values(&text, values).map_err(|error| error.with_origin(path.display()))?;
    if values.is_empty() || new_text == text {
        return Ok(());
    }
    replace_file(&target_path, &new_text).map_err(|cause| ConfigError::WriteFile { path: path.into(), cause })
}

fn replace_values(text: &str, values: &BTreeMap<&str, String>) -> Result<String, ConfigError> {
    let body = text.strip_prefix(BYTE_ORDER_MARK).unwrap_or(text);
    let mut document: DocumentMut = body.parse().map_err(|error: toml_edit::TomlError| {
        ConfigError::from_toml_error(body, error.span(), error.message())
    })?;
    for (name, value_text) in values {
        let mut is_defined = false;
        for (_, item) in document.iter_mut().filter(|(key, _)| key.get().eq_ignore_ascii_case(name)) {
            let type_name = item.type_name();
            let value = item
                .as_value_mut()
                .ok_or_else(|| ConfigError::UnsupportedTomlType { name: (*name).into(), type_name })?;
            // The decor is the whitespace around the value, and the comment after it.
            let decor = value.decor().clone();
            *value = convert_to_toml(value_text);
            *value.decor_mut() = decor;
            is_defined = true;
        }
        if !is_defined {
            document.insert(name, convert_to_toml(value_text).into());
        }
    }
    // `toml_edit` drops a byte order mark, and ends each line with a line feed alone.
    let mut new_body = document.to_string();
    if body.contains("\r\n") {
        new_body = new_body.replace("\r\n", "\n").replace('\n', "\r\n");
    }
    Ok([&text[..text.len() - body.len()], &new_body].concat())
}

fn convert_to_toml(text: &str) -> Value {
    text.parse()
        .ok()
        .filter(|value: &Value| value.is_integer() || value.is_float())
        .unwrap_or_else(|| text.into())
}

/// A crash at any point leaves either the old file or the complete new one.
fn replace_file(path: &Path, text: &str) -> io::Result<()> {
    let directory = path.parent().ok_or(io::ErrorKind::IsADirectory)?;
    let metadata = fs::metadata(path)?;
    let mut temp_file = NamedTempFile::new_in(directory)?;
    fchown(temp_file.as_file(), Some(metadata.uid()), Some(metadata.gid()))?;
    temp_file.write_all(text.as_bytes())?;
    temp_file.as_file().set_permissions(metadata.permissions())?;
    temp_file.as_file().sync_all()?;
    temp_file.persist(path)?;
    File::open(directory)?.sync_all()
}
