//! The errors of compiling and running scripts.

use std::io;
use std::time::Duration;

use super::limits::{MAX_SCRIPT_TIME, MAX_SOURCE_BYTES};

/// Each message is a complete error reply, including its error code.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ScriptError {
    #[error("NOSCRIPT No matching script. Please use EVAL.")]
    NotCached,
    #[error("ERR a script is limited to {MAX_SOURCE_BYTES} bytes")]
    SourceTooLong,
    #[error("ERR the script cache is full; SCRIPT FLUSH empties it")]
    CacheFull,
    #[error("ERR Error compiling script (new function): {0}")]
    Compile(#[from] CompileError),
    /// The script raised an error. `message` starts with an error code. `line` is `None` if the error was raised
    /// outside the script's code, or if Luau could not call the message handler.
    #[error("{message} script: {digest}{}", format_location(*.line))]
    Raised { message: String, digest: String, line: Option<i32> },
    /// The message starts with an error code.
    #[error("{0}")]
    Load(String),
    #[error("ERR not enough memory for a Luau state")]
    StateCreation,
    #[error("ERR cannot start the script-clock thread: {0}")]
    Timer(io::Error),
    #[error("ERR Please specify at least one argument for this redis lib call")]
    NoCallArguments,
    #[error("ERR Lua redis lib command arguments must be strings or integers")]
    InvalidCallArgument,
    #[error("ERR the script's request exceeds 'max-request-size'")]
    RequestTooLarge,
    #[error("OOM the script's request does not fit in the memory that the script may use")]
    RequestOutOfMemory,
    #[error("ERR the script's reply is too large or too deeply nested")]
    ReplyTooLarge,
    #[error("ERR Script killed by user with SCRIPT KILL")]
    Killed,
    #[error("NOTBUSY No scripts in execution right now.")]
    NotRunning,
    #[error("UNKILLABLE the script has already run a write command; it ends within {MAX_SCRIPT_TIME:?}")]
    Unkillable,
}

fn format_location(line: Option<i32>) -> String {
    line.map_or_default(|line| format!(", on @user_script:{line}."))
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum CompileError {
    #[error("the source contains a zero byte")]
    ZeroByte,
    #[error("syntax error: user_script:{0}")]
    Syntax(String),
    #[error(
        "a compilation that timed out is still running, and sources over {max_source_bytes} bytes are rejected \
         until it ends"
    )]
    CompilerBusy { max_source_bytes: usize },
    #[error("cannot start the compiler thread: {0}")]
    Spawn(io::Error),
    #[error("compilation timed out after {0:?}")]
    Timeout(Duration),
    #[error(transparent)]
    Lua(mlua::Error),
}
