//! SGLang's native `/generate` stream to engine steps.

mod frame;

pub use frame::Scored;

use std::collections::BTreeMap;

use crate::error::excerpt;
use crate::event::StopReason;
use crate::syntax::json::{self, Fault, Reader, Splitter};
use crate::syntax::sse::{Decoder, Keep};
use crate::tokens::vocabulary::TokenId;
use crate::{Error, Limit, Limits};
use frame::{Frame, items_after};

/// What is new in one frame.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Output {
    pub index: Option<u32>,
    pub ids: Vec<TokenId>,
    pub text: Option<String>,
    /// Empty, or one for each id.
    pub logprobs: Vec<Scored>,
    pub top: Vec<Vec<Scored>>,
    pub finish_reason: Option<String>,
    pub stop_reason: Option<StopReason>,
    pub usage: Option<Usage>,
    /// JSON text: `input_token_logprobs`, and `input_top_logprobs` or nothing.
    pub prompt_logprobs: Option<[Vec<u8>; 2]>,
    /// The HTTP status of an abort that is a failure.
    pub status_code: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Usage {
    pub prompt_tokens: u64,
    pub completion_tokens: u64,
    pub cached_tokens: Option<u64>,
}

#[derive(Debug, Default)]
struct Sequence {
    /// In cumulative mode, the text given so far.
    text: String,
    /// In incremental mode, the length of the text given so far.
    text_bytes: usize,
    tokens: usize,
    /// Kept for the last output, since an abort's frame does not count the prompt.
    usage: Option<Usage>,
    has_frames: bool,
    gave_prompt_logprobs: bool,
    finished: bool,
}

#[derive(Debug)]
enum Body {
    Unknown,
    Sse,
    Json(Splitter),
}

#[derive(Debug)]
pub struct StreamReader {
    body: Body,
    decoder: Decoder,
    frames: Frames,
    error: Option<Error>,
}

#[derive(Debug)]
struct Frames {
    cumulative: bool,
    limits: Limits,
    sequences: BTreeMap<u32, Sequence>,
    kept: usize,
    count: u64,
    done: bool,
}

impl StreamReader {
    pub fn new(cumulative: bool, limits: Limits) -> Self {
        let frames = Frames {
            cumulative,
            limits,
            sequences: BTreeMap::new(),
            kept: 0,
            count: 0,
            done: false,
        };
        Self {
            body: Body::Unknown,
            decoder: Decoder::new(&limits, Keep::Strays),
            frames,
            error: None,
        }
    }

    /// The error that has stopped the reader.
    pub fn error(&self) -> Option<&Error> {
        self.error.as_ref()
    }

    pub fn feed(&mut self, mut input: &[u8], outputs: &mut Vec<Output>) {
        while !input.is_empty() && self.error.is_none() && !self.frames.done {
            self.error = self.advance(&mut input, outputs).err();
        }
    }

    fn advance(&mut self, input: &mut &[u8], outputs: &mut Vec<Output>) -> Result<(), Error> {
        match (&mut self.body, input[0]) {
            (Body::Sse, _) => {
                if self.decoder.advance(input)? {
                    self.take_block(outputs)?;
                }
            }
            (Body::Json(splitter), byte) if splitter.takes(byte) => {
                if splitter.advance(input, &self.frames.limits)? {
                    self.frames.take_body(splitter.value(), outputs)?;
                }
            }
            (_, byte) if byte.is_ascii_whitespace() => *input = &input[1..],
            (_, b'<') => {
                return Err(Error::Malformed("expected SSE or JSON, found an HTML page".into()));
            }
            (_, b'{' | b'[') => self.body = Body::Json(Splitter::default()),
            _ => self.body = Body::Sse,
        }
        Ok(())
    }

    fn take_block(&mut self, outputs: &mut Vec<Output>) -> Result<(), Error> {
        let block = self.decoder.block();
        let mut payloads = block.data().into_iter().chain(block.strays());
        if block.name() == b"error" {
            return Err(Error::upstream_text(&String::from_utf8_lossy(
                payloads.next().unwrap_or_default(),
            )));
        }
        payloads.try_for_each(|payload| self.frames.take(payload, None, outputs))
    }

    /// Ends the input.
    pub fn flush(&mut self, outputs: &mut Vec<Output>) {
        if self.error.is_none() {
            self.error = self.check_ending(outputs).err();
        }
    }

