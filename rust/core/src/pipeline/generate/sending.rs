//! Decides when a choice's events become a frame.
//!
//! A choice's first and last frames go out at once, and those between them at the interval. The
//! caller's fields, the prompt's ids and continuous usage join the events just before a flush.

use super::{FastPath, Generator};
use crate::api::Writer;
use crate::decode::{ChoiceDecoder, Rules};
use crate::model::event::{Api, ChoiceEvent, ChoiceId, Event, Member, Note, Place, Sink};
use crate::model::response::Fields;
use crate::syntax::json::{self, write::Json};

/// Without a stream to keep lively, frames are made this many tokens at a time.
const COLLECTED_INTERVAL: u64 = 256;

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
        if !self.request.is_closed && self.request.collector.is_none() {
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
        let interval = match self.request.collector {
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
    pub(super) fn send(&mut self, index: usize, out: &mut Vec<u8>) {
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

    /// With `stream=False`, moves the frames from `start` on into the response.
    #[inline]
    pub(super) fn collect(&mut self, out: &mut Vec<u8>, start: usize) {
        if let Some(collector) = &mut self.request.collector {
            collector.feed(&out[start..]);
            out.truncate(start);
            if collector.has_failed() {
                self.unfinished = 0;
            }
        }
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
