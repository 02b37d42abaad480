//! Frames as `bytes`.

use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyBytes;
use tokenwire_core::Error;
use tokenwire_core::pipeline::generate::Generator;
use tokenwire_core::syntax::sse::TextFrame;
use tokenwire_core::tokens::vocabulary::TokenId;

use crate::errors::OrRaise;
use crate::to_json::with_buffer;

pub type Frames<'py> = PyResult<Bound<'py, PyBytes>>;

#[inline]
pub fn frames<T>(
    py: Python<'_>,
    write: impl FnOnce(&mut Vec<u8>) -> Result<T, Error>,
) -> Frames<'_> {
    with_buffer(|out| write(out).or_raise(py).map(|_| PyBytes::new(py, out)))
}

/// The frame of a plain token, if the generator has a fast path to it. If not, nothing has changed.
#[inline(always)]
pub fn plain_frame<'py>(
    py: Python<'py>,
    core: &mut Generator,
    index: usize,
    id: TokenId,
    text: Option<&str>,
) -> Option<Bound<'py, PyBytes>> {
    match core.try_plain_step(index, id, text) {
        Some(frame) => Some(text_frame(py, frame)),
        None => other_frame(py, core, index, id, text),
    }
}

#[inline(never)]
fn other_frame<'py>(
    py: Python<'py>,
    core: &mut Generator,
    index: usize,
    id: TokenId,
    text: Option<&str>,
) -> Option<Bound<'py, PyBytes>> {
    if core.try_collected_step(index, id, text) {
        return Some(PyBytes::new(py, b""));
    }
    with_buffer(|tail| Some(text_frame(py, core.try_step_with_numbers(index, id, text, tail)?)))
}

#[inline(always)]
fn text_frame<'py>(py: Python<'py>, frame: TextFrame<'_>) -> Bound<'py, PyBytes> {
    let Some(parts) = frame.parts() else { return escaped_text_frame(py, frame) };
    let length: usize = parts.iter().map(|part| part.len()).sum();
    // SAFETY: the new object has room for `length` bytes, all of which are written before anyone
    // else has it. As in `PyBytes::new`, a null pointer is a panic.
    unsafe {
        let bytes = ffi::PyBytes_FromStringAndSize(std::ptr::null(), length as ffi::Py_ssize_t);
        let bytes = Bound::from_owned_ptr(py, bytes);
        let mut end = ffi::PyBytes_AS_STRING(bytes.as_ptr()).cast::<u8>().cast_mut();
        for part in parts {
            end.copy_from_nonoverlapping(part.as_ptr(), part.len());
            end = end.add(part.len());
        }
        bytes.cast_into_unchecked()
    }
}

#[inline(never)]
fn escaped_text_frame<'py>(py: Python<'py>, frame: TextFrame<'_>) -> Bound<'py, PyBytes> {
    with_buffer(|out| {
        frame.write(out);
        PyBytes::new(py, out)
    })
}
