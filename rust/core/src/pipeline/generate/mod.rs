//! Drives a decoder and a writer, so that an engine's steps go in and an API's frames come out.
//!
//! The decoder says what has happened and the writer spells it. This file takes the engine's calls,
//! `sending` decides when a frame is due, `usage` keeps the counts, and `unstreamed` gives the
//! response of a generator that has no stream.
//!
//! A call that is refused changes nothing. Output for a choice that has ended is dropped.

mod prompt_logprobs;
mod sending;
mod settings;
mod unstreamed;
mod usage;

pub use crate::decode::{CallPiece, Halves, Step};
pub use settings::Settings;

use std::sync::Arc;

use crate::api::{Style, Writer};
use crate::decode::{ChoiceDecoder, Rules};
use crate::model::conversation::Client;
use crate::model::event::{Api, Cause, Event, Failure, Header, Member, StopReason};
use crate::model::response::Fields;
use crate::pipeline::aggregate::Aggregator;
use crate::syntax::json::{self, write::Json};
use crate::tokens::logprobs::Scores;
use crate::tokens::vocabulary::TokenId;
use crate::{Error, Limit, Limits};
use sending::{ChoiceSink, FastPath};
use usage::{GivenCounts, Overrides, Reported};

const RESPONSE_KEYS: [&str; 7] = ["id", "object", "created", "model", "choices", "usage", "error"];
const CHOICE_KEYS: [&str; 8] =
    ["index", "delta", "message", "text", "logprobs", "finish_reason", "stop_reason", "error"];

/// Turns an engine's output for one request into frames or a response.
///
/// ```
/// use tokenwire_core::model::event::Cause;
/// use tokenwire_core::pipeline::generate::{Generator, Settings, Step};
///
/// let mut generator = Generator::new(Settings { model: "m".into(), ..Settings::default() })?;
/// let step = Step { text: Some("Hi"), finish: Some(Cause::Stop), ..Step::default() };
/// let mut frames = Vec::new();
/// generator.step(&step, &mut frames)?;
/// generator.close(&mut frames);
/// let frames = String::from_utf8_lossy(&frames);
/// assert!(frames.contains(r#""content":"Hi""#) && frames.ends_with("data: [DONE]\n\n"));
/// # Ok::<(), tokenwire_core::Error>(())
/// ```
#[derive(Debug)]
pub struct Generator {
    fast_path: FastPath,
    unfinished: usize,
    choices: Box<[Choice]>,
    writer: Writer,
    rules: Rules,
    request: Box<RequestState>,
}

/// A choice's decoder, and how much of its output has been sent.
#[derive(Debug, Default)]
struct Choice {
    decoder: ChoiceDecoder,
    has_sent: bool,
    /// Whether the writer has been given events since the last flush.
    has_unsent: bool,
    /// The decoder's count at the last flush.
    sent_tokens: u64,
    /// The caller's fields for this choice's next frame.
    extra: Fields,
    reported: Option<Box<Reported>>,
}

impl Choice {
    /// Whether it is too late to echo the prompt, or to change it.
    fn has_begun(&self) -> bool {
        self.has_sent || self.decoder.has_input()
    }
}

/// What a token of plain text never needs, kept out of line so that it touches little memory.
#[derive(Debug)]
struct RequestState {
    id: Box<str>,
    prompts: Box<[Prompt]>,
    n: usize,
    /// The caller's top-level fields for the next frame.
    extra: Fields,
    overrides: Overrides,
    /// The members of the usage besides its counts.
    usage_additions: Fields,
    include_usage: bool,
    continuous_usage: bool,
    usage_per_choice: bool,
    has_fingerprint: bool,
    interval: u64,
    /// The limits on the response, if there is one instead of a stream.
    body_limits: Option<Box<Limits>>,
    /// Reads the frames back, if the writer cannot build that response itself.
    frame_reader: Option<Box<Aggregator>>,
    /// The client's request, if that rules out some of its tools.
    restriction: Option<Arc<Client>>,
    failure: Option<Box<Error>>,
    is_closed: bool,
}

