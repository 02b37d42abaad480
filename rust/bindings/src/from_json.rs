//! Turns JSON text into Python objects.
//!
//! Exceptions carry JSON too, so this module uses no other binding.

use std::cell::RefCell;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyFloat, PyInt, PyList, PyString};
use tokenwire_core::syntax::json::{self, Kind, Reader};

/// Converts JSON that the core has checked.
pub fn trusted_value<'py>(py: Python<'py>, text: &[u8]) -> PyResult<Bound<'py, PyAny>> {
    Builder::run(py, text, Builder::value)
}

/// A string of UTF-8 `text`, in which what is invalid becomes U+FFFD.
#[inline]
pub fn string<'py>(py: Python<'py>, text: &[u8]) -> PyResult<Bound<'py, PyString>> {
    PyString::from_bytes(py, text)
        .or_else(|_| PyString::from_bytes(py, String::from_utf8_lossy(text).as_bytes()))
}

/// A short string that is likely to come again, such as a key, from a small cache. A cached
/// string costs no allocation and no hashing.
pub fn shared_string<'py>(py: Python<'py>, text: &[u8]) -> PyResult<Bound<'py, PyString>> {
    const SLOTS: usize = 512;
    type Cached = (Box<[u8]>, Py<PyString>);
    thread_local! {
        // Each thread has its own, because taking a lock would cost as much as the rest.
        static CACHE: RefCell<[Option<Cached>; SLOTS]> = const { RefCell::new([const { None }; SLOTS]) };
    }
    if !(1..=40).contains(&text.len()) {
        return PyString::from_bytes(py, text);
    }
    let samples =
        [0, text.len() / 3, text.len() / 2, text.len() - 1].map(|at| usize::from(text[at]));
    let position = samples.iter().fold(text.len(), |hash, byte| hash * 31 + byte) % SLOTS;
    let known = CACHE.with_borrow(|cache| match &cache[position] {
        Some((known, cached)) if **known == *text => Some(cached.bind(py).clone()),
        _ => None,
    });
    if let Some(known) = known {
        return Ok(known);
    }
    let new = string(py, text)?;
    CACHE.with_borrow_mut(|cache| cache[position] = Some((text.into(), new.clone().unbind())));
    Ok(new)
}

/// Makes a Python object for each value that a JSON reader passes over.
pub struct Builder<'py> {
    pub py: Python<'py>,
    /// The Python error that stopped the reader, whose own faults cannot hold one.
    pub failure: Option<PyErr>,
}

impl<'py> Builder<'py> {
    pub fn new(py: Python<'py>) -> Self {
        Self { py, failure: None }
    }

    /// Runs `build` over JSON that the core has checked.
    pub fn run<'j, T>(
        py: Python<'py>,
        text: &'j [u8],
        build: impl FnOnce(&mut Self, &mut Reader<'j>) -> json::Result<T>,
    ) -> PyResult<T> {
        let mut builder = Self::new(py);
        let value = build(&mut builder, &mut Reader::trusted(text));
        value.map_err(|_| builder.failure.unwrap_or_else(|| PyValueError::new_err("invalid JSON")))
    }

    /// Keeps a Python error in `failure`, and stops the reader with a fault in its place.
    pub fn carry<T>(&mut self, result: PyResult<T>) -> json::Result<T> {
        result.map_err(|failure| {
            self.failure = Some(failure);
            json::Fault::Expected(&"a value that Python can hold")
        })
    }

    /// Converts the reader's next value.
    pub fn value(&mut self, reader: &mut Reader<'_>) -> json::Result<Bound<'py, PyAny>> {
        let py = self.py;
        Ok(match reader.kind()? {
            Kind::String => self.carry(string(py, &reader.string()?.bytes()))?.into_any(),
            Kind::Array => {
                let list = PyList::empty(py);
                reader.array(|reader| {
                    let item = self.value(reader)?;
                    self.carry(list.append(item))
                })?;
                list.into_any()
            }
            Kind::Object => {
                let dict = PyDict::new(py);
                reader.object(|reader, key| {
                    let value = self.value(reader)?;
                    self.carry(
                        shared_string(py, &key.bytes()).and_then(|k| dict.set_item(k, value)),
                    )
                })?;
                dict.into_any()
            }
            Kind::Null => reader.skip().map(|_| py.None().into_bound(py))?,
            Kind::Bool => PyBool::new(py, reader.skip()? == b"true").to_owned().into_any(),
            Kind::Number => self.number(reader)?,
        })
    }

    /// Converts the reader's next value, which is a number.
    #[inline]
    pub fn number(&mut self, reader: &mut Reader<'_>) -> json::Result<Bound<'py, PyAny>> {
        match reader.integer::<i64>() {
            Ok(integer) => Ok(PyInt::new(self.py, integer).into_any()),
            Err(_) => self.carry(other_number(self.py, reader.skip()?)),
        }
    }
}

/// Converts a number that does not fit in an `i64`.
fn other_number<'py>(py: Python<'py>, text: &[u8]) -> PyResult<Bound<'py, PyAny>> {
    // Python refuses integers of thousands of digits; those become floats.
    let whole = text.iter().all(|byte| matches!(byte, b'-' | b'0'..=b'9'));
    match whole.then(|| py.get_type::<PyInt>().call1((text,))) {
        Some(Err(refusal)) if refusal.is_instance_of::<PyValueError>(py) => {}
        Some(large) => return large,
        None => {}
    }
    Ok(PyFloat::new(py, Reader::trusted(text).float().unwrap_or(f64::NAN)).into_any())
}
