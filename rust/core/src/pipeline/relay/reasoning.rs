//! Takes reasoning that is hidden out of the notes that repeat it.

use crate::api::protocol;
use crate::model::event::{Api, ChoiceId, Member, Note, Place, Sink};
use crate::syntax::json::{self, write::Json};

/// The members of a chat message in which servers put a copy of the reasoning.
const COPIES: [&[u8]; 4] = [b"thinking_blocks", b"reasoning_text", b"thinking", b"cot_summary"];

/// The members of a choice or a response in which SGLang, Fireworks and llama.cpp put the model's
/// whole output, as it was before any parser.
pub(super) const RAW_OUTPUTS: [&[u8]; 3] = [b"meta_info", b"raw_output", b"__verbose"];

/// Sends what is left of `note` without readable reasoning. Encrypted reasoning stays, since the
/// upstream may need it back.
pub(super) fn send_without_reasoning(
    note: Note<'_>,
    source: Api,
    choice: ChoiceId,
    sink: &mut impl Sink,
) {
    match note {
        Note::ReasoningBlocks(_) => {}
        Note::Field(Place::Message, member) if COPIES.contains(&member.key) => {}
        Note::Field(Place::Choice, member) if RAW_OUTPUTS.contains(&member.key) => {}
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
            let changed = protocol(source).hide_reasoning(Member { key, value });
            sink.note(
                choice,
                Note::Native(Member { key, value: changed.as_deref().unwrap_or(value) }),
            );
        }
        _ => sink.note(choice, note),
    }
}