#[derive(Debug)]
struct Prompt {
    /// Dropped once no choice can need them.
    ids: Vec<TokenId>,
    tokens: u64,
}

/// How a choice stands.
#[derive(Clone, Copy, Debug)]
pub struct Status<'a> {
    /// Why it has ended, if it has.
    pub cause: Option<&'a Cause>,
    /// The stop that has ended it, if one has.
    pub stop_reason: Option<&'a StopReason>,
    /// How many tokens it has.
    pub tokens: u64,
}

fn refuse<T>(message: impl Into<String>) -> Result<T, Error> {
    Err(Error::Argument(message.into()))
}

impl Generator {
    /// Checks the settings and makes a generator that has written nothing.
    pub fn new(settings: Settings) -> Result<Self, Error> {
        let Settings { api, n, limits, .. } = settings;
        if n == 0 || settings.stream_interval == 0 {
            let name = if n == 0 { "n" } else { "stream_interval" };
            return refuse(format!("{name} must be at least 1"));
        }
        limits.check(Limit::Choices, n.saturating_mul(settings.prompts.len()))?;
        if !api.has_chunks() && n * settings.prompts.len() > 1 {
            let api = api.name();
            return refuse(format!(
                "api={api:?} holds one choice, so n must be 1, with one prompt"
            ));
        }
        let id = settings.id.clone().unwrap_or_else(|| api.random_id());
        let writer = started_writer(&settings, &id);
        let Settings { vocabulary, eos, stop, output, parsers, prompts, .. } = settings;
        let rules = Rules::new(api, vocabulary, &eos, &stop, output, parsers, &limits)?;
        let choices = (0..n * prompts.len()).map(|index| Choice {
            decoder: ChoiceDecoder::new(&rules, index, &prompts[index / n]),
            ..Choice::default()
        });
        let choices: Box<[_]> = choices.collect();
        let request = Box::new(RequestState {
            id: id.into(),
            prompts: prompts
                .into_iter()
                .map(|ids| Prompt { tokens: ids.len() as u64, ids })
                .collect(),
            n,
            extra: Fields::default(),
            overrides: Overrides::of_prompt(settings.prompt_tokens),
            usage_additions: Fields::default(),
            include_usage: settings.include_usage || !api.has_chunks(),
            continuous_usage: settings.continuous_usage && settings.stream,
            usage_per_choice: settings.usage_per_choice,
            has_fingerprint: settings.system_fingerprint.is_some(),
            interval: settings.stream_interval.into(),
            body_limits: (!settings.stream).then(|| Box::new(limits)),
            frame_reader: (!settings.stream && writer.response().is_none())
                .then(|| Box::new(unstreamed::frame_reader(api, limits))),
            restriction: None,
            failure: None,
            is_closed: false,
        });
        Ok(Self {
            fast_path: FastPath::Closed,
            unfinished: choices.len(),
            choices,
            writer,
            rules,
            request,
        })
    }

    /// Tells the writer what it must know of the client's request.
    pub fn set_client(&mut self, client: Arc<Client>) {
        self.request.restriction = client.excludes_tools().then(|| client.clone());
        // An engine sees a chat client's tools as they are, so there is nothing to undo.
        if self.rules.api().has_blocks() {
            self.writer.set_client(client);
        }
    }

    /// The id that the response carries.
    pub fn id(&self) -> &str {
        &self.request.id
    }

    /// Whether the engine can stop.
    #[inline]
    pub fn is_finished(&self) -> bool {
        self.unfinished == 0
    }

    /// How many alternatives each token gets, if logprobs are wanted.
    #[inline]
    pub fn alternatives(&self) -> Option<usize> {
        self.rules.output().logprobs
    }

