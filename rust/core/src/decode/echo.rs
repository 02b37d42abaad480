//! The prompt as the start of a choice's text. It passes neither stops nor parsers and is not counted.

use super::{ChoiceDecoder, Rules, characters};
use crate::model::event::{Block, Note, Sink};
use crate::tokens::logprobs::{ScoredToken, Scores};
use crate::tokens::vocabulary::{Detokenizer, TokenId};

impl ChoiceDecoder {
    /// Emits `text`, or else the decoded `prompt`, after the checked logprobs of its tokens.
    pub fn echo(
        &mut self,
        rules: &Rules,
        prompt: &[TokenId],
        text: Option<&str>,
        scores: Option<&Scores<'_>>,
        sink: &mut impl Sink,
    ) {
        let (mut decoded, mut scratch) = (String::new(), String::new());
        let mut detokenizer = Detokenizer::default();
        let k = rules.output.prompt_logprobs.or(rules.output.logprobs);
        let length = text.map(|text| characters(text.as_bytes()));
        for (position, &id) in prompt.iter().enumerate() {
            if let (Some(k), Some(scores)) = (k, scores) {
                // The first token has no logprob, and its row may be left out.
                let row = (position > 0).then(|| position + scores.values.len() - prompt.len());
                let offset = self.offset.min(length.unwrap_or(u64::MAX));
                let token = ScoredToken { id, scores, row, k, offset, speller: rules.speller() };
                sink.note(self.id(), Note::Token(&token));
            }
            if let Some(vocabulary) = &rules.vocabulary {
                let shows = |_: &[u8]| rules.output.keep_special_tokens;
                let piece = detokenizer.push(vocabulary, id, shows, &mut scratch);
                self.offset += characters(piece.as_bytes());
                decoded.push_str(piece);
            }
        }
        self.offset = length.unwrap_or(self.offset);
        sink.text(self.id(), Block::Content, text.unwrap_or(&decoded));
        self.end_if_full(rules, sink);
    }
}
