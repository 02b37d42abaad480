//! Tells a call that ends reasoning from one that the model only rehearses while it reasons.
//!
//! Both look the same until what follows them. So from a call's opener on, the text is left unread
//! and shown to a parser on trial. The calls are real if the answer ends with them, or with them and
//! the closer of the reasoning. They are reasoning if the model goes on to reason or to answer.

use super::answer::Answer;
use super::emitter::Emitter;
use super::input::{Decided, End, Input};
use super::options::Parsers;
use super::pattern::Patterns;
use crate::model::event::{Block, ChoiceEvent, ChoiceId, Event, Sink};

/// More prose than this after a call shows that the model is still reasoning.
const MAX_PROSE: usize = 256;
/// This much of rehearsed text is read again, since a real call may have begun within it.
const REREAD_BYTES: usize = 320;

/// What the text from the opener on has turned out to be.
#[derive(Clone, Copy, Debug)]
pub(super) enum Verdict {
    /// This many bytes are reasoning.
    Reasoning(usize),
    /// This many bytes are the answer, and only markup follows them.
    Answer(usize),
}

/// Counts the bytes of content that are not white space.
#[derive(Clone, Debug, Default)]
struct Prose(usize);

impl Sink for Prose {
    fn event(&mut self, event: Event<'_>) {
        if let Event::Choice(_, ChoiceEvent::Text(Block::Content, text)) = event {
            self.0 += text.bytes().filter(|byte| !byte.is_ascii_whitespace()).count();
        }
    }
}

#[derive(Clone, Debug)]
pub(super) struct Rehearsal {
    trial: Answer,
    prose: Prose,
    /// How much of the unread text the trial has been shown.
    shown: usize,
    /// The choice's count of tokens at the opener.
    pub tokens: u64,
}

impl Rehearsal {
    pub fn new(parsers: &Parsers, tokens: u64) -> Self {
        let trial = Answer::new(parsers, parsers.tools);
        Self { trial, prose: Prose::default(), shown: 0, tokens }
    }

    /// Looks further into `input`, which starts at the opener and is not consumed.
    pub fn judge(
        &mut self,
        input: Input<'_>,
        closers: Patterns,
        parsers: &Parsers,
    ) -> Decided<Verdict> {
        loop {
            let mut ahead = input.after(self.shown);
            if ahead.peek()?.is_none() {
                return Ok(self.verdict_at_end(
                    input.end,
                    if input.end.is_natural() { MAX_PROSE } else { 0 },
                    parsers,
                ));
            }
            if let Some(closer) = ahead.find(closers)? {
                let is_last = closer.rest.after_space().peek()?.is_none() && input.end.is_natural();
                return Ok(if is_last {
                    self.verdict_at_end(input.end, 0, parsers)
                } else {
                    Verdict::Reasoning(self.shown)
                });
            }
            // A character at a time, so that the verdict does not depend on how the text was cut.
            let character = ahead.take_character();
            self.shown += character.len();
            self.trial
                .push(character, &mut Emitter::new(parsers, &mut self.prose, ChoiceId::default()));
            let most_prose = if self.trial.tally.parsed > 0 { MAX_PROSE } else { 0 };
            if self.prose.0 > most_prose || self.shown > parsers.max_held {
                let mut lengths = self.shown.saturating_sub(REREAD_BYTES).max(1)..;
                return Ok(Verdict::Reasoning(
                    lengths.find(|&it| input.text.is_char_boundary(it)).unwrap_or(0),
                ));
            }
        }
    }

    fn verdict_at_end(&mut self, end: End, most_prose: usize, parsers: &Parsers) -> Verdict {
        self.trial.finish(end, &mut Emitter::new(parsers, &mut self.prose, ChoiceId::default()));
        if self.trial.tally.whole > 0 && self.prose.0 <= most_prose {
            Verdict::Answer(self.shown)
        } else {
            Verdict::Reasoning(self.shown)
        }
    }
}