    /// How choice `index` stands.
    pub fn status(&self, index: usize) -> Result<Status<'_>, Error> {
        let decoder = &self.choice(index)?.decoder;
        Ok(Status {
            cause: decoder.cause(),
            stop_reason: decoder.stop_reason(),
            tokens: decoder.tokens(),
        })
    }

    /// Says why [`step`](Self::step) would refuse this, if it would.
    #[inline]
    pub fn check(&self, step: &Step<'_>) -> Result<(), Error> {
        self.choice(step.index)?.decoder.check(&self.rules, step)
    }

    /// Decodes one step and appends the frames that are due. Returns whether it ended its choice.
    pub fn step(&mut self, step: &Step<'_>, out: &mut Vec<u8>) -> Result<bool, Error> {
        self.check(step)?;
        Ok(self.run_step(step, out, |_| {}))
    }

    /// Like [`step`](Self::step), for reasoning from an engine that parses its own output.
    pub fn reasoning(
        &mut self,
        index: usize,
        piece: &str,
        halves: Halves,
        tokens: u64,
        out: &mut Vec<u8>,
    ) -> Result<bool, Error> {
        self.refuse_for_completions("reasoning")?;
        self.choice(index)?;
        Ok(self.advance(index, out, |decoder, rules, sink| {
            decoder.reasoning(rules, piece, halves, tokens, sink)
        }))
    }

    /// Like [`step`](Self::step), for a call from an engine that parses its own output.
    pub fn tool_call(
        &mut self,
        index: usize,
        piece: &CallPiece<'_>,
        out: &mut Vec<u8>,
    ) -> Result<bool, Error> {
        self.refuse_for_completions("tool_call")?;
        self.choice(index)?.decoder.check_call(&self.rules, piece)?;
        if let (Some(client), Some(name)) = (&self.request.restriction, piece.name)
            && !self.choices[index].decoder.has_ended()
            && let Err(error) = client.check_call(name)
        {
            Failure::of_error(&error, |failure| self.fail(&failure, out));
            return Ok(true);
        }
        Ok(self.advance(index, out, |decoder, rules, sink| decoder.tool_call(rules, piece, sink)))
    }

    /// Sends `text`, or else the decoded prompt, as the start of a choice that has not begun.
    pub fn echo(
        &mut self,
        index: usize,
        text: Option<&str>,
        scores: Option<&Scores<'_>>,
        out: &mut Vec<u8>,
    ) -> Result<bool, Error> {
        let choice = self.choice(index)?;
        if choice.decoder.has_ended() {
            return Ok(false);
        }
        if choice.has_begun() {
            return refuse(format!("echo must come first, but choice {index} has begun"));
        }
        let prompt = self.prompt_of(index).ids.clone();
        if text.is_none() && (prompt.is_empty() || self.rules.vocabulary().is_none()) {
            return refuse("echo needs text, or a generator with a prompt and a vocabulary");
        }
        if let Some(scores) = scores {
            scores.check_for_prompt(prompt.len())?;
        }
        Ok(self.advance(index, out, |decoder, rules, sink| {
            decoder.echo(rules, &prompt, text, scores, sink)
        }))
    }

    /// Merges checked JSON objects into the usage, and into the next chunk or its choice `index`.
    /// Fields wait for the next frame, and never replace a member that the generator writes itself.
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

    /// Puts the logprobs of the prompt of choice `index` into the next chunk, if they are wanted.
    /// `ranks` has a rank for each row of `scores`, where anything below 1 is unknown.
    pub fn prompt_logprobs(
        &mut self,
        index: usize,
        scores: &Scores<'_>,
        ranks: Option<&[i64]>,
    ) -> Result<(), Error> {
        self.choice(index)?;
        let Some(k) = self.rules.output().prompt_logprobs else { return Ok(()) };
        let prompt = &self.prompt_of(index).ids;
        if prompt.is_empty() {
            return refuse("prompt_logprobs needs a generator with a prompt");
        }
        scores.check_for_prompt(prompt.len())?;
        if ranks.is_some_and(|ranks| ranks.len() != scores.values.len()) {
            return refuse("ranks must have one value for each of logprobs");
        }
        let field = prompt_logprobs::field(&self.rules, prompt, scores, ranks, k);
        self.add_extra((!self.has_prompt_on_top()).then_some(index), &field);
        Ok(())
    }

    /// Gives the prompt of a generator that was made before the engine had tokenized it.
    pub fn set_prompt(&mut self, ids: Vec<TokenId>) {
        if let [prompt] = &mut *self.request.prompts {
            for choice in self.choices.iter_mut().filter(|choice| !choice.has_begun()) {
                choice.decoder.set_prompt(&self.rules, &ids);
            }
            *prompt = Prompt { tokens: ids.len() as u64, ids };
        }
    }

    /// Gives the text of the one prompt, or its end, which tells the parsers how the answer starts.
    pub fn set_prompt_end(&mut self, text: &str) {
        if self.request.prompts.len() == 1 {
            for choice in self.choices.iter_mut().filter(|choice| !choice.has_begun()) {
                choice.decoder.set_prompt_end(&self.rules, text);
            }
        }
    }

    #[inline]
    fn choice(&self, index: usize) -> Result<&Choice, Error> {
        let count = self.choices.len();
        self.choices
            .get(index)
            .ok_or_else(|| Error::Argument(format!("index must be below {count}: {index}")))
    }

    fn prompt_of(&self, index: usize) -> &Prompt {
        &self.request.prompts[index / self.request.n]
    }

    /// Runs a checked step, and then fails if the engine has. `before_sending` sees the choice
    /// after the step and before its frame.
    #[inline]
    fn run_step(
        &mut self,
        step: &Step<'_>,
        out: &mut Vec<u8>,
        before_sending: impl FnOnce(&mut Choice),
    ) -> bool {
        self.announce_usage(step.index, out);
        let (choice, start) = (&mut self.choices[step.index], out.len());
        if choice.decoder.has_ended() {
            choice.decoder.skip(step);
            before_sending(choice);
            return false;
        }
        let sink = &mut ChoiceSink::new(&mut self.writer, out, &mut choice.has_unsent);
        choice.decoder.step(&self.rules, step, sink);
        before_sending(choice);
        let ended = self.send_if_due(step.index, out, start);
        if let (Some(Cause::Error(message)), false) = (&step.finish, ended) {
            self.fail_with_status(message, step.status_code, out);
            return true;
        }
        ended
    }

    #[cold]
    fn fail_with_status(&mut self, message: &str, status: Option<u16>, out: &mut Vec<u8>) {
        let (mut failure, code) = (Failure::new(message), status.map(|status| status.to_string()));
        if let Some(code) = &code {
            failure.code = code.as_bytes();
        }
        if matches!(status, Some(400..500)) {
            failure.kind = "invalid_request_error";
        }
        self.fail(&failure, out);
    }

    /// Merges a JSON object into the next chunk, or into its choice `index`.
    fn add_extra(&mut self, index: Option<usize>, extra: &[u8]) {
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

    fn refuse_for_completions(&self, method: &str) -> Result<(), Error> {
        match self.rules.api() {
            Api::Completions => refuse(format!("{method} needs api=\"chat\"")),
            _ => Ok(()),
        }
    }
}

/// A writer that knows the response's header. Writers send that with their first frame.
fn started_writer(settings: &Settings, id: &str) -> Writer {
    let Settings { api, reasoning_key, include_usage, .. } = *settings;
    let header = Header {
        api,
        id,
        model: &settings.model,
        created: settings.created.unwrap_or_else(crate::now),
    };
    // Choices are numbered from 0, and may start in any order.
    let style = Style {
        api,
        wants_body: !settings.stream,
        reasoning_key,
        ends_with_usage: include_usage,
        has_running_usage: true,
        announces_choices: true,
    };
    let (mut writer, nothing) = (Writer::new(style, settings.limits), &mut Vec::new());
    writer.write(Event::Start(header), nothing);
    if let Some(fingerprint) = &settings.system_fingerprint {
        let mut value = Vec::new();
        let member = Member { key: b"system_fingerprint", value: value.string(fingerprint) };
        writer.write(Event::Field(member), nothing);
    }
    debug_assert!(nothing.is_empty());
    writer
}
