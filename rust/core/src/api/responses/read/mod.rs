//! Reads the events of a stream, or an unstreamed body, into a response of chat's shape.
//!
//! Servers that imitate this API leave out almost any event. So text is taken from its deltas, gaps
//! are filled from the `done` events, and what is still missing comes from the last event.

mod details;
mod event;
mod fast_path;
mod items;
mod lifecycle;
mod merge;
mod output;
mod text;

use super::item::{Kind, PartKind};
use super::native::Native;
use super::object::{LastText, integer};
use crate::Error;
use crate::api::{Read, ReaderOptions, Reading, errors};
use crate::model::event::{Block, ChoiceId, Event, NativeEvent, Sink};
use crate::model::response::{Builder, Response};
use crate::syntax::body::{Frame, Origin};
use crate::syntax::json::{self, pick};
use crate::syntax::template::Input;
use event::{Meaning, Scores, WireEvent};
use fast_path::FastPath;
use items::Items;
use lifecycle::Snapshot;

/// A response has only this choice.
const CHOICE: ChoiceId = ChoiceId { position: 0, index: 0 };

/// The reader of one response.
#[derive(Clone, Debug)]
pub struct Reader {
    options: ReaderOptions,
    fast_path: FastPath,
    items: Items,
    run: Option<text::Run>,
    /// The item whose text or refusal came last, until that block is closed.
    open_text: Option<(usize, Block)>,
    /// The same for reasoning.
    open_reasoning: Option<usize>,
    /// The item that the end of the content came from.
    last_message: Option<usize>,
    /// How many bytes of the content have been counted, and how many characters they are.
    counted: (usize, usize),
    /// How many `reasoning_details` there are.
    detail_count: usize,
    /// The request offered xAI's search of X, and no custom tool.
    has_x_search: bool,
    /// A call has ended as `incomplete`.
    has_cut_call: bool,
    last_text: LastText,
    /// The item that was done last, and its JSON, which the last event mostly repeats unchanged.
    last_done: (usize, Vec<u8>),
    /// How far the server's next `sequence_number` is ahead of the count of known events.
    numbering_lead: i64,
    has_started: bool,
    has_ended: bool,
    is_unstreamed: bool,
    /// With `keeps_body`, the unstreamed body once the response has ended.
    body: Vec<u8>,
}

impl Reader {
    /// A reader that has read nothing.
    pub fn new(options: ReaderOptions) -> Self {
        Self {
            options,
            fast_path: FastPath::new(),
            items: Items::default(),
            run: None,
            open_text: None,
            open_reasoning: None,
            last_message: None,
            counted: (0, 0),
            detail_count: 0,
            has_x_search: false,
            has_cut_call: false,
            last_text: LastText::default(),
            last_done: (0, Vec::new()),
            numbering_lead: 0,
            has_started: false,
            has_ended: false,
            is_unstreamed: false,
            body: Vec::new(),
        }
    }

    fn read_delta(
        &mut self,
        frame: &Frame<'_>,
        event: &WireEvent<'_>,
        kind: PartKind,
        builder: &mut Builder<'_, impl Sink>,
    ) -> Result<(), Error> {
        let logprobs = if kind == PartKind::Text { event.logprobs } else { &[] };
        let scores = Scores::read(logprobs, builder.limits)?;
        self.start([&[]; 3], builder)?;
        let (index, id) = (integer(event.output_index), json::text(event.item_id));
        let number = self.item_for(kind.item_kind(), index, &id, builder)?;
        let part_index = integer(event.part_index).unwrap_or(0);
        let Some(block) = self.begin_run(number, kind, part_index, builder) else {
            Native::Select(number).send(builder.sink);
            Native::Progress(frame.data.unwrap_or_default()).send(builder.sink);
            return Ok(());
        };
        let item = &mut self.items.list[number];
        if let Some(scores) = scores {
            builder.logprobs(CHOICE, &scores.rows, &scores.object)?;
            item.has_logprobs = true;
        }
        let Ok(delta) = json::Reader::trusted(event.delta).string() else { return Ok(()) };
        builder.text(CHOICE, block, delta);
        // The template does not note that an item has logprobs, so it must not bring the first.
        let may_bring_logprobs = logprobs.starts_with(b"[") && logprobs != b"[]";
        if !self.options.skips_template && (item.has_logprobs || !may_bring_logprobs) {
            let ignores_id = item.id != id && index.is_some() && !self.items.shares_indexes;
            self.fast_path.learn(frame, event, block, ignores_id);
        }
        Ok(())
    }

