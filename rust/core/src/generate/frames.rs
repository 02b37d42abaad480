//! The SSE frames of one response.

use super::choice::ChoiceState;
use super::settings::{Settings, StopReason};
use crate::aggregate::Fields;
use crate::chunk::Api;
use crate::json::write::Json;
use crate::vocabulary::TokenId;

pub(super) const DONE: &str = "data: [DONE]\n\n";

/// Pending text keeps this much room between chunks.
const REUSED_BYTES: usize = 128;

#[derive(Debug)]
pub(super) struct Framer {
    api: Api,
    /// A chunk up to the text of choice 0: `data: {"id":…,"choices":[{"index":0,"delta":{"content":"`.
    lead: Box<[u8]>,
    /// Where in `lead` the list of choices, and the first one's index, start.
    choices_start: u32,
    index_start: u32,
    reasoning_key: &'static str,
    /// Top-level fields for the next chunk.
    pub extra: Fields,
}

impl Framer {
    pub fn new(settings: &Settings, id: &str, created: u64) -> Self {
        let (object, text_key) = match settings.api {
            Api::Chat => ("chat.completion.chunk", "\"delta\":{\"content\":\""),
            Api::Completions => ("text_completion", "\"text\":\""),
        };
        let mut lead = Vec::with_capacity(200 + settings.model.len());
        lead.raw("data: {").key("id").string(id).key("object").string(object);
        lead.key("created").integer(created).key("model").string(&settings.model);
        if let Some(fingerprint) = &settings.system_fingerprint {
            lead.key("system_fingerprint").string(fingerprint);
        }
        let choices_start = lead.key("choices").raw("[").len() as u32;
        let index_start = lead.raw("{\"index\":").len() as u32;
        lead.raw("0,").raw(text_key);
        let reasoning_key = settings.reasoning_key;
        Self {
            api: settings.api,
            lead: lead.into(),
            choices_start,
            index_start,
            reasoning_key,
            extra: Fields::default(),
        }
    }

    /// A whole frame that holds only text: nearly every frame there is.
    #[inline(always)]
    pub fn write_text(&self, out: &mut Vec<u8>, index: usize, text: &str) {
        if index == 0 {
            out.raw(&self.lead);
        } else {
            let (before, after) = self.lead.split_at(self.index_start as usize);
            out.raw(before).integer(index).raw(&after[1..]);
        }
        out.escaped(text);
        match self.api {
            Api::Chat => out.raw("\"},\"logprobs\":null,\"finish_reason\":null}]}\n\n"),
            Api::Completions => out.raw("\",\"logprobs\":null,\"finish_reason\":null}]}\n\n"),
        };
    }

    /// Starts a chunk and its list of choices.
    pub fn open(&self, out: &mut Vec<u8>) {
        out.raw(&self.lead[..self.choices_start as usize]);
    }

    /// Writes what `choice` has pending as the item of an open chunk, and clears it.
    pub fn write_choice(
        &self,
        out: &mut Vec<u8>,
        choice: &mut ChoiceState,
        prompt: Option<&[TokenId]>,
    ) {
        let delta = &mut choice.pending;
        out.raw("{\"index\":").integer(delta.index);
        match self.api {
            Api::Chat => delta.write(out.raw(",\"delta\":"), !choice.has_sent, self.reasoning_key),
            Api::Completions => drop(out.raw(",\"text\":").string(&delta.content)),
        }
        match choice.details.as_mut().filter(|details| !details.entries.is_empty()) {
            Some(details) => details.entries.write(self.api, out.raw(",\"logprobs\":")),
            None => drop(out.raw(",\"logprobs\":null")),
        }
        if let Some(finish_reason) = delta.finish_reason.take() {
            out.raw(",\"finish_reason\":").string(finish_reason);
            match &choice.stop_reason {
                Some(StopReason::Text(text)) => out.key("stop_reason").string(&**text),
                Some(StopReason::Token(id)) => out.key("stop_reason").integer(*id),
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
        for text in [&mut delta.content, &mut delta.reasoning] {
            text.clear();
            text.shrink_to(REUSED_BYTES);
        }
        crate::recycle(&mut delta.calls, 4);
        (choice.has_sent, choice.unsent_tokens) = (true, 0);
    }

    /// Ends a chunk whose list of choices is closed.
    pub fn close(&mut self, out: &mut Vec<u8>) {
        std::mem::take(&mut self.extra).write_members(out);
        out.raw("}\n\n");
    }
}
