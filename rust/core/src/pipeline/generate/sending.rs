//! Decides when a choice's events become a frame, and how the stream ends.
//!
//! A choice's first and last frames go out at once, and those between them at the interval. The
//! caller's fields, the prompt's ids and continuous usage join the events just before a flush.
//!
//! The fast path makes the frame of a plain token from the writer's lead and tail, without any
//! event. The frame is byte for byte the one that [`Generator::step`] would write. A token that
//! needs more is declined, and nothing has then changed.
//!
//! Whether a stream is closed or fails, the text that was held or waiting is sent first, and only
//! the first ending counts. A stream whose choices have not all ended never looks complete.

use super::{Choice, Generator};
use crate::Error;
use crate::api::Writer;
use crate::api::errors::read_error;
use crate::decode::{ChoiceDecoder, PlainToken, Rules};
use crate::model::event::{
    Api, Cause, ChoiceEvent, ChoiceId, Event, Failure, Member, Note, Place, Sink,
};
use crate::model::response::Fields;
use crate::syntax::json::{self, write::Json};
use crate::syntax::sse::TextFrame;
use crate::tokens::vocabulary::TokenId;

/// Without a stream to keep lively, a choice is flushed once in this many tokens.
const COLLECTED_INTERVAL: u64 = 256;

/// What the frame of a plain token holds, once its choice has sent a first frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum FastPath {
    /// Its text and nothing else.
    BareText,
    /// Its text, and then its id, the usage, or both.
    TextAndNumbers,
    /// There is no stream, and its text only waits for the next flush.
    Collected,
    /// It holds logprobs or the caller's fields, or a token has no frame of its own.
    Closed,
}

/// Passes one choice's events to the writer, and remembers whether they call for a flush.
pub(super) struct ChoiceSink<'a> {
    writer: &'a mut Writer,
    out: &'a mut Vec<u8>,
    has_unsent: &'a mut bool,
}

impl<'a> ChoiceSink<'a> {
    #[inline(always)]
    pub fn new(writer: &'a mut Writer, out: &'a mut Vec<u8>, has_unsent: &'a mut bool) -> Self {
        Self { writer, out, has_unsent }
    }
}

impl Sink for ChoiceSink<'_> {
    #[inline(always)]
    fn event(&mut self, event: Event<'_>) {
        // The end of a block says nothing that cannot wait for the next frame.
        *self.has_unsent |= !matches!(event, Event::Choice(_, ChoiceEvent::Close(_)));
        self.writer.write(event, self.out);
    }
}

impl Generator {
    /// Appends what tells a waiting client that its stream is alive.
    pub fn keep_alive(&mut self, out: &mut Vec<u8>) {
        if !self.request.is_closed && self.request.body_limits.is_none() {
            self.announce_usage(0, out);
            self.writer.write(Event::KeepAlive, out);
        }
    }

