//! Gathers the lists of a translated chat message, so that each is sent once, as OpenAI sends them.
//!
//! The `openai` package's stream helper raises if a list of objects without an `index` comes in two
//! chunks. Other APIs give their citations and server tools one by one, so those wait for the finish.

use std::collections::BTreeMap;

use crate::dialect::Writer;
use crate::event::{ChoiceEvent, ChoiceId, Event, Member, Note, Place};
use crate::syntax::json::{self, write::Json};
use crate::{Limit, Limits};

const KEYS: [&[u8]; 2] = [b"annotations", b"content_parts"];

#[derive(Debug, Default)]
pub(super) struct HeldLists {
    /// For the choice at each position, an unclosed JSON list for each of [`KEYS`], or nothing.
    choices: BTreeMap<usize, (ChoiceId, [Vec<u8>; 2])>,
}

impl HeldLists {
    /// Keeps the items of `note` if it is such a list, and says whether it was.
    pub fn hold(&mut self, choice: ChoiceId, note: Note<'_>) -> bool {
        let (slot, items) = match note {
            Note::Citations(items) => (0, items),
            Note::Field(Place::Message, member) if member.key == KEYS[1] => (1, member.value),
            _ => return false,
        };
        let (_, lists) =
            self.choices.entry(choice.position).or_insert((choice, Default::default()));
        json::items(items, |item| {
            let list = &mut lists[slot];
            list.raw(if list.is_empty() { "[" } else { "," }).raw(item);
        });
        true
    }

    /// Whether the choice's lists have grown so large that one event may not hold any more.
    pub fn is_full(&self, choice: ChoiceId, limits: &Limits) -> bool {
        self.choices.get(&choice.position).is_some_and(|(_, [annotations, parts])| {
            limits.check(Limit::EventBytes, 2 * (annotations.len() + parts.len())).is_err()
        })
    }

    /// Writes what is held for one choice.
    pub fn send(&mut self, choice: ChoiceId, writer: &mut Writer, out: &mut Vec<u8>) {
        let Some((_, lists)) = self.choices.remove(&choice.position) else { return };
        for (key, mut list) in KEYS.into_iter().zip(lists).filter(|(_, list)| !list.is_empty()) {
            let note = Note::of_message(Member { key, value: list.raw("]") });
            writer.write(Event::Choice(choice, ChoiceEvent::Note(note)), out);
        }
        writer.write(Event::Choice(choice, ChoiceEvent::Flush), out);
    }

    /// Writes all that is held, because the response has ended or failed.
    pub fn send_all(&mut self, writer: &mut Writer, out: &mut Vec<u8>) {
        while let Some((_, &(choice, _))) = self.choices.first_key_value() {
            self.send(choice, writer, out);
        }
    }
}
