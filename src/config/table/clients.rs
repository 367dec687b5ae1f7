//! The settings of clients' access and limits.

use std::time::Duration;

use super::setting::Mutability::{Reload, Runtime};
use super::setting::Setting;
use crate::config::users::Password;
use crate::config::values::{
    BOOLEANS, format_keyword, format_path, parse_in_range, parse_keyword, parse_size_in_range, set_path,
};
use crate::resp::{MAX_ARGUMENTS, MAX_REQUEST_BYTES};

const MAX_LOGIN_TIMEOUT_SECONDS: u64 = 3600;
/// Lower limits would reject the commands that clients send when they connect.
const MIN_LIMIT_BYTES: usize = 64 << 10;
/// With a lower limit, one chunk of a dump could disconnect a client that reads promptly.
const MIN_REPLY_BACKLOG_BYTES: usize = 2 << 20;
const MIN_ARGUMENTS: usize = 16;
/// A `MULTI` queue has 32-bit offsets, and stores the request that exceeds the limit before rejecting it.
const MAX_TRANSACTION_BYTES: usize = 2 << 30;

pub(super) const SETTINGS: &[Setting] = &[
    Setting {
        name: "requirepass",
        help: "Password of the default user; empty means none",
        mutability: Reload,
        get: |config| if config.requirepass.is_some() { "(redacted)" } else { "" }.into(),
        set: |config, text| {
            config.requirepass = Password::new(text.as_bytes());
            Ok(())
        },
    },
    Setting {
        name: "requirepass-file",
        help: "File that holds the password of the default user",
        mutability: Reload,
        get: |config| format_path(config.requirepass_file.as_deref()),
        set: |config, text| set_path(&mut config.requirepass_file, text),
    },
    Setting {
        name: "protected-mode",
        help: "Reject clients on other hosts while no password is set: yes or no",
        mutability: Reload,
        get: |config| format_keyword(&config.protected_mode, BOOLEANS),
        set: |config, text| {
            parse_keyword(text, BOOLEANS).map(|is_enabled| config.protected_mode = is_enabled)
        },
    },
    Setting {
        name: "maxclients",
        help: "Maximum number of concurrent connections",
        mutability: Runtime,
        get: |config| config.maxclients.to_string(),
        set: |config, text| parse_in_range(text, 1..=u32::MAX.into()).map(|count| config.maxclients = count),
    },
    Setting {
        name: "max-mirrors",
        help: "Maximum number of connected mirrors; 0 refuses them all",
        mutability: Runtime,
        get: |config| config.max_mirrors.to_string(),
        set: |config, text| parse_in_range(text, 0..=65_536).map(|count| config.max_mirrors = count),
    },
    Setting {
        name: "mirror-lease-ms",
        help: "Milliseconds for which a mirror that has stopped responding can delay its key's writers",
        mutability: Runtime,
        get: |config| config.mirror_lease_ms.to_string(),
        set: |config, text| parse_in_range(text, 50..=10_000).map(|millis| config.mirror_lease_ms = millis),
    },
    Setting {
        name: "max-request-size",
        help: "Maximum bytes in one request",
        mutability: Runtime,
        get: |config| config.limits.request.max_bytes.to_string(),
        set: |config, text| {
            parse_size_in_range(text, MIN_LIMIT_BYTES..=MAX_REQUEST_BYTES)
                .map(|bytes| config.limits.request.max_bytes = bytes)
        },
    },
    Setting {
        name: "max-request-arguments",
        help: "Maximum arguments in one request",
        mutability: Runtime,
        get: |config| config.limits.request.max_arguments.to_string(),
        set: |config, text| {
            parse_in_range(text, MIN_ARGUMENTS..=MAX_ARGUMENTS)
                .map(|count| config.limits.request.max_arguments = count)
        },
    },
    Setting {
        name: "max-transaction-size",
        help: "Maximum bytes queued between MULTI and EXEC, or logged by one script",
        mutability: Runtime,
        get: |config| config.limits.max_transaction_bytes.to_string(),
        set: |config, text| {
            parse_size_in_range(text, MIN_LIMIT_BYTES..=MAX_TRANSACTION_BYTES)
                .map(|bytes| config.limits.max_transaction_bytes = bytes)
        },
    },
    Setting {
        name: "max-reply-backlog",
        help: "Maximum bytes of replies that a client may leave unread",
        mutability: Runtime,
        get: |config| config.limits.max_reply_backlog_bytes.to_string(),
        set: |config, text| {
            parse_size_in_range(text, MIN_REPLY_BACKLOG_BYTES..=usize::MAX)
                .map(|bytes| config.limits.max_reply_backlog_bytes = bytes)
        },
    },
    Setting {
        name: "login-timeout",
        help: "Seconds that a client has for its TLS handshake, and then to log in",
        mutability: Runtime,
        get: |config| config.limits.login_timeout.as_secs().to_string(),
        set: |config, text| {
            parse_in_range(text, 1..=MAX_LOGIN_TIMEOUT_SECONDS)
                .map(|seconds| config.limits.login_timeout = Duration::from_secs(seconds))
        },
    },
];
