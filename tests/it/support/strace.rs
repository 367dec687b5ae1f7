//! Blocks system calls with strace, to simulate stalls.

use std::process::Command;

use super::process::Process;
use super::wait::wait_until;

/// Blocks `syscalls` in `target`, which is a list of strace arguments, until the returned process is dropped.
pub fn block_syscalls(target: &[&str], syscalls: &str) -> Process {
    let mut strace = Command::new("strace");
    strace.args(["-e", &format!("trace={syscalls}"), "-e", &format!("inject={syscalls}:delay_enter=600s")]);
    let strace = Process::spawn(strace.args(target));
    wait_until("strace to attach", || strace.read_output().contains("attached"));
    strace
}
