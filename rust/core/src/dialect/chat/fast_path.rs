//! The fast path. Consecutive chunks are nearly the same bytes, so the last fully parsed one is
//! kept as fixed stretches with holes between them, and the next is compared instead of parsed.
//!
//! This is sound because merging a chunk's fixed part a second time changes nothing: whatever
//! would add up is a hole, or rules the chunk out. The skeleton is dropped on every full parse,
//! so nothing else can come in between.

use crate::chunk::{ChoiceChunk, Chunk, Delta, Member, Texts, may_outgrow_room};
use crate::response::Response;
use crate::response::calls::is_placeholder;
use crate::response::has_counts;
use crate::response::rules::{self, Rule, Rules};
use crate::syntax::json::{Reader, Str};
use crate::syntax::sse::Framing;
use crate::tokens::logprobs::{Budget, Checkpoint};
use crate::{Limit, Limits};

const MAX_FIXED_BYTES: usize = 32 << 10;
const MAX_FIELD_HOLES: usize = 3;

/// Where a field sits. The value is the number of containers around it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Level {
    Response = 1,
    Choice = 3,
    Message = 4,
}

impl Level {
    fn rules(self) -> Rules {
        match self {
            Self::Response => rules::response,
            Self::Choice => rules::choice,
            Self::Message => rules::message,
        }
    }
}

/// A hole for a string starts after its opening quote.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Hole {
    Content,
    Refusal,
    Reasoning,
    ReasoningContent,
    Arguments,
    IgnoredString,
    Ignored(Level),
    /// A `message` beside the delta, which is only a copy as long as the delta has text.
    Message,
    Index,
    TokenId,
    Logprobs,
    Usage,
    /// The position in `Skeleton::fields`.
    Field(u8),
}

#[derive(Debug, Default)]
pub(crate) struct Skeleton {
    /// The stretches end to end, as one SSE event. Empty when there is no skeleton.
    fixed: Vec<u8>,
    /// Each hole's place in `fixed`.
    holes: Vec<(usize, Hole)>,
    /// The lengths of `data: ` and of the two line ends.
    framing: (usize, usize),
    fields: Vec<(Level, Box<[u8]>)>,
    choice: usize,
    /// Content is the only hole that is not ignored.
    content_only: bool,
}

/// What the holes of one event held.
#[derive(Default)]
struct Filling<'a> {
    choice: usize,
    texts: Texts<'a>,
    arguments: Option<Str<'a>>,
    token_id: Option<u32>,
    has_message: bool,
    usage: &'a [u8],
    fields: [&'a [u8]; MAX_FIELD_HOLES],
    /// Logprobs are read straight into place; this is the state and size before.
    logprobs: Option<(Checkpoint, usize)>,
}

/// The input of [`Skeleton::replay`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Input {
    /// SSE bytes that start at an event.
    Framed,
    /// One event's data, exactly.
    Payload,
}

impl Skeleton {
    #[inline]
    pub fn forget(&mut self) {
        self.fixed.clear();
    }

    /// Remembers `payload`, which has just been parsed as `chunk` and merged into `response`.
    pub fn learn(
        &mut self,
        payload: &[u8],
        chunk: &Chunk<'_>,
        framing: Framing,
        response: &Response,
    ) {
        let [choice] = chunk.choices() else { return };
        let Some(position) = response.position(choice.index) else { return };
        self.fields.clear();
        let Some(mut spans) = self.find_holes(chunk, choice, response) else { return };
        let hole_bytes: usize = spans.iter().map(|(span, _)| span.len()).sum();
        if payload.len() - hole_bytes > MAX_FIXED_BYTES
            || memchr::memchr2(b'\n', b'\r', payload).is_some()
        {
            return;
        }
        spans.sort_unstable_by_key(|(span, _)| span.as_ptr());
        let head: &[u8] = if framing.tight { b"data:" } else { b"data: " };
        let tail: &[u8] = if framing.crlf { b"\r\n\r\n" } else { b"\n\n" };
        self.fixed.reserve(payload.len() - hole_bytes + 32);
        self.fixed.extend_from_slice(head);
        self.holes.clear();
        let mut copied = 0;
        for (span, hole) in spans {
            let start = span.as_ptr().addr() - payload.as_ptr().addr();
            self.fixed.extend_from_slice(&payload[copied..start]);
            self.holes.push((self.fixed.len(), hole));
            copied = start + span.len() + usize::from(hole.is_string());
        }
        self.fixed.extend_from_slice(&payload[copied..]);
        self.fixed.extend_from_slice(tail);
        self.framing = (head.len(), tail.len());
        self.choice = position;
        self.content_only =
            self.holes.iter().all(|(_, hole)| matches!(hole, Hole::Content | Hole::IgnoredString));
    }

