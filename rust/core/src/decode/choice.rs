//! One choice's way from ids or text to events.
//!
//! Tokens are judged one at a time, so a step of many gives the same answer as many steps of one.
//! Whatever follows a stop or the token limit is dropped and not counted.

use smallvec::SmallVec;

use super::engine_parsed::EngineParsed;
use super::stopping::StopToken;
use super::surrogates::PairJoiner;
use super::{NotesFirst, Rules, Step, TextState, characters, engine_text};
use crate::Error;
use crate::markup::End;
use crate::model::event::{
    Api, Block, Cause, ChoiceEvent, ChoiceId, Finish, Note, Sink, StopReason,
};
use crate::tokens::classes::ByteClasses;
use crate::tokens::logprobs::{PLACEHOLDER_IDS, ScoredToken};
use crate::tokens::vocabulary::{Detokenizer, TokenId};

/// The state of one choice. Every call must be given the rules that it was made with, and nothing
/// that emits events may be called once the choice has a [`cause`](Self::cause).
#[derive(Clone, Debug, Default)]
pub struct ChoiceDecoder {
    position: usize,
    pub(super) tokens: u64,
    detokenizer: Detokenizer,
    text_pair: PairJoiner,
    pub(super) text: TextState,
    has_ids: bool,
    is_overrun: bool,
    /// Characters so far, echo included; counted only where logprobs need it.
    pub(super) offset: u64,
    pub(super) engine_parsed: Option<Box<EngineParsed>>,
    ending: Option<Box<Ending>>,
}

#[derive(Clone, Debug)]
struct Ending {
    cause: Cause,
    stop_reason: Option<StopReason>,
}

/// A token whose only effect, besides being counted, is one piece of text.
#[derive(Clone, Copy, Debug)]
pub struct PlainToken<'a> {
    /// Where the text goes.
    pub block: Block,
    /// The text.
    pub text: &'a str,
    /// False if the text is known to need no escapes in JSON.
    pub may_need_escapes: bool,
}

impl ChoiceDecoder {
    /// The state of the choice at `position`, which continues `prompt`.
    pub fn new(rules: &Rules, position: usize, prompt: &[TokenId]) -> Self {
        let text = TextState::new(&rules.text, rules.end_for_parsers(prompt).as_deref());
        Self { position, detokenizer: rules.detokenizer_after(prompt), text, ..Self::default() }
    }

    /// Gives the prompt of a choice that has not begun.
    pub fn set_prompt(&mut self, rules: &Rules, prompt: &[TokenId]) {
        self.detokenizer = rules.detokenizer_after(prompt);
        if let Some(end) = rules.end_for_parsers(prompt) {
            self.set_prompt_end(rules, &end);
        }
    }

    /// Gives the text that the prompt of a choice that has not begun ends with.
    pub fn set_prompt_end(&mut self, rules: &Rules, text: &str) {
        self.text = TextState::new(&rules.text, Some(text));
    }

    /// The choice that this decoder's events belong to.
    #[inline]
    pub fn id(&self) -> ChoiceId {
        ChoiceId::at(self.position)
    }

    /// How many tokens have been counted.
    #[inline]
    pub fn tokens(&self) -> u64 {
        self.tokens
    }

    /// How many of them were reasoning.
    pub fn reasoning_tokens(&self) -> u64 {
        let given = self.engine_parsed.as_ref().map_or(0, |parsed| parsed.reasoning_tokens);
        self.text.reasoning_tokens(self.tokens).saturating_add(given)
    }

    /// Whether the choice has ended.
    #[inline]
    pub fn has_ended(&self) -> bool {
        self.ending.is_some()
    }

    /// Why the choice has ended, if it has.
    pub fn cause(&self) -> Option<&Cause> {
        self.ending.as_ref().map(|ending| &ending.cause)
    }

    /// The stop that has ended the choice, if one has.
    pub fn stop_reason(&self) -> Option<&StopReason> {
        self.ending.as_ref()?.stop_reason.as_ref()
    }

    /// Whether the engine has given any token id.
    pub fn has_ids(&self) -> bool {
        self.has_ids
    }

