//! Works out what is new in each frame of one sequence.
//!
//! A cumulative frame repeats all output so far, and an incremental one holds only what is new.
//! Either way, each token and each piece of text is reported exactly once.

use super::frame::{self, Frame, Repeats};
use super::repeats::Text;
use super::{Output, Usage};
use crate::Limits;
use crate::syntax::json::{self, Fault, write::Json};

/// What the frames of a stream hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Mode {
    /// All output so far.
    Cumulative,
    /// Only what is new.
    Incremental,
}

/// What has been reported of one sequence so far.
#[derive(Clone, Debug, Default)]
pub(super) struct Sequence {
    pub repeats: Repeats,
    /// Until it is known, frames are read as cumulative. The first is the same in both modes.
    mode: Option<Mode>,
    /// The caller has named the mode, and can be told to name the other.
    is_mode_given: bool,
    /// In cumulative mode, the text given so far.
    text: String,
    /// How many U+FFFD ended the last cumulative frame's text, and have not been given.
    held_characters: usize,
    /// The length of the text given so far.
    text_bytes: usize,
    /// The number of tokens given so far.
    tokens: usize,
    /// The number of rows given so far of each list that is passed on unread.
    kept_rows: [usize; 3],
    /// The counts are kept for the last output, since an abort's frame does not count the prompt.
    usage: Option<Usage>,
    has_frames: bool,
    /// Which of the prompt's lists have been given.
    gave_prompt: [bool; 4],
    finished: bool,
}

const REPLACEMENT: &str = "\u{FFFD}";
const CHANGED_MODE: Fault = Fault::Expected(&"output that follows from the frames before it");
const NOT_CUMULATIVE: Fault =
    Fault::Expected(&"all output so far; for incremental frames, pass cumulative=False");
const NOT_INCREMENTAL: Fault =
    Fault::Expected(&"only new output; for cumulative frames, pass cumulative=True");

impl Sequence {
    /// A sequence whose frames show the mode, unless it is given.
    pub fn new(mode: Option<Mode>) -> Self {
        Self { mode, is_mode_given: mode.is_some(), ..Self::default() }
    }

    /// Whether a frame has given this sequence's finish reason.
    pub fn is_finished(&self) -> bool {
        self.finished
    }

    /// How many bytes of text are kept in order to compare them with the next frame.
    pub fn retained_bytes(&self) -> usize {
        self.text.len()
    }

    /// Moves on to `frame`, and returns what is new in it. After a fault nothing has changed.
    pub fn advance(&mut self, frame: &Frame<'_>, limits: &Limits) -> json::Result<Output> {
        let finish = frame.finish.map(frame::finish).transpose()?;
        let is_abort = finish.as_ref().is_some_and(|finish| finish.is_abort);
        let mode = match self.mode {
            None => self.mode_shown_by(frame, is_abort)?,
            known => known,
        };
        let cumulative = mode != Some(Mode::Incremental);
        let repeats = is_abort && !cumulative && self.is_repeated_in(frame)?;
        let mut output = self.new_tokens(frame, cumulative, is_abort, repeats, limits)?;
        let is_last = self.finished || finish.is_some();
        output.text = match &frame.text {
            Some(text) if cumulative => Some(self.new_cumulative_text(text, is_last)?),
            Some(text) => Some(self.new_incremental_text(text, repeats, !output.ids.is_empty())),
            None => None,
        };
        (self.mode, self.finished) = (mode, is_last);
        self.tokens += output.ids.len();
        output.kept_rows = self.new_kept_rows(frame, cumulative, repeats);
        self.text_bytes += output.text.as_ref().map_or(0, String::len);
        if let Some(finish) = finish {
            output.finish_reason = Some(finish.reason);
            output.stop_reason = finish.matched;
            output.status_code = finish.status_code;
        }
        if !std::mem::replace(&mut self.has_frames, true) || self.finished {
            output.usage = self.latest_usage(frame);
            let other = |name| Some(frame.others.iter().find(|it| it.0.is(name))?.1.to_vec());
            output.weight_version = other("weight_version");
            output.routed_experts = self.finished.then(|| other("routed_experts")).flatten();
        }
        self.give_prompt(frame, &mut output);
        self.remember_lists(frame, cumulative);
        Ok(output)
    }

