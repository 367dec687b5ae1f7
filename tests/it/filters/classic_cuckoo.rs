//! Cuckoo filters in RedisBloom's layout, their settings, and classic filters with more than 256 layers.

use base64::prelude::{BASE64_STANDARD, Engine};
use sepal::filter::{Filter, Kind, MAX_CLASSIC_TABLES, Options, Removal};
use serde_json::Value;

use crate::support::assertions::assert_contains;
use crate::support::client::Client;
use crate::support::dumps::{Chunk, dump_filter, load_dump, parse_chunks, read_json_lines};
use crate::support::files::create_temp_dir;
use crate::support::filters::{FilterKey, call_pipelined};
use crate::support::items::generate_items;
use crate::support::resp::encode_command;
use crate::support::server::{Server, start_server_without_log};

fn create_cuckoo_key(name: &str) -> FilterKey {
    FilterKey::new(name, Kind::Cuckoo)
}

fn read_dump_bytes(client: &mut Client, key: &FilterKey) -> Vec<u8> {
    dump_filter(client, key).into_iter().flat_map(|chunk| chunk.data).collect()
}

fn get_info_fields<const COUNT: usize>(
    client: &mut Client,
    key: &str,
    names: [&str; COUNT],
) -> [usize; COUNT] {
    let info = client.call(&format!("CF.INFO {key}"));
    names.map(|name| info.get_field(name).as_integer())
}

fn get_kind(client: &mut Client, key: &str) -> String {
    client.call(&format!("BF.STATS {key}")).get_field("kind").to_text()
}

/// Returns the raw replies to `commands`, which are sent in pipelines of `pipeline_length`.
fn run_history(client: &mut Client, commands: &[Value], pipeline_length: usize) -> String {
    let mut replies = String::new();
    for pipeline in commands.chunks(pipeline_length) {
        let requests = pipeline.iter().flat_map(|command| encode_command(command.as_str().unwrap()));
        client.send(&requests.collect::<Vec<_>>());
        replies.extend(pipeline.iter().map(|_| client.receive_raw()));
    }
    replies
}

#[test]
fn recorded_histories_give_the_replies_and_bytes_of_redisbloom() {
    let directory = create_temp_dir();
    let flags = ["--appendfsync", "no"];
    let server = Server::start(directory.path(), &flags);
    let mut client = server.connect();
    let mut expected_dumps = Vec::new();
    for history in read_json_lines("cuckoo-histories.jsonl") {
        // Only the requests of a pipeline are coalesced.
        for pipeline_length in [1, 1000] {
            let reserve_arguments = history["reserve"].as_str().unwrap();
            client.assert_ok(&format!("CONFIG SET cf-max-expansions {}", history["max_expansions"]));
            client.assert_ok(&format!("CF.RESERVE k {reserve_arguments} CLASSIC"));
            let replies = run_history(&mut client, history["commands"].as_array().unwrap(), pipeline_length);
            assert_eq!(history["replies"], replies, "{reserve_arguments}");
            let key = create_cuckoo_key(&format!("k{}", expected_dumps.len()));
            client.assert_ok(&format!("RENAME k {}", key.name));
            let expected = BASE64_STANDARD.decode(history["dump"].as_str().unwrap()).unwrap();
            assert_eq!(read_dump_bytes(&mut client, &key), expected, "{reserve_arguments}");
            expected_dumps.push((key, expected));
        }
    }
    server.kill();
    let server = Server::start(directory.path(), &flags);
    for (key, expected) in expected_dumps {
        assert_eq!(read_dump_bytes(&mut server.connect(), &key), expected, "{key:?} after the log's replay");
    }
}

