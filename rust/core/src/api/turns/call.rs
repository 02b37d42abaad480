//! One call on its way into a block, where nothing that has been sent can be taken back.
//!
//! Some chat servers open a call with `{}`, or send its arguments again. An aggregator repairs that
//! at the end. Here a fragment that may be such a thing is held until it is clear what it is.

use super::BlockWriter;
use crate::Limits;
use crate::model::event::CallHead;
use crate::model::response::Arguments;
use crate::syntax::json::{self, Nesting};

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
    /// Where the JSON value began among the joined fragments, once it has.
    value_start: Option<usize>,
    /// Where the JSON value closed among the joined fragments, once it has.
    value_end: Option<usize>,
    /// The value is an unsent `{}`, which real arguments may yet replace.
    is_empty_object: bool,
    doubt: Doubt,
    /// The writer has the head, which can no longer change.
    pub has_opened: bool,
    /// The source has said that the call is over, or has sent all of it again.
    pub is_closed: bool,
    /// The source has said that the call must not run.
    pub is_withdrawn: bool,
    /// The rest was sent before it was known that no more fragments would come.
    was_cut_short: bool,
}

/// Whether the joined fragments can be trusted to be the arguments.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Doubt {
    #[default]
    None,
    /// A fragment started with all that came before it, so the server may be sending them again.
    MayBeRepeating,
    /// A fragment was also JSON by itself, and has been compared with the others.
    Unresolved,
}

fn is_json(text: &str) -> bool {
    json::check(text.as_bytes(), &Limits::NONE).is_ok()
}

impl CallState {
    pub fn add_head(&mut self, head: &CallHead<'_>) {
        if !self.has_opened && !head.id.is_empty() {
            // The server's own id, if it comes in time, replaces one that a relay made up.
            self.id.clear();
        }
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

    pub fn add_arguments(&mut self, fragment: &str, retained: &mut usize) {
        let start = self.joined().len();
        self.arguments.append_decoded(fragment, retained);
        let trimmed = fragment.trim_ascii_start();
        if self.is_free_text() || trimmed.is_empty() {
            return;
        }
        if self.is_empty_object && trimmed.starts_with(['{', '[']) {
            (self.sent, self.value_start, self.value_end) = (start..start, None, None);
            self.is_empty_object = false;
        }
        let value_start = *self.value_start.get_or_insert(start + fragment.len() - trimmed.len());
        let (before, value) =
            (self.joined().get(value_start..start), &self.joined()[value_start..]);
        if self.value_end.is_some() || !value.starts_with(['{', '[']) {
            return;
        }
        if self.doubt == Doubt::None
            && before.is_some_and(|it| !it.is_empty() && trimmed.starts_with(it))
        {
            self.doubt = Doubt::MayBeRepeating;
        }
        if self.doubt == Doubt::MayBeRepeating && is_json(fragment) {
            // This looks at all the fragments, so it is done only once.
            self.is_closed |= self.arguments.repaired(false).trim_ascii() == fragment.trim_ascii();
            self.doubt = Doubt::Unresolved;
        }
        self.follow_nesting(value_start, start);
    }

    /// Looks for the end of the value in the fragment at `start`.
    fn follow_nesting(&mut self, value_start: usize, start: usize) {
        let (joined, start) = (self.arguments.joined().settled(), start.max(value_start));
        let Some(last) = joined[start..].bytes().position(|byte| {
            self.nesting.advance(byte);
            self.nesting.is_closed()
        }) else {
            return;
        };
        let value = &joined[value_start..=start + last];
        // Repeated fragments can balance their brackets by chance.
        if self.doubt != Doubt::None && is_json(value) {
            self.doubt = Doubt::None;
        }
        self.value_end = Some(start + last + 1);
        self.is_empty_object =
            self.sent.is_empty() && value.starts_with('{') && json::is_blank(value.as_bytes());
    }

    /// Whether the arguments are closed JSON.
    pub fn is_whole(&self) -> bool {
        match self.doubt {
            Doubt::None => self.value_end.is_some(),
            _ => self.is_closed,
        }
    }

    /// Whether the arguments show that the model finished them. Servers give `{}` to a call that was
    /// cut before its first argument.
    pub fn is_surely_whole(&self) -> bool {
        self.is_whole() && !self.is_empty_object
    }

    /// Whether the arguments stop in the middle of their JSON.
    pub fn is_unclosed(&self) -> bool {
        !self.is_free_text() && !self.is_whole() && self.arguments.is_unclosed()
    }

    /// Whether no more arguments need be waited for, now that `next` is the call in line, if any is.
    pub fn is_over(&self, next: Option<&Self>) -> bool {
        // A server that opens one call with `{}` opens all of them so, and may fill them in later.
        let may_be_opener =
            self.is_empty_object && next.is_some_and(Self::may_open_with_empty_object);
        self.is_closed || (self.is_whole() && !may_be_opener)
    }

    fn may_open_with_empty_object(&self) -> bool {
        self.joined().is_empty() || self.is_empty_object || self.sent.start > 0
    }

    /// Sends the fragments that no later one can prove wrong.
    pub fn send_what_is_sure(&mut self, writer: &mut impl BlockWriter) {
        if self.doubt == Doubt::None && !self.is_empty_object {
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

    /// Sends whatever the arguments have beyond what was sent.
    pub fn send_the_rest(&mut self, is_complete: bool, writer: &mut impl BlockWriter) {
        let meant = self.meant(is_complete);
        let sent = &self.joined()[self.sent.clone()];
        let rest = meant.strip_prefix(sent).or_else(|| meant.strip_prefix(sent.trim_ascii_start()));
        let rest = rest.unwrap_or_default().to_owned();
        if !rest.is_empty() {
            writer.text(&rest);
        }
        (self.repaired_rest, self.was_cut_short) = (rest, !is_complete);
    }

    /// Whether what was sent means the same as the arguments as they now stand.
    pub fn was_sent_in_full(&self) -> bool {
        let sent = [&self.joined()[self.sent.clone()], &self.repaired_rest].concat();
        let meant = self.meant(!self.was_cut_short);
        sent.trim_ascii() == meant.trim_ascii() || Arguments::have_same_members(&sent, &meant)
    }
}
