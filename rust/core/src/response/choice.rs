//! One choice of the response being built.

use super::rules::{self, Rule};
use super::{Calls, Fields};
use crate::chunk::{ChoiceChunk, Delta, DeltaChunk, Part, Texts};
use crate::syntax::json::{Str, Text, write::compact_text};
use crate::tokens::logprobs::{Budget, Logprobs, Segments};
use crate::{Error, Limit, Limits};

/// A token id here, and as an item of a Python list.
const TOKEN_ID_BYTES: usize = 44;

/// Empty strings stand for what has not come.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Choice {
    pub index: i64,
    pub content: Text,
    pub reasoning: Text,
    pub refusal: Text,
    /// Whether reasoning came as `reasoning_content`, and as `reasoning`.
    pub reasoning_keys: [bool; 2],
    pub role: String,
    pub finish_reason: String,
    pub calls: Calls,
    pub logprobs: Option<Box<Segments>>,
    /// The `token_id` of each delta that had one.
    pub delta_token_ids: Vec<u32>,
    pub extra: Fields,
    pub message_extra: Fields,
    /// A `message` has brought text, so this server may send them in place of deltas.
    has_message_text: bool,
}

impl Choice {
    pub(crate) fn new(index: i64) -> Self {
        Self { index, ..Self::default() }
    }

    /// Whether the choice ended because the model had no more to say.
    pub fn is_complete(&self) -> bool {
        matches!(&*self.finish_reason, "stop" | "tool_calls" | "function_call")
    }

    #[inline]
    pub(crate) fn push_token_id(&mut self, id: u32, kept: &mut usize) {
        self.delta_token_ids.push(id);
        *kept += TOKEN_ID_BYTES;
    }

    pub(crate) fn merge(
        &mut self,
        chunk: &ChoiceChunk<'_>,
        limits: &Limits,
        kept: &mut usize,
        mut news: Option<&mut Delta>,
    ) -> Result<(), Error> {
        if let Some(rows) = &chunk.logprobs {
            self.merge_logprobs(rows, kept)?;
        }
        self.extra.merge_all(&chunk.extras, rules::choice, kept);
        let before = self.lengths();
        let mut merged = self.merge_delta(&chunk.delta, false, limits, kept, news.as_deref_mut());
        if let Some(message) = &chunk.message {
            let rest = self.take_message_texts(message);
            merged = merged.and(self.merge_delta(&rest, true, limits, kept, news.as_deref_mut()));
        }
        let finish_reason = chunk.finish_reason.decode();
        if !finish_reason.is_empty() && finish_reason != self.finish_reason {
            *kept = *kept + finish_reason.len() - self.finish_reason.len();
            self.finish_reason = finish_reason.into_owned();
            [&mut self.content, &mut self.reasoning, &mut self.refusal]
                .into_iter()
                .for_each(Text::settle);
            if let Some(news) = &mut news {
                news.finish_reason = Some(self.finish_reason.clone());
            }
        }
        self.account_for_texts(before, kept, news);
        merged
    }

