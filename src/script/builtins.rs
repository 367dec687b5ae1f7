//! Makes Luau's library functions obey the time limit.
//!
//! No [interrupt](super::interrupt) arrives while a C function runs, so two rules apply here. Each function polls
//! on entry, which bounds loops in which one calls another as a callback or a metamethod. And each is limited to
//! about one pass over the script's memory: sorting polls as it compares, and the other functions that could do
//! more work reject such arguments.
//!
//! A wrapper calls the original in its own stack frame, so results and error messages are unchanged. Luau raises
//! errors by unwinding through these frames, which own nothing.

use std::ffi::{CStr, c_int};
use std::{mem, slice};

use mlua::{ffi, lua_CFunction, lua_State};

use super::interrupt::poll_deadline;
use super::limits::MAX_MEMORY_BYTES;

/// The global functions whose work depends on the size of an argument.
const GLOBAL_FUNCTIONS: [&CStr; 6] = [c"assert", c"error", c"next", c"tonumber", c"tostring", c"unpack"];
/// A plain search may compare all of the needle at each byte of the text.
const MAX_SEARCH_COMPARISONS: usize = 1 << 32;
/// A repeated set compares all of its members with each byte of the text, one at a time.
const MAX_SET_COMPARISONS: usize = 1 << 30;
/// Within both of these, a sort takes well under a second and need not poll.
const MAX_UNPOLLED_SORT_ELEMENTS: usize = 1 << 18;
const MAX_UNPOLLED_SORT_BYTES: usize = 16 << 20;

/// Replaces the library functions with their wrappers.
///
/// # Safety
/// `state` is in a protected call, and its libraries are open and not frozen yet.
pub(super) unsafe fn wrap_libraries(state: *mut lua_State) {
    // SAFETY: Each library is a table whose keys are strings. Luau allows replacing a field during a traversal.
    unsafe {
        for library_name in [c"math", c"string", c"table"] {
            ffi::lua_getglobal(state, library_name.as_ptr());
            ffi::lua_pushnil(state);
            while ffi::lua_next(state, -2) != 0 {
                if ffi::lua_isfunction(state, -1) == 0 {
                    ffi::lua_pop(state, 1);
                    continue;
                }
                wrap_function(state, select_wrapper(library_name.to_bytes(), get_string(state, -2)));
                ffi::lua_rawsetfield(state, -3, ffi::lua_tostring(state, -2));
            }
        }
        for name in GLOBAL_FUNCTIONS {
            ffi::lua_getglobal(state, name.as_ptr());
            wrap_function(state, call_original);
            ffi::lua_setglobal(state, name.as_ptr());
        }
        // `pairs` returns a copy of `next`, which is its only upvalue.
        ffi::lua_getglobal(state, c"pairs".as_ptr());
        ffi::lua_getglobal(state, c"next".as_ptr());
        ffi::lua_setupvalue(state, -2, 1);
    }
}

fn select_wrapper(library_name: &[u8], function_name: &[u8]) -> lua_CFunction {
    match (library_name, function_name) {
        (b"math", b"max" | b"min") | (b"string", b"char" | b"format" | b"pack") => call_variadic,
        (b"string", b"find") => call_find,
        (b"string", b"gmatch" | b"gsub" | b"match") => call_pattern,
        (b"string", b"split") => call_search,
        (b"table", b"sort") => call_sort,
        _ => call_original,
    }
}

/// Replaces the top value with a closure of `wrapper` that has the same name, and the original as its upvalue.
///
/// # Safety
/// `state` is in a protected call, and its top value is a C function that uses no upvalues.
unsafe fn wrap_function(state: *mut lua_State, wrapper: lua_CFunction) {
    // SAFETY: The original owns the name, and lives as long as the closure. All zeros is a valid `lua_Debug`.
    unsafe {
        let mut info: ffi::lua_Debug = mem::zeroed();
        ffi::lua_getinfo(state, -1, c"n".as_ptr(), &raw mut info);
        ffi::lua_pushcclosured(state, wrapper, info.name, 1);
    }
}

unsafe extern "C-unwind" fn call_original(state: *mut lua_State) -> c_int {
    // SAFETY: Luau has called a closure from `wrap_function`, and its arguments are still on the stack.
    unsafe {
        poll_deadline(state);
        ffi::lua_tocfunction(state, ffi::lua_upvalueindex(1)).map_or(0, |original| original(state))
    }
}

/// For functions that may parse each of thousands of references to one long string as a number.
unsafe extern "C-unwind" fn call_variadic(state: *mut lua_State) -> c_int {
    // SAFETY: As in `call_original`.
    unsafe {
        let byte_count: usize =
            (1..=ffi::lua_gettop(state)).map(|index| get_string(state, index).len()).sum();
        check_limit(state, byte_count, MAX_MEMORY_BYTES, c"the string arguments are too long in total");
        call_original(state)
    }
}

unsafe extern "C-unwind" fn call_search(state: *mut lua_State) -> c_int {
    // SAFETY: As in `call_original`.
    unsafe {
        check_search(state);
        call_original(state)
    }
}

unsafe extern "C-unwind" fn call_find(state: *mut lua_State) -> c_int {
    // SAFETY: As in `call_original`.
    unsafe {
        check_search(state);
        let is_plain = ffi::lua_toboolean(state, 4) != 0;
        if is_plain { call_original(state) } else { call_pattern(state) }
    }
}

