//! Reads and writes server-sent events by the rules of the WHATWG HTML standard.
//!
//! This module knows nothing of what an event's data means. The decoder reads back whatever the
//! encoder writes, except that every line break within a field becomes LF.

mod decoder;
mod encoder;
#[cfg(test)]
mod tests;

pub use decoder::{Block, Decoder, Framing, Keep};
pub use encoder::{Event, TextFrame, write_event};

/// U+FEFF in UTF-8. It is ignored at the start of a stream.
pub const BYTE_ORDER_MARK: &[u8] = b"\xEF\xBB\xBF";
