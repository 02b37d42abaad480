//! One content block, merged from its start and its deltas.

use super::object::Object;
use crate::Limits;
use crate::api::turns::{ANTHROPIC_FORMAT, Signature};
use crate::syntax::json::{self, Kind as JsonKind, Reader, Text, quoted, text, write::Json};

/// Where a block belongs in chat.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    Text,
    Thinking,
    /// A call that the client is to run.
    Call,
    /// Redacted thinking, and what chat has no place for, such as a server's own tools.
    Other,
}

impl Kind {
    pub fn of(block_type: &str) -> Self {
        match block_type {
            "text" => Self::Text,
            "thinking" => Self::Thinking,
            "tool_use" => Self::Call,
            _ => Self::Other,
        }
    }
}

#[derive(Clone, Debug)]
pub(super) struct ContentBlock {
    pub kind: Kind,
    /// The members of its start, and those that deltas have replaced.
    pub members: Object,
    /// Its text, its thinking or the JSON of its input. The response has these first, and they are
    /// copied here only if the whole block is needed.
    pub text: Text,
    /// Its citations, joined by commas.
    pub citations: Vec<u8>,
    /// The deltas of an unknown type that a block of kind `Other` has had, joined by commas.
    pub unknown_deltas: Vec<u8>,
    /// For a call its number, and for text the number of characters before it.
    pub place: usize,
    /// Its stop said that it is unfinished, and no part of the message's `content`.
    pub is_incomplete: bool,
}

impl ContentBlock {
    pub fn new(start: &[u8]) -> Self {
        let members = Object::of(start);
        let kind = Kind::of(&text(members.get("type").unwrap_or_default()));
        let (citations, unknown_deltas) = (Vec::new(), Vec::new());
        Self {
            kind,
            members,
            text: Text::default(),
            citations,
            unknown_deltas,
            place: 0,
            is_incomplete: false,
        }
    }

    /// The text of a member that is a string.
    pub fn string(&self, key: &str) -> String {
        text(self.members.get(key).unwrap_or_default()).into_owned()
    }

    pub fn is_signed(&self) -> bool {
        self.members.get("signature").is_some_and(|signature| signature != b"\"\"")
    }

    /// The input that came whole in the start, or else an empty one.
    pub fn starting_input(&self) -> String {
        match self.members.get("input").filter(|input| !json::is_blank(input)) {
            Some(input) if input.starts_with(b"\"") => text(input).into_owned(),
            Some(input) => json::write::compact_text(input),
            None => "{}".into(),
        }
    }

    /// The block as a stream starts it, without what deltas bring.
    pub fn to_start(&self) -> Vec<u8> {
        let mut start = self.members.clone();
        match self.kind {
            Kind::Text => {
                start.set("text", b"\"\"");
                if start.get("citations").is_some() {
                    start.set("citations", b"[]");
                }
            }
            Kind::Thinking => {
                start.set("thinking", b"\"\"");
                if self.is_signed() {
                    start.set("signature", b"\"\"");
                }
            }
            Kind::Call | Kind::Other if self.has_input() => start.set("input", b"{}"),
            Kind::Call | Kind::Other => {}
        }
        start.to_json()
    }

    fn has_input(&self) -> bool {
        self.kind == Kind::Call
            || !self.text.is_empty()
            || self.string("type").ends_with("_tool_use")
    }

    /// A list of the start and the deltas that make this block, which is of kind `Other`.
    pub fn to_start_and_deltas(&self) -> Vec<u8> {
        let mut out = b"[".to_vec();
        out.raw(self.to_start());
        if self.has_input() {
            let input =
                if self.text.is_empty() { self.starting_input().into() } else { self.text.whole() };
            out.raw(r#",{"type":"input_json_delta","partial_json":"#).string(&*input).raw("}");
        }
        if !self.unknown_deltas.is_empty() {
            out.comma().raw(&self.unknown_deltas);
        }
        out.raw("]");
        out
    }

    /// The block as an unstreamed message has it.
    pub fn to_whole(&self, limits: &Limits) -> Vec<u8> {
        let (mut whole, text) = (self.members.clone(), self.text.whole());
        match self.kind {
            Kind::Text => whole.set("text", &quoted(&text)),
            Kind::Thinking => whole.set("thinking", &quoted(&text)),
            Kind::Call | Kind::Other if text.trim_ascii().is_empty() => {}
            Kind::Call | Kind::Other => whole.set("input", &input_object(&text, limits)),
        }
        if !self.citations.is_empty() {
            whole.set("citations", &[b"[", &*self.citations, b"]"].concat());
        }
        whole.to_json()
    }

    /// The block as an item of `incomplete_content`, if blocks of its type are shown there.
    pub fn to_incomplete(&self) -> Option<Vec<u8>> {
        let mut item = Object::of(&self.to_whole(&Limits::NONE));
        item.set("type", &quoted(&format!("incomplete_{}", self.string("type"))));
        let left_out: &[&[u8]] = match self.kind {
            Kind::Text => &[],
            Kind::Thinking => &[b"signature"],
            Kind::Call | Kind::Other => {
                self.has_input().then_some(())?;
                item.set("tool_use_id", &quoted(&self.string("id")));
                item.set("partial_json", &quoted(&self.text.whole()));
                &[b"id", b"input"]
            }
        };
        let mut kept = Object::default();
        item.iter()
            .filter(|(key, _)| !left_out.contains(key))
            .for_each(|(key, value)| kept.set(key, value));
        Some(kept.to_json())
    }

    /// The signatures of thinking or redacted thinking. An envelope gives those that it carries.
    pub fn signatures(&self) -> Vec<Signature> {
        let (signature, data) = (self.string("signature"), self.string("data"));
        match if data.is_empty() { &signature } else { &data } {
            payload if payload.is_empty() => Vec::new(),
            payload => Signature::in_envelope(payload).unwrap_or_else(|| {
                vec![Signature {
                    format: ANTHROPIC_FORMAT.into(),
                    signature,
                    data,
                    ..Signature::default()
                }]
            }),
        }
    }
}

/// An `input` must be an object even if `max_tokens` cut its JSON, so it has the values that are
/// whole, as Anthropic's own unstreamed answer does.
fn input_object(text: &str, limits: &Limits) -> Vec<u8> {
    let mut out = Vec::new();
    match text.trim_ascii_start().starts_with('{') {
        true => _ = copy_whole_values(&mut Reader::new(text.as_bytes(), limits), &mut out),
        false => _ = out.raw("{}"),
    }
    out
}

/// Copies a value up to its first fault, and closes the containers that are open there.
fn copy_whole_values(reader: &mut Reader<'_>, out: &mut Vec<u8>) -> json::Result<()> {
    let copy_item = |reader: &mut Reader<'_>, out: &mut Vec<u8>, key: Option<&[u8]>| {
        let before = out.len();
        let start = match key {
            Some(key) => out.key(key).len(),
            None => out.comma().len(),
        };
        let copied = copy_whole_values(reader, out);
        if out.len() == start {
            out.truncate(before);
        }
        copied
    };
    let (copied, end) = match reader.kind()? {
        JsonKind::Object => {
            out.raw("{");
            (reader.object(|reader, key| copy_item(reader, out, Some(&key.bytes()))), "}")
        }
        JsonKind::Array => {
            out.raw("[");
            (reader.array(|reader| copy_item(reader, out, None)), "]")
        }
        _ => (reader.skip().map(|value| _ = out.raw(value)), ""),
    };
    out.raw(end);
    copied
}
