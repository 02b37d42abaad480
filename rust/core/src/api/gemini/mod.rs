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
use crate::api::{self, Labels, Protocol, ReaderOptions, Style};
use crate::model::event::Failure;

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

    /// There is no writer to put it in other words.
    fn knows_overflow(&self, _: &Failure<'_>) -> bool {
        true
    }
}
