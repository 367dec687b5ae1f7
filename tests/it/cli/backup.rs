//! `sepal backup` and `sepal restore` on standalone servers.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;

use fastrand::Rng;
use sepal::filter::Kind;

use crate::support::assertions::assert_contains;
use crate::support::backup::{create_backup, describe_keyspace, run_backup_tool};
use crate::support::client::Client;
use crate::support::files::get_test_path;
use crate::support::filters::{ALL_KINDS, FilterKey, has_possible_loss};
use crate::support::items::generate_items;
use crate::support::proxy::start_proxy;
use crate::support::server::{Server, start_server_without_log};
use crate::support::wait::wait_until;

/// Creates filters of every kind, in every state, and marker keys.
fn populate_server(client: &mut Client) {
    for (db, kind) in ALL_KINDS.into_iter().enumerate() {
        client.assert_ok(&format!("SELECT {}", 3 * db));
        for (name, capacity) in [("sealed", 40), ("marked", 40), ("expiring", 40), ("large", 200_000)] {
            FilterKey::reserve(client, name, kind, 0.001, capacity)
                .add_items(client, &generate_items("member-", 0..300));
        }
        for command in
            ["BF.SEAL sealed", "BF.UNSEAL marked POSSIBLE-LOSS", "SET ready yes", "SET version 7 EX 9000"]
        {
            client.assert_ok(command);
        }
        client.call("EXPIRE expiring 9000");
    }
    client.assert_ok("SELECT 0");
}

#[test]
fn keep_seals_restores_every_key_exactly() {
    let source = start_server_without_log();
    let target = Server::start_empty(&[]);
    let mut client = source.connect();
    populate_server(&mut client);
    let expected = describe_keyspace(&mut client, 16);
    client.call("BF.REBUILD sealed BEGIN").to_text();
    let header = client.call("BF.SCANDUMP large 0").to_array();
    client.call_bytes(&[
        b"BF.LOADCHUNK",
        b"partial",
        header[0].as_integer().to_string().as_bytes(),
        header[1].as_bytes(),
    ]);

    let output = run_backup_tool("restore --keep-seals", target.port, create_backup(source.port).path(), 0);
    assert_contains(&output, "Filters restored: 24. Marker keys restored: 12.");
    assert_contains(&output, "still loading them: 1.");
    assert_eq!(describe_keyspace(&mut target.connect(), 16), expected);
}

#[test]
fn a_restored_filter_is_unsealed_and_marked_by_default() {
    let source = start_server_without_log();
    let mut client = source.connect();
    client.call("BF.ADD f before");
    client.assert_ok("BF.SEAL f");
    let backup = create_backup(source.port);
    client.call("BF.ADD f after");
    client.call("BF.ADD later a");

    assert_contains(
        &run_backup_tool("restore --replace", source.port, backup.path(), 0),
        "had been sealed: 1.",
    );
    client.assert_reply("BF.GUARD f after", "*1\r\n:-1\r\n");
    client.assert_reply("BF.MEXISTS f before after", "*2\r\n:1\r\n:0\r\n");
    assert!(has_possible_loss(&mut client, "f") && !has_possible_loss(&mut client, "later"));
    assert_eq!(client.get_info_field("possible_loss_cause"), "restored-backup");
}

/// Runs a random write, which may fail because a key is missing or has another type.
fn run_random_write(client: &mut Client, rng: &mut Rng) {
    let [key, other_key] = [(); 2].map(|()| format!("key-{}", rng.usize(..12)));
    let [db, other_db] = [(); 2].map(|()| rng.usize(..3));
    let items = generate_items(&format!("{}-", rng.u8(..4)), 0..rng.usize(1..300)).join(" ");
    client.assert_ok(&format!("SELECT {db}"));
    let command = match rng.usize(..40) {
        0..10 => format!("BF.MADD {key} {items}"),
        10..12 => format!("CF.INSERT {key} CAPACITY 50 ITEMS {items}"),
        12..14 => format!("CF.INSERT {key} CAPACITY 50 CLASSIC ITEMS {items}"),
        14..17 => format!("BF.MDEL {key} {items}"),
        17..20 => format!("RENAME {key} {other_key}"),
        20..22 => format!("COPY {key} {other_key} DB {other_db} REPLACE"),
        22..24 => format!("BF.UNIONSTORE {key} {key} {other_key}"),
        24 => format!("MOVE {key} {other_db}"),
        25 => format!("DEL {key}"),
        26 => format!("BF.RESET {key}"),
        27..29 => format!("EXPIRE {key} {}", rng.usize(9000..90_000)),
        29 => format!("PERSIST {key}"),
        30..32 => format!("BF.SEAL {key}"),
        32 => format!("BF.UNSEAL {key} POSSIBLE-LOSS"),
        33 => format!("SET {key} {}", rng.u32(..)),
        34 => format!("INCR {key}"),
        35 => format!("SWAPDB {db} {other_db}"),
        36 if rng.usize(..5) == 0 => "FLUSHDB".into(),
        _ => {
            let token = client.call(&format!("BF.REBUILD {key} BEGIN"));
            if token.has_error() {
                return;
            }
            client.call(&format!("BF.REBUILD {key} ADD {} {items}", token.to_text()));
            format!("BF.REBUILD {key} COMMIT {}", token.to_text())
        }
    };
    client.call(&command);
}

