//! Edge cases of cuckoo filters. These inputs have caused bugs in other servers.

use sepal::filter::{Filter, Kind, Options, Removal};

use crate::support::client::Client;
use crate::support::environment::create_seeded_rng;
use crate::support::filters::{FilterKey, call_pipelined, query_items};
use crate::support::items::generate_items;
use crate::support::server::Server;

fn create_key() -> FilterKey {
    FilterKey::new("k", Kind::Cuckoo)
}

fn get_cuckoo_info(client: &mut Client, field: &str) -> usize {
    client.call("CF.INFO k").get_field(field).as_integer()
}

#[test]
fn a_default_filter_holds_100_000_items_with_an_error_rate_under_one_percent() {
    let server = Server::start_empty(&[]);
    let mut client = server.connect();
    let members = generate_items("member-", 0..100_000);
    for batch in members.chunks(5000) {
        assert!(call_pipelined(&mut client, "CF.ADD k", batch).iter().all(|reply| reply == ":1\r\n"));
    }
    create_key().assert_contains_all(&mut client, &members);
    assert!(create_key().find_positives(&mut client, &generate_items("probe-", 0..400_000)).len() < 4000);
}

#[test]
fn duplicates_of_one_item_neither_force_growth_nor_block_other_items() {
    let server = Server::start_empty(&[]);
    let mut client = server.connect();
    for (options, duplicate_count) in [("EXPANSION 2", 40), ("EXPANSION 0", 5000), ("", 125)] {
        client.assert_ok(&format!("CF.RESERVE k 1024 ERROR 1e-6 SEED fixed {options}"));
        let size = get_cuckoo_info(&mut client, "Size");
        let duplicates = vec!["again".to_owned(); duplicate_count];
        create_key().add_items(&mut client, &duplicates);
        create_key().add_items(&mut client, &generate_items("other-", 0..1000));
        assert_eq!(
            (get_cuckoo_info(&mut client, "Size"), get_cuckoo_info(&mut client, "Number of filters")),
            (size, 1)
        );
        assert_eq!(client.call("CF.COUNT k again").as_integer(), duplicate_count);
        assert_eq!(create_key().remove_items(&mut client, &duplicates), vec![1; duplicate_count]);
        client.assert_reply("CF.EXISTS k again", ":0\r\n");
        client.assert_reply("DEL k", ":1\r\n");
    }
}

#[test]
fn duplicates_do_not_make_a_large_filter_grow_early() {
    let server = Server::start_empty(&[]);
    let mut client = server.connect();
    client.assert_ok("CF.RESERVE k 10000 EXPANSION 512 SEED fixed");
    create_key().add_items(&mut client, &generate_items("", 0..9900));
    create_key().add_items(&mut client, &vec!["again".to_owned(); 1000]);
    assert_eq!(get_cuckoo_info(&mut client, "Number of filters"), 1);
}

#[test]
fn a_filter_holds_its_capacity_even_if_every_item_is_duplicated() {
    let mut rng = create_seeded_rng();
    for (capacity, copy_count) in [(1000, 2), (100_000, 2), (100_000, 5)] {
        let options = Options::new(capacity, 0.01).kind(Kind::Cuckoo).expansion(0).seed(rng.u64(..));
        let mut filter = Filter::new(&options).unwrap();
        let adds = (0..capacity).map(|index| (index / copy_count).to_le_bytes());
        assert_eq!(
            filter.insert_many(adds.clone()).err(),
            None,
            "{capacity} adds, {copy_count} of each item"
        );
        assert!(adds.clone().all(|item| filter.count(item).unwrap() >= copy_count));
        assert!(filter.remove_many(adds).unwrap().iter().all(|&removal| removal == Removal::Removed));
        assert!(filter.is_empty());
    }
}

#[test]
fn deleting_from_a_scaled_filter_loses_no_other_item_and_compaction_frees_its_tables() {
    let server = Server::start_empty(&[]);
    let mut client = server.connect();
    client.assert_ok("CF.RESERVE k 1250 EXPANSION 2");
    let size = get_cuckoo_info(&mut client, "Size");
    let members = generate_items("", 0..10_000);
    create_key().add_items(&mut client, &members);
    assert!(get_cuckoo_info(&mut client, "Size") > 8 * size);
    for deleted_count in (1000..=members.len()).step_by(1000) {
        assert_eq!(
            create_key().remove_items(&mut client, &members[deleted_count - 1000..deleted_count]),
            [1; 1000]
        );
        client.assert_ok("CF.COMPACT k");
        create_key().assert_contains_all(&mut client, &members[deleted_count..]);
    }
    assert_eq!(
        (
            get_cuckoo_info(&mut client, "Number of items inserted"),
            get_cuckoo_info(&mut client, "Number of filters")
        ),
        (0, 1)
    );
    create_key().add_items(&mut client, &members);
    create_key().assert_contains_all(&mut client, &members);
}

