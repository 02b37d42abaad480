//! The handle through which the parsers emit the events of one choice, as the request wants them.

use super::options::Parsers;
use crate::model::event::{Block, CallHead, ChoiceEvent, ChoiceId, Member, Note, Place, Sink};
use crate::syntax::json::write::Json;

/// Where a parser's events go. The sink's type is erased, so the parsers are compiled only once.
pub struct Emitter<'a> {
    pub(super) parsers: &'a Parsers,
    sink: &'a mut dyn Sink,
    choice: ChoiceId,
}

impl<'a> Emitter<'a> {
    /// A handle that gives `sink` the events that `parsers` find in `choice`.
    pub fn new(parsers: &'a Parsers, sink: &'a mut dyn Sink, choice: ChoiceId) -> Self {
        Self { parsers, sink, choice }
    }

    #[inline]
    pub(super) fn text(&mut self, block: Block, text: &str) {
        match block {
            _ if text.is_empty() => {}
            Block::Reasoning if self.parsers.hides_reasoning => {}
            Block::Call(_) if self.parsers.is_legacy => self.legacy_call(None, text),
            _ => self.sink.text(self.choice, block, text),
        }
    }

    #[inline]
    pub(super) fn content(&mut self, text: &str) {
        self.text(Block::Content, text);
    }

    pub(super) fn open_call(&mut self, number: usize, id: &str, name: &str) {
        if self.parsers.is_legacy {
            return self.legacy_call(Some(name), "");
        }
        let head = CallHead { number, index: None, id, kind: "function", name };
        self.sink.choice(self.choice, ChoiceEvent::OpenCall(head));
    }

    pub(super) fn close(&mut self, block: Block) {
        self.sink.choice(self.choice, ChoiceEvent::Close(block));
    }

    #[cold]
    fn legacy_call(&mut self, name: Option<&str>, arguments: &str) {
        let mut value = b"{".to_vec();
        if let Some(name) = name {
            value.key("name").string(name);
        }
        value.key("arguments").string(arguments).raw("}");
        let member = Member { key: b"function_call", value: &value };
        self.sink.note(self.choice, Note::Field(Place::Message, member));
    }
}
