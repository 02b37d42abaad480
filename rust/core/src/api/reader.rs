//! What the reader of any API can do, and one type for all of them.

use super::{Reader, chat, match_reader, protocol};
use crate::Error;
use crate::model::event::{Api, Sink};
use crate::model::response::{Builder, Response};
use crate::syntax::body::Frame;
use crate::syntax::template::Input;

/// What a reader has made of a frame that it did not refuse.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reading {
    /// The frame belongs to the response, and has been merged into it.
    Known,
    /// The same, and it is the stream's last event, so that later bytes are not read.
    Last,
    /// The frame is no part of this API's responses. If it has a name it is kept as a side event,
    /// and if that name is `error` it is taken for a report of one.
    Unknown,
}

/// How a reader is to work.
#[derive(Clone, Copy, Debug, Default)]
pub struct ReaderOptions {
    /// Parse every frame in full, which makes the reader the oracle for its own fast path.
    pub skips_template: bool,
    /// Keep all that [`Read::write_body`] needs.
    pub keeps_body: bool,
    /// End a chat choice with `length` if its server calls it finished within a call's arguments.
    pub marks_cut_calls: bool,
}

/// The reader of one response in one API.
///
/// It changes the response only through the builder. A frame that it refuses as malformed changes
/// nothing, so that reading can go on with the next.
pub trait Read {
    /// Parses a frame in full and merges it. `number` counts the stream's events from 1. An error
    /// that the server reports is returned as [`Error::Upstream`], after its usage has been merged.
    /// Once the response `is_full`, only usage and the ending are merged.
    fn read(
        &mut self,
        frame: &Frame<'_>,
        number: u64,
        builder: &mut Builder<'_, impl Sink>,
    ) -> Result<Reading, Error>;

    /// Merges the event at the start of `input` if it matches the template, and returns its length.
    /// Otherwise nothing changes. The events are exactly those that `read` would report. A reader
    /// without a fast path always returns `None`.
    fn replay(
        &mut self,
        input: &[u8],
        kind: Input,
        builder: &mut Builder<'_, impl Sink>,
    ) -> Option<usize>;

    /// Called before any frame is read in full, and after any failure.
    fn forget_template(&mut self);

    /// See [`Template::margins`](crate::syntax::template::Template::margins).
    fn template_margins(&self) -> (usize, usize);

    /// Whether the last frame was a whole unstreamed response.
    fn has_whole_response(&self) -> bool;

    /// Whether `[DONE]` alone makes a response complete. Most APIs have endings of their own,
    /// though some servers add this one.
    fn trusts_done(&self) -> bool {
        false
    }

    /// Whether the response is complete only with `[DONE]`, even if all its choices have finished.
    fn needs_done(&self) -> bool {
        false
    }

    /// The number that the server would give the event that follows this many.
    fn next_sequence_number(&self, event_count: u64) -> u64 {
        event_count
    }

    /// Fails if what has come is no answer, even if the stream is whole.
    fn check(&self) -> Result<(), Error> {
        Ok(())
    }

    /// If the response would be cut short by ending here, words that follow "the stream ended".
    fn shortfall(&self, response: &Response, event_count: u64) -> Option<String>;

    /// The error of a choice that failed without a word, which no later frame can now explain.
    fn take_unexplained_failure(&mut self) -> Option<Error> {
        None
    }

    /// Merges whatever had to wait for the end of the bytes. Called once, if the response is whole.
    fn finish(&mut self, _builder: &mut Builder<'_, impl Sink>) {}

    /// Writes the body that this API would have sent unstreamed, and says whether it could. If not,
    /// a relay sends chat's body. An API that has a writer gets all its bodies in this way, from the
    /// frames that the writer made.
    fn write_body(&self, response: &Response, out: &mut Vec<u8>) -> bool;
}

impl Reader {
    /// A reader of `api`, or of both chat and completions.
    #[inline]
    pub fn new(api: Option<Api>, options: ReaderOptions) -> Self {
        match api {
            Some(api) => protocol(api).reader(options),
            None => Self::Chat(chat::Reader::new(None, options)),
        }
    }
}

/// Calls the same method on whichever reader this is.
macro_rules! delegate {
    ($this:ident.$($call:tt)+) => {
        match_reader!($this, reader => reader.$($call)+, reader.$($call)+)
    };
}

impl Read for Reader {
    fn read(
        &mut self,
        frame: &Frame<'_>,
        number: u64,
        builder: &mut Builder<'_, impl Sink>,
    ) -> Result<Reading, Error> {
        delegate!(self.read(frame, number, builder))
    }

    #[inline(always)]
    fn replay(
        &mut self,
        input: &[u8],
        kind: Input,
        builder: &mut Builder<'_, impl Sink>,
    ) -> Option<usize> {
        match_reader!(
            self,
            reader => reader.replay(input, kind, builder),
            replay_out_of_line(&mut **reader, input, kind, builder.reborrow())
        )
    }

    #[inline]
    fn forget_template(&mut self) {
        delegate!(self.forget_template());
    }

    fn template_margins(&self) -> (usize, usize) {
        delegate!(self.template_margins())
    }

    fn has_whole_response(&self) -> bool {
        delegate!(self.has_whole_response())
    }

    fn trusts_done(&self) -> bool {
        delegate!(self.trusts_done())
    }

    fn needs_done(&self) -> bool {
        delegate!(self.needs_done())
    }

    fn next_sequence_number(&self, event_count: u64) -> u64 {
        delegate!(self.next_sequence_number(event_count))
    }

    fn check(&self) -> Result<(), Error> {
        delegate!(self.check())
    }

    fn shortfall(&self, response: &Response, event_count: u64) -> Option<String> {
        delegate!(self.shortfall(response, event_count))
    }

    fn take_unexplained_failure(&mut self) -> Option<Error> {
        delegate!(self.take_unexplained_failure())
    }

    fn finish(&mut self, builder: &mut Builder<'_, impl Sink>) {
        delegate!(self.finish(builder));
    }

    fn write_body(&self, response: &Response, out: &mut Vec<u8>) -> bool {
        delegate!(self.write_body(response, out))
    }
}

/// Keeps the other readers' code out of the loop that reads chat, and out of each other's way.
#[inline(never)]
fn replay_out_of_line(
    reader: &mut impl Read,
    input: &[u8],
    kind: Input,
    mut builder: Builder<'_, impl Sink>,
) -> Option<usize> {
    reader.replay(input, kind, &mut builder)
}
