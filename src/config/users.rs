//! The users that the settings define, with their passwords and roles.

use std::fmt;
use std::path::Path;

use subtle::ConstantTimeEq;
use toml::Value;

use super::error::{PasswordFileError, UserError};
use super::values::{Keywords, format_keyword, parse_keyword};

/// The user whose password is `requirepass`, and as whom `AUTH` without a user name authenticates.
pub(crate) const DEFAULT_USER: &str = "default";

/// Every login is compared with all of a user's passwords.
const MAX_PASSWORDS: usize = 8;

const ROLES: &Keywords<Role> =
    &[("read", Role::Read), ("add", Role::Add), ("write", Role::Write), ("admin", Role::Admin)];

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct User {
    pub name: String,
    /// Any of them is accepted. Only the default user can have none.
    pub passwords: Vec<Password>,
    pub role: Role,
    /// Glob patterns for the keys that the user may access. `None` allows all keys, and an admin always has `None`.
    pub key_patterns: Option<Vec<String>>,
}

/// Each role has all permissions of the roles before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Role {
    Read,
    /// May create filters and add items, but can make no filter forget one.
    Add,
    Write,
    Admin,
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format_keyword(self, ROLES))
    }
}

/// Stores only a digest, so the plaintext cannot leak and comparison time does not depend on the password's length.
#[derive(Clone)]
pub(crate) struct Password([u8; sha1_smol::DIGEST_LENGTH]);

impl Password {
    /// Returns `None` if `text` is empty.
    pub fn new(text: &[u8]) -> Option<Self> {
        (!text.is_empty()).then(|| Self(sha1_smol::Sha1::from(text).digest().bytes()))
    }

    /// Reads a password without trailing line ends. An empty file is an error, because it would disable
    /// authentication.
    pub(super) fn read_file(path: &Path) -> Result<Self, PasswordFileError> {
        let bytes =
            std::fs::read(path).map_err(|cause| PasswordFileError::Read { path: path.into(), cause })?;
        let end = bytes.iter().rposition(|byte| !b"\r\n".contains(byte)).map_or(0, |last| last + 1);
        Self::new(&bytes[..end]).ok_or_else(|| PasswordFileError::Empty { path: path.into() })
    }
}

impl PartialEq for Password {
    /// Compares in constant time.
    fn eq(&self, other: &Self) -> bool {
        self.0.ct_eq(&other.0).into()
    }
}

impl fmt::Debug for Password {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("(redacted)")
    }
}

impl User {
    /// Parses one `[users.NAME]` table.
    pub(super) fn from_toml(name: &str, fields: Value) -> Result<Self, UserError> {
        // `CLIENT LIST` prints the name unquoted, and a colon ends the name in HTTP basic authentication.
        if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_graphic() && byte != b':') {
            return Err(UserError::InvalidName);
        }
        let Value::Table(fields) = fields else { return Err(UserError::ExpectedTable) };
        let mut password_lists = Vec::new();
        let mut role = None;
        let mut key_patterns = None;
        for (field, value) in fields {
            match (&*field, value) {
                ("password" | "password-file", value) => password_lists.push(parse_passwords(&field, value)?),
                ("role", Value::String(keyword)) => role = parse_keyword(&keyword, ROLES).ok(),
                ("keys", Value::Array(patterns)) => key_patterns = parse_key_patterns(&patterns)?,
                ("role", _) => return Err(UserError::ExpectedString { field }),
                ("keys", _) => return Err(UserError::KeysNotArray),
                _ => return Err(UserError::UnknownField { field }),
            }
        }
        let role = role.ok_or(UserError::InvalidRole)?;
        if role == Role::Admin && key_patterns.is_some() {
            return Err(UserError::AdminWithKeyPatterns);
        }
        let [passwords] = password_lists.try_into().map_err(|_| UserError::ExpectedOnePassword)?;
        Ok(Self { name: name.into(), passwords, role, key_patterns })
    }
}

/// Parses the `field` `password` or `password-file`, whose `value` is one string or an array of them.
fn parse_passwords(field: &str, value: Value) -> Result<Vec<Password>, UserError> {
    let create_error = || UserError::InvalidPasswordList { field: field.into(), max_count: MAX_PASSWORDS };
    let values = if let Value::Array(values) = value { values } else { vec![value] };
    if !(1..=MAX_PASSWORDS).contains(&values.len()) {
        return Err(create_error());
    }
    let parse_password = |value: &Value| match (field, value.as_str().ok_or_else(create_error)?) {
        ("password", text) => Password::new(text.as_bytes()).ok_or_else(create_error),
        (_, path) => Ok(Password::read_file(path.as_ref())?),
    };
    values.iter().map(parse_password).collect()
}

/// Returns `None` if one of the patterns is `*`, which allows all keys.
fn parse_key_patterns(values: &[Value]) -> Result<Option<Vec<String>>, UserError> {
    let patterns: Option<Vec<_>> = values.iter().map(|value| value.as_str().map(String::from)).collect();
    let patterns = patterns.ok_or(UserError::KeyPatternNotString)?;
    Ok(if patterns.iter().any(|pattern| pattern == "*") { None } else { Some(patterns) })
}
