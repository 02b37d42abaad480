//! Merges the frames of a `/generate` response into a completion, with a choice for each sequence.
//!
//! Whatever has no place of its own in a choice, which is most of `meta_info`, is kept as a member.

use super::body::write_sequence;
use super::frame::{Frame, KEPT_LISTS};
use super::sequences::Sequences;
use super::{Output, Scored};
use crate::Error;
use crate::api::errors::read_error;
use crate::api::{Read, ReaderOptions, Reading};
use crate::model::event::{Block, ChoiceId, Finish, Member, Place, Sink, state_of};
use crate::model::response::{Builder, Response, usage};
use crate::syntax::body::{self, Origin};
use crate::syntax::json::{self, write::Json};
use crate::syntax::template::Input;
use crate::tokens::logprobs::{Entry, Logprobs};

/// Keys that mean something else in a choice, so a member of `meta_info` gets a prefix instead.
const TAKEN_KEYS: [&str; 10] = [
    "index",
    "text",
    "delta",
    "message",
    "logprobs",
    "token_ids",
    "tool_calls",
    "usage",
    "error",
    "native_finish_reason",
];

/// The tokens of the prompt, of the completion, from the cache and of reasoning, where known.
type Counts = [Option<u64>; 4];

/// The reader of one response, streamed in either mode or not at all.
#[derive(Clone, Debug)]
pub struct Reader {
    sequences: Sequences,
    /// In the order of the choices' positions.
    counts: Vec<Counts>,
    totals: Counts,
    has_whole_response: bool,
    is_batch: bool,
    is_streamed: bool,
}

impl Reader {
    /// A reader that has read nothing.
    pub fn new(options: ReaderOptions) -> Self {
        Self {
            sequences: Sequences::new(None, !options.skips_template),
            counts: Vec::new(),
            totals: Counts::default(),
            has_whole_response: false,
            is_batch: false,
            is_streamed: false,
        }
    }

    /// The usage is the sum of the latest counts of all sequences.
    fn merge_usage(
        &mut self,
        choice: ChoiceId,
        frame: &Frame<'_>,
        builder: &mut Builder<'_, impl Sink>,
    ) {
        let given = [
            frame.prompt_tokens,
            frame.completion_tokens,
            frame.cached_tokens,
            frame.reasoning_tokens,
        ];
        let (known, before) = (state_of(&mut self.counts, choice), self.totals);
        for ((given, known), total) in given.into_iter().zip(known).zip(&mut self.totals) {
            if let Some(count) = given {
                let others = total.unwrap_or(0).wrapping_sub(known.replace(count).unwrap_or(0));
                *total = Some(others.wrapping_add(count));
            }
        }
        if self.totals == before {
            return;
        }
        let [prompt, completion, cache_read, reasoning] = self.totals;
        let counts =
            usage::Counts { prompt, completion, cache_read, reasoning, ..Default::default() };
        let mut usage = Vec::with_capacity(192);
        counts.write_chat(usage.raw("{"));
        builder.usage(usage.raw("}"));
    }

    fn merge(
        &mut self,
        frame: &Frame<'_>,
        output: &Output,
        builder: &mut Builder<'_, impl Sink>,
    ) -> Result<(), Error> {
        let index = i64::from(output.index.unwrap_or(0));
        if builder.response.is_full {
            if let Some(choice) = builder.response.find_choice(index) {
                self.merge_usage(choice, frame, builder);
            }
            return Ok(());
        }
        builder.header([frame.id, b"", b""], builder.response.choices.is_empty());
        let choice = builder.open_choice(index)?;
        self.merge_usage(choice, frame, builder);
        if !output.logprobs.is_empty() {
            builder.logprobs(choice, &logprob_rows(output), b"")?;
        }
        members(frame, output, |key, value| {
            builder.member(choice, Place::Choice, Member { key, value })
        });
        builder.decoded_text(choice, Block::Content, output.text.as_deref().unwrap_or_default());
        if let Some(finish) = frame.finish.filter(|_| !output.has_failed()) {
            merge_finish(choice, finish, output, builder);
        }
        builder.flush(choice);
        builder.check_size()
    }
}

impl Read for Reader {
    fn read(
        &mut self,
        frame: &body::Frame<'_>,
        number: u64,
        builder: &mut Builder<'_, impl Sink>,
    ) -> Result<Reading, Error> {
        let payload = frame.data.unwrap_or_default().trim_ascii();
        let is_named = !matches!(frame.name, b"" | b"message");
        let is_other_event = is_named && memchr::memmem::find(payload, b"\"meta_info\"").is_none();
        if is_other_event || frame.name == b"error" || payload == b"[]" {
            return Ok(Reading::Unknown);
        }
        let origin = frame.origin;
        let position =
            if let Origin::Item(position) = origin { Some(position as u32) } else { None };
        let retained = self.sequences.retained_bytes;
        let (frame, output) = self.sequences.read(payload, position, number, builder.limits)?;
        builder.retain(self.sequences.retained_bytes - retained);
        self.is_batch |= frame.index.is_some();
        self.is_streamed |= matches!(origin, Origin::Event(_));
        self.has_whole_response = number == 1
            && origin == Origin::Value
            && frame.index.is_none()
            && frame.finish.is_some();
        let merged = self.merge(&frame, &output, builder);
        match frame.finish.filter(|_| output.has_failed()) {
            Some(finish) => Err(abort_error(finish, payload)),
            None => merged.map(|()| Reading::Known),
        }
    }

