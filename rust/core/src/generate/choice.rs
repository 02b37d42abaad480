//! One choice's pipeline: detokenize, match stops, parse, and gather what waits to be sent.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::engine_text;
use super::settings::{Finish, Output, PLACEHOLDER_IDS, Scores, Step, StopReason, StopToken};
use super::surrogates::PairJoiner;
use super::usage::Reported;
use crate::aggregate::Fields;
use crate::chunk::{Api, Delta};
use crate::event::{Block, ChoiceEvent, ChoiceId, Event, Sink};
use crate::markup::{Emitter, Parser, Parsers};
use crate::tokens::logprobs::{PendingEntries, ScoredToken, Speller};
use crate::tokens::stop::{Cursor, StopSet};
use crate::tokens::vocabulary::{Detokenizer, TokenId, Vocabulary};

/// What all choices of a request share.
#[derive(Debug)]
pub(super) struct Pipeline {
    pub api: Api,
    pub vocabulary: Option<Arc<Vocabulary>>,
    pub max_tokens: u64,
    pub min_tokens: u64,
    pub stops: StopSet,
    pub include_stop: bool,
    /// Sorted by id.
    pub stop_tokens: Box<[(TokenId, StopToken)]>,
    pub output: Output,
    pub native_finish_reasons: bool,
    pub parsers: Option<Parsers>,
}

impl Pipeline {
    #[inline]
    pub fn stop_token(&self, id: TokenId) -> Option<StopToken> {
        let position = self.stop_tokens.binary_search_by_key(&id, |(id, _)| *id).ok()?;
        Some(self.stop_tokens[position].1)
    }

    pub fn speller(&self) -> Speller<'_> {
        Speller::new(self.vocabulary.as_deref(), self.output.tokens_as_ids)
    }

    /// Whether a special token's text goes on. Parsers must see their markers.
    fn shows(&self, special: &[u8]) -> bool {
        self.output.keep_special_tokens
            || self.parsers.as_ref().is_some_and(|p| p.is_marker(special))
    }
}

/// State that plain text streams never need, kept out of line so that theirs stays small.
#[derive(Clone, Debug, Default)]
pub(super) struct Details {
    pub entries: PendingEntries,
    pub token_ids: Vec<TokenId>,
    pub extra: Fields,
    /// The calls that the engine has opened, by its own numbers.
    pub calls: BTreeMap<usize, EngineCall>,
    pub reasoning_tokens: u64,
    pub reasoning_pair: PairJoiner,
    pub reported: Reported,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct EngineCall {
    /// The index that the client sees.
    pub index: usize,
    pub is_named: bool,
    pub pair: PairJoiner,
}

#[derive(Clone, Debug, Default)]
pub(super) struct ChoiceState {
    pub tokens: u64,
    pub detokenizer: Detokenizer,
    pub text_pair: PairJoiner,
    pub cursor: Cursor,
    pub has_sent: bool,
    /// Whether anything has been taken, after which it is too late to echo.
    pub has_begun: bool,
    pub has_ids: bool,
    /// Whether the engine has gone on past the end, so that its counts are too high.
    pub is_overrun: bool,
    pub finish: Option<Finish>,
    pub stop_reason: Option<StopReason>,
    pub parser: Option<Box<Parser>>,
    pub details: Option<Box<Details>>,
    pub unsent_tokens: u64,
    /// Characters so far, echo included; counted only where logprobs need it.
    offset: u64,
    pub pending: Delta,
}

impl ChoiceState {
    pub fn new(index: usize, detokenizer: Detokenizer, pipeline: &Pipeline) -> Self {
        Self {
            detokenizer,
            parser: pipeline.parsers.as_ref().map(|parsers| Box::new(Parser::new(parsers))),
            pending: Delta { index: index as i64, ..Delta::default() },
            ..Self::default()
        }
    }

    pub fn details(&mut self) -> &mut Details {
        self.details.get_or_insert_default()
    }

    pub fn reasoning_tokens(&self) -> u64 {
        let parsed = self.parser.as_ref().map_or(0, |parser| parser.reasoning_tokens(self.tokens));
        parsed + self.details.as_ref().map_or(0, |details| details.reasoning_tokens)
    }

    /// The index that the engine's call number `call` has, or would get, beside parsed calls.
    pub fn call_index(&self, call: usize) -> usize {
        match self.details.as_ref().and_then(|details| details.calls.get(&call)) {
            Some(open) => open.index,
            None => self.parser.as_ref().map_or(call, |parser| parser.free_number(call)),
        }
    }

    #[inline]
    pub fn count(&mut self, tokens: u64) {
        self.tokens = self.tokens.saturating_add(tokens);
        self.unsent_tokens = self.unsent_tokens.saturating_add(tokens);
    }

