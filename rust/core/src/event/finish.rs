//! Why a choice ended.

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