    fn check_ending(&mut self, outputs: &mut Vec<Output>) -> Result<(), Error> {
        let mut partial = matches!(&self.body, Body::Json(splitter) if splitter.is_mid_value());
        let mid_field = self.decoder.is_mid_field();
        if !self.frames.done && self.decoder.flush() {
            let block = self.decoder.block();
            match block.data().or(block.strays()) {
                Some(data)
                    if data == b"[DONE]" || json::check(data, &self.frames.limits).is_ok() =>
                {
                    self.take_block(outputs)?;
                }
                data => partial = mid_field || data.is_some(),
            }
        }
        let Frames { sequences, count, .. } = &self.frames;
        if matches!(self.body, Body::Sse) && !self.decoder.saw_sse() && *count == 0 {
            return Err(Error::Malformed("expected SSE or JSON, found neither".into()));
        }
        let ending = match sequences.iter().find(|(_, sequence)| !sequence.finished) {
            _ if partial => format!("within frame {}", count + 1),
            Some((index, _)) => format!("after frame {count}, with sequence {index} unfinished"),
            None if sequences.is_empty() => "before any frame came".to_owned(),
            None => return Ok(()),
        };
        Err(Error::Truncated(format!("the stream ended {ending}")))
    }
}

impl Frames {
    /// A non-streaming reply: one frame, or a batch's list of them.
    fn take_body(&mut self, body: &[u8], outputs: &mut Vec<Output>) -> Result<(), Error> {
        if body[0] != b'[' || json::check(body, &self.limits).is_err() {
            return self.take(body, None, outputs);
        }
        let mut items = Vec::new();
        json::items(body, |item| items.push(item));
        (0..).zip(items).try_for_each(|(position, item)| self.take(item, Some(position), outputs))
    }

    fn take(
        &mut self,
        payload: &[u8],
        position: Option<u32>,
        outputs: &mut Vec<Output>,
    ) -> Result<(), Error> {
        let payload = payload.trim_ascii();
        self.done |= payload == b"[DONE]";
        if self.done || payload.is_empty() {
            return Ok(());
        }
        self.count += 1;
        let (count, limits) = (self.count, self.limits);
        let mut reader = Reader::new(payload, &limits);
        let mut frame = Frame::read(&mut reader)
            .map_err(|f| reader.explain(f, &format!("frame {count}"), &limits))?;
        let unwrapped =
            || ["message", "detail"].iter().any(|key| json::member(payload, key).is_some());
        if let Some(report) =
            frame.error.or_else(|| (!frame.has_meta_info && unwrapped()).then_some(payload))
        {
            return Err(crate::dialect::report::read_error(report, payload));
        }
        if !frame.has_meta_info {
            let found = excerpt(payload);
            return Err(Error::Malformed(format!(
                "frame {count}: expected SGLang's meta_info, found {found}"
            )));
        }
        frame.index = frame.index.or(position);
        let sequence = self.sequences.entry(frame.index.unwrap_or(0)).or_default();
        let text_before = sequence.text.len();
        let output =
            sequence.take(&frame, self.cumulative, &limits).map_err(|fault| match fault {
                Fault::Limit(limit) => limits.exceeded(limit),
                Fault::Expected(wanted) => {
                    Error::Malformed(format!("frame {count}: expected {wanted}"))
                }
            })?;
        self.kept += sequence.text.len() - text_before;
        limits.check(Limit::Choices, self.sequences.len())?;
        limits.check(Limit::ResponseBytes, self.kept)?;
        outputs.push(output);
        Ok(())
    }
}

const NOT_CUMULATIVE: Fault =
    Fault::Expected(&"all output so far; for incremental frames, pass cumulative=False");
const NOT_INCREMENTAL: Fault =
    Fault::Expected(&"only new output; for cumulative frames, pass cumulative=True");

