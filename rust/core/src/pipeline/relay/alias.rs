//! Keeps the name of the upstream's model from a client that is to see another.
//!
//! Servers repeat the name in errors, in the usage and in fields of their own, so it is looked for in
//! every string but those that hold the model's own words or that a client must send back unchanged.

use std::ops::Range;
use std::sync::LazyLock;

use memchr::memmem::Finder;

use crate::model::event::{ChoiceEvent, Event, Failure, Member, NativeEvent, Note, Place};
use crate::model::response::rules::Rule;
use crate::model::response::{Fields, Response};
use crate::pipeline::aggregate::Aggregator;
use crate::syntax::json::{self, write::Json};
use crate::{Error, Limits};

/// Members whose values stay as they are, at any depth.
#[rustfmt::skip]
const KEPT: &[&str] = &[
    // The model's words, and what it cites or makes.
    "text", "refusal", "reasoning", "reasoning_content", "reasoning_text", "reasoning_details",
    "thinking", "thinking_blocks", "summary", "cot_summary", "tool_calls", "function_call",
    "functionCall", "arguments", "input", "partial_json", "action", "logprobs", "top_logprobs",
    "logprobsResult", "prompt_logprobs", "annotation", "annotations", "citation", "citations",
    "groundingMetadata", "citationMetadata", "audio", "images", "inlineData", "executableCode",
    "output_token_logprobs", "output_top_logprobs", "input_token_logprobs", "input_top_logprobs",
    // What goes back to the upstream.
    "id", "signature", "thoughtSignature", "encrypted_content", "call_id", "tool_use_id",
    // What repeats the request.
    "instructions", "tools", "tool_choice", "stop_reason", "stop_sequence", "matched_stop",
];

/// Members whose strings are words of the API itself, which a model may happen to be named after.
const API_WORDS: &[&str] =
    &["type", "object", "role", "status", "finish_reason", "finishReason", "service_tier"];

/// Members that hold the model's words if they are strings, and otherwise more members.
const KEPT_AS_STRINGS: &[&str] = &["delta", "output_text", "data"];

/// Members that hold the model's words or blocks of them. Only a `fallback` block names models.
const BLOCKS: &[&str] = &["content", "content_block", "content_parts", "output"];

/// What may hide a name from a search for its bytes, or may name a model that is not yet known.
static SIGNS: LazyLock<[Finder<'static>; 3]> =
    LazyLock::new(|| ["\\u", "\"iterations\"", "\"fallback\""].map(Finder::new));

/// The kind of object that a member lies in.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Within {
    Answer,
    /// Here `model` names any model that had a part in the answer.
    Attempt,
    /// Here nothing is the model's own.
    Error,
}

/// The words before a name that is taken for a model's if it looks like one.
const BEFORE_NAME: [&str; 3] = ["for", "found", "deployment"];

/// How the ids of other things than models start.
const OTHER_IDS: [&str; 5] = ["org-", "proj_", "req_", "http", "sk-"];

/// An upstream may change models, but the time for each event must stay bounded.
const MAX_NAMES: usize = 16;
const MAX_NAME_BYTES: usize = 256;

/// A part of some bytes, and what takes its place.
pub(super) type Change = (Range<usize>, Vec<u8>);

#[derive(Clone, Debug)]
pub(super) struct Alias {
    /// The name that the client sees.
    shown: String,
    /// The names that it does not see, longest first.
    hidden: Vec<Finder<'static>>,
    knows_error: bool,
}

impl Alias {
    pub fn new(shown: &str) -> Self {
        Self { shown: shown.to_owned(), hidden: Vec::new(), knows_error: false }
    }

    /// Hides `name` from now on, also without its owner, as in `openai/`, and without its date.
    pub fn hide(&mut self, name: &str) {
        let short = name.rsplit('/').next().unwrap_or(name);
        for name in [name, short, without_date(short)] {
            let is_new = self.hidden.iter().all(|known| known.needle() != name.as_bytes());
            let fits = (1..=MAX_NAME_BYTES).contains(&name.len()) && self.hidden.len() < MAX_NAMES;
            if is_new && fits && name != self.shown {
                let place = self.hidden.partition_point(|known| known.needle().len() > name.len());
                self.hidden.insert(place, Finder::new(name).into_owned());
            }
        }
    }

