//! A choice's events gathered into one flat delta, as `deltas()` reports and chat chunks hold them.

use super::{Block, CallHead, ChoiceEvent, Event, Sink};

/// What is new in one choice. Empty text stands for nothing new.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Delta {
    /// The choice's index on the wire.
    pub index: i64,
    /// New text of the answer.
    pub content: String,
    /// New reasoning.
    pub reasoning: String,
    /// New text of a refusal.
    pub refusal: String,
    /// One item for each call that has something new, in the order of their numbers.
    pub calls: Vec<CallDelta>,
    /// Chat's word for why the choice ended, if it has just ended.
    pub finish_reason: Option<String>,
}

/// What is new in one call. Empty text stands for nothing new.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CallDelta {
    /// The call's number.
    pub number: usize,
    /// Its id.
    pub id: String,
    /// Its type, which is given when the call opens.
    pub kind: String,
    /// The name of the tool.
    pub name: String,
    /// The next piece of its arguments.
    pub arguments: String,
}

impl Delta {
    /// Adds an event's text, call or finish reason. Other events change nothing.
    #[inline(always)]
    pub fn add(&mut self, event: &ChoiceEvent<'_>) {
        match *event {
            ChoiceEvent::Text(Block::Content, text) => self.content.push_str(text),
            ChoiceEvent::Text(Block::Reasoning, text) => self.reasoning.push_str(text),
            ChoiceEvent::Text(Block::Refusal, text) => self.refusal.push_str(text),
            ChoiceEvent::Text(Block::Call(number), text) => {
                self.call(number).arguments.push_str(text);
            }
            ChoiceEvent::OpenCall(head) => self.open_call(&head),
            ChoiceEvent::Finish(finish) => self.finish_reason = Some(finish.reason.to_owned()),
            ChoiceEvent::Note(_) | ChoiceEvent::Close(_) | ChoiceEvent::Flush => {}
        }
    }

    fn open_call(&mut self, head: &CallHead<'_>) {
        let call = self.call(head.number);
        call.id.push_str(head.id);
        call.kind.push_str(head.kind);
        call.name.push_str(head.name);
    }

    /// The item of the call with this number. Clients expect one item for each call in a delta.
    pub fn call(&mut self, number: usize) -> &mut CallDelta {
        let position = self.calls.partition_point(|call| call.number < number);
        if self.calls.get(position).is_none_or(|call| call.number != number) {
            self.calls.insert(position, CallDelta { number, ..CallDelta::default() });
        }
        &mut self.calls[position]
    }

    /// The one text that is new, if nothing else is.
    #[inline]
    pub fn lone_text(&self) -> Option<(Block, &str)> {
        let is_plain = self.refusal.is_empty() && self.finish_reason.is_none();
        match (&*self.content, &*self.reasoning, &*self.calls) {
            (text, "", []) => Some((Block::Content, text)),
            ("", text, []) => Some((Block::Reasoning, text)),
            ("", "", [call]) if call.id.len() + call.kind.len() + call.name.len() == 0 => {
                Some((Block::Call(call.number), &*call.arguments))
            }
            _ => None,
        }
        .filter(|(_, text)| is_plain && !text.is_empty())
    }

    /// Empties the delta, keeping a little room for the next.
    #[inline(always)]
    pub fn clear(&mut self) {
        for text in [&mut self.content, &mut self.reasoning, &mut self.refusal] {
            text.clear();
            if text.capacity() > 64 {
                *text = String::new();
            }
        }
        crate::recycle(&mut self.calls, 4);
        self.finish_reason = None;
    }

    /// Whether nothing is new.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.content.is_empty()
            && self.reasoning.is_empty()
            && self.refusal.is_empty()
            && self.calls.is_empty()
            && self.finish_reason.is_none()
    }
}

/// The sink behind `deltas()`. It makes a delta of a choice's events up to each flush, and relies on
/// a reader flushing one choice before it turns to another.
#[derive(Debug, Default)]
pub struct Deltas {
    /// The complete deltas, and then at most one that is being gathered or waits to be reused.
    deltas: Vec<Delta>,
    complete: usize,
}

impl Deltas {
    /// The deltas since the last [`clear`](Self::clear).
    #[inline]
    pub fn as_slice(&self) -> &[Delta] {
        &self.deltas[..self.complete]
    }

    /// Lets `change` edit each delta, and drops those that it leaves empty.
    pub fn edit(&mut self, change: impl FnMut(&mut Delta)) {
        self.deltas.truncate(self.complete);
        self.deltas.iter_mut().for_each(change);
        self.deltas.retain(|delta| !delta.is_empty());
        self.complete = self.deltas.len();
    }

    /// Adds a whole delta, unless it is empty.
    pub fn push(&mut self, delta: Delta) {
        if !delta.is_empty() {
            self.deltas.insert(self.complete, delta);
            self.complete += 1;
        }
    }

    /// Forgets the deltas. One keeps its memory, since most reads bring one event.
    #[inline]
    pub fn clear(&mut self) {
        if self.deltas.len() > 1 {
            self.deltas.truncate(1);
            self.deltas.shrink_to(4);
        }
        if let Some(delta) = self.deltas.first_mut() {
            delta.clear();
        }
        self.complete = 0;
    }
}

impl Sink for Deltas {
    #[inline(always)]
    fn event(&mut self, event: Event<'_>) {
        let Event::Choice(choice, event) = event else { return };
        if self.deltas.len() == self.complete {
            self.deltas.push(Delta::default());
        }
        let delta = &mut self.deltas[self.complete];
        delta.add(&event);
        if matches!(event, ChoiceEvent::Flush) && !delta.is_empty() {
            delta.index = choice.index;
            self.complete += 1;
        }
    }
}
