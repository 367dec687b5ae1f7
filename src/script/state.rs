//! One sandboxed Luau state, and the protected calls that are the only way into it.

use std::cell::Cell;
use std::ffi::{CStr, c_int};
use std::sync::{Arc, LazyLock};
use std::{mem, ptr};

use mlua::chunk::Compiler;
use mlua::{ffi, lua_CFunction, lua_State};

use super::error::ScriptError;
use super::interrupt::TimerRegistration;
use super::memory::{StateMemory, reallocate};
use super::number::format_call_number;
use super::quota::QuotaShare;
use super::stack::{Frame, Value};
use super::status::RunStatus;
use super::{bit, builtins, json, redis_library};
use crate::resp::REDIS_VERSION;

/// The chunk name of every script. Luau omits the `=` in messages.
const SCRIPT_CHUNK_NAME: &CStr = c"=user_script";
/// Between calls, the stack holds [`record_error_line`] and [`run_body`] at these indexes.
const MESSAGE_HANDLER_INDEX: c_int = 1;
const RUN_BODY_INDEX: c_int = 2;

static PRELUDE_BYTECODE: LazyLock<Vec<u8>> =
    LazyLock::new(|| Compiler::new().compile(include_str!("prelude.luau")).expect("the prelude is valid"));

thread_local! {
    static ERROR_LINE: Cell<Option<c_int>> = const { Cell::new(None) };
}

/// The code that [`LuaState::run_protected`] passes to [`run_body`].
type Body<'a> = &'a mut dyn FnMut(*mut lua_State);

/// A loaded script. It stays in its state's registry until the state is closed.
#[derive(Clone, Copy)]
pub(super) struct FunctionReference(c_int);

/// An error that Luau code has not caught.
pub(super) struct RaisedError {
    /// Starts with an error code.
    pub message: String,
    pub line: Option<c_int>,
}

pub(super) struct LuaState {
    state: *mut lua_State,
    timer_registration: Option<TimerRegistration>,
    /// The state's allocator has a pointer to this, so it is not in a `Box`, which would claim unique access.
    memory: *mut StateMemory,
}

// SAFETY: Luau keeps no state in a thread, and all pointers belong to this value alone.
unsafe impl Send for LuaState {}

impl LuaState {
    pub fn new(share: QuotaShare, status: Arc<RunStatus>) -> Result<Self, ScriptError> {
        let memory = Box::into_raw(Box::new(StateMemory::new(share)));
        // SAFETY: `drop` ends the registration, closes the state and frees `memory`, in that order.
        unsafe {
            let state = ffi::lua_newstate(reallocate, memory.cast());
            let mut lua = Self { state, timer_registration: None, memory };
            if state.is_null() {
                return Err(ScriptError::StateCreation);
            }
            lua.timer_registration = Some(TimerRegistration::new(state, status).map_err(ScriptError::Timer)?);
            if ffi::lua_cpcall(state, create_sandbox, ptr::null_mut()) != ffi::LUA_OK {
                return Err(ScriptError::StateCreation);
            }
            // `create_sandbox` has stored these, because creating them outside a protected call could raise an error.
            ffi::lua_rawgetfield(state, ffi::LUA_REGISTRYINDEX, c"handler".as_ptr());
            ffi::lua_rawgetfield(state, ffi::LUA_REGISTRYINDEX, c"body".as_ptr());
            Ok(lua)
        }
    }

    #[inline]
    pub fn get_memory(&self) -> &StateMemory {
        // SAFETY: The memory lives until `drop`, and is only accessed through shared references.
        unsafe { &*self.memory }
    }

    /// `bytecode` must come from Luau's compiler.
    pub fn load_function(&mut self, bytecode: &[u8]) -> Result<FunctionReference, RaisedError> {
        let mut reference = ffi::LUA_NOREF;
        // SAFETY: The closure runs in a protected call, and the function is on top of the stack.
        self.run_protected(&mut |state| unsafe {
            load_chunk(state, SCRIPT_CHUNK_NAME, bytecode);
            reference = ffi::lua_ref(state, -1);
        })?;
        Ok(FunctionReference(reference))
    }

    /// Calls `function` with the values that `push_arguments` creates, and passes its result to `consume_result`.
    #[inline]
    pub fn call_function(
        &mut self,
        function: FunctionReference,
        mut push_arguments: impl FnMut(Frame),
        mut consume_result: impl FnMut(Frame, Value),
    ) -> Result<(), RaisedError> {
        // SAFETY: The closure runs in a protected call with an empty frame, so the function gets index 1. No value
        // outlives the closure that has its `Frame`.
        self.run_protected(&mut |state| unsafe {
            ffi::lua_rawgeti_(state, ffi::LUA_REGISTRYINDEX, function.0);
            push_arguments(Frame::new(state));
            ffi::lua_call(state, ffi::lua_gettop(state) - 1, 1);
            let frame = Frame::new(state);
            consume_result(frame, frame.get_value(1));
        })
    }

    pub fn collect_garbage(&mut self) {
        // SAFETY: The state is open, and a collection raises no error.
        unsafe { ffi::lua_gc(self.state, ffi::LUA_GCCOLLECT, 0) };
    }

    #[inline]
    fn run_protected(&mut self, mut body: Body) -> Result<(), RaisedError> {
        // SAFETY: The base frame has free slots, so the push cannot fail. `body` outlives the call that uses it.
        unsafe {
            ffi::lua_setthreaddata(self.state, (&raw mut body).cast());
            ffi::lua_pushvalue(self.state, RUN_BODY_INDEX);
            if ffi::lua_pcall(self.state, 0, 0, MESSAGE_HANDLER_INDEX) == ffi::LUA_OK {
                return Ok(());
            }
        }
        Err(self.pop_error())
    }

