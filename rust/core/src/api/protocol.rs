//! What the rest of the core may ask about an API.

use super::request::Requests;
use super::{Reader, ReaderOptions, Style, Writer};
use crate::model::event::{Event, Failure, Header, Member};
use crate::model::response::Response;
use crate::syntax::json::write::Json;
use crate::{Error, Limits};

/// One API. A method has a default only if most APIs have nothing of their own to say.
pub(crate) trait Protocol {
    /// Its name in a sentence, with its owner's.
    fn full_title(&self) -> &'static str;

    /// Whether a frame's `type` and `object`, which may be empty, show that it is of this API.
    fn is_named_by(&self, _kind: &str, _object: &str) -> bool {
        false
    }

    /// Whether a top-level member with this key shows that, in a frame that no API is named by.
    fn is_shown_by(&self, _key: &[u8]) -> bool {
        false
    }

    /// The reader and writer of its requests, if those are conversations.
    fn requests(&self) -> Option<&dyn Requests>;

    /// A reader of one answer.
    fn reader(&self, options: ReaderOptions) -> Reader;

    /// A writer of one answer, unless the API is only read.
    fn writer(&self, style: Style, limits: Limits) -> Option<Writer>;

    /// A writer for the last events of a forwarded stream, from `sequence_number` on.
    fn resuming_writer(&self, header: &Header<'_>, _sequence_number: u64) -> Writer {
        let mut writer = Writer::new(Style::for_relay(header.api), Limits::DEFAULT);
        writer.write(Event::Start(*header), &mut Vec::new());
        writer
    }

    /// Whether a stream's events are numbered, from the one that names the response.
    fn numbers_events(&self) -> bool {
        false
    }

    /// Fails if a translated answer can be streamed in this API, but cannot be its body.
    fn check_body(&self, _response: &Response) -> Result<(), Error> {
        Ok(())
    }

    /// Where the checked JSON of an event, or of a body, has the response's id and model.
    fn labels<'a>(&self, payload: &'a [u8], is_body: bool) -> Labels<'a>;

    /// A quick test of whether [`amend`](Self::amend) could change anything in these bytes.
    fn may_amend(&self, _bytes: &[u8], _forwarded: &Forwarded<'_>) -> bool {
        false
    }

    /// The checked JSON of an event or a body that a relay has just read, if it cannot be forwarded
    /// as it is: its ending would have a cut call run, or it repeats the gateway's request.
    fn amend(&self, _payload: &[u8], _forwarded: &Forwarded<'_>) -> Option<Amended> {
        None
    }

    /// The same for the value of a native note. `echo` is as in [`Forwarded`].
    fn amend_note(&self, _note: Member<'_>, _echo: Option<&[u8]>) -> Option<Vec<u8>> {
        None
    }

    /// The value of a native note without its readable reasoning, if it has any.
    fn hide_reasoning(&self, _note: Member<'_>) -> Option<Vec<u8>> {
        None
    }

    /// Whether its clients would know from this failure that their prompt is too long.
    fn knows_overflow(&self, failure: &Failure<'_>) -> bool;

    /// Whether the checked JSON of an error event has a form that only this API has.
    fn is_own_error_event(&self, _payload: &[u8]) -> bool {
        false
    }

    /// Whether its clients must get this checked body of an HTTP error as it came.
    fn needs_exact_error(&self, _body: &[u8]) -> bool {
        false
    }

    /// The HTTP status of a server that is overloaded.
    fn overloaded_status(&self) -> u16 {
        503
    }

    /// Writes the members of an HTTP error's body, and returns its status. Most APIs use OpenAI's.
    fn write_http_error(&self, status: u16, failure: &Failure<'_>, out: &mut Vec<u8>) -> u16 {
        failure.write(out.key("error"));
        status
    }
}

/// The place of a response's id and model.
pub(crate) struct Labels<'a> {
    /// The object that holds them, if the payload has it.
    pub object: Option<&'a [u8]>,
    /// Their keys in it.
    pub keys: [&'static str; 2],
}

impl<'a> Labels<'a> {
    /// The keys that most APIs use.
    pub const KEYS: [&'static str; 2] = ["id", "model"];

    /// Under those keys, in this object.
    pub fn within(object: Option<&'a [u8]>) -> Self {
        Self { object, keys: Self::KEYS }
    }
}

/// What a relay knows of the answer that it forwards.
pub(crate) struct Forwarded<'a> {
    /// The response so far. Its reader has already judged whether a call was cut.
    pub response: &'a Response,
    /// The members of the client's own request that its answer repeats, if the relay has them.
    pub echo: Option<&'a [u8]>,
    /// The answer is a body and not a stream.
    pub is_body: bool,
}

/// An event or a body as the client gets it.
pub(crate) struct Amended {
    pub payload: Vec<u8>,
    /// The API's own word for the ending that it now has, as JSON, if that has changed.
    pub native_reason: Option<&'static [u8]>,
}
