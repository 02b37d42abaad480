//! Turns a model's marked-up text into the events of reasoning, content and tool calls.
//!
//! The text passes two stages. The first takes out the `reasoning`, or is the `router` of a format
//! with headers. The second finds the calls in the `answer`, and gives each to a reader of its
//! `body`. What the markers are is in the `table`.
//!
//! Each byte is read a bounded number of times, and the result does not depend on how the text is
//! cut. Nothing is an error: what does not parse goes out as content. A call is closed when it is
//! over, and reasoning when its closing marker comes, even if it had no text.

mod answer;
mod body;
mod call;
mod count;
mod emitter;
mod ids;
mod input;
mod options;
mod pattern;
mod prompt;
mod reasoning;
mod rehearsal;
mod router;
mod schema;
mod table;

pub use emitter::Emitter;
pub use input::End;
pub use options::{ParserOptions, Parsers};
pub use prompt::prompt_end_of_tokens;
pub use table::{format_names, reasoning_parser_names, tool_call_parser_names};

use crate::model::event::Block;
use crate::tokens::classes::{ByteClasses, ByteSet};
use answer::Answer;
use count::ReasoningCount;
use input::Unread;
use reasoning::Reasoning;
use router::Router;
use table::Channel;

#[derive(Clone, Debug)]
enum FirstStage {
    Reasoning(Reasoning),
    Router(Router),
}

/// One choice's parsing state. Every call must be given the parsers that it was made with.
#[derive(Clone, Debug)]
pub struct Parser {
    /// Text without any of these bytes goes to this block as it is, and changes nothing. Nearly all
    /// tokens are such text, so this is all of the parser that they touch.
    passage: Option<(Block, ByteSet)>,
    unread: Unread,
    first_stage: FirstStage,
    answer: Answer,
    count: ReasoningCount,
}

impl Parser {
    /// The state before any text, after a prompt that ends as given, if that is known.
    pub fn new(parsers: &Parsers, prompt_end: Option<&str>) -> Self {
        let prompt_end = parsers.prompt_end.as_deref().or(prompt_end.map(prompt::end_of));
        let mut count = ReasoningCount::new(parsers.skips_markers);
        let mut answer = Answer::new(parsers, router::calls_in(Channel::Content, parsers));
        let first_stage = match parsers.messages {
            Some(format) => {
                FirstStage::Router(Router::new(format, parsers, prompt_end, &mut count))
            }
            None => {
                FirstStage::Reasoning(Reasoning::new(parsers, prompt_end, &mut answer, &mut count))
            }
        };
        Self { passage: None, unread: Unread::default(), first_stage, answer, count }
    }

    /// Whether a call has been parsed.
    pub fn has_calls(&self) -> bool {
        self.answer.tally.parsed > 0
    }

    /// Whether the text has ended within a call that has been sent.
    pub fn has_cut_call(&self) -> bool {
        self.answer.tally.has_cut_call
    }

    /// Chat's `finish_reason` for a choice that has stopped by itself after its parsed calls.
    pub fn reason_for_calls(&self, parsers: &Parsers) -> &'static str {
        match (parsers.is_legacy, self.answer.is_named_call || parsers.names_marked_call) {
            // OpenAI says so whenever the request has named the function.
            (_, true) => "stop",
            (true, false) => "function_call",
            (false, false) => "tool_calls",
        }
    }

    /// A number that no parsed call has, for the engine's own call number `call`.
    pub fn free_number(&self, call: usize) -> usize {
        if self.has_calls() { self.answer.tally.next_number } else { call }
    }

    /// Keeps the calls that are parsed from now on off `number`.
    pub fn reserve_number(&mut self, number: usize) {
        self.answer.tally.next_number = self.answer.tally.next_number.max(number + 1);
    }

    /// How many of the choice's `tokens` so far were reasoning.
    pub fn reasoning_tokens(&self, tokens: u64) -> u64 {
        self.count.of(tokens)
    }

    /// Whether the next token will be a part of the reasoning.
    pub fn is_reasoning(&self) -> bool {
        self.count.is_going()
    }

    /// Where all of a token's `text` goes as it is, if it also leaves the parser as it is.
    #[inline(always)]
    pub(crate) fn block_for(&self, text: &str, classes: ByteClasses) -> Option<Block> {
        let (block, special) = self.passage.as_ref()?;
        special.is_absent_from_token(text, classes).then_some(*block)
    }

    /// Takes more text, which ends within token number `tokens`.
    pub fn push(&mut self, piece: &str, tokens: u64, out: &mut Emitter<'_>) {
        match &self.passage {
            Some((block, special)) if special.is_absent_from(piece) => out.text(*block, piece),
            _ => {
                self.count.now = tokens;
                self.feed(piece, End::NotYet, out);
                self.passage = self.find_passage(out.parsers);
            }
        }
    }

    /// The text ends here, so whatever is held goes out. More text may still be pushed.
    pub fn finish(&mut self, end: End, out: &mut Emitter<'_>) {
        self.feed("", end, out);
        if let FirstStage::Reasoning(reasoning) = &mut self.first_stage {
            reasoning.finish(out);
        }
        self.answer.finish(end, out);
        self.passage = None;
    }

    #[inline]
    fn feed(&mut self, piece: &str, end: End, out: &mut Emitter<'_>) {
        let Self { unread, first_stage, answer, count, .. } = self;
        match first_stage {
            FirstStage::Reasoning(stage) if stage.is_over() => answer.push(piece, out),
            FirstStage::Reasoning(stage) => {
                unread.feed(piece, end, |input| stage.step(input, answer, count, out))
            }
            FirstStage::Router(stage) => {
                unread.feed(piece, end, |input| stage.step(input, answer, count, out))
            }
        }
    }

    #[inline]
    fn find_passage(&self, parsers: &Parsers) -> Option<(Block, ByteSet)> {
        let passage = match &self.first_stage {
            _ if !self.unread.is_empty() => None,
            FirstStage::Reasoning(stage) => stage.passage(&self.answer),
            FirstStage::Router(stage) => stage.passage(&self.answer),
        };
        passage.filter(|(block, _)| match block {
            Block::Reasoning => !parsers.hides_reasoning,
            Block::Call(_) => !parsers.is_legacy,
            _ => true,
        })
    }
}
