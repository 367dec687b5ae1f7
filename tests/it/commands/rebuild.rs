//! `BF.REBUILD` replaces a live filter without losing an add.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use sepal::filter::Kind;

use crate::support::assertions::assert_contains;
use crate::support::client::Client;
use crate::support::dumps::{dump_bloom_filter, load_dump, read_recorded_dumps};
use crate::support::environment::create_seeded_rng;
use crate::support::files::create_temp_dir;
use crate::support::filters::{ALL_KINDS, FilterKey, format_kind_option, get_used_memory, query_items};
use crate::support::items::generate_items;
use crate::support::server::Server;
use crate::support::wait::wait_until;

/// The token of a rebuild of the key `k`.
struct Rebuild(String);

impl Rebuild {
    #[track_caller]
    fn begin(client: &mut Client, options: &str) -> Self {
        Self(client.call(&format!("BF.REBUILD k BEGIN {options}")).to_text())
    }

    fn format_command(&self, step: &str) -> String {
        format!("BF.REBUILD k {step} {}", self.0)
    }

    #[track_caller]
    fn add_items(&self, client: &mut Client, items: &[String]) {
        query_items(client, &self.format_command("ADD"), items);
    }

    #[track_caller]
    fn commit(&self, client: &mut Client) {
        client.assert_ok(&self.format_command("COMMIT"));
    }

    #[track_caller]
    fn assert_ended(&self, client: &mut Client) {
        for step in ["ADD", "COMMIT", "ABORT"] {
            client.assert_error(&self.format_command(step), "no rebuild has this token");
        }
    }
}

fn get_kind(client: &mut Client) -> String {
    client.call("BF.STATS k").get_field("kind").to_text()
}

#[test]
fn any_kind_is_rebuilt_with_a_new_size_or_kind_while_the_old_filter_serves_lookups() {
    let server = Server::start_empty(&[]);
    let mut client = server.connect();
    let stale_items = generate_items("stale-", 0..300);
    let rows = generate_items("row-", 0..300);
    let live_items = generate_items("live-", 0..300);
    for (old_kind, new_kind) in
        ALL_KINDS.into_iter().flat_map(|old_kind| ALL_KINDS.map(|new_kind| (old_kind, new_kind)))
    {
        client.assert_ok("FLUSHALL");
        let key = FilterKey::reserve(&mut client, "k", old_kind, 1e-9, 50);
        key.add_items(&mut client, &stale_items);
        let options = if new_kind == old_kind || new_kind == Kind::Cuckoo {
            String::new()
        } else {
            format_kind_option(new_kind)
        };
        if (old_kind == Kind::Cuckoo) != (new_kind == Kind::Cuckoo) {
            if old_kind == Kind::Cuckoo {
                client.assert_error(&format!("BF.REBUILD k BEGIN {options}"), "WRONGTYPE");
            }
            continue;
        }
        let rebuild = Rebuild::begin(&mut client, &format!("CAPACITY 5000 {options}"));
        rebuild.add_items(&mut client, &rows);
        key.add_items(&mut client, &live_items);
        key.assert_contains_all(&mut client, &[&stale_items[..], &live_items].concat());
        rebuild.commit(&mut client);

        assert_eq!(query_items(&mut client, "BF.GUARD k", &[&rows[..], &live_items].concat()), [1; 600]);
        assert_eq!(query_items(&mut client, "BF.GUARD k", &stale_items), [0; 300]);
        assert_eq!(
            (get_kind(&mut client), key.get_stat(&mut client, "capacity")),
            (new_kind.name().into(), 5000)
        );
        rebuild.assert_ended(&mut client);
    }
}

#[test]
fn by_default_the_replacement_has_the_same_capacity_in_one_layer() {
    let server = Server::start_empty(&[]);
    let mut client = server.connect();
    let recording = read_recorded_dumps("CF").remove(1);
    let key = FilterKey::new("k", Kind::Cuckoo);
    load_dump(&mut client, &key, &recording.chunks);
    assert_eq!(get_kind(&mut client), "classic-cuckoo");
    for _ in 0..2 {
        let capacity = key.get_stat(&mut client, "capacity");
        let rebuild = Rebuild::begin(&mut client, "");
        rebuild.add_items(&mut client, &recording.members);
        rebuild.commit(&mut client);
        assert_eq!(get_kind(&mut client), "cuckoo");
        assert_eq!(
            (key.get_stat(&mut client, "capacity"), key.get_stat(&mut client, "layers")),
            (capacity, 1)
        );
        key.add_items(&mut client, &generate_items("more-", 0..5000));
    }
}

#[test]
fn a_seed_is_rejected_for_a_filter_that_stays_classic() {
    let server = Server::start_empty(&[]);
    let mut client = server.connect();
    client.assert_ok("BF.RESERVE k 0.01 100 CLASSIC");
    client.assert_error("BF.REBUILD k BEGIN SEED secret", "takes no SEED");
    Rebuild::begin(&mut client, "PLAIN SEED secret").commit(&mut client);
}

