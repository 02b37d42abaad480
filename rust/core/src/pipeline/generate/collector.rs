//! Collects the frames of a response that is not streamed.
//!
//! The frames go to an ordinary aggregator, so the response equals the stream's by construction.
//! That aggregator never sees `[DONE]`, since the engine may go on after a response has been read.

use std::borrow::Cow;

use super::sending::drain_members;
use super::{Generator, refuse};
use crate::api::chat::DONE_FRAME;
use crate::api::{ReaderOptions, Writing};
use crate::model::event::{Api, Cause, Event, Failure, Sink};
use crate::model::response::Response;
use crate::pipeline::aggregate::{Aggregator, Expected, OnError};
use crate::{Error, Limit, Limits};

#[derive(Clone, Debug)]
pub(super) struct Collector(Aggregator);

impl Collector {
    pub fn new(api: Api, limits: Limits) -> Self {
        // Our own frames may be of any size, and their logprobs were checked when they were asked for.
        let limits =
            limits.with(Limit::EventBytes, usize::MAX).with(Limit::TopLogprobs, usize::MAX);
        let options = ReaderOptions { keeps_body: true, ..Default::default() };
        Self(Aggregator::new(limits, OnError::Raise).reading(Expected::Only(api), options))
    }

    pub fn feed(&mut self, frames: &[u8]) {
        self.0.feed(frames.strip_suffix(DONE_FRAME.as_bytes()).unwrap_or(frames));
    }

    pub fn has_failed(&self) -> bool {
        self.0.has_failed()
    }
}

impl Generator {
    /// With `stream=False`: the response, and why it is only partial if it is. A partial response
    /// includes the text that its choices still hold.
    pub fn response(&mut self) -> Result<(Cow<'_, Response>, Option<Error>), Error> {
        if !self.rules.api().has_chunks() && self.request.collector.is_some() {
            let (ended, failure) = self.ended_copy();
            return Ok((Cow::Owned(ended.response().clone()), failure));
        }
        let truncation =
            self.request.collector.is_some().then(|| self.collect_the_rest()).flatten();
        let Some(collector) = &self.request.collector else {
            return refuse("response() needs stream=False; aggregate the frames instead");
        };
        let failure =
            collector.0.error().or(self.request.failure.as_deref()).cloned().or(truncation);
        let held = if failure.is_some() { self.held_frames() } else { Vec::new() };
        if !held.is_empty() {
            // Held text joins a copy, because the engine may yet go on and change what it means.
            let mut copy = collector.clone();
            copy.feed(&held);
            if copy.0.error().is_none() {
                return Ok((Cow::Owned(copy.0.response().clone()), failure));
            }
        }
        Ok((Cow::Borrowed(collector.0.response()), failure))
    }

    /// The body of a Messages or Responses answer that is not streamed, or why there is none. For
    /// any other generator this is nothing.
    pub fn body(&mut self) -> Option<Result<Vec<u8>, Error>> {
        (!self.rules.api().has_chunks() && self.request.collector.is_some()).then(|| {
            let (ended, failure) = self.ended_copy();
            failure.map_or_else(|| Ok(ended.body().unwrap_or_default()), Err)
        })
    }

    /// A copy of the collector that has read the stream as it would end now, and any failure. The
    /// last events of these APIs cannot be repeated, so the collector itself never gets them.
    fn ended_copy(&mut self) -> (Aggregator, Option<Error>) {
        let out = &mut Vec::new();
        let truncation = self.truncation(out);
        self.send_all(out);
        let failure =
            self.writer.failure().or(self.request.failure.as_deref()).cloned().or(truncation);
        let ending = &mut Writing { writer: &mut self.writer.clone(), out };
        for choice in self.choices.iter().filter(|choice| !choice.decoder.has_ended()) {
            choice.decoder.clone().end(&self.rules, Cause::Error(Box::default()), None, ending);
        }
        ending.event(Event::Usage(&self.usage()));
        match &failure {
            Some(error) => Failure::of_error(error, |failure| ending.event(Event::Error(failure))),
            None => ending.event(Event::End),
        }
        let fresh = || Collector::new(self.rules.api(), Limits::DEFAULT);
        let Collector(mut copy) = self.request.collector.as_deref().cloned().unwrap_or_else(fresh);
        let failure = copy.error().cloned().or(failure);
        copy.feed(out);
        let failure = failure.or_else(|| copy.error().cloned());
        (copy, failure)
    }

    /// The limits that a collected response answers to.
    pub fn limits(&self) -> &Limits {
        self.request.collector.as_ref().map_or(&Limits::DEFAULT, |collector| collector.0.limits())
    }

    /// Collects all that waits, and the usage. Returns the error for a choice that has not ended.
    fn collect_the_rest(&mut self) -> Option<Error> {
        let out = &mut Vec::new();
        let truncation = self.truncation(out);
        self.send_all(out);
        // Only a writer that ends sends usage and fields without a choice, so a copy does it.
        let ending = &mut Writing { writer: &mut self.writer.clone(), out };
        drain_members(&mut self.request.extra, |member| ending.event(Event::Field(member)));
        ending.event(Event::Usage(&self.usage()));
        ending.event(Event::End);
        self.collect(out, 0);
        truncation
    }

    /// The frames of the text that unfinished choices hold. The choices stay as they are.
    fn held_frames(&self) -> Vec<u8> {
        let mut out = Vec::new();
        let ending = &mut Writing { writer: &mut self.writer.clone(), out: &mut out };
        for choice in self.choices.iter().filter(|choice| !choice.decoder.has_ended()) {
            choice.decoder.clone().end(&self.rules, Cause::Error(Box::default()), None, ending);
        }
        ending.event(Event::End);
        if out == DONE_FRAME.as_bytes() { Vec::new() } else { out }
    }
}
