//! The `postgres://` URL of a source, with the parameters of libpq that Sepal supports.
//!
//! No error quotes the URL, because any part of a malformed one may belong to the password.

use std::fmt;
use std::path::PathBuf;

use percent_encoding::percent_decode_str;
use sepal_net::TlsFiles;
use url::{Host, Url};

const DEFAULT_PORT: u16 = 5432;

/// The modes of libpq's `sslmode`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SslMode {
    Disable,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

#[derive(Clone, PartialEq)]
pub(crate) struct PostgresUrl {
    /// A host name, an IP address, or the absolute path of the directory of a Unix socket.
    pub host: String,
    pub port: u16,
    pub user: String,
    pub password: Option<String>,
    pub database: String,
    pub ssl_mode: SslMode,
    pub tls_files: TlsFiles,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum PostgresUrlError {
    #[error(
        "expected a URL such as postgres://user:password@host:5432/database, with special characters percent-encoded"
    )]
    Syntax,
    #[error("the URL names no user")]
    MissingUser,
    #[error(
        "the URL has an unsupported parameter; the supported ones are host, port, user, password, dbname, sslmode, \
         sslrootcert, sslcert and sslkey"
    )]
    UnknownParameter,
    #[error("sslmode must be disable, prefer, require, verify-ca or verify-full")]
    InvalidSslMode,
    #[error("sslmode=verify-ca needs sslrootcert, the file of the certificate authority")]
    MissingRootCertificate,
    #[error("set both sslcert and sslkey, or neither")]
    IncompleteIdentity,
}

impl PostgresUrl {
    pub(super) fn parse(text: &str) -> Result<Self, PostgresUrlError> {
        // libpq accepts a user without a host, which the URL standard does not.
        let url = Url::parse(&text.replacen("@/", "@localhost/", 1)).map_err(|_| PostgresUrlError::Syntax)?;
        // An `@` after the authority means that an unencoded `/`, `?` or `#` has split the password.
        let has_split_password = url[url::Position::BeforePath..].contains('@') || url.fragment().is_some();
        if !matches!(url.scheme(), "postgres" | "postgresql") || url.cannot_be_a_base() || has_split_password
        {
            return Err(PostgresUrlError::Syntax);
        }
        let mut parsed = Self {
            host: match url.host() {
                Some(Host::Ipv6(address)) => address.to_string(),
                _ => decode_component(url.host_str().unwrap_or("localhost"))?,
            },
            port: url.port().unwrap_or(DEFAULT_PORT),
            user: decode_component(url.username())?,
            password: url.password().map(decode_component).transpose()?,
            database: decode_component(url.path().trim_start_matches('/'))?,
            ssl_mode: SslMode::Prefer,
            tls_files: TlsFiles::default(),
        };
        for parameter in url.query().unwrap_or("").split('&').filter(|parameter| !parameter.is_empty()) {
            let (name, value) = parameter.split_once('=').ok_or(PostgresUrlError::Syntax)?;
            parsed.set_parameter(name, decode_component(value)?)?;
        }
        if parsed.database.is_empty() {
            parsed.database.clone_from(&parsed.user);
        }
        parsed.validate()?;
        Ok(parsed)
    }

    /// The path of the Unix socket, if `host` is a directory.
    pub fn get_socket_path(&self) -> Option<PathBuf> {
        self.host.starts_with('/').then(|| format!("{}/.s.PGSQL.{}", self.host, self.port).into())
    }

    fn set_parameter(&mut self, name: &str, value: String) -> Result<(), PostgresUrlError> {
        match name {
            "host" => self.host = value,
            "port" => self.port = value.parse().map_err(|_| PostgresUrlError::Syntax)?,
            "user" => self.user = value,
            "password" => self.password = Some(value),
            "dbname" => self.database = value,
            "sslmode" => {
                self.ssl_mode = match &*value {
                    "disable" => SslMode::Disable,
                    "prefer" => SslMode::Prefer,
                    "require" => SslMode::Require,
                    "verify-ca" => SslMode::VerifyCa,
                    "verify-full" => SslMode::VerifyFull,
                    _ => return Err(PostgresUrlError::InvalidSslMode),
                };
            }
            "sslrootcert" => self.tls_files.ca_cert_file = Some(value.into()),
            "sslcert" => self.tls_files.cert_file = Some(value.into()),
            "sslkey" => self.tls_files.key_file = Some(value.into()),
            _ => return Err(PostgresUrlError::UnknownParameter),
        }
        Ok(())
    }

    fn validate(&self) -> Result<(), PostgresUrlError> {
        let files = &self.tls_files;
        if self.user.is_empty() {
            Err(PostgresUrlError::MissingUser)
        } else if self.ssl_mode == SslMode::VerifyCa && files.ca_cert_file.is_none() {
            Err(PostgresUrlError::MissingRootCertificate)
        } else if files.cert_file.is_some() != files.key_file.is_some() {
            Err(PostgresUrlError::IncompleteIdentity)
        } else {
            Ok(())
        }
    }
}

/// Omits the password.
impl fmt::Debug for PostgresUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "postgres://{}@{}:{}/{}", self.user, self.host, self.port, self.database)
    }
}

fn decode_component(text: &str) -> Result<String, PostgresUrlError> {
    match percent_decode_str(text).decode_utf8() {
        Ok(decoded) if !decoded.contains('\0') => Ok(decoded.into_owned()),
        _ => Err(PostgresUrlError::Syntax),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_forms_of_libpq_are_parsed() {
        for (text, expected) in [
            ("postgres://sepal@db/shop", "postgres://sepal@db:5432/shop"),
            ("postgresql://sepal:secret@[::1]:6432", "postgres://sepal@::1:6432/sepal"),
            ("postgres://sepal@/shop?host=/run/postgresql&port=1", "postgres://sepal@/run/postgresql:1/shop"),
            ("postgres://a%40b@%2Ftmp/my%20shop", "postgres://a@b@/tmp:5432/my shop"),
            ("postgres:///?user=u&dbname=d&password=secret", "postgres://u@localhost:5432/d"),
        ] {
            assert_eq!(format!("{:?}", PostgresUrl::parse(text).unwrap()), expected);
        }
        let url = PostgresUrl::parse("postgres://u:p%2F+%23@db/shop?sslmode=verify-full").unwrap();
        assert_eq!((url.password.as_deref(), url.ssl_mode), (Some("p/+#"), SslMode::VerifyFull));
    }

    #[test]
    fn a_malformed_url_is_rejected() {
        for (text, expected) in [
            ("mysql://u@db/shop", PostgresUrlError::Syntax),
            ("host=db user=u", PostgresUrlError::Syntax),
            ("postgres://u:12/secret@db/shop", PostgresUrlError::Syntax),
            ("postgres://u:12#secret@db/shop", PostgresUrlError::Syntax),
            ("postgres://u@db/a%00", PostgresUrlError::Syntax),
            ("postgres://db/shop", PostgresUrlError::MissingUser),
            ("postgres://u@db/shop?options=x", PostgresUrlError::UnknownParameter),
            ("postgres://u@db/shop?sslmode=on", PostgresUrlError::InvalidSslMode),
            ("postgres://u@db/shop?sslmode=verify-ca", PostgresUrlError::MissingRootCertificate),
            ("postgres://u@db/shop?sslcert=a.pem", PostgresUrlError::IncompleteIdentity),
        ] {
            assert_eq!(PostgresUrl::parse(text), Err(expected), "{text}");
        }
    }
}
