//! A token's logprobs and id come before its text, but where reasoning is hidden, only the text shows
//! whether they may be sent.

use crate::model::event::{Block, ChoiceEvent, Event, Sink};

/// A sink that sends a token's notes just before the first of its text that the client sees. If the
/// reasoning or the choice ends before that, the text may have been hidden, and they are never sent.
#[derive(Debug)]
pub struct NotesFirst<'s, S, F> {
    sink: &'s mut S,
    send_notes: Option<F>,
}

impl<'s, S: Sink, F: FnOnce(&mut S)> NotesFirst<'s, S, F> {
    /// `send_notes` is `None` if the token is already known to be hidden.
    pub fn new(sink: &'s mut S, send_notes: Option<F>) -> Self {
        Self { sink, send_notes }
    }

    /// Follows the token's text. Notes that still wait are sent, unless it has opened the reasoning.
    pub fn end(self, is_in_reasoning: bool) {
        if let Some(send) = self.send_notes.filter(|_| !is_in_reasoning) {
            send(self.sink);
        }
    }
}

impl<S: Sink, F: FnOnce(&mut S)> Sink for NotesFirst<'_, S, F> {
    fn event(&mut self, event: Event<'_>) {
        match (self.send_notes.take(), event) {
            (
                _,
                Event::Choice(_, ChoiceEvent::Close(Block::Reasoning) | ChoiceEvent::Finish(_)),
            ) => {}
            (Some(send), _) => send(self.sink),
            (None, _) => {}
        }
        self.sink.event(event);
    }
}
