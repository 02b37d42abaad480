//! Writes an upstream's events anew, in the client's API and under the relay's labels.
//!
//! Within one API nothing is added or left out. Between two, the events that only the upstream's
//! API understands are dropped, and the ids and time that clients need are made up if it gave none.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use super::Options;
use super::alias::Alias;
use super::fast_path::Run;
use super::filter::TextFilter;
use super::held::Held;
use crate::api::detect::detect;
use crate::api::{Style, Writer, protocol};
use crate::model::conversation::Client;
use crate::model::event::{
    Api, Block, CallHead, ChoiceEvent, ChoiceId, Event, Failure, Finish, Header, Member, Note,
    Outcome, Place, Sink, state_of,
};
use crate::model::response::Response;
use crate::pipeline::aggregate::Expected;
use crate::syntax::json::{self, Reader};
use crate::tokens::logprobs::{Budget, Logprobs, Shape};
use crate::{Error, Limits};

const MAX_EARLY_FIELDS: usize = 32;

#[derive(Debug)]
pub(super) struct Rewriter {
    filter: Option<TextFilter>,
    output: Output,
}

#[derive(Debug)]
struct Output {
    writer: Writer,
    /// The client's API, which is unknown until the upstream starts if it is to be the same.
    to: Option<Api>,
    id: Option<String>,
    model: Option<String>,
    alias: Option<Alias>,
    /// The client's request, if it is known to be in the API of the answer.
    client: Option<Arc<Client>>,
    /// The top-level members that have come before any choice, until it is clear that they are an
    /// answer's and not those of some proxy's error page.
    early_fields: Option<Vec<[Vec<u8>; 2]>>,
    hides_usage: bool,
    wants_body: bool,
    translation: Option<Translation>,
    /// Whether the upstream has started, and so has shown its API.
    has_started: bool,
    /// Nothing but the upstream's own bytes can show the client's API.
    follows_any_api: bool,
    /// The writer, set aside if the upstream failed before it started and the client is yet to be told.
    unused_writer: Option<Writer>,
    /// The upstream failed before it started, so a later start must not open another answer.
    has_failed_early: bool,
    limits: Limits,
    run: Run,
}

/// What is needed only if the client's API is not the upstream's.
#[derive(Debug, Default)]
struct Translation {
    id: String,
    created: i64,
    /// The shape that logprobs must be given, if the upstream's API has the other.
    logprobs_shape: Option<Shape>,
    /// For each choice, the characters that its logprobs have covered, which a completion counts.
    text_offsets: Vec<i64>,
    /// Present if a source of blocks is translated to chat or completions.
    held: Option<Held>,
    /// The client reads chunks, and the upstream's API has other words for its endings.
    checks_endings: bool,
    /// The client streams, and so has been sent any call that the upstream takes back.
    is_streamed: bool,
    has_withdrawn_call: bool,
    /// The client gets a completion, which has no place for a call.
    refuses_calls: bool,
    /// Why the answer cannot pass for finished. The client is told at the end, after the usage.
    failure: Option<Error>,
}

/// A [`Rewriter`] together with the buffer that it writes to.
pub(super) struct Rewriting<'a> {
    filter: &'a mut Option<TextFilter>,
    sink: Writing<'a>,
}

struct Writing<'a> {
    output: &'a mut Output,
    out: &'a mut Vec<u8>,
}

impl Rewriter {
    pub fn new(options: &Options, filter: Option<TextFilter>) -> Self {
        // A body always has its usage.
        let include_usage = options.include_usage.filter(|_| !options.wants_body);
        let api = options.to.or(options.api.api()).unwrap_or(Api::Chat);
        let ends_with_usage = include_usage == Some(true);
        let style = Style {
            wants_body: options.wants_body,
            ends_with_usage,
            has_running_usage: !ends_with_usage,
            ..Style::for_relay(api)
        };
        // The limits on the upstream already bound all that a body can hold.
        let limits =
            if style.wants_body && api.has_chunks() { Limits::NONE } else { options.limits };
        let output = Output {
            writer: Writer::new(style, limits),
            to: options.to,
            id: options.id.clone(),
            model: options.model.clone(),
            alias: options.model.as_deref().map(Alias::new),
            client: None,
            early_fields: Some(Vec::new()),
            hides_usage: include_usage == Some(false),
            wants_body: options.wants_body,
            translation: None,
            has_started: false,
            follows_any_api: options.to.is_none() && options.api == Expected::Any,
            unused_writer: None,
            has_failed_early: false,
            limits: options.limits,
            run: Run::default(),
        };
        Self { filter, output }
    }

