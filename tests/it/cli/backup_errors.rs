//! The backups and restores that `sepal backup` and `sepal restore` refuse, and those that fail midway.

use std::fs;
use std::path::Path;

use crate::support::assertions::assert_contains;
use crate::support::backup::{create_backup, run_backup_tool};
use crate::support::files::{copy_files, create_temp_dir, list_files};
use crate::support::proxy::{encode_bulk, start_proxy, start_proxy_with_writes};
use crate::support::server::{Server, start_server_without_log};

/// Starts a server with the marker key `ready`, and with `filter_count` filters of about 1.5 MB.
fn start_source(filter_count: usize) -> Server {
    let source = start_server_without_log();
    let mut client = source.connect();
    for index in 0..filter_count {
        client.call(&format!("BF.INSERT filter-{index} CAPACITY 1200000 ITEMS a"));
    }
    client.assert_ok("SET ready yes");
    source
}

#[test]
fn a_damaged_or_partial_backup_is_refused_before_anything_changes() {
    let source = start_source(0);
    let target = start_server_without_log();
    source.connect().call("BF.ADD f a");
    let [backup, other_backup] = [(); 2].map(|()| create_backup(source.port));
    let assert_refused = |damage_copy: &dyn Fn(&Path)| {
        let copy = create_temp_dir();
        copy_files(backup.path(), copy.path());
        damage_copy(copy.path());
        assert_contains(&run_backup_tool("restore", target.port, copy.path(), 1), "nothing was restored");
    };
    for name in ["manifest", "shard-0000"] {
        let contents = fs::read(backup.path().join(name)).unwrap();
        let assert_contents_refused =
            |contents: &[u8]| assert_refused(&|directory| fs::write(directory.join(name), contents).unwrap());
        assert_refused(&|directory| fs::remove_file(directory.join(name)).unwrap());
        assert_contents_refused(&fs::read(other_backup.path().join(name)).unwrap());
        assert_contents_refused(&[&contents[..], &[0xA5]].concat());
        // The last 32 bytes of a shard's file are its end frame.
        for length in [0, 32, contents.len() - 32, contents.len() - 1] {
            assert_contents_refused(&contents[..length]);
        }
        for offset in (0..contents.len()).step_by(11) {
            let mut damaged_contents = contents.clone();
            damaged_contents[offset] ^= 1 << (offset % 8);
            assert_contents_refused(&damaged_contents);
        }
    }
    target.connect().assert_reply("DBSIZE", ":0\r\n");
}

#[test]
fn existing_keys_are_overwritten_only_with_replace() {
    let source = start_source(2);
    let backup = create_backup(source.port);
    for key in ["filter-1", "ready"] {
        let target = start_server_without_log();
        let mut client = target.connect();
        client.assert_ok(&format!("SET {key} old"));
        let output = run_backup_tool("restore", target.port, backup.path(), 1);
        assert_contains(&output, &format!("such as \"{key}\" in database 0; --replace overwrites them"));
        client.assert_reply("DBSIZE", ":1\r\n");
        run_backup_tool("restore --replace", target.port, backup.path(), 0);
        client.assert_reply("BF.EXISTS filter-1 a", ":1\r\n");
        client.assert_reply("GET ready", "$3\r\nyes\r\n");
    }
}

#[test]
fn a_restore_is_refused_only_if_it_would_not_fit() {
    let source = start_source(20);
    let backup = create_backup(source.port);
    let target = Server::start_empty(&["--maxmemory", "24mb", "--appendonly", "no"]);
    let mut client = target.connect();
    assert_contains(&run_backup_tool("restore", target.port, backup.path(), 1), "left under 'maxmemory'");
    client.assert_reply("DBSIZE", ":0\r\n");

    // The filters that are replaced free their memory one by one, so two sets of them need not fit.
    client.assert_ok("CONFIG SET maxmemory 44mb");
    for _ in 0..2 {
        run_backup_tool("restore --replace", target.port, backup.path(), 0);
        client.assert_reply("DBSIZE", ":21\r\n");
    }
}