    /// Takes a checked step, but leaves an engine's error to the caller.
    pub fn take_step(&mut self, pipeline: &Pipeline, step: &Step<'_>) {
        self.has_ids |= !step.ids.is_empty();
        let all_taken = match step.text {
            None => {
                if !self.text_pair.is_empty() && !step.ids.is_empty() {
                    self.give_up_text_pair(pipeline);
                }
                self.take_ids(pipeline, step, None)
            }
            Some(text) => {
                let text = &*self.text_pair.join(text, step.halves);
                match engine_text::by_token(text, step, pipeline.speller()) {
                    Some(pieces) => self.take_ids(pipeline, step, Some(&pieces)),
                    None => self.take_engine_text(pipeline, step, text),
                }
            }
        };
        // Unless the engine stops here too, it has not seen the stop string and has gone past it.
        self.is_overrun = !all_taken
            || (step.finish.is_none() && matches!(self.stop_reason, Some(StopReason::Text(_))));
        if self.finish.is_none() {
            // The engine's word on the step's last token beats the token limit.
            match step.finish.as_ref().filter(|_| all_taken) {
                Some(Finish::Error(_)) => {}
                Some(finish) => self.end(pipeline, finish.clone(), step.stop_reason.clone()),
                None => self.end_if_full(pipeline),
            }
        }
    }

    #[inline]
    pub fn note_late_output(&mut self, step: &Step<'_>) {
        if self.finish.is_some() {
            self.is_overrun |= !step.ids.is_empty() || step.tokens > 0;
        }
    }

    #[cold]
    fn give_up_text_pair(&mut self, pipeline: &Pipeline) {
        let replacement = self.text_pair.flush();
        self.take_text(pipeline, replacement);
    }

    pub fn end_if_full(&mut self, pipeline: &Pipeline) {
        if self.tokens >= pipeline.max_tokens && self.finish.is_none() {
            self.end(pipeline, Finish::LENGTH, None);
        }
    }

    /// `pieces` is the engine's own text for each id. Returns whether every id was taken.
    #[inline]
    fn take_ids(&mut self, pipeline: &Pipeline, step: &Step<'_>, pieces: Option<&[&str]>) -> bool {
        let mut scratch = String::new();
        for (row, &id) in step.ids.iter().enumerate() {
            if self.tokens >= pipeline.max_tokens || self.finish.is_some() {
                return false;
            }
            let stop = self.take_id(pipeline, step, row, self.offset);
            if stop.is_none_or(|stop| stop == StopToken::Visible) {
                let shows = |token: &[u8]| pipeline.shows(token);
                let piece = match (pieces, &pipeline.vocabulary) {
                    (Some(pieces), _) => pieces[row],
                    (_, Some(vocabulary)) => {
                        self.detokenizer.push(vocabulary, id, shows, &mut scratch)
                    }
                    (None, None) => "",
                };
                self.take_text(pipeline, piece);
            }
            self.end_at_token(pipeline, id, stop);
        }
        true
    }

    /// For text that cannot be cut by token, so that only its ids are.
    fn take_engine_text(&mut self, pipeline: &Pipeline, step: &Step<'_>, text: &str) -> bool {
        if self.tokens >= pipeline.max_tokens {
            return false;
        }
        let (mut offset, mut stopped, mut all_taken) = (self.offset, None, true);
        for (row, &id) in step.ids.iter().enumerate() {
            stopped = self.take_id(pipeline, step, row, offset).map(|stop| (id, stop));
            if stopped.is_some() {
                all_taken = row + 1 == step.ids.len();
                break;
            }
            if let (Some(scores), Api::Completions) = (&step.scores, pipeline.api) {
                let spelled = scores.spelled.get(row).and_then(Option::as_deref);
                offset += characters(pipeline.speller().bytes(id, spelled).unwrap_or_default());
                offset = offset.min(self.offset + characters(text.as_bytes()));
            }
        }
        if step.ids.is_empty() {
            self.count(step.tokens);
        }
        self.take_text(pipeline, text);
        if let Some((id, stop)) = stopped {
            self.end_at_token(pipeline, id, Some(stop));
        }
        all_taken
    }

    /// Counts and records one id, and says whether it stops the choice.
    #[inline]
    fn take_id(
        &mut self,
        pipeline: &Pipeline,
        step: &Step<'_>,
        row: usize,
        offset: u64,
    ) -> Option<StopToken> {
        let id = step.ids[row];
        self.count(1);
        if let (Some(k), Some(scores)) = (pipeline.output.logprobs, &step.scores) {
            let token =
                ScoredToken { id, scores, row: Some(row), k, offset, speller: pipeline.speller() };
            self.details().entries.push(pipeline.api.logprobs_shape(), &token);
        }
        if pipeline.output.token_ids && id < PLACEHOLDER_IDS {
            self.details().token_ids.push(id);
        }
        pipeline.stop_token(id).filter(|_| self.tokens > pipeline.min_tokens)
    }

    fn end_at_token(&mut self, pipeline: &Pipeline, id: TokenId, stop: Option<StopToken>) {
        match stop.filter(|_| self.finish.is_none()) {
            None => {}
            Some(StopToken::Eos) => self.end(pipeline, Finish::EOS, None),
            Some(_) => self.end(pipeline, Finish::STOP, Some(StopReason::Token(id))),
        }
    }

