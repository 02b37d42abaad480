//! Any provider's bytes in, one response out.
//!
//! An [`Aggregator`] cuts the bytes into frames and has the reader of their API merge each into the
//! response, reporting what is new to a sink. The response, the events and the first error are the
//! same however the bytes are cut. A response counts as complete only if its stream said so.

mod repeats;
mod side_events;
mod stream;

use crate::model::response::{Builder, Response};
pub use repeats::Repeats;
pub use side_events::SideEvent;

use crate::api::{Read, ReaderOptions};
use crate::model::event::{Api, Block, ChoiceId, Discard, Sink};
use crate::syntax::body::{Frame, Framer};
use crate::syntax::template::Input;
use crate::{Error, Limits};
use stream::Stream;

/// What an aggregator does about a bad event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnError {
    /// Stop reading.
    Raise,
    /// Skip the event and go on. The first error is kept for the end.
    Record,
    /// Leave the response as it stood, and read on only for the usage and the ending.
    KeepUsage,
}

/// The APIs that an aggregator accepts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Expected {
    /// Any that the bytes show.
    #[default]
    Any,
    /// This one alone.
    Only(Api),
}

impl Expected {
    /// What the argument `api` asks for with this name.
    pub fn named(name: &str) -> Result<Self, Error> {
        Ok(Api::readable("api", name)?.map_or(Self::Any, Self::Only))
    }

    /// The API, if only one is accepted.
    pub fn api(self) -> Option<Api> {
        if let Self::Only(api) = self { Some(api) } else { None }
    }
}

/// How the reading of one frame went.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Outcome {
    /// Nothing was wrong with it.
    Read,
    /// Its data is the server's own report of an error.
    Reported,
    /// It reports an error in lines that are not SSE.
    ReportedOutsideSse,
    /// It is malformed, or exceeds a limit.
    Failed,
}

/// Builds the final response from the bytes of a stream or of an unstreamed body.
///
/// ```
/// use tokenwire_core::Limits;
/// use tokenwire_core::pipeline::aggregate::{Aggregator, OnError};
///
/// let mut aggregator = Aggregator::new(Limits::DEFAULT, OnError::Raise);
/// aggregator.feed(br#"data: {"choices":[{"index":0,"delta":{"cont"#);
/// aggregator.feed(b"ent\":\"Hi\"},\"finish_reason\":\"stop\"}]}\n\ndata: [DONE]\n\n");
/// let response = aggregator.finish().unwrap();
/// assert_eq!(response.listed_choices()[0].content.whole(), "Hi");
/// ```
#[derive(Clone, Debug)]
pub struct Aggregator {
    framer: Framer,
    stream: Stream,
    /// Chunks have been pushed already decoded, so there need be no bytes.
    has_pushed_chunks: bool,
    /// The input has ended within a frame.
    is_cut: bool,
}

impl Aggregator {
    /// An aggregator for one response.
    pub fn new(limits: Limits, on_error: OnError) -> Self {
        let (framer, stream) = (Framer::new(&limits), Stream::new(limits, on_error));
        Self { framer, stream, has_pushed_chunks: false, is_cut: false }
    }

    /// Makes a new aggregator, which accepts any API, accept `expected` instead.
    #[must_use]
    pub fn reading(mut self, expected: Expected, options: ReaderOptions) -> Self {
        self.stream.configure(expected, options);
        self
    }

    /// Parses every chunk in full, which makes it the oracle for the fast path.
    #[must_use]
    pub fn without_fast_path(self) -> Self {
        self.reading(Expected::Any, ReaderOptions { skips_template: true, ..Default::default() })
    }

    /// The body that the input's API would have sent unstreamed, unless that is the response itself.
    /// The aggregator must have been told to keep it.
    pub fn body(&self) -> Option<Vec<u8>> {
        let mut body = Vec::new();
        self.stream.reader.write_body(self.response(), &mut body).then_some(body)
    }

    /// The response so far.
    #[inline]
    pub fn response(&self) -> &Response {
        &self.stream.response
    }

    /// The API of the input, once it is known.
    pub fn api(&self) -> Option<Api> {
        self.stream.response.known_api()
    }

    /// The bounds on the input.
    #[inline]
    pub fn limits(&self) -> &Limits {
        &self.stream.limits
    }

    /// The named events that were no part of the response.
    pub fn events(&self) -> &[SideEvent] {
        &self.stream.side_events
    }

    /// The first error, raised or recorded.
    #[inline]
    pub fn error(&self) -> Option<&Error> {
        self.stream.error.as_ref()
    }

    /// Whether an error has stopped the aggregator, which a recorded one does not.
    #[inline]
    pub fn has_failed(&self) -> bool {
        self.stream.has_failed()
    }

    /// Whether the stream's own last event, such as `[DONE]`, has come. Later bytes are ignored.
    #[inline]
    pub fn has_seen_end(&self) -> bool {
        self.stream.has_seen_end
    }

    /// Whether the whole response has come.
    pub fn is_done(&self) -> bool {
        self.has_seen_end() || self.stream.is_complete || self.is_whole_body()
    }

    /// Takes the next bytes, cut anywhere. See [`has_failed`](Self::has_failed) afterwards.
    #[inline]
    pub fn feed(&mut self, input: &[u8]) {
        self.feed_to(input, &mut Discard);
    }

    /// Like [`feed`](Self::feed), and reports what is new to `sink`.
    #[inline]
    pub fn feed_to(&mut self, mut input: &[u8], sink: &mut impl Sink) {
        while !input.is_empty() {
            if let Some(length) = self.replay(input, sink) {
                input = &input[length..];
            } else if self.stream.has_ended() {
                return;
            } else {
                // Through a copy, so that `input` can stay in registers on the fast path.
                let mut rest = input;
                self.advance(&mut rest, sink);
                input = rest;
            }
        }
    }

