//! What a template is to show of a conversation, before it is fitted to any template.

use std::borrow::Cow;

use crate::model::conversation::{
    Arguments, Content, Conversation, Message, RequestError, Role, Setting, Tool, ToolKind,
};
use crate::model::event::Api;
use crate::syntax::json::{self, Kind, Value, write::Json};

/// One message, with its text decoded.
#[derive(Clone, Debug, Default)]
pub struct Entry<'a> {
    pub role: Cow<'a, str>,
    pub text: Cow<'a, str>,
    pub reasoning: String,
    pub calls: Vec<CallEntry<'a>>,
    /// The id and the tool's name of the call that a result answers.
    pub answers: (Cow<'a, str>, Cow<'a, str>),
    /// A chat client's own message, whose other members the template sees too.
    pub source: Option<Value<'a>>,
    /// A chat client's list of parts, for as long as `text` is only those joined.
    pub parts: Option<&'a [u8]>,
}

impl<'a> Entry<'a> {
    pub fn new(role: &'a str, text: impl Into<Cow<'a, str>>) -> Self {
        Self { role: role.into(), text: text.into(), ..Self::default() }
    }

    /// A copy that borrows this entry's text.
    pub fn borrowed(&self) -> Entry<'_> {
        Entry {
            role: (*self.role).into(),
            text: (*self.text).into(),
            reasoning: self.reasoning.clone(),
            calls: self.calls.clone(),
            answers: self.answers.clone(),
            source: self.source,
            parts: self.parts,
        }
    }

    /// Adds a paragraph.
    pub fn append(&mut self, text: &str) {
        let gap = if self.text.is_empty() || text.is_empty() { "" } else { "\n\n" };
        self.text.to_mut().extend([gap, text]);
        self.parts = None;
    }
}

/// One call.
#[derive(Clone, Debug, Default)]
pub struct CallEntry<'a> {
    pub id: Cow<'a, str>,
    pub name: Cow<'a, str>,
    /// A JSON object.
    pub arguments: Vec<u8>,
    /// The arguments are the very text that the client sent.
    pub is_spelled: bool,
    /// A chat client's own call.
    pub source: Option<Value<'a>>,
}

/// How a prompt ends.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Ending {
    /// With the start of a new turn for the model.
    #[default]
    NewTurn,
    /// Within the last message, which the model continues.
    Prefill,
    /// After the last message.
    Closed,
}

/// The messages, the tools and the options of one prompt.
#[derive(Clone, Debug, Default)]
pub struct Input<'a> {
    pub(super) entries: Vec<Entry<'a>>,
    /// A JSON list of chat's tools, or nothing.
    pub(super) tools: Cow<'a, [u8]>,
    /// More variables for the template, as JSON.
    pub(super) variables: Vec<(Cow<'a, str>, &'a [u8])>,
    pub(super) effort: Option<Cow<'a, str>>,
    pub(super) ending: Ending,
    /// The client spoke chat, so its messages may already be as the template expects them.
    pub(super) is_chat: bool,
    /// The size of the request, by which the template's work is bounded.
    pub(super) bytes: usize,
}

impl<'a> Input<'a> {
    /// Fails if the model should see something that is not text.
    pub fn of(conversation: &'a Conversation<'a>) -> Result<Self, RequestError> {
        let (body, is_chat) = (conversation.source, conversation.api == Api::Chat);
        if let Some(refusal) = conversation.refusal.as_ref().filter(|_| !is_chat) {
            return Err(refusal.clone());
        }
        let messages =
            if is_chat { conversation.messages_as_given() } else { conversation.messages() };
        let entries =
            messages.iter().map(|it| entry(conversation, it)).collect::<Result<Vec<_>, _>>()?;
        let mut variables = Vec::from_iter(
            body.get("documents").filter(|_| is_chat).map(|it| ("documents".into(), it.json())),
        );
        if let Some(given) = body.get("chat_template_kwargs").or(body.get("chat_template_args")) {
            if given.kind() != Kind::Object {
                return Err(RequestError::mismatch(given, "an object"));
            }
            variables.extend(given.children().map(|it| (it.key().decode(), it.json())));
        }
        let effort =
            conversation.settings.get(Setting::ReasoningEffort).map(|it| json::text(it.json));
        let (ending, tools) = (ending(conversation, entries.last())?, tools(conversation));
        Ok(Self { entries, tools, variables, effort, ending, is_chat, bytes: body.json().len() })
    }
}

fn ending(
    conversation: &Conversation<'_>,
    last: Option<&Entry<'_>>,
) -> Result<Ending, RequestError> {
    let flag = |owner: Option<Value<'_>>, key| Some(owner?.get(key)?.json() == b"true");
    let body = Some(conversation.source);
    let option =
        |key| flag(body, key).or(flag(conversation.source.get("chat_template_kwargs"), key));
    let can_continue = last.is_some_and(|it| it.role == "assistant" && it.calls.is_empty());
    // vLLM has a field for it, DeepSeek and Mistral mark the message `prefix`, and Kimi `partial`.
    let is_marked = ["prefix", "partial"]
        .into_iter()
        .any(|key| flag(last.and_then(|it| it.source), key) == Some(true));
    match option("continue_final_message") {
        Some(true) if !can_continue => Err(RequestError::new(
            "continue_final_message",
            "needs a last message of the assistant's, without calls",
        )),
        Some(true) => Ok(Ending::Prefill),
        None if can_continue && (is_marked || conversation.api == Api::Messages) => {
            Ok(Ending::Prefill)
        }
        _ if option("add_generation_prompt") == Some(false) => Ok(Ending::Closed),
        _ => Ok(Ending::NewTurn),
    }
}

