//! Parses one chunk into slices of its text. Nothing is merged until all of it has proved valid.

use super::json_path::{self, Step};
use super::usage::UsageChunk;
use crate::syntax::json::{self, Fault, Kind, Reader, Result, Str};
use crate::{Limit, Limits};

/// The members of an object that have no field of their own.
pub type Extras<'a> = Vec<(Str<'a>, &'a [u8])>;

/// A `GenerateContentResponse`. Empty text stands for a missing member.
#[derive(Debug, Default)]
pub struct Chunk<'a> {
    pub id: &'a [u8],
    pub model: &'a [u8],
    pub create_time: Str<'a>,
    pub candidates: Vec<CandidateChunk<'a>>,
    pub usage: Option<UsageChunk<'a>>,
    pub prompt_feedback: &'a [u8],
    pub error: &'a [u8],
    pub extras: Extras<'a>,
    /// It has a member that only Gemini's responses have.
    pub is_recognized: bool,
}

#[derive(Debug, Default)]
pub struct CandidateChunk<'a> {
    pub index: Option<i64>,
    pub parts: Vec<Part<'a>>,
    pub finish_reason: &'a [u8],
    pub logprobs: &'a [u8],
    /// Its `groundingMetadata` and `citationMetadata`.
    pub sources: Extras<'a>,
    pub extras: Extras<'a>,
}

#[derive(Debug, Default)]
pub struct Part<'a> {
    /// The whole part as JSON.
    pub json: &'a [u8],
    pub text: Option<Str<'a>>,
    pub is_thought: bool,
    pub signature: Str<'a>,
    pub call: Option<CallChunk<'a>>,
    /// It holds something that chat has no place for, such as an image or code that the server ran.
    pub has_other_members: bool,
}

#[derive(Debug, Default)]
pub struct CallChunk<'a> {
    pub id: Str<'a>,
    pub name: Str<'a>,
    pub args: Option<&'a [u8]>,
    pub partial_args: Vec<(Vec<Step>, Value<'a>)>,
    pub will_continue: bool,
    /// The last of its `partialArgs` says that more of its string is to come.
    pub is_within_string: bool,
}

/// The value of one of a call's `partialArgs`.
#[derive(Clone, Copy, Debug)]
pub enum Value<'a> {
    /// The next piece of a string.
    Piece(Str<'a>),
    /// Any other value, as JSON.
    Whole(&'a [u8]),
}

impl<'a> Chunk<'a> {
    pub fn read(reader: &mut Reader<'a>, limits: &Limits) -> Result<Self> {
        let room = limits.get(Limit::ResponseBytes).max(1 << 16);
        Parser { limits, room }.chunk(reader)
    }
}

struct Parser<'l> {
    limits: &'l Limits,
    /// The bytes that the chunk's lists may still take. A short item can parse into a large one.
    room: usize,
}

