//! Reads the frames of a message, and knows when that is complete.

use super::content::Content;
use super::event::{Parsed, string};
use super::fast_path::FastPath;
use super::merge::{Message, is_beside_delta};
use super::object::Object;
use super::usage::Usage;
use super::{CHOICE, native, stop_reason};
use crate::api::{Read, ReaderOptions, Reading, errors};
use crate::model::event::{Event, Finish, Member, NativeEvent, Note, Place, Sink, StopReason};
use crate::model::response::{Builder, Response};
use crate::syntax::body::Frame;
use crate::syntax::json::{self, pick, text};
use crate::syntax::template::Input;
use crate::{Error, excerpt};

/// The reader of one message.
#[derive(Clone, Debug, Default)]
pub struct Reader {
    fast_path: FastPath,
    skips_template: bool,
    content: Content,
    usage: Usage,
    /// Kept only for `write_body`.
    message: Option<Message>,
    has_started: bool,
    has_stopped: bool,
    /// The message came unstreamed.
    is_whole: bool,
    /// An excerpt of the first object that was not of this API.
    first_unknown: Option<String>,
}

/// Whether an event of this type is part of a message, and so can only follow its start.
pub(super) fn is_within_message(kind: &[u8]) -> bool {
    matches!(
        kind,
        b"content_block_start"
            | b"content_block_delta"
            | b"content_block_stop"
            | b"message_delta"
            | b"message_stop"
    )
}

fn malformed(number: u64, wanted: &str, found: &[u8]) -> Error {
    Error::Malformed(format!("event {number}: expected {wanted}, found {}", excerpt(found)))
}

/// Merges the members of `object` that have no place of their own in the response.
fn merge_fields(object: &[u8], builder: &mut Builder<'_, impl Sink>) {
    json::members(object, |key, value| match &*key.bytes() {
        _ if builder.response.is_full => {}
        b"id" | b"role" | b"model" | b"content" | b"stop_reason" | b"stop_sequence" => {}
        b"object" | b"created" | b"choices" => {}
        key if !is_beside_delta(key) => {}
        key => builder.field(Member { key, value }),
    });
}

impl Reader {
    /// A reader that has read nothing.
    pub fn new(options: ReaderOptions) -> Self {
        Self {
            skips_template: options.skips_template,
            content: Content::new(options.keeps_body),
            message: options.keeps_body.then(Message::default),
            ..Self::default()
        }
    }

    /// Reads the message of `message_start` or of a body. Either may have content and an ending.
    fn start(
        &mut self,
        message: &[u8],
        number: u64,
        builder: &mut Builder<'_, impl Sink>,
    ) -> Result<(), Error> {
        if !message.starts_with(b"{") {
            return Err(malformed(number, "a message", message));
        }
        let [id, model, role, content, usage] =
            pick(message, ["id", "model", "role", "content", "usage"]);
        if self.has_started {
            // Some gateways repeat the start. Another id means that two answers have been spliced.
            if text(id) != builder.response.id && !self.content.blocks.is_empty() {
                return Err(malformed(number, "the rest of the message, not a new one", id));
            }
            self.usage.merge(usage, builder);
            return Ok(());
        }
        self.has_started = true;
        builder.header([id, model, b""], true);
        self.usage.merge(usage, builder);
        builder.open_choice(0)?;
        builder.role(CHOICE, string(role).or(string(b"\"assistant\"")).unwrap_or_default());
        merge_fields(message, builder);
        if let Some(kept) = &mut self.message {
            kept.start(message);
        }
        native::send(builder.sink, native::MESSAGE, || {
            let mut members = Object::of(message);
            members.set("content", b"[]");
            members.to_json()
        });
        // A message has only the whole arguments of a call that was cut, so they do not show the cut.
        let mut last = &b""[..];
        if matches!(
            &*text(pick(message, ["stop_reason"])[0]),
            "max_tokens" | "model_context_window_exceeded" | "refusal"
        ) {
            json::items(content, |block| last = block);
        }
        let (mut index, mut outcome) = (0, Ok(()));
        json::items(content, |block| {
            if outcome.is_ok() && block.starts_with(b"{") && !builder.response.is_full {
                outcome = self.content.start(index, block, builder);
                if std::ptr::eq(block, last)
                    && outcome.is_ok()
                    && text(pick(block, ["type"])[0]) == "tool_use"
                {
                    let call = Place::Call(builder.choice(CHOICE).calls.len() - 1);
                    let mark = Member { key: b"incomplete", value: b"true" };
                    builder.sink.note(CHOICE, Note::Field(call, mark));
                }
                self.content.stop(index, b"", builder);
                outcome = outcome.clone().and_then(|()| builder.check_size());
                index += 1;
            }
        });
        outcome.map(|()| self.end_choice(message, builder))
    }

