//! Reads a request of Responses.

use super::tools::{self, Names};
use super::{ENCRYPTED_REASONING, LOGPROBS, SETTINGS};
use crate::Limit;
use crate::api::request::{Field, Reading, Result, expect, file, media_at, sound, type_of};
use crate::model::conversation::{
    Arguments, Block, Content, Location, Media, MediaKind, Name, RequestError, Role, Setting, Text,
    ToolResult,
};
use crate::syntax::json::{Kind, Value};

/// How the text starts that OpenAI has encrypted. A model behind another server writes plain text.
const CIPHERTEXT: &str = "gAAAAA";

pub fn request<'a>(reading: &mut Reading<'a>) -> Result<()> {
    let body = reading.conversation.source;
    settings(reading, body)?;
    let (input, instructions) = (Field::of(body, "input"), Field::of(body, "instructions"));
    let items =
        input.value.filter(|it| it.kind() == Kind::Array).into_iter().flat_map(Value::children);
    let names = tools::read(reading, items.clone())?;
    if let Some(source) = instructions.optional(Kind::String)?.filter(|it| !it.is_unset()) {
        reading.say(
            Role::System,
            vec![Block::new(Content::Text(instructions.text()?), source)],
            source,
        );
    }
    match input.value {
        Some(source) if source.kind() != Kind::Array => {
            let blocks = content(reading, input)?;
            reading.say(Role::User, blocks, source);
        }
        Some(source) if !source.is_unset() => {}
        _ if !reading.conversation.turns.is_empty() || reading.conversation.refusal.is_some() => {}
        Some(_) => return Err(input.error("must not be empty")),
        None => return Err(input.error("is required")),
    }
    input.value.inspect(|&it| reading.reserve(it));
    for source in items {
        reading.count(Limit::RequestMessages, source)?;
        item(reading, source, &names)?;
    }
    body.get("tool_choice").map_or(Ok(()), |choice| names.choose(reading, choice))
}

fn settings<'a>(reading: &mut Reading<'a>, body: Value<'a>) -> Result<()> {
    let others = [
        "instructions",
        "input",
        "tools",
        "tool_choice",
        "text.format",
        "include",
        "truncation",
        "n",
        "stream_options",
        "previous_response_id",
        "conversation",
        "background",
        "prompt",
    ];
    reading.one_choice()?;
    reading.settings(SETTINGS, &others)?;
    for key in ["previous_response_id", "conversation", "background", "prompt"] {
        body.get(key).filter(|it| !it.is_unset()).inspect(|&it| reading.needs_stored_state(it));
    }
    // No other API has a place for it, but the response repeats it.
    Field::of(body, "max_tool_calls").optional(Kind::Number)?;
    let truncation = Field::of(body, "truncation").optional(Kind::String)?;
    truncation.filter(|it| !it.is("disabled")).inspect(|&it| reading.leave(it));
    let top = reading.conversation.settings.take(Setting::TopLogprobs).map(|it| it.source);
    let mut wanted = top.filter(|it| it.number() != Some(0.0));
    for name in Field::of(body, "include").items()? {
        if name.is(LOGPROBS) {
            wanted = Some(name);
        } else if !name.is(ENCRYPTED_REASONING) {
            reading.leave(name);
        }
    }
    if let Some(source) = wanted {
        reading.conversation.settings.set(Setting::Logprobs, b"true", source);
        top.inspect(|&it| {
            _ = reading.conversation.settings.set(Setting::TopLogprobs, it.json(), it)
        });
    }
    body.get("text").and_then(|it| it.get("format")).map_or(Ok(()), |it| format(reading, it))
}

fn format<'a>(reading: &mut Reading<'a>, source: Value<'a>) -> Result<()> {
    match &*type_of(source)? {
        "text" => reading.conversation.format = None,
        "json_object" => reading.object_format(source)?,
        "json_schema" => reading.schema_format(source, source)?,
        _ => reading.leave(source),
    }
    Ok(())
}

