//! The usage object: our counts, with what the engine has added.

use crate::Error;
use crate::aggregate::Fields;
use crate::syntax::json::write::Json;
use crate::syntax::json::{self, Reader};

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Counts {
    pub prompt: u64,
    pub completion: u64,
    pub total: u64,
    pub reasoning: Option<u64>,
}

/// The counts in a usage object from the caller or the engine.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Given {
    pub prompt: Option<u64>,
    pub completion: Option<u64>,
    pub total: Option<u64>,
    pub reasoning: Option<u64>,
}

/// What the engine has said of one choice.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Reported {
    /// Our count at that time. The engine's counts are out of date once it has moved.
    pub at: u64,
    pub completion: Option<u64>,
    /// The choice's part of the total. Some providers count reasoning only there.
    pub beyond_prompt: Option<u64>,
    pub reasoning: Option<u64>,
}

const COUNT_KEYS: [&str; 3] = ["prompt_tokens", "completion_tokens", "total_tokens"];

impl Given {
    pub fn read(usage: &[u8]) -> Result<Self, Error> {
        let [prompt, completion, total] = COUNT_KEYS.map(|key| match json::member(usage, key) {
            None | Some(b"null") => Ok(None),
            Some(value) => Reader::trusted(value)
                .integer()
                .map(Some)
                .map_err(|_| Error::Argument(format!("usage[{key:?}] must be a non-negative int"))),
        });
        let reasoning = json::member(usage, "completion_tokens_details")
            .and_then(|details| json::member(details, "reasoning_tokens"))
            .and_then(|value| Reader::trusted(value).integer().ok());
        Ok(Self { prompt: prompt?, completion: completion?, total: total?, reasoning })
    }
}

/// Keeps the members of `usage` other than the three counts.
pub(super) fn merge_additions(additions: &mut Fields, usage: &[u8]) {
    additions.merge_deeply(usage, |key| !COUNT_KEYS.iter().any(|count| count.as_bytes() == key));
}

impl Counts {
    pub fn write(self, out: &mut Vec<u8>, additions: &Fields) {
        out.raw("{");
        for (key, count) in COUNT_KEYS.into_iter().zip([self.prompt, self.completion, self.total]) {
            out.key(key).integer(count);
        }
        if let Some(reasoning) = self.reasoning {
            let mut ours = Vec::new();
            ours.raw("{\"completion_tokens_details\":{\"reasoning_tokens\":")
                .integer(reasoning)
                .raw("}}");
            let (mut theirs, mut merged) = (Vec::new(), Fields::default());
            additions.write_members(theirs.raw("{"));
            theirs.raw("}");
            for object in [theirs, ours] {
                merged.merge_deeply(&object, |_| true);
            }
            merged.write_members(out);
        } else {
            additions.write_members(out);
        }
        out.raw("}");
    }
}
