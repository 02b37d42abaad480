//! Usage, to and from chat's terms.
//!
//! Chat's `prompt_tokens` counts the whole prompt. Here `input_tokens` leaves out what was read from
//! the cache or written to it, and the main counts leave out what a compaction has used.

use super::object::Object;
use crate::model::event::Sink;
use crate::model::response::Builder;
use crate::model::response::usage::{Counts, write_counts};
use crate::syntax::json::{self, pick, text, write::Json};

const CACHE_READ: &str = "cache_read_input_tokens";
const CACHE_WRITE: &str = "cache_creation_input_tokens";
const COUNT_KEYS: [&str; 4] = ["input_tokens", "output_tokens", CACHE_READ, CACHE_WRITE];

/// Past this size only the counts are reported before the end, so that time stays linear.
const LARGE_USAGE_BYTES: usize = 16 << 10;

/// The usage of a message so far.
#[derive(Clone, Debug, Default)]
pub(super) struct Usage {
    pub members: Object,
    reasoning_tokens: Option<u64>,
    compaction: Counts,
}

fn is_count(key: &[u8]) -> bool {
    COUNT_KEYS.iter().any(|it| it.as_bytes() == key)
}

/// Reads the values of [`COUNT_KEYS`].
fn read_counts(values: [&[u8]; 4]) -> Counts {
    let [input, completion, cache_read, cache_write] = values.map(Counts::count);
    let prompt = [input, cache_read, cache_write].into_iter().flatten().reduce(u64::saturating_add);
    Counts { prompt, completion, cache_read, cache_write, ..Counts::default() }
}

/// What the compactions among these `iterations` have used. An advisor's tokens are left out too,
/// but they are another model's and have its price, so they cannot join this model's counts.
pub(super) fn compaction(iterations: &[u8]) -> Counts {
    let mut sum = Counts::default();
    json::items(iterations, |iteration| {
        if text(pick(iteration, ["type"])[0]) == "compaction" {
            sum = sum.plus(read_counts(pick(iteration, COUNT_KEYS)));
        }
    });
    sum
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
        let [details, iterations] = pick(usage, ["output_tokens_details", "iterations"]);
        if !iterations.is_empty() {
            self.compaction = compaction(iterations);
        }
        let reasoning_tokens = Counts::count(pick(details, ["thinking_tokens"])[0]);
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
        let counts = read_counts(COUNT_KEYS.map(|key| self.members.get(key).unwrap_or_default()));
        let counts = Counts { reasoning: self.reasoning_tokens, ..counts };
        let mut out = Vec::with_capacity(512);
        counts.plus(self.compaction).write_chat(out.raw("{"));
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

/// The counts in this API's terms. It has no members if none is known.
pub(super) fn write(counts: Counts) -> Object {
    let (read, written) = (counts.cache_read, counts.cache_write);
    let input = counts
        .prompt
        .map(|all| [read, written].into_iter().flatten().fold(all, u64::saturating_sub));
    let mut out = b"{".to_vec();
    write_counts([("input_tokens", input), (CACHE_WRITE, written), (CACHE_READ, read)], &mut out);
    write_counts([("output_tokens", counts.completion)], &mut out);
    if let Some(count) = counts.reasoning {
        out.key("output_tokens_details").raw("{").key("thinking_tokens").integer(count).raw("}");
    }
    Object::of(out.raw("}"))
}

/// Whether a member of either API's usage is one that the other spells in its own way.
fn is_restated(key: &[u8]) -> bool {
    matches!(key, b"input_tokens" | b"output_tokens" | b"output_tokens_details")
        || Counts::CHAT_KEYS.iter().any(|it| it.as_bytes() == key)
}
