//! The usage object: our counts, with what the engine has added.
//!
//! A count comes from the caller's `update` if it gave one. Otherwise it is summed over the choices,
//! each with the engine's own count while that is current, and with ours if not.

use super::{Choice, Generator, RequestState};
use crate::Error;
use crate::model::response::Fields;
use crate::syntax::json::write::Json;
use crate::syntax::json::{self, Reader};

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Counts {
    pub prompt: u64,
    pub completion: u64,
    pub total: u64,
    pub reasoning: Option<u64>,
}

/// The counts in a usage object from the caller or the engine.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct GivenCounts {
    pub prompt: Option<u64>,
    pub completion: Option<u64>,
    pub total: Option<u64>,
    pub reasoning: Option<u64>,
}

/// What the engine has said of one choice.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Reported {
    /// Our count at that time. The engine's counts are out of date once it has moved.
    pub at: u64,
    pub completion: Option<u64>,
    /// The choice's part of the total. Some providers count reasoning only there.
    pub beyond_prompt: Option<u64>,
    pub reasoning: Option<u64>,
}

/// The counts that the caller has given in place of ours.
#[derive(Clone, Debug)]
pub(super) struct Overrides {
    prompt: Option<u64>,
    /// Few callers give these, so they stay out of line.
    answer: Option<Box<AnswerCounts>>,
}

#[derive(Clone, Copy, Debug, Default)]
struct AnswerCounts {
    completion: Option<u64>,
    total: Option<u64>,
    reasoning: Option<u64>,
    /// Our own count of reasoning tokens when the caller gave one.
    counted_reasoning: u64,
}

impl Overrides {
    pub fn of_prompt(prompt: Option<u64>) -> Self {
        Self { prompt, answer: None }
    }

    /// Keeps all but the prompt's count. A total only counts if it `is_whole`, for all prompts.
    pub fn update(&mut self, given: GivenCounts, is_whole: bool, counted_reasoning: u64) {
        if given.prompt.or(given.completion).or(given.total).is_some() {
            let kept = self.answer.get_or_insert_default();
            kept.total = given.total.filter(|_| is_whole);
            kept.completion = given.completion.or(kept.completion);
        }
        if given.reasoning.is_some() {
            let kept = self.answer.get_or_insert_default();
            (kept.reasoning, kept.counted_reasoning) = (given.reasoning, counted_reasoning);
        }
    }
}

impl Generator {
    /// The usage so far, as a JSON object.
    pub fn usage(&self) -> Vec<u8> {
        let mut usage = Vec::with_capacity(128);
        self.counts().write(&mut usage, &self.request.usage_additions);
        usage
    }

    /// The counts that continuous usage puts on a frame of choice `index`.
    #[inline]
    pub(super) fn running_counts(&self, index: usize) -> Counts {
        if self.request.usage_per_choice { self.choice_counts(index) } else { self.counts() }
    }

    #[inline]
    fn counts(&self) -> Counts {
        let request = &self.request;
        let given = request.overrides.answer.as_deref().copied().unwrap_or_default();
        let prompt = request.overrides.prompt.unwrap_or_else(|| {
            request.prompts.iter().map(|prompt| prompt.tokens).fold(0, u64::saturating_add)
        });
        let completion = given.completion.unwrap_or_else(|| self.sum(Choice::completion_tokens));
        let beyond_prompt = given.completion.unwrap_or_else(|| {
            self.sum(|choice| {
                choice.current_report().beyond_prompt.unwrap_or(choice.completion_tokens())
            })
        });
        let total = given.total.unwrap_or(prompt.saturating_add(beyond_prompt));
        // A count of reasoning that came alone is out of date once we have seen more.
        let stands = |_: &u64| {
            given.completion.is_some()
                || self.sum(|choice| choice.decoder.reasoning_tokens()) == given.counted_reasoning
        };
        let reasoning = given.reasoning.filter(stands).or_else(|| {
            Some(self.sum(Choice::reasoning_tokens))
                .filter(|&count| count > 0 || self.rules.parses_reasoning())
        });
        Counts { prompt, completion, total, reasoning }
    }

    /// The counts of one choice and its prompt.
    #[inline]
    fn choice_counts(&self, index: usize) -> Counts {
        let choice = &self.choices[index];
        let prompt = self.prompt_tokens_of(index);
        let completion = choice.completion_tokens();
        let beyond_prompt = choice.current_report().beyond_prompt.unwrap_or(completion);
        let reasoning = Some(choice.reasoning_tokens())
            .filter(|&count| count > 0 || self.rules.parses_reasoning());
        Counts { prompt, completion, total: prompt.saturating_add(beyond_prompt), reasoning }
    }

    /// The size of a choice's prompt. The caller's count is that of all prompts together.
    pub(super) fn prompt_tokens_of(&self, index: usize) -> u64 {
        let given = self.request.overrides.prompt;
        given.filter(|_| self.request.prompts.len() == 1).unwrap_or(self.prompt_of(index).tokens)
    }

