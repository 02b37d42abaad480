//! Reads plain Python arguments as Rust values. An error names the argument at fault.
//!
//! Reading an argument can run the caller's own code, so every error that is replaced by a clearer
//! one goes through [`attempt`], which lets an interrupt pass.

use std::borrow::Cow;

use pyo3::exceptions::{PyException, PyValueError};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBool, PyByteArray, PyBytes, PyInt, PyIterator, PyMemoryView, PyString};
use tokenwire_core::pipeline::generate::Halves;
use tokenwire_core::{Limit, Limits};

use crate::errors::wrong_type;
use crate::imports;

/// Any Python object.
pub type Any<'py> = Bound<'py, PyAny>;

/// Turns a failed operation into `None`, for a caller that has another way or a better message.
/// An error that is no `Exception`, such as `KeyboardInterrupt`, is passed on.
#[inline]
pub fn attempt<T>(py: Python<'_>, outcome: PyResult<T>) -> PyResult<Option<T>> {
    match outcome {
        Err(error) if !error.is_instance_of::<PyException>(py) => Err(error),
        outcome => Ok(outcome.ok()),
    }
}

/// Iterates over the argument `name`, or says that it must be `wanted`.
pub fn iterate<'py>(
    name: &str,
    wanted: &str,
    given: &Any<'py>,
) -> PyResult<Bound<'py, PyIterator>> {
    attempt(given.py(), given.try_iter())?.ok_or_else(|| wrong_type(name, wanted, given))
}

/// Reads a `tokenwire.Limits`. A value too large for the machine means no limit.
pub fn limits(limits: Option<&Any<'_>>) -> PyResult<Limits> {
    some_limits(limits, &Limit::ALL)
}

/// Like [`limits`], for a caller that needs only the `wanted` ones. The rest keep their defaults.
pub fn some_limits(limits: Option<&Any<'_>>, wanted: &[Limit]) -> PyResult<Limits> {
    static NAMES: PyOnceLock<[Py<PyString>; Limit::ALL.len()]> = PyOnceLock::new();
    let Some(given) = limits else { return Ok(Limits::DEFAULT) };
    if !imports::LIMITS.is_class_of(given)? {
        return Err(wrong_type("limits", "a tokenwire.Limits", given));
    }
    let py = given.py();
    let names = NAMES.get_or_init(py, || Limit::ALL.map(|l| PyString::intern(py, l.name()).into()));
    wanted.iter().try_fold(Limits::DEFAULT, |limits, &limit| {
        let value = attempt(py, given.getattr(&names[limit as usize])?.extract())?;
        Ok(limits.with(limit, value.unwrap_or(usize::MAX)))
    })
}

/// Whether [`bytes`] takes this.
pub fn is_bytes(data: &Any<'_>) -> bool {
    data.is_instance_of::<PyBytes>()
        || data.is_instance_of::<PyByteArray>()
        || data.is_instance_of::<PyMemoryView>()
}

/// Reads a bytes-like argument. Mutable buffers are copied, since another thread could change them.
#[inline]
pub fn bytes<'a>(name: &str, data: &'a Any<'_>) -> PyResult<Cow<'a, [u8]>> {
    match data.cast::<PyBytes>() {
        Ok(bytes) => Ok(Cow::Borrowed(bytes.as_bytes())),
        Err(_) => copied_bytes(name, data).map(Cow::Owned),
    }
}

fn copied_bytes(name: &str, data: &Any<'_>) -> PyResult<Vec<u8>> {
    if let Ok(array) = data.cast::<PyByteArray>() {
        Ok(array.to_vec())
    } else if data.is_instance_of::<PyMemoryView>() {
        Ok(PyByteArray::from(data)?.to_vec())
    } else {
        Err(wrong_type(name, "bytes, bytearray or memoryview", data))
    }
}

/// Reads a `str`. Lone surrogates become U+FFFD.
#[inline]
pub fn text<'a>(name: &str, text: &'a Any<'_>) -> PyResult<Cow<'a, str>> {
    let text = text.cast::<PyString>().map_err(|_| wrong_type(name, "a str", text))?;
    match text.to_str() {
        Ok(valid) => Ok(Cow::Borrowed(valid)),
        Err(_) => Ok(Cow::Owned(String::from_utf16_lossy(&code_units(text)?))),
    }
}

/// Reads a piece of a longer text, whose edges may be halves of surrogate pairs.
#[inline(always)]
pub fn piece<'a>(name: &str, text: &'a Any<'_>) -> PyResult<(Cow<'a, str>, Halves)> {
    let text = text.cast::<PyString>().map_err(|_| wrong_type(name, "a str", text))?;
    if let Ok(valid) = text.to_str() {
        return Ok((Cow::Borrowed(valid), Halves::default()));
    }
    let (inner, halves) = Halves::split(&code_units(text)?);
    Ok((Cow::Owned(inner), halves))
}

pub fn optional_text<'a>(name: &str, given: Option<&'a Any<'_>>) -> PyResult<Option<Cow<'a, str>>> {
    given.map(|given| text(name, given)).transpose()
}

/// The UTF-16 code units of a string, lone surrogates included.
#[cold]
pub fn code_units(text: &Bound<'_, PyString>) -> PyResult<Vec<u16>> {
    let encoded = text.call_method1("encode", ("utf-16-le", "surrogatepass"))?;
    let (units, _) = encoded.cast::<PyBytes>()?.as_bytes().as_chunks();
    Ok(units.iter().copied().map(u16::from_le_bytes).collect())
}

/// Reads one string, or an iterable of them.
pub fn texts(name: &str, given: &Any<'_>) -> PyResult<Vec<String>> {
    if given.is_instance_of::<PyString>() {
        return Ok(vec![text(name, given)?.into_owned()]);
    }
    let items = iterate(name, "a str or a list of str", given)?;
    let each = format!("each of {name}");
    items.map(|item| Ok(text(&each, &item?)?.into_owned())).collect()
}

/// Reads a non-negative integer of any integer type but `bool`.
#[inline]
pub fn count<T: TryFrom<i64>>(name: &str, given: &Any<'_>) -> PyResult<T> {
    let value = attempt(given.py(), given.extract::<i64>())?
        .filter(|&v| v >= 0 && !given.is_instance_of::<PyBool>());
    value.and_then(|value| T::try_from(value).ok()).ok_or_else(|| bad_count(name, given))
}

pub fn optional_count<T: TryFrom<i64>>(name: &str, given: Option<&Any<'_>>) -> PyResult<Option<T>> {
    given.map(|given| count(name, given)).transpose()
}

#[cold]
fn bad_count(name: &str, given: &Any<'_>) -> PyErr {
    match attempt(given.py(), given.call_method0("__index__")) {
        Err(interruption) => interruption,
        Ok(Some(value))
            if value.is_exact_instance_of::<PyInt>() && !given.is_instance_of::<PyBool>() =>
        {
            let fault =
                if value.lt(0).unwrap_or(false) { "must not be negative" } else { "is too large" };
            PyValueError::new_err(format!("{name} {fault}: {value}"))
        }
        _ => wrong_type(name, "an int", given),
    }
}
