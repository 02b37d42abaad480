//! The fast path for an event that only continues the text of the one before, as most events do.
//!
//! Its text goes straight into the writer's frame, and straight into the client's response, so the
//! frame need not be read back. The bytes and the response are those of the general path.

use super::read_back::ReadBack;
use super::rewrite::Rewriter;
use crate::model::event::{Api, Block, ChoiceEvent, ChoiceId, Event, Sink};
use crate::pipeline::aggregate::Aggregator;

/// Whether the fast path can be taken between these APIs. A chat chunk must hold all that its
/// source's event had, so for a chat client nothing may follow the text in that event.
pub(super) fn exists(upstream: Option<Api>, client: Option<Api>) -> bool {
    client.is_some_and(Api::has_blocks)
        || (client == Some(Api::Chat) && upstream.is_some_and(Api::has_blocks))
}

/// The block that the latest events have given text to, if they have done nothing else since.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Run(Option<Block>);

impl Run {
    #[inline(always)]
    pub fn follow(&mut self, event: &Event<'_>) {
        self.0 = match *event {
            Event::Choice(_, ChoiceEvent::Flush) => self.0,
            Event::Choice(
                ChoiceId { position: 0, .. },
                ChoiceEvent::Text(block @ (Block::Content | Block::Reasoning | Block::Call(_)), _),
            ) => Some(block),
            _ => None,
        };
    }

    #[inline(always)]
    pub fn block(self) -> Option<Block> {
        self.0
    }
}

/// Takes the fast path for as long as events allow it, and then the general one.
pub(super) struct FastPath<'a> {
    pub rewriter: &'a mut Rewriter,
    pub client: &'a mut ReadBack,
    pub out: &'a mut Vec<u8>,
    /// The block whose text can take the fast path, until an event has had to take the general one.
    pub block: Option<Block>,
    /// Where in `out` the frames start that `client` has yet to read.
    pub unread: usize,
}

impl FastPath<'_> {
    /// Passes the events at the start of `input` that can take the fast path, and perhaps one more.
    #[inline(always)]
    pub fn pass(&mut self, upstream: &mut Aggregator, input: &mut &[u8]) {
        while self.block.is_some()
            && !input.is_empty()
            && let Some(length) = upstream.replay(input, self)
        {
            *input = &input[length..];
        }
    }

    #[inline(never)]
    fn take_general_path(&mut self, event: Event<'_>) {
        self.block = None;
        self.rewriter.writing_to(self.out).event(event);
    }
}

impl Sink for FastPath<'_> {
    #[inline(always)]
    fn event(&mut self, event: Event<'_>) {
        match event {
            Event::Choice(choice, ChoiceEvent::Text(block, text)) => {
                self.scanned_text(choice, block, text, true)
            }
            Event::Choice(_, ChoiceEvent::Flush) if self.block.is_some() => {}
            _ => self.take_general_path(event),
        }
    }

    #[inline(always)]
    fn scanned_text(&mut self, choice: ChoiceId, block: Block, text: &str, may_need_escapes: bool) {
        if text.is_empty() {
            return;
        }
        if choice.position == 0
            && self.block == Some(block)
            && let Some(frame) =
                self.rewriter.writer().text_frame(choice, block, text, may_need_escapes)
        {
            frame.write(self.out);
            self.client.continue_text(choice, block, text);
            self.unread = self.out.len();
        } else {
            self.take_general_path(Event::Choice(choice, ChoiceEvent::Text(block, text)));
        }
    }

    fn keeps_items(&self) -> bool {
        self.rewriter.keeps_api()
    }
}
