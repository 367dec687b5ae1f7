//! Client-side caching: which reads are tracked, what invalidates them, and the order of messages and replies.

use std::thread;

use crate::support::assertions::assert_contains;
use crate::support::client::Client;
use crate::support::resp::encode_command;
use crate::support::server::Server;
use crate::support::tracking::{
    INVALIDATE_ALL, collect_messages, enable_tracking, format_invalidation, run_pipeline,
};
use crate::support::wait::wait_until;

const NO_MESSAGES: [&str; 0] = [];
const OK: &str = "+OK\r\n";
const QUEUED: &str = "+QUEUED\r\n";
const FALSE: &str = "#f\r\n";
const TRUE: &str = "#t\r\n";

/// Returns a server, a tracking client with `options`, and another client.
fn start_server(options: &str) -> (Server, Client, Client) {
    let server = Server::start_empty(&["--threads", "2"]);
    let (reader, writer) = (enable_tracking(server.connect(), options), server.connect());
    (server, reader, writer)
}

#[track_caller]
fn run_commands(client: &mut Client, commands: &str) {
    for command in commands.split_terminator(';') {
        assert!(!client.call(command).has_error(), "{command}");
    }
}

#[test]
fn every_change_to_a_key_invalidates_it_once() {
    let (_server, mut reader, mut writer) = start_server("");
    for (setup, change) in [
        ("", "BF.ADD k a"),
        ("", "BF.RESERVE k 0.01 100"),
        ("", "SET k 1"),
        ("SET k 1", "INCR k"),
        ("BF.ADD k a", "BF.MADD k b c"),
        ("BF.ADD k a", "EVAL redis.call('BF.ADD','k','b') 0"),
        ("BF.ADD k a", "MULTI; BF.ADD k b; BF.ADD k c; EXEC"),
        ("BF.INSERT k COUNTING ITEMS a", "BF.DEL k a"),
        ("CF.ADD k a", "CF.DEL k a"),
        ("BF.ADD k a", "BF.RESET k"),
        ("BF.ADD k a", "BF.SEAL k"),
        ("BF.ADD k a; BF.SEAL k", "BF.UNSEAL k"),
        ("BF.ADD k a", "DEL k"),
        ("BF.ADD k a", "EXPIRE k 1000"),
        ("BF.ADD k a; EXPIRE k 1000", "PERSIST k"),
        ("BF.ADD k a", "RENAME k other"),
        ("BF.ADD k a", "MOVE k 1"),
        ("BF.ADD other a", "RENAME other k"),
        ("BF.ADD other a", "COPY other k"),
        ("BF.ADD other a", "BF.UNIONSTORE k other"),
    ] {
        run_commands(&mut writer, &format!("DEL k other;{setup}"));
        run_pipeline(&mut reader, &[]);
        assert_eq!(collect_messages(&mut reader, &["EXISTS k"]), NO_MESSAGES);
        run_commands(&mut writer, change);
        // The message arrives although the reader sends nothing.
        assert_eq!(reader.receive_raw(), format_invalidation("k"), "{change}");
        run_commands(&mut writer, "SET k 2");
        assert_eq!(collect_messages(&mut reader, &[]), NO_MESSAGES, "{change}");
    }
}

#[test]
fn flushes_and_swaps_invalidate_all_keys() {
    let (_server, mut reader, mut writer) = start_server("");
    for change in ["FLUSHALL", "FLUSHDB", "SWAPDB 0 1"] {
        reader.assert_reply("BF.EXISTS k a", FALSE);
        writer.assert_ok(change);
        assert_eq!(reader.receive_raw(), INVALIDATE_ALL, "{change}");
        assert_eq!(writer.get_info_number("tracking_total_keys"), 0);
    }
}

