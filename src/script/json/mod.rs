//! The `cjson` library, with the results and error messages of Redis.
//!
//! `serde_json` cannot do this work: Lua strings need not be UTF-8, and Redis accepts numbers that JSON does not.
//! Both directions poll the deadline at every value, and recurse at most [`error::MAX_DEPTH`] levels.

mod decoder;
mod encoder;
mod error;
mod lexer;

use std::ffi::CStr;

use mlua::lua_CFunction;

use self::error::JsonError;
use super::stack::{Filled, Frame, LibraryFunction, Slot, Value, call_function};

pub(super) const FUNCTIONS: [(&CStr, lua_CFunction); 2] =
    [(c"encode", call_function::<Encode>), (c"decode", call_function::<Decode>)];

struct Encode;

impl LibraryFunction for Encode {
    fn call<'s>(frame: Frame<'s>, result: Slot<'s>) -> Filled<'s> {
        match get_only_argument(frame, "encode").and_then(|value| encoder::encode_json(frame, value)) {
            Ok(text) => result.set_string(&text),
            Err(error) => frame.raise_message(&error.to_string()),
        }
    }
}

struct Decode;

impl LibraryFunction for Decode {
    fn call<'s>(frame: Frame<'s>, result: Slot<'s>) -> Filled<'s> {
        let decode = |argument| match argument {
            Value::String(_) | Value::Number(_) => {
                decoder::decode_json(frame, frame.require_text_argument(), result)
            }
            _ => Err(JsonError::NotText(argument.get_type_name())),
        };
        get_only_argument(frame, "decode")
            .and_then(decode)
            .unwrap_or_else(|error| frame.raise_message(&error.to_string()))
    }
}

fn get_only_argument<'s>(frame: Frame<'s>, function_name: &'static str) -> Result<Value<'s>, JsonError> {
    if frame.count_values() == 1 {
        Ok(frame.get_value(1))
    } else {
        Err(JsonError::ArgumentCount(function_name))
    }
}