    /// The parts of the chunk that may vary, or nothing if it cannot be replayed.
    fn find_holes<'a>(
        &mut self,
        chunk: &Chunk<'a>,
        choice: &ChoiceChunk<'a>,
        response: &Response,
    ) -> Option<Vec<(&'a [u8], Hole)>> {
        let delta = &choice.delta;
        if choice.message.is_some() || !choice.finish_reason.is_empty() || !delta.parts.is_empty() {
            return None;
        }
        let mut spans = Vec::with_capacity(8);
        let texts = [
            (delta.texts.content, Hole::Content),
            (delta.texts.refusal, Hole::Refusal),
            (delta.texts.reasoning, Hole::Reasoning),
            (delta.texts.reasoning_content, Hole::ReasoningContent),
        ];
        spans.extend(texts.into_iter().filter_map(|(text, hole)| Some((text?.raw(), hole))));
        match delta.calls.as_slice() {
            [] => {}
            [call] if call.parsed_arguments.is_empty() && !is_placeholder(call) => {
                spans.extend(call.arguments.map(|text| (text.raw(), Hole::Arguments)));
            }
            _ => return None,
        }
        if choice.logprobs.is_some() {
            let kept = response.choices[response.position(choice.index)?].logprobs.is_some();
            (kept && !choice.logprobs_text.is_empty()).then_some(())?;
            spans.push((choice.logprobs_text, Hole::Logprobs));
        }
        if has_counts(chunk.usage) {
            spans.push((chunk.usage, Hole::Usage));
        }
        if chunk.id.get(1..chunk.id.len().saturating_sub(1)) != Some(response.id.as_bytes())
            && !chunk.id.is_empty()
            && !response.id.is_empty()
        {
            spans.push(ignored(chunk.id, Level::Response));
        }
        spans.extend(delta.token_id.map(|(_, text)| (text, Hole::TokenId)));
        let [text, message] = choice.mirrors;
        if choice.has_delta && !text.is_empty() {
            spans.push(ignored(text, Level::Choice));
        }
        if choice.has_delta && !message.is_empty() {
            let is_copy = !delta.calls.is_empty();
            spans.push(if is_copy {
                ignored(message, Level::Choice)
            } else {
                (message, Hole::Message)
            });
        }

        self.find_field_holes(&chunk.extras, Level::Response, &mut spans)?;
        let choice_is_stateless =
            self.find_field_holes(&choice.extras, Level::Choice, &mut spans)?
                & self.find_field_holes(&delta.extras, Level::Message, &mut spans)?
                && delta.calls.is_empty()
                && delta.role.is_empty();
        let index = choice.index_text;
        let index_leads =
            choice.logprobs.is_none() || index.as_ptr() < choice.logprobs_text.as_ptr();
        if response.choices.len() > 1 && choice_is_stateless && !index.is_empty() && index_leads {
            spans.push((index, Hole::Index));
        }
        Some(spans)
    }

    /// Adds holes for the members that need them, and says whether all did.
    fn find_field_holes<'a>(
        &mut self,
        members: &[Member<'a>],
        level: Level,
        spans: &mut Vec<(&'a [u8], Hole)>,
    ) -> Option<bool> {
        let before = spans.len();
        for member in members {
            let key = member.key.bytes();
            match level.rules()(&key) {
                Rule::Last | Rule::First | Rule::Harshest => {}
                Rule::Drop => spans.push(ignored(member.value, level)),
                // It may hold the usage, which only a full parse looks for.
                _ if *key == *b"x_groq" => return None,
                _ if self.fields.len() == MAX_FIELD_HOLES => return None,
                _ => {
                    spans.push((member.value, Hole::Field(self.fields.len() as u8)));
                    self.fields.push((level, key.into()));
                }
            }
        }
        Some(spans.len() - before == members.len())
    }

    /// Merges the event at the start of `input` if it fits the skeleton, and returns its length.
    /// Otherwise nothing changes.
    #[inline(always)]
    pub fn replay(
        &self,
        input: &[u8],
        kind: Input,
        response: &mut Response,
        limits: &Limits,
        news: Option<&mut Vec<Delta>>,
    ) -> Option<usize> {
        if !self.content_only || news.is_some() {
            return self.replay_any(input, kind, response, limits, news);
        }
        let mut content = Str::default();
        let length = self.walk(input, kind, limits, |hole, rest| {
            let mut reader = Reader::within_line(rest, 0);
            let text = reader.rest_of_string().ok()?;
            if hole == Hole::Content {
                content = text;
            }
            Some(reader.position())
        })?;
        response.kept += response.choices[self.choice].content.append(content);
        Some(length)
    }

    /// Compares the stretches, calling `fill` at each hole for its length.
    #[inline(always)]
    fn walk<'a>(
        &self,
        input: &'a [u8],
        kind: Input,
        limits: &Limits,
        mut fill: impl FnMut(Hole, &'a [u8]) -> Option<usize>,
    ) -> Option<usize> {
        if self.fixed.is_empty() {
            return None;
        }
        let (mut compared, tail) = if kind == Input::Framed { (0, 0) } else { self.framing };
        let mut rest = input;
        for &(place, hole) in &self.holes {
            rest = rest.strip_prefix(&self.fixed[compared..place])?;
            rest = &rest[fill(hole, rest)?..];
            compared = place;
        }
        rest = rest.strip_prefix(&self.fixed[compared..self.fixed.len() - tail])?;
        let length = input.len() - rest.len();
        let whole = match kind {
            Input::Framed => length <= limits.get(Limit::EventBytes),
            Input::Payload => rest.is_empty(),
        };
        whole.then_some(length)
    }

    #[inline(never)]
    fn replay_any(
        &self,
        input: &[u8],
        kind: Input,
        response: &mut Response,
        limits: &Limits,
        news: Option<&mut Vec<Delta>>,
    ) -> Option<usize> {
        let mut filling = Filling { choice: self.choice, ..Filling::default() };
        let length = self.walk(input, kind, limits, |hole, rest| {
            self.fill(hole, rest, &mut filling, response, limits)
        });
        let needs_message = filling.has_message && filling.texts.is_empty();
        let length = length.filter(|&length| !needs_message && !may_outgrow_room(length, limits));
        if length.is_some() {
            self.commit(&filling, response, news);
        } else if let Some((checkpoint, _)) = filling.logprobs {
            response.choices[filling.choice].logprobs.as_mut()?.open_mut().restore(checkpoint);
        }
        length
    }

    #[inline(always)]
    fn fill<'a>(
        &self,
        hole: Hole,
        rest: &'a [u8],
        filling: &mut Filling<'a>,
        response: &mut Response,
        limits: &Limits,
    ) -> Option<usize> {
        let level = match hole {
            Hole::Ignored(level) => level,
            Hole::Field(field) => self.fields[usize::from(field)].0,
            Hole::Usage => Level::Response,
            _ => Level::Choice,
        };
        let mut reader = Reader::within_line(rest, limits.get(Limit::JsonDepth) - level as usize);
        let text = if hole.is_string() { Some(reader.rest_of_string().ok()?) } else { None };
        match hole {
            Hole::Content => filling.texts.content = text,
            Hole::Refusal => filling.texts.refusal = text,
            Hole::Reasoning => filling.texts.reasoning = text,
            Hole::ReasoningContent => filling.texts.reasoning_content = text,
            Hole::Arguments => filling.arguments = text,
            Hole::IgnoredString => {}
            Hole::Ignored(_) => drop(reader.skip().ok()?),
            Hole::Message => {
                reader.skip().ok()?;
                filling.has_message = true;
            }
            Hole::TokenId => filling.token_id = Some(reader.integer().ok()?),
            Hole::Field(field) => filling.fields[usize::from(field)] = reader.skip().ok()?,
            Hole::Usage => filling.usage = reader.skip().ok().filter(|usage| has_counts(usage))?,
            Hole::Index => filling.choice = response.position(reader.integer().ok()?)?,
            Hole::Logprobs => {
                let segments = response.choices[filling.choice].logprobs.as_mut()?;
                let checkpoint = segments.open_mut().checkpoint();
                filling.logprobs = Some((checkpoint, segments.size()));
                let budget = segments.open_budget(Budget::new(limits));
                segments.open_mut().read(&mut reader, budget).ok()?;
            }
        }
        Some(reader.position())
    }

    #[inline(always)]
    fn commit(
        &self,
        filling: &Filling<'_>,
        response: &mut Response,
        news: Option<&mut Vec<Delta>>,
    ) {
        if !filling.usage.is_empty() {
            response.set_usage(filling.usage);
        }
        let (choice, kept) = (&mut response.choices[filling.choice], &mut response.kept);
        let follows_text = !choice.content.is_empty();
        if let Some((checkpoint, size)) = filling.logprobs
            && let Some(logprobs) = &mut choice.logprobs
        {
            *kept += logprobs.size() - size;
            if follows_text {
                logprobs.note_earlier_text(checkpoint);
            }
        }
        if let Some(id) = filling.token_id {
            choice.push_token_id(id, kept);
        }
        for ((level, key), value) in self.fields.iter().zip(filling.fields) {
            let fields = match level {
                Level::Response => &mut response.extra,
                Level::Choice => &mut choice.extra,
                Level::Message => &mut choice.message_extra,
            };
            fields.merge(key, value, level.rules()(key), kept);
        }
        let mut delta = news.as_ref().map(|_| Delta::default());
        let before = choice.lengths();
        choice.append_texts(&filling.texts);
        choice.account_for_texts(before, kept, delta.as_mut());
        if let Some(arguments) = filling.arguments {
            choice.calls.continue_current(arguments, kept, delta.as_mut().map(|d| &mut d.calls));
        }
        if let Some(news) = news {
            news.extend(delta.filter(|delta| !delta.is_empty()));
        }
    }
}

impl Hole {
    #[inline]
    fn is_string(self) -> bool {
        use Hole::{Arguments, Content, IgnoredString, Reasoning, ReasoningContent, Refusal};
        matches!(self, Content | Refusal | Reasoning | ReasoningContent | Arguments | IgnoredString)
    }
}

fn ignored(value: &[u8], level: Level) -> (&[u8], Hole) {
    match value {
        [b'"', text @ .., b'"'] => (text, Hole::IgnoredString),
        _ => (value, Hole::Ignored(level)),
    }
}
