//! Writes a conversation as a chat request.

use std::borrow::Cow;

use foldhash::HashMap;

use super::read::REASONING_KEYS;
use super::{CONVERSATION_KEYS, SETTINGS};
use crate::api::request::{Result, Target, Writing, schema};
use crate::model::conversation::{
    Arguments, Block, Content, Conversation, GEMINI_FORMAT, Location, Media, MediaKind, Message,
    OPENAI_FORMAT, Reasoning, Role, Setting, Signature, Text, Tool, ToolChoice, ToolKind,
};
use crate::model::event::Api;
use crate::syntax::json::{Edits, Value, write::Json};

/// The members of a message that are written anew. Within chat, all others are copied.
const MESSAGE_KEYS: [&str; 6] =
    ["role", "content", "refusal", "tool_calls", "tool_call_id", "cache_control"];

const ANY_OBJECT: &[u8] = br#"{"type":"json_object"}"#;

pub fn messages(writing: &mut Writing<'_>) -> Result<()> {
    let conversation = writing.conversation;
    // What could not be read can still go to a chat upstream, but its order must not be mended.
    let is_unread = conversation.refusal.is_some();
    let messages =
        if is_unread { conversation.messages_as_given() } else { conversation.messages() };
    let (ids, takes_any_system) = (writing.call_ids(), writing.server.takes_any_system_message);
    let (system, rest) =
        writing.system_prompt(&messages, if takes_any_system { 0 } else { usize::MAX });
    writing.out.key("messages").raw("[");
    if let Some(schema) = unenforced_schema(writing) {
        let text = r#"{"role":"system","content":"Answer with JSON that matches this schema: "#;
        let compact = writing.apart(|it| schema.write_compact(&mut it.out));
        writing.out.raw(text).barely_escaped(compact).raw("\"}");
    }
    if let Some(system) = system {
        said(writing, &system, Role::System)?;
    }
    let (mut has_reasoned, mut media) = (false, Vec::new());
    for message in rest {
        if message.call.is_none() {
            results_media(writing, &mut media)?;
        }
        let source = message.turn.map(|it| it.source).filter(|_| writing.is_own_api);
        match (message.role, source) {
            (_, Some(source)) if is_copied(message, source) => {
                writing.out.comma().raw(source.json());
            }
            (Role::Assistant, _) => assistant(writing, message, &ids, &mut has_reasoned)?,
            (Role::Tool, _) if message.call.is_some() => {
                let id = message.call.map(|it| &*ids[it.number]).unwrap_or_default();
                writing.out.comma().raw(r#"{"role":"tool","tool_call_id":"#).string(id);
                media.extend(message.parts().filter(|it| it.text().is_none()));
                content(writing, message, message.parts().filter(|it| it.text().is_some()), "\\n")?;
                close(writing, message);
            }
            (role, _) if takes_any_system && writing.is_system(message) => {
                said(writing, message, role)?
            }
            _ => said(writing, message, Role::User)?,
        }
    }
    results_media(writing, &mut media)?;
    if writing.out.ends_with(b"[") {
        // An engine may count on one message.
        writing.out.raw(r#"{"role":"user","content":""}"#);
    }
    writing.out.raw("]");
    if writing.is_own_api {
        drop_unread_of_parts(writing);
    }
    Ok(())
}

/// Lists what tokenwire does not know of texts and calls. That of messages and media is copied.
fn drop_unread_of_parts(writing: &mut Writing<'_>) {
    let is_in_messages = writing.is_within(&["messages"]);
    let is_written_anew = |owner: Value<'_>| {
        owner.depth() > 2
            && ["text", "function", "arguments"].iter().any(|it| owner.get(it).is_some())
    };
    for run in writing.conversation.unread.chunk_by(|a, b| a.parent() == b.parent()) {
        if is_in_messages(run[0]) && run[0].parent().is_some_and(is_written_anew) {
            writing.dropped.extend(run.iter().filter(|it| !it.key().is("extra_content")));
        }
    }
}

/// The answer's schema, if the server has no place for it but the prompt.
fn unenforced_schema<'a>(writing: &Writing<'a>) -> Option<Value<'a>> {
    writing.conversation.format.filter(|_| !writing.server.takes_answer_schema)?.schema
}

/// Whether a chat client's message is one that only its own server can judge.
fn is_copied(message: &Message<'_>, source: Value<'_>) -> bool {
    let is_legacy = source.get("function_call").is_some()
        || source.get("role").is_some_and(|it| it.is("function"));
    is_legacy
        || message
            .blocks
            .last()
            .is_some_and(|it| it.source == source && matches!(it.content, Content::Opaque))
}

