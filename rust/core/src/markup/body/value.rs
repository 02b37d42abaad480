//! The value of an argument that is written as plain text between tags.
//!
//! A string streams. A value of any other type is held until it is whole, together with its key, and
//! becomes a string after all if it does not parse.

use super::draft::{push_escaped, push_string};
use super::literal::Literal;
use super::scalar::scalar;
use crate::Limits;
use crate::markup::schema::Types;
use crate::markup::table::Syntax;
use crate::syntax::json::write::compact_text;
use crate::syntax::json::{self, Kind};

/// What stands before a value in its container: a comma unless it is the first, and its key.
pub(super) fn lead(is_first: bool, key: Option<&str>) -> String {
    let mut lead = String::with_capacity(key.map_or(0, str::len) + 8);
    lead.push_str(if is_first { "" } else { ", " });
    if let Some(key) = key {
        push_string(&mut lead, key);
        lead.push_str(": ");
    }
    lead
}

#[derive(Clone, Debug)]
pub(super) enum Value {
    Streamed,
    Held { lead: String, types: Types, text: String },
}

impl Value {
    pub fn start(lead: String, types: Types, json: &mut String) -> Self {
        let mut value = Self::Held { lead, types, text: String::new() };
        if types.is_text() {
            value.release(json);
        }
        value
    }

    pub fn is_streamed(&self) -> bool {
        matches!(self, Self::Streamed)
    }

    pub fn held_text(&self) -> &str {
        if let Self::Held { text, .. } = self { text } else { "" }
    }

    #[inline]
    pub fn push(&mut self, piece: &str, json: &mut String) {
        let Self::Held { types, text, .. } = self else { return push_escaped(json, piece) };
        // Only a short start is looked at, so that a value of white space is not read again and again.
        let is_short = text.len() < 64;
        text.push_str(piece);
        if is_short && types.is_nullable_text() && text.trim_ascii().len() > "null".len() {
            self.release(json);
        }
    }

    /// Writes a held value as the start of a string.
    pub fn release(&mut self, json: &mut String) {
        if let Self::Held { lead, text, .. } = std::mem::replace(self, Self::Streamed) {
            json.extend([&lead, "\""]);
            push_escaped(json, &text);
        }
    }

    /// Ends the value. Returns false if it was left out, because it is empty and cannot be a string.
    pub fn end(mut self, json: &mut String) -> bool {
        if let Self::Held { lead, types, text } = &self {
            if let Some(typed) = typed(text.trim_ascii(), *types) {
                json.extend([lead.as_str(), &typed]);
                return true;
            } else if text.trim_ascii().is_empty() && !types.has(Kind::String) {
                return false;
            }
        }
        self.release(json);
        json.push('"');
        true
    }

    /// The text has ended within the value, which keeps what it has.
    pub fn cut(self, json: &mut String) {
        if let Self::Held { lead, text, .. } = self {
            json.extend([lead, text]);
        }
    }
}

/// The JSON for `text`, unless it is to be a string.
pub(super) fn typed(text: &str, types: Types) -> Option<String> {
    // Where a string is allowed too, only JSON's own spelling makes a value something else.
    let is_lenient = !types.has(Kind::String);
    let kind = match text.bytes().next() {
        None if is_lenient && types != Types::NOT_TEXT => {
            let empties = [(Kind::Null, "null"), (Kind::Array, "[]"), (Kind::Object, "{}")];
            return empties.into_iter().find(|it| types.has(it.0)).map(|it| it.1.into());
        }
        Some(b'{') => Kind::Object,
        Some(b'[') => Kind::Array,
        Some(b'"') if types == Types::NOT_TEXT => Kind::String,
        _ => return typed_scalar(text, types, is_lenient),
    };
    if kind != Kind::String && !types.has(kind) {
        return None;
    }
    match json::check(text.as_bytes(), &Limits::DEFAULT) {
        Ok(checked) if !has_constants(checked) => Some(compact_text(checked)),
        _ => Literal::of_container(text, Syntax::Python).filter(|_| is_lenient),
    }
}

/// Whether checked JSON may hold `NaN` or `Infinity`, which our reader takes and others do not.
fn has_constants(checked: &[u8]) -> bool {
    let mut nesting = json::Nesting::default();
    checked.iter().any(|&byte| {
        nesting.advance(byte);
        matches!(byte, b'N' | b'I') && !nesting.in_string()
    })
}

fn typed_scalar(text: &str, types: Types, is_lenient: bool) -> Option<String> {
    let (kind, json) = scalar(text)?;
    match (kind, &*json) {
        (Kind::Null, _) if is_lenient || (types.has(kind) && text.eq_ignore_ascii_case("null")) => {
            Some(json.into())
        }
        (Kind::Null, _) => None,
        (Kind::Number, _) if types.has(kind) && (is_lenient || json == text) => Some(json.into()),
        (Kind::Number, "0" | "1") if types.has(Kind::Bool) && is_lenient => {
            Some((json == "1").to_string())
        }
        (Kind::Bool, _) if types.has(kind) => Some(json.into()),
        _ => None,
    }
}
