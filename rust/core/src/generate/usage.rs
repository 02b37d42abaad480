//! The usage object: our counts, with what the engine has added.

use crate::Error;
use crate::aggregate::Fields;
use crate::json::write::Json;
use crate::json::{self, Reader};

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Counts {
    pub prompt: u64,
    pub completion: u64,
    pub reasoning: Option<u64>,
}

/// Counts that the caller gave in place of ours.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Overrides {
    pub prompt: Option<u64>,
    pub completion: Option<u64>,
}

const COUNT_KEYS: [&str; 3] = ["prompt_tokens", "completion_tokens", "total_tokens"];

impl Overrides {
    pub fn read(usage: &[u8]) -> Result<Self, Error> {
        let count = |key| match json::member(usage, key) {
            None | Some(b"null") => Ok(None),
            Some(value) => Reader::trusted(value)
                .integer()
                .map(Some)
                .map_err(|_| Error::Argument(format!("usage[{key:?}] must be a non-negative int"))),
        };
        Ok(Self { prompt: count(COUNT_KEYS[0])?, completion: count(COUNT_KEYS[1])? })
    }
}

/// Keeps the members of `usage` other than the three counts.
pub(super) fn merge_additions(additions: &mut Fields, usage: &[u8]) {
    additions.merge_deeply(usage, |key| !COUNT_KEYS.iter().any(|count| count.as_bytes() == key));
}

impl Counts {
    pub fn write(self, out: &mut Vec<u8>, additions: &Fields) {
        let total = self.prompt.saturating_add(self.completion);
        out.raw("{");
        for (key, count) in COUNT_KEYS.into_iter().zip([self.prompt, self.completion, total]) {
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
            // The later wins: our count, unless we have seen no reasoning.
            for object in if reasoning == 0 { [ours, theirs] } else { [theirs, ours] } {
                merged.merge_deeply(&object, |_| true);
            }
            merged.write_members(out);
        } else {
            additions.write_members(out);
        }
        out.raw("}");
    }
}