fn close(writing: &mut Writing<'_>, message: &Message<'_>) {
    let source = message.turn.filter(|_| writing.is_own_api).map(|it| it.source);
    for member in source.into_iter().flat_map(Value::children) {
        if !MESSAGE_KEYS.iter().chain(&REASONING_KEYS).any(|it| member.key().is(it)) {
            writing.out.key(member.key().bytes()).raw(member.json());
        }
    }
    writing.out.raw("}");
}

fn said<'a>(writing: &mut Writing<'a>, message: &Message<'a>, role: Role) -> Result<()> {
    writing.out.comma().raw(r#"{"role":"#).string(role.name());
    let separator = if message.role == Role::Tool { "\\n" } else { "\\n\\n" };
    content(writing, message, message.parts(), separator)?;
    close(writing, message);
    Ok(())
}

/// Chat's results are text alone, so their media follow the last of them in a user message.
fn results_media<'a>(writing: &mut Writing<'a>, media: &mut Vec<&'a Block<'a>>) -> Result<()> {
    if media.is_empty() {
        return Ok(());
    }
    let message =
        Message { role: Role::User, blocks: media.drain(..).collect(), call: None, turn: None };
    said(writing, &message, Role::User)
}

fn content<'a>(
    writing: &mut Writing<'a>,
    message: &Message<'a>,
    parts: impl Iterator<Item = &'a Block<'a>> + Clone,
    separator: &str,
) -> Result<()> {
    let (preface, last_mark) =
        (message.preface(true, message.call.is_none()), message.cache_mark());
    let count = parts.clone().count();
    let needs_list = |it: &Block<'a>| it.text().is_none() || writing.takes_mark(it.cache_mark);
    let is_list = parts.clone().any(needs_list) || (count > 0 && writing.takes_mark(last_mark));
    writing.out.raw(r#","content":"#);
    if !is_list && (count < 2 || message.role != Role::User) {
        writing.joined(preface.as_ref(), parts.filter_map(Block::text), separator);
        return Ok(());
    }
    writing.out.raw("[");
    if let Some(preface) = preface {
        preface.write_quoted(writing.out.raw(r#"{"type":"text","text":"#)).raw("}");
    }
    for (position, block) in parts.enumerate() {
        match &block.content {
            Content::Text(text) => {
                _ = text.write_quoted(writing.out.comma().raw(r#"{"type":"text","text":"#))
            }
            Content::Media(held) if !writing.is_own_api && media(writing, held) => {}
            _ => {
                block.cache_mark.inspect(|&it| writing.wrote_mark(it));
                writing.opaque(block)?;
                continue;
            }
        }
        writing.close_part(block.cache_mark.or(last_mark.filter(|_| position + 1 == count)));
    }
    writing.out.raw("]");
    Ok(())
}

/// Opens the part for `media`, unless chat has none for it.
fn media<'a>(writing: &mut Writing<'a>, media: &Media<'a>) -> bool {
    match (media.kind, &media.location) {
        (MediaKind::Image, Location::Url(_) | Location::Inline { .. }) => {
            writing.out.comma().raw(r#"{"type":"image_url","image_url":{"url":"#);
            writing.url(&media.location);
            match media.detail {
                Some(detail) if detail.is("original") => {
                    _ = writing.out.key("detail").string("high")
                }
                Some(detail) => _ = writing.out.key("detail").raw(detail.json()),
                None => {}
            }
            writing.dropped.extend(media.detail.filter(|it| it.is("original")));
        }
        (MediaKind::File, Location::Inline { .. } | Location::FileId(_)) => {
            writing.out.comma().raw(r#"{"type":"file","file":{"#);
            writing.file(&media.location, media.name);
        }
        (MediaKind::Audio, Location::Inline { media_type, data }) => {
            let format = match &**media_type {
                "audio/mpeg" | "audio/mp3" => "mp3",
                "audio/wav" | "audio/x-wav" => "wav",
                _ => return false,
            };
            writing.out.comma().raw(r#"{"type":"input_audio","input_audio":{"data":"#);
            data.write_quoted(&mut writing.out).key("format").string(format);
        }
        _ => return false,
    }
    writing.out.raw("}");
    true
}

fn assistant<'a>(
    writing: &mut Writing<'a>,
    message: &Message<'a>,
    ids: &[Cow<'a, str>],
    has_reasoned: &mut bool,
) -> Result<()> {
    let (mut reasonings, mut has_text, mut has_refusal) = (Vec::new(), false, false);
    for &block in &message.blocks {
        match &block.content {
            Content::Reasoning(reasoning) => reasonings.push(&**reasoning),
            Content::Text(text) => has_text |= !text.is_empty(),
            Content::Refusal(_) if writing.server.reads_refusals => has_refusal = true,
            Content::Refusal(text) => has_text |= !text.is_empty(),
            Content::Call(_) => {}
            _ => {
                let source = message.turn.map_or(block.source, |it| it.source);
                let source = if writing.is_own_api { source } else { block.source };
                return writing.opaque(&Block::new(Content::Opaque, source));
            }
        }
    }
    let has_calls = message.calls().next().is_some();
    writing.out.comma().raw(r#"{"role":"assistant","content":"#);
    match has_calls && !has_text {
        true => _ = writing.out.raw("null"),
        false => writing.run_on(message.blocks.iter().filter_map(|&block| match &block.content {
            Content::Refusal(text) if !has_refusal => Some((text, block)),
            _ => Some((block.text()?, block)),
        })),
    }
    if has_refusal {
        writing.out.key("refusal");
        writing.run_on(message.blocks.iter().filter_map(|&block| match &block.content {
            Content::Refusal(text) => Some((text, block)),
            _ => None,
        }));
    }
    if has_calls {
        calls(writing, message, ids, &reasonings);
    }
    // Once a model has reasoned, DeepSeek and Kimi want the field on each turn that has calls.
    let has_text = reasonings.iter().any(|it| !it.text.is_empty());
    *has_reasoned |= has_text;
    for key in
        writing.server.reasoning_keys.iter().filter(|_| has_text || (has_calls && *has_reasoned))
    {
        writing.out.key(key);
        writing.joined(None, reasonings.iter().map(|it| &it.text), "");
    }
    let is_signed = reasonings.iter().any(|it| it.signature.is_signed());
    if is_signed && writing.server.takes_signatures {
        details(&reasonings, writing.out.key("reasoning_details"));
    }
    for reasoning in reasonings {
        let is_read = !reasoning.text.is_empty() && !writing.server.reasoning_keys.is_empty();
        let is_returned = reasoning.signature.is_signed() && writing.server.takes_signatures;
        if !is_read && !is_returned {
            writing.dropped.extend(&reasoning.sources);
        }
    }
    close(writing, message);
    Ok(())
}

fn calls<'a>(
    writing: &mut Writing<'a>,
    message: &Message<'a>,
    ids: &[Cow<'a, str>],
    reasonings: &[&Reasoning<'a>],
) {
    let signatures = reasonings.iter().map(|it| &it.signature);
    let signatures = signatures.filter(|it| it.format == GEMINI_FORMAT && it.is_signed());
    let signatures: Vec<_> = signatures.filter(|_| writing.server.takes_signatures).collect();
    let mut by_call: HashMap<_, _> = signatures.iter().rev().map(|&it| (&*it.id, it)).collect();
    let mut own: Vec<_> = Vec::new();
    if !signatures.is_empty() {
        own.extend(message.calls().map(|(call, _)| by_call.remove(&*call.id.text)));
        // Gemini signs the first call of a turn, so a signature that names no call falls to that one.
        own[0] = own[0].or(signatures.into_iter().find(|it| by_call.contains_key(&*it.id)));
    }
    writing.out.raw(r#","tool_calls":["#);
    for (position, (call, block)) in message.calls().enumerate() {
        writing.out.comma().raw(r#"{"id":"#).string(&*ids[call.number]);
        match &call.arguments {
            Arguments::FreeText(input) if writing.has_custom_tools() => {
                writing.out.raw(r#","type":"custom","custom":{"#);
                writing.write_tool_name(&call.name.text);
                input.write_quoted(writing.out.key("input")).raw("}");
            }
            arguments => {
                writing.out.raw(r#","type":"function","function":{"#);
                writing.write_tool_name(&call.name.text);
                arguments.write_string(writing.out.raw(r#","arguments":"#));
                writing.out.raw("}");
            }
        }
        let extra = block.source.get("extra_content").filter(|_| writing.is_own_api);
        match (extra, own.get(position).copied().flatten()) {
            (Some(extra), _) if !writing.server.takes_signatures => writing.dropped.push(extra),
            (Some(extra), _) => _ = writing.out.key("extra_content").raw(extra.json()),
            (None, Some(signature)) => {
                Signature::write_extra_content(
                    signature.payload().as_bytes(),
                    writing.out.key("extra_content"),
                );
            }
            (None, None) => {}
        }
        writing.out.raw("}");
    }
    writing.out.raw("]");
}

/// OpenRouter's `reasoning_details`, where each signature names its issuer.
fn details(reasonings: &[&Reasoning<'_>], out: &mut Vec<u8>) {
    let mut index = 0_usize;
    out.raw("[");
    for Reasoning { text, signature, .. } in reasonings {
        let mut detail = |kind: &str, members: &[(&str, &Text<'_>)]| {
            out.comma().raw("{").key("type").string(kind);
            members.iter().for_each(|(key, text)| _ = text.write_quoted(out.key(key)));
            for (key, value) in [("id", &signature.id), ("format", &signature.format)] {
                if !value.is_empty() {
                    out.key(key).string(value);
                }
            }
            out.key("index").integer(index).raw("}");
            index += 1;
        };
        if !signature.signature.is_empty() {
            detail(
                "reasoning.text",
                &[("text", text), ("signature", &(*signature.signature).into())],
            );
        } else if !text.is_empty() && signature.format == OPENAI_FORMAT {
            detail("reasoning.summary", &[("summary", text)]);
        } else if !text.is_empty() {
            detail("reasoning.text", &[("text", text)]);
        }
        if !signature.data.is_empty() {
            detail("reasoning.encrypted", &[("data", &(*signature.data).into())]);
        }
    }
    out.raw("]");
}

/// Writes each message that holds an envelope anew, with its calls' ids as they came.
pub fn open_envelopes<'a>(writing: &mut Writing<'a>) -> Result<Edits<'a>> {
    let is_enveloped =
        |it: &Block<'_>| matches!(&it.content, Content::Reasoning(it) if it.was_enveloped);
    let (mut edits, conversation) = (Edits::new(), writing.conversation);
    if conversation.turns.iter().flat_map(|it| &it.blocks).any(is_enveloped) {
        writing.server = &crate::api::request::Server::CHAT_AS_IT_CAME;
        let ids = writing.call_ids();
        for (turn, message) in conversation.turns.iter().zip(conversation.messages_as_given()) {
            if turn.blocks.iter().any(is_enveloped) {
                writing.out.clear();
                assistant(writing, &message, &ids, &mut false)?;
                edits.insert(turn.source, writing.out.clone());
            }
        }
    }
    Ok(edits)
}

pub fn tools(writing: &mut Writing<'_>) {
    if !writing.conversation.has_legacy_functions {
        writing.drop_unread_within(&CONVERSATION_KEYS[1..]);
        offer(writing);
    }
}

fn offer(writing: &mut Writing<'_>) {
    let (tools, choice) = writing.offer();
    if tools.is_empty() {
        // OpenAI refuses a choice without tools.
        return;
    }
    writing.out.key("tools").raw("[");
    tools.iter().for_each(|it| tool(writing, it));
    writing.out.raw("]");
    let Some(choice) = choice else { return };
    let custom =
        tools.iter().filter(|it| it.kind == ToolKind::Custom && writing.has_custom_tools());
    let custom: std::collections::HashSet<_> = custom.map(|it| &*it.name.text).collect();
    let chosen = |writing: &mut Writing<'_>, name: &str| {
        let kind = if custom.contains(name) { "custom" } else { "function" };
        writing.out.raw("{").key("type").string(kind).key(kind).raw("{");
        writing.write_tool_name(name);
        writing.out.raw("}}");
    };
    writing.out.key("tool_choice");
    match &choice {
        ToolChoice::Tool(name) => chosen(writing, &name.text),
        ToolChoice::Allowed { names, .. } => {
            writing.out.raw(r#"{"type":"allowed_tools","allowed_tools":{"#);
            writing.out.key("mode").string(choice.mode()).key("tools").raw("[");
            for name in names {
                writing.out.comma();
                chosen(writing, &name.text);
            }
            writing.out.raw("]}}");
        }
        word => _ = writing.out.string(word.mode()),
    }
}

fn tool<'a>(writing: &mut Writing<'a>, tool: &Tool<'a>) {
    let is_function = writing.is_function(tool);
    let kind = if is_function { "function" } else { "custom" };
    writing.out.comma().raw("{").key("type").string(kind).key(kind).raw("{");
    writing.write_tool_name(&tool.name.text);
    tool.write_description(is_function, &mut writing.out);
    if is_function {
        if tool.parameters.is_some() || tool.kind == ToolKind::Custom {
            writing.out.key("parameters");
            writing.parameters(tool, schema::Reader::OpenAi);
        }
        let is_strict = writing.is_strict(tool);
        if is_strict || tool.strict.is_some() {
            writing.out.key("strict").raw(if is_strict { "true" } else { "false" });
        }
    } else if let Some((syntax, definition)) = tool.grammar {
        writing
            .out
            .key("format")
            .raw(r#"{"type":"grammar","grammar":{"syntax":"#)
            .raw(syntax.json());
        writing.out.key("definition").raw(definition.json()).raw("}}");
    }
    writing.out.raw("}}");
}

pub fn settings(writing: &mut Writing<'_>) {
    let (conversation, server) = (writing.conversation, writing.server);
    let stop = writing.settings.take(Setting::Stop);
    if conversation.api == Api::Responses {
        // There it stores a conversation to go on from, and here a sample to train on.
        writing.dropped.extend(
            writing
                .settings
                .take(Setting::Store)
                .filter(|it| it.json == b"true")
                .map(|it| it.source),
        );
    }
    writing.take_settings(SETTINGS, &CONVERSATION_KEYS);
    match stop {
        Some(stop) if stop.source.string().is_some() => writing.set("stop", stop.json),
        Some(stops) => writing.set_stops("stop", stops.source, |_| true),
        None => {}
    }
    let limit = ["max_tokens", "max_completion_tokens"]
        .map(|key| writing.take(key).filter(|it| *it.0 != *b"null"));
    if let Some((json, source)) = limit.into_iter().flatten().last() {
        writing.put(server.max_tokens_key, json, source);
    }
    if conversation.tools.is_empty() {
        writing.take("parallel_tool_calls");
    }
    writing.shorten_user();
    writing.drop_unknown_effort("reasoning_effort");
    if let Some(format) = conversation.format.filter(|_| unenforced_schema(writing).is_some()) {
        writing.dropped.push(format.source);
        writing.set("response_format", ANY_OBJECT);
    }
    if writing.is_own_api {
        return;
    }
    writing.drop_member("cache_control");
    let last = conversation.turns.last().filter(|it| it.role == Role::Assistant);
    if server.continues_on_request
        && conversation.api == Api::Messages
        && last.is_some_and(|turn| {
            turn.blocks.last().and_then(Block::text).is_some_and(|it| !it.is_blank())
                && !turn.blocks.iter().any(|it| matches!(it.content, Content::Call(_)))
        })
    {
        writing.set("continue_final_message", b"true");
        writing.set("add_generation_prompt", b"false");
    }
    if writing.get("prompt_cache_options.ttl").is_some_and(|it| it != b"\"30m\"") {
        writing.drop_member("prompt_cache_options.ttl");
    }
    if writing.get("stream") == Some(b"true") {
        // The other APIs always report usage, which a chat stream has only on request.
        writing.set("stream_options.include_usage", b"true");
    }
    match conversation.format.map(|it| (it, it.schema)) {
        Some((format, Some(schema))) if server.takes_answer_schema => {
            let json = writing.apart(|it| {
                it.out.raw(r#"{"type":"json_schema","json_schema":{"#);
                it.answer_schema(&format, schema);
                it.out.raw("}}");
            });
            writing.set("response_format", json);
        }
        Some(_) => writing.set("response_format", ANY_OBJECT),
        None => {}
    }
}

/// The chat form without its messages and tools.
pub fn settings_alone<'a>(conversation: &'a Conversation<'a>, target: &Target<'a>) -> Vec<u8> {
    if conversation.api != Api::Chat {
        let mut writing = Writing::new(conversation, target, Vec::with_capacity(256));
        settings(&mut writing);
        return writing.finish().0;
    }
    let mut out = Vec::with_capacity(256);
    out.push(b'{');
    for member in conversation.source.children() {
        if !CONVERSATION_KEYS.iter().any(|it| member.has_key(it)) {
            out.comma().raw("\"").raw(member.key().raw()).raw("\":").raw(member.json());
        }
    }
    out.push(b'}');
    out
}

/// An object with the chat form's `tools` and `tool_choice`.
pub fn tools_alone<'a>(conversation: &'a Conversation<'a>, target: &Target<'a>) -> Vec<u8> {
    let mut writing = Writing::new(conversation, target, Vec::with_capacity(256));
    if writing.is_own_api && !conversation.has_legacy_functions {
        writing.copy(&CONVERSATION_KEYS[1..], &Edits::new());
    } else {
        offer(&mut writing);
    }
    writing.out.raw("}");
    writing.out
}
