//! An engine's steps in, OpenAI's SSE frames out.

mod choice;
mod ending;
mod engine_text;
mod frames;
mod prompt_logprobs;
mod sending;
mod settings;
mod surrogates;
mod updates;
mod usage;

pub use ending::Failure;
pub use frames::TextFrame;
pub use settings::{
    Finish, Output, PLACEHOLDER_IDS, Scores, Settings, Step, StopReason, StopToken, Stopping,
};
pub use surrogates::{Halves, PairJoiner};

use std::time::{SystemTime, UNIX_EPOCH};

use crate::aggregate::{Aggregator, Fields, OnError};
use crate::chunk::Api;
use crate::tokens::stop::StopSet;
use crate::tokens::vocabulary::{Detokenizer, TokenId};
use crate::{Error, Limit, Limits};
use choice::{ChoiceState, EngineCall, Pipeline};
use frames::Framer;
use usage::Given;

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
    /// The chat choices below this, and no others, have sent their roles.
    announced: usize,
    /// The counts that the caller gave in place of ours.
    overrides: Given,
    /// Our own count of reasoning tokens when the caller gave one.
    reasoning_at_override: u64,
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
            native_finish_reasons: settings.native_finish_reasons,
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
            announced: 0,
            overrides: Given { prompt: settings.prompt_tokens, ..Given::default() },
            reasoning_at_override: 0,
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
        self.apply(step, out, |choice, pipeline| choice.take_step(pipeline, step))
    }

    /// Changes the choice of a checked step, and then fails if the engine has.
    #[inline]
    fn apply(
        &mut self,
        step: &Step<'_>,
        out: &mut Vec<u8>,
        change: impl FnOnce(&mut ChoiceState, &Pipeline),
    ) -> Result<bool, Error> {
        self.choices[step.index].note_late_output(step);
        let ended = self.change(step.index, out, change)?;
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
        halves: Halves,
        tokens: u64,
        out: &mut Vec<u8>,
    ) -> Result<bool, Error> {
        self.require_chat("reasoning")?;
        self.change(index, out, |choice, pipeline| {
            let piece = choice.details().reasoning_pair.join(piece, halves);
            choice.pending.reasoning.push_str(&piece);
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
        let call = self.choice(index)?.call_index(piece.call);
        if call.max(piece.call) >= self.book.max_calls {
            return Err(Error::Limit(Limit::ToolCalls, self.book.max_calls));
        }
        self.change(index, out, |choice, pipeline| {
            let calls = &mut choice.details.get_or_insert_default().calls;
            let state = calls.entry(piece.call).or_insert_with(|| {
                if let (Some(parser), Some(parsers)) = (&mut choice.parser, &pipeline.parsers) {
                    parser.reserve_number(parsers, call);
                }
                choice.pending.open_call(call, piece.id.filter(|id| !id.is_empty()));
                EngineCall { index: call, ..EngineCall::default() }
            });
            if let Some(name) = piece.name.filter(|name| !name.is_empty() && !state.is_named) {
                choice.pending.call(call).name = Some(name.to_owned());
                state.is_named = true;
            }
            let arguments = state.pair.join(piece.arguments, piece.halves);
            if !arguments.is_empty() {
                choice.pending.call(call).arguments.push_str(&arguments);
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
        if self.choice(index)?.finish.is_some() {
            return Ok(false);
        }
        if self.choices[index].has_begun {
            return mistake(format!("echo must come first, but choice {index} has begun"));
        }
        let prompt = self.book.prompts[index / self.book.n].ids.clone();
        if text.is_none() && (prompt.is_empty() || self.pipeline.vocabulary.is_none()) {
            return mistake("echo needs text, or a generator with a prompt and a vocabulary");
        }
        if let Some(scores) = scores {
            check_prompt_scores(scores, prompt.len())?;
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
    pub halves: Halves,
    pub tokens: u64,
}

fn primed(pipeline: &Pipeline, prompt: &[TokenId]) -> Detokenizer {
    let after =
        |vocabulary| Detokenizer::after(vocabulary, prompt, !pipeline.output.keep_special_tokens);
    pipeline.vocabulary.as_deref().map(after).unwrap_or_default()
}

/// A prompt's first token has no logprob, so its row may be left out.
fn check_prompt_scores(scores: &Scores<'_>, ids: usize) -> Result<(), Error> {
    check_scores(scores, ids - usize::from(scores.values.len() + 1 == ids))
}

fn check_scores(scores: &Scores<'_>, ids: usize) -> Result<(), Error> {
    let has_rows = match scores.bounds {
        [] => scores.top_ids.len() == ids * scores.width,
        bounds => bounds.len() == ids + 1,
    };
    if scores.values.len() != ids {
        mistake(format!(
            "logprobs must have one value for each of {ids} ids, not {}",
            scores.values.len()
        ))
    } else if !has_rows || scores.top_values.len() != scores.top_ids.len() {
        mistake(format!("top_ids and top_logprobs must have one row for each of {ids} ids"))
    } else if let Some(negative) = scores.top_ids[scores.cells(0..ids)].iter().find(|&&id| id < -1)
    {
        mistake(format!("top_ids must not be below -1: {negative}"))
    } else {
        Ok(())
    }
}
