//! Chat's template: which parts of a chunk may vary, and what to do with them.
//!
//! This is sound because merging a chunk's fixed part a second time changes nothing: whatever would
//! add up is a hole, or rules the chunk out. The template is forgotten on every full parse, so
//! nothing else can come in between.

use super::chunk::{self, ChoiceChunk, Chunk, Texts, may_outgrow_room};
use super::merge::{self, has_counts, is_placeholder};
use crate::Limit;
use crate::event::{Block, ChoiceId, Member, Note, Place, Sink};
use crate::response::rules::{self, Rule, Rules};
use crate::response::{Builder, Response};
use crate::syntax::body::Frame;
use crate::syntax::json::{Reader, Str};
use crate::syntax::template::{Input, Template};
use crate::tokens::logprobs::{Budget, Checkpoint};

const MAX_FIELD_HOLES: usize = 3;

/// Where a field sits. The value is the number of containers around it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Level {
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

/// What a hole holds. A hole for a string lies between its quotes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Hole {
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
    /// The field at this position in `FastPath::fields`.
    Field(u8),
}

#[derive(Clone, Debug, Default)]
pub(super) struct FastPath {
    pub template: Template<Hole>,
    fields: Vec<(Level, Box<[u8]>)>,
    choice: ChoiceId,
    /// Content is the only hole that is not ignored, as in most chunks of most streams.
    is_content_only: bool,
}

/// What the holes of one event held.
#[derive(Default)]
struct Filling<'a> {
    choice: ChoiceId,
    texts: Texts<'a>,
    arguments: Option<Str<'a>>,
    token_id: Option<(u32, &'a [u8])>,
    has_message: bool,
    usage: &'a [u8],
    fields: [&'a [u8]; MAX_FIELD_HOLES],
    /// Logprobs are read straight into place. This is their state and size before that.
    logprobs: Option<(Checkpoint, usize)>,
    logprobs_text: &'a [u8],
}

type Spans<'a> = Vec<(&'a [u8], Hole)>;

impl FastPath {
    /// Remembers `frame`, which has just been parsed as `chunk` and merged into `response`.
    pub fn learn(&mut self, frame: &Frame<'_>, chunk: &Chunk<'_>, response: &Response) {
        let [choice] = chunk.choices() else { return };
        let Some(id) = response.find_choice(choice.index) else { return };
        self.fields.clear();
        self.choice = id;
        let Some(mut spans) = self.find_holes(chunk, choice, response) else { return };
        self.is_content_only =
            spans.iter().all(|(_, hole)| matches!(hole, Hole::Content | Hole::IgnoredString));
        self.template.learn(frame, &mut spans);
    }

