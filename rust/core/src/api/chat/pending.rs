//! What waits to be written for one choice, and its spelling as an item of `choices`.

use std::collections::{BTreeMap, BTreeSet};

use indexmap::IndexMap;

use crate::api::Style;
use crate::model::event::{
    Api, Block, CallDelta, CallHead, ChoiceEvent, Delta, Finish, Member, Note, Place, ReasoningKey,
};
use crate::syntax::json::{quoted, write::Json};
use crate::tokens::logprobs::PendingEntries;
use crate::tokens::vocabulary::TokenId;

/// The key of the prompt's ids, which are written before an answer's own ids and usage.
pub(super) const PROMPT_IDS: &[u8] = b"prompt_token_ids";

/// Members that wait for their object, in the order in which they came.
#[derive(Clone, Debug, Default)]
pub(super) struct Members(Option<Box<ValuesByKey>>);

type ValuesByKey = IndexMap<Box<[u8]>, Vec<u8>>;

impl Members {
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    pub fn contains(&self, key: &[u8]) -> bool {
        self.0.as_ref().is_some_and(|members| members.contains_key(key))
    }

    pub fn insert(&mut self, member: Member<'_>) {
        let mut value = Vec::with_capacity(member.value.len());
        value.one_line(member.value);
        self.0.get_or_insert_default().insert(member.key.into(), value);
    }

    /// Writes one member into an open object, if it is there, and forgets it.
    #[inline]
    pub fn drain_one_into(&mut self, key: &[u8], out: &mut Vec<u8>) {
        if let Some(value) = self.0.as_mut().and_then(|members| members.shift_remove(key)) {
            out.key(key).raw(value);
            self.0.take_if(|members| members.is_empty());
        }
    }

