//! The events that `SSEDecoder.feed` has lately returned.
//!
//! A caller mostly reads an event and lets go of it, and making and freeing it and its list of
//! comments costs more than finding it. So one that no one else holds any more is filled again.

use pyo3::prelude::*;
use pyo3::types::PyList;
use pyo3::{PyTraverseError, PyVisit};

use super::SSE_EVENT;
use crate::arguments::Any;
use crate::records::is_unshared;

/// These two bound the text that is kept alive after the caller has let go of it.
const MAX_EVENTS: usize = 64;
const MAX_EVENT_BYTES: usize = 1024;

/// The position of `comments` among an event's fields.
const COMMENTS: usize = 4;

#[derive(Default)]
pub struct RecentEvents {
    events: Vec<Py<PyAny>>,
    /// The first that the present call has not looked at.
    next: usize,
}

impl RecentEvents {
    /// Starts a call.
    #[inline]
    pub fn rewind(&mut self) {
        self.next = 0;
    }

    /// An event without comments, whose other fields are `head` and hold `bytes` of text.
    #[inline(always)]
    pub fn event<'py>(
        &mut self,
        py: Python<'py>,
        head: [Any<'py>; COMMENTS],
        bytes: usize,
    ) -> PyResult<Any<'py>> {
        let [name, data, id, retry] = head;
        let fields = |comments| [name, data, id, retry, comments];
        if bytes > MAX_EVENT_BYTES || self.next >= MAX_EVENTS {
            return SSE_EVENT.make(py, fields(PyList::empty(py).into_any()));
        }
        // A loop's variable still holds one event of the last call, so one may be passed over.
        if self.events.get(self.next).is_some_and(|event| !is_unshared(event.bind(py), 1)) {
            self.next += 1;
        }
        let spare = self.events.get(self.next).map(|event| event.bind(py));
        self.next += 1;
        let fields = match spare.and_then(|event| Some((event, unused_comments(event)?))) {
            Some((event, comments)) => match SSE_EVENT.refill(event, 1, fields(comments)) {
                None => return Ok(event.clone()),
                Some(fields) => fields,
            },
            None => fields(PyList::empty(py).into_any()),
        };
        let event = SSE_EVENT.make(py, fields)?;
        match self.events.get_mut(self.next - 1) {
            Some(held) => drop(std::mem::replace(held, event.clone().unbind()).into_bound(py)),
            None => self.events.push(event.clone().unbind()),
        }
        Ok(event)
    }

    pub fn traverse(&self, visit: &PyVisit<'_>) -> Result<(), PyTraverseError> {
        self.events.iter().try_for_each(|event| visit.call(event))
    }
}

/// The event's list of comments, if it is still empty and no one else holds either of the two.
#[inline(always)]
fn unused_comments<'py>(event: &Any<'py>) -> Option<Any<'py>> {
    is_unshared(event, 1).then_some(())?;
    let comments = SSE_EVENT.slots(event)?.get(COMMENTS)?;
    (comments.cast_exact::<PyList>().ok()?.is_empty() && is_unshared(&comments, 2))
        .then_some(comments)
}
