//! Applies settings from text to a [`Config`]: one name and value, or a TOML file.

use toml::Value;

use super::error::ConfigError;
use super::settings::Config;
use super::sources::parse_sources;
use super::table::Setting;
use super::users::User;

impl Config {
    pub fn set(&mut self, name: &str, value: &str) -> Result<(), ConfigError> {
        let setting = Setting::find(name).ok_or_else(|| ConfigError::UnknownSetting { name: name.into() })?;
        (setting.set)(self, value).map_err(|cause| ConfigError::InvalidValue {
            name: name.into(),
            value: value.into(),
            cause,
        })
    }

    /// Copies the value of `setting`, which must be one that can change, from `source`.
    pub(super) fn copy_setting(&mut self, setting: &Setting, source: &Self) -> Result<(), ConfigError> {
        // The getter returns no part of a password.
        if setting.name == "requirepass" {
            self.requirepass.clone_from(&source.requirepass);
            return Ok(());
        }
        self.set(setting.name, &(setting.get)(source))
    }

    /// Applies the contents of a settings file.
    pub fn set_from_toml(&mut self, text: &str) -> Result<(), ConfigError> {
        for (name, value) in parse_toml(text)? {
            match value {
                Value::Table(users) if name == "users" => {
                    let users = users.into_iter().map(|(name, fields)| {
                        User::from_toml(&name, fields)
                            .map_err(|cause| ConfigError::InvalidUser { name, cause })
                    });
                    self.named_users = users.collect::<Result<_, _>>()?;
                }
                Value::Table(sources) if name == "sources" => self.sources = parse_sources(sources)?,
                Value::Array(addresses) if name == "bind" => {
                    let addresses = addresses.into_iter().map(|address| format_scalar(&name, address));
                    self.set(&name, &addresses.collect::<Result<Vec<_>, _>>()?.join(" "))?;
                }
                value => self.set(&name, &format_scalar(&name, value)?)?,
            }
        }
        Ok(())
    }
}

fn parse_toml(text: &str) -> Result<toml::Table, ConfigError> {
    text.parse().map_err(|error: toml::de::Error| {
        if has_redis_conf_syntax(text) {
            return ConfigError::RedisConfSyntax;
        }
        ConfigError::from_toml_error(text, error.span(), error.message())
    })
}

/// Whether `text` has a directive, and otherwise only comments and blank lines. A TOML file in which one line lacks its
/// `=` therefore does not match.
fn has_redis_conf_syntax(text: &str) -> bool {
    let mut lines =
        text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#')).peekable();
    lines.peek().is_some() && lines.all(is_redis_directive)
}

/// Whether `line` has the form `name argument...`.
fn is_redis_directive(line: &str) -> bool {
    line.split_once([' ', '\t']).is_some_and(|(name, arguments)| {
        name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
            && !arguments.trim_start().starts_with('=')
    })
}

/// Converts the TOML `value` of the setting `name` to the text that a flag would have.
fn format_scalar(name: &str, value: Value) -> Result<String, ConfigError> {
    match value {
        Value::String(text) => Ok(text),
        // Conversion would change these values: 0o660 would become 432, and `false` would become a password.
        _ if name == "unixsocketperm" || name == "requirepass" => {
            Err(ConfigError::ExpectedString { name: name.into() })
        }
        Value::Integer(number) => Ok(number.to_string()),
        Value::Float(number) => Ok(number.to_string()),
        Value::Boolean(boolean) => Ok(boolean.to_string()),
        other => Err(ConfigError::UnsupportedTomlType { name: name.into(), type_name: other.type_str() }),
    }
}

#[cfg(test)]
mod tests {
    use std::assert_matches;

    use super::*;
    use crate::config::table::{Mutability, SETTINGS};

    #[test]
    fn the_sample_file_lists_every_setting_at_its_default() {
        let text = include_str!("../../config/sepal.toml");
        let mut config = Config::default();
        config.set_from_toml(text).unwrap();
        assert_eq!(config, Config::default());
        assert_eq!(text.parse::<toml::Table>().unwrap().len(), SETTINGS.len());
    }

    #[test]
    fn the_docs_list_every_setting_with_its_default_and_mutability() {
        let table = include_str!("../../docs/settings.md").split("\n## ").next().unwrap();
        let mut documented = Vec::new();
        for row in table.lines().filter(|line| line.starts_with("| `")) {
            let cells: Vec<_> = row.split('|').map(|cell| cell.trim_matches([' ', '`'])).collect();
            let name = cells[1];
            let default = if cells[2] == "empty" { "" } else { cells[2] };
            let mutability = cells[3];
            let mut config = Config::default();
            config.set(name, default).unwrap();
            assert_eq!(config, Config::default(), "the default of {name}");
            documented.push((name, mutability));
        }
        let describe_mutability = |setting: &Setting| match setting.mutability {
            Mutability::Restart => "restart",
            Mutability::Reload => "reload",
            Mutability::Runtime => "CONFIG SET",
        };
        let mut settings: Vec<_> =
            SETTINGS.iter().map(|setting| (setting.name, describe_mutability(setting))).collect();
        documented.sort_unstable();
        settings.sort_unstable();
        assert_eq!(documented, settings);
    }

    #[test]
    fn a_redis_conf_is_distinguished_from_invalid_toml() {
        for text in ["port 6379", "# a = b\r\n\r\nbind 127.0.0.1 -::1\r\n  save\t\"\"\r\nrequirepass a=b\r\n"]
        {
            assert_matches!(parse_toml(text), Err(ConfigError::RedisConfSyntax), "{text}");
        }
        for text in [
            "port 6379\nthreads = 2",
            "dir = /data",
            "dir=my data",
            "port: 6379",
            "port",
            "[users.a\nrole read",
        ] {
            assert_matches!(parse_toml(text), Err(ConfigError::TomlSyntax { line_number: 1, .. }), "{text}");
        }
    }

    #[test]
    fn a_syntax_error_reports_the_line_number_without_the_password() {
        let error =
            Config::default().set_from_toml("port = 1\nrequirepass = \"sesame\n").unwrap_err().to_string();
        assert!(error.starts_with("line 2") && !error.contains("sesame"), "{error}");
    }
}
