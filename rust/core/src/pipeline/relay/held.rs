//! What waits for the finish when another API is translated to chat.
//!
//! The `openai` package's stream helper raises if a list of objects without an `index` comes in two
//! chunks, and takes the usage from the last chunk. Other APIs give their citations and server tools
//! one by one, and their usage early. Other clients add up the usage of all chunks, so it goes once.

use std::collections::BTreeMap;

use crate::api::Writer;
use crate::model::event::{ChoiceEvent, ChoiceId, Event, Member, Note, Place};
use crate::model::response::usage::{Counts, write_counts};
use crate::syntax::json::{self, write::Json};
use crate::{Limit, Limits};

/// Chat's `annotations` can only be of URLs, so any other goes in `citations`.
const KEYS: [&[u8]; 3] = [b"annotations", b"citations", b"content_parts"];

#[derive(Debug, Default)]
pub(super) struct Held {
    /// For the choice at each position, an unclosed JSON list for each of [`KEYS`], or nothing.
    choices: BTreeMap<usize, (ChoiceId, [Vec<u8>; KEYS.len()])>,
    usage: Vec<u8>,
    sent_usage: Vec<u8>,
    has_several_choices: bool,
}

impl Held {
    /// Keeps the items of `note` if it is such a list, and says whether it was.
    pub fn hold(&mut self, choice: ChoiceId, note: Note<'_>) -> bool {
        let (are_parts, items) = match note {
            Note::Citations(items) => (false, items),
            Note::Field(Place::Message, member) if member.key == KEYS[2] => (true, member.value),
            _ => return false,
        };
        let (_, lists) =
            self.choices.entry(choice.position).or_insert((choice, Default::default()));
        json::items(items, |item| {
            let cited = json::member(item, "url_citation").filter(|_| !are_parts);
            let list = &mut lists[if are_parts { 2 } else { usize::from(cited.is_none()) }];
            list.raw(if list.is_empty() { "[" } else { "," });
            match cited {
                Some(cited) => write_url_citation(cited, list),
                None => _ = list.raw(item),
            }
        });
        true
    }

    /// Whether the choice's lists have grown so large that one event may not hold any more.
    pub fn is_full(&self, choice: ChoiceId, limits: &Limits) -> bool {
        self.choices.get(&choice.position).is_some_and(|(_, lists)| {
            limits.check(Limit::EventBytes, 2 * lists.iter().map(Vec::len).sum::<usize>()).is_err()
        })
    }

    /// Notes that this choice has had an event.
    pub fn see(&mut self, choice: ChoiceId) {
        self.has_several_choices |= choice.position > 0;
    }

    /// Keeps the latest usage.
    pub fn take_usage(&mut self, usage: &[u8]) {
        usage.clone_into(&mut self.usage);
    }

    /// Writes what must precede a choice's finish. With several, the usage has yet to grow.
    pub fn finish(&mut self, choice: ChoiceId, writer: &mut Writer, out: &mut Vec<u8>) {
        self.send_lists(choice, writer, out);
        if !self.has_several_choices {
            self.send_usage(writer, out);
        }
    }

    /// Writes the usage if it is news, with the three counts that chat's clients require.
    fn send_usage(&mut self, writer: &mut Writer, out: &mut Vec<u8>) {
        if self.usage == self.sent_usage {
            return;
        }
        self.sent_usage.clone_from(&self.usage);
        let (counts, mut usage) = (Counts::of_chat(&self.usage), b"{".to_vec());
        let main_counts = counts.with_required_counts().main_counts();
        write_counts(Counts::CHAT_KEYS.into_iter().zip(main_counts), &mut usage);
        json::members(&self.usage, |key, value| {
            if !Counts::CHAT_KEYS[..main_counts.len()].iter().any(|it| key.is(it)) {
                usage.key(key.bytes()).raw(value);
            }
        });
        writer.write(Event::Usage(usage.raw("}")), out);
    }

    /// Writes the lists of one choice.
    pub fn send_lists(&mut self, choice: ChoiceId, writer: &mut Writer, out: &mut Vec<u8>) {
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
            self.send_lists(choice, writer, out);
        }
        self.send_usage(writer, out);
    }
}

/// Writes an annotation with all the members that chat requires, which some servers leave out.
fn write_url_citation(cited: &[u8], out: &mut Vec<u8>) {
    out.raw(r#"{"type":"url_citation","url_citation":{"#);
    json::members(cited, |key, value| {
        if value != b"null" {
            out.key(key.bytes()).raw(value);
        }
    });
    let required = [("url", "\"\""), ("title", "\"\""), ("start_index", "0"), ("end_index", "0")];
    for (key, default) in required {
        if json::member(cited, key).is_none_or(|value| value == b"null") {
            out.key(key).raw(default);
        }
    }
    out.raw("}}");
}
