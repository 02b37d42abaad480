//! What all choices of a request share. It never changes once it is made.

use std::sync::Arc;

use super::stopping::{StopConditions, StopTokens};
use super::text::TextRules;
use crate::markup::{Parsers, prompt_end_of_tokens};
use crate::model::event::Api;
use crate::tokens::logprobs::Speller;
use crate::tokens::vocabulary::{Detokenizer, TokenId, Vocabulary};
use crate::{Error, Limit, Limits};

/// What a request wants to be told besides the text.
#[derive(Clone, Copy, Debug, Default)]
pub struct OutputOptions {
    /// How many alternatives each token gets, if logprobs are wanted.
    pub logprobs: Option<usize>,
    /// The same for the tokens of the prompt.
    pub prompt_logprobs: Option<usize>,
    /// Whether the text of special tokens is sent.
    pub keep_special_tokens: bool,
    /// Whether the stop string or stop token that ends a choice stays in its text.
    pub keep_stops: bool,
    /// Whether the ids of the tokens are sent.
    pub token_ids: bool,
    /// Whether logprobs spell a token as `token_id:` and its id.
    pub tokens_as_ids: bool,
}

/// How the choices of one request are decoded.
#[derive(Debug)]
pub struct Rules {
    /// A completion is bare text: it has no calls or reasoning, and its logprobs have offsets.
    pub(super) api: Api,
    pub(super) vocabulary: Option<Arc<Vocabulary>>,
    pub(super) max_tokens: u64,
    pub(super) min_tokens: u64,
    pub(super) max_calls: usize,
    /// A choice that stops by itself without a call has failed.
    pub needs_call: bool,
    pub(super) stop_tokens: StopTokens,
    pub(super) text: TextRules,
    pub(super) output: OutputOptions,
}

impl Rules {
    /// Checks the options against `limits` and compiles the stops. `eos` are the model's
    /// end-of-sequence tokens.
    pub fn new(
        api: Api,
        vocabulary: Option<Arc<Vocabulary>>,
        eos: &[TokenId],
        stop: &StopConditions,
        output: OutputOptions,
        parsers: Option<Parsers>,
        limits: &Limits,
    ) -> Result<Self, Error> {
        limits
            .check(Limit::TopLogprobs, output.logprobs.max(output.prompt_logprobs).unwrap_or(0))?;
        let parsers = parsers.filter(|_| api != Api::Completions);
        let include_stop = stop.include_string || output.keep_stops;
        Ok(Self {
            api,
            vocabulary,
            max_tokens: stop.max_tokens.unwrap_or(u64::MAX),
            min_tokens: stop.min_tokens,
            max_calls: limits.get(Limit::ToolCalls),
            needs_call: false,
            stop_tokens: StopTokens::new(stop, eos, include_stop),
            text: TextRules::new(&stop.strings, include_stop, parsers, limits)?,
            output,
        })
    }

    /// The API that the request came in.
    pub fn api(&self) -> Api {
        self.api
    }

    /// The vocabulary, without which only an engine's own text can be decoded.
    #[inline]
    pub fn vocabulary(&self) -> Option<&Vocabulary> {
        self.vocabulary.as_deref()
    }

    /// What the request wants to be told.
    #[inline]
    pub fn output(&self) -> &OutputOptions {
        &self.output
    }

    /// Whether the request allows no tokens at all, as one that only scores its prompt does.
    pub fn allows_no_tokens(&self) -> bool {
        self.max_tokens == 0
    }

    /// Whether reasoning is parsed out of the text.
    pub fn parses_reasoning(&self) -> bool {
        self.text.parsers().is_some_and(Parsers::has_reasoning)
    }

    /// How logprobs spell their tokens.
    pub fn speller(&self) -> Speller<'_> {
        Speller::new(self.vocabulary(), self.output.tokens_as_ids)
    }

    /// Whether a special token's text goes on. Parsers must see their markers.
    pub(super) fn shows(&self, special: &[u8]) -> bool {
        self.output.keep_special_tokens
            || self.text.parsers().is_some_and(|parsers| parsers.is_marker(special))
    }

    /// The text that `prompt` ends with, special tokens included, if the parsers need it.
    pub(super) fn end_for_parsers(&self, prompt: &[TokenId]) -> Option<String> {
        self.text.parsers().filter(|parsers| parsers.needs_prompt() && !prompt.is_empty())?;
        let vocabulary = self.vocabulary()?;
        Some(prompt_end_of_tokens(prompt.iter().map(|&id| vocabulary.bytes(id))))
    }

    /// A detokenizer for the text that follows `prompt`.
    pub(super) fn detokenizer_after(&self, prompt: &[TokenId]) -> Detokenizer {
        let after =
            |vocabulary| Detokenizer::after(vocabulary, prompt, !self.output.keep_special_tokens);
        self.vocabulary().map(after).unwrap_or_default()
    }
}
