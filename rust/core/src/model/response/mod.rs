//! The response that readers build. It has chat's shape, whichever API it came in.
//!
//! Readers change it only through a [`Builder`], and a [`Collector`] builds one from events.
//! Everything that it keeps is counted, overhead included, so that `response_bytes` bounds it.

mod arguments;
mod audio;
mod blocks;
mod builder;
mod calls;
mod choice;
mod collector;
mod fields;
pub mod rules;
pub mod usage;
mod verdict;

pub use arguments::Arguments;
pub use blocks::Blocks;
pub(crate) use blocks::OpenText;
pub use builder::Builder;
pub use calls::{Call, Calls};
pub use choice::Choice;
pub use collector::Collector;
pub use fields::{Field, Fields};

use std::borrow::Cow;
use std::collections::BTreeMap;

use crate::model::event::{Api, ChoiceId, Header};
use crate::syntax::json::{Kind, Reader};
use crate::{Error, Limit, Limits};

const CHOICE_OVERHEAD: usize = size_of::<Choice>() + 64;

/// A response, whole or so far. Empty text and 0 stand for what has not come.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Response {
    /// Its id.
    pub id: String,
    /// The name of the model.
    pub model: String,
    /// When it was made, in seconds since 1970.
    pub created: i64,
    /// The usage, as a JSON object in chat's terms.
    pub usage: Vec<u8>,
    /// The other top-level members.
    pub extra: Fields,
    /// In order of arrival.
    pub(crate) choices: Vec<Choice>,
    /// The positions of choices that did not arrive in the order of their indexes.
    displaced: BTreeMap<i64, usize>,
    /// The API that the choices have shown, which outranks the name that the chunks go by.
    pub(crate) api_of_choices: Option<Api>,
    pub(crate) is_named_chat: bool,
    pub(crate) retained_bytes: usize,
    /// Only usage is still kept, as when `response_bytes` has been exceeded.
    pub(crate) is_full: bool,
}

impl Response {
    /// The API that the response came in. Until something shows it, that is completions.
    pub fn api(&self) -> Api {
        self.known_api().unwrap_or(Api::Completions)
    }

    /// The API that the response came in, if anything has shown it.
    pub fn known_api(&self) -> Option<Api> {
        self.api_of_choices.or(self.is_named_chat.then_some(Api::Chat))
    }

    /// What identifies the response.
    pub fn header(&self) -> Header<'_> {
        Header { api: self.api(), id: &self.id, model: &self.model, created: self.created }
    }

    /// Whether any choice has calls, and was cut short.
    pub fn is_cut_with_calls(&self) -> bool {
        self.choices.iter().any(Choice::is_cut_with_calls)
    }

    /// The choices in the order of their indexes.
    pub fn listed_choices(&self) -> Vec<&Choice> {
        let mut listed: Vec<_> = self.choices.iter().collect();
        listed.sort_by_key(|choice| choice.index);
        listed
    }

    #[inline]
    pub(crate) fn find_choice(&self, index: i64) -> Option<ChoiceId> {
        let position = match self.choices.get(index as usize) {
            Some(choice) if choice.index == index => index as usize,
            _ => *self.displaced.get(&index)?,
        };
        Some(ChoiceId { position, index })
    }

    fn add_choice(&mut self, index: i64, limits: &Limits) -> Result<ChoiceId, Error> {
        let position = self.choices.len();
        limits.check(Limit::Choices, position + 1)?;
        if position as i64 != index {
            self.displaced.insert(index, position);
        }
        self.choices.reserve_exact(usize::from(position == 0));
        self.choices.push(Choice { index, ..Choice::default() });
        self.retained_bytes += CHOICE_OVERHEAD;
        Ok(ChoiceId { position, index })
    }

    /// The first value that says anything wins. Returns whether one of these was the first.
    #[inline]
    fn fill_header(&mut self, id: &[u8], model: &[u8], created: &[u8]) -> bool {
        let mut has_changed = false;
        for (known, value) in [(&mut self.id, id), (&mut self.model, model)] {
            if known.is_empty() {
                *known = label(value);
                self.retained_bytes += known.len();
                has_changed |= !known.is_empty();
            }
        }
        if self.created == 0 {
            self.created = seconds(created);
            has_changed |= self.created != 0;
        }
        has_changed
    }
}

/// A role, a finish reason or the type of a call. The usual ones need no memory of their own.
fn word(text: &str) -> Cow<'static, str> {
    let usual = ["assistant", "function", "stop", "tool_calls", "length"];
    usual.into_iter().find(|it| *it == text).map_or_else(|| text.to_owned().into(), Cow::Borrowed)
}

/// An id or a model name, which a few servers send as a number.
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
