//! Makes the frame of a plain token from the writer's lead and tail, without any event.
//!
//! The frame is byte for byte the one that [`Generator::step`] would write. A token that needs more
//! is declined, and nothing has then changed.

use super::{Choice, Generator};
use crate::api::Writer;
use crate::decode::{PlainToken, Rules};
use crate::model::event::ChoiceId;
use crate::syntax::sse::TextFrame;
use crate::tokens::vocabulary::TokenId;

/// What the frame of a plain token holds, once its choice has sent a first frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum FastPath {
    /// Its text and nothing else.
    BareText,
    /// Its text, and then its id, the usage, or both.
    TextAndNumbers,
    /// It holds logprobs or the caller's fields, or a token has no frame of its own.
    Closed,
}

impl Generator {
    /// Decodes one id, for which the engine may give its own `text`, if all that it calls for is a
    /// frame of its text. A step that is declined may go to [`step`](Self::step), which takes any.
    #[inline(always)]
    pub fn try_plain_step<'a>(
        &'a mut self,
        index: usize,
        id: TokenId,
        text: Option<&'a str>,
    ) -> Option<TextFrame<'a>> {
        if self.fast_path != FastPath::BareText {
            return None;
        }
        let choice = self.choices.get_mut(index)?;
        let PlainToken { block, text, may_need_escapes } =
            choice.peek_plain(&self.rules, id, text)?;
        let frame = self.writer.text_frame(ChoiceId::at(index), block, text, may_need_escapes)?;
        choice.decoder.count_plain();
        Some(frame)
    }

    /// Like [`try_plain_step`](Self::try_plain_step), for a stream whose frames also hold the id or
    /// the usage. The caller lends the empty buffer `tail`, so that no stream holds one of its own.
    #[inline]
    pub fn try_step_with_numbers<'a>(
        &'a mut self,
        index: usize,
        id: TokenId,
        text: Option<&'a str>,
        tail: &'a mut Vec<u8>,
    ) -> Option<TextFrame<'a>> {
        let (FastPath::TextAndNumbers, Writer::Chat(writer)) = (self.fast_path, &mut self.writer)
        else {
            return None;
        };
        let choice = self.choices.get_mut(index)?;
        let token = choice.peek_plain(&self.rules, id, text)?;
        if !writer.prepare_lead(ChoiceId::at(index), token.block) {
            return None;
        }
        choice.decoder.count_plain();
        let id = choice.decoder.shows_id(&self.rules, id).then_some(id);
        let request = &*self.request;
        let counts = request.continuous_usage.then(|| self.running_counts(index));
        let write_usage =
            counts.map(|counts| move |out: &mut _| request.write_running_usage(counts, out));
        let Writer::Chat(writer) = &mut self.writer else { unreachable!("it was matched above") };
        Some(writer.text_frame_with(token.text, token.may_need_escapes, id, write_usage, tail))
    }

    /// Whether a step of one id, with no logprobs, is sure to pass [`check`](Self::check).
    #[inline]
    pub fn accepts(&self, index: usize, id: TokenId) -> bool {
        self.fast_path != FastPath::Closed
            && id >= 0
            && index < self.choices.len()
            && self.rules.vocabulary().is_some()
    }

    /// Follows a flush, which has taken the caller's top-level fields with it.
    #[inline]
    pub(super) fn update_fast_path(&mut self) {
        let (request, output) = (&self.request, self.rules.output());
        let has_own_frame = request.interval == 1 && request.collector.is_none();
        self.fast_path = if !has_own_frame || output.logprobs.is_some() {
            FastPath::Closed
        } else if output.token_ids || request.continuous_usage {
            FastPath::TextAndNumbers
        } else {
            FastPath::BareText
        };
    }
}

impl Choice {
    /// The decoder's plain token, unless the choice's next frame must hold more.
    #[inline(always)]
    fn peek_plain<'r>(
        &self,
        rules: &'r Rules,
        id: TokenId,
        text: Option<&'r str>,
    ) -> Option<PlainToken<'r>> {
        if !(self.has_sent && self.extra.is_empty()) {
            return None;
        }
        self.decoder.peek_plain(rules, id, text)
    }
}
