//! `sepal migrate` from damaged RDB files, from other files, and with filters that cannot be loaded.

use std::os::unix::fs::FileExt;

use crate::support::assertions::assert_contains;
use crate::support::cli::{create_cli_command_for_url, format_url, run_with_input};
use crate::support::files::{create_temp_dir, create_temp_file};
use crate::support::proxy::start_proxy;
use crate::support::rdb::{
    BLOOM_MODULE_ID, build_file_with_small_filters, build_rdb_file, count_keys, encode_bloom_record,
    migrate_bytes, migrate_path, read_rdb_fixture,
};
use crate::support::server::Server;

const VALKEY_MODULE_ID: u64 = 0x6e5a_2899_f96d_ac01;

#[test]
fn a_damaged_file_loads_nothing() {
    let target = Server::start_empty(&[]);
    // The damage is near the end, after more than one batch of valid filters.
    let file = build_file_with_small_filters(1500);
    let checksum_offset = file.len() - 8;
    let overwrite_byte = |offset: usize, byte| [&file[..offset], &[byte], &file[offset + 1..]].concat();
    let compressed = zstd::encode_all(&file[..], 1).unwrap();
    for (damaged_file, expected_error) in [
        (
            overwrite_byte(checksum_offset - 15, 0),
            format!("checksum mismatch at byte offset {checksum_offset}"),
        ),
        (
            overwrite_byte(checksum_offset - 1, 99),
            format!("opcode 99 at byte offset {}", checksum_offset - 1),
        ),
        (file[..checksum_offset].to_vec(), format!("truncated: it ends at byte offset {checksum_offset}")),
        (compressed[..compressed.len() - 4].to_vec(), "read failed at byte offset".into()),
        (
            [&file[..], b"*1\r\n$5\r\nMULTI\r\n"].concat(),
            format!("offset {}, as in an append-only", file.len()),
        ),
    ] {
        migrate_bytes(&target, &damaged_file, "").assert_failure(&expected_error);
        assert_eq!(count_keys(&target), 0, "{expected_error}");
    }
}

#[test]
fn another_kind_of_file_is_rejected_with_the_cause() {
    let target = Server::start_empty(&[]);
    for (file, expected_error) in [
        (&b""[..], "the file is empty"),
        (b"*2\r\n$6\r\nSELECT\r\n$1\r\n0\r\n", "append-only file"),
        (b"file appendonly.aof.1.base.rdb seq 1 type b\n", "or its manifest"),
        (b"VCS\x01\x02\x00\x01", "VCS compression wrapper"),
        (b"PK\x03\x04", "a zip archive"),
        (b"a list of items\n", "not an RDB file"),
        (b"REDIS0099", "RDB version 99"),
    ] {
        migrate_bytes(&target, file, "").assert_failure(expected_error);
    }
    let directory = create_temp_dir();
    migrate_path(&target, directory.path(), "").assert_failure("is a directory");
    migrate_path(&target, &directory.path().join("dump.rdb"), "").assert_failure("No such file");
    let result = migrate_path(&target, "user:sesame@127.0.0.1".as_ref(), "");
    result.assert_failure("not an existing file");
    assert!(!result.stderr.contains("sesame"), "{}", result.stderr);
}

#[test]
fn the_base_of_an_append_only_file_is_loaded_with_a_warning() {
    let target = Server::start_empty(&[]);
    let records = [b"\xfa\x08aof-base\xc0\x01".to_vec(), encode_bloom_record("f", BLOOM_MODULE_ID, 5, 8)];
    migrate_bytes(&target, &build_rdb_file(&records.concat()), "").assert_success("lacks the writes");
    assert_eq!(count_keys(&target), 1);
}

#[test]
fn a_filter_that_cannot_be_loaded_is_named_and_the_rest_are_copied() {
    let target = Server::start_empty(&["--maxmemory", "4mb"]);
    let records = [
        encode_bloom_record("old", BLOOM_MODULE_ID, 1, 8),
        encode_bloom_record("valkey", VALKEY_MODULE_ID, 5, 8),
        encode_bloom_record("large", BLOOM_MODULE_ID, 5, 8 << 20),
        encode_bloom_record(&"k".repeat(2 << 20), BLOOM_MODULE_ID, 5, 8),
        encode_bloom_record("f", BLOOM_MODULE_ID, 5, 8),
    ];
    let stdout = migrate_bytes(&target, &build_rdb_file(&records.concat()), "")
        .assert_failure("Filters copied: 1. Filters left: 4.");
    assert_contains(&stdout, "left \"old\" in database 0: the filter uses the 32-bit hash");
    assert_contains(&stdout, "left \"valkey\" in database 0: its type is Valkey's bloomfltr");
    assert_contains(&stdout, "left \"large\" in database 0: OOM");
    assert_contains(&stdout, "kkk\" in database 0: its key is longer than 1 MiB");
    target.connect().assert_reply("KEYS *", "*1\r\n$1\r\nf\r\n");

    let stdout = migrate_bytes(&target, &read_rdb_fixture("small"), "").assert_failure("Filters copied: 3.");
    assert_eq!(stdout, "left \"high\" in database 16: Sepal has only the databases 0 to 15\n");
}

#[test]
fn a_rejected_filter_of_a_batch_does_not_replace_its_key() {
    let target = Server::start_empty(&["--maxmemory", "4mb"]);
    let mut client = target.connect();
    client.call("BF.ADD f3 old");
    let records =
        [0, 1, 2, 3].map(|index| encode_bloom_record(&format!("f{index}"), BLOOM_MODULE_ID, 5, 1 << 20));
    let stdout = migrate_bytes(&target, &build_rdb_file(&records.concat()), "--replace")
        .assert_failure("Filters left");
    assert_contains(&stdout, "left \"f3\" in database 0: OOM");
    client.assert_reply("BF.MEXISTS f3 old new", "*2\r\n:1\r\n:0\r\n");
    client.assert_reply("BF.EXISTS f0 new", ":1\r\n");
    client.assert_reply("KEYS sepal-*", "*0\r\n");
}

#[test]
fn a_file_that_is_overwritten_after_its_verification_loads_no_damaged_filter() {
    let target = Server::start_empty(&[]);
    let file = create_temp_file(build_rdb_file(&encode_bloom_record("f", BLOOM_MODULE_ID, 5, 4 << 20)));
    let writer = file.reopen().unwrap();
    // This request is sent when the second pass has read only the start of the file.
    let proxy_port = start_proxy(target.port, move |request| {
        if request.starts_with("TYPE") {
            writer.write_all_at(&[0], 3 << 20).unwrap();
        }
        None
    });
    run_with_input(create_cli_command_for_url(&format_url(proxy_port), "migrate ").arg(file.path()), "")
        .assert_failure("the file changed after it was verified");
    assert_eq!(count_keys(&target), 0);
}
