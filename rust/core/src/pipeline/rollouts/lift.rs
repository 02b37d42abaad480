//! Lifts the long lists out of an unstreamed body, in one pass over it.
//!
//! Nearly all of a rollout's body is lists with an item for each token, and most of each item is
//! not wanted. Here their numbers go straight into columns, and all other members are copied to a
//! small body for an aggregator to read. Whatever is unusual makes this decline, and the aggregator
//! then reads the whole.

use super::columns::{Columns, Scores, nullable_float};
use crate::syntax::json::{Fault, Kind, Reader, Result, Str, write::Json};
use crate::tokens::logprobs::Entry;
use crate::{Limit, Limits};

const UNUSUAL: Fault = Fault::Expected(&"the usual form");

/// A body in two parts.
#[derive(Default)]
pub(super) struct Lifted {
    /// The body without its lists.
    pub rest: Vec<u8>,
    /// The lists at the top of a response with `choices`.
    pub shared: Columns,
    /// The lists of each choice, or of each of SGLang's sequences.
    pub choices: Vec<Columns>,
}

/// The objects that hold lists.
#[derive(Clone, Copy, PartialEq)]
enum Level {
    /// A response with `choices`, or one of SGLang's sequences.
    Top,
    Choice,
    MetaInfo,
}

/// Splits `bytes`, unless they are a stream or are unusual.
pub(super) fn body(bytes: &[u8], limits: &Limits) -> Option<Lifted> {
    limits.check(Limit::ResponseBytes, bytes.len()).ok()?;
    let mut reader = Reader::new(bytes, limits);
    let mut lifter =
        Lifter { lifted: Lifted::default(), has_choices: false, is_sglang: false, limits };
    let is_batch = reader.kind().ok()? == Kind::Array;
    if is_batch {
        lifter.list(&mut reader, Level::Top).ok()?;
    } else {
        let mut top = Columns::default();
        lifter.object(&mut reader, Level::Top, &mut top).ok()?;
        match lifter.has_choices {
            true => lifter.lifted.shared = top,
            false => lifter.lifted.choices.push(top),
        }
    }
    reader.end().ok()?;
    let is_one_api = lifter.has_choices != lifter.is_sglang && !(is_batch && lifter.has_choices);
    is_one_api.then_some(lifter.lifted)
}

struct Lifter<'l> {
    lifted: Lifted,
    has_choices: bool,
    is_sglang: bool,
    limits: &'l Limits,
}

impl Lifter<'_> {
    /// Reads a list of choices or of sequences.
    fn list(&mut self, reader: &mut Reader<'_>, level: Level) -> Result<()> {
        self.lifted.rest.raw("[");
        reader.array(|reader| {
            if self.lifted.choices.len() >= self.limits.get(Limit::Choices) {
                return Err(UNUSUAL);
            }
            let mut columns = Columns::default();
            self.lifted.rest.comma();
            self.object(reader, level, &mut columns)?;
            self.lifted.choices.push(columns);
            Ok(())
        })?;
        self.lifted.rest.raw("]");
        Ok(())
    }

    fn object(
        &mut self,
        reader: &mut Reader<'_>,
        level: Level,
        columns: &mut Columns,
    ) -> Result<()> {
        self.lifted.rest.raw("{");
        reader.object(|reader, key| match reader.null() {
            true => Ok(()),
            false => self.member(reader, level, &key.bytes(), columns),
        })?;
        self.lifted.rest.raw("}");
        Ok(())
    }

    fn member(
        &mut self,
        reader: &mut Reader<'_>,
        level: Level,
        key: &[u8],
        columns: &mut Columns,
    ) -> Result<()> {
        let is_first = |is_empty: bool| if is_empty { Ok(()) } else { Err(UNUSUAL) };
        match (level, key) {
            (Level::Top, b"choices") => {
                is_first(!std::mem::replace(&mut self.has_choices, true))?;
                self.lifted.rest.key(key);
                self.list(reader, Level::Choice)
            }
            (Level::Top, b"meta_info") => {
                self.is_sglang = true;
                self.lifted.rest.key(key);
                self.object(reader, Level::MetaInfo, columns)
            }
            (Level::Choice, b"token_ids" | b"response_token_ids") | (Level::Top, b"output_ids") => {
                self.is_sglang |= level == Level::Top;
                is_first(columns.ids.is_empty())?;
                reader.integers().map(|ids| columns.ids = ids)
            }
            (Level::Choice, b"logprobs") => {
                is_first(columns.scores.values.is_empty())?;
                logprobs(reader, &mut columns.scores)
            }
            (Level::MetaInfo, b"output_token_logprobs") => {
                is_first(columns.scores.values.is_empty())?;
                columns.scores.read_sglang(reader)
            }
            // A batch has no text, so the aggregator need not decode it.
            (Level::Choice, b"text") if reader.kind()? == Kind::String => {
                reader.string().map(|_| _ = self.lifted.rest.key(key).raw("\"\""))
            }
            (Level::MetaInfo, b"output_top_logprobs" | b"input_top_logprobs") => {
                reader.skip().map(drop)
            }
            _ if columns.read_prompt(key, reader)? => Ok(()),
            _ => reader.skip().map(|value| _ = self.lifted.rest.key(key).raw(value)),
        }
    }
}

