//! A client's request, which can be written for an upstream of any API.

use self_cell::self_cell;

use super::request::{Reading, Requests, Result, Server, Target, Writing, one_choice};
use super::{chat, protocol};
use crate::model::conversation::{Client, Conversation, RequestError};
use crate::model::event::Api;
use crate::syntax::json::{Document, Kind, Value, quoted};
use crate::{Error, Limits};

fn unnamed(message: String) -> RequestError {
    RequestError { message: message.into(), param: None, code: None }
}

fn requests_of(api: Api) -> Result<&'static dyn Requests> {
    protocol(api)
        .requests()
        .ok_or_else(|| unnamed(format!("a conversation has no {} form", api.name())))
}

self_cell!(
    struct Parsed {
        owner: Document,
        #[covariant]
        dependent: Conversation,
    }
    impl {Debug}
);

/// A checked request, with the JSON that its conversation borrows from.
///
/// ```
/// use tokenwire_core::Limits;
/// use tokenwire_core::api::{Request, request::Target};
/// use tokenwire_core::model::event::Api;
///
/// let body = br#"{"model": "m", "input": "Hi", "truncation": "auto"}"#;
/// let request = Request::parse(Api::Responses, body, &Limits::DEFAULT)?;
/// let written = request.write(&Target { api: Api::Chat, server: None, model: None })?;
/// assert_eq!(written.body, br#"{"messages":[{"role":"user","content":"Hi"}],"model":"m"}"#);
/// assert_eq!(written.dropped(), ["truncation"]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Request(Parsed);

/// A request as one upstream gets it.
#[derive(Debug)]
pub struct Written<'a> {
    /// The JSON.
    pub body: Vec<u8>,
    /// The upstream speaks the client's API, but is given other tools than the client's.
    pub has_adapted_tools: bool,
    dropped: Vec<Value<'a>>,
}

impl Written<'_> {
    /// The path of each setting that was left out, in the order of the client's body.
    pub fn dropped(&self) -> Vec<String> {
        let mut dropped = self.dropped.clone();
        dropped.sort_unstable();
        dropped.dedup_by(|inner, outer| outer.contains(*inner));
        dropped.into_iter().map(Value::path).collect()
    }
}

impl Request {
    /// Reads and checks a body, which it keeps.
    pub fn parse(
        api: Api,
        body: impl AsRef<[u8]> + Send + 'static,
        limits: &Limits,
    ) -> Result<Self> {
        let body = bytes::Bytes::from_owner(body);
        let unreadable =
            |error: Error| unnamed(format!("the request's body cannot be read: {error}"));
        let (requests, document) =
            (requests_of(api)?, Document::parse(body, limits).map_err(unreadable)?);
        if document.root().kind() != Kind::Object {
            return Err(unnamed("the request's body must be a JSON object".into()));
        }
        let parsed = Parsed::try_new(document, |document| {
            let mut reading = Reading::new(api, document.root(), *limits);
            super::request::Field::of(document.root(), "model").name()?;
            requests.read(&mut reading).map(|()| reading.conversation)
        });
        parsed.map(Self)
    }

    /// What the request says.
    pub fn conversation(&self) -> &Conversation<'_> {
        self.0.borrow_dependent()
    }

    /// Writes the request for an upstream.
    pub fn write<'a>(&'a self, target: &Target<'a>) -> Result<Written<'a>> {
        self.write_into(target, Vec::new())
    }

    /// Like [`write`](Self::write), in the memory of an empty `buffer`. Fresh memory for a large
    /// body costs about as much as writing it.
    pub fn write_into<'a>(&'a self, target: &Target<'a>, buffer: Vec<u8>) -> Result<Written<'a>> {
        let (conversation, requests) = (self.conversation(), requests_of(target.api)?);
        let (source, mut writing) =
            (conversation.source, Writing::new(conversation, target, buffer));
        writing.out.reserve(source.json().len() * 9 / 8);
        if !writing.is_own_api {
            self.check_foreign(target.api)?;
        } else if target.server.is_none() {
            let mut edits = requests.open_envelopes(&mut writing)?;
            let models = source.children().filter(|it| it.key().is("model"));
            edits.extend(models.filter_map(|it| Some((it, quoted(target.model?)))));
            let mut body = writing.out;
            body.clear();
            source.write_edited(&edits, &mut body);
            return Ok(Written { body, has_adapted_tools: false, dropped: writing.dropped });
        }
        if writing.is_own_api && writing.server.owns == Some(target.api) {
            let mut edits = requests.open_envelopes(&mut writing)?;
            writing.fit_to_owner(requests.schema_reader(), &mut edits);
            writing.copy(requests.conversation_keys(), &edits);
        } else {
            requests.write_conversation(&mut writing)?;
        }
        requests.write_settings(&mut writing)?;
        let has_adapted_tools = writing.is_own_api && writing.has_adapted_tools;
        let (body, dropped) = writing.finish();
        Ok(Written { body, has_adapted_tools, dropped })
    }

    fn check_foreign(&self, api: Api) -> Result<()> {
        let conversation = self.conversation();
        if let Some(refusal) = &conversation.refusal {
            return Err(refusal.clone());
        }
        match conversation.source.get("n").and_then(Value::number) {
            Some(n) if n != 1.0 => Err(one_choice(api)),
            _ => Ok(()),
        }
    }

    /// Fails if the request has NaN or an infinity, which Python's JSON allows and others' does not.
    pub fn check_finite(&self) -> Result<()> {
        let number = self.conversation().source.non_finite();
        number.map_or(Ok(()), |it| Err(RequestError::new(&it.path(), "must be a finite number")))
    }

    /// The request as an engine reads it: in chat's terms, and as it came if it came in chat.
    pub fn chat_form(&self) -> Result<std::borrow::Cow<'_, [u8]>> {
        match self.conversation() {
            Conversation { api: Api::Chat, source, .. } => Ok(source.json().into()),
            _ => Ok(self.write(&FOR_ENGINE)?.body.into()),
        }
    }

    /// A chat client's messages with every part an object that has a type, unless they all are.
    pub fn typed_messages(&self) -> Option<Vec<u8>> {
        let conversation = self.conversation();
        (conversation.api == Api::Chat).then(|| chat::typed_messages(conversation.source))?
    }

    /// The chat form without its messages and tools.
    pub fn chat_settings(&self) -> Vec<u8> {
        chat::settings_alone(self.conversation(), &FOR_ENGINE)
    }

    /// An object with the chat form's `tools` and `tool_choice`, for the parsers.
    pub fn chat_tools(&self) -> Vec<u8> {
        chat::tools_alone(self.conversation(), &FOR_ENGINE)
    }

    /// The path at which the client wrote what the chat form has as `field`.
    pub fn path_of(&self, field: &str) -> Option<String> {
        chat::source_of(self.conversation(), field).map(Value::path)
    }

    /// What the writer of the answer must know.
    pub fn client(&self) -> Client {
        let conversation = self.conversation();
        let echo = protocol(conversation.api).requests().map(|it| it.echo(conversation));
        Client::new(conversation, echo.unwrap_or_default())
    }
}

const FOR_ENGINE: Target<'static> =
    Target { api: Api::Chat, server: Some(&Server::ENGINE), model: None };