    #[inline]
    fn take_text(&mut self, pipeline: &Pipeline, piece: &str) {
        if pipeline.api == Api::Completions {
            self.offset += characters(piece.as_bytes());
        }
        if pipeline.stops.passes(self.cursor, piece) {
            return self.release(pipeline, piece);
        }
        let armed = self.tokens > pipeline.min_tokens || pipeline.min_tokens == 0;
        let scan = match pipeline.include_stop {
            true => pipeline.stops.scan_including(&mut self.cursor, piece, armed),
            false => pipeline.stops.scan(&mut self.cursor, piece, armed),
        };
        self.release(pipeline, scan.released);
        self.release(pipeline, scan.passed);
        if let Some(stop) = scan.matched {
            self.detokenizer.flush();
            self.text_pair.flush();
            self.end(pipeline, Finish::STOP, Some(StopReason::Text(stop.into())));
        }
    }

    #[inline]
    fn release(&mut self, pipeline: &Pipeline, text: &str) {
        match (&mut self.parser, &pipeline.parsers) {
            (Some(parser), Some(parsers)) => parser.push(
                parsers,
                text,
                self.tokens,
                &mut Emitter::new(&mut self.pending, ChoiceId::default()),
            ),
            _ => self.pending.content.push_str(text),
        }
    }

    /// Ends the choice and lets out whatever was held.
    #[cold]
    pub fn end(&mut self, pipeline: &Pipeline, finish: Finish, stop_reason: Option<StopReason>) {
        let unfinished_character = self.detokenizer.flush();
        self.take_text(pipeline, unfinished_character);
        self.give_up_text_pair(pipeline);
        if self.finish.is_some() {
            return;
        }
        if let Some(details) = &mut self.details {
            self.pending.reasoning.push_str(details.reasoning_pair.flush());
            for call in details.calls.values_mut().filter(|call| !call.pair.is_empty()) {
                self.pending.call(call.index).arguments.push_str(call.pair.flush());
            }
        }
        let held = pipeline.stops.held(std::mem::take(&mut self.cursor));
        self.release(pipeline, if pipeline.include_stop { "" } else { held });
        let mut has_calls = self.details.as_ref().is_some_and(|details| !details.calls.is_empty());
        if let (Some(parser), Some(parsers)) = (&mut self.parser, &pipeline.parsers) {
            parser.finish(parsers, &mut Emitter::new(&mut self.pending, ChoiceId::default()));
            has_calls |= parser.has_calls();
        }
        if matches!(finish, Finish::Cause(_)) {
            let native = finish.native().filter(|_| pipeline.native_finish_reasons);
            let reason = native.unwrap_or_else(|| finish.on_the_wire(pipeline.api, has_calls));
            self.pending.finish_reason = Some(reason.into());
        }
        (self.finish, self.stop_reason) = (Some(finish), stop_reason);
    }

    /// Puts the prompt first. It passes neither stops nor parsers and is not counted.
    pub fn echo(
        &mut self,
        pipeline: &Pipeline,
        prompt: &[TokenId],
        text: Option<&str>,
        scores: Option<&Scores<'_>>,
    ) {
        let (mut decoded, mut scratch, mut detokenizer) =
            (String::new(), String::new(), Detokenizer::default());
        let k = pipeline.output.prompt_logprobs.or(pipeline.output.logprobs);
        let length = text.map(|text| characters(text.as_bytes()));
        for (position, &id) in prompt.iter().enumerate() {
            if let (Some(k), Some(scores)) = (k, scores) {
                // The first token has no logprob, and its row may be left out.
                let row = (position > 0).then(|| position + scores.values.len() - prompt.len());
                let offset = self.offset.min(length.unwrap_or(u64::MAX));
                let token = ScoredToken { id, scores, row, k, offset, speller: pipeline.speller() };
                self.details().entries.push(pipeline.api.logprobs_shape(), &token);
            }
            if let Some(vocabulary) = &pipeline.vocabulary {
                let shows = |_: &[u8]| pipeline.output.keep_special_tokens;
                let piece = detokenizer.push(vocabulary, id, shows, &mut scratch);
                self.offset += characters(piece.as_bytes());
                decoded.push_str(piece);
            }
        }
        self.offset = length.unwrap_or(self.offset);
        self.pending.content.push_str(text.unwrap_or(&decoded));
    }
}

impl Sink for Delta {
    fn event(&mut self, event: Event<'_>) {
        let Event::Choice(_, event) = event else { return };
        match event {
            ChoiceEvent::Text(Block::Reasoning, text) => self.reasoning.push_str(text),
            ChoiceEvent::Text(Block::Call(number), text) => {
                self.call(number).arguments.push_str(text)
            }
            ChoiceEvent::Text(_, text) => self.content.push_str(text),
            ChoiceEvent::OpenCall(head) => {
                self.open_call(head.number, Some(head.id)).name = Some(head.name.into())
            }
            _ => {}
        }
    }
}

fn characters(text: &[u8]) -> u64 {
    text.iter().filter(|&&byte| byte & 0xC0 != 0x80).count() as u64
}
