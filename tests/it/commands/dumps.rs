//! `BF.SCANDUMP` and `BF.LOADCHUNK`, with dumps recorded from Redis and with Sepal's own.

use sepal::filter::Kind;
use serde_json::Value;

use crate::support::assertions::assert_contains;
use crate::support::client::Client;
use crate::support::dumps::{
    Chunk, RecordedDump, dump_bloom_filter, encode_load_request, load_dump, read_recorded_dumps,
};
use crate::support::environment::create_seeded_rng;
use crate::support::files::create_temp_dir;
use crate::support::filters::FilterKey;
use crate::support::items::generate_items;
use crate::support::resp::Reply;
use crate::support::server::Server;

fn send_chunk(client: &mut Client, key: &str, chunk: &Chunk) -> Reply {
    client.send(&encode_load_request(&FilterKey::new(key, Kind::Plain), chunk));
    client.receive()
}

#[track_caller]
fn load_bloom_dump(client: &mut Client, key: &str, chunks: &[Chunk]) {
    load_dump(client, &FilterKey::new(key, Kind::Plain), chunks);
}

fn read_bloom_recordings() -> Vec<RecordedDump> {
    let filters = read_recorded_dumps("BF");
    assert_eq!(filters.len(), 5);
    filters
}

/// Creates a filter with several layers, the last of which spans several chunks. Returns its items.
fn create_large_filter(client: &mut Client, key: &str) -> Vec<String> {
    let members = generate_items("member-", 0..5000);
    client.assert_ok(&format!("BF.RESERVE {key} 0.001 1000 EXPANSION 1500 SEED pepper"));
    client.add_items(key, &members);
    members
}

#[test]
fn redisbloom_dumps_return_the_recorded_results_and_round_trip_unchanged() {
    for RecordedDump { line, chunks, members } in read_bloom_recordings() {
        let server = Server::start_empty(&[]);
        let mut client = server.connect();
        load_bloom_dump(&mut client, "f", &chunks);
        client.assert_contains_all("f", &members);
        let positives = client.find_positives("f", &generate_items("probe-", 0..20_000));
        assert_eq!(Value::from(positives), line["positive_probes"], "{}", line["name"]);
        assert!(dump_bloom_filter(&mut client, "f") == chunks, "{}", line["name"]);
        for cursor in [0].into_iter().chain(chunks.iter().map(|chunk| chunk.cursor)).take(chunks.len()) {
            client.call(&format!("BF.SCANDUMP f {cursor}"));
        }
        client.assert_reply(
            &format!("BF.SCANDUMP f {}", chunks.last().unwrap().cursor),
            line["last_reply"].as_str().unwrap(),
        );
    }
}

#[test]
fn classic_filters_are_bit_identical_to_redisbloom_and_grow_identically_after_import() {
    for RecordedDump { line, chunks, members } in read_bloom_recordings() {
        let server = Server::start_empty(&[]);
        let mut client = server.connect();
        let options = line["reserve"].to_string().replace(['[', ']', '"', ','], " ");
        client.assert_ok(&format!("BF.RESERVE made {options} CLASSIC"));
        client.add_items("made", &members);
        assert!(dump_bloom_filter(&mut client, "made") == chunks, "{}", line["name"]);

        load_bloom_dump(&mut client, "loaded", &chunks);
        let extra_items = generate_items("more-", 0..10_000);
        if options.contains("NONSCALING") {
            assert_contains(
                &client.call(&format!("BF.MADD loaded {}", extra_items.join(" "))).get_last_error(),
                "is full",
            );
        } else {
            assert_eq!(client.add_items("loaded", &extra_items), client.add_items("made", &extra_items));
            client.assert_contains_all("loaded", &extra_items);
            let grown_chunks = dump_bloom_filter(&mut client, "loaded");
            assert!(
                grown_chunks.len() > chunks.len() && grown_chunks == dump_bloom_filter(&mut client, "made"),
                "{}",
                line["name"]
            );
        }
        client.assert_contains_all("loaded", &members);
    }
}

#[test]
fn a_scaled_filter_is_copied_to_another_server_in_bounded_chunks() {
    let source = Server::start_empty(&[]);
    let target = Server::start_empty(&[]);
    let mut source = source.connect();
    let mut target = target.connect();
    let members = create_large_filter(&mut source, "f");
    let chunks = dump_bloom_filter(&mut source, "f");
    assert!(chunks.len() > 4 && chunks.iter().all(|chunk| chunk.data.len() <= (1 << 20) + 28));

    load_bloom_dump(&mut target, "f", &chunks);
    target.assert_contains_all("f", &members);
    assert_eq!(target.call("BF.INFO f"), source.call("BF.INFO f"));
    for client in [&mut source, &mut target] {
        client.add_items("f", &generate_items("more-", 0..1000));
    }
    assert!(dump_bloom_filter(&mut target, "f") == dump_bloom_filter(&mut source, "f"), "the dumps differ");
}

#[test]
fn a_partially_loaded_filter_rejects_commands_and_survives_snapshots() {
    let RecordedDump { chunks, members, .. } = read_bloom_recordings().remove(2);
    let dir = create_temp_dir();
    let mut server = Server::start(dir.path(), &[]);
    server.connect().add_items("other", &members);
    load_bloom_dump(&mut server.connect(), "half", &chunks[..1]);
    // The first restart replays the log, and the second reads a snapshot.
    for round in 0..3 {
        let mut client = server.connect();
        for command in ["BF.EXISTS half a", "BF.MEXISTS half a", "BF.ADD half a", "BF.SCANDUMP half 0"] {
            assert_contains(&client.call(command).get_last_error(), "load");
        }
        client.assert_contains_all("other", &members);
        if round > 0 {
            client.assert_ok("SAVE");
        }
        server.kill();
        server = Server::start(dir.path(), &[]);
    }
    let mut client = server.connect();
    load_bloom_dump(&mut client, "half", &chunks[1..]);
    client.assert_contains_all("half", &members);
}

