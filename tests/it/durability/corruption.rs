//! Corrupted data directories: startup failures, `sepal verify` and `--repair`.

use std::fs;
use std::path::Path;

use tempfile::TempDir;

use crate::support::assertions::assert_contains;
use crate::support::data_directory::{
    LOG_PADDING_BYTE, edit_file, find_last_file, flip_middle_bit, run_verify,
};
use crate::support::files::{copy_files, create_temp_dir, list_files};
use crate::support::items::generate_items;
use crate::support::process::run_expecting_failure;
use crate::support::server::{Server, create_server_command};
use crate::support::wait::wait_for;

fn generate_members() -> Vec<String> {
    generate_items("member-", 0..2000)
}

/// Returns the directory of a stopped server, with the filter `saved` in the snapshot and `logged` in the
/// log.
fn create_stopped_directory() -> TempDir {
    let dir = create_temp_dir();
    let server = Server::start(dir.path(), &[]);
    let mut client = server.connect();
    client.add_items("saved", &generate_members());
    client.assert_ok("SAVE");
    for batch in generate_members().chunks(100) {
        client.add_items("logged", batch);
    }
    drop(client);
    server.stop();
    dir
}

fn read_all_files(dir: &Path) -> Vec<Vec<u8>> {
    list_files(dir).iter().map(|path| fs::read(path).unwrap()).collect()
}

#[test]
fn corruption_fails_startup_reports_the_file_and_offset_and_modifies_nothing() {
    let corruptions: [fn(&Path); 3] = [
        flip_middle_bit,
        |path| edit_file(path, |bytes| bytes.truncate(bytes.len() / 2)),
        |path| fs::remove_file(path).unwrap(),
    ];
    for prefix in ["snapshot", "log-", "manifest"] {
        for corrupt in corruptions {
            let dir = create_stopped_directory();
            let path = find_last_file(dir.path(), prefix);
            corrupt(&path);
            let corrupted_contents = read_all_files(dir.path());

            let message = run_expecting_failure(&mut create_server_command(dir.path(), &[]));
            for expected in [path.to_str().unwrap(), "offset", "--repair"] {
                assert_contains(&message, expected);
            }
            assert_contains(&run_verify(dir.path(), &[], 1), prefix);
            assert!(read_all_files(dir.path()) == corrupted_contents, "a file was changed");
        }
    }
}

#[test]
fn corruption_in_a_copy_of_a_crashed_directory_is_not_treated_as_a_torn_tail() {
    for flags in [&[][..], &["--appendfsync", "everysec"], &["--appendfsync", "no"]] {
        let dir = create_temp_dir();
        let copy = create_temp_dir();
        let server = Server::start(dir.path(), flags);
        server.connect().add_items("k", &generate_members());
        server.kill();
        copy_files(dir.path(), copy.path());
        flip_middle_bit(&find_last_file(copy.path(), "log-"));
        assert_contains(
            &run_expecting_failure(&mut create_server_command(copy.path(), flags)),
            "is damaged at offset",
        );
    }
}

#[test]
fn a_copy_that_read_log_padding_before_it_was_overwritten_opens_unsealed() {
    let dir = create_temp_dir();
    let copy = create_temp_dir();
    let server = Server::start(dir.path(), &[]);
    let mut client = server.connect();
    let log_path = find_last_file(dir.path(), "log-");
    let mut item_count = 0;
    let mut add_item = || {
        client.add_items("k", &generate_items("", item_count..item_count + 1));
        item_count += 1;
    };
    let early_bytes = wait_for("the log to end in padding", || {
        add_item();
        Some(fs::read(&log_path).unwrap()).filter(|bytes| bytes.ends_with(&[LOG_PADDING_BYTE; 100]))
    });
    for _ in 0..100 {
        add_item();
    }
    copy_files(dir.path(), copy.path());
    edit_file(&find_last_file(copy.path(), "log-"), |bytes| {
        bytes[..early_bytes.len()].copy_from_slice(&early_bytes);
    });

    let server = Server::start(copy.path(), &[]);
    server.connect().assert_reply("BF.EXISTS k 0", ":1\r\n");
    assert_eq!(server.connect().get_info_field("possible_loss_cause"), "restored-backup");
}

#[test]
fn verify_and_repair_do_not_modify_an_intact_directory() {
    let dir = create_stopped_directory();
    let original_contents = read_all_files(dir.path());
    run_verify(dir.path(), &[], 0);
    run_verify(dir.path(), &["--repair"], 0);
    assert!(read_all_files(dir.path()) == original_contents, "a file was changed");
}

#[test]
fn repair_keeps_intact_data_and_reports_affected_filters() {
    let dir = create_stopped_directory();
    let log = find_last_file(dir.path(), "log-");
    flip_middle_bit(&log);
    let corrupted_contents = fs::read(&log).unwrap();

    assert_contains(&run_verify(dir.path(), &["--repair"], 0), "logged");
    assert!(read_all_files(dir.path()).contains(&corrupted_contents), "the corrupted file was not kept");
    run_verify(dir.path(), &[], 0);

    let server = Server::start(dir.path(), &[]);
    let mut client = server.connect();
    client.assert_contains_all("saved", &generate_members());
    client.assert_contains_all("logged", &generate_members()[..500]);
    assert_eq!(client.get_info_field("possible_loss_cause"), "repair");
}

#[test]
fn a_torn_tail_is_truncated_and_logged() {
    let dir = create_stopped_directory();
    Server::start(dir.path(), &[]).kill();
    edit_file(&find_last_file(dir.path(), "log-"), |bytes| bytes.extend(b"half a frame"));
    run_verify(dir.path(), &[], 0);

    let server = Server::start(dir.path(), &[]);
    assert_contains(&server.read_log(), "torn tail");
    server.connect().assert_contains_all("logged", &generate_members());
}

#[test]
fn a_manifest_with_a_huge_segment_range_is_reported_as_one_gap() {
    let dir = create_stopped_directory();
    edit_file(&dir.path().join("manifest"), |bytes| {
        bytes[20..28].copy_from_slice(&u64::MAX.to_le_bytes());
        let checksum = crc32fast::hash(&bytes[..28]);
        bytes[28..32].copy_from_slice(&checksum.to_le_bytes());
    });
    assert_eq!(run_verify(dir.path(), &[], 1).matches("the file is missing").count(), 1);
}
