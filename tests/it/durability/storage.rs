//! Data directory locking, snapshots, backups, slow recovery and full disks.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use crate::support::assertions::assert_contains;
use crate::support::client::Client;
use crate::support::files::{create_temp_dir, list_files, measure_disk_usage};
use crate::support::items::generate_items;
use crate::support::process::{capture_output, create_sepal_command, run_expecting_failure};
use crate::support::resp::encode_command;
use crate::support::server::{Server, create_server_command};
use crate::support::wait::wait_until;

fn get_snapshot_count(client: &mut Client) -> usize {
    client.get_info_number("rdb_saves")
}

#[test]
fn a_second_server_on_the_same_directory_is_rejected() {
    let dir = create_temp_dir();
    let server = Server::start(dir.path(), &[]);
    let message = run_expecting_failure(&mut create_server_command(dir.path(), &[]));
    assert_contains(&message, "in use");
    assert_contains(&message, dir.path().to_str().unwrap());
    server.connect().assert_reply("BF.ADD k a", ":1\r\n");
}

/// On NFS, only a lock on a regular file is visible to other hosts.
#[test]
fn the_lock_file_alone_excludes_a_second_process() {
    let dir = create_temp_dir();
    let server = Server::start(dir.path(), &[]);
    let lock_file = File::options().write(true).open(dir.path().join("lock")).unwrap();
    assert!(lock_file.try_lock().is_err(), "the server holds no lock on the file");
    server.stop();

    lock_file.try_lock().unwrap();
    assert_contains(&run_expecting_failure(&mut create_server_command(dir.path(), &[])), "in use");
    assert_contains(&run_expecting_failure(create_sepal_command().arg("verify").arg(dir.path())), "in use");
}

#[test]
fn short_records_that_are_slow_to_replay_trigger_a_snapshot() {
    for command in ["BF.UNIONSTORE result a b", "COPY a result REPLACE", "BF.RESET a"] {
        let server = Server::start_empty(&["--snapshot-interval", "0"]);
        let mut client = server.connect();
        client.assert_ok("BF.RESERVE a 0.01 10000000");
        client.assert_ok("BF.RESERVE b 0.01 10000000");
        let has_snapshot_started = (0..500).any(|_| {
            assert!(!client.call(command).has_error());
            get_snapshot_count(&mut client) > 0 || client.get_info_field("rdb_bgsave_in_progress") == "1"
        });
        assert!(has_snapshot_started, "500 calls of {command} triggered no snapshot");
    }
}

#[test]
fn a_write_waits_only_for_earlier_copy_commands() {
    const COPIER_COUNT: usize = 3;
    let server = Server::start_empty(&["--threads", "1"]);
    let mut client = server.connect();
    client.assert_ok("BF.RESERVE source 0.01 10000000");
    let mut copiers: Vec<_> = (0..COPIER_COUNT).map(|_| server.connect()).collect();
    for (index, copier) in copiers.iter_mut().enumerate() {
        copier.send(&encode_command(&format!("COPY source copy-{index} REPLACE")).repeat(100));
    }
    wait_until("the copying to start", || client.call("EXISTS copy-0").as_integer() == 1);

    let read_copy_count = |client: &mut Client| -> usize {
        let stats = client.receive().to_text();
        stats.split_once("cmdstat_copy:calls=").unwrap().1.split(',').next().unwrap().parse().unwrap()
    };
    client.send(&["INFO commandstats", "BF.ADD source a", "INFO commandstats"].map(encode_command).concat());
    let count_before = read_copy_count(&mut client);
    assert_eq!(client.receive().as_integer(), 1);
    let overtaking_count = read_copy_count(&mut client) - count_before;
    assert!(overtaking_count <= COPIER_COUNT, "the add waited for {overtaking_count} copies");
}

