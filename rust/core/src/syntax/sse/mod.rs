//! Server-sent events, by the WHATWG rules.

mod decoder;
mod encoder;

pub use decoder::{Block, Decoder, Framing, Keep};
pub use encoder::{Event, TextFrame, write_event};

pub const BYTE_ORDER_MARK: &[u8] = b"\xEF\xBB\xBF";
