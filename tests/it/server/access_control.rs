//! Passwords, roles, key patterns and protected mode.

use std::fs;
use std::process::Command;

use crate::support::assertions::assert_contains;
use crate::support::auth::{USERS_CONFIG, log_in};
use crate::support::files::create_temp_dir;
use crate::support::process::{capture_output, run_expecting_failure, wrap_in_shell};
use crate::support::resp::{Reply, encode_arguments, encode_command};
use crate::support::scripts::eval_script;
use crate::support::server::{Server, create_server_command};

fn to_sorted_strings(keys: &Reply) -> Vec<String> {
    let mut keys: Vec<_> = keys.to_array().iter().map(Reply::to_text).collect();
    keys.sort();
    keys
}

#[test]
fn commands_require_authentication() {
    let server = Server::start_with_password("sesame");
    let mut client = server.connect();
    for command in ["PING", "BF.ADD f a", "EVAL return 0", "MULTI", "INFO", "SHUTDOWN", "HELLO 3"] {
        client.assert_error(command, "NOAUTH");
    }
    for command in ["AUTH sesam", "AUTH nobody sesame", "HELLO 3 AUTH default wrong"] {
        client.assert_error(command, "WRONGPASS");
        client.assert_error("DBSIZE", "NOAUTH");
    }
    for login in ["AUTH sesame", "AUTH default sesame", "HELLO 2 AUTH default sesame SETNAME me"] {
        assert!(!client.call(login).has_error());
        client.assert_reply("DBSIZE", ":0\r\n");
        assert_ne!(client.call("CONFIG GET *").get_field("requirepass").to_text(), "sesame");
        client.assert_reply("RESET", "+RESET\r\n");
        client.assert_error("DBSIZE", "NOAUTH");
    }
}

#[test]
fn an_http_request_runs_no_command() {
    let server = Server::start_empty(&[]);
    for request_head in ["POST / HTTP/1.1", "PUT / HTTP/1.1\r\nHost: localhost"] {
        let mut client = server.connect();
        client.send(format!("{request_head}\r\n\r\nBF.ADD f a\r\n").as_bytes());
        while client.try_receive().is_some() {}
    }
    server.connect().assert_reply("DBSIZE", ":0\r\n");
}

#[test]
fn named_users_disable_the_default_user() {
    let server = Server::start_with_config(USERS_CONFIG);
    let mut client = server.connect();
    client.assert_error("PING", "NOAUTH");
    for login in ["AUTH boss-secret", "AUTH default anything", "AUTH boss shop-secret"] {
        client.assert_error(login, "WRONGPASS");
    }
    assert!(client.call_bytes(&[b"AUTH", b"boss", b""]).has_error());
    assert!(!client.call("HELLO 2 AUTH shop shop-secret").has_error());
    assert_eq!(client.call("ACL WHOAMI").to_text(), "shop");

    let mut admin = log_in(&server, "boss");
    assert_eq!(admin.get_info_field("acl_access_denied_auth"), "4");
    admin.assert_reply("CLIENT KILL USER shop", ":1\r\n");
    client.assert_closed();
}

#[test]
fn each_role_includes_the_permissions_of_lower_roles() {
    let server = Server::start_with_config(USERS_CONFIG);
    let reads = ["BF.EXISTS shared a", "SCAN 0", "INFO", "TTL shared", "EVAL return 0"];
    let writes = ["BF.ADD shared a", "EXPIRE shared 100", "BF.RESET shared", "DEL shared"];
    let admin_commands = [
        "FLUSHDB",
        "CONFIG GET *",
        "CONFIG SET maxclients 9",
        "SAVE",
        "CLIENT LIST",
        "SLOWLOG GET",
        "SCRIPT FLUSH",
    ];
    for (role_level, user) in ["viewer", "shop", "boss"].into_iter().enumerate() {
        let mut client = log_in(&server, user);
        for (required_level, commands) in [&reads[..], &writes, &admin_commands].into_iter().enumerate() {
            for command in commands {
                if role_level >= required_level {
                    assert!(!client.call(command).has_error(), "{user}: {command}");
                } else {
                    client.assert_error(command, "NOPERM");
                }
            }
        }
    }
    log_in(&server, "shop").assert_error("SHUTDOWN", "needs the admin role");
}

