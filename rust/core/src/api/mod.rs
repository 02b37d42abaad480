//! The wire formats of the APIs. Each has a folder that knows its requests, events, bodies and
//! errors, and that imports no other API's.
//!
//! This file is the one place that lists them. What runs for each event goes through the enums
//! [`Reader`] and [`Writer`], and all else through `Protocol`.

pub mod chat;
pub mod detect;
mod edit;
pub mod errors;
pub mod gemini;
pub mod messages;
mod protocol;
mod reader;
pub mod request;
pub mod responses;
pub mod sglang;
mod translate;
pub mod turns;
mod writer;

pub use errors::{convert_error, http_error};
pub(crate) use protocol::{Amended, Forwarded, Labels, Protocol};
pub use reader::{Read, ReaderOptions, Reading};
pub use translate::{Request, Written};
pub use writer::{Style, WriteBlocks, Writing};

use crate::Error;
use crate::model::event::Api;

/// The table of APIs.
pub(crate) fn protocol(api: Api) -> &'static dyn Protocol {
    match api {
        Api::Chat => &chat::Chunks(Api::Chat),
        Api::Completions => &chat::Chunks(Api::Completions),
        Api::Messages => &messages::Messages,
        Api::Responses => &responses::Responses,
        Api::Gemini => &gemini::Gemini,
        Api::Sglang => &sglang::Sglang,
    }
}

/// The reader of whichever API a response is in.
#[derive(Clone, Debug)]
#[allow(clippy::large_enum_variant, reason = "chat is the usual reader, and a box would slow it")]
pub enum Reader {
    /// Chat or completions.
    Chat(chat::Reader),
    /// Anthropic's Messages.
    Messages(Box<messages::Reader>),
    /// OpenAI's Responses.
    Responses(Box<responses::Reader>),
    /// Gemini's `generateContent`.
    Gemini(Box<gemini::Reader>),
    /// SGLang's `/generate`.
    Sglang(Box<sglang::Reader>),
}

/// Evaluates `$chat` for chat's reader, and `$other` for any other.
macro_rules! match_reader {
    ($this:expr, $reader:ident => $chat:expr, $other:expr) => {
        match $this {
            Reader::Chat($reader) => $chat,
            Reader::Messages($reader) => $other,
            Reader::Responses($reader) => $other,
            Reader::Gemini($reader) => $other,
            Reader::Sglang($reader) => $other,
        }
    };
}

/// Turns events into one API's answer.
#[derive(Clone, Debug)]
pub enum Writer {
    /// A stream of chat or completions.
    Chat(chat::Writer),
    /// Chat or completions for a client that does not stream. It writes no frames.
    Body(Box<chat::BodyWriter>),
    /// Anthropic's Messages.
    Messages(Box<messages::Writer>),
    /// OpenAI's Responses.
    Responses(Box<responses::Writer>),
    /// A writer that has ended its stream with this error, because it could not go on.
    Failed(Box<Error>),
}

/// A `match` whose first arm is for every writer of blocks.
macro_rules! match_writer {
    ($this:expr, $writer:ident => $blocks:expr, $($pattern:pat => $other:expr),+ $(,)?) => {
        match $this {
            Writer::Messages($writer) => $blocks,
            Writer::Responses($writer) => $blocks,
            $($pattern => $other),+
        }
    };
}

use {match_reader, match_writer};