    /// Whether the engine has given anything, even if no event has come of it yet.
    pub fn has_input(&self) -> bool {
        self.tokens > 0 || !self.text_pair.is_empty() || self.has_ended()
    }

    /// Whether the engine has gone on past the end, so that its own counts are too high.
    pub fn is_overrun(&self) -> bool {
        self.is_overrun
    }

    /// Says why `step` cannot be decoded, if it cannot.
    #[inline]
    pub fn check(&self, rules: &Rules, step: &Step<'_>) -> Result<(), Error> {
        let refuse = |message: &str| Err(Error::Argument(message.into()));
        if let Some(negative) = step.ids.iter().find(|&&id| id < 0) {
            return refuse(&format!("ids must not be negative: {negative}"));
        }
        if let Some(scores) = &step.scores {
            scores.check_for_step(step.ids)?;
        }
        if self.has_ended() || step.ids.is_empty() {
            Ok(())
        } else if step.text.is_none() && rules.vocabulary.is_none() {
            refuse("ids cannot be decoded: this generator has no vocabulary")
        } else if step.scores.is_none() && rules.output.logprobs.is_some() {
            refuse("logprobs are missing, and this generator was asked for them")
        } else {
            Ok(())
        }
    }

    /// The text of `id`, which is `given` if the engine has its own, if the token is plain. The
    /// notes that the rules may ask for are not considered. A caller that sends the text must then
    /// call [`count_plain`](Self::count_plain).
    #[inline(always)]
    pub fn peek_plain<'r>(
        &self,
        rules: &'r Rules,
        id: TokenId,
        given: Option<&'r str>,
    ) -> Option<PlainToken<'r>> {
        let goes_on = !self.has_ended()
            && self.text_pair.is_empty()
            && self.tokens < rules.max_tokens.saturating_sub(1);
        let (text, classes) = match given {
            _ if !goes_on => return None,
            None => self.detokenizer.peek(rules.vocabulary()?, id)?,
            Some(text) if text.is_empty() || id < 0 => return None,
            Some(text) => (text, ByteClasses::of_text(text.as_bytes())),
        };
        if rules.stop_tokens.get(id).is_some() {
            return None;
        }
        let block = self.text.block_for(&rules.text, text, classes)?;
        Some(PlainToken { block, text, may_need_escapes: classes.meets(ByteClasses::ESCAPED) })
    }

    /// Counts a token that [`peek_plain`](Self::peek_plain) has just returned.
    #[inline(always)]
    pub fn count_plain(&mut self) {
        self.tokens += 1;
        self.has_ids = true;
    }

    /// Whether the client is to be told `id`, if that is the next token.
    #[inline]
    pub fn shows_id(&self, rules: &Rules, id: TokenId) -> bool {
        rules.output.token_ids
            && id < PLACEHOLDER_IDS
            && !self.text.is_in_hidden_reasoning(&rules.text)
    }

    /// Decodes a checked step. An engine's error is left to the caller, since it ends all choices.
    pub fn step(&mut self, rules: &Rules, step: &Step<'_>, sink: &mut impl Sink) {
        self.has_ids |= !step.ids.is_empty();
        let used_all = match step.text {
            None => {
                if !self.text_pair.is_empty() && !step.ids.is_empty() {
                    self.give_up_text_pair(rules, sink);
                }
                self.push_ids(rules, step, None, sink)
            }
            Some(text) => {
                let text = &*self.text_pair.join(text, step.halves);
                match engine_text::by_token(text, step, rules.speller()) {
                    Some(pieces) => self.push_ids(rules, step, Some(&pieces), sink),
                    None => self.push_uncut_text(rules, step, text, sink),
                }
            }
        };
        // Unless the engine stops here too, it has not seen the stop string and has gone past it.
        self.is_overrun = !used_all
            || (step.finish.is_none() && matches!(self.stop_reason(), Some(StopReason::Text(_))));
        if !self.has_ended() {
            // The engine's word on the step's last token beats the token limit.
            match step.finish.as_ref().filter(|_| used_all) {
                Some(Cause::Error(_)) => {}
                Some(cause) => self.end(rules, cause.clone(), step.stop_reason.clone(), sink),
                None => self.end_if_full(rules, sink),
            }
        }
    }

    /// Drops a step that has come after the end.
    pub fn skip(&mut self, step: &Step<'_>) {
        self.is_overrun |= !step.ids.is_empty() || self.tokens_without_ids(step) > 0;
    }

    /// Ends the choice if it has as many tokens as it may have.
    #[inline]
    pub fn end_if_full(&mut self, rules: &Rules, sink: &mut impl Sink) {
        if self.tokens >= rules.max_tokens && !self.has_ended() {
            self.end(rules, Cause::Length, None, sink);
        }
    }

    /// Emits whatever was held, and then the finish, unless the cause is an error.
    #[cold]
    pub fn end(
        &mut self,
        rules: &Rules,
        mut cause: Cause,
        stop_reason: Option<StopReason>,
        sink: &mut impl Sink,
    ) {
        let unfinished_character = self.detokenizer.flush();
        self.push_text(rules, unfinished_character, sink);
        self.give_up_text_pair(rules, sink);
        // The U+FFFD that stands for either may have completed a stop string.
        if self.has_ended() {
            return;
        }
        let (id, mut has_calls, mut has_cut_call) = (self.id(), false, false);
        if let Some(parsed) = &mut self.engine_parsed {
            parsed.finish(id, sink);
            (has_calls, has_cut_call) = (parsed.has_calls(), parsed.has_cut_call());
        }
        self.text.finish(
            &rules.text,
            End::of(cause.is_natural(), stop_reason.as_ref(), rules.text.parsers()),
            id,
            sink,
        );
        let has_any_call =
            has_calls || has_cut_call || self.text.reason_for_calls(&rules.text).is_some();
        if rules.needs_call && !has_any_call && matches!(cause, Cause::Stop | Cause::Eos) {
            cause = Cause::Error("the model did not make the call that tool_choice forces".into());
        }
        if let Some(mut reason) = cause.finish_reason(rules.api, has_calls) {
            if matches!(cause, Cause::Stop | Cause::Eos) {
                reason = self.text.reason_for_calls(&rules.text).unwrap_or(reason);
            }
            if cause.is_natural() && (has_cut_call || self.text.has_cut_call()) {
                reason = "length";
            }
            let finish = Finish { reason, native_reason: None, stop_reason: stop_reason.as_ref() };
            sink.choice(id, ChoiceEvent::Finish(finish));
        }
        self.ending = Some(Box::new(Ending { cause, stop_reason }));
    }

    #[inline]
    pub(super) fn count(&mut self, tokens: u64) {
        self.tokens = self.tokens.saturating_add(tokens);
    }

    #[inline]
    fn tokens_without_ids(&self, step: &Step<'_>) -> u64 {
        let has_text = || step.text.is_some_and(|text| !text.is_empty() || !step.halves.is_empty());
        step.tokens.unwrap_or_else(|| u64::from(!self.has_ids && has_text()))
    }

    #[cold]
    fn give_up_text_pair(&mut self, rules: &Rules, sink: &mut impl Sink) {
        let replacement = self.text_pair.flush();
        self.push_text(rules, replacement, sink);
    }

    /// `pieces` is the engine's own text for each id. Returns whether every id was used.
    #[inline]
    fn push_ids(
        &mut self,
        rules: &Rules,
        step: &Step<'_>,
        pieces: Option<&[&str]>,
        sink: &mut impl Sink,
    ) -> bool {
        let mut scratch = String::new();
        for (row, &id) in step.ids.iter().enumerate() {
            if self.tokens >= rules.max_tokens || self.has_ended() {
                return false;
            }
            let stop = self.count_id(rules, id);
            let piece = match (pieces, &rules.vocabulary) {
                _ if stop.is_some_and(|stop| stop != StopToken::Visible) => None,
                (Some(pieces), _) => Some(pieces[row]),
                (_, Some(vocabulary)) => {
                    Some(self.detokenizer.push(vocabulary, id, |it| rules.shows(it), &mut scratch))
                }
                (None, None) => Some(""),
            };
            self.push_noted(rules, step, &[(row, self.offset)], piece, sink);
            if let Some(stop) = stop {
                self.end_at_token(rules, id, stop, sink);
            }
        }
        true
    }

    /// For text that cannot be cut by token, so that only its ids are. Returns whether all were used.
    fn push_uncut_text(
        &mut self,
        rules: &Rules,
        step: &Step<'_>,
        text: &str,
        sink: &mut impl Sink,
    ) -> bool {
        if self.tokens >= rules.max_tokens {
            return false;
        }
        let (mut offset, mut stopped, mut used_all) = (self.offset, None, true);
        let (mut end_offset, mut rows) = (None, SmallVec::<[_; 8]>::new());
        for (row, &id) in step.ids.iter().enumerate() {
            rows.push((row, offset));
            stopped = self.count_id(rules, id).map(|stop| (id, stop));
            if stopped.is_some() {
                used_all = row + 1 == step.ids.len();
                break;
            }
            if let (Some(scores), Api::Completions) = (&step.scores, rules.api) {
                let spelled = scores.spelled.get(row).and_then(Option::as_deref);
                offset += characters(rules.speller().bytes(id, spelled).unwrap_or_default());
                let end =
                    end_offset.get_or_insert_with(|| self.offset + characters(text.as_bytes()));
                offset = offset.min(*end);
            }
        }
        if step.ids.is_empty() {
            self.count(self.tokens_without_ids(step));
        }
        self.push_noted(rules, step, &rows, Some(text), sink);
        if let Some((id, stop)) = stopped {
            self.end_at_token(rules, id, stop, sink);
        }
        used_all
    }

    /// Counts one id, and says whether it stops the choice.
    #[inline]
    fn count_id(&mut self, rules: &Rules, id: TokenId) -> Option<StopToken> {
        self.count(1);
        rules.stop_tokens.get(id).filter(|_| self.tokens > rules.min_tokens)
    }

    /// Emits the notes of these rows of `step`, each of which has its offset, and then their text.
    #[inline(always)]
    fn push_noted<S: Sink>(
        &mut self,
        rules: &Rules,
        step: &Step<'_>,
        rows: &[(usize, u64)],
        text: Option<&str>,
        sink: &mut S,
    ) {
        let choice = self.id();
        let send_notes = |sink: &mut S| {
            for &(row, offset) in rows {
                let (id, speller) = (step.ids[row], rules.speller());
                if let (Some(k), Some(scores)) = (rules.output.logprobs, &step.scores) {
                    let token = ScoredToken { id, scores, row: Some(row), k, offset, speller };
                    sink.note(choice, Note::Token(&token));
                }
                if rules.output.token_ids && id < PLACEHOLDER_IDS {
                    sink.note(choice, Note::TokenId(id));
                }
            }
        };
        if rules.text.hides_reasoning() {
            // The ids and logprobs of reasoning would spell it out.
            let is_hidden = self.text.is_in_hidden_reasoning(&rules.text);
            let mut sink = NotesFirst::new(sink, (!is_hidden).then_some(send_notes));
            if let Some(text) = text {
                self.push_text(rules, text, &mut sink);
            }
            sink.end(self.text.is_in_hidden_reasoning(&rules.text));
        } else {
            send_notes(sink);
            if let Some(text) = text {
                self.push_text(rules, text, sink);
            }
        }
    }

    fn end_at_token(&mut self, rules: &Rules, id: TokenId, stop: StopToken, sink: &mut impl Sink) {
        match stop {
            _ if self.has_ended() => {}
            StopToken::Eos => self.end(rules, Cause::Eos, None, sink),
            _ => self.end(rules, Cause::Stop, Some(StopReason::Token(id)), sink),
        }
    }

    #[inline]
    fn push_text(&mut self, rules: &Rules, piece: &str, sink: &mut impl Sink) {
        if rules.api == Api::Completions {
            self.offset += characters(piece.as_bytes());
        }
        let armed = self.tokens > rules.min_tokens || rules.min_tokens == 0;
        if let Some(stop) = self.text.push(&rules.text, piece, armed, self.tokens, self.id(), sink)
        {
            self.detokenizer.flush();
            self.text_pair.flush();
            self.end(rules, Cause::Stop, Some(StopReason::Text(stop.into())), sink);
        }
    }
}
