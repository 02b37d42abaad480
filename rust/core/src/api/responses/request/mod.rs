//! The requests of Responses.

mod echo;
mod read;
mod tools;
mod write;

use crate::api::request::{Reading, Requests, Result, SettingRow, Writing, schema};
use crate::model::conversation::{Conversation, Setting};
use crate::syntax::json::{Edits, Kind};

const CONVERSATION_KEYS: [&str; 4] = ["instructions", "input", "tools", "tool_choice"];

const SETTINGS: &[SettingRow] = &[
    (Setting::Model, "model", Kind::String),
    (Setting::Stream, "stream", Kind::Bool),
    (Setting::MaxTokens, "max_output_tokens", Kind::Number),
    (Setting::Temperature, "temperature", Kind::Number),
    (Setting::TopP, "top_p", Kind::Number),
    (Setting::ParallelToolCalls, "parallel_tool_calls", Kind::Bool),
    (Setting::ReasoningEffort, "reasoning.effort", Kind::String),
    (Setting::ReasoningSummary, "reasoning.summary", Kind::String),
    (Setting::Verbosity, "text.verbosity", Kind::String),
    (Setting::TopLogprobs, "top_logprobs", Kind::Number),
    (Setting::User, "user", Kind::String),
    (Setting::SafetyIdentifier, "safety_identifier", Kind::String),
    (Setting::ServiceTier, "service_tier", Kind::String),
    (Setting::Metadata, "metadata", Kind::Object),
    (Setting::Moderation, "moderation", Kind::Object),
    (Setting::Store, "store", Kind::Bool),
    (Setting::CacheKey, "prompt_cache_key", Kind::String),
    (Setting::CacheRetention, "prompt_cache_retention", Kind::String),
    (Setting::CacheMode, "prompt_cache_options.mode", Kind::String),
    (Setting::CacheTtl, "prompt_cache_options.ttl", Kind::String),
];

/// What `include` names to ask for logprobs, and for reasoning that can be sent back.
const LOGPROBS: &str = "message.output_text.logprobs";
const ENCRYPTED_REASONING: &str = "reasoning.encrypted_content";

/// Reads and writes the requests of Responses.
pub struct ResponsesRequests;

impl Requests for ResponsesRequests {
    fn conversation_keys(&self) -> &'static [&'static str] {
        &CONVERSATION_KEYS
    }

    fn read(&self, reading: &mut Reading<'_>) -> Result<()> {
        read::request(reading)
    }

    fn write_conversation(&self, writing: &mut Writing<'_>) -> Result<()> {
        write::conversation(writing)
    }

    fn write_settings(&self, writing: &mut Writing<'_>) -> Result<()> {
        write::settings(writing);
        Ok(())
    }

    fn open_envelopes<'a>(&self, writing: &mut Writing<'a>) -> Result<Edits<'a>> {
        Ok(writing.open_envelopes(write::reasoning))
    }

    fn schema_reader(&self) -> schema::Reader {
        schema::Reader::OpenAi
    }

    fn echo(&self, conversation: &Conversation<'_>) -> Vec<u8> {
        echo::members(conversation.source)
    }
}
