//! Primaries whose event loop is blocked, and primaries that are only slow. strace delays their system calls.

use std::fs;

use crate::support::assertions::assert_contains;
use crate::support::cluster::test_cluster::TestCluster;
use crate::support::process::{Process, RunResult};
use crate::support::resp::encode_command;
use crate::support::server::Server;
use crate::support::strace::block_syscalls;
use crate::support::wait::wait_until;

fn block_event_loop(server: &Server) -> Process {
    let tasks = fs::read_dir(format!("/proc/{}/task", server.pid().as_raw_nonzero())).unwrap();
    let mut tasks = tasks.map(|task| task.unwrap().path());
    let io_thread =
        tasks.find(|task| fs::read_to_string(task.join("comm")).is_ok_and(|name| name == "io-1\n"));
    block_syscalls(&["-p", io_thread.unwrap().file_name().unwrap().to_str().unwrap()], "/^epoll_p?wait")
}

#[test]
#[ignore = "needs etcd, strace, and permission to trace"]
fn a_blocked_event_loop_releases_the_lease_but_a_slow_disk_or_long_pipeline_does_not() {
    // The four cases share one wait for the stall timeout.
    let replicated = TestCluster::new(1, 1);
    let unreplicated = TestCluster::new(1, 0);
    let slow_cluster = TestCluster::new(2, 0);
    let [slow_disk, busy_node] =
        [0, 1].map(|shard| &slow_cluster.nodes[slow_cluster.wait_for_primary(shard, None)]);
    let pid = slow_disk.get_server().pid().as_raw_nonzero().to_string();
    let blocked_disk = block_syscalls(&["-f", "-p", &pid], "pwritev");
    let mut writer = slow_disk.connect();
    writer.send(&encode_command(&format!("BF.ADD {} a", slow_cluster.create_key(0, "f"))));
    wait_until("the log write to hang", || blocked_disk.read_output().contains("pwritev("));
    // Each script runs until its time limit, and the event loop serves no other client in between.
    let mut script_client = busy_node.connect();
    script_client.send(&encode_command("EVAL while(true)do(function()end)()end 0").repeat(4));

    let old_primary = replicated.wait_for_primary(0, None);
    replicated.nodes[old_primary].connect().assert_reply("BF.ADD f a", ":1\r\n");
    let blocked_loops = [&replicated.nodes[old_primary], &unreplicated.nodes[0]]
        .map(|node| block_event_loop(node.get_server()));
    unreplicated.nodes[0].get_server().wait_for_log("gives up its lease");
    let RunResult { code, output } = unreplicated.run_admin("status");
    assert!(code == Some(1) && output.contains("stalled") && !output.contains("serving"), "{output}");
    let new_primary = replicated.wait_for_primary(0, Some(old_primary));
    replicated.nodes[new_primary].connect().assert_reply("BF.MADD f a b", "*2\r\n:0\r\n:1\r\n");
    assert_contains(&replicated.run_admin("status").output, "stalled");

    drop((blocked_loops, blocked_disk));
    assert_eq!(writer.receive().as_integer(), 1);
    for _ in 0..4 {
        assert_contains(&script_client.receive().to_error(), "the script ran for more than");
    }
    for node in [slow_disk, busy_node] {
        assert!(!node.get_server().read_log().contains("gives up its lease"));
    }
    unreplicated.wait_until_in_sync();
    replicated.wait_until_in_sync();
    replicated.nodes[old_primary].connect().assert_reply("BF.EXISTS f b", ":1\r\n");
}
