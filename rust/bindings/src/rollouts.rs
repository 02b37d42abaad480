//! Gives Python the rollouts of one answer as bytes, for `tokenwire.stack_rollouts` to pad.

use std::sync::Arc;

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyByteArray, PyBytes, PyDict, PyMemoryView};
use tokenwire_core::Error;
use tokenwire_core::model::response::Fields;
use tokenwire_core::pipeline::aggregate::{Aggregator, Expected};
use tokenwire_core::pipeline::rollouts::{self, Prompt, Rollout};

use crate::aggregator::{DETACH_BYTES, DeltaAggregator};
use crate::arguments::{self, Any};
use crate::errors::{OrRaise, exception, wrong_type};
use crate::from_json::shared_string;
use crate::response::{field_value, response};

/// uint32 ids and float64 logprobs of the answer, then the same of its prompt.
type Columns<'py> = [Bound<'py, PyBytes>; 4];
/// The columns, the native finish reason and the other fields.
type Row<'py> = (Columns<'py>, String, Bound<'py, PyDict>);

/// Reads one source, which is called `name` if it has the wrong type.
#[pyfunction]
#[pyo3(signature = (source, name, api, limits, /))]
pub fn rollout_rows<'py>(
    source: &Any<'py>,
    name: &str,
    api: &str,
    limits: Option<&Any<'_>>,
) -> PyResult<Vec<Row<'py>>> {
    let py = source.py();
    let (expected, limits) = (Expected::named(api).or_raise(py)?, arguments::limits(limits)?);
    if let Ok(aggregator) = source.cast::<DeltaAggregator>() {
        let aggregator = &mut aggregator.try_borrow_mut()?.core;
        let rollouts = rollouts::of_aggregator(aggregator, expected, &limits);
        return rows(py, aggregator, rollouts);
    }
    let is_bytes = source.is_instance_of::<PyBytes>()
        || source.is_instance_of::<PyByteArray>()
        || source.is_instance_of::<PyMemoryView>();
    if !is_bytes {
        return Err(wrong_type(
            name,
            "the bytes of an answer, an HTTP response or a DeltaAggregator",
            source,
        ));
    }
    let bytes = arguments::bytes(name, source)?;
    let read = || rollouts::of_bytes(&bytes, expected, limits);
    let (aggregator, rollouts) = if bytes.len() < DETACH_BYTES { read() } else { py.detach(read) };
    rows(py, &aggregator, rollouts)
}

fn rows<'py>(
    py: Python<'py>,
    aggregator: &Aggregator,
    rollouts: Result<Vec<Rollout>, Error>,
) -> PyResult<Vec<Row<'py>>> {
    let answer = aggregator.response();
    let rollouts = match rollouts {
        Ok(rollouts) => rollouts,
        Err(error) => {
            let raised = exception(py, &error)?;
            raised.setattr(intern!(py, "partial"), response(py, answer, aggregator.limits())?)?;
            return Err(PyErr::from_value(raised));
        }
    };
    let shared_fields = add_fields(PyDict::new(py), &answer.extra)?;
    let mut rows: Vec<Row<'py>> = Vec::with_capacity(rollouts.len());
    let mut last_prompt: Option<Arc<Prompt>> = None;
    for (choice, rollout) in answer.listed_choices().into_iter().zip(rollouts) {
        let Rollout { ids, logprobs, prompt } = rollout;
        let is_shared = last_prompt.as_ref().is_some_and(|last| Arc::ptr_eq(last, &prompt));
        let (prompt_ids, prompt_logprobs) = match rows.last().filter(|_| is_shared) {
            Some(([.., ids, logprobs], ..)) => (ids.clone(), logprobs.clone()),
            None => (
                packed(py, &prompt.ids, u32::to_ne_bytes)?,
                packed(py, &prompt.logprobs, f64::to_ne_bytes)?,
            ),
        };
        last_prompt = Some(prompt);
        let (ids, logprobs) =
            (packed(py, &ids, u32::to_ne_bytes)?, packed(py, &logprobs, f64::to_ne_bytes)?);
        rows.push((
            [ids, logprobs, prompt_ids, prompt_logprobs],
            choice.native_finish_reason().into_owned(),
            add_fields(shared_fields.copy()?, &choice.extra)?,
        ));
    }
    Ok(rows)
}

fn add_fields<'py>(dict: Bound<'py, PyDict>, fields: &Fields) -> PyResult<Bound<'py, PyDict>> {
    for (key, field) in fields.iter().filter(|(key, _)| !rollouts::is_per_token(key)) {
        dict.set_item(shared_string(dict.py(), key)?, field_value(dict.py(), field)?)?;
    }
    Ok(dict)
}

fn packed<'py, T: Copy, const N: usize>(
    py: Python<'py>,
    items: &[T],
    to_bytes: impl Fn(T) -> [u8; N],
) -> PyResult<Bound<'py, PyBytes>> {
    PyBytes::new_with(py, items.len() * N, |buffer| {
        buffer.as_chunks_mut().0.iter_mut().zip(items).for_each(|(slot, &it)| *slot = to_bytes(it));
        Ok(())
    })
}
