//! One type for the writer of any API.
//!
//! A writer is driven by events alone. It writes nothing for a start, so that a stream's first
//! bytes come with its first output, and nothing after an end or an error. If its API cannot hold
//! what it is given, it ends the stream with an error of its own.

use std::sync::Arc;

use super::{chat, messages, responses};
use crate::model::conversation::Client;
use crate::model::event::{Api, Block, ChoiceId, Event, Failure, Header, ReasoningKey, Sink};
use crate::syntax::sse::TextFrame;
use crate::{Error, Limits};

/// Turns events into the frames of one API's stream.
#[derive(Clone, Debug)]
pub enum Writer {
    /// Chat or completions.
    Chat(chat::Writer),
    /// Anthropic's Messages.
    Messages(Box<messages::Writer>),
    /// OpenAI's Responses.
    Responses(Box<responses::Writer>),
    /// A writer that has ended its stream with this error, because it could not go on.
    Failed(Box<Error>),
}

impl Writer {
    /// A writer for a relay, whose choices and usage are those of an upstream.
    pub fn for_relay(api: Api, ends_with_usage: bool, limits: Limits) -> Self {
        let (reasoning_key, has_running_usage) = (ReasoningKey::ReasoningContent, !ends_with_usage);
        Self::new(
            chat::Style {
                api,
                reasoning_key,
                ends_with_usage,
                has_running_usage,
                announces_choices: false,
            },
            limits,
        )
    }

    /// A writer for a generator, whose choices are numbered from 0 and may start in any order.
    pub fn for_generator(
        api: Api,
        reasoning_key: ReasoningKey,
        ends_with_usage: bool,
        limits: Limits,
    ) -> Self {
        Self::new(
            chat::Style {
                api,
                reasoning_key,
                ends_with_usage,
                has_running_usage: true,
                announces_choices: true,
            },
            limits,
        )
    }

    fn new(style: chat::Style, limits: Limits) -> Self {
        match style.api {
            Api::Messages => Self::Messages(Box::new(messages::Writer::new(limits))),
            Api::Responses => Self::Responses(Box::new(responses::Writer::new(limits))),
            Api::Chat | Api::Completions => Self::Chat(chat::Writer::new(style)),
            // These are only read, but their clients understand chat's error event.
            Api::Gemini | Api::Sglang => {
                Self::Chat(chat::Writer::new(chat::Style { api: Api::Chat, ..style }))
            }
        }
    }

    /// A writer for the last events of a forwarded stream, from `sequence_number` on.
    pub fn resuming(header: &Header<'_>, sequence_number: u64) -> Self {
        match header.api {
            Api::Responses => {
                Self::Responses(Box::new(responses::Writer::resuming(header, sequence_number)))
            }
            api => {
                let mut writer = Self::for_relay(api, false, Limits::DEFAULT);
                writer.write(Event::Start(*header), &mut Vec::new());
                writer
            }
        }
    }

    /// Makes a writer of chunks that has written nothing yet speak `api`.
    pub fn switch_to(&mut self, api: Api, limits: Limits) {
        match self {
            Self::Chat(writer) if api.has_chunks() => writer.switch_to(api),
            Self::Chat(_) => *self = Self::for_relay(api, false, limits),
            _ => {}
        }
    }

    /// Tells the writer what it must know of the client's request.
    pub fn set_client(&mut self, client: Arc<Client>) {
        match self {
            Self::Chat(writer) => writer.set_client(client),
            Self::Messages(writer) => writer.set_client(client),
            Self::Responses(writer) => writer.set_client(client),
            Self::Failed(_) => {}
        }
    }

    /// Appends the frames that `event` makes due to `out`.
    #[inline(always)]
    pub fn write(&mut self, event: Event<'_>, out: &mut Vec<u8>) {
        match self {
            Self::Chat(writer) => writer.write(event, out),
            _ => self.write_blocks(event, out),
        }
    }

    #[inline(never)]
    fn write_blocks(&mut self, event: Event<'_>, out: &mut Vec<u8>) {
        let written = match (&mut *self, event) {
            (Self::Chat(_) | Self::Failed(_), _) => Ok(()),
            (_, Event::Choice(ChoiceId { position: 1.., .. }, _)) => Err(Error::Malformed(
                "the response has several choices, and the client's API holds only one".into(),
            )),
            (Self::Messages(writer), _) => writer.write(event, out),
            (Self::Responses(writer), _) => writer.write(event, out),
        };
        if let Err(error) = written {
            self.fail(error, out);
        }
    }

    /// Passes on the ping of an upstream that speaks another API.
    pub fn ping(&mut self, out: &mut Vec<u8>) {
        match self {
            Self::Responses(writer) => writer.ping(out),
            _ => self.write(Event::KeepAlive, out),
        }
    }

    /// Ends the stream with `error`, which [`failure`](Self::failure) then returns.
    #[cold]
    pub fn fail(&mut self, error: Error, out: &mut Vec<u8>) {
        Failure::of_error(&error, |failure| match self {
            Self::Chat(writer) => writer.write(Event::Error(failure), out),
            Self::Messages(writer) => _ = writer.write(Event::Error(failure), out),
            Self::Responses(writer) => _ = writer.write(Event::Error(failure), out),
            Self::Failed(_) => {}
        });
        *self = Self::Failed(Box::new(error));
    }

    /// Why the writer itself has ended the stream, if it has.
    #[inline]
    pub fn failure(&self) -> Option<&Error> {
        if let Self::Failed(error) = self { Some(error) } else { None }
    }

    /// The frame that a piece of text and a flush would make, if the writer has a fast path to it.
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
        match self {
            Self::Chat(writer) => writer.text_frame(choice, block, text, may_need_escapes),
            Self::Messages(writer) => writer.text_frame(block, text, may_need_escapes),
            Self::Responses(writer) => writer.text_frame(block, text, may_need_escapes),
            Self::Failed(_) => None,
        }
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
