//! The wire formats of the APIs. Each has a reader from frames to events, and those that clients
//! speak have a writer from events to frames. Dialects never import each other.

pub mod chat;
pub mod report;
pub mod sglang;
mod writer;

pub use writer::{Writer, Writing};

/// What a reader has made of a frame that it did not refuse.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reading {
    /// The frame belongs to the response, and has been merged into it.
    Known,
    /// The frame is a named event that is no part of this API's responses.
    Unknown,
}
