//! Reads a chat request.
//!
//! Engines and chat templates take much that OpenAI does not. So only what no engine could use is
//! refused here. Any other fault is kept, and refuses the request if it must be translated.

use std::collections::HashSet;

use super::SETTINGS;
use crate::Limit;
use crate::api::request::{Field, Reading, Result, expect, file, media_at, reasoning, sound};
use crate::model::conversation::{
    Arguments, Block, Content, Media, MediaKind, Name, Reasoning, RequestError, Role, Setting,
    Signature, Text, Tool, ToolChoice, ToolKind, ToolResult,
};
use crate::syntax::json::{Edits, Kind, Value, write::Json};

/// vLLM tells the type of a part that has none from these keys.
const MEDIA_KEYS: [&str; 6] =
    ["image_url", "audio_url", "video_url", "input_audio", "image_embeds", "audio_embeds"];

pub fn request<'a>(reading: &mut Reading<'a>) -> Result<()> {
    let body = reading.conversation.source;
    tools(reading, body)?;
    let messages = Field::of(body, "messages");
    let list = messages.required(Kind::Array)?;
    if list.is_unset() {
        return Err(messages.error("must not be empty"));
    }
    reading.reserve(list);
    for message in list.children() {
        reading.count(Limit::RequestMessages, message)?;
        turn(reading, message)?;
    }
    tolerate(reading, |reading| settings(reading, body));
    Ok(())
}

/// The messages with every part an object that has a type, unless they all are.
pub fn typed_messages(body: Value<'_>) -> Option<Vec<u8>> {
    let (messages, mut edits) = (body.get("messages")?, Edits::new());
    for part in messages.children().filter_map(|it| it.get("content")).flat_map(Value::children) {
        let mut typed = b"{".to_vec();
        if part.kind() == Kind::String {
            typed.key("type").string("text").key("text").raw(part.json());
        } else if let Some(kind) = implied_type(part) {
            typed.key("type").string(kind);
            for member in part.children().filter(|it| !it.key().is("type")) {
                typed.key(member.key().bytes()).raw(member.json());
            }
        } else {
            continue;
        }
        typed.push(b'}');
        edits.insert(part, typed);
    }
    let mut out = Vec::new();
    (!edits.is_empty()).then(|| messages.write_edited(&edits, &mut out)).map(|()| out)
}

fn implied_type(part: Value<'_>) -> Option<&'static str> {
    part.get("type").is_none().then(|| MEDIA_KEYS.into_iter().find(|it| part.get(it).is_some()))?
}

/// Runs a step whose failure is an engine's business, and no reason to refuse the request yet.
fn tolerate<'a, T>(
    reading: &mut Reading<'a>,
    step: impl FnOnce(&mut Reading<'a>) -> Result<T>,
) -> Option<T> {
    step(reading).map_err(|error| reading.refuse_elsewhere(|| error)).ok()
}

fn settings<'a>(reading: &mut Reading<'a>, body: Value<'a>) -> Result<()> {
    let others = [
        "messages",
        "tools",
        "tool_choice",
        "functions",
        "function_call",
        "max_tokens",
        "stop",
        "response_format",
        "n",
        "stream_options.include_usage",
    ];
    let start = reading.conversation.unread.len();
    reading.settings(SETTINGS, &others)?;
    let is_default = |it: &mut Value<'_>| match &*it.key().bytes() {
        b"frequency_penalty" | b"presence_penalty" => it.number() == Some(0.0),
        b"modalities" => it.children().all(|it| it.is("text")),
        _ => false,
    };
    reading.conversation.unread.extract_if(start.., is_default).for_each(drop);
    Field::of(body, "max_tokens").optional(Kind::Number)?;
    for (setting, key) in [(Setting::MaxTokens, "max_tokens"), (Setting::Stop, "stop")] {
        let Some(value) = body.get(key).filter(|it| !it.is_unset()) else { continue };
        match reading.conversation.settings.get(setting) {
            None => _ = reading.conversation.settings.set(setting, value.json(), value),
            Some(newer) if newer.json != value.json() => reading.leave(value),
            Some(_) => {}
        }
    }
    let Some(format) = Field::of(body, "response_format").optional(Kind::Object)? else {
        return Ok(());
    };
    match (
        &*Field::of(format, "type").word()?,
        format.get("json_schema").filter(|it| !it.is_unset()),
    ) {
        ("text", _) => Ok(()),
        ("json_schema", Some(named)) if named.get("schema").is_none() => {
            reading.object_format(format)
        }
        ("json_schema", Some(named)) => reading.schema_format(named, format),
        // SGLang and llama.cpp also take the schema right beside the type.
        ("json_schema" | "json_object", _) if format.get("schema").is_some() => {
            reading.schema_format(format, format)
        }
        ("json_object", _) => reading.object_format(format),
        _ => {
            reading.leave(format);
            Ok(())
        }
    }
}

