//! One call on its way into a block, where nothing that has been sent can be taken back.
//!
//! Some chat servers open a call with `{}`, or send its arguments again. An aggregator repairs that
//! at the end. Here a fragment that may be such a thing is held until it is clear what it is.

use super::BlockWriter;
use crate::Limits;
use crate::event::CallHead;
use crate::response::Arguments;
use crate::syntax::json::{self, Nesting, write::compact_text};

#[derive(Clone, Debug, Default)]
pub(super) struct CallState {
    id: String,
    kind: String,
    name: String,
    arguments: Arguments,
    /// The part of the joined fragments that has been sent. It starts after any `{}` that opened it.
    sent: std::ops::Range<usize>,
    /// What was sent in place of further fragments, after they had to be repaired.
    repaired_rest: String,
    nesting: Nesting,
    /// Where the JSON value closed among the joined fragments, once it has.
    value_end: Option<usize>,
    /// A fragment started with all that came before it, so the server may be sending them again.
    may_be_repeating: bool,
    /// The source has said that the call is over.
    pub is_closed: bool,
}

impl CallState {
    pub fn add_head(&mut self, head: &CallHead<'_>) {
        for (known, given) in
            [(&mut self.id, head.id), (&mut self.kind, head.kind), (&mut self.name, head.name)]
        {
            if known.is_empty() {
                known.push_str(given);
            }
        }
    }

    pub fn head(&self, number: usize) -> CallHead<'_> {
        let kind = if self.kind.is_empty() { "function" } else { &self.kind };
        CallHead { number, index: None, id: &self.id, kind, name: &self.name }
    }

    fn is_free_text(&self) -> bool {
        self.kind == "custom"
    }

    fn joined(&self) -> &str {
        self.arguments.joined().settled()
    }

    /// Whether all that is unsent is an empty object, which real arguments may yet replace.
    fn is_only_empty_object(&self) -> bool {
        let value = self.value_end.map(|end| self.joined()[self.sent.start..end].trim_ascii());
        self.sent.is_empty()
            && value.is_some_and(|it| it.starts_with('{') && json::is_blank(it.as_bytes()))
    }

    pub fn add_arguments(&mut self, fragment: &str, retained: &mut usize) {
        let start = self.joined().len();
        if !self.is_free_text() {
            if self.is_only_empty_object() && !fragment.trim_ascii().is_empty() {
                (self.sent, self.value_end) = (start..start, None);
            }
            let so_far = &self.joined()[self.sent.start..];
            self.may_be_repeating |= so_far.starts_with('{') && fragment.starts_with(so_far);
            self.follow_nesting(fragment, start);
        }
        self.arguments.append_decoded(fragment, retained);
    }

    fn follow_nesting(&mut self, fragment: &str, start: usize) {
        for (offset, byte) in fragment.bytes().enumerate() {
            if self.value_end.is_some() {
                return;
            }
            self.nesting.advance(byte);
            if matches!(byte, b'}' | b']') && self.nesting.is_closed() {
                self.value_end = Some(start + offset + 1);
            }
        }
    }

    /// Whether no more arguments need be waited for.
    pub fn is_over(&self) -> bool {
        self.is_closed || self.value_end.is_some()
    }

    /// Sends the fragments that no later one can prove wrong.
    pub fn send_what_is_sure(&mut self, writer: &mut impl BlockWriter) {
        let is_doubtful = self.may_be_repeating && self.value_end.is_none();
        if !is_doubtful && !self.is_only_empty_object() {
            self.send_up_to(self.value_end.unwrap_or(self.joined().len()), writer);
        }
    }

    fn send_up_to(&mut self, end: usize, writer: &mut impl BlockWriter) {
        if end > self.sent.end {
            writer.text(&self.joined()[self.sent.end..end]);
            self.sent.end = end;
        }
    }

    fn meant(&self, is_complete: bool) -> std::borrow::Cow<'_, str> {
        if self.is_free_text() {
            self.joined().into()
        } else {
            self.arguments.repaired(is_complete)
        }
    }

    /// Sends whatever the arguments have beyond what was sent, and says whether they are closed JSON.
    pub fn send_the_rest(&mut self, is_complete: bool, writer: &mut impl BlockWriter) -> bool {
        let meant = self.meant(is_complete);
        let rest =
            meant.strip_prefix(&self.joined()[self.sent.clone()]).unwrap_or_default().to_owned();
        if !rest.is_empty() {
            writer.text(&rest);
        }
        self.repaired_rest = rest;
        self.value_end.is_some()
    }

    /// Whether what was sent means the same as the arguments as they now stand.
    pub fn was_sent_in_full(&self, is_complete: bool) -> bool {
        let sent = [&self.joined()[self.sent.clone()], &self.repaired_rest].concat();
        let meant = self.meant(is_complete);
        let compact =
            |text: &str| json::check(text.as_bytes(), &Limits::NONE).map(compact_text).ok();
        sent.trim_ascii() == meant.trim_ascii()
            || compact(&sent).is_some_and(|it| Some(it) == compact(&meant))
    }
}