#[test]
fn no_concurrent_add_is_ever_missing_during_or_after_rebuilds() {
    let mut rng = create_seeded_rng();
    let server = Server::start_empty(&["--threads", "3"]);
    let table = &parking_lot::Mutex::new(Vec::new());
    let should_stop = &AtomicBool::new(false);
    // A row is in `table` before its add is sent, so a rebuild receives it from the table or from the live
    // add.
    let insert_rows = |mut client: Client, method: usize| {
        let mut rows = Vec::new();
        while !should_stop.load(Relaxed) {
            let row = format!("{method}-{}", rows.len());
            table.lock().push(row.clone());
            let commands = match method {
                0 => vec![format!("BF.ADD k {row}")],
                1 => vec!["MULTI".into(), format!("BF.INSERT k ITEMS {row}"), "EXEC".into()],
                _ => vec![format!("EVAL redis.call('BF.MADD','k','{row}') 0")],
            };
            assert!(commands.iter().all(|command| !client.call(command).has_error()));
            rows.push(row);
            assert!(
                !query_items(&mut client, "BF.GUARD k", &rows[rows.len().saturating_sub(20)..]).contains(&0)
            );
        }
    };
    let mut client = server.connect();
    thread::scope(|scope| {
        let rebuilder = scope.spawn(|| {
            for _ in 0..40 {
                let kind = format_kind_option(rng.choice(&ALL_KINDS[..5]).copied().unwrap());
                let rebuild =
                    Rebuild::begin(&mut client, &format!("ERROR 1e-9 CAPACITY {} {kind}", rng.u32(9..999)));
                let rows = table.lock().clone();
                rebuild.add_items(&mut client, &rows);
                wait_until("more rows", || table.lock().len() > rows.len() + 10);
                rebuild.commit(&mut client);
            }
        });
        for (method, client) in (0..3).map(|method| (method, server.connect())) {
            scope.spawn(move || insert_rows(client, method));
        }
        let result = rebuilder.join();
        should_stop.store(true, Relaxed);
        result.unwrap();
    });
    assert!(query_items(&mut client, "BF.GUARD k", &table.lock()).iter().all(|&result| result == 1));
}

#[test]
fn a_delete_during_a_rebuild_removes_no_other_item_from_the_replacement() {
    let server = Server::start_empty(&[]);
    let mut client = server.connect();
    let kept_items = generate_items("kept-", 0..2000);
    let deleted_items = generate_items("deleted-", 0..2000);
    for kind in ALL_KINDS.into_iter().filter(|kind| kind.removes()) {
        client.assert_ok("FLUSHALL");
        let key = FilterKey::reserve(&mut client, "k", kind, 1e-6, 5000);
        key.add_items(&mut client, &[&kept_items[..], &deleted_items].concat());
        // At this error rate, many of the deleted items are false positives in the replacement.
        let rebuild = Rebuild::begin(&mut client, "ERROR 0.25 CAPACITY 2000");
        rebuild.add_items(&mut client, &kept_items);
        assert!(!key.remove_items(&mut client, &deleted_items).contains(&0));
        rebuild.commit(&mut client);
        key.assert_contains_all(&mut client, &kept_items);
    }
}

#[test]
fn a_key_has_one_rebuild_at_a_time_and_only_its_token_works() {
    let server = Server::start_empty(&[]);
    let mut client = server.connect();
    client.assert_reply("BF.ADD k old", ":1\r\n");
    let baseline_bytes = get_used_memory(&mut client);
    let first = Rebuild::begin(&mut client, "");
    server.connect().assert_error("BF.REBUILD k BEGIN", "already running");
    Rebuild("0123456789abcdef".into()).assert_ended(&mut client);
    Rebuild("nonsense".into()).assert_ended(&mut client);
    client.assert_error(&first.format_command("FINISH"), "syntax");
    client.assert_error("BF.REBUILD k BEGIN CAPACTY 5", "CAPACTY");
    client.assert_ok("SELECT 1");
    first.assert_ended(&mut client);
    client.assert_ok("SELECT 0");

    server.connect().assert_ok(&first.format_command("ABORT"));
    assert_eq!(get_used_memory(&mut client), baseline_bytes);
    client.assert_reply("BF.EXISTS k old", ":1\r\n");
    let second = Rebuild::begin(&mut client, "");
    first.assert_ended(&mut client);
    second.commit(&mut client);
}

#[test]
fn a_replacement_that_rejects_an_item_cannot_be_committed() {
    let server = Server::start_empty(&[]);
    let mut client = server.connect();
    let members = generate_items("", 0..100);
    for adds_to_live_filter in [true, false] {
        let rebuild = Rebuild::begin(&mut client, "ERROR 1e-9 CAPACITY 10 NONSCALING");
        if adds_to_live_filter {
            client.add_items("k", &members);
        } else {
            let reply = client.call(&format!("{} {}", rebuild.format_command("ADD"), members.join(" ")));
            assert_contains(&reply.get_last_error(), "is full");
        }
        client.assert_error(&rebuild.format_command("COMMIT"), "cannot go on: non scaling");
        client.assert_contains_all("k", &members);
    }
}