fn item<'a>(reading: &mut Reading<'a>, source: Value<'a>, names: &Names<'a>) -> Result<()> {
    let is_the_clients = || source.get("execution").is_some_and(|it| it.is("client"));
    match &*Field::of(expect(source, Kind::Object)?, "type").word()? {
        "" if source.get("role").is_none() && source.get("id").is_some() => {
            reference(reading, source)
        }
        "item_reference" => reference(reading, source),
        "" | "message" => message(reading, source)?,
        kind @ ("function_call" | "custom_tool_call") => {
            let key = if kind == "function_call" { "arguments" } else { "input" };
            let [_, _, _, _, id, name, namespace, given] = reading.fields(
                source,
                ["type", "id", "status", "caller", "call_id", "name", "namespace", key],
            )?;
            let (name, given) = (names.of(reading, namespace, name)?, given.text()?);
            let arguments =
                if key == "input" { Arguments::FreeText(given) } else { Arguments::Json(given) };
            id.present()?;
            call(reading, source, id.id()?, name, arguments);
        }
        "function_call_output" | "custom_tool_call_output" => {
            let [_, _, _, _, _, id, name, output] = reading.fields(
                source,
                ["type", "id", "status", "caller", "namespace", "call_id", "name", "output"],
            )?;
            let blocks = content(reading, output)?;
            result(reading, source, id, name.optional_text()?, blocks)?;
        }
        "reasoning" => {
            let reasoning = reading.reasoning_item(source)?;
            assistant(reading, source, |reading, blocks| reading.add_reasoning(blocks, reasoning));
        }
        "tool_search_call" if is_the_clients() => {
            let given = Field::of(source, "arguments");
            let arguments = match given.value {
                Some(object) if object.kind() == Kind::Object => Arguments::Object(object),
                _ => Arguments::Json(given.optional_text()?.unwrap_or_default()),
            };
            call(reading, source, Field::of(source, "call_id").id()?, names.search(), arguments);
        }
        "tool_search_output" => {
            let text = Content::Text(names.loaded(Field::of(source, "tools"))?.into());
            let block = Block { is_apart: true, ..Block::new(text, source) };
            match is_the_clients() {
                true => result(reading, source, Field::of(source, "call_id"), None, vec![block])?,
                false => assistant(reading, source, |_, blocks| blocks.push(block)),
            }
        }
        "additional_tools" => {}
        "agent_message" => {
            let [_, _, author, recipient, given] =
                reading.fields(source, ["type", "id", "author", "recipient", "content"])?;
            let mut blocks = content(reading, given)?;
            let heading = format!("Message from {} to {}:", author.word()?, recipient.word()?);
            blocks.insert(0, Block::new(Content::Text(heading.into()), source));
            reading.say(Role::User, blocks, source);
        }
        "configuration_update" if source.get("tools").is_none() => {
            let [_, _, reasoning, text] =
                reading.fields(source, ["type", "id", "reasoning", "text"])?;
            if let Some(reasoning) = reasoning.value
                && let Some(effort) =
                    reading.fields(reasoning, ["effort"])?[0].optional(Kind::String)?
            {
                reading.conversation.settings.set(Setting::ReasoningEffort, effort.json(), effort);
            }
            text.value.and_then(|it| it.get("format")).map_or(Ok(()), |it| format(reading, it))?;
        }
        kind if kind.ends_with("_call")
            || matches!(kind, "program" | "mcp_list_tools" | "mcp_approval_request") =>
        {
            assistant(reading, source, |reading, blocks| blocks.push(reading.record(source)));
        }
        kind => {
            let is_record = kind.ends_with("_output")
                || matches!(
                    kind,
                    "mcp_approval_response" | "current_time_reminder" | "reasoning_deadline"
                );
            let block = if is_record {
                reading.record(source)
            } else {
                Block::new(Content::Opaque, source)
            };
            reading.say(Role::User, vec![block], source);
        }
    }
    Ok(())
}

/// Adds blocks to the assistant's turn, which is all its items in a row.
fn assistant<'a>(
    reading: &mut Reading<'a>,
    item: Value<'a>,
    add: impl FnOnce(&mut Reading<'a>, &mut Vec<Block<'a>>),
) {
    let (mut blocks, source) = reading.reopen_assistant(item);
    add(reading, &mut blocks);
    reading.say(Role::Assistant, blocks, source);
}

fn call<'a>(
    reading: &mut Reading<'a>,
    source: Value<'a>,
    id: Name<'a>,
    name: Name<'a>,
    arguments: Arguments<'a>,
) {
    assistant(reading, source, |reading, blocks| {
        blocks.push(Block::new(reading.call(id, name, arguments), source));
    });
}

