//! The values of all settings, their defaults, and the values that are derived from them.

use std::net::{IpAddr, Ipv4Addr};
use std::path::PathBuf;
use std::time::Duration;

use super::cluster::ClusterSettings;
use super::error::ConfigError;
use super::port::Port;
use super::sentinel::SentinelSettings;
use super::sources::SourceSettings;
use super::tls::TlsSettings;
use super::users::{DEFAULT_USER, Password, Role, User};
use crate::filter::{Kind, MAX_CLASSIC_TABLES, Options};
use crate::process::{read_address_space_limit, read_usable_memory_bytes};
use crate::resp::RequestLimits;
use crate::storage::Durability;

/// The default `maxmemory`, as a share of usable memory. The rest is for the log, the page cache and other programs.
const DEFAULT_MEMORY_PERCENT: u64 = 75;
/// The highest `maxmemory`, as a share of a limited address space. The allocator never unmaps its arenas, and large
/// layers are mapped in addition to them.
const ADDRESS_SPACE_PERCENT: u64 = 60;
/// The address space for the executable, the stacks of background threads and the log's buffers.
const FIXED_ADDRESS_SPACE_BYTES: u64 = 128 << 20;
/// No filter has this many tables, so this value of `cf-max-expansions` rejects no add.
pub(super) const MAX_CF_MAX_EXPANSIONS: usize = MAX_CLASSIC_TABLES + 1;
/// Large enough for the deepest nesting that the script compiler allows.
pub(crate) const IO_THREAD_STACK_BYTES: usize = 16 << 20;

/// Fields are named after their settings, which the settings table describes.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Config {
    pub bind: Vec<IpAddr>,
    pub port: Port,
    pub tls_port: Port,
    pub tls: TlsSettings,
    pub unixsocket: Option<PathBuf>,
    pub unixsocketperm: u32,
    pub http_port: Port,
    pub cluster: ClusterSettings,
    pub sentinel: SentinelSettings,
    /// 0 selects the default of [`Config::thread_count`].
    pub(super) threads: usize,
    /// 0 selects the default of [`Config::compute_memory_limit`].
    pub(super) maxmemory: u64,
    pub dir: PathBuf,
    pub appendonly: bool,
    pub(super) appendfsync: Durability,
    pub snapshot_interval: u64,
    pub(super) requirepass: Option<Password>,
    pub(super) requirepass_file: Option<PathBuf>,
    pub(super) named_users: Vec<User>,
    pub sources: Vec<SourceSettings>,
    pub protected_mode: bool,
    pub maxclients: u64,
    pub max_mirrors: usize,
    pub mirror_lease_ms: u32,
    pub limits: Limits,
    pub loglevel: LogLevel,
    pub log_format: LogFormat,
    pub slowlog_log_slower_than: i64,
    pub slowlog_max_len: usize,
    pub(super) bf_error_rate: f64,
    pub(super) bf_initial_size: u64,
    pub(super) bf_expansion_factor: u16,
    pub(super) bf_default_kind: Kind,
    pub(super) cf_initial_size: u64,
    pub cf_bucket_size: u8,
    pub(super) cf_max_iterations: u16,
    pub(super) cf_expansion_factor: u16,
    pub cf_max_expansions: usize,
}

/// The resource limits of one connection.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Limits {
    pub request: RequestLimits,
    pub max_transaction_bytes: usize,
    pub max_reply_backlog_bytes: usize,
    pub login_timeout: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum LogFormat {
    Text,
    Json,
}

