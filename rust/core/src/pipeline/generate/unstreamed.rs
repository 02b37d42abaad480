//! The response of a generator that does not stream.
//!
//! A writer of chat or completions builds it from the events. The writers of blocks decide much of
//! their body as they write frames, so those are read back, many tokens at a time. Either way the
//! response itself never ends, since the engine may go on after it has been read.

use std::borrow::Cow;

use super::sending::drain_members;
use super::{Generator, refuse};
use crate::api::{ReaderOptions, Writer, Writing};
use crate::model::event::{Api, Cause, ChoiceEvent, ChoiceId, Event, Failure, Sink};
use crate::model::response::Response;
use crate::pipeline::aggregate::{Aggregator, Expected, OnError};
use crate::{Error, Limit, Limits};

/// The reader of our own frames.
pub(super) fn frame_reader(api: Api, limits: Limits) -> Aggregator {
    // They may be of any size, and their logprobs were checked when they were asked for.
    let limits = limits.with(Limit::EventBytes, usize::MAX).with(Limit::TopLogprobs, usize::MAX);
    let options = ReaderOptions { keeps_body: true, ..Default::default() };
    Aggregator::new(limits, OnError::Raise).reading(Expected::Only(api), options)
}

impl Generator {
    /// With `stream=False`: the response, and why it is only partial if it is. A partial response
    /// includes the text that its choices still hold.
    pub fn response(&mut self) -> Result<(Cow<'_, Response>, Option<Error>), Error> {
        if let Some((ended, failure)) = self.read_to_the_end() {
            return Ok((Cow::Owned(ended.response().clone()), failure));
        }
        let failure = self.request.body_limits.is_some().then(|| self.collect_the_rest()).flatten();
        let Some(response) = self.writer.response() else {
            return refuse("response() needs stream=False; aggregate the frames instead");
        };
        if failure.is_some() {
            // Held text joins a copy, because the engine may yet go on and change what it means.
            let (mut copy, nothing) = (self.writer.clone(), &mut Vec::new());
            self.end_choices(&mut copy, nothing);
            copy.write(Event::End, nothing);
            if let Some(response) = copy.response().filter(|_| copy.failure().is_none()) {
                return Ok((Cow::Owned(response.clone()), failure));
            }
        }
        Ok((Cow::Borrowed(response), failure))
    }

    /// The body of an answer in blocks that is not streamed, or why there is none. For any other
    /// generator this is nothing.
    pub fn body(&mut self) -> Option<Result<Vec<u8>, Error>> {
        let (ended, failure) = self.read_to_the_end()?;
        Some(failure.map_or_else(|| Ok(ended.body().unwrap_or_default()), Err))
    }

    /// The limits that the response answers to.
    pub fn limits(&self) -> &Limits {
        self.request.body_limits.as_deref().unwrap_or(&Limits::DEFAULT)
    }

    /// Gives the writer all that waits, and the usage. Returns why the response is partial, if so.
    fn collect_the_rest(&mut self) -> Option<Error> {
        let nothing = &mut Vec::new();
        let truncation = self.truncation(nothing);
        self.send_all(nothing);
        let (usage, writer) = (self.usage(), &mut self.writer);
        drain_members(&mut self.request.extra, |it| writer.write(Event::Field(it), nothing));
        writer.write(Event::Usage(&usage), nothing);
        self.failure().or(truncation)
    }

    /// If frames are read back: a copy of their reader that has read the stream as it would end
    /// now, and any failure.
    fn read_to_the_end(&mut self) -> Option<(Aggregator, Option<Error>)> {
        self.request.frame_reader.as_ref()?;
        let out = &mut Vec::new();
        let truncation = self.truncation(out);
        self.send_all(out);
        let (failure, mut writer) = (self.failure().or(truncation), self.writer.clone());
        self.end_choices(&mut writer, out);
        writer.write(Event::Usage(&self.usage()), out);
        match &failure {
            Some(error) => Failure::of_error(error, |it| writer.write(Event::Error(it), out)),
            None => writer.write(Event::End, out),
        }
        let mut copy = self.request.frame_reader.as_deref()?.clone();
        let failure = copy.error().cloned().or(failure);
        copy.feed(out);
        let failure = failure.or_else(|| copy.error().cloned());
        Some((copy, failure))
    }

    fn failure(&self) -> Option<Error> {
        self.writer.failure().or(self.request.failure.as_deref()).cloned()
    }

    /// Gives a copy of the writer the text that unfinished choices hold. They stay as they are.
    fn end_choices(&self, writer: &mut Writer, out: &mut Vec<u8>) {
        let sink = &mut Writing { writer, out };
        for (index, choice) in self.choices.iter().enumerate() {
            if !choice.decoder.has_ended() {
                choice.decoder.clone().end(&self.rules, Cause::Error(Box::default()), None, sink);
                if self.request.frame_reader.is_none() {
                    sink.choice(ChoiceId::at(index), ChoiceEvent::Flush);
                }
            }
        }
    }
}
