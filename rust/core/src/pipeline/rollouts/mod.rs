//! The token ids and logprobs of an answer as columns of numbers, a rollout for each choice.
//!
//! An aggregator decides whether the answer is whole and how it ended. `columns` reads the long
//! lists, from the aggregator's response or, through `lift`, straight from an unstreamed body. A
//! rollout is returned only if it has exactly one logprob for each id, and no hole that shows.

mod columns;
mod lift;

use std::sync::Arc;

use crate::api::ReaderOptions;
use crate::model::event::{Api, Block};
use crate::model::response::usage::Counts;
use crate::model::response::{Choice, Response};
use crate::pipeline::aggregate::{Aggregator, Expected, OnError};
use crate::syntax::json::{self, Reader};
use crate::{Error, Limit, Limits};
use columns::Columns;

/// What a token takes in a padded batch: an `i64` and an `f32`.
const BATCH_BYTES_PER_TOKEN: usize = 12;

/// The tokens of one choice.
#[derive(Clone, Debug)]
pub struct Rollout {
    /// The ids that were generated.
    pub ids: Vec<u32>,
    /// The logprob of each id, with NaN for `null`.
    pub logprobs: Vec<f64>,
    /// The prompt, which the choices of a chat response share.
    pub prompt: Arc<Prompt>,
}

/// The tokens of a prompt. A list that the server did not send is empty; if it sent both, they are
/// equally long.
#[derive(Clone, Debug, Default)]
pub struct Prompt {
    /// Its ids.
    pub ids: Vec<u32>,
    /// Their logprobs, with NaN for a token that has none, such as the first.
    pub logprobs: Vec<f64>,
}

/// SGLang's lists of what each token was sampled from, which a trainer needs beside the rollout.
const SAMPLING_LISTS: [&str; 2] = ["output_token_sampling_mask", "output_token_sampling_logprobs"];

/// Whether a member has an id or logprobs for each token, and so is not among a rollout's other
/// fields.
pub fn is_per_token(key: &[u8]) -> bool {
    matches!(key, b"token_ids" | b"response_token_ids" | b"prompt_token_ids")
        || (key.ends_with(b"_logprobs") && SAMPLING_LISTS.iter().all(|it| it.as_bytes() != key))
}

/// Reads the bytes of a whole answer. The aggregator has the choices that the rollouts belong to,
/// or all that came before a failure.
pub fn of_bytes(
    bytes: &[u8],
    expected: Expected,
    limits: Limits,
) -> (Aggregator, Result<Vec<Rollout>, Error>) {
    let fed = |bytes: &[u8]| {
        let mut aggregator =
            Aggregator::new(limits, OnError::Raise).reading(expected, ReaderOptions::default());
        aggregator.feed(bytes);
        aggregator
    };
    if let Some(lift::Lifted { rest, shared, choices }) = lift::body(bytes, &limits) {
        let mut aggregator = fed(&rest);
        if let Ok(response) = aggregator.finish()
            && response.choices.iter().map(|choice| choice.index).eq(0..choices.len() as i64)
            && let Ok(rollouts) = assemble(response, shared, choices, &limits)
            // Only the text can tell whether a rollout without ids should have had some.
            && rollouts.iter().all(|rollout| !rollout.ids.is_empty())
        {
            return (aggregator, Ok(rollouts));
        }
    }
    // Anything unusual, and every failure, is read in the ordinary way.
    let mut aggregator = fed(bytes);
    let rollouts = of_aggregator(&mut aggregator, Expected::Any, &limits);
    (aggregator, rollouts)
}

/// Ends an aggregator's input, and returns the rollouts in the order of their choices' indexes.
pub fn of_aggregator(
    aggregator: &mut Aggregator,
    expected: Expected,
    limits: &Limits,
) -> Result<Vec<Rollout>, Error> {
    let response = aggregator.finish().map_err(Error::clone)?;
    if let Some(api) = expected.api().filter(|&api| api != response.api()) {
        let (found, api) = (response.api().name(), api.name());
        let message = format!("the answer is from the {found} API, but api={api:?} was asked for");
        return Err(Error::Malformed(message));
    }
    let shared = Columns::of_fields(&response.extra).map_err(Error::Malformed)?;
    let choices = response.listed_choices().into_iter();
    let choices = choices.map(|it| Columns::of_choice(it).map_err(|why| refusal(it, &why)));
    assemble(response, shared, choices.collect::<Result<_, _>>()?, limits)
}