#[test]
fn deleting_or_replacing_the_key_ends_its_rebuild_and_frees_the_replacement() {
    let server = Server::start_empty(&[]);
    let mut client = server.connect();
    let baseline_bytes = get_used_memory(&mut client);
    for command in [
        "DEL k",
        "PEXPIREAT k 1",
        "BF.RESET k",
        "RENAME k elsewhere",
        "RENAME other k",
        "COPY other k REPLACE",
        "BF.UNIONSTORE k k other",
        "FLUSHDB",
        "FLUSHALL",
    ] {
        client.add_items("k", &generate_items("", 0..5));
        client.add_items("other", &generate_items("", 5..9));
        let rebuild = Rebuild::begin(&mut client, "");
        assert!(!client.call(command).has_error(), "{command}");
        rebuild.assert_ended(&mut client);
        client.call("DEL k other elsewhere");
        wait_until("the replacement to be freed", || get_used_memory(&mut client) == baseline_bytes);
    }
}

#[test]
fn deleting_a_missing_key_ends_its_rebuild_too() {
    let server = Server::start_empty(&[]);
    let mut client = server.connect();
    let rebuild = Rebuild::begin(&mut client, "");
    client.assert_reply("DEL k", ":0\r\n");
    rebuild.assert_ended(&mut client);
    Rebuild::begin(&mut client, "").commit(&mut client);
}

#[test]
fn a_commit_does_not_change_the_family_of_a_concurrently_created_key() {
    let server = Server::start_empty(&[]);
    let mut client = server.connect();
    let rebuild = Rebuild::begin(&mut client, "");
    client.assert_reply("CF.ADD k a", ":1\r\n");
    client.assert_error(&rebuild.format_command("COMMIT"), "WRONGTYPE");
    client.assert_reply("CF.EXISTS k a", ":1\r\n");
}

#[test]
fn the_key_keeps_its_expiry_unless_the_rebuild_sets_one() {
    let server = Server::start_empty(&[]);
    let mut client = server.connect();
    Rebuild::begin(&mut client, "").commit(&mut client);
    client.assert_reply("TTL k", ":-1\r\n");
    let rebuild = Rebuild::begin(&mut client, "");
    client.assert_reply("PEXPIREAT k 4102444800000", ":1\r\n");
    rebuild.commit(&mut client);
    client.assert_reply("PEXPIRETIME k", ":4102444800000\r\n");
    Rebuild::begin(&mut client, "EX 100000").commit(&mut client);
    assert!((99_000..=100_000).contains(&client.call("TTL k").as_integer()));
}

#[test]
fn a_crash_leaves_the_old_filter_or_the_new_one_and_no_orphan() {
    let old_items = generate_items("old-", 0..300);
    let rows = generate_items("row-", 0..300);
    let live_items = generate_items("live-", 0..300);
    for (is_saved, is_committed) in [(false, false), (true, false), (false, true), (true, true)] {
        let dir = create_temp_dir();
        let server = Server::start(dir.path(), &[]);
        let mut client = server.connect();
        let baseline_bytes = get_used_memory(&mut client);
        client.add_items("k", &old_items);
        let rebuild = Rebuild::begin(&mut client, "COUNTING");
        rebuild.add_items(&mut client, &rows);
        if is_saved {
            client.assert_ok("SAVE");
        }
        client.add_items("k", &live_items);
        if is_committed {
            rebuild.commit(&mut client);
        }
        let expected_dump = dump_bloom_filter(&mut client, "k");
        server.kill();

        let server = Server::start(dir.path(), &[]);
        let mut client = server.connect();
        assert!(dump_bloom_filter(&mut client, "k") == expected_dump, "the dump has changed");
        client.assert_contains_all(
            "k",
            &[&live_items[..], if is_committed { &rows } else { &old_items }].concat(),
        );
        assert_eq!(
            query_items(&mut client, "BF.GUARD k", &live_items[..1]),
            [if is_committed { 1 } else { -1 }]
        );
        rebuild.assert_ended(&mut client);
        let filter_bytes = client.call("MEMORY USAGE k").as_integer();
        wait_until("the orphan to be freed", || {
            get_used_memory(&mut client) == baseline_bytes + filter_bytes
        });
    }
}

#[test]
fn a_replacement_is_not_visible_as_a_key() {
    let server = Server::start_empty(&[]);
    let mut client = server.connect();
    for db in [0, 15] {
        client.assert_ok(&format!("SELECT {db}"));
        Rebuild::begin(&mut client, "").add_items(&mut client, &generate_items("", 0..10));
        client.assert_reply("KEYS *", "*0\r\n");
        client.assert_reply("SCAN 0 COUNT 100000", "*2\r\n$1\r\n0\r\n*0\r\n");
        for command in ["DBSIZE", "EXISTS k", "BF.EXISTS k 1", "BF.CARD k"] {
            client.assert_reply(command, ":0\r\n");
        }
    }
    assert_eq!(client.call("INFO keyspace").to_text().trim(), "# Keyspace");
    for command in ["SELECT 16", "COPY k other DB 16"] {
        client.assert_error(command, "out of range");
    }
}