    /// The parts of the chunk that may vary, or nothing if it cannot be replayed.
    fn find_holes<'a>(
        &mut self,
        chunk: &Chunk<'a>,
        choice: &ChoiceChunk<'a>,
        response: &Response,
    ) -> Option<Spans<'a>> {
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
            let are_kept = response.choices[self.choice.position].logprobs.is_some();
            (are_kept && !choice.logprobs_text.is_empty()).then_some(())?;
            spans.push((choice.logprobs_text, Hole::Logprobs));
        }
        if has_counts(chunk.usage) {
            spans.push((chunk.usage, Hole::Usage));
        }
        spans.extend(delta.token_id.map(|(_, text)| (text, Hole::TokenId)));
        find_copies(chunk, choice, response, &mut spans);

        self.find_field_holes(&chunk.extras, Level::Response, &mut spans)?;
        // Only if the fixed part says nothing of its choice can the chunk stand for another's too.
        let is_for_any_choice = self.find_field_holes(&choice.extras, Level::Choice, &mut spans)?
            & self.find_field_holes(&delta.extras, Level::Message, &mut spans)?
            && delta.calls.is_empty()
            && delta.role.is_empty();
        let index = choice.index_text;
        let index_leads =
            choice.logprobs.is_none() || index.as_ptr() < choice.logprobs_text.as_ptr();
        if response.choices.len() > 1 && is_for_any_choice && !index.is_empty() && index_leads {
            spans.push((index, Hole::Index));
        }
        Some(spans)
    }

    /// Adds holes for the members that need them, and says whether all did.
    fn find_field_holes<'a>(
        &mut self,
        members: &[chunk::Member<'a>],
        level: Level,
        spans: &mut Spans<'a>,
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

    /// Merges the event at the start of `input` if it matches, and returns its length.
    #[inline(always)]
    pub fn replay(
        &self,
        input: &[u8],
        kind: Input,
        builder: &mut Builder<'_, impl Sink>,
    ) -> Option<usize> {
        if !self.is_content_only {
            return self.replay_any(input, kind, builder.reborrow());
        }
        let mut content = Str::default();
        let length = self.template.match_event(
            input,
            kind,
            builder.limits,
            #[inline(always)]
            |hole, rest| {
                let text = rest.string()?;
                if hole == Hole::Content {
                    content = text;
                }
                Some(text.raw().len())
            },
        )?;
        builder.text(self.choice, Block::Content, content);
        builder.flush(self.choice);
        Some(length)
    }

    #[inline(never)]
    fn replay_any(
        &self,
        input: &[u8],
        kind: Input,
        mut builder: Builder<'_, impl Sink>,
    ) -> Option<usize> {
        let (mut filling, limits) =
            (Filling { choice: self.choice, ..Filling::default() }, builder.limits);
        let length = self.template.match_event(input, kind, limits, |hole, rest| {
            self.fill(hole, rest.bytes(), &mut filling, &mut builder)
        });
        let needs_message = filling.has_message && filling.texts.is_empty();
        let length = length.filter(|&length| !needs_message && !may_outgrow_room(length, limits));
        if length.is_some() {
            self.commit(&filling, &mut builder);
        } else if let Some((checkpoint, _)) = filling.logprobs {
            builder.choice(filling.choice).logprobs.as_mut()?.open_mut().restore(checkpoint);
        }
        length
    }

    /// Reads one hole from the start of `rest`, and returns its length.
    #[inline(always)]
    fn fill<'a>(
        &self,
        hole: Hole,
        rest: &'a [u8],
        filling: &mut Filling<'a>,
        builder: &mut Builder<'_, impl Sink>,
    ) -> Option<usize> {
        let level = match hole {
            Hole::Ignored(level) => level,
            Hole::Field(field) => self.fields[usize::from(field)].0,
            Hole::Usage => Level::Response,
            _ => Level::Choice,
        };
        let depth_left = builder.limits.get(Limit::JsonDepth) - level as usize;
        let mut reader = Reader::within_line(rest, depth_left);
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
            Hole::TokenId => {
                filling.token_id =
                    Some((reader.integer().ok()?, rest[..reader.position()].trim_ascii()));
            }
            Hole::Field(field) => filling.fields[usize::from(field)] = reader.skip().ok()?,
            Hole::Usage => filling.usage = reader.skip().ok().filter(|usage| has_counts(usage))?,
            Hole::Index => filling.choice = builder.response.find_choice(reader.integer().ok()?)?,
            Hole::Logprobs => {
                let budget = Budget::new(builder.limits);
                let segments = builder.choice(filling.choice).logprobs.as_mut()?;
                filling.logprobs = Some((segments.open_mut().checkpoint(), segments.size()));
                let budget = segments.open_budget(budget);
                segments.open_mut().read(&mut reader, budget).ok()?;
                filling.logprobs_text = rest[..reader.position()].trim_ascii();
            }
        }
        Some(reader.position() - usize::from(hole.is_string()))
    }

    /// Merges what the holes held, in the order of a full parse.
    #[inline(always)]
    fn commit(&self, filling: &Filling<'_>, builder: &mut Builder<'_, impl Sink>) {
        let id = filling.choice;
        if !filling.usage.is_empty() {
            builder.usage(filling.usage);
        }
        let fields_at = |wanted: Level| {
            let fields = self.fields.iter().zip(filling.fields);
            fields
                .filter(move |((level, _), _)| *level == wanted)
                .map(|((_, key), value)| Member { key, value })
        };
        fields_at(Level::Response).for_each(|member| builder.field(member));
        if let Some((checkpoint, size_before)) = filling.logprobs {
            let choice = &mut builder.response.choices[id.position];
            if let Some(segments) = &mut choice.logprobs {
                builder.response.retained_bytes += segments.size() - size_before;
                if !choice.content.is_empty() {
                    segments.note_earlier_text(checkpoint);
                }
            }
            builder.sink.note(id, Note::Logprobs(filling.logprobs_text));
        }
        fields_at(Level::Choice).for_each(|member| builder.member(id, Place::Choice, member));
        merge::reasoning(&filling.texts, id, builder);
        fields_at(Level::Message).for_each(|member| builder.member(id, Place::Message, member));
        if let Some((token_id, text)) = filling.token_id {
            builder.token_id(id, token_id, text);
        }
        merge::answer(&filling.texts, id, builder);
        if let Some(arguments) = filling.arguments
            && let Some(number) = builder.choice(id).calls.current()
        {
            builder.text(id, Block::Call(number), arguments);
        }
        builder.flush(id);
    }
}

impl Hole {
    #[inline]
    fn is_string(self) -> bool {
        use Hole::{Arguments, Content, IgnoredString, Reasoning, ReasoningContent, Refusal};
        matches!(self, Content | Refusal | Reasoning | ReasoningContent | Arguments | IgnoredString)
    }
}

/// Adds holes for values that change but are not read: a new id, and copies of the delta.
fn find_copies<'a>(
    chunk: &Chunk<'a>,
    choice: &ChoiceChunk<'a>,
    response: &Response,
    spans: &mut Spans<'a>,
) {
    let id = chunk.id.get(1..chunk.id.len().saturating_sub(1));
    if id != Some(response.id.as_bytes()) && !chunk.id.is_empty() && !response.id.is_empty() {
        spans.push(ignored(chunk.id, Level::Response));
    }
    let [text, message] = choice.mirrors;
    if choice.has_delta && !text.is_empty() {
        spans.push(ignored(text, Level::Choice));
    }
    if choice.has_delta && !message.is_empty() {
        let is_copy = !choice.delta.calls.is_empty();
        spans.push(if is_copy {
            ignored(message, Level::Choice)
        } else {
            (message, Hole::Message)
        });
    }
}

fn ignored(value: &[u8], level: Level) -> (&[u8], Hole) {
    match value {
        [b'"', text @ .., b'"'] => (text, Hole::IgnoredString),
        _ => (value, Hole::Ignored(level)),
    }
}
