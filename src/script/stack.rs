//! Reads and creates Luau values directly on the stack of a C function.
//!
//! Every type here exists only inside a protected call, so any method may raise a Luau error: an allocation can exceed
//! the memory limit. Luau raises errors as C++ exceptions, which unwind Rust frames and run their destructors. It also
//! grows the stack as values are pushed.
//!
//! A value stays on the stack for its lifetime, which keeps it from the collector. A [`Slot`] pushes exactly one value,
//! and must not be filled inside a closure that visits an element of a [`Table`], whose end pops the top value.

use std::ffi::{CStr, c_int};
use std::marker::PhantomData;
use std::{ptr, slice};

use mlua::{ffi, lua_State};

use super::interrupt::poll_deadline;
use super::memory::StateMemory;

/// A Rust function that scripts can call. It returns one value.
pub(super) trait LibraryFunction {
    fn call<'s>(frame: Frame<'s>, result: Slot<'s>) -> Filled<'s>;
}

/// The C function of `F`.
pub(super) unsafe extern "C-unwind" fn call_function<F: LibraryFunction>(state: *mut lua_State) -> c_int {
    // SAFETY: Luau has called this function, and only its arguments are on the stack.
    let frame = unsafe { Frame::new(state) };
    frame.poll_deadline();
    let Filled(..) = F::call(frame, Slot(frame));
    1
}

/// The stack frame of the running C function.
#[derive(Clone, Copy)]
pub(super) struct Frame<'s> {
    state: *mut lua_State,
    /// Invariant, so that a [`Filled`] is the result of one particular [`Slot`].
    lifetime: PhantomData<fn(&'s ()) -> &'s ()>,
}

#[derive(Clone, Copy)]
pub(super) enum Value<'s> {
    Nil,
    Boolean(bool),
    Number(f64),
    String(&'s [u8]),
    Table(Table<'s>),
    /// `cjson.null`, the only light userdata that scripts can reach.
    Null,
    /// A value of any other type, with the name of that type.
    Other(&'static str),
}

impl Value<'_> {
    /// The result of Lua's `type`.
    pub fn get_type_name(self) -> &'static str {
        match self {
            Self::Nil => "nil",
            Self::Boolean(_) => "boolean",
            Self::Number(_) => "number",
            Self::String(_) => "string",
            Self::Table(_) => "table",
            Self::Null => "userdata",
            Self::Other(name) => name,
        }
    }
}

impl<'s> Frame<'s> {
    /// # Safety
    /// `state` belongs to a `LuaState`, and is in a protected call on this thread for `'s`. For that time, only the
    /// methods of this module pop values.
    pub unsafe fn new(state: *mut lua_State) -> Self {
        Self { state, lifetime: PhantomData }
    }

    /// The number of values on the stack. These are the function's arguments, until it pushes a value.
    #[inline]
    pub fn count_values(self) -> usize {
        // SAFETY: The state is open.
        unsafe { ffi::lua_gettop(self.state) as usize }
    }

