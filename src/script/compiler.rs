//! Compiles a script's source within the time limit.
//!
//! Luau's compiler cannot be interrupted, and some inputs take it quadratic time. A short source is compiled
//! directly. A long one is compiled on another thread, which the caller abandons at its timeout.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use mlua::chunk::Compiler;
use parking_lot::Mutex;

use super::error::CompileError;
use super::limits::MAX_SCRIPT_TIME;

/// Up to this length, quadratic time is still short. Longer sources are not optimized, because constant folding
/// copies a string at each use and so needs quadratic memory.
const MAX_SHORT_SOURCE_BYTES: usize = 32 << 10;
/// The compiler recurses once per level of nesting, up to 1,000 levels.
const COMPILER_STACK_BYTES: usize = 16 << 20;
/// The preamble shares the source's first line, so that errors report the script's own line numbers.
const PREAMBLE: &[u8] = b"local KEYS, ARGV = ...; ";

/// Set while the compiler thread runs, so that abandoned threads cannot accumulate.
static IS_COMPILING: AtomicBool = AtomicBool::new(false);
/// Makes event loops compile long sources one at a time, so that none finds [`IS_COMPILING`] set before a timeout.
static LONG_SOURCE_LOCK: Mutex<()> = Mutex::new(());

/// Returns the bytecode of a function that takes `KEYS` and `ARGV`.
pub(super) fn compile_source(source: &[u8]) -> Result<Vec<u8>, CompileError> {
    // Luau would treat a zero byte as the end of the source, and run only the code before it.
    if source.contains(&0) {
        return Err(CompileError::ZeroByte);
    }
    let is_short = source.len() <= MAX_SHORT_SOURCE_BYTES;
    let text = [PREAMBLE, source].concat();
    let compile = move || {
        Compiler::new().set_optimization_level(is_short.into()).compile(text).map_err(|error| match error {
            mlua::Error::SyntaxError { message, .. } => CompileError::Syntax(message),
            error => CompileError::Lua(error),
        })
    };
    if is_short { compile() } else { run_with_timeout(compile, MAX_SCRIPT_TIME)? }
}

fn run_with_timeout<R: Send + 'static>(
    compile: impl FnOnce() -> R + Send + 'static,
    timeout: Duration,
) -> Result<R, CompileError> {
    let _guard = LONG_SOURCE_LOCK.lock();
    if IS_COMPILING.swap(true, SeqCst) {
        return Err(CompileError::CompilerBusy { max_source_bytes: MAX_SHORT_SOURCE_BYTES });
    }
    let (sender, receiver) = mpsc::channel();
    let builder = thread::Builder::new().name("script-compile".into()).stack_size(COMPILER_STACK_BYTES);
    let spawn_result = builder.spawn(move || {
        let result = compile();
        IS_COMPILING.store(false, SeqCst);
        // The receiver is gone after a timeout.
        let _ = sender.send(result);
    });
    if let Err(error) = spawn_result {
        IS_COMPILING.store(false, SeqCst);
        return Err(CompileError::Spawn(error));
    }
    receiver.recv_timeout(timeout).map_err(|_| CompileError::Timeout(timeout))
}

#[cfg(test)]
mod tests {
    use std::assert_matches;
    use std::time::Instant;

    use super::*;

    #[test]
    fn a_compilation_that_times_out_blocks_only_long_sources_until_it_ends() {
        let long_source = " ".repeat(MAX_SHORT_SOURCE_BYTES + 1).into_bytes();
        let (sender, receiver) = mpsc::channel::<()>();
        let error = run_with_timeout(move || receiver.recv(), Duration::ZERO).unwrap_err();
        assert_matches!(error, CompileError::Timeout(Duration::ZERO));
        assert_matches!(compile_source(&long_source), Err(CompileError::CompilerBusy { .. }));
        compile_source(b"return 1").unwrap();

        drop(sender);
        let deadline = Instant::now() + Duration::from_mins(1);
        while compile_source(&long_source).is_err() {
            assert!(Instant::now() < deadline, "long sources are still rejected");
            thread::yield_now();
        }
    }
}
