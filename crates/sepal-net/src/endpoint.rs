//! A server's address and credentials, parsed from a URL.
//!
//! No error quotes the URL, because any part of a mistyped URL may be part of the password.

use std::ffi::OsString;
use std::fmt;
use std::num::ParseIntError;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use url::{Host, Url};

use crate::tls::TlsFiles;

const DEFAULT_PORT: u16 = 6379;

/// Why a URL is not valid.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant has a message")]
pub enum UrlError {
    #[error(transparent)]
    Syntax(#[from] url::ParseError),
    #[error("the scheme must be redis://, rediss:// or unix://")]
    UnknownScheme,
    #[error("the host is missing")]
    MissingHost,
    #[error("a socket's path follows three slashes: unix:///path")]
    UnixSocketWithHost,
    #[error("a # must be written as %23")]
    Fragment,
    #[error("the only query parameters are db=, user= and password=")]
    UnknownParameter,
    #[error("the database must be a number")]
    InvalidDatabase(#[source] ParseIntError),
}

/// Where a server listens.
#[derive(Clone, Debug, PartialEq)]
#[expect(missing_docs, reason = "the names are complete descriptions")]
pub enum Address {
    Tcp { host: String, port: u16 },
    Unix(PathBuf),
}

impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Tcp { host, port } if host.contains(':') => write!(formatter, "[{host}]:{port}"),
            Self::Tcp { host, port } => write!(formatter, "{host}:{port}"),
            Self::Unix(path) => path.display().fmt(formatter),
        }
    }
}

/// How to connect to a server. It has no `Debug` implementation, because it contains the password.
#[derive(Clone)]
pub struct Endpoint {
    /// Where the server listens.
    pub address: Address,
    /// `None` for a connection without TLS.
    pub tls: Option<TlsFiles>,
    /// `None` for the default user.
    pub user: Option<Vec<u8>>,
    /// `None` if the client does not authenticate.
    pub password: Option<Vec<u8>>,
    /// The index of the database to select.
    pub database: u32,
    /// The timeout of each read and write.
    pub timeout: Duration,
}

impl Endpoint {
    /// `tls_files` is used only if the scheme of `text` is `rediss`.
    pub fn parse(text: &str, tls_files: TlsFiles, timeout: Duration) -> Result<Self, UrlError> {
        let url = Url::parse(text)?;
        let decode = |component: &str| percent_decode_str(component).collect::<Vec<u8>>();
        let decode_nonempty = |component: &str| (!component.is_empty()).then(|| decode(component));
        let (address, mut database) = match url.scheme() {
            "redis" | "rediss" => (parse_tcp_address(&url)?, url.path().trim_matches('/')),
            "unix" if url.host().is_some() => return Err(UrlError::UnixSocketWithHost),
            "unix" => (Address::Unix(OsString::from_vec(decode(url.path())).into()), ""),
            _ => return Err(UrlError::UnknownScheme),
        };
        if url.fragment().is_some() {
            return Err(UrlError::Fragment);
        }
        let mut user = decode_nonempty(url.username());
        let mut password = url.password().and_then(decode_nonempty);
        for parameter in url.query().unwrap_or_default().split_terminator('&') {
            match parameter.split_once('=') {
                Some(("db", value)) => database = value,
                Some(("user", value)) => user = decode_nonempty(value),
                Some(("password", value)) => password = decode_nonempty(value),
                _ => return Err(UrlError::UnknownParameter),
            }
        }
        let database = match database {
            "" => 0,
            number => number.parse().map_err(UrlError::InvalidDatabase)?,
        };
        let tls = (url.scheme() == "rediss").then_some(tls_files);
        Ok(Self { address, tls, user, password, database, timeout })
    }

    /// Returns a copy with another node's address. As in Redis, an empty `host` means the current host.
    #[must_use]
    pub fn with_address(&self, host: &str, port: u16) -> Self {
        let host = match &self.address {
            Address::Tcp { host: current_host, .. } if host.is_empty() => current_host.clone(),
            _ => host.into(),
        };
        Self { address: Address::Tcp { host, port }, ..self.clone() }
    }
}

/// Returns the host and port of the error reply `message`, if it is a `MOVED` error.
#[must_use]
pub fn parse_redirect(message: &str) -> Option<(&str, u16)> {
    let (_slot, address) = message.strip_prefix("MOVED ")?.split_once(' ')?;
    let (host, port) = address.rsplit_once(':')?;
    Some((host.trim_matches(['[', ']']), port.parse().ok()?))
}

fn parse_tcp_address(url: &Url) -> Result<Address, UrlError> {
    let host = match url.host().ok_or(UrlError::MissingHost)? {
        Host::Ipv6(address) => address.to_string(),
        host => host.to_string(),
    };
    Ok(Address::Tcp { host, port: url.port().unwrap_or(DEFAULT_PORT) })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_url(url: &str) -> anyhow::Result<Endpoint> {
        Ok(Endpoint::parse(url, TlsFiles::default(), Duration::ZERO)?)
    }

    #[test]
    fn every_url_component_is_parsed() {
        for (url, address, user, password, database) in [
            ("redis://host", "host:6379", "", "", 0),
            ("redis://:p%40ss@host:1/", "host:1", "", "p@ss", 0),
            ("rediss://m%65:a+b@[::1]:7000/15", "[::1]:7000", "me", "a+b", 15),
            ("unix:///run/a%20b.sock?db=2&user=me&password=a+%26", "/run/a b.sock", "me", "a+&", 2),
        ] {
            let endpoint = parse_url(url).unwrap();
            assert_eq!(endpoint.address.to_string(), address);
            assert_eq!(endpoint.user.unwrap_or_default(), user.as_bytes());
            assert_eq!(endpoint.password.unwrap_or_default(), password.as_bytes());
            assert_eq!((endpoint.database, endpoint.tls.is_some()), (database, url.starts_with("rediss")));
        }
    }

    #[test]
    fn an_invalid_url_is_rejected_without_being_quoted() {
        for url in [
            "secret",
            "me:secret@host",
            "redis://:secret/x@host",
            "redis://me:1/secret@host",
            "redis://me:1#secret@host",
            "redis://me:1?secret@host",
            "unix://secret/path",
        ] {
            let message = format!("{:#}", parse_url(url).err().expect(url));
            assert!(!message.contains("secret"), "{message}");
        }
    }
}
