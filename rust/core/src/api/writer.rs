//! One type for the writer of any API.
//!
//! A writer is driven by events alone. It writes nothing for a start, so that a stream's first
//! bytes come with its first output, and nothing after an end or an error. If its API cannot hold
//! what it is given, it ends the stream with an error of its own.

use std::sync::Arc;

use super::{Writer, chat, match_writer, protocol};
use crate::model::conversation::Client;
use crate::model::event::{
    Api, Block, ChoiceEvent, ChoiceId, Event, Failure, Note, ReasoningKey, Sink,
};
use crate::model::response::Response;
use crate::syntax::sse::TextFrame;
use crate::tokens::vocabulary::TokenId;
use crate::{Error, Limits};

/// How a [`Writer`] spells an answer. All but the API is for chat and completions.
#[derive(Clone, Copy, Debug)]
pub struct Style {
    /// The client's API.
    pub api: Api,
    /// The client wants one body instead of a stream.
    pub wants_body: bool,
    /// The key under which reasoning goes out, unless a note says.
    pub reasoning_key: ReasoningKey,
    /// The stream ends with a chunk of usage alone, if there is any usage. As with OpenAI, chunks
    /// without usage then have `"usage":null`.
    pub ends_with_usage: bool,
    /// Usage goes out on the next chunk. If not, it waits for the end, so that the clients that add
    /// up the usage of all chunks get it once.
    pub has_running_usage: bool,
    /// A choice that starts before lower ones is preceded by their roles, because the `openai`
    /// package's streaming helper needs choices to appear in the order of their indexes.
    pub announces_choices: bool,
}

impl Style {
    /// For a relay that streams, whose choices and usage are those of an upstream.
    pub fn for_relay(api: Api) -> Self {
        Self {
            api,
            wants_body: false,
            reasoning_key: ReasoningKey::ReasoningContent,
            ends_with_usage: false,
            has_running_usage: true,
            announces_choices: false,
        }
    }
}

/// The writer of one stream in an API that has blocks, and one choice.
pub trait WriteBlocks {
    /// The API that it writes.
    fn api(&self) -> Api;

    /// Learns what it must know of the client's request.
    fn set_client(&mut self, client: Arc<Client>);

    /// Appends the frames that `event` makes due to `out`. An error means that the event cannot be
    /// written, and the caller then sends `Event::Error`.
    fn write(&mut self, event: Event<'_>, out: &mut Vec<u8>) -> Result<(), Error>;

    /// See [`Writer::ping`].
    fn ping(&mut self, out: &mut Vec<u8>) {
        let _ = self.write(Event::KeepAlive, out);
    }

    /// See [`Writer::text_frame`].
    fn text_frame<'a>(
        &'a mut self,
        block: Block,
        text: &'a str,
        may_need_escapes: bool,
    ) -> Option<TextFrame<'a>>;

    /// See [`Writer::hold_token`].
    fn hold_text(&mut self, block: Block, text: &str) -> bool;
}

impl Writer {
    /// A writer that has written nothing. The clients of an API that is only read get chat's,
    /// because they understand its error event.
    pub fn new(style: Style, limits: Limits) -> Self {
        let chat = || Self::Chat(chat::Writer::new(Style { api: Api::Chat, ..style }));
        protocol(style.api).writer(style, limits).unwrap_or_else(chat)
    }

    /// The API that it writes, unless it has given up its stream.
    #[inline]
    pub fn api(&self) -> Option<Api> {
        match_writer!(self,
            writer => Some(writer.api()),
            Self::Chat(writer) => Some(writer.api()),
            Self::Body(writer) => Some(writer.api()),
            Self::Failed(_) => None,
        )
    }

    /// Makes a writer of chunks that has written nothing yet speak `api`.
    pub fn switch_to(&mut self, api: Api, limits: Limits) {
        match_writer!(self,
            _writer => {},
            Self::Chat(_) | Self::Body(_) => match self {
                Self::Chat(writer) if api.has_chunks() => writer.switch_to(api),
                Self::Body(writer) if api.has_chunks() => writer.switch_to(api),
                _ => *self = Self::new(Style::for_relay(api), limits),
            },
            Self::Failed(_) => {},
        )
    }

