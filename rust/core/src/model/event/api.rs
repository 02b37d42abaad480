//! The APIs that tokenwire speaks, and the names by which users ask for them.

use crate::Error;
use crate::tokens::logprobs::Shape;

/// An API in which a response is read or written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Api {
    /// OpenAI's chat completions.
    Chat,
    /// OpenAI's legacy completions.
    Completions,
    /// Anthropic's Messages.
    Messages,
    /// OpenAI's Responses.
    Responses,
    /// Gemini's `generateContent`, which is only read.
    Gemini,
    /// SGLang's `/generate`, which is only read.
    Sglang,
}

impl Api {
    /// Every API, in the order in which messages list them.
    pub const ALL: [Self; 6] = [
        Self::Chat,
        Self::Completions,
        Self::Messages,
        Self::Responses,
        Self::Gemini,
        Self::Sglang,
    ];

    /// The name by which users ask for this API.
    pub fn name(self) -> &'static str {
        match self {
            Self::Chat => "chat",
            Self::Completions => "completions",
            Self::Messages => "messages",
            Self::Responses => "responses",
            Self::Gemini => "gemini",
            Self::Sglang => "sglang",
        }
    }

    /// The name by which a message calls this API.
    pub fn title(self) -> &'static str {
        match self {
            Self::Chat | Self::Completions => self.name(),
            Self::Messages => "Messages",
            Self::Responses => "Responses",
            Self::Gemini => "Gemini",
            Self::Sglang => "SGLang",
        }
    }

    /// Whether this is chat or completions, whose streams are made of chunks.
    pub fn has_chunks(self) -> bool {
        matches!(self, Self::Chat | Self::Completions)
    }

    /// Whether this API has no writer.
    pub fn is_only_read(self) -> bool {
        matches!(self, Self::Gemini | Self::Sglang)
    }

    /// Whether a response in this API is plain text, and so is a completion and not a chat.
    pub fn is_plain_text(self) -> bool {
        matches!(self, Self::Completions | Self::Sglang)
    }

    /// A new random id of the form that this API gives its responses.
    pub fn random_id(self) -> String {
        crate::random_id(match self {
            Self::Chat | Self::Gemini => "chatcmpl-",
            Self::Completions | Self::Sglang => "cmpl-",
            Self::Messages => "msg_",
            Self::Responses => "resp_",
        })
    }

    /// The API called `name`, which the argument `option` has asked to write.
    pub fn writable(option: &str, name: &str) -> Result<Self, Error> {
        Self::among(&Self::ALL[..4], option, "", name)
    }

    /// The API called `name`, which the argument `option` has asked to read. `auto` is none.
    pub fn readable(option: &str, name: &str) -> Result<Option<Self>, Error> {
        (name != "auto").then(|| Self::among(&Self::ALL, option, "\"auto\", ", name)).transpose()
    }

    fn among(known: &[Self], option: &str, others: &str, name: &str) -> Result<Self, Error> {
        known.iter().copied().find(|api| api.name() == name).ok_or_else(|| {
            let names: Vec<_> = known.iter().map(|api| format!("{:?}", api.name())).collect();
            let names = names.join(", ");
            Error::Argument(format!("{option} must be one of {others}{names}, not {name:?}"))
        })
    }

    /// The shape in which this API writes logprobs.
    pub fn logprobs_shape(self) -> Shape {
        if self == Self::Completions { Shape::Legacy } else { Shape::Chat }
    }
}