/// Adds an item that stands for one that the upstream has stored.
fn reference<'a>(reading: &mut Reading<'a>, source: Value<'a>) {
    reading.needs_stored_state(source);
    reading.say(Role::User, vec![Block::new(Content::Opaque, source)], source);
}

fn result<'a>(
    reading: &mut Reading<'a>,
    source: Value<'a>,
    id: Field<'a>,
    name: Option<Text<'a>>,
    blocks: Vec<Block<'a>>,
) -> Result<()> {
    let block = reading
        .result(ToolResult { call: None, id: id.id()?, name, blocks, is_error: false }, source);
    reading.say(Role::Tool, vec![block], source);
    Ok(())
}

fn message<'a>(reading: &mut Reading<'a>, source: Value<'a>) -> Result<()> {
    let [_, _, _, name, given] =
        reading.fields(source, ["type", "id", "status", "role", "content"])?;
    let role = match &*name.string()?.decode() {
        "user" => Role::User,
        "system" => Role::System,
        "developer" => Role::Developer,
        "assistant" => {
            let mut said =
                if given.value.is_some() { content(reading, given)? } else { Vec::new() };
            said.iter_mut().take(1).for_each(|it| it.is_apart = true);
            assistant(reading, source, |_, blocks| blocks.append(&mut said));
            return Ok(());
        }
        _ => {
            return Err(RequestError::mismatch(
                name.present()?,
                "user, assistant, system or developer",
            ));
        }
    };
    let blocks = content(reading, given)?;
    reading.say(role, blocks, source);
    Ok(())
}

fn content<'a>(reading: &mut Reading<'a>, given: Field<'a>) -> Result<Vec<Block<'a>>> {
    let source = given.present()?;
    match source.kind() {
        Kind::String => Ok(vec![Block::new(Content::Text(given.text()?), source)]),
        Kind::Array => source.children().map(|it| part(reading, it)).collect(),
        _ => Err(RequestError::mismatch(source, "a string or a list")),
    }
}

fn part<'a>(reading: &mut Reading<'a>, source: Value<'a>) -> Result<Block<'a>> {
    const MARK: &str = "prompt_cache_breakpoint";
    reading.count(Limit::RequestBlocks, source)?;
    let media = |it| Content::Media(Box::new(it));
    let (content, mark) = match &*type_of(source)? {
        "input_text" | "output_text" | "text" => {
            let [_, text, _, mark] = reading.fields(source, ["type", "text", "logprobs", MARK])?;
            (Content::Text(text.text()?), mark)
        }
        "refusal" => {
            let [_, text, mark] = reading.fields(source, ["type", "refusal", MARK])?;
            (Content::Refusal(text.text()?), mark)
        }
        "input_image" => {
            let [_, url, id, detail, mark] =
                reading.fields(source, ["type", "image_url", "file_id", "detail", MARK])?;
            let (kind, detail) = (MediaKind::Image, detail.optional(Kind::String)?);
            let location = match id.optional_text()? {
                Some(id) if url.value.is_none() => Location::FileId(id),
                _ => media_at(kind, url)?.location,
            };
            (media(Media { kind, location, name: None, detail }), mark)
        }
        "input_file" => {
            let [_, mark, members @ ..] = reading
                .fields(source, ["type", MARK, "file_data", "file_id", "file_url", "filename"])?;
            (media(file(members)?), mark)
        }
        "input_audio" if source.get("file_id").is_none() => {
            let [_, url, inline, mark] =
                reading.fields(source, ["type", "audio_url", "input_audio", MARK])?;
            (
                media(if url.value.is_some() {
                    media_at(MediaKind::Audio, url)?
                } else {
                    sound(inline)?
                }),
                mark,
            )
        }
        "encrypted_content" => {
            let [_, text, mark] = reading.fields(source, ["type", "encrypted_content", MARK])?;
            let text = text.text()?;
            (if text.starts_with(CIPHERTEXT) { Content::Opaque } else { Content::Text(text) }, mark)
        }
        _ => return Ok(Block::new(Content::Opaque, source)),
    };
    Ok(Block { cache_mark: reading.cache_mark(mark)?, ..Block::new(content, source) })
}