fn tools<'a>(reading: &mut Reading<'a>, body: Value<'a>) -> Result<()> {
    for source in Field::of(body, "tools").items()? {
        if source.kind() != Kind::Object {
            return Err(RequestError::mismatch(
                source.parent().unwrap_or(source),
                "a list of objects",
            ));
        }
        let kind = match &*Field::of(source, "type").word()? {
            "" | "function" => "function",
            "custom" => "custom",
            _ => {
                reading.add_built_in_tool(source)?;
                continue;
            }
        };
        let [_, definition, mark] = reading.fields(source, ["type", kind, "cache_control"])?;
        let mut tool = tool(reading, definition.required(Kind::Object)?, source)?;
        tool.kind = if kind == "custom" { ToolKind::Custom } else { ToolKind::Function };
        tool.cache_mark = tolerate(reading, |it| it.cache_mark(mark)).flatten().or(tool.cache_mark);
        reading.add_tool(tool)?;
    }
    let functions = Field::of(body, "functions");
    let is_legacy = body.get("tools").is_none_or(Value::is_unset)
        && !functions.value.is_none_or(Value::is_unset);
    if is_legacy {
        for source in functions.items()? {
            let tool = tool(reading, source, source)?;
            reading.add_tool(tool)?;
        }
        reading.conversation.has_legacy_functions = true;
    } else {
        let unused = functions.value.into_iter().chain(body.get("function_call"));
        unused.for_each(|it| reading.leave(it));
    }
    if let Some(source) = body.get(if is_legacy { "function_call" } else { "tool_choice" }) {
        let choice = match (source.string(), source.kind()) {
            (Some(word), _) => ToolChoice::of_word(&word.decode()),
            (_, Kind::Object) if is_legacy => {
                Some(ToolChoice::Tool(Field::of(source, "name").name()?))
            }
            (_, Kind::Object) => Some(choice(source)?),
            _ => None,
        };
        let wanted = || RequestError::mismatch(source, "none, auto, required, any or an object");
        reading.choose(choice.ok_or_else(wanted)?, source)?;
    }
    if let Some(functions) = functions.value.filter(|_| is_legacy) {
        let why = "only chat can answer with a function_call; use tools";
        reading.refuse_elsewhere(|| RequestError::unsupported(functions, why));
    }
    Ok(())
}

fn tool<'a>(
    reading: &mut Reading<'a>,
    definition: Value<'a>,
    source: Value<'a>,
) -> Result<Tool<'a>> {
    let [name, description, parameters, strict, format, mark] = reading.fields(
        definition,
        ["name", "description", "parameters", "strict", "format", "cache_control"],
    )?;
    let mut tool = Tool::new(name.name()?, source);
    tool.parameters = parameters.optional(Kind::Object)?;
    tolerate(reading, |reading| {
        tool.cache_mark = reading.cache_mark(mark)?;
        tool.description.extend(description.optional_text()?);
        tool.strict = strict.optional(Kind::Bool)?;
        if let Some(grammar) = format.optional(Kind::Object)?.and_then(|it| it.get("grammar")) {
            let member = |key| Field::of(grammar, key).required(Kind::String);
            tool.grammar = Some((member("syntax")?, member("definition")?));
        }
        Ok(())
    });
    Ok(tool)
}

