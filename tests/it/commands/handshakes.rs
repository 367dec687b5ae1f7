//! The commands that client libraries send on connecting, and the `redis` crate's Bloom API.

use redis::TypedCommands;

use crate::support::assertions::assert_contains;
use crate::support::client::Client;
use crate::support::resp::encode_command;
use crate::support::server::Server;
use crate::support::wait::TIMEOUT;

/// Sends the commands in `steps` as one pipeline, and asserts that each reply contains its expected
/// substrings.
fn assert_handshake(steps: &[(&str, &[&str])]) {
    let server = Server::start_with_password("sesame");
    let mut client = Client::connect_expecting_resp3(server.port);
    client.send(&steps.iter().flat_map(|(command, _)| encode_command(command)).collect::<Vec<_>>());
    for (_, expected) in steps {
        let reply = client.receive_raw();
        for substring in *expected {
            assert_contains(&reply, substring);
        }
    }
    client.assert_reply("BF.ADD f a", "#t\r\n");
}

#[test]
fn go_redis_connects() {
    assert_handshake(&[
        ("hello 3 auth default sesame setname go", &["%7\r\n", "proto\r\n:3\r\n"]),
        ("select 2", &["+OK"]),
        ("client maint_notifications on moving-endpoint-type none", &["-ERR"]),
        ("client setinfo LIB-NAME go-redis(,go1.24)", &["+OK"]),
        ("client setinfo LIB-VER 9.7.0", &["+OK"]),
    ]);
}

#[test]
fn lettuce_connects() {
    let hello = ["\nid\r\n:", "mode\r\n$10\r\nstandalone", "version\r\n$5\r\n8.8.0", "role\r\n$6\r\nmaster"];
    assert_handshake(&[
        ("HELLO 3 AUTH default sesame", &hello),
        ("CLIENT SETINFO lib-name Lettuce", &["+OK"]),
        ("INFO server", &["redis_version:8.8.0"]),
        ("EVALSHA e0e1f9fabfc9d4800c877a703b823ac0578ff8db 0", &["-NOSCRIPT"]),
    ]);
}

#[test]
fn stackexchange_redis_connects() {
    assert_handshake(&[
        ("HELLO 3 AUTH default sesame SETNAME host(SE.Redis-v2.8)", &["proto\r\n:3\r\n"]),
        ("CLIENT ID", &[":"]),
        ("CONFIG GET replica-read-only", &["%"]),
        ("CONFIG GET databases", &["\r\n16\r\n"]),
        ("SENTINEL MASTERS", &["-ERR unknown command"]),
        ("INFO replication", &["role:master"]),
        ("INFO server", &["redis_mode:standalone"]),
        ("CLUSTER NODES", &["-ERR This instance has cluster support disabled"]),
        ("GET __Booksleeve_TieBreak", &["_\r\n"]),
        ("ECHO \0\x01\u{ff}", &["$4\r\n\0\x01\u{ff}\r\n"]),
    ]);
}

#[test]
fn the_redis_crate_works_in_both_protocols() -> redis::RedisResult<()> {
    for protocol in ["resp2", "resp3"] {
        let server = Server::start_with_password("sesame");
        let url = format!("redis://:sesame@127.0.0.1:{}/2?protocol={protocol}", server.port);
        let mut redis = redis::Client::open(url)?.get_connection_with_timeout(TIMEOUT)?;
        redis.set_read_timeout(Some(TIMEOUT))?;

        redis.bf_reserve("f", 0.001, 1000)?;
        assert_contains(&redis.bf_reserve("f", 0.001, 1000).unwrap_err().to_string(), "item exists");
        assert!(redis.bf_add("f", "a")?);
        assert_eq!(redis.bf_madd("f", &["a", "b"])?, [false, true]);
        assert_eq!(redis.bf_insert("f", &["c"])?, [true]);
        assert_eq!(redis.bf_mexists("f", &["c", "d"])?, [true, false]);
        assert!(redis.bf_info("f")?.contains_key("Capacity"));
        let replies: (bool, usize) =
            redis::pipe().atomic().bf_add("f", "d").bf_card("f").query(&mut redis)?;
        assert_eq!(replies, (true, 4));

        let mut chunk = redis.bf_scandump("f", 0)?;
        while let cursor @ 1.. = chunk.iterator {
            redis.bf_loadchunk("copy", chunk)?;
            chunk = redis.bf_scandump("f", cursor)?;
        }
        assert!(redis.bf_exists("copy", "d")?);
    }
    Ok(())
}
