//! `sepal migrate` from sources that change during the run, or whose filters cannot be read.

use sepal::filter::Kind;

use crate::support::assertions::assert_contains;
use crate::support::cli::{run_file_subcommand, run_migrate};
use crate::support::dumps::{Chunk, read_recorded_dumps};
use crate::support::files::{create_temp_dir, list_files};
use crate::support::filters::{ALL_KINDS, FilterKey, has_possible_loss};
use crate::support::items::generate_items;
use crate::support::proxy::{encode_bulk, encode_scandump_reply, start_proxy, start_proxy_with_writes};
use crate::support::server::start_server_without_log;

const REDIS_INFO: &str = "redis_version:8.8.0\r\n";

#[test]
fn filters_that_change_after_being_copied_are_reported() {
    let source = start_server_without_log();
    let target = start_server_without_log();
    for (kind, is_redis) in ALL_KINDS.into_iter().flat_map(|kind| [(kind, false), (kind, true)]) {
        let mut client = source.connect();
        client.assert_ok("FLUSHALL");
        let keys = ["added", "reset", "deleted", "expired", "unchanged"].map(|name| {
            let key = FilterKey::reserve(&mut client, name, kind, 1e-6, 100);
            key.add_items(&mut client, &["old".into()]);
            key
        });
        client.call("EXPIRE expired 9000");
        let writes: [&str; 6] = [
            &format!("{} new", keys[0].format_command("ADD")),
            "BF.RESET reset",
            &format!("{} new", keys[1].format_command("ADD")),
            "DEL deleted",
            "PEXPIREAT expired 1",
            "BF.ADD created new",
        ];
        // The second `SELECT` begins the second scan.
        let port = start_proxy_with_writes(source.port, "SELECT", 1, &writes);
        let port = start_proxy(port, move |request| {
            (is_redis && request == "INFO").then(|| encode_bulk(REDIS_INFO))
        });
        let output = run_migrate(port, target.port, 1);
        for name in ["added", "reset", "deleted", "created"] {
            assert_contains(&output, &format!("changed \"{name}\" in database 0"));
        }
        assert_contains(&output, "during the run: 4.");
        assert_contains(&run_migrate(source.port, target.port, 0), "Filters copied: 4.");
        keys[0].assert_contains_all(&mut target.connect(), &["old".into(), "new".into()]);
    }
}

#[test]
fn a_filter_that_is_replaced_between_chunks_is_copied_again() {
    let source = start_server_without_log();
    let target = start_server_without_log();
    let old_items = generate_items("old-", 0..100);
    let new_items = generate_items("new-", 0..100);
    for kind in ALL_KINDS {
        let mut client = source.connect();
        client.assert_ok("FLUSHALL");
        let key = FilterKey::reserve(&mut client, "f", kind, 1e-7, 40);
        key.add_items(&mut client, &old_items);
        client.assert_ok("SELECT 1");
        FilterKey::reserve(&mut client, "f", kind, 1e-7, 40).add_items(&mut client, &new_items);
        let script = "EVAL redis.call('SELECT',1)redis.call('COPY','f','f','DB',0,'REPLACE') 0";
        let port = start_proxy_with_writes(source.port, &key.format_command("SCANDUMP"), 2, &[script]);
        run_migrate(port, target.port, 0);
        key.assert_contains_all(&mut target.connect(), &new_items);
    }
}

#[test]
fn a_redis_cuckoo_filter_that_is_compacted_between_chunks_is_copied_again() {
    let recording =
        read_recorded_dumps("CF").into_iter().find(|recording| recording.chunks.len() == 2).unwrap();
    let mut header = recording.chunks[0].data.clone();
    let table = recording.chunks[1].data.clone();
    // Two tables of equal size. Compaction moves every item from the second to the first, and changes no count.
    (header[24], header[36]) = (2, 1);
    let table_bytes = table.len();
    let empty_table = vec![0; table.len()];
    let [before, after] =
        [[empty_table.clone(), table.clone()], [table, empty_table]].map(|[first, second]| {
            [(1, header.clone()), (1 + table_bytes, first), (1 + 2 * table_bytes, second)]
                .map(|(cursor, data)| Chunk { cursor, data })
        });

    let source = start_server_without_log();
    let target = start_server_without_log();
    source.connect().assert_ok("CF.RESERVE f 100");
    let mut request_count = 0;
    let port = start_proxy(source.port, move |request| match request {
        "INFO" => Some(encode_bulk(REDIS_INFO)),
        _ if request.starts_with("CF.SCANDUMP") => {
            request_count += 1;
            Some(encode_scandump_reply(request, if request_count <= 2 { &before } else { &after }))
        }
        _ => None,
    });
    assert_contains(&run_migrate(port, target.port, 0), "Filters copied: 1.");
    let members = &recording.members[recording.line["deleted"].as_u64().unwrap() as usize..];
    FilterKey::new("f", Kind::Cuckoo).assert_contains_all(&mut target.connect(), members);
}