#[test]
fn the_read_role_is_denied_every_write_command() {
    let server = Server::start_with_config(USERS_CONFIG);
    let mut viewer = log_in(&server, "viewer");
    let commands = viewer.call("COMMAND").to_array();
    let writes = commands
        .iter()
        .map(Reply::to_array)
        .filter(|command_info| to_sorted_strings(&command_info[2]).contains(&"write".into()));
    let mut checked_count = 0;
    for command_info in writes {
        let name = command_info[0].to_text();
        let mut errors = (0..8)
            .map(|argument_count| viewer.call(&format!("{name}{}", " 1".repeat(argument_count))).to_error());
        assert_contains(&errors.find(|error| !error.contains("wrong number")).unwrap(), "NOPERM");
        checked_count += 1;
    }
    assert!(checked_count > 10);
}

#[test]
fn key_patterns_restrict_commands_and_key_listings() {
    let server = Server::start_with_config(USERS_CONFIG);
    let mut admin = log_in(&server, "boss");
    let mut shop = log_in(&server, "shop");
    for key in ["shop:a", "shared", "shared2", "payroll"] {
        admin.assert_reply(&format!("BF.ADD {key} item"), ":1\r\n");
    }
    for command in [
        "BF.EXISTS payroll item",
        "BF.ADD shared2 item",
        "DEL shop:a payroll",
        "RENAME shop:a payroll",
        "COPY payroll shop:b",
        "MEMORY USAGE payroll",
        "BF.SCANDUMP payroll 0",
        "WATCH payroll",
    ] {
        shop.assert_error(command, "NOPERM");
    }
    // Pipelined lookups are coalesced, but the key of each request must still be checked.
    shop.send(
        &["shop:a", "payroll", "payroll", "shop:a"]
            .map(|key| encode_arguments(&["BF.EXISTS", key, "item"]))
            .concat(),
    );
    assert_eq!([(); 4].map(|()| shop.receive().has_error()), [false, true, true, false]);

    assert_eq!(to_sorted_strings(&shop.call("KEYS *")), ["shared", "shop:a"]);
    assert_eq!(to_sorted_strings(&shop.call("SCAN 0 COUNT 100000").to_array()[1]), ["shared", "shop:a"]);
    assert_eq!(
        to_sorted_strings(&eval_script(&mut shop, "return redis.call('KEYS', '*')")),
        ["shared", "shop:a"]
    );
    assert_eq!(to_sorted_strings(&admin.call("KEYS *")).len(), 4);
}

#[test]
fn permissions_apply_inside_transactions_and_scripts() {
    let server = Server::start_with_config(USERS_CONFIG);
    let mut shop = log_in(&server, "shop");
    let mut viewer = log_in(&server, "viewer");
    shop.assert_ok("MULTI");
    shop.assert_reply("BF.ADD shop:a item", "+QUEUED\r\n");
    shop.assert_error("BF.ADD payroll item", "NOPERM");
    shop.assert_error("EXEC", "EXECABORT");

    // After an `AUTH` inside a transaction, the remaining commands run with the new user's permissions.
    shop.send(
        &["MULTI", "AUTH viewer viewer-secret", "BF.ADD shop:a item", "EXEC"].map(encode_command).concat(),
    );
    assert_contains(&[(); 4].map(|()| shop.receive())[3].get_last_error(), "NOPERM");
    shop.assert_ok("AUTH shop shop-secret");

    for call in ["'BF.ADD', 'payroll', 'item'", "'FLUSHALL'"] {
        assert_contains(&eval_script(&mut shop, &format!("return redis.call({call})")).to_error(), "NOPERM");
    }
    let add_script = "return redis.call('BF.ADD', 'shop:a', 'item')";
    assert_contains(&eval_script(&mut viewer, add_script).to_error(), "NOPERM");
    viewer.assert_reply("DBSIZE", ":0\r\n");
    assert_eq!(eval_script(&mut shop, add_script).as_integer(), 1);
}

