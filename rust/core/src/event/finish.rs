//! Why a choice ended.

use super::Api;
use crate::Error;
use crate::tokens::vocabulary::TokenId;

/// The end of a choice.
#[derive(Clone, Copy, Debug, Default)]
pub struct Finish<'a> {
    /// Chat's `finish_reason`. A word that a chat server made up is passed on as it is.
    pub reason: &'a str,
    /// The source's own word, where that says more.
    pub native_reason: Option<&'a str>,
    /// What matched, if a stop string or token ended the choice.
    pub stop_reason: Option<&'a StopReason>,
}

impl Finish<'_> {
    /// Whether the choice ended so that the client would run its calls.
    pub fn is_for_calls(&self) -> bool {
        matches!(self.reason, "tool_calls" | "function_call")
    }
}

/// Why a choice ended, in an engine's terms, which are finer than those of any API.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cause {
    /// A stop string or stop token matched.
    Stop,
    /// The choice has as many tokens as it may have.
    Length,
    /// The model wrote an end-of-sequence token.
    Eos,
    /// The client gave up.
    Cancelled,
    /// The engine gave up.
    Abort,
    /// The model was repeating itself.
    Repetition,
    /// A filter withheld the rest.
    ContentFilter,
    /// The model called tools.
    ToolCalls,
    /// The model called a function, in OpenAI's older form.
    FunctionCall,
    /// The engine failed with this message.
    Error(Box<str>),
}

impl Cause {
    const WITHOUT_MESSAGE: [Self; 9] = [
        Self::Stop,
        Self::Length,
        Self::Eos,
        Self::Cancelled,
        Self::Abort,
        Self::Repetition,
        Self::ContentFilter,
        Self::ToolCalls,
        Self::FunctionCall,
    ];

    /// Reads a cause's [`name`](Self::name), or `error: ` and a message.
    pub fn parse(text: &str) -> Result<Self, Error> {
        if let Some(message) = text.strip_prefix("error: ") {
            return Ok(Self::Error(message.into()));
        }
        match Self::WITHOUT_MESSAGE.into_iter().find(|cause| cause.name() == text) {
            Some(cause) => Ok(cause),
            None if text == "error" => Ok(Self::Error("the engine failed".into())),
            None => Err(Error::Argument(format!(
                "finish_reason must be one of {}, error or \"error: ...\", not {text:?}",
                Self::WITHOUT_MESSAGE.map(|cause| cause.name()).join(", ")
            ))),
        }
    }

    /// The engine's word for this cause.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Stop => "stop",
            Self::Length => "length",
            Self::Eos => "eos",
            Self::Cancelled => "cancelled",
            Self::Abort => "abort",
            Self::Repetition => "repetition",
            Self::ContentFilter => "content_filter",
            Self::ToolCalls => "tool_calls",
            Self::FunctionCall => "function_call",
            Self::Error(_) => "error",
        }
    }

    /// Whether the answer ended where the model or the request meant it to.
    pub fn is_natural(&self) -> bool {
        matches!(self, Self::Stop | Self::Eos | Self::ToolCalls | Self::FunctionCall)
    }

    /// The cause's name, if the answer was cut short in a way that OpenAI has no word for.
    pub fn native_reason(&self) -> Option<&'static str> {
        matches!(self, Self::Abort | Self::Cancelled | Self::Repetition).then(|| self.name())
    }

    /// The `finish_reason` that OpenAI's schema has for this cause. An error has none, because it
    /// is reported as a failure of the whole response.
    pub fn finish_reason(&self, api: Api, has_calls: bool) -> Option<&'static str> {
        let can_call = api != Api::Completions;
        match self {
            Self::Error(_) => None,
            Self::Length | Self::ContentFilter => Some(self.name()),
            Self::ToolCalls | Self::FunctionCall if can_call => Some(self.name()),
            Self::Stop | Self::Eos if can_call && has_calls => Some("tool_calls"),
            _ => Some("stop"),
        }
    }
}

/// The stop string or token that matched.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum StopReason {
    /// A stop string.
    Text(Box<str>),
    /// The id of a stop token.
    Token(TokenId),
    /// A sequence of ids, which Dynamo's SGLang worker reports.
    Tokens(Box<[TokenId]>),
}
