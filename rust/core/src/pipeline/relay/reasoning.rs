//! Takes reasoning that is hidden out of the notes that repeat it.

use super::objects::{in_list, with};
use crate::model::event::{ChoiceId, Member, Note, Place, Sink};
use crate::syntax::json::{self, write::Json};

/// The members of a chat message in which servers put a copy of the reasoning.
const COPIES: [&[u8]; 4] = [b"thinking_blocks", b"reasoning_text", b"thinking", b"cot_summary"];

/// Sends what is left of `note` without readable reasoning. Encrypted reasoning stays, since the
/// upstream may need it back.
pub(super) fn send_without_reasoning(note: Note<'_>, choice: ChoiceId, sink: &mut impl Sink) {
    match note {
        Note::ReasoningBlocks(_) => {}
        Note::Field(Place::Message, member) if COPIES.contains(&member.key) => {}
        Note::Signatures(pieces) => {
            let mut kept = b"[".to_vec();
            json::items(pieces, |piece| {
                if json::member(piece, "type") == Some(b"\"reasoning.encrypted\"") {
                    kept.comma().raw(piece);
                }
            });
            if kept.len() > 1 {
                sink.note(choice, Note::Signatures(kept.raw("]")));
            }
        }
        Note::Native(Member { key, value }) => {
            let changed = item(value).or_else(|| in_list(value, "output", item));
            sink.note(
                choice,
                Note::Native(Member { key, value: changed.as_deref().unwrap_or(value) }),
            );
        }
        _ => sink.note(choice, note),
    }
}

/// An item of Responses without its text, if it is reasoning.
fn item(object: &[u8]) -> Option<Vec<u8>> {
    (json::member(object, "type")? == b"\"reasoning\"")
        .then(|| with(object, &[("summary", b"[]"), ("content", b"[]")]))
}