    #[inline]
    pub fn writing_to<'a>(&'a mut self, out: &'a mut Vec<u8>) -> Rewriting<'a> {
        Rewriting { filter: &mut self.filter, sink: Writing { output: &mut self.output, out } }
    }

    /// The block whose next text would reach the writer unchanged, and be all that it has to send.
    #[inline]
    pub fn running_block(&self) -> Option<Block> {
        self.output.run.block().filter(|_| self.filter.is_none())
    }

    #[inline]
    pub fn writer(&mut self) -> &mut Writer {
        &mut self.output.writer
    }

    /// The response so far, if the writer builds one instead of frames, and it has more than labels.
    pub fn response(&self) -> Option<&Response> {
        let response = self.output.writer.response()?;
        let is_bare = response.choices.is_empty() && response.usage.is_empty();
        (!(is_bare && response.extra.is_empty())).then_some(response)
    }

    pub fn alias(&mut self) -> Option<&mut Alias> {
        self.output.alias.as_mut()
    }

    pub fn set_client(&mut self, client: Arc<Client>) {
        self.output.client = self.output.to.map(|_| client.clone());
        self.output.writer.set_client(client);
    }

    pub fn keep_alive(&mut self, out: &mut Vec<u8>) {
        self.output.run = Run::default();
        if self.output.writer.api().is_some_and(|api| protocol(api).numbers_events()) {
            self.output.start_early(out);
        }
        self.output.writer.write(Event::KeepAlive, out);
    }

    #[inline]
    pub fn owes_failure(&self) -> bool {
        self.output.unused_writer.is_some()
    }

    /// Writes a failure that came before any other event, in the API whose form its report has.
    #[cold]
    pub fn write_early_failure(&mut self, error: Option<&Error>, out: &mut Vec<u8>) {
        let Output { writer, unused_writer, limits, alias, .. } = &mut self.output;
        let (Some(error), Some(unused)) = (error, unused_writer.take()) else { return };
        *writer = unused;
        if let Error::Upstream(report) = error
            && let Some(body) = &report.body
            && let Some(api) =
                Api::ALL.into_iter().find(|&it| protocol(it).is_own_error_event(body))
        {
            writer.switch_to(api, *limits);
        }
        Failure::of_error(error, |failure| match alias {
            Some(alias) => alias.in_event(Event::Error(failure), |event| writer.write(event, out)),
            None => writer.write(Event::Error(failure), out),
        });
    }

    /// Whether the client's API is the upstream's.
    pub fn keeps_api(&self) -> bool {
        self.output.translation.is_none()
    }

    pub fn has_stopped_all_choices(&self) -> bool {
        self.filter.as_ref().is_some_and(TextFilter::has_stopped_all_choices)
    }
}

impl Sink for Rewriting<'_> {
    #[inline(always)]
    fn event(&mut self, event: Event<'_>) {
        match self.filter {
            Some(filter) => filter.pass(event, &mut self.sink),
            None => self.sink.event(event),
        }
    }

    fn keeps_items(&self) -> bool {
        self.sink.output.translation.is_none()
    }
}

impl Sink for Writing<'_> {
    #[inline(always)]
    fn event(&mut self, event: Event<'_>) {
        self.output.run.follow(&event);
        match event {
            Event::Choice(_, ChoiceEvent::Text(..) | ChoiceEvent::Flush) => {
                self.output.writer.write(event, self.out)
            }
            _ => self.output.write_screened(event, self.out),
        }
    }
}

impl Output {
    /// Writes an event without what the client is not to see.
    fn write_screened(&mut self, event: Event<'_>, out: &mut Vec<u8>) {
        if let (Event::Choice(_, ChoiceEvent::OpenCall(head)), Some(client)) = (event, &self.client)
            && self.writer.failure().is_none()
            && let Err(error) = client.check_call(head.name)
        {
            return self.writer.fail(error, out);
        }
        match (event, &mut self.early_fields) {
            (_, None) | (Event::Start(_) | Event::KeepAlive | Event::Native(_), _) => {}
            (Event::Field(member), Some(fields)) if fields.len() < MAX_EARLY_FIELDS => {
                return fields.push([member.key.to_vec(), member.value.to_vec()]);
            }
            (Event::Error(_), _) => self.early_fields = None,
            _ => {
                for [key, value] in &self.early_fields.take().unwrap_or_default() {
                    self.write_aliased(Event::Field(Member { key, value }), out);
                }
            }
        }
        self.write_aliased(event, out);
    }