    /// A `message` may repeat all that has come. Adds its new text, and returns what else is new.
    fn take_message_texts<'a>(&mut self, message: &DeltaChunk<'a>) -> DeltaChunk<'a> {
        let mut rest = message.clone();
        if !(self.content.is_empty() && self.reasoning.is_empty()) {
            rest.parts.clear();
        }
        let Texts { content, refusal, reasoning, reasoning_content } = &mut rest.texts;
        let (mut brings_text, piecemeal) = (false, self.has_message_text);
        let mut take = |known: &mut Text, given: &mut Option<Str<'a>>| {
            let text = given.unwrap_or_default().decode();
            if known.is_empty() {
                brings_text |= !text.is_empty();
            } else if given.take().is_some() {
                let new = text.strip_prefix(known.settled()).or(piecemeal.then_some(&*text));
                known.push_str(new.unwrap_or_default());
            }
        };
        if reasoning_content.is_some_and(|text| !text.is_empty()) && !self.reasoning.is_empty() {
            *reasoning = None;
        }
        take(&mut self.content, content);
        take(&mut self.refusal, refusal);
        take(&mut self.reasoning, reasoning_content);
        take(&mut self.reasoning, reasoning);
        self.has_message_text |= brings_text;
        self.calls.drop_known(&mut rest.calls);
        rest.extras.retain(|member| !self.message_extra.contains(&member.key.bytes()));
        rest
    }

    fn merge_logprobs(&mut self, rows: &Logprobs, kept: &mut usize) -> Result<(), Error> {
        if self.logprobs.is_none() && !rows.has_lists() {
            return Ok(());
        }
        let logprobs = self.logprobs.get_or_insert_default();
        if logprobs.size() + rows.size() > Budget::MAX_SIZE {
            return Err(Error::Limit(Limit::ResponseBytes, Budget::MAX_SIZE));
        }
        let checkpoint = logprobs.open_mut().checkpoint();
        logprobs.open_mut().append(rows);
        if !self.content.is_empty() {
            logprobs.note_earlier_text(checkpoint);
        }
        *kept += rows.size();
        Ok(())
    }

    fn merge_delta(
        &mut self,
        delta: &DeltaChunk<'_>,
        whole: bool,
        limits: &Limits,
        kept: &mut usize,
        mut news: Option<&mut Delta>,
    ) -> Result<(), Error> {
        if self.role.is_empty() {
            self.role = delta.role.decode().into_owned();
            *kept += self.role.len();
        }
        self.append_texts(&delta.texts);
        if let Some((id, _)) = delta.token_id {
            self.push_token_id(id, kept);
        }
        for &part in &delta.parts {
            match part {
                Part::Text(text) => drop(self.content.append(text)),
                Part::Thinking(text) => {
                    self.append_texts(&Texts { reasoning_content: Some(text), ..Texts::default() });
                }
                Part::Literal(text) => self.content.push_str(&String::from_utf8_lossy(text)),
                Part::Json(value) => self.content.push_str(&compact_text(value)),
                Part::Other(part) => {
                    let list = [b"[", part, b"]"].concat();
                    self.message_extra.merge(b"content_parts", &list, Rule::Append, kept);
                }
            }
        }
        let rules = if whole { rules::whole_message } else { rules::message };
        self.message_extra.merge_all(&delta.extras, rules, kept);
        delta.calls.iter().try_for_each(|call| {
            self.calls.merge(call, whole, limits, kept, news.as_mut().map(|news| &mut news.calls))
        })
    }

    #[inline]
    pub(crate) fn append_texts(&mut self, texts: &Texts<'_>) {
        if let Some(content) = texts.content {
            self.content.append(content);
        }
        if let Some(refusal) = texts.refusal {
            self.refusal.append(refusal);
        }
        let spellings = [texts.reasoning_content, texts.reasoning];
        let [long, short] = spellings.map(|text| text.filter(|text| !text.is_empty()));
        if let Some(reasoning) = long.or(short) {
            self.reasoning.append(reasoning);
            self.reasoning_keys[0] |= long.is_some();
            self.reasoning_keys[1] |= short.is_some();
        }
    }

    #[inline]
    pub(crate) fn lengths(&self) -> [usize; 3] {
        [&self.content, &self.reasoning, &self.refusal].map(|text| text.settled().len())
    }

    /// Counts, and reports, the text gained since `before`.
    #[inline]
    pub(crate) fn account_for_texts(
        &self,
        before: [usize; 3],
        kept: &mut usize,
        news: Option<&mut Delta>,
    ) {
        *kept += self.lengths().iter().sum::<usize>() - before.iter().sum::<usize>();
        if let Some(news) = news {
            news.index = self.index;
            news.content.push_str(&self.content.settled()[before[0]..]);
            news.reasoning.push_str(&self.reasoning.settled()[before[1]..]);
            news.refusal.push_str(&self.refusal.settled()[before[2]..]);
        }
    }
}
