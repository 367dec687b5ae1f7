//! The server's settings.
//!
//! [`SETTINGS`] defines each setting once, for the settings file, the environment, the flags and `CONFIG`.

mod cluster;
mod error;
mod origin;
mod parser;
mod port;
mod postgres_url;
mod rewrite;
mod sentinel;
mod settings;
mod size;
mod sources;
mod table;
mod tls;
mod tracker;
mod users;
mod values;

pub(crate) use cluster::{Address, MAX_REPLICAS};
pub(crate) use error::ConfigError;
pub(crate) use origin::{ConfigOrigin, Override};
pub(crate) use port::Port;
pub(crate) use postgres_url::{PostgresUrl, SslMode};
pub(crate) use sepal_net::TlsFiles;
pub(crate) use settings::{Config, IO_THREAD_STACK_BYTES, Limits, LogFormat, LogLevel};
pub(crate) use size::parse_size;
pub(crate) use sources::{MAX_IDENTIFIER_BYTES, SourceSettings};
pub(crate) use table::{Mutability, SETTINGS, Setting};
pub(crate) use tls::{ClientAuth, TlsSettings};
pub(crate) use tracker::{ConfigTracker, ReloadPlan};
pub(crate) use users::{DEFAULT_USER, Password, Role, User};
pub(crate) use values::format_rate;