#[test]
fn the_filters_of_other_servers_are_reported_as_unreadable() {
    // A version number and a growth factor.
    let dragonfly_header =
        [Chunk { cursor: 1, data: [&1u32.to_le_bytes()[..], &2f64.to_le_bytes()].concat() }];
    let cases = [
        ("TYPE", b"+bloomfltr\r\n".to_vec()),
        ("INFO", encode_bulk("redis_version:7.4.0\r\ndragonfly_version:df-v1.39.0\r\n")),
        ("BF.SCANDUMP", encode_scandump_reply("0", &dragonfly_header)),
        ("BF.SCANDUMP", b"-ERR unknown command `BF.SCANDUMP`\r\n".to_vec()),
    ];
    let source = start_server_without_log();
    let target = start_server_without_log();
    let directory = create_temp_dir();
    source.connect().call("BF.ADD f a");
    for (command, reply) in cases {
        let [migrate_port, export_port] = [reply.clone(), reply].map(|reply| {
            start_proxy(source.port, move |request| request.starts_with(command).then(|| reply.clone()))
        });
        let expected = "this server's filters cannot be read";
        assert_contains(&run_migrate(migrate_port, target.port, 1), expected);
        run_file_subcommand("export", export_port, &directory.path().join("f"), Some(expected));
    }
    target.connect().assert_reply("DBSIZE", ":0\r\n");
    assert_eq!(list_files(directory.path()).len(), 0);
}

#[test]
fn migrate_preserves_the_possible_loss_mark_of_every_kind() {
    let source = start_server_without_log();
    let target = start_server_without_log();
    let mut client = source.connect();
    for kind in ALL_KINDS {
        FilterKey::reserve(&mut client, &format!("intact-{}", kind.name()), kind, 0.01, 100);
        FilterKey::reserve(&mut client, kind.name(), kind, 0.01, 100);
        client.assert_ok(&format!("BF.UNSEAL {} POSSIBLE-LOSS", kind.name()));
    }
    run_migrate(source.port, target.port, 0);
    let mut client = target.connect();
    assert!(ALL_KINDS.iter().all(|kind| has_possible_loss(&mut client, kind.name())));
    assert_eq!(client.get_info_number("possible_loss_filters"), ALL_KINDS.len());
}

#[test]
fn the_server_wide_flag_of_an_old_source_marks_its_unsealed_filters() {
    let source = start_server_without_log();
    let target = start_server_without_log();
    source.connect().call("BF.ADD sealed a");
    source.connect().call("BF.ADD unsealed a");
    for flag in [0, 1] {
        let port = start_proxy(source.port, move |request| match request {
            "INFO" => Some(encode_bulk(format!("sepal_version:0.1.0\r\npossible_loss:{flag}\r\n"))),
            "BF.STATS sealed" => Some(b"*2\r\n+sealed\r\n:1\r\n".to_vec()),
            "BF.STATS unsealed" => Some(b"*2\r\n+sealed\r\n:0\r\n".to_vec()),
            _ => None,
        });
        run_migrate(port, target.port, 0);
        let marks = ["sealed", "unsealed"].map(|key| has_possible_loss(&mut target.connect(), key));
        assert_eq!(marks, [false, flag == 1]);
    }
}

#[test]
fn a_target_without_the_possible_loss_mark_receives_the_filter_with_a_warning() {
    let source = start_server_without_log();
    let target = start_server_without_log();
    source.connect().call("BF.INSERT f CLASSIC ITEMS a");
    source.connect().assert_ok("BF.UNSEAL f POSSIBLE-LOSS");
    let port = start_proxy(target.port, |request| {
        request.starts_with("BF.UNSEAL").then(|| b"-ERR unknown command 'BF.UNSEAL'\r\n".to_vec())
    });
    assert_contains(&run_migrate(source.port, port, 0), "\"f\" may lack acknowledged adds");
    target.connect().assert_reply("BF.EXISTS f a", ":1\r\n");
}
