//! Converts Python objects to items. An accepted object has exactly the bytes that redis-py sends for it.

use std::fmt::NumBuffer;

use pyo3::exceptions::{PyMemoryError, PyTypeError};
use pyo3::prelude::*;
use pyo3::types::{PyByteArray, PyBytes, PyInt, PyList, PyMemoryView, PyString};

/// Calls `use_bytes` with the bytes of `item`. They are borrowed from a `bytes` or a `str`, and a 64-bit integer is
/// formatted on the stack. Exact types are tested first, because that takes no call into the interpreter.
#[inline]
pub fn with_item<T>(item: &Bound<PyAny>, use_bytes: impl FnOnce(&[u8]) -> T) -> PyResult<T> {
    let mut digits = NumBuffer::new();
    let converted;
    let bytes = if let Ok(text) = item.cast_exact::<PyString>() {
        text.to_str()?.as_bytes()
    } else if let Ok(bytes) = item.cast_exact::<PyBytes>() {
        bytes.as_bytes()
    } else if item.is_exact_instance_of::<PyInt>()
        && let Ok(integer) = item.extract::<i64>()
    {
        integer.format_into(&mut digits).as_bytes()
    } else {
        converted = copy_bytes(item, "an item")?;
        &converted
    };
    Ok(use_bytes(bytes))
}

/// Converts any accepted type. `description` names `value` in the error.
///
/// Subclasses of `int` are rejected: redis-py rejects `True`, and sends an `IntEnum` as `<Color.RED: 1>`.
#[cold]
pub fn copy_bytes(value: &Bound<PyAny>, description: &str) -> PyResult<Vec<u8>> {
    if let Ok(text) = value.cast::<PyString>() {
        Ok(text.to_str()?.into())
    } else if let Ok(bytes) = value.cast::<PyBytes>() {
        Ok(bytes.as_bytes().into())
    } else if let Ok(bytes) = value.cast::<PyByteArray>() {
        Ok(bytes.to_vec())
    } else if value.is_instance_of::<PyMemoryView>() {
        copy_bytes(&value.call_method0("tobytes")?, description)
    } else if value.is_exact_instance_of::<PyInt>() {
        Ok(value.repr()?.to_str()?.into())
    } else {
        let type_name = value.get_type().fully_qualified_name()?;
        Err(PyTypeError::new_err(format!("{description} must be str, bytes or int, not {type_name}")))
    }
}

/// The items of a batch call. All are converted before any is used, so an invalid item changes nothing, and no
/// Python code runs while a filter is locked.
#[derive(Default)]
pub struct ItemBatch {
    bytes: Vec<u8>,
    lengths: Vec<usize>,
}

impl ItemBatch {
    pub fn collect(items: &Bound<PyAny>) -> PyResult<Self> {
        let mut batch = Self::default();
        if let Ok(list) = items.cast_exact::<PyList>() {
            batch.lengths.reserve(list.len());
            list.iter().try_for_each(|item| batch.push(&item))?;
        } else if is_single_item(items) {
            let type_name = items.get_type().name()?;
            return Err(PyTypeError::new_err(format!(
                "items must be an iterable of items, not one {type_name}"
            )));
        } else {
            items.try_iter()?.try_for_each(|item| batch.push(&item?))?;
        }
        Ok(batch)
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        let mut offset = 0;
        self.lengths.iter().map(move |length| {
            offset += length;
            &self.bytes[offset - length..offset]
        })
    }

    #[inline]
    fn push(&mut self, item: &Bound<PyAny>) -> PyResult<()> {
        with_item(item, |bytes| {
            self.bytes
                .try_reserve(bytes.len())
                .and_then(|()| self.lengths.try_reserve(1))
                .map_err(|error| PyMemoryError::new_err(error.to_string()))?;
            self.bytes.extend_from_slice(bytes);
            self.lengths.push(bytes.len());
            Ok(())
        })?
    }
}

/// These types are iterable, and their characters or byte values would be accepted as items.
fn is_single_item(value: &Bound<PyAny>) -> bool {
    value.is_instance_of::<PyString>()
        || value.is_instance_of::<PyBytes>()
        || value.is_instance_of::<PyByteArray>()
        || value.is_instance_of::<PyMemoryView>()
}
