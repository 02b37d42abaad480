//! Writes Python objects as JSON text. A type that JSON lacks goes through `tokenwire._types.codec`.

use std::cell::Cell;
use std::io::Write;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyBytes, PyDict, PyFloat, PyInt, PyList, PyString, PyTuple};
use tokenwire_core::syntax::json::write::Json;

use crate::arguments::{self, Any};
use crate::errors::wrong_type;
use crate::imports;

const MAX_DEPTH: usize = 512;

/// JSON text that `dumps` copies as it is.
#[pyclass(frozen, module = "tokenwire._native")]
pub struct RawJson(pub Vec<u8>);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Strictness {
    /// Writes NaN and the infinities as `null`.
    Strict,
    /// Refuses them.
    Finite,
    /// For our own reader: keeps non-finite numbers and halves of surrogate pairs.
    Lossless,
}

pub fn encode(value: &Any<'_>, strictness: Strictness) -> PyResult<Vec<u8>> {
    let mut encoder = Encoder { out: Vec::with_capacity(512), strictness };
    encoder.value(value, 0)?;
    Ok(encoder.out)
}

/// Compact, strict JSON. With `finite`, NaN or an infinity is a `ValueError` instead of `null`.
#[pyfunction]
#[pyo3(signature = (value, /, *, finite = false))]
pub fn dumps<'py>(value: &Any<'py>, finite: bool) -> PyResult<Bound<'py, PyBytes>> {
    let strictness = if finite { Strictness::Finite } else { Strictness::Strict };
    Ok(PyBytes::new(value.py(), &encode(value, strictness)?))
}

/// Fails if a value lies within this many others.
#[inline]
pub fn check_depth(depth: usize) -> PyResult<()> {
    if depth > MAX_DEPTH {
        return Err(PyValueError::new_err("the value is circular or too deep for JSON"));
    }
    Ok(())
}

pub struct Encoder {
    pub out: Vec<u8>,
    pub strictness: Strictness,
}

impl Encoder {
    pub fn value(&mut self, value: &Any<'_>, depth: usize) -> PyResult<()> {
        check_depth(depth)?;
        if let Ok(text) = value.cast::<PyString>() {
            self.string(text)?;
        } else if value.is_none() {
            self.out.raw("null");
        } else if let Ok(dict) = value.cast::<PyDict>() {
            self.dict(dict, depth)?;
        } else if let Ok(flag) = value.cast::<PyBool>() {
            self.out.raw(if flag.is_true() { "true" } else { "false" });
        } else if value.is_instance_of::<PyInt>() {
            match value.extract::<i64>() {
                Ok(integer) => self.out.integer(integer),
                Err(_) => {
                    self.out.raw(value.py().get_type::<PyInt>().call1((value,))?.str()?.to_str()?)
                }
            };
        } else if let Ok(list) = value.cast::<PyList>() {
            self.items(list.iter(), depth)?;
        } else if let Ok(tuple) = value.cast::<PyTuple>() {
            self.items(tuple.iter(), depth)?;
        } else if let Ok(float) = value.cast::<PyFloat>() {
            if self.strictness == Strictness::Finite && !float.value().is_finite() {
                return Err(PyValueError::new_err("JSON has no NaN or infinity"));
            }
            self.float(float.value());
        } else if let Ok(raw) = value.cast::<RawJson>() {
            self.out.raw(&raw.get().0);
        } else {
            self.value(&imports::SIMPLIFY.call(value.py(), (value,))?, depth + 1)?;
        }
        Ok(())
    }

    fn items<'py>(&mut self, items: impl Iterator<Item = Any<'py>>, depth: usize) -> PyResult<()> {
        self.out.raw("[");
        for item in items {
            self.out.comma();
            self.value(&item, depth + 1)?;
        }
        self.out.raw("]");
        Ok(())
    }

    fn dict(&mut self, dict: &Bound<'_, PyDict>, depth: usize) -> PyResult<()> {
        self.out.raw("{");
        // A copy, because iterating over a dict that something changes meanwhile would panic.
        for (key, value) in dict.copy()? {
            self.key(&key)?;
            self.value(&value, depth + 1)?;
        }
        self.out.raw("}");
        Ok(())
    }

    /// Writes the next key of an object, with its comma and colon.
    pub fn key(&mut self, key: &Any<'_>) -> PyResult<()> {
        self.out.comma();
        match key.cast::<PyString>() {
            Ok(key) => self.string(key)?,
            Err(_) if key.is_instance_of::<PyInt>() => self.string(&key.str()?)?,
            Err(_) => return Err(wrong_type("a JSON key", "a str", key)),
        }
        self.out.raw(":");
        Ok(())
    }

    fn float(&mut self, value: f64) {
        match self.strictness {
            Strictness::Lossless if value.is_nan() => self.out.raw("NaN"),
            Strictness::Lossless if value == f64::INFINITY => self.out.raw("Infinity"),
            Strictness::Lossless if value == f64::NEG_INFINITY => self.out.raw("-Infinity"),
            _ => self.out.float(value),
        };
    }

    fn string(&mut self, text: &Bound<'_, PyString>) -> PyResult<()> {
        if self.strictness != Strictness::Lossless || text.to_str().is_ok() {
            self.out.string(&*arguments::text("text", text)?);
            return Ok(());
        }
        self.out.raw("\"");
        for unit in arguments::code_units(text)? {
            write!(self.out, "\\u{unit:04x}")?;
        }
        self.out.raw("\"");
        Ok(())
    }
}

/// Lends this thread's output buffer, so that no stream holds one of its own.
#[inline]
pub fn with_buffer<T>(write: impl FnOnce(&mut Vec<u8>) -> T) -> T {
    thread_local!(static BUFFER: Cell<Vec<u8>> = const { Cell::new(Vec::new()) });
    BUFFER.with(|cell| {
        let mut buffer = cell.take();
        let result = write(&mut buffer);
        tokenwire_core::recycle(&mut buffer, 1 << 20);
        cell.set(buffer);
        result
    })
}
