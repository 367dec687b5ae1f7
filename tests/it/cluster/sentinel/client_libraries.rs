//! Failovers under real Sentinel clients, and under a plain client behind a real `haproxy`.
//!
//! Each script looks up all of its acknowledged adds after every add, and fails if one is answered 0.

use std::fs;
use std::path::Path;
use std::process::Command;

use rustix::process::Signal;

use super::replica_set::ReplicaSet;
use crate::support::cluster::network::Link;
use crate::support::cluster::ports::allocate_port;
use crate::support::files::{create_temp_dir, get_test_path};
use crate::support::process::Process;
use crate::support::wait::wait_until;

/// One verified add may have been in flight during the fault, so a single one does not prove a recovery.
const REQUIRED_ADD_COUNT: usize = 3;

struct ClientScript {
    variant: &'static str,
    process: Process,
}

impl ClientScript {
    fn start(variant: &'static str, stop_file: &Path, ports: &[u16]) -> Self {
        let is_javascript = ["node-redis", "ioredis"].contains(&variant);
        let (interpreter, script) =
            if is_javascript { ("node", "sentinel.js") } else { ("python3", "sentinel.py") };
        let mut command = Command::new(interpreter);
        command.arg(get_test_path("clients").join(script)).arg(variant).arg(stop_file);
        Self { variant, process: Process::spawn(command.args(ports.iter().map(u16::to_string))) }
    }

    fn count_verified_adds(&self) -> usize {
        let output = self.process.read_output();
        assert!(!output.contains("AssertionError"), "{} got a false negative", self.variant);
        output.lines().filter(|line| line.starts_with("verified ")).count()
    }
}

fn wait_for_progress(scripts: &[ClientScript], phase: &str) {
    let initial_counts: Vec<_> = scripts.iter().map(ClientScript::count_verified_adds).collect();
    for (script, initial_count) in scripts.iter().zip(initial_counts) {
        wait_until(&format!("{} to make progress {phase}", script.variant), || {
            script.count_verified_adds() >= initial_count + REQUIRED_ADD_COUNT
        });
    }
}

/// Runs `config/haproxy.cfg` with only its ports replaced.
fn start_haproxy(set: &ReplicaSet, port: u16, directory: &Path) -> Process {
    let mut config = include_str!("../../../../config/haproxy.cfg").to_owned();
    let mut replace_once = |original: &str, replacement: &str| {
        assert_eq!(config.matches(original).count(), 1, "{original}");
        config = config.replace(original, replacement);
    };
    replace_once(":6379", &format!(":{port}"));
    for (index, (node, http_port)) in set.cluster.nodes.iter().zip(&set.http_ports).enumerate() {
        replace_once(&format!(":700{0} port 800{0}", index + 1), &format!(":{} port {http_port}", node.port));
    }
    let path = directory.join("haproxy.cfg");
    fs::write(&path, config).unwrap();
    // Debian installs HAProxy in a directory that is only on root's `PATH`.
    let search_path = format!("{}:/usr/sbin", std::env::var("PATH").unwrap());
    Process::spawn(Command::new("haproxy").env("PATH", search_path).arg("-db").arg("-f").arg(path))
}

#[test]
#[ignore = "needs etcd, HAProxy, redis-py, Node.js and `npm install` in tests/clients"]
fn unmodified_clients_survive_failovers_without_a_false_negative() {
    let mut set = ReplicaSet::new(2, "--requirepass secret");
    let directory = create_temp_dir();
    let stop_file = directory.path().join("stop");
    let proxy_port = allocate_port();
    let _haproxy = start_haproxy(&set, proxy_port, directory.path());
    let mut primary = set.cluster.wait_for_primary(0, None);

    // The clients use the first Sentinel, so the first fault also cuts off the Sentinel that they rely on.
    let mut sentinel_ports = set.sentinel_ports.clone();
    sentinel_ports.swap(0, primary);
    let mut scripts = Vec::from(
        ["redis-py-resp2", "redis-py-resp3", "node-redis", "ioredis"]
            .map(|variant| ClientScript::start(variant, &stop_file, &sentinel_ports)),
    );
    scripts.push(ClientScript::start("haproxy", &stop_file, &[proxy_port]));
    wait_for_progress(&scripts, "at the start");

    for link in [Link::Etcd, Link::OtherNodes] {
        set.cluster.network.partition(set.cluster.nodes[primary].port, link);
    }
    primary = set.cluster.wait_for_primary(0, Some(primary));
    wait_for_progress(&scripts, "while the old primary is partitioned");
    set.cluster.network.heal();
    set.wait_until_in_sync();

    for signal in [Signal::KILL, Signal::TERM] {
        let old_primary = primary;
        let server = set.cluster.nodes[old_primary].server.take().unwrap();
        server.send_signal(signal);
        primary = set.cluster.wait_for_primary(0, Some(old_primary));
        wait_for_progress(&scripts, &format!("after {signal:?}"));
        drop(server);
        set.cluster.nodes[old_primary].start();
        set.wait_until_in_sync();
    }

    set.run_admin("failover", 0);
    assert_ne!(set.cluster.wait_for_primary(0, None), primary);
    wait_for_progress(&scripts, "after a planned failover");

    fs::write(stop_file, "").unwrap();
    for script in &mut scripts {
        assert!(script.process.wait().success(), "{}", script.variant);
        println!("{}: {} verified adds", script.variant, script.count_verified_adds());
    }
}
