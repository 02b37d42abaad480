//! Writes events as a stream.

use crate::event::{Block, Event, Header};
use crate::syntax::sse::TextFrame;
use crate::{Error, Limits};

/// The writer of one stream.
#[derive(Clone, Debug)]
pub struct Writer;

impl Writer {
    /// A writer that has written nothing.
    pub fn new(_: Limits) -> Self {
        Self
    }

    /// A writer for the error that ends a stream of which `event_count` events have been forwarded.
    pub fn resuming(_header: &Header<'_>, _event_count: u64) -> Self {
        Self
    }

    /// Tells the writer what it must know of the client's request, as a JSON object.
    pub fn set_request(&mut self, _request: &[u8]) {}

    /// Appends the frames that `event` makes due to `out`. An error means that the event cannot be
    /// written, and the caller then sends `Event::Error`.
    pub fn write(&mut self, _event: Event<'_>, _out: &mut Vec<u8>) -> Result<(), Error> {
        Err(Error::Argument("the responses API cannot be written yet".into()))
    }

    /// See [`crate::dialect::Writer::text_frame`].
    pub fn text_frame<'a>(
        &'a mut self,
        _: Block,
        _text: &'a str,
        _may_need_escapes: bool,
    ) -> Option<TextFrame<'a>> {
        None
    }
}
