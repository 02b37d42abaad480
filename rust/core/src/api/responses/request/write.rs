//! Writes a conversation as a request of Responses.

use foldhash::HashSet;
use std::borrow::Cow;

use super::{CONVERSATION_KEYS, ENCRYPTED_REASONING, LOGPROBS, SETTINGS};
use crate::api::request::{Result, Writing, schema};
use crate::model::conversation::{
    Arguments, Block, Call, Content, Location, Media, MediaKind, Message, OPENAI_FORMAT, Reasoning,
    RequestError, Role, Setting, Text, Tool, ToolChoice, ToolKind,
};
use crate::syntax::json::write::Json;

pub fn conversation(writing: &mut Writing<'_>) -> Result<()> {
    let conversation = writing.conversation;
    writing.drop_unread_within(&CONVERSATION_KEYS);
    let (messages, ids) = (conversation.messages(), writing.call_ids());
    let takes_any_system = writing.server.takes_any_system_message;
    let (system, mut rest) =
        writing.system_prompt(&messages, if takes_any_system { 1 } else { usize::MAX });
    // JSON mode looks for the word "JSON" in the input, and not in the instructions.
    let is_json_mode = conversation.format.is_some_and(|it| it.schema.is_none());
    let is_plain = |it: &Block<'_>| it.text().is_some() && !writing.takes_mark(it.cache_mark);
    let is_instructions =
        |it: &Message<'_>| it.parts().all(is_plain) && !is_json_mode && !rest.is_empty();
    let instructions = system.as_ref().filter(|it| is_instructions(it));
    if let Some(system) = instructions {
        writing.out.key("instructions");
        writing.joined(None, system.parts().filter_map(Block::text), "\\n\\n");
    }
    let start = writing.out.key("input").raw("[").len();
    if let (Some(system), None) = (&system, instructions) {
        said(writing, system, Role::System)?;
    }
    while let Some(message) = rest.split_off_first() {
        match (message.role, message.call, message.results().next()) {
            (Role::Assistant, ..) => assistant(writing, message, &ids)?,
            (_, Some(call), _) => {
                output(writing, message, &ids[call.number], is_custom(writing, call))?
            }
            // The upstream may have stored the call.
            (_, _, Some(result)) if conversation.refusal.is_some() => {
                output(writing, message, &result.id.text, false)?
            }
            (role, ..) if role.is_system() && takes_any_system => said(writing, message, role)?,
            _ => said(writing, message, Role::User)?,
        }
    }
    if writing.out.len() == start && !writing.is_own_api {
        return Err(RequestError::new("messages", "must have a turn that Responses can carry"));
    }
    writing.out.raw("]");
    tools(writing);
    Ok(())
}

fn is_custom(writing: &Writing<'_>, call: &Call<'_>) -> bool {
    matches!(call.arguments, Arguments::FreeText(_)) && writing.has_custom_tools()
}

fn said<'a>(writing: &mut Writing<'a>, message: &Message<'a>, role: Role) -> Result<()> {
    if let (Some(turn), [only]) = (message.turn, &message.blocks[..])
        && matches!(only.content, Content::Opaque)
        && only.source == turn.source
    {
        return writing.opaque(only);
    }
    writing.out.comma().raw(r#"{"type":"message","role":"#).string(role.name()).key("content");
    content(writing, message, message.preface(true, true))?;
    writing.out.raw("}");
    Ok(())
}