fn choice(source: Value<'_>) -> Result<ToolChoice<'_>> {
    fn chosen(source: Value<'_>) -> Result<Name<'_>> {
        let kind = Field::of(expect(source, Kind::Object)?, "type");
        let key = match &*kind.word()? {
            "" | "function" => "function",
            "custom" => "custom",
            _ => {
                return Err(RequestError::mismatch(
                    kind.present()?,
                    "function, custom or allowed_tools",
                ));
            }
        };
        Field::of(Field::of(source, key).required(Kind::Object)?, "name").name()
    }
    if !source.get("type").is_some_and(|it| it.is("allowed_tools")) {
        return chosen(source).map(ToolChoice::Tool);
    }
    // Some clients put the mode and the tools in the choice itself.
    let allowed = Field::of(source, "allowed_tools").optional(Kind::Object)?.unwrap_or(source);
    let names = Field::of(allowed, "tools").items()?.map(chosen).collect::<Result<_>>()?;
    Ok(ToolChoice::Allowed { is_required: Field::of(allowed, "mode").word()? == "required", names })
}

fn turn<'a>(reading: &mut Reading<'a>, message: Value<'a>) -> Result<()> {
    let name = Field::of(expect(message, Kind::Object)?, "role").name()?;
    let role = match &*name.text {
        "user" => Role::User,
        "assistant" => Role::Assistant,
        "tool" | "function" => Role::Tool,
        "system" => Role::System,
        "developer" => Role::Developer,
        _ => Role::Other,
    };
    let (content, mut blocks) = (Field::of(message, "content"), Vec::new());
    match content.value.map(|it| (it, it.kind())) {
        Some((text, Kind::String)) => {
            blocks = vec![Block::new(Content::Text(content.text()?), text)]
        }
        Some((parts, Kind::Array)) => {
            for source in parts.children() {
                reading.count(Limit::RequestBlocks, source)?;
                blocks.push(part(reading, source)?);
            }
        }
        Some((other, _)) => {
            return Err(RequestError::mismatch(other, "a string or a list of parts"));
        }
        None if matches!(role, Role::User | Role::System) => {
            return Err(content.error("is required"));
        }
        None => {}
    }
    for call in message.get("tool_calls").into_iter().flat_map(Value::children) {
        reading.count(Limit::RequestBlocks, call)?;
    }
    let mark = tolerate(reading, |reading| {
        let mark = match role {
            Role::Assistant => assistant(reading, message, &mut blocks)?,
            Role::Tool => tool_result(reading, message, &mut blocks)?,
            Role::Other => {
                let why = "only a chat template can know this role";
                return Err(RequestError::unsupported(name.source.unwrap_or(message), why));
            }
            _ => reading.fields(message, ["role", "content", "cache_control"])?[2],
        };
        reading.cache_mark(mark)
    });
    match (mark, blocks.last_mut()) {
        (Some(mark), Some(last)) => last.cache_mark = mark.or(last.cache_mark),
        (Some(_), None) => {}
        (None, _) => blocks.push(Block::new(Content::Opaque, message)),
    }
    reading.say(role, blocks, message);
    Ok(())
}

fn part<'a>(reading: &mut Reading<'a>, source: Value<'a>) -> Result<Block<'a>> {
    if let Some(text) = source.string() {
        return Ok(Block::new(Content::Text(Text::Escaped(text)), source));
    }
    let kind = Field::of(expect(source, Kind::Object)?, "type");
    let kind =
        implied_type(source).map_or_else(|| kind.name().map(|it| it.text), |it| Ok(it.into()))?;
    let Some(key) =
        ["text", "refusal", "image_url", "file", "input_audio"].into_iter().find(|it| *it == kind)
    else {
        return Ok(Block::new(Content::Opaque, source));
    };
    let [_, held, control, breakpoint] =
        reading.fields(source, ["type", key, "cache_control", "prompt_cache_breakpoint"])?;
    let content = match key {
        "text" => Some(Content::Text(held.text()?)),
        "refusal" => tolerate(reading, |_| held.text()).map(Content::Refusal),
        _ => {
            tolerate(reading, |reading| media(reading, held)).map(|it| Content::Media(Box::new(it)))
        }
    };
    let mark = if control.value.is_some() { control } else { breakpoint };
    let cache_mark = tolerate(reading, |it| it.cache_mark(mark)).flatten();
    Ok(Block { cache_mark, ..Block::new(content.unwrap_or(Content::Opaque), source) })
}

fn media<'a>(reading: &mut Reading<'a>, held: Field<'a>) -> Result<Media<'a>> {
    match held.key {
        "input_audio" => sound(held),
        "file" => file(
            reading.fields(held.present()?, ["file_data", "file_id", "file_url", "filename"])?,
        ),
        // Some servers also take the bare URL.
        _ if held.present()?.kind() == Kind::String => media_at(MediaKind::Image, held),
        _ => {
            let [url, detail] = reading.fields(held.present()?, ["url", "detail"])?;
            Ok(Media { detail: detail.optional(Kind::String)?, ..media_at(MediaKind::Image, url)? })
        }
    }
}

/// Wraps a tool's content in its result, and returns the message's cache mark.
fn tool_result<'a>(
    reading: &mut Reading<'a>,
    message: Value<'a>,
    blocks: &mut Vec<Block<'a>>,
) -> Result<Field<'a>> {
    let [_, _, id, name, mark] =
        reading.fields(message, ["role", "content", "tool_call_id", "name", "cache_control"])?;
    let (id, name) = (id.id()?, name.optional_text()?);
    let result =
        ToolResult { call: None, id, name, blocks: std::mem::take(blocks), is_error: false };
    *blocks = vec![reading.result(result, message)];
    Ok(mark)
}

