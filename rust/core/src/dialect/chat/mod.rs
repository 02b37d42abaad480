//! OpenAI's chat completions and legacy completions, as the many servers that imitate them speak.

pub(crate) mod chunk;
mod envelope;
pub(crate) mod fast_path;
mod pending;
pub(crate) mod recognize;
mod write;

pub use write::{DONE_FRAME, Style, Writer};