fn refusal(choice: &Choice, why: &str) -> Error {
    Error::Malformed(format!("choice {}: {why}", choice.index))
}

/// Makes a rollout of each choice's columns. `shared` are those at the top of the response.
fn assemble(
    response: &Response,
    mut shared: Columns,
    columns: Vec<Columns>,
    limits: &Limits,
) -> Result<Vec<Rollout>, Error> {
    if columns.is_empty() {
        return Err(Error::Malformed("the answer has no choices".into()));
    }
    let shared_prompt = Arc::new(shared.take_prompt().map_err(Error::Malformed)?);
    let (mut rollouts, mut longest) = (Vec::with_capacity(columns.len()), 0);
    for (choice, columns) in response.listed_choices().into_iter().zip(columns) {
        if choice.finish_reason.is_empty() {
            let index = choice.index;
            return Err(Error::Truncated(format!("choice {index} has no finish_reason")));
        }
        let rollout = columns.into_rollout(&shared_prompt).map_err(|why| refusal(choice, &why))?;
        check_count(&rollout, choice, response.api()).map_err(|why| refusal(choice, &why))?;
        let Prompt { ids, logprobs } = &*rollout.prompt;
        longest = longest.max(rollout.ids.len() + ids.len().max(logprobs.len()));
        rollouts.push(rollout);
    }
    check_usage(&rollouts, response).map_err(Error::Malformed)?;
    // Padding can make many short choices as large as one long one.
    let padded_bytes = longest.saturating_mul(rollouts.len() * BATCH_BYTES_PER_TOKEN);
    limits.check(Limit::ResponseBytes, padded_bytes).map(|()| rollouts)
}

/// Fails if the choice itself shows that it had other tokens than those of the rollout.
fn check_count(rollout: &Rollout, choice: &Choice, api: Api) -> Result<(), String> {
    let count = rollout.ids.len();
    let has_text = [Block::Content, Block::Reasoning, Block::Refusal]
        .into_iter()
        .any(|block| !choice.text(block).is_empty());
    let is_echo = !rollout.prompt.logprobs.is_empty() && api == Api::Completions;
    if count == 0 && !is_echo && (has_text || !choice.calls.is_empty()) {
        return Err("it has no token ids and no logprobs; the request must ask for both".into());
    }
    for key in SAMPLING_LISTS {
        if let Some(list @ [b'[', ..]) = choice.extra.raw(key) {
            let mut rows = 0;
            json::items(list, |_| rows += 1);
            if rows != count {
                return Err(format!("its {count} token ids and {rows} of {key} do not line up"));
            }
        }
    }
    let counted = choice.extra.raw("completion_tokens").filter(|_| api == Api::Sglang);
    match counted.and_then(|total| Reader::trusted(total).integer::<usize>().ok()) {
        Some(total) if total != count => {
            Err(format!("it has {count} token ids, but the server counted {total}"))
        }
        _ => Ok(()),
    }
}

/// Fails if the server counted tokens that no rollout has. Servers leave out those of a stop string,
/// of hidden reasoning, of a call's markup, or of all but the last part of a character.
fn check_usage(rollouts: &[Rollout], response: &Response) -> Result<(), String> {
    // llama.cpp's stream has its timings even if the usage was not asked for.
    let counted = Counts::of_chat(&response.usage)
        .completion
        .or_else(|| Counts::count(json::member(response.extra.raw("timings")?, "predicted_n")?));
    let Some(counted @ 1..) = counted.map(|it| it as usize) else { return Ok(()) };
    let total: usize = rollouts.iter().map(|rollout| rollout.ids.len()).sum();
    let fits = match rollouts {
        _ if total == counted => true,
        // To score a prompt, vLLM samples a token that it does not return.
        _ if total == 0 => rollouts.iter().all(|rollout| !rollout.prompt.logprobs.is_empty()),
        // Some servers do not count the end token. A null first logprob is that of an echoed prompt.
        [only] => total > counted && !only.logprobs[0].is_nan(),
        // llama.cpp counts only one of several choices.
        _ => rollouts.iter().any(|rollout| rollout.ids.len() == counted),
    };
    match fits {
        true => Ok(()),
        false => Err(format!("it has {total} token ids, but the server counted {counted}")),
    }
}