    #[cold]
    fn pop_error(&mut self) -> RaisedError {
        // SAFETY: The error is on top of the stack. Formatting it cannot raise another, because it only looks up a
        // name that the prelude keeps interned.
        let message = unsafe {
            let frame = Frame::new(self.state);
            let message = format_raised_value(frame.get_value(frame.count_values()));
            ffi::lua_settop(self.state, RUN_BODY_INDEX);
            message
        };
        RaisedError { message, line: ERROR_LINE.take() }
    }
}

impl Drop for LuaState {
    fn drop(&mut self) {
        self.timer_registration = None;
        // SAFETY: Nothing uses the state any more, and after it has been closed nothing uses its memory.
        unsafe {
            if !self.state.is_null() {
                ffi::lua_close(self.state);
            }
            Box::from_raw(self.memory).release_reservation();
        }
    }
}

unsafe extern "C-unwind" fn run_body(state: *mut lua_State) -> c_int {
    // SAFETY: Only `run_protected` calls this function, after it has stored a pointer to its body.
    unsafe { (*ffi::lua_getthreaddata(state).cast::<Body>())(state) };
    0
}

/// Replaces the state's globals with those that the prelude builds for scripts.
unsafe extern "C-unwind" fn create_sandbox(state: *mut lua_State) -> c_int {
    let libraries: [lua_CFunction; 4] =
        [ffi::luaopen_base, ffi::luaopen_table, ffi::luaopen_string, ffi::luaopen_math];
    // SAFETY: This runs in a protected call, and each function gets the values that were pushed for it.
    unsafe {
        for open_library in libraries {
            ffi::lua_pushcfunction(state, open_library);
            ffi::lua_call(state, 0, 0);
        }
        builtins::wrap_libraries(state);
        // This freezes the libraries, so no script can leave state behind for the next script.
        ffi::luaL_sandbox(state, 1);

        load_chunk(state, c"=redis", &PRELUDE_BYTECODE);
        push_library(state, &redis_library::FUNCTIONS);
        push_library(state, &bit::FUNCTIONS);
        push_library(state, &json::FUNCTIONS);
        let frame = Frame::new(state);
        _ = frame.create_slot().set_null();
        _ = frame.create_slot().set_string(REDIS_VERSION.as_bytes());
        ffi::lua_call(state, 5, 1);
        // Luau binds the global names of a chunk while it loads it, provided that the globals are marked as constant.
        ffi::lua_setsafeenv(state, -1, 1);
        ffi::lua_replace(state, ffi::LUA_GLOBALSINDEX);

        for (name, function) in [(c"handler", record_error_line as lua_CFunction), (c"body", run_body)] {
            ffi::lua_pushcfunction(state, function);
            ffi::lua_rawsetfield(state, ffi::LUA_REGISTRYINDEX, name.as_ptr());
        }
    }
    0
}

/// Pushes the function of `bytecode`.
///
/// # Safety
/// `state` is in a protected call, and `bytecode` comes from Luau's compiler.
unsafe fn load_chunk(state: *mut lua_State, name: &CStr, bytecode: &[u8]) {
    // SAFETY: After a failure, the message is on top of the stack.
    unsafe {
        if ffi::luau_load(state, name.as_ptr(), bytecode.as_ptr().cast(), bytecode.len(), 0) != ffi::LUA_OK {
            ffi::lua_error(state);
        }
    }
}

/// Pushes a table of `functions`.
///
/// # Safety
/// `state` is in a protected call.
unsafe fn push_library(state: *mut lua_State, functions: &[(&'static CStr, lua_CFunction)]) {
    // SAFETY: The table is below each function, and the names are static.
    unsafe {
        ffi::lua_newtable(state);
        for &(name, function) in functions {
            ffi::lua_pushcfunctiond(state, function, name.as_ptr());
            ffi::lua_setfield(state, -2, name.as_ptr());
        }
    }
}

/// The message handler, which finds the script's line and leaves the error unchanged. It neither allocates nor polls
/// the deadline, so it also works when a script has exceeded a limit.
unsafe extern "C-unwind" fn record_error_line(state: *mut lua_State) -> c_int {
    // SAFETY: All zeros is a valid `lua_Debug`. With `s`, `lua_getinfo` sets `source` to a C string that the
    // function at `level` keeps alive.
    unsafe {
        let mut frame: ffi::lua_Debug = mem::zeroed();
        // The innermost frames may belong to library functions or to the prelude.
        let mut level = 1;
        while ffi::lua_getinfo(state, level, c"sl".as_ptr(), &raw mut frame) != 0 {
            if CStr::from_ptr(frame.source) == SCRIPT_CHUNK_NAME {
                ERROR_LINE.set(Some(frame.currentline));
                break;
            }
            level += 1;
        }
    }
    // The only argument is the error.
    1
}

/// Converts the value of an uncaught error to a message that starts with an error code.
fn format_raised_value(error: Value) -> String {
    match error {
        Value::Table(table) => table.visit_field(c"err", |field| match field {
            Value::String(message) => String::from_utf8_lossy(message).into_owned(),
            Value::Number(number) => format_call_number(number),
            _ => "ERR unknown error".to_owned(),
        }),
        // Luau replaces an error with this text if the stack has no space left to call the message handler.
        Value::String(b"error in error handling") => "ERR stack overflow".to_owned(),
        Value::String(message) => format!("ERR {}", String::from_utf8_lossy(message)),
        Value::Nil => "ERR nil".to_owned(),
        Value::Boolean(value) => format!("ERR {value}"),
        Value::Number(number) => format!("ERR {}", format_call_number(number)),
        Value::Null | Value::Other(_) => format!("ERR the script raised a {}", error.get_type_name()),
    }
}
