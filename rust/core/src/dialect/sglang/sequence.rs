//! Works out what is new in each frame of one sequence.
//!
//! A cumulative frame repeats all output so far, and an incremental one holds only what is new.
//! Either way, each token and each piece of text is reported exactly once.

use super::frame::{self, Frame, items_after};
use super::{Output, Usage};
use crate::Limits;
use crate::syntax::json::{self, Fault};

/// What has been reported of one sequence so far.
#[derive(Debug, Default)]
pub(super) struct Sequence {
    /// In cumulative mode, the text given so far.
    text: String,
    /// In incremental mode, the length of the text given so far.
    text_bytes: usize,
    /// The number of tokens given so far.
    tokens: usize,
    /// The counts are kept for the last output, since an abort's frame does not count the prompt.
    usage: Option<Usage>,
    has_frames: bool,
    gave_prompt_logprobs: bool,
    finished: bool,
}

const NOT_CUMULATIVE: Fault =
    Fault::Expected(&"all output so far; for incremental frames, pass cumulative=False");
const NOT_INCREMENTAL: Fault =
    Fault::Expected(&"only new output; for cumulative frames, pass cumulative=True");

impl Sequence {
    /// Whether a frame has given this sequence's finish reason.
    pub fn is_finished(&self) -> bool {
        self.finished
    }

    /// How many bytes of text are kept in order to compare them with the next frame.
    pub fn retained_bytes(&self) -> usize {
        self.text.len()
    }

    /// Moves on to `frame`, and returns what is new in it.
    pub fn advance(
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
        self.read_new_tokens(frame, cumulative, repeats, limits, &mut output)?;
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

    fn read_new_tokens(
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

    /// Returns the part of a cumulative frame's text that has not been given yet.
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