    /// Hides the models that the upstream has named so far, in its answer or in its error.
    pub fn learn(&mut self, upstream: &Aggregator) {
        self.hide(&upstream.response().model);
        if let Some(Error::Upstream(report)) = upstream.error().filter(|_| !self.knows_error) {
            self.hide_model_of(&report.message);
            self.knows_error = true;
        }
    }

    /// Hides the words of an error's message that seem to name a model, by their place and their
    /// form. If the error comes first, nothing else shows the name.
    fn hide_model_of(&mut self, message: &str) {
        let is_in_name = |it: char| it.is_alphanumeric() || "-_./:@".contains(it);
        let (mut before, mut rest) = ("", message);
        while let Some(start) = rest.find(char::is_alphanumeric) {
            let (gap, tail) = rest.split_at(start);
            let word;
            (word, rest) = tail.split_at(tail.find(|it| !is_in_name(it)).unwrap_or(tail.len()));
            let name = word.trim_end_matches(['.', ':']);
            let has = |test: fn(&u8) -> bool| name.as_bytes().iter().any(test);
            let is_versioned = has(u8::is_ascii_digit) && name.contains(['-', '/', ':']);
            let is_in_capitals = name.len() > 4 && name.bytes().all(|it| it.is_ascii_uppercase());
            let follows = |it: &str| before.trim_end_matches(':').eq_ignore_ascii_case(it);
            let is_model = if follows("model") {
                let is_set_off = (gap != "'" && gap.ends_with(['`', '\'', '"', '=']))
                    || (before.ends_with(':') && rest.is_empty());
                is_set_off || is_in_capitals || has(u8::is_ascii_digit) || name.contains(['-', '/'])
            } else if BEFORE_NAME.into_iter().any(follows) {
                is_versioned || (follows("for") && (is_in_capitals || rest.starts_with(" in org")))
            } else {
                before.is_empty() && (is_versioned || (is_in_capitals && rest.starts_with(" is ")))
            };
            if let Some(name) = name.strip_prefix("models/") {
                self.hide(name);
            } else if is_model
                && has(u8::is_ascii_alphabetic)
                && !OTHER_IDS.iter().any(|it| name.starts_with(it))
            {
                self.hide(name);
            }
            before = word;
        }
    }

    /// Whether this stretch of JSON may have to change. It is much quicker to ask than to look.
    pub fn may_change(&self, json: &[u8]) -> bool {
        self.hidden.iter().chain(&*SIGNS).any(|sought| sought.find(json).is_some())
    }

    /// Whether a word in `bytes` ends with a hidden name.
    #[inline]
    pub fn is_named_in(&self, bytes: &[u8]) -> bool {
        self.hidden.iter().any(|name| {
            let length = name.needle().len();
            let ends_word = |at| !bytes.get(at + length).is_some_and(u8::is_ascii_alphanumeric);
            length <= bytes.len() && name.find_iter(bytes).any(ends_word)
        })
    }

    /// `text` with the shown name in place of the hidden ones, if it has any as a whole word.
    fn in_text(&self, text: &[u8]) -> Option<Vec<u8>> {
        self.replace(text, self.shown.as_bytes())
    }

    /// The same for a line of SSE that is not JSON, which a line break in the name must not end.
    fn in_line(&self, line: &[u8]) -> Option<Vec<u8>> {
        self.replace(line, Vec::new().escaped(&self.shown))
    }

    /// Adds the changes to `lines` of SSE, a part of `whole` that has no JSON in it.
    pub fn find_in_lines(&self, lines: &[u8], whole: &[u8], changes: &mut Vec<Change>) {
        for line in lines.split(|byte| matches!(byte, b'\n' | b'\r')) {
            let value = &line[memchr::memchr(b':', line).map_or(0, |colon| colon + 1)..];
            if !line.starts_with(b"event:") {
                changes.extend(self.in_line(value).map(|new| (span_of(value, whole), new)));
            }
        }
    }

