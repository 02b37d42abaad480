//! Applies stop strings and parsers to the text among an upstream's events.
//!
//! Only the answer's own text is looked at, and all other events pass as they are. Once a stop
//! string has matched, the choice's later text, calls and logprobs are dropped, while signatures
//! and other fields still pass, since some servers send those last.

use std::collections::BTreeMap;

use super::Options;
use super::reasoning::{RAW_OUTPUTS, send_without_reasoning};
use super::scored::Scored;
use crate::Error;
use crate::decode::{NotesFirst, StopConditions, TextRules, TextState};
use crate::markup::{End, Parsers};
use crate::model::event::{
    Api, Block, CallHead, ChoiceEvent, ChoiceId, Event, Finish, Member, Note, Outcome, Place, Sink,
    StopReason,
};
use crate::syntax::json::Nesting;

/// The members in which servers say what ended a choice. They are wrong once a stop string has.
const FINISH_KEYS: [&[u8]; 3] = [b"stop_reason", b"matched_stop", b"native_finish_reason"];

#[derive(Debug)]
pub(super) struct TextFilter {
    rules: TextRules,
    /// The rules without parsers, in case the client turns out to get completions, which have no
    /// place for what a parser finds.
    for_completions: Option<TextRules>,
    /// The upstream's API.
    source: Api,
    choices: Vec<FilteredChoice>,
}

#[derive(Debug)]
struct FilteredChoice {
    id: ChoiceId,
    source: Api,
    text: TextState,
    /// The numbers that the upstream's own calls have among the parsed ones.
    call_numbers: BTreeMap<usize, usize>,
    /// The upstream's own calls that may have more to come, and how far their JSON has got.
    open_calls: BTreeMap<usize, Nesting>,
    /// Fields that explain the finish, held until it is clear that no stop string came before it.
    finish_fields: Vec<(&'static [u8], Vec<u8>)>,
    is_stopped: bool,
    /// The notes on the tokens whose text comes next.
    scored: Scored,
    /// The latest text was hidden reasoning that the upstream had parsed itself.
    follows_reasoning: bool,
    /// That text was in the chunk that is being read, so the notes are about it too.
    shares_notes: bool,
}

impl TextFilter {
    /// The filter for these stops and parsers, unless there are none.
    pub fn new(
        stop: &StopConditions,
        parsers: Option<Parsers>,
        options: &Options,
    ) -> Result<Option<Self>, Error> {
        let for_engines = [
            ("max_tokens", stop.max_tokens.is_some()),
            ("min_tokens", stop.min_tokens > 0),
            ("stop_token_ids or stop_token_ids_hidden", !stop.hidden_ids.is_empty()),
            ("stop_token_ids_visible", !stop.visible_ids.is_empty()),
            ("ignore_eos", stop.ignore_eos),
        ];
        if let Some((name, _)) = for_engines.into_iter().find(|&(_, is_set)| is_set) {
            return Err(Error::Argument(format!(
                "a relay sees text and no tokens, so it cannot apply stop.{name}; send that to the upstream"
            )));
        }
        if parsers.is_some() && options.to.or(options.api.api()) == Some(Api::Completions) {
            return Err(Error::Argument(
                "parsing needs an API that has reasoning and calls, such as to=\"chat\"".into(),
            ));
        }
        let rules =
            |parsers| TextRules::new(&stop.strings, stop.include_string, parsers, &options.limits);
        let for_completions =
            (parsers.is_some() && options.to.is_none()).then(|| rules(None)).transpose()?;
        let is_needed = parsers.is_some() || !stop.strings.is_empty();
        let filter = Self {
            rules: rules(parsers)?,
            for_completions,
            source: Api::Chat,
            choices: Vec::new(),
        };
        Ok(is_needed.then_some(filter))
    }

    pub fn has_stopped_all_choices(&self) -> bool {
        !self.choices.is_empty() && self.choices.iter().all(|choice| choice.is_stopped)
    }

