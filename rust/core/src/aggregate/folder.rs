//! Folding whole events into the response, and keeping the first error.

use std::sync::Arc;

use super::skeleton::{Input, Skeleton};
use super::{OnError, Response, recognize};
use crate::chunk::{Chunk, Delta, is_reportable, parsing_room};
use crate::error::excerpt;
use crate::syntax::json::{self, Fault, Reader};
use crate::syntax::sse::Framing;
use crate::{Error, Limit, Limits};

/// A named event that is not a chunk.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SideEvent {
    pub name: String,
    pub data: String,
    /// Shared by all the events that follow one `id` line.
    pub id: Option<Arc<str>>,
    pub comments: Vec<String>,
}

#[derive(Debug)]
pub(super) struct Folder {
    pub response: Response,
    pub skeleton: Skeleton,
    pub limits: Limits,
    pub use_fast_path: bool,
    pub framing: Framing,
    pub news: Option<Vec<Delta>>,
    pub events: Vec<SideEvent>,
    pub error: Option<Error>,
    on_error: OnError,
    /// Events with data so far, for messages.
    pub count: u64,
    pub saw_done: bool,
    pub saw_chunk: bool,
    /// The last payload was a non-streaming response.
    pub saw_whole_response: bool,
    /// An excerpt of the first object that was not a chunk.
    pub stranger: Option<String>,
    /// A choice has ended with `finish_reason: "error"`. The server's own words may still follow.
    pub unexplained: Option<Error>,
    /// `response_bytes` ran out, so only usage is still taken.
    full: bool,
}

impl Folder {
    pub fn new(limits: Limits, on_error: OnError) -> Self {
        Self {
            response: Response::default(),
            skeleton: Skeleton::default(),
            limits,
            use_fast_path: true,
            framing: Framing::default(),
            news: None,
            events: Vec::new(),
            error: None,
            on_error,
            count: 0,
            saw_done: false,
            saw_chunk: false,
            saw_whole_response: false,
            stranger: None,
            unexplained: None,
            full: false,
        }
    }

    #[inline]
    pub fn has_failed(&self) -> bool {
        self.on_error == OnError::Raise && self.error.is_some()
    }

    #[inline]
    pub fn has_ended(&self) -> bool {
        self.saw_done || self.has_failed()
    }

    #[cold]
    pub fn fail(&mut self, mut error: Error) {
        self.skeleton.forget();
        if let Error::Upstream(report) = &mut error {
            // These become objects too. The message is kept in any case.
            for value in [&mut report.kind, &mut report.code, &mut report.body] {
                value.take_if(|value| json::object_bytes(value) > parsing_room(&self.limits));
            }
        }
        self.full |= self.response.kept > self.limits.get(Limit::ResponseBytes);
        let earlier = self.unexplained.take().filter(|_| !matches!(error, Error::Upstream(_)));
        self.error.get_or_insert(earlier.unwrap_or(error));
    }

    fn take_done(&mut self) {
        self.saw_done = true;
        if let Some(error) = self.unexplained.take() {
            self.fail(error);
        }
    }

    #[inline(always)]
    pub fn replay(&mut self, input: &[u8], kind: Input) -> Option<usize> {
        let news = self.news.as_mut();
        let length = self.skeleton.replay(input, kind, &mut self.response, &self.limits, news)?;
        self.count += 1;
        if self.response.kept > self.limits.get(Limit::ResponseBytes) {
            self.fail(self.limits.exceeded(Limit::ResponseBytes));
        }
        Some(length)
    }

    /// Takes the data of an unnamed event, or one value of a JSON body.
    pub fn take_data(&mut self, data: &[u8]) {
        if self.replay(data, Input::Payload).is_some() {
            return;
        }
        self.skeleton.forget();
        match data.trim_ascii() {
            b"" | b"null" => {}
            b"[DONE]" => self.take_done(),
            _ => match self.parse(data) {
                Ok(chunk) => self.take_chunk(&chunk, data),
                Err(_) if self.is_run_of_events(data) => self.take_lines(data),
                Err(error) => {
                    self.count += 1;
                    self.fail(error);
                }
            },
        }
    }

    /// Whether the data is several events whose blank lines were lost, as in a saved log.
    pub fn is_run_of_events(&self, data: &[u8]) -> bool {
        memchr::memchr(b'\n', data)
            .map(|end| &data[..end])
            .is_some_and(|line| line == b"null" || self.parse(line).is_ok())
    }

    pub fn take_lines(&mut self, data: &[u8]) {
        for line in data.split(|&byte| byte == b'\n') {
            if !self.has_ended() {
                self.take_data(line);
            }
        }
    }