    /// Nothing in a frame names the mode, but the running total counts either the frame's ids or
    /// those and the earlier ones. Without ids or a total, a frame that starts with all the text so
    /// far is taken for cumulative.
    fn mode_shown_by(&self, frame: &Frame<'_>, is_abort: bool) -> json::Result<Option<Mode>> {
        let (count, total) = (frame.token_count(), frame.completion_tokens);
        let text = frame.text.map(|text| text.whole().decode());
        let continues_text = text.as_ref().is_none_or(|text| text.starts_with(&self.text));
        let lists_all = total == Some(count as u64);
        let logprobs = frame.output[1].count;
        let is_same_text = text.is_none_or(|text| text == self.text);
        // An abort in the queue lists only its last id, even in a cumulative stream.
        let is_cumulative_abort = is_abort
            && count == 1
            && match logprobs {
                0 => continues_text && !is_same_text && !self.text.is_empty(),
                _ => total == Some(logprobs as u64),
            };
        let is_cumulative = if is_abort && self.is_repeated_in(frame)? {
            lists_all && continues_text && [0, count].contains(&logprobs)
        } else if self.tokens == 0 && self.text.is_empty() {
            return Ok(None);
        } else if self.tokens > 0 && total.is_some() {
            lists_all || is_cumulative_abort || frame.ids_ahead() > 0
        } else if self.tokens > 0 {
            count > self.tokens && continues_text
        } else if is_same_text {
            return Ok(None);
        } else {
            continues_text || (frame.finish.is_some() && self.is_trimmed_in(frame))
        };
        Ok(Some(if is_cumulative { Mode::Cumulative } else { Mode::Incremental }))
    }

    /// Whether the frame's text is the text so far, less a stop string at its end.
    fn is_trimmed_in(&self, frame: &Frame<'_>) -> bool {
        frame.text.is_some_and(|text| self.text.starts_with(&*text.whole().decode()))
    }

    /// The fault for a frame that is not in the mode of its stream.
    fn wrong_mode(&self, cumulative: bool) -> Fault {
        match (self.is_mode_given, cumulative) {
            (false, _) => CHANGED_MODE,
            (true, true) => NOT_CUMULATIVE,
            (true, false) => NOT_INCREMENTAL,
        }
    }

    fn latest_usage(&mut self, frame: &Frame<'_>) -> Option<Usage> {
        let completion_tokens = frame.completion_tokens.unwrap_or(self.tokens as u64);
        self.usage = match frame.prompt_tokens {
            Some(prompt_tokens) => {
                Some(Usage { prompt_tokens, completion_tokens, cached_tokens: frame.cached_tokens })
            }
            None => self.usage.map(|first| Usage { completion_tokens, ..first }),
        };
        self.usage
    }

    /// Gives each of the prompt's lists when it first comes.
    fn give_prompt(&mut self, frame: &Frame<'_>, output: &mut Output) {
        let [ids, logprobs, _, asked] = std::array::from_fn(|position| {
            let list = frame.prompt[position].json;
            let is_new =
                !list.is_empty() && !std::mem::replace(&mut self.gave_prompt[position], true);
            if is_new { list.to_vec() } else { Vec::new() }
        });
        (output.prompt_ids, output.prompt_asked_logprobs) = (ids, asked);
        output.prompt_logprobs =
            (!logprobs.is_empty()).then(|| [logprobs, frame.prompt[2].json.to_vec()]);
    }

    fn remember_lists(&mut self, frame: &Frame<'_>, cumulative: bool) {
        if self.finished {
            self.repeats = Repeats::default();
            return;
        }
        let Repeats { prompt, output, .. } = &mut self.repeats;
        let output = output.iter_mut().zip(&frame.output).filter(|_| cumulative);
        for (prefix, list) in prompt.iter_mut().zip(&frame.prompt).chain(output) {
            prefix.follow_list(list);
        }
    }

    /// Whether an incremental abort repeats the answer.
    ///
    /// A request that is aborted while it waits in SGLang's queue ends with all of its text and
    /// logprobs, and its last id once more. One that was running ends with only what is new. The
    /// running total tells the two apart, because it does not count the repeated id.
    fn is_repeated_in(&self, frame: &Frame<'_>) -> json::Result<bool> {
        let ids = frame.output[0].items_after(0, frame::token_id)?;
        let ends_in_repeat = match ids[..] {
            [] => false,
            [_] => self.tokens > 0,
            [.., last, again] => last == again,
        };
        Ok(ends_in_repeat && frame.completion_tokens == Some((self.tokens + ids.len() - 1) as u64))
    }

