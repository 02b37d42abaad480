//! The requests of Messages.

mod read;
mod write;

use crate::api::request::{Reading, Requests, Result, SettingRow, Writing, schema};
use crate::model::conversation::Setting;
use crate::syntax::json::{Edits, Kind};

const CONVERSATION_KEYS: [&str; 4] = ["system", "messages", "tools", "tool_choice"];

const SETTINGS: &[SettingRow] = &[
    (Setting::Model, "model", Kind::String),
    (Setting::MaxTokens, "max_tokens", Kind::Number),
    (Setting::Stream, "stream", Kind::Bool),
    (Setting::Temperature, "temperature", Kind::Number),
    (Setting::TopP, "top_p", Kind::Number),
    (Setting::TopK, "top_k", Kind::Number),
    (Setting::Stop, "stop_sequences", Kind::Array),
    (Setting::ReasoningEffort, "output_config.effort", Kind::String),
    (Setting::User, "metadata.user_id", Kind::String),
    (Setting::CacheControl, "cache_control", Kind::Object),
];

/// Each service tier, and OpenAI's word for it.
const TIERS: [(&[u8], &[u8]); 2] =
    [(b"\"auto\"", b"\"auto\""), (b"\"standard_only\"", b"\"default\"")];

/// Reads and writes the requests of Messages.
pub struct MessagesRequests;

impl Requests for MessagesRequests {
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
        let mut edits = writing.open_envelopes(write::reasoning);
        // Anthropic refuses a message of which nothing is left.
        let mut contents: Vec<_> = edits.keys().filter_map(|it| it.parent()).collect();
        contents.dedup();
        contents.retain(|it| it.children().all(|it| edits.get(&it).is_some_and(Vec::is_empty)));
        edits.extend(contents.iter().filter_map(|it| Some((it.parent()?, Vec::new()))));
        Ok(edits)
    }

    fn schema_reader(&self) -> schema::Reader {
        schema::Reader::Anthropic
    }
}
