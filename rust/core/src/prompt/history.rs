//! Digests by which a conversation is known again, in spite of what clients drop or respell.
//!
//! Clients trim text, leave out reasoning, give calls other ids and spell JSON anew. None of that
//! changes a digest. Anything that changes the meaning does.

use std::hash::BuildHasher;

use foldhash::HashMap;
use foldhash::quality::RandomState;

use super::input::{Entry, Input};
use crate::syntax::json::{self, Kind, Reader};

/// Makes digests, which can be compared only with others of its own.
#[derive(Debug, Default)]
pub struct Digests(RandomState);

impl Digests {
    /// The digest of the conversation up to and including each entry.
    pub fn of_entries(&self, entries: &[Entry<'_>]) -> Vec<u64> {
        let (mut digest, mut calls) = (0, HashMap::default());
        let next = |entry: &Entry<'_>| {
            if !entry.calls.is_empty() {
                calls = entry
                    .calls
                    .iter()
                    .enumerate()
                    .rev()
                    .map(|(at, it)| (self.0.hash_one(&it.id), at))
                    .collect();
            }
            // A result is known by the place of its call.
            let answers =
                calls.get(&self.0.hash_one(&entry.answers.0)).filter(|_| entry.role == "tool");
            digest = self.after(digest, entry, answers.copied());
            digest
        };
        entries.iter().map(next).collect()
    }

    /// The digest of a conversation that had the digest `before` until `entry`.
    pub fn after(&self, before: u64, entry: &Entry<'_>, answers: Option<usize>) -> u64 {
        let text = match entry.calls.is_empty() {
            true => self.0.hash_one(entry.text.trim()),
            // Text on both sides of a call comes back as two paragraphs from some APIs.
            false => self.0.hash_one(entry.text.split_whitespace().collect::<String>()),
        };
        let speaker = entry
            .source
            .filter(|_| entry.role == "user")
            .and_then(|it| it.get("name"))
            .map(|it| it.json());
        let start = self.0.hash_one((before, &entry.role, speaker, text, answers));
        entry.calls.iter().fold(start, |digest, it| {
            self.0.hash_one((digest, &it.name, self.of_json(&it.arguments)))
        })
    }

    /// The digest of some reasoning, if there is any.
    pub fn of_reasoning(&self, text: &str) -> Option<u64> {
        Some(text.trim()).filter(|it| !it.is_empty()).map(|it| self.0.hash_one(it))
    }

    /// The digest of the ids of an entry's calls.
    pub fn of_ids(&self, entry: &Entry<'_>) -> u64 {
        entry.calls.iter().fold(0, |digest, it| self.0.hash_one((digest, &it.id)))
    }

    /// The digest of all that a template is given besides the messages.
    pub fn of_context(&self, input: &Input<'_>) -> u64 {
        let variables = input.variables.iter().filter(|(name, _)| {
            !matches!(&**name, "continue_final_message" | "add_generation_prompt")
        });
        let variables = variables.map(|(name, json)| self.0.hash_one((name, self.of_json(json))));
        self.0.hash_one((
            self.of_json(&input.tools),
            &input.effort,
            variables.fold(0, u64::wrapping_add),
        ))
    }

    fn of_json(&self, text: &[u8]) -> u64 {
        self.of_value(&mut Reader::trusted(text)).unwrap_or(0)
    }

    fn of_value(&self, reader: &mut Reader<'_>) -> json::Result<u64> {
        let (kind, mut digest) = (reader.kind()?, 0_u64);
        match kind {
            Kind::String => digest = self.0.hash_one(reader.string()?.bytes()),
            Kind::Null | Kind::Bool => digest = self.0.hash_one(reader.skip()?),
            Kind::Array => reader
                .array(|it| self.of_value(it).map(|it| digest = self.0.hash_one((digest, it))))?,
            // A sum does not depend on the order of the members.
            Kind::Object => reader.object(|reader, key| {
                digest =
                    digest.wrapping_add(self.0.hash_one((key.bytes(), self.of_value(reader)?)));
                Ok(())
            })?,
            Kind::Number => {
                let text = reader.skip()?;
                let value = Reader::trusted(text).float()? + 0.0;
                // Two long integers may be one float.
                let is_long =
                    text.len() > 15 && text.iter().all(|it| matches!(it, b'-' | b'0'..=b'9'));
                digest = self.0.hash_one((value.to_bits(), is_long.then_some(text)));
            }
        }
        Ok(self.0.hash_one((kind as u8, digest)))
    }
}