    /// Passes on to `sink` what is left of `event`, and what it lets out.
    #[inline]
    pub fn pass(&mut self, event: Event<'_>, sink: &mut impl Sink) {
        match event {
            Event::Choice(id, event) => {
                // A reader announces each choice before its other events, in order of position.
                if id.position == self.choices.len() {
                    if let Some(rules) =
                        self.for_completions.take().filter(|_| self.source == Api::Completions)
                    {
                        self.rules = rules;
                    }
                    self.choices.push(FilteredChoice::new(id, self.source, &self.rules));
                }
                self.choices[id.position].pass(event, &self.rules, sink);
            }
            Event::Start(header) => {
                self.source = header.api;
                sink.event(event);
            }
            Event::Field(it) if self.rules.hides_reasoning() && RAW_OUTPUTS.contains(&it.key) => {}
            Event::Error(_) | Event::End => {
                let end = if matches!(event, Event::End) { End::Natural } else { End::Cut };
                for choice in self.choices.iter_mut().filter(|choice| !choice.is_stopped) {
                    choice.text.finish(&self.rules, end, choice.id, sink);
                    sink.choice(choice.id, ChoiceEvent::Flush);
                }
                sink.event(event);
            }
            _ => sink.event(event),
        }
    }
}

impl FilteredChoice {
    fn new(id: ChoiceId, source: Api, rules: &TextRules) -> Self {
        let (text, call_numbers) = (TextState::new(rules, None), BTreeMap::new());
        let (open_calls, finish_fields) = (BTreeMap::new(), Vec::new());
        Self {
            id,
            source,
            text,
            call_numbers,
            open_calls,
            finish_fields,
            is_stopped: false,
            scored: Scored::default(),
            follows_reasoning: false,
            shares_notes: false,
        }
    }

    #[inline]
    fn pass(&mut self, event: ChoiceEvent<'_>, rules: &TextRules, sink: &mut impl Sink) {
        match event {
            ChoiceEvent::Text(Block::Content, text) if !self.is_stopped => {
                match self.scored.is_empty() {
                    true => self.push(text, rules, sink),
                    false => self.push_scored(text, rules, sink),
                }
                (self.follows_reasoning, self.shares_notes) = (false, false);
            }
            ChoiceEvent::Flush => {
                self.release_notes(sink);
                self.shares_notes = false;
                for (key, value) in self.finish_fields.drain(..).filter(|_| !self.is_stopped) {
                    sink.note(self.id, Note::Field(Place::Choice, Member { key, value: &value }));
                }
                sink.choice(self.id, event);
            }
            _ => self.pass_other(event, rules, sink),
        }
    }

    #[inline(always)]
    fn push(&mut self, text: &str, rules: &TextRules, sink: &mut impl Sink) {
        if let Some(stop) = self.text.push(rules, text, true, 0, self.id, sink) {
            let stop_reason = Some(&StopReason::Text(stop.into()));
            // The rest of an open call is dropped too.
            let reason = if self.open_calls.is_empty() { "stop" } else { "length" };
            self.finish(Finish { reason, stop_reason, native_reason: None }, rules, sink);
            self.is_stopped = true;
        }
    }

    /// Pushes text that has notes. Those that cannot be told from the notes of unsent text are dropped.
    #[inline(never)]
    fn push_scored(&mut self, text: &str, rules: &TextRules, sink: &mut impl Sink) {
        let mut scored = std::mem::take(&mut self.scored);
        let stop = self.text.stop_in(rules, text);
        let may_be_cut = stop.is_some() || rules.hides_reasoning();
        match may_be_cut.then(|| scored.by_token(text, self.shares_notes)).flatten() {
            Some(tokens) if tokens.len() > 1 || self.shares_notes => {
                for (notes, piece) in tokens {
                    self.push_token(Some(&notes), piece, rules, sink);
                }
            }
            tokens => {
                let ends_at_stop = |stop| text.find(stop) == text.len().checked_sub(str::len(stop));
                let is_all_sent =
                    tokens.is_some() || scored.has_one_id() || stop.is_none_or(ends_at_stop);
                let notes = Some(&scored).filter(|_| is_all_sent && !self.shares_notes);
                self.push_token(notes, text, rules, sink);
            }
        }
        scored.clear();
        self.scored = scored;
    }

    fn push_token<S: Sink>(
        &mut self,
        notes: Option<&Scored>,
        text: &str,
        rules: &TextRules,
        sink: &mut S,
    ) {
        let (id, notes) = (self.id, notes.filter(|_| !self.text.is_in_hidden_reasoning(rules)));
        if self.is_stopped {
            return;
        }
        if rules.hides_reasoning() {
            let send = notes.map(|notes| move |sink: &mut S| notes.send(id, sink));
            let mut sink = NotesFirst::new(sink, send);
            self.push(text, rules, &mut sink);
            sink.end(self.text.is_in_hidden_reasoning(rules));
        } else {
            if let Some(notes) = notes {
                notes.send(id, sink);
            }
            self.push(text, rules, sink);
        }
    }

