//! An engine's steps in, OpenAI's SSE frames out.

mod choice;
mod ending;
mod entries;
mod frames;
mod settings;
mod usage;

pub use ending::Failure;
pub use settings::{
    Finish, Output, PLACEHOLDER_IDS, Scores, Settings, Step, StopReason, StopToken, Stopping,
};

use std::time::{SystemTime, UNIX_EPOCH};

use crate::aggregate::{Aggregator, Fields, OnError};
use crate::chunk::Api;
use crate::json::{self, write::Json};
use crate::stop::StopSet;
use crate::vocabulary::{Detokenizer, TokenId};
use crate::{Error, Limit, Limits};
use choice::{ChoiceState, Pipeline};
use frames::Framer;
use usage::{Counts, Overrides};

/// Without a stream to keep lively, chunks are made this many tokens at a time.
const COLLECTED_INTERVAL: u64 = 256;

const RESPONSE_KEYS: [&str; 7] = ["id", "object", "created", "model", "choices", "usage", "error"];
const CHOICE_KEYS: [&str; 8] =
    ["index", "delta", "message", "text", "logprobs", "finish_reason", "stop_reason", "error"];

#[derive(Debug)]
struct Prompt {
    /// Dropped once no choice can need them.
    ids: Vec<TokenId>,
    tokens: u64,
}

/// What is needed only at the edges of a stream.
#[derive(Debug)]
struct Bookkeeping {
    id: String,
    prompts: Vec<Prompt>,
    n: usize,
    overrides: Overrides,
    usage_additions: Fields,
    include_usage: bool,
    continuous_usage: bool,
    has_fingerprint: bool,
    interval: u64,
    max_calls: usize,
    /// With `stream=False` the frames go here, so the response is the stream's by construction.
    collector: Option<Box<Aggregator>>,
    failure: Option<Error>,
    closed: bool,
}

#[derive(Debug)]
pub struct Generator {
    /// Each token's text makes a frame of its own that holds nothing else.
    sends_bare_text: bool,
    unfinished: usize,
    choices: Box<[ChoiceState]>,
    framer: Framer,
    pipeline: Pipeline,
    book: Box<Bookkeeping>,
}

pub struct Status<'a> {
    pub finish: Option<&'a Finish>,
    pub stop_reason: Option<&'a StopReason>,
    pub tokens: u64,
}

fn mistake<T>(message: impl Into<String>) -> Result<T, Error> {
    Err(Error::Argument(message.into()))
}

impl Generator {
    pub fn new(mut settings: Settings) -> Result<Self, Error> {
        let (limits, n, output) = (settings.limits, settings.n, settings.output);
        if n == 0 || settings.stream_interval == 0 {
            return mistake(format!(
                "{} must be at least 1",
                if n == 0 { "n" } else { "stream_interval" }
            ));
        }
        limits.check(Limit::Choices, n.saturating_mul(settings.prompts.len()))?;
        limits
            .check(Limit::TopLogprobs, output.logprobs.max(output.prompt_logprobs).unwrap_or(0))?;
        let prefix = if settings.api == Api::Chat { "chatcmpl-" } else { "cmpl-" };
        let id = settings.id.take().unwrap_or_else(|| crate::random_id(prefix));
        let now = || SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |time| time.as_secs());
        let framer = Framer::new(&settings, &id, settings.created.unwrap_or_else(now));

