//! Gemini's `generateContent` and `streamGenerateContent`, which are read but never written.
//!
//! Each chunk of a stream has the shape of the unstreamed body, and only the end of the bytes ends
//! the stream. A `finishReason` may be followed by more parts, by another reason or by an error, so
//! it is held back until then.

mod candidate;
mod chunk;
mod fast_path;
mod json_path;
mod logprobs;
mod partial_args;
mod read;
mod sources;
mod timestamp;
mod usage;

pub use read::Reader;

use crate::Limits;
use crate::api::request::Requests;
use crate::api::{self, Amended, Forwarded, Labels, Protocol, ReaderOptions, Style, edit};
use crate::model::event::Failure;
use crate::syntax::json;

pub(super) struct Gemini;

impl Protocol for Gemini {
    fn full_title(&self) -> &'static str {
        "Gemini's generateContent API"
    }

    fn is_shown_by(&self, key: &[u8]) -> bool {
        matches!(key, b"candidates" | b"promptFeedback" | b"usageMetadata")
    }

    fn requests(&self) -> Option<&dyn Requests> {
        None
    }

    fn reader(&self, options: ReaderOptions) -> api::Reader {
        api::Reader::Gemini(Box::new(Reader::new(options)))
    }

    fn writer(&self, _: Style, _: Limits) -> Option<api::Writer> {
        None
    }

    fn labels<'a>(&self, payload: &'a [u8], _: bool) -> Labels<'a> {
        Labels { object: Some(payload), keys: ["responseId", "modelVersion"] }
    }

    fn may_amend(&self, _: &[u8], forwarded: &Forwarded<'_>) -> bool {
        forwarded.response.is_cut_with_calls()
    }

    fn amend(&self, payload: &[u8], forwarded: &Forwarded<'_>) -> Option<Amended> {
        let response = forwarded.response;
        let payload = edit::in_list(payload, "candidates", |candidate| {
            let [index, reason] = json::pick(candidate, ["index", "finishReason"]);
            let id = response.find_choice(json::Reader::trusted(index).integer().unwrap_or(0))?;
            let is_cut = response.choices[id.position].is_cut_with_calls();
            (is_cut && matches!(reason, b"\"STOP\"" | b"1"))
                .then(|| edit::with(candidate, &[("finishReason", b"\"MAX_TOKENS\"")]))
        })?;
        Some(Amended { payload, native_reason: None })
    }

    /// There is no writer to put it in other words.
    fn knows_overflow(&self, _: &Failure<'_>) -> bool {
        true
    }
}
