//! One call from its head to its end, and the count of a choice's calls.
//!
//! A call emits nothing until its name is known. Until then all its text is kept, markers included,
//! and goes out as content if it turns out not to be a call. Once sent, it is never taken back.

use super::body::{BodyReader, Bounds, Draft, Flow};
use super::emitter::Emitter;
use super::input::{Decided, End, Input};
use super::table::{Shape, ToolFormat};
use crate::model::event::Block;
use crate::tokens::classes::ByteSet;

/// The calls of one choice so far.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Tally {
    /// How many have been parsed, including those that the request does not want.
    pub parsed: usize,
    /// How many of those have whole arguments.
    pub whole: usize,
    /// One that has been sent does not.
    pub has_cut_call: bool,
    /// Above the number of every call that has been opened, be it parsed here or by the engine.
    pub next_number: usize,
}

#[derive(Clone, Debug)]
enum Status {
    /// It may yet be content. This is all its text so far.
    Unsent(String),
    Sent(usize),
    /// It is a call, but the request allows only the first.
    Dropped,
    /// It is a call to a tool that the request excludes, so its text goes out as content.
    Refused,
}

/// How a step has left a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Outcome {
    Going,
    Over,
    /// It was not a call, and its text has gone out as content.
    NotACall,
    /// It is over, and has gone out as content because the request excludes its tool.
    Refused,
}

/// How much the markers before a call say that it is one.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Doubts {
    /// A call object with only a name is not a call.
    pub needs_arguments: bool,
    /// Nor is anything that names no tool of the request.
    pub needs_offered_tool: bool,
}

#[derive(Clone, Debug)]
pub(super) struct Call {
    reader: BodyReader,
    draft: Draft,
    status: Status,
    needs_offered_tool: bool,
}

impl Call {
    /// Starts the call whose markers and head were `text`, and gave it what `draft` has.
    pub fn new(
        format: &ToolFormat,
        shape: &Shape,
        Doubts { needs_arguments, needs_offered_tool }: Doubts,
        mut draft: Draft,
        text: String,
    ) -> Self {
        let reader =
            BodyReader::new(shape.body, Bounds::new(format, shape), needs_arguments, &mut draft);
        Self { reader, draft, status: Status::Unsent(text), needs_offered_tool }
    }

    /// The call's block, and the bytes without which text goes there as it is.
    #[inline]
    pub fn passage(&self) -> Option<(Block, ByteSet)> {
        let Status::Sent(number) = self.status else { return None };
        Some((Block::Call(number), self.reader.special_bytes()?))
    }

    /// Reads as much of the input as belongs to the call.
    #[inline]
    pub fn read(
        &mut self,
        input: &mut Input<'_>,
        tally: &mut Tally,
        out: &mut Emitter<'_>,
    ) -> Decided<Outcome> {
        let mut outcome = Ok(Outcome::Going);
        while matches!(outcome, Ok(Outcome::Going)) && !input.is_empty() {
            outcome = self.step(input, tally, out);
        }
        self.send_arguments(out);
        outcome
    }

    #[inline]
    fn step(
        &mut self,
        input: &mut Input<'_>,
        tally: &mut Tally,
        out: &mut Emitter<'_>,
    ) -> Decided<Outcome> {
        let (start, max_held) = (*input, out.parsers.max_held);
        let flow = self.reader.step(input, &out.parsers.functions, &mut self.draft)?;
        if let Status::Refused = self.status {
            out.content(start.before(*input));
        } else if let Status::Unsent(text) = &mut self.status {
            text.push_str(start.before(*input));
            let is_hopeless = flow == Flow::Over || text.len() > max_held;
            if !self.send_head_if_named(tally, out) && (is_hopeless || !self.draft.name.is_empty())
            {
                return Ok(self.end(false, tally, out));
            }
        }
        if !self.draft.stray.is_empty() {
            self.send_arguments(out);
            let stray = std::mem::take(&mut self.draft.stray);
            out.content(if matches!(self.status, Status::Refused) { "" } else { &stray });
        }
        if flow == Flow::Over {
            return Ok(self.end(true, tally, out));
        }
        if self.reader.held_bytes() > max_held {
            self.reader.release(&mut self.draft.arguments);
            if self.reader.held_bytes() > max_held {
                return Ok(self.finish(End::Cut, tally, out));
            }
        }
        Ok(Outcome::Going)
    }

    /// Opens the call if it has a name and the request allows it. Says whether it is known to be one.
    pub fn send_head_if_named(&mut self, tally: &mut Tally, out: &mut Emitter<'_>) -> bool {
        let (parsers, Draft { name, id, .. }) = (out.parsers, &self.draft);
        self.status = match tally.next_number {
            _ if name.is_empty() => return false,
            _ if self.needs_offered_tool && !parsers.functions.may_have(name) => return false,
            _ if !parsers.allows(name) => {
                if let Status::Unsent(text) = std::mem::replace(&mut self.status, Status::Refused) {
                    out.content(&text);
                }
                return true;
            }
            _ if parsers.allows_one_call && tally.parsed > 0 => Status::Dropped,
            number if number < parsers.max_calls => {
                let id = parsers.tools.ids.id(
                    id,
                    name,
                    parsers.earlier_calls.saturating_add(tally.parsed),
                );
                out.open_call(number, &id, name);
                tally.next_number += 1;
                Status::Sent(number)
            }
            _ => return false,
        };
        tally.parsed += 1;
        true
    }

    #[inline]
    fn send_arguments(&mut self, out: &mut Emitter<'_>) {
        match self.status {
            Status::Unsent(_) => return,
            Status::Sent(number) => out.text(Block::Call(number), &self.draft.arguments),
            Status::Dropped | Status::Refused => {}
        }
        self.draft.arguments.clear();
        self.draft.arguments.shrink_to(256);
    }

    /// The text has ended within the call.
    pub fn finish(&mut self, end: End, tally: &mut Tally, out: &mut Emitter<'_>) -> Outcome {
        let is_whole = self.reader.finish(end, &mut self.draft);
        self.end(is_whole, tally, out)
    }

    pub fn end(&mut self, is_whole: bool, tally: &mut Tally, out: &mut Emitter<'_>) -> Outcome {
        self.send_arguments(out);
        match &self.status {
            Status::Unsent(text) => {
                out.content(text);
                return Outcome::NotACall;
            }
            Status::Sent(number) => {
                tally.has_cut_call |= !is_whole;
                out.close(Block::Call(*number));
            }
            Status::Dropped => {}
            Status::Refused => return Outcome::Refused,
        }
        tally.whole += usize::from(is_whole);
        Outcome::Over
    }
}
