//! The Luau engines behind `EVAL`: their sandbox, limits, script cache and value conversions.
//!
//! This module knows nothing of commands. The caller of [`ScriptEngine::run_script`] supplies the [`CommandRunner`]
//! behind `redis.call`, and sets the time limit with [`RunStatus::run_until`](status::RunStatus::run_until).
//!
//! Luau is called through its C API, because `mlua`'s values cost several times more than a short script's own work.

#[expect(unsafe_code, reason = "C functions for Luau")]
mod bit;
#[expect(unsafe_code, reason = "C functions for Luau")]
mod builtins;
mod cache;
mod compiler;
mod convert;
mod engine;
mod error;
#[expect(unsafe_code, reason = "Luau's hooks, which another thread installs")]
mod interrupt;
mod json;
mod key_usage;
mod limits;
#[expect(unsafe_code, reason = "the allocator of a Luau state")]
mod memory;
mod number;
mod quota;
mod redis_library;
mod runtime;
#[expect(unsafe_code, reason = "the safe interface to Luau's stack")]
mod stack;
#[expect(unsafe_code, reason = "the safe interface to a Luau state")]
mod state;
mod status;

pub(crate) use cache::parse_digest;
pub(crate) use convert::CallArguments;
pub(crate) use engine::{ScriptEngine, ScriptId, ScriptName};
pub(crate) use error::ScriptError;
pub(crate) use key_usage::{CommandCall, KeyUsage};
pub(crate) use limits::MAX_SCRIPT_TIME;
pub(crate) use redis_library::CommandRunner;
pub(crate) use runtime::{ScriptRuntime, ScriptWorker};