/// The members of an assistant's message that hold its reasoning.
pub const REASONING_KEYS: [&str; 5] =
    ["reasoning_details", "thinking_blocks", "reasoning_items", "reasoning_content", "reasoning"];

/// Puts the reasoning before the content and the calls after it, and returns the cache mark.
fn assistant<'a>(
    reading: &mut Reading<'a>,
    message: Value<'a>,
    blocks: &mut Vec<Block<'a>>,
) -> Result<Field<'a>> {
    let [a, b, c, d, e] = REASONING_KEYS;
    let keys = [
        "role",
        "content",
        "refusal",
        "tool_calls",
        "function_call",
        "audio",
        "cache_control",
        a,
        b,
        c,
        d,
        e,
    ];
    let [_, _, refusal, calls, legacy_call, audio, mark, reasoning @ ..] =
        reading.fields(message, keys)?;
    if reasoning.iter().any(|it| it.value.is_some()) {
        let mut all = reasoning_blocks(reading, reasoning)?;
        all.append(blocks);
        *blocks = all;
    }
    if let Some(source) = refusal.value.filter(|it| !it.is_unset()) {
        blocks.push(Block::new(Content::Refusal(refusal.text()?), source));
    }
    audio.value.inspect(|&it| reading.needs_stored_state(it));
    blocks.reserve_exact(calls.items()?.count());
    for source in calls.items()? {
        let is_custom = source.get("type").is_some_and(|it| it.is("custom"));
        let key = if is_custom { "custom" } else { "function" };
        let [id, _, _, called, mark] =
            reading.fields(source, ["id", "type", "index", key, "cache_control"])?;
        let (id, cache_mark) = (id.id()?, reading.cache_mark(mark)?);
        let call = call(reading, id, called.present()?, is_custom)?;
        blocks.push(Block { cache_mark, ..Block::new(call, source) });
    }
    if let Some(source) = legacy_call.value {
        blocks.push(Block::new(call(reading, Name::default(), source, false)?, source));
    }
    Ok(mark)
}

