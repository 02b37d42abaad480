//! Reads a chunk that differs from the last only in one string and in its token counts.

use super::candidate::Candidate;
use super::chunk::{CallChunk, Chunk, Extras, Part, Value};
use super::json_path::Step;
use super::usage::Usage;
use crate::model::event::{Block, Sink};
use crate::model::response::Builder;
use crate::model::response::rules::{self, Rule};
use crate::syntax::body::Frame;
use crate::syntax::json::{Reader, Str};
use crate::syntax::template::{Input, Template};

/// A chunk with more members of its own than this is not worth checking for repeated keys.
const MAX_EXTRAS: usize = 16;

#[derive(Clone, Copy, Debug)]
pub enum Hole {
    /// The inside of the string, with its closing quote.
    String,
    /// The token count with this position.
    Count(usize),
}

/// What the string is the next piece of.
#[derive(Clone, Debug)]
enum Target {
    Text(Block),
    Argument(Vec<Step>),
}

#[derive(Clone, Debug, Default)]
pub struct FastPath {
    pub template: Template<Hole>,
    /// The position of the template's candidate, and where its string goes.
    target: Option<(usize, Target)>,
}

impl FastPath {
    /// Learns from a chunk that has just been merged, if its fixed bytes can change nothing more.
    /// `position` is that of its last candidate.
    pub fn learn(&mut self, frame: &Frame<'_>, chunk: &Chunk<'_>, position: usize) {
        let [candidate] = &chunk.candidates[..] else { return };
        let [part] = &candidate.parts[..] else { return };
        let Some((string, target)) = only_string(part) else { return };
        let is_repeatable = candidate.logprobs.is_empty()
            && candidate.sources.is_empty()
            && has_distinct_keys(&candidate.extras)
            && has_distinct_keys(&chunk.extras)
            && chunk.extras.iter().all(|it| matches!(rules::response(&it.0.bytes()), Rule::Last));
        if !is_repeatable {
            return;
        }
        let data = frame.data.unwrap_or_default();
        let start = string.raw().as_ptr().addr() - data.as_ptr().addr();
        let mut spans = vec![(&data[start..=start + string.raw().len()], Hole::String)];
        let counts = chunk.usage.iter().flat_map(|usage| usage.spans.into_iter().enumerate());
        spans.extend(counts.filter_map(|(slot, span)| Some((span?, Hole::Count(slot)))));
        self.template.learn(frame, &mut spans);
        self.target = Some((position, target));
    }

    #[inline]
    pub fn replay(
        &self,
        (input, kind): (&[u8], Input),
        candidates: &mut [Candidate],
        usage: &mut Usage,
        builder: &mut Builder<'_, impl Sink>,
    ) -> Option<usize> {
        let (position, target) = self.target.as_ref()?;
        let (mut string, mut counts) = (Str::default(), usage.counts);
        let length = self.template.match_event(input, kind, builder.limits, |hole, rest| {
            let mut reader = Reader::within_line(rest.bytes(), 0);
            match hole {
                Hole::String => string = reader.rest_of_string().ok()?,
                Hole::Count(slot) => counts[slot] = reader.integer().ok()?,
            }
            Some(reader.position())
        })?;
        if counts != usage.counts {
            usage.report(counts, builder);
        }
        let candidate = &mut candidates[*position];
        match target {
            Target::Text(block) => candidate.append_text(*block, string, builder),
            // This cannot fail, because the path is already there.
            Target::Argument(path) => {
                _ = candidate.set_argument(path, Value::Piece(string), builder)
            }
        }
        builder.flush(candidate.choice);
        Some(length)
    }
}

/// The string of a part that holds nothing else, and where it goes.
fn only_string<'a>(part: &Part<'a>) -> Option<(Str<'a>, Target)> {
    if part.has_other_members || !part.signature.is_empty() {
        return None;
    }
    match (part.text, &part.call) {
        (Some(text), None) if part.is_thought => Some((text, Target::Text(Block::Reasoning))),
        (Some(text), None) => Some((text, Target::Text(Block::Content))),
        (None, Some(CallChunk { name, args: None, partial_args, .. })) if name.is_empty() => {
            let [(path, Value::Piece(piece))] = &partial_args[..] else { return None };
            Some((*piece, Target::Argument(path.clone())))
        }
        _ => None,
    }
}

fn has_distinct_keys(extras: &Extras<'_>) -> bool {
    let is_new = |at: usize| extras[..at].iter().all(|it| it.0.bytes() != extras[at].0.bytes());
    extras.len() <= MAX_EXTRAS && (0..extras.len()).all(is_new)
}
