//! Reads SGLang's native `/generate` response, as a completion or as the steps of an engine.
//!
//! `frame` parses one frame, passing over its `repeats`. `sequences` finds the `sequence` that it
//! belongs to, which works out what is new in it. `read` merges that into a response, and `steps`
//! hands it to the caller. `body` writes a response back. The outputs and the error are the same
//! however the input is cut.

mod body;
mod frame;
mod read;
mod repeats;
mod sequence;
mod sequences;
mod steps;

pub use frame::{Scored, scored};
pub use read::Reader;
pub use steps::StreamReader;

use crate::Limits;
use crate::api::request::Requests;
use crate::api::{self, Labels, Protocol, ReaderOptions, Style};
use crate::model::event::{Failure, StopReason};
use crate::syntax::json;
use crate::tokens::vocabulary::TokenId;

pub(super) struct Sglang;

impl Protocol for Sglang {
    fn full_title(&self) -> &'static str {
        "SGLang's /generate API"
    }

    fn is_shown_by(&self, key: &[u8]) -> bool {
        key == b"meta_info"
    }

    fn requests(&self) -> Option<&dyn Requests> {
        None
    }

    fn reader(&self, options: ReaderOptions) -> api::Reader {
        api::Reader::Sglang(Box::new(Reader::new(options)))
    }

    fn writer(&self, _: Style, _: Limits) -> Option<api::Writer> {
        None
    }

    fn labels<'a>(&self, payload: &'a [u8], _: bool) -> Labels<'a> {
        Labels::within(json::member(payload, "meta_info"))
    }

    /// There is no writer to put it in other words.
    fn knows_overflow(&self, _: &Failure<'_>) -> bool {
        true
    }
}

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
    /// The JSON text of `weight_version`, which is given with a sequence's first and last frames.
    pub weight_version: Option<Vec<u8>>,
    /// The JSON text of `routed_experts`, which is given with a sequence's last frame.
    pub routed_experts: Option<Vec<u8>>,
    /// The JSON text of `prompt_token_ids`, given only once.
    prompt_ids: Vec<u8>,
    /// The JSON text of `input_token_ids_logprobs`, given only once.
    prompt_asked_logprobs: Vec<u8>,
    /// The JSON text of the new rows of each of the frame's `KEPT_LISTS`, if there are any.
    kept_rows: [Vec<u8>; 3],
}

impl Output {
    /// Whether the sequence was aborted because of an error.
    fn has_failed(&self) -> bool {
        self.finish_reason.as_ref().is_some_and(|reason| reason.starts_with("error"))
    }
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