/// The matcher polls between the items of a pattern, but not while it extends one.
unsafe extern "C-unwind" fn call_pattern(state: *mut lua_State) -> c_int {
    // SAFETY: As in `call_original`.
    unsafe {
        let (text_length, pattern) = (get_string(state, 1).len(), get_string(state, 2));
        if text_length * pattern.len() > MAX_SET_COMPARISONS {
            let comparison_count = text_length * measure_longest_repeated_set(pattern);
            let message = c"the text is too long for a repeated set of this length";
            check_limit(state, comparison_count, MAX_SET_COMPARISONS, message);
        }
        call_original(state)
    }
}

/// Gives the sort a comparator that polls the deadline, unless the sort is short or has a Luau comparator,
/// which already polls.
unsafe extern "C-unwind" fn call_sort(state: *mut lua_State) -> c_int {
    // SAFETY: As in `call_original`. A C function starts with 20 free stack slots.
    unsafe {
        let is_long_default_sort =
            || ffi::lua_isnoneornil(state, 2) != 0 && ffi::lua_istable(state, 1) != 0 && is_long_sort(state);
        if ffi::lua_iscfunction(state, 2) != 0 || is_long_default_sort() {
            ffi::lua_settop(state, 2);
            ffi::lua_pushcclosure(state, compare_elements, 1);
        }
        call_original(state)
    }
}

/// The closure's upvalue is the script's comparator, or nil for `<`.
unsafe extern "C-unwind" fn compare_elements(state: *mut lua_State) -> c_int {
    // SAFETY: `table.sort` calls this with two arguments.
    unsafe {
        poll_deadline(state);
        if ffi::lua_isnil(state, ffi::lua_upvalueindex(1)) == 0 {
            ffi::lua_pushvalue(state, ffi::lua_upvalueindex(1));
            ffi::lua_insert(state, 1);
            ffi::lua_call(state, 2, 1);
        } else {
            ffi::lua_pushboolean(state, ffi::lua_lessthan(state, 1, 2));
        }
    }
    1
}

/// # Safety
/// The first argument is a table, and the stack has a free slot.
unsafe fn is_long_sort(state: *mut lua_State) -> bool {
    // SAFETY: Each element is popped before the next is pushed.
    unsafe {
        let element_count = ffi::lua_objlen(state, 1);
        let get_length = |index| {
            ffi::lua_rawgeti_(state, 1, index);
            let length = get_string(state, -1).len();
            ffi::lua_pop(state, 1);
            length
        };
        element_count > MAX_UNPOLLED_SORT_ELEMENTS
            || (1..=element_count as c_int).map(get_length).sum::<usize>() > MAX_UNPOLLED_SORT_BYTES
    }
}

/// # Safety
/// As for [`poll_deadline`].
unsafe fn check_search(state: *mut lua_State) {
    // SAFETY: The caller's contract covers both functions.
    unsafe {
        let (text_length, needle_length) = (get_string(state, 1).len(), get_string(state, 2).len());
        let comparison_count = text_length.saturating_sub(needle_length) * needle_length;
        check_limit(state, comparison_count, MAX_SEARCH_COMPARISONS, c"the texts are too long for a search");
    }
}

/// # Safety
/// As for [`poll_deadline`]. `message` contains no `%`.
unsafe fn check_limit(state: *mut lua_State, amount: usize, limit: usize, message: &CStr) {
    if amount > limit {
        // SAFETY: The caller guarantees that raising an error is allowed and that `message` has no format specifier.
        unsafe { ffi::luaL_error(state, message.as_ptr()) }
    }
}

/// The string at a stack index. Any other value counts as empty.
///
/// # Safety
/// The result is not used after the value has left the stack.
unsafe fn get_string<'a>(state: *mut lua_State, index: c_int) -> &'a [u8] {
    // SAFETY: Luau never moves or changes a string, and returns its length with it.
    unsafe {
        if ffi::lua_type(state, index) != ffi::LUA_TSTRING {
            return &[];
        }
        let mut length = 0;
        let bytes = ffi::lua_tolstring(state, index, &raw mut length);
        slice::from_raw_parts(bytes.cast(), length)
    }
}

/// The length of the longest `[set]` in a Luau pattern that `*` or `+` follows.
fn measure_longest_repeated_set(mut pattern: &[u8]) -> usize {
    let mut max_length = 0;
    loop {
        pattern = match pattern {
            [] => return max_length,
            [b'[', b'^', members @ ..] | [b'[', members @ ..] => {
                // The first member may be `]`, and `%` escapes the next byte.
                let mut length = 0;
                while length < members.len() && (length == 0 || members[length] != b']') {
                    length += if members[length] == b'%' { 2 } else { 1 };
                }
                let remaining_pattern = members.get(length + 1..).unwrap_or_default();
                if matches!(remaining_pattern, [b'*' | b'+', ..]) {
                    max_length = max_length.max(length);
                }
                remaining_pattern
            }
            [b'%', b'b', _, _, remaining_pattern @ ..]
            | [b'%', _, remaining_pattern @ ..]
            | [_, remaining_pattern @ ..] => remaining_pattern,
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_repeated_sets_are_measured() {
        for (pattern, expected) in [
            ("[abc]*[de]+", 3),
            ("[abcdef]-[abcdef]?[abcdef][^a]+", 1),
            ("[]a%]]*", 4),
            ("%[abc]*", 0),
            ("%b[][abc]*", 3),
            ("%b%%[abc]*", 3),
            ("[abc%", 0),
        ] {
            assert_eq!(measure_longest_repeated_set(pattern.as_bytes()), expected, "{pattern}");
        }
    }
}
