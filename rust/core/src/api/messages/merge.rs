//! Merges a stream into the message that the server would have sent unstreamed.

use super::block::ContentBlock;
use super::object::Object;
use crate::model::response::Response;
use crate::syntax::json::{self, pick, text, write::Json};
use crate::{Error, Limits, excerpt};

/// The members of a message so far. Its content and its usage are merged elsewhere.
#[derive(Clone, Debug, Default)]
pub(super) struct Message(Object);

/// Whether a top-level member of `message_delta`, such as `context_management`, is the message's.
pub(super) fn is_beside_delta(key: &[u8]) -> bool {
    !matches!(key, b"type" | b"delta" | b"usage")
}

/// Fails if a finished answer has a call whose arguments are not JSON. A stream can show them as
/// they are, but a body would have a smaller object, and the client would run the tool with that.
pub fn check_inputs(response: &Response) -> Result<(), Error> {
    let finished = response.choices.iter().filter(|choice| choice.is_complete());
    for call in finished.flat_map(|choice| choice.calls.listed()) {
        let arguments = call.arguments(true);
        if json::check(arguments.as_bytes(), &Limits::NONE).is_err() {
            return Err(not_an_object(&call.name, arguments.as_bytes()));
        }
    }
    Ok(())
}

/// The error for a call whose arguments a message cannot hold.
pub(super) fn not_an_object(name: &str, arguments: &[u8]) -> Error {
    Error::Malformed(format!(
        "the arguments of the call to {name:?} must be a JSON object in the messages API, and are {}",
        excerpt(arguments)
    ))
}

impl Message {
    pub fn start(&mut self, message: &[u8]) {
        self.0 = Object::of(message);
        self.0.set("content", b"[]");
    }

    /// Merges a `message_delta` event and the `delta` in it.
    pub fn update(&mut self, event: &[u8], delta: &[u8]) {
        self.0.update(delta, |key| key != b"usage");
        self.0.update(event, is_beside_delta);
    }

    pub fn write(&self, blocks: &[ContentBlock], usage: &Object, out: &mut Vec<u8>) {
        let (mut message, mut content) = (self.0.clone(), b"[".to_vec());
        for block in blocks.iter().filter(|block| !block.is_incomplete) {
            content.comma().raw(block.to_whole(&Limits::NONE));
            // An unstreamed message is labelled with the model that took over.
            let [model] = pick(block.members.get("to").unwrap_or_default(), ["model"]);
            if block.string("type") == "fallback" && !text(model).is_empty() {
                message.set("model", model);
            }
        }
        message.set("content", content.raw("]"));
        if blocks.iter().any(|block| block.is_incomplete) {
            // A block that a fallback model has replaced is not shown.
            let unfinished = blocks.last().filter(|block| block.is_incomplete);
            let item = unfinished.and_then(ContentBlock::to_incomplete).unwrap_or_default();
            message.set("incomplete_content", &[b"[", &*item, b"]"].concat());
        }
        if usage.size() > 0 {
            message.set("usage", &usage.to_json());
        }
        message.write_members(out.raw("{")).raw("}");
    }
}