    /// Returns the value at the one-based `index`, or `Nil` above the top of the stack.
    #[inline]
    pub fn get_value(self, index: usize) -> Value<'s> {
        assert!((1..=self.count_values().max(1)).contains(&index));
        // SAFETY: Luau accepts the index of any value, and index 1 in an empty frame.
        unsafe { self.read_value(index as c_int, ffi::lua_type(self.state, index as c_int)) }
    }

    /// Iterates over the values that are on the stack now.
    #[inline]
    pub fn iter_values(self) -> impl ExactSizeIterator<Item = Value<'s>> {
        // SAFETY: Each index is that of a value.
        (0..self.count_values() as c_int)
            .map(move |index| unsafe { self.read_value(index + 1, ffi::lua_type(self.state, index + 1)) })
    }

    /// Returns the first argument, which must be a string or a number, as a string.
    pub fn require_text_argument(self) -> &'s [u8] {
        let mut length = 0;
        // SAFETY: The function raises an error, or leaves a string of `length` bytes in the argument's slot.
        unsafe {
            slice::from_raw_parts(ffi::luaL_checklstring(self.state, 1, &raw mut length).cast(), length)
        }
    }

    /// Converts `text` as `tonumber` does.
    pub fn parse_number(self, text: &[u8]) -> Option<f64> {
        let mut is_number = 0;
        let Filled(..) = Slot(self).set_string(text);
        // SAFETY: The string is on top of the stack.
        unsafe {
            let number = ffi::lua_tonumberx(self.state, -1, &raw mut is_number);
            ffi::lua_pop(self.state, 1);
            (is_number != 0).then_some(number)
        }
    }

    /// The slot for a value on top of the stack.
    pub fn create_slot(self) -> Slot<'s> {
        Slot(self)
    }

    pub fn get_memory(self) -> &'s StateMemory {
        let mut memory = ptr::null_mut();
        // SAFETY: A `LuaState` passes its `StateMemory` to the allocator, and frees it after the state.
        unsafe {
            ffi::lua_getallocf(self.state, &raw mut memory);
            &*memory.cast()
        }
    }

    /// Raises an error if the script must end.
    #[inline]
    pub fn poll_deadline(self) {
        // SAFETY: The state is in a protected call.
        unsafe { poll_deadline(self.state) };
    }

    /// Raises `message`, preceded by the line of the calling function.
    pub fn raise_message(self, message: &str) -> ! {
        // SAFETY: The state is in a protected call, and the concatenation has its two strings.
        unsafe {
            ffi::luaL_where(self.state, 1);
            let Filled(..) = Slot(self).set_string(message.as_bytes());
            ffi::lua_concat(self.state, 2);
            ffi::lua_error(self.state)
        }
    }

    /// # Safety
    /// `index` is -1, -2 or the index of a value, whose type is `type_code`. That value stays on the stack for `'v`.
    #[expect(clippy::inline_always, reason = "returning the value through memory shows in profiles")]
    #[inline(always)]
    unsafe fn read_value<'v>(self, index: c_int, type_code: c_int) -> Value<'v> {
        let state = self.state;
        // SAFETY: Each function gets a value of the type that it expects, and so does not convert it. Luau never moves
        // or changes a string, and its type names are static.
        unsafe {
            match type_code {
                ffi::LUA_TSTRING => {
                    let mut length = 0;
                    let bytes = ffi::lua_tolstring(state, index, &raw mut length);
                    Value::String(slice::from_raw_parts(bytes.cast(), length))
                }
                ffi::LUA_TNUMBER => Value::Number(ffi::lua_tonumber(state, index)),
                ffi::LUA_TTABLE => {
                    Value::Table(Table { frame: Frame::new(state), index: ffi::lua_absindex(state, index) })
                }
                ffi::LUA_TBOOLEAN => Value::Boolean(ffi::lua_toboolean(state, index) != 0),
                ffi::LUA_TNIL | ffi::LUA_TNONE => Value::Nil,
                ffi::LUA_TLIGHTUSERDATA => Value::Null,
                _ => {
                    Value::Other(CStr::from_ptr(ffi::lua_typename(state, type_code)).to_str().unwrap_or("?"))
                }
            }
        }
    }

    /// Passes the top value to `visit`, and then pops it.
    ///
    /// # Safety
    /// The caller has pushed that value, and its type is `type_code`.
    #[inline]
    unsafe fn visit_top<R>(self, type_code: c_int, visit: impl FnOnce(Value) -> R) -> R {
        // SAFETY: The value cannot outlive `visit`.
        unsafe {
            let result = visit(self.read_value(-1, type_code));
            ffi::lua_pop(self.state, 1);
            result
        }
    }
}

/// A table on the stack. It is read without its metamethods, so no script code runs.
#[derive(Clone, Copy)]
pub(super) struct Table<'s> {
    frame: Frame<'s>,
    index: c_int,
}

impl Table<'_> {
    /// Passes the element at the one-based `index` to `visit`.
    #[inline]
    pub fn visit_element<R>(self, index: usize, visit: impl FnOnce(Value) -> R) -> R {
        // SAFETY: The table is at `self.index`, and the lookup pushes a value of the type that it returns.
        unsafe {
            self.frame.visit_top(ffi::lua_rawgeti_(self.frame.state, self.index, index as c_int), visit)
        }
    }

    /// The number of elements before the first nil.
    #[inline]
    pub fn count_leading_elements(self) -> usize {
        let mut element_count = 0;
        loop {
            // SAFETY: The table is at `self.index`, and the lookup pushes one value.
            unsafe {
                let type_code = ffi::lua_rawgeti_(self.frame.state, self.index, element_count + 1);
                ffi::lua_pop(self.frame.state, 1);
                if type_code == ffi::LUA_TNIL {
                    return element_count as usize;
                }
            }
            element_count += 1;
        }
    }

    #[inline]
    pub fn visit_field<R>(self, name: &CStr, visit: impl FnOnce(Value) -> R) -> R {
        // SAFETY: As in `visit_element`.
        unsafe {
            self.frame.visit_top(ffi::lua_rawgetfield(self.frame.state, self.index, name.as_ptr()), visit)
        }
    }

    /// Passes each key and its value to `visit`, until that fails.
    #[inline]
    pub fn visit_entries<E>(self, mut visit: impl FnMut(Value, Value) -> Result<(), E>) -> Result<(), E> {
        let state = self.frame.state;
        let mut cursor = 0;
        loop {
            // SAFETY: The table is at `self.index`. Each step pushes a key and a value, which cannot outlive `visit`.
            unsafe {
                cursor = ffi::lua_rawiter(state, self.index, cursor);
                if cursor < 0 {
                    return Ok(());
                }
                let read = |index| self.frame.read_value(index, ffi::lua_type(state, index));
                let result = visit(read(-2), read(-1));
                ffi::lua_pop(state, 2);
                result?;
            }
        }
    }
}

