//! What a generator is told when it is made, and at each step.

use std::sync::Arc;

use super::Halves;
use crate::chunk::Api;
pub use crate::event::StopReason;
use crate::markup::Parsers;
pub use crate::tokens::logprobs::{PLACEHOLDER_IDS, Scores};
use crate::tokens::vocabulary::{TokenId, Vocabulary};
use crate::{Error, Limits};

#[derive(Debug)]
pub struct Settings {
    pub api: Api,
    pub model: String,
    pub id: Option<String>,
    pub created: Option<u64>,
    pub system_fingerprint: Option<String>,
    pub vocabulary: Option<Arc<Vocabulary>>,
    /// Choice `prompt * n + i` answers each; there is at least one.
    pub prompts: Vec<Vec<TokenId>>,
    pub prompt_tokens: Option<u64>,
    pub n: usize,
    pub stop: Stopping,
    pub output: Output,
    pub parsers: Option<Parsers>,
    pub stream: bool,
    pub stream_interval: u32,
    pub include_usage: bool,
    pub continuous_usage: bool,
    pub reasoning_key: &'static str,
    /// Whether causes that OpenAI has no word for are sent as they are.
    pub native_finish_reasons: bool,
    pub limits: Limits,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            api: Api::Chat,
            model: String::new(),
            id: None,
            created: None,
            system_fingerprint: None,
            vocabulary: None,
            prompts: vec![Vec::new()],
            prompt_tokens: None,
            n: 1,
            stop: Stopping::default(),
            output: Output::default(),
            parsers: None,
            stream: true,
            stream_interval: 1,
            include_usage: false,
            continuous_usage: false,
            reasoning_key: "reasoning_content",
            native_finish_reasons: false,
            limits: Limits::DEFAULT,
        }
    }
}

#[derive(Debug, Default)]
pub struct Stopping {
    pub max_tokens: Option<u64>,
    pub min_tokens: u64,
    pub strings: Vec<String>,
    pub include_string: bool,
    pub tokens: Vec<(TokenId, StopToken)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum StopToken {
    Eos,
    Hidden,
    Visible,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Output {
    /// How many alternatives each token gets, if logprobs are wanted.
    pub logprobs: Option<usize>,
    pub prompt_logprobs: Option<usize>,
    pub keep_special_tokens: bool,
    pub token_ids: bool,
    pub tokens_as_ids: bool,
}

/// Why a choice ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Finish {
    Cause(&'static str),
    Error(Box<str>),
}

impl Finish {
    pub const STOP: Self = Self::Cause("stop");
    pub const EOS: Self = Self::Cause("eos");
    pub const LENGTH: Self = Self::Cause("length");

    const CAUSES: [&str; 9] = [
        "stop",
        "length",
        "eos",
        "cancelled",
        "abort",
        "repetition",
        "content_filter",
        "tool_calls",
        "function_call",
    ];

    pub fn parse(text: &str) -> Result<Self, Error> {
        if let Some(message) = text.strip_prefix("error: ") {
            return Ok(Self::Error(message.into()));
        }
        match Self::CAUSES.into_iter().find(|&cause| cause == text) {
            Some(cause) => Ok(Self::Cause(cause)),
            None if text == "error" => Ok(Self::Error("the engine failed".into())),
            None => Err(Error::Argument(format!(
                "finish_reason must be one of {}, error or \"error: ...\", not {text:?}",
                Self::CAUSES.join(", ")
            ))),
        }
    }

    pub fn cause(&self) -> &'static str {
        if let Self::Cause(cause) = self { cause } else { "error" }
    }

    /// The cause, if the answer was cut short in a way that OpenAI has no word for.
    pub(super) fn native(&self) -> Option<&'static str> {
        Some(self.cause()).filter(|&cause| matches!(cause, "abort" | "cancelled" | "repetition"))
    }

    /// The value that OpenAI's schema has for this cause.
    pub(super) fn on_the_wire(&self, api: Api, has_calls: bool) -> &'static str {
        match self.cause() {
            cause @ ("length" | "content_filter") => cause,
            cause @ ("tool_calls" | "function_call") if api == Api::Chat => cause,
            "stop" | "eos" if has_calls => "tool_calls",
            _ => "stop",
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Step<'a> {
    pub index: usize,
    pub ids: &'a [TokenId],
    /// The engine's own text for `ids`, which are then not decoded.
    pub text: Option<&'a str>,
    pub halves: Halves,
    /// How many tokens `text` stands for when there are no ids.
    pub tokens: u64,
    pub scores: Option<Scores<'a>>,
    pub finish: Option<Finish>,
    pub stop_reason: Option<StopReason>,
}
