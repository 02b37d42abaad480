//! The handle through which the parsers emit the events of one choice.

use crate::event::{Block, CallHead, ChoiceEvent, ChoiceId, Sink};

/// Where a parser's events go. The sink's type is erased, so the parsers are compiled only once.
pub struct Emitter<'a> {
    sink: &'a mut dyn Sink,
    choice: ChoiceId,
}

impl<'a> Emitter<'a> {
    /// A handle that gives `sink` events of `choice`.
    pub fn new(sink: &'a mut dyn Sink, choice: ChoiceId) -> Self {
        Self { sink, choice }
    }

    #[inline]
    pub(super) fn text(&mut self, block: Block, text: &str) {
        if !text.is_empty() {
            self.sink.text(self.choice, block, text);
        }
    }

    #[inline]
    pub(super) fn content(&mut self, text: &str) {
        self.text(Block::Content, text);
    }

    /// Opens a call of a function under a new random id.
    pub(super) fn open_call(&mut self, number: usize, name: &str) {
        let id = crate::random_id("call_");
        let head = CallHead { number, index: None, id: &id, kind: "function", name };
        self.sink.choice(self.choice, ChoiceEvent::OpenCall(head));
    }

    pub(super) fn close(&mut self, block: Block) {
        self.sink.choice(self.choice, ChoiceEvent::Close(block));
    }
}
