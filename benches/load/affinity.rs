//! CPU affinity: the server under test runs on one core and the load generator on another.

use anyhow::Result;

use crate::support::process::SepalProcess;

pub(crate) const SERVER_CORE: usize = 0;
pub(crate) const GENERATOR_CORE: usize = 1;

/// Starts a server on `SERVER_CORE`, and leaves the calling thread on `GENERATOR_CORE`.
pub(crate) fn start_pinned_sepal(flags: &'static [&'static str]) -> Result<SepalProcess> {
    pin_thread(SERVER_CORE);
    let process = SepalProcess::start(flags);
    pin_thread(GENERATOR_CORE);
    process
}

/// Pins the calling thread to `core`. Processes that the thread starts afterwards inherit the affinity.
#[cfg(target_os = "linux")]
pub(crate) fn pin_thread(core: usize) {
    let mut cores = rustix::thread::CpuSet::new();
    cores.set(core);
    if let Err(error) = rustix::thread::sched_setaffinity(None, &cores) {
        eprintln!("warning: cannot pin the thread to core {core}: {error}");
    }
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn pin_thread(core: usize) {
    eprintln!("warning: cannot pin the thread to core {core}: CPU affinity requires Linux");
}
