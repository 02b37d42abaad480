//! Writes events as the chunks of a chat or completions stream.
//!
//! A choice's events wait until its flush and then go out as one chunk. Top-level fields and usage
//! join the next chunk. Every frame is one line of strict JSON, and nothing follows `[DONE]`.

use std::sync::Arc;

use super::custom_calls::CustomCalls;
use super::layout::Layout;
use super::pending::{Members, PROMPT_IDS, PendingChoice, write_token_ids};
use crate::api::Style;
use crate::model::conversation::Client;
use crate::model::event::{
    Api, Block, ChoiceEvent, ChoiceId, Event, Failure, Member, NativeEvent, Note, state_of,
};
use crate::syntax::json::write::Json;
use crate::syntax::sse::{self, TextFrame};
use crate::tokens::vocabulary::TokenId;

/// The frame with which a stream ends.
const DONE_FRAME: &str = "data: [DONE]\n\n";

/// The writer of one chat or completions stream.
#[derive(Clone, Debug)]
pub struct Writer {
    layout: Layout,
    choices: Vec<PendingChoice>,
    /// Whether `response` holds something that must go out with the next chunk.
    has_pending_fields: bool,
    response: Box<PendingResponse>,
}

/// What a frame of text alone does not need.
#[derive(Clone, Debug, Default)]
struct PendingResponse {
    fields: Members,
    usage: Vec<u8>,
    is_usage_unsent: bool,
    has_begun: bool,
    /// The header or the fingerprint has changed since the last chunk.
    is_header_unsent: bool,
    /// The choices below this position have sent their roles.
    announced: usize,
    has_ended: bool,
    custom_calls: Option<Box<CustomCalls>>,
}

impl Writer {
    /// A writer that has written nothing.
    pub fn new(style: Style) -> Self {
        let layout = Layout::new(style);
        Self { layout, choices: Vec::new(), has_pending_fields: false, response: Box::default() }
    }

    /// Chat or completions.
    pub fn api(&self) -> Api {
        self.layout.style.api
    }

    /// Makes the writer speak chat or completions. The next event must be a start.
    pub fn switch_to(&mut self, api: Api) {
        self.layout.style.api = api;
    }

    /// Learns which of the client's tools the model knows by other names or as other kinds.
    pub fn set_client(&mut self, client: Arc<Client>) {
        self.response.custom_calls = CustomCalls::of_client(client);
    }

    /// Whether the text of `block` may be a function's arguments that stand for a custom input.
    #[inline(always)]
    fn may_unwrap(&self, block: Block) -> bool {
        matches!(block, Block::Call(_)) && self.response.custom_calls.is_some()
    }

    /// Appends the frames that `event` makes due to `out`.
    #[inline(always)]
    pub fn write(&mut self, event: Event<'_>, out: &mut Vec<u8>) {
        match event {
            Event::Choice(id, ChoiceEvent::Flush) => self.flush(id, out),
            Event::Choice(id, text @ ChoiceEvent::Text(block, _)) if !self.may_unwrap(block) => {
                self.choice(id).delta.add(&text)
            }
            Event::Choice(id, ChoiceEvent::Note(note @ (Note::Token(_) | Note::TokenId(_)))) => {
                let api = self.layout.style.api;
                self.choice(id).add_note(&note, api);
            }
            _ => self.write_other(event, out),
        }
    }

