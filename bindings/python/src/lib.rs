//! The extension module `sepal_filter._native`. It converts arguments, results and errors, and has no filter logic.

mod error;
mod filter;
mod item;
mod mirror;

#[pyo3::pymodule]
mod _native {
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::error::{FilterError, MirrorError};
    #[pymodule_export]
    use crate::filter::Filter;
    #[pymodule_export]
    use crate::mirror::{Mirror, MirrorStatus};

    #[pymodule_init]
    fn register_exit_handler(module: &Bound<PyModule>) -> PyResult<()> {
        let handler = wrap_pyfunction!(crate::mirror::close_mirrors, module)?;
        module.py().import("atexit")?.call_method1("register", (handler,)).map(drop)
    }
}
