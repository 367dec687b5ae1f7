//! The functions of the `redis` library that are written in Rust. The prelude adds the others.

use std::ffi::CStr;

use mlua::lua_CFunction;

use super::cache::compute_digest;
use super::convert::{CallArguments, convert_reply};
use super::stack::{Filled, Frame, LibraryFunction, Slot, call_function};

pub(super) const FUNCTIONS: [(&CStr, lua_CFunction); 3] = [
    (c"call", call_function::<Call<true>>),
    (c"pcall", call_function::<Call<false>>),
    (c"sha1hex", call_function::<Sha1Hex>),
];

/// Runs the commands of a script.
pub(crate) trait CommandRunner {
    /// Returns the command's reply in RESP2.
    fn run_command(&mut self, arguments: CallArguments) -> &[u8];
}

scoped_tls_hkt::scoped_thread_local!(
    /// Set while a script runs. Creating a Luau function per run would cost more than the run.
    pub(super) static mut COMMAND_RUNNER: for<'a> &'a mut (dyn CommandRunner + 'a)
);

struct Call<const RAISES_ERRORS: bool>;

impl<const RAISES_ERRORS: bool> LibraryFunction for Call<RAISES_ERRORS> {
    #[inline]
    fn call<'s>(frame: Frame<'s>, result: Slot<'s>) -> Filled<'s> {
        let (value, is_error) = COMMAND_RUNNER.with(|runner| {
            let mut reply = runner.run_command(CallArguments(frame));
            let is_error = reply.starts_with(b"-");
            (convert_reply(&mut reply, result), is_error)
        });
        if RAISES_ERRORS && is_error {
            value.raise();
        }
        value
    }
}

struct Sha1Hex;

impl LibraryFunction for Sha1Hex {
    fn call<'s>(frame: Frame<'s>, result: Slot<'s>) -> Filled<'s> {
        result.set_string(&compute_digest(frame.require_text_argument()))
    }
}
