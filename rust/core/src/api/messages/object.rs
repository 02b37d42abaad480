//! JSON objects whose members keep their order and their spelling.

use indexmap::IndexMap;

use crate::syntax::json::{self, write::Json};

/// What a member costs besides its key and value.
const MEMBER_OVERHEAD: usize = 96;

/// An object that later events can change. Unlike a response's fields, it keeps empty values.
#[derive(Clone, Debug, Default)]
pub(super) struct Object {
    members: IndexMap<Box<[u8]>, Vec<u8>>,
    size: usize,
}

impl Object {
    /// The members of a checked value. Any value but an object has none.
    pub fn of(value: &[u8]) -> Self {
        let mut object = Self::default();
        json::members(value, |key, value| object.set(key.bytes(), value));
        object
    }

    /// The bytes that it retains.
    pub fn size(&self) -> usize {
        self.size
    }

    /// A member's value, unless it is missing or null.
    pub fn get(&self, key: &str) -> Option<&[u8]> {
        self.members.get(key.as_bytes()).map(Vec::as_slice).filter(|value| *value != b"null")
    }

    pub fn iter(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        self.members.iter().map(|(key, value)| (&**key, &**value))
    }

    pub fn set(&mut self, key: impl AsRef<[u8]>, value: &[u8]) {
        let key = key.as_ref();
        self.size += value.len();
        match self.members.insert(key.into(), value.to_vec()) {
            Some(earlier) => self.size -= earlier.len(),
            None => self.size += MEMBER_OVERHEAD + key.len(),
        }
    }

    /// Sets a member that is missing or null.
    pub fn fill(&mut self, key: &str, value: &[u8]) {
        if self.get(key).is_none() {
            self.set(key, value);
        }
    }

    /// Takes the `wanted` members of a later object. A null says nothing, and so replaces nothing.
    pub fn update(&mut self, later: &[u8], wanted: impl Fn(&[u8]) -> bool) {
        json::members(later, |key, value| {
            if value != b"null" && wanted(&key.bytes()) {
                self.set(key.bytes(), value);
            }
        });
    }

    /// Writes the members into an open object.
    pub fn write_members<'o>(&self, out: &'o mut Vec<u8>) -> &'o mut Vec<u8> {
        self.iter().fold(out, |out, (key, value)| out.key(key).one_line(value))
    }

    pub fn to_json(&self) -> Vec<u8> {
        let mut out = b"{".to_vec();
        self.write_members(&mut out).raw("}");
        out
    }
}
