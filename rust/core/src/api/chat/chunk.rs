//! The full chunk parser. It checks a whole chunk and changes nothing, so a bad one can be skipped.

use smallvec::SmallVec;

use crate::syntax::json::{self, Fault, Kind, Reader, Result, Str};
use crate::tokens::logprobs::{Budget, Entry, Logprobs};
use crate::{Limit, Limits};

/// A field that the parser gives no meaning, with a value that is not null or empty.
#[derive(Clone, Copy, Debug)]
pub struct Member<'a> {
    pub key: Str<'a>,
    pub value: &'a [u8],
}

/// Raw values are checked JSON text, and empty where the field was missing.
#[derive(Debug, Default)]
pub struct Chunk<'a> {
    pub id: &'a [u8],
    pub model: &'a [u8],
    pub created: &'a [u8],
    pub object: &'a [u8],
    pub usage: &'a [u8],
    pub error: &'a [u8],
    pub choices: Option<SmallVec<[ChoiceChunk<'a>; 1]>>,
    pub extras: SmallVec<[Member<'a>; 4]>,
}

#[derive(Debug, Default)]
pub struct ChoiceChunk<'a> {
    pub index: i64,
    pub index_text: &'a [u8],
    /// Legacy `text` is given as content.
    pub delta: DeltaChunk<'a>,
    pub has_delta: bool,
    pub has_text: bool,
    /// A `message`, as in a non-streaming response, where no delta beside it has text or calls.
    pub message: Option<Box<DeltaChunk<'a>>>,
    /// Copies of the delta, which are not read.
    pub mirrors: [&'a [u8]; 2],
    pub finish_reason: Str<'a>,
    pub logprobs: Option<Box<Logprobs>>,
    pub logprobs_text: &'a [u8],
    pub error: &'a [u8],
    pub extras: Vec<Member<'a>>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Texts<'a> {
    pub content: Option<Str<'a>>,
    pub refusal: Option<Str<'a>>,
    pub reasoning: Option<Str<'a>>,
    pub reasoning_content: Option<Str<'a>>,
}

impl Texts<'_> {
    #[inline]
    pub fn is_empty(&self) -> bool {
        let texts = [self.content, self.refusal, self.reasoning, self.reasoning_content];
        texts.into_iter().flatten().all(Str::is_empty)
    }
}

/// An item of `content` given as a list.
#[derive(Clone, Copy, Debug)]
pub enum Part<'a> {
    Text(Str<'a>),
    Thinking(Str<'a>),
    /// A bare number or boolean: some servers lose the quotes of a token such as `7`.
    Literal(&'a [u8]),
    /// The answer of JSON mode, which some servers send as a value instead of its text.
    Json(&'a [u8]),
    Other(&'a [u8]),
}

#[derive(Clone, Debug, Default)]
pub struct DeltaChunk<'a> {
    pub role: Str<'a>,
    pub texts: Texts<'a>,
    pub parts: Vec<Part<'a>>,
    pub calls: Vec<CallChunk<'a>>,
    /// The id, and its text in the chunk.
    pub token_id: Option<(u32, &'a [u8])>,
    pub extras: Vec<Member<'a>>,
}

impl DeltaChunk<'_> {
    pub fn has_text_or_calls(&self) -> bool {
        !(self.texts.is_empty() && self.parts.is_empty() && self.calls.is_empty())
    }
}

#[derive(Clone, Debug, Default)]
pub struct CallChunk<'a> {
    pub index: Option<i64>,
    pub id: Str<'a>,
    pub kind: Str<'a>,
    pub name: Str<'a>,
    pub arguments: Option<Str<'a>>,
    /// Arguments sent as a JSON value instead of its text.
    pub parsed_arguments: &'a [u8],
    pub extras: Vec<Member<'a>>,
    pub function_extras: Vec<Member<'a>>,
}

/// A few bytes of JSON can stand for a large struct or object, so one chunk has a budget of its own.
#[inline]
pub fn parsing_room(limits: &Limits) -> usize {
    limits.get(Limit::ResponseBytes).max(1 << 16)
}

/// Whether a chunk of this length is long enough for its objects to need counting.
#[inline]
pub fn may_outgrow_room(length: usize, limits: &Limits) -> bool {
    length > parsing_room(limits) / json::MAX_OBJECT_BYTES_PER_BYTE
}

impl<'a> Chunk<'a> {
    /// Fills an empty chunk in place, because moving one this large is slow.
    pub fn read(&mut self, reader: &mut Reader<'a>, limits: &Limits) -> Result<()> {
        let counts_objects = may_outgrow_room(reader.rest().len(), limits);
        Parser { limits, room: parsing_room(limits), counts_objects }.chunk(reader, self)
    }

    #[inline]
    pub fn extra(&self, key: &str) -> Option<&'a [u8]> {
        find(&self.extras, key)
    }

    pub fn choices(&self) -> &[ChoiceChunk<'a>] {
        self.choices.as_deref().unwrap_or_default()
    }
}

impl<'a> ChoiceChunk<'a> {
    #[inline]
    pub fn extra(&self, key: &str) -> Option<&'a [u8]> {
        find(&self.extras, key)
    }
}

#[inline]
fn find<'a>(members: &[Member<'a>], key: &str) -> Option<&'a [u8]> {
    members.iter().rfind(|member| member.key.is(key)).map(|member| member.value)
}