    /// Tells the writer what it must know of the client's request.
    pub fn set_client(&mut self, client: Arc<Client>) {
        match_writer!(self,
            writer => writer.set_client(client),
            Self::Chat(writer) => writer.set_client(client),
            Self::Body(writer) => writer.set_client(client),
            Self::Failed(_) => {},
        )
    }

    /// Appends the frames that `event` makes due to `out`.
    #[inline(always)]
    pub fn write(&mut self, event: Event<'_>, out: &mut Vec<u8>) {
        match self {
            Self::Chat(writer) => writer.write(event, out),
            _ => self.write_out_of_line(event, out),
        }
    }

    #[inline(never)]
    fn write_out_of_line(&mut self, event: Event<'_>, out: &mut Vec<u8>) {
        let written = match_writer!(self,
            writer => match event {
                Event::Choice(ChoiceId { position: 1.., .. }, _) => Err(Error::Malformed(
                    "the response has several choices, and the client's API holds only one".into(),
                )),
                _ => writer.write(event, out),
            },
            Self::Body(writer) => return writer.write(event),
            Self::Chat(_) | Self::Failed(_) => return,
        );
        if let Err(error) = written {
            self.fail(error, out);
        }
    }

    /// Passes on the ping of an upstream that speaks another API.
    pub fn ping(&mut self, out: &mut Vec<u8>) {
        match_writer!(self,
            writer => writer.ping(out),
            Self::Chat(writer) => writer.write(Event::KeepAlive, out),
            Self::Body(_) | Self::Failed(_) => {},
        )
    }

    /// Ends the answer with `error`, which [`failure`](Self::failure) then returns.
    #[cold]
    pub fn fail(&mut self, error: Error, out: &mut Vec<u8>) {
        if let Self::Body(writer) = self {
            return writer.fail(error);
        }
        Failure::of_error(&error, |failure| {
            match_writer!(self,
                writer => _ = writer.write(Event::Error(failure), out),
                Self::Chat(writer) => writer.write(Event::Error(failure), out),
                Self::Body(_) | Self::Failed(_) => {},
            )
        });
        *self = Self::Failed(Box::new(error));
    }

    /// Why the writer itself has ended the answer, if it has.
    #[inline]
    pub fn failure(&self) -> Option<&Error> {
        match_writer!(self,
            _writer => None,
            Self::Chat(_) => None,
            Self::Body(writer) => writer.failure(),
            Self::Failed(error) => Some(error),
        )
    }

    /// The response so far, if the writer builds one instead of frames.
    pub fn response(&self) -> Option<&Response> {
        if let Self::Body(writer) = self { Some(writer.response()) } else { None }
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
        match_writer!(self,
            writer => writer.text_frame(block, text, may_need_escapes),
            Self::Chat(writer) => writer.text_frame(choice, block, text, may_need_escapes),
            Self::Body(_) | Self::Failed(_) => None,
        )
    }

    /// Takes a token's text, and its id if that is to be shown, provided that this makes no frame
    /// before the next flush. If it returns false, nothing has changed.
    #[inline(always)]
    pub fn hold_token(
        &mut self,
        choice: ChoiceId,
        block: Block,
        text: &str,
        id: Option<TokenId>,
    ) -> bool {
        !text.is_empty()
            && match_writer!(self,
                writer => id.is_none() && writer.hold_text(block, text),
                Self::Body(writer) => {
                    if let Some(id) = id {
                        writer.write(Event::Choice(choice, ChoiceEvent::Note(Note::TokenId(id))));
                    }
                    writer.write(Event::Choice(choice, ChoiceEvent::Text(block, text)));
                    true
                },
                Self::Chat(_) | Self::Failed(_) => false,
            )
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