impl Sequence {
    fn take(
        &mut self,
        frame: &Frame<'_>,
        cumulative: bool,
        limits: &Limits,
    ) -> json::Result<Output> {
        let mut output = Output { index: frame.index, ..Output::default() };
        let mut repeats = false;
        if let Some(finish) = frame.finish.map(frame::finish).transpose()? {
            repeats = finish.is_abort && !cumulative && self.is_repeated_in(frame)?;
            output.finish_reason = Some(finish.reason);
            output.stop_reason = finish.matched;
            output.status_code = finish.status_code;
            self.finished = true;
        }
        self.take_tokens(frame, cumulative, repeats, limits, &mut output)?;
        if let Some(text) = frame.text.map(|text| text.decode()) {
            let new = match (cumulative, repeats) {
                (true, _) => self.new_text(&text)?,
                (false, true) => self.unrepeated_text(&text, !output.ids.is_empty()).to_owned(),
                (false, false) => text.into_owned(),
            };
            self.text_bytes += new.len();
            output.text = Some(new);
        }
        if !std::mem::replace(&mut self.has_frames, true) || self.finished {
            let completion_tokens = frame.completion_tokens.unwrap_or(self.tokens as u64);
            self.usage = match frame.prompt_tokens {
                Some(prompt_tokens) => Some(Usage {
                    prompt_tokens,
                    completion_tokens,
                    cached_tokens: frame.cached_tokens,
                }),
                None => self.usage.map(|first| Usage { completion_tokens, ..first }),
            };
            output.usage = self.usage;
        }
        if !frame.input_logprobs.is_empty()
            && !std::mem::replace(&mut self.gave_prompt_logprobs, true)
        {
            output.prompt_logprobs =
                Some([frame.input_logprobs.to_vec(), frame.input_top.to_vec()]);
        }
        Ok(output)
    }

    /// Whether an incremental abort repeats the answer.
    ///
    /// A request that is aborted while it waits in SGLang's queue ends with all of its text and
    /// logprobs, and its last id once more. One that was running ends with only what is new. The
    /// running total tells the two apart, because it does not count the repeated id.
    fn is_repeated_in(&self, frame: &Frame<'_>) -> json::Result<bool> {
        let (ids, count) = items_after(frame.ids, 0, frame::token_id)?;
        let ends_in_repeat = match ids[..] {
            [] => false,
            [_] => self.tokens > 0,
            [.., last, again] => last == again,
        };
        Ok(ends_in_repeat && frame.completion_tokens == Some((self.tokens + count - 1) as u64))
    }

    /// What is new in the text of an abort that repeats the answer.
    ///
    /// SGLang joins the frames that a slow client has not read yet. The text of those comes first,
    /// and then again as the end of the whole answer.
    fn unrepeated_text<'a>(&self, text: &'a str, was_joined: bool) -> &'a str {
        let unseen = text.len().saturating_sub(self.text_bytes);
        let new = if was_joined { unseen / 2 } else { unseen };
        text.get(text.len() - new..).unwrap_or_default()
    }

    fn take_tokens(
        &mut self,
        frame: &Frame<'_>,
        cumulative: bool,
        repeats: bool,
        limits: &Limits,
        output: &mut Output,
    ) -> json::Result<()> {
        let seen = if cumulative { self.tokens } else { 0 };
        let (mut ids, id_count) = items_after(frame.ids, seen, frame::token_id)?;
        output.logprobs = items_after(frame.logprobs, seen, frame::scored)?.0;
        output.top = items_after(frame.top, seen, |reader| frame::top_row(reader, limits))?.0;
        if repeats {
            ids.pop();
        } else if let Some(total) =
            frame.completion_tokens.filter(|_| self.tokens > 0 && id_count > 0)
        {
            // Nothing in a frame names the mode, but the running total gives a wrong guess away.
            let fits_cumulative = id_count as u64 == total;
            let fits_incremental = (self.tokens + id_count) as u64 == total;
            if (cumulative && fits_incremental) || (!cumulative && fits_cumulative) {
                return Err(if cumulative { NOT_CUMULATIVE } else { NOT_INCREMENTAL });
            }
        }
        output.ids = if frame.ids.is_empty() {
            output.logprobs.iter().map(|entry| entry.id).collect()
        } else {
            ids
        };
        let new = output.ids.len();
        if (!frame.logprobs.is_empty() && output.logprobs.len() < new)
            || (!frame.top.is_empty() && output.top.len() < new)
        {
            return Err(Fault::Expected(&"logprobs for each of output_ids"));
        }
        output.logprobs.truncate(new);
        output.top.truncate(new);
        self.tokens += new;
        Ok(())
    }

    fn new_text(&mut self, whole: &str) -> json::Result<String> {
        // A character that is still incomplete may be rewritten by the next frame.
        let whole =
            if self.finished { whole } else { whole.trim_end_matches(char::REPLACEMENT_CHARACTER) };
        match whole.strip_prefix(&self.text) {
            Some(new) => {
                self.text.push_str(new);
                Ok(new.to_owned())
            }
            // The server has trimmed a stop string.
            None if self.text.starts_with(whole) => Ok(String::new()),
            None => Err(NOT_CUMULATIVE),
        }
    }
}
