//! Usage in this API's terms and in chat's. They count alike, under other names.

use super::object::integer;
use crate::syntax::json::{self, pick, write::Json};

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
    copy_others(usage, is_total_or_details, &mut out);
    out
}

/// Chat's usage in this API's terms, or `null` if there is none. Clients require both details.
pub fn from_chat(usage: &[u8]) -> Vec<u8> {
    if !usage.starts_with(b"{") {
        return b"null".to_vec();
    }
    let (ours, chats) = (NAMES.map(|names| names.0), NAMES.map(|names| names.1));
    let (values, mut out) = (pick(usage, chats), Vec::with_capacity(usage.len() + 96));
    open_with_totals(ours, values, &mut out);
    let details = [
        (
            3,
            &[
                ("cached_tokens", "prompt_cache_hit_tokens"),
                ("cache_write_tokens", "cache_creation_input_tokens"),
            ][..],
        ),
        (4, &[("reasoning_tokens", "reasoning_tokens")]),
    ];
    for (position, required) in details {
        out.key(ours[position]).raw("{");
        // Some servers have these counts at the top, under the second name.
        for &(key, other_key) in required {
            let count = |object, key| integer(pick(object, [key])[0]);
            out.key(key)
                .integer(count(values[position], key).or(count(usage, other_key)).unwrap_or(0));
        }
        let is_written = |key: &[u8]| required.iter().any(|(name, _)| name.as_bytes() == key);
        copy_others(values[position], is_written, &mut out);
    }
    copy_others(usage, is_total_or_details, &mut out);
    out
}

fn is_total_or_details(key: &[u8]) -> bool {
    NAMES.iter().any(|(ours, chats)| ours.as_bytes() == key || chats.as_bytes() == key)
}

/// Copies the members of `object` that have not been written, and closes the object in `out`.
fn copy_others(object: &[u8], is_written: impl Fn(&[u8]) -> bool, out: &mut Vec<u8>) {
    json::members(object, |key, value| {
        if !is_written(&key.bytes()) {
            out.key(key.bytes()).one_line(value);
        }
    });
    out.push(b'}');
}
