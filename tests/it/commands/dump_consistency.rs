//! A dump contains every item that its filter had when the dump began, or it fails.
//!
//! These tests interleave every kind of write with every chunk of a dump, for every kind of filter.

use sepal::filter::Kind;

use crate::support::assertions::assert_contains;
use crate::support::client::Client;
use crate::support::dump_reader::DumpReader;
use crate::support::dumps::{Chunk, dump_filter, load_dump, read_recorded_dumps};
use crate::support::environment::create_seeded_rng;
use crate::support::filters::{ALL_KINDS, FilterKey};
use crate::support::items::generate_items;
use crate::support::server::start_server_without_log;
use crate::support::wait::wait_until;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Write {
    /// Changes the expiry and the seal, and renames the filter away and back.
    Metadata,
    Add,
    Grow,
    Delete,
    DeleteThenAdd,
    /// Deletes the newest items, drops the cuckoo tables that held them, and adds as many others.
    CompactThenAdd,
    Reset,
    RenameOver,
    CopyOver,
    Rebuild,
    Union,
    Recreate,
    Expire,
    Flush,
    LoadOver,
}

const WRITES: [Write; 15] = {
    use Write::*;
    [
        Metadata,
        Add,
        Grow,
        Delete,
        DeleteThenAdd,
        CompactThenAdd,
        Reset,
        RenameOver,
        CopyOver,
        Rebuild,
        Union,
        Recreate,
        Expire,
        Flush,
        LoadOver,
    ]
};

/// Low enough that filters with equal item counts have equal headers.
const ERROR_RATE: f64 = 1e-7;

#[derive(Clone, Copy, Debug)]
struct Scenario {
    kind: Kind,
    capacity: usize,
    item_count: usize,
}

impl Scenario {
    fn supports(self, write: Write) -> bool {
        match write {
            Write::Grow => self.capacity < 1000,
            Write::Delete | Write::DeleteThenAdd => self.kind.removes(),
            Write::CompactThenAdd => matches!(self.kind, Kind::Cuckoo | Kind::ClassicCuckoo),
            Write::Union => {
                matches!(self.kind, Kind::Plain | Kind::Classic | Kind::Counting)
                    && self.item_count < self.capacity
            }
            _ => true,
        }
    }

    /// Returns whether a dump must succeed despite `write`. Otherwise it must fail.
    fn tolerates(self, write: Write) -> bool {
        write == Write::Metadata
            || write == Write::Add && matches!(self.kind, Kind::Plain | Kind::Window { .. })
    }

    fn create_filter(self, client: &mut Client, name: &str, members: &[String]) -> FilterKey {
        let key = if self.kind == Kind::ClassicCuckoo {
            let key = FilterKey::new(name, Kind::Cuckoo);
            load_dump(client, &key, &read_recorded_dumps("CF")[0].chunks);
            key
        } else {
            FilterKey::reserve(client, name, self.kind, ERROR_RATE, self.capacity)
        };
        key.add_items(client, members);
        key
    }

    fn apply_write(
        self,
        client: &mut Client,
        write: Write,
        key: &FilterKey,
        members: &[String],
        other_items: &[String],
    ) {
        match write {
            Write::Metadata => {
                run_commands(client, &["EXPIRE f 9000", "BF.SEAL f", "RENAME f g", "RENAME g f"]);
            }
            Write::Add => key.add_items(client, &other_items[..1]),
            Write::Grow => key.add_items(client, &generate_items("more-", 0..10 * self.capacity)),
            Write::Delete | Write::DeleteThenAdd => {
                assert!(key.remove_items(client, members).contains(&1));
                key.add_items(client, if write == Write::Delete { &[] } else { other_items });
            }
            Write::CompactThenAdd => {
                let first_index = if self.item_count > self.capacity { self.item_count / 2 } else { 0 };
                key.remove_items(client, &members[first_index..]);
                client.assert_ok("CF.COMPACT f");
                key.add_items(client, &other_items[first_index..]);
            }
            Write::Reset => {
                client.assert_ok("BF.RESET f");
                key.add_items(client, other_items);
            }
            Write::RenameOver | Write::CopyOver | Write::Union | Write::LoadOver => {
                let other = self.create_filter(client, "g", other_items);
                match write {
                    Write::RenameOver => client.assert_ok("RENAME g f"),
                    Write::CopyOver => run_commands(client, &["COPY g f REPLACE"]),
                    Write::Union => run_commands(client, &["BF.UNIONSTORE f g"]),
                    _ => {
                        let chunks = dump_filter(client, &other);
                        run_commands(client, &["DEL f"]);
                        load_dump(client, key, &chunks);
                    }
                }
            }
            Write::Rebuild => {
                let token = client.call(&format!("BF.REBUILD f BEGIN CAPACITY {}", self.capacity)).to_text();
                run_commands(client, &[&format!("BF.REBUILD f ADD {token} {}", other_items.join(" "))]);
                client.assert_ok(&format!("BF.REBUILD f COMMIT {token}"));
            }
            Write::Recreate | Write::Expire | Write::Flush => {
                let command = match write {
                    Write::Recreate => "DEL f",
                    Write::Expire => "PEXPIRE f 1",
                    _ => "FLUSHDB",
                };
                run_commands(client, &[command]);
                wait_until("the key to be gone", || client.call("EXISTS f").as_integer() == 0);
                self.create_filter(client, "f", other_items);
            }
        }
    }
}