/// Reads the sampled tokens of a `logprobs` object, in chat's shape or the legacy one.
fn logprobs(reader: &mut Reader<'_>, scores: &mut Scores) -> Result<()> {
    let (mut is_chat, mut tokens) = (false, None);
    reader.object(|reader, key| match &*key.bytes() {
        _ if reader.null() => Ok(()),
        b"content" if scores.values.is_empty() => {
            is_chat = true;
            reader.array(|reader| chat_entry(reader, scores))
        }
        b"token_logprobs" if scores.values.is_empty() => {
            reader.array(|reader| nullable_float(reader).map(|value| scores.values.push(value)))
        }
        b"tokens" if tokens.is_none() => {
            let count = tokens.insert(0);
            reader.array(|reader| {
                *count += 1;
                reader.string().map(|token| scores.ids.extend(spelled_id(token)))
            })
        }
        b"top_logprobs" => reader.array(skip_alternatives),
        b"text_offset" => reader.skip().map(drop),
        _ => Err(UNUSUAL),
    })?;
    let is_usual = tokens.is_none_or(|count| !is_chat && count == scores.values.len());
    if is_usual { Ok(()) } else { Err(UNUSUAL) }
}

/// Checks one token's legacy `top_logprobs`, which mostly hold only the sampled token.
#[inline(always)]
fn skip_alternatives(reader: &mut Reader<'_>) -> Result<()> {
    let mut ahead = reader.clone();
    if ahead.depth_left() > 0
        && ahead.eat(b"{\"")
        && ahead.rest_of_string().is_ok()
        && ahead.eat(b":")
        && ahead.skip_any_number().is_ok()
        && ahead.eat(b"}")
    {
        *reader = ahead;
        return Ok(());
    }
    reader.skip().map(drop)
}

#[inline(always)]
fn chat_entry(reader: &mut Reader<'_>, scores: &mut Scores) -> Result<()> {
    let mut ahead = reader.clone();
    if let Some((token, logprob)) = usual_entry(&mut ahead) {
        *reader = ahead;
        scores.push(logprob, spelled_id(token));
        return Ok(());
    }
    let (mut logprob, mut id, mut spelled) = (None, None, None);
    reader.object(|reader, key| match &*key.bytes() {
        _ if reader.null() => Ok(()),
        b"token" => reader.string().map(|token| spelled = spelled_id(token)),
        b"logprob" => reader.float().map(|value| logprob = Some(value)),
        b"token_id" | b"id" => reader.integer().map(|value| id = Some(value)),
        _ => reader.skip().map(drop),
    })?;
    // The aggregator knows what may stand in for a logprob.
    scores.push(logprob.ok_or(UNUSUAL)?, id.or(spelled));
    Ok(())
}

/// Reads an entry that is compact and has OpenAI's members in OpenAI's order.
#[inline(always)]
fn usual_entry<'a>(reader: &mut Reader<'a>) -> Option<(Str<'a>, f64)> {
    (reader.depth_left() > 1 && reader.eat(b"{\"token\":\"")).then_some(())?;
    reader.descend().ok()?;
    let token = reader.rest_of_string().ok()?;
    reader.eat(b",\"logprob\":").then_some(())?;
    let logprob = reader.float().ok()?;
    reader.eat(b",\"bytes\":").then_some(())?;
    let mut ahead = reader.clone();
    match ahead.eat(b"[") && ahead.eat_byte_list(token.raw()) {
        true => *reader = ahead,
        false => _ = reader.skip().ok()?,
    }
    reader.eat(b",\"top_logprobs\":").then_some(())?;
    (reader.eat(b"[]") || reader.skip().is_ok()).then_some(())?;
    reader.ascend();
    reader.eat(b"}").then_some((token, logprob))
}

/// The id in a token that is spelled `token_id:42`.
#[inline(always)]
fn spelled_id(token: Str<'_>) -> Option<u32> {
    Entry { token: token.raw(), ..Entry::default() }.known_id()
}
