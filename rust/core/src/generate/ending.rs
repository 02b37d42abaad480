//! How a generator's stream ends: closed, failed, or collected into a response.

use super::frames::DONE;
use super::{Finish, Generator, mistake};
use crate::Error;
use crate::aggregate::Response;
use crate::syntax::json::write::Json;

/// The members of an error frame. `code` is JSON text.
#[derive(Clone, Copy, Debug)]
pub struct Failure<'a> {
    pub message: &'a str,
    pub kind: &'a str,
    pub code: &'a [u8],
    pub param: Option<&'a str>,
}

impl<'a> Failure<'a> {
    pub fn new(message: &'a str) -> Self {
        Self { message, kind: "server_error", code: b"null", param: None }
    }

    fn write(&self, out: &mut Vec<u8>) {
        out.raw("{").key("message").string(self.message).key("type").string(self.kind).key("param");
        match self.param {
            Some(param) => out.string(param),
            None => out.raw("null"),
        };
        out.key("code").raw(self.code).raw("}");
    }
}

impl Generator {
    /// Sends held text, an error frame and `[DONE]`.
    pub fn fail(&mut self, failure: &Failure<'_>, out: &mut Vec<u8>) {
        if std::mem::replace(&mut self.book.closed, true) {
            return;
        }
        for choice in self.choices.iter_mut().filter(|choice| choice.finish.is_none()) {
            choice.end(&self.pipeline, Finish::Error(failure.message.into()), None);
        }
        self.unfinished = 0;
        self.send_the_rest(false, out);
        let (mut report, mut body) = (Vec::new(), Vec::new());
        failure.write(&mut report);
        body.raw("{\"error\":").raw(&report);
        if self.book.include_usage {
            self.write_usage(body.key("usage"));
        }
        self.book.failure = Some(crate::dialect::report::read_error(&report, body.raw("}")));
        if self.book.collector.is_none() {
            out.raw("data: ").raw(body).raw("\n\n").raw(DONE);
        }
    }

    /// Sends usage, if asked for, and `[DONE]`. With unfinished choices it fails instead.
    pub fn close(&mut self, out: &mut Vec<u8>) {
        if self.book.closed {
            return;
        }
        if let Some(truncation) = self.truncation(out) {
            self.fail(&Failure::new(&truncation.to_string()), out);
            self.book.failure = Some(truncation);
            return;
        }
        self.book.closed = true;
        self.send_the_rest(self.book.include_usage, out);
        if self.book.collector.is_none() {
            out.raw(DONE);
        }
    }

    /// With `stream=False`: the response, and why it is only partial if it is.
    pub fn response(&mut self) -> Result<(&Response, Option<Error>), Error> {
        let scratch = &mut Vec::new();
        let mut failure = None;
        if self.book.collector.is_some() {
            failure = self.truncation(scratch);
            self.send_the_rest(true, scratch);
        }
        let Some(collector) = &self.book.collector else {
            return mistake("response() needs stream=False; aggregate the frames instead");
        };
        Ok((
            collector.response(),
            collector.error().or(self.book.failure.as_ref()).cloned().or(failure),
        ))
    }

    /// The frames of the text that unfinished choices hold. The choices stay as they are, since
    /// the engine may yet go on.
    pub fn held_frames(&self) -> Vec<u8> {
        let mut out = Vec::new();
        for mut choice in self.choices.iter().filter(|choice| choice.finish.is_none()).cloned() {
            choice.end(&self.pipeline, Finish::Error(Box::default()), None);
            if !choice.pending.is_empty() {
                self.framer.open(&mut out);
                self.framer.write_choice(&mut out, &mut choice, true, None);
                out.raw("]}\n\n");
            }
        }
        out
    }

    fn truncation(&mut self, out: &mut Vec<u8>) -> Option<Error> {
        if self.pipeline.max_tokens == 0 {
            for index in 0..self.choices.len() {
                let _ = self.change(index, out, |choice, pipeline| choice.end_if_full(pipeline));
            }
        }
        let index = self.choices.iter().position(|choice| choice.finish.is_none())?;
        Some(Error::Truncated(format!("the engine ended before choice {index} had finished")))
    }

    fn send_the_rest(&mut self, with_usage: bool, out: &mut Vec<u8>) {
        (0..self.choices.len()).for_each(|index| self.send(index, out));
        if with_usage || !self.framer.extra.is_empty() {
            let start = out.len();
            self.framer.open(out);
            out.raw("]");
            if with_usage {
                self.write_usage(out.key("usage"));
            } else {
                self.framer.write_null_usage(out);
            }
            self.framer.close(out);
            self.collect(out, start);
        }
    }
}
