//! When a choice must end.

use crate::tokens::vocabulary::TokenId;

/// The conditions under which a request wants its choices to end.
#[derive(Clone, Debug, Default)]
pub struct StopConditions {
    /// The most tokens that a choice may have.
    pub max_tokens: Option<u64>,
    /// Stop strings and stop tokens do not count within this many tokens.
    pub min_tokens: u64,
    /// The stop strings.
    pub strings: Vec<String>,
    /// Whether the stop string that matched stays in the text.
    pub include_string: bool,
    /// Ids that end a choice. Their text is not sent.
    pub hidden_ids: Vec<TokenId>,
    /// Ids that end a choice after their text is sent.
    pub visible_ids: Vec<TokenId>,
    /// Whether a choice goes on past the model's end-of-sequence tokens.
    pub ignore_eos: bool,
}
