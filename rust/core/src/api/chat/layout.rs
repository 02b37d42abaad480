//! The bytes that all chunks of a written stream have in common.
//!
//! Nearly every chunk holds one piece of text and nothing else. Such a chunk is a lead, the text and
//! a tail, and the lead is kept for as long as the text goes to the same block of the same choice.

use super::pending::PendingChoice;
use crate::api::Style;
use crate::model::event::{Api, Block, Header};
use crate::syntax::json::write::Json;
use crate::syntax::sse::TextFrame;

#[derive(Clone, Debug)]
pub(super) struct Layout {
    /// A chunk up to its text: `data: {"id":…,"choices":[{"index":0,"delta":{"content":"`.
    lead: Vec<u8>,
    /// The position of the choice, and the block, that `lead` leads to.
    target: Option<(usize, Block)>,
    /// What follows that block's text.
    tail: &'static str,
    /// The offsets in `lead` of the end of the header and of the first choice.
    header_end: usize,
    choices_start: usize,
    pub style: Style,
}

const CHOICES: &str = ",\"choices\":[";

impl Layout {
    pub fn new(style: Style) -> Self {
        Self { lead: Vec::new(), target: None, tail: "", header_end: 0, choices_start: 0, style }
    }

    pub fn set_header(&mut self, header: &Header<'_>) {
        let is_chat = self.style.api == Api::Chat;
        let object = if is_chat { "chat.completion.chunk" } else { "text_completion" };
        let mut lead = Vec::with_capacity(184 + header.model.len());
        lead.raw("data: {").key("id").string(header.id).key("object").string(object);
        lead.key("created").integer(header.created).key("model").string(header.model);
        let header_end = lead.len();
        // A fingerprint that has already come stays.
        let rest = &self.lead[self.header_end..self.choices_start];
        self.choices_start =
            lead.raw(if rest.is_empty() { CHOICES.as_bytes() } else { rest }).len();
        (self.lead, self.header_end, self.target) = (lead, header_end, None);
    }

    /// Puts a `system_fingerprint` into every chunk from now on, and says whether it is a new one.
    pub fn set_fingerprint(&mut self, value: &[u8]) -> bool {
        let earlier = self.lead[self.header_end..self.choices_start].to_vec();
        self.lead.truncate(self.header_end);
        self.lead.raw(",\"system_fingerprint\":").one_line(value).raw(CHOICES);
        (self.choices_start, self.target) = (self.lead.len(), None);
        self.lead[self.header_end..] != earlier
    }

    /// Starts a chunk and its list of choices.
    pub fn open(&mut self, out: &mut Vec<u8>) {
        // A stream may fail, or end, before anything has said what it is.
        if self.header_end == 0 {
            self.set_header(&Header { api: self.style.api, id: "", model: "", created: 0 });
        }
        out.raw(&self.lead[..self.choices_start]);
    }

    #[inline(always)]
    pub fn leads_to(&self, position: usize, block: Block) -> bool {
        self.target == Some((position, block))
    }

    pub fn forget_target(&mut self) {
        self.target = None;
    }

    pub fn lead_to(&mut self, position: usize, block: Block, choice: &PendingChoice) {
        macro_rules! tail {
            ($closers:literal) => {
                match self.style.ends_with_usage {
                    true => concat!(
                        $closers,
                        ",\"logprobs\":null,\"finish_reason\":null}],\"usage\":null}\n\n"
                    ),
                    false => concat!($closers, ",\"logprobs\":null,\"finish_reason\":null}]}\n\n"),
                }
            };
        }
        self.target = Some((position, block));
        self.lead.truncate(self.choices_start);
        let lead = self.lead.raw("{\"index\":").integer(choice.delta.index);
        self.tail = tail!("\"}");
        match block {
            _ if self.style.api == Api::Completions => {
                lead.raw(",\"text\":\"");
                self.tail = tail!("\"");
            }
            Block::Content => _ = lead.raw(",\"delta\":{\"content\":\""),
            Block::Refusal => _ = lead.raw(",\"delta\":{\"refusal\":\""),
            Block::Reasoning => {
                let key = choice.reasoning_key(&self.style).names()[0];
                lead.raw(",\"delta\":{").key(key).raw("\"");
            }
            Block::Call(number) => {
                let call = choice.wire_call(number);
                let [function, arguments] = call.keys();
                lead.raw(",\"delta\":{\"tool_calls\":[{\"index\":").integer(call.index);
                lead.key(function).raw("{").key(arguments).raw("\"");
                self.tail = tail!("\"}}]}");
            }
        }
    }

    /// The start of the tail, up to where the choice could have more members.
    #[inline]
    pub fn tail_within_choice(&self) -> &'static str {
        let after = if self.style.ends_with_usage { "}],\"usage\":null}\n\n" } else { "}]}\n\n" };
        &self.tail[..self.tail.len() - after.len()]
    }

    #[inline(always)]
    pub fn text_frame<'a>(&'a self, text: &'a str, may_need_escapes: bool) -> TextFrame<'a> {
        TextFrame { lead: &self.lead, text, tail: self.tail.as_bytes(), may_need_escapes }
    }
}
