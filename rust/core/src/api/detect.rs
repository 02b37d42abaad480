//! Tells which API a frame belongs to, from the members of its JSON.

use super::{Protocol, protocol};
use crate::model::event::Api;
use crate::syntax::json;
use crate::{Error, Limits};

/// What a frame has been recognized as.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detected {
    /// Chat or completions, which their reader tells apart.
    OpenAiChunks,
    /// Another API that tokenwire reads.
    Other(Api),
    /// One that it does not, by the name to give in a message.
    Unsupported(&'static str),
}

impl Detected {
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

    /// Its name in a sentence.
    fn title(self) -> &'static str {
        match self {
            Self::OpenAiChunks => protocol(Api::Chat).full_title(),
            Self::Other(api) => protocol(api).full_title(),
            Self::Unsupported(title) => title,
        }
    }
}

/// The protocol of this data, unless it could be that of several, as a ping or an error could.
pub fn detect(data: &[u8], limits: &Limits) -> Option<Detected> {
    let (mut kind, mut object, mut found, mut ollama_keys) = (None, None, None, 0);
    let mut reader = json::Reader::new(data, limits);
    let _ = reader.object(|reader, key| {
        if reader.null() {
            return Ok(());
        }
        match &*key.bytes() {
            // Nothing else need be looked at, however long the body is.
            b"choices" => {
                found = Some(Detected::OpenAiChunks);
                return Err(json::Fault::Expected(&"nothing more"));
            }
            b"done" | b"created_at" => ollama_keys += 1,
            b"type" => kind = json::as_text(reader.clone().skip()?),
            b"object" => {
                object = json::as_text(reader.skip()?);
                if !object.as_ref().is_some_and(|it| it.starts_with("chat.completion")) {
                    return Ok(());
                }
                found = Some(Detected::OpenAiChunks);
                return Err(json::Fault::Expected(&"nothing more"));
            }
            b"id" => {}
            key => found = find(|it| it.is_shown_by(key)).or(found),
        }
        reader.skip().map(drop)
    });
    if found == Some(Detected::OpenAiChunks) {
        return found;
    }
    let (kind, object) = (kind.unwrap_or_default(), object.unwrap_or_default());
    let ollama = (ollama_keys == 2).then_some(Detected::Unsupported("Ollama's native API"));
    find(|it| it.is_named_by(&kind, &object)).or(found).or(ollama)
}

fn find(test: impl Fn(&dyn Protocol) -> bool) -> Option<Detected> {
    Api::ALL.into_iter().find(|&api| test(protocol(api))).map(Detected::Other)
}