    /// Writes the members into an open object, and forgets them.
    #[inline]
    pub fn drain_into(&mut self, out: &mut Vec<u8>) {
        if let Some(members) = self.0.take() {
            members.iter().for_each(|(key, value)| _ = out.key(key).raw(value));
        }
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct PendingChoice {
    pub delta: Delta,
    has_sent: bool,
    /// Whether `details` holds something that has not been sent.
    has_notes: bool,
    tokens: Option<Box<TokenNotes>>,
    details: Option<Box<Details>>,
}

/// An engine's notes on its tokens. A stream that has them often needs none of the [`Details`].
#[derive(Clone, Debug, Default)]
struct TokenNotes {
    entries: PendingEntries,
    ids: Vec<TokenId>,
}

impl TokenNotes {
    #[inline]
    fn write_ids(&mut self, out: &mut Vec<u8>) {
        if !self.ids.is_empty() {
            write_token_ids(&self.ids, out);
            crate::recycle(&mut self.ids, 8);
        }
    }
}

/// Writes vLLM's `token_ids` into an open choice.
#[inline(always)]
pub(super) fn write_token_ids(ids: &[TokenId], out: &mut Vec<u8>) {
    out.raw(",\"token_ids\":").integers(ids.iter().copied());
}

/// What a stream of plain text never needs, kept out of line so that its state stays small.
#[derive(Clone, Debug, Default)]
struct Details {
    role: String,
    reasoning_key: Option<ReasoningKey>,
    /// An upstream's `logprobs` object.
    logprobs: Vec<u8>,
    /// The members that follow `finish_reason`.
    finish: Members,
    fields: BTreeMap<Place, Members>,
    calls: BTreeMap<usize, WireCall>,
    used_indexes: BTreeSet<usize>,
}

/// How a call is spelled in every chunk that continues it.
#[derive(Clone, Copy, Debug)]
pub(super) struct WireCall {
    pub index: usize,
    is_custom: bool,
}

impl WireCall {
    /// The keys of the call's inner object and of its text.
    pub fn keys(self) -> [&'static str; 2] {
        if self.is_custom { ["custom", "input"] } else { ["function", "arguments"] }
    }
}

impl PendingChoice {
    pub fn is_empty(&self) -> bool {
        self.delta.is_empty() && !self.has_notes
    }

    /// The one text that waits, if a lead and a tail are all that its chunk needs besides.
    #[inline(always)]
    pub fn lone_text(&self, style: &Style) -> Option<(Block, &str)> {
        let text = self.delta.lone_text().filter(|_| self.has_sent && !self.has_notes)?;
        self.has_one_key_for(text.0, style).then_some(text)
    }

    /// Whether a chunk holds the text of `block` exactly once.
    #[inline(always)]
    pub fn has_one_key_for(&self, block: Block, style: &Style) -> bool {
        match block {
            Block::Content => true,
            _ if style.api == Api::Completions => false,
            Block::Reasoning => self.reasoning_key(style) != ReasoningKey::Both,
            Block::Refusal | Block::Call(_) => true,
        }
    }

    pub fn reasoning_key(&self, style: &Style) -> ReasoningKey {
        let noted = self.details.as_ref().and_then(|details| details.reasoning_key);
        noted.unwrap_or(style.reasoning_key)
    }

    pub fn wire_call(&self, number: usize) -> WireCall {
        let opened = self.details.as_ref().and_then(|details| details.calls.get(&number));
        opened.copied().unwrap_or(WireCall { index: number, is_custom: false })
    }

    /// Whether `event` would overwrite something that waits, which must then be sent first.
    pub fn clashes_with(&self, event: &ChoiceEvent<'_>) -> bool {
        let (ChoiceEvent::Note(note), Some(details)) = (event, &self.details) else { return false };
        match note.as_member() {
            Some((place, member)) => {
                details.fields.get(&place).is_some_and(|members| members.contains(member.key))
            }
            None => matches!(note, Note::Logprobs(_)) && !details.logprobs.is_empty(),
        }
    }

    /// Adds an event, and says whether it has changed how the choice's text is spelled.
    pub fn add(&mut self, event: &ChoiceEvent<'_>, api: Api) -> bool {
        self.delta.add(event);
        match event {
            ChoiceEvent::OpenCall(head) => self.open_call(head),
            ChoiceEvent::Finish(finish) => self.finish(finish, api),
            ChoiceEvent::Note(Note::ReasoningKey(key)) => {
                self.details.get_or_insert_default().reasoning_key = Some(*key);
                return true;
            }
            ChoiceEvent::Note(note) => self.add_note(note, api),
            ChoiceEvent::Text(..) | ChoiceEvent::Close(_) | ChoiceEvent::Flush => {}
        }
        false
    }

    /// A call keeps the upstream's index if it is free, since indexes decide the order of calls.
    fn open_call(&mut self, head: &CallHead<'_>) {
        let details = self.details.get_or_insert_default();
        details.calls.entry(head.number).or_insert_with(|| {
            let (wanted, used) = (head.index.unwrap_or(head.number), &mut details.used_indexes);
            let after_all = used.last().filter(|_| used.contains(&wanted)).map(|last| last + 1);
            let index = after_all.unwrap_or(wanted);
            used.insert(index);
            WireCall { index, is_custom: head.kind == "custom" }
        });
    }

    fn finish(&mut self, finish: &Finish<'_>, api: Api) {
        let spelled = finish.in_api(api);
        if spelled.reason != finish.reason {
            self.delta.finish_reason = Some(spelled.reason.into());
        }
        let mut add = |key, value: Vec<u8>| {
            self.details.get_or_insert_default().finish.insert(Member { key, value: &value });
        };
        if let Some(reason) = spelled.native_reason {
            add(b"native_finish_reason", quoted(reason));
        }
        if let Some(reason) = spelled.stop_reason {
            add(b"stop_reason", reason.to_json());
        }
    }

    #[inline]
    pub fn add_note(&mut self, note: &Note<'_>, api: Api) {
        self.has_notes = true;
        match *note {
            Note::Role("" | "assistant") => {}
            Note::Token(token) => {
                self.tokens.get_or_insert_default().entries.push(api.logprobs_shape(), token)
            }
            Note::TokenId(id) => self.tokens.get_or_insert_default().ids.push(id),
            _ => self.add_detail(note),
        }
    }

    fn add_detail(&mut self, note: &Note<'_>) {
        let details = self.details.get_or_insert_default();
        match *note {
            Note::Logprobs(logprobs) => _ = details.logprobs.one_line(logprobs),
            Note::Role(role) => role.clone_into(&mut details.role),
            _ => {
                let Some((place, member)) = note.as_member() else { return };
                if let Place::Call(number) | Place::Function(number) = place {
                    self.delta.call(number);
                }
                details.fields.entry(place).or_default().insert(member);
            }
        }
    }

    /// Writes an item of `choices` that only gives the role.
    pub fn write_role(&mut self, out: &mut Vec<u8>) {
        out.raw("{\"index\":").integer(self.delta.index);
        out.raw(",\"delta\":{\"role\":\"assistant\",\"content\":\"\"}");
        out.raw(",\"logprobs\":null,\"finish_reason\":null}");
        self.has_sent = true;
    }

    /// Writes all that waits as an item of `choices`, and forgets it.
    pub fn write(&mut self, out: &mut Vec<u8>, style: &Style) {
        out.raw("{\"index\":").integer(self.delta.index);
        if style.api == Api::Chat {
            self.write_delta(out.raw(",\"delta\":{"), style);
        } else {
            // A completion has only its text, where a refusal is better seen than lost.
            out.raw(",\"text\":\"").escaped(&self.delta.content).escaped(&self.delta.refusal);
            out.raw("\"");
        }
        out.raw(",\"logprobs\":");
        match (&mut self.tokens, &mut self.details) {
            (Some(tokens), _) if !tokens.entries.is_empty() => {
                tokens.entries.write(style.api.logprobs_shape(), out)
            }
            (_, Some(details)) if !details.logprobs.is_empty() => {
                out.raw(std::mem::take(&mut details.logprobs));
            }
            _ => _ = out.raw("null"),
        }
        match &self.delta.finish_reason {
            Some(reason) => out.raw(",\"finish_reason\":").string(reason),
            None => out.raw(",\"finish_reason\":null"),
        };
        match (&mut self.details, &mut self.tokens) {
            (Some(details), tokens) => details.write_choice_members(tokens.as_deref_mut(), out),
            (None, Some(tokens)) => tokens.write_ids(out),
            (None, None) => {}
        }
        out.raw("}");
        self.delta.clear();
        (self.has_sent, self.has_notes) = (true, false);
    }

    fn write_delta(&mut self, out: &mut Vec<u8>, style: &Style) {
        if !self.has_sent {
            let role = self.details.as_ref().map(|details| &*details.role);
            out.key("role").string(role.filter(|role| !role.is_empty()).unwrap_or("assistant"));
        }
        let Delta { content, reasoning, refusal, calls, .. } = &self.delta;
        if !reasoning.is_empty() {
            self.reasoning_key(style)
                .names()
                .iter()
                .for_each(|key| _ = out.key(key).string(reasoning));
        }
        let is_only_role = !self.has_sent && reasoning.is_empty() && calls.is_empty();
        if !content.is_empty() || is_only_role {
            out.comma().raw("\"content\":").string(content);
        }
        if !refusal.is_empty() {
            out.key("refusal").string(refusal);
        }
        if !calls.is_empty() {
            out.key("tool_calls").raw("[");
            for call in calls {
                let wire_call = self.wire_call(call.number);
                self.details.get_or_insert_default().write_call(out.comma(), call, wire_call);
            }
            out.raw("]");
        }
        if let Some(details) = &mut self.details {
            details.write_fields(Place::Message, out);
        }
        out.raw("}");
    }
}

impl Details {
    fn write_call(&mut self, out: &mut Vec<u8>, call: &CallDelta, wire_call: WireCall) {
        let write_if_new = |out: &mut Vec<u8>, key, value: &str| {
            if !value.is_empty() {
                out.key(key).string(value);
            }
        };
        let [function, arguments] = wire_call.keys();
        write_if_new(out.raw("{\"index\":").integer(wire_call.index), "id", &call.id);
        write_if_new(out, "type", &call.kind);
        write_if_new(out.key(function).raw("{"), "name", &call.name);
        out.key(arguments).string(&call.arguments);
        self.write_fields(Place::Function(call.number), out);
        self.write_fields(Place::Call(call.number), out.raw("}"));
        out.raw("}");
    }

    #[inline]
    fn write_fields(&mut self, place: Place, out: &mut Vec<u8>) {
        if !self.fields.is_empty()
            && let Some(mut members) = self.fields.remove(&place)
        {
            members.drain_into(out);
        }
    }

    fn write_choice_members(&mut self, tokens: Option<&mut TokenNotes>, out: &mut Vec<u8>) {
        let mut fields = self.fields.remove(&Place::Choice).unwrap_or_default();
        // A member that the source gave by name is not written a second time from the finish.
        for (key, value) in self.finish.0.take().into_iter().flat_map(|members| *members) {
            if !fields.contains(&key) {
                out.key(key).raw(value);
            }
        }
        fields.drain_one_into(PROMPT_IDS, out);
        if let Some(tokens) = tokens {
            tokens.write_ids(out);
        }
        fields.drain_into(out);
        // What is left has no place in a completion.
        self.fields.clear();
    }
}