    /// Sends the notes that no content has followed, unless their tokens were hidden reasoning.
    #[inline]
    fn release_notes(&mut self, sink: &mut impl Sink) {
        if !self.scored.is_empty() {
            if !self.follows_reasoning && !self.shares_notes {
                self.scored.send(self.id, sink);
            }
            self.scored.clear();
        }
    }

    /// Keeps a note on tokens until their text has come.
    fn hold(&mut self, note: Note<'_>, rules: &TextRules, sink: &mut impl Sink) {
        if self.scored.clashes_with(&note) {
            self.release_notes(sink);
        }
        if !self.is_stopped {
            self.follows_reasoning |= self.text.is_in_hidden_reasoning(rules);
            self.scored.hold(note, rules.hides_reasoning());
        }
    }

    fn pass_other(&mut self, event: ChoiceEvent<'_>, rules: &TextRules, sink: &mut impl Sink) {
        match event {
            ChoiceEvent::Note(note) if Scored::takes(&note) => return self.hold(note, rules, sink),
            ChoiceEvent::Text(Block::Reasoning, _) if rules.hides_reasoning() => {
                (self.follows_reasoning, self.shares_notes) = (true, true);
                return;
            }
            ChoiceEvent::Text(..) | ChoiceEvent::OpenCall(_) => {
                self.follows_reasoning = false;
                self.release_notes(sink);
            }
            ChoiceEvent::Finish(_) => self.release_notes(sink),
            _ => {}
        }
        let number =
            |upstream: usize| self.call_numbers.get(&upstream).copied().unwrap_or(upstream);
        let renumbered = match event {
            ChoiceEvent::Note(Note::Field(Place::Choice, member)) => {
                match FINISH_KEYS.into_iter().find(|&key| key == member.key) {
                    Some(key) => return self.finish_fields.push((key, member.value.to_vec())),
                    None => event,
                }
            }
            ChoiceEvent::Note(
                Note::Field(Place::Message, _) | Note::Signatures(_) | Note::Citations(_),
            ) => event,
            _ if self.is_stopped => return,
            // Held text belongs to this block, and must not be left for the next.
            ChoiceEvent::Close(Block::Content) => {
                self.text.finish(rules, End::Cut, self.id, sink);
                event
            }
            ChoiceEvent::Finish(finish) => return self.finish(finish, rules, sink),
            ChoiceEvent::OpenCall(head) => {
                if !self.call_numbers.contains_key(&head.number) {
                    self.open_calls.insert(head.number, Nesting::default());
                }
                let numbers = self.call_numbers.entry(head.number);
                let number = *numbers.or_insert_with(|| self.text.number_for_call(head.number));
                ChoiceEvent::OpenCall(CallHead { number, ..head })
            }
            ChoiceEvent::Text(Block::Call(call), text) => {
                if let Some(nesting) = self.open_calls.get_mut(&call) {
                    text.bytes().for_each(|byte| nesting.advance(byte));
                    if nesting.is_closed() && text.trim_ascii_end().ends_with(['}', ']']) {
                        self.open_calls.remove(&call);
                    }
                }
                ChoiceEvent::Text(Block::Call(number(call)), text)
            }
            ChoiceEvent::Close(Block::Call(call)) => {
                self.open_calls.remove(&call);
                ChoiceEvent::Close(Block::Call(number(call)))
            }
            ChoiceEvent::Note(Note::Field(Place::Call(call), member)) => {
                ChoiceEvent::Note(Note::Field(Place::Call(number(call)), member))
            }
            ChoiceEvent::Note(Note::Field(Place::Function(call), member)) => {
                ChoiceEvent::Note(Note::Field(Place::Function(number(call)), member))
            }
            _ => event,
        };
        match renumbered {
            ChoiceEvent::Note(note) if rules.hides_reasoning() => {
                send_without_reasoning(note, self.source, self.id, sink)
            }
            _ => sink.choice(self.id, renumbered),
        }
    }

    fn finish(&mut self, mut finish: Finish<'_>, rules: &TextRules, sink: &mut impl Sink) {
        let is_natural = finish.outcome() == Outcome::Finished;
        self.text.finish(
            rules,
            End::of(is_natural, finish.stop_reason, rules.parsers()),
            self.id,
            sink,
        );
        if is_natural && self.text.has_cut_call() {
            finish.reason = "length";
        } else if is_natural && finish.reason == "stop" {
            finish.reason = self.text.reason_for_calls(rules).unwrap_or("stop");
        }
        sink.choice(self.id, ChoiceEvent::Finish(finish));
    }
}
