//! The wire formats of the APIs. Each has a reader from frames to events, and those that clients
//! speak have a writer from events to frames. Their folders never import each other.

pub mod chat;
pub mod detect;
pub mod gemini;
mod http_error;
pub mod messages;
mod reader;
pub mod report;
pub mod request;
pub mod responses;
pub mod sglang;
mod translate;
pub mod turns;
mod writer;

pub use http_error::{convert_error, http_error, needs_rewording};
pub use reader::{Read, Reader, ReaderOptions, Reading};
pub use translate::{Request, Written};
pub use writer::{Writer, Writing};