    fn replace(&self, text: &[u8], shown: &[u8]) -> Option<Vec<u8>> {
        self.hidden.iter().find(|name| name.find(text).is_some())?;
        let is_word = |at: usize| text.get(at).is_some_and(u8::is_ascii_alphanumeric);
        let (mut out, mut at) = (Vec::new(), 0);
        while at < text.len() {
            // The shown name may itself hold a hidden one.
            let names = self.hidden.iter().map(Finder::needle).chain([shown]);
            let found = names.filter(|it| text[at..].starts_with(it) && !is_word(at + it.len()));
            let length = found.map(<[u8]>::len).max().unwrap_or(0);
            let is_name = length > 0 && !is_word(at.wrapping_sub(1));
            out.raw(if is_name { shown } else { &text[at..=at] });
            at += if is_name { length } else { 1 };
        }
        (out != text).then_some(out)
    }

    /// The checked value of the member `key` as the client sees it, if that is different.
    pub fn in_value(&mut self, key: &[u8], value: &[u8]) -> Option<Vec<u8>> {
        let mut changes = Vec::new();
        if key == b"iterations" || self.may_change(value) {
            self.find(key, value, value, &mut changes);
        }
        (!changes.is_empty()).then(|| changed(value, &changes))
    }

    /// Adds the changes to `value`, which is the checked member `key` and a part of `whole`.
    pub fn find(&mut self, key: &[u8], value: &[u8], whole: &[u8], changes: &mut Vec<Change>) {
        self.walk(key, value, Within::Answer, &mut |old, new| {
            changes.push((span_of(old, whole), new))
        });
    }

    fn walk(
        &mut self,
        key: &[u8],
        value: &[u8],
        within: Within,
        change: &mut impl FnMut(&[u8], Vec<u8>),
    ) {
        let is_one_of = |keys: &[&str]| keys.iter().any(|it| it.as_bytes() == key);
        let within = match key {
            b"error" | b"detail" => Within::Error,
            b"iterations" | b"from" | b"to" => Within::Attempt,
            _ => within,
        };
        let is_kept = |keys| within != Within::Error && is_one_of(keys);
        match value.first() {
            _ if is_kept(KEPT) => {}
            Some(b'{' | b'"') if is_kept(BLOCKS) && !is_fallback(value) => {}
            // An event of Responses about one item.
            Some(b'{') if key.is_empty() && json::member(value, "output_index").is_some() => {}
            Some(b'{') => {
                json::members(value, |key, value| {
                    // Some gateways list their usage by model. No key of an API has such a form.
                    let name = key.raw();
                    if name.iter().any(|it| b"-/.:".contains(it)) {
                        self.in_line(name).into_iter().for_each(|new| change(name, new));
                    }
                    self.walk(&key.bytes(), value, within, change)
                })
            }
            Some(b'[') => json::items(value, |item| self.walk(key, item, within, change)),
            Some(b'"') if !is_kept(KEPT_AS_STRINGS) && !is_one_of(API_WORDS) => {
                let text = json::text(value);
                if within != Within::Answer && key == b"model" {
                    self.hide(&text);
                }
                if let Some(text) = self.in_text(text.as_bytes()) {
                    change(value, Vec::new().string(text).clone());
                }
            }
            _ => {}
        }
    }

