//! Reads whole frames into the response, and keeps the first error.
//!
//! This handles what streams of every API have in common: `[DONE]`, keep-alive comments, events
//! named `error`, and lines that are not SSE. All other data goes to the API's reader.

use super::{Expected, OnError, Outcome, SideEvent};
use crate::api::chat::parsing_room;
use crate::api::detect::{Detected, detect};
use crate::api::{Read, Reader, ReaderOptions, Reading, errors};
use crate::model::event::{Api, Event, Failure, NativeEvent, Sink};
use crate::model::response::{Builder, Response};
use crate::syntax::body::{DONE, Frame, Origin, is_run_of_events};
use crate::syntax::json;
use crate::syntax::template::Input;
use crate::{Error, Limit, Limits, excerpt};

#[derive(Clone, Debug)]
pub(super) struct Stream {
    pub reader: Reader,
    options: ReaderOptions,
    /// What is expected of the first frame that shows its API, until one has.
    pub unconfirmed: Option<Expected>,
    pub response: Response,
    pub limits: Limits,
    pub side_events: Vec<SideEvent>,
    pub error: Option<Error>,
    on_error: OnError,
    /// The events with data so far, by which messages say where something went wrong.
    pub event_count: u64,
    pub has_seen_end: bool,
    /// The input has ended, and the response was found to be whole.
    pub is_complete: bool,
}

impl Stream {
    pub fn new(limits: Limits, on_error: OnError) -> Self {
        Self {
            reader: Reader::new(None, ReaderOptions::default()),
            options: ReaderOptions::default(),
            unconfirmed: Some(Expected::Any),
            response: Response::default(),
            limits,
            side_events: Vec::new(),
            error: None,
            on_error,
            event_count: 0,
            has_seen_end: false,
            is_complete: false,
        }
    }

    pub fn configure(&mut self, expected: Expected, options: ReaderOptions) {
        let api = expected.api();
        self.options = options;
        self.use_reader_of(api);
        // Chat's reader refuses other APIs by itself, at no cost to its own streams.
        self.unconfirmed = (!api.is_some_and(Api::has_chunks)).then_some(expected);
    }

    fn use_reader_of(&mut self, api: Option<Api>) {
        self.reader = Reader::new(api, self.options);
        self.response.api_of_choices = api;
    }

    /// Chooses the reader, or refuses the frame, if it is the first to show its API.
    #[cold]
    fn confirm_api(&mut self, expected: Expected, frame: &Frame<'_>) -> Result<(), Error> {
        let Some(found) = detect(frame.data.unwrap_or_default(), &self.limits) else {
            return Ok(());
        };
        match (expected, found) {
            (Expected::Only(api), _) => found.require(Some(api), self.event_count + 1)?,
            (_, Detected::Other(api)) => self.use_reader_of(Some(api)),
            _ => {}
        }
        self.unconfirmed = None;
        Ok(())
    }

    #[inline]
    pub fn has_failed(&self) -> bool {
        self.on_error == OnError::Raise && self.error.is_some()
    }

    #[inline]
    pub fn has_ended(&self) -> bool {
        self.has_seen_end || self.has_failed()
    }

    #[inline(always)]
    pub fn replay(&mut self, input: &[u8], kind: Input, sink: &mut impl Sink) -> Option<usize> {
        let builder = &mut Builder::new(&mut self.response, &self.limits, sink);
        let length = self.reader.replay(input, kind, builder)?;
        self.event_count += 1;
        if self.response.retained_bytes > self.limits.get(Limit::ResponseBytes) {
            self.fail(self.limits.exceeded(Limit::ResponseBytes), sink);
        }
        Some(length)
    }