#[test]
fn a_rebuild_invalidates_at_its_commit_and_a_repeated_add_invalidates_nothing() {
    let (_server, mut reader, mut writer) = start_server("");
    run_commands(&mut writer, "BF.ADD k old");
    reader.assert_reply("BF.EXISTS k old", TRUE);
    let token = writer.call("BF.REBUILD k BEGIN").to_text();
    run_commands(&mut writer, &format!("BF.REBUILD k ADD {token} new; BF.ADD k old; BF.ADD other a"));
    assert_eq!(collect_messages(&mut reader, &[]), NO_MESSAGES);
    writer.assert_ok(&format!("BF.REBUILD k COMMIT {token}"));
    assert_eq!(reader.receive_raw(), format_invalidation("k"));
}

#[test]
fn time_alone_invalidates_an_expiring_key_and_a_window_filter() {
    let (_server, mut reader, mut writer) = start_server("");
    run_commands(&mut writer, "BF.INSERT window WINDOW 2 ITEMS a; BF.ADD k a; PEXPIRE k 2000");
    assert_eq!(run_pipeline(&mut reader, &["BF.EXISTS k a", "BF.EXISTS window a"]), [TRUE, TRUE]);
    let mut messages = [reader.receive_raw(), reader.receive_raw()];
    messages.sort();
    assert_eq!(messages, ["k", "window"].map(format_invalidation));
    let frames = run_pipeline(&mut reader, &["BF.EXISTS window a", "BF.EXISTS k a"]);
    assert_eq!(frames.iter().filter(|frame| *frame == FALSE).count(), 2, "{frames:?}");
}

#[test]
fn a_message_follows_the_reads_that_it_invalidates_and_precedes_the_reply_to_a_plain_write() {
    let (_server, mut client, _) = start_server("");
    let message = &*format_invalidation("k");
    let pipeline = ["BF.ADD held a", "BF.EXISTS k a", "BF.ADD k a", "BF.EXISTS k a"];
    assert_eq!(run_pipeline(&mut client, &pipeline), [TRUE, FALSE, message, TRUE, TRUE]);
    assert_eq!(
        run_pipeline(&mut client, &["MULTI", "BF.EXISTS k b", "BF.ADD k b", "EXEC"]),
        [OK, QUEUED, QUEUED, "*2\r\n#f\r\n#t\r\n", message]
    );
    let script = "EVAL return{redis.call('BF.EXISTS','k','c'),redis.call('BF.ADD','k','c')} 0";
    assert_eq!(run_pipeline(&mut client, &[script]), ["*2\r\n:0\r\n:1\r\n", message]);
}

#[test]
fn a_cache_never_keeps_a_stale_value_under_concurrent_writes() {
    let (_server, mut reader, mut writer) = start_server("");
    let final_reply = "$4\r\n2000\r\n";
    thread::scope(|scope| {
        scope.spawn(|| (0..2000).for_each(|_| run_commands(&mut writer, "INCR k")));
        // The reader reads again only after a message, so a lost or early message makes it time out.
        loop {
            reader.send(&encode_command("GET k"));
            let reply = reader.receive_raw();
            assert!(!reply.starts_with('>'), "a message arrived for a key that was not cached");
            if reply == final_reply {
                break;
            }
            assert_eq!(reader.receive_raw(), format_invalidation("k"));
        }
    });
}

#[test]
fn the_handshake_of_rueidis_tracks_only_the_reads_that_opt_in() {
    let server = Server::start_empty(&[]);
    let mut client = Client::connect_expecting_resp3(server.port);
    let handshake = [
        "HELLO 3",
        "CLIENT TRACKING ON OPTIN",
        "CLIENT SETINFO LIB-NAME rueidis",
        "CLIENT SETINFO LIB-VER 1.0",
    ];
    assert_eq!(run_pipeline(&mut client, &handshake)[1..], [OK; 3]);
    let reads = ["CLIENT CACHING YES", "MULTI", "PTTL k", "BF.EXISTS k a", "EXEC", "BF.EXISTS uncached a"];
    assert_eq!(run_pipeline(&mut client, &reads), [OK, OK, QUEUED, QUEUED, "*2\r\n:-2\r\n#f\r\n", FALSE]);
    run_commands(&mut server.connect(), "BF.ADD uncached a; BF.ADD k a");
    assert_eq!(collect_messages(&mut client, &[]), [format_invalidation("k")]);
}

