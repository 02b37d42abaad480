//! Why a choice ended.

use super::Api;
use crate::Error;
use crate::syntax::json::write::Json;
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

    /// The finish as `api` spells it. A completion has no calls, so it cannot end for them.
    pub fn in_api(self, api: Api) -> Self {
        match api == Api::Completions && self.is_for_calls() {
            true => Self {
                reason: "stop",
                native_reason: self.native_reason.or(Some(self.reason)),
                ..self
            },
            false => self,
        }
    }

    /// What the two reasons mean together.
    pub fn outcome(&self) -> Outcome {
        Outcome::of(self.reason, self.native_reason.unwrap_or_default())
    }
}

/// What an ending means for a client, whatever a server calls it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    /// The model had no more to say.
    Finished,
    /// The model would have gone on.
    Cut,
    /// A filter withheld the rest.
    Filtered,
    /// The server gave up, or ended the answer for a reason that is not known here.
    Failed,
}

impl Outcome {
    /// Whether any API's word for an ending says that the model had no more to say.
    pub fn is_finished(word: &str) -> bool {
        !word.is_empty() && Self::of_word(word) == Some(Self::Finished)
    }

    /// The outcome of a finish reason. Gateways say `stop` for endings that they have no word for,
    /// so a native reason that is known to be worse counts instead.
    pub fn of(reason: &str, native_reason: &str) -> Self {
        match Self::of_word(reason).unwrap_or(Self::Failed) {
            Self::Filtered => Self::Filtered,
            given => given.max(Self::of_word(native_reason).unwrap_or(Self::Finished)),
        }
    }

    /// The outcome that any API's word stands for, if the word is known.
    pub fn of_word(word: &str) -> Option<Self> {
        const WORDS: [(Outcome, &str); 4] = [
            (
                Outcome::Finished,
                "stop tool_calls function_call tool_call tool_use end_turn stop_sequence \
                 stop_token eos eos_token end complete completed finished normal",
            ),
            (
                Outcome::Cut,
                "length model_length max_length max_tokens max_output_tokens token_limit \
                 model_context_window_exceeded pause_turn compaction server_timeout continuation \
                 incomplete repetition",
            ),
            (
                Outcome::Filtered,
                "content_filter content_filtered refusal schema_enforcement_failed sensitive \
                 guardrail_intervened safety recitation blocklist prohibited_content spii language \
                 image_safety image_prohibited_content image_recitation model_armor escalation",
            ),
            (
                Outcome::Failed,
                "abort aborted cancelled canceled error network_error insufficient_system_resource \
                 malformed_function_call unexpected_tool_call too_many_tool_calls \
                 missing_thought_signature malformed_response no_image image_other other",
            ),
        ];
        if matches!(word, "" | "stop" | "tool_calls") {
            return Some(Self::Finished);
        }
        // Gemini's chat endpoint adds its own word after a colon.
        let word = word.split_once(':').map_or(word, |(ours, _)| ours);
        let has_word = |words: &str| words.split(' ').any(|it| it.eq_ignore_ascii_case(word));
        WORDS.into_iter().find(|(_, words)| has_word(words)).map(|(outcome, _)| outcome)
    }

    /// Chat's word for another API's. One that chat has nothing for stays as it is.
    pub fn chat_word(word: &str, has_calls: bool) -> &str {
        match Self::of_word(word) {
            Some(Self::Finished) if has_calls => "tool_calls",
            Some(Self::Finished) => "stop",
            Some(Self::Cut) => "length",
            Some(Self::Filtered) => "content_filter",
            Some(Self::Failed) | None => word,
        }
    }

    /// The error for a client whose API cannot say that an answer has failed in this way.
    pub fn error(reason: &str, native_reason: &str) -> Error {
        let is_native = Self::of_word(native_reason) == Some(Self::Failed);
        let word = crate::excerpt(if is_native { native_reason } else { reason }.as_bytes());
        Error::upstream_text(&format!("the answer ended early, with the finish reason {word}"))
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

    /// The `finish_reason` for this cause, in vLLM's word where OpenAI has none. An error has none,
    /// because it is reported as a failure of the whole response.
    pub fn finish_reason(&self, api: Api, has_calls: bool) -> Option<&'static str> {
        let can_call = api != Api::Completions;
        match self {
            Self::Error(_) => None,
            _ if !self.is_natural() => Some(self.name()),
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

impl StopReason {
    /// The value of vLLM's `stop_reason`.
    pub fn to_json(&self) -> Vec<u8> {
        let mut out = Vec::new();
        match self {
            Self::Text(text) => out.string(&**text),
            Self::Token(id) => out.integer(*id),
            Self::Tokens(ids) => out.integers(ids.iter().copied()),
        };
        out
    }
}
