//! What the writers of Messages and Responses share: one choice as blocks that come in turn.
//!
//! Chat may interleave the pieces of several calls, and never says that one is over. The other two
//! APIs want one block at a time. A [`Sequencer`] streams the open block and queues what arrives for
//! others. It moves on when the call's JSON closes, when the source closes the block, or when the
//! choice finishes. So a server that sends its calls in turn waits for nothing.
//!
//! A source closes its last block before it says that the answer was cut short there. So a block that
//! does not show by itself that it is whole stays open until the next block or the finish.

mod call;
mod custom_input;
#[cfg(test)]
mod tests;

pub use crate::model::conversation::{
    ANTHROPIC_FORMAT, GEMINI_FORMAT, OPENAI_FORMAT, Signature, text_of_reasoning,
};
pub use custom_input::CustomInput;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use crate::model::event::{
    Block, CallHead, ChoiceEvent, Finish, Member, Note, Outcome, Place, StopReason,
};
use crate::syntax::json;
use crate::{Error, Limit, Limits};
use call::CallState;

/// What a queued block costs besides its text.
const BLOCK_OVERHEAD: usize = 256;

/// A writer that takes blocks in turn. Each `open` is followed by its `close` before the next.
pub trait BlockWriter {
    /// Opens a block. For a call, `call` has its whole head, in which the id may still be empty.
    fn open(&mut self, block: Block, call: &CallHead<'_>);
    /// Adds text, never empty, to the open block.
    fn text(&mut self, text: &str);
    /// Adds a signature or an encrypted payload to the open block, which is reasoning.
    fn signature(&mut self, signature: &Signature);
    /// Takes any other note as soon as it comes, whatever block is open.
    fn note(&mut self, note: Note<'_>);
    /// Closes the open block. It is not whole if the answer was cut short inside it.
    fn close(&mut self, is_whole: bool);
}

/// How the choice ended, gathered from its finish and from the fields that explain it.
#[derive(Clone, Debug, Default)]
pub struct Ending {
    /// Chat's `finish_reason`. It is empty if the source ended without one.
    pub reason: String,
    /// The source's own word, or nothing.
    pub native_reason: String,
    /// The stop string that matched, if one did.
    pub stop_sequence: Option<String>,
    /// Whether the choice has made any call.
    pub has_calls: bool,
    /// Whether the choice has refused.
    pub has_refusal: bool,
    /// Whether the arguments of a call stop in the middle.
    has_cut_call: bool,
    /// Whether the source has taken a call back, as Anthropic does when another model takes over.
    pub has_withdrawn_call: bool,
}

impl Ending {
    /// What the ending means. An answer with a cut call was cut, whatever its source says.
    pub fn outcome(&self) -> Outcome {
        let of_calls = if self.has_cut_call { Outcome::Cut } else { Outcome::Finished };
        Outcome::of(&self.reason, &self.native_reason).max(of_calls)
    }

    /// Whether the answer was cut short, so that its last block may be unfinished.
    pub fn is_cut_short(&self) -> bool {
        self.outcome() != Outcome::Finished
    }

    /// Fails if the answer has.
    pub fn check(&self) -> Result<(), Error> {
        match self.outcome() {
            Outcome::Failed => Err(Outcome::error(&self.reason, &self.native_reason)),
            Outcome::Finished | Outcome::Cut | Outcome::Filtered => Ok(()),
        }
    }
}

/// A block that waits for its turn. A call's text waits in its `CallState`.
#[derive(Clone, Debug)]
struct Queued {
    block: Block,
    text: String,
    signatures: Vec<Signature>,
    is_closed: bool,
}

/// Puts the blocks of one choice in turn.
#[derive(Clone, Debug)]
pub struct Sequencer {
    open: Option<Block>,
    /// The open block has been signed or is closing, so more text needs a new block.
    has_signature: bool,
    /// The source has closed the open block, and what comes next will show whether it is whole.
    is_closing: bool,
    /// The source speaks the writer's own API, and so tells it how each block ended.
    is_native: bool,
    /// The reasoning that comes next has already been taken from a list of its blocks.
    has_listed_reasoning: bool,
    queue: VecDeque<Queued>,
    calls: BTreeMap<usize, CallState>,
    seen_signatures: BTreeSet<String>,
    ending: Ending,
    /// All the bytes that have been queued or kept, which answer to `response_bytes`.
    retained_bytes: usize,
    limits: Limits,
}

/// The number of a legacy `function_call`, which has none of its own.
const LEGACY_CALL: usize = usize::MAX;

impl Sequencer {
    /// A sequencer with nothing open.
    pub fn new(limits: Limits) -> Self {
        Self {
            open: None,
            has_signature: false,
            is_closing: false,
            is_native: false,
            has_listed_reasoning: false,
            queue: VecDeque::new(),
            calls: BTreeMap::new(),
            seen_signatures: BTreeSet::new(),
            ending: Ending::default(),
            retained_bytes: 0,
            limits,
        }
    }

    /// Whether more text of `block` would go straight to the writer and change nothing here.
    #[inline(always)]
    pub fn is_streaming(&self, block: Block) -> bool {
        let is_plain = !(self.has_signature | self.has_listed_reasoning);
        self.open == Some(block) && is_plain && !matches!(block, Block::Call(_))
    }

    /// How the choice has ended so far.
    pub fn ending(&self) -> &Ending {
        &self.ending
    }

    /// Passes on what `event` makes due. After an error the writer must fail the response.
    #[inline(always)]
    pub fn push(
        &mut self,
        event: ChoiceEvent<'_>,
        writer: &mut impl BlockWriter,
    ) -> Result<(), Error> {
        match event {
            ChoiceEvent::Text(block, text) if self.is_streaming(block) => writer.text(text),
            ChoiceEvent::Flush => {}
            _ => return self.push_other(event, writer),
        }
        Ok(())
    }

    fn push_other(
        &mut self,
        event: ChoiceEvent<'_>,
        writer: &mut impl BlockWriter,
    ) -> Result<(), Error> {
        match event {
            ChoiceEvent::OpenCall(head) => self.add_call_head(&head),
            ChoiceEvent::Text(Block::Call(number), text) => self.add_arguments(number, text),
            ChoiceEvent::Text(Block::Reasoning, _) if self.has_listed_reasoning => {}
            ChoiceEvent::Text(block, text) => self.queue_text(block, text),
            ChoiceEvent::Note(note) => self.add_note(note, writer),
            ChoiceEvent::Close(block) => self.close_block(block, writer),
            ChoiceEvent::Finish(finish) => {
                self.note_finish(&finish);
                self.advance(true, writer);
                self.finish_closing(writer);
            }
            ChoiceEvent::Flush => {}
        }
        self.advance(false, writer);
        self.limits.check(Limit::ResponseBytes, self.retained_bytes)
    }

    fn queue_text(&mut self, block: Block, text: &str) {
        self.ending.has_refusal |= block == Block::Refusal;
        self.retained_bytes += text.len();
        self.last_queued(block, |it| it.signatures.is_empty()).text.push_str(text);
    }

    /// Gives each signature in the list the text that comes with it or just before it.
    fn add_reasoning_blocks(&mut self, list: Member<'_>, writer: &mut impl BlockWriter) {
        json::items(list.value, |item| {
            let text = text_of_reasoning(item);
            if !text.is_empty() {
                self.queue_text(Block::Reasoning, &text);
            }
            if let Some(signature) = Signature::in_item_of(list.key, item) {
                self.add_signature(signature, writer);
            }
        });
        self.has_listed_reasoning = true;
    }

    fn add_call_head(&mut self, head: &CallHead<'_>) {
        self.retained_bytes += head.id.len() + head.name.len();
        self.ending.has_calls = true;
        if !self.calls.contains_key(&head.number) {
            self.retained_bytes += size_of::<CallState>();
            self.last_queued(Block::Call(head.number), |_| false);
        }
        self.calls.entry(head.number).or_default().add_head(head);
    }

    fn add_arguments(&mut self, number: usize, text: &str) {
        if let Some(call) = self.calls.get_mut(&number) {
            call.add_arguments(text, &mut self.retained_bytes);
        }
    }

    /// The last queued block if it is `block` and `can_grow`, or else a new one.
    fn last_queued(&mut self, block: Block, can_grow: impl FnOnce(&Queued) -> bool) -> &mut Queued {
        if !self.queue.back().is_some_and(|it| it.block == block && !it.is_closed && can_grow(it)) {
            self.retained_bytes += BLOCK_OVERHEAD;
            self.queue.push_back(Queued {
                block,
                text: String::new(),
                signatures: Vec::new(),
                is_closed: false,
            });
        }
        let last = self.queue.len() - 1;
        &mut self.queue[last]
    }

    fn add_note(&mut self, note: Note<'_>, writer: &mut impl BlockWriter) {
        let mut signatures = Vec::new();
        match note {
            Note::ReasoningBlocks(list) => self.add_reasoning_blocks(list, writer),
            Note::Signatures(value) => {
                self.has_listed_reasoning = false;
                signatures = Signature::in_message(Member { key: b"reasoning_details", value });
            }
            Note::Field(Place::Message, member) if Signature::is_list(member.key) => {
                self.has_listed_reasoning = false;
                signatures = Signature::in_message(member);
            }
            Note::Field(Place::Message, member) if member.key == b"function_call" => {
                let part = |key| {
                    json::member(member.value, key).and_then(json::as_text).unwrap_or_default()
                };
                self.add_call_head(&CallHead {
                    number: LEGACY_CALL,
                    name: &part("name"),
                    ..CallHead::default()
                });
                self.add_arguments(LEGACY_CALL, &part("arguments"));
            }
            Note::Field(Place::Call(number), member) if member.key == b"extra_content" => {
                let id = self.calls.get(&number).map_or("", |call| call.head(number).id);
                signatures.extend(Signature::in_extra_content(member.value, id));
            }
            Note::Field(Place::Call(number), Member { key: b"incomplete", value: b"true" }) => {
                self.ending.has_withdrawn_call = true;
                self.calls.entry(number).and_modify(|call| call.is_withdrawn = true);
            }
            Note::Field(Place::Message, member) if member.key == b"extra_content" => {
                signatures = Signature::in_message(member);
            }
            Note::Field(Place::Choice, member) => {
                match (member.key, json::as_text(member.value)) {
                    (b"stop_reason" | b"matched_stop", Some(stop)) => {
                        self.ending.stop_sequence = Some(stop.into())
                    }
                    (b"native_finish_reason", Some(reason)) => {
                        self.ending.native_reason = reason.into()
                    }
                    _ => {}
                }
                writer.note(note);
            }
            Note::Native(_) | Note::Logprobs(_) | Note::Citations(_) => {
                self.is_native |= matches!(note, Note::Native(_));
                self.finish_closing(writer);
                writer.note(note);
            }
            _ => writer.note(note),
        }
        signatures.into_iter().for_each(|signature| self.add_signature(signature, writer));
    }

    fn add_signature(&mut self, signature: Signature, writer: &mut impl BlockWriter) {
        // Some servers send the same signature in two forms, or in every chunk.
        let payload = [&*signature.signature, &*signature.data].concat();
        if !self.seen_signatures.insert(payload) {
            return;
        }
        self.retained_bytes += 2 * signature.size();
        if self.open == Some(Block::Reasoning) && !self.has_signature && self.queue.is_empty() {
            self.has_signature = true;
            return writer.signature(&signature);
        }
        self.last_queued(Block::Reasoning, |it| it.signatures.is_empty())
            .signatures
            .push(signature);
    }

    fn close_block(&mut self, block: Block, writer: &mut impl BlockWriter) {
        if let Block::Call(number) = block
            && let Some(call) = self.calls.get_mut(&number)
        {
            call.is_closed = true;
            self.advance(false, writer);
        }
        if block == Block::Reasoning {
            // A source that closes its blocks may give the next one the same signature.
            self.seen_signatures.clear();
        }
        if let Some(queued) = self.queue.back_mut().filter(|it| it.block == block) {
            queued.is_closed = true;
        } else if self.open == Some(block) {
            self.start_closing(writer);
        }
    }

    /// Closes the open block, which the source has closed, as soon as it is known how it ended.
    fn start_closing(&mut self, writer: &mut impl BlockWriter) {
        let is_signed = self.has_signature && !self.is_closing;
        let is_whole = self.open_call().map_or(is_signed, |call| call.is_surely_whole());
        (self.is_closing, self.has_signature) = (true, true);
        if is_whole || self.is_native || !self.ending.reason.is_empty() {
            self.close_open_block(writer);
        }
    }

    /// Closes a block that the source has closed, because something else follows it.
    pub fn finish_closing(&mut self, writer: &mut impl BlockWriter) {
        if self.is_closing {
            self.close_open_block(writer);
        }
    }

    fn note_finish(&mut self, finish: &Finish<'_>) {
        finish.reason.clone_into(&mut self.ending.reason);
        if let Some(native_reason) = finish.native_reason {
            native_reason.clone_into(&mut self.ending.native_reason);
        }
        if let Some(StopReason::Text(stop)) = finish.stop_reason {
            self.ending.stop_sequence = Some(stop.to_string());
        }
    }

    /// Streams the open call, and gives queued blocks their turn while the open one is over. If
    /// `is_forced`, no more is waited for, and only the last block stays open.
    fn advance(&mut self, is_forced: bool, writer: &mut impl BlockWriter) {
        loop {
            if let Some(call) = self.open_call() {
                call.send_what_is_sure(writer);
            }
            let Some(next) = self.queue.front() else { return };
            let next_call = self.call(next.block);
            let open_call = self.open.and_then(|block| self.call(block));
            let is_waiting = open_call.is_some_and(|call| !call.is_over(next_call))
                || next_call.is_some_and(|call| call.head(0).name.is_empty() && !call.is_closed);
            if is_waiting && !is_forced {
                return;
            }
            self.close_open_block(writer);
            if let Some(next) = self.queue.pop_front() {
                self.open_block(next, writer);
            }
        }
    }

    fn call(&self, block: Block) -> Option<&CallState> {
        let Block::Call(number) = block else { return None };
        self.calls.get(&number)
    }

    fn open_call(&mut self) -> Option<&mut CallState> {
        let Some(Block::Call(number)) = self.open else { return None };
        self.calls.get_mut(&number)
    }

    fn open_block(&mut self, next: Queued, writer: &mut impl BlockWriter) {
        let head = match next.block {
            Block::Call(number) => self.calls[&number].head(number),
            _ => CallHead::default(),
        };
        writer.open(next.block, &head);
        (self.open, self.has_signature) = (Some(next.block), !next.signatures.is_empty());
        if !next.text.is_empty() {
            writer.text(&next.text);
        }
        next.signatures.iter().for_each(|signature| writer.signature(signature));
        self.retained_bytes -= next.text.len() + BLOCK_OVERHEAD;
        if let Some(call) = self.open_call() {
            call.has_opened = true;
            call.send_what_is_sure(writer);
        }
        if next.is_closed {
            self.start_closing(writer);
        }
    }

    fn close_open_block(&mut self, writer: &mut impl BlockWriter) {
        // Text that another block follows was not cut, and a call is whole once its JSON is.
        let (is_cut_short, is_last) = (self.ending.is_cut_short(), self.queue.is_empty());
        let mut has_cut_call = false;
        let is_whole = match self.open_call() {
            Some(call) => {
                call.send_the_rest(!is_cut_short, writer);
                has_cut_call = !call.is_withdrawn && call.is_unclosed();
                let is_followed = !is_last && (call.is_closed || call.is_whole());
                let is_over = !is_cut_short || call.is_surely_whole() || is_followed;
                is_over && !has_cut_call && !call.is_withdrawn
            }
            None => !(is_cut_short && is_last),
        };
        self.ending.has_cut_call |= has_cut_call;
        self.is_closing = false;
        if self.open.take().is_some() {
            writer.close(is_whole);
        }
    }

    /// Writes and closes all that is left, because the response is complete. Fails if the answer has
    /// failed, or if a call's arguments went on after its block had to be closed.
    pub fn end(&mut self, writer: &mut impl BlockWriter) -> Result<(), Error> {
        self.ending.check()?;
        self.advance(true, writer);
        self.close_open_block(writer);
        match self.calls.values().find(|call| !call.was_sent_in_full()) {
            None => Ok(()),
            Some(call) => Err(Error::Malformed(format!(
                "the arguments of the call to {:?} changed after they had been sent",
                call.head(0).name
            ))),
        }
    }

    /// Writes what is queued, because the response has failed. The last block is left open, so that
    /// no client takes it for whole.
    pub fn abandon(&mut self, writer: &mut impl BlockWriter) {
        "length".clone_into(&mut self.ending.reason);
        self.advance(true, writer);
    }
}