    /// Ends the choice if `object`, a message or its delta, has a stop reason.
    fn end_choice(&mut self, object: &[u8], builder: &mut Builder<'_, impl Sink>) {
        let [given, sequence] = pick(object, ["stop_reason", "stop_sequence"]);
        let word = text(given);
        if word.is_empty() {
            return;
        }
        if !builder.response.is_full {
            self.content.close_all(builder);
        }
        let reason = match stop_reason::to_chat(&word) {
            "stop" | "tool_calls" if builder.choice(CHOICE).calls.has_cut_call() => "length",
            reason => reason,
        };
        let native_reason = (word != reason).then_some(&*word);
        let stop = json::as_text(sequence).map(|stop| StopReason::Text(stop.into()));
        let members = [
            (&b"native_finish_reason"[..], native_reason.map(|_| given)),
            (b"stop_reason", stop.as_ref().map(|_| sequence)),
        ];
        for (key, value) in members {
            if let Some(value) = value {
                builder.member(CHOICE, Place::Choice, Member { key, value });
            }
        }
        builder.finish(CHOICE, Finish { reason, native_reason, stop_reason: stop.as_ref() });
    }

    fn message_delta(
        &mut self,
        event: &Parsed<'_>,
        data: &[u8],
        builder: &mut Builder<'_, impl Sink>,
    ) {
        self.usage.merge(event.usage, builder);
        merge_fields(event.delta.whole, builder);
        merge_fields(data, builder);
        if !builder.response.is_full {
            native::send(builder.sink, native::MESSAGE_DELTA, || data);
            if let Some(message) = &mut self.message {
                message.update(data, event.delta.whole);
            }
        }
        self.end_choice(event.delta.whole, builder);
    }

    fn stop(&mut self, builder: &mut Builder<'_, impl Sink>) {
        self.has_stopped = true;
        self.usage.finish(builder);
        if !builder.response.is_full {
            self.content.finish(builder);
        }
    }

    fn block_delta(
        &mut self,
        event: &Parsed<'_>,
        frame: &Frame<'_>,
        number: u64,
        builder: &mut Builder<'_, impl Sink>,
    ) -> Result<Reading, Error> {
        let data = frame.data.unwrap_or_default();
        if event.delta.kind.is_empty() {
            return Err(malformed(number, "a delta with a type", data));
        }
        let Some((piece, value)) = event.delta.piece() else {
            let is_known = self.content.other_delta(event.index, &event.delta, builder)?;
            return Ok(if is_known { Reading::Known } else { Reading::Unknown });
        };
        let text = match string(value) {
            Some(text) => text,
            None if matches!(value, b"" | b"null") => return Ok(Reading::Known),
            None => return Err(malformed(number, "the delta's text as a string", value)),
        };
        match self.content.target(event.index, piece, builder)? {
            Some(target) => {
                self.content.append(target, text, builder);
                // Without a type in its data, an event means what its name says.
                if !self.skips_template && !event.kind.is_empty() {
                    self.fast_path.learn(frame, value, target);
                }
            }
            None if text.is_empty() => {}
            None => return Err(malformed(number, "the start of a call before its input", data)),
        }
        Ok(Reading::Known)
    }

    fn merge(
        &mut self,
        event: &Parsed<'_>,
        frame: &Frame<'_>,
        number: u64,
        builder: &mut Builder<'_, impl Sink>,
    ) -> Result<Reading, Error> {
        let data = frame.data.unwrap_or_default().trim_ascii();
        let kind = if event.kind.is_empty() { frame.name } else { &*event.kind };
        match kind {
            b"ping" => builder.sink.event(Event::KeepAlive),
            b"message_start" => self.start(event.message, number, builder)?,
            b"message" | b"" if event.content.starts_with(b"[") && !self.has_started => {
                self.start(data, number, builder)?;
                self.stop(builder);
                self.is_whole = true;
            }
            _ if !is_within_message(kind) => return Ok(self.unknown(kind, frame, builder)),
            _ if !self.has_started || builder.response.choices.is_empty() => {
                return Err(malformed(number, "message_start", kind));
            }
            b"message_delta" => self.message_delta(event, data, builder),
            b"message_stop" => {
                self.usage.merge(event.usage, builder);
                merge_fields(data, builder);
                native::send(builder.sink, native::MESSAGE_STOP, || data);
                self.stop(builder);
                return Ok(Reading::Last);
            }
            _ if builder.response.is_full => {}
            b"content_block_delta" => return self.block_delta(event, frame, number, builder),
            b"content_block_stop" => self.content.stop(event.index, data, builder),
            _ if event.content_block.starts_with(b"{") => {
                self.content.start(event.index, event.content_block, builder)?;
            }
            _ => return Err(malformed(number, "a content_block", data)),
        }
        Ok(Reading::Known)
    }

