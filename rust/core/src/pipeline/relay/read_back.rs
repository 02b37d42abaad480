//! Reads the client's stream back, so that the response which a relay reports is, by construction,
//! the one that the client has.
//!
//! A stream of blocks has large events around its text, and few callers ask for its response. So
//! those events are kept, up to a bound, and are read only if one does.

use std::borrow::Cow;

use super::Options;
use crate::Limits;
use crate::api::ReaderOptions;
use crate::model::event::{Api, Block, ChoiceId, Discard};
use crate::model::response::Response;
use crate::pipeline::aggregate::{Aggregator, Expected, OnError};

/// The most bytes of events that wait to be read. The text is not counted, since it is kept anyway.
const MOST_UNREAD: usize = 64 << 10;

#[derive(Debug)]
pub(super) struct ReadBack {
    reader: Aggregator,
    /// The client's API, if its events can wait.
    waiting_api: Option<Api>,
    unread: Vec<Unread>,
    unread_bytes: usize,
}

#[derive(Debug)]
enum Unread {
    Events(Vec<u8>),
    /// The text of events that only continued a block.
    Text(ChoiceId, Block, String),
    End,
}

impl Unread {
    fn give_to(&self, reader: &mut Aggregator) {
        match self {
            Self::Events(events) => reader.feed(events),
            Self::Text(choice, block, text) => reader.continue_text(*choice, *block, text),
            Self::End => _ = reader.flush(&mut Discard),
        }
    }
}

impl ReadBack {
    pub fn new(&Options { to, wants_body, .. }: &Options) -> Self {
        let options = ReaderOptions { keeps_body: wants_body, ..Default::default() };
        // The limits on the upstream already bound all that can be written.
        let reader = Aggregator::new(Limits::NONE, OnError::Raise)
            .reading(to.map_or(Expected::Any, Expected::Only), options);
        let waiting_api = to.filter(|api| api.has_blocks() && !wants_body);
        Self { reader, waiting_api, unread: Vec::new(), unread_bytes: 0 }
    }

    pub fn api(&self) -> Option<Api> {
        self.waiting_api.or_else(|| self.reader.api())
    }

    pub fn feed(&mut self, events: &[u8]) {
        if events.is_empty() {
            return;
        }
        self.unread_bytes += size_of::<Unread>() + events.len();
        if self.waiting_api.is_some() && self.unread_bytes <= MOST_UNREAD {
            return self.unread.push(Unread::Events(events.to_vec()));
        }
        self.unread.drain(..).for_each(|it| it.give_to(&mut self.reader));
        self.reader.feed(events);
        // A stream that has outgrown the bound would only do so again.
        self.unread_bytes = MOST_UNREAD;
    }

    /// Adds text to the block that the last event's text went to, as another such event would.
    #[inline(always)]
    pub fn continue_text(&mut self, choice: ChoiceId, block: Block, text: &str) {
        match self.unread.last_mut() {
            None => self.reader.continue_text(choice, block, text),
            Some(Unread::Text(_, last, kept)) if *last == block => kept.push_str(text),
            Some(_) => self.unread.push(Unread::Text(choice, block, text.to_owned())),
        }
    }

    /// Ends the stream, whose last event may lack its blank line if it was forwarded.
    pub fn end(&mut self) {
        match self.unread.is_empty() {
            true => Unread::End.give_to(&mut self.reader),
            false => self.unread.push(Unread::End),
        }
    }

    pub fn response(&self) -> Cow<'_, Response> {
        if self.unread.is_empty() {
            return Cow::Borrowed(self.reader.response());
        }
        let mut reader = self.reader.clone();
        self.unread.iter().for_each(|it| it.give_to(&mut reader));
        Cow::Owned(reader.response().clone())
    }

    /// The body for a client that does not stream, whose events never wait.
    pub fn body(&self) -> Option<Vec<u8>> {
        self.reader.body()
    }
}
