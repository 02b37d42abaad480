//! Learns chat's template from a chunk that has just been parsed and merged.
//!
//! Whatever adds up from one chunk to the next must become a hole, or keep the chunk from becoming
//! a template. A value that is only replaced stays fixed, unless it is known to be changing.

use smallvec::SmallVec;

use super::chunk::{ChoiceChunk, Chunk, Member};
use super::fast_path::{BlockPiece, FastPath, Hole, Level, MAX_FIELD_HOLES};
use super::merge::{has_counts, is_placeholder};
use crate::model::event::Block;
use crate::model::response::rules::Rule;
use crate::model::response::{OpenText, Response};
use crate::syntax::body::Frame;

/// An object with more unknown members than this is not worth checking for repeated keys.
const MAX_MEMBERS: usize = 64;

type Spans<'a> = SmallVec<[(&'a [u8], Hole); 8]>;

/// A chunk of one choice, and what it has been merged into.
pub(super) struct Sample<'s, 'a> {
    pub chunk: &'s Chunk<'a>,
    pub choice: &'s ChoiceChunk<'a>,
    pub response: &'s Response,
    /// The slices of the chunk that are expected to differ in the next one.
    pub changing: &'s [&'a [u8]],
}

impl Sample<'_, '_> {
    pub fn is_changing(&self, value: &[u8]) -> bool {
        self.changing.iter().any(|it| std::ptr::eq(*it, value))
    }
}

/// Whether no key comes twice. A second value would undo the first each time that it is merged.
#[inline]
fn has_distinct_keys(members: &[Member<'_>]) -> bool {
    let is_new =
        |at: usize| members[..at].iter().all(|it| it.key.bytes() != members[at].key.bytes());
    members.len() <= MAX_MEMBERS && (1..members.len()).all(is_new)
}

impl FastPath {
    /// Remembers `frame`, which was parsed as `sample`, unless it cannot be replayed.
    pub fn learn(&mut self, frame: &Frame<'_>, sample: &Sample<'_, '_>) -> Option<()> {
        self.choice = sample.response.find_choice(sample.choice.index)?;
        self.fields.clear();
        (self.block_piece, self.call) = (None, None);
        let mut spans = Spans::new();
        self.find_holes(sample, &mut spans)?;
        self.only_text = self.find_only_text(&spans);
        self.template.learn(frame, &mut spans);
        Some(())
    }

    fn find_only_text(&self, spans: &[(&[u8], Hole)]) -> Option<Block> {
        let mut read = spans.iter().filter(|(_, hole)| *hole != Hole::IgnoredString);
        match (read.next(), read.next(), self.call) {
            (Some((_, Hole::Content)), None, None) => Some(Block::Content),
            (Some((_, Hole::Arguments)), None, Some(number)) => Some(Block::Call(number)),
            // The key under which reasoning comes is noted with its first text.
            (Some(([_, ..], Hole::Reasoning | Hole::ReasoningContent)), None, None) => {
                Some(Block::Reasoning)
            }
            _ => None,
        }
    }

    /// Adds the parts of the chunk that may vary to `spans`. It fails if the chunk cannot be replayed.
    fn find_holes<'a>(&mut self, sample: &Sample<'_, 'a>, spans: &mut Spans<'a>) -> Option<()> {
        let Sample { chunk, choice, response, .. } = *sample;
        let delta = &choice.delta;
        if choice.message.is_some() || !choice.finish_reason.is_empty() || !delta.parts.is_empty() {
            return None;
        }
        let texts = [
            (delta.texts.content, Hole::Content),
            (delta.texts.refusal, Hole::Refusal),
            (delta.texts.reasoning, Hole::Reasoning),
            (delta.texts.reasoning_content, Hole::ReasoningContent),
        ];
        for (text, hole) in texts {
            // An empty text beside the real one is a filler, and mostly stays empty.
            if let Some(text) = text.filter(|it| !it.is_empty() || !delta.has_text_or_calls()) {
                spans.push((text.raw(), hole));
            }
        }
        match delta.calls.as_slice() {
            [] => {}
            [call] if call.parsed_arguments.is_empty() && !is_placeholder(call) => {
                self.call = Some(response.choices[self.choice.position].calls.current()?);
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
        find_copies(sample, spans);

        self.find_field_holes(sample, &chunk.extras, Level::Response, spans)?;
        // Only if the fixed part says nothing of its choice can the chunk stand for another's too.
        let is_for_any_choice =
            self.find_field_holes(sample, &choice.extras, Level::Choice, spans)?
                & self.find_field_holes(sample, &delta.extras, Level::Message, spans)?
                && delta.calls.is_empty()
                && delta.role.is_empty()
                && self.block_piece.is_none();
        let index = choice.index_text;
        let index_leads =
            choice.logprobs.is_none() || index.as_ptr() < choice.logprobs_text.as_ptr();
        if response.choices.len() > 1 && is_for_any_choice && !index.is_empty() && index_leads {
            spans.push((index, Hole::Index));
        }
        Some(())
    }

    /// Adds holes for the members that need them, and says whether all did.
    #[inline]
    fn find_field_holes<'a>(
        &mut self,
        sample: &Sample<'_, 'a>,
        members: &[Member<'a>],
        level: Level,
        spans: &mut Spans<'a>,
    ) -> Option<bool> {
        has_distinct_keys(members).then_some(())?;
        let before = spans.len();
        for member in members {
            let key = member.key.bytes();
            match level.rules()(&key) {
                Rule::Last | Rule::First | Rule::Harshest if !sample.is_changing(member.value) => {}
                Rule::Drop => spans.push(ignored(member.value, level)),
                // It may hold the usage, which only a full parse looks for.
                _ if *key == *b"x_groq" => return None,
                _ if self.fields.len() == MAX_FIELD_HOLES => return None,
                rule => {
                    let may_be_piece = matches!(rule, Rule::Blocks);
                    let piece =
                        may_be_piece.then(|| self.find_block_piece(member, sample.response));
                    let whole = (member.value, Hole::Field(self.fields.len() as u8));
                    spans.push(piece.flatten().unwrap_or(whole));
                    self.fields.push((level, key.into()));
                }
            }
        }
        Some(spans.len() - before == members.len())
    }

    /// The hole for the text of `list`, the next field, if that is the first piece of a block here.
    fn find_block_piece<'a>(
        &mut self,
        list: &Member<'a>,
        response: &Response,
    ) -> Option<(&'a [u8], Hole)> {
        self.block_piece.is_none().then_some(())?;
        let message = &response.choices[self.choice.position].message_extra;
        let (open, text) = OpenText::find(message, &list.key.bytes(), list.value)?;
        let before = text.as_ptr().addr() - list.value.as_ptr().addr();
        let margins = (before, list.value.len() - before - text.len());
        self.block_piece = Some(BlockPiece { field: self.fields.len(), open, margins });
        Some((text, Hole::BlockText))
    }
}

/// Adds holes for values that change but are not read: a new id or time, and copies of the delta.
fn find_copies<'a>(sample: &Sample<'_, 'a>, spans: &mut Spans<'a>) {
    let Sample { chunk, choice, response, .. } = *sample;
    if response.created != 0 && sample.is_changing(chunk.created) {
        spans.push(ignored(chunk.created, Level::Response));
    }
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