    /// Reads an event about an item, other than a delta.
    fn read_item_event(
        &mut self,
        event: &WireEvent<'_>,
        meaning: Meaning,
        builder: &mut Builder<'_, impl Sink>,
    ) -> Result<(), Error> {
        self.start([&[]; 3], builder)?;
        let (index, id) = (integer(event.output_index), json::text(event.item_id));
        let (kind, whole) = match meaning {
            Meaning::ItemAdded | Meaning::ItemDone if event.item.starts_with(b"{") => {
                let is_done = meaning == Meaning::ItemDone;
                let number = self.identify(event.item, index, is_done, builder)?;
                if is_done && !self.await_arguments(number, event.item, builder) {
                    self.finish_item(number, event.item, false, builder)?;
                    self.last_done = (number, event.item.to_vec());
                }
                return Ok(());
            }
            Meaning::Annotation if event.annotation.starts_with(b"{") => {
                let number = self.item_for(Kind::Message, index, &id, builder)?;
                let part_index = integer(event.part_index).unwrap_or(0);
                // An annotation may come before the first text of its part.
                if self.items.list[number].received(PartKind::Text).part_index < Some(part_index) {
                    self.begin_run(number, PartKind::Text, part_index, builder);
                }
                let offset = self.items.list[number].part_offset;
                self.add_annotation(number, event.annotation, offset, builder);
                return Ok(());
            }
            Meaning::TextDone(kind) => (kind, event.text),
            Meaning::PartDone => {
                let [kind, text, refusal] = pick(event.part, ["type", "text", "refusal"]);
                let Some(kind) = event::part_kind(&json::text(kind)) else { return Ok(()) };
                // Some servers call any part `output_text`, so only a known item takes it.
                if self.items.find(kind.item_kind(), index, &id).is_none() {
                    return Ok(());
                }
                (kind, if kind == PartKind::Refusal { refusal } else { text })
            }
            _ => return Ok(()),
        };
        let number = self.item_for(kind.item_kind(), index, &id, builder)?;
        let part_index = integer(event.part_index).unwrap_or(0);
        let mut last_text = std::mem::take(&mut self.last_text);
        self.fill_part((number, kind, part_index), last_text.decode(whole), builder)?;
        self.last_text = last_text;
        Ok(())
    }

    /// Passes on an event of a type that means nothing here, for a client of the same API.
    fn read_unknown(
        &mut self,
        frame: &Frame<'_>,
        event: &WireEvent<'_>,
        builder: &mut Builder<'_, impl Sink>,
    ) -> Reading {
        let (data, index) = (frame.data.unwrap_or_default(), integer(event.output_index));
        let id = json::text(event.item_id);
        if let Some(number) = index.and(self.items.find(Kind::Other, index, &id)) {
            Native::Select(number).send(builder.sink);
            Native::Progress(data).send(builder.sink);
            return Reading::Known;
        }
        // The caller passes on those that have a name.
        if matches!(frame.name, b"" | b"message") && !builder.response.is_full {
            let data = &String::from_utf8_lossy(data);
            builder.sink.event(Event::Native(NativeEvent { name: "", data, comments: &[] }));
        }
        Reading::Unknown
    }