#[test]
fn optout_exempts_only_the_next_request_even_if_it_is_coalesced() {
    let (_server, mut reader, mut writer) = start_server("OPTOUT");
    run_pipeline(&mut reader, &["CLIENT CACHING NO", "BF.EXISTS exempt a", "BF.EXISTS j a"]);
    run_pipeline(&mut reader, &["CLIENT CACHING NO", "BF.EXISTS k a", "BF.EXISTS k b"]);
    run_commands(&mut writer, "BF.ADD exempt a; BF.ADD j a; BF.ADD k a");
    assert_eq!(collect_messages(&mut reader, &[]), ["j", "k"].map(format_invalidation));
}

#[test]
fn noloop_omits_only_the_messages_for_the_own_writes_of_the_client() {
    // With one thread, the exemption of one client could leak to another.
    let server = Server::start_empty(&["--threads", "1"]);
    let mut client = enable_tracking(server.connect(), "NOLOOP");
    let mut other_client = enable_tracking(server.connect(), "");
    let mut writer = server.connect();
    other_client.assert_reply("BF.EXISTS k a", FALSE);
    client.assert_reply("BF.EXISTS k a", FALSE);
    client.assert_reply("BF.ADD k a", TRUE);
    assert_eq!(other_client.receive_raw(), format_invalidation("k"));
    run_commands(&mut writer, "BF.ADD k b");
    assert_eq!(collect_messages(&mut client, &[]), [format_invalidation("k")]);
}

#[test]
fn tracking_ends_with_off_reset_and_the_connection() {
    let (server, _, mut writer) = start_server("");
    for command in ["CLIENT TRACKING OFF", "RESET", "QUIT"] {
        let mut reader = enable_tracking(server.connect(), "");
        reader.assert_reply("BF.EXISTS k a", FALSE);
        assert_eq!(writer.get_info_number("tracking_total_keys"), 1);
        reader.send(&encode_command(command));
        wait_until("an empty tracking table", || writer.get_info_number("tracking_total_keys") == 0);
        assert_eq!(writer.get_info_number("tracking_clients"), 0, "{command}");
    }
}

#[test]
fn trackinginfo_describes_the_mode_and_unsupported_modes_are_rejected() {
    let (_server, mut client, mut resp2_client) = start_server("OPTIN NOLOOP");
    resp2_client.assert_error("CLIENT TRACKING ON", "requires RESP3");
    resp2_client.assert_error("CLIENT TRACKING ON REDIRECT 1", "REDIRECT is not supported");
    resp2_client.assert_error("CLIENT CACHING YES", "requires CLIENT TRACKING ON");
    resp2_client.assert_reply("CLIENT GETREDIR", ":-1\r\n");
    assert_eq!(resp2_client.call("CLIENT TRACKINGINFO").get_field("flags").to_array()[0].to_text(), "off");
    for (command, expected_error) in [
        ("CLIENT TRACKING ON BCAST", "not supported"),
        ("CLIENT TRACKING ON PREFIX a", "not supported"),
        ("CLIENT TRACKING ON OPTIN OPTOUT", "both OPTIN mode and OPTOUT mode"),
        ("CLIENT TRACKING ON OPTOUT", "CLIENT TRACKING OFF first"),
        ("CLIENT TRACKING ON UNKNOWN", "syntax error"),
        ("CLIENT TRACKING 1", "syntax error"),
        ("CLIENT CACHING NO", "OPTOUT mode"),
        ("HELLO 2", "CLIENT TRACKING OFF before HELLO 2"),
    ] {
        assert_contains(&run_pipeline(&mut client, &[command])[0], expected_error);
    }
    client.assert_ok("CLIENT CACHING YES");
    client.assert_reply("CLIENT GETREDIR", ":0\r\n");
    client.assert_reply(
        "CLIENT TRACKINGINFO",
        "%3\r\n$5\r\nflags\r\n~4\r\n$2\r\non\r\n$5\r\noptin\r\n$11\r\ncaching-yes\r\n$6\r\nnoloop\r\n\
         $8\r\nredirect\r\n:0\r\n$8\r\nprefixes\r\n*0\r\n",
    );
}

