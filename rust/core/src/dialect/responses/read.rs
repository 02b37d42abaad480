//! Reads the frames of a response.

use crate::Error;
use crate::dialect::{Read, ReaderOptions, Reading};
use crate::event::Sink;
use crate::response::{Builder, Response};
use crate::syntax::body::Frame;
use crate::syntax::template::Input;

/// The reader of one response.
#[derive(Clone, Debug)]
pub struct Reader;

impl Reader {
    /// A reader that has read nothing.
    pub fn new(_: ReaderOptions) -> Self {
        Self
    }
}

impl Read for Reader {
    fn read(
        &mut self,
        _: &Frame<'_>,
        _: u64,
        _: &mut Builder<'_, impl Sink>,
    ) -> Result<Reading, Error> {
        Err(Error::Malformed("the responses API cannot be read yet".into()))
    }

    fn replay(&mut self, _: &[u8], _: Input, _: &mut Builder<'_, impl Sink>) -> Option<usize> {
        None
    }

    fn forget_template(&mut self) {}

    fn template_margins(&self) -> (usize, usize) {
        (0, 0)
    }

    fn has_whole_response(&self) -> bool {
        false
    }

    fn shortfall(&self, _: &Response, _: u64) -> Option<String> {
        Some("unread".into())
    }
}
