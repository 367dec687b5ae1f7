//! The resource usage and resource limits of this process, as the operating system reports them.

use std::time::Duration;

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::{TimeVal, TimeValLike};
use rustix::process::{Resource, getrlimit};
use sysinfo::{Pid, Process, ProcessRefreshKind, ProcessesToUpdate, System};

#[derive(Debug, thiserror::Error)]
pub(crate) enum SystemInfoError {
    #[error(transparent)]
    Unavailable(#[from] sysinfo::Error),
}

/// Returns the machine's memory size, or the container's limit if that is lower.
pub(crate) fn read_usable_memory_bytes() -> Result<u64, SystemInfoError> {
    let mut system = System::new()?;
    system.refresh_memory();
    let cgroup_limits = refresh_current_process(&mut system).and_then(Process::cgroup_limits);
    Ok(system.total_memory().min(cgroup_limits.map_or(u64::MAX, |limits| limits.total_memory)))
}

/// Returns the lower of `ulimit -v` and `ulimit -d`, which both limit mappings whether or not they are resident.
pub(crate) fn read_address_space_limit() -> Option<u64> {
    [Resource::As, Resource::Data].into_iter().filter_map(|resource| getrlimit(resource).current).min()
}

/// Returns the resident set size, or 0 if it is unavailable.
pub(crate) fn read_resident_bytes() -> u64 {
    System::new().map_or(0, |mut system| refresh_current_process(&mut system).map_or(0, Process::memory))
}

/// Returns the user and system CPU time, or zeros if they are unavailable.
pub(crate) fn read_cpu_time() -> (Duration, Duration) {
    let to_duration = |time: TimeVal| Duration::from_micros(time.num_microseconds() as u64);
    let usage = getrusage(UsageWho::RUSAGE_SELF);
    usage.map_or_default(|usage| (to_duration(usage.user_time()), to_duration(usage.system_time())))
}

fn refresh_current_process(system: &mut System) -> Option<&Process> {
    let pid = Pid::from_u32(std::process::id());
    let memory_only = ProcessRefreshKind::nothing().without_tasks().with_memory();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, memory_only);
    system.process(pid)
}