#[test]
fn a_full_filter_rejects_adds_and_keeps_its_items() {
    let server = Server::start_empty(&[]);
    let mut client = server.connect();
    client.assert_ok("CF.RESERVE k 4 EXPANSION 0 SEED fixed");
    let candidates = generate_items("", 0..50);
    let replies = call_pipelined(&mut client, "CF.ADD k", &candidates);
    assert_eq!(replies[..4], [":1\r\n"; 4]);
    assert_eq!(replies[4..], ["-Filter is full\r\n"; 46]);
    assert_eq!(query_items(&mut client, "CF.INSERT k ITEMS", &candidates[48..]), [-1, -1]);
    assert_eq!(query_items(&mut client, "CF.INSERTNX k ITEMS", &candidates[3..5]), [0, -1]);
    create_key().assert_contains_all(&mut client, &candidates[..4]);
    client.assert_reply("CF.DEL k 0", ":1\r\n");
    client.assert_reply("CF.ADD k 4", ":1\r\n");
}

/// With one slot per bucket, an item that is added twice fills both of its buckets, so other inserts soon
/// fail.
#[test]
fn a_failed_insert_does_not_reduce_the_capacity_of_an_imported_table() {
    let server = Server::start_empty(&[]);
    let mut client = server.connect();
    let duplicated_items: Vec<_> =
        generate_items("twice-", 0..300).into_iter().flat_map(|item| [item.clone(), item]).collect();
    for expansion in [0u16, 1] {
        let counts = [0u64, 4096, 0, 1].map(u64::to_le_bytes).concat();
        let header = [counts, [1, 20, expansion].map(u16::to_le_bytes).concat()].concat();
        for (cursor, chunk) in [("1", header), ("4097", vec![0; 4096])] {
            assert!(!client.call_bytes(&[b"CF.LOADCHUNK", b"k", cursor.as_bytes(), &chunk]).has_error());
        }
        let replies = call_pipelined(&mut client, "CF.ADD k", &duplicated_items);
        let added = duplicated_items.iter().zip(replies).filter(|(_, reply)| reply == ":1\r\n");
        let added: Vec<_> = added.map(|(item, _)| item.clone()).collect();
        assert!(
            added.len() > 500
                && (added.len() < duplicated_items.len()
                    || get_cuckoo_info(&mut client, "Number of filters") > 1)
        );
        create_key().remove_items(&mut client, &added);
        client.assert_ok("CF.COMPACT k");
        create_key().add_items(&mut client, &generate_items("once-", 0..500));
        assert_eq!(get_cuckoo_info(&mut client, "Number of filters"), 1);
        client.assert_reply("DEL k", ":1\r\n");
    }
}

#[test]
fn invalid_capacities_are_rejected_before_allocation() {
    let server = Server::start_empty(&["--maxmemory", "16mb"]);
    let mut client = server.connect();
    for capacity in ["-1", "0", "1000000000000000000"] {
        for command in
            [format!("CF.INSERT k CAPACITY {capacity} ITEMS a"), format!("CF.RESERVE k {capacity}")]
        {
            client.assert_error(&command, "Capacity must be in the range");
        }
    }
    client.assert_error("CF.RESERVE k 100000000000", "OOM");
    client.assert_error("CF.RESERVE k 100 ERROR 1e-10", "at least 1e-9");
    client.assert_reply("DBSIZE", ":0\r\n");
}

#[test]
fn repeated_options_and_loadchunk_errors_have_redisbloom_precedence() {
    let server = Server::start_empty(&[]);
    let mut client = server.connect();
    client.assert_ok("CF.RESERVE k 1000 BUCKETSIZE 4 EXPANSION 3 BUCKETSIZE 8 EXPANSION 1");
    assert_eq!(
        (get_cuckoo_info(&mut client, "Bucket size"), get_cuckoo_info(&mut client, "Expansion rate")),
        (4, 4)
    );
    client.assert_reply("CF.LOADCHUNK k 1 junk", "-ERR item exists\r\n");
}

#[test]
fn a_command_of_the_other_family_returns_wrongtype() {
    let server = Server::start_empty(&[]);
    let mut client = server.connect();
    client.assert_reply("BF.ADD bloom a", ":1\r\n");
    client.assert_reply("CF.ADD cuckoo a", ":1\r\n");
    for verb in ["EXISTS", "MEXISTS", "ADD", "DEL", "COUNT"] {
        for command in [format!("BF.{verb} cuckoo a"), format!("CF.{verb} bloom a")] {
            client.assert_error(&command, "WRONGTYPE");
        }
    }
}