    /// Reads the event at the start of `input` if it matches the template, and returns its length.
    #[inline(always)]
    pub(crate) fn replay(&mut self, input: &[u8], sink: &mut impl Sink) -> Option<usize> {
        self.framer.is_between_events().then_some(())?;
        self.stream.replay(input, Input::Framed, sink)
    }

    /// Adds text to the block that the last event's text went to, as another such event would.
    #[inline(always)]
    pub(crate) fn continue_text(&mut self, choice: ChoiceId, block: Block, text: &str) {
        let Stream { response, limits, .. } = &mut self.stream;
        // The source of the text may number its calls differently.
        let block = match block {
            Block::Call(_) => match response.choices[choice.position].calls.current() {
                Some(number) => Block::Call(number),
                None => return,
            },
            _ => block,
        };
        Builder::new(response, limits, &mut Discard).decoded_text(choice, block, text);
    }

    /// Consumes input up to the end of a frame at most, and says how it went if one has ended.
    #[inline(never)]
    pub(crate) fn advance(&mut self, input: &mut &[u8], sink: &mut impl Sink) -> Option<Outcome> {
        match self.framer.advance(input, &self.stream.limits) {
            Ok(frame) => Some(self.stream.read(&frame?, sink)),
            Err(error) => Some(self.stream.fail(error, sink)),
        }
    }

    /// Takes one chunk that has already been decoded, as JSON, and reports what is new to `sink`.
    pub fn push(&mut self, chunk: &[u8], sink: &mut impl Sink) {
        self.has_pushed_chunks = true;
        if !self.stream.has_ended() {
            self.stream.read_data(&Frame::of_value(chunk), sink);
        }
    }

    /// Takes one named event that has already been decoded, and reports what is new to `sink`.
    pub fn push_event(&mut self, event: &SideEvent, sink: &mut impl Sink) {
        self.has_pushed_chunks = true;
        if !self.stream.has_ended() {
            self.stream.read_decoded(event, sink);
        }
    }

    /// Ends the input. The response is complete unless this returns an error.
    pub fn finish(&mut self) -> Result<&Response, &Error> {
        self.finish_to(&mut Discard)
    }

    /// Like [`finish`](Self::finish), and reports the last events to `sink`.
    pub fn finish_to(&mut self, sink: &mut impl Sink) -> Result<&Response, &Error> {
        if !self.has_failed() {
            self.flush(sink);
            self.conclude(self.check_ending(), sink);
        }
        self.error().map_or(Ok(self.response()), Err)
    }

    /// Reads a last event that lacks only its blank line, and says how it went if there is one.
    pub(crate) fn flush(&mut self, sink: &mut impl Sink) -> Option<Outcome> {
        if self.has_seen_end() {
            return None;
        }
        let (frame, is_cut) = self.framer.finish(&self.stream.limits);
        self.is_cut = is_cut;
        Some(self.stream.read(&frame?, sink))
    }

    /// Why the response would not be complete if the input ended here.
    pub(crate) fn check_ending(&self) -> Result<(), Error> {
        let Stream { reader, response, event_count, .. } = &self.stream;
        reader.check()?;
        let has_no_framing = self.has_pushed_chunks && !self.framer.has_begun();
        if reader.trusts_done() && (self.has_seen_end() || has_no_framing) {
            return Ok(());
        }
        if let Some(error) =
            self.framer.unreadable_body().filter(|_| *event_count == 0 && !has_no_framing)
        {
            return Err(error);
        }
        let shortfall = match self.is_cut {
            true => Some(format!("within event {}", event_count + 1)),
            false if self.is_whole_body() => None,
            false => reader.shortfall(response, *event_count).or_else(|| {
                let lacks_done = reader.needs_done() && !self.has_seen_end();
                lacks_done.then(|| format!("after event {event_count} of a batch, with no [DONE]"))
            }),
        };
        shortfall.map_or(Ok(()), |it| Err(Error::Truncated(format!("the stream ended {it}"))))
    }

    /// Records how the response has ended, and tells `sink` unless it has been told.
    pub(crate) fn conclude(&mut self, verdict: Result<(), Error>, sink: &mut impl Sink) {
        match verdict {
            Ok(()) => self.stream.complete(sink),
            Err(error) => _ = self.stream.fail(error, sink),
        }
    }

    /// Whether the input is an unstreamed response, all of which has come.
    pub(crate) fn is_whole_body(&self) -> bool {
        self.stream.reader.has_whole_response() && self.is_json()
    }

    /// Whether the API has been named, or a frame has shown it. Chat and completions count as one.
    pub(crate) fn has_shown_api(&self) -> bool {
        self.stream.unconfirmed != Some(Expected::Any)
    }

    /// The number that the upstream would give its next event.
    pub(crate) fn next_sequence_number(&self) -> u64 {
        self.stream.reader.next_sequence_number(self.stream.event_count)
    }

    pub(crate) fn is_json(&self) -> bool {
        self.framer.is_json()
    }

    pub(crate) fn is_sse(&self) -> bool {
        self.framer.has_begun() && !self.is_json()
    }

    pub(crate) fn is_cut(&self) -> bool {
        self.is_cut
    }

    /// See [`Template::margins`](crate::syntax::template::Template::margins).
    pub(crate) fn template_margins(&self) -> (usize, usize) {
        self.stream.reader.template_margins()
    }
}
