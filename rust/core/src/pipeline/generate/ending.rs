//! How a generator's stream ends: closed, or failed.
//!
//! Either way, the text that was held or waiting is sent first, and only the first ending counts.
//! A stream whose choices have not all ended never looks complete.

use super::Generator;
use super::sending::{ChoiceSink, drain_members};
use crate::Error;
use crate::api::report::read_error;
use crate::model::event::{Cause, Event, Failure};
use crate::syntax::json::write::Json;

impl Generator {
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
        if self.request.collector.is_some() {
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
        if self.request.collector.is_none() {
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
