//! Marker keys and database swaps across restarts, possible losses and repairs.

use std::collections::BTreeMap;
use std::fs;

use fastrand::Rng;

use crate::support::assertions::assert_contains;
use crate::support::client::Client;
use crate::support::data_directory::{find_last_file, flip_middle_bit, run_verify};
use crate::support::environment::create_seeded_rng;
use crate::support::files::create_temp_dir;
use crate::support::items::generate_items;
use crate::support::server::Server;

const DATABASE_COUNT: usize = 3;

#[derive(Clone, Debug, PartialEq)]
enum Value {
    Marker(usize),
    Filter(Vec<String>),
}

type Model = [BTreeMap<String, Value>; DATABASE_COUNT];

fn run_random_command(client: &mut Client, model: &mut Model, rng: &mut Rng) {
    let [db, other_db] = [(); 2].map(|()| rng.usize(..DATABASE_COUNT));
    let [key, other_key] = [(); 2].map(|()| format!("key-{}", rng.u8(..5)));
    let number = rng.usize(..1 << 40);
    let mut command = format!("SWAPDB {db} {other_db}");
    match (rng.u8(..20), model[db].get(&key).cloned()) {
        (0, _) => command = "BGSAVE".into(),
        (1..4, _) => model.swap(db, other_db),
        (4..6, _) => {
            command = format!("SET {key} {number}");
            model[db].insert(key, Value::Marker(number));
        }
        (6..9, _) => {
            command = format!("DEL {key}");
            model[db].remove(&key);
        }
        (9..11, Some(value)) => {
            command = format!("RENAME {key} {other_key}");
            model[db].remove(&key);
            model[db].insert(other_key, value);
        }
        (11..13, Some(value)) if key != other_key => {
            command = format!("COPY {key} {other_key} DB {other_db} REPLACE");
            model[other_db].insert(other_key, value);
        }
        _ => match model[db].entry(key.clone()).or_insert(Value::Filter(Vec::new())) {
            Value::Marker(value) => {
                command = format!("INCR {key}");
                *value += 1;
            }
            Value::Filter(members) => {
                command = format!("BF.ADD {key} {number}");
                members.push(number.to_string());
            }
        },
    }
    client.assert_ok(&format!("SELECT {db}"));
    let reply = client.call(&command);
    // `BGSAVE` fails while the previous snapshot is running.
    assert!(!reply.has_error() || command == "BGSAVE", "{command}: {reply:?}");
}

#[test]
fn restarts_during_a_random_history_of_markers_filters_and_swaps_lose_nothing() {
    let mut rng = create_seeded_rng();
    let dir = create_temp_dir();
    let mut model = Model::default();
    for _ in 0..10 {
        let server = Server::start(dir.path(), &[]);
        let mut client = server.connect();
        for (db, values) in model.iter().enumerate() {
            client.assert_ok(&format!("SELECT {db}"));
            assert_eq!(client.call("DBSIZE").as_integer(), values.len());
            for (key, value) in values {
                match value {
                    Value::Marker(number) => {
                        assert_eq!(client.call(&format!("GET {key}")).to_text(), number.to_string());
                    }
                    Value::Filter(members) => client.assert_contains_all(key, members),
                }
            }
        }
        for _ in 0..80 {
            run_random_command(&mut client, &mut model, &mut rng);
        }
        drop(client);
        if rng.bool() {
            server.kill();
        } else {
            server.stop();
        }
    }
}

#[test]
fn a_restored_backup_keeps_its_markers_and_marks_only_its_filters() {
    let [dir, restored_dir] = [(); 2].map(|()| create_temp_dir());
    let server = Server::start(dir.path(), &[]);
    let mut client = server.connect();
    client.assert_reply("BF.ADD f a", ":1\r\n");
    client.assert_ok("SET ready 1 PXAT 4102444800000");
    client.assert_ok("SAVE");
    fs::copy(dir.path().join("snapshot"), restored_dir.path().join("snapshot")).unwrap();

    let restored = Server::start(restored_dir.path(), &[]);
    let mut client = restored.connect();
    client.assert_reply("GET ready", "$1\r\n1\r\n");
    client.assert_reply("PEXPIRETIME ready", ":4102444800000\r\n");
    assert_eq!(client.get_info_number("possible_loss_filters"), 1);
    client.assert_ok("BF.SEAL f");
    assert_eq!(client.get_info_field("possible_loss"), "0");
}

#[test]
fn a_repair_that_loses_adds_deletes_the_marker_that_was_set_after_them() {
    let dir = create_temp_dir();
    let server = Server::start(dir.path(), &[]);
    let mut client = server.connect();
    client.assert_ok("BF.RESERVE f 0.001 10000");
    client.add_items("f", &generate_items("", 0..5000));
    client.assert_ok("SET ready 1");
    drop(client);
    server.stop();
    assert_eq!(run_verify(dir.path(), &[], 0), "No damage found. Filters: 1.\n");

    flip_middle_bit(&find_last_file(dir.path(), "log-"));
    assert_contains(
        &run_verify(dir.path(), &["--repair"], 0),
        "untrusted marker key: \"ready\" in database 0",
    );
    let server = Server::start(dir.path(), &[]);
    server.connect().assert_reply("KEYS *", "*1\r\n$1\r\nf\r\n");
}