    /// Calls `report` with `failure` as the client is told it.
    pub fn in_failure<T>(
        &mut self,
        failure: Failure<'_>,
        report: impl FnOnce(Failure<'_>) -> T,
    ) -> T {
        self.hide_model_of(failure.message);
        let text = |text: &str| String::from_utf8(self.in_text(text.as_bytes())?).ok();
        let (message, param) = (text(failure.message), failure.param.and_then(text));
        let code = self.in_value(b"code", failure.code);
        report(Failure {
            message: message.as_deref().unwrap_or(failure.message),
            param: param.as_deref().or(failure.param),
            code: code.as_deref().unwrap_or(failure.code),
            ..failure
        })
    }

    /// Like [`in_value`](Self::in_value), for the data of an event, which need not be JSON.
    fn in_data(&mut self, data: &[u8]) -> Option<Vec<u8>> {
        match json::check(data, &Limits::DEFAULT) {
            Ok(value) => self.in_value(b"", value),
            Err(_) => self.in_line(data),
        }
    }

    /// Calls `write` with `event` as the client sees it.
    pub fn in_event(&mut self, event: Event<'_>, mut write: impl FnMut(Event<'_>)) {
        let (key, value) = match event {
            Event::Start(header) => {
                self.hide(header.model);
                return write(event);
            }
            Event::Error(failure) => return self.in_failure(failure, |it| write(Event::Error(it))),
            Event::Native(native) => {
                let changed = |new: Option<Vec<u8>>, old: &str| {
                    new.and_then(|it| String::from_utf8(it).ok()).unwrap_or_else(|| old.to_owned())
                };
                let data = &changed(self.in_data(native.data.as_bytes()), native.data);
                let comments = native.comments.iter();
                let comments: &Vec<_> =
                    &comments.map(|it| changed(self.in_line(it.as_bytes()), it)).collect();
                return write(Event::Native(NativeEvent { data, comments, ..native }));
            }
            Event::Usage(usage) => (&b"usage"[..], usage),
            Event::Field(member)
            | Event::Choice(
                _,
                ChoiceEvent::Note(Note::Field(Place::Choice | Place::Message, member)),
            ) => (member.key, member.value),
            Event::Choice(_, ChoiceEvent::Note(Note::Native(Member { key, value }))) => {
                let is_top_level =
                    key.starts_with(b"message") || matches!(key, b"response" | b"ending");
                (if is_top_level { &b""[..] } else { b"content" }, value)
            }
            _ => return write(event),
        };
        let Some(value) = &self.in_value(key, value) else { return write(event) };
        let note = |id, note| Event::Choice(id, ChoiceEvent::Note(note));
        write(match event {
            Event::Field(member) => Event::Field(Member { value, ..member }),
            Event::Choice(id, ChoiceEvent::Note(Note::Field(place, member))) => {
                note(id, Note::Field(place, Member { value, ..member }))
            }
            Event::Choice(id, ChoiceEvent::Note(Note::Native(member))) => {
                note(id, Note::Native(Member { value, ..member }))
            }
            _ => Event::Usage(value),
        });
    }

    /// Changes the usage and the extra fields of a response, as they were changed on the wire.
    pub fn in_response(&self, response: &mut Response) {
        let mut alias = self.clone();
        if let Some(usage) = alias.in_value(b"usage", &response.usage) {
            response.usage = usage;
        }
        alias.in_fields(&mut response.extra);
        for choice in &mut response.choices {
            alias.in_fields(&mut choice.extra);
            alias.in_fields(&mut choice.message_extra);
        }
    }

    fn in_fields(&mut self, fields: &mut Fields) {
        for (key, field) in fields.clone().iter() {
            let mut value = Vec::new();
            field.write(&mut value);
            if let Some(value) = self.in_value(key, &value) {
                fields.merge(key, &value, Rule::Last, &mut (usize::MAX / 2));
            }
        }
    }
}

fn is_fallback(block: &[u8]) -> bool {
    json::member(block, "type") == Some(b"\"fallback\"")
}

/// Errors name `gpt-4o` where answers name `gpt-4o-2024-08-06`.
fn without_date(name: &str) -> &str {
    let is_date =
        |end: &str| end.starts_with("-20") && end.bytes().filter(u8::is_ascii_digit).count() == 8;
    let cut = |length: usize| name.split_at_checked(name.len().checked_sub(length)?);
    let mut cuts = ["-2024-08-06", "-20240806"].into_iter().filter_map(|it| cut(it.len()));
    cuts.find(|(_, end)| is_date(end)).map_or(name, |(start, _)| start)
}

/// Where `part` lies in `whole`.
pub(super) fn span_of(part: &[u8], whole: &[u8]) -> Range<usize> {
    let start = part.as_ptr().addr() - whole.as_ptr().addr();
    start..start + part.len()
}

/// `bytes` with these changes, which are in order.
pub(super) fn changed(bytes: &[u8], changes: &[Change]) -> Vec<u8> {
    let (mut out, mut copied) = (Vec::with_capacity(bytes.len()), 0);
    for (span, new) in changes {
        out.raw(&bytes[copied..span.start]).raw(new);
        copied = span.end;
    }
    out.raw(&bytes[copied..]);
    out
}
