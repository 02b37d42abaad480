//! What the reader of any API can do, and one type for all of them.

use super::{chat, gemini, messages, responses, sglang};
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
    /// Otherwise nothing changes. The events are exactly those that `read` would report.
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

    /// Writes the body that this API would have sent unstreamed, and says whether it could. Chat's
    /// reader need not, because that body is the response itself.
    fn write_body(&self, _response: &Response, _out: &mut Vec<u8>) -> bool {
        false
    }
}

/// The reader of whichever API a response is in.
#[derive(Clone, Debug)]
#[allow(clippy::large_enum_variant, reason = "chat is the usual reader, and a box would slow it")]
pub enum Reader {
    /// Chat or completions.
    Chat(chat::Reader),
    /// Anthropic's Messages.
    Messages(Box<messages::Reader>),
    /// OpenAI's Responses.
    Responses(Box<responses::Reader>),
    /// Gemini's `generateContent`.
    Gemini(Box<gemini::Reader>),
    /// SGLang's `/generate`.
    Sglang(Box<sglang::Reader>),
}

impl Reader {
    /// A reader of `api`, or of both chat and completions.
    pub fn new(api: Option<Api>, options: ReaderOptions) -> Self {
        match api {
            None | Some(Api::Chat | Api::Completions) => {
                Self::Chat(chat::Reader::new(api, options))
            }
            Some(Api::Messages) => Self::Messages(Box::new(messages::Reader::new(options))),
            Some(Api::Responses) => Self::Responses(Box::new(responses::Reader::new(options))),
            Some(Api::Gemini) => Self::Gemini(Box::new(gemini::Reader::new(options))),
            Some(Api::Sglang) => Self::Sglang(Box::new(sglang::Reader::new(options))),
        }
    }

    /// Whether `[DONE]` alone makes a response complete. The other APIs have endings of their own,
    /// though some servers add this one.
    pub fn trusts_done(&self) -> bool {
        matches!(self, Self::Chat(_))
    }

    /// Whether the response is complete only with `[DONE]`, even if all its choices have finished.
    pub fn needs_done(&self) -> bool {
        matches!(self, Self::Sglang(reader) if reader.is_streamed_batch())
    }
}

/// Calls the same method on whichever reader this is.
macro_rules! delegate {
    ($this:ident.$($call:tt)+) => {
        match $this {
            Reader::Chat(reader) => reader.$($call)+,
            Reader::Messages(reader) => reader.$($call)+,
            Reader::Responses(reader) => reader.$($call)+,
            Reader::Gemini(reader) => reader.$($call)+,
            Reader::Sglang(reader) => reader.$($call)+,
        }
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
        match self {
            Self::Chat(reader) => reader.replay(input, kind, builder),
            Self::Messages(reader) => {
                replay_out_of_line(&mut **reader, input, kind, builder.reborrow())
            }
            Self::Responses(reader) => {
                replay_out_of_line(&mut **reader, input, kind, builder.reborrow())
            }
            Self::Sglang(_) => None,
            Self::Gemini(reader) => {
                replay_out_of_line(&mut **reader, input, kind, builder.reborrow())
            }
        }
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