    /// Keeps the prompt's count, and the members that are not counts.
    pub(super) fn merge_usage(&mut self, index: Option<usize>, given: GivenCounts, usage: &[u8]) {
        let request = &mut *self.request;
        match (index, given.prompt) {
            (Some(index), Some(tokens)) if request.prompts.len() > 1 => {
                request.prompts[index / request.n].tokens = tokens;
            }
            (_, Some(tokens)) => request.overrides.prompt = Some(tokens),
            (_, None) => {}
        }
        let is_count = |key: &[u8]| COUNT_KEYS.iter().any(|count| count.as_bytes() == key);
        request.usage_additions.merge_deeply(usage, |key| !is_count(key));
    }

    pub(super) fn sum(&self, count: impl Fn(&Choice) -> u64) -> u64 {
        self.choices.iter().map(count).fold(0, u64::saturating_add)
    }
}

impl RequestState {
    /// Writes continuous usage. What the engine has added is for the whole, not for one choice.
    #[inline]
    pub(super) fn write_running_usage(&self, counts: Counts, out: &mut Vec<u8>) {
        let none = Fields::default();
        counts.write(out, if self.usage_per_choice { &none } else { &self.usage_additions });
    }
}

impl Choice {
    /// Keeps the engine's counts. The choice's prompt has `prompt` tokens, and the other choices
    /// have `elsewhere` tokens together.
    pub(super) fn report(&mut self, given: GivenCounts, prompt: u64, elsewhere: u64) {
        let tokens = self.decoder.tokens();
        // Some engines give the sum over all choices, which then agrees with our own count.
        let is_sum = self.decoder.has_ids()
            && elsewhere > 0
            && given.completion == Some(elsewhere.saturating_add(tokens));
        if !self.decoder.is_overrun() && !is_sum {
            let reported = self.reported.get_or_insert_default();
            **reported = Reported {
                at: tokens,
                completion: given.completion,
                beyond_prompt: given.total.and_then(|total| total.checked_sub(prompt)),
                reasoning: given.reasoning.or(reported.reasoning),
            };
        }
    }

    /// The engine's counts, unless tokens have come since.
    fn current_report(&self) -> Reported {
        let reported = self.reported.as_deref().copied();
        reported.filter(|reported| reported.at == self.decoder.tokens()).unwrap_or_default()
    }

    fn completion_tokens(&self) -> u64 {
        self.current_report().completion.unwrap_or(self.decoder.tokens())
    }

    /// An engine that leaves the parsing to us may say 0 without having looked.
    fn reasoning_tokens(&self) -> u64 {
        let earlier = self.reported.as_ref().and_then(|reported| reported.reasoning);
        let counts =
            [self.current_report().reasoning, Some(self.decoder.reasoning_tokens()), earlier];
        counts.into_iter().flatten().find(|&count| count > 0).unwrap_or(0)
    }
}

const COUNT_KEYS: [&str; 3] = ["prompt_tokens", "completion_tokens", "total_tokens"];

impl GivenCounts {
    pub fn read(usage: &[u8]) -> Result<Self, Error> {
        let [prompt, completion, total] = COUNT_KEYS.map(|key| match json::member(usage, key) {
            None | Some(b"null") => Ok(None),
            Some(value) => Reader::trusted(value)
                .integer()
                .map(Some)
                .map_err(|_| Error::Argument(format!("usage[{key:?}] must be a non-negative int"))),
        });
        let reasoning = json::member(usage, "completion_tokens_details")
            .and_then(|details| json::member(details, "reasoning_tokens"))
            .and_then(|value| Reader::trusted(value).integer().ok());
        Ok(Self { prompt: prompt?, completion: completion?, total: total?, reasoning })
    }
}

impl Counts {
    #[inline]
    fn write(self, out: &mut Vec<u8>, additions: &Fields) {
        out.raw("{\"prompt_tokens\":").integer(self.prompt);
        out.raw(",\"completion_tokens\":").integer(self.completion);
        out.raw(",\"total_tokens\":").integer(self.total);
        match self.reasoning {
            None => additions.write_members(out),
            Some(count) if additions.is_empty() => write_reasoning(count, out.raw(",")),
            Some(count) => with_reasoning(additions, count).write_members(out),
        }
        out.raw("}");
    }
}

/// Writes the member of the usage that holds the count of reasoning tokens.
#[inline]
fn write_reasoning(count: u64, out: &mut Vec<u8>) {
    out.raw("\"completion_tokens_details\":{\"reasoning_tokens\":").integer(count).raw("}");
}

/// The engine's additions, which may have details of their own, with our count among them.
fn with_reasoning(additions: &Fields, count: u64) -> Fields {
    let (mut theirs, mut ours, mut merged) = (Vec::new(), Vec::new(), Fields::default());
    additions.write_members(theirs.raw("{"));
    write_reasoning(count, ours.raw("{"));
    for mut object in [theirs, ours] {
        merged.merge_deeply(object.raw("}"), |_| true);
    }
    merged
}
