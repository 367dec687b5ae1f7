//! Loads the stored directories of format 2. A real disk would reveal them as copies, which unseals their filters, but
//! the simulated disk has no file identities.

use std::collections::BTreeMap;
use std::fs;
use std::num::NonZeroU64;
use std::sync::Arc;

use serde_json::{Value, json};

use super::rng::create_rng;
use super::simulated_disk::SimulatedDisk;
use crate::keyspace::{Entry, Keyspace, Transaction, TransactionBuffers};
use crate::record::{FilterState, KeyRef, LossCause};
use crate::storage::durability::Durability;
use crate::storage::engine::Storage;
use crate::storage::recovery::progress::RecoveryProgress;

pub const FORMAT_2_DIRECTORIES: [&str; 4] =
    ["format-2", "format-2-markers", "format-2-kinds", "format-2-resharded"];
const DATA_DIRECTORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data");

/// Returns the contents of each file of a directory by its name.
pub fn read_fixture_files(name: &str) -> BTreeMap<String, Vec<u8>> {
    let entries = fs::read_dir(format!("{DATA_DIRECTORY}/{name}")).unwrap().map(Result::unwrap);
    entries.map(|entry| (entry.file_name().into_string().unwrap(), fs::read(entry.path()).unwrap())).collect()
}

fn load_fixture(name: &str) -> Arc<Keyspace> {
    let disk = SimulatedDisk::with_files(&read_fixture_files(name), &mut create_rng(50));
    let keyspace = Arc::new(Keyspace::new(u64::MAX));
    Storage::open(
        disk.to_shared_disk(),
        Arc::clone(&keyspace),
        Durability::Synced,
        &RecoveryProgress::default(),
    )
    .unwrap();
    keyspace
}

#[test]
fn a_format_2_directory_keeps_its_marker_keys_and_swapped_databases() {
    let keyspace = load_fixture("format-2-markers");
    let mut buffers = TransactionBuffers::default();
    let mut transaction = Transaction::new(&keyspace, &mut buffers);
    assert_eq!(transaction.count_keys().iter().map(|counts| counts.total).sum::<usize>(), 3);
    for (db, key, value, expires_at) in
        [(3, "ready", "1", 4_102_444_800_000), (3, "version", "8", 0), (0, "empty", "", 0)]
    {
        transaction.read_entry(KeyRef { db, bytes: key.as_bytes() }, |entry| {
            let entry = entry.unwrap();
            assert_eq!(
                (entry.as_marker(), entry.expires_at()),
                (Some(value.as_bytes()), NonZeroU64::new(expires_at)),
                "{key}"
            );
        });
    }
}

#[test]
fn a_format_2_directory_keeps_its_seals_marks_and_items() {
    let keyspace = load_fixture("format-2");
    assert_eq!(keyspace.possible_loss.active_event().unwrap().cause, LossCause::ImportedFilter);

    let mut buffers = TransactionBuffers::default();
    let mut transaction = Transaction::new(&keyspace, &mut buffers);
    let marked = FilterState::COMPLETE.with_possible_loss();
    for (key, expected) in [("marked", marked), ("sealed", FilterState::SEALED), ("imported", marked)] {
        transaction.read_entry(KeyRef { db: 0, bytes: key.as_bytes() }, |entry| {
            let entry = entry.unwrap();
            assert_eq!(
                (entry.state, entry.get_any_filter().unwrap().contains("a")),
                (expected, true),
                "{key}"
            );
        });
    }
}

/// Describes a filter with the fields of a line of `format-2-kinds.jsonl`, after checking its `members`.
fn describe_filter(key: KeyRef, entry: &Entry, members: &Value) -> Value {
    let filter = entry.get_any_filter().unwrap();
    let [first, end] = [0, 1].map(|index| members[index].as_u64().unwrap());
    assert!((first..end).all(|number| filter.contains(format!("member-{number}"))), "{key:?}");
    let false_positives: Vec<_> =
        (0..2000).filter(|number| filter.contains(format!("probe-{number}"))).collect();
    json!({
        "db": key.db,
        "key": str::from_utf8(key.bytes).unwrap(),
        "kind": filter.kind().name(),
        "members": members,
        "items": filter.len(),
        "capacity": filter.capacity(),
        "layers": filter.layer_count(),
        "sealed": u8::from(entry.state == FilterState::SEALED),
        "expires_at": entry.expires_at().map_or(-1, |expires_at| expires_at.get().cast_signed()),
        "false_positives": false_positives,
    })
}

#[test]
fn a_format_2_directory_gives_the_recorded_answers_for_every_kind() {
    let keyspace = load_fixture("format-2-kinds");
    let mut buffers = TransactionBuffers::default();
    let mut transaction = Transaction::new(&keyspace, &mut buffers);
    let lines = fs::read_to_string(format!("{DATA_DIRECTORY}/format-2-kinds.jsonl")).unwrap();
    assert_eq!(
        transaction.count_keys().iter().map(|counts| counts.total).sum::<usize>(),
        lines.lines().count()
    );
    for line in lines.lines() {
        let expected: Value = serde_json::from_str(line).unwrap();
        let db = expected["db"].as_u64().unwrap() as u8;
        let key = KeyRef { db, bytes: expected["key"].as_str().unwrap().as_bytes() };
        let actual =
            transaction.read_entry(key, |entry| describe_filter(key, entry.unwrap(), &expected["members"]));
        assert_eq!(actual, expected);
    }
}

#[test]
fn a_format_2_directory_keeps_its_slot_ownership_and_replication_state() {
    let keyspace = load_fixture("format-2-resharded");
    let ownership = keyspace.slots.get_ownership().unwrap();
    assert_eq!((ownership.shard, ownership.map.get_slots(0)), (0, (0..8192).collect()));
    assert_eq!(keyspace.replication_state().unwrap().epoch, 2);
    assert_eq!(keyspace.possible_loss.active_event().unwrap().cause, LossCause::LostReplicas);

    let mut keys = Vec::new();
    Transaction::new(&keyspace, &mut TransactionBuffers::default()).scan_all(0, |entry| {
        assert!(entry.state.has_possible_loss() && entry.get_any_filter().unwrap().contains("member-0"));
        keys.push(entry.key().to_vec());
    });
    keys.sort();
    assert_eq!(keys, [b"b", b"c"]);
}
