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

pub use failure::{says_overflow, write_error};
pub use merge::check_inputs;
pub use read::Reader;
pub(super) use request::MessagesRequests;
pub use write::Writer;

/// A message is always one choice.
const CHOICE: crate::model::event::ChoiceId =
    crate::model::event::ChoiceId { position: 0, index: 0 };