    fn write_aliased(&mut self, event: Event<'_>, out: &mut Vec<u8>) {
        let Some(mut alias) = self.alias.take() else { return self.write(event, out) };
        alias.in_event(event, |event| self.write(event, out));
        self.alias = Some(alias);
    }

    fn write(&mut self, event: Event<'_>, out: &mut Vec<u8>) {
        let is_for_chunks = self.writer.api().is_some_and(Api::has_chunks);
        match (event, &mut self.translation) {
            (Event::Error(_), _) if self.follows_any_api && !self.has_started => {
                // What comes after the failure must not be written before it.
                let silent = Writer::Failed(Box::new(Error::Argument(String::new())));
                self.unused_writer = Some(std::mem::replace(&mut self.writer, silent));
                self.has_failed_early = true;
            }
            (Event::Start(_), _) if self.has_failed_early => {}
            (Event::Error(_) | Event::End, None) => {
                self.start_early(out);
                self.writer.write(event, out);
            }
            (Event::Field(member), Some(_)) if is_for_chunks && is_foreign_tier(member) => {}
            (Event::Start(header), _) => self.start(header, out),
            (Event::KeepAlive, Some(_)) => self.writer.ping(out),
            (Event::Usage(_), _) if self.hides_usage && is_for_chunks => {}
            (Event::Usage(usage), Some(Translation { held: Some(held), .. })) => {
                held.take_usage(usage)
            }
            (Event::Native(_), None) if !self.has_started && !is_for_chunks => {}
            // Another API's unknown event may come before the start shows that this is a translation.
            (Event::Native(native), None)
                if !self.has_started && detect(native.data.as_bytes(), &self.limits).is_some() => {}
            (Event::Native(_) | Event::Choice(_, ChoiceEvent::Note(Note::Native(_))), Some(_)) => {}
            (Event::Choice(choice, ChoiceEvent::Note(Note::Native(member))), None) => {
                let echo = self.client.as_ref().map(|client| &client.echo[..]);
                let amended =
                    self.writer.api().and_then(|it| protocol(it).amend_note(member, echo));
                let value = amended.as_deref().unwrap_or(member.value);
                let note = Note::Native(Member { value, ..member });
                self.writer.write(Event::Choice(choice, ChoiceEvent::Note(note)), out);
            }
            (Event::Choice(choice, event), Some(translation)) => {
                translation.write(choice, event, &self.limits, &mut self.writer, out)
            }
            (Event::End | Event::Error(_), Some(Translation { held, failure, .. })) => {
                if let Some(held) = held {
                    held.send_all(&mut self.writer, out);
                }
                match failure.take().filter(|_| matches!(event, Event::End)) {
                    Some(error) => self.writer.fail(error, out),
                    None => self.writer.write(event, out),
                }
            }
            _ => self.writer.write(event, out),
        }
    }

    /// Starts a writer of blocks before the upstream has. Missing labels are made up, and then kept.
    fn start_early(&mut self, out: &mut Vec<u8>) {
        let Some(api) = self.writer.api().filter(|api| api.has_blocks()) else { return };
        if !self.has_started {
            let id = self.id.get_or_insert_with(|| api.random_id());
            let model = self.model.as_deref().unwrap_or_default();
            let header = Header { api: Api::Chat, id, model, created: crate::now() };
            self.writer.write(Event::Start(header), out);
        }
    }

    fn start<'a>(&'a mut self, mut header: Header<'a>, out: &mut Vec<u8>) {
        let to = self.to.unwrap_or(header.api);
        if to.is_only_read() {
            let owner = to.title();
            let message = format!(
                "{owner}'s API is only read, so this needs an API to write, such as to=\"chat\""
            );
            return self.writer.fail(Error::Argument(message), out);
        }
        self.has_started = true;
        self.writer.switch_to(to, self.limits);
        if to == header.api {
            self.translation = None;
        } else {
            let translation = self.translation.get_or_insert_default();
            translation.logprobs_shape =
                Some(to.logprobs_shape()).filter(|&it| it != header.api.logprobs_shape());
            if to.has_chunks() && !header.api.has_chunks() {
                translation.held.get_or_insert_default();
            }
            translation.checks_endings = to.has_chunks() && !header.api.has_chunks();
            translation.refuses_calls = to == Api::Completions;
            translation.is_streamed = !self.wants_body;
            translation.complete(&header, to);
            header = Header { id: &translation.id, created: translation.created, ..header };
        }
        let id = self.id.as_deref().unwrap_or(header.id);
        let model = self.model.as_deref().unwrap_or(header.model);
        self.writer.write(Event::Start(Header { id, model, ..header }), out);
    }
}

