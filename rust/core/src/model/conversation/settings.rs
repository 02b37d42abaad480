//! The settings that several APIs have, under one name each.

use crate::syntax::json::Value;

/// Names a setting. Each API has a table of its own names for these.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "they are named after the fields that they stand for")]
pub enum Setting {
    Model,
    Stream,
    MaxTokens,
    Temperature,
    TopP,
    TopK,
    Stop,
    ParallelToolCalls,
    ReasoningEffort,
    ReasoningSummary,
    Verbosity,
    Logprobs,
    TopLogprobs,
    User,
    SafetyIdentifier,
    ServiceTier,
    Metadata,
    Moderation,
    Store,
    CacheKey,
    CacheRetention,
    CacheMode,
    CacheTtl,
    CacheControl,
}

/// The value of a setting.
#[derive(Clone, Copy, Debug)]
pub struct Given<'a> {
    /// The value in OpenAI's terms.
    pub json: &'a [u8],
    /// What the client wrote.
    pub source: Value<'a>,
}

/// The settings that a request has.
#[derive(Clone, Debug, Default)]
pub struct Settings<'a>(Vec<(Setting, Given<'a>)>);

impl<'a> Settings<'a> {
    /// The value of one setting.
    pub fn get(&self, setting: Setting) -> Option<Given<'a>> {
        self.iter().find(|(it, _)| *it == setting).map(|(_, given)| given)
    }

    /// Sets a setting, and returns the value that it had.
    pub fn set(
        &mut self,
        setting: Setting,
        json: &'a [u8],
        source: Value<'a>,
    ) -> Option<Given<'a>> {
        let earlier = self.take(setting);
        self.0.push((setting, Given { json, source }));
        earlier
    }

    /// Removes a setting, and returns its value.
    pub fn take(&mut self, setting: Setting) -> Option<Given<'a>> {
        self.0.iter().position(|(it, _)| *it == setting).map(|at| self.0.remove(at).1)
    }

    /// Removes the settings whose value `keep` does not want.
    pub fn retain(&mut self, keep: impl Fn(Given<'a>) -> bool) {
        self.0.retain(|(_, given)| keep(*given));
    }

    /// Each setting with its value.
    pub fn iter(&self) -> impl Iterator<Item = (Setting, Given<'a>)> {
        self.0.iter().copied()
    }
}

/// A demand that the answer be JSON.
#[derive(Clone, Copy, Debug)]
pub struct Format<'a> {
    /// The schema. With none, any object will do.
    pub schema: Option<Value<'a>>,
    /// The schema's name.
    pub name: Option<Value<'a>>,
    /// What the schema is for.
    pub description: Option<Value<'a>>,
    /// Whether the server must enforce the schema, if the client has said.
    pub is_strict: Option<bool>,
    /// The value that this came from.
    pub source: Value<'a>,
}

impl Format<'_> {
    /// OpenAI requires a name for a schema, which has none in Messages.
    pub const DEFAULT_NAME: &'static str = "response";
}
