//! Usage in this API's terms and in chat's. They count alike, under other names.

use super::object::{integer, pick};
use crate::syntax::json::{self, write::Json};

/// Each member's name here and in chat.
const NAMES: [(&str, &str); 5] = [
    ("input_tokens", "prompt_tokens"),
    ("output_tokens", "completion_tokens"),
    ("total_tokens", "total_tokens"),
    ("input_tokens_details", "prompt_tokens_details"),
    ("output_tokens_details", "completion_tokens_details"),
];

/// Opens an object with the three totals. One that is missing is 0, or the sum of the others.
fn open_with_totals(keys: [&str; 5], values: [&[u8]; 5], out: &mut Vec<u8>) {
    let [input, output, total, ..] = values.map(integer);
    let (input, output) = (input.unwrap_or(0), output.unwrap_or(0));
    out.raw("{").key(keys[0]).integer(input).key(keys[1]).integer(output);
    out.key(keys[2]).integer(total.unwrap_or(input.saturating_add(output)));
}

/// This API's usage in chat's terms, with all its other members.
pub fn to_chat(usage: &[u8]) -> Vec<u8> {
    let (ours, chats) = (NAMES.map(|names| names.0), NAMES.map(|names| names.1));
    let (mut values, mut out) = (pick(usage, ours), Vec::with_capacity(usage.len() + 32));
    // Some imitations use chat's names.
    for (value, fallback) in values.iter_mut().zip(pick(usage, chats)) {
        *value = if value.is_empty() { fallback } else { value };
    }
    open_with_totals(chats, values, &mut out);
    for (key, details) in chats.into_iter().zip(values).filter(|(_, it)| it.starts_with(b"{")) {
        out.key(key).raw(details);
    }
    json::members(usage, |key, value| {
        let key = key.bytes();
        if !ours.iter().chain(&chats).any(|name| name.as_bytes() == &*key) {
            out.key(key).raw(value);
        }
    });
    out.push(b'}');
    out
}