fn entry<'a>(
    conversation: &'a Conversation<'a>,
    message: &Message<'a>,
) -> Result<Entry<'a>, RequestError> {
    let source = message.turn.filter(|_| conversation.api == Api::Chat).map(|it| it.source);
    let is_orphan = message.role == Role::Tool && message.call.is_none() && source.is_none();
    let role = match source.and_then(|it| it.get("role")?.string()) {
        Some(role) if message.role == Role::Other => role.decode(),
        _ => if is_orphan { "user" } else { message.role.name() }.into(),
    };
    let mut entry = Entry { role, source, ..Entry::default() };
    entry.parts = source
        .and_then(|it| it.get("content"))
        .filter(|it| it.kind() == Kind::Array)
        .map(Value::json);
    if let Some(result) = message.results().next() {
        let name = result
            .name
            .as_ref()
            .map(|it| it.decode())
            .or(message.call.map(|it| it.name.text.clone()));
        entry.answers = (result.id.text.clone(), name.unwrap_or_default());
    } else if let Some(call) = message.call {
        entry.answers = (call.id.text.clone(), call.name.text.clone());
    }
    for block in message.parts() {
        match &block.content {
            Content::Text(text) | Content::Refusal(text) => {
                let gap = match message.role {
                    Role::Assistant if !block.is_apart => "",
                    _ if message.role == Role::Tool || source.is_some() => "\n",
                    _ => "\n\n",
                };
                match entry.text.is_empty() {
                    true => entry.text = text.decode(),
                    false => entry.text.to_mut().extend([gap, &text.decode()]),
                }
                // Templates know only parts of text, and only as objects.
                let is_usual = block.text().is_some() && block.source.kind() == Kind::Object;
                entry.parts = entry.parts.filter(|_| is_usual);
            }
            Content::Reasoning(reasoning) => entry.reasoning += &reasoning.text.decode(),
            Content::Call(call) => {
                let mut arguments = Vec::new();
                call.arguments.write_object(&mut arguments);
                let (id, name, is_spelled) = (
                    call.id.text.clone(),
                    call.name.text.clone(),
                    matches!(call.arguments, Arguments::Json(_)),
                );
                let source =
                    source.and(Some(block.source)).filter(|it| it.get("function").is_some());
                entry.calls.push(CallEntry { id, name, arguments, is_spelled, source });
            }
            // A role that only the template knows.
            Content::Opaque if Some(block.source) == source && message.role == Role::Other => {}
            Content::Opaque if Some(block.source) == source && conversation.refusal.is_some() => {
                return Err(conversation.refusal.clone().unwrap_or_else(|| unreachable!()));
            }
            Content::Opaque
                if block.source.get("type").is_some_and(|it| it.is("thinking"))
                    && source.is_some() =>
            {
                // Mistral's reasoning is a part of the content, as a text or a list of parts.
                let held = block.source.get("thinking");
                let texts = held.into_iter().chain(
                    held.into_iter().flat_map(Value::children).filter_map(|it| it.get("text")),
                );
                entry.reasoning.extend(texts.filter_map(Value::string).map(|it| it.decode()));
                entry.parts = None;
            }
            _ => {
                return Err(RequestError::unsupported(
                    block.source,
                    "a prompt of token ids holds only text",
                ));
            }
        }
    }
    if let Some(preface) = message.preface(true, is_orphan) {
        entry.text = format!("{}{}", preface.decode(), entry.text).into();
    }
    Ok(entry)
}

/// The tools as chat has them. A chat client's own functions stay exactly as they came.
fn tools<'a>(conversation: &'a Conversation<'a>) -> Cow<'a, [u8]> {
    let mut out = b"[".to_vec();
    for tool in &conversation.tools {
        if tool.kind == ToolKind::Function
            && conversation.api == Api::Chat
            && !conversation.has_legacy_functions
        {
            out.comma().raw(tool.source.json());
            continue;
        }
        out.comma().raw(r#"{"type":"function","function":{"name":"#).string(&*tool.name.text);
        tool.write_description(true, &mut out);
        out.key("parameters").raw(match tool.parameters {
            _ if tool.kind == ToolKind::Custom => Tool::CUSTOM_PARAMETERS.as_bytes(),
            Some(schema) => schema.json(),
            None => Tool::NO_PARAMETERS.as_bytes(),
        });
        out.raw("}}");
    }
    out.push(b']');
    if conversation.tools.is_empty() { Cow::Borrowed(b"") } else { out.into() }
}
