//! Errors in the settings. No message contains a password.
//!
//! Each message includes its cause, because `CONFIG SET` sends clients only the `Display` text.

use std::fmt::Display;
use std::io;
use std::ops::Range;
use std::path::PathBuf;

use super::sources::SourcesError;
use crate::process::SystemInfoError;

#[derive(Debug, thiserror::Error)]
pub(crate) enum ConfigError {
    #[error("cannot read {}: {cause}", path.display())]
    ReadFile { path: PathBuf, cause: io::Error },
    #[error("cannot replace {}: {cause}", path.display())]
    WriteFile { path: PathBuf, cause: io::Error },
    #[error("{} is still being written", path.display())]
    UnstableFile { path: PathBuf },
    #[error("the settings file is empty; to return to the defaults, leave a comment in it")]
    BlankFile,
    #[error("The server is running without a config file")]
    NoFile,
    /// `origin` is the path of the settings file, or the name of an environment variable.
    #[error("{origin}: {cause}")]
    WithOrigin { origin: String, cause: Box<Self> },
    #[error("unknown setting '{name}'")]
    UnknownSetting { name: String },
    #[error("bad value '{value}' for '{name}': {cause}")]
    InvalidValue { name: String, value: String, cause: ValueError },
    #[error("line {line_number}: {message}")]
    TomlSyntax { line_number: usize, message: String },
    #[error(
        "the file has the syntax of a redis.conf, but Sepal's settings are TOML, such as `port = 6379`. Write a \
         TOML file with the settings that docs/settings.md lists"
    )]
    RedisConfSyntax,
    #[error("'{name}' must be a string, in quotes")]
    ExpectedString { name: String },
    #[error("'{name}' cannot be a TOML {type_name}")]
    UnsupportedTomlType { name: String, type_name: &'static str },
    #[error("user '{name}': {cause}")]
    InvalidUser { name: String, cause: UserError },
    #[error(transparent)]
    Sources(#[from] SourcesError),
    #[error("set 'requirepass' or 'requirepass-file', not both")]
    ConflictingPasswords,
    #[error("'requirepass-file': {0}")]
    PasswordFile(PasswordFileError),
    #[error("the user 'default' is defined by both 'requirepass' and [users]")]
    DuplicateDefaultUser,
    #[error("set 'maxmemory': cannot read the machine's memory size: {0}")]
    UnknownMemorySize(SystemInfoError),
    #[error("'cluster-port' is off (0), but a node in a cluster needs it; set a port or auto")]
    ClusterPortDisabled,
    #[error("set 'cluster-port': the advertised port is too high for its default")]
    ClusterPortOverflow,
    #[error("a node in a cluster needs both 'etcd' and 'advertise'")]
    IncompleteClusterSettings,
    #[error("set both 'etcd-cert-file' and 'etcd-key-file', or neither")]
    IncompleteEtcdIdentity,
}

impl ConfigError {
    /// Takes only the `span` and `message` of a TOML parser's error in `text`. Its full report quotes the invalid line,
    /// which may contain a password.
    pub(super) fn from_toml_error(text: &str, span: Option<Range<usize>>, message: &str) -> Self {
        let error_offset = span.map_or(0, |span| span.start);
        let line_number = 1 + text.bytes().take(error_offset).filter(|&byte| byte == b'\n').count();
        Self::TomlSyntax { line_number, message: message.into() }
    }

    pub(super) fn with_origin(self, origin: impl Display) -> Self {
        Self::WithOrigin { origin: origin.to_string(), cause: Box::new(self) }
    }
}

/// A value that cannot be parsed. Each variant names the form that was expected.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum ValueError {
    #[error("expected an integer from {min} to {max}")]
    Integer { min: String, max: String },
    #[error("expected {}", .0.join(" or "))]
    Keyword(Vec<&'static str>),
    #[error("expected a size such as 512mb or 4gb")]
    Size,
    #[error("expected a size such as 64mb, from {min} to {max} bytes")]
    SizeInRange { min: usize, max: usize },
    #[error("expected a rate of at least 1e-24 and below 1")]
    ErrorRate,
    #[error("expected IP addresses, separated by spaces or commas")]
    IpAddresses,
    #[error("expected a host and port that other hosts can reach, such as 10.0.0.5:6379")]
    Address,
    #[error("expected a port from 1 to 65535, auto, or off")]
    Port,
    #[error("expected a path")]
    Path,
    #[error("expected an octal mode such as 660")]
    FileMode,
}

/// An invalid `[users.NAME]` table.
#[derive(Debug, thiserror::Error)]
pub(crate) enum UserError {
    #[error("a name must be printable ASCII without spaces or colons")]
    InvalidName,
    #[error("expected a table")]
    ExpectedTable,
    #[error("unknown field '{field}'")]
    UnknownField { field: String },
    #[error("'{field}' must be a string")]
    ExpectedString { field: String },
    #[error("'{field}' must be a string that is not empty, or an array of 1 to {max_count} such strings")]
    InvalidPasswordList { field: String, max_count: usize },
    #[error("'keys' must be an array of patterns")]
    KeysNotArray,
    #[error("'keys' must hold strings")]
    KeyPatternNotString,
    #[error("'role' must be read, add, write or admin")]
    InvalidRole,
    #[error("an admin can flush every key, so 'keys' cannot confine the admin role")]
    AdminWithKeyPatterns,
    #[error("give either 'password' or 'password-file'")]
    ExpectedOnePassword,
    #[error(transparent)]
    PasswordFile(#[from] PasswordFileError),
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum PasswordFileError {
    #[error("cannot read {}: {cause}", path.display())]
    Read { path: PathBuf, cause: io::Error },
    #[error("{} is empty", path.display())]
    Empty { path: PathBuf },
}