    pub fn read(&mut self, frame: &Frame<'_>, sink: &mut impl Sink) -> Outcome {
        let outcome = match frame.data {
            _ if !matches!(frame.name, b"" | b"message") => {
                self.read_named(frame, || SideEvent::of_frame(frame), sink)
            }
            Some(data) if self.is_second_body(frame) => {
                let message = format!("expected one response, found another: {}", excerpt(data));
                self.fail(Error::Malformed(message), sink)
            }
            Some(_) => self.read_data(frame, sink),
            None => {
                if frame.comments().next().is_some() {
                    sink.event(Event::KeepAlive);
                }
                Outcome::Read
            }
        };
        match frame.strays.filter(|_| !self.has_failed()).map(|it| self.read_strays(it, sink)) {
            None | Some(Outcome::Read) => outcome,
            Some(Outcome::Failed) => Outcome::Failed,
            Some(_) if outcome == Outcome::Read => Outcome::ReportedOutsideSse,
            Some(_) => outcome,
        }
    }

    fn is_second_body(&self, frame: &Frame<'_>) -> bool {
        matches!(frame.origin, Origin::Value | Origin::Item(0))
            && self.reader.has_whole_response()
            && frame.data != Some(DONE)
    }

    /// Reads the data of an event without a name, or one value of a JSON body.
    pub fn read_data(&mut self, frame: &Frame<'_>, sink: &mut impl Sink) -> Outcome {
        let data = frame.data.unwrap_or_default();
        // The template has already declined a plain event, where it lay in the input.
        if !frame.is_plain_event()
            && let Some(outcome) = self.replay_payload(data, sink)
        {
            return outcome;
        }
        self.reader.forget_template();
        match data.trim_ascii() {
            b"" | b"null" => return Outcome::Read,
            DONE => return self.see_end(sink),
            _ => {}
        }
        match self.call_reader(frame, sink) {
            Ok(_) => Outcome::Read,
            Err(_) if is_run_of_events(data, &self.limits) => self.read_lines(data, sink),
            Err(error) => {
                self.event_count += 1;
                self.fail(error, sink)
            }
        }
    }

    /// Tries the template on an event that the framer had to put together from several reads.
    fn replay_payload(&mut self, data: &[u8], sink: &mut impl Sink) -> Option<Outcome> {
        let had_error = self.error.is_some();
        self.replay(data, Input::Payload, sink)?;
        Some(if self.error.is_some() && !had_error { Outcome::Failed } else { Outcome::Read })
    }

    fn call_reader(&mut self, frame: &Frame<'_>, sink: &mut impl Sink) -> Result<Reading, Error> {
        if let Some(expected) = self.unconfirmed {
            self.confirm_api(expected, frame)?;
        }
        let builder = &mut Builder::new(&mut self.response, &self.limits, sink);
        let reading = self.reader.read(frame, self.event_count + 1, builder)?;
        self.event_count += u64::from(reading != Reading::Unknown);
        self.has_seen_end |= reading == Reading::Last;
        Ok(reading)
    }

    /// Reads events whose blank lines were lost, and returns the first outcome that is not good.
    fn read_lines(&mut self, data: &[u8], sink: &mut impl Sink) -> Outcome {
        let mut outcome = Outcome::Read;
        for line in data.split(|&byte| byte == b'\n') {
            if !self.has_ended() {
                let next = self.read_data(&Frame::of_value(line), sink);
                outcome = if outcome == Outcome::Read { next } else { outcome };
            }
        }
        outcome
    }

    /// Reads an event with a name other than `message`. Few need to be turned into `text`.
    fn read_named(
        &mut self,
        frame: &Frame<'_>,
        text: impl FnOnce() -> SideEvent,
        sink: &mut impl Sink,
    ) -> Outcome {
        let (data, is_error) = (frame.data.unwrap_or_default(), frame.name == b"error");
        let is_plain =
            !is_error && frame.comments().next().is_none() && frame.origin != Origin::Value;
        if let Some(outcome) = is_plain.then(|| self.replay_payload(data, sink)).flatten() {
            return outcome;
        }
        self.reader.forget_template();
        if !is_error && data.trim_ascii() == DONE {
            return self.see_end(sink);
        }
        match self.call_reader(frame, sink) {
            Ok(Reading::Unknown) if is_error => {
                let event = text();
                self.fail(errors::read_error_event(&event.data, &event.comments), sink)
            }
            Ok(Reading::Unknown) => self.keep(text(), sink),
            Ok(_) if is_plain => Outcome::Read,
            Ok(_) => match text() {
                event if event.comments.is_empty() => Outcome::Read,
                event => self.keep(SideEvent { data: String::new(), ..event }, sink),
            },
            Err(error) => {
                self.event_count += 1;
                self.fail(error, sink)
            }
        }
    }

