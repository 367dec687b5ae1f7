//! The precedence of configuration sources, and the handling of invalid settings.

use std::fs;
use std::os::unix::net::UnixStream;

use crate::support::assertions::assert_contains;
use crate::support::client::Client;
use crate::support::files::create_temp_dir;
use crate::support::process::{Process, create_sepal_command, run_expecting_failure};
use crate::support::server::{Server, create_server_command};
use crate::support::wait::wait_until;

#[test]
fn flags_override_the_environment_which_overrides_the_file() {
    let dir = create_temp_dir();
    let config_dir = create_temp_dir();
    let file = config_dir.path().join("sepal.toml");
    fs::write(&file, "bf-initial-size = 11\nbf-expansion-factor = 11\nsnapshot-interval = 11\n").unwrap();
    let mut command =
        create_server_command(dir.path(), &["--config", file.to_str().unwrap(), "--bf-initial-size", "33"]);
    command.env("SEPAL_BF_INITIAL_SIZE", "22").env("SEPAL_BF_EXPANSION_FACTOR", "22");
    let server = Server::spawn(&mut command).wait_until_loaded();
    let mut client = server.connect();
    for (name, value) in
        [("bf-initial-size", "33"), ("bf-expansion-factor", "22"), ("snapshot-interval", "11")]
    {
        assert_eq!(client.call(&format!("CONFIG GET {name}")).get_field(name).to_text(), value);
    }
    client.assert_reply("BF.ADD k a", ":1\r\n");
    client.assert_reply("BF.INFO k CAPACITY", "*1\r\n:33\r\n");
    client.assert_reply("BF.INFO k EXPANSION", "*1\r\n:22\r\n");
}

#[test]
fn an_unknown_or_invalid_setting_fails_startup_and_is_named() {
    let dir = create_temp_dir();
    let config_dir = create_temp_dir();
    let file = config_dir.path().join("sepal.toml");
    for (name, value) in
        [("colour", "red"), ("appendfsync", "sometimes"), ("maxmemory", "plenty"), ("bf-error-rate", "2")]
    {
        assert_contains(
            &run_expecting_failure(&mut create_server_command(dir.path(), &[&format!("--{name}"), value])),
            name,
        );

        fs::write(&file, format!("{name} = \"{value}\"\n")).unwrap();
        assert_contains(
            &run_expecting_failure(create_server_command(dir.path(), &["--config"]).arg(&file)),
            name,
        );

        let variable = format!("SEPAL_{}", name.to_uppercase().replace('-', "_"));
        let message = run_expecting_failure(create_server_command(dir.path(), &[]).env(variable, value));
        assert_contains(&message.to_lowercase().replace('_', "-"), name);
    }
}

#[test]
fn an_unquoted_mode_or_password_fails_startup() {
    let dir = create_temp_dir();
    let config_dir = create_temp_dir();
    let file = config_dir.path().join("sepal.toml");
    for line in ["unixsocketperm = 0o660", "requirepass = false", "requirepass = 0x10"] {
        fs::write(&file, line).unwrap();
        assert_contains(
            &run_expecting_failure(create_server_command(dir.path(), &["--config"]).arg(&file)),
            "in quotes",
        );
    }
}

#[test]
fn a_flag_accepts_a_negative_number_or_a_password_that_begins_with_a_hyphen() {
    let server = Server::start_empty(&["--slowlog-log-slower-than", "-1", "--requirepass", "-secret"]);
    let mut client = server.connect();
    client.assert_ok("AUTH -secret");
    let name = "slowlog-log-slower-than";
    assert_eq!(client.call(&format!("CONFIG GET {name}")).get_field(name).to_text(), "-1");
}

#[test]
fn a_missing_config_file_fails_startup() {
    let dir = create_temp_dir();
    let message = run_expecting_failure(
        create_server_command(dir.path(), &["--config"]).arg(dir.path().join("absent.toml")),
    );
    assert_contains(&message, "absent.toml");
}

