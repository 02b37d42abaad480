//! One type for the writer of any API.
//!
//! A writer is driven by events alone. It writes nothing for a start, so that a stream's first
//! bytes come with its first output, and nothing after an end or an error.

use super::chat;
use crate::event::{Api, Block, ChoiceId, Event, Header, Sink};
use crate::syntax::sse::TextFrame;

/// Turns events into the frames of one API's stream.
#[derive(Clone, Debug)]
pub enum Writer {
    /// Chat or completions.
    Chat(chat::Writer),
}

impl Writer {
    /// A writer for a relay, whose choices and usage are those of an upstream.
    pub fn for_relay(api: Api, ends_with_usage: bool) -> Self {
        let reasoning_keys = [true, false];
        let style = chat::Style { api, reasoning_keys, ends_with_usage, announces_choices: false };
        Self::Chat(chat::Writer::new(style))
    }

    /// A writer for a generator, whose choices are numbered from 0 and may start in any order.
    pub fn for_generator(api: Api, reasoning_keys: [bool; 2], ends_with_usage: bool) -> Self {
        let style = chat::Style { api, reasoning_keys, ends_with_usage, announces_choices: true };
        Self::Chat(chat::Writer::new(style))
    }

    /// A writer for the last events of a stream that someone else has begun.
    pub fn resuming(header: &Header<'_>) -> Self {
        let mut writer = Self::for_relay(header.api, false);
        writer.write(Event::Start(*header), &mut Vec::new());
        writer
    }

    /// Makes a writer that has written nothing yet speak `api`.
    pub fn switch_to(&mut self, api: Api) {
        let Self::Chat(writer) = self;
        writer.switch_to(api);
    }

    /// Appends the frames that `event` makes due to `out`.
    #[inline(always)]
    pub fn write(&mut self, event: Event<'_>, out: &mut Vec<u8>) {
        let Self::Chat(writer) = self;
        writer.write(event, out);
    }

    /// The frame that a piece of text and a flush would make, if the writer has a short way to it.
    /// `None` changes nothing and is always a correct answer: the caller then sends the events.
    ///
    /// The choice must have been flushed, and have had no event since but the close of a block.
    #[inline(always)]
    pub fn text_frame<'a>(
        &'a mut self,
        choice: ChoiceId,
        block: Block,
        text: &'a str,
        may_need_escapes: bool,
    ) -> Option<TextFrame<'a>> {
        let Self::Chat(writer) = self;
        writer.text_frame(choice, block, text, may_need_escapes)
    }
}

/// A writer together with the buffer that it writes to, which makes it a sink.
#[derive(Debug)]
pub struct Writing<'a> {
    /// The writer.
    pub writer: &'a mut Writer,
    /// Its frames are appended to this.
    pub out: &'a mut Vec<u8>,
}

impl Sink for Writing<'_> {
    #[inline(always)]
    fn event(&mut self, event: Event<'_>) {
        self.writer.write(event, self.out);
    }
}
