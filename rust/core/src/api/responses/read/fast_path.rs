//! The template of a delta: its text, logprobs, counter and padding may vary.
//!
//! All that says where the text belongs is fixed, so a matching event goes on with the same part.

use super::CHOICE;
use super::event::{Scores, WireEvent};
use crate::model::event::{Block, Sink};
use crate::model::response::Builder;
use crate::syntax::body::Frame;
use crate::syntax::json::{Reader, Str, count_digits};
use crate::syntax::template::{Input, Template};
use crate::{Limit, Limits};

/// What a hole holds. A hole for a string lies between its quotes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hole {
    Delta,
    IgnoredString,
    Counter,
    Logprobs,
}

#[derive(Clone, Debug)]
pub struct FastPath {
    pub template: Template<Hole>,
    block: Block,
}

impl FastPath {
    pub fn new() -> Self {
        Self { template: Template::default(), block: Block::Content }
    }

    /// Remembers `frame`, whose delta has just been added to `block`.
    pub fn learn(
        &mut self,
        frame: &Frame<'_>,
        event: &WireEvent<'_>,
        block: Block,
        ignores_id: bool,
    ) {
        let mut spans = Vec::with_capacity(5);
        let strings = [
            (event.delta, Hole::Delta),
            (event.obfuscation, Hole::IgnoredString),
            (if ignores_id { event.item_id } else { &[] }, Hole::IgnoredString),
        ];
        for (value, hole) in strings {
            if let [b'"', text @ .., b'"'] = value {
                spans.push((text, hole));
            }
        }
        if counter_length(event.sequence_number) == Some(event.sequence_number.len()) {
            spans.push((event.sequence_number, Hole::Counter));
        }
        // An empty list stays fixed, since most streams have no other.
        if block == Block::Content && event.logprobs.starts_with(b"[") && event.logprobs != b"[]" {
            spans.push((event.logprobs, Hole::Logprobs));
        }
        self.block = block;
        self.template.learn(frame, &mut spans);
    }

    /// Merges the event at the start of `input` if it matches, and returns its length.
    #[inline(always)]
    pub fn replay(
        &self,
        input: &[u8],
        kind: Input,
        builder: &mut Builder<'_, impl Sink>,
    ) -> Option<usize> {
        let (mut delta, mut logprobs, limits) = (Str::default(), &[][..], builder.limits);
        let length = self.template.match_event(
            input,
            kind,
            limits,
            #[inline(always)]
            |hole, rest| match hole {
                Hole::Counter => counter_length(rest.bytes()),
                Hole::Logprobs => {
                    logprobs = any_value(rest.bytes(), limits)?;
                    Some(logprobs.len())
                }
                Hole::Delta | Hole::IgnoredString => {
                    let text = rest.string()?;
                    if hole == Hole::Delta {
                        delta = text;
                    }
                    Some(text.raw().len())
                }
            },
        )?;
        if !logprobs.is_empty() {
            add_logprobs(logprobs, builder.reborrow())?;
        }
        builder.text(CHOICE, self.block, delta);
        builder.flush(CHOICE);
        Some(length)
    }
}

/// The member's value that `bytes` start with. White space before it is left to the full parser.
#[inline(never)]
fn any_value<'a>(bytes: &'a [u8], limits: &Limits) -> Option<&'a [u8]> {
    let mut reader = Reader::within_line(bytes, limits.get(Limit::JsonDepth) - 1);
    reader.skip().ok().filter(|value| value.len() == reader.position())
}

/// Changes nothing if it fails, so that the full parser can say why.
#[inline(never)]
fn add_logprobs(list: &[u8], mut builder: Builder<'_, impl Sink>) -> Option<()> {
    match Scores::read(list, builder.limits).ok()? {
        Some(scores) => builder.logprobs(CHOICE, &scores.rows, &scores.object).ok(),
        None => Some(()),
    }
}

/// The length of the whole number that `bytes` start with.
#[inline(always)]
fn counter_length(bytes: &[u8]) -> Option<usize> {
    let length = count_digits(bytes);
    (length == 1 || (length > 1 && bytes[0] != b'0')).then_some(length)
}
