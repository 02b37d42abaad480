//! The response being built, and how a chunk merges into it.

mod arguments;
mod audio;
mod blocks;
pub(crate) mod calls;
mod choice;
mod fields;
pub(crate) mod rules;
mod verdict;

pub use arguments::Arguments;
pub use blocks::Blocks;
pub use calls::{Call, Calls};
pub use choice::Choice;
pub use fields::{Field, Fields};

use std::collections::BTreeMap;

use crate::chunk::{Api, Chunk, Delta};
use crate::syntax::json::{self, Kind, Reader};
use crate::{Error, Limit, Limits};

const CHOICE_OVERHEAD: usize = size_of::<Choice>() + 64;

/// Empty strings and 0 stand for what has not come.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Response {
    pub id: String,
    pub model: String,
    pub created: i64,
    /// A JSON object, as sent.
    pub usage: Vec<u8>,
    pub extra: Fields,
    /// In order of arrival.
    pub(crate) choices: Vec<Choice>,
    /// The positions of choices that did not arrive in the order of their indexes.
    displaced: BTreeMap<i64, usize>,
    api_of_choices: Option<Api>,
    named_chat: bool,
    /// The bytes held, overhead included.
    pub(crate) kept: usize,
}

impl Response {
    pub fn api(&self) -> Api {
        let named = if self.named_chat { Api::Chat } else { Api::Completions };
        self.api_of_choices.unwrap_or(named)
    }

    pub fn listed_choices(&self) -> Vec<&Choice> {
        let mut listed: Vec<_> = self.choices.iter().collect();
        listed.sort_by_key(|choice| choice.index);
        listed
    }

    #[inline]
    pub(crate) fn position(&self, index: i64) -> Option<usize> {
        match self.choices.get(index as usize) {
            Some(choice) if choice.index == index => Some(index as usize),
            _ => self.displaced.get(&index).copied(),
        }
    }

    fn open_choice(&mut self, index: i64, limits: &Limits) -> Result<usize, Error> {
        let position = self.choices.len();
        limits.check(Limit::Choices, position + 1)?;
        if position as i64 != index {
            self.displaced.insert(index, position);
        }
        self.choices.reserve_exact(usize::from(position == 0));
        self.choices.push(Choice::new(index));
        self.kept += CHOICE_OVERHEAD;
        Ok(position)
    }

    /// Takes the chunk's usage from wherever it sits.
    pub(crate) fn merge_usage(&mut self, chunk: &Chunk<'_>) {
        let in_groq = || json::member(chunk.extra("x_groq")?, "usage").filter(|u| has_counts(u));
        let in_choice =
            || chunk.choices().iter().filter_map(|c| c.extra("usage")).rfind(|u| has_counts(u));
        let on_top = Some(chunk.usage).filter(|usage| has_counts(usage));
        if let Some(usage) = on_top.or_else(in_groq).or_else(in_choice) {
            self.set_usage(usage);
        }
    }

    pub(crate) fn set_usage(&mut self, usage: &[u8]) {
        self.kept = self.kept + usage.len() - self.usage.len();
        usage.clone_into(&mut self.usage);
    }

    /// Merges all of a chunk but its usage and errors.
    pub(crate) fn merge(
        &mut self,
        chunk: &Chunk<'_>,
        limits: &Limits,
        mut news: Option<&mut Vec<Delta>>,
    ) -> Result<(), Error> {
        for (slot, value) in [(&mut self.id, chunk.id), (&mut self.model, chunk.model)] {
            if slot.is_empty() {
                *slot = label(value);
                self.kept += slot.len();
            }
        }
        if self.created == 0 {
            self.created = seconds(chunk.created);
        }
        self.named_chat |= chunk.object.starts_with(b"\"chat.");
        self.extra.merge_all(&chunk.extras, rules::response, &mut self.kept);
        for choice in chunk.choices() {
            if choice.has_delta || choice.message.is_some() {
                self.api_of_choices = Some(Api::Chat);
            } else if choice.has_text {
                self.api_of_choices.get_or_insert(Api::Completions);
            }
            let position = match self.position(choice.index) {
                Some(position) => position,
                None => self.open_choice(choice.index, limits)?,
            };
            let mut delta = news.as_ref().map(|_| Delta::default());
            let merged =
                self.choices[position].merge(choice, limits, &mut self.kept, delta.as_mut());
            if let Some(news) = &mut news {
                news.extend(delta.filter(|delta| !delta.is_empty()));
            }
            merged?;
        }
        limits.check(Limit::ResponseBytes, self.kept)
    }
}

/// Whether a raw `usage` is an object that says anything.
pub(crate) fn has_counts(usage: &[u8]) -> bool {
    let mut reader = Reader::trusted(usage);
    let mut found = false;
    let _ = reader.object(|reader, _| {
        found = !json::is_blank(reader.skip()?);
        if found { Err(json::Fault::Expected(&"nothing more")) } else { Ok(()) }
    });
    found
}

fn label(value: &[u8]) -> String {
    let mut reader = Reader::trusted(value);
    match reader.kind() {
        Ok(Kind::String) => reader.string().unwrap_or_default().decode().into_owned(),
        Ok(Kind::Number) if value != b"0" => String::from_utf8_lossy(value).into_owned(),
        _ => String::new(),
    }
}

/// A time sent as an integer, a float, or either in quotes.
fn seconds(value: &[u8]) -> i64 {
    let mut reader = Reader::trusted(value.strip_prefix(b"\"").unwrap_or(value));
    reader
        .integer()
        .or_else(|_| {
            let seconds = reader.float()?;
            if reader.eat(b"\"") || reader.end().is_ok() {
                Ok(seconds as i64)
            } else {
                reader.integer()
            }
        })
        .unwrap_or(0)
}
