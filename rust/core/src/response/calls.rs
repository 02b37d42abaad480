//! Joining tool-call fragments into calls.

use std::borrow::Cow;
use std::collections::BTreeMap;

use super::{Arguments, Fields, rules};
use crate::chunk::{CallChunk, CallDelta};
use crate::syntax::json::Str;
use crate::{Error, Limit, Limits};

const CALL_OVERHEAD: usize = size_of::<Call>() + 160;

/// Empty strings stand for what has not come.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Call {
    index: i64,
    pub id: String,
    pub kind: String,
    pub name: String,
    arguments: Arguments,
    pub extra: Fields,
    pub function_extra: Fields,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Calls {
    /// In order of arrival.
    calls: Vec<Call>,
    latest_at_index: BTreeMap<i64, usize>,
    by_id: BTreeMap<(String, i64), usize>,
    /// The call that the last fragment went to.
    current: usize,
}

impl Calls {
    /// The calls by index, then by arrival.
    pub fn listed(&self) -> Vec<&Call> {
        let mut listed: Vec<_> = self.calls.iter().collect();
        listed.sort_by_key(|call| call.index);
        listed
    }

    /// Merges a fragment. A `whole` one is a call of its own whatever its index and id.
    pub(crate) fn merge(
        &mut self,
        fragment: &CallChunk<'_>,
        whole: bool,
        limits: &Limits,
        kept: &mut usize,
        news: Option<&mut Vec<CallDelta>>,
    ) -> Result<(), Error> {
        let (id, name) = (fragment.id.decode(), fragment.name.decode());
        let current = || self.calls.get(self.current).map(|call| call.index);
        let index = fragment.index.or_else(|| self.index_of(&id)).or_else(current).unwrap_or(0);
        let continued = if whole { None } else { self.continued(index, &id, &name) };
        if continued.is_none() {
            if !whole && is_placeholder(fragment) {
                return Ok(());
            }
            limits.check(Limit::ToolCalls, self.calls.len() + 1)?;
            self.latest_at_index.insert(index, self.calls.len());
            self.calls.push(Call { index, ..Call::default() });
            *kept += CALL_OVERHEAD;
        }
        self.current = continued.unwrap_or(self.calls.len() - 1);

        let call = &mut self.calls[self.current];
        let mut fill = |slot: &mut String, value: &str| {
            let fills = slot.is_empty() && !value.is_empty();
            if fills {
                value.clone_into(slot);
                *kept += 2 * value.len();
            }
            fills
        };
        let filled = [
            fill(&mut call.id, &id),
            fill(&mut call.name, &name),
            fill(&mut call.kind, &fragment.kind.decode()),
        ];
        if filled[0] {
            self.by_id.insert((id.into_owned(), index), self.current);
        }
        call.extra.merge_all(&fragment.extras, rules::plain, kept);
        call.function_extra.merge_all(&fragment.function_extras, rules::plain, kept);
        let before = call.arguments.joined().settled().len();
        call.arguments.append(fragment.arguments.unwrap_or_default(), kept);
        if !fragment.parsed_arguments.is_empty() {
            call.arguments.append_value(fragment.parsed_arguments, kept);
        }
        let arguments = &call.arguments.joined().settled()[before..];

        let opened = continued.is_none();
        if let Some(news) = news
            && (opened || filled[0] || filled[1] || !arguments.is_empty())
        {
            news.push(CallDelta {
                index: self.current,
                id: filled[0].then(|| call.id.clone()),
                kind: opened.then(|| call.kind_or_default().to_owned()),
                name: filled[1].then(|| call.name.clone()),
                arguments: arguments.to_owned(),
            });
        }
        Ok(())
    }

    /// The index of a call with this id: the current call's, if it is one.
    fn index_of(&self, id: &str) -> Option<i64> {
        let current = self.calls.get(self.current).filter(|_| !id.is_empty())?;
        if current.id == id {
            return Some(current.index);
        }
        let ((known, index), _) = self.by_id.range((id.to_owned(), i64::MIN)..).next()?;
        (known == id).then_some(*index)
    }

    /// Takes from a message's calls those that have already come: by id, or else by position.
    pub(crate) fn drop_known(&self, calls: &mut Vec<CallChunk<'_>>) {
        let mut positions = 0..self.calls.len();
        calls.retain(|call| match (positions.next(), call.id.decode()) {
            (position, id) if id.is_empty() => position.is_none(),
            (_, id) => self.index_of(&id).is_none(),
        });
    }

    /// The call that a fragment continues, if it does not open one.
    fn continued(&self, index: i64, id: &str, name: &str) -> Option<usize> {
        let latest = *self.latest_at_index.get(&index)?;
        let call = &self.calls[latest];
        if id.is_empty() || id == call.id {
            return Some(latest);
        }
        let late_id = call.id.is_empty() && (call.name.is_empty() || call.name == name);
        let known = self.by_id.get(&(id.to_owned(), index)).copied();
        known.or((name.is_empty() || late_id).then_some(latest))
    }

    /// Adds to the call that the last fragment went to.
    #[inline]
    pub(crate) fn continue_current(
        &mut self,
        arguments: Str<'_>,
        kept: &mut usize,
        news: Option<&mut Vec<CallDelta>>,
    ) {
        let gained = self.calls[self.current].arguments.append(arguments, kept);
        if let Some(news) = news
            && !gained.is_empty()
        {
            let arguments = gained.to_owned();
            news.push(CallDelta { index: self.current, arguments, ..CallDelta::default() });
        }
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

    pub fn kind_or_default(&self) -> &str {
        if self.kind.is_empty() { "function" } else { &self.kind }
    }
}

/// Whether a fragment says nothing, as when a server fills its schema with empty values.
pub(crate) fn is_placeholder(fragment: &CallChunk<'_>) -> bool {
    fragment.id.is_empty()
        && fragment.name.is_empty()
        && fragment.arguments.is_none_or(Str::is_empty)
        && fragment.parsed_arguments.is_empty()
        && fragment.extras.is_empty()
}
