//! What commands do with the key of a source.

use crate::support::assertions::assert_contains;
use crate::support::files::{create_temp_dir, create_temp_file};
use crate::support::postgres::Postgres;
use crate::support::resp::encode_command;
use crate::support::server::Server;
use crate::support::sources::{
    MISSING_ID, USERS_SCHEMA, format_source, get_stats_field, guard_item, parse_answers, start_users_source,
    wait_for_answer, wait_for_source_error,
};
use crate::support::wait::{wait_for, wait_until};

const REJECTION: &str = "follows a PostgreSQL table";

/// A source whose server does not exist.
fn format_unreachable_source(socket_directory: &std::path::Path) -> String {
    format_source(
        "users",
        &format!("postgres://sepal@/shop?host={}", socket_directory.display()),
        "users",
        "id",
    )
}

#[test]
fn commands_that_change_or_copy_the_key_are_rejected() {
    let socket_directory = create_temp_dir();
    let server = Server::start_with_config(&format_unreachable_source(socket_directory.path()));
    let mut client = server.connect();
    client.assert_ok("BF.RESERVE other 0.01 100");
    let commands = "BF.SEAL users, BF.UNSEAL users, BF.RESET users, BF.REBUILD users BEGIN, BF.RESERVE users 0.01 9, \
        BF.ADD users 1, CF.ADD users 1, BF.EXISTS users 1, BF.MEXISTS users 1, BF.COUNT users 1, CF.EXISTS users 1, \
        DEL other users, UNLINK users, RENAME other users, RENAME users other, COPY other users, MOVE users 1, \
        EXPIRE users 1, SET users 1, DUMP users, RESTORE users 0 x, BF.LOADCHUNK users 1 x, BF.SCANDUMP users 0, \
        BF.SYNC users BEGIN, BF.LOADSYNC users END, BF.MIRROR users 1 LEASED 1, BF.UNIONSTORE users other, \
        BF.UNIONSTORE other users, WATCH users";
    for command in commands.split(", ") {
        client.assert_error(command, REJECTION);
    }
    let script_reply = client.call_bytes(&[b"EVAL", b"return redis.call('BF.EXISTS', 'users', 1)", b"0"]);
    assert_contains(&script_reply.to_error(), REJECTION);
    client.assert_reply("EXISTS other users", ":1\r\n");
    client.assert_reply("BF.GUARD users 1 2", "*2\r\n:-1\r\n:-1\r\n");
    wait_for_source_error(&mut client, "users", "cannot connect to PostgreSQL");

    // The name is an ordinary key in other databases, from which it cannot reach the source.
    client.assert_ok("SELECT 1");
    client.assert_reply("BF.ADD users 1", ":1\r\n");
    client.assert_ok("BF.SEAL users");
    assert_eq!(guard_item(&mut client, "users", "1"), 1);
    client.assert_error("MOVE users 0", REJECTION);
    client.assert_ok("SWAPDB 0 1");
    client.assert_ok("SELECT 0");
    assert_eq!(guard_item(&mut client, "users", "2"), -1);
}

#[test]
fn a_filter_that_was_stored_under_the_key_is_unsealed_and_kept() {
    let directory = create_temp_dir();
    let server = Server::start(directory.path(), &[]);
    server.connect().assert_reply("BF.ADD users 1", ":1\r\n");
    server.connect().assert_ok("BF.SEAL users");
    server.stop();

    let settings = create_temp_file(format_unreachable_source(directory.path()));
    let flags = ["--config", settings.path().to_str().unwrap()];
    let server = Server::start(directory.path(), &flags);
    assert_eq!(guard_item(&mut server.connect(), "users", "2"), -1);
    server.wait_for_log("unsealed the stored filter");
    server.stop();

    let server = Server::start(directory.path(), &[]);
    assert_eq!(guard_item(&mut server.connect(), "users", "2"), -1);
    server.connect().assert_reply("BF.EXISTS users 1", ":1\r\n");
    server.stop();

    let server = Server::start(directory.path(), &flags);
    server.connect().assert_reply("DEL users", ":1\r\n");
    server.connect().assert_error("DEL users", REJECTION);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn only_a_lookup_that_can_wait_and_is_not_cached_answers_0() {
    let postgres = Postgres::start(USERS_SCHEMA);
    let (server, mut client) = start_users_source(&postgres);
    client.assert_ok("MULTI");
    client.assert_reply("BF.GUARD users 1 -1", "+QUEUED\r\n");
    assert_eq!(parse_answers(&client.call("EXEC").to_array()[0]), [1, -1]);
    for script in [
        "return redis.call('BF.GUARD', KEYS[1], 1, -1)",
        "local r = redis.call('BF.GUARD', KEYS[1], 1, -1) return r",
    ] {
        assert_eq!(parse_answers(&client.call_bytes(&[b"EVAL", script.as_bytes(), b"1", b"users"])), [1, -1]);
    }

    let mut tracking_client = server.connect();
    tracking_client.switch_to_resp3();
    tracking_client.assert_ok("CLIENT TRACKING ON OPTIN");
    tracking_client.assert_ok("CLIENT CACHING YES");
    tracking_client.assert_reply("BF.GUARD users 1 -1", "*2\r\n:1\r\n:-1\r\n");
    wait_until("an uncached 0", || {
        tracking_client.send(&encode_command("BF.GUARD users -1"));
        tracking_client.receive_raw() == "*1\r\n:0\r\n"
    });

    client.assert_ok("FLUSHALL");
    client.assert_ok("SWAPDB 0 1");
    wait_for_answer(&mut client, "users", "100", 1);
    wait_for_answer(&mut client, "users", MISSING_ID, 0);
    client.assert_reply("BF.CARD users", ":100\r\n");
    client.assert_reply("TYPE users", "+MBbloom--\r\n");

    // A pipeline shares a barrier for each read from the socket, and keeps its replies in order.
    let pipeline = ["BF.GUARD users -1", "BF.GUARD users 2", "BF.GUARD users -2 3 -3", "BF.GUARD other 1"];
    let expected_answers = [&[0][..], &[1], &[0, 1, 0], &[-1]].concat().repeat(500);
    let barrier_count = wait_for("a pipeline without a late barrier", || {
        let old_count = get_stats_field(&mut client, "users", "barriers").as_integer();
        client.send(&pipeline.map(encode_command).concat().repeat(500));
        let answers: Vec<_> =
            (0..pipeline.len() * 500).flat_map(|_| parse_answers(&client.receive())).collect();
        (answers == expected_answers)
            .then(|| get_stats_field(&mut client, "users", "barriers").as_integer() - old_count)
    });
    assert!(barrier_count < 100, "{barrier_count} barriers");
}
