//! The answer for a client of chat or completions that does not stream.
//!
//! [`BodyWriter`] builds the response that the client would have read from a stream, without making
//! the stream, and [`write_body`] spells a response.

use std::borrow::Cow;
use std::sync::Arc;

use super::custom_calls::CustomCalls;
use crate::api::Style;
use crate::model::conversation::Client;
use crate::model::event::{Api, Block, ChoiceEvent, ChoiceId, Event, Header, Note, Place, Sink};
use crate::model::response::usage::Counts;
use crate::model::response::{Call, Choice, Collector, Field, Fields, Response};
use crate::syntax::json::write::{Json, compact, valid_utf8};
use crate::syntax::json::{self, Reader};
use crate::{Error, Limits};

/// Takes the events that a [`Writer`](super::Writer) would, and collects what that would send.
#[derive(Clone, Debug)]
pub struct BodyWriter {
    collector: Collector,
    style: Style,
    custom_calls: Option<Box<CustomCalls>>,
    /// The choices below this position are in the response.
    announced: usize,
    has_ended: bool,
}

impl BodyWriter {
    /// A writer whose response is empty, and answers to `limits`.
    pub fn new(style: Style, limits: Limits) -> Self {
        let mut collector = Collector::new(limits);
        collector.event(Event::Start(Header { api: style.api, id: "", model: "", created: 0 }));
        Self { collector, style, custom_calls: None, announced: 0, has_ended: false }
    }

    /// Chat or completions.
    pub fn api(&self) -> Api {
        self.style.api
    }

    /// Makes the writer speak chat or completions. The next event must be a start.
    pub fn switch_to(&mut self, api: Api) {
        self.style.api = api;
    }

    /// Learns which of the client's tools the model knows by other names or as other kinds.
    pub fn set_client(&mut self, client: Arc<Client>) {
        self.custom_calls = CustomCalls::of_client(client);
    }

    /// The response so far.
    pub fn response(&self) -> &Response {
        self.collector.response()
    }

    /// Why the writer itself has ended the response, if it has.
    #[inline]
    pub fn failure(&self) -> Option<&Error> {
        self.collector.error()
    }

    /// Ends the response with `error`.
    pub fn fail(&mut self, error: Error) {
        self.end(false);
        self.collector.fail(error);
    }

    /// Adds an event to the response.
    #[inline(always)]
    pub fn write(&mut self, event: Event<'_>) {
        match event {
            _ if self.has_ended => {}
            Event::Choice(
                id,
                ChoiceEvent::Text(Block::Content, _) | ChoiceEvent::Note(Note::TokenId(_)),
            ) if self.collector.choice_so_far(id).is_some() => self.collector.event(event),
            Event::Choice(id, ChoiceEvent::Text(Block::Reasoning, _))
                if self.has_reasoning_key(id) =>
            {
                self.collector.event(event)
            }
            _ => self.write_other(event),
        }
    }

    #[inline(always)]
    fn has_reasoning_key(&self, id: ChoiceId) -> bool {
        self.collector.choice_so_far(id).is_some_and(|it| it.reasoning_key.is_some())
    }

    #[inline(never)]
    fn write_other(&mut self, event: Event<'_>) {
        match event {
            Event::Start(header) => {
                self.collector.event(Event::Start(Header { api: self.style.api, ..header }))
            }
            Event::Choice(id, event) => match self.custom_calls.take() {
                None => self.add(id, event),
                Some(mut calls) => {
                    calls.rewrite(id, event, |id, event| self.add(id, event));
                    self.custom_calls = Some(calls);
                }
            },
            Event::Error(_) | Event::End => self.end(matches!(event, Event::End)),
            Event::Field(_) | Event::Usage(_) | Event::Native(_) | Event::KeepAlive => {
                self.collector.event(event)
            }
        }
    }

    fn add(&mut self, id: ChoiceId, event: ChoiceEvent<'_>) {
        if self.style.api == Api::Completions {
            return self.collector.choice(id, in_completion(event));
        }
        if self.style.announces_choices
            && !matches!(event, ChoiceEvent::Close(_) | ChoiceEvent::Flush)
        {
            for lower in self.announced..id.position {
                self.collector.note(ChoiceId::at(lower), Note::Role(""));
            }
            self.announced = self.announced.max(id.position + 1);
        }
        if matches!(event, ChoiceEvent::Text(Block::Reasoning, _)) && !self.has_reasoning_key(id) {
            self.collector.note(id, Note::ReasoningKey(self.style.reasoning_key));
        }
        self.collector.choice(id, event);
    }

    fn end(&mut self, is_whole: bool) {
        if let Some(calls) = self.custom_calls.take() {
            calls.end(is_whole, |id, event| self.add(id, event));
        }
        self.collector.event(Event::End);
        self.has_ended = true;
    }
}

