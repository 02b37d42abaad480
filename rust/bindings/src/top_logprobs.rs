//! Runs the core's top-k kernel over the rows of an array, for `tokenwire.top_logprobs`.
//!
//! The Python side converts or refuses what is declined here, and wraps the results in numpy arrays.

use pyo3::buffer::{Element, PyBuffer};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyByteArray;
use tokenwire_core::tokens::logprobs::{Kernel, Logit};

use crate::arguments::{Any, attempt};

/// Below this many logits, letting go of the interpreter costs more than it gives.
const DETACH_LOGITS: usize = 1 << 16;

/// int64 ids, then logprobs and normalizers of the input's type.
type Columns<'py> = [Bound<'py, PyByteArray>; 3];

/// Takes an aligned, C-contiguous `[vocab]` or `[rows, vocab]` array of native float32 or float64,
/// with at least `k` logits a row. For anything else it returns `None`.
#[pyfunction]
pub fn top_k<'py>(logits: &Any<'py>, k: usize, normalized: bool) -> PyResult<Option<Columns<'py>>> {
    let py = logits.py();
    if let Some(buffer) = attempt(py, PyBuffer::<f32>::get(logits))? {
        rows(py, &buffer, k, normalized, |x| (x as f32).to_ne_bytes())
    } else if let Some(buffer) = attempt(py, PyBuffer::<f64>::get(logits))? {
        rows(py, &buffer, k, normalized, f64::to_ne_bytes)
    } else {
        Ok(None)
    }
}

fn rows<'py, T: Logit + Element, const N: usize>(
    py: Python<'py>,
    buffer: &PyBuffer<T>,
    k: usize,
    normalized: bool,
    store: impl Fn(f64) -> [u8; N] + Sync,
) -> PyResult<Option<Columns<'py>>> {
    let (&[width] | &[_, width], Some(logits), b"f" | b"d") =
        (buffer.shape(), buffer.as_slice_ptr(), buffer.format().to_bytes())
    else {
        return Ok(None);
    };
    if width < k.max(1) {
        return Ok(None);
    }
    // SAFETY: the buffer is held until we return, and is contiguous and aligned. As with numpy's
    // own functions, the caller must not write to it meanwhile; no index depends on its values.
    let logits = unsafe { logits.as_ref() };
    let run = || {
        let (kernel, mut columns) = (Kernel::best(), [const { Vec::<u8>::new() }; 3]);
        for (row, logits) in logits.chunks(width).enumerate() {
            let found = kernel.top_logprobs(logits, k, normalized);
            let (best, log_norm) = found.map_err(|fault| format!("row {row} of logits {fault}"))?;
            columns[0].extend(best.iter().flat_map(|(id, _)| (*id as i64).to_ne_bytes()));
            columns[1].extend(best.iter().flat_map(|(_, logprob)| store(*logprob)));
            columns[2].extend(store(log_norm));
        }
        Ok::<_, String>(columns)
    };
    let columns = if logits.len() < DETACH_LOGITS { run() } else { py.detach(run) };
    Ok(Some(columns.map_err(PyValueError::new_err)?.map(|column| PyByteArray::new(py, &column))))
}
