//! Reads a request of Messages.

use super::{SETTINGS, TIERS};
use crate::Limit;
use crate::api::request::{Field, Reading, Result, expect, media_at, type_of};
use crate::model::conversation::{
    Arguments, Block, Content, Format, Location, Media, MediaKind, RequestError, Role, Setting,
    Text, Tool, ToolChoice, ToolResult,
};
use crate::syntax::json::{Kind, Value};

pub fn request<'a>(reading: &mut Reading<'a>) -> Result<()> {
    let body = reading.conversation.source;
    settings(reading, body)?;
    for tool in Field::of(body, "tools").items()? {
        add_tool(reading, tool)?;
    }
    if let Some(system) = body.get("system") {
        let mut blocks = Vec::new();
        content(reading, system, &mut blocks)?;
        blocks.retain(|it| it.text().is_none_or(|it| !it.is_empty()));
        reading.say(Role::System, blocks, system);
    }
    let messages = Field::of(body, "messages");
    if messages.required(Kind::Array)?.is_unset() {
        return Err(messages.error("must not be empty"));
    }
    reading.reserve(messages.present()?);
    for message in messages.items()? {
        reading.count(Limit::RequestMessages, message)?;
        turn(reading, message)?;
    }
    body.get("tool_choice").map_or(Ok(()), |choice| choose(reading, choice))
}

fn settings<'a>(reading: &mut Reading<'a>, body: Value<'a>) -> Result<()> {
    let others = [
        "system",
        "messages",
        "tools",
        "tool_choice",
        "thinking",
        "service_tier",
        "output_config.format",
        "output_format",
        "n",
    ];
    reading.one_choice()?;
    reading.settings(SETTINGS, &others)?;
    if let Some(thread) = body.get("thread") {
        reading.needs_stored_state(thread);
        reading
            .conversation
            .refusal
            .iter_mut()
            .for_each(|it| it.code = Some("thread_unsupported_request"));
    }
    if let Some(compaction) = body.get("compaction") {
        reading.refuse_elsewhere(|| {
            RequestError::unsupported(compaction, "only Anthropic can compact")
        });
    }
    let limit = Field::of(body, "max_tokens").present()?;
    if limit.number() == Some(0.0) {
        reading.conversation.settings.take(Setting::MaxTokens);
        reading.refuse_elsewhere(|| {
            RequestError::mismatch(limit, "at least 1, except to fill Anthropic's cache")
        });
    }
    match reading.conversation.settings.take(Setting::Stop).map(|it| it.source) {
        Some(stops) if stops.children().any(|it| it.kind() != Kind::String) => {
            return Err(RequestError::mismatch(stops, "a list of strings"));
        }
        Some(stops) if !stops.is_unset() => {
            _ = reading.conversation.settings.set(Setting::Stop, stops.json(), stops)
        }
        _ => {}
    }
    if let Some(tier) = Field::of(body, "service_tier").optional(Kind::String)? {
        match TIERS.iter().find(|(it, _)| *it == tier.json()) {
            Some((_, word)) => {
                _ = reading.conversation.settings.set(Setting::ServiceTier, word, tier)
            }
            None => reading.leave(tier),
        }
    }
    body.get("thinking").map_or(Ok(()), |it| thinking(reading, it))?;
    // `output_format` is the field's name from its beta.
    let mut formats =
        [body.get("output_config").and_then(|it| it.get("format")), body.get("output_format")]
            .into_iter()
            .flatten();
    match formats.next() {
        Some(source) if type_of(source)? == "json_schema" => {
            let schema =
                Some(reading.fields(source, ["type", "schema"])?[1].required(Kind::Object)?);
            let format = Format { schema, name: None, description: None, is_strict: None, source };
            reading.conversation.format = Some(format);
        }
        other => other.into_iter().for_each(|it| reading.leave(it)),
    }
    formats.for_each(|it| reading.leave(it));
    Ok(())
}

