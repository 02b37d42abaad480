//! OpenAI's chat completions and legacy completions, as the many servers that imitate them speak.
//!
//! To read, `chunk` parses a frame, `recognize` tells chunks from errors, `merge` adds a chunk to the
//! response, and `fast_path` skips the parsing for a chunk that is like an earlier one. `holes` makes
//! its template, and `shapes` decides when. To write, `write` gathers each choice's events in
//! `pending` and puts them in the `layout`.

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

pub use chunk::parsing_room;
pub use read::Reader;
pub(super) use request::{ChatRequests, settings_alone, source_of, tools_alone, typed_messages};
pub use write::{DONE_FRAME, Style, Writer};