    /// Reads a named event that came from no frame.
    pub fn read_decoded(&mut self, event: &SideEvent, sink: &mut impl Sink) -> Outcome {
        let mut frame = Frame::of_value(event.data.as_bytes());
        frame.name = event.name.as_bytes();
        self.read_named(&frame, || event.clone(), sink)
    }

    fn read_strays(&mut self, strays: &[u8], sink: &mut impl Sink) -> Outcome {
        match strays[0] {
            b'<' => {
                let count = self.event_count;
                let message = format!("expected SSE after event {count}, found an HTML page");
                self.fail(Error::Malformed(message), sink)
            }
            b'{' => self.read_data(&Frame::of_value(strays), sink),
            _ => {
                let text = strays.get("error:".len()..).unwrap_or_default().trim_ascii();
                let (name, data) = ("error".into(), String::from_utf8_lossy(text).into_owned());
                self.read_decoded(&SideEvent { name, data, ..SideEvent::default() }, sink)
            }
        }
    }

    fn keep(&mut self, event: SideEvent, sink: &mut impl Sink) -> Outcome {
        if self.response.is_full {
            return Outcome::Read;
        }
        let SideEvent { name, data, comments, .. } = &event;
        sink.event(Event::Native(NativeEvent { name, data, comments }));
        self.response.retained_bytes += event.size(self.side_events.last());
        self.side_events.push(event);
        match self.limits.check(Limit::ResponseBytes, self.response.retained_bytes) {
            Ok(()) => Outcome::Read,
            Err(error) => self.fail(error, sink),
        }
    }

    fn see_end(&mut self, sink: &mut impl Sink) -> Outcome {
        self.has_seen_end = true;
        match self.reader.take_unexplained_failure() {
            Some(error) => self.fail(error, sink),
            None => Outcome::Read,
        }
    }

    /// Notes that the response is whole, unless it has failed.
    pub fn complete(&mut self, sink: &mut impl Sink) {
        if self.error.is_none() && !std::mem::replace(&mut self.is_complete, true) {
            let builder = &mut Builder::new(&mut self.response, &self.limits, sink);
            self.reader.finish(builder);
            match builder.check_size() {
                Ok(()) => builder.end(),
                Err(error) => _ = self.fail(error, sink),
            }
        }
    }

    #[cold]
    pub fn fail(&mut self, mut error: Error, sink: &mut impl Sink) -> Outcome {
        self.reader.forget_template();
        self.is_complete = false;
        self.response.is_full |= self.on_error == OnError::KeepUsage
            || self.response.retained_bytes > self.limits.get(Limit::ResponseBytes);
        let unexplained = self.reader.take_unexplained_failure();
        let outcome = if let Error::Upstream(report) = &mut error {
            // These become objects for the caller, so they answer to the limit. The message stays.
            for value in [&mut report.kind, &mut report.code, &mut report.body] {
                value.take_if(|value| json::object_bytes(value) > parsing_room(&self.limits));
            }
            Outcome::Reported
        } else {
            // What went wrong after a choice had failed is most likely a consequence.
            error = unexplained.unwrap_or(error);
            Outcome::Failed
        };
        if self.error.is_none() {
            Failure::of_error(&error, |failure| sink.event(Event::Error(failure)));
            self.error = Some(error);
        }
        outcome
    }
}