    /// The frame of a piece of text alone, unless its chunk needs more. The caller must know that
    /// the choice has already sent a chunk and that nothing of it waits to be sent.
    #[inline(always)]
    pub fn text_frame<'a>(
        &'a mut self,
        id: ChoiceId,
        block: Block,
        text: &'a str,
        may_need_escapes: bool,
    ) -> Option<TextFrame<'a>> {
        self.prepare_lead(id, block).then(|| self.layout.text_frame(text, may_need_escapes))
    }

    /// Whether [`text_frame`](Self::text_frame) would give a frame for this block.
    #[inline(always)]
    pub fn prepare_lead(&mut self, id: ChoiceId, block: Block) -> bool {
        if self.has_pending_fields || self.may_unwrap(block) {
            return false;
        }
        if !self.layout.leads_to(id.position, block) {
            let has_one_key =
                |choice: &&PendingChoice| choice.has_one_key_for(block, &self.layout.style);
            let Some(choice) = self.choices.get(id.position).filter(has_one_key) else {
                return false;
            };
            self.layout.lead_to(id.position, block, choice);
        }
        true
    }

    /// The frame of a token's text together with its id, the usage, or both. It must directly follow
    /// a [`prepare_lead`](Self::prepare_lead) that has succeeded. `tail` is an empty buffer.
    #[inline(always)]
    pub fn text_frame_with<'a>(
        &'a mut self,
        text: &'a str,
        may_need_escapes: bool,
        token_id: Option<TokenId>,
        write_usage: Option<impl FnOnce(&mut Vec<u8>)>,
        tail: &'a mut Vec<u8>,
    ) -> TextFrame<'a> {
        tail.raw(self.layout.tail_within_choice());
        if let Some(id) = token_id {
            write_token_ids(&[id], tail);
        }
        if let Some(write_usage) = write_usage {
            self.response.usage.clear();
            write_usage(&mut self.response.usage);
            self.response.is_usage_unsent = true;
        }
        self.close_chunk(tail.raw("}"), false);
        self.response.is_usage_unsent = false;
        TextFrame { tail, ..self.layout.text_frame(text, may_need_escapes) }
    }

    #[inline(always)]
    fn choice(&mut self, id: ChoiceId) -> &mut PendingChoice {
        let choice = state_of(&mut self.choices, id);
        choice.delta.index = id.index;
        choice
    }

    fn write_other(&mut self, event: Event<'_>, out: &mut Vec<u8>) {
        match event {
            _ if self.response.has_ended => {}
            Event::Start(header) => {
                self.layout.set_header(&header);
                self.response.is_header_unsent |= self.response.has_begun;
                self.has_pending_fields |= self.response.has_begun;
            }
            Event::Choice(id, event) => match self.response.custom_calls.take() {
                None => self.add(id, event, out),
                Some(mut calls) => {
                    calls.rewrite(id, event, |id, event| self.add(id, event, out));
                    self.response.custom_calls = Some(calls);
                }
            },
            Event::Field(Member { key: b"system_fingerprint", value }) => {
                // Clients take this from the last chunk, so every chunk has it.
                if self.layout.set_fingerprint(value) && !self.choices.is_empty() {
                    (self.response.is_header_unsent, self.has_pending_fields) = (true, true);
                }
            }
            Event::Field(member) => {
                if self.response.fields.contains(member.key) {
                    self.write_chunk_without_choices(out);
                }
                self.response.fields.insert(member);
                self.has_pending_fields = true;
            }
            Event::Usage(usage) => {
                self.response.usage.clear();
                // Running counts gain digits, and this room spares them a doubling of the buffer.
                self.response.usage.reserve_exact(usage.len() + 24);
                self.response.usage.one_line(usage);
                if self.layout.style.has_running_usage {
                    (self.response.is_usage_unsent, self.has_pending_fields) = (true, true);
                }
            }
            Event::Native(event) => write_native(&event, out),
            Event::KeepAlive => _ = out.raw(": keep-alive\n\n"),
            Event::Error(failure) => self.end(Some(&failure.in_openais_words()), out),
            Event::End => self.end(None, out),
        }
    }

    fn add(&mut self, id: ChoiceId, event: ChoiceEvent<'_>, out: &mut Vec<u8>) {
        if self.choice(id).clashes_with(&event) {
            self.flush(id, out);
        }
        let api = self.layout.style.api;
        if self.choice(id).add(&event, api) {
            self.layout.forget_target();
        }
    }

    #[inline(always)]
    fn flush(&mut self, id: ChoiceId, out: &mut Vec<u8>) {
        let Some(choice) = self.choices.get_mut(id.position) else { return };
        match choice.lone_text(&self.layout.style).filter(|_| !self.has_pending_fields) {
            Some((block, text)) => {
                if !self.layout.leads_to(id.position, block) {
                    self.layout.lead_to(id.position, block, choice);
                }
                self.layout.text_frame(text, true).write(out);
                choice.delta.clear();
            }
            None => self.write_chunk(id.position, out),
        }
    }

    fn write_chunk(&mut self, position: usize, out: &mut Vec<u8>) {
        let style = self.layout.style;
        if self.response.has_ended || self.choices[position].is_empty() {
            return;
        }
        if style.announces_choices && style.api == Api::Chat {
            for lower in self.response.announced..position {
                self.layout.open(out);
                self.choice(ChoiceId::at(lower)).write_role(out);
                self.close_chunk(out, false);
            }
            self.response.announced = self.response.announced.max(position + 1);
        }
        self.layout.open(out);
        self.choices[position].write(out, &style);
        self.close_chunk(out, true);
    }

    fn write_chunk_without_choices(&mut self, out: &mut Vec<u8>) {
        self.layout.open(out);
        self.close_chunk(out, true);
    }

    /// Closes the list of choices and the chunk. A chunk that only announces a role does not take
    /// pending fields away from the chunk that they came with.
    #[inline(always)]
    fn close_chunk(&mut self, out: &mut Vec<u8>, takes_pending_fields: bool) {
        let response = &mut *self.response;
        (response.has_begun, response.is_header_unsent) = (true, false);
        out.raw("]");
        if takes_pending_fields {
            response.fields.drain_one_into(PROMPT_IDS, out);
        }
        if response.is_usage_unsent {
            out.raw(",\"usage\":").raw(&response.usage);
        } else if self.layout.style.ends_with_usage {
            out.raw(",\"usage\":null");
        }
        if takes_pending_fields {
            response.fields.drain_into(out);
            (response.is_usage_unsent, self.has_pending_fields) = (false, false);
        }
        out.raw("}\n\n");
    }

    fn end(&mut self, failure: Option<&Failure<'_>>, out: &mut Vec<u8>) {
        if let Some(calls) = self.response.custom_calls.take() {
            calls.end(failure.is_none(), |id, event| self.add(id, event, out));
        }
        (0..self.choices.len()).for_each(|position| self.write_chunk(position, out));
        let response = &mut *self.response;
        let has_usage = !response.usage.is_empty()
            && (response.is_usage_unsent || self.layout.style.ends_with_usage);
        response.is_usage_unsent = has_usage && failure.is_none();
        if response.is_usage_unsent || response.is_header_unsent || !response.fields.is_empty() {
            self.write_chunk_without_choices(out);
        }
        if let Some(failure) = failure {
            failure.write(out.raw("data: {\"error\":"));
            if has_usage {
                out.raw(",\"usage\":").raw(&self.response.usage);
            }
            out.raw("}\n\n");
        }
        out.raw(DONE_FRAME);
        // With this set, not even a lone text takes the fast path past the check in `write_chunk`.
        (self.response.has_ended, self.has_pending_fields) = (true, true);
    }
}

fn write_native(event: &NativeEvent<'_>, out: &mut Vec<u8>) {
    let comment = event.comments.join("\n");
    let filled = |text| Some(text).filter(|text: &&str| !text.is_empty());
    let (name, data, comment) = (filled(event.name), filled(event.data), filled(&comment));
    // A name that was read from one line has no line break, which is all that could be refused.
    let _ = sse::Event { name, data, comment, ..sse::Event::default() }.write(out);
}
