//! Parses one frame of SGLang's `/generate`, and changes nothing.
//!
//! A cumulative frame repeats long lists, so they are only checked here. The sequence then reads
//! just the items that are new.

use super::repeats::{List, Prefix, Text};
use crate::model::event::StopReason;
use crate::syntax::json::{self, Fault, Kind, Reader, Result, Str};
use crate::tokens::vocabulary::TokenId;
use crate::{Limit, Limits};

/// A token with its logprob, which SGLang sends as `[logprob, token_id, text]`.
#[derive(Clone, Debug, PartialEq)]
pub struct Scored {
    /// The logprob, or NaN if the server sent `null`.
    pub logprob: f64,
    /// The token's id.
    pub id: TokenId,
    /// The token's text, if the request asked for it.
    pub text: Option<String>,
}

/// The lists about the output, which grow in a cumulative stream.
const OUTPUT_LISTS: [&str; 6] = [
    "output_ids",
    "output_token_logprobs",
    "output_top_logprobs",
    KEPT_LISTS[0],
    KEPT_LISTS[1],
    KEPT_LISTS[2],
];
/// Those of them whose rows are passed on unread: the logprobs of the ids that the request asked
/// about, the ids that each token was sampled from, and the logprobs within those.
pub(super) const KEPT_LISTS: [&str; 3] =
    ["output_token_ids_logprobs", "output_token_sampling_mask", "output_token_sampling_logprobs"];
/// The lists about the prompt, which every frame may repeat in either mode.
const PROMPT_LISTS: [&str; 4] =
    ["prompt_token_ids", "input_token_logprobs", "input_top_logprobs", "input_token_ids_logprobs"];

/// What the next frame of a sequence is likely to repeat.
#[derive(Clone, Debug, Default)]
pub(super) struct Repeats {
    pub text: Prefix,
    pub output: [Prefix; 6],
    pub prompt: [Prefix; 4],
}

impl Repeats {
    /// The number of bytes that are kept.
    pub fn size(&self) -> usize {
        self.output.iter().chain(&self.prompt).chain([&self.text]).map(Prefix::size).sum()
    }
}