        let mut stop = settings.stop;
        stop.tokens.sort_unstable();
        stop.tokens.dedup_by_key(|(id, _)| *id);
        let pipeline = Pipeline {
            api: settings.api,
            vocabulary: settings.vocabulary,
            max_tokens: stop.max_tokens.unwrap_or(u64::MAX),
            min_tokens: stop.min_tokens,
            stops: StopSet::new(&stop.strings, &limits)?,
            include_stop: stop.include_string,
            stop_tokens: stop.tokens.into(),
            output,
            parsers: settings.parsers.filter(|_| settings.api == Api::Chat),
        };
        let choices = (0..n * settings.prompts.len()).map(|index| {
            ChoiceState::new(index, primed(&pipeline, &settings.prompts[index / n]), &pipeline)
        });
        let choices: Box<[_]> = choices.collect();
        let collecting =
            limits.with(Limit::EventBytes, usize::MAX).with(Limit::TopLogprobs, usize::MAX);
        let prompts =
            settings.prompts.into_iter().map(|ids| Prompt { tokens: ids.len() as u64, ids });
        let book = Bookkeeping {
            id,
            prompts: prompts.collect(),
            n,
            overrides: Overrides { prompt: settings.prompt_tokens, completion: None },
            usage_additions: Fields::default(),
            include_usage: settings.include_usage,
            continuous_usage: settings.continuous_usage && settings.stream,
            has_fingerprint: settings.system_fingerprint.is_some(),
            interval: settings.stream_interval.into(),
            max_calls: limits.get(Limit::ToolCalls),
            collector: (!settings.stream)
                .then(|| Box::new(Aggregator::new(collecting, OnError::Raise))),
            failure: None,
            closed: false,
        };
        let unfinished = choices.len();
        Ok(Self {
            sends_bare_text: false,
            unfinished,
            choices,
            framer,
            pipeline,
            book: Box::new(book),
        })
    }

    pub fn id(&self) -> &str {
        &self.book.id
    }

    /// Whether the engine can stop.
    #[inline]
    pub fn is_finished(&self) -> bool {
        self.unfinished == 0
    }

    /// How many alternatives each token gets, if logprobs are wanted.
    pub fn alternatives(&self) -> Option<usize> {
        self.pipeline.output.logprobs
    }

    /// Whether choice `index` has been given any token id.
    pub fn has_ids(&self, index: usize) -> bool {
        self.choices.get(index).is_some_and(|choice| choice.has_ids)
    }

    pub fn status(&self, index: usize) -> Result<Status<'_>, Error> {
        let choice = self.choice(index)?;
        Ok(Status {
            finish: choice.finish.as_ref(),
            stop_reason: choice.stop_reason.as_ref(),
            tokens: choice.tokens,
        })
    }

    #[inline]
    fn choice(&self, index: usize) -> Result<&ChoiceState, Error> {
        let count = self.choices.len();
        self.choices
            .get(index)
            .ok_or_else(|| Error::Argument(format!("index must be below {count}: {index}")))
    }

    /// Takes one id if all that it calls for is a frame of its text. Otherwise this returns false
    /// and changes nothing, and [`step`](Self::step) must take it.
    #[inline(always)]
    pub fn try_bare_step(&mut self, index: usize, id: TokenId, out: &mut Vec<u8>) -> bool {
        let pipeline = &self.pipeline;
        if self.sends_bare_text
            && let (Some(choice), Some(vocabulary)) =
                (self.choices.get_mut(index), &pipeline.vocabulary)
            && choice.has_sent
            && choice.finish.is_none()
            && choice.tokens < pipeline.max_tokens.saturating_sub(1)
            && let Some(text) = choice.detokenizer.peek(vocabulary, id)
            && pipeline.stop_token(id).is_none()
            && pipeline.stops.passes(choice.cursor, text)
            && choice.parser.as_ref().is_none_or(|parser| parser.passes(text))
        {
            choice.tokens += 1;
            choice.has_ids = true;
            self.framer.write_text(out, index, text);
            return true;
        }
        false
    }

    /// A [`step`](Self::step) of one id and nothing else.
    #[inline(always)]
    pub fn step_one(
        &mut self,
        index: usize,
        id: TokenId,
        out: &mut Vec<u8>,
    ) -> Result<bool, Error> {
        if self.try_bare_step(index, id, out) {
            return Ok(false);
        }
        self.step(&Step { index, ids: &[id], ..Step::default() }, out)
    }

    /// Says whether [`step`](Self::step) would refuse this.
    #[inline]
    pub fn check(&self, step: &Step<'_>) -> Result<(), Error> {
        let ended = self.choice(step.index)?.finish.is_some();
        if let Some(negative) = step.ids.iter().find(|&&id| id < 0) {
            return mistake(format!("ids must not be negative: {negative}"));
        }
        if let Some(scores) = &step.scores {
            check_scores(scores, step.ids.len())?;
        }
        if ended || step.ids.is_empty() {
            Ok(())
        } else if step.text.is_none() && self.pipeline.vocabulary.is_none() {
            mistake("ids cannot be decoded: this generator has no vocabulary")
        } else if step.scores.is_none() && self.alternatives().is_some() {
            mistake("logprobs are missing, and this generator was asked for them")
        } else {
            Ok(())
        }
    }

    /// Takes one step, and says whether it ended its choice.
    pub fn step(&mut self, step: &Step<'_>, out: &mut Vec<u8>) -> Result<bool, Error> {
        self.check(step)?;
        let ended =
            self.change(step.index, out, |choice, pipeline| choice.take_step(pipeline, step))?;
        if let (Some(Finish::Error(message)), None) =
            (&step.finish, &self.choices[step.index].finish)
        {
            self.fail(&Failure::new(message), out);
            return Ok(true);
        }
        Ok(ended)
    }

    pub fn reasoning(
        &mut self,
        index: usize,
        piece: &str,
        tokens: u64,
        out: &mut Vec<u8>,
    ) -> Result<bool, Error> {
        self.require_chat("reasoning")?;
        self.change(index, out, |choice, pipeline| {
            choice.pending.reasoning.push_str(piece);
            let counted = &mut choice.details().reasoning_tokens;
            *counted = counted.saturating_add(tokens);
            choice.count(tokens);
            choice.end_if_full(pipeline);
        })
    }

    pub fn tool_call(
        &mut self,
        index: usize,
        piece: &CallPiece<'_>,
        out: &mut Vec<u8>,
    ) -> Result<bool, Error> {
        self.require_chat("tool_call")?;
        if piece.call >= self.book.max_calls {
            return Err(Error::Limit(Limit::ToolCalls, self.book.max_calls));
        }
        self.change(index, out, |choice, pipeline| {
            let calls = &mut choice.details.get_or_insert_default().calls;
            let named = calls.entry(piece.call).or_insert_with(|| {
                choice.pending.open_call(piece.call, piece.id.filter(|id| !id.is_empty()));
                false
            });
            if let (Some(name), false) = (piece.name.filter(|name| !name.is_empty()), *named) {
                choice.pending.call(piece.call).name = Some(name.to_owned());
                *named = true;
            }
            if !piece.arguments.is_empty() {
                choice.pending.call(piece.call).arguments.push_str(piece.arguments);
            }
            choice.count(piece.tokens);
            choice.end_if_full(pipeline);
        })
    }

    fn require_chat(&self, call: &str) -> Result<(), Error> {
        if self.pipeline.api == Api::Chat {
            Ok(())
        } else {
            mistake(format!("{call} needs api=\"chat\""))
        }
    }

    pub fn echo(
        &mut self,
        index: usize,
        text: Option<&str>,
        scores: Option<&Scores<'_>>,
        out: &mut Vec<u8>,
    ) -> Result<bool, Error> {
        if self.choice(index)?.has_begun {
            return mistake(format!("echo must come first, but choice {index} has begun"));
        }
        let prompt = self.book.prompts[index / self.book.n].ids.clone();
        if text.is_none() && (prompt.is_empty() || self.pipeline.vocabulary.is_none()) {
            return mistake("echo needs text, or a generator with a prompt and a vocabulary");
        }
        if let Some(scores) = scores {
            let lacks_first = scores.values.len() + 1 == prompt.len();
            check_scores(scores, prompt.len() - usize::from(lacks_first))?;
        }
        self.change(index, out, |choice, pipeline| {
            choice.echo(pipeline, &prompt, text, scores);
            choice.end_if_full(pipeline);
        })
    }

    /// Gives the prompt of a generator that was made before the engine had tokenized it.
    pub fn set_prompt(&mut self, ids: Vec<TokenId>) {
        if let [prompt] = &mut *self.book.prompts {
            for choice in self.choices.iter_mut().filter(|choice| !choice.has_begun) {
                choice.detokenizer = primed(&self.pipeline, &ids);
            }
            *prompt = Prompt { tokens: ids.len() as u64, ids };
        }
    }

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
            let fields = match index {
                Some(index) => &mut self.choices[index].details().extra,
                None => &mut self.framer.extra,
            };
            fields.merge_deeply(extra, |_| true);
            self.sends_bare_text = false;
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

    /// Applies `change` to a choice that is still going, sends what is due, and says whether the
    /// choice ended.
    #[inline]
    fn change(
        &mut self,
        index: usize,
        out: &mut Vec<u8>,
        change: impl FnOnce(&mut ChoiceState, &Pipeline),
    ) -> Result<bool, Error> {
        if self.choice(index)?.finish.is_some() {
            return Ok(false);
        }
        let choice = &mut self.choices[index];
        change(choice, &self.pipeline);
        let ended = choice.finish.is_some();
        choice.has_begun |= ended || choice.tokens > 0 || !choice.pending.is_empty();
        self.unfinished -= usize::from(ended);
        let has_extra = !self.framer.extra.is_empty()
            || choice.details.as_ref().is_some_and(|d| !d.extra.is_empty());
        let interval = if self.book.collector.is_some() && !has_extra {
            COLLECTED_INTERVAL
        } else {
            self.book.interval
        };
        if ended || interval == 1 || choice.unsent_tokens >= interval || !choice.has_sent {
            self.send(index, out);
        }
        Ok(ended)
    }

    /// Writes a frame if the choice has anything to say.
    fn send(&mut self, index: usize, out: &mut Vec<u8>) {
        let choice = &mut self.choices[index];
        let has_details = choice.details.as_ref().is_some_and(|details| {
            !details.entries.is_empty()
                || !details.token_ids.is_empty()
                || !details.extra.is_empty()
        });
        if choice.pending.is_empty() && !has_details {
            return;
        }
        let (first, start) = (!choice.has_sent, out.len());
        let prompt = (first && self.pipeline.output.token_ids)
            .then(|| &*self.book.prompts[index / self.book.n].ids);
        let prompt = prompt.filter(|ids| !ids.is_empty());
        // vLLM's clients look for a chat prompt at the top, and for a completion's on its choice.
        let on_top = self.pipeline.api == Api::Chat && self.book.prompts.len() == 1;
        self.framer.open(out);
        self.framer.write_choice(out, choice, prompt.filter(|_| !on_top));
        out.raw("]");
        if let Some(prompt) = prompt.filter(|_| on_top) {
            out.key("prompt_token_ids").integers(prompt.iter().copied());
        }
        if self.book.continuous_usage {
            self.write_usage(out.key("usage"));
        }
        self.framer.close(out);
        self.collect(out, start);
        if first {
            self.drop_prompt_if_unneeded(index / self.book.n);
        }
        if !self.sends_bare_text && self.can_send_bare_text() {
            let no_extra =
                |choice: &ChoiceState| choice.details.as_ref().is_none_or(|d| d.extra.is_empty());
            self.sends_bare_text = self.choices.iter().all(no_extra);
        }
    }

    fn can_send_bare_text(&self) -> bool {
        let (book, output) = (&self.book, &self.pipeline.output);
        output.logprobs.is_none()
            && !output.token_ids
            && book.interval == 1
            && !book.continuous_usage
            && book.collector.is_none()
    }

    fn drop_prompt_if_unneeded(&mut self, prompt: usize) {
        let n = self.book.n;
        if self.choices[prompt * n..][..n].iter().rev().all(|choice| choice.has_sent) {
            self.book.prompts[prompt].ids = Vec::new();
        }
    }

    /// With `stream=False`, moves the frames from `start` on into the response.
    fn collect(&mut self, out: &mut Vec<u8>, start: usize) {
        if let Some(collector) = &mut self.book.collector {
            collector.feed(&out[start..]);
            out.truncate(start);
        }
    }

    pub fn limits(&self) -> &Limits {
        self.book.collector.as_ref().map_or(&Limits::DEFAULT, |collector| collector.limits())
    }
}

/// A piece of a call from an engine that parses its own output.
#[derive(Clone, Copy, Debug)]
pub struct CallPiece<'a> {
    pub call: usize,
    pub id: Option<&'a str>,
    pub name: Option<&'a str>,
    pub arguments: &'a str,
    pub tokens: u64,
}

fn primed(pipeline: &Pipeline, prompt: &[TokenId]) -> Detokenizer {
    let after =
        |vocabulary| Detokenizer::after(vocabulary, prompt, !pipeline.output.keep_special_tokens);
    pipeline.vocabulary.as_deref().map(after).unwrap_or_default()
}

fn check_scores(scores: &Scores<'_>, ids: usize) -> Result<(), Error> {
    let cells = ids * scores.width;
    if scores.values.len() != ids {
        mistake(format!(
            "logprobs must have one value for each of {ids} ids, not {}",
            scores.values.len()
        ))
    } else if scores.top_ids.len() != cells || scores.top_values.len() != cells {
        mistake(format!("top_ids and top_logprobs must have one row for each of {ids} ids"))
    } else if let Some(negative) = scores.top_ids.iter().find(|&&id| id < -1) {
        mistake(format!("top_ids must not be below -1: {negative}"))
    } else {
        Ok(())
    }
}
