//! The package's exceptions, and the conversion of the libraries' errors to them.

use std::io;
use std::path::Path;

use pyo3::exceptions::{PyException, PyMemoryError, PyOSError, PyValueError};
use pyo3::{PyErr, create_exception};
use sepal_bindings::{ConnectError, CreationError};
use sepal_filter::{Error, FileError};

create_exception!(
    sepal_filter,
    FilterError,
    PyException,
    "A filter rejected an operation, or its file is invalid."
);
create_exception!(
    sepal_filter,
    MirrorError,
    PyException,
    "A mirror is not ready. The message gives the reason."
);

pub fn convert_filter_error(error: Error) -> PyErr {
    match error {
        Error::OutOfMemory(_) => PyMemoryError::new_err(error.to_string()),
        _ => FilterError::new_err(error.to_string()),
    }
}

pub fn convert_creation_error(error: CreationError) -> PyErr {
    match error {
        CreationError::Filter(error @ Error::OutOfMemory(_)) => convert_filter_error(error),
        CreationError::RandomSeed(error) => error.into(),
        _ => PyValueError::new_err(error.to_string()),
    }
}

pub fn convert_file_error(error: FileError, path: &Path) -> PyErr {
    match error {
        FileError::Io(error) => convert_io_error(&error, path),
        FileError::Filter(error @ Error::OutOfMemory(_)) => convert_filter_error(error),
        _ => FilterError::new_err(format!("cannot read {}: {error}", path.display())),
    }
}

/// With an `errno`, `OSError` constructs the matching subclass, such as `FileNotFoundError`.
pub fn convert_io_error(error: &io::Error, path: &Path) -> PyErr {
    match error.raw_os_error() {
        Some(errno) => PyOSError::new_err((errno, error.kind().to_string(), path.as_os_str().to_owned())),
        None => PyOSError::new_err(format!("{}: {error}", path.display())),
    }
}

pub fn convert_connect_error(error: ConnectError) -> PyErr {
    match error {
        ConnectError::Mirror(error @ sepal_mirror::Error::StartThread(_)) => {
            MirrorError::new_err(error.to_string())
        }
        _ => PyValueError::new_err(error.to_string()),
    }
}