fn run_commands(client: &mut Client, commands: &[&str]) {
    for command in commands {
        assert!(!client.call(command).has_error(), "{command}");
    }
}

fn assert_dump_contains(client: &mut Client, key: &FilterKey, chunks: &[Chunk], members: &[String]) {
    let copy = FilterKey::new("copy", key.kind);
    load_dump(client, &copy, chunks);
    copy.assert_contains_all(client, members);
    run_commands(client, &["DEL copy"]);
}

/// Runs each write after each chunk. Chunks are requested on randomly chosen connections.
fn check_scenario(scenario: Scenario, writes: &[Write]) {
    let mut rng = create_seeded_rng();
    let server = start_server_without_log();
    let mut client = server.connect();
    let mut pool = [server.connect(), server.connect()];
    for &write in writes.iter().filter(|&&write| scenario.supports(write)) {
        for chunk_count in 1.. {
            let [members, other_items] =
                [(); 2].map(|()| generate_items(&format!("{}-", rng.u32(..)), 0..scenario.item_count));
            run_commands(&mut client, &["DEL f g"]);
            let key = scenario.create_filter(&mut client, "f", &members);
            let mut reader = DumpReader::begin(&mut pool[rng.usize(..2)], &key);
            if !(1..chunk_count).all(|_| reader.read_chunk(&mut pool[rng.usize(..2)]).unwrap()) {
                break;
            }
            scenario.apply_write(&mut client, write, &key, &members, &other_items);

            // Half of the time, a second dump begins before the first continues.
            let overlapping = rng.bool().then(|| DumpReader::begin(&mut pool[rng.usize(..2)], &key));
            let result = reader.finish(&mut pool[rng.usize(..2)]);
            let context = format!("{scenario:?}: {write:?} after {chunk_count} chunks");
            assert_eq!(result.is_ok(), scenario.tolerates(write), "{context}: {:?}", result.as_ref().err());
            match result {
                Ok(chunks) => assert_dump_contains(&mut client, &key, &chunks, &members),
                Err(error) => assert_contains(&error, "changed"),
            }
            let overlapping_result = overlapping.map(|reader| reader.finish(&mut client));
            let current_chunks = DumpReader::begin(&mut client, &key).finish(&mut client).expect(&context);
            match overlapping_result {
                Some(Ok(chunks)) => assert!(chunks == current_chunks, "{context}"),
                Some(Err(_)) => assert!(
                    matches!(scenario.kind, Kind::Classic | Kind::ClassicCuckoo) && chunk_count == 1,
                    "{context}"
                ),
                None => {}
            }
        }
    }
}

#[test]
fn a_dump_of_one_layer_is_complete_or_fails() {
    for kind in ALL_KINDS.into_iter().chain([Kind::ClassicCuckoo]) {
        check_scenario(Scenario { kind, capacity: 400, item_count: 30 }, &WRITES);
    }
}

#[test]
fn a_dump_of_several_layers_is_complete_or_fails() {
    for kind in ALL_KINDS {
        check_scenario(Scenario { kind, capacity: 40, item_count: 200 }, &WRITES);
    }
}

#[test]
fn a_dump_of_a_layer_with_several_chunks_is_complete_or_fails() {
    for kind in ALL_KINDS {
        let capacity = match kind {
            Kind::Counting => 80_000,
            Kind::Window { .. } => 900_000,
            _ => 350_000,
        };
        check_scenario(Scenario { kind, capacity, item_count: 100 }, &[Write::Add, Write::RenameOver]);
    }
}
