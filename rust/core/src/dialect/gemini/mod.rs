//! The gemini API.

mod read;

pub use read::Reader;