/// What a completion, which has only its text, makes of an event.
fn in_completion(event: ChoiceEvent<'_>) -> ChoiceEvent<'_> {
    match event {
        // A refusal is better seen than lost.
        ChoiceEvent::Text(Block::Content | Block::Refusal, text) => {
            ChoiceEvent::Text(Block::Content, text)
        }
        ChoiceEvent::Finish(finish) => ChoiceEvent::Finish(finish.in_api(Api::Completions)),
        ChoiceEvent::Flush
        | ChoiceEvent::Close(_)
        | ChoiceEvent::Note(
            Note::Logprobs(_) | Note::Token(_) | Note::TokenId(_) | Note::Field(Place::Choice, _),
        ) => event,
        // All that is left of the rest is that the choice exists.
        ChoiceEvent::Text(..) | ChoiceEvent::OpenCall(_) | ChoiceEvent::Note(_) => {
            ChoiceEvent::Note(Note::Role(""))
        }
    }
}

/// A response as the compact, strict JSON of a chat completion, or of a completion if it is one.
pub fn write_body(response: &Response) -> Vec<u8> {
    let mut out = Vec::with_capacity(1024);
    let kind = if response.api().is_plain_text() { "text_completion" } else { "chat.completion" };
    let mut body = Object::open(&response.extra, &mut out);
    body.member("id").string(&response.id);
    if !body.lift("object") {
        body.member("object").string(kind);
    }
    body.member("model").string(&response.model);
    body.member("created").integer(response.created);
    let choices = body.member("choices").raw("[");
    for choice in response.listed_choices() {
        write_choice(choice, response, choices.comma());
    }
    choices.raw("]");
    body.or_null("usage", (!response.usage.is_empty()).then_some(&*response.usage), write_usage);
    body.lift("system_fingerprint");
    body.lift("service_tier");
    body.close();
    // An upstream's strings are only checked to be JSON.
    if let Cow::Owned(repaired) = valid_utf8(&out) { repaired } else { out }
}

fn write_choice(choice: &Choice, response: &Response, out: &mut Vec<u8>) {
    let is_plain_text = response.api().is_plain_text();
    let mut object = Object::open(&choice.extra, out);
    object.member("index").integer(choice.index);
    match is_plain_text {
        true => _ = object.member("text").string(&*choice.content.whole()),
        false => write_message(choice, object.member("message")),
    }
    object.text_or_null("finish_reason", &choice.finish_reason);
    object.or_null("logprobs", choice.logprobs.as_ref(), |rows, out| match is_plain_text {
        true => rows.joined().write_legacy(out),
        false => rows.joined().write_chat(out),
    });
    object.lift("stop_reason");
    if !object.lift("token_ids") && !choice.delta_token_ids.is_empty() {
        object.member("token_ids").integers(choice.delta_token_ids.iter().copied());
    }
    // vLLM's chat responses give the prompt once, at the top.
    match choice.extra.get(b"prompt_token_ids") == response.extra.get(b"prompt_token_ids") {
        true => object.skip("prompt_token_ids"),
        false => _ = object.lift("prompt_token_ids"),
    }
    object.close();
}

fn write_message(choice: &Choice, out: &mut Vec<u8>) {
    let mut message = Object::open(&choice.message_extra, out);
    message.member("role").string(if choice.role.is_empty() { "assistant" } else { &choice.role });
    message.text_or_null("content", &choice.content.whole());
    let keys = choice.reasoning_key.unwrap_or_default().names();
    let write_reasoning = |message: &mut Object<'_>, key| {
        if keys.contains(&key) && !choice.reasoning.is_empty() {
            message.member(key).string(&*choice.reasoning.whole());
        }
    };
    write_reasoning(&mut message, "reasoning_content");
    message.text_or_null("refusal", &choice.refusal.whole());
    let (calls, is_complete) = (choice.listed_calls(), choice.is_complete());
    if !calls.is_empty() {
        let list = message.member("tool_calls").raw("[");
        calls.into_iter().for_each(|call| write_call(call, is_complete, list.comma()));
        list.raw("]");
    }
    match choice.message_extra.get(b"function_call") {
        Some(Field::Object(fields)) => {
            write_legacy_call(fields, is_complete, message.member("function_call"))
        }
        _ => _ = message.lift("function_call"),
    }
    match choice.message_extra.get(b"audio") {
        Some(Field::Object(fields)) => {
            let mut audio = Object::open(fields, message.member("audio"));
            for key in ["id", "data", "transcript", "expires_at"] {
                audio.lift(key);
            }
            audio.close();
        }
        _ => _ = message.lift("audio"),
    }
    message.lift("annotations");
    write_reasoning(&mut message, "reasoning");
    message.close();
}

