//! What a generator is told when it is made.

use std::sync::Arc;

use crate::Limits;
use crate::decode::{OutputOptions, StopConditions};
use crate::markup::Parsers;
use crate::model::event::{Api, ReasoningKey};
use crate::tokens::vocabulary::{TokenId, Vocabulary};

/// Everything that a [`Generator`](super::Generator) needs to know of a request and its model.
#[derive(Debug)]
pub struct Settings {
    /// The API to answer in.
    pub api: Api,
    /// The name of the model.
    pub model: String,
    /// The response's id. The default is a random one.
    pub id: Option<String>,
    /// When the response was made, in seconds since 1970. The default is now.
    pub created: Option<i64>,
    /// OpenAI's name for the configuration of the server.
    pub system_fingerprint: Option<String>,
    /// The vocabulary, without which only an engine's own text can be decoded.
    pub vocabulary: Option<Arc<Vocabulary>>,
    /// The model's end-of-sequence tokens.
    pub eos: Vec<TokenId>,
    /// The prompts, of which there is at least one. Choices `p * n..(p + 1) * n` answer prompt `p`.
    pub prompts: Vec<Vec<TokenId>>,
    /// The count to report in place of the length of the prompts.
    pub prompt_tokens: Option<u64>,
    /// How many choices each prompt gets.
    pub n: usize,
    /// When a choice must end.
    pub stop: StopConditions,
    /// What is sent besides the text.
    pub output: OutputOptions,
    /// The parsers for reasoning and calls. Completions do not use them.
    pub parsers: Option<Parsers>,
    /// Whether frames are returned. If not, they are collected into a response.
    pub stream: bool,
    /// After its first frame, a choice sends one for every so many tokens.
    pub stream_interval: u32,
    /// Whether the stream ends with the usage.
    pub include_usage: bool,
    /// Whether every frame has the usage so far.
    pub continuous_usage: bool,
    /// Whether that usage counts only the frame's own choice and its prompt, as vLLM's does.
    pub usage_per_choice: bool,
    /// The key under which chat's reasoning goes out.
    pub reasoning_key: ReasoningKey,
    /// The limits on the options and on a collected response.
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
            eos: Vec::new(),
            prompts: vec![Vec::new()],
            prompt_tokens: None,
            n: 1,
            stop: StopConditions::default(),
            output: OutputOptions::default(),
            parsers: None,
            stream: true,
            stream_interval: 1,
            include_usage: false,
            continuous_usage: false,
            usage_per_choice: false,
            reasoning_key: ReasoningKey::ReasoningContent,
            limits: Limits::DEFAULT,
        }
    }
}
