//! `BF.GUARD` reports an item as absent only if the filter is sealed.

use std::fs;

use sepal::filter::Kind;

use crate::support::assertions::assert_contains;
use crate::support::client::Client;
use crate::support::dumps::{dump_bloom_filter, load_dump};
use crate::support::files::{copy_files, create_temp_dir, list_files};
use crate::support::filters::{ALL_KINDS, FilterKey, call_pipelined, query_items};
use crate::support::items::generate_items;
use crate::support::process::{RunResult, create_sepal_command, run_command};
use crate::support::resp::encode_command;
use crate::support::server::Server;

/// Creates a sealed filter that contains the item `member`.
fn create_sealed_filter(client: &mut Client, name: &str, kind: Kind) -> FilterKey {
    let key = FilterKey::reserve(client, name, kind, 1e-9, 100);
    key.add_items(client, &["member".into()]);
    client.assert_ok(&format!("BF.SEAL {name}"));
    key
}

#[track_caller]
fn assert_sealed(client: &mut Client, name: &str) {
    client.assert_reply(&format!("BF.GUARD {name} member absent"), "*2\r\n:1\r\n:0\r\n");
}

#[track_caller]
fn assert_unsealed(client: &mut Client, name: &str) {
    client.assert_reply(&format!("BF.GUARD {name} member absent"), "*2\r\n:-1\r\n:-1\r\n");
}

#[test]
fn resealing_does_not_abort_a_watch() {
    let server = Server::start_empty(&[]);
    let mut client = server.connect();
    create_sealed_filter(&mut client, "k", Kind::Plain);
    for command in ["WATCH k", "BF.SEAL k", "MULTI"] {
        client.assert_ok(command);
    }
    client.assert_reply("EXEC", "*0\r\n");
}

#[test]
fn a_seal_survives_adds_growth_crashes_and_snapshots_for_every_kind() {
    let dir = create_temp_dir();
    let mut server = Server::start(dir.path(), &[]);
    let members = generate_items("", 0..1000);
    for kind in ALL_KINDS {
        create_sealed_filter(&mut server.connect(), kind.name(), kind)
            .add_items(&mut server.connect(), &members);
    }
    // The first restart replays the log, and the second reads a snapshot.
    for _ in 0..2 {
        server.kill();
        server = Server::start(dir.path(), &[]);
        let mut client = server.connect();
        for kind in ALL_KINDS {
            assert_sealed(&mut client, kind.name());
            assert_eq!(query_items(&mut client, &format!("BF.GUARD {}", kind.name()), &members), [1; 1000]);
            assert_eq!(FilterKey::new(kind.name(), kind).get_stat(&mut client, "sealed"), 1);
        }
        client.assert_ok("SAVE");
    }
}

#[test]
fn an_unsealed_filter_returns_minus_one() {
    let server = Server::start_empty(&[]);
    let mut client = server.connect();
    create_sealed_filter(&mut client, "sealed", Kind::Plain);
    let chunks = dump_bloom_filter(&mut client, "sealed");
    load_dump(&mut client, &FilterKey::new("half-loaded", Kind::Plain), &chunks[..1]);
    load_dump(&mut client, &FilterKey::new("imported", Kind::Plain), &chunks);
    for name in ["reset", "recreated", "expired", "overwritten", "combined", "before"] {
        create_sealed_filter(&mut client, name, Kind::Plain);
    }
    for command in [
        "BF.RESERVE reserved 0.01 100",
        "BF.ADD auto-created member",
        "COPY sealed copied",
        "BF.RESET reset",
        "DEL recreated",
        "BF.ADD recreated other",
        "PEXPIREAT expired 1",
        "BF.ADD unsealed member",
        "RENAME unsealed overwritten",
        "BF.INTERSTORE combined combined sealed",
        "BF.REBUILD rebuilding BEGIN",
        "RENAME before renamed",
    ] {
        assert!(!client.call(command).has_error(), "{command}");
    }
    let names = "missing half-loaded imported reserved auto-created copied reset recreated expired overwritten \
        combined rebuilding before";
    for name in names.split(' ') {
        assert_unsealed(&mut client, name);
    }
    assert_sealed(&mut client, "sealed");
    assert_sealed(&mut client, "renamed");
    client.assert_error("BF.SEAL missing", "not found");
    client.assert_error("BF.SEAL half-loaded", "still being loaded");
}

/// Asserts that the filter `k` stays unsealed across restarts after a possible loss, until `BF.SEAL` is
/// called.
fn assert_unsealed_until_resealed(dir: &std::path::Path, cause: &str) {
    for _ in 0..2 {
        let server = Server::start(dir, &[]);
        assert_eq!(server.connect().get_info_field("possible_loss_cause"), cause);
        assert_unsealed(&mut server.connect(), "k");
        server.kill();
    }
    let server = Server::start(dir, &[]);
    server.connect().assert_ok("BF.SEAL k");
    server.connect().assert_ok("SAVE");
    server.kill();
    assert_sealed(&mut Server::start(dir, &[]).connect(), "k");
}

#[test]
fn a_restored_backup_is_unsealed() {
    let dir = create_temp_dir();
    let snapshot_only = create_temp_dir();
    let running_copy = create_temp_dir();
    let server = Server::start(dir.path(), &[]);
    create_sealed_filter(&mut server.connect(), "k", Kind::Plain);
    server.connect().assert_ok("SAVE");
    fs::copy(dir.path().join("snapshot"), snapshot_only.path().join("snapshot")).unwrap();
    copy_files(dir.path(), running_copy.path());
    assert_unsealed_until_resealed(snapshot_only.path(), "restored-backup");
    assert_unsealed_until_resealed(running_copy.path(), "restored-backup");
}

