//! Usage in this API's terms and in chat's. They count alike, under other names.

use crate::model::response::usage::{Counts, write_counts};
use crate::syntax::json::{self, pick, write::Json};

const KEYS: [&str; 5] = Counts::RESPONSES_KEYS;

/// This API's usage in chat's terms, with all its other members.
pub fn to_chat(usage: &[u8]) -> Vec<u8> {
    let mut members = pick(usage, KEYS);
    // Some imitations use chat's names.
    for (value, fallback) in members.iter_mut().zip(pick(usage, Counts::CHAT_KEYS)) {
        *value = if value.is_empty() { fallback } else { value };
    }
    write(&Counts::read(usage, members), Counts::CHAT_KEYS, usage, members)
}

/// Chat's usage in this API's terms, or `null` if there is none. Clients require every count.
pub fn from_chat(usage: &[u8]) -> Vec<u8> {
    if !usage.starts_with(b"{") {
        return b"null".to_vec();
    }
    let members = Counts::chat_members(usage);
    let mut counts = Counts::read(usage, members).with_required_counts();
    for part in [&mut counts.cache_read, &mut counts.cache_write, &mut counts.reasoning] {
        part.get_or_insert(0);
    }
    write(&counts, KEYS, usage, members)
}

/// Writes `counts` under `keys`, with whatever else `source` and its `members` hold.
fn write(counts: &Counts, keys: [&str; 5], source: &[u8], members: [&[u8]; 5]) -> Vec<u8> {
    let mut out = Vec::with_capacity(source.len() + 96);
    write_counts(keys.into_iter().zip(counts.main_counts()), out.raw("{"));
    for (position, parts) in [(3, &counts.prompt_parts()[..]), (4, &counts.completion_parts())] {
        let known = || parts.iter().copied().filter(|(_, count)| count.is_some());
        if members[position].starts_with(b"{") || known().next().is_some() {
            write_counts(known(), out.key(keys[position]).raw("{"));
            let is_written = |key: &[u8]| known().any(|(name, _)| name.as_bytes() == key);
            copy_others(members[position], is_written, &mut out);
        }
    }
    let is_written =
        |key: &[u8]| KEYS.iter().chain(&Counts::CHAT_KEYS).any(|it| it.as_bytes() == key);
    copy_others(source, is_written, &mut out);
    out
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