fn thinking<'a>(reading: &mut Reading<'a>, source: Value<'a>) -> Result<()> {
    let [kind, budget, display] = reading.fields(source, ["type", "budget_tokens", "display"])?;
    let has_effort = reading.conversation.settings.get(Setting::ReasoningEffort).is_some();
    let effort: &[u8] = match &*kind.string()?.decode() {
        "disabled" => b"\"none\"",
        "enabled" => match budget.required(Kind::Number)?.number().unwrap_or_default() {
            _ if has_effort => b"",
            ..2048.0 => b"\"low\"",
            ..4096.0 => b"\"medium\"",
            _ => b"\"high\"",
        },
        "adaptive" if has_effort => b"",
        "adaptive" if display.value.is_some_and(|it| it.is("summarized")) => {
            reading.leave(kind.present()?);
            b""
        }
        _ => {
            reading.leave(source);
            return Ok(());
        }
    };
    let settings = &mut reading.conversation.settings;
    let lost = match effort {
        b"" => budget.value,
        effort => settings.set(Setting::ReasoningEffort, effort, source).map(|it| it.source),
    };
    match display.value {
        Some(display) if display.is("summarized") => {
            _ = settings.set(Setting::ReasoningSummary, b"\"auto\"", display)
        }
        Some(display) => reading.leave(display),
        None => {}
    }
    lost.into_iter().for_each(|it| reading.leave(it));
    Ok(())
}

fn add_tool<'a>(reading: &mut Reading<'a>, source: Value<'a>) -> Result<()> {
    if !matches!(&*Field::of(expect(source, Kind::Object)?, "type").word()?, "" | "custom") {
        return reading.add_built_in_tool(source);
    }
    let keys = [
        "type",
        "name",
        "description",
        "input_schema",
        "strict",
        "input_examples",
        "cache_control",
    ];
    let [_, name, description, schema, strict, examples, mark] = reading.fields(source, keys)?;
    let mut tool = Tool::new(name.name()?, source);
    tool.description.extend(description.optional_text()?);
    if let Some(examples) = examples.optional(Kind::Array)?.filter(|it| !it.is_unset()) {
        let mut text = b"Examples of input: ".to_vec();
        examples.write_compact(&mut text);
        tool.description.push(String::from_utf8_lossy(&text).into_owned().into());
    }
    (tool.parameters, tool.strict) = (schema.optional(Kind::Object)?, strict.optional(Kind::Bool)?);
    tool.cache_mark = reading.cache_mark(mark)?;
    reading.add_tool(tool)
}

fn choose<'a>(reading: &mut Reading<'a>, source: Value<'a>) -> Result<()> {
    let [kind, name, serial] =
        reading.fields(source, ["type", "name", "disable_parallel_tool_use"])?;
    let choice = match &*kind.string()?.decode() {
        "tool" => ToolChoice::Tool(name.name()?),
        word => match ToolChoice::of_word(word) {
            Some(choice) => choice,
            None => return Err(RequestError::mismatch(kind.present()?, "auto, any, tool or none")),
        },
    };
    if let Some(is_serial) = serial.flag()? {
        let parallel: &[u8] = if is_serial { b"false" } else { b"true" };
        reading.conversation.settings.set(Setting::ParallelToolCalls, parallel, serial.present()?);
    }
    reading.choose(choice, source)
}