    /// Lets `decode` work on a choice that has not ended, sends what is due, and says whether the
    /// choice has just ended.
    #[inline]
    pub(super) fn advance(
        &mut self,
        index: usize,
        out: &mut Vec<u8>,
        decode: impl FnOnce(&mut ChoiceDecoder, &Rules, &mut ChoiceSink<'_>),
    ) -> bool {
        self.announce_usage(index, out);
        let (choice, start) = (&mut self.choices[index], out.len());
        if choice.decoder.has_ended() {
            return false;
        }
        let sink = &mut ChoiceSink::new(&mut self.writer, out, &mut choice.has_unsent);
        decode(&mut choice.decoder, &self.rules, sink);
        self.send_if_due(index, out, start)
    }

    /// Precedes each decoding. A Messages stream opens with the size of the prompt.
    #[inline]
    pub(super) fn announce_usage(&mut self, index: usize, out: &mut Vec<u8>) {
        if !self.choices[index].has_sent && !self.rules.api().has_chunks() {
            let usage = self.usage();
            self.writer.write(Event::Usage(&usage), out);
        }
    }

    /// Follows each decoding, before which `out` had the length `start`. Returns whether the choice
    /// has just ended.
    #[inline]
    pub(super) fn send_if_due(&mut self, index: usize, out: &mut Vec<u8>, start: usize) -> bool {
        let choice = &mut self.choices[index];
        let ended = choice.decoder.has_ended();
        if let Some(Cause::Error(message)) = choice.decoder.cause() {
            let message = message.clone();
            self.collect(out, start);
            self.fail(&Failure::new(&message), out);
            return true;
        }
        self.unfinished = if self.writer.failure().is_some() {
            0
        } else {
            self.unfinished.saturating_sub(ended.into())
        };
        if self.fast_path == FastPath::BareText && choice.has_sent && choice.extra.is_empty() {
            // Every step is due, and nothing joins its events.
            if std::mem::take(&mut choice.has_unsent) {
                self.writer.write(Event::Choice(ChoiceId::at(index), ChoiceEvent::Flush), out);
            }
            return ended;
        }
        let has_extra = !self.request.extra.is_empty() || !choice.extra.is_empty();
        let interval = match self.request.body_limits {
            Some(_) if !has_extra => COLLECTED_INTERVAL,
            _ => self.request.interval,
        };
        let is_due = interval == 1 || choice.decoder.tokens() - choice.sent_tokens >= interval;
        if ended || is_due || !choice.has_sent {
            self.send(index, out);
            self.collect(out, start);
        } else if out.len() > start {
            // A writer of blocks opens and closes them without waiting for a flush.
            self.collect(out, start);
        }
        ended
    }

    /// Flushes a choice, if it has anything to say.
    fn send(&mut self, index: usize, out: &mut Vec<u8>) {
        let (choice, id) = (&self.choices[index], ChoiceId::at(index));
        if !choice.has_unsent && choice.extra.is_empty() {
            return;
        }
        let is_first = !choice.has_sent;
        if is_first && self.rules.output().token_ids {
            self.write_prompt_ids(index, out);
        }
        if self.request.continuous_usage {
            let mut usage = Vec::with_capacity(128);
            self.request.write_running_usage(self.running_counts(index), &mut usage);
            self.writer.write(Event::Usage(&usage), out);
        }
        let (choice, writer) = (&mut self.choices[index], &mut self.writer);
        drain_members(&mut self.request.extra, |member| writer.write(Event::Field(member), out));
        drain_members(&mut choice.extra, |member| writer.write(choice_field(id, member), out));
        writer.write(Event::Choice(id, ChoiceEvent::Flush), out);
        (choice.has_sent, choice.has_unsent) = (true, false);
        choice.sent_tokens = choice.decoder.tokens();
        if is_first {
            self.drop_prompt_if_unneeded(index / self.request.n);
        }
        self.update_fast_path();
    }

    /// vLLM's clients look for a chat prompt at the top, and for a completion's on its choice.
    pub(super) fn has_prompt_on_top(&self) -> bool {
        self.rules.api() != Api::Completions && self.request.prompts.len() == 1
    }

    fn write_prompt_ids(&mut self, index: usize, out: &mut Vec<u8>) {
        let (ids, mut value) = (&self.prompt_of(index).ids, Vec::new());
        if ids.is_empty() {
            return;
        }
        let member =
            Member { key: b"prompt_token_ids", value: value.integers(ids.iter().copied()) };
        let event = match self.has_prompt_on_top() {
            true => Event::Field(member),
            false => choice_field(ChoiceId::at(index), member),
        };
        self.writer.write(event, out);
    }

    fn drop_prompt_if_unneeded(&mut self, prompt: usize) {
        let n = self.request.n;
        // An engine may give the prompt's logprobs as late as its last step.
        if self.rules.output().prompt_logprobs.is_none()
            && self.choices[prompt * n..][..n].iter().rev().all(|choice| choice.has_sent)
        {
            self.request.prompts[prompt].ids = Vec::new();
        }
    }

    /// If frames are read back, moves those from `start` on into the response.
    #[inline]
    fn collect(&mut self, out: &mut Vec<u8>, start: usize) {
        if let Some(reader) = &mut self.request.frame_reader {
            reader.feed(&out[start..]);
            out.truncate(start);
            if reader.has_failed() {
                self.unfinished = 0;
            }
        } else if self.writer.failure().is_some() {
            self.unfinished = 0;
        }
    }

    /// Decodes one id, for which the engine may give its own `text`, if all that it calls for is a
    /// frame of its text. A step that is declined may go to [`step`](Self::step), which takes any.
    #[inline(always)]
    pub fn try_plain_step<'a>(
        &'a mut self,
        index: usize,
        id: TokenId,
        text: Option<&'a str>,
    ) -> Option<TextFrame<'a>> {
        if self.fast_path != FastPath::BareText {
            return None;
        }
        let choice = self.choices.get_mut(index)?;
        let PlainToken { block, text, may_need_escapes } =
            choice.peek_plain(&self.rules, id, text)?;
        let frame = self.writer.text_frame(ChoiceId::at(index), block, text, may_need_escapes)?;
        choice.decoder.count_plain();
        Some(frame)
    }

    /// Like [`try_plain_step`](Self::try_plain_step), for a stream whose frames also hold the id or
    /// the usage. The caller lends the empty buffer `tail`, so that no stream holds one of its own.
    #[inline]
    pub fn try_step_with_numbers<'a>(
        &'a mut self,
        index: usize,
        id: TokenId,
        text: Option<&'a str>,
        tail: &'a mut Vec<u8>,
    ) -> Option<TextFrame<'a>> {
        let (FastPath::TextAndNumbers, Writer::Chat(writer)) = (self.fast_path, &mut self.writer)
        else {
            return None;
        };
        let choice = self.choices.get_mut(index)?;
        let token = choice.peek_plain(&self.rules, id, text)?;
        if !writer.prepare_lead(ChoiceId::at(index), token.block) {
            return None;
        }
        choice.decoder.count_plain();
        let id = choice.decoder.shows_id(&self.rules, id).then_some(id);
        let request = &*self.request;
        let counts = request.continuous_usage.then(|| self.running_counts(index));
        let write_usage =
            counts.map(|counts| move |out: &mut _| request.write_running_usage(counts, out));
        let Writer::Chat(writer) = &mut self.writer else { unreachable!("it was matched above") };
        Some(writer.text_frame_with(token.text, token.may_need_escapes, id, write_usage, tail))
    }

    /// Like [`try_plain_step`](Self::try_plain_step), for a generator that does not stream, and so
    /// has no frame to give. Returns whether it has taken the token.
    #[inline(always)]
    pub fn try_collected_step(&mut self, index: usize, id: TokenId, text: Option<&str>) -> bool {
        if self.fast_path != FastPath::Collected {
            return false;
        }
        let is_early =
            |it: &&mut Choice| it.decoder.tokens() - it.sent_tokens + 1 < COLLECTED_INTERVAL;
        let Some(choice) = self.choices.get_mut(index).filter(is_early) else { return false };
        let Some(token) = choice.peek_plain(&self.rules, id, text) else { return false };
        let shown = choice.decoder.shows_id(&self.rules, id).then_some(id);
        if !self.writer.hold_token(ChoiceId::at(index), token.block, token.text, shown) {
            return false;
        }
        choice.decoder.count_plain();
        choice.has_unsent = true;
        true
    }

    /// Whether a step of one id, with no logprobs, is sure to pass [`check`](Self::check).
    #[inline]
    pub fn accepts(&self, index: usize, id: TokenId) -> bool {
        self.fast_path != FastPath::Closed
            && id >= 0
            && index < self.choices.len()
            && self.rules.vocabulary().is_some()
    }

    /// Follows a flush, which has taken the caller's top-level fields with it.
    #[inline]
    fn update_fast_path(&mut self) {
        let (request, output) = (&self.request, self.rules.output());
        self.fast_path = if output.logprobs.is_some() {
            FastPath::Closed
        } else if request.body_limits.is_some() {
            FastPath::Collected
        } else if request.interval > 1 {
            FastPath::Closed
        } else if output.token_ids || request.continuous_usage {
            FastPath::TextAndNumbers
        } else {
            FastPath::BareText
        };
    }

    /// From now on, a choice that stops by itself without a call fails the answer.
    pub fn require_call(&mut self) {
        self.rules.needs_call = true;
    }

    /// Ends the stream with the held text and an error.
    pub fn fail(&mut self, failure: &Failure<'_>, out: &mut Vec<u8>) {
        if self.request.is_closed {
            return;
        }
        let start = out.len();
        for choice in self.choices.iter_mut().filter(|choice| !choice.decoder.has_ended()) {
            let sink = &mut ChoiceSink::new(&mut self.writer, out, &mut choice.has_unsent);
            choice.decoder.end(&self.rules, Cause::Error(failure.message.into()), None, sink);
        }
        self.collect(out, start);
        self.unfinished = 0;
        self.end_with(Event::Error(*failure), out);
        if self.request.body_limits.is_some() {
            self.request.failure = Some(Box::new(self.as_upstream_error(failure)));
        }
    }

    /// Ends the stream, with the usage if that was asked for. With unfinished choices it fails.
    pub fn close(&mut self, out: &mut Vec<u8>) {
        if self.request.is_closed {
            return;
        }
        match self.truncation(out) {
            Some(truncation) => {
                self.fail(&Failure::new(&truncation.to_string()), out);
                self.request.failure = Some(Box::new(truncation));
            }
            None => self.end_with(Event::End, out),
        }
    }

    /// The error for a choice that has not ended. One that may have no tokens ends here instead.
    pub(super) fn truncation(&mut self, out: &mut Vec<u8>) -> Option<Error> {
        if self.rules.allows_no_tokens() {
            for index in 0..self.choices.len() {
                self.advance(index, out, |decoder, rules, sink| decoder.end_if_full(rules, sink));
            }
        }
        let index = self.choices.iter().position(|choice| !choice.decoder.has_ended())?;
        Some(Error::Truncated(format!("the engine ended before choice {index} had finished")))
    }

    pub(super) fn send_all(&mut self, out: &mut Vec<u8>) {
        let start = out.len();
        (0..self.choices.len()).for_each(|index| self.send(index, out));
        self.collect(out, start);
    }

    fn end_with(&mut self, last: Event<'_>, out: &mut Vec<u8>) {
        self.request.is_closed = true;
        self.send_all(out);
        // A collected response gets its fields and usage when it is read.
        if self.request.body_limits.is_none() {
            drain_members(&mut self.request.extra, |member| {
                self.writer.write(Event::Field(member), out)
            });
            if self.request.include_usage {
                let usage = self.usage();
                self.writer.write(Event::Usage(&usage), out);
            }
            self.writer.write(last, out);
        }
    }

    /// The error that a client would make of the stream's error frame.
    fn as_upstream_error(&self, failure: &Failure<'_>) -> Error {
        let (mut report, mut body) = (Vec::new(), Vec::new());
        failure.write(&mut report);
        body.raw("{\"error\":").raw(&report);
        if self.request.include_usage {
            body.key("usage").raw(self.usage());
        }
        read_error(&report, body.raw("}"))
    }
}

impl Choice {
    /// The decoder's plain token, unless the choice's next frame must hold more.
    #[inline(always)]
    fn peek_plain<'r>(
        &self,
        rules: &'r Rules,
        id: TokenId,
        text: Option<&'r str>,
    ) -> Option<PlainToken<'r>> {
        if !(self.has_sent && self.extra.is_empty()) {
            return None;
        }
        self.decoder.peek_plain(rules, id, text)
    }
}

fn choice_field(id: ChoiceId, member: Member<'_>) -> Event<'_> {
    Event::Choice(id, ChoiceEvent::Note(Note::Field(Place::Choice, member)))
}

/// Empties `fields`, showing each of its members to `visit`.
#[inline]
pub(super) fn drain_members(fields: &mut Fields, mut visit: impl FnMut(Member<'_>)) {
    if !fields.is_empty() {
        let mut object = Vec::new();
        std::mem::take(fields).write_members(object.raw("{"));
        json::members(object.raw("}"), |key, value| visit(Member { key: &key.bytes(), value }));
    }
}
