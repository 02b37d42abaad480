//! The tool calls of a choice.
//!
//! A call's *number* counts calls in the order of their arrival. Its *index* is the key that a chat
//! server gave it, which may be missing, negative or shared, and decides the order of the list.

use std::borrow::Cow;
use std::collections::BTreeMap;

use super::{Arguments, Fields, word};
use crate::model::event::CallHead;
use crate::{Error, Limit, Limits};

const CALL_OVERHEAD: usize = size_of::<Call>() + 160;
/// The first calls, which are mostly all, are quicker to search than to put in maps.
const UNMAPPED_CALLS: usize = 8;

/// One tool call. Empty text stands for what has not come.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Call {
    pub(crate) index: i64,
    /// The id by which the client answers it.
    pub id: String,
    /// Its type, such as `function` or `custom`.
    pub kind: Cow<'static, str>,
    /// The name of the tool.
    pub name: String,
    pub(super) arguments: Arguments,
    /// The call's other members.
    pub extra: Fields,
    /// The other members of its `function`.
    pub function_extra: Fields,
}

/// The calls of one choice.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Calls {
    /// In the order of their numbers.
    calls: Vec<Call>,
    /// This and `by_id` leave out the first [`UNMAPPED_CALLS`].
    latest_at_index: BTreeMap<i64, usize>,
    by_id: BTreeMap<(String, i64), usize>,
    /// The number of the call that the last fragment went to.
    current: usize,
}

impl Calls {
    /// How many calls there are.
    pub fn len(&self) -> usize {
        self.calls.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.calls.is_empty()
    }

    /// The call with this number.
    pub fn get(&self, number: usize) -> &Call {
        &self.calls[number]
    }

    #[inline]
    pub(super) fn get_mut(&mut self, number: usize) -> &mut Call {
        &mut self.calls[number]
    }

    /// The calls by index, then by arrival.
    pub fn listed(&self) -> Vec<&Call> {
        let mut listed: Vec<_> = self.calls.iter().collect();
        listed.sort_by_key(|call| call.index);
        listed
    }

    /// Whether the arguments of any call stop in the middle.
    pub fn has_cut_call(&self) -> bool {
        let is_cut = |call: &Call| call.kind != "custom" && call.arguments.is_unclosed();
        self.calls.iter().any(|call| is_cut(call) && !call.is_withdrawn())
    }

    /// The number of the call whose head was last filled in, if there is any call.
    #[inline]
    pub(crate) fn current(&self) -> Option<usize> {
        (self.current < self.calls.len()).then_some(self.current)
    }

    /// The number of the latest call at this index.
    pub(crate) fn latest_at(&self, index: i64) -> Option<usize> {
        let mapped = self.latest_at_index.get(&index).copied();
        mapped.or_else(|| self.unmapped().rposition(|call| call.index == index))
    }

    /// The number of the call with this id at this index.
    pub(crate) fn find(&self, id: &str, index: i64) -> Option<usize> {
        let mapped = self.by_id.get(&(id.to_owned(), index)).copied();
        let is_it = |call: &Call| call.index == index && call.id == id && !id.is_empty();
        mapped.or_else(|| self.unmapped().rposition(is_it))
    }

    /// The index of a call with this id: the current call's, if that is one.
    pub(crate) fn index_of(&self, id: &str) -> Option<i64> {
        let current = self.calls.get(self.current).filter(|_| !id.is_empty())?;
        if current.id == id {
            return Some(current.index);
        }
        let mapped = self.by_id.range((id.to_owned(), i64::MIN)..).next();
        let mapped = mapped.and_then(|((known, index), _)| (known == id).then_some(*index));
        self.unmapped().filter(|call| call.id == id).map(|call| call.index).chain(mapped).min()
    }

    fn unmapped(&self) -> std::slice::Iter<'_, Call> {
        self.calls[..self.calls.len().min(UNMAPPED_CALLS)].iter()
    }

    /// Notes that a fragment has gone to the call with this number.
    #[inline]
    pub(crate) fn set_current(&mut self, number: usize) {
        self.current = number;
    }

    pub(super) fn open(
        &mut self,
        index: i64,
        limits: &Limits,
        retained: &mut usize,
    ) -> Result<usize, Error> {
        let number = self.calls.len();
        limits.check(Limit::ToolCalls, number + 1)?;
        if number >= UNMAPPED_CALLS {
            self.latest_at_index.insert(index, number);
        }
        // Room for the default four would be past the sizes that an allocator keeps at hand.
        self.calls.reserve_exact(if number == 0 { 2 } else { 0 });
        self.calls.push(Call { index, ..Call::default() });
        *retained += CALL_OVERHEAD;
        Ok(number)
    }

    /// Keeps the parts of `given` that the call still lacks, and returns only those.
    pub(super) fn fill_head<'h>(
        &mut self,
        given: CallHead<'h>,
        retained: &mut usize,
    ) -> CallHead<'h> {
        self.current = given.number;
        let call = &mut self.calls[given.number];
        let mut fill = |known: &mut String, value: &'h str| {
            let new = if known.is_empty() { value } else { "" };
            known.push_str(new);
            *retained += 2 * new.len();
            new
        };
        let (id, name) = (fill(&mut call.id, given.id), fill(&mut call.name, given.name));
        let kind = if call.kind.is_empty() { given.kind } else { "" };
        if !kind.is_empty() {
            call.kind = word(kind);
            *retained += 2 * kind.len();
        }
        if !id.is_empty() && given.number >= UNMAPPED_CALLS {
            self.by_id.insert((id.to_owned(), call.index), given.number);
        }
        CallHead { id, name, kind, ..given }
    }
}

impl Call {
    /// See [`Arguments::repaired`]. A custom call's input is free text, and is never repaired.
    pub fn arguments(&self, complete: bool) -> Cow<'_, str> {
        match &*self.kind {
            "custom" => self.arguments.joined().whole(),
            _ => self.arguments.repaired(complete),
        }
    }

    /// Whether the server has marked the call as `incomplete`, which means that it must not run.
    pub fn is_withdrawn(&self) -> bool {
        self.extra.raw("incomplete") == Some(b"true")
    }

    /// The call's type, which is `function` if the server gave none.
    pub fn kind_or_default(&self) -> &str {
        if self.kind.is_empty() { "function" } else { &self.kind }
    }
}
