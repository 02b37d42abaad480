//! Turns the citations of a text block into chat's `annotations`.

use std::ops::Range;

use super::object::Object;
use crate::syntax::json::{self, write::Json};

/// Counts the characters of a text that only grows, looking at each byte once.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct CharacterCount {
    bytes: usize,
    characters: usize,
}

impl CharacterCount {
    pub fn of(&mut self, text: &str) -> usize {
        self.characters += text[self.bytes..].chars().count();
        self.bytes = text.len();
        self.characters
    }
}

/// The annotations for a list of citations, whose block is this `span` of the answer's characters.
/// A citation without a URL, such as one of a document, keeps its own type.
pub(super) fn to_annotations(citations: &[u8], span: Range<usize>) -> Vec<u8> {
    let mut out = b"[".to_vec();
    json::items(citations, |citation| {
        let mut members = Object::of(citation);
        let has_url = members.get("url").is_some();
        out.comma().raw("{");
        if has_url {
            out.raw(r#""type":"url_citation","url_citation":{"#);
            members.fill("title", b"\"\"");
        }
        for (key, value) in members.iter().filter(|(key, _)| !(has_url && *key == b"type")) {
            out.key(key).one_line(value);
        }
        out.key("start_index").integer(span.start).key("end_index").integer(span.end);
        out.raw(if has_url { "}}" } else { "}" });
    });
    out.raw("]");
    out
}