/// Starts a proxy that runs random writes before each of the first `round_count` reads of a backup's stream.
fn start_proxy_with_random_writes(
    server_port: u16,
    seed: u64,
    round_count: usize,
) -> (u16, Arc<AtomicUsize>) {
    let mut rng = Rng::with_seed(seed);
    let mut writer = Client::connect(server_port);
    let read_count = Arc::new(AtomicUsize::new(0));
    let shared_count = Arc::clone(&read_count);
    let port = start_proxy(server_port, move |request| {
        if request == "BACKUP NEXT" && shared_count.fetch_add(1, SeqCst) < round_count {
            (0..6).for_each(|_| run_random_write(&mut writer, &mut rng));
        }
        None
    });
    (port, read_count)
}

#[test]
fn a_backup_under_random_writes_equals_the_server_at_its_end() {
    let source = start_server_without_log();
    let target = start_server_without_log();
    let mut client = source.connect();
    for seed in 0..12 {
        println!("seed {seed}");
        client.assert_ok("FLUSHALL");
        target.connect().assert_ok("FLUSHALL");
        for index in 0..24 {
            client.assert_ok(&format!("SELECT {}", index % 3));
            let capacity = if index % 2 == 0 { 150_000 } else { 50 };
            FilterKey::reserve(&mut client, &format!("key-{}", index / 3), Kind::Counting, 0.01, capacity)
                .add_items(&mut client, &generate_items("0-", 0..200));
        }
        let (port, read_count) = start_proxy_with_random_writes(source.port, seed, 20);
        run_backup_tool("restore --keep-seals", target.port, create_backup(port).path(), 0);
        assert!(read_count.load(SeqCst) > 3);
        assert_eq!(describe_keyspace(&mut target.connect(), 3), describe_keyspace(&mut client, 3));
    }
}

#[test]
fn a_backup_has_each_transaction_entirely_or_not_at_all() {
    let source = start_server_without_log();
    let target = start_server_without_log();
    let mut client = source.connect();
    // The error rate is so low that the item count identifies the items in a filter.
    client.assert_ok("BF.RESERVE first 1e-15 100000 COUNTING");
    client.assert_ok("BF.RESERVE second 1e-15 100");
    let committed_count = AtomicUsize::new(0);
    let should_stop = AtomicBool::new(false);
    let (backup, count_before) = thread::scope(|scope| {
        scope.spawn(|| {
            for item in (0..100_000).take_while(|_| !should_stop.load(SeqCst)) {
                let commands =
                    [format!("BF.ADD first {item}"), format!("BF.ADD second {item}"), "INCR count".into()];
                client.assert_ok("MULTI");
                for command in &commands {
                    client.assert_reply(command, "+QUEUED\r\n");
                }
                client.call("EXEC");
                committed_count.fetch_add(1, SeqCst);
            }
        });
        wait_until("the writer to start", || committed_count.load(SeqCst) > 100);
        let count_before = committed_count.load(SeqCst);
        let backup = create_backup(source.port);
        should_stop.store(true, SeqCst);
        (backup, count_before)
    });
    run_backup_tool("restore", target.port, backup.path(), 0);
    let mut client = target.connect();
    let count: usize = client.call("GET count").to_text().parse().unwrap();
    assert!(count >= count_before);
    for key in ["first", "second"] {
        assert_eq!(
            client.find_positives(key, &generate_items("", 0..count + 10)),
            (0..count).collect::<Vec<_>>()
        );
    }
}

#[test]
fn a_server_at_maxmemory_can_be_backed_up() {
    let source = Server::start_empty(&["--maxmemory", "12mb"]);
    let target = start_server_without_log();
    let mut client = source.connect();
    for capacity in [100_000, 1000, 10] {
        let reserve_filter =
            |index| client.call(&format!("BF.RESERVE {capacity}-{index} 0.01 {capacity} COUNTING"));
        assert!((0..10_000).map(reserve_filter).any(|reply| reply.has_error()));
    }
    run_backup_tool("restore", target.port, create_backup(source.port).path(), 0);
    assert_eq!(target.connect().call("DBSIZE"), client.call("DBSIZE"));
}

#[test]
fn the_format_2_fixture_is_restored() {
    let target = start_server_without_log();
    let output =
        run_backup_tool("restore --keep-seals", target.port, &get_test_path("data/backup-format-2"), 0);
    assert_contains(&output, "Filters restored: 6. Marker keys restored: 1.");
    assert_contains(&output, "Keys that had expired: 1.");
    let mut client = target.connect();
    for kind in ALL_KINDS {
        FilterKey::new(kind.name(), kind).assert_contains_all(&mut client, &generate_items("member-", 0..30));
    }
    client.assert_reply("BF.GUARD plain absent", "*1\r\n:0\r\n");
    client.assert_reply("PEXPIRETIME counting", ":99999999999999\r\n");
    assert!(has_possible_loss(&mut client, "classic"));
    client.assert_ok("SELECT 5");
    client.assert_reply("GET ready", "$3\r\nyes\r\n");
}
