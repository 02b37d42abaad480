//! Merges the parts of one candidate into its choice.

use super::chunk::{CallChunk, CandidateChunk, Part, Value};
use super::json_path::Step;
use super::logprobs;
use super::partial_args::PartialArgs;
use super::sources::Sources;
use crate::Error;
use crate::api::turns::{GEMINI_FORMAT, Signature};
use crate::model::event::{
    Block, CallHead, ChoiceId, Finish, Member, Outcome, Place, ReasoningKey, Sink,
};
use crate::model::response::Builder;
use crate::model::response::rules::Rule;
use crate::syntax::json::write::{Json, compact_text};
use crate::syntax::json::{self, Reader, Str};
use crate::tokens::logprobs::{Budget, Logprobs};

/// What must be remembered of a candidate between chunks.
#[derive(Clone, Debug, Default)]
pub struct Candidate {
    pub choice: ChoiceId,
    /// Gemini's word for why it ended, if one has come.
    ending: Option<Ending>,
    /// The block that the latest text went to, unless a call has followed.
    open_text: Option<Block>,
    /// The number and the arguments of a call that is being streamed.
    open_call: Option<(usize, PartialArgs)>,
    /// That call has promised more of a string.
    is_within_string: bool,
    /// A call has ended there.
    has_cut_call: bool,
    signature_count: usize,
    sources: Sources,
}

#[derive(Clone, Debug)]
enum Ending {
    FinishReason(String),
    BlockReason(String),
}

impl Candidate {
    pub fn new(choice: ChoiceId) -> Self {
        Self { choice, ..Self::default() }
    }

    pub fn has_ending(&self) -> bool {
        self.ending.is_some()
    }

    fn has_stopped(&self) -> bool {
        matches!(&self.ending, Some(Ending::FinishReason(word)) if word == "STOP")
    }

    /// Notes that the prompt was refused, so that there is no answer.
    pub fn block(&mut self, reason: String) {
        self.ending = Some(Ending::BlockReason(reason));
    }

    /// Remembers a `finishReason`, given as JSON, in place of any earlier one.
    pub fn note_finish_reason(&mut self, value: &[u8], builder: &mut Builder<'_, impl Sink>) {
        // Gemini's API and Vertex agree on the numbers of only these.
        let word = match value {
            b"1" => Some("STOP".into()),
            b"2" => Some("MAX_TOKENS".into()),
            b"3" => Some("SAFETY".into()),
            b"4" => Some("RECITATION".into()),
            _ => enum_name(value),
        };
        if let Some(word) = word {
            let known = match self.ending.take() {
                Some(Ending::FinishReason(known) | Ending::BlockReason(known)) => known.len(),
                None => 0,
            };
            builder.retain(word.len().saturating_sub(known));
            self.ending = Some(Ending::FinishReason(word));
        }
    }

    pub fn merge(
        &mut self,
        chunk: &CandidateChunk<'_>,
        is_first_chunk: bool,
        builder: &mut Builder<'_, impl Sink>,
    ) -> Result<(), Error> {
        for &(key, value) in &chunk.extras {
            let member = Member { key: &key.bytes(), value };
            builder.member_by(Rule::Last, self.choice, Place::Choice, member);
        }
        for (key, value) in &chunk.sources {
            self.sources.merge(&key.bytes(), value, &mut builder.response.retained_bytes);
        }
        if !chunk.logprobs.is_empty() {
            self.merge_logprobs(chunk.logprobs, builder)?;
        }
        for part in &chunk.parts {
            if is_first_chunk && !chunk.sources.is_empty() {
                self.sources.part_starts.push(builder.choice(self.choice).content.settled().len());
            }
            self.merge_part(part, builder)?;
            builder.check_size()?;
        }
        // A relay that forwards this chunk must know at once that its ending is wrong.
        if (self.has_cut_call || self.is_within_string) && self.has_stopped() {
            builder.finish(self.choice, Finish { reason: "length", ..Finish::default() });
        }
        Ok(())
    }

    fn merge_logprobs(
        &self,
        result: &[u8],
        builder: &mut Builder<'_, impl Sink>,
    ) -> Result<(), Error> {
        let (object, limits) = (logprobs::in_chat_shape(result), builder.limits);
        let (mut rows, mut reader) = (Logprobs::default(), Reader::trusted(&object));
        rows.read(&mut reader, Budget::new(limits))
            .map_err(|fault| reader.explain(fault, "logprobsResult", limits))?;
        builder.logprobs(self.choice, &rows, &object)
    }

    fn merge_part(
        &mut self,
        part: &Part<'_>,
        builder: &mut Builder<'_, impl Sink>,
    ) -> Result<(), Error> {
        // A signature covers the reasoning so far, so it follows a thought and precedes all else.
        let text = part.text.unwrap_or_default();
        if part.is_thought {
            self.append_text(Block::Reasoning, text, builder);
        }
        if let Some(call) = &part.call {
            self.merge_call(call, part.signature, builder)?;
        } else {
            self.report_signature(part.signature, "", builder);
        }
        if !part.is_thought {
            self.append_text(Block::Content, text, builder);
        }
        if part.has_other_members {
            let value = &[b"[", part.json, b"]"].concat();
            builder.member(self.choice, Place::Message, Member { key: b"content_parts", value });
        }
        Ok(())
    }

    #[inline]
    pub fn append_text(
        &mut self,
        block: Block,
        text: Str<'_>,
        builder: &mut Builder<'_, impl Sink>,
    ) {
        if text.is_empty() {
            return;
        }
        if self.open_text != Some(block) {
            self.close_text(builder);
            self.open_text = Some(block);
            if block == Block::Reasoning {
                builder.reasoning_key(self.choice, ReasoningKey::ReasoningContent);
            }
        }
        builder.text(self.choice, block, text);
    }

