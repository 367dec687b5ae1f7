//! The settings of a cluster node.

use super::setting::Mutability::{Reload, Restart, Runtime};
use super::setting::Setting;
use crate::config::cluster::MAX_REPLICAS;
use crate::config::values::{BOOLEANS, format_keyword, format_path, parse_in_range, parse_keyword, set_path};

pub(super) const SETTINGS: &[Setting] = &[
    Setting {
        name: "etcd",
        help: "URLs of etcd's members, separated by commas; empty for a standalone server",
        mutability: Restart,
        get: |config| {
            if config.cluster.etcd.contains('@') { "(redacted)".into() } else { config.cluster.etcd.clone() }
        },
        set: |config, text| {
            config.cluster.etcd = text.into();
            Ok(())
        },
    },
    Setting {
        name: "advertise",
        help: "The host:port at which clients reach this node of a cluster",
        mutability: Restart,
        get: |config| config.cluster.advertise.as_ref().map_or_default(ToString::to_string),
        set: |config, text| {
            config.cluster.advertise = if text.is_empty() { None } else { Some(text.parse()?) };
            Ok(())
        },
    },
    Setting {
        name: "cluster-port",
        help: "Port for other nodes; auto is 10000 above the advertised one, or a free port if that is unavailable",
        mutability: Restart,
        get: |config| config.cluster.port.to_string(),
        set: |config, text| text.parse().map(|port| config.cluster.port = port),
    },
    Setting {
        name: "cluster-announce-bus-port",
        help: "The port at which other nodes reach cluster-port, or auto if it is the same",
        mutability: Restart,
        get: |config| config.cluster.announced_port.to_string(),
        set: |config, text| text.parse().map(|port| config.cluster.announced_port = port),
    },
    Setting {
        name: "min-replicas-to-write",
        help: "Reject writes while fewer replicas than this are in sync",
        mutability: Runtime,
        get: |config| config.cluster.min_replicas_to_write.to_string(),
        set: |config, text| {
            parse_in_range(text, 0..=MAX_REPLICAS.into())
                .map(|count| config.cluster.min_replicas_to_write = count)
        },
    },
    Setting {
        name: "tls-cluster",
        help: "Whether other nodes must use TLS to reach this one: yes or no",
        mutability: Restart,
        get: |config| format_keyword(&config.cluster.tls, BOOLEANS),
        set: |config, text| parse_keyword(text, BOOLEANS).map(|is_enabled| config.cluster.tls = is_enabled),
    },
    Setting {
        name: "sentinel-port",
        help: "Port on which a cluster node answers as a Sentinel; 0 or off disables it, and auto selects a free port",
        mutability: Restart,
        get: |config| config.sentinel.port.to_string(),
        set: |config, text| text.parse().map(|port| config.sentinel.port = port),
    },
    Setting {
        name: "sentinel-announce-port",
        help: "The port at which clients reach sentinel-port, or auto if it is the same",
        mutability: Restart,
        get: |config| config.sentinel.announced_port.to_string(),
        set: |config, text| text.parse().map(|port| config.sentinel.announced_port = port),
    },
    Setting {
        name: "sentinel-auth",
        help: "Whether sentinel-port requires the same passwords as the data port: yes or no",
        mutability: Reload,
        get: |config| format_keyword(&config.sentinel.requires_auth, BOOLEANS),
        set: |config, text| {
            parse_keyword(text, BOOLEANS).map(|is_required| config.sentinel.requires_auth = is_required)
        },
    },
    Setting {
        name: "etcd-ca-cert-file",
        help: "PEM file with the authorities to trust for etcd, instead of the system's",
        mutability: Restart,
        get: |config| format_path(config.cluster.etcd_tls.ca_cert_file.as_deref()),
        set: |config, text| set_path(&mut config.cluster.etcd_tls.ca_cert_file, text),
    },
    Setting {
        name: "etcd-cert-file",
        help: "PEM file with the certificate to present to etcd",
        mutability: Restart,
        get: |config| format_path(config.cluster.etcd_tls.cert_file.as_deref()),
        set: |config, text| set_path(&mut config.cluster.etcd_tls.cert_file, text),
    },
    Setting {
        name: "etcd-key-file",
        help: "PEM file with the private key of etcd-cert-file",
        mutability: Restart,
        get: |config| format_path(config.cluster.etcd_tls.key_file.as_deref()),
        set: |config, text| set_path(&mut config.cluster.etcd_tls.key_file, text),
    },
];