/// Whether `content` is an object, or a list of which no item is text or a content part.
fn is_json_answer(mut content: Reader<'_>) -> bool {
    // A fault stops the reading at the first sign of a part, which is nearly always the first key.
    const PART: Fault = Fault::Expected(&"no content part");
    if content.kind() == Ok(Kind::Object) {
        return true;
    }
    let mut has_data = false;
    let list = content.array(|item| {
        let text = item.spanned(|item| match item.kind()? {
            Kind::String => Err(PART),
            Kind::Object => item.object(|value, key| match &*key.bytes() {
                b"type" | b"text" | b"thinking" => Err(PART),
                _ => value.skip().map(drop),
            }),
            _ => item.skip().map(drop),
        })?;
        has_data |= !json::is_blank(text);
        Ok(())
    });
    list.is_ok() && has_data
}

struct Parser<'l> {
    limits: &'l Limits,
    room: usize,
    counts_objects: bool,
}

impl<'a> Parser<'_> {
    fn spend(&mut self, bytes: usize) -> Result<()> {
        self.room = self.room.checked_sub(bytes).ok_or(Fault::Limit(Limit::ResponseBytes))?;
        Ok(())
    }

    /// Checks a value that the caller will be given as objects, and returns its text.
    #[inline(always)]
    fn value(&mut self, reader: &mut Reader<'a>) -> Result<&'a [u8]> {
        let value = reader.skip()?;
        if self.counts_objects {
            self.spend(json::object_bytes(value))?;
        }
        Ok(value)
    }

    #[inline(always)]
    fn push<T>(&mut self, list: &mut impl Extend<T>, item: T) -> Result<()> {
        self.spend(size_of::<T>())?;
        list.extend([item]);
        Ok(())
    }

    fn extra(
        &mut self,
        reader: &mut Reader<'a>,
        key: Str<'a>,
        extras: &mut impl Extend<Member<'a>>,
    ) -> Result<()> {
        let value = self.value(reader)?;
        if json::is_blank(value) { Ok(()) } else { self.push(extras, Member { key, value }) }
    }

    fn chunk(&mut self, reader: &mut Reader<'a>, chunk: &mut Chunk<'a>) -> Result<()> {
        if reader.kind()? != Kind::Object {
            return Err(Fault::Expected(&"a chunk object"));
        }
        reader.object(|reader, key| {
            if reader.null() {
                return Ok(());
            }
            match &*key.bytes() {
                b"id" => chunk.id = reader.skip()?,
                b"model" => chunk.model = reader.skip()?,
                b"created" => chunk.created = reader.skip()?,
                b"object" => chunk.object = reader.skip()?,
                b"usage" => chunk.usage = self.value(reader)?,
                b"error" => chunk.error = reader.skip()?,
                b"choices" => {
                    let choices = chunk.choices.get_or_insert_default();
                    reader.array(|reader| {
                        if reader.null() {
                            return Ok(());
                        }
                        if choices.len() == self.limits.get(Limit::Choices) {
                            return Err(Fault::Limit(Limit::Choices));
                        }
                        let index = choices.len() as i64;
                        self.push(choices, ChoiceChunk { index, ..ChoiceChunk::default() })?;
                        self.choice(reader, &mut choices[index as usize])
                    })?;
                }
                _ => self.extra(reader, key, &mut chunk.extras)?,
            }
            Ok(())
        })?;
        let legacy = chunk.object == b"\"text_completion\"";
        for choice in chunk.choices.iter_mut().flatten() {
            self.choose_source(choice, legacy).map_err(|fault| match fault {
                Fault::Expected(_) => {
                    Fault::Expected(&"a valid message or text in each choice before")
                }
                limit => limit,
            })?;
        }
        // Whole messages are separate answers, even if the server numbers them all alike.
        if let Some(choices @ [_, _, ..]) = chunk.choices.as_deref_mut()
            && choices
                .iter()
                .all(|choice| choice.message.is_some() && choice.index == choices[0].index)
        {
            choices.iter_mut().zip(0..).for_each(|(choice, index)| choice.index = index);
        }
        Ok(())
    }

    fn choice(&mut self, reader: &mut Reader<'a>, choice: &mut ChoiceChunk<'a>) -> Result<()> {
        let mut calls_beside_delta = Vec::new();
        reader.object(|reader, key| {
            if reader.null() {
                return Ok(());
            }
            match &*key.bytes() {
                b"index" => {
                    let read = |reader: &mut Reader<'a>| reader.integer().map(|i| choice.index = i);
                    choice.index_text = reader.spanned(read)?;
                }
                b"delta" => {
                    choice.has_delta = true;
                    self.delta(reader, &mut choice.delta)?;
                }
                b"text" => choice.mirrors[0] = reader.skip()?,
                b"message" => choice.mirrors[1] = reader.skip()?,
                b"finish_reason" => choice.finish_reason = reader.string()?,
                b"logprobs" => self.logprobs(reader, choice)?,
                b"tool_calls" => self.calls(reader, &mut calls_beside_delta)?,
                b"error" => choice.error = reader.skip()?,
                _ => self.extra(reader, key, &mut choice.extras)?,
            }
            Ok(())
        })?;
        if choice.delta.calls.is_empty() {
            choice.delta.calls = calls_beside_delta;
        }
        Ok(())
    }

    fn logprobs(&mut self, reader: &mut Reader<'a>, choice: &mut ChoiceChunk<'a>) -> Result<()> {
        choice.logprobs = None;
        choice.logprobs_text = match reader.kind()? {
            Kind::Object => {
                let (logprobs, budget) = (choice.logprobs.insert(Box::default()), self.budget());
                let text = reader.spanned(|reader| logprobs.read(reader, budget))?;
                self.spend(logprobs.size())?;
                text
            }
            Kind::Number => reader.skip()?,
            _ if json::is_blank(reader.clone().skip()?) => reader.skip().map(|_| &[][..])?,
            _ => return Err(Fault::Expected(&"logprobs as an object")),
        };
        Ok(())
    }

    fn budget(&self) -> Budget {
        let mut budget = Budget::new(self.limits);
        budget.size = budget.size.min(self.room);
        budget
    }

    /// Settles which of `delta`, `message` and `text` carries what is new in the choice.
    fn choose_source(&mut self, choice: &mut ChoiceChunk<'a>, legacy: bool) -> Result<()> {
        let [text, message] = &mut choice.mirrors;
        if !choice.has_delta && !message.is_empty() {
            let mut whole = Box::new(std::mem::take(&mut choice.delta));
            self.delta(&mut Reader::trusted(std::mem::take(message)), &mut whole)?;
            choice.message = Some(whole);
        } else if !text.is_empty() && (legacy || !choice.has_delta) {
            (choice.has_text, choice.has_delta) = (true, false);
            choice.delta.parts.clear();
            choice.delta.texts.content = Some(Reader::trusted(std::mem::take(text)).string()?);
        } else if message.starts_with(b"{") && !choice.delta.has_text_or_calls() {
            // Perplexity puts an empty delta beside the message of a non-streaming response.
            let mut whole = Box::<DeltaChunk<'a>>::default();
            self.delta(&mut Reader::trusted(message), &mut whole)?;
            choice.message =
                (whole.has_text_or_calls() || !whole.extras.is_empty()).then_some(whole);
        }
        if choice.logprobs.is_none() && !choice.logprobs_text.is_empty() {
            let source = choice.message.as_deref().unwrap_or(&choice.delta);
            let sampled = Entry {
                token: &source.texts.content.unwrap_or_default().bytes(),
                logprob: Some(Reader::trusted(std::mem::take(&mut choice.logprobs_text)).float()?),
                id: source.token_id.map(|(id, _)| id),
                ..Entry::default()
            };
            let top = choice.extra("top_logprobs").unwrap_or_default();
            choice.logprobs.insert(Box::default()).read_single(&sampled, top, self.budget())?;
        }
        Ok(())
    }

    fn delta(&mut self, reader: &mut Reader<'a>, delta: &mut DeltaChunk<'a>) -> Result<()> {
        reader.object(|reader, key| {
            if reader.null() {
                return Ok(());
            }
            let is_string = reader.kind()? == Kind::String;
            match &*key.bytes() {
                b"content" if is_string => delta.texts.content = Some(reader.string()?),
                b"content" if is_json_answer(reader.clone()) => {
                    self.push(&mut delta.parts, Part::Json(reader.skip()?))?;
                }
                b"content" => self.parts(reader, &mut delta.parts, Part::Text)?,
                b"role" => delta.role = reader.string()?,
                b"refusal" => delta.texts.refusal = Some(reader.string()?),
                b"reasoning" if is_string => delta.texts.reasoning = Some(reader.string()?),
                b"reasoning_content" if is_string => {
                    delta.texts.reasoning_content = Some(reader.string()?);
                }
                b"tool_calls" => self.calls(reader, &mut delta.calls)?,
                b"token_id" => {
                    // A placeholder such as -1 is no id.
                    let text = reader.skip()?;
                    delta.token_id = Reader::trusted(text).integer().ok().map(|id| (id, text));
                }
                _ => self.extra(reader, key, &mut delta.extras)?,
            }
            Ok(())
        })
    }

    fn parts(
        &mut self,
        reader: &mut Reader<'a>,
        parts: &mut Vec<Part<'a>>,
        text: fn(Str<'a>) -> Part<'a>,
    ) -> Result<()> {
        match reader.kind()? {
            Kind::String => self.push(parts, text(reader.string()?)),
            Kind::Number | Kind::Bool => self.push(parts, Part::Literal(reader.skip()?)),
            Kind::Array => reader.array(|reader| match reader.kind()? {
                Kind::Object => self.part(reader.skip()?, parts, text),
                _ => self.parts(reader, parts, text),
            }),
            Kind::Null => reader.skip().map(drop),
            Kind::Object => Err(Fault::Expected(&"content as a string or a list")),
        }
    }

    fn part(
        &mut self,
        part: &'a [u8],
        parts: &mut Vec<Part<'a>>,
        text: fn(Str<'a>) -> Part<'a>,
    ) -> Result<()> {
        let inner = |key| json::member(part, key).filter(|value| value[0] != b'{');
        match (inner("thinking"), inner("text")) {
            (Some(thinking), _) => {
                self.parts(&mut Reader::trusted(thinking), parts, Part::Thinking)
            }
            (None, Some(value)) => self.parts(&mut Reader::trusted(value), parts, text),
            (None, None) => {
                self.spend(json::object_bytes(part))?;
                self.push(parts, Part::Other(part))
            }
        }
    }

    fn calls(&mut self, reader: &mut Reader<'a>, calls: &mut Vec<CallChunk<'a>>) -> Result<()> {
        reader.array(|reader| {
            if reader.null() {
                return Ok(());
            }
            let position = calls.len();
            self.push(calls, CallChunk::default())?;
            let call = &mut calls[position];
            reader.object(|reader, key| {
                if reader.null() {
                    return Ok(());
                }
                match &*key.bytes() {
                    b"index" => call.index = Some(reader.integer()?),
                    b"id" => call.id = reader.string()?,
                    b"type" => call.kind = reader.string()?,
                    b"function" | b"custom" => self.function(reader, call)?,
                    _ => self.extra(reader, key, &mut call.extras)?,
                }
                Ok(())
            })
        })
    }

    fn function(&mut self, reader: &mut Reader<'a>, call: &mut CallChunk<'a>) -> Result<()> {
        reader.object(|reader, key| {
            if reader.null() {
                return Ok(());
            }
            match &*key.bytes() {
                b"name" => call.name = reader.string()?,
                b"arguments" | b"input" if reader.kind()? == Kind::String => {
                    call.arguments = Some(reader.string()?);
                }
                b"arguments" => call.parsed_arguments = reader.skip()?,
                _ => self.extra(reader, key, &mut call.function_extras)?,
            }
            Ok(())
        })
    }
}
