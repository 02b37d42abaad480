//! One choice of a response.

use std::borrow::Cow;

use super::{Call, Calls, Fields};
use crate::model::event::{Block, Outcome, Place, ReasoningKey};
use crate::syntax::json::{self, Reader, Str, Text};
use crate::tokens::logprobs::Segments;

/// One of a response's answers. Empty text stands for what has not come.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Choice {
    /// Its `index` on the wire.
    pub index: i64,
    /// The answer's text.
    pub content: Text,
    /// The model's reasoning.
    pub reasoning: Text,
    /// The model's explanation of why it will not answer.
    pub refusal: Text,
    /// The key under which the reasoning came, if any has.
    pub reasoning_key: Option<ReasoningKey>,
    /// The role of the message.
    pub role: Cow<'static, str>,
    /// Chat's word for why the choice ended.
    pub finish_reason: Cow<'static, str>,
    /// The tool calls.
    pub calls: Calls,
    /// The logprobs, if any came.
    pub logprobs: Option<Box<Segments>>,
    /// The `token_id` of each delta that had one.
    pub delta_token_ids: Vec<u32>,
    /// The choice's other members.
    pub extra: Fields,
    /// The message's other members.
    pub message_extra: Fields,
    /// A chat `message` has brought text, so this server may send messages in place of deltas.
    pub(crate) has_message_text: bool,
}

impl Choice {
    /// Whether the choice ended because the model had no more to say.
    pub fn is_complete(&self) -> bool {
        Outcome::is_finished(&self.finish_reason)
    }

    /// Whether the choice has calls, and was cut short.
    pub fn is_cut_with_calls(&self) -> bool {
        self.finish_reason == "length"
            && (!self.calls.is_empty() || self.message_extra.contains(b"function_call"))
    }

    /// The message's calls. A finished answer leaves out those that the server has taken back.
    pub fn listed_calls(&self) -> Vec<&Call> {
        let mut calls = self.calls.listed();
        calls.retain(|call| !(call.is_withdrawn() && self.is_complete()));
        calls
    }

    /// The server's own word for why the choice ended.
    pub fn native_finish_reason(&self) -> Cow<'_, str> {
        let native = self.extra.raw("native_finish_reason").and_then(json::as_text);
        native.unwrap_or(Cow::Borrowed(&self.finish_reason))
    }

    /// The ids that the server listed beside the text, if any. It fails if one of them is no id.
    pub fn token_ids(&self) -> json::Result<Vec<u32>> {
        let listed = self.extra.raw("token_ids").or_else(|| self.extra.raw("response_token_ids"));
        match listed.or_else(|| self.message_extra.raw("token_ids")) {
            Some(list) => Reader::trusted(list).integers(),
            None => Ok(self.delta_token_ids.clone()),
        }
    }

    /// A block's text so far.
    pub fn text(&self, block: Block) -> &Text {
        match block {
            Block::Content => &self.content,
            Block::Reasoning => &self.reasoning,
            Block::Refusal => &self.refusal,
            Block::Call(number) => self.calls.get(number).arguments.joined(),
        }
    }

    /// Whether a block's text ends in the first half of a surrogate pair.
    pub(super) fn ends_in_half_pair(&self, block: Block) -> bool {
        self.text(block).whole().len() > self.text(block).settled().len()
    }

    /// Appends a JSON string to a block, and returns the text that it gained.
    #[inline(always)]
    pub(super) fn append(&mut self, block: Block, piece: Str<'_>, retained: &mut usize) -> &str {
        let text = match block {
            Block::Content => &mut self.content,
            Block::Reasoning => &mut self.reasoning,
            Block::Refusal => &mut self.refusal,
            Block::Call(number) => {
                return self.calls.get_mut(number).arguments.append(piece, retained);
            }
        };
        let gained = text.append(piece);
        *retained += gained;
        // With `get`, nothing is left of this line if nobody listens.
        text.settled().get(text.settled().len() - gained..).unwrap_or_default()
    }

    /// Like [`append`](Self::append), for text that is already decoded.
    #[inline(always)]
    pub(super) fn append_decoded(
        &mut self,
        block: Block,
        piece: &str,
        retained: &mut usize,
    ) -> &str {
        let text = match block {
            Block::Content => &mut self.content,
            Block::Reasoning => &mut self.reasoning,
            Block::Refusal => &mut self.refusal,
            Block::Call(number) => {
                return self.calls.get_mut(number).arguments.append_decoded(piece, retained);
            }
        };
        let before = text.settled().len();
        text.push_str(piece);
        *retained += text.settled().len() - before;
        text.settled().get(before..).unwrap_or_default()
    }

    #[inline]
    pub(super) fn fields_mut(&mut self, place: Place) -> &mut Fields {
        match place {
            Place::Choice => &mut self.extra,
            Place::Message => &mut self.message_extra,
            Place::Call(number) => &mut self.calls.get_mut(number).extra,
            Place::Function(number) => &mut self.calls.get_mut(number).function_extra,
        }
    }
}
