//! Cases of `SCANDUMP` that `dump_consistency` does not generate.

use sepal::filter::Kind;

use crate::support::assertions::assert_contains;
use crate::support::dump_reader::DumpReader;
use crate::support::dumps::{Chunk, dump_bloom_filter, dump_filter, load_dump, parse_classic_counts};
use crate::support::environment::create_seeded_rng;
use crate::support::files::create_temp_dir;
use crate::support::filters::{ALL_KINDS, FilterKey, RATE_BOUNDED_KINDS, has_possible_loss};
use crate::support::items::generate_items;
use crate::support::server::{Server, start_server_without_log};
use crate::support::wait::wait_until;

#[test]
fn a_dump_does_not_continue_after_a_restart() {
    let directory = create_temp_dir();
    let server = Server::start(directory.path(), &[]);
    let readers = ALL_KINDS.map(|kind| {
        let mut client = server.connect();
        let key = FilterKey::reserve(&mut client, kind.name(), kind, 0.01, 100);
        DumpReader::begin(&mut client, &key)
    });
    server.kill();
    let server = Server::start(directory.path(), &[]);
    for reader in readers {
        assert_contains(&reader.finish(&mut server.connect()).unwrap_err(), "changed");
    }
}

#[test]
fn overlapping_classic_dumps_of_two_versions_fail_in_either_order() {
    let server = start_server_without_log();
    let mut client = server.connect();
    let key = FilterKey::reserve(&mut client, "f", Kind::Classic, 0.01, 100);
    for order in [[0, 1], [1, 0]] {
        let first = DumpReader::begin(&mut client, &key);
        client.assert_ok("BF.RESET f");
        let mut readers = [first, DumpReader::begin(&mut client, &key)];
        for index in order {
            assert_contains(&readers[index].read_chunk(&mut client).unwrap_err(), "changed");
        }
    }
    for reader in [(); 3].map(|()| DumpReader::begin(&mut client, &key)) {
        assert_eq!(reader.finish(&mut client).unwrap().len(), 2);
    }
}

#[test]
fn a_classic_dump_that_finds_its_key_missing_does_not_block_the_next() {
    let server = start_server_without_log();
    let mut client = server.connect();
    let key = FilterKey::reserve(&mut client, "f", Kind::Classic, 0.01, 100);
    let reader = DumpReader::begin(&mut client, &key);
    client.call("DEL f");
    assert_contains(&reader.finish(&mut client).unwrap_err(), "not found");
    FilterKey::reserve(&mut client, "f", Kind::Classic, 0.01, 100);
    assert_eq!(dump_bloom_filter(&mut client, "f").len(), 2);
}

#[test]
fn a_cuckoo_table_that_is_dropped_and_refilled_to_the_same_counts_fails_the_dump() {
    let server = start_server_without_log();
    let mut client = server.connect();
    let key = FilterKey::reserve(&mut client, "f", Kind::Cuckoo, 1e-7, 50);
    let last_item = generate_items("", 0..1000).into_iter().find(|item| {
        client.call(&format!("CF.ADD f {item}"));
        key.get_stat(&mut client, "layers") == 2
    });
    let reader = DumpReader::begin(&mut client, &key);
    key.remove_items(&mut client, &[last_item.unwrap()]);
    client.assert_ok("CF.COMPACT f");
    client.call("CF.ADD f other");
    assert_eq!(dump_filter(&mut client, &key)[0].data, reader.chunks[0].data, "the headers must be equal");
    assert_contains(&reader.finish(&mut client).unwrap_err(), "changed");
}

#[test]
fn a_new_window_generation_fails_the_dump() {
    let server = start_server_without_log();
    let mut client = server.connect();
    let key = FilterKey::reserve(&mut client, "f", Kind::Window { seconds: 1 }, 0.01, 100);
    let reader = DumpReader::begin(&mut client, &key);
    // The item is new in each generation, so only a new generation can add a layer.
    wait_until("a new generation", || {
        client.call("BF.ADD f a");
        key.get_stat(&mut client, "layers") > 1
    });
    assert_contains(&reader.finish(&mut client).unwrap_err(), "changed");
}

#[test]
fn a_chunk_of_another_filter_with_the_same_dimensions_is_rejected() {
    let server = start_server_without_log();
    let mut client = server.connect();
    let [first, second] = ["a", "b"].map(|seed| {
        client.assert_ok(&format!("BF.RESERVE {seed} 0.01 100 SEED {seed}"));
        dump_bloom_filter(&mut client, seed)
    });
    load_dump(&mut client, &FilterKey::new("f", Kind::Plain), &first[..1]);
    let Chunk { cursor, data } = &second[1];
    let reply = client.call_bytes(&[b"BF.LOADCHUNK", b"f", cursor.to_string().as_bytes(), data]);
    assert_contains(&reply.to_error(), "bad data");
}

#[test]
fn a_dump_in_sepal_format_preserves_the_possible_loss_mark() {
    let server = start_server_without_log();
    let mut client = server.connect();
    for (kind, is_marked) in RATE_BOUNDED_KINDS.into_iter().flat_map(|kind| [(kind, false), (kind, true)]) {
        client.assert_ok("FLUSHALL");
        let key = FilterKey::reserve(&mut client, "f", kind, 0.01, 100);
        client.assert_ok(if is_marked { "BF.UNSEAL f POSSIBLE-LOSS" } else { "BF.SEAL f" });
        let chunks = dump_filter(&mut client, &key);
        load_dump(&mut client, &FilterKey::new("copy", kind), &chunks);
        assert_eq!(has_possible_loss(&mut client, "copy"), is_marked, "{kind:?}");
    }
}

#[test]
fn the_counts_of_a_classic_combination_cover_its_bits_and_stay_within_its_capacity() {
    let mut rng = create_seeded_rng();
    let server = start_server_without_log();
    let mut client = server.connect();
    let prefix = format!("{}-", rng.u32(..));
    for (name, range) in [("a", 0..520), ("b", 520..1040)] {
        FilterKey::reserve(&mut client, name, Kind::Classic, 0.01, 1000)
            .add_items(&mut client, &generate_items(&prefix, range));
    }
    assert!(client.call("BF.UNIONSTORE union a b").as_integer() > 1000);
    assert_eq!(parse_classic_counts(&dump_bloom_filter(&mut client, "union")[0].data), [1000; 3]);

    // The sources share no item, but about a tenth of the bits are set in both.
    assert!(client.call("BF.INTERSTORE common a b").as_integer() < 50);
    let [total_count, layer_count, _] =
        parse_classic_counts(&dump_bloom_filter(&mut client, "common")[0].data);
    assert!(total_count == layer_count && layer_count > 100, "{total_count} and {layer_count}");
}
