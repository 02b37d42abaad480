//! What an engine adds to a response besides tokens: its own counts, and fields of any kind.
//!
//! Fields wait for the next frame and are merged key by key meanwhile. They never replace a member
//! that the generator writes itself.

use super::usage::{self, GivenCounts};
use super::{FastPath, Generator, Step, refuse};
use crate::Error;
use crate::syntax::json;

const RESPONSE_KEYS: [&str; 7] = ["id", "object", "created", "model", "choices", "usage", "error"];
const CHOICE_KEYS: [&str; 8] =
    ["index", "delta", "message", "text", "logprobs", "finish_reason", "stop_reason", "error"];

impl Generator {
    /// Merges checked JSON objects into the usage, and into the next chunk or its choice `index`.
    pub fn update(
        &mut self,
        index: Option<usize>,
        usage: Option<&[u8]>,
        extra: Option<&[u8]>,
    ) -> Result<(), Error> {
        index.map(|index| self.choice(index)).transpose()?;
        let given = usage.map(GivenCounts::read).transpose()?.unwrap_or_default();
        if let Some(extra) = extra {
            self.check_extra(index, extra)?;
            self.add_extra(index, extra);
        }
        let counted =
            given.reasoning.map_or(0, |_| self.sum(|choice| choice.decoder.reasoning_tokens()));
        let is_whole = index.is_none() || self.request.prompts.len() == 1;
        self.merge_usage(index, given, usage.unwrap_or_default());
        self.request.overrides.update(given, is_whole, counted);
        Ok(())
    }

    /// Like [`step`](Self::step), with the engine's usage for that choice so far.
    pub fn step_with_usage(
        &mut self,
        step: &Step<'_>,
        usage: &[u8],
        out: &mut Vec<u8>,
    ) -> Result<bool, Error> {
        self.check(step)?;
        let given = GivenCounts::read(usage)?;
        self.merge_usage(Some(step.index), given, usage);
        let prompt = self.prompt_tokens_of(step.index);
        let elsewhere =
            self.sum(|choice| choice.decoder.tokens()) - self.choices[step.index].decoder.tokens();
        Ok(self.run_step(step, out, |choice| choice.report(given, prompt, elsewhere)))
    }

    /// Merges a JSON object into the next chunk, or into its choice `index`.
    pub(super) fn add_extra(&mut self, index: Option<usize>, extra: &[u8]) {
        let fields = match index {
            Some(index) => &mut self.choices[index].extra,
            None => &mut self.request.extra,
        };
        fields.merge_deeply(extra, |_| true);
        self.fast_path = FastPath::Closed;
    }

    fn check_extra(&self, index: Option<usize>, extra: &[u8]) -> Result<(), Error> {
        let ids: &[&str] =
            if self.rules.output().token_ids { &["token_ids", "prompt_token_ids"] } else { &[] };
        let fingerprint = self.request.has_fingerprint.then_some(&"system_fingerprint");
        let own = if index.is_some() { &CHOICE_KEYS[..] } else { &RESPONSE_KEYS };
        let mut reserved = own.iter().chain(ids).chain(fingerprint);
        match reserved.find(|key| json::member(extra, key).is_some()) {
            Some(key) => refuse(format!("extra must not hold {key:?}, which the generator writes")),
            None => Ok(()),
        }
    }

    /// Keeps the prompt's count, and the members that are not counts.
    fn merge_usage(&mut self, index: Option<usize>, given: GivenCounts, usage: &[u8]) {
        let request = &mut *self.request;
        match (index, given.prompt) {
            (Some(index), Some(tokens)) if request.prompts.len() > 1 => {
                request.prompts[index / request.n].tokens = tokens;
            }
            (_, Some(tokens)) => request.overrides.counts.prompt = Some(tokens),
            (_, None) => {}
        }
        usage::merge_additions(&mut request.usage_additions, usage);
    }
}