/// Whether this is a `service_tier` that chat has no word for, which strict clients refuse.
fn is_foreign_tier(member: Member<'_>) -> bool {
    let known = ["auto", "default", "flex", "scale", "priority", "fast"];
    member.key == b"service_tier"
        && !json::as_text(member.value).is_some_and(|tier| known.contains(&&*tier))
}

impl Translation {
    /// Keeps the upstream's id and time, or else makes them up.
    fn complete(&mut self, header: &Header<'_>, to: Api) {
        if !header.id.is_empty() {
            header.id.clone_into(&mut self.id);
        } else if self.id.is_empty() {
            self.id = to.random_id();
        }
        if header.created != 0 {
            self.created = header.created;
        } else if self.created == 0 {
            self.created = crate::now();
        }
    }

    /// The finish that a client of chunks gets, unless it must get an error instead.
    fn checked<'a>(&mut self, finish: Finish<'a>) -> Option<Finish<'a>> {
        let error = match finish.outcome() {
            Outcome::Failed if finish.native_reason == Some("abort") => {
                return Some(Finish { reason: "abort", native_reason: None, ..finish });
            }
            Outcome::Failed => {
                Outcome::error(finish.reason, finish.native_reason.unwrap_or_default())
            }
            Outcome::Finished if self.has_withdrawn_call && self.is_streamed => {
                Error::upstream_text("the upstream took back a call that had already been sent")
            }
            Outcome::Finished | Outcome::Cut | Outcome::Filtered => return Some(finish),
        };
        self.failure.get_or_insert(error);
        None
    }

    fn write(
        &mut self,
        choice: ChoiceId,
        mut event: ChoiceEvent<'_>,
        limits: &Limits,
        writer: &mut Writer,
        out: &mut Vec<u8>,
    ) {
        match event {
            ChoiceEvent::OpenCall(_)
            | ChoiceEvent::Note(Note::Field(
                Place::Message,
                Member { key: b"function_call", value: [b'{', ..] },
            )) if self.refuses_calls => {
                let message = "the response has a tool call, which a completion cannot hold";
                self.failure.get_or_insert(Error::Malformed(message.into()));
                return;
            }
            ChoiceEvent::Finish(_) if self.refuses_calls && self.failure.is_some() => return,
            ChoiceEvent::Note(Note::Field(Place::Call(_), member)) => {
                self.has_withdrawn_call |= member.key == b"incomplete" && member.value == b"true";
            }
            ChoiceEvent::Finish(finish) if self.checks_endings => match self.checked(finish) {
                Some(finish) => event = ChoiceEvent::Finish(finish),
                None => return,
            },
            _ => {}
        }
        if let Some(held) = &mut self.held {
            held.see(choice);
            let is_held = matches!(event, ChoiceEvent::Note(note) if held.hold(choice, note));
            if matches!(event, ChoiceEvent::Finish(_)) {
                held.finish(choice, writer, out);
            } else if held.is_full(choice, limits) {
                held.send_lists(choice, writer, out);
            }
            if is_held {
                return;
            }
        }
        let (id, reshaped);
        let event = match (event, self.logprobs_shape) {
            // Chat cannot take an id back, and the upstream's own may yet come with the name.
            (ChoiceEvent::OpenCall(head), _) if head.name.is_empty() && self.held.is_some() => {
                event
            }
            // A client needs an id to answer the call with. This one is as unique as the response's.
            (ChoiceEvent::OpenCall(head), _) if head.id.is_empty() && !head.kind.is_empty() => {
                let mut hasher = DefaultHasher::new();
                (&self.id, choice.position, head.number).hash(&mut hasher);
                id = format!("call_{:016x}", hasher.finish());
                ChoiceEvent::OpenCall(CallHead { id: &id, ..head })
            }
            (ChoiceEvent::Note(Note::Logprobs(object)), Some(shape)) => {
                reshaped = self.reshaped(choice, object, shape);
                ChoiceEvent::Note(Note::Logprobs(&reshaped))
            }
            _ => event,
        };
        writer.write(Event::Choice(choice, event), out);
    }

    fn reshaped(&mut self, choice: ChoiceId, object: &[u8], shape: Shape) -> Vec<u8> {
        let (mut rows, mut reshaped) = (Logprobs::default(), Vec::new());
        // The reader has just read the same bytes, within tighter limits.
        let _ = rows.read(&mut Reader::trusted(object), Budget::new(&Limits::NONE));
        if shape == Shape::Legacy {
            rows.continue_text_at(state_of(&mut self.text_offsets, choice));
            rows.write_legacy(&mut reshaped);
        } else {
            rows.write_chat(&mut reshaped);
        }
        reshaped
    }
}