/// The members of a frame and of its `meta_info`. Bytes are checked JSON text.
#[derive(Debug, Default)]
pub(super) struct Frame<'a> {
    pub index: Option<u32>,
    pub text: Option<Text<'a>>,
    /// In the order of [`OUTPUT_LISTS`].
    pub output: [List<'a>; 6],
    /// In the order of [`PROMPT_LISTS`].
    pub prompt: [List<'a>; 4],
    pub has_meta_info: bool,
    pub error: Option<&'a [u8]>,
    pub finish: Option<&'a [u8]>,
    pub id: &'a [u8],
    pub prompt_tokens: Option<u64>,
    pub completion_tokens: Option<u64>,
    pub cached_tokens: Option<u64>,
    pub reasoning_tokens: Option<u64>,
    /// The id, the counts, and every member that has no field here.
    pub others: Vec<(Str<'a>, &'a [u8])>,
}

impl<'a> Frame<'a> {
    pub fn read(reader: &mut Reader<'a>, repeats: &Repeats) -> Result<Self> {
        let mut frame = Self { others: Vec::with_capacity(12), ..Self::default() };
        reader.object(|reader, key| {
            if reader.null() {
                return Ok(());
            }
            match &*key.bytes() {
                b"index" => frame.index = Some(reader.integer()?),
                b"text" => frame.text = Some(repeats.text.text(reader)?),
                b"meta_info" => frame.read_meta_info(reader, repeats)?,
                b"error" => frame.error = Some(reader.skip()?),
                _ => frame.read_other(reader, key, repeats)?,
            }
            Ok(())
        })?;
        reader.end().map(|()| frame)
    }

    fn read_meta_info(&mut self, reader: &mut Reader<'a>, repeats: &Repeats) -> Result<()> {
        self.has_meta_info = true;
        reader.object(|reader, key| {
            if reader.null() {
                return Ok(());
            }
            let mut value = reader.clone();
            match &*key.bytes() {
                b"finish_reason" => return reader.skip().map(|it| self.finish = Some(it)),
                b"id" => self.id = value.skip()?,
                b"prompt_tokens" => self.prompt_tokens = Some(value.integer()?),
                b"completion_tokens" => self.completion_tokens = Some(value.integer()?),
                b"cached_tokens" => self.cached_tokens = Some(value.integer()?),
                b"reasoning_tokens" => self.reasoning_tokens = value.integer().ok(),
                _ => {}
            }
            self.read_other(reader, key, repeats)
        })
    }

    fn read_other(
        &mut self,
        reader: &mut Reader<'a>,
        key: Str<'a>,
        repeats: &Repeats,
    ) -> Result<()> {
        let name = key.bytes();
        let find = |names: &[&str]| names.iter().position(|it| *it.as_bytes() == *name);
        if let Some(position) = find(&OUTPUT_LISTS) {
            self.output[position] = repeats.output[position].list(reader)?;
        } else if let Some(position) = find(&PROMPT_LISTS) {
            self.prompt[position] = repeats.prompt[position].list(reader)?;
        } else {
            self.others.push((key, reader.skip()?));
        }
        Ok(())
    }

    /// How many of the ids the running total does not count yet. A cumulative frame holds the
    /// server's live list, which may grow before it is sent. The next frame has those ids again.
    pub fn ids_ahead(&self) -> usize {
        match (self.finish, self.completion_tokens) {
            (None, Some(total @ 1..)) => self.output[0].count.saturating_sub(total as usize),
            _ => 0,
        }
    }

    /// The number of tokens that the frame lists. Some servers give ids only with their logprobs.
    pub fn token_count(&self) -> usize {
        let [ids, logprobs, ..] = &self.output;
        if ids.count > 0 { ids.count } else { logprobs.count }
    }
}

pub(super) fn token_id(reader: &mut Reader<'_>) -> Result<TokenId> {
    reader.integer::<u32>().map(TokenId::from)
}

/// Reads one `[logprob, token_id, text]`.
#[inline]
pub fn scored(reader: &mut Reader<'_>) -> Result<Scored> {
    let (mut entry, mut position) = (Scored { logprob: f64::NAN, id: 0, text: None }, 0);
    reader.array(|reader| {
        match position {
            0 => entry.logprob = reader.optional(Reader::strict_float)?.unwrap_or(f64::NAN),
            1 => entry.id = token_id(reader)?,
            2 => {
                entry.text = reader.optional(Reader::string)?.map(|text| text.decode().into_owned())
            }
            _ => drop(reader.skip()?),
        }
        position += 1;
        Ok(())
    })?;
    if position < 2 { Err(Fault::Expected(&"[logprob, token_id, text]")) } else { Ok(entry) }
}

/// Reads the alternatives for one token, which may be `null`.
pub(super) fn top_row(reader: &mut Reader<'_>, limits: &Limits) -> Result<Vec<Scored>> {
    let mut row = Vec::new();
    reader.optional(|reader| {
        reader.array(|reader| match row.len() < limits.get(Limit::TopLogprobs) {
            true => scored(reader).map(|entry| row.push(entry)),
            false => Err(Fault::Limit(Limit::TopLogprobs)),
        })
    })?;
    Ok(row)
}

/// Why a sequence ended.
pub(super) struct Finish {
    /// The text form of a `FinishReason`.
    pub reason: String,
    pub matched: Option<StopReason>,
    pub is_abort: bool,
    pub status_code: Option<u32>,
}

/// Reads a `finish_reason`. An abort is a failure if it has a status code, and otherwise a
/// cancellation.
pub(super) fn finish(finish: &[u8]) -> Result<Finish> {
    let field = |key| json::member(finish, key).filter(|value| *value != b"null");
    let kind = json::as_text(field("type").unwrap_or(finish));
    let reason = match kind.as_deref() {
        Some(reason @ ("stop" | "length")) => reason.to_owned(),
        Some("abort") if field("status_code").is_none() => "cancelled".to_owned(),
        Some("abort") => {
            format!(
                "error: {}",
                field("message").and_then(json::as_text).unwrap_or("aborted".into())
            )
        }
        _ => return Err(Fault::Expected(&"a finish_reason of type stop, length or abort")),
    };
    let matched = field("matched").and_then(|matched| {
        let reader = &mut Reader::trusted(matched);
        match reader.kind().ok()? {
            Kind::String => Some(StopReason::Text(reader.string().ok()?.decode().into())),
            _ => token_id(reader).ok().map(StopReason::Token),
        }
    });
    let status_code = field("status_code").and_then(|code| Reader::trusted(code).integer().ok());
    Ok(Finish { reason, matched, is_abort: kind.as_deref() == Some("abort"), status_code })
}
