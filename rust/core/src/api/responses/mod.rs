//! OpenAI's Responses API.
//!
//! A response is a list of *items*, such as a message, a piece of reasoning or a call, and the text
//! of an item is made of *parts*. A stream sends that text as deltas, again when the part and the
//! item are done, and once more in its last event.

mod item;
mod moderation;
mod native;
mod object;
mod read;
mod request;
mod usage;
mod write;

pub(crate) use object::write_with;
pub use read::Reader;
pub(super) use request::ResponsesRequests;
pub use write::Writer;
