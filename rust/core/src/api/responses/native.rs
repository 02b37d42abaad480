//! What the reader tells the writer when both speak this API, so that nothing is lost between them.
//!
//! These travel as [`Note::Native`], beside the ordinary events. Text is not among them, because
//! stop strings and parsers must see it. Items are numbered from 0 in the order in which they begin.

use super::item::PartKind;
use crate::model::event::{ChoiceId, Member, Note, Sink};

/// One such note. Slices are checked JSON.
#[derive(Clone, Copy, Debug)]
pub enum Native<'a> {
    /// The response object of an event that does not end the stream.
    Response(&'a [u8]),
    /// The response object of the last event.
    Ending(&'a [u8]),
    /// The next item has begun.
    Added(&'a [u8]),
    /// The notes that follow, and the text of its kind, are about the item with this number.
    Select(usize),
    /// The selected item begins a part.
    Part(PartKind),
    /// An annotation of the selected item's latest part.
    Annotation(&'a [u8]),
    /// An event that tells how the selected item is getting on.
    Progress(&'a [u8]),
    /// The selected item is done.
    Done(&'a [u8]),
}

impl<'a> Native<'a> {
    pub fn send(self, sink: &mut impl Sink) {
        let mut digits = itoa::Buffer::new();
        let (key, value) = match self {
            Self::Response(value) => ("response", value),
            Self::Ending(value) => ("ending", value),
            Self::Added(value) => ("added", value),
            Self::Select(number) => ("select", digits.format(number).as_bytes()),
            Self::Part(kind) => ("part", digits.format(kind as usize).as_bytes()),
            Self::Annotation(value) => ("annotation", value),
            Self::Progress(value) => ("progress", value),
            Self::Done(value) => ("done", value),
        };
        sink.note(ChoiceId::at(0), Note::Native(Member { key: key.as_bytes(), value }));
    }

    pub fn read(Member { key, value }: Member<'a>) -> Option<Self> {
        let number = || usize::try_from(super::object::integer(value)?).ok();
        Some(match key {
            b"response" => Self::Response(value),
            b"ending" => Self::Ending(value),
            b"added" => Self::Added(value),
            b"select" => Self::Select(number()?),
            b"part" => Self::Part(*PartKind::ALL.get(number()?)?),
            b"annotation" => Self::Annotation(value),
            b"progress" => Self::Progress(value),
            b"done" => Self::Done(value),
            _ => return None,
        })
    }
}