fn turn<'a>(reading: &mut Reading<'a>, message: Value<'a>) -> Result<()> {
    let [name, given, config] = reading.fields(message, ["role", "content", "output_config"])?;
    let role = match &*name.string()?.decode() {
        "user" => Role::User,
        "assistant" => Role::Assistant,
        "system" => Role::System,
        _ => return Err(RequestError::mismatch(name.present()?, "user, assistant or system")),
    };
    if let Some(config) = config.value {
        // A system message may change the effort from here on, and need not say anything.
        if let Some(effort) = reading.fields(config, ["effort"])?[0].optional(Kind::String)? {
            reading.conversation.settings.set(Setting::ReasoningEffort, effort.json(), effort);
        }
        if given.value.is_none() && role == Role::System {
            return Ok(());
        }
    }
    let (mut blocks, source) = match role {
        Role::Assistant => reading.reopen_assistant(message),
        _ => (Vec::new(), message),
    };
    let start = blocks.len();
    content(reading, given.present()?, &mut blocks)?;
    for block in blocks.iter_mut().skip(start) {
        let is_misplaced = match block.content {
            Content::Call(_) | Content::Reasoning(_) => role != Role::Assistant,
            Content::Result(_) => role != Role::User,
            _ => false,
        };
        if is_misplaced {
            return Err(RequestError::new(
                &block.source.path(),
                "does not belong in a message of this role",
            ));
        }
    }
    blocks.get_mut(start).into_iter().for_each(|it| it.is_apart = true);
    reading.say(role, blocks, source);
    Ok(())
}

fn content<'a>(
    reading: &mut Reading<'a>,
    given: Value<'a>,
    blocks: &mut Vec<Block<'a>>,
) -> Result<()> {
    if blocks.is_empty() {
        blocks.reserve_exact(given.children().count().max(1));
    }
    match (given.string(), given.kind()) {
        (Some(text), _) => blocks.push(Block::new(Content::Text(Text::Escaped(text)), given)),
        (_, Kind::Array) => {
            let mut was_record = false;
            for source in given.children() {
                reading.count(Limit::RequestBlocks, source)?;
                let start = blocks.len();
                block(reading, source, blocks)?;
                if let Some(first) = blocks.get_mut(start) {
                    let is_record = first.is_apart;
                    first.is_apart |= std::mem::replace(&mut was_record, is_record);
                }
            }
        }
        _ => return Err(RequestError::mismatch(given, "a string or a list")),
    }
    Ok(())
}

/// Reads content that lies within another block, where only text and media may stand.
fn inner<'a>(
    reading: &mut Reading<'a>,
    given: Field<'a>,
    blocks: &mut Vec<Block<'a>>,
) -> Result<()> {
    /// That of a document's blocks within a result, which is as deep as Messages goes.
    const DEEPEST: usize = 8;
    if given.value.is_some_and(|it| it.kind() == Kind::Array && it.depth() > DEEPEST) {
        return Err(given.error("lies within too many other blocks"));
    }
    let start = blocks.len();
    given.value.map_or(Ok(()), |it| content(reading, it, blocks))?;
    let is_misplaced = |it: &&Block<'_>| {
        matches!(it.content, Content::Call(_) | Content::Result(_) | Content::Reasoning(_))
    };
    match blocks.iter().skip(start).find(is_misplaced) {
        Some(block) => {
            Err(RequestError::new(&block.source.path(), "does not belong within another block"))
        }
        None => Ok(()),
    }
}

fn add_text<'a>(blocks: &mut Vec<Block<'a>>, text: Field<'a>) -> Result<()> {
    if let Some(source) = text.value.filter(|it| !it.is_unset()) {
        blocks.push(Block::new(Content::Text(text.text()?), source));
    }
    Ok(())
}