    fn parse<'a>(&self, data: &'a [u8]) -> Result<Chunk<'a>, Error> {
        let mut reader = Reader::new(data, &self.limits);
        let chunk = Chunk::read(&mut reader, &self.limits).and_then(|c| reader.end().map(|()| c));
        chunk.map_err(|fault| {
            reader.explain(fault, &format!("event {}", self.count + 1), &self.limits)
        })
    }

    fn take_chunk(&mut self, chunk: &Chunk<'_>, payload: &[u8]) {
        self.count += 1;
        if let Some(error) = self.refuse_foreign(chunk) {
            return self.fail(error);
        }
        self.response.merge_usage(chunk);
        let reported = recognize::reported_error(chunk, payload);
        self.unexplained = self.unexplained.take().or_else(|| recognize::failed_choice(chunk));
        if recognize::is_chunk(chunk) {
            self.saw_chunk = true;
        } else if reported.is_none() {
            self.stranger.get_or_insert_with(|| excerpt(payload));
        }
        self.saw_whole_response = chunk.choices.as_ref().is_some_and(|choices| match &**choices {
            [] => self.count == 1 && chunk.object == b"\"chat.completion\"",
            // Later in a stream, a message beside a delta is only a copy.
            choices => choices
                .iter()
                .all(|choice| choice.message.is_some() && (!choice.has_delta || self.count == 1)),
        });
        let skipped = self.full || (reported.is_some() && chunk.choices.is_none());
        let merged = match skipped {
            true => Ok(()),
            false => self.response.merge(chunk, &self.limits, self.news.as_mut()),
        };
        match reported.or(merged.err()) {
            Some(error) => self.fail(error),
            None if self.use_fast_path && !skipped => {
                self.skeleton.learn(payload, chunk, self.framing, &self.response);
            }
            None => {}
        }
    }

    fn refuse_foreign(&self, chunk: &Chunk<'_>) -> Option<Error> {
        let protocol = recognize::foreign_protocol(chunk).filter(|_| !self.saw_chunk)?;
        let count = self.count;
        Some(Error::Malformed(format!(
            "event {count} is from {protocol}; expected OpenAI chat or completions chunks"
        )))
    }

    /// Takes an event with a name other than `message`.
    pub fn take_named(&mut self, event: SideEvent) {
        self.skeleton.forget();
        let data = event.data.as_bytes();
        match self.parse(data) {
            Ok(chunk) if event.name == "error" && !is_reportable(chunk.error) => {
                self.response.merge_usage(&chunk);
                self.fail(event_error(&event));
            }
            Ok(chunk)
                if recognize::is_chunk(&chunk)
                    || is_reportable(chunk.error)
                    || self.refuse_foreign(&chunk).is_some() =>
            {
                self.take_chunk(&chunk, data);
                if !event.comments.is_empty() && event.name != "error" {
                    self.keep_event(SideEvent { data: String::new(), ..event });
                }
            }
            _ if event.name == "error" => self.fail(event_error(&event)),
            _ if event.data.trim_ascii() == "[DONE]" => self.take_done(),
            Err(error) if event.data.contains("\"choices\"") => self.fail(error),
            _ => self.keep_event(event),
        }
    }

    fn keep_event(&mut self, event: SideEvent) {
        if self.full {
            return;
        }
        let texts = [&event.name, &event.data].into_iter().chain(&event.comments);
        let last_id = self.events.last().and_then(|last| last.id.as_ref());
        let new_id =
            event.id.as_ref().filter(|id| !last_id.is_some_and(|last| Arc::ptr_eq(last, id)));
        let lengths = texts.map(String::len).chain(new_id.map(|id| id.len()));
        self.response.kept +=
            size_of::<SideEvent>() + lengths.map(|length| length + 40).sum::<usize>();
        self.events.push(event);
        if let Err(error) = self.limits.check(Limit::ResponseBytes, self.response.kept) {
            self.fail(error);
        }
    }

    /// Takes the text of an `error:` line, which may be JSON.
    pub fn take_error_line(&mut self, text: &[u8]) {
        let data = String::from_utf8_lossy(text.trim_ascii()).into_owned();
        self.take_named(SideEvent { name: "error".into(), data, ..SideEvent::default() });
    }

    pub fn is_checked_json(&self, text: &[u8]) -> bool {
        json::check(text, &self.limits).is_ok()
    }

    /// Whether nothing is missing from `text`, though it may be past a limit.
    pub fn is_whole_json(&self, text: &[u8]) -> bool {
        matches!(json::check(text, &self.limits), Ok(_) | Err(Fault::Limit(_)))
    }
}

fn event_error(event: &SideEvent) -> Error {
    let data = event.data.trim_ascii();
    match json::check(data.as_bytes(), &Limits::DEFAULT) {
        Ok(value) if is_reportable(value) => crate::dialect::report::read_error(value, value),
        Err(_) if !data.is_empty() => Error::upstream_text(data),
        _ => Error::upstream_text(&event.comments.join(", ")),
    }
}
