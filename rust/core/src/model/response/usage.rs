//! The token counts of a response. Each API's usage is read into these and written from them.

use crate::syntax::json::{self, Reader, pick, write::Json};

/// The names that servers give each part, in its details or beside them. The first is chat's.
const CACHE_READ_KEYS: [&str; 7] = [
    "cached_tokens",
    "cache_read_input_tokens",
    "prompt_cache_hit_tokens",
    "cache_read_tokens",
    "cached_prompt_tokens",
    "num_cached_tokens",
    "cachedContentTokenCount",
];
const CACHE_WRITE_KEYS: [&str; 4] = [
    "cache_write_tokens",
    "cache_creation_tokens",
    "cache_creation_input_tokens",
    "cache_write_input_tokens",
];
const REASONING_KEYS: [&str; 2] = ["reasoning_tokens", "thinking_tokens"];

/// Counts in chat's terms. `None` is a count that the server has not given, which is not 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// The whole prompt, cached or not.
    pub prompt: Option<u64>,
    /// All that was generated, reasoning included.
    pub completion: Option<u64>,
    /// The server's own total, which need not be the sum of the two.
    pub total: Option<u64>,
    /// The part of the prompt that was read from the cache.
    pub cache_read: Option<u64>,
    /// The part of the prompt that was written to the cache.
    pub cache_write: Option<u64>,
    /// The part of the completion that was reasoning.
    pub reasoning: Option<u64>,
}

impl Counts {
    /// The members of chat's usage that hold the counts.
    pub const CHAT_KEYS: [&str; 5] = [
        "prompt_tokens",
        "completion_tokens",
        "total_tokens",
        "prompt_tokens_details",
        "completion_tokens_details",
    ];

    /// The names of Responses for the same members, which some chat servers use too.
    pub const RESPONSES_KEYS: [&str; 5] = [
        "input_tokens",
        "output_tokens",
        "total_tokens",
        "input_tokens_details",
        "output_tokens_details",
    ];

    /// The value of a count, which some servers write as a float.
    pub fn count(value: &[u8]) -> Option<u64> {
        let integer = Reader::trusted(value).integer().ok();
        integer.or_else(|| Some(Reader::trusted(value).float().ok()? as u64))
    }

    /// Reads chat's usage object.
    pub fn of_chat(usage: &[u8]) -> Self {
        Self::read(usage, Self::chat_members(usage))
    }

    /// The values that stand for [`Self::CHAT_KEYS`] in chat's usage object.
    pub fn chat_members(usage: &[u8]) -> [&[u8]; 5] {
        let mut members = pick(usage, Self::CHAT_KEYS);
        if members[0].is_empty() && members[1].is_empty() {
            members = pick(usage, Self::RESPONSES_KEYS);
        } else if members[3].is_empty() {
            // This is Mistral's spelling.
            [members[3]] = pick(usage, ["prompt_token_details"]);
        }
        members
    }

    /// Chat's usage object with the main counts that a bill needs, if it has others.
    pub fn corrected_chat(usage: &[u8]) -> Option<Vec<u8>> {
        let keys = [Self::CHAT_KEYS[0], Self::CHAT_KEYS[1]];
        let counts = Self::of_chat(usage);
        let main = [counts.prompt, counts.completion];
        if pick(usage, keys).map(Self::count) == main {
            return None;
        }
        let mut out = b"{".to_vec();
        write_counts(keys.into_iter().zip(main), &mut out);
        json::members(usage, |key, value| {
            if !keys.iter().any(|it| key.is(it)) {
                out.key(key.bytes()).raw(value);
            }
        });
        out.raw("}");
        Some(out)
    }

    /// Reads an object that is laid out as chat's is. `members` stand for [`Self::CHAT_KEYS`].
    pub fn read(usage: &[u8], members: [&[u8]; 5]) -> Self {
        let [prompt, completion, total, prompt_details, completion_details] = members;
        let given = Self {
            prompt: Self::count(prompt),
            completion: Self::count(completion),
            total: Self::count(total),
            cache_read: part([prompt_details, usage], CACHE_READ_KEYS),
            cache_write: part([prompt_details, usage], CACHE_WRITE_KEYS),
            reasoning: part([completion_details, usage], REASONING_KEYS),
        };
        given.filled_from_total().with_parts_included()
    }

    /// Works out a main count that is missing, or 0, from what the total leaves for it.
    pub fn filled_from_total(mut self) -> Self {
        let rest = |other: Option<u64>| self.total?.checked_sub(other?);
        if self.prompt.unwrap_or(0) == 0 {
            self.prompt = rest(self.completion).filter(|&count| count > 0).or(self.prompt);
        }
        if self.completion.unwrap_or(0) == 0 {
            self.completion = rest(self.prompt).or(self.completion);
        }
        self
    }