    fn merge(
        &mut self,
        frame: &Frame<'_>,
        event: &WireEvent<'_>,
        meaning: Meaning,
        number: u64,
        builder: &mut Builder<'_, impl Sink>,
    ) -> Result<Reading, Error> {
        let data = frame.data.unwrap_or_default();
        let malformed = |wanted: &str| {
            let found = crate::excerpt(data);
            Err(Error::Malformed(format!("event {number}: expected {wanted}, found {found}")))
        };
        let is_bare = meaning == Meaning::Unknown && matches!(frame.name, b"" | b"message");
        if matches!(meaning, Meaning::Delta(_)) {
            self.last_done.1.clear();
        } else {
            self.end_run(builder);
        }
        let was_full = builder.response.is_full;
        match meaning {
            Meaning::Error => return Err(reported_error(event, data)),
            Meaning::KeepAlive => {
                builder.sink.event(Event::KeepAlive);
                return Ok(Reading::Known);
            }
            Meaning::Running => self.read_running(&Snapshot::read(event.response), builder)?,
            Meaning::Ended(status) => {
                self.read_ending(&Snapshot::read(event.response), status, data, builder)?;
            }
            _ if is_bare && event.is_response => self.read_body(data, builder)?,
            _ if is_bare && event.kind.is_empty() => {
                if errors::is_reportable(event.error) || !event.message.is_empty() {
                    return Err(reported_error(event, data));
                } else if !matches!(frame.origin, Origin::Event(_)) {
                    return malformed("a response, or an event with a type");
                }
                return Ok(self.read_unknown(frame, event, builder));
            }
            Meaning::Unknown if frame.name == b"error" => return Ok(Reading::Unknown),
            Meaning::Unknown => return Ok(self.read_unknown(frame, event, builder)),
            _ if was_full => return Ok(Reading::Known),
            Meaning::Delta(_) if !matches!(event.delta, [] | [b'"', ..]) => {
                return malformed("a string as the delta");
            }
            Meaning::Delta(kind) => self.read_delta(frame, event, kind, builder)?,
            _ => self.read_item_event(event, meaning, builder)?,
        }
        builder.flush(CHOICE);
        if !was_full {
            builder.check_size()?;
        }
        Ok(if matches!(meaning, Meaning::Ended(_)) { Reading::Last } else { Reading::Known })
    }

    fn read_body(
        &mut self,
        data: &[u8],
        builder: &mut Builder<'_, impl Sink>,
    ) -> Result<(), Error> {
        let response = Snapshot::read(data);
        if matches!(&*json::text(response.status), "queued" | "in_progress") {
            return self.read_running(&response, builder);
        }
        self.read_ending(&response, "completed", data, builder)?;
        self.is_unstreamed = true;
        Ok(())
    }
}

/// The error in an event or a body, which has its members under `error` or else at the top.
fn reported_error(event: &WireEvent<'_>, data: &[u8]) -> Error {
    let report = if errors::is_reportable(event.error) { event.error } else { data };
    let mut error = errors::read_error(report, data);
    if let Error::Upstream(upstream) = &mut error {
        // That is the type of the event, and says nothing of the error.
        upstream.kind.take_if(|kind| Meaning::of_type(&json::text(kind)) == Meaning::Error);
    }
    error
}

impl Read for Reader {
    fn read(
        &mut self,
        frame: &Frame<'_>,
        number: u64,
        builder: &mut Builder<'_, impl Sink>,
    ) -> Result<Reading, Error> {
        let (data, name) = (frame.data.unwrap_or_default(), String::from_utf8_lossy(frame.name));
        let mut reader = json::Reader::new(data, builder.limits);
        let event = match WireEvent::read(&mut reader) {
            Ok(event) => event,
            Err(_) if Meaning::of_type(&name) == Meaning::KeepAlive => WireEvent::default(),
            Err(fault) if matches!(&*name, "" | "message") || name.starts_with("response.") => {
                return Err(reader.explain(fault, &format!("event {number}"), builder.limits));
            }
            Err(_) => return Ok(Reading::Unknown),
        };
        let meaning = Meaning::of_type(&json::as_text(event.kind).unwrap_or(name));
        let reading = self.merge(frame, &event, meaning, number, builder)?;
        if let Some(given) = integer(event.sequence_number) {
            let known_count = number - u64::from(reading == Reading::Unknown);
            self.numbering_lead = given.saturating_add(1).saturating_sub_unsigned(known_count);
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
        self.fast_path.replay(input, kind, builder)
    }

    fn forget_template(&mut self) {
        self.fast_path.template.forget();
    }

    fn template_margins(&self) -> (usize, usize) {
        self.fast_path.template.margins()
    }

    fn has_whole_response(&self) -> bool {
        self.is_unstreamed
    }

    fn shortfall(&self, _: &Response, event_count: u64) -> Option<String> {
        let plural = if event_count == 1 { "" } else { "s" };
        (!self.has_ended)
            .then(|| format!("after {event_count} event{plural}, before response.completed"))
    }

    fn next_sequence_number(&self, event_count: u64) -> u64 {
        event_count.saturating_add_signed(self.numbering_lead)
    }

    fn write_body(&self, _: &Response, out: &mut Vec<u8>) -> bool {
        out.extend_from_slice(&self.body);
        !self.body.is_empty()
    }
}
