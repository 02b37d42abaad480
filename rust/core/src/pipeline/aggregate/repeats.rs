//! Keeps from `deltas()` the arguments that a server sends twice.
//!
//! The response is repaired when it is read, but a delta cannot be taken back. So from a fragment that
//! may start the arguments again, a call's fragments are held until its choice ends.

use std::collections::BTreeMap;

use crate::model::event::{Delta, Deltas, Outcome};
use crate::model::response::Arguments;
use crate::syntax::json::{self, Nesting};

/// The calls of a chat stream whose deltas are being reported.
#[derive(Debug, Default)]
pub struct Repeats {
    /// By the index of the choice and the number of the call. Custom calls have free text, and no state.
    calls: BTreeMap<(i64, usize), Call>,
}

#[derive(Debug, Default)]
struct Call {
    arguments: Arguments,
    /// The nesting after the first `scanned` bytes, which is followed only when it is asked for.
    nesting: Nesting,
    scanned: usize,
    doubt: Option<Doubt>,
}

#[derive(Debug)]
struct Doubt {
    /// The arguments that have been reported.
    reported: String,
    /// Where the fragments that are held start.
    held_from: usize,
    /// A finish has settled the call once, and only the end will do so again.
    has_finished: bool,
}

impl Repeats {
    /// Takes what may be a repeat out of the new `deltas`, and gives a finish what was none.
    #[inline]
    pub fn filter(&mut self, deltas: &mut Deltas) {
        if !self.calls.is_empty() || deltas.as_slice().iter().any(|it| !it.calls.is_empty()) {
            deltas.edit(|delta| self.filter_one(delta));
        }
    }

    #[inline(never)]
    fn filter_one(&mut self, delta: &mut Delta) {
        delta.calls.retain_mut(|new| {
            let key = (delta.index, new.number);
            if !matches!(&*new.kind, "" | "custom") {
                self.calls.entry(key).or_default();
            }
            if self.calls.get_mut(&key).is_some_and(|call| call.holds(&new.arguments)) {
                new.arguments.clear();
                return new.id.len() + new.kind.len() + new.name.len() > 0;
            }
            true
        });
        let Some(reason) = &delta.finish_reason else { return };
        let is_complete = Outcome::of_word(reason) == Some(Outcome::Finished);
        let calls = self.calls.range_mut((delta.index, 0)..=(delta.index, usize::MAX));
        for (&(_, number), call) in calls {
            let has_finished = |doubt: &mut Doubt| std::mem::replace(&mut doubt.has_finished, true);
            if call.doubt.as_mut().map(has_finished) == Some(false) {
                call.settle(is_complete, number, delta);
            }
        }
    }

    /// Adds deltas for all that is still held, because no more will come.
    pub fn end(&mut self, is_complete: bool, deltas: &mut Deltas) {
        for ((index, number), mut call) in std::mem::take(&mut self.calls) {
            let mut delta = Delta { index, ..Delta::default() };
            call.settle(is_complete, number, &mut delta);
            deltas.push(delta);
        }
    }
}

impl Call {
    /// Takes a fragment, and says whether it must be held.
    fn holds(&mut self, fragment: &str) -> bool {
        let opening = fragment.trim_ascii();
        if self.doubt.is_none() && opening.starts_with(['{', '[']) && self.may_repeat(opening) {
            let reported = self.arguments.joined().settled().to_owned();
            self.doubt = Some(Doubt { held_from: reported.len(), reported, has_finished: false });
        }
        self.arguments.append_decoded(fragment, &mut 0);
        self.doubt.is_some()
    }

    fn may_repeat(&mut self, opening: &str) -> bool {
        let before = self.arguments.joined().settled();
        before[self.scanned..].bytes().for_each(|byte| self.nesting.advance(byte));
        self.scanned = before.len();
        match before.trim_ascii_start() {
            // Some servers open every call with `{}`.
            "" => opening.ends_with('}') && json::is_blank(opening.as_bytes()),
            before => self.nesting.is_closed() || opening.starts_with(before.trim_ascii_end()),
        }
    }

    /// Adds to `delta` whatever the arguments have beyond what was reported.
    fn settle(&mut self, is_complete: bool, number: usize, delta: &mut Delta) {
        let Some(Doubt { reported, held_from, .. }) = &mut self.doubt else { return };
        let (meant, joined) =
            (self.arguments.repaired(is_complete), self.arguments.joined().settled());
        let rest =
            match meant.strip_prefix(&**reported).or(meant.strip_prefix(reported.trim_ascii())) {
                Some(rest) => rest,
                None if Arguments::have_same_members(reported, &meant) => "",
                // The server has changed its mind. Joined, the two are no JSON, so no one runs the first.
                None => &joined[*held_from..],
            };
        if !rest.is_empty() {
            delta.call(number).arguments.push_str(rest);
        }
        reported.push_str(rest);
        *held_from = joined.len();
    }
}
