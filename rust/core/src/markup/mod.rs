//! Turns a model's marked-up text into the events of reasoning, content and tool calls.
//!
//! Each byte is read a bounded number of times, and the result does not depend on how the text is
//! cut. Nothing is an error: what does not parse goes out as content. A call is closed when it is
//! over, and reasoning when its closing marker comes, even if it had no text.

mod call;
mod emitter;
mod formats;
mod json_call;
mod lookahead;
mod schema;
mod tag_call;

pub use emitter::Emitter;

use crate::event::Block;
use crate::tokens::classes::ByteClasses;
use crate::tokens::stop::{Cursor, StopSet};
use crate::{Error, Limit, Limits};
use call::{Call, Progress};
use formats::{Body, ReasoningFormat, ToolFormat};
use json_call::JsonCall;
use lookahead::{Lookahead, Seen};
use schema::Schemas;
use tag_call::{Context, TagCall};

/// The parsers that a request has chosen.
#[derive(Debug)]
pub struct Parsers {
    reasoning: Option<&'static ReasoningFormat>,
    tools: Option<&'static ToolFormat>,
    schemas: Schemas,
    max_calls: usize,
    max_held: usize,
}

impl Parsers {
    /// Looks the two parsers up by name. Without either name there is nothing to parse.
    pub fn new(
        reasoning: Option<&str>,
        tools: Option<&str>,
        limits: &Limits,
    ) -> Result<Option<Self>, Error> {
        let parsers = Self {
            reasoning: reasoning.map(ReasoningFormat::named).transpose()?,
            tools: tools.map(ToolFormat::named).transpose()?,
            schemas: Schemas::default(),
            max_calls: limits.get(Limit::ToolCalls),
            max_held: limits.get(Limit::EventBytes),
        };
        Ok((reasoning.is_some() || tools.is_some()).then_some(parsers))
    }

    /// Whether values are written as plain text, so that only the tools' schemas give their types.
    pub fn needs_schemas(&self) -> bool {
        self.tools.is_some_and(|format| matches!(format.body, Body::Tags(_)))
    }

    /// Takes the request's `tools`, as checked JSON.
    pub fn read_schemas(&mut self, tools: &[u8]) {
        self.schemas = Schemas::read(tools);
    }

    /// Whether reasoning is parsed.
    pub fn has_reasoning(&self) -> bool {
        self.reasoning.is_some()
    }

    /// Whether `token` is markup, which must reach the parsers even if it is a special token.
    pub fn is_marker(&self, token: &[u8]) -> bool {
        let reasoning = self.reasoning.into_iter().flat_map(ReasoningFormat::markers);
        let mut markers = reasoning.chain(self.tools.into_iter().flat_map(ToolFormat::markers));
        markers.any(|marker| marker.as_bytes() == token)
    }
}

