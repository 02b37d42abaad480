//! The lists that `DeltaAggregator.deltas` returns.
//!
//! Most calls return one delta, which the caller reads and lets go of. Making and freeing its two
//! objects costs more than reading the event. So, as CPython's `zip` does with its tuple, a list that
//! no one else holds any more is filled again and given out again.

use pyo3::prelude::*;
use pyo3::types::PyList;
use pyo3::{PyTraverseError, PyVisit};
use tokenwire_core::model::event::{CallDelta, Delta};

use crate::arguments::Any;
use crate::imports;
use crate::records::{Record, fields, is_unshared, record};
use crate::response::filled;

static CHOICE_DELTA: Record<6> = Record::new(&imports::CHOICE_DELTA);
static TOOL_CALL_DELTA: Record<4> = Record::new(&imports::TOOL_CALL_DELTA);
static FUNCTION_DELTA: Record<2> = Record::new(&imports::FUNCTION_DELTA);

/// The latest lists of one delta. There are two, because a loop's variable still holds one delta
/// while the next is made.
#[derive(Default)]
pub struct DeltaLists([Option<Py<PyList>>; 2]);

impl DeltaLists {
    #[inline]
    pub fn list<'py>(&mut self, py: Python<'py>, deltas: &[Delta]) -> PyResult<Bound<'py, PyList>> {
        let [delta] = deltas else {
            let object = |delta| CHOICE_DELTA.make(py, delta_fields(py, delta)?);
            return PyList::new(py, deltas.iter().map(object).collect::<PyResult<Vec<_>>>()?);
        };
        let fields = delta_fields(py, delta)?;
        self.0.swap(0, 1);
        let spare = self.0[0].take().map(|list| list.into_bound(py));
        let list = match spare.filter(|list| is_unshared(list, 1) && list.len() == 1) {
            Some(list) => {
                if let Some(fields) = CHOICE_DELTA.refill(&list.get_item(0)?, 2, fields) {
                    list.set_item(0, CHOICE_DELTA.make(py, fields)?)?;
                }
                list
            }
            None => PyList::new(py, [CHOICE_DELTA.make(py, fields)?])?,
        };
        self.0[0] = Some(list.clone().unbind());
        Ok(list)
    }

    pub fn traverse(&self, visit: &PyVisit<'_>) -> Result<(), PyTraverseError> {
        self.0.iter().try_for_each(|list| visit.call(list))
    }
}

#[inline(always)]
fn delta_fields<'py>(py: Python<'py>, delta: &Delta) -> PyResult<[Any<'py>; 6]> {
    let calls = (!delta.calls.is_empty()).then(|| calls(py, &delta.calls)).transpose()?;
    let Delta { index, content, reasoning, refusal, finish_reason, .. } = delta;
    Ok(fields!(
        py,
        [index, filled(content), filled(reasoning), filled(refusal), calls, finish_reason]
    ))
}

fn calls<'py>(py: Python<'py>, calls: &[CallDelta]) -> PyResult<Bound<'py, PyList>> {
    let object = |call: &CallDelta| {
        let function = record!(FUNCTION_DELTA, py, [filled(&call.name), &call.arguments])?;
        record!(TOOL_CALL_DELTA, py, [call.number, filled(&call.id), filled(&call.kind), function])
    };
    PyList::new(py, calls.iter().map(object).collect::<PyResult<Vec<_>>>()?)
}
