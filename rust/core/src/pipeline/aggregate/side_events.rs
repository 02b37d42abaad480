//! Named SSE events that are no part of the response, such as Dynamo's annotations.

use std::sync::Arc;

use crate::syntax::body::Frame;

/// A named event, as text.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SideEvent {
    /// Its `event:` field.
    pub name: String,
    /// Its data.
    pub data: String,
    /// The stream's latest `id:` field, which all the events after it share.
    pub id: Option<Arc<str>>,
    /// Its comment lines.
    pub comments: Vec<String>,
}

impl SideEvent {
    pub(super) fn of_frame(frame: &Frame<'_>) -> Self {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self {
            name: text(frame.name),
            data: text(frame.data.unwrap_or_default()),
            id: frame.id.cloned(),
            comments: frame.comments().map(text).collect(),
        }
    }

    /// The bytes that keeping this event after `previous` costs.
    pub(super) fn size(&self, previous: Option<&Self>) -> usize {
        let texts = [&self.name, &self.data].into_iter().chain(&self.comments);
        let known_id = previous.and_then(|previous| previous.id.as_ref());
        let new_id = self.id.as_ref().filter(|id| !known_id.is_some_and(|it| Arc::ptr_eq(it, id)));
        let lengths = texts.map(String::len).chain(new_id.map(|id| id.len()));
        size_of::<Self>() + lengths.map(|length| length + 40).sum::<usize>()
    }
}
