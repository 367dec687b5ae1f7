//! The data port in Sentinel mode, for plain clients and for Sepal's own tools.

use super::replica_set::ReplicaSet;
use crate::support::assertions::assert_contains;
use crate::support::cli::{create_cli_command_for_url, format_url, run_migrate, run_with_input};
use crate::support::client::Client;
use crate::support::http::send_http_request;
use crate::support::server::Server;
use crate::support::wait::wait_until;

const READ_ONLY_REPLY: &str = "-READONLY You can't write against a read only replica.\r\n";

#[test]
#[ignore = "needs etcd"]
fn a_replica_set_behaves_as_a_single_redis() {
    let mut set = ReplicaSet::new(1, "");
    let primary = set.cluster.wait_for_primary(0, None);
    let replica = 1 - primary;
    let spare = set.add_node("");
    wait_until("the spare to read the records", || {
        set.connect(spare).get_info_field("master_port") == set.format_port(primary)
    });
    assert_contains(&set.run_admin("status", 0), "Sentinel mode, under the name shop");
    // Sepal 0.1.0 rejects any format above 1.
    assert_eq!(set.cluster.read_record("cluster")["format"], 2);

    for node in [primary, replica, spare] {
        assert_standalone_identity(&mut set.connect(node), node == primary);
        assert_eq!(set.fetch_http_status(node, "/primary"), if node == primary { 200 } else { 503 });
    }
    assert_primary_has_all_databases(&mut set.connect(primary));
    assert_replica_only_reads(&mut set.connect(replica));

    let mut spare_client = set.connect(spare);
    spare_client.assert_reply("BF.ADD a x", READ_ONLY_REPLY);
    spare_client.assert_error("BF.EXISTS a x", "MASTERDOWN");
    spare_client.assert_closed();
    set.connect(spare).assert_error("DBSIZE", "MASTERDOWN");

    assert_tools_find_the_primary(&set, [primary, replica, spare]);
}

fn assert_standalone_identity(client: &mut Client, is_primary: bool) {
    let hello = client.call("HELLO");
    assert_eq!(hello.get_field("mode").to_text(), "standalone");
    assert_eq!(hello.get_field("role").to_text(), if is_primary { "master" } else { "replica" });
    let expected_role = if is_primary { "master" } else { "slave" };
    assert_eq!(client.get_info_field("role"), expected_role);
    assert_eq!(client.call("ROLE").to_array()[0].to_text(), expected_role);
    assert_eq!(client.get_info_field("redis_mode"), "standalone");
    assert_eq!(client.get_info_field("cluster_enabled"), "0");
    for command in ["CLUSTER NODES", "CLUSTER SLOTS", "READONLY", "ASKING"] {
        client.assert_reply(command, "-ERR This instance has cluster support disabled\r\n");
    }
    for command in ["SENTINEL MASTERS", "SUBSCRIBE +switch-master"] {
        client.assert_error(command, "ERR unknown command");
    }
}

/// Leaves the filters `a` and `b` in database 15, each with the item `x`.
fn assert_primary_has_all_databases(client: &mut Client) {
    assert_eq!(client.get_info_field("connected_slaves"), "1");
    client.assert_reply("BF.ADD a x", ":1\r\n");
    client.assert_reply("MOVE a 1", ":1\r\n");
    client.assert_ok("SELECT 1");
    // The two keys have different slots.
    client.assert_reply("COPY a b", ":1\r\n");
    client.assert_ok("SWAPDB 1 15");
    client.assert_reply("DBSIZE", ":0\r\n");
    client.assert_error("SELECT 16", "out of range");
}

fn assert_replica_only_reads(client: &mut Client) {
    assert_eq!(client.get_info_field("master_link_status"), "up");
    client.assert_ok("SELECT 15");
    client.assert_reply("EXISTS a b", ":2\r\n");
    client.assert_reply("EVAL return(redis.call('BF.EXISTS',KEYS[1],'x')) 1 b", ":1\r\n");
    for command in ["BF.ADD a y", "DEL a b", "FLUSHALL", "SWAPDB 0 15", "MOVE a 0"] {
        client.assert_reply(command, READ_ONLY_REPLY);
    }
    client.assert_error("EVAL return(redis.call('BF.ADD','a','y')) 0", "READONLY");
    client.assert_ok("WATCH a");
    client.assert_ok("MULTI");
    client.assert_reply("BF.EXISTS a x", "+QUEUED\r\n");
    client.assert_reply("BF.EXISTS b x", "+QUEUED\r\n");
    client.assert_reply("EXEC", "*2\r\n:1\r\n:1\r\n");
}

fn assert_tools_find_the_primary(set: &ReplicaSet, [primary, replica, spare]: [usize; 3]) {
    let run_tool = |port: u16, arguments: &str| {
        run_with_input(
            &mut create_cli_command_for_url(&format!("{}/2", format_url(port)), arguments),
            "x\ny\n",
        )
    };
    let get_port = |node: usize| set.cluster.nodes[node].port;
    let notice = format!("Using the primary 127.0.0.1:{}", get_port(primary));
    run_tool(get_port(replica), "load loaded").assert_success(&notice);
    assert_eq!(run_tool(get_port(spare), "dedupe loaded").assert_success(&notice), "");
    let mut command = create_cli_command_for_url(&format_url(set.sentinel_ports[primary]), "check loaded");
    run_with_input(&mut command, "").assert_failure("is a Sentinel port");

    let standalone = Server::start_empty(&[]);
    run_migrate(get_port(replica), standalone.port, 0);
    set.connect(primary).assert_ok("FLUSHALL");
    assert_contains(&run_migrate(standalone.port, get_port(replica), 0), &notice);
    let mut client = set.connect(primary);
    for (db, key) in [(2, "loaded"), (15, "b")] {
        client.assert_ok(&format!("SELECT {db}"));
        client.assert_reply(&format!("BF.EXISTS {key} x"), ":1\r\n");
    }
}

#[test]
fn a_standalone_server_is_not_a_primary_for_a_load_balancer() {
    let server = Server::start_empty(&["--http-port", "auto"]);
    assert_eq!(send_http_request(server.get_port("HTTP"), "GET /primary", "").0, 503);
}
