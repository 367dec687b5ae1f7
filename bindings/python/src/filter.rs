//! The class `Filter`. Its documentation for users is in the type stub.

use std::path::PathBuf;
use std::sync::{PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use pyo3::prelude::*;
use pyo3::sync::RwLockExt;
use sepal_bindings::FilterArguments;
use sepal_filter::Removal;

use crate::error::{convert_creation_error, convert_file_error, convert_filter_error, convert_io_error};
use crate::item::{ItemBatch, copy_bytes, with_item};

/// A Bloom or cuckoo filter in this process, whose error rate is an upper bound.
#[pyclass(frozen, module = "sepal_filter")]
pub struct Filter {
    // `write` reads the filter without the GIL, so the GIL alone does not exclude a concurrent `add`.
    filter: RwLock<sepal_filter::Filter>,
}

#[pymethods]
impl Filter {
    #[new]
    #[pyo3(signature = (capacity, error_rate = 0.01, *, kind = None, window = None, expansion = None, seed = None))]
    fn new(
        capacity: i64,
        error_rate: f64,
        kind: Option<&str>,
        window: Option<i64>,
        expansion: Option<i64>,
        seed: Option<&Bound<PyAny>>,
    ) -> PyResult<Self> {
        let seed = seed.map(|seed| copy_bytes(seed, "seed")).transpose()?;
        let arguments = FilterArguments {
            capacity,
            error_rate,
            kind,
            window_seconds: window,
            expansion,
            seed: seed.as_deref(),
        };
        Ok(Self { filter: arguments.create_filter().map_err(convert_creation_error)?.into() })
    }

    /// Read a file that `write`, `sepal build` or `sepal export` wrote.
    #[staticmethod]
    fn read(py: Python, path: PathBuf) -> PyResult<Self> {
        py.detach(move || {
            let filter =
                sepal_filter::Filter::read_file(&path).map_err(|error| convert_file_error(error, &path))?;
            Ok(Self { filter: filter.into() })
        })
    }

    /// Create or atomically replace a file in the format of `sepal export`.
    fn write(&self, py: Python, path: PathBuf) -> PyResult<()> {
        py.detach(move || {
            let filter = self.filter.read().unwrap_or_else(PoisonError::into_inner);
            filter.write_file(&path).map_err(|error| convert_io_error(&error, &path))
        })
    }

    /// Add an item. Return False if it already appeared present.
    #[pyo3(signature = (item, /))]
    fn add(&self, item: &Bound<PyAny>) -> PyResult<bool> {
        with_item(item, |bytes| self.lock_exclusive(item.py()).insert(bytes))?.map_err(convert_filter_error)
    }

    /// Call `add` for each item.
    #[pyo3(signature = (items, /))]
    fn add_many(&self, items: &Bound<PyAny>) -> PyResult<Vec<bool>> {
        let batch = ItemBatch::collect(items)?;
        self.lock_exclusive(items.py()).insert_many(batch.iter()).map_err(convert_filter_error)
    }

    /// Return False only if the item is certainly absent.
    #[pyo3(signature = (item, /))]
    fn might_contain(&self, item: &Bound<PyAny>) -> PyResult<bool> {
        with_item(item, |bytes| self.lock_shared(item.py()).contains(bytes))
    }

    /// Call `might_contain` for each item.
    #[pyo3(signature = (items, /))]
    fn might_contain_many(&self, items: &Bound<PyAny>) -> PyResult<Vec<bool>> {
        let batch = ItemBatch::collect(items)?;
        Ok(self.lock_shared(items.py()).contains_many(batch.iter()))
    }

    /// Undo one add of an item. Return whether an add was undone.
    #[pyo3(signature = (item, /))]
    fn remove(&self, item: &Bound<PyAny>) -> PyResult<bool> {
        let removal = with_item(item, |bytes| self.lock_exclusive(item.py()).remove(bytes))?;
        Ok(removal.map_err(convert_filter_error)? == Removal::Removed)
    }

    /// Let a filter with an `expansion` of 0 grow, at the higher `error_rate`.
    #[pyo3(signature = (error_rate, *, expansion = None))]
    fn enable_scaling(&self, py: Python, error_rate: f64, expansion: Option<i64>) -> PyResult<()> {
        sepal_bindings::enable_scaling(&mut self.lock_exclusive(py), error_rate, expansion)
            .map_err(convert_filter_error)
    }

    /// Free the memory of a window filter's expired items.
    fn free_expired(&self, py: Python) -> PyResult<()> {
        self.lock_exclusive(py).free_expired().map_err(convert_filter_error)
    }

    #[getter]
    fn get_kind(&self, py: Python) -> &'static str {
        self.lock_shared(py).kind().name()
    }

    #[getter]
    fn get_capacity(&self, py: Python) -> u64 {
        self.lock_shared(py).capacity()
    }

    #[getter]
    fn get_error_rate(&self, py: Python) -> f64 {
        self.lock_shared(py).error_rate()
    }

    #[getter]
    fn get_item_count(&self, py: Python) -> u64 {
        self.lock_shared(py).len()
    }

    #[getter]
    fn get_byte_count(&self, py: Python) -> u64 {
        self.lock_shared(py).memory()
    }

    fn __contains__(&self, item: &Bound<PyAny>) -> PyResult<bool> {
        self.might_contain(item)
    }

    fn __repr__(&self, py: Python) -> String {
        format!("<{:?}>", *self.lock_shared(py))
    }
}

impl Filter {
    fn lock_shared(&self, py: Python) -> RwLockReadGuard<'_, sepal_filter::Filter> {
        self.filter.read_py_attached(py).unwrap_or_else(PoisonError::into_inner)
    }

    fn lock_exclusive(&self, py: Python) -> RwLockWriteGuard<'_, sepal_filter::Filter> {
        self.filter.write_py_attached(py).unwrap_or_else(PoisonError::into_inner)
    }
}
