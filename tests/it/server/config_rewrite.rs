//! `CONFIG REWRITE`.

use std::fs::{self, OpenOptions, Permissions};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt, symlink};
use std::process::Command;

use crate::support::assertions::assert_contains;
use crate::support::files::{create_temp_dir, list_files};
use crate::support::reload::{ReloadableServer, assert_settings};
use crate::support::resp::encode_command;
use crate::support::server::{Server, create_server_command};
use crate::support::wait::wait_for;

#[test]
fn a_rewrite_changes_only_the_values_from_config_set() {
    let settings = "# Header\n\n# Memory\nMaxMemory   = '1gb'  # per node\n'bf-error-rate' = 0.01\n\n\
                    # Users\n[users.app] # the shop\npassword = 'app-secret'\nrole = 'read'\n# End\n";
    let expected = settings
        .replace("'1gb'", "\"2gb\"")
        .replace("0.01\n", "1e-4\nappendfsync = \"no\"\nmaxclients = 77\n");
    let convert_to_windows = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"));
    for (settings, expected) in
        [(settings.into(), expected.clone()), (convert_to_windows(settings), convert_to_windows(&expected))]
    {
        let flags = ["--requirepass", "flag-secret", "--maxclients", "66"];
        let node =
            ReloadableServer::start_in(create_temp_dir(), &settings, &flags, &[("SEPAL_THREADS", "1")]);
        let mut client = node.server.connect();
        client.assert_ok("AUTH flag-secret");
        client.assert_ok("CONFIG SET maxmemory 2gb bf-error-rate 1e-4 appendfsync no maxclients 77");
        client.assert_ok("CONFIG REWRITE");
        assert_eq!(fs::read_to_string(&node.settings_path).unwrap(), expected);
        assert_contains(&node.server.read_log(), "will override 'maxclients' at the next start");

        let lines = node.send_hangup().unwrap();
        assert!(lines.contains("changes=0") && !lines.contains("WARN '"), "{lines}");
        node.reload(&settings);
        assert_settings(&mut client, &[("appendfsync", "always"), ("bf-error-rate", "0.01")]);
    }
}

#[test]
fn a_rewrite_keeps_a_symbolic_link_the_permissions_and_edits_that_are_not_loaded() {
    let (directory, target_directory) = (create_temp_dir(), create_temp_dir());
    let target_path = target_directory.path().join("target.toml");
    symlink(&target_path, directory.path().join("sepal.toml")).unwrap();
    let node = ReloadableServer::start_in(directory, "maxclients = 10\n", &[], &[]);
    fs::set_permissions(&target_path, Permissions::from_mode(0o640)).unwrap();
    fs::write(&target_path, "maxclients = 20").unwrap();
    let mut client = node.server.connect();
    client.assert_ok("CONFIG SET max-mirrors 5");
    client.assert_ok("CONFIG REWRITE");

    assert!(node.settings_path.is_symlink());
    assert_eq!(fs::read_to_string(&target_path).unwrap(), "maxclients = 20\nmax-mirrors = 5\n");
    assert_eq!(fs::metadata(&target_path).unwrap().permissions().mode() & 0o777, 0o640);
    assert_eq!(list_files(target_directory.path()).len(), 1);
    assert_contains(&node.send_hangup().unwrap(), "changed 'maxclients' from '10' to '20'");
}

#[test]
fn a_rewrite_fails_without_a_valid_file_and_can_be_repeated() {
    // The default settings file is relative to the working directory.
    let server = Server::start_empty_with(|directory| {
        let mut command = create_server_command(directory, &[]);
        command.current_dir(directory);
        command
    });
    server.connect().assert_error("CONFIG REWRITE", "running without a config file");

    let node = ReloadableServer::start("");
    let mut client = node.server.connect();
    client.assert_ok("CONFIG SET maxclients 5");
    let invalid_settings = "requirepass = 'sesame";
    fs::write(&node.settings_path, invalid_settings).unwrap();
    let error = client.call("CONFIG REWRITE").to_error();
    assert!(error.contains("line 1") && !error.contains("sesame"), "{error}");
    assert_eq!(fs::read_to_string(&node.settings_path).unwrap(), invalid_settings);
    fs::remove_file(&node.settings_path).unwrap();
    client.assert_error("CONFIG REWRITE", "cannot read sepal.toml");

    fs::write(&node.settings_path, "").unwrap();
    client.assert_ok("CONFIG REWRITE");
    assert_eq!(fs::read_to_string(&node.settings_path).unwrap(), "maxclients = 5\n");
}

#[test]
fn config_set_during_a_slow_rewrite_blocks_only_its_own_client() {
    let node = ReloadableServer::start("threads = 1\n");
    let [mut rewriter, mut setter, mut reader] = [(); 3].map(|()| node.server.connect());
    setter.assert_ok("CONFIG SET maxclients 55");
    fs::remove_file(&node.settings_path).unwrap();
    assert!(Command::new("mkfifo").arg(&node.settings_path).status().unwrap().success());
    rewriter.send(&encode_command("CONFIG REWRITE"));
    // This succeeds once the server has opened the pipe, whose read then blocks until `pipe` is dropped.
    let pipe = wait_for("the rewrite to open the settings file", || {
        OpenOptions::new().write(true).custom_flags(nix::libc::O_NONBLOCK).open(&node.settings_path).ok()
    });

    setter.send(&["PING", "CONFIG SET maxclients 66"].map(encode_command).concat());
    assert_eq!(setter.receive_raw(), "+PONG\r\n");
    assert_settings(&mut reader, &[("maxclients", "55")]);
    drop(pipe);
    assert_eq!(setter.receive_raw(), "+OK\r\n");
    assert_settings(&mut reader, &[("maxclients", "66")]);
}
