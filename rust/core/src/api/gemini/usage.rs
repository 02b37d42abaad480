//! Puts `usageMetadata` in chat's terms.
//!
//! Each one has all the counts so far and leaves out those that are zero, so it replaces the last.

use super::chunk::members;
use crate::model::event::Sink;
use crate::model::response::{Builder, usage};
use crate::syntax::json::{Reader, Result, write::Json};

/// The counts, in the order of [`Counts`].
const COUNT_KEYS: [&[u8]; 6] = [
    b"promptTokenCount",
    b"toolUsePromptTokenCount",
    b"cachedContentTokenCount",
    b"candidatesTokenCount",
    b"thoughtsTokenCount",
    b"totalTokenCount",
];

/// The value of each of [`COUNT_KEYS`].
pub type Counts = [u64; COUNT_KEYS.len()];

/// The `usageMetadata` of one chunk.
#[derive(Debug, Default)]
pub struct UsageChunk<'a> {
    pub counts: Counts,
    /// The text of each count that was given.
    pub spans: [Option<&'a [u8]>; COUNT_KEYS.len()],
    /// The other members as JSON, each after a comma.
    others: Vec<u8>,
}

impl<'a> UsageChunk<'a> {
    /// Reads the object. One without counts, as Vertex sends until its last chunk, is no usage.
    pub fn read(reader: &mut Reader<'a>) -> Result<Option<Self>> {
        let mut usage = Self::default();
        members(reader, |reader, key| {
            let key = key.bytes();
            match COUNT_KEYS.iter().position(|known| **known == *key) {
                Some(slot) => {
                    let read = |it: &mut Reader<'a>| it.integer().map(|n| usage.counts[slot] = n);
                    usage.spans[slot] = Some(reader.spanned(read)?);
                }
                None => _ = usage.others.raw(",").string(key).raw(":").one_line(reader.skip()?),
            }
            Ok(())
        })?;
        Ok(usage.spans.iter().any(Option::is_some).then_some(usage))
    }
}

/// The latest usage.
#[derive(Clone, Debug, Default)]
pub struct Usage {
    pub counts: Counts,
    others: Vec<u8>,
    /// The object that the response has, or nothing before the first usage.
    json: Vec<u8>,
}

impl Usage {
    pub fn merge(&mut self, chunk: &UsageChunk<'_>, builder: &mut Builder<'_, impl Sink>) {
        if self.json.is_empty() || self.counts != chunk.counts || self.others != chunk.others {
            self.others.clone_from(&chunk.others);
            self.report(chunk.counts, builder);
        }
    }

    /// Reports the usage with these counts in place of the last.
    pub fn report(&mut self, counts: Counts, builder: &mut Builder<'_, impl Sink>) {
        self.counts = counts;
        // Each count fits in 63 bits, so the sum of two cannot overflow.
        let [prompt, tool_use, cached, candidates, thoughts, total] = counts;
        // Some models count their thoughts among the candidates' tokens, which the total shows.
        let is_within =
            thoughts <= candidates && total.checked_sub(candidates) == Some(prompt + tool_use);
        let usage = usage::Counts {
            // No prompt is empty, so this count is missing, as it is for some videos.
            prompt: (prompt > 0).then_some(prompt + tool_use),
            completion: Some(if is_within { candidates } else { candidates + thoughts }),
            total: (total > 0).then_some(total),
            cache_read: Some(cached),
            cache_write: None,
            reasoning: Some(thoughts),
        };
        let json = &mut self.json;
        json.clear();
        usage.filled_from_total().write_chat(json.raw("{"));
        if tool_use != 0 {
            json.raw(",\"toolUsePromptTokenCount\":").integer(tool_use);
        }
        builder.usage(json.raw(&self.others).raw("}"));
    }
}
