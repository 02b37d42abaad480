//! Reads SGLang's native `/generate` response as the steps of an engine.
//!
//! `read` follows the body and decides how it ended, `frame` parses one frame, and `sequence` works
//! out what is new in it. The outputs and the error are the same however the input is cut.

mod frame;
mod read;
mod sequence;

pub use frame::Scored;
pub use read::StreamReader;

use crate::event::StopReason;
use crate::tokens::vocabulary::TokenId;

/// What is new in one frame.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Output {
    /// The sequence that the frame belongs to, if the response has said.
    pub index: Option<u32>,
    /// The new token ids.
    pub ids: Vec<TokenId>,
    /// The new text, if the server sends text.
    pub text: Option<String>,
    /// The logprob of each new id. It is empty if the server sent none.
    pub logprobs: Vec<Scored>,
    /// The alternatives for each new id. It is empty if the server sent none.
    pub top: Vec<Vec<Scored>>,
    /// Why the sequence ended, as the text form of the protocol's `FinishReason`.
    pub finish_reason: Option<String>,
    /// The stop string or token that ended the sequence.
    pub stop_reason: Option<StopReason>,
    /// The token counts, which are given with a sequence's first and last frames.
    pub usage: Option<Usage>,
    /// The JSON text of `input_token_logprobs` and of `input_top_logprobs`, which may be empty.
    /// They are given only once for each sequence.
    pub prompt_logprobs: Option<[Vec<u8>; 2]>,
    /// The HTTP status of an abort that is a failure.
    pub status_code: Option<u32>,
}

/// The token counts of one sequence.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Usage {
    /// The number of tokens in the prompt.
    pub prompt_tokens: u64,
    /// The number of tokens generated so far.
    pub completion_tokens: u64,
    /// How many of the prompt's tokens were in the cache, if the server has said.
    pub cached_tokens: Option<u64>,
}
