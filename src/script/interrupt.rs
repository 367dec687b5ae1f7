//! Ends a script at its deadline. A script that has been killed counts as past its deadline.
//!
//! Luau polls for interrupts only at calls, at loops and in pattern matching, so straight-line code that compares
//! or concatenates large strings could run for minutes. A state therefore runs in single-step mode, which tests
//! for a hook before every instruction. Both hooks are normally null. A timer thread installs them periodically,
//! and they uninstall themselves unless the deadline has passed. After the deadline they stay installed, so
//! catching their error gains nothing.

use std::ffi::{CStr, c_int, c_void};
use std::sync::Arc;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};
use std::time::Duration;
use std::{io, ptr, thread};

use mlua::{ffi, lua_State};
use parking_lot::Mutex;

use super::status::RunStatus;

const CHECK_INTERVAL: Duration = Duration::from_millis(100);
/// The client never sees this message: the caller replaces it with one that names the time limit.
const DEADLINE_ERROR: &CStr = c"the script is past its deadline";

/// The callbacks of all open states. `None` until the timer thread has started.
static TIMED_STATES: Mutex<Option<Vec<AtomicPtr<ffi::lua_Callbacks>>>> = Mutex::new(None);

/// Makes the timer thread interrupt one state, until this is dropped.
pub(super) struct TimerRegistration {
    callbacks: *mut ffi::lua_Callbacks,
    /// The `userdata` of `callbacks` points to this.
    _status: Arc<RunStatus>,
}

impl TimerRegistration {
    /// # Safety
    /// `state` stays open until the result has been dropped, and runs no code afterwards.
    pub unsafe fn new(state: *mut lua_State, status: Arc<RunStatus>) -> io::Result<Self> {
        let mut timed_states = TIMED_STATES.lock();
        if timed_states.is_none() {
            thread::Builder::new().name("script-clock".into()).spawn(run_timer)?;
        }
        // SAFETY: The state is open, and no other thread knows of it yet.
        let callbacks = unsafe {
            ffi::lua_singlestep(state, 1);
            let callbacks = ffi::lua_callbacks(state);
            (*callbacks).userdata = Arc::as_ptr(&status).cast_mut().cast();
            callbacks
        };
        timed_states.get_or_insert_default().push(AtomicPtr::new(callbacks));
        Ok(Self { callbacks, _status: status })
    }
}

impl Drop for TimerRegistration {
    fn drop(&mut self) {
        TIMED_STATES.lock().get_or_insert_default().retain(|other| other.load(Relaxed) != self.callbacks);
    }
}

fn run_timer() {
    loop {
        thread::sleep(CHECK_INTERVAL);
        for callbacks in TIMED_STATES.lock().iter().flatten() {
            // SAFETY: A state leaves the list before it is closed.
            unsafe { set_hooks(callbacks.load(Relaxed), on_interrupt as _, on_step as _) };
        }
    }
}

/// # Safety
/// `callbacks` belongs to an open state, and each hook is null or has its field's signature. Only the thread that
/// runs the state may store null, because the VM loads `debugstep` again after it has tested it.
unsafe fn set_hooks(callbacks: *mut ffi::lua_Callbacks, interrupt: *mut c_void, step: *mut c_void) {
    // SAFETY: Both fields are aligned, nullable function pointers. The VM only ever loads them, as single words,
    // which is how Luau supports setting `interrupt` from another thread.
    unsafe {
        AtomicPtr::from_ptr((&raw mut (*callbacks).interrupt).cast()).store(interrupt, Relaxed);
        AtomicPtr::from_ptr((&raw mut (*callbacks).debugstep).cast()).store(step, Relaxed);
    }
}

/// Raises a Luau error if the script has been stopped, or if a check is due and the deadline has passed.
///
/// # Safety
/// `state` has a [`TimerRegistration`], and is in a protected call on this thread.
#[inline]
pub(super) unsafe fn poll_deadline(state: *mut lua_State) {
    // SAFETY: The registration keeps the status alive, and the caller guarantees that raising an error is allowed.
    unsafe {
        let callbacks = ffi::lua_callbacks(state);
        let status = &*(*callbacks).userdata.cast::<RunStatus>();
        let hook = AtomicPtr::<c_void>::from_ptr((&raw mut (*callbacks).interrupt).cast()).load(Relaxed);
        if hook.is_null() && !status.is_stopped() {
            return;
        }
        if status.is_past_deadline() {
            // A stopped script may get here before the timer, and must not continue if it catches the error.
            set_hooks(callbacks, on_interrupt as _, on_step as _);
            ffi::lua_rawcheckstack(state, 2);
            ffi::luaL_error(state, DEADLINE_ERROR.as_ptr());
        }
        set_hooks(callbacks, ptr::null_mut(), ptr::null_mut());
    }
}

unsafe extern "C-unwind" fn on_interrupt(state: *mut lua_State, collector_phase: c_int) {
    // The garbage collector also calls this hook, and cannot be unwound.
    if collector_phase < 0 {
        // SAFETY: Luau allows this hook to raise errors.
        unsafe { poll_deadline(state) };
    }
}

unsafe extern "C-unwind" fn on_step(state: *mut lua_State, _: *mut ffi::lua_Debug) {
    // SAFETY: The VM saves its registers around this hook, as around any operation that may raise an error.
    unsafe { poll_deadline(state) };
}
