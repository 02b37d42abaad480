//! A request of any API as one type: turns of typed blocks, with the tools and the settings.
//!
//! Each API has a reader that makes a [`Conversation`] and a writer that takes one, so no API knows
//! another. A conversation borrows from the request's JSON. Text stays escaped where it came
//! escaped, and each part knows the value that it came from, by which errors and losses are named.

mod client;
mod error;
mod forced;
mod messages;
mod settings;
mod signature;
mod tools;

use std::borrow::Cow;

pub use client::{Client, Offered};
pub use error::RequestError;
pub use messages::Message;
pub use settings::{Format, Given, Setting, Settings};
pub use signature::{ANTHROPIC_FORMAT, GEMINI_FORMAT, OPENAI_FORMAT, Signature, text_of_reasoning};
pub use tools::{LONGEST_NAME, Tool, ToolChoice, ToolKind, is_closed, legal_name, with_checksum};

use crate::model::event::Api;
use crate::syntax::json::{Str, Value, is_strict, write::Json};

/// All that a request says.
#[derive(Debug)]
pub struct Conversation<'a> {
    /// The API that the client spoke.
    pub api: Api,
    /// The request's body.
    pub source: Value<'a>,
    /// What has been said, in order. The system prompt is the first turn.
    pub turns: Vec<Turn<'a>>,
    /// The number of calls in all turns.
    pub calls: usize,
    /// The tools that the client runs, with those that were loaded along the way.
    pub tools: Vec<Tool<'a>>,
    /// Which tools the model may or must call.
    pub tool_choice: Option<(ToolChoice<'a>, Value<'a>)>,
    /// The client uses chat's `functions`, and expects a `function_call` in its answer.
    pub has_legacy_functions: bool,
    /// The settings that several APIs have.
    pub settings: Settings<'a>,
    /// The form that the answer must have.
    pub format: Option<Format<'a>>,
    /// The settings that only the client's own API has.
    pub unread: Vec<Value<'a>>,
    /// Every cache mark, of blocks and of tools.
    pub cache_marks: Vec<Value<'a>>,
    /// Why only an upstream of the client's own API can answer, as when it needs stored state.
    pub refusal: Option<RequestError>,
}

/// Who speaks in a turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    /// The operator.
    System,
    /// OpenAI's newer word for the operator.
    Developer,
    /// The user.
    User,
    /// The model.
    Assistant,
    /// A tool, with its result.
    Tool,
    /// A role that only some chat templates know. Its turn's source has the name.
    Other,
}

impl Role {
    /// Whether this is the operator, under either name.
    pub fn is_system(self) -> bool {
        matches!(self, Self::System | Self::Developer)
    }

    /// Chat's word for the role.
    pub fn name(self) -> &'static str {
        match self {
            Self::System => "system",
            Self::Developer => "developer",
            Self::User | Self::Other => "user",
            Self::Assistant => "assistant",
            Self::Tool => "tool",
        }
    }
}

/// What one speaker says before another does.
#[derive(Debug)]
pub struct Turn<'a> {
    /// Who speaks.
    pub role: Role,
    /// What they say, in order.
    pub blocks: Vec<Block<'a>>,
    /// The message, or the first item, that this came from.
    pub source: Value<'a>,
}

/// One part of a turn.
#[derive(Debug)]
pub struct Block<'a> {
    /// What the block holds.
    pub content: Content<'a>,
    /// The block's text is a new paragraph, and does not run on from the text before it.
    pub is_apart: bool,
    /// The client asks that the prompt be cached up to here.
    pub cache_mark: Option<Value<'a>>,
    /// The value that this came from.
    pub source: Value<'a>,
}

impl<'a> Block<'a> {
    /// A block with no cache mark.
    #[inline]
    pub fn new(content: Content<'a>, source: Value<'a>) -> Self {
        Self { content, is_apart: false, cache_mark: None, source }
    }

    /// The block's text, if it is text.
    #[inline]
    pub fn text(&self) -> Option<&Text<'a>> {
        if let Content::Text(text) = &self.content { Some(text) } else { None }
    }
}

