//! OpenAI's chat completions and legacy completions, as the many servers that imitate them speak.
//!
//! To read, `chunk` parses a frame, `recognize` tells chunks from errors, `merge` adds a chunk to the
//! response, and `fast_path` skips the parsing for a chunk that is like an earlier one. `holes` makes
//! its template, and `shapes` decides when. To write, `write` gathers each choice's events in
//! `pending` and puts them in the `layout`. `body` is for a client that does not stream.

mod body;
mod chunk;
mod custom_calls;
mod cut_calls;
mod fast_path;
mod holes;
mod layout;
mod merge;
mod pending;
mod read;
mod recognize;
mod request;
mod shapes;
mod write;

pub use body::{BodyWriter, write_body};
pub use chunk::parsing_room;
pub use read::Reader;
pub(super) use request::{settings_alone, source_of, tools_alone, typed_messages};
pub use write::Writer;

use crate::Limits;
use crate::api::request::Requests;
use crate::api::{self, Amended, Forwarded, Labels, Protocol, ReaderOptions, Style};
use crate::model::event::{Api, Failure};

/// Chat or completions.
pub(super) struct Chunks(pub Api);

impl Protocol for Chunks {
    fn full_title(&self) -> &'static str {
        "OpenAI's chat or completions API"
    }

    fn requests(&self) -> Option<&dyn Requests> {
        (self.0 == Api::Chat).then_some(&request::ChatRequests)
    }

    fn reader(&self, options: ReaderOptions) -> api::Reader {
        api::Reader::Chat(Reader::new(Some(self.0), options))
    }

    fn writer(&self, style: Style, limits: Limits) -> Option<api::Writer> {
        Some(match style.wants_body {
            true => api::Writer::Body(Box::new(BodyWriter::new(style, limits))),
            false => api::Writer::Chat(Writer::new(style)),
        })
    }

    fn labels<'a>(&self, payload: &'a [u8], _: bool) -> Labels<'a> {
        Labels::within(Some(payload))
    }

    fn may_amend(&self, _: &[u8], forwarded: &Forwarded<'_>) -> bool {
        self.0 == Api::Chat && forwarded.response.is_cut_with_calls()
    }

    fn amend(&self, payload: &[u8], forwarded: &Forwarded<'_>) -> Option<Amended> {
        let payload = cut_calls::amend(payload, forwarded)?;
        Some(Amended { payload, native_reason: None })
    }

    fn knows_overflow(&self, failure: &Failure<'_>) -> bool {
        failure.has_openais_code()
    }
}