#[test]
fn the_settings_give_the_defaults_of_a_classic_filter() {
    const FIELDS: [&str; 4] = ["Number of buckets", "Bucket size", "Max iterations", "Expansion rate"];
    let server = start_server_without_log();
    let mut client = server.connect();
    client.assert_reply("CF.INSERT defaults CLASSIC ITEMS a", "*1\r\n:1\r\n");
    assert_eq!(get_info_fields(&mut client, "defaults", FIELDS), [512, 2, 20, 1]);

    client.assert_ok(
        "CONFIG SET cf-bucket-size 4 cf-max-iterations 7 cf-expansion-factor 3 bf-default-kind classic",
    );
    assert_eq!(client.call("CONFIG GET cf-*").get_field("cf-expansion-factor").to_text(), "3");
    client.assert_reply("CF.ADD implicit a", ":1\r\n");
    assert_eq!(get_info_fields(&mut client, "implicit", FIELDS), [256, 4, 7, 4]);
    client.assert_reply("CF.INSERTNX explicit CAPACITY 3 BUCKETSIZE 1 EXPANSION 0 ITEMS a", "*1\r\n:1\r\n");
    assert_eq!(get_info_fields(&mut client, "explicit", FIELDS), [4, 1, 7, 0]);
    client.assert_ok("CF.RESERVE plain 100 PLAIN ERROR 0.001");
    assert_eq!(get_kind(&mut client, "plain"), "cuckoo");
    assert_eq!(get_info_fields(&mut client, "plain", ["Expansion rate"]), [2]);

    client.assert_ok("BF.RESET implicit");
    let token = client.call("BF.REBUILD implicit BEGIN").to_text();
    client.assert_ok(&format!("BF.REBUILD implicit COMMIT {token}"));
    assert_eq!(get_kind(&mut client, "implicit"), "classic-cuckoo");
    assert_eq!(get_info_fields(&mut client, "implicit", FIELDS), [256, 4, 7, 4]);

    client.assert_ok("CONFIG SET cf-max-expansions 1");
    client.assert_reply("CF.ADD implicit a", "-Maximum expansions reached\r\n");
    client.assert_reply("CF.ADD plain a", ":1\r\n");
}

#[test]
fn invalid_options_create_nothing() {
    let server = start_server_without_log();
    let mut client = server.connect();
    for (command, expected) in [
        ("CF.RESERVE k 100 CLASSIC ERROR 0.01", "takes no ERROR"),
        ("CF.INSERT k SEED s CLASSIC ITEMS a", "takes no SEED"),
        ("CF.RESERVE k 100 CLASSIC PLAIN", "exclude each other"),
        ("CF.RESERVE k 100 CLASSIC BUCKETSIZE", "wrong number of arguments"),
        ("CF.RESERVE k 7 CLASSIC BUCKETSIZE 4", "Capacity must be in the range"),
        ("CONFIG SET cf-bucket-size 256", "255"),
        ("CONFIG SET cf-max-expansions 0", "65536"),
    ] {
        client.assert_error(command, expected);
    }
    client.assert_reply("DBSIZE", ":0\r\n");
}

#[test]
fn a_dump_fails_after_changes_that_restore_the_counters() {
    let server = start_server_without_log();
    let mut client = server.connect();
    client.assert_reply("CF.INSERT k CLASSIC ITEMS a", "*1\r\n:1\r\n");
    assert_eq!(client.call("CF.SCANDUMP k 0").to_array()[0].as_integer(), 1);
    client.assert_reply("CF.ADD k b", ":1\r\n");
    client.assert_reply("CF.DEL k a", ":1\r\n");
    client.assert_ok("CF.COMPACT k");
    client.assert_error("CF.SCANDUMP k 1", "changed");
}

#[test]
fn copies_that_sepal_0_1_0_only_counted_are_stored_in_the_dump() {
    let server = start_server_without_log();
    let mut client = server.connect();
    for recording in read_json_lines("classic-cuckoo-0.1.0.jsonl") {
        let [added_count, repeat_count] =
            ["added", "repeats"].map(|name| recording[name].as_u64().unwrap() as usize);
        let [original, copy] = ["original", "copy"].map(create_cuckoo_key);
        client.assert_ok("FLUSHALL");
        load_dump(&mut client, &original, &parse_chunks(&recording["chunks"]));
        let chunks = dump_filter(&mut client, &original);
        let has_redisbloom_format = chunks[0].cursor == 1;
        assert_eq!(has_redisbloom_format, repeat_count < 1000, "{repeat_count} repeats");

        load_dump(&mut client, &copy, &chunks);
        let removals = copy.remove_items(&mut client, &vec!["repeated".into(); repeat_count]);
        assert_eq!(removals, vec![1; repeat_count]);
        copy.assert_contains_all(&mut client, &generate_items("member-", 0..added_count));
    }
}

