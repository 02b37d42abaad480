//! Turns the core's errors into the exceptions of `tokenwire._types.errors`.

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyString;
use tokenwire_core::model::event::{Api, ErrorKind, Failure};
use tokenwire_core::{Error, api};

use crate::from_json::trusted_value;
use crate::imports;

fn failure<'a>(
    message: &'a str,
    kind: &'a str,
    code: &'a [u8],
    param: Option<&'a str>,
) -> Failure<'a> {
    Failure { message, kind, code, param }
}

/// The status and the body that tell a client of `api` about a failure. `code` is JSON.
#[pyfunction]
#[pyo3(signature = (api, status, message, kind, code, param, /))]
pub fn http_error(
    api: &str,
    status: u16,
    message: &Bound<'_, PyString>,
    kind: &Bound<'_, PyString>,
    code: &[u8],
    param: Option<&Bound<'_, PyString>>,
) -> PyResult<(u16, Vec<u8>)> {
    let api = Api::writable("api", api).or_raise(message.py())?;
    let (message, kind) = (message.to_string_lossy(), kind.to_string_lossy());
    let param = param.map(|param| param.to_string_lossy());
    Ok(api::http_error(api, status, &failure(&message, &kind, code, param.as_deref())))
}

/// Turns an upstream's HTTP error into one for a client of another API.
///
/// The client gets its own API's form, and a context overflow in the words on which it compacts.
///
/// Args:
///     status: The upstream's HTTP status. One that is no error, such as a redirect, becomes 502.
///     body: The upstream's body, in any API's form or as plain text.
///     to: The client's API.
///
/// Returns:
///     The status and the JSON body for the client.
///
/// Raises:
///     ValueError: `to` is not an API that tokenwire writes.
#[pyfunction]
pub fn convert_error(status: u16, body: &Bound<'_, PyAny>, to: &str) -> PyResult<(u16, Vec<u8>)> {
    let api = Api::writable("to", to).or_raise(body.py())?;
    let bytes = match body.cast::<PyString>() {
        Ok(text) => text.to_string_lossy().into_owned().into_bytes(),
        Err(_) => pyo3::types::PyByteArray::from(body)?.to_vec(),
    };
    Ok(api::convert_error(status, &bytes, api))
}

/// The usual HTTP status of a failure with this message, type and code. `code` is JSON.
#[pyfunction]
#[pyo3(signature = (message, kind, code, /))]
pub fn error_status(message: &Bound<'_, PyString>, kind: &Bound<'_, PyString>, code: &[u8]) -> u16 {
    ErrorKind::of(&failure(&message.to_string_lossy(), &kind.to_string_lossy(), code, None))
        .status()
}

/// Makes the exception object for `error`, without raising it.
pub fn exception<'py>(py: Python<'py>, error: &Error) -> PyResult<Bound<'py, PyAny>> {
    let message = error.to_string();
    match error {
        Error::Upstream(upstream) => {
            let value =
                |json: &Option<Vec<u8>>| json.as_ref().map(|j| trusted_value(py, j)).transpose();
            let (kind, code) = (value(&upstream.kind)?, value(&upstream.code)?);
            imports::UPSTREAM_ERROR.call(py, (message, kind, code, value(&upstream.body)?))
        }
        Error::Truncated(_) => imports::TRUNCATED_STREAM_ERROR.call(py, (message,)),
        Error::Malformed(_) => imports::MALFORMED_STREAM_ERROR.call(py, (message,)),
        Error::Limit(limit, _) => imports::LIMIT_EXCEEDED_ERROR.call(py, (message, limit.name())),
        Error::Argument(_) => py.get_type::<PyValueError>().call1((message,)),
    }
}

/// The error to raise for `error`. If making it fails, that failure is raised instead.
#[cold]
pub fn raise(py: Python<'_>, error: &Error) -> PyErr {
    exception(py, error).map_or_else(|failure| failure, PyErr::from_value)
}

/// Like [`raise`], for JSON that is no part of a stream. A syntax error is a `ValueError`.
#[cold]
pub fn raise_for_json(py: Python<'_>, error: &Error) -> PyErr {
    match error {
        Error::Malformed(message) => PyValueError::new_err(message.clone()),
        _ => raise(py, error),
    }
}

/// A `TypeError` that names the argument, the type it needs and the type it has.
#[cold]
pub fn wrong_type(name: &str, wanted: &str, found: &Bound<'_, PyAny>) -> PyErr {
    let found = found.get_type().name().map_or_else(|_| "that".to_owned(), |n| n.to_string());
    PyTypeError::new_err(format!("{name} must be {wanted}, not {found}"))
}

/// Converts a result of the core into a result for Python.
pub trait OrRaise<T> {
    fn or_raise(self, py: Python<'_>) -> PyResult<T>;
}

impl<T> OrRaise<T> for Result<T, Error> {
    #[inline]
    fn or_raise(self, py: Python<'_>) -> PyResult<T> {
        self.map_err(|error| raise(py, &error))
    }
}

/// Returns the items that came before a failure. The failure is raised once there are none left.
pub fn items_or_error<T>(py: Python<'_>, items: Vec<T>, error: Option<&Error>) -> PyResult<Vec<T>> {
    match error {
        Some(error) if items.is_empty() => Err(raise(py, error)),
        _ => Ok(items),
    }
}