    fn unknown(
        &mut self,
        kind: &[u8],
        frame: &Frame<'_>,
        builder: &mut Builder<'_, impl Sink>,
    ) -> Reading {
        let data = frame.data.unwrap_or_default();
        if let b"" | b"message" = frame.name {
            self.first_unknown.get_or_insert_with(|| excerpt(data));
            // The caller passes on only the events that have a name.
            if self.has_started && builder.sink.is_listening() {
                let (name, data) = (&String::from_utf8_lossy(kind), &String::from_utf8_lossy(data));
                builder.sink.event(Event::Native(NativeEvent { name, data, comments: &[] }));
            }
        }
        Reading::Unknown
    }

    /// The report of an error in `event`. Proxies answer with a bare `message` or `detail`.
    fn reported_error<'a>(event: &Parsed<'a>, frame: &Frame<'a>) -> Option<&'a [u8]> {
        let is_bare = event.kind.is_empty() && frame.name.is_empty() && event.content.is_empty();
        let has_words = event.message.starts_with(b"\"") || !event.detail.is_empty();
        let is_of_unknown_type = !matches!(&*event.kind, b"" | b"error" | b"message")
            && !is_within_message(&event.kind)
            && frame.name == &*event.kind;
        if errors::is_reportable(event.error) && !is_of_unknown_type {
            Some(event.error)
        } else if *event.kind == *b"error" || (is_bare && has_words) {
            frame.data.map(<[u8]>::trim_ascii)
        } else {
            None
        }
    }
}

impl Read for Reader {
    fn read(
        &mut self,
        frame: &Frame<'_>,
        number: u64,
        builder: &mut Builder<'_, impl Sink>,
    ) -> Result<Reading, Error> {
        let data = frame.data.unwrap_or_default();
        let must_be_json = matches!(frame.name, b"" | b"message" | b"message_start")
            || is_within_message(frame.name);
        let event = match Parsed::read(data, number, builder.limits) {
            Ok(event) => event,
            Err(error) if must_be_json => return Err(error),
            Err(_) if frame.name == b"ping" => Parsed::default(),
            Err(_) => return Ok(Reading::Unknown),
        };
        if let Some(report) = Self::reported_error(&event, frame) {
            self.usage.merge(event.usage, builder);
            return Err(errors::read_error(report, data.trim_ascii()));
        }
        if frame.name == b"error" {
            return Ok(Reading::Unknown);
        }
        let reading = self.merge(&event, frame, number, builder)?;
        if !builder.response.choices.is_empty() {
            builder.flush(CHOICE);
        }
        if !builder.response.is_full {
            builder.check_size()?;
        }
        Ok(reading)
    }

    #[inline(always)]
    fn replay(
        &mut self,
        input: &[u8],
        kind: Input,
        builder: &mut Builder<'_, impl Sink>,
    ) -> Option<usize> {
        let (length, text, target) = self.fast_path.match_event(input, kind, builder.limits)?;
        self.content.append(target, text, builder);
        builder.flush(CHOICE);
        Some(length)
    }

    fn forget_template(&mut self) {
        self.fast_path.template.forget();
    }

    fn template_margins(&self) -> (usize, usize) {
        self.fast_path.template.margins()
    }

    fn has_whole_response(&self) -> bool {
        self.is_whole
    }

    fn check(&self) -> Result<(), Error> {
        match self.first_unknown.as_ref().filter(|_| !self.has_started) {
            Some(found) => Err(Error::Malformed(format!("expected a message, found {found}"))),
            None => Ok(()),
        }
    }

    fn shortfall(&self, _: &Response, event_count: u64) -> Option<String> {
        match (self.has_started, self.has_stopped) {
            (_, true) => None,
            (true, _) => Some(format!("after event {event_count}, with no message_stop")),
            (false, _) => Some("before message_start".into()),
        }
    }

    fn write_body(&self, _: &Response, out: &mut Vec<u8>) -> bool {
        let Some(message) = self.message.as_ref().filter(|_| self.has_started) else {
            return false;
        };
        message.write(&self.content.blocks, &self.usage.members, out);
        true
    }
}