#[derive(Clone, Debug)]
enum Phase {
    /// Before it is known whether the answer starts with reasoning.
    Start(&'static ReasoningFormat),
    Reasoning(&'static StopSet),
    /// Where white space may turn out to be the markup around a call.
    Gap {
        format: &'static ToolFormat,
        expects_close: bool,
    },
    /// Plain text, with the marker that can end it.
    Content(Option<&'static StopSet>),
    Call(&'static ToolFormat, Box<(Call, Reading)>),
}

#[derive(Clone, Debug)]
enum Reading {
    Json(JsonCall),
    Tags(TagCall),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Thought {
    None,
    Going,
    EndedAt(u64),
}

/// One choice's parsing state.
#[derive(Clone, Debug)]
pub struct Parser {
    phase: Phase,
    cursor: Cursor,
    lookahead: Lookahead,
    has_calls: bool,
    /// Above the number of every call that is open, be it parsed here or by the engine.
    next_call: usize,
    thought: Thought,
}

impl Parser {
    /// The state before any text.
    pub fn new(parsers: &Parsers) -> Self {
        let starts_open = parsers.reasoning.is_some_and(|format| format.starts_open);
        Self {
            phase: parsers.reasoning.map_or_else(|| answer(parsers), Phase::Start),
            cursor: Cursor::default(),
            lookahead: Lookahead::default(),
            has_calls: false,
            next_call: 0,
            thought: if starts_open { Thought::Going } else { Thought::None },
        }
    }

    /// Whether a call has been opened.
    pub fn has_calls(&self) -> bool {
        self.has_calls
    }

    /// A number that no parsed call has, for the engine's own call number `call`.
    pub fn free_number(&self, call: usize) -> usize {
        if self.has_calls { self.next_call } else { call }
    }

    /// Keeps the calls that are parsed from now on off `number`.
    pub fn reserve_number(&mut self, parsers: &Parsers, number: usize) {
        self.next_call = self.next_call.max(number + 1);
        if let Phase::Call(_, state) = &mut self.phase
            && !state.0.is_sent()
        {
            (state.0.number, state.0.may_open) =
                (self.next_call, self.next_call < parsers.max_calls);
        }
    }

    /// The tokens up to the end of the reasoning, markers included, of `tokens` so far.
    pub fn reasoning_tokens(&self, tokens: u64) -> u64 {
        match self.thought {
            Thought::None => 0,
            Thought::Going => tokens,
            Thought::EndedAt(count) => count.min(tokens),
        }
    }

    /// Where all of `text` goes as it is, if it also leaves the parser as it is.
    #[inline(always)]
    pub(crate) fn block_for(&self, text: &str, classes: ByteClasses) -> Option<Block> {
        let passes = |marker: &StopSet| marker.passes_token(self.cursor, text, classes);
        match &self.phase {
            Phase::Content(open) => open.is_none_or(passes).then_some(Block::Content),
            Phase::Reasoning(close) => passes(close).then_some(Block::Reasoning),
            Phase::Call(format, state) if !classes.meets(ByteClasses::ESCAPED) => {
                let (call, reading) = &**state;
                let passes = match (reading, &format.body) {
                    (Reading::Json(reading), _) => reading.is_in_argument_string(),
                    (Reading::Tags(reading), Body::Tags(tags)) => reading.passes(tags, text),
                    (Reading::Tags(_), Body::Json) => false,
                };
                (passes && call.is_sent()).then_some(Block::Call(call.number))
            }
            _ => None,
        }
    }

    /// Takes more text, which ends within token number `tokens`.
    pub fn push(&mut self, parsers: &Parsers, mut input: &str, tokens: u64, out: &mut Emitter<'_>) {
        while !input.is_empty() {
            let unread = self.advance(parsers, &mut input, tokens, out);
            self.push(parsers, &unread, tokens, out);
        }
    }

    /// Consumes input up to the end of the phase. Returns any consumed text that belongs to the next.
    fn advance(
        &mut self,
        parsers: &Parsers,
        input: &mut &str,
        tokens: u64,
        out: &mut Emitter<'_>,
    ) -> String {
        match self.phase {
            Phase::Start(format) => {
                let seen = self.lookahead.advance(input, &[format.open], "");
                if seen != Seen::Undecided {
                    return self.leave_start(parsers, format, seen != Seen::Other);
                }
            }
            Phase::Reasoning(close) => {
                if search(close, &mut self.cursor, input, Block::Reasoning, out) {
                    out.close(Block::Reasoning);
                    (self.phase, self.thought) = (answer(parsers), Thought::EndedAt(tokens));
                }
            }
            Phase::Gap { format, expects_close } => {
                return self.cross_gap(parsers, format, expects_close, input);
            }
            Phase::Content(None) => out.content(std::mem::take(input)),
            Phase::Content(Some(open)) => {
                if let (true, Some(format)) =
                    (search(open, &mut self.cursor, input, Block::Content, out), parsers.tools)
                {
                    self.start_call(parsers, format, format.open.text().to_owned(), false);
                }
            }
            Phase::Call(format, _) => return self.read_call(parsers, format, input, out),
        }
        String::new()
    }

    fn leave_start(
        &mut self,
        parsers: &Parsers,
        format: &'static ReasoningFormat,
        opened: bool,
    ) -> String {
        let consumed = self.lookahead.drain();
        if opened || format.starts_open {
            (self.phase, self.thought) =
                (Phase::Reasoning(format.close.searcher()), Thought::Going);
        } else {
            self.phase = answer(parsers);
        }
        if opened { String::new() } else { consumed }
    }

    fn cross_gap(
        &mut self,
        parsers: &Parsers,
        format: &'static ToolFormat,
        expects_close: bool,
        input: &mut &str,
    ) -> String {
        let unused = format.open.text();
        let close = if expects_close { format.close } else { unused };
        let markers = [format.open.text(), close, if format.whole_answer { "{" } else { unused }];
        let separators = if format.whole_answer && self.has_calls() { ";," } else { "" };
        match self.lookahead.advance(input, &markers, separators) {
            Seen::Undecided => {}
            Seen::Marker(marker) if marker == format.close => {
                self.lookahead.drain();
                self.phase = Phase::Gap { format, expects_close: false };
            }
            Seen::Marker(marker) => {
                let consumed = self.lookahead.drain();
                self.start_call(parsers, format, consumed, marker == "{");
            }
            Seen::Other => {
                self.phase = content(format);
                return self.lookahead.drain();
            }
        }
        String::new()
    }

    fn start_call(
        &mut self,
        parsers: &Parsers,
        format: &'static ToolFormat,
        text: String,
        unmarked: bool,
    ) {
        let call = Call {
            number: self.next_call,
            unsent_text: Some(text),
            may_open: self.next_call < parsers.max_calls,
        };
        let reading = match format.body {
            Body::Json => Reading::Json(JsonCall::new(unmarked, format.close)),
            Body::Tags(_) => Reading::Tags(TagCall::default()),
        };
        self.phase = Phase::Call(format, Box::new((call, reading)));
    }

    fn read_call(
        &mut self,
        parsers: &Parsers,
        format: &'static ToolFormat,
        input: &mut &str,
        out: &mut Emitter<'_>,
    ) -> String {
        let Phase::Call(_, state) = &mut self.phase else { return String::new() };
        let (call, reading) = &mut **state;
        let (progress, held) = match (reading, &format.body) {
            (Reading::Tags(reading), Body::Tags(tags)) => {
                let context = &mut Context { tags, schemas: &parsers.schemas, call, out };
                let progress = reading.advance(input, context);
                if reading.held() > parsers.max_held {
                    reading.settle_for_text(context);
                }
                (progress, 0)
            }
            (Reading::Json(reading), _) => (reading.advance(input, call, out), reading.held()),
            (Reading::Tags(_), Body::Json) => (Progress::Over(String::new()), 0),
        };
        if call.is_sent() {
            (self.has_calls, self.next_call) = (true, self.next_call.max(call.number + 1));
        }
        match progress {
            Progress::Over(unread) => {
                self.end_call(out);
                return unread;
            }
            _ if call.unsent_text.as_ref().map_or(held, String::len) > parsers.max_held => {
                self.finish(parsers, out)
            }
            Progress::Going => {}
        }
        String::new()
    }

    fn end_call(&mut self, out: &mut Emitter<'_>) {
        let Phase::Call(format, state) = &self.phase else { return };
        self.phase = match &state.0.unsent_text {
            None => {
                out.close(Block::Call(state.0.number));
                Phase::Gap { format, expects_close: !format.close.is_empty() }
            }
            Some(text) => {
                out.content(text);
                content(format)
            }
        };
    }

    /// The text ends here: lets out whatever is held.
    pub fn finish(&mut self, parsers: &Parsers, out: &mut Emitter<'_>) {
        let cursor = std::mem::take(&mut self.cursor);
        match &mut self.phase {
            &mut Phase::Start(format) => {
                let unread = self.leave_start(parsers, format, false);
                self.push(parsers, &unread, 0, out);
                self.finish(parsers, out);
            }
            Phase::Reasoning(close) => out.text(Block::Reasoning, close.held(cursor)),
            Phase::Content(open) => out.content(open.map_or("", |open| open.held(cursor))),
            Phase::Gap { format, expects_close } => {
                let partial = self.lookahead.partial();
                let cut_markup =
                    partial.is_empty() || (*expects_close && format.close.starts_with(partial));
                let text = self.lookahead.drain();
                out.content(if self.has_calls && cut_markup { "" } else { &text });
            }
            Phase::Call(format, state) => {
                match (&mut **state, &format.body) {
                    ((call, Reading::Tags(reading)), Body::Tags(tags)) => {
                        reading.finish(&mut Context { tags, schemas: &parsers.schemas, call, out });
                    }
                    ((call, Reading::Json(reading)), _) => reading.finish(call, out),
                    ((_, Reading::Tags(_)), Body::Json) => {}
                }
                self.end_call(out);
            }
        }
    }
}

/// The phase in which the answer proper starts.
fn answer(parsers: &Parsers) -> Phase {
    parsers.tools.map_or(Phase::Content(None), |format| Phase::Gap { format, expects_close: false })
}

fn content(format: &'static ToolFormat) -> Phase {
    Phase::Content((!format.whole_answer).then(|| format.open.searcher()))
}

/// Emits input as text of `block` up to a marker, and says whether one was found.
fn search(
    marker: &StopSet,
    cursor: &mut Cursor,
    input: &mut &str,
    block: Block,
    out: &mut Emitter<'_>,
) -> bool {
    let scan = marker.scan(cursor, input, true);
    out.text(block, scan.released);
    out.text(block, scan.passed);
    *input = scan.rest;
    scan.matched.is_some()
}
