//! Forwards the JSON of Gemini or SGLang. That is the only way to stream an API that is not written.
//!
//! An array stays an array, sent an item at a time. It is always closed, and if the upstream fails,
//! its last item is an error, as it is from Gemini. A body becomes one SSE event.

use crate::Error;
use crate::model::event::Failure;
use crate::syntax::json::write::Json;
use crate::syntax::sse;

/// The form of what the client has been sent.
#[derive(Clone, Copy, Debug, Default)]
pub(super) enum Values {
    #[default]
    Nothing,
    Array,
    Events,
}

impl Values {
    /// Writes an object, given the upstream's bytes between the last one and it.
    pub fn write(&mut self, before: &[u8], object: &[u8], out: &mut Vec<u8>) {
        match self {
            Self::Nothing if before.contains(&b'[') => {
                *self = Self::Array;
                out.raw(before).raw(object);
            }
            Self::Array if before.trim_ascii() == b"," => _ = out.raw(before).raw(object),
            Self::Array => _ = out.raw(",").raw(object),
            Self::Nothing | Self::Events => {
                *self = Self::Events;
                sse::write_event(out, b"", |out| _ = out.one_line(object));
            }
        }
    }

    /// Writes any error of ours, and the end. `rest` is what the upstream sent after its last object.
    pub fn end(&mut self, rest: &[u8], error: Option<&Error>, out: &mut Vec<u8>) {
        if let Some(error) = error {
            let mut object = Vec::new();
            Failure::of_error(error, |failure| failure.write(object.raw("{").key("error")));
            self.write(b"", object.raw("}"), out);
        }
        if matches!(self, Self::Array) {
            out.raw(if rest.trim_ascii() == b"]" { rest } else { b"]" });
        }
    }
}
