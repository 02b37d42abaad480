//! What an engine gives for one choice at one time.

use super::Halves;
use crate::model::event::{Cause, StopReason};
use crate::tokens::logprobs::Scores;
use crate::tokens::vocabulary::TokenId;

/// One choice's new output.
#[derive(Clone, Debug, Default)]
pub struct Step<'a> {
    /// The choice.
    pub index: usize,
    /// The new tokens.
    pub ids: &'a [TokenId],
    /// The engine's own text for `ids`, which are then not decoded.
    pub text: Option<&'a str>,
    /// The halves of characters at the edges of `text`.
    pub halves: Halves,
    /// How many tokens `text` stands for when there are no ids. If this is not given, text is one
    /// token from an engine that never gives ids. From any other it is text that the engine had
    /// held back, whose tokens are already counted.
    pub tokens: Option<u64>,
    /// The logprobs of `ids`.
    pub scores: Option<Scores<'a>>,
    /// Why the engine has ended the choice, if it has.
    pub finish: Option<Cause>,
    /// The stop that the engine has matched.
    pub stop_reason: Option<StopReason>,
    /// The HTTP status that the engine gives for a finish that is an error.
    pub status_code: Option<u16>,
}
