//! Marked-up model text to reasoning, content and tool calls, reading each byte a bounded number
//! of times. Nothing is an error: what does not parse goes out as content.

mod call;
mod formats;
mod json_call;
mod lookahead;
mod schema;
mod tag_call;

use crate::chunk::{Channel, Delta};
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

    pub fn needs_schemas(&self) -> bool {
        self.tools.is_some_and(|format| matches!(format.body, Body::Tags(_)))
    }

    /// Takes the request's `tools`, as checked JSON.
    pub fn read_schemas(&mut self, tools: &[u8]) {
        self.schemas = Schemas::read(tools);
    }

    pub fn has_reasoning(&self) -> bool {
        self.reasoning.is_some()
    }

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
    /// Above the index of every call that is open, be it parsed here or by the engine.
    next_call: usize,
    thought: Thought,
}

impl Parser {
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

    pub fn has_calls(&self) -> bool {
        self.has_calls
    }

    /// An index that no parsed call has, for the engine's own call number `call`.
    pub fn free_index(&self, call: usize) -> usize {
        if self.has_calls { self.next_call } else { call }
    }

    /// Keeps the calls that are parsed from now on off `index`.
    pub fn reserve_index(&mut self, parsers: &Parsers, index: usize) {
        self.next_call = self.next_call.max(index + 1);
        if let Phase::Call(_, state) = &mut self.phase
            && !state.0.is_sent()
        {
            (state.0.index, state.0.may_open) =
                (self.next_call, self.next_call < parsers.max_calls);
        }
    }

    /// The tokens up to the end of the reasoning, markers included, of `tokens` so far.
    pub fn reasoning_tokens(&self, tokens: u64) -> u64 {
        match self.thought {
            Thought::None => 0,
            Thought::Going => tokens,
            Thought::EndedAt(count) => count,
        }
    }

    /// Where all of `text` goes as it is, if it also leaves the parser as it is.
    #[inline(always)]
    pub(crate) fn channel_for(&self, text: &str, classes: ByteClasses) -> Option<Channel> {
        let passes = |marker: &StopSet| marker.passes_token(self.cursor, text, classes);
        match &self.phase {
            Phase::Content(open) => open.is_none_or(passes).then_some(Channel::Content),
            Phase::Reasoning(close) => passes(close).then_some(Channel::Reasoning),
            Phase::Call(format, state) if !classes.meets(ByteClasses::ESCAPED) => {
                let (call, reading) = &**state;
                let passes = match (reading, &format.body) {
                    (Reading::Json(reading), _) => reading.is_in_argument_string(),
                    (Reading::Tags(reading), Body::Tags(tags)) => reading.passes(tags, text),
                    (Reading::Tags(_), Body::Json) => false,
                };
                (passes && call.is_sent()).then_some(Channel::Arguments { call: call.index })
            }
            _ => None,
        }
    }

    /// Takes more text, which ends within token number `tokens`.
    pub fn push(&mut self, parsers: &Parsers, mut input: &str, tokens: u64, out: &mut Delta) {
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
        out: &mut Delta,
    ) -> String {
        match self.phase {
            Phase::Start(format) => {
                let seen = self.lookahead.advance(input, &[format.open], "");
                if seen != Seen::Undecided {
                    return self.leave_start(parsers, format, seen != Seen::Other);
                }
            }
            Phase::Reasoning(close) => {
                if search(close, &mut self.cursor, input, &mut out.reasoning) {
                    (self.phase, self.thought) = (answer(parsers), Thought::EndedAt(tokens));
                }
            }
            Phase::Gap { format, expects_close } => {
                return self.cross_gap(parsers, format, expects_close, input);
            }
            Phase::Content(None) => out.content.push_str(std::mem::take(input)),
            Phase::Content(Some(open)) => {
                if let (true, Some(format)) =
                    (search(open, &mut self.cursor, input, &mut out.content), parsers.tools)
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
        let consumed = self.lookahead.take();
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
                self.lookahead.take();
                self.phase = Phase::Gap { format, expects_close: false };
            }
            Seen::Marker(marker) => {
                let consumed = self.lookahead.take();
                self.start_call(parsers, format, consumed, marker == "{");
            }
            Seen::Other => {
                self.phase = content(format);
                return self.lookahead.take();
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
            index: self.next_call,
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
        out: &mut Delta,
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
            (self.has_calls, self.next_call) = (true, self.next_call.max(call.index + 1));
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

    fn end_call(&mut self, out: &mut Delta) {
        let Phase::Call(format, state) = &self.phase else { return };
        self.phase = match &state.0.unsent_text {
            None => Phase::Gap { format, expects_close: !format.close.is_empty() },
            Some(text) => {
                out.content.push_str(text);
                content(format)
            }
        };
    }

    /// The text ends here: lets out whatever is held.
    pub fn finish(&mut self, parsers: &Parsers, out: &mut Delta) {
        let cursor = std::mem::take(&mut self.cursor);
        match &mut self.phase {
            &mut Phase::Start(format) => {
                let unread = self.leave_start(parsers, format, false);
                self.push(parsers, &unread, 0, out);
                self.finish(parsers, out);
            }
            Phase::Reasoning(close) => out.reasoning.push_str(close.held(cursor)),
            Phase::Content(open) => out.content.push_str(open.map_or("", |open| open.held(cursor))),
            Phase::Gap { format, expects_close } => {
                let partial = self.lookahead.partial();
                let cut_markup =
                    partial.is_empty() || (*expects_close && format.close.starts_with(partial));
                let text = self.lookahead.take();
                out.content.push_str(if self.has_calls && cut_markup { "" } else { &text });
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

/// Moves input to `text` up to a marker, and says whether one was found.
fn search(marker: &StopSet, cursor: &mut Cursor, input: &mut &str, text: &mut String) -> bool {
    let scan = marker.scan(cursor, input, true);
    text.push_str(scan.released);
    text.push_str(scan.passed);
    *input = scan.rest;
    scan.matched.is_some()
}