#[test]
fn an_old_copy_of_a_stopped_directory_is_unsealed_at_any_path() {
    let dir = create_temp_dir();
    let backup = create_temp_dir();
    let server = Server::start(dir.path(), &[]);
    create_sealed_filter(&mut server.connect(), "k", Kind::Plain);
    server.stop();
    copy_files(dir.path(), backup.path());
    let server = Server::start(dir.path(), &[]);
    assert_sealed(&mut server.connect(), "k");
    server.connect().assert_reply("BF.ADD k later", ":1\r\n");
    server.stop();

    copy_files(backup.path(), dir.path());
    assert_unsealed_until_resealed(dir.path(), "restored-backup");
    for path in list_files(dir.path()) {
        fs::remove_file(path).unwrap();
    }
    copy_files(backup.path(), dir.path());
    assert_unsealed_until_resealed(dir.path(), "restored-backup");
    assert_unsealed_until_resealed(backup.path(), "restored-backup");
}

#[test]
fn a_renamed_directory_keeps_its_seals() {
    let parent = create_temp_dir();
    let old_path = parent.path().join("old");
    let new_path = parent.path().join("new");
    let server = Server::start(&old_path, &[]);
    create_sealed_filter(&mut server.connect(), "k", Kind::Plain);
    server.stop();
    fs::rename(old_path, &new_path).unwrap();
    assert_sealed(&mut Server::start(&new_path, &[]).connect(), "k");
}

#[test]
fn unseal_lasts_until_the_next_seal() {
    let dir = create_temp_dir();
    let server = Server::start(dir.path(), &[]);
    create_sealed_filter(&mut server.connect(), "k", Kind::Cuckoo);
    server.connect().assert_error("BF.UNSEAL missing", "not found");
    server.connect().assert_error("BF.UNSEAL k NOW", "syntax error");
    server.connect().assert_ok("BF.UNSEAL k");
    server.kill();

    let server = Server::start(dir.path(), &[]);
    let mut client = server.connect();
    assert_unsealed(&mut client, "k");
    assert_eq!(client.get_info_field("possible_loss"), "0");
    client.assert_ok("BF.SEAL k");
    assert_sealed(&mut client, "k");
}

#[test]
fn a_crash_without_a_log_unseals_filters() {
    let dir = create_temp_dir();
    let server = Server::start(dir.path(), &["--appendonly", "no"]);
    create_sealed_filter(&mut server.connect(), "k", Kind::Plain);
    server.connect().assert_ok("SAVE");
    server.kill();
    assert_unsealed_until_resealed(dir.path(), "no-log");
}

#[test]
fn repairing_a_missing_log_unseals_filters_and_reports_no_replacement() {
    let dir = create_temp_dir();
    let server = Server::start(dir.path(), &[]);
    let mut client = server.connect();
    create_sealed_filter(&mut client, "k", Kind::Plain);
    for command in ["BF.REBUILD k BEGIN", "BF.REBUILD unborn BEGIN", "SAVE", "BF.ADD k later"] {
        assert!(!client.call(command).has_error());
    }
    drop(client);
    server.stop();
    let RunResult { output: report, .. } = run_command(create_sepal_command().arg("verify").arg(dir.path()));
    assert_contains(&report, "Filters: 1.");

    let is_log = |path: &std::path::PathBuf| path.file_name().unwrap().to_str().unwrap().starts_with("log-");
    fs::remove_file(list_files(dir.path()).into_iter().find(is_log).unwrap()).unwrap();
    let RunResult { code, output: report } =
        run_command(create_sepal_command().arg("verify").arg(dir.path()).arg("--repair"));
    let reported_lines: Vec<_> = report.lines().filter(|line| line.contains("in database")).collect();
    assert_eq!((code, reported_lines), (Some(0), vec!["may have lost items: \"k\" in database 0"]));
    assert_unsealed_until_resealed(dir.path(), "repair");
}

#[test]
fn each_pipelined_guard_gets_its_own_array_of_integers_in_both_protocols() {
    let server = Server::start_empty(&[]);
    let mut client = server.connect();
    create_sealed_filter(&mut client, "k", Kind::Plain);
    let queries =
        ["member", "absent", "member absent", "absent member", "member", "member"].map(String::from);
    let present = "*1\r\n:1\r\n";
    let absent = "*1\r\n:0\r\n";
    for _ in 0..2 {
        let replies = call_pipelined(&mut client, "BF.GUARD k", &queries);
        assert_eq!(replies, [present, absent, "*2\r\n:1\r\n:0\r\n", "*2\r\n:0\r\n:1\r\n", present, present]);
        assert_eq!(call_pipelined(&mut client, "BF.GUARD missing", &queries[..2]), ["*1\r\n:-1\r\n"; 2]);

        client
            .send(&["MULTI", "BF.GUARD k member", "BF.GUARD k absent", "EXEC"].map(encode_command).concat());
        assert_eq!([(); 4].map(|()| client.receive_raw())[3], format!("*2\r\n{present}{absent}"));
        client.switch_to_resp3();
    }
}