#[test]
fn variables_that_kubernetes_injects_are_ignored_but_a_password_never_is() {
    let server = Server::start_empty_with(|dir| {
        let mut command = create_server_command(dir, &[]);
        let service_url = "tcp://127.0.0.1:6379";
        command.envs([
            ("SEPAL_PORT", service_url),
            ("SEPAL_SERVICE_HOST", "127.0.0.1"),
            ("SEPAL_REQUIREPASS", service_url),
        ]);
        command
    });
    server.connect().assert_error("PING", "NOAUTH");
}

#[test]
#[cfg(not(feature = "cluster"))]
fn a_build_without_cluster_support_names_the_required_feature() {
    let dir = create_temp_dir();
    let etcd = ["--etcd", "http://127.0.0.1:1"];
    let mut node =
        create_server_command(dir.path(), &["--advertise", "127.0.0.1:1", "--cluster-port", "auto"]);
    for command in [node.args(etcd), create_sepal_command().args(["cluster", "status"]).args(etcd)] {
        assert_contains(&run_expecting_failure(command), "--features cluster");
    }
}

#[test]
fn port_0_opens_no_tcp_listener() {
    let dir = create_temp_dir();
    let socket_path = dir.path().join("socket");
    let mut command = create_sepal_command();
    command.args(["--port", "0", "--tls-port", "0", "--http-port", "0", "--cluster-port", "0", "--dir"]);
    command.arg(dir.path().join("data"));
    assert_contains(&run_expecting_failure(&mut command), "no client could connect");

    let process = Process::spawn(command.arg("--unixsocket").arg(&socket_path));
    wait_until("the data to load", || process.read_output().contains("ready after"));
    assert_eq!(process.read_output().matches("listening").count(), 1, "{}", process.read_output());
    assert_eq!(
        Client::from_stream(UnixStream::connect(socket_path).unwrap()).get_info_field("tcp_port"),
        "0"
    );
}

#[test]
fn a_cluster_node_does_not_start_with_cluster_port_0() {
    let dir = create_temp_dir();
    let flags = ["--etcd", "http://127.0.0.1:1", "--advertise", "127.0.0.1:1", "--cluster-port", "0"];
    assert_contains(
        &run_expecting_failure(&mut create_server_command(dir.path(), &flags)),
        "'cluster-port' is off",
    );
}

#[test]
fn a_redis_conf_fails_startup_with_instructions() {
    let dir = create_temp_dir();
    let file = dir.path().join("redis.conf");
    fs::write(&file, "# Redis\nport 6379\nrequirepass sesame\nsave 3600 1\n").unwrap();
    let message = run_expecting_failure(create_server_command(dir.path(), &["--config"]).arg(&file));
    for expected in [file.to_str().unwrap(), "settings are TOML", "docs/settings.md"] {
        assert_contains(&message, expected);
    }
    assert!(!message.contains("sesame"), "{message}");
}

#[test]
fn a_directory_with_an_rdb_file_and_no_sepal_data_fails_startup_and_is_not_modified() {
    let dir = create_temp_dir();
    let rdb_path = dir.path().join("dump.rdb");
    fs::write(&rdb_path, "REDIS0012").unwrap();
    let message = run_expecting_failure(&mut create_server_command(dir.path(), &[]));
    assert_contains(&message, "another 'dir'");
    assert_contains(&message, &format!("sepal migrate {}", rdb_path.display()));
    assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 1);
    assert_eq!(fs::read_to_string(&rdb_path).unwrap(), "REDIS0012");
}

#[test]
fn an_rdb_file_beside_sepal_data_is_ignored() {
    let dir = create_temp_dir();
    let server = Server::start(dir.path(), &[]);
    server.connect().assert_reply("BF.ADD k a", ":1\r\n");
    server.kill();
    fs::write(dir.path().join("dump.rdb"), "REDIS0012").unwrap();
    Server::start(dir.path(), &[]).connect().assert_reply("BF.EXISTS k a", ":1\r\n");
}