fn call<'a>(
    reading: &mut Reading<'a>,
    id: Name<'a>,
    called: Value<'a>,
    is_custom: bool,
) -> Result<Content<'a>> {
    let [name, given] =
        reading.fields(called, ["name", if is_custom { "input" } else { "arguments" }])?;
    let arguments = match given.value {
        _ if is_custom => Arguments::FreeText(given.optional_text()?.unwrap_or_default()),
        Some(object) if object.kind() == Kind::Object => Arguments::Object(object),
        _ => Arguments::Json(given.optional_text()?.unwrap_or_default()),
    };
    Ok(reading.call(id, name.name()?, arguments))
}

/// Reads reasoning in OpenRouter's, LiteLLM's and the plain form. They often repeat each other.
fn reasoning_blocks<'a>(
    reading: &mut Reading<'a>,
    fields: [Field<'a>; 5],
) -> Result<Vec<Block<'a>>> {
    let ([details, thinking, items, plain @ ..], mut blocks) = (fields, Vec::new());
    for detail in details.items()? {
        let word = |key| Field::of(detail, key).word().map(String::from);
        let text = ["text", "summary"].map(|key| Field::of(detail, key));
        let text = text.into_iter().find(|it| it.value.is_some_and(|it| !it.is_unset()));
        expect(detail, Kind::Object)?;
        let (format, id) = (word("format")?, word("id")?);
        let signature =
            Signature { format, id, signature: word("signature")?, data: word("data")? };
        let text = text.map(Field::text).transpose()?.unwrap_or_default();
        reading.add_reasoning(&mut blocks, reasoning(text, signature, detail));
    }
    for list in [thinking, items].into_iter().filter(|it| it.value.is_some()) {
        let seen: HashSet<_> =
            reasonings(&mut blocks).map(|it| it.signature.payload().to_owned()).collect();
        for source in list.items()? {
            let is_block = list.key == thinking.key;
            let given = if is_block {
                reading.thinking_block(source)
            } else {
                reading.reasoning_item(source)
            }?;
            if !seen.contains(given.signature.payload()) {
                reading.add_reasoning(&mut blocks, given);
            }
        }
    }
    for source in plain.into_iter().filter_map(|it| it.value).filter(|it| !it.is_unset()) {
        match source.string() {
            Some(text) => add_plain(&mut blocks, Text::Escaped(text), source),
            None => reading.leave(source),
        }
    }
    Ok(blocks)
}

fn reasonings<'b, 'a>(blocks: &'b mut [Block<'a>]) -> impl Iterator<Item = &'b mut Reasoning<'a>> {
    blocks.iter_mut().filter_map(|block| match &mut block.content {
        Content::Reasoning(reasoning) => Some(&mut **reasoning),
        _ => None,
    })
}

/// The plain field usually repeats the blocks' text, and then shares their fate.
fn add_plain<'a>(blocks: &mut Vec<Block<'a>>, text: Text<'a>, source: Value<'a>) {
    let squeezed = |text: &Text<'_>| text.decode().split_whitespace().collect::<String>();
    let mut with_text: Vec<_> = reasonings(blocks).filter(|it| !it.text.is_empty()).collect();
    let is_repeated = match &with_text[..] {
        [] => false,
        [only] if only.text.is_spelled_like(&text) => true,
        several => {
            several.iter().map(|it| squeezed(&it.text)).collect::<String>() == squeezed(&text)
        }
    };
    if is_repeated {
        return with_text.iter_mut().for_each(|it| it.sources.push(source));
    }
    let has_text = !with_text.is_empty();
    if let Some(owner) = reasonings(blocks).find(|it| !has_text && it.signature.takes_text()) {
        owner.text = text;
        return owner.sources.push(source);
    }
    let plain = reasoning(text, Signature::default(), source);
    blocks.push(Block::new(Content::Reasoning(Box::new(plain)), source));
}
