//! `sepal migrate` from valid RDB files.

use std::io::Write;

use crate::support::assertions::assert_contains;
use crate::support::cli::{create_cli_command, run_with_input};
use crate::support::files::{get_test_path, list_files};
use crate::support::rdb::{
    Recording, build_file_with_small_filters, count_keys, migrate_bytes, read_rdb_fixture,
};
use crate::support::server::Server;

#[test]
fn every_recorded_file_gives_the_answers_of_its_server() {
    let target = Server::start_empty(&[]);
    let mut paths = list_files(&get_test_path("data/rdb"));
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "json"));
    assert_eq!(paths.len(), 8);
    for path in paths {
        let name = path.file_stem().unwrap().to_str().unwrap();
        let recording = Recording::load(name);
        let result = migrate_bytes(&target, &read_rdb_fixture(name), "");
        let stdout = result.assert_success(&format!(
            "Filters copied: {}. Filters left: 0. Other keys left: {}.",
            recording.filters.len(),
            recording.other_key_count
        ));
        assert_eq!(stdout, "", "{name}");
        assert_eq!(result.stderr.contains("Warning: the checksum"), name.ends_with("no-checksum"), "{name}");
        assert_eq!(result.stderr.contains("Filters that had expired: 1."), name == "redis-8.8", "{name}");
        recording.assert_matches(&target);
        target.connect().assert_ok("FLUSHALL");
    }
}

#[test]
fn a_compressed_or_piped_file_gives_the_same_result() {
    let target = Server::start_empty(&[]);
    let recording = Recording::load("redis-8.8");
    let file = read_rdb_fixture("redis-8.8");
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(&file).unwrap();
    let mut bzip2 = bzip2::write::BzEncoder::new(Vec::new(), bzip2::Compression::fast());
    bzip2.write_all(&file).unwrap();
    let with_end_marker = [&file[..], &b"0123456789abcdef0123".repeat(2)].concat();
    for variant in [gzip.finish().unwrap(), bzip2.finish().unwrap(), with_end_marker] {
        migrate_bytes(&target, &variant, "").assert_success("Filters copied: 12.");
        recording.assert_matches(&target);
        target.connect().assert_ok("FLUSHALL");
    }
    run_with_input(&mut create_cli_command(&target, "migrate -"), zstd::encode_all(&file[..], 1).unwrap())
        .assert_success("Filters copied: 12.");
    recording.assert_matches(&target);
}

#[test]
fn existing_keys_are_overwritten_only_with_replace() {
    let target = Server::start_empty(&[]);
    let mut client = target.connect();
    let file = read_rdb_fixture("redis-8.8");
    // The first filter is loaded in a batch, and the second is streamed.
    let keys = ["sparse", "multi-chunk"];
    for key in keys {
        client.call(&format!("BF.INSERT {key} EX 5000 ITEMS old"));
    }
    let stdout = migrate_bytes(&target, &file, "").assert_failure("Filters copied: 10. Filters left: 2.");
    for key in keys {
        assert_contains(&stdout, &format!("left \"{key}\" in database 0: the target has this key"));
        client.assert_reply(&format!("BF.MEXISTS {key} old member-0"), "*2\r\n:1\r\n:0\r\n");
    }
    migrate_bytes(&target, &file, "--replace").assert_success("Filters copied: 12.");
    Recording::load("redis-8.8").assert_matches(&target);
}

#[test]
fn match_selects_the_keys_that_are_copied_and_counted() {
    let target = Server::start_empty(&[]);
    migrate_bytes(&target, &read_rdb_fixture("redis-8.8"), "--match s[ce]*")
        .assert_success("Filters copied: 2. Filters left: 0. Other keys left: 1.");
    assert_eq!(count_keys(&target), 2);
    target.connect().assert_reply("BF.EXISTS scaled member-399", ":1\r\n");
}

#[test]
fn filters_in_several_batches_all_arrive() {
    let target = Server::start_empty(&[]);
    migrate_bytes(&target, &build_file_with_small_filters(2500), "").assert_success("Filters copied: 2500.");
    assert_eq!(target.connect().call("KEYS f*").to_array().len(), 2500);
    assert_eq!(count_keys(&target), 2500);
}

#[cfg(feature = "cluster")]
#[test]
fn each_filter_goes_to_the_cluster_node_that_owns_its_key() {
    let cluster = crate::support::cluster::test_cluster::TestCluster::new(2, 0);
    cluster.wait_until_in_sync();
    let primaries = [0, 1].map(|shard| cluster.nodes[cluster.wait_for_primary(shard, None)].get_server());
    migrate_bytes(primaries[0], &build_file_with_small_filters(100), "")
        .assert_success("Filters copied: 100.");
    let key_counts = primaries.map(|primary| primary.connect().call("KEYS f*").to_array().len());
    assert!(!key_counts.contains(&0) && key_counts.iter().sum::<usize>() == 100, "{key_counts:?}");
}