/// Redis's levels, from the most verbose to the least.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum LogLevel {
    Debug,
    Verbose,
    Notice,
    Warning,
    Nothing,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            bind: vec![Ipv4Addr::LOCALHOST.into()],
            port: Port::Fixed(6379),
            tls_port: Port::Off,
            tls: TlsSettings::default(),
            unixsocket: None,
            unixsocketperm: 0o600,
            http_port: Port::Off,
            cluster: ClusterSettings::default(),
            sentinel: SentinelSettings::default(),
            threads: 0,
            maxmemory: 0,
            dir: "data".into(),
            appendonly: true,
            appendfsync: Durability::Synced,
            snapshot_interval: 300,
            requirepass: None,
            requirepass_file: None,
            named_users: Vec::new(),
            sources: Vec::new(),
            protected_mode: true,
            maxclients: 16_000,
            max_mirrors: 4096,
            mirror_lease_ms: 500,
            limits: Limits {
                request: RequestLimits::default(),
                max_transaction_bytes: 512 << 20,
                max_reply_backlog_bytes: 512 << 20,
                login_timeout: Duration::from_secs(10),
            },
            loglevel: LogLevel::Notice,
            log_format: LogFormat::Text,
            slowlog_log_slower_than: 10_000,
            slowlog_max_len: 128,
            bf_error_rate: 0.01,
            bf_initial_size: 100,
            bf_expansion_factor: 2,
            bf_default_kind: Kind::Plain,
            cf_initial_size: 1024,
            cf_bucket_size: 2,
            cf_max_iterations: 20,
            cf_expansion_factor: 1,
            cf_max_expansions: MAX_CF_MAX_EXPANSIONS,
        }
    }
}

impl Config {
    /// Returns all users who may log in. Without a password or a named user, the default user needs no password.
    pub fn load_users(&self) -> Result<Vec<User>, ConfigError> {
        let password = match (&self.requirepass, &self.requirepass_file) {
            (Some(_), Some(_)) => return Err(ConfigError::ConflictingPasswords),
            (None, Some(path)) => Some(Password::read_file(path).map_err(ConfigError::PasswordFile)?),
            (password, None) => password.clone(),
        };
        let mut users = self.named_users.clone();
        if password.is_some() || users.is_empty() {
            if users.iter().any(|user| user.name == DEFAULT_USER) {
                return Err(ConfigError::DuplicateDefaultUser);
            }
            let passwords = password.into_iter().collect();
            users.push(User { name: DEFAULT_USER.into(), passwords, role: Role::Admin, key_patterns: None });
        }
        Ok(users)
    }

    pub fn durability(&self) -> Durability {
        if self.appendonly { self.appendfsync } else { Durability::SnapshotsOnly }
    }

    /// The options, other than the seed, of a filter that is created without explicit options.
    pub fn default_filter_options(&self) -> Options {
        let options = Options::new(self.bf_initial_size, self.bf_error_rate);
        Options { kind: self.bf_default_kind, expansion: self.bf_expansion_factor, ..options }
    }

    /// The default options, other than the seed, of a cuckoo filter of `kind`, or else of the default kind.
    pub fn default_cuckoo_options(&self, kind: Option<Kind>) -> Options {
        let options = Options {
            bucket_size: self.cf_bucket_size,
            max_iterations: self.cf_max_iterations,
            ..Options::new_cuckoo(self.cf_initial_size)
        };
        if kind.map_or(self.bf_default_kind == Kind::Classic, |kind| kind == Kind::ClassicCuckoo) {
            options.kind(Kind::ClassicCuckoo).expansion(self.cf_expansion_factor)
        } else {
            options
        }
    }

    /// The number of I/O threads, which is one per core by default.
    pub fn thread_count(&self) -> usize {
        if self.threads > 0 {
            self.threads
        } else {
            std::thread::available_parallelism().map_or(1, usize::from)
        }
    }

    /// Returns `maxmemory` or its default in bytes, capped by the process's address space limit.
    pub fn compute_memory_limit(&self) -> Result<u64, ConfigError> {
        let address_space_cap = read_address_space_limit().map_or(u64::MAX, |bytes| {
            let stack_bytes = (self.thread_count() as u64 + 1) * IO_THREAD_STACK_BYTES as u64;
            bytes.saturating_sub(stack_bytes + FIXED_ADDRESS_SPACE_BYTES) / 100 * ADDRESS_SPACE_PERCENT
        });
        if self.maxmemory > 0 {
            return Ok(self.maxmemory.min(address_space_cap));
        }
        let usable_bytes = read_usable_memory_bytes().map_err(ConfigError::UnknownMemorySize)?;
        Ok(address_space_cap.min(usable_bytes / 100 * DEFAULT_MEMORY_PERCENT))
    }
}
