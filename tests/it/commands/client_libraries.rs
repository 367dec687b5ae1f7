//! Real client libraries and tools. Each script in `tests/clients` takes a port and makes its own assertions.

use std::process::Command;

use crate::support::assertions::assert_contains;
use crate::support::files::get_test_path;
use crate::support::process::capture_output;
use crate::support::server::Server;

fn run_script(interpreter: &str, script: &str) {
    let server = Server::start_empty(&[]);
    capture_output(
        Command::new(interpreter).arg(get_test_path("clients").join(script)).arg(server.port.to_string()),
    );
}

#[test]
#[ignore = "needs redis-py"]
fn redis_py_works_unchanged() {
    run_script("python3", "redis_py.py");
}

#[test]
#[ignore = "needs Node.js and `npm install` in tests/clients"]
fn node_redis_works_unchanged() {
    run_script("node", "node-redis.js");
}

#[test]
#[ignore = "needs Node.js and `npm install` in tests/clients"]
fn the_client_side_cache_of_node_redis_gets_hits_and_invalidations() {
    run_script("node", "node-redis-cache.js");
}

#[test]
#[ignore = "needs Node.js and `npm install` in tests/clients"]
fn ioredis_works_unchanged() {
    run_script("node", "ioredis.js");
}

#[test]
#[ignore = "needs redis-cli and Python"]
fn redis_cli_pipe_scan_statistics_and_hints_work() {
    run_script("python3", "redis_cli.py");
}

#[test]
#[ignore = "needs redis-benchmark"]
fn redis_benchmark_runs_without_warnings() {
    let server = Server::start_empty(&[]);
    let port = server.port.to_string();
    for workload in ["-t ping", "-P 16 -r 1000 BF.ADD bench __rand_int__"] {
        let flags = ["-h", "127.0.0.1", "-p", &port, "-q", "-c", "4", "-n", "2000"];
        let report = capture_output(Command::new("redis-benchmark").args(flags).args(workload.split(' ')));
        assert_contains(&report, "requests per second");
        assert!(!report.contains("WARNING"), "{report}");
    }
}
