//! Chat's requests.

mod read;
mod write;

pub use read::typed_messages;
pub use write::{settings_alone, tools_alone};

use crate::api::request::{Reading, Requests, Result, SettingRow, Writing, schema};
use crate::model::conversation::{Conversation, Setting};
use crate::syntax::json::{Edits, Kind, Value};

const CONVERSATION_KEYS: [&str; 3] = ["messages", "tools", "tool_choice"];

const SETTINGS: &[SettingRow] = &[
    (Setting::Model, "model", Kind::String),
    (Setting::Stream, "stream", Kind::Bool),
    (Setting::MaxTokens, "max_completion_tokens", Kind::Number),
    (Setting::Temperature, "temperature", Kind::Number),
    (Setting::TopP, "top_p", Kind::Number),
    (Setting::TopK, "top_k", Kind::Number),
    (Setting::ParallelToolCalls, "parallel_tool_calls", Kind::Bool),
    (Setting::ReasoningEffort, "reasoning_effort", Kind::String),
    (Setting::Verbosity, "verbosity", Kind::String),
    (Setting::Logprobs, "logprobs", Kind::Bool),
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
    (Setting::CacheControl, "cache_control", Kind::Object),
];

/// Reads and writes chat's requests.
pub struct ChatRequests;

impl Requests for ChatRequests {
    fn conversation_keys(&self) -> &'static [&'static str] {
        &CONVERSATION_KEYS
    }

    fn read(&self, reading: &mut Reading<'_>) -> Result<()> {
        read::request(reading)
    }

    fn write_conversation(&self, writing: &mut Writing<'_>) -> Result<()> {
        write::messages(writing)?;
        write::tools(writing);
        Ok(())
    }

    fn write_settings(&self, writing: &mut Writing<'_>) -> Result<()> {
        write::settings(writing);
        Ok(())
    }

    fn open_envelopes<'a>(&self, writing: &mut Writing<'a>) -> Result<Edits<'a>> {
        write::open_envelopes(writing)
    }

    fn schema_reader(&self) -> schema::Reader {
        schema::Reader::OpenAi
    }
}

/// The value that became `field` of the chat form.
pub fn source_of<'a>(conversation: &Conversation<'a>, field: &str) -> Option<Value<'a>> {
    let setting = match field {
        "response_format" => return conversation.format.map(|it| it.source),
        "stop" => Setting::Stop,
        _ => SETTINGS.iter().find(|row| row.1 == field)?.0,
    };
    conversation.settings.get(setting).map(|it| it.source)
}
