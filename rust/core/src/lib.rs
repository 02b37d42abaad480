//! The wire layer of LLM serving: bytes in, values out, no I/O and no Python.

pub mod aggregate;
pub mod chunk;
mod error;
pub mod json;
mod limits;
pub mod logprobs;
pub mod sse;
pub mod stop;

pub use error::{Error, Upstream};
pub use limits::{Limit, Limits};

/// Empties a reusable buffer, giving its memory back if one large item stretched it past `keep`.
#[inline]
pub fn recycle<T>(buffer: &mut Vec<T>, keep: usize) {
    if buffer.capacity() > keep {
        *buffer = Vec::new();
    }
    buffer.clear();
}