/// The position of a value that is yet to be created: a result, an argument or an element.
pub(super) struct Slot<'s>(Frame<'s>);

/// Proves that a [`Slot`] has its value, which is on top of the stack.
#[must_use]
pub(super) struct Filled<'s>(Frame<'s>);

impl<'s> Slot<'s> {
    #[inline]
    pub fn set_boolean(self, value: bool) -> Filled<'s> {
        // SAFETY: The state is in a protected call.
        unsafe { ffi::lua_pushboolean(self.0.state, value.into()) };
        Filled(self.0)
    }

    #[inline]
    pub fn set_number(self, value: f64) -> Filled<'s> {
        // SAFETY: The state is in a protected call.
        unsafe { ffi::lua_pushnumber(self.0.state, value) };
        Filled(self.0)
    }

    #[inline]
    pub fn set_string(self, bytes: &[u8]) -> Filled<'s> {
        // SAFETY: The state is in a protected call, and copies the bytes.
        unsafe { ffi::lua_pushlstring_(self.0.state, bytes.as_ptr().cast(), bytes.len()) };
        Filled(self.0)
    }

    /// Sets the slot to [`Value::Null`].
    pub fn set_null(self) -> Filled<'s> {
        // SAFETY: The state is in a protected call.
        unsafe { ffi::lua_pushlightuserdata(self.0.state, ptr::null_mut()) };
        Filled(self.0)
    }

    /// Creates a table with capacity for `element_count` elements and `field_count` fields.
    #[inline]
    pub fn create_table(self, element_count: usize, field_count: usize) -> TableBuilder<'s> {
        let clamp = |count| c_int::try_from(count).unwrap_or(c_int::MAX);
        // SAFETY: The state is in a protected call, and neither count is negative.
        unsafe { ffi::lua_createtable(self.0.state, clamp(element_count), clamp(field_count)) };
        TableBuilder::from_top(self.0)
    }

    /// Returns a builder that overwrites the table of `reference`, which is created if there is none yet.
    #[inline]
    pub fn reuse_table(
        self,
        reference: &mut Option<TableReference>,
        element_count: usize,
    ) -> TableBuilder<'s> {
        let state = self.0.state;
        if let Some(TableReference(registry_index)) = *reference {
            // SAFETY: The registry is a table.
            let type_code = unsafe { ffi::lua_rawgeti_(state, ffi::LUA_REGISTRYINDEX, registry_index) };
            assert_eq!(type_code, ffi::LUA_TTABLE, "the reference belongs to another state");
            return TableBuilder::from_top(self.0);
        }
        let table = self.create_table(element_count, 0);
        // SAFETY: The state is in a protected call, and the table is on top of its stack.
        *reference = Some(TableReference(unsafe { ffi::lua_ref(state, -1) }));
        table
    }
}

impl Filled<'_> {
    /// Raises the value as an error.
    pub fn raise(self) -> ! {
        // SAFETY: The state is in a protected call, and the value is on top of its stack.
        unsafe { ffi::lua_error(self.0.state) }
    }
}

/// A table that stays in its state's registry until the state is closed.
#[derive(Clone, Copy)]
pub(super) struct TableReference(c_int);

/// A table on the stack that is being filled. If a method fails, the caller must end its function with an error.
pub(super) struct TableBuilder<'s> {
    frame: Frame<'s>,
    index: c_int,
    element_count: c_int,
}

impl<'s> TableBuilder<'s> {
    #[inline]
    fn from_top(frame: Frame<'s>) -> Self {
        Self { frame, index: frame.count_values() as c_int, element_count: 0 }
    }

    #[inline]
    pub fn append<E>(&mut self, fill: impl FnOnce(Slot) -> Result<Filled, E>) -> Result<(), E> {
        let Filled(..) = fill(Slot(self.frame))?;
        self.element_count += 1;
        // SAFETY: The table is at `self.index`, and the element is on top of the stack.
        unsafe { ffi::lua_rawseti_(self.frame.state, self.index, self.element_count) };
        Ok(())
    }

    #[inline]
    pub fn insert<E>(&mut self, key: &[u8], fill: impl FnOnce(Slot) -> Result<Filled, E>) -> Result<(), E> {
        let Filled(..) = Slot(self.frame).set_string(key);
        let Filled(..) = fill(Slot(self.frame))?;
        // SAFETY: The table is at `self.index`, and the key and the value are on top of the stack.
        unsafe { ffi::lua_rawset(self.frame.state, self.index) };
        Ok(())
    }

    #[inline]
    pub fn finish(self) -> Filled<'s> {
        Filled(self.frame)
    }
}