fn block<'a>(
    reading: &mut Reading<'a>,
    source: Value<'a>,
    blocks: &mut Vec<Block<'a>>,
) -> Result<()> {
    let start = blocks.len();
    let mark = match &*type_of(source)? {
        "text" => {
            let [_, text, mark] = reading.fields(source, ["type", "text", "cache_control"])?;
            blocks.push(Block::new(Content::Text(text.text()?), source));
            mark
        }
        "tool_use" => {
            let [_, id, name, input, _, mark] = reading
                .fields(source, ["type", "id", "name", "input", "caller", "cache_control"])?;
            let input = input.required(Kind::Object)?;
            if input.non_finite().is_some() {
                return Err(RequestError::mismatch(input, "JSON data"));
            }
            id.present()?;
            blocks.push(Block::new(
                reading.call(id.id()?, name.name()?, Arguments::Object(input)),
                source,
            ));
            mark
        }
        "tool_result" => {
            let [_, id, given, is_error, mark] = reading
                .fields(source, ["type", "tool_use_id", "content", "is_error", "cache_control"])?;
            let (is_error, mut held) = (is_error.flag()? == Some(true), Vec::new());
            id.present()?;
            inner(reading, given, &mut held)?;
            let result =
                ToolResult { call: None, id: id.id()?, name: None, blocks: held, is_error };
            blocks.push(reading.result(result, source));
            mark
        }
        "thinking" | "redacted_thinking" => {
            let reasoning = reading.thinking_block(source)?;
            reading.add_reasoning(blocks, reasoning);
            return Ok(());
        }
        "image" | "document" => media(reading, source, blocks)?,
        "search_result" => {
            let [_, title, origin, given, mark] =
                reading.fields(source, ["type", "title", "source", "content", "cache_control"])?;
            add_text(blocks, title)?;
            add_text(blocks, origin)?;
            inner(reading, given, blocks)?;
            mark
        }
        "tool_reference" => {
            let [_, name, mark] = reading.fields(source, ["type", "tool_name", "cache_control"])?;
            let text = format!("The tool {} can now be called.", name.name()?.text);
            blocks.push(Block::new(Content::Text(text.into()), source));
            mark
        }
        "compaction" if source.get("content").is_some() => {
            let [_, summary, _, mark] =
                reading.fields(source, ["type", "content", "signature", "cache_control"])?;
            blocks.push(Block {
                is_apart: true,
                ..Block::new(Content::Text(summary.text()?), source)
            });
            mark
        }
        // A compaction that failed, and the note that another model took over, say nothing.
        "compaction" if source.get("encrypted_content").is_none() => return Ok(()),
        "fallback" => return Ok(()),
        "tool_addition" if source.get("tool").and_then(|it| it.get("definition")).is_some() => {
            return add_tool(
                reading,
                Field::of(Field::of(source, "tool").present()?, "definition").present()?,
            );
        }
        kind => {
            let is_record = kind.ends_with("_tool_use")
                || kind.ends_with("_tool_result")
                || matches!(
                    kind,
                    "browser_state" | "mcp_tool_listing" | "tool_addition" | "tool_removal"
                );
            let opaque = Block::new(Content::Opaque, source);
            blocks.push(if is_record { reading.record(source) } else { opaque });
            return Ok(());
        }
    };
    if let (Some(mark), Some(last)) = (reading.cache_mark(mark)?, blocks[start..].last_mut()) {
        last.cache_mark = Some(mark);
    }
    Ok(())
}

/// Reads an image or a document, and returns its cache mark.
fn media<'a>(
    reading: &mut Reading<'a>,
    block: Value<'a>,
    blocks: &mut Vec<Block<'a>>,
) -> Result<Field<'a>> {
    let [kind, source, title, context, mark] =
        reading.fields(block, ["type", "source", "title", "context", "cache_control"])?;
    let kind = if kind.string()?.is("image") { MediaKind::Image } else { MediaKind::File };
    let [form, media_type, data, url, given, _] = reading
        .fields(source.present()?, ["type", "media_type", "data", "url", "content", "file_id"])?;
    let location = match &*form.string()?.decode() {
        "base64" => {
            Location::Inline { media_type: media_type.name()?.text.into(), data: data.text()? }
        }
        "url" => media_at(kind, url)?.location,
        form @ ("text" | "content") => {
            add_text(blocks, title)?;
            add_text(blocks, context)?;
            match form {
                "text" => blocks.push(Block::new(Content::Text(data.text()?), data.present()?)),
                _ => inner(reading, given, blocks)?,
            }
            return Ok(mark);
        }
        _ => {
            blocks.push(Block::new(Content::Opaque, block));
            return Ok(mark);
        }
    };
    add_text(blocks, context)?;
    let media = Media { kind, location, name: title.optional(Kind::String)?, detail: None };
    blocks.push(Block::new(Content::Media(Box::new(media)), block));
    Ok(mark)
}