#[test]
fn a_completed_load_survives_kill_9() {
    let classic = read_bloom_recordings().remove(2);
    let dir = create_temp_dir();
    let server = Server::start(dir.path(), &[]);
    let mut client = server.connect();
    let members = create_large_filter(&mut client, "original");
    let chunks = dump_bloom_filter(&mut client, "original");
    load_bloom_dump(&mut client, "plain", &chunks[..2]);
    client.assert_ok("SAVE");
    load_bloom_dump(&mut client, "plain", &chunks[2..]);
    load_bloom_dump(&mut client, "classic", &classic.chunks);
    server.kill();

    let server = Server::start(dir.path(), &[]);
    let mut client = server.connect();
    client.assert_contains_all("plain", &members);
    assert!(
        dump_bloom_filter(&mut client, "plain") == chunks
            && dump_bloom_filter(&mut client, "classic") == classic.chunks
    );
}

/// Returns a recorded single-layer header with each of `fields` written at its offset.
fn create_modified_header(fields: &[(usize, &[u8])]) -> Chunk {
    let Chunk { cursor, data: mut header } = read_bloom_recordings().remove(0).chunks.remove(0);
    for (offset, bytes) in fields {
        header[*offset..][..bytes.len()].copy_from_slice(bytes);
    }
    Chunk { cursor, data: header }
}

#[test]
fn invalid_headers_are_rejected() {
    let server = Server::start_empty(&[]);
    let mut client = server.connect();
    let cases: &[(&str, usize, &[u8])] = &[
        ("items", 0, &[0xff; 8]),
        ("no layers", 8, &[0; 4]),
        ("missing layers", 8, &[0xff; 4]),
        ("expansion", 16, &[0xff; 4]),
        ("no bytes", 20, &[0; 16]),
        ("bytes", 20, &[0xff; 8]),
        ("bits", 28, &[0xff; 8]),
        ("layer's items", 36, &[0xff; 8]),
        ("zero rate", 44, &[0; 8]),
        ("rate above 1", 44, &7f64.to_le_bytes()),
        ("rate not a number", 44, &f64::NAN.to_le_bytes()),
        ("no probes", 60, &[0; 4]),
        ("probes", 60, &[0xff; 4]),
        ("no capacity", 64, &[0; 8]),
        ("capacity", 64, &[0xff; 8]),
        ("power of two", 72, &[200]),
    ];
    for &(description, offset, bytes) in cases {
        assert!(
            send_chunk(&mut client, "f", &create_modified_header(&[(offset, bytes)])).has_error(),
            "{description}"
        );
    }
    assert_contains(
        &send_chunk(&mut client, "f", &create_modified_header(&[(12, &[1])])).to_error(),
        "32-bit hash",
    );
    let header = create_modified_header(&[]).data;
    for len in 0..header.len() {
        assert_contains(
            &send_chunk(&mut client, "f", &Chunk { cursor: 1, data: header[..len].to_vec() }).to_error(),
            "bad data",
        );
    }
    assert_eq!(client.call("DBSIZE").as_integer(), 0);
}

#[test]
fn an_oversized_dump_is_rejected_before_allocation() {
    let server = Server::start_empty(&["--maxmemory", "16mb"]);
    let mut client = server.connect();
    for bytes in [1u64 << 25, 1 << 36, 1 << 60] {
        let header = create_modified_header(&[(20, &bytes.to_le_bytes()), (28, &(bytes * 8).to_le_bytes())]);
        let error = send_chunk(&mut client, "f", &header).to_error();
        assert!(error.starts_with("OOM") || (bytes == 1 << 60 && error.contains("bad data")), "{error}");
    }
    assert_eq!(client.call("DBSIZE").as_integer(), 0);
    client.assert_reply("BF.ADD f a", ":1\r\n");
}

#[test]
fn corrupted_and_out_of_order_chunks_are_rejected() {
    let mut rng = create_seeded_rng();
    let server = Server::start_empty(&[]);
    let mut client = server.connect();
    let members = generate_items("member-", 0..500);
    client.add_items("original", &members);
    let chunks = dump_bloom_filter(&mut client, "original");
    for (index, Chunk { cursor, data }) in chunks.iter().enumerate() {
        for offset in 0..data.len() {
            let mut corrupted = data.clone();
            corrupted[offset] ^= 1 << rng.u8(..8);
            assert_contains(
                &send_chunk(&mut client, "f", &Chunk { cursor: *cursor, data: corrupted }).to_error(),
                "bad data",
            );
        }
        for later_chunk in &chunks[index + 1..] {
            assert!(send_chunk(&mut client, "f", later_chunk).has_error());
        }
        load_bloom_dump(&mut client, "f", &chunks[index..=index]);
    }
    // No chunk overwrites a completely loaded filter.
    assert!(chunks.iter().all(|chunk| send_chunk(&mut client, "f", chunk).has_error()));
    assert!(dump_bloom_filter(&mut client, "f") == chunks, "the dump has changed");
}
