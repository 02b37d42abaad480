//! Usage, to and from chat's terms.
//!
//! Chat's `prompt_tokens` counts the whole prompt. Here `input_tokens` leaves out what was read from
//! the cache or written to it.

use super::object::Object;
use crate::event::Sink;
use crate::response::Builder;
use crate::syntax::json::{self, Reader, pick, write::Json};

const CACHE_READ: &str = "cache_read_input_tokens";
const CACHE_WRITE: &str = "cache_creation_input_tokens";

/// Past this size only the counts are reported before the end, so that time stays linear.
const LARGE_USAGE_BYTES: usize = 16 << 10;

/// The usage of a message so far.
#[derive(Clone, Debug, Default)]
pub(super) struct Usage {
    pub members: Object,
    reasoning_tokens: Option<u64>,
}

fn count(value: &[u8]) -> Option<u64> {
    let integer = Reader::trusted(value).integer().ok();
    integer.or_else(|| Some(Reader::trusted(value).float().ok()? as u64))
}

fn is_count(key: &[u8]) -> bool {
    ["input_tokens", "output_tokens", CACHE_READ, CACHE_WRITE].iter().any(|it| it.as_bytes() == key)
}

impl Usage {
    /// Merges a usage object and reports the result. Counts are totals, so a later one replaces an
    /// earlier one even if it is smaller.
    pub fn merge(&mut self, usage: &[u8], builder: &mut Builder<'_, impl Sink>) {
        if !usage.starts_with(b"{") {
            return;
        }
        let before = self.members.size();
        let has_room = !builder.response.is_full || before <= LARGE_USAGE_BYTES;
        match before {
            0 => self.members = Object::of(usage),
            _ => self.members.update(usage, |key| has_room || is_count(key)),
        }
        builder.retain(self.members.size().saturating_sub(before));
        let details = json::member(usage, "output_tokens_details").unwrap_or_default();
        let reasoning_tokens = json::member(details, "thinking_tokens").and_then(count);
        self.reasoning_tokens = reasoning_tokens.or(self.reasoning_tokens);
        builder.usage(&self.to_chat(!self.is_large()));
    }

    /// Reports what `merge` has left out.
    pub fn finish(&self, builder: &mut Builder<'_, impl Sink>) {
        if self.is_large() {
            builder.usage(&self.to_chat(true));
        }
    }

    fn is_large(&self) -> bool {
        self.members.size() > LARGE_USAGE_BYTES
    }

    fn to_chat(&self, has_other_members: bool) -> Vec<u8> {
        let [input, output, read, written] =
            ["input_tokens", "output_tokens", CACHE_READ, CACHE_WRITE]
                .map(|key| self.members.get(key).and_then(count));
        let prompt = [input, read, written].into_iter().flatten().fold(0, u64::saturating_add);
        let completion = output.unwrap_or(0);
        let mut out = Vec::with_capacity(512);
        out.raw("{").key("prompt_tokens").integer(prompt);
        out.key("completion_tokens").integer(completion);
        out.key("total_tokens").integer(prompt.saturating_add(completion));
        let cache = [("cached_tokens", read), ("cache_write_tokens", written)];
        write_details(&mut out, "prompt_tokens_details", &cache);
        let reasoning = [("reasoning_tokens", self.reasoning_tokens)];
        write_details(&mut out, "completion_tokens_details", &reasoning);
        if has_other_members {
            for (key, value) in self.members.iter() {
                if value != b"null" && !is_restated(key) {
                    out.key(key).one_line(value);
                }
            }
        }
        out.raw("}");
        out
    }
}

/// Chat's usage in this API's terms. It has no members if there is no usage.
pub(super) fn from_chat(chat: &[u8]) -> Object {
    let [prompt, completion, prompt_details, completion_details] = pick(
        chat,
        [
            "prompt_tokens",
            "completion_tokens",
            "prompt_tokens_details",
            "completion_tokens_details",
        ],
    );
    // Servers have several names for the parts, and put them in the details or beside them.
    let part = |details, keys: &[&str]| {
        let within = |object| keys.iter().find_map(|key| count(json::member(object, key)?));
        within(details).or_else(|| within(chat))
    };
    let read = part(prompt_details, &["cached_tokens", CACHE_READ, "prompt_cache_hit_tokens"]);
    let written =
        part(prompt_details, &["cache_write_tokens", "cache_creation_tokens", CACHE_WRITE]);
    let input = count(prompt)
        .map(|all| [read, written].into_iter().flatten().fold(all, u64::saturating_sub));
    let mut out = b"{".to_vec();
    write_counts(&mut out, &[("input_tokens", input), (CACHE_WRITE, written), (CACHE_READ, read)]);
    write_counts(&mut out, &[("output_tokens", count(completion))]);
    let thinking = [("thinking_tokens", part(completion_details, &["reasoning_tokens"]))];
    write_details(&mut out, "output_tokens_details", &thinking);
    Object::of(out.raw("}"))
}

/// Whether a member of either API's usage is one that the other spells in its own way.
fn is_restated(key: &[u8]) -> bool {
    matches!(
        key,
        b"input_tokens"
            | b"output_tokens"
            | b"output_tokens_details"
            | b"prompt_tokens"
            | b"completion_tokens"
            | b"total_tokens"
            | b"prompt_tokens_details"
            | b"completion_tokens_details"
    )
}

fn write_details(out: &mut Vec<u8>, key: &str, counts: &[(&str, Option<u64>)]) {
    if counts.iter().any(|(_, count)| count.is_some()) {
        write_counts(out.key(key).raw("{"), counts);
        out.raw("}");
    }
}

fn write_counts(out: &mut Vec<u8>, counts: &[(&str, Option<u64>)]) {
    for &(key, count) in counts {
        if let Some(count) = count {
            out.key(key).integer(count);
        }
    }
}