fn output<'a>(
    writing: &mut Writing<'a>,
    message: &Message<'a>,
    id: &str,
    is_custom: bool,
) -> Result<()> {
    let start = match is_custom {
        true => r#"{"type":"custom_tool_call_output","call_id":"#,
        false => r#"{"type":"function_call_output","call_id":"#,
    };
    writing.out.comma().raw(start).string(id).raw(r#","output":"#);
    content(writing, message, message.preface(true, false))?;
    writing.out.raw("}");
    Ok(())
}

fn content<'a>(
    writing: &mut Writing<'a>,
    message: &Message<'a>,
    preface: Option<Text<'a>>,
) -> Result<()> {
    let (count, last_mark) = (message.parts().count(), message.cache_mark());
    let needs_list = |it: &Block<'a>| it.text().is_none() || writing.takes_mark(it.cache_mark);
    let is_list = message.parts().any(needs_list) || (count > 0 && writing.takes_mark(last_mark));
    if !is_list && (count < 2 || message.role != Role::User) {
        let separator = if message.role == Role::Tool { "\\n" } else { "\\n\\n" };
        writing.joined(preface.as_ref(), message.parts().filter_map(Block::text), separator);
        return Ok(());
    }
    writing.out.raw("[");
    if let Some(preface) = preface {
        preface.write_quoted(writing.out.raw(r#"{"type":"input_text","text":"#)).raw("}");
    }
    for (position, block) in message.parts().enumerate() {
        match &block.content {
            Content::Text(text) => {
                _ = text.write_quoted(writing.out.comma().raw(r#"{"type":"input_text","text":"#))
            }
            Content::Media(held) => media(writing, held),
            _ => {
                writing.opaque(block)?;
                continue;
            }
        }
        writing.close_part(block.cache_mark.or(last_mark.filter(|_| position + 1 == count)));
    }
    writing.out.raw("]");
    Ok(())
}

/// Opens the part for `media`.
fn media<'a>(writing: &mut Writing<'a>, media: &Media<'a>) {
    let (kind, url_key) = match media.kind {
        MediaKind::Image => ("input_image", "image_url"),
        MediaKind::Audio => ("input_audio", "audio_url"),
        MediaKind::File => {
            writing.out.comma().raw(r#"{"type":"input_file""#);
            return writing.file(&media.location, media.name);
        }
    };
    let key = if matches!(media.location, Location::FileId(_)) { "file_id" } else { url_key };
    writing.out.comma().raw("{").key("type").string(kind).key(key);
    writing.url(&media.location);
    if media.kind == MediaKind::Image {
        writing.out.key("detail").raw(media.detail.map_or(&b"\"auto\""[..], |it| it.json()));
    }
}

fn assistant<'a>(
    writing: &mut Writing<'a>,
    message: &Message<'a>,
    ids: &[Cow<'a, str>],
) -> Result<()> {
    fn words<'a>(block: &'a Block<'a>) -> Option<(&'a Text<'a>, &'a Block<'a>)> {
        match &block.content {
            Content::Text(text) | Content::Refusal(text) => Some((text, block)),
            _ => None,
        }
    }
    let is_output = |it: &&'a Block<'a>| match &it.content {
        Content::Reasoning(_) => false,
        _ => words(it).is_none_or(|(text, _)| !text.is_empty()),
    };
    // OpenAI refuses a reasoning item without the output that followed it.
    let (followed, trailing) =
        message.blocks.split_at(message.blocks.iter().rposition(is_output).map_or(0, |at| at + 1));
    for run in followed.chunk_by(|a, b| words(a).is_some() && words(b).is_some()) {
        match &run[0].content {
            Content::Text(_) | Content::Refusal(_) if !run.iter().any(is_output) => {}
            Content::Text(_) | Content::Refusal(_) => {
                writing.out.comma().raw(r#"{"type":"message","role":"assistant","content":"#);
                writing.run_on(run.iter().filter_map(|it| words(it)));
                writing.out.raw("}");
            }
            Content::Reasoning(held) if reasoning(writing, held) => {}
            Content::Reasoning(held) => writing.dropped.extend(&held.sources),
            Content::Call(held) => call(writing, held, &ids[held.number]),
            _ => writing.opaque(run[0])?,
        }
    }
    for block in trailing {
        if let Content::Reasoning(held) = &block.content {
            writing.dropped.extend(&held.sources);
        }
    }
    Ok(())
}

/// Appends the item for reasoning that OpenAI encrypted, or that this server takes unsigned.
pub fn reasoning<'a>(writing: &mut Writing<'a>, reasoning: &Reasoning<'a>) -> bool {
    let Reasoning { text, signature, .. } = reasoning;
    let is_encrypted = signature.format == OPENAI_FORMAT && !signature.data.is_empty();
    let is_plain = writing.takes_as_text(reasoning);
    // A server that reads plain reasoning has no key for OpenAI's, and refuses it.
    if !is_plain && (!is_encrypted || writing.server.takes_unsigned_reasoning) {
        return false;
    }
    let out = writing.out.comma().raw(r#"{"type":"reasoning""#);
    if is_plain {
        // These servers read the content, and require an id that they do not look at.
        out.key("id")
            .string("rs_0")
            .raw(r#","summary":[],"content":[{"type":"reasoning_text","text":"#);
        text.write_quoted(out).raw("}]}");
        return true;
    }
    if !signature.id.is_empty() {
        out.key("id").string(&signature.id);
    }
    out.key("summary").raw("[");
    if !text.is_empty() {
        text.write_quoted(out.raw(r#"{"type":"summary_text","text":"#)).raw("}");
    }
    out.raw("]").key("encrypted_content").string(&signature.data).raw("}");
    true
}

fn call<'a>(writing: &mut Writing<'a>, call: &Call<'a>, id: &str) {
    let is_custom = is_custom(writing, call);
    let start = match is_custom {
        true => r#"{"type":"custom_tool_call","call_id":"#,
        false => r#"{"type":"function_call","call_id":"#,
    };
    writing.out.comma().raw(start).string(id);
    writing.write_tool_name(&call.name.text);
    match &call.arguments {
        Arguments::FreeText(input) if is_custom => _ = input.write_quoted(writing.out.key("input")),
        arguments => arguments.write_string(writing.out.raw(r#","arguments":"#)),
    }
    writing.out.raw("}");
}

fn tools(writing: &mut Writing<'_>) {
    let (tools, choice) = writing.offer();
    if tools.is_empty() {
        writing.settings.take(Setting::ParallelToolCalls);
        return;
    }
    writing.out.key("tools").raw("[");
    tools.iter().for_each(|it| tool(writing, it));
    writing.out.raw("]");
    let Some(choice) = choice else { return };
    let custom =
        tools.iter().filter(|it| it.kind == ToolKind::Custom && writing.has_custom_tools());
    let custom: HashSet<_> = custom.map(|it| &*it.name.text).collect();
    let chosen = |writing: &mut Writing<'_>, name: &str| {
        writing.out.raw("{").key("type").string(if custom.contains(name) {
            "custom"
        } else {
            "function"
        });
        writing.write_tool_name(name);
        writing.out.raw("}");
    };
    writing.out.key("tool_choice");
    match &choice {
        ToolChoice::Tool(name) => chosen(writing, &name.text),
        ToolChoice::Allowed { names, .. } => {
            writing
                .out
                .raw(r#"{"type":"allowed_tools","mode":"#)
                .string(choice.mode())
                .key("tools")
                .raw("[");
            for name in names {
                writing.out.comma();
                chosen(writing, &name.text);
            }
            writing.out.raw("]}");
        }
        word => _ = writing.out.string(word.mode()),
    }
}

fn tool<'a>(writing: &mut Writing<'a>, tool: &Tool<'a>) {
    let is_function = writing.is_function(tool);
    writing.out.comma().raw("{").key("type").string(if is_function {
        "function"
    } else {
        "custom"
    });
    writing.write_tool_name(&tool.name.text);
    tool.write_description(is_function, &mut writing.out);
    if is_function {
        writing.out.key("parameters");
        writing.parameters(tool, schema::Reader::OpenAi);
        let is_strict = writing.is_strict(tool);
        writing.out.key("strict").raw(if is_strict { "true" } else { "false" });
    } else if let Some((syntax, definition)) = tool.grammar {
        writing.out.key("format").raw(r#"{"type":"grammar","syntax":"#).raw(syntax.json());
        writing.out.key("definition").raw(definition.json()).raw("}");
    }
    writing.out.raw("}");
}

pub fn settings(writing: &mut Writing<'_>) {
    let conversation = writing.conversation;
    let wants_logprobs =
        writing.settings.take(Setting::Logprobs).is_some_and(|it| it.json == b"true");
    writing.take_settings(SETTINGS, &CONVERSATION_KEYS);
    let fewest = writing.server.fewest_output_tokens;
    if writing.number("max_output_tokens").is_some_and(|it| it < fewest.into()) {
        writing.drop_member("max_output_tokens");
        writing.set("max_output_tokens", fewest.to_string().into_bytes());
    }
    writing.shorten_user();
    writing.drop_unknown_effort("reasoning.effort");
    if writing.is_own_api {
        return;
    }
    // Responses stores by default, and the other APIs do not.
    if writing.get("store").is_none() {
        writing.set("store", b"false");
    }
    // A model that does not reason refuses to be asked for its encrypted reasoning.
    let is_encrypted = |it: &Block<'_>| matches!(&it.content, Content::Reasoning(it) if it.signature.format == OPENAI_FORMAT);
    let reasons = writing.get("reasoning.effort").is_some_and(|it| it != b"\"none\"")
        || writing.get("reasoning.summary").is_some()
        || conversation.turns.iter().flat_map(|it| &it.blocks).any(is_encrypted);
    let wants_logprobs =
        wants_logprobs || writing.number("top_logprobs").is_some_and(|it| it > 0.0);
    let mut include = b"[".to_vec();
    for (_, name) in
        [(reasons, ENCRYPTED_REASONING), (wants_logprobs, LOGPROBS)].into_iter().filter(|it| it.0)
    {
        include.comma().string(name);
    }
    if include.raw("]").len() > 2 {
        writing.set("include", include);
    }
    if let Some(format) = &conversation.format {
        let json = writing.apart(|it| {
            let kind = if format.schema.is_some() { "json_schema" } else { "json_object" };
            it.out.raw("{").key("type").string(kind);
            format.schema.inspect(|&schema| it.answer_schema(format, schema));
            it.out.raw("}");
        });
        writing.set("text.format", json);
    }
}
