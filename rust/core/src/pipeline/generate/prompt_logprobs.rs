//! vLLM's `prompt_logprobs`: for each token of the prompt, a map from ids to their logprobs.

use crate::decode::Rules;
use crate::syntax::json::write::Json;
use crate::tokens::logprobs::{ScoredToken, Scores};
use crate::tokens::vocabulary::{TokenId, Vocabulary};

/// An object with that one member, for checked scores, with `k` alternatives for each token.
pub(super) fn field(
    rules: &Rules,
    prompt: &[TokenId],
    scores: &Scores<'_>,
    ranks: Option<&[i64]>,
    k: usize,
) -> Vec<u8> {
    let (vocabulary, mut field) = (rules.vocabulary(), Vec::new());
    field.raw("{\"prompt_logprobs\":[null");
    let first_row = scores.values.len() + 1 - prompt.len();
    for (row, &id) in (first_row..).zip(&prompt[1..]) {
        let token =
            ScoredToken { id, scores, row: Some(row), k, offset: 0, speller: rules.speller() };
        let rank = ranks.and_then(|ranks| usize::try_from(ranks[row]).ok());
        write_position(field.comma(), vocabulary, &token, rank.filter(|&rank| rank > 0));
    }
    field.raw("]}");
    field
}

/// As with vLLM, the prompt's own token comes first, whether or not it is among the best.
fn write_position(
    out: &mut Vec<u8>,
    vocabulary: Option<&Vocabulary>,
    token: &ScoredToken<'_>,
    rank: Option<usize>,
) {
    let row = token.row.map_or(0..0, |row| token.scores.cells(row..row + 1));
    let place =
        || token.scores.top_ids[row].iter().filter(|&&id| id >= 0).position(|&id| id == token.id);
    let rank = rank.or_else(|| Some(place()? + 1));
    write_entry(out.raw("{"), vocabulary, token.id, token.logprob(), rank);
    for (rank, other) in (1..).zip(token.alternatives()).filter(|(_, other)| other.id != token.id) {
        write_entry(out, vocabulary, other.id, other.logprob, Some(rank));
    }
    out.raw("}");
}

fn write_entry(
    out: &mut Vec<u8>,
    vocabulary: Option<&Vocabulary>,
    id: TokenId,
    logprob: f64,
    rank: Option<usize>,
) {
    out.comma().raw("\"").integer(id).raw("\":{\"logprob\":").float(logprob).raw(",\"rank\":");
    match rank {
        Some(rank) => out.integer(rank),
        None => out.raw("null"),
    };
    out.raw(",\"decoded_token\":");
    match vocabulary {
        Some(vocabulary) => out.string(&*String::from_utf8_lossy(vocabulary.bytes(id))),
        None => out.raw("null"),
    };
    out.raw("}");
}