    fn close_text(&mut self, builder: &mut Builder<'_, impl Sink>) {
        if let Some(block) = self.open_text.take() {
            builder.close(self.choice, block);
        }
    }

    fn report_signature(
        &mut self,
        signature: Str<'_>,
        call_id: &str,
        builder: &mut Builder<'_, impl Sink>,
    ) {
        if signature.is_empty() {
            return;
        }
        let (format, id, data) = (GEMINI_FORMAT.into(), call_id.into(), signature.decode().into());
        let mut list = b"[".to_vec();
        Signature { format, id, data, ..Signature::default() }.open_detail(&mut list);
        let value = list.key("index").integer(self.signature_count).raw("}]");
        builder.member(self.choice, Place::Message, Member { key: b"reasoning_details", value });
        self.signature_count += 1;
    }

    fn merge_call(
        &mut self,
        call: &CallChunk<'_>,
        signature: Str<'_>,
        builder: &mut Builder<'_, impl Sink>,
    ) -> Result<(), Error> {
        let (choice, id, name) = (self.choice, call.id.decode(), call.name.decode());
        let has_arguments = call.args.is_some() || !call.partial_args.is_empty();
        let continued = self.open_call.as_ref().map(|&(number, _)| number).filter(|&number| {
            name.is_empty() || (!id.is_empty() && builder.choice(choice).calls.get(number).id == id)
        });
        if continued.is_none() {
            self.close_call(builder);
        }
        self.is_within_string = call.is_within_string;
        let known_id = continued.map(|number| builder.choice(choice).calls.get(number).id.clone());
        self.report_signature(signature, known_id.as_deref().unwrap_or(&id), builder);
        let number = match continued {
            Some(number) => number,
            None if name.is_empty() && !has_arguments => return Ok(()),
            None => {
                self.close_text(builder);
                let index = builder.choice(choice).calls.len();
                builder.open_call(choice, index as i64)?
            }
        };
        let head = CallHead { number, index: None, id: &id, kind: "function", name: &name };
        builder.call_head(choice, head, continued.is_none());
        if !signature.is_empty() {
            let value = &mut Vec::new();
            Signature::write_extra_content(&signature.bytes(), value);
            builder.member(choice, Place::Call(number), Member { key: b"extra_content", value });
        }
        if continued.is_none() && !call.will_continue && call.partial_args.is_empty() {
            let arguments = compact_text(call.args.unwrap_or(b"{}"));
            builder.decoded_text(choice, Block::Call(number), &arguments);
            builder.close(choice, Block::Call(number));
            return Ok(());
        }
        self.open_call.get_or_insert_with(|| (number, PartialArgs::default()));
        let mut whole_arguments = Vec::new();
        json::members(call.args.unwrap_or_default(), |key, value| {
            whole_arguments.push((vec![Step::Key(key.decode().into())], Value::Whole(value)));
        });
        for (path, value) in whole_arguments.iter().chain(&call.partial_args) {
            self.set_argument(path, *value, builder)?;
        }
        if !call.will_continue && call.partial_args.is_empty() {
            self.close_call(builder);
        }
        Ok(())
    }

    /// Sets or extends one value in the arguments of the call that is being streamed.
    pub fn set_argument(
        &mut self,
        path: &[Step],
        value: Value<'_>,
        builder: &mut Builder<'_, impl Sink>,
    ) -> Result<(), Error> {
        let Some((number, arguments)) = &mut self.open_call else { return Ok(()) };
        let (mut text, retained) = (Vec::new(), &mut builder.response.retained_bytes);
        let result = arguments.set(path, value, (retained, builder.limits), &mut text);
        builder.decoded_text(self.choice, Block::Call(*number), &String::from_utf8_lossy(&text));
        result
    }

    fn close_call(&mut self, builder: &mut Builder<'_, impl Sink>) {
        if let Some((number, arguments)) = self.open_call.take() {
            let mut text = Vec::new();
            match std::mem::take(&mut self.is_within_string) {
                true => self.has_cut_call = true,
                false => arguments.close(&mut text),
            }
            builder.decoded_text(self.choice, Block::Call(number), &String::from_utf8_lossy(&text));
            builder.close(self.choice, Block::Call(number));
        }
    }

    /// Ends the choice, now that nothing can follow.
    pub fn finish(&mut self, builder: &mut Builder<'_, impl Sink>) {
        let choice = self.choice;
        // Closing the JSON of a call that was cut would make it look whole.
        if self.has_stopped() {
            self.close_call(builder);
        }
        self.sources.report(choice, builder);
        if builder.check_size().is_err() {
            return;
        }
        self.close_text(builder);
        let has_calls = !builder.choice(choice).calls.is_empty();
        let (reason, word) = match &self.ending {
            Some(Ending::FinishReason(word)) if self.has_cut_call && self.has_stopped() => {
                ("length", word)
            }
            Some(Ending::FinishReason(word)) => (Outcome::chat_word(word, has_calls), word),
            Some(Ending::BlockReason(word)) => ("content_filter", word),
            None => return,
        };
        let mut value = Vec::new();
        let member = Member { key: b"native_finish_reason", value: value.string(word) };
        builder.member(choice, Place::Choice, member);
        builder.finish(choice, Finish { reason, native_reason: Some(word), stop_reason: None });
        builder.flush(choice);
    }
}

/// The name or the number of an enum's value, unless it is the default, which says nothing.
pub fn enum_name(value: &[u8]) -> Option<String> {
    let name = json::as_text(value).unwrap_or_else(|| String::from_utf8_lossy(value));
    let is_default = matches!(&*name, "" | "0" | "null") || name.ends_with("_UNSPECIFIED");
    (!is_default).then(|| name.into_owned())
}
