//! When a choice's news becomes a frame, with a short way for a token that is only text.

use super::choice::{ChoiceState, Pipeline};
use super::{Generator, TextFrame};
use crate::Error;
use crate::chunk::{Api, Channel};
use crate::syntax::json::write::Json;
use crate::tokens::classes::ByteClasses;
use crate::tokens::vocabulary::TokenId;

/// Without a stream to keep lively, chunks are made this many tokens at a time.
const COLLECTED_INTERVAL: u64 = 256;

impl Generator {
    /// Takes one id if all that it calls for is a frame of its text. Otherwise this changes
    /// nothing, and [`step`](Self::step) must take it.
    #[inline(always)]
    pub fn try_bare_step(&mut self, index: usize, id: TokenId) -> Option<TextFrame<'_>> {
        let (pipeline, choice) = (&self.pipeline, self.choices.get_mut(index)?);
        let going = self.sends_bare_text
            && choice.has_sent
            && choice.finish.is_none()
            && choice.text_pair.is_empty()
            && choice.tokens < pipeline.max_tokens.saturating_sub(1);
        let vocabulary = pipeline.vocabulary.as_ref().filter(|_| going)?;
        let (text, classes) = choice.detokenizer.peek(vocabulary, id)?;
        if pipeline.stop_token(id).is_some()
            || !pipeline.stops.passes_token(choice.cursor, text, classes)
        {
            return None;
        }
        let channel = match &choice.parser {
            Some(parser) => match parser.block_for(text, classes)? {
                crate::event::Block::Call(call) => Channel::Arguments { call },
                crate::event::Block::Reasoning => Channel::Reasoning,
                _ => Channel::Content,
            },
            None => Channel::Content,
        };
        choice.tokens += 1;
        choice.has_ids = true;
        Some(self.framer.text_frame((index, channel), text, classes.meets(ByteClasses::ESCAPED)))
    }

    /// Whether a step of one id, with no logprobs, is sure to pass [`check`](Self::check).
    #[inline]
    pub fn accepts(&self, index: usize, id: TokenId) -> bool {
        self.sends_bare_text
            && id >= 0
            && index < self.choices.len()
            && self.pipeline.vocabulary.is_some()
    }

    /// Applies `change` to a choice that is still going, sends what is due, and says whether the
    /// choice ended.
    #[inline]
    pub(super) fn change(
        &mut self,
        index: usize,
        out: &mut Vec<u8>,
        change: impl FnOnce(&mut ChoiceState, &Pipeline),
    ) -> Result<bool, Error> {
        if self.choice(index)?.finish.is_some() {
            return Ok(false);
        }
        let choice = &mut self.choices[index];
        change(choice, &self.pipeline);
        let ended = choice.finish.is_some();
        choice.has_begun |= ended
            || choice.tokens > 0
            || !choice.pending.is_empty()
            || !choice.text_pair.is_empty();
        self.unfinished = self.unfinished.saturating_sub(ended.into());
        let has_extra = !self.framer.extra.is_empty()
            || choice.details.as_ref().is_some_and(|d| !d.extra.is_empty());
        let interval = if self.book.collector.is_some() && !has_extra {
            COLLECTED_INTERVAL
        } else {
            self.book.interval
        };
        if ended || interval == 1 || choice.unsent_tokens >= interval || !choice.has_sent {
            self.send(index, out);
        }
        Ok(ended)
    }

    /// Writes a frame if the choice has anything to say.
    pub(super) fn send(&mut self, index: usize, out: &mut Vec<u8>) {
        let choice = &mut self.choices[index];
        if self.sends_bare_text
            && choice.has_sent
            && let Some((channel, text)) = choice.pending.lone_text()
        {
            self.framer.text_frame((index, channel), text, true).write(out);
            choice.unsent_tokens = 0;
            return choice.pending.clear();
        }
        let has_details = choice.details.as_ref().is_some_and(|details| {
            !details.entries.is_empty()
                || !details.token_ids.is_empty()
                || !details.extra.is_empty()
        });
        if choice.pending.is_empty() && !has_details {
            return;
        }
        let (first, start) = (!choice.has_sent, out.len());
        let with_role = self.pipeline.api == Api::Chat && index >= self.book.announced;
        if with_role {
            self.announce_below(index, out);
        }
        let prompt = (first && self.pipeline.output.token_ids)
            .then(|| &*self.book.prompts[index / self.book.n].ids);
        let prompt = prompt.filter(|ids| !ids.is_empty());
        let on_top = self.has_prompt_on_top();
        self.framer.open(out);
        let choice = &mut self.choices[index];
        self.framer.write_choice(out, choice, with_role, prompt.filter(|_| !on_top));
        out.raw("]");
        if let Some(prompt) = prompt.filter(|_| on_top) {
            out.key("prompt_token_ids").integers(prompt.iter().copied());
        }
        self.close_chunk(out);
        self.collect(out, start);
        if first {
            self.drop_prompt_if_unneeded(index / self.book.n);
        }
        if !self.sends_bare_text && self.can_send_bare_text() {
            let no_extra =
                |choice: &ChoiceState| choice.details.as_ref().is_none_or(|d| d.extra.is_empty());
            self.sends_bare_text = self.choices.iter().all(no_extra);
        }
    }

    /// vLLM's clients look for a chat prompt at the top, and for a completion's on its choice.
    pub(super) fn has_prompt_on_top(&self) -> bool {
        self.pipeline.api == Api::Chat && self.book.prompts.len() == 1
    }

    /// The `openai` package's streaming helper needs choices to appear in the order of their indexes.
    fn announce_below(&mut self, index: usize, out: &mut Vec<u8>) {
        for lower in self.book.announced..index {
            self.framer.open(out);
            self.framer.write_role(out, lower);
            self.close_chunk(out.raw("]"));
        }
        self.book.announced = index + 1;
    }

    fn close_chunk(&mut self, out: &mut Vec<u8>) {
        if self.book.continuous_usage {
            self.write_usage(out.key("usage"));
        } else {
            self.framer.write_null_usage(out);
        }
        self.framer.close(out);
    }

    fn can_send_bare_text(&self) -> bool {
        let (book, output) = (&self.book, &self.pipeline.output);
        output.logprobs.is_none()
            && !output.token_ids
            && book.interval == 1
            && !book.continuous_usage
            && book.collector.is_none()
    }

    fn drop_prompt_if_unneeded(&mut self, prompt: usize) {
        let n = self.book.n;
        // An engine may give the prompt's logprobs as late as its last step.
        if self.pipeline.output.prompt_logprobs.is_none()
            && self.choices[prompt * n..][..n].iter().rev().all(|choice| choice.has_sent)
        {
            self.book.prompts[prompt].ids = Vec::new();
        }
    }

    /// With `stream=False`, moves the frames from `start` on into the response.
    pub(super) fn collect(&mut self, out: &mut Vec<u8>, start: usize) {
        if let Some(collector) = &mut self.book.collector {
            collector.feed(&out[start..]);
            out.truncate(start);
            if collector.has_failed() {
                self.unfinished = 0;
            }
        }
    }
}