#[test]
fn files_are_owner_only_and_contain_no_plaintext_items() {
    let parent = create_temp_dir();
    let dir = parent.path().join("data");
    let server = Server::start(&dir, &[]);
    let mut client = server.connect();
    client.assert_ok("BF.RESERVE classic 0.01 100 CLASSIC");
    let add_secret_items = |client: &mut Client, numbers: std::ops::Range<usize>| {
        for key in ["plain", "classic"] {
            client.add_items(key, &generate_items("secret", numbers.clone()));
        }
    };
    add_secret_items(&mut client, 0..500);
    client.assert_ok("SAVE");
    add_secret_items(&mut client, 500..1000);
    assert!(!server.read_log().contains("secret"));
    server.stop();

    let get_mode = |path: &Path| path.metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!(get_mode(&dir), 0o700);
    assert_eq!(list_files(&dir).len(), 4);
    for path in list_files(&dir) {
        assert_eq!(get_mode(&path), 0o600, "{}", path.display());
        assert_eq!(memchr::memmem::find(&fs::read(&path).unwrap(), b"secret"), None, "{}", path.display());
    }
}

#[test]
fn snapshots_are_taken_at_the_interval() {
    let dir = create_temp_dir();
    let flags = ["--snapshot-interval", "1", "--appendonly", "no"];
    let server = Server::start(dir.path(), &flags);
    let mut client = server.connect();
    for item in ["a", "b"] {
        let initial_snapshot_count = get_snapshot_count(&mut client);
        client.assert_reply(&format!("BF.ADD k {item}"), ":1\r\n");
        wait_until("a snapshot", || get_snapshot_count(&mut client) > initial_snapshot_count);
    }
    server.kill();
    Server::start(dir.path(), &flags).connect().assert_reply("BF.MEXISTS k a b", "*2\r\n:1\r\n:1\r\n");
}

#[test]
fn disk_usage_stays_bounded_under_continuous_writes() {
    /// Keys are logged, so a long key produces a large log from few commands.
    const KEY_BYTES: usize = 16 << 10;
    const LOGGED_BYTES: usize = 400 << 20;
    const LIMIT_BYTES: u64 = 200 << 20;
    let dir = create_temp_dir();
    let server = Server::start(dir.path(), &[]);
    let mut client = server.connect();
    let key = "k".repeat(KEY_BYTES);
    let members = generate_items("member-", 0..50);
    let mut peak_bytes = 0;
    // Creating and deleting a filter each log its key at least once.
    for round in 0..LOGGED_BYTES / (2 * KEY_BYTES) {
        client.call(&format!("DEL {key}")).as_integer();
        client.add_items(&key, &members);
        if round % 100 == 0 {
            // The log's growth during a snapshot depends on the disk's speed, so wait for the snapshot to
            // finish.
            wait_until("the snapshot to end", || client.get_info_field("rdb_bgsave_in_progress") == "0");
            peak_bytes = peak_bytes.max(measure_disk_usage(dir.path()));
        }
    }
    assert!(peak_bytes < LIMIT_BYTES, "the directory reached {peak_bytes} bytes");
    assert!(get_snapshot_count(&mut client) >= 3);
    server.kill();
    Server::start(dir.path(), &[]).connect().assert_contains_all(&key, &members);
}

#[test]
fn a_copy_of_a_running_servers_snapshot_restores_it() {
    let dir = create_temp_dir();
    let restored = create_temp_dir();
    let members = generate_items("member-", 0..5000);
    let server = Server::start(dir.path(), &[]);
    let mut client = server.connect();
    let item_count = client.add_items("k", &members);
    client.assert_ok("SAVE");
    client.assert_reply("BF.ADD later a", ":1\r\n");
    fs::copy(dir.path().join("snapshot"), restored.path().join("snapshot")).unwrap();

    // The second start verifies that the restored directory persists new writes and the possible-loss mark.
    for expected_reply in [":1\r\n", ":0\r\n"] {
        let server = Server::start(restored.path(), &[]);
        let mut client = server.connect();
        client.assert_contains_all("k", &members);
        assert_eq!(client.get_cardinality("k"), item_count);
        client.assert_reply("EXISTS later", ":0\r\n");
        assert_eq!(client.get_info_field("possible_loss"), "1");
        assert_eq!(client.get_info_field("possible_loss_cause"), "restored-backup");
        client.assert_reply("BF.ADD restored a", expected_reply);
        server.kill();
    }
}

