//! What an engine adds to a response besides tokens, and the usage that comes of both.

use super::choice::ChoiceState;
use super::usage::{self, Counts, Overrides};
use super::{Generator, mistake};
use crate::{Error, json};

const RESPONSE_KEYS: [&str; 7] = ["id", "object", "created", "model", "choices", "usage", "error"];
const CHOICE_KEYS: [&str; 8] =
    ["index", "delta", "message", "text", "logprobs", "finish_reason", "stop_reason", "error"];

impl Generator {
    /// Merges JSON objects into the usage, and into the next chunk or its choice `index`.
    pub fn update(
        &mut self,
        index: Option<usize>,
        usage: Option<&[u8]>,
        extra: Option<&[u8]>,
    ) -> Result<(), Error> {
        index.map(|index| self.choice(index)).transpose()?;
        let given = usage.map(Overrides::read).transpose()?.unwrap_or_default();
        if let Some(extra) = extra {
            let ids: &[&str] = if self.pipeline.output.token_ids {
                &["token_ids", "prompt_token_ids"]
            } else {
                &[]
            };
            let fingerprint = self.book.has_fingerprint.then_some(&"system_fingerprint");
            let own = if index.is_some() { &CHOICE_KEYS[..] } else { &RESPONSE_KEYS };
            let mut reserved = own.iter().chain(ids).chain(fingerprint);
            if let Some(key) = reserved.find(|key| json::member(extra, key).is_some()) {
                return mistake(format!("extra must not hold {key:?}, which the generator writes"));
            }
            self.add_extra(index, extra);
        }
        let book = &mut self.book;
        match (index, given.prompt) {
            (Some(index), Some(tokens)) if book.prompts.len() > 1 => {
                book.prompts[index / book.n].tokens = tokens
            }
            _ => book.overrides.prompt = given.prompt.or(book.overrides.prompt),
        }
        book.overrides.completion = given.completion.or(book.overrides.completion);
        usage::merge_additions(&mut book.usage_additions, usage.unwrap_or_default());
        Ok(())
    }

    /// Merges a JSON object into the next chunk, or into its choice `index`.
    pub(super) fn add_extra(&mut self, index: Option<usize>, extra: &[u8]) {
        let fields = match index {
            Some(index) => &mut self.choices[index].details().extra,
            None => &mut self.framer.extra,
        };
        fields.merge_deeply(extra, |_| true);
        self.sends_bare_text = false;
    }

    /// Like [`update`](Self::update), for an engine's own usage: it counts tokens past our stops.
    pub fn update_from_engine(&mut self, index: usize, usage: &[u8]) -> Result<(), Error> {
        let completion = self.book.overrides.completion;
        self.update(Some(index), Some(usage), None)?;
        self.book.overrides.completion = completion;
        Ok(())
    }

    pub fn write_usage(&self, out: &mut Vec<u8>) {
        let total = |counts: &mut dyn Iterator<Item = u64>| counts.fold(0, u64::saturating_add);
        let (book, choices) = (&self.book, || self.choices.iter());
        let reasoning = total(&mut choices().map(ChoiceState::reasoning_tokens));
        let parses_reasoning =
            self.pipeline.parsers.as_ref().is_some_and(|parsers| parsers.has_reasoning());
        let counts = Counts {
            prompt: book
                .overrides
                .prompt
                .unwrap_or_else(|| total(&mut book.prompts.iter().map(|p| p.tokens))),
            completion: book
                .overrides
                .completion
                .unwrap_or_else(|| total(&mut choices().map(|c| c.tokens))),
            reasoning: (reasoning > 0 || parses_reasoning).then_some(reasoning),
        };
        counts.write(out, &book.usage_additions);
    }
}