/// The kinds of block.
#[derive(Debug)]
pub enum Content<'a> {
    /// Plain text.
    Text(Text<'a>),
    /// The text with which the model declined.
    Refusal(Text<'a>),
    /// An image, a file or a sound.
    Media(Box<Media<'a>>),
    /// The model's reasoning.
    Reasoning(Box<Reasoning<'a>>),
    /// A call for the client to run.
    Call(Call<'a>),
    /// What a call gave.
    Result(ToolResult<'a>),
    /// Something that only the client's own API can show to a model.
    Opaque,
}

/// Text from a request, which is decoded only if someone must read it.
#[derive(Clone, Debug)]
pub enum Text<'a> {
    /// A string of the request.
    Escaped(Str<'a>),
    /// Text that was made or changed.
    Plain(Cow<'a, str>),
}

impl Default for Text<'_> {
    fn default() -> Self {
        Self::Escaped(Str::default())
    }
}

impl From<String> for Text<'_> {
    fn from(text: String) -> Self {
        Self::Plain(text.into())
    }
}

impl<'a> From<&'a str> for Text<'a> {
    fn from(text: &'a str) -> Self {
        Self::Plain(text.into())
    }
}

impl Text<'_> {
    #[inline]
    fn spelling(&self) -> &[u8] {
        match self {
            Self::Escaped(text) => text.raw(),
            Self::Plain(text) => text.as_bytes(),
        }
    }

    /// Whether there is no text.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.spelling().is_empty()
    }

    /// Whether there is nothing but white space.
    pub fn is_blank(&self) -> bool {
        // A letter nearly always comes soon, and then nothing has to be decoded.
        let mut rest = self.spelling();
        while let (Self::Escaped(_), [b'\\', b'n' | b't' | b'r', after @ ..] | [b' ', after @ ..]) =
            (self, rest)
        {
            rest = after;
        }
        !rest.first().is_some_and(|&it| it.is_ascii_graphic() && it != b'\\')
            && self.decode().trim_start().is_empty()
    }

    /// Whether both texts are the same without decoding them.
    pub fn is_spelled_like(&self, other: &Self) -> bool {
        matches!((self, other), (Self::Escaped(a), Self::Escaped(b)) if a == b)
    }

    /// Whether the text starts with `word`, which JSON spells as it is.
    pub fn starts_with(&self, word: &str) -> bool {
        self.spelling().starts_with(word.as_bytes())
    }

    /// The text itself.
    #[inline]
    pub fn decode(&self) -> Cow<'_, str> {
        match self {
            Self::Escaped(text) => text.decode(),
            Self::Plain(text) => Cow::Borrowed(text),
        }
    }

    /// Appends the text as the inside of a JSON string.
    #[inline]
    pub fn write<'o>(&self, out: &'o mut Vec<u8>) -> &'o mut Vec<u8> {
        match self {
            Self::Escaped(text) => out.raw(text.raw()),
            Self::Plain(text) => out.barely_escaped(&**text),
        }
    }

    /// Appends the text as a JSON string.
    #[inline]
    pub fn write_quoted<'o>(&self, out: &'o mut Vec<u8>) -> &'o mut Vec<u8> {
        self.write(out.raw("\"")).raw("\"")
    }
}

/// An image, a file or a sound.
#[derive(Debug)]
pub struct Media<'a> {
    /// Which of the three it is.
    pub kind: MediaKind,
    /// Where its bytes are.
    pub location: Location<'a>,
    /// A file's name or title.
    pub name: Option<Value<'a>>,
    /// How finely an image is to be read.
    pub detail: Option<Value<'a>>,
}

/// The kinds of [`Media`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MediaKind {
    /// A picture.
    Image,
    /// A document.
    File,
    /// A sound.
    Audio,
}

/// Where the bytes of [`Media`] are.
#[derive(Debug)]
pub enum Location<'a> {
    /// At an address.
    Url(Text<'a>),
    /// In the request.
    Inline {
        /// Such as `image/png`.
        media_type: String,
        /// The bytes in base64.
        data: Text<'a>,
    },
    /// In OpenAI's store of files.
    FileId(Text<'a>),
}

/// One block of reasoning, with at most one signature.
#[derive(Debug, Default)]
pub struct Reasoning<'a> {
    /// The text, or a summary of it.
    pub text: Text<'a>,
    /// The signature. Its `format` may name an issuer although it holds nothing.
    pub signature: Signature,
    /// It came in one of tokenwire's envelopes, which no provider may be sent.
    pub was_enveloped: bool,
    /// The values that it came from.
    pub sources: Vec<Value<'a>>,
}

/// A name or an id.
#[derive(Clone, Debug, Default)]
pub struct Name<'a> {
    /// The name. That of a tool in a namespace has the namespace before it.
    pub text: Cow<'a, str>,
    /// The string in the request, if that is the whole name.
    pub source: Option<Value<'a>>,
}

/// A call of a tool that the client runs.
#[derive(Debug)]
pub struct Call<'a> {
    /// How many calls come before this one in the conversation.
    pub number: usize,
    /// The id, which some servers leave empty or use again.
    pub id: Name<'a>,
    /// The tool.
    pub name: Name<'a>,
    /// What the tool was given.
    pub arguments: Arguments<'a>,
}

/// The forms that a call's input has.
#[derive(Debug)]
pub enum Arguments<'a> {
    /// An object.
    Object(Value<'a>),
    /// The text that the model wrote, which should be an object.
    Json(Text<'a>),
    /// The input of a custom tool.
    FreeText(Text<'a>),
}

impl Arguments<'_> {
    /// Appends the arguments as a JSON object, which servers and templates insist on. Text that is
    /// no object goes inside one, so the model still sees what it wrote.
    pub fn write_object(&self, out: &mut Vec<u8>) {
        let (key, text) = match self {
            Self::Object(object) => return object.write_compact(out),
            Self::FreeText(text) => ("input", text),
            Self::Json(text) => match text.decode() {
                json if json.trim_ascii().is_empty() => return out.extend_from_slice(b"{}"),
                json if is_object(&json) => return out.extend_from_slice(json.as_bytes()),
                _ => ("invalid_json", text),
            },
        };
        text.write_quoted(out.raw("{").key(key)).raw("}");
    }

    /// Appends a JSON string that holds what [`write_object`](Self::write_object) writes.
    pub fn write_string(&self, out: &mut Vec<u8>) {
        match self {
            Self::Json(text) if is_object(&text.decode()) => _ = text.write_quoted(out),
            _ => {
                let mut object = Vec::with_capacity(256);
                self.write_object(&mut object);
                out.raw("\"").barely_escaped(object).raw("\"");
            }
        }
    }
}

fn is_object(text: &str) -> bool {
    text.trim_ascii_start().starts_with('{') && is_strict(text)
}

/// What a tool gave.
#[derive(Debug)]
pub struct ToolResult<'a> {
    /// The number of the call that this answers, if the conversation has that call.
    pub call: Option<usize>,
    /// The call's id.
    pub id: Name<'a>,
    /// The tool's name, if the result has it.
    pub name: Option<Text<'a>>,
    /// Text and media.
    pub blocks: Vec<Block<'a>>,
    /// The tool failed.
    pub is_error: bool,
}