#[test]
fn a_restore_that_fails_leaves_only_complete_filters_and_no_marker_key() {
    let source = start_source(6);
    let target = start_server_without_log();
    let backup = create_backup(source.port);
    let mut end_count = 0;
    let port = start_proxy(target.port, move |request| {
        end_count += usize::from(request.ends_with("END RESTORED"));
        (end_count == 4 && request.starts_with("BF.LOADSYNC"))
            .then(|| b"-MISCONF the disk is full\r\n".to_vec())
    });
    assert_contains(&run_backup_tool("restore", port, backup.path(), 1), "is incomplete");
    let mut client = target.connect();
    let keys = client.call("KEYS *").to_array();
    assert!((1..=3).contains(&keys.len()), "{keys:?}");
    for key in keys {
        assert!(key.to_text().starts_with("filter-"));
        client.assert_reply(&format!("BF.EXISTS {} a", key.to_text()), ":1\r\n");
    }
}

#[test]
fn a_key_that_is_created_during_a_restore_is_not_overwritten() {
    let source = start_source(1);
    let backup = create_backup(source.port);
    for key in ["filter-0", "ready"] {
        let target = start_server_without_log();
        let port = start_proxy_with_writes(target.port, "BF.LOADSYNC", 0, &[&format!("SET {key} new")]);
        assert_contains(&run_backup_tool("restore", port, backup.path(), 1), "a client created the key");
        target.connect().assert_reply(&format!("GET {key}"), "$3\r\nnew\r\n");
    }
}

#[test]
fn a_cancelled_stream_is_retried_and_a_failed_backup_leaves_no_file() {
    let source = start_source(1);
    for (failure_count, expected_code, expected_file_count) in [(2, 0, 2), (3, 1, 0)] {
        let mut attempt_count = 0;
        let port = start_proxy(source.port, move |request| {
            attempt_count += usize::from(request == "BACKUP BEGIN");
            (request == "BACKUP NEXT" && attempt_count <= failure_count)
                .then(|| b"-TRYAGAIN behind\r\n".to_vec())
        });
        let directory = create_temp_dir();
        run_backup_tool("backup", port, directory.path(), expected_code);
        assert_eq!(list_files(directory.path()).len(), expected_file_count);
    }
}

#[test]
fn a_backup_that_lacks_some_slots_starts_again() {
    let source = start_source(1);
    let mut attempt_count = 0;
    let port = start_proxy(source.port, move |request| {
        attempt_count += usize::from(request == "BACKUP BEGIN");
        match request {
            "BACKUP BEGIN" if attempt_count == 1 => {
                Some(b"*2\r\n:0\r\n*1\r\n*2\r\n:0\r\n:16382\r\n".to_vec())
            }
            "BACKUP NEXT" if attempt_count == 1 => Some(b"*1\r\n:1\r\n".to_vec()),
            _ => None,
        }
    });
    let directory = create_temp_dir();
    assert_contains(&run_backup_tool("backup", port, directory.path(), 0), "Slots moved");
    assert_contains(
        &run_backup_tool("restore --replace", source.port, directory.path(), 0),
        "Filters restored: 1.",
    );
}

#[test]
fn a_target_that_is_redis_or_an_old_sepal_is_refused() {
    let server = start_source(0);
    let backup = create_backup(server.port);
    for (info, expected) in [("redis_version:8.8.0", "is not Sepal"), ("sepal_version:0.1.0", "needs 0.2.0")]
    {
        let port =
            start_proxy(server.port, move |request| request.starts_with("INFO").then(|| encode_bulk(info)));
        assert_contains(&run_backup_tool("restore --replace", port, backup.path(), 1), expected);
    }
}

#[test]
fn a_backup_never_overwrites_files() {
    let source = start_source(0);
    let backup = create_backup(source.port);
    assert_contains(&run_backup_tool("backup", source.port, backup.path(), 1), "not empty");
    run_backup_tool("restore --replace", source.port, backup.path(), 0);
}

#[test]
fn backup_streams_need_an_admin_and_are_limited() {
    let server = Server::start_with_config("[users.writer]\npassword = \"secret\"\nrole = \"write\"\n");
    let mut writer = server.connect();
    writer.assert_ok("AUTH writer secret");
    writer.assert_error("BACKUP BEGIN", "NOPERM");

    let server = start_server_without_log();
    let [mut first, mut second, mut third] = [(); 3].map(|()| server.connect());
    third.assert_error("BACKUP NEXT", "has not sent BACKUP BEGIN");
    first.call("BACKUP BEGIN").to_array();
    second.call("BACKUP BEGIN").to_array();
    third.assert_error("BACKUP BEGIN", "at most 2 backups");
    first.call("RESET");
    third.call("BACKUP BEGIN").to_array();
}
