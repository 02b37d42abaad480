//! `DeltaAggregator.events`, at a cost that does not grow with the events already seen.

use pyo3::prelude::*;
use pyo3::types::PyList;
use pyo3::{PyTraverseError, PyVisit};
use tokenwire_core::pipeline::aggregate::SideEvent;

use crate::records::{is_unshared, record};
use crate::sse::{SSE_EVENT, SharedId};

/// A list that a caller still holds must not change, but copying all events for each call would
/// make polling quadratic. So a list that its caller has let go of is extended and given out again.
#[derive(Default)]
pub struct Events {
    objects: Vec<Py<PyAny>>,
    id: SharedId,
    /// The latest lists given out, with their lengths then. There are two, because a loop that
    /// assigns to a variable still holds one list while it asks for the next.
    lists: [Option<(Py<PyList>, usize)>; 2],
}

impl Events {
    pub fn list<'py>(
        &mut self,
        py: Python<'py>,
        events: &[SideEvent],
    ) -> PyResult<Bound<'py, PyList>> {
        for SideEvent { name, data, id, comments } in &events[self.objects.len()..] {
            let id = self.id.get(py, id.as_ref());
            let event = record!(SSE_EVENT, py, [name, data, id, py.None(), comments])?;
            self.objects.push(event.unbind());
        }
        self.lists.swap(0, 1);
        let (list, length) = match self.lists[0].take() {
            Some((list, length)) if self.can_reuse(list.bind(py), length) => {
                (list.into_bound(py), length)
            }
            _ => (PyList::empty(py), 0),
        };
        self.objects[length..].iter().try_for_each(|event| list.append(event))?;
        self.lists[0] = Some((list.clone().unbind(), self.objects.len()));
        Ok(list)
    }

    /// Whether no one else has the list, and its length and its ends show no sign of an edit.
    fn can_reuse(&self, list: &Bound<'_, PyList>, length: usize) -> bool {
        let is_intact = |at: usize| list.get_item(at).is_ok_and(|item| item.is(&self.objects[at]));
        is_unshared(list, 1)
            && list.len() == length
            && length > 0
            && is_intact(0)
            && is_intact(length - 1)
    }

    pub fn traverse(&self, visit: &PyVisit<'_>) -> Result<(), PyTraverseError> {
        self.objects.iter().try_for_each(|event| visit.call(event))?;
        self.lists.iter().flatten().try_for_each(|(list, _)| visit.call(list))
    }
}