#[test]
fn passwords_are_read_from_files_and_never_disclosed() {
    let secrets_dir = create_temp_dir();
    let default = secrets_dir.path().join("default");
    let shop = secrets_dir.path().join("shop");
    fs::write(&default, "sesame one\n").unwrap();
    fs::write(&shop, "sesame-two\r\n").unwrap();
    let server = Server::start_with_config(&format!(
        "requirepass-file = '{}'\nslowlog-log-slower-than = 0\n[users.shop]\nrole = 'write'\npassword-file = '{}'",
        default.display(),
        shop.display()
    ));
    let mut client = server.connect();
    client.assert_error("AUTH sesame", "WRONGPASS");
    client.assert_ok("AUTH shop sesame-two");
    assert_eq!(client.call_bytes(&[b"AUTH", b"sesame one"]).to_text(), "OK");
    client.assert_error("CONFIG SET requirepass sesame-three", "immutable");
    for command in ["CONFIG GET *", "SLOWLOG GET -1", "INFO ALL", "CLIENT LIST"] {
        client.send(&encode_command(command));
        assert!(!client.receive_raw().contains("sesame"), "{command}");
    }
    assert!(!server.read_log().contains("sesame"));
}

#[test]
fn an_invalid_access_configuration_fails_startup() {
    let dir = create_temp_dir();
    let other_dir = create_temp_dir();
    let file = other_dir.path().join("sepal.toml");
    let empty_file = other_dir.path().join("empty");
    fs::write(&empty_file, "\n").unwrap();
    for (settings, expected_error) in [
        (&*format!("requirepass-file = '{}'", empty_file.display()), "is empty"),
        ("requirepass = 'sesame'\nrequirepass-file = 'file'", "not both"),
        ("users.a = { role = 'read' }", "'password'"),
        ("users.a = { role = 'read', password = '' }", "'password'"),
        ("users.a = { role = 'root', password = 'sesame' }", "'role'"),
        ("users.a = { role = 'read', password = 'sesame', key = ['a'] }", "unknown field 'key'"),
        ("users.a = { role = 'admin', password = 'sesame', keys = ['a'] }", "cannot confine"),
        ("requirepass = 'sesame'\nusers.default = { role = 'read', password = 'sesame' }", "both"),
    ] {
        fs::write(&file, settings).unwrap();
        let message = run_expecting_failure(create_server_command(dir.path(), &["--config"]).arg(&file));
        assert_contains(&message, expected_error);
        assert!(!message.contains("sesame"), "{message}");
    }
}

#[test]
fn config_set_cannot_change_paths_or_protected_mode() {
    let server = Server::start_empty(&[]);
    let other_dir = create_temp_dir();
    let mut client = server.connect();
    for name in ["dir", "unixsocket", "requirepass-file", "tls-key-file", "config"] {
        assert!(client.call(&format!("CONFIG SET {name} {}", other_dir.path().display())).has_error());
    }
    client.assert_error("CONFIG SET protected-mode no", "immutable");
}

#[test]
#[ignore = "needs redis-cli, curl, and root for a network namespace"]
fn protected_mode_rejects_remote_clients_until_a_password_is_set() {
    // This address simulates a remote host. It exists only in the test's isolated network namespace.
    const ADDRESS: &str = "192.0.2.1";
    let query_endpoints = |flags: &[&str]| {
        let server = Server::start_empty_with(|dir| {
            let mut command = create_server_command(
                dir,
                &["--bind", &format!("127.0.0.1,{ADDRESS}"), "--http-port", "auto"],
            );
            let mut shell = Command::new("unshare");
            shell.args(["--net", "sh"]);
            wrap_in_shell(
                shell,
                &format!("ip link set lo up; ip address add {ADDRESS}/32 dev lo"),
                command.args(flags),
            )
        });
        let port = server.port;
        let http_port = server.get_port("HTTP");
        [
            format!("redis-cli -h 127.0.0.1 -p {port} PING"),
            format!("redis-cli -h {ADDRESS} -p {port} PING"),
            format!("curl -s --noproxy * {ADDRESS}:{http_port}/metrics"),
            format!("curl -s --noproxy * {ADDRESS}:{http_port}/readyz"),
        ]
        .map(|line| {
            capture_output(
                Command::new("nsenter")
                    .args(["--net", "--target", &server.pid().to_string()])
                    .args(line.split(' ')),
            )
        })
    };
    for (flags, expected) in [
        (&[][..], ["PONG", "Set 'requirepass'", "Set 'requirepass'", "ready"]),
        (&["--requirepass", "sesame"], ["NOAUTH", "NOAUTH", "password are required", "ready"]),
        (&["--protected-mode", "no"], ["PONG", "PONG", "sepal_ready 1", "ready"]),
    ] {
        for (response, expected) in query_endpoints(flags).iter().zip(expected) {
            assert_contains(response, expected);
        }
    }
}
