//! Anthropic's Messages API.
//!
//! A stream is `message_start`, then content blocks that each have a start, deltas and a stop, then
//! `message_delta` with the stop reason and the usage, and `message_stop`.

mod block;
mod blocks;
mod citations;
mod content;
mod event;
mod failure;
mod fast_path;
mod frames;
mod lifecycle;
mod merge;
mod native;
mod object;
mod read;
mod request;
mod stop_reason;
mod usage;
mod write;

pub use read::Reader;
pub use write::Writer;

use crate::api::request::Requests;
use crate::api::{self, Amended, Forwarded, Labels, Protocol, ReaderOptions, Style};
use crate::model::event::{ChoiceId, Failure};
use crate::model::response::Response;
use crate::syntax::json;
use crate::{Error, Limits};

/// A message is always one choice.
const CHOICE: ChoiceId = ChoiceId { position: 0, index: 0 };

pub(super) struct Messages;

impl Protocol for Messages {
    fn full_title(&self) -> &'static str {
        "Anthropic's Messages API"
    }

    fn is_named_by(&self, kind: &str, _: &str) -> bool {
        kind == "message" || kind.starts_with("message_") || kind.starts_with("content_block_")
    }

    fn requests(&self) -> Option<&dyn Requests> {
        Some(&request::MessagesRequests)
    }

    fn reader(&self, options: ReaderOptions) -> api::Reader {
        api::Reader::Messages(Box::new(Reader::new(options)))
    }

    fn writer(&self, _: Style, limits: Limits) -> Option<api::Writer> {
        Some(api::Writer::Messages(Box::new(Writer::new(limits))))
    }

    fn check_body(&self, response: &Response) -> Result<(), Error> {
        merge::check_inputs(response)
    }

    fn labels<'a>(&self, payload: &'a [u8], is_body: bool) -> Labels<'a> {
        if is_body {
            return Labels::within(Some(payload));
        }
        Labels::within(match json::member(payload, "content_block") {
            // Clients take the model from the block that says which one took over.
            Some(block) if json::member(block, "type") == Some(b"\"fallback\"") => {
                json::member(block, "to")
            }
            _ => json::member(payload, "message"),
        })
    }

    fn may_amend(&self, _: &[u8], forwarded: &Forwarded<'_>) -> bool {
        forwarded.response.is_cut_with_calls()
    }

    fn amend(&self, payload: &[u8], _: &Forwarded<'_>) -> Option<Amended> {
        let payload = stop_reason::as_cut(payload)?;
        Some(Amended { payload, native_reason: Some(stop_reason::CUT) })
    }

    fn knows_overflow(&self, failure: &Failure<'_>) -> bool {
        failure::says_overflow(failure.message)
    }

    fn is_own_error_event(&self, payload: &[u8]) -> bool {
        let [kind, number] = json::pick(payload, ["type", "sequence_number"]);
        json::text(kind) == "error" && number.is_empty()
    }

    /// They act on the details and on the exact words.
    fn needs_exact_error(&self, body: &[u8]) -> bool {
        let [kind, error] = json::pick(body, ["type", "error"]);
        kind == b"\"error\"" && json::member(error, "message").is_some()
    }

    fn overloaded_status(&self) -> u16 {
        failure::OVERLOADED_STATUS
    }

    fn write_http_error(&self, status: u16, failure: &Failure<'_>, out: &mut Vec<u8>) -> u16 {
        failure::write_http_error(status, failure, out)
    }
}
