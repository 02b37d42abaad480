//! The wire formats of the APIs. Each has a reader from frames to events, and those that clients
//! speak have a writer from events to frames. Dialects never import each other.

pub mod chat;
pub mod report;
pub mod sglang;
mod writer;

pub use writer::{Writer, Writing};
