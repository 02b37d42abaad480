//! Gemini's `generateContent` and `streamGenerateContent`, which are read but never written.
//!
//! Each chunk of a stream has the shape of the unstreamed body, and only the end of the bytes ends
//! the stream. A `finishReason` may be followed by more parts, by another reason or by an error, so
//! it is held back until then.

mod candidate;
mod chunk;
mod fast_path;
mod json_path;
mod logprobs;
mod partial_args;
mod read;
mod sources;
mod timestamp;
mod usage;

pub use read::Reader;
