//! Tells which API a frame belongs to, from the members of its JSON.

use crate::model::event::Api;
use crate::syntax::json;
use crate::{Error, Limits};

/// The protocol that a frame has been recognized as.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    /// Chat or completions, which their reader tells apart.
    OpenAiChunks,
    /// Another API that tokenwire reads.
    Other(Api),
    /// One that it does not, by the name to give in a message.
    Unsupported(&'static str),
}

impl Protocol {
    /// Fails unless this is the protocol of `expected`, where `None` stands for chat and completions.
    pub fn require(self, expected: Option<Api>, event_number: u64) -> Result<(), Error> {
        let expected =
            expected.filter(|api| !api.has_chunks()).map_or(Self::OpenAiChunks, Self::Other);
        let wanted = match expected {
            _ if self == expected => return Ok(()),
            Self::OpenAiChunks => "OpenAI chat or completions chunks",
            other => other.title(),
        };
        let advice = match self {
            Self::OpenAiChunks => "; pass api=\"auto\" to read it".to_owned(),
            Self::Other(api) => format!("; pass api={:?} or api=\"auto\" to read it", api.name()),
            Self::Unsupported(_) => String::new(),
        };
        let found = self.title();
        Err(Error::Malformed(format!(
            "event {event_number} is from {found}; expected {wanted}{advice}"
        )))
    }

    /// The protocol's name in a sentence.
    fn title(self) -> &'static str {
        match self {
            Self::Other(Api::Messages) => "Anthropic's Messages API",
            Self::Other(Api::Responses) => "OpenAI's Responses API",
            Self::Other(Api::Gemini) => "Gemini's generateContent API",
            Self::Other(Api::Sglang) => "SGLang's /generate API",
            Self::OpenAiChunks | Self::Other(Api::Chat | Api::Completions) => {
                "OpenAI's chat or completions API"
            }
            Self::Unsupported(title) => title,
        }
    }
}

/// The protocol of this data, unless it could be that of several, as a ping or an error could.
pub fn detect(data: &[u8], limits: &Limits) -> Option<Protocol> {
    let (mut kind, mut object, mut found, mut ollama_keys) = (None, None, None, 0);
    let mut reader = json::Reader::new(data, limits);
    let _ = reader.object(|reader, key| {
        if reader.null() {
            return Ok(());
        }
        match &*key.bytes() {
            // Nothing else need be looked at, however long the body is.
            b"choices" => {
                found = Some(Protocol::OpenAiChunks);
                return Err(json::Fault::Expected(&"nothing more"));
            }
            b"candidates" | b"promptFeedback" | b"usageMetadata" => {
                found = Some(Protocol::Other(Api::Gemini))
            }
            b"meta_info" => found = Some(Protocol::Other(Api::Sglang)),
            b"done" | b"created_at" => ollama_keys += 1,
            b"type" => kind = json::as_text(reader.clone().skip()?),
            b"object" => {
                object = json::as_text(reader.skip()?);
                if !object.as_ref().is_some_and(|it| it.starts_with("chat.completion")) {
                    return Ok(());
                }
                found = Some(Protocol::OpenAiChunks);
                return Err(json::Fault::Expected(&"nothing more"));
            }
            _ => {}
        }
        reader.skip().map(drop)
    });
    let (kind, object) = (kind.unwrap_or_default(), object.unwrap_or_default());
    Some(if found == Some(Protocol::OpenAiChunks) {
        Protocol::OpenAiChunks
    } else if kind == "message"
        || kind.starts_with("message_")
        || kind.starts_with("content_block_")
    {
        Protocol::Other(Api::Messages)
    } else if kind.starts_with("response.") || object == "response" {
        Protocol::Other(Api::Responses)
    } else if found.is_none() && ollama_keys == 2 {
        Protocol::Unsupported("Ollama's native API")
    } else {
        return found;
    })
}