#[test]
fn without_a_log_a_shutdown_keeps_all_data_and_a_crash_reports_a_possible_loss() {
    let dir = create_temp_dir();
    let flags = ["--appendonly", "no"];
    let server = Server::start(dir.path(), &flags);
    server.connect().assert_reply("BF.ADD kept a", ":1\r\n");
    server.stop();

    let server = Server::start(dir.path(), &flags);
    assert_eq!(server.connect().get_info_field("possible_loss"), "0");
    server.connect().assert_reply("BF.ADD lost a", ":1\r\n");
    server.kill();

    let server = Server::start(dir.path(), &flags);
    let mut client = server.connect();
    client.assert_reply("BF.EXISTS kept a", ":1\r\n");
    client.assert_reply("EXISTS lost", ":0\r\n");
    assert_eq!(client.get_info_field("possible_loss"), "1");
    assert_eq!(client.get_info_field("possible_loss_cause"), "no-log");
    assert_contains(&server.read_log(), "may lack adds");
}

#[test]
fn clients_get_a_loading_error_until_recovery_ends() {
    let dir = create_temp_dir();
    let server = Server::start(dir.path(), &[]);
    server.connect().assert_reply("BF.ADD k a", ":1\r\n");
    server.kill();

    // Recovery opens every segment, even an obsolete one, and opening a FIFO blocks until it has a writer.
    let pipe = dir.path().join("log-0000000000");
    capture_output(Command::new("mkfifo").arg(&pipe));
    let server = Server::spawn(&mut create_server_command(dir.path(), &[]));
    let mut client = server.connect();
    for command in ["BF.EXISTS k a", "BF.MEXISTS k a b", "BF.ADD k b", "DBSIZE", "SAVE"] {
        assert!(client.call(command).to_error().starts_with("LOADING "), "{command}");
    }
    assert_eq!(client.get_info_field("loading"), "1");

    let _writer = File::options().read(true).write(true).open(&pipe).unwrap();
    wait_until("the recovery to end", || client.get_info_field("loading") == "0");
    client.assert_reply("BF.MEXISTS k a b", "*2\r\n:1\r\n:0\r\n");
}

struct SmallFilesystem(TempDir);

impl SmallFilesystem {
    fn mount() -> Self {
        let dir = create_temp_dir();
        capture_output(Command::new("mount").args(["-t", "tmpfs", "-o", "size=4m", "tmpfs"]).arg(dir.path()));
        Self(dir)
    }
}

impl Drop for SmallFilesystem {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg(self.0.path()).status();
    }
}

#[test]
#[ignore = "needs root to mount a tmpfs"]
fn a_full_disk_rejects_writes_serves_lookups_and_recovers_automatically() {
    for appendfsync in ["everysec", "always"] {
        let disk = SmallFilesystem::mount();
        let dir = disk.0.path().join("data");
        let padding_file = disk.0.path().join("filler");
        fs::write(&padding_file, vec![1; 3 << 20]).unwrap();
        let server = Server::start(&dir, &["--appendfsync", appendfsync]);
        let mut client = server.connect();

        let mut acknowledged = Vec::new();
        let error = loop {
            assert!(acknowledged.len() < 2_000_000, "more was acknowledged than the disk holds");
            let batch = generate_items("member-", acknowledged.len()..acknowledged.len() + 1000);
            let reply = client.call(&format!("BF.MADD k {}", batch.join(" ")));
            if reply.has_error() {
                break reply.get_last_error();
            }
            acknowledged.extend(batch);
        };
        assert!(error.starts_with("MISCONF "), "{error}");
        assert_contains(&error, "No space left");
        for command in ["BF.ADD k refused", "BF.RESERVE new 0.01 100", "DEL k"] {
            assert!(client.call(command).to_error().starts_with("MISCONF "), "{command}");
        }
        assert_eq!(client.get_info_field("aof_last_write_status"), "err");
        client.assert_contains_all("k", &acknowledged);
        server.connect().assert_contains_all("k", &acknowledged);
        client.assert_error("SAVE", "No space left");

        fs::remove_file(padding_file).unwrap();
        wait_until("the log to recover", || client.get_info_field("aof_last_write_status") == "ok");
        let later_items = generate_items("later-", 0..1000);
        client.add_items("k", &later_items);
        server.kill();
        Server::start(&dir, &[]).connect().assert_contains_all("k", &[acknowledged, later_items].concat());
    }
}
