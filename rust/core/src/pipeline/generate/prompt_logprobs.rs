//! vLLM's `prompt_logprobs`: for each token of the prompt, a map from ids to their logprobs.

use super::{Generator, refuse};
use crate::Error;
use crate::syntax::json::write::Json;
use crate::tokens::logprobs::{ScoredToken, Scores};
use crate::tokens::vocabulary::{TokenId, Vocabulary};

impl Generator {
    /// Puts the logprobs of the prompt of choice `index` into the next chunk, if they are wanted.
    /// `ranks` has a rank for each row of `scores`, where anything below 1 is unknown.
    pub fn prompt_logprobs(
        &mut self,
        index: usize,
        scores: &Scores<'_>,
        ranks: Option<&[i64]>,
    ) -> Result<(), Error> {
        self.choice(index)?;
        let Some(k) = self.rules.output().prompt_logprobs else { return Ok(()) };
        let prompt = &self.prompt_of(index).ids;
        if prompt.is_empty() {
            return refuse("prompt_logprobs needs a generator with a prompt");
        }
        scores.check_for_prompt(prompt.len())?;
        if ranks.is_some_and(|ranks| ranks.len() != scores.values.len()) {
            return refuse("ranks must have one value for each of logprobs");
        }
        let (vocabulary, mut field) = (self.rules.vocabulary(), Vec::new());
        field.raw("{\"prompt_logprobs\":[null");
        let first_row = scores.values.len() + 1 - prompt.len();
        for (row, &id) in (first_row..).zip(&prompt[1..]) {
            let token = ScoredToken {
                id,
                scores,
                row: Some(row),
                k,
                offset: 0,
                speller: self.rules.speller(),
            };
            let rank = ranks.and_then(|ranks| usize::try_from(ranks[row]).ok());
            write_position(field.comma(), vocabulary, &token, rank.filter(|&rank| rank > 0));
        }
        field.raw("]}");
        self.add_extra((!self.has_prompt_on_top()).then_some(index), &field);
        Ok(())
    }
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
