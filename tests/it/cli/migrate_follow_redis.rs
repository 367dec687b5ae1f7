//! `sepal migrate --follow`, against a real Redis. It has no RedisBloom, so marker keys stand in for filters.

use crate::support::assertions::assert_contains;
use crate::support::cli::format_url;
use crate::support::client::Client;
use crate::support::follower::{interrupt_follower, spawn_follower, start_follower};
use crate::support::rdb::count_keys;
use crate::support::redis_server::RedisServer;
use crate::support::server::start_server_without_log;
use crate::support::wait::wait_until;

fn write_other_types(client: &mut Client, prefix: &str) {
    let long_value = "x".repeat(5000);
    for command in [
        format!("RPUSH {prefix}list a b"),
        format!("HSET {prefix}hash a {long_value}"),
        format!("SADD {prefix}set 1 2"),
        format!("ZADD {prefix}zset 1 a"),
        format!("XADD {prefix}stream * a b"),
        format!("XGROUP CREATE {prefix}stream group 0"),
        format!("SET {prefix}long {long_value}"),
    ] {
        assert!(!client.call(&command).has_error(), "{command}");
    }
}

#[test]
#[ignore = "needs redis-server"]
fn both_forms_of_snapshot_are_followed_and_other_types_are_skipped() {
    for is_diskless in ["yes", "no"] {
        let source = RedisServer::start(&["--repl-diskless-sync", is_diskless, "--requirepass", "secret"]);
        let target = start_server_without_log();
        let mut writer = source.connect();
        writer.assert_ok("AUTH secret");
        write_other_types(&mut writer, "app:old-");
        writer.assert_ok("MSET app:ready 1 app:version 7 app:overwritten a cache a");
        let follower = spawn_follower(
            &format!("redis://:secret@127.0.0.1:{}", source.port),
            target.port,
            "--match app:*",
        );
        follower.wait_for_message("Caught up");

        write_other_types(&mut writer, "app:new-");
        writer.call("EVAL redis.call('INCR','app:version');redis.call('SETEX','app:lock',1000,'a') 0");
        writer.assert_reply("SUNIONSTORE app:overwritten app:new-set", ":2\r\n");
        writer.assert_reply("WAIT 1 0", ":1\r\n");
        let mut reader = target.connect();
        reader.assert_reply("MGET app:ready app:version app:lock", "*3\r\n$1\r\n1\r\n$1\r\n8\r\n$1\r\na\r\n");

        writer.assert_reply("CLIENT KILL TYPE replica", ":1\r\n");
        writer.assert_reply("APPEND app:ready 0", ":2\r\n");
        writer.assert_ok("RENAME cache app:renamed");
        writer.assert_ok("SET app:brief a PX 1");
        wait_until("the key to expire", || writer.call("EXISTS app:brief").as_integer() == 0);
        let result = interrupt_follower(follower);
        result.assert_success("The source is no longer being written");
        assert_contains(&result.stderr, "Reconnected");
        assert_eq!(writer.get_info_number("sync_full"), 1);
        reader.assert_reply("MGET app:ready app:renamed", "*2\r\n$2\r\n10\r\n$1\r\na\r\n");
        assert_eq!(reader.call("PEXPIRETIME app:lock"), writer.call("PEXPIRETIME app:lock"));
        assert_eq!(count_keys(&target), 4);
    }
}

#[test]
#[ignore = "needs redis-server"]
fn a_replica_is_followed_in_the_database_that_its_primary_has_selected() {
    let primary = RedisServer::start(&[]);
    let replica = RedisServer::start(&["--replicaof", "127.0.0.1", &primary.port.to_string()]);
    wait_until("the replica", || replica.connect().get_info_field("master_link_status") == "up");
    let mut writer = primary.connect();
    writer.assert_ok("SELECT 3");
    writer.assert_ok("SET k 1");
    writer.assert_reply("WAIT 1 0", ":1\r\n");
    let target = start_server_without_log();
    let _follower = start_follower(replica.port, target.port, "--match *");
    writer.assert_ok("SET k 2");
    let mut reader = target.connect();
    reader.assert_ok("SELECT 3");
    wait_until("the write", || reader.call("GET k").as_bytes() == b"2");
}

#[test]
#[ignore = "needs redis-server"]
fn a_user_who_may_not_replicate_is_pointed_to_the_plain_copy() {
    let source = RedisServer::start(&[]);
    source.connect().assert_ok("ACL SETUSER default -psync -replconf -config");
    let target = start_server_without_log();
    let result = spawn_follower(&format_url(source.port), target.port, "").wait_for_exit();
    result.assert_failure("run migrate without --follow");
}

#[test]
#[ignore = "needs redis-server"]
fn every_primary_of_a_cluster_is_followed_until_a_slot_moves() {
    let nodes = [(); 2].map(|()| RedisServer::start(&["--cluster-enabled", "yes"]));
    let [mut first, mut second] = nodes.each_ref().map(RedisServer::connect);
    first.assert_ok("CLUSTER ADDSLOTSRANGE 0 8191");
    second.assert_ok("CLUSTER ADDSLOTSRANGE 8192 16383");
    first.assert_ok(&format!("CLUSTER MEET 127.0.0.1 {} {}", nodes[1].port, nodes[1].bus_port));
    for client in [&mut first, &mut second] {
        wait_until("the cluster", || client.call("CLUSTER INFO").to_text().contains("cluster_state:ok"));
    }
    // The key b has slot 3300, and the key a has slot 15495.
    first.assert_ok("SET b 1");
    let target = start_server_without_log();
    let follower = start_follower(nodes[0].port, target.port, "--match *");
    second.assert_ok("SET a 2");
    second.assert_reply("WAIT 1 0", ":1\r\n");
    let mut reader = target.connect();
    reader.assert_reply("MGET a b", "*2\r\n$1\r\n2\r\n$1\r\n1\r\n");

    // Flushing one node leaves the other node's keys.
    second.assert_ok("FLUSHALL");
    second.assert_reply("WAIT 1 0", ":1\r\n");
    reader.assert_reply("MGET a b", "*2\r\n$-1\r\n$1\r\n1\r\n");

    let [first_id, second_id] = [&mut first, &mut second].map(|client| client.call("CLUSTER MYID").to_text());
    second.assert_ok(&format!("CLUSTER SETSLOT 3300 IMPORTING {first_id}"));
    first.assert_ok(&format!("CLUSTER SETSLOT 3300 MIGRATING {second_id}"));
    first.assert_ok(&format!("MIGRATE 127.0.0.1 {} b 0 60000", nodes[1].port));
    follower.wait_for_exit().assert_failure("the source is moving slots");
    reader.assert_reply("GET b", "$1\r\n1\r\n");
}
