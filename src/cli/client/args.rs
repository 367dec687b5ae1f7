//! The flags that select a server and configure the connection to it.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use clap::{Args, value_parser};
use sepal_net::Endpoint;

use crate::config::TlsFiles;

const PASSWORD_VARIABLE: &str = "REDISCLI_AUTH";

#[derive(Args)]
#[command(next_help_heading = "Connection")]
pub struct ConnectionArgs {
    #[arg(long, default_value = "redis://127.0.0.1:6379")]
    #[arg(help = "redis://[[user]:password@]host[:port][/db], rediss://... for TLS, or unix:///path. \
        The password may also be in REDISCLI_AUTH")]
    url: String,
    /// How long to wait for a reply, or for the server to load its data
    #[arg(long, value_name = "SECONDS", default_value_t = 120, value_parser = value_parser!(u64).range(1..))]
    timeout: u64,
    #[command(flatten)]
    tls: TlsArgs,
}

impl ConnectionArgs {
    /// Returns the endpoint of `--url`, the only one that gets its default password from the environment.
    pub fn to_endpoint(&self) -> anyhow::Result<Endpoint> {
        let mut endpoint = self.parse_url(&self.url)?;
        let default_password = std::env::var_os(PASSWORD_VARIABLE).filter(|password| !password.is_empty());
        endpoint.password = endpoint.password.or(default_password.map(OsString::into_vec));
        Ok(endpoint)
    }

    /// Returns the endpoint of `url`, with the timeout and TLS files of these flags.
    pub fn parse_url(&self, url: &str) -> anyhow::Result<Endpoint> {
        Endpoint::parse(url, self.tls.to_files(), Duration::from_secs(self.timeout))
            .context("the server's URL is not valid")
    }
}

#[derive(Args)]
pub struct TlsArgs {
    /// Trust these PEM certificates instead of the system's
    #[arg(long, value_name = "FILE")]
    cacert: Option<PathBuf>,
    /// The client's PEM certificate
    #[arg(long, value_name = "FILE", requires = "key")]
    cert: Option<PathBuf>,
    /// The private key of --cert
    #[arg(long, value_name = "FILE", requires = "cert")]
    key: Option<PathBuf>,
}

impl TlsArgs {
    pub fn to_files(&self) -> TlsFiles {
        TlsFiles {
            cert_file: self.cert.clone(),
            key_file: self.key.clone(),
            ca_cert_file: self.cacert.clone(),
        }
    }
}
