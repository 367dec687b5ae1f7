//! Converts the libraries' errors to JavaScript errors, each with a `code` property.

use std::fmt::Display;
use std::io;

use napi::{Env, JsError};
use sepal_filter::FileError;

/// The status becomes the error's `code`.
pub type CodedError = napi::Error<&'static str>;
// `#[napi]` recognises a fallible function by the name `Result`, so signatures spell this alias out.
pub type CodedResult<T> = Result<T, CodedError>;

pub fn create_argument_error(error: impl Display) -> CodedError {
    CodedError::new("ERR_INVALID_ARG_VALUE", error.to_string())
}

pub fn create_filter_error(error: impl Display) -> CodedError {
    CodedError::new("ERR_SEPAL_FILTER", error.to_string())
}

pub fn create_mirror_error(error: impl Display) -> CodedError {
    CodedError::new("ERR_SEPAL_MIRROR", error.to_string())
}

/// `action` is the verb in the message.
pub fn create_file_error(error: &FileError, action: &str, path: &str) -> CodedError {
    let code = match error {
        FileError::Io(error) if error.kind() == io::ErrorKind::NotFound => "ENOENT",
        FileError::Io(error) if error.kind() == io::ErrorKind::PermissionDenied => "EACCES",
        FileError::Io(_) => "ERR_SEPAL_IO",
        _ => "ERR_SEPAL_FILTER",
    };
    CodedError::new(code, format!("cannot {action} {path}: {error}"))
}

/// Wraps `error` for the rejection of a promise, which would otherwise lose its code.
pub fn create_rejection(env: Env, error: CodedError) -> napi::Error {
    JsError::from(error).into_unknown(env).into()
}
