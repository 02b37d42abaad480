//! Parses one frame of SGLang's `/generate`, without regard to the frames before it.
//!
//! A cumulative frame repeats long lists, so they are only checked here. The sequence then reads
//! just the items that are new.

use crate::event::StopReason;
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

/// The members of a frame. Each list is checked JSON text, and is empty if it is missing.
#[derive(Debug, Default)]
pub(super) struct Frame<'a> {
    pub index: Option<u32>,
    pub text: Option<Str<'a>>,
    pub ids: &'a [u8],
    pub has_meta_info: bool,
    pub error: Option<&'a [u8]>,
    pub finish: Option<&'a [u8]>,
    pub prompt_tokens: Option<u64>,
    pub completion_tokens: Option<u64>,
    pub cached_tokens: Option<u64>,
    pub logprobs: &'a [u8],
    pub top: &'a [u8],
    pub input_logprobs: &'a [u8],
    pub input_top: &'a [u8],
}

impl<'a> Frame<'a> {
    pub fn read(reader: &mut Reader<'a>) -> Result<Self> {
        let mut frame = Self::default();
        reader.object(|reader, key| {
            if reader.null() {
                return Ok(());
            }
            match &*key.bytes() {
                b"index" => frame.index = Some(reader.integer()?),
                b"text" => frame.text = Some(reader.string()?),
                b"output_ids" => frame.ids = list(reader)?,
                b"meta_info" => frame.read_meta_info(reader)?,
                b"error" => frame.error = Some(reader.skip()?),
                _ => drop(reader.skip()?),
            }
            Ok(())
        })?;
        reader.end().map(|()| frame)
    }

    fn read_meta_info(&mut self, reader: &mut Reader<'a>) -> Result<()> {
        self.has_meta_info = true;
        reader.object(|reader, key| {
            if reader.null() {
                return Ok(());
            }
            match &*key.bytes() {
                b"finish_reason" => self.finish = Some(reader.skip()?),
                b"prompt_tokens" => self.prompt_tokens = Some(reader.integer()?),
                b"completion_tokens" => self.completion_tokens = Some(reader.integer()?),
                b"cached_tokens" => self.cached_tokens = Some(reader.integer()?),
                b"output_token_logprobs" => self.logprobs = list(reader)?,
                b"output_top_logprobs" => self.top = list(reader)?,
                b"input_token_logprobs" => self.input_logprobs = list(reader)?,
                b"input_top_logprobs" => self.input_top = list(reader)?,
                _ => drop(reader.skip()?),
            }
            Ok(())
        })
    }
}

/// Checks a list and returns its text. An empty list gives no text, as a missing one does.
fn list<'a>(reader: &mut Reader<'a>) -> Result<&'a [u8]> {
    let text = reader.spanned(|reader| reader.array(|reader| reader.skip().map(drop)))?;
    Ok(if json::is_blank(text) { &[] } else { text })
}

/// Reads the items of a checked list after the first `seen`, and counts them all.
pub(super) fn items_after<'a, T>(
    list: &'a [u8],
    seen: usize,
    mut read: impl FnMut(&mut Reader<'a>) -> Result<T>,
) -> Result<(Vec<T>, usize)> {
    let (mut items, mut count) = (Vec::new(), 0);
    if !list.is_empty() {
        Reader::trusted(list).array(|reader| {
            count += 1;
            if count > seen {
                read(reader).map(|item| items.push(item))
            } else {
                reader.skip().map(drop)
            }
        })?;
    }
    Ok((items, count))
}

pub(super) fn token_id(reader: &mut Reader<'_>) -> Result<TokenId> {
    reader.integer::<u32>().map(TokenId::from)
}

pub(super) fn scored(reader: &mut Reader<'_>) -> Result<Scored> {
    let (mut entry, mut position) = (Scored { logprob: f64::NAN, id: 0, text: None }, 0);
    reader.array(|reader| {
        match position {
            0 => entry.logprob = reader.optional(Reader::float)?.unwrap_or(f64::NAN),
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
