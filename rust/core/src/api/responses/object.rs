//! Reads and replaces the members of checked JSON objects.

use std::borrow::Cow;

use crate::syntax::json::{self, Reader, text};

/// The members of a response that have a place of their own in chat, or only repeat the request.
#[rustfmt::skip]
const STANDARD_MEMBERS: &[&[u8]] = &[
    b"id", b"object", b"model", b"created_at",
    b"status", b"error", b"incomplete_details", b"output",
    b"output_text", b"usage", b"background", b"conversation",
    b"frequency_penalty", b"instructions", b"max_output_tokens", b"max_tool_calls",
    b"metadata", b"parallel_tool_calls", b"presence_penalty", b"previous_response_id",
    b"prompt", b"prompt_cache_key", b"prompt_cache_options", b"prompt_cache_retention",
    b"reasoning", b"safety_identifier", b"store", b"temperature",
    b"text", b"tool_choice", b"tools", b"top_logprobs",
    b"top_p", b"truncation", b"user",
];

/// Whether a member of a response is one of those, and so is no extra field in either direction.
pub fn is_standard_member(key: &[u8]) -> bool {
    STANDARD_MEMBERS.contains(&key)
}

/// The last string that was decoded. A stream repeats its whole text, which is then decoded once.
#[derive(Clone, Debug, Default)]
pub struct LastText {
    value: Vec<u8>,
    text: String,
}

impl LastText {
    /// The text of a string, which is remembered.
    pub fn decode(&mut self, value: &[u8]) -> &str {
        if self.value != value {
            (self.value, self.text) = (value.to_vec(), text(value).into_owned());
        }
        &self.text
    }

    /// The text of a string, which is not.
    pub fn text<'a>(&'a self, value: &'a [u8]) -> Cow<'a, str> {
        if self.value == value { Cow::Borrowed(&self.text) } else { text(value) }
    }
}

/// The value of an integer.
pub fn integer(value: &[u8]) -> Option<i64> {
    Reader::trusted(value).integer().ok()
}

/// The items of an array.
pub fn list(value: &[u8]) -> Vec<&[u8]> {
    let mut items = Vec::new();
    json::items(value, |item| items.push(item));
    items
}
