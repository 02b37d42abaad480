//! OpenAI's Responses API.
//!
//! A response is a list of *items*, such as a message, a piece of reasoning or a call, and the text
//! of an item is made of *parts*. A stream sends that text as deltas, again when the part and the
//! item are done, and once more in its last event.

mod amend;
mod item;
mod moderation;
mod native;
mod object;
mod read;
mod request;
mod usage;
mod write;

pub use read::Reader;
pub use write::Writer;

use crate::Limits;
use crate::api::request::Requests;
use crate::api::{self, Amended, Forwarded, Labels, Protocol, ReaderOptions, Style};
use crate::model::event::{Failure, Header, Member};
use crate::syntax::json::{self, write::Json};

pub(super) struct Responses;

impl Protocol for Responses {
    fn full_title(&self) -> &'static str {
        "OpenAI's Responses API"
    }

    fn is_named_by(&self, kind: &str, object: &str) -> bool {
        kind.starts_with("response.") || object == "response"
    }

    fn requests(&self) -> Option<&dyn Requests> {
        Some(&request::ResponsesRequests)
    }

    fn reader(&self, options: ReaderOptions) -> api::Reader {
        api::Reader::Responses(Box::new(Reader::new(options)))
    }

    fn writer(&self, _: Style, limits: Limits) -> Option<api::Writer> {
        Some(api::Writer::Responses(Box::new(Writer::new(limits))))
    }

    fn resuming_writer(&self, header: &Header<'_>, sequence_number: u64) -> api::Writer {
        api::Writer::Responses(Box::new(Writer::resuming(header, sequence_number)))
    }

    fn numbers_events(&self) -> bool {
        true
    }

    fn labels<'a>(&self, payload: &'a [u8], is_body: bool) -> Labels<'a> {
        Labels::within(if is_body { Some(payload) } else { json::member(payload, "response") })
    }

    fn may_amend(&self, bytes: &[u8], forwarded: &Forwarded<'_>) -> bool {
        amend::may_change(bytes, forwarded)
    }

    fn amend(&self, payload: &[u8], forwarded: &Forwarded<'_>) -> Option<Amended> {
        amend::payload(payload, forwarded)
    }

    fn amend_note(&self, note: Member<'_>, echo: Option<&[u8]>) -> Option<Vec<u8>> {
        amend::note(note, echo)
    }

    fn hide_reasoning(&self, note: Member<'_>) -> Option<Vec<u8>> {
        amend::without_reasoning(note.value)
    }

    fn knows_overflow(&self, failure: &Failure<'_>) -> bool {
        failure.has_openais_code()
    }

    fn is_own_error_event(&self, payload: &[u8]) -> bool {
        let [kind, number] = json::pick(payload, ["type", "sequence_number"]);
        json::text(kind) == "error" && !number.is_empty()
    }

    /// Chat may have a status as the code, but here a code is a string or null.
    fn write_http_error(&self, status: u16, failure: &Failure<'_>, out: &mut Vec<u8>) -> u16 {
        let code = (failure.code != b"null").then(|| json::quoted(&failure.code_text()));
        Failure { code: code.as_deref().unwrap_or(b"null"), ..*failure }.write(out.key("error"));
        status
    }
}
