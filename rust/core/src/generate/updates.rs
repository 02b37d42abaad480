//! What an engine adds to a response besides tokens, and the usage that comes of both.

use super::choice::ChoiceState;
use super::usage::{self, Counts, Given, Reported};
use super::{Generator, Step, mistake};
use crate::Error;
use crate::syntax::json;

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
        let given = usage.map(Given::read).transpose()?.unwrap_or_default();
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
        let reasoning = given.reasoning.map_or(0, |_| self.sum(ChoiceState::reasoning_tokens));
        let is_whole = index.is_none() || self.book.prompts.len() == 1;
        self.take_usage(index, given, usage.unwrap_or_default());
        let (overrides, seen) = (&mut self.book.overrides, &mut self.book.reasoning_at_override);
        if given.prompt.or(given.completion).or(given.total).is_some() {
            overrides.total = given.total.filter(|_| is_whole);
        }
        overrides.completion = given.completion.or(overrides.completion);
        if given.reasoning.is_some() {
            (overrides.reasoning, *seen) = (given.reasoning, reasoning);
        }
        Ok(())
    }

    /// Takes the prompt's count, and the members that are not counts.
    fn take_usage(&mut self, index: Option<usize>, given: Given, usage: &[u8]) {
        let book = &mut self.book;
        match (index, given.prompt) {
            (Some(index), Some(tokens)) if book.prompts.len() > 1 => {
                book.prompts[index / book.n].tokens = tokens
            }
            _ => book.overrides.prompt = given.prompt.or(book.overrides.prompt),
        }
        usage::merge_additions(&mut book.usage_additions, usage);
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

    /// Like [`step`](Self::step), with the engine's usage for that choice so far.
    pub fn step_with_usage(
        &mut self,
        step: &Step<'_>,
        usage: &[u8],
        out: &mut Vec<u8>,
    ) -> Result<bool, Error> {
        self.check(step)?;
        let given = Given::read(usage)?;
        self.take_usage(Some(step.index), given, usage);
        let book = &self.book;
        let prompt = book.overrides.prompt.filter(|_| book.prompts.len() == 1);
        let prompt = prompt.unwrap_or(book.prompts[step.index / book.n].tokens);
        let elsewhere = self.sum(|choice| choice.tokens) - self.choices[step.index].tokens;
        let report = |choice: &mut ChoiceState| {
            // Some engines give the sum over all choices, which then agrees with our own count.
            let is_sum = choice.has_ids
                && elsewhere > 0
                && given.completion == Some(elsewhere.saturating_add(choice.tokens));
            if !choice.is_overrun && !is_sum {
                choice.details().reported = Reported {
                    at: choice.tokens,
                    completion: given.completion,
                    beyond_prompt: given.total.and_then(|total| total.checked_sub(prompt)),
                    reasoning: given.reasoning.or(choice.details().reported.reasoning),
                };
            }
        };
        let choice = &mut self.choices[step.index];
        if choice.finish.is_some() {
            choice.note_late_output(step);
            report(choice);
        }
        self.apply(step, out, |choice, pipeline| {
            choice.take_step(pipeline, step);
            report(choice);
        })
    }

    fn sum(&self, count: impl Fn(&ChoiceState) -> u64) -> u64 {
        self.choices.iter().map(count).fold(0, u64::saturating_add)
    }

    pub fn write_usage(&self, out: &mut Vec<u8>) {
        let (book, given) = (&self.book, self.book.overrides);
        let prompt = given.prompt.unwrap_or_else(|| {
            book.prompts.iter().map(|prompt| prompt.tokens).fold(0, u64::saturating_add)
        });
        let completion = given.completion.unwrap_or_else(|| self.sum(completion_tokens));
        let beyond_prompt = given.completion.unwrap_or_else(|| {
            self.sum(|choice| current(choice).beyond_prompt.unwrap_or(completion_tokens(choice)))
        });
        let total = given.total.unwrap_or(prompt.saturating_add(beyond_prompt));
        // A count of reasoning that came alone is out of date once we have seen more.
        let stands = |_: &u64| {
            given.completion.is_some()
                || self.sum(ChoiceState::reasoning_tokens) == book.reasoning_at_override
        };
        let reasoning = given.reasoning.filter(stands).or_else(|| {
            let parses = self.pipeline.parsers.as_ref().is_some_and(|p| p.has_reasoning());
            Some(self.sum(reasoning_tokens)).filter(|&count| count > 0 || parses)
        });
        Counts { prompt, completion, total, reasoning }.write(out, &book.usage_additions);
    }
}

/// The engine's counts for a choice, unless tokens have come since.
fn current(choice: &ChoiceState) -> Reported {
    let reported = choice.details.as_ref().map(|details| details.reported);
    reported.filter(|reported| reported.at == choice.tokens).unwrap_or_default()
}

fn completion_tokens(choice: &ChoiceState) -> u64 {
    current(choice).completion.unwrap_or(choice.tokens)
}

/// An engine that leaves the parsing to us may say 0 without having looked.
fn reasoning_tokens(choice: &ChoiceState) -> u64 {
    let earlier = choice.details.as_ref().and_then(|details| details.reported.reasoning);
    let counts = [current(choice).reasoning, Some(choice.reasoning_tokens()), earlier];
    counts.into_iter().flatten().find(|&count| count > 0).unwrap_or(0)
}
