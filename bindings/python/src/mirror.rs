//! The class `Mirror`. Its documentation for users is in the type stub.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use pyo3::prelude::*;
use pyo3::types::{PyList, PyTuple};
use sepal_bindings::{MirrorArguments, MirrorRegistry, parse_seconds};

use crate::error::{MirrorError, convert_connect_error};
use crate::item::{ItemBatch, copy_bytes, with_item};

/// How often a wait lets Python run its signal handlers.
const SIGNAL_CHECK_INTERVAL: Duration = Duration::from_millis(50);

/// It is locked only with the GIL held, as `os.fork` is called, so a child never inherits it locked.
static REGISTRY: Mutex<MirrorRegistry> = Mutex::new(MirrorRegistry::new());

#[pyfunction]
pub fn close_mirrors(py: Python) {
    let registry = std::mem::take(&mut *REGISTRY.lock().unwrap_or_else(PoisonError::into_inner));
    py.detach(|| registry.close_all());
}

/// A read-only copy of one filter of a Sepal server, which a background thread keeps current.
#[pyclass(frozen, module = "sepal_filter")]
pub struct Mirror(Arc<sepal_mirror::Mirror>);

#[pymethods]
impl Mirror {
    #[new]
    #[pyo3(signature = (
        url, key, *, max_staleness = None, max_bytes = None, timeout = None,
        tls_ca_cert_file = None, tls_cert_file = None, tls_key_file = None,
    ))]
    #[expect(clippy::too_many_arguments, reason = "they are keyword arguments in Python")]
    fn new(
        url: &str,
        key: &Bound<PyAny>,
        max_staleness: Option<f64>,
        max_bytes: Option<i64>,
        timeout: Option<f64>,
        tls_ca_cert_file: Option<PathBuf>,
        tls_cert_file: Option<PathBuf>,
        tls_key_file: Option<PathBuf>,
    ) -> PyResult<Self> {
        let key_bytes = copy_bytes(key, "key")?;
        let arguments = MirrorArguments {
            max_staleness_seconds: max_staleness,
            max_bytes,
            timeout_seconds: timeout,
            tls_ca_cert_file,
            tls_cert_file,
            tls_key_file,
        };
        let mirror = key.py().detach(|| arguments.connect(url, &key_bytes)).map_err(convert_connect_error)?;
        REGISTRY.lock().unwrap_or_else(PoisonError::into_inner).register(&mirror);
        Ok(Self(mirror))
    }

    /// Return 0 if the item is certainly absent, 1 if it may be present, or -1 if that is unknown.
    #[pyo3(signature = (item, /))]
    fn guard(&self, item: &Bound<PyAny>) -> PyResult<i8> {
        with_item(item, |bytes| self.0.guard(bytes) as i8)
    }

    /// Call `guard` for each item.
    #[pyo3(signature = (items, /))]
    fn guard_many<'py>(&self, items: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyList>> {
        let answers = self.0.guard_many(ItemBatch::collect(items)?.iter());
        PyList::new(items.py(), answers.into_iter().map(|answer| answer as i8))
    }

    /// Return False only where `guard` returns 0.
    #[pyo3(signature = (item, /))]
    fn might_contain(&self, item: &Bound<PyAny>) -> PyResult<bool> {
        with_item(item, |bytes| self.0.might_contain(bytes))
    }

    /// Wait until lookups can answer, for at most `timeout` seconds.
    #[pyo3(signature = (timeout = 30.0))]
    fn wait_until_ready(&self, py: Python, timeout: f64) -> PyResult<()> {
        let timeout = parse_seconds("timeout", timeout).map_err(convert_connect_error)?;
        let start_time = Instant::now();
        loop {
            let interval = timeout.saturating_sub(start_time.elapsed()).min(SIGNAL_CHECK_INTERVAL);
            let (result, elapsed) = py.detach(|| {
                let interval_start = Instant::now();
                (self.0.wait_until_ready(interval), interval_start.elapsed())
            });
            // The library fails before the end of `interval` only if further waiting is futile.
            if result.is_ok() || elapsed < interval || start_time.elapsed() >= timeout {
                return result.map_err(|error| MirrorError::new_err(error.to_string()));
            }
            py.check_signals()?;
        }
    }

    #[getter]
    fn get_status(&self) -> MirrorStatus {
        let status = self.0.status();
        MirrorStatus {
            state: status.state.as_str(),
            last_error: status.last_error.map(|error| error.to_string()),
            byte_count: status.byte_count,
            sync_count: status.sync_count,
            resume_count: status.resume_count,
        }
    }

    /// Release the lease and free the copy. Lookups then return -1.
    fn close(&self, py: Python) {
        py.detach(|| self.0.close());
    }

    fn __enter__(this: Bound<Self>) -> Bound<Self> {
        this
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, py: Python, _exception: &Bound<PyTuple>) {
        self.close(py);
    }

    fn __repr__(&self) -> String {
        format!("<{:?}>", self.0)
    }
}

/// A mirror's state and counters at one moment.
#[pyclass(frozen, get_all, module = "sepal_filter")]
#[derive(Debug)]
pub struct MirrorStatus {
    state: &'static str,
    last_error: Option<String>,
    byte_count: u64,
    sync_count: u64,
    resume_count: u64,
}

#[pymethods]
impl MirrorStatus {
    fn __repr__(&self) -> String {
        format!("<{self:?}>")
    }
}