/// The checksums are the CRC-32 of RedisBloom's dumps after the same commands.
#[test]
fn filters_with_over_a_thousand_layers_match_redisbloom_and_persist() {
    let directory = create_temp_dir();
    let flags = ["--appendfsync", "no"];
    let mut server = Server::start(directory.path(), &flags);
    let mut client = server.connect();
    let cuckoo = create_cuckoo_key("cuckoo");
    client.assert_ok("CF.RESERVE cuckoo 4 CLASSIC");
    cuckoo.add_items(&mut client, &generate_items("member-", 0..6000));
    assert_eq!(crc32fast::hash(&read_dump_bytes(&mut client, &cuckoo)), 0xf6c8_8ada);
    call_pipelined(&mut client, "CF.DEL cuckoo", &generate_items("member-", 0..2000));
    client.assert_ok("CF.COMPACT cuckoo");
    // RedisBloom cannot grow this filter any further.
    let bloom = FilterKey::new("bloom", Kind::Classic);
    client.assert_ok("BF.RESERVE bloom 0.01 1 EXPANSION 1 CLASSIC");
    bloom.add_items(&mut client, &generate_items("member-", 0..2190));

    // The first restart replays the log, and the second reads a snapshot.
    for _ in 0..2 {
        server.kill();
        server = Server::start(directory.path(), &flags);
        client = server.connect();
        for (key, layer_count, checksum) in [(&cuckoo, 1000, 0x2dd0_b406), (&bloom, 1067, 0x5204_f5c4)] {
            assert_eq!(key.get_stat(&mut client, "layers"), layer_count);
            let chunks = dump_filter(&mut client, key);
            client.call(&format!("DEL {}", key.name));
            load_dump(&mut client, key, &chunks);
            assert_eq!(crc32fast::hash(&read_dump_bytes(&mut client, key)), checksum, "{key:?}");
        }
        client.assert_ok("SAVE");
    }
    for (key, first_new_number) in [(cuckoo, 6000), (bloom, 2190)] {
        let layer_count = key.get_stat(&mut client, "layers");
        key.add_items(&mut client, &generate_items("member-", first_new_number..first_new_number + 100));
        assert!(key.get_stat(&mut client, "layers") > layer_count);
        key.assert_contains_all(&mut client, &generate_items("member-", 2000..first_new_number + 100));
    }
}

#[test]
fn a_filter_at_the_table_limit_loads_and_rejects_further_growth() {
    let server = start_server_without_log();
    let mut client = server.connect();
    let encode_header = |bucket_count: u64, table_count: usize| {
        let counts = [table_count as u64, bucket_count, 0, table_count as u64].map(u64::to_le_bytes);
        [counts.as_flattened(), [1u16; 3].map(u16::to_le_bytes).as_flattened()].concat()
    };
    for (header, expected) in
        [(encode_header(1, MAX_CLASSIC_TABLES + 1), "table count"), (encode_header(1 << 33, 1), "4 GiB")]
    {
        assert_contains(&client.call_bytes(&[b"CF.LOADCHUNK", b"k", b"1", &header]).to_error(), expected);
    }
    let key = create_cuckoo_key("k");
    load_dump(&mut client, &key, &[Chunk { cursor: 1, data: encode_header(1, MAX_CLASSIC_TABLES) }]);
    let cursors: Vec<_> = (2..MAX_CLASSIC_TABLES + 2).map(|cursor| format!("{cursor} x")).collect();
    assert!(call_pipelined(&mut client, "CF.LOADCHUNK k", &cursors).iter().all(|reply| reply == "+OK\r\n"));
    client.assert_error("CF.ADD k a", "65535 cuckoo tables");
    client.assert_ok("CF.COMPACT k");
    assert_eq!(key.get_stat(&mut client, "layers"), MAX_CLASSIC_TABLES);
}

#[test]
fn the_library_frees_the_tables_that_removals_empty() {
    let mut filter = Filter::new(&Options::new(64, 0.01).kind(Kind::ClassicCuckoo).expansion(1)).unwrap();
    let members = generate_items("member-", 0..1000);
    filter.insert_many(&members).unwrap();
    assert!(filter.layer_count() > 15);
    assert_eq!(filter.remove_many(&members[10..]).unwrap(), [Removal::Removed; 990]);
    assert_eq!(filter.layer_count(), 1);
    assert_eq!(filter.contains_many(&members[..10]), [true; 10]);
}
