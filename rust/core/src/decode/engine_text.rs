//! Cutting an engine's own text at its tokens, so that stops can be judged token by token.

use super::Step;
use crate::tokens::logprobs::Speller;

/// Each id's part of `text`, if the tokens spell all of it. A token that the engine has hidden or
/// is holding back gets no text, and a character goes to the token that completes it.
pub(super) fn by_token<'t>(
    text: &'t str,
    step: &Step<'_>,
    speller: Speller<'_>,
) -> Option<Vec<&'t str>> {
    let (mut pieces, mut given, mut spelled) = (Vec::new(), 0, 0);
    for (row, &id) in step.ids.iter().enumerate() {
        let own = step.scores.and_then(|scores| scores.spelled.get(row)?.as_deref());
        let token = speller.bytes(id, own)?;
        // The first token of a text may have lost its space.
        let forms = [Some(token), token.strip_prefix(b" ").filter(|_| spelled == 0)];
        let rest = &text.as_bytes()[spelled..];
        spelled +=
            forms.into_iter().flatten().find(|form| rest.starts_with(form)).map_or(0, <[u8]>::len);
        let end = (given..=spelled).rfind(|&end| text.is_char_boundary(end))?;
        pieces.push(&text[given..end]);
        given = end;
    }
    (given == text.len() && !pieces.is_empty()).then_some(pieces)
}
