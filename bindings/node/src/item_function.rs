//! Native functions that take one item and return an integer, called directly through Node-API.
//!
//! A `#[napi]` method unwraps and type-checks its receiver, tracks borrows and allocates for a string, which together
//! cost more than a lookup. A function from this module finds its closure in the callback data, borrows a
//! `Uint8Array`, and encodes a string or an integer on the stack. `lib/items.js` has already validated the item.

use std::ffi::c_void;
use std::fmt::NumBuffer;
use std::mem::MaybeUninit;
use std::{ptr, slice};

use napi::bindgen_prelude::FromNapiValue;
use napi::sys::{self, Status, TypedarrayType, napi_callback_info, napi_env, napi_value};
use napi::{Env, JsError, Unknown, check_status};

use crate::error::{CodedResult, create_argument_error};

/// A longer string is copied to the heap.
const STACK_BUFFER_BYTES: usize = 1024;
/// Node-API reserves one byte for a terminator, and omits a character of up to four bytes that does not fit.
const TRUNCATION_MARGIN: usize = 4;

/// Returns a JavaScript function that calls `operation` with the bytes of its argument. `operation` must not run
/// JavaScript, which could free those bytes. It is dropped when the function is garbage-collected.
pub fn create_item_function<F>(env: &Env, operation: F) -> napi::Result<Unknown<'_>>
where
    F: Fn(&[u8]) -> CodedResult<i32> + 'static,
{
    let env = env.raw();
    let data = Box::into_raw(Box::new(operation)).cast();
    let mut function = ptr::null_mut();
    // SAFETY: `env` is the current environment. Both callbacks receive `data` as an `F`, and the finalizer runs once,
    // after the last call.
    unsafe {
        check_status!(sys::napi_create_function(
            env,
            ptr::null(),
            0,
            Some(call::<F>),
            data,
            &raw mut function
        ))?;
        check_status!(sys::napi_add_finalizer(
            env,
            function,
            data,
            Some(free::<F>),
            ptr::null_mut(),
            ptr::null_mut()
        ))?;
        Ok(Unknown::from_raw_unchecked(env, function))
    }
}

unsafe extern "C" fn free<F>(_: napi_env, data: *mut c_void, _: *mut c_void) {
    // SAFETY: `data` is the box from `create_item_function`, and its function can no longer be called.
    drop(unsafe { Box::from_raw(data.cast::<F>()) });
}

unsafe extern "C" fn call<F>(env: napi_env, info: napi_callback_info) -> napi_value
where
    F: Fn(&[u8]) -> CodedResult<i32>,
{
    let mut argument_count = 1;
    let mut item = ptr::null_mut();
    let mut data = ptr::null_mut();
    let mut result = ptr::null_mut();
    // SAFETY: Node.js passes a valid `env` and `info`. `item` has room for one argument, which is `undefined` if it is
    // missing. `data` is the live box from `create_item_function`.
    unsafe {
        let status = sys::napi_get_cb_info(
            env,
            info,
            &raw mut argument_count,
            &raw mut item,
            ptr::null_mut(),
            &raw mut data,
        );
        if status == Status::napi_ok {
            match with_item(env, item, &*data.cast::<F>()) {
                Ok(value) => _ = sys::napi_create_int32(env, value, &raw mut result),
                Err(error) => JsError::from(error).throw_into(env),
            }
        }
    }
    result
}

/// Each getter fails without an exception for a value of another type, so no separate type test is needed.
///
/// # Safety
/// `item` must be a value in the current scope of `env`, and `operation` must not run JavaScript.
#[inline]
unsafe fn with_item(
    env: napi_env,
    item: napi_value,
    operation: impl Fn(&[u8]) -> CodedResult<i32>,
) -> CodedResult<i32> {
    let mut buffer = MaybeUninit::<[u8; STACK_BUFFER_BYTES]>::uninit();
    let buffer_start = buffer.as_mut_ptr().cast::<u8>();
    let mut length = 0;
    // SAFETY: The caller guarantees `env` and `item`. On success, the first `length` bytes of `buffer` are initialised.
    unsafe {
        let status = sys::napi_get_value_string_utf8(
            env,
            item,
            buffer_start.cast(),
            STACK_BUFFER_BYTES,
            &raw mut length,
        );
        if status == Status::napi_ok && length < STACK_BUFFER_BYTES - TRUNCATION_MARGIN {
            return operation(slice::from_raw_parts(buffer_start, length));
        } else if status == Status::napi_ok {
            return operation(String::from_napi_value(env, item).map_err(create_argument_error)?.as_bytes());
        }
    }

    let mut integer = 0;
    // SAFETY: The caller guarantees `env` and `item`.
    if unsafe { sys::napi_get_value_int64(env, item, &raw mut integer) } == Status::napi_ok {
        return operation(integer.format_into(&mut NumBuffer::new()).as_bytes());
    }

    let mut array_type = 0;
    let mut data = ptr::null_mut();
    // SAFETY: The caller guarantees `env` and `item`. A non-empty `Uint8Array` has `length` bytes at `data`, which stay
    // allocated while no JavaScript runs on this thread.
    unsafe {
        let status = sys::napi_get_typedarray_info(
            env,
            item,
            &raw mut array_type,
            &raw mut length,
            &raw mut data,
            ptr::null_mut(),
            ptr::null_mut(),
        );
        if status != Status::napi_ok || array_type != TypedarrayType::uint8_array {
            return Err(create_argument_error("an item must be a string, a Uint8Array or an integer"));
        }
        operation(if length == 0 { &[] } else { slice::from_raw_parts(data.cast(), length) })
    }
}
