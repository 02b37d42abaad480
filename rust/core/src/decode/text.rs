//! The stage that a choice's text passes through: first the stop strings, then the parsers.
//!
//! Stops come first, so they see the text as the model wrote it, markup included. The events are
//! the same however the text is cut into pieces, apart from where their own text is cut.

use crate::markup::{Emitter, End, Parser, Parsers};
use crate::model::event::{Block, ChoiceId, Sink};
use crate::tokens::classes::ByteClasses;
use crate::tokens::stop::{Cursor, StopSet};
use crate::{Error, Limits};

/// The stop strings and parsers that all choices of a request share.
#[derive(Debug)]
pub struct TextRules {
    stops: StopSet,
    include_stop: bool,
    parsers: Option<Box<Parsers>>,
}

impl TextRules {
    /// Compiles the stops. With `include_stop`, the one that matches stays in the text.
    pub fn new(
        stops: &[String],
        include_stop: bool,
        parsers: Option<Parsers>,
        limits: &Limits,
    ) -> Result<Self, Error> {
        Ok(Self {
            stops: StopSet::new(stops, limits)?,
            include_stop,
            parsers: parsers.map(Box::new),
        })
    }

    /// The parsers, if the text is parsed.
    pub fn parsers(&self) -> Option<&Parsers> {
        self.parsers.as_deref()
    }

    /// Whether the client is not to be sent any reasoning, whoever has parsed it.
    pub fn hides_reasoning(&self) -> bool {
        self.parsers().is_some_and(Parsers::hides_reasoning)
    }
}

/// One choice's place in the text. Every call must be given the rules that it was made with.
#[derive(Clone, Debug, Default)]
pub struct TextState {
    cursor: Cursor,
    parser: Option<Box<Parser>>,
}

impl TextState {
    /// The state before any text, after a prompt that ends as given, if that is known.
    pub fn new(rules: &TextRules, prompt_end: Option<&str>) -> Self {
        let parser = rules.parsers().map(|parsers| Box::new(Parser::new(parsers, prompt_end)));
        Self { cursor: Cursor::default(), parser }
    }

    /// Emits what `piece` settles, and returns the stop string that matched, if one did. The rest of
    /// the piece is then dropped, and the caller should [`finish`](Self::finish).
    ///
    /// Unless `armed`, stops are plain text. `tokens` is the choice's count up to and including this
    /// piece, from which the reasoning tokens are counted.
    #[inline]
    pub fn push<'r>(
        &mut self,
        rules: &'r TextRules,
        piece: &str,
        armed: bool,
        tokens: u64,
        choice: ChoiceId,
        sink: &mut impl Sink,
    ) -> Option<&'r str> {
        if rules.stops.passes(self.cursor, piece) {
            self.parse(rules, piece, tokens, choice, sink);
            return None;
        }
        let scan = match rules.include_stop {
            true => rules.stops.scan_including(&mut self.cursor, piece, armed),
            false => rules.stops.scan(&mut self.cursor, piece, armed),
        };
        for text in [scan.released, scan.passed] {
            self.parse(rules, text, tokens, choice, sink);
        }
        scan.matched
    }

    /// The stop string that would match if `piece` were pushed.
    pub fn stop_in<'r>(&self, rules: &'r TextRules, piece: &str) -> Option<&'r str> {
        rules.stops.scan(&mut { self.cursor }, piece, true).matched
    }

    /// Emits whatever is held, because the text has ended. More text may still be pushed.
    pub fn finish(&mut self, rules: &TextRules, end: End, choice: ChoiceId, sink: &mut impl Sink) {
        let held = rules.stops.held(std::mem::take(&mut self.cursor));
        // Reasoning that only ends in the held text has taken all tokens, however many they are.
        self.parse(rules, if rules.include_stop { "" } else { held }, u64::MAX, choice, sink);
        if let (Some(parser), Some(parsers)) = (&mut self.parser, &rules.parsers) {
            parser.finish(end, &mut Emitter::new(parsers, sink, choice));
        }
    }

    /// If a call has been parsed, the `finish_reason` that takes the place of `stop`.
    pub fn reason_for_calls(&self, rules: &TextRules) -> Option<&'static str> {
        let parser = self.parser.as_ref().filter(|parser| parser.has_calls())?;
        Some(parser.reason_for_calls(rules.parsers()?))
    }

    /// Whether the text has ended within a call that has been sent.
    pub fn has_cut_call(&self) -> bool {
        self.parser.as_ref().is_some_and(|parser| parser.has_cut_call())
    }

    /// Whether the next token will be reasoning that the client is not to see.
    #[inline]
    pub fn is_in_hidden_reasoning(&self, rules: &TextRules) -> bool {
        self.parser.as_ref().is_some_and(|parser| parser.is_reasoning() && rules.hides_reasoning())
    }

    /// The number that [`number_for_call`](Self::number_for_call) would give.
    pub fn free_call_number(&self, wanted: usize) -> usize {
        self.parser.as_ref().map_or(wanted, |parser| parser.free_number(wanted))
    }

    /// Reserves a number for a call that was not parsed here, so that no parsed call has the same.
    /// Call this once for each such call, each time with another `wanted`.
    pub fn number_for_call(&mut self, wanted: usize) -> usize {
        let number = self.free_call_number(wanted);
        if let Some(parser) = &mut self.parser {
            parser.reserve_number(number);
        }
        number
    }

    /// How many of the choice's `tokens` so far were parsed as reasoning.
    pub fn reasoning_tokens(&self, tokens: u64) -> u64 {
        self.parser.as_ref().map_or(0, |parser| parser.reasoning_tokens(tokens))
    }

    /// The block that all of a token's text goes to, if pushing it would change no state.
    #[inline(always)]
    pub fn block_for(&self, rules: &TextRules, text: &str, classes: ByteClasses) -> Option<Block> {
        if !rules.stops.passes_token(self.cursor, text, classes) {
            return None;
        }
        match &self.parser {
            Some(parser) => parser.block_for(text, classes),
            None => Some(Block::Content),
        }
    }

    #[inline(always)]
    fn parse(
        &mut self,
        rules: &TextRules,
        text: &str,
        tokens: u64,
        choice: ChoiceId,
        sink: &mut impl Sink,
    ) {
        match (&mut self.parser, &rules.parsers) {
            (Some(parser), Some(parsers)) => {
                parser.push(text, tokens, &mut Emitter::new(parsers, sink, choice));
            }
            _ => sink.text(choice, Block::Content, text),
        }
    }
}
