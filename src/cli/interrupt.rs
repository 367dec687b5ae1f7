//! Handling of `SIGINT` and `SIGTERM`, for subcommands that must clean up before they exit.
//!
//! The signal handler sets the flag directly. Ctrl-C also terminates the process that writes to an input pipe, so a
//! thread that waited for the signal could wake up after the truncated input had been accepted as complete.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, LazyLock};
use std::time::Duration;
use std::{io, thread};

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

/// `timeout` and other wrappers deliver one signal twice, so a second signal is ignored for one to two of these
/// intervals after the first.
const DEBOUNCE_INTERVAL: Duration = Duration::from_millis(500);

static IS_INTERRUPTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

#[derive(Debug, thiserror::Error)]
#[error("interrupted")]
pub(super) struct Interrupted;

/// After the first signal, [`check_interrupt`] fails. A signal at least a second later exits the process immediately.
pub(super) fn install_signal_handlers() -> io::Result<()> {
    let exits_on_signal = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        flag::register(signal, Arc::clone(&IS_INTERRUPTED))?;
        flag::register_conditional_shutdown(signal, 1, Arc::clone(&exits_on_signal))?;
    }
    thread::Builder::new().name("signals".into()).spawn(move || {
        while !exits_on_signal.load(SeqCst) {
            let was_interrupted = IS_INTERRUPTED.load(SeqCst);
            thread::sleep(DEBOUNCE_INTERVAL);
            exits_on_signal.store(was_interrupted, SeqCst);
        }
    })?;
    Ok(())
}

/// Fails once a signal has been received.
pub(super) fn check_interrupt() -> Result<(), Interrupted> {
    if IS_INTERRUPTED.load(SeqCst) { Err(Interrupted) } else { Ok(()) }
}
