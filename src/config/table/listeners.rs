//! The settings of the ports, the Unix socket and TLS.

use super::setting::Mutability::{Reload, Restart};
use super::setting::Setting;
use crate::config::error::ValueError;
use crate::config::tls::ClientAuth;
use crate::config::values::{
    Keywords, format_keyword, format_path, parse_ip_addresses, parse_keyword, set_path,
};

const CLIENT_AUTH_MODES: &Keywords<Option<ClientAuth>> = &[
    ("auto", None),
    ("yes", Some(ClientAuth::Required)),
    ("no", Some(ClientAuth::Off)),
    ("optional", Some(ClientAuth::Optional)),
    ("true", Some(ClientAuth::Required)),
    ("false", Some(ClientAuth::Off)),
];

pub(super) const SETTINGS: &[Setting] = &[
    Setting {
        name: "bind",
        help: "IP addresses to listen on, separated by spaces or commas",
        mutability: Restart,
        get: |config| config.bind.iter().map(ToString::to_string).collect::<Vec<_>>().join(" "),
        set: |config, text| parse_ip_addresses(text).map(|bind| config.bind = bind),
    },
    Setting {
        name: "port",
        help: "Plain TCP port; 0 or off disables it, and auto selects a free port",
        mutability: Restart,
        get: |config| config.port.to_string(),
        set: |config, text| text.parse().map(|port| config.port = port),
    },
    Setting {
        name: "tls-port",
        help: "TLS port; 0 or off disables it, and auto selects a free port",
        mutability: Restart,
        get: |config| config.tls_port.to_string(),
        set: |config, text| text.parse().map(|port| config.tls_port = port),
    },
    Setting {
        name: "tls-cert-file",
        help: "PEM file with the server's certificate chain",
        mutability: Reload,
        get: |config| format_path(config.tls.files.cert_file.as_deref()),
        set: |config, text| set_path(&mut config.tls.files.cert_file, text),
    },
    Setting {
        name: "tls-key-file",
        help: "PEM file with the server's private key",
        mutability: Reload,
        get: |config| format_path(config.tls.files.key_file.as_deref()),
        set: |config, text| set_path(&mut config.tls.files.key_file, text),
    },
    Setting {
        name: "tls-ca-cert-file",
        help: "PEM file with the authorities that sign clients' certificates",
        mutability: Reload,
        get: |config| format_path(config.tls.files.ca_cert_file.as_deref()),
        set: |config, text| set_path(&mut config.tls.files.ca_cert_file, text),
    },
    Setting {
        name: "tls-auth-clients",
        help: "Whether TLS clients need a certificate: yes, no, optional, or auto for yes if tls-ca-cert-file is set",
        mutability: Reload,
        get: |config| format_keyword(&config.tls.auth_clients, CLIENT_AUTH_MODES),
        set: |config, text| parse_keyword(text, CLIENT_AUTH_MODES).map(|auth| config.tls.auth_clients = auth),
    },
    Setting {
        name: "unixsocket",
        help: "Path of a Unix socket to listen on",
        mutability: Restart,
        get: |config| format_path(config.unixsocket.as_deref()),
        set: |config, text| set_path(&mut config.unixsocket, text),
    },
    Setting {
        name: "unixsocketperm",
        help: "Permissions of the Unix socket, in octal",
        mutability: Restart,
        get: |config| format!("{:o}", config.unixsocketperm),
        set: |config, text| {
            let mode = u32::from_str_radix(text, 8).ok().filter(|&mode| mode <= 0o777);
            mode.map(|mode| config.unixsocketperm = mode).ok_or(ValueError::FileMode)
        },
    },
    Setting {
        name: "http-port",
        help: "Port for metrics, health checks and the status page; 0 or off disables it, and auto selects a free port",
        mutability: Restart,
        get: |config| config.http_port.to_string(),
        set: |config, text| text.parse().map(|port| config.http_port = port),
    },
];