    /// Adds to the main counts the parts that the total shows to have been counted apart.
    fn with_parts_included(mut self) -> Self {
        let (Some(prompt), Some(completion)) = (self.prompt, self.completion) else { return self };
        let [read, written, reasoning] =
            [self.cache_read, self.cache_write, self.reasoning].map(|it| it.unwrap_or(0));
        let cache = read.saturating_add(written);
        let surplus = self.total.map(|it| it.saturating_sub(prompt.saturating_add(completion)));
        let (to_prompt, to_completion) = match surplus {
            // A part cannot be larger than its whole.
            None if reasoning > completion => (0, reasoning),
            None | Some(0) => (0, 0),
            Some(surplus) if surplus == reasoning => (0, surplus),
            Some(surplus) if [cache, read, written].contains(&surplus) => (surplus, 0),
            Some(surplus) if surplus == cache.saturating_add(reasoning) => (cache, reasoning),
            // Gemini's chat endpoint shows its thinking only in the total.
            Some(surplus) if self.reasoning.is_none() => (0, *self.reasoning.insert(surplus)),
            Some(surplus) if reasoning > completion => (0, surplus.min(reasoning)),
            Some(_) => (0, 0),
        };
        self.prompt = Some(prompt.saturating_add(to_prompt));
        self.completion = Some(completion.saturating_add(to_completion));
        self
    }

    /// The counts of two runs of a model together.
    pub fn plus(self, other: Self) -> Self {
        self.combine(other, u64::saturating_add)
    }

    /// Undoes [`plus`](Self::plus).
    pub fn minus(self, other: Self) -> Self {
        self.combine(other, u64::saturating_sub)
    }

    fn combine(self, other: Self, combine: fn(u64, u64) -> u64) -> Self {
        let both = |ours: Option<u64>, theirs: Option<u64>| {
            theirs.map(|theirs| combine(ours.unwrap_or(0), theirs)).or(ours)
        };
        Self {
            prompt: both(self.prompt, other.prompt),
            completion: both(self.completion, other.completion),
            total: None,
            cache_read: both(self.cache_read, other.cache_read),
            cache_write: both(self.cache_write, other.cache_write),
            reasoning: both(self.reasoning, other.reasoning),
        }
    }

    /// For a client whose API requires the main counts, and so cannot be told that one is unknown.
    pub fn with_required_counts(self) -> Self {
        Self { prompt: self.prompt.or(Some(0)), completion: self.completion.or(Some(0)), ..self }
    }

    /// The prompt's count, the completion's and the total, which is their sum if none was given.
    pub fn main_counts(&self) -> [Option<u64>; 3] {
        let sum = || Some(self.prompt?.saturating_add(self.completion?));
        [self.prompt, self.completion, self.total.or_else(sum)]
    }

    /// The members of the prompt's details in chat and Responses.
    pub fn prompt_parts(&self) -> [(&'static str, Option<u64>); 2] {
        [(CACHE_READ_KEYS[0], self.cache_read), (CACHE_WRITE_KEYS[0], self.cache_write)]
    }

    /// The same for the completion's details.
    pub fn completion_parts(&self) -> [(&'static str, Option<u64>); 1] {
        [(REASONING_KEYS[0], self.reasoning)]
    }

    /// Writes the members of chat's usage into an open object.
    #[inline(always)]
    pub fn write_chat(&self, out: &mut Vec<u8>) {
        // Gemini has usage in every chunk, so each key is one constant, with its quotes and colon.
        #[inline(always)]
        fn write(key: &str, count: Option<u64>, out: &mut Vec<u8>) {
            if let Some(count) = count {
                out.comma().raw(key).integer(count);
            }
        }
        let [prompt, completion, total] = self.main_counts();
        write(r#""prompt_tokens":"#, prompt, out);
        write(r#""completion_tokens":"#, completion, out);
        write(r#""total_tokens":"#, total, out);
        if self.cache_read.or(self.cache_write).is_some() {
            out.comma().raw(r#""prompt_tokens_details":{"#);
            write(r#""cached_tokens":"#, self.cache_read, out);
            write(r#""cache_write_tokens":"#, self.cache_write, out);
            out.raw("}");
        }
        if let Some(count) = self.reasoning {
            out.comma().raw(r#""completion_tokens_details":{"reasoning_tokens":"#);
            out.integer(count).raw("}");
        }
    }
}

/// A part under any of its names. Gateways add a 0 under chat's name beside the vendor's count.
fn part<const N: usize>(objects: [&[u8]; 2], keys: [&str; N]) -> Option<u64> {
    let counts = objects.into_iter().flat_map(|it| pick(it, keys)).filter(|it| !it.is_empty());
    counts.filter_map(Counts::count).reduce(|first, next| if first > 0 { first } else { next })
}

/// Writes the counts that are known into an open object.
#[inline(always)]
pub fn write_counts<'a>(
    counts: impl IntoIterator<Item = (&'a str, Option<u64>)>,
    out: &mut Vec<u8>,
) {
    for (key, count) in counts {
        if let Some(count) = count {
            // These keys need no escapes.
            out.comma().raw("\"").raw(key).raw("\":").integer(count);
        }
    }
}