fn write_call(call: &Call, is_complete: bool, out: &mut Vec<u8>) {
    let mut object = Object::open(&call.extra, out);
    object.text_or_null("id", &call.id);
    object.member("type").string(call.kind_or_default());
    let [inner, text] =
        if call.kind == "custom" { ["custom", "input"] } else { ["function", "arguments"] };
    let mut function = Object::open(&call.function_extra, object.member(inner));
    function.member("name").string(&call.name);
    function.member(text).string(&*call.arguments(is_complete));
    function.close();
    object.close();
}

fn write_legacy_call(fields: &Fields, is_complete: bool, out: &mut Vec<u8>) {
    let mut function = Object::open(fields, out);
    for key in ["name", "arguments"] {
        match fields.get(key.as_bytes()) {
            Some(Field::Arguments(it)) => {
                _ = function.member(key).string(&*it.repaired(is_complete))
            }
            Some(_) => _ = function.lift(key),
            None => _ = function.member(key).string(""),
        }
    }
    function.close();
}

/// The members that OpenAI defines come first, and of those only the main counts may be `null`.
fn write_usage(usage: &[u8], out: &mut Vec<u8>) {
    let [prompt, completion, total, of_prompt, of_completion] =
        json::pick(usage, Counts::CHAT_KEYS);
    out.raw("{");
    for (key, count) in Counts::CHAT_KEYS.into_iter().zip([prompt, completion, total]) {
        write_value(if count.is_empty() { b"null" } else { count }, out.key(key));
    }
    let [.., prompt_key, completion_key] = Counts::CHAT_KEYS;
    write_details(prompt_key, of_prompt, ["cached_tokens", "audio_tokens"], out);
    let (accepted, rejected) = ("accepted_prediction_tokens", "rejected_prediction_tokens");
    let keys = ["reasoning_tokens", "audio_tokens", accepted, rejected];
    write_details(completion_key, of_completion, keys, out);
    close_with_others(usage, &Counts::CHAT_KEYS, out);
}

fn write_details<const N: usize>(key: &str, details: &[u8], keys: [&str; N], out: &mut Vec<u8>) {
    match details {
        b"" | b"null" => {}
        [b'{', ..] => {
            out.key(key).raw("{");
            let counts = keys.into_iter().zip(json::pick(details, keys));
            for (key, count) in counts.filter(|(_, count)| !matches!(*count, b"" | b"null")) {
                write_value(count, out.key(key));
            }
            close_with_others(details, &keys, out);
        }
        _ => write_value(details, out.key(key)),
    }
}

fn close_with_others(object: &[u8], done: &[&str], out: &mut Vec<u8>) {
    json::members(object, |key, value| {
        if !done.iter().any(|it| key.is(it)) {
            write_value(value, out.key(key.bytes()));
        }
    });
    out.raw("}");
}

fn write_value(checked: &[u8], out: &mut Vec<u8>) {
    let _ = compact(&mut Reader::trusted(checked), out);
}

/// An object that is being written, and that ends with those of its extra fields that are left.
struct Object<'a> {
    extra: &'a Fields,
    out: &'a mut Vec<u8>,
    skipped: Vec<&'static str>,
}

impl<'a> Object<'a> {
    fn open(extra: &'a Fields, out: &'a mut Vec<u8>) -> Self {
        Self { extra, out: out.raw("{"), skipped: Vec::new() }
    }

    fn skip(&mut self, key: &'static str) {
        if self.extra.contains(key.as_bytes()) {
            self.skipped.push(key);
        }
    }

    /// Starts a member, which outranks an extra field of its name.
    fn member(&mut self, key: &'static str) -> &mut Vec<u8> {
        self.skip(key);
        self.out.key(key)
    }

    /// Writes an extra field here, and says whether there is one.
    fn lift(&mut self, key: &'static str) -> bool {
        self.extra.get(key.as_bytes()).map(|field| write_field(field, self.member(key))).is_some()
    }

    /// Writes a member that clients require.
    fn or_null<T>(
        &mut self,
        key: &'static str,
        value: Option<T>,
        write: impl FnOnce(T, &mut Vec<u8>),
    ) {
        match value {
            Some(value) => write(value, self.member(key)),
            None if self.lift(key) => {}
            None => _ = self.member(key).raw("null"),
        }
    }

    fn text_or_null(&mut self, key: &'static str, text: &str) {
        self.or_null(key, (!text.is_empty()).then_some(text), |text, out| _ = out.string(text));
    }

    fn close(self) {
        for (key, field) in self.extra.iter() {
            if !self.skipped.iter().any(|it| it.as_bytes() == key) {
                write_field(field, self.out.key(key));
            }
        }
        self.out.raw("}");
    }
}

fn write_field(field: &Field, out: &mut Vec<u8>) {
    match field {
        Field::Raw(value) => write_value(value, out),
        _ if field.is_container() => {
            let mut value = Vec::new();
            field.write(&mut value);
            write_value(&value, out);
        }
        _ => field.write(out),
    }
}