    /// Frames grow, so no template fits them. The `repeats` module is this API's fast path.
    fn replay(&mut self, _: &[u8], _: Input, _: &mut Builder<'_, impl Sink>) -> Option<usize> {
        None
    }

    fn forget_template(&mut self) {}

    fn template_margins(&self) -> (usize, usize) {
        (0, 0)
    }

    fn has_whole_response(&self) -> bool {
        self.has_whole_response
    }

    fn shortfall(&self, _: &Response, event_count: u64) -> Option<String> {
        self.sequences.shortfall(event_count)
    }

    fn needs_done(&self) -> bool {
        self.is_batch && self.is_streamed
    }

    fn write_body(&self, response: &Response, out: &mut Vec<u8>) -> bool {
        let [open, close] =
            if self.is_batch || response.choices.len() != 1 { ["[", "]"] } else { ["", ""] };
        out.raw(open);
        response.listed_choices().into_iter().for_each(|choice| write_sequence(choice, out));
        out.raw(close);
        true
    }
}

/// The error for an abort with a status code. SGLang calls its type `err_type`.
fn abort_error(finish: &[u8], payload: &[u8]) -> Error {
    let mut error = read_error(finish, payload);
    if let (Error::Upstream(upstream), [kind @ [_, ..]]) =
        (&mut error, json::pick(finish, ["err_type"]))
    {
        upstream.kind = Some(kind.to_vec());
    }
    error
}

/// Visits the members that a frame gives its choice.
fn members(frame: &Frame<'_>, output: &Output, mut visit: impl FnMut(&[u8], &[u8])) {
    for &(key, value) in &frame.others {
        let key = key.bytes();
        match &*key {
            // The usage has the running total, and a relay need not send it twice in each chunk.
            b"completion_tokens" | b"output_token_logprobs_length" if frame.finish.is_none() => {}
            key if TAKEN_KEYS.iter().any(|taken| taken.as_bytes() == key) => {
                visit(&[b"meta_", key].concat(), value)
            }
            key => visit(key, value),
        }
    }
    let prompt_lists = output.prompt_logprobs.iter().flatten();
    let prompt_keys = [&b"input_token_logprobs"[..], b"input_top_logprobs"];
    let lists = prompt_keys.into_iter().zip(prompt_lists).chain([
        (&b"prompt_token_ids"[..], &output.prompt_ids),
        (b"input_token_ids_logprobs", &output.prompt_asked_logprobs),
    ]);
    let lists = lists.chain(KEPT_LISTS.map(str::as_bytes).into_iter().zip(&output.kept_rows));
    lists.filter(|(_, list)| !list.is_empty()).for_each(|(key, list)| visit(key, list));
    visit(b"token_ids", Vec::new().integers(output.ids.iter().copied()));
}

fn logprob_rows(output: &Output) -> Logprobs {
    let (mut rows, mut spelling) = (Logprobs::default(), Vec::new());
    for (position, sampled) in output.logprobs.iter().enumerate() {
        let top = output.top.get(position);
        top.into_iter().flatten().for_each(|it| rows.push_alternative(&entry(it, &mut spelling)));
        rows.push_sampled(&entry(sampled, &mut spelling), top.is_some());
    }
    rows
}

/// A token that came without its text is spelled as vLLM spells an id.
fn entry<'a>(scored: &'a Scored, spelling: &'a mut Vec<u8>) -> Entry<'a> {
    spelling.clear();
    let token = match &scored.text {
        Some(text) => text.as_bytes(),
        None => spelling.raw("token_id:").integer(scored.id),
    };
    let logprob = Some(scored.logprob).filter(|logprob| !logprob.is_nan());
    Entry { token, logprob, id: u32::try_from(scored.id).ok(), ..Entry::default() }
}

/// Chat has no word for an abort. It is `length`, so that nobody takes it for a finished answer.
fn merge_finish(
    choice: ChoiceId,
    finish: &[u8],
    output: &Output,
    builder: &mut Builder<'_, impl Sink>,
) {
    let (reason, native_reason) = match output.finish_reason.as_deref() {
        Some(reason @ ("stop" | "length")) => (reason, None),
        _ => ("length", Some("abort")),
    };
    let [matched] = json::pick(finish, ["matched"]);
    let native = native_reason.map(json::quoted).unwrap_or_default();
    for (key, value) in
        [("finish_details", finish), ("stop_reason", matched), ("native_finish_reason", &native)]
    {
        if !value.is_empty() {
            builder.member(choice, Place::Choice, Member { key: key.as_bytes(), value });
        }
    }
    let stop_reason = output.stop_reason.as_ref();
    builder.finish(choice, Finish { reason, native_reason, stop_reason });
}