impl Parser<'_> {
    fn spend(&mut self, bytes: usize) -> Result<()> {
        self.room = self.room.checked_sub(bytes).ok_or(Fault::Limit(Limit::ResponseBytes))?;
        Ok(())
    }

    fn push<T>(&mut self, list: &mut Vec<T>, item: T) -> Result<()> {
        self.spend(size_of::<T>()).map(|()| list.push(item))
    }

    /// Adds the next value to `extras`, unless it says nothing.
    fn extra<'a>(
        &mut self,
        extras: &mut Extras<'a>,
        key: Str<'a>,
        reader: &mut Reader<'a>,
    ) -> Result<()> {
        let value = reader.skip()?;
        if json::is_blank(value) { Ok(()) } else { self.push(extras, (key, value)) }
    }

    fn chunk<'a>(&mut self, reader: &mut Reader<'a>) -> Result<Chunk<'a>> {
        let mut chunk = Chunk::default();
        members(reader, |reader, key| {
            let name = &*key.bytes();
            chunk.is_recognized |=
                matches!(name, b"candidates" | b"usageMetadata" | b"promptFeedback");
            match name {
                b"responseId" => chunk.id = reader.skip()?,
                b"modelVersion" => chunk.model = reader.skip()?,
                b"createTime" => chunk.create_time = reader.string()?,
                b"usageMetadata" => chunk.usage = UsageChunk::read(reader)?,
                b"error" => chunk.error = reader.skip()?,
                b"candidates" => reader.array(|reader| {
                    let candidate = self.candidate(reader)?;
                    self.push(&mut chunk.candidates, candidate)
                })?,
                b"promptFeedback" => {
                    chunk.prompt_feedback = reader.clone().skip().unwrap_or_default();
                    self.extra(&mut chunk.extras, key, reader)?;
                }
                // Google's SDK adds the HTTP headers to each chunk that it decodes.
                b"sdkHttpResponse" => _ = reader.skip()?,
                _ => self.extra(&mut chunk.extras, key, reader)?,
            }
            Ok(())
        })?;
        Ok(chunk)
    }

    fn candidate<'a>(&mut self, reader: &mut Reader<'a>) -> Result<CandidateChunk<'a>> {
        let mut candidate = CandidateChunk::default();
        members(reader, |reader, key| {
            match &*key.bytes() {
                b"index" => candidate.index = Some(reader.integer()?),
                b"finishReason" => candidate.finish_reason = enum_value(reader)?,
                b"logprobsResult" => candidate.logprobs = reader.skip()?,
                b"content" => self.content(reader, &mut candidate.parts)?,
                b"groundingMetadata" | b"citationMetadata" => {
                    self.extra(&mut candidate.sources, key, reader)?;
                }
                _ => self.extra(&mut candidate.extras, key, reader)?,
            }
            Ok(())
        })?;
        Ok(candidate)
    }

    fn content<'a>(&mut self, reader: &mut Reader<'a>, parts: &mut Vec<Part<'a>>) -> Result<()> {
        members(reader, |reader, key| match &*key.bytes() {
            b"parts" => reader.array(|reader| {
                let mut part = Part::default();
                part.json = reader.spanned(|reader| self.part(reader, &mut part))?;
                self.push(parts, part)
            }),
            _ => reader.skip().map(drop),
        })
    }

    fn part<'a>(&mut self, reader: &mut Reader<'a>, part: &mut Part<'a>) -> Result<()> {
        members(reader, |reader, key| {
            match &*key.bytes() {
                b"text" => part.text = Some(reader.string()?),
                b"thought" => part.is_thought = reader.skip()? == b"true",
                b"thoughtSignature" => part.signature = reader.string()?,
                b"functionCall" => part.call = Some(self.call(reader)?),
                _ => part.has_other_members |= !json::is_blank(reader.skip()?),
            }
            Ok(())
        })
    }

    fn call<'a>(&mut self, reader: &mut Reader<'a>) -> Result<CallChunk<'a>> {
        let mut call = CallChunk::default();
        members(reader, |reader, key| {
            match &*key.bytes() {
                b"id" => call.id = reader.string()?,
                b"name" => call.name = reader.string()?,
                b"args" => call.args = Some(reader.skip()?).filter(|args| !json::is_blank(args)),
                b"willContinue" => call.will_continue = reader.skip()? == b"true",
                b"partialArgs" => reader.array(|reader| {
                    match self.partial_arg(reader, &mut call.is_within_string)? {
                        Some(argument) => self.push(&mut call.partial_args, argument),
                        None => Ok(()),
                    }
                })?,
                _ => _ = reader.skip()?,
            }
            Ok(())
        })?;
        Ok(call)
    }

    /// Reads a path and its value. An item without a value only says that a string has ended.
    fn partial_arg<'a>(
        &mut self,
        reader: &mut Reader<'a>,
        will_continue: &mut bool,
    ) -> Result<Option<(Vec<Step>, Value<'a>)>> {
        *will_continue = false;
        let (start, mut path, mut value) = (reader.clone(), Str::default(), None);
        reader.object(|reader, key| {
            match &*key.bytes() {
                b"nullValue" => {
                    value = reader.skip().map(|_| value.or(Some(Value::Whole(b"null"))))?
                }
                _ if reader.null() => {}
                b"willContinue" => *will_continue = reader.skip()? == b"true",
                b"jsonPath" => path = reader.string()?,
                b"stringValue" => value = Some(Value::Piece(reader.string()?)),
                b"numberValue" | b"boolValue" => value = Some(Value::Whole(reader.skip()?)),
                _ => _ = reader.skip()?,
            }
            Ok(())
        })?;
        let Some(value) = value else { return Ok(None) };
        let steps =
            json_path::parse(&path.decode(), self.limits).inspect_err(|_| *reader = start)?;
        self.spend(size_of_val(&*steps))?;
        Ok(Some((steps, value)))
    }
}

/// Reads the members of an object, but for those that are `null`, which protobuf takes as missing.
pub fn members<'a>(
    reader: &mut Reader<'a>,
    mut member: impl FnMut(&mut Reader<'a>, Str<'a>) -> Result<()>,
) -> Result<()> {
    reader.object(|reader, key| if reader.null() { Ok(()) } else { member(reader, key) })
}

/// Reads a protobuf enum, which is sent as its name or as its number.
fn enum_value<'a>(reader: &mut Reader<'a>) -> Result<&'a [u8]> {
    match reader.kind()? {
        Kind::String | Kind::Number => reader.skip(),
        _ => Err(Fault::Expected(&"a string")),
    }
}
