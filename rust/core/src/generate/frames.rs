//! The SSE frames of one response.

use super::choice::ChoiceState;
use super::settings::{Finish, Settings, StopReason};
use crate::aggregate::Fields;
use crate::chunk::{Api, Channel, Delta};
use crate::syntax::json::write::Json;
pub use crate::syntax::sse::TextFrame;
use crate::tokens::vocabulary::TokenId;

pub(super) const DONE: &str = "data: [DONE]\n\n";

#[derive(Debug)]
pub(super) struct Framer {
    api: Api,
    /// A chunk up to its text: `data: {"id":…,"choices":[{"index":0,"delta":{"content":"`.
    lead: Vec<u8>,
    /// The choice and the text that `lead` leads to.
    target: (usize, Channel),
    /// What follows that text.
    tail: &'static str,
    /// As with OpenAI, chunks before the one with usage then have `"usage":null`.
    announces_usage: bool,
    /// Where in `lead` the list of choices starts.
    choices_start: usize,
    reasoning_key: &'static str,
    /// Top-level fields for the next chunk.
    pub extra: Fields,
}

impl Framer {
    pub fn new(settings: &Settings, id: &str, created: u64) -> Self {
        let object = match settings.api {
            Api::Chat => "chat.completion.chunk",
            Api::Completions => "text_completion",
        };
        let mut lead = Vec::with_capacity(200 + settings.model.len());
        lead.raw("data: {").key("id").string(id).key("object").string(object);
        lead.key("created").integer(created).key("model").string(&settings.model);
        if let Some(fingerprint) = &settings.system_fingerprint {
            lead.key("system_fingerprint").string(fingerprint);
        }
        let mut framer = Self {
            api: settings.api,
            choices_start: lead.key("choices").raw("[").len(),
            lead,
            tail: "",
            announces_usage: settings.include_usage,
            target: (0, Channel::Content),
            reasoning_key: settings.reasoning_key,
            extra: Fields::default(),
        };
        framer.aim(framer.target);
        framer
    }

    #[inline(always)]
    pub fn text_frame<'a>(
        &'a mut self,
        target: (usize, Channel),
        text: &'a str,
        may_need_escapes: bool,
    ) -> TextFrame<'a> {
        if target != self.target {
            self.aim(target);
        }
        TextFrame { lead: &self.lead, text, tail: self.tail.as_bytes(), may_need_escapes }
    }

    fn aim(&mut self, target: (usize, Channel)) {
        macro_rules! tail {
            ($closers:literal) => {
                match self.announces_usage {
                    true => concat!(
                        $closers,
                        ",\"logprobs\":null,\"finish_reason\":null}],\"usage\":null}\n\n"
                    ),
                    false => concat!($closers, ",\"logprobs\":null,\"finish_reason\":null}]}\n\n"),
                }
            };
        }
        self.tail = match (self.api, target.1) {
            (Api::Completions, _) => tail!("\""),
            (_, Channel::Arguments { .. }) => tail!("\"}}]}"),
            _ => tail!("\"}"),
        };
        self.target = target;
        self.lead.truncate(self.choices_start);
        let lead = self.lead.raw("{\"index\":").integer(target.0);
        match (self.api, target.1) {
            (Api::Completions, _) => lead.raw(",\"text\":\""),
            (_, Channel::Content) => lead.raw(",\"delta\":{\"content\":\""),
            (_, Channel::Reasoning) => {
                lead.raw(",\"delta\":{\"").raw(self.reasoning_key).raw("\":\"")
            }
            (_, Channel::Arguments { call }) => lead
                .raw(",\"delta\":{\"tool_calls\":[{\"index\":")
                .integer(call)
                .raw(",\"function\":{\"arguments\":\""),
        };
    }

    /// Starts a chunk and its list of choices.
    pub fn open(&self, out: &mut Vec<u8>) {
        out.raw(&self.lead[..self.choices_start]);
    }

    /// Writes what `choice` has pending as the item of an open chunk, and clears it.
    pub fn write_choice(
        &self,
        out: &mut Vec<u8>,
        choice: &mut ChoiceState,
        with_role: bool,
        prompt: Option<&[TokenId]>,
    ) {
        let delta = &mut choice.pending;
        out.raw("{\"index\":").integer(delta.index);
        match self.api {
            Api::Chat => delta.write(out.raw(",\"delta\":"), with_role, self.reasoning_key),
            Api::Completions => drop(out.raw(",\"text\":").string(&delta.content)),
        }
        match choice.details.as_mut().filter(|details| !details.entries.is_empty()) {
            Some(details) => {
                details.entries.write(self.api.logprobs_shape(), out.raw(",\"logprobs\":"))
            }
            None => drop(out.raw(",\"logprobs\":null")),
        }
        if let Some(finish_reason) = delta.finish_reason.take() {
            out.raw(",\"finish_reason\":").string(&finish_reason);
            const NATIVE: &str = "native_finish_reason";
            let given =
                choice.details.as_ref().is_some_and(|d| d.extra.contains(NATIVE.as_bytes()));
            let native = choice.finish.as_ref().and_then(Finish::native);
            if let Some(native) = native.filter(|&native| native != finish_reason && !given) {
                out.key(NATIVE).string(native);
            }
            match &choice.stop_reason {
                Some(StopReason::Text(text)) => out.key("stop_reason").string(&**text),
                Some(StopReason::Token(id)) => out.key("stop_reason").integer(*id),
                Some(StopReason::Tokens(ids)) => out.key("stop_reason").integers(ids.to_vec()),
                None => out,
            };
        } else {
            out.raw(",\"finish_reason\":null");
        }
        if let Some(prompt) = prompt {
            out.key("prompt_token_ids").integers(prompt.iter().copied());
        }
        if let Some(details) = &mut choice.details {
            if !details.token_ids.is_empty() {
                out.key("token_ids").integers(details.token_ids.iter().copied());
                crate::recycle(&mut details.token_ids, 8);
            }
            std::mem::take(&mut details.extra).write_members(out);
        }
        out.raw("}");
        delta.clear();
        (choice.has_sent, choice.unsent_tokens) = (true, 0);
    }

    /// Writes the item of an open chunk that only gives a choice's role.
    pub fn write_role(&self, out: &mut Vec<u8>, index: usize) {
        out.raw("{\"index\":").integer(index).raw(",\"delta\":");
        Delta::default().write(out, true, self.reasoning_key);
        out.raw(",\"logprobs\":null,\"finish_reason\":null}");
    }

    /// For a chunk without usage, whose list of choices is closed.
    pub fn write_null_usage(&self, out: &mut Vec<u8>) {
        if self.announces_usage {
            out.raw(",\"usage\":null");
        }
    }

    /// Ends a chunk whose list of choices is closed.
    pub fn close(&mut self, out: &mut Vec<u8>) {
        std::mem::take(&mut self.extra).write_members(out);
        out.raw("}\n\n");
    }
}
