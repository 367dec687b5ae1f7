//! The walkthrough at the start of `docs/cluster.md`.

use crate::support::assertions::assert_contains;
use crate::support::cluster::ports::allocate_port;
use crate::support::files::create_temp_dir;
use crate::support::process::create_command_with_sepal_on_path;
use crate::support::wait::TIMEOUT;

const PAGE: &str = include_str!("../../../../docs/cluster.md");
const DOCUMENTED_PORTS: [&str; 8] = ["7001", "7002", "7003", "7101", "7102", "7103", "7379", "7380"];

/// Returns the code blocks of the page's first section as one script, with free ports.
fn extract_script() -> String {
    let section = PAGE.split("\n## ").nth(1).unwrap();
    let blocks = section.split("```").skip(1).step_by(2);
    let script: String = blocks.map(|block| block.strip_prefix("sh\n").unwrap()).collect();
    let free_ports = DOCUMENTED_PORTS.map(|_| allocate_port().to_string());
    let tokens = script.split_inclusive(|character: char| !character.is_ascii_digit());
    let replace_port = |token: &str| match DOCUMENTED_PORTS.iter().position(|port| token.starts_with(port)) {
        Some(index) => token.replace(DOCUMENTED_PORTS[index], &free_ports[index]),
        None => token.into(),
    };
    tokens.map(replace_port).collect()
}

#[test]
#[ignore = "needs etcd, bash and redis-cli"]
fn the_walkthrough_keeps_an_add_through_a_failover() {
    let directory = create_temp_dir();
    let script = format!("set -e\ntrap 'kill -9 $(jobs -p) 2>/dev/null || true' EXIT\n{}", extract_script());
    // `timeout` runs the shell in a new process group, and kills the servers in it together with the shell.
    let output = create_command_with_sepal_on_path("timeout")
        .args(["--signal=KILL", &TIMEOUT.as_secs().to_string(), "bash", "-c", &script])
        .current_dir(directory.path())
        .output()
        .unwrap();
    let stdout = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success(), "{stdout}{}", String::from_utf8_lossy(&output.stderr));
    assert_eq!(stdout.lines().filter(|&line| line == "1").count(), 2, "{stdout}");
    assert_contains(&stdout, " down\n");
    assert!(stdout.ends_with("\n1\n"), "{stdout}");
}