fn create_long_key(index: usize) -> String {
    format!("{index:04000}")
}

#[test]
fn a_full_table_invalidates_every_key_that_it_evicts() {
    let server = Server::start_empty(&["--maxmemory", "64mb"]);
    let mut reader = enable_tracking(server.connect(), "");
    let key_count = 2000;
    let mut message_count = 0;
    for index in 0..key_count {
        let messages = collect_messages(&mut reader, &[&format!("EXISTS {}", create_long_key(index))]);
        assert!(!messages.contains(&format_invalidation(&create_long_key(index))));
        message_count += messages.len();
    }
    let tracked_count = server.connect().get_info_number("tracking_total_keys");
    assert!(tracked_count * 4000 <= 4 << 20, "{tracked_count} keys are tracked");
    assert_eq!(tracked_count + message_count, key_count);
}

#[test]
fn the_messages_for_a_client_that_does_not_read_collapse_into_one() {
    let (_server, mut reader, mut writer) = start_server("");
    let keys: Vec<_> = (0..200).map(create_long_key).collect();
    reader.assert_reply(&format!("EXISTS {}", keys.join(" ")), ":0\r\n");
    // This reply exceeds what the kernel buffers, so the connection cannot send messages behind it.
    reader.send(&encode_command("EVAL return(string.rep('x',24e6)) 0"));
    wait_until("the script to run", || writer.call("INFO commandstats").to_text().contains("cmdstat_eval"));
    for key in &keys {
        writer.assert_ok(&format!("SET {key} 1"));
    }
    assert!(reader.receive_raw().starts_with("$24000000\r\n"));
    assert_eq!(collect_messages(&mut reader, &[]), [INVALIDATE_ALL]);
}

#[test]
fn a_blocked_client_still_receives_messages() {
    let (_server, mut reader, mut writer) = start_server("");
    reader.send(&[encode_command("BF.EXISTS k a"), encode_command("WAIT 1 0")].concat());
    assert_eq!(reader.receive_raw(), FALSE);
    run_commands(&mut writer, "BF.ADD k a");
    assert_eq!(reader.receive_raw(), format_invalidation("k"));
}

#[test]
fn a_deferred_request_keeps_the_order_of_its_reply_and_its_messages() {
    let (_server, mut client, mut writer) = start_server("");
    // Filters of this size are allocated and compared on another thread.
    let reserve = |key| format!("BF.RESERVE {key} 0.01 5000000");
    let frames = run_pipeline(&mut client, &["BF.EXISTS k a", &reserve("k"), &reserve("other")]);
    assert_eq!(frames, [FALSE, &format_invalidation("k"), OK, OK]);
    for item in 0..20 {
        client.send(&encode_command("BF.COMPARE k other"));
        wait_until("both keys to be tracked", || writer.get_info_number("tracking_total_keys") == 2);
        run_commands(&mut writer, &format!("BF.ADD k {item}"));
        assert!(client.receive_raw().starts_with('%'), "a message preceded the reply");
        assert_eq!(client.receive_raw(), format_invalidation("k"));
        // A retry may have registered the key again, and this write ends that registration.
        run_commands(&mut writer, &format!("BF.ADD k second-{item}"));
        run_pipeline(&mut client, &[]);
    }
}
