//! One type for the writer of any API.

use super::chat;
use crate::event::{Api, Event, Header, Sink};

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
