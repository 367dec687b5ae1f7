//! The `bit` library: bitwise operations with signed 32-bit results, as in `LuaBitOp`.
//!
//! Luau raises errors by unwinding through the frames of these C functions, which own nothing.

use std::ffi::{CStr, c_int};

use mlua::{ffi, lua_CFunction, lua_State};

use super::interrupt::poll_deadline;

/// Adding this rounds a number below 2⁵¹ to an integer, and leaves it in the low bits of the sum's mantissa.
const ROUNDING_BIAS: f64 = (3_u64 << 51) as f64;
const MAX_HEX_DIGITS: usize = 8;

/// Makes a C function that applies `$operation` with `$apply`.
macro_rules! define_function {
    ($apply:ident, $operation:expr) => {{
        unsafe extern "C-unwind" fn call(state: *mut lua_State) -> c_int {
            // SAFETY: Luau has called this function, so its stack has a free slot for the result.
            unsafe { ffi::lua_pushnumber(state, $apply(state, $operation).cast_signed().into()) };
            1
        }
        call
    }};
}

pub(super) const FUNCTIONS: [(&CStr, lua_CFunction); 12] = [
    (c"tobit", define_function!(apply_unary, |bits| bits)),
    (c"bnot", define_function!(apply_unary, |bits| !bits)),
    (c"bswap", define_function!(apply_unary, u32::swap_bytes)),
    (c"band", define_function!(apply_variadic, |left, right| left & right)),
    (c"bor", define_function!(apply_variadic, |left, right| left | right)),
    (c"bxor", define_function!(apply_variadic, |left, right| left ^ right)),
    (c"lshift", define_function!(apply_binary, u32::wrapping_shl)),
    (c"rshift", define_function!(apply_binary, u32::wrapping_shr)),
    (c"arshift", define_function!(apply_binary, shift_right_arithmetic)),
    (c"rol", define_function!(apply_binary, u32::rotate_left)),
    (c"ror", define_function!(apply_binary, u32::rotate_right)),
    (c"tohex", format_hex),
];

fn shift_right_arithmetic(bits: u32, bit_count: u32) -> u32 {
    bits.cast_signed().wrapping_shr(bit_count).cast_unsigned()
}

/// Returns the low 32 bits of the argument at `index`, or raises an error if it is not a number.
///
/// # Safety
/// As for [`poll_deadline`]. The `apply_*` functions have the same contract.
unsafe fn read_argument(state: *mut lua_State, index: c_int) -> u32 {
    // SAFETY: The caller guarantees that raising an error is allowed.
    unsafe {
        // Each of thousands of arguments may be a long string to parse.
        poll_deadline(state);
        (ffi::luaL_checknumber(state, index) + ROUNDING_BIAS).to_bits() as u32
    }
}

unsafe fn apply_unary(state: *mut lua_State, operation: impl Fn(u32) -> u32) -> u32 {
    // SAFETY: The caller has the contract of `read_argument`.
    unsafe { operation(read_argument(state, 1)) }
}

unsafe fn apply_binary(state: *mut lua_State, operation: impl Fn(u32, u32) -> u32) -> u32 {
    // SAFETY: The caller has the contract of `read_argument`.
    unsafe { operation(read_argument(state, 1), read_argument(state, 2)) }
}

unsafe fn apply_variadic(state: *mut lua_State, operation: impl Fn(u32, u32) -> u32) -> u32 {
    // SAFETY: The caller has the contract of `read_argument`.
    unsafe {
        let first = read_argument(state, 1);
        (2..=ffi::lua_gettop(state)).map(|index| read_argument(state, index)).fold(first, operation)
    }
}

/// The optional second argument is the number of digits. A negative number selects upper case.
unsafe extern "C-unwind" fn format_hex(state: *mut lua_State) -> c_int {
    // SAFETY: Luau has called this function, and copies `digit_count` bytes from the `digits` array.
    unsafe {
        let bits = read_argument(state, 1);
        let has_width = ffi::lua_gettop(state) >= 2;
        let width = if has_width { read_argument(state, 2).cast_signed() } else { MAX_HEX_DIGITS as i32 };
        let alphabet = if width < 0 { b"0123456789ABCDEF" } else { b"0123456789abcdef" };
        let digit_count = MAX_HEX_DIGITS.min(width.unsigned_abs() as usize);
        let mut digits = [0; MAX_HEX_DIGITS];
        for (index, digit) in digits[..digit_count].iter_mut().rev().enumerate() {
            *digit = alphabet[(bits >> (4 * index)) as usize & 0xf];
        }
        ffi::lua_pushlstring_(state, digits.as_ptr().cast(), digit_count);
    }
    1
}