    fn new_tokens(
        &self,
        frame: &Frame<'_>,
        cumulative: bool,
        is_abort: bool,
        repeats: bool,
        limits: &Limits,
    ) -> json::Result<Output> {
        let [ids, logprobs, top, ..] = &frame.output;
        let seen = if cumulative { self.tokens } else { 0 };
        let mut output = Output {
            index: frame.index,
            ids: ids.items_after(seen, frame::token_id)?,
            logprobs: logprobs.items_after(seen, frame::scored)?,
            top: top.items_after(seen, |reader| frame::top_row(reader, limits))?,
            ..Output::default()
        };
        // The frame of an abort in the queue has all the logprobs, but only the last id.
        let lists_last_id = cumulative && is_abort && ids.count == 1;
        if ids.count == 0 || (lists_last_id && logprobs.count > 1) {
            output.ids = output.logprobs.iter().map(|entry| entry.id).collect();
        } else if lists_last_id && frame.completion_tokens == Some(self.tokens as u64 + 1) {
            output.ids = ids.items_after(0, frame::token_id)?;
        } else if repeats {
            output.ids.pop();
        } else if let Some(total) = frame.completion_tokens.filter(|_| self.tokens > 0) {
            let count_in_other_mode = if cumulative { self.tokens + ids.count } else { ids.count };
            if count_in_other_mode as u64 == total {
                return Err(self.wrong_mode(cumulative));
            }
        }
        if cumulative {
            output.ids.truncate(output.ids.len().saturating_sub(frame.ids_ahead()));
        }
        let new = output.ids.len();
        if (logprobs.count > 0 && output.logprobs.len() < new)
            || (top.count > 0 && output.top.len() < new)
        {
            return Err(Fault::Expected(&"logprobs for each of output_ids"));
        }
        // Logprobs that run ahead of the ids come again in the next cumulative frame.
        if repeats || (cumulative && frame.finish.is_none()) {
            output.logprobs.truncate(new);
            output.top.truncate(new);
        }
        Ok(output)
    }

    /// The rows for the tokens given so far, less those of earlier frames.
    fn new_kept_rows(
        &mut self,
        frame: &Frame<'_>,
        cumulative: bool,
        repeats: bool,
    ) -> [Vec<u8>; 3] {
        let [_, _, _, lists @ ..] = &frame.output;
        let mut new = [const { Vec::new() }; 3];
        for ((list, given), out) in lists.iter().zip(&mut self.kept_rows).zip(&mut new) {
            let is_whole = cumulative || (!repeats && list.count == self.tokens);
            // The list has been checked, so skipping an item cannot fail.
            let mut rows = list
                .items_after(if is_whole { *given } else { 0 }, json::Reader::skip)
                .unwrap_or_default();
            // Rows that run ahead of the ids come again, unless the sequence has ended.
            if repeats || (cumulative && !self.finished) {
                rows.truncate(self.tokens.saturating_sub(*given));
            }
            if !rows.is_empty() {
                *given += rows.len();
                out.raw("[");
                rows.into_iter().for_each(|row| _ = out.comma().raw(row));
                out.raw("]");
            }
        }
        new
    }

    /// Returns what is new in an incremental frame's text, which is all of it unless an abort
    /// `repeats` the answer.
    ///
    /// SGLang joins the frames that a slow client has not read yet. The text of those comes first,
    /// and then again as the end of the whole answer.
    fn new_incremental_text(&mut self, text: &Text<'_>, repeats: bool, was_joined: bool) -> String {
        // These were held back while the mode was unknown, but no incremental frame rewrites them.
        let held = REPLACEMENT.repeat(std::mem::take(&mut self.held_characters));
        let text = text.whole().decode();
        let unseen = text.len().saturating_sub(self.text_bytes + held.len());
        let new = match (repeats, was_joined) {
            (false, _) => text.len(),
            (true, false) => unseen,
            (true, true) => unseen / 2,
        };
        held + text.get(text.len() - new..).unwrap_or_default()
    }

    /// Returns the part of a cumulative frame's text that has not been given yet.
    fn new_cumulative_text(&mut self, text: &Text<'_>, is_last: bool) -> json::Result<String> {
        let (rest, given) = (text.rest.decode(), &self.text[text.repeated_length..]);
        // A character that is still incomplete may be rewritten by the next frame.
        let settled = if is_last { &rest } else { rest.trim_end_matches(REPLACEMENT) };
        let new = match settled.strip_prefix(given) {
            Some(new) => new,
            // The server has trimmed a stop string.
            None if given.starts_with(settled) => "",
            None => return Err(self.wrong_mode(true)),
        };
        self.text.push_str(new);
        self.held_characters = (rest.len() - settled.len()) / REPLACEMENT.len();
        if self.held_characters == 0 {
            self.repeats.text.follow_text(text, text.repeated_length + rest.len());
        }
        Ok(new.to_owned())
    }
}
