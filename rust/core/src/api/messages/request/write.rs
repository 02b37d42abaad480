//! Writes a conversation as a request of Messages.

use std::borrow::Cow;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::{CONVERSATION_KEYS, SETTINGS, TIERS};
use crate::api::request::{Result, Writing, schema};
use crate::model::conversation::{
    ANTHROPIC_FORMAT, Block, Content, Format, Location, Media, MediaKind, Message, Reasoning,
    RequestError, Role, Setting, Text, Tool, ToolChoice, with_checksum,
};
use crate::model::event::Api;
use crate::syntax::json::{Value, quoted, text, write::Json};

/// Messages requires a limit, and this one is within that of Anthropic's current models.
const DEFAULT_MAX_TOKENS: &[u8] = b"8192";
const MOST_CACHE_MARKS: usize = 4;
const LONGEST_USER: usize = 256;
const IMAGE_TYPES: [&str; 4] = ["image/jpeg", "image/png", "image/gif", "image/webp"];
/// Anthropic refuses an empty turn. Leaving out the last one would make it continue its own answer.
const EMPTY_TURN: &str = "(no content)";

pub fn conversation(writing: &mut Writing<'_>) -> Result<()> {
    writing.drop_unread_within(&CONVERSATION_KEYS);
    let (messages, ids) = (writing.conversation.messages(), writing.call_ids());
    let (mut system, mut rest) = writing.system_prompt(&messages, usize::MAX);
    if rest.is_empty() {
        // Messages needs a turn, so instructions that stand alone are the user's.
        (system, rest) = (None, &messages);
    }
    if let Some(system) = system.filter(|it| is_said(writing, it)) {
        writing.out.key("system");
        content(writing, &[&system], &ids, false)?;
    }
    let start = writing.out.key("messages").raw("[").len();
    let ends_with_user = rest.last().is_some_and(|it| it.role != Role::Assistant);
    // Neighbours of one side are one turn, in which a later system message is the user's text.
    let (mut turn, mut is_assistant) = (Vec::<&Message<'_>>::new(), false);
    loop {
        let next = rest.split_off_first();
        if let Some(silent) = next.filter(|it| !is_said(writing, it)) {
            silent.blocks.iter().for_each(|it| drop_reasoning(writing, it));
            continue;
        }
        if !turn.is_empty() && next.is_none_or(|it| (it.role == Role::Assistant) != is_assistant) {
            writing.out.comma().raw(match is_assistant {
                true => r#"{"role":"assistant","content":"#,
                false => r#"{"role":"user","content":"#,
            });
            content(writing, &turn, &ids, is_assistant && next.is_none() && !ends_with_user)?;
            writing.out.raw("}");
            turn.clear();
        }
        let Some(next) = next else { break };
        is_assistant = next.role == Role::Assistant;
        turn.push(next);
    }
    if writing.out.len() == start {
        let param = if writing.conversation.api == Api::Responses { "input" } else { "messages" };
        return Err(RequestError::new(param, "must have a turn that Messages can carry"));
    }
    if is_assistant && ends_with_user {
        writing.out.comma().raw(r#"{"role":"user","content":"#).string(EMPTY_TURN).raw("}");
    }
    writing.out.raw("]");
    tools(writing);
    Ok(())
}

fn drop_reasoning<'a>(writing: &mut Writing<'a>, block: &Block<'a>) {
    if let Content::Reasoning(reasoning) = &block.content {
        writing.dropped.extend(&reasoning.sources);
    }
}

fn is_signed(reasoning: &Reasoning<'_>) -> bool {
    reasoning.signature.format == ANTHROPIC_FORMAT && reasoning.signature.is_signed()
}

/// Whether a block is written. Anthropic refuses a text that is only white space.
fn is_written(writing: &Writing<'_>, block: &Block<'_>) -> bool {
    match &block.content {
        Content::Text(text) | Content::Refusal(text) => !text.is_blank(),
        Content::Reasoning(it) => is_signed(it) || writing.takes_as_text(it),
        _ => true,
    }
}

fn is_said(writing: &Writing<'_>, message: &Message<'_>) -> bool {
    message.role == Role::Tool || message.blocks.iter().any(|it| is_written(writing, it))
}

/// Appends the content of one turn. With `is_prefill`, the model is to continue its last text.
fn content<'a>(
    writing: &mut Writing<'a>,
    turn: &[&Message<'a>],
    ids: &[Cow<'a, str>],
    is_prefill: bool,
) -> Result<()> {
    let blocks = turn.iter().flat_map(|it| &it.blocks).copied();
    let mut written = blocks.clone().filter(|it| is_written(writing, it));
    let (first, last) = (written.next(), written.next_back());
    // Anthropic refuses to continue a text that ends in white space.
    let trimmed =
        last.or(first).filter(|_| is_prefill).and_then(|it| Some((it.source, it.text()?)));
    let trimmed =
        trimmed.map(|(source, text)| (source, Text::from(text.decode().trim_end().to_owned())));
    if let (Some(only), None) = (first, last)
        && let Some(text) = only.text().filter(|_| only.cache_mark.is_none())
        && turn.iter().all(|it| it.role != Role::Tool)
    {
        trimmed.as_ref().map_or(text, |it| &it.1).write_quoted(&mut writing.out);
        blocks.for_each(|it| drop_reasoning(writing, it));
        return Ok(());
    }
    writing.out.raw("[");
    for message in turn {
        if message.role == Role::Tool {
            result(writing, message, ids)?;
            continue;
        }
        for &block in &message.blocks {
            match &trimmed {
                Some((source, text)) if *source == block.source => {
                    write_text(writing, text, block.cache_mark);
                }
                // Anthropic refuses media in the assistant's turn.
                _ if message.role == Role::Assistant
                    && matches!(block.content, Content::Media(_)) =>
                {
                    writing.opaque(block)?;
                }
                _ => write_block(writing, block, ids)?,
            }
        }
    }
    writing.out.raw("]");
    Ok(())
}

fn result<'a>(
    writing: &mut Writing<'a>,
    message: &Message<'a>,
    ids: &[Cow<'a, str>],
) -> Result<()> {
    let id = match (message.call, message.results().next()) {
        (Some(call), _) => &*ids[call.number],
        // The upstream may have stored the call.
        (None, Some(result)) if writing.conversation.refusal.is_some() => &result.id.text,
        (None, _) => {
            message.preface(true, true).inspect(|it| write_text(writing, it, None));
            return message.parts().try_for_each(|it| write_block(writing, it, ids));
        }
    };
    writing
        .out
        .comma()
        .raw(r#"{"type":"tool_result","tool_use_id":"#)
        .string(id)
        .raw(r#","content":"#);
    let mut parts = message.parts();
    match (parts.next().map(Block::text), parts.next()) {
        (None | Some(Some(_)), None) => {
            writing.joined(
                message.preface(false, false).as_ref(),
                message.parts().filter_map(Block::text),
                "",
            );
        }
        _ => {
            writing.out.raw("[");
            message.parts().try_for_each(|it| write_block(writing, it, ids))?;
            writing.out.raw("]");
        }
    }
    if message.results().any(|it| it.is_error) {
        writing.out.key("is_error").raw("true");
    }
    close(writing, message.cache_mark());
    Ok(())
}

/// Closes a block or a tool. Only the last few cache marks are kept, since each covers all before it.
fn close<'a>(writing: &mut Writing<'a>, mark: Option<Value<'a>>) {
    let conversation = writing.conversation;
    let room =
        MOST_CACHE_MARKS - usize::from(conversation.settings.get(Setting::CacheControl).is_some());
    if let Some(mark) =
        mark.filter(|it| conversation.cache_marks.iter().rev().take(room).any(|kept| kept == it))
    {
        let is_same = mark.key().is("cache_control");
        writing.out.key("cache_control").raw(if is_same {
            mark.json()
        } else {
            br#"{"type":"ephemeral"}"#
        });
        writing.dropped.extend(mark.get("ttl").filter(|_| !is_same));
        writing.wrote_mark(mark);
    }
    writing.out.raw("}");
}

fn write_text<'a>(writing: &mut Writing<'a>, text: &Text<'_>, mark: Option<Value<'a>>) {
    if !text.is_blank() {
        text.write_quoted(writing.out.comma().raw(r#"{"type":"text","text":"#));
        close(writing, mark);
    }
}

fn write_block<'a>(
    writing: &mut Writing<'a>,
    block: &Block<'a>,
    ids: &[Cow<'a, str>],
) -> Result<()> {
    match &block.content {
        Content::Text(text) | Content::Refusal(text) => write_text(writing, text, block.cache_mark),
        Content::Reasoning(held) if reasoning(writing, held) => {}
        Content::Reasoning(_) => drop_reasoning(writing, block),
        Content::Call(call) => {
            writing.out.comma().raw(r#"{"type":"tool_use","id":"#).string(&*ids[call.number]);
            writing.write_tool_name(&call.name.text);
            call.arguments.write_object(writing.out.raw(r#","input":"#));
            close(writing, block.cache_mark);
        }
        Content::Media(held) if media(writing, held) => close(writing, block.cache_mark),
        _ => writing.opaque(block)?,
    }
    Ok(())
}

/// Appends the block for reasoning that Anthropic signed, or that this server takes unsigned.
pub fn reasoning<'a>(writing: &mut Writing<'a>, reasoning: &Reasoning<'a>) -> bool {
    let (given, is_signed) = (&reasoning.signature, is_signed(reasoning));
    if is_signed && given.signature.is_empty() {
        writing
            .out
            .comma()
            .raw(r#"{"type":"redacted_thinking","data":"#)
            .string(&given.data)
            .raw("}");
    } else if is_signed || writing.takes_as_text(reasoning) {
        reasoning.text.write_quoted(writing.out.comma().raw(r#"{"type":"thinking","thinking":"#));
        writing.out.key("signature").string(if is_signed { &given.signature } else { "" }).raw("}");
    } else {
        return false;
    }
    true
}

/// Opens the block for `media`, unless Messages has none for it.
fn media<'a>(writing: &mut Writing<'a>, media: &Media<'a>) -> bool {
    let (mut source, mut is_image) = (b"{".to_vec(), media.kind == MediaKind::Image);
    match &media.location {
        _ if media.kind == MediaKind::Audio => return false,
        Location::Url(url) if !url.starts_with("data:") => {
            url.write_quoted(source.key("type").string("url").key("url"));
        }
        Location::Inline { media_type, data } => {
            let media_type = if media_type == "image/jpg" { "image/jpeg" } else { media_type };
            is_image = IMAGE_TYPES.contains(&media_type);
            if is_image || media_type == "application/pdf" {
                source.key("type").string("base64").key("media_type").string(media_type);
                data.write_quoted(source.key("data"));
            } else {
                let is_text = media_type.starts_with("text/") || media_type == "application/json";
                let bytes =
                    is_text.then(|| STANDARD.decode(data.decode().as_bytes()).ok()).flatten();
                let Some(text) = bytes.and_then(|it| String::from_utf8(it).ok()) else {
                    return false;
                };
                source.key("type").string("text").key("media_type").string("text/plain");
                source.key("data").string(text);
            }
        }
        Location::Url(_) | Location::FileId(_) => return false,
    }
    writing.out.comma().raw("{").key("type").string(if is_image { "image" } else { "document" });
    writing.out.key("source").raw(source).raw("}");
    match media.name {
        Some(name) if is_image => writing.dropped.push(name),
        Some(name) => _ = writing.out.key("title").raw(name.json()),
        None => {}
    }
    writing.dropped.extend(media.detail.filter(|it| !it.is("auto")));
    true
}

fn tools(writing: &mut Writing<'_>) {
    let (tools, choice) = writing.offer();
    let is_serial =
        writing.settings.take(Setting::ParallelToolCalls).is_some_and(|it| it.json == b"false");
    if tools.is_empty() {
        return;
    }
    writing.out.key("tools").raw("[");
    tools.iter().for_each(|it| tool(writing, it));
    writing.out.raw("]");
    let Some(choice) = choice.or(is_serial.then_some(ToolChoice::Auto)) else { return };
    writing.out.key("tool_choice").raw("{").key("type");
    match &choice {
        ToolChoice::Tool(name) => {
            writing.out.string("tool");
            writing.write_tool_name(&name.text);
        }
        choice => _ = writing.out.string(if choice.is_forced() { "any" } else { choice.mode() }),
    }
    if is_serial && choice.mode() != "none" {
        writing.out.key("disable_parallel_tool_use").raw("true");
    }
    writing.out.raw("}");
}

fn tool<'a>(writing: &mut Writing<'a>, tool: &Tool<'a>) {
    writing.out.comma().raw("{");
    writing.write_tool_name(&tool.name.text);
    tool.write_description(true, &mut writing.out);
    // Anthropic bounds the number of strict tools, so it gets only those that say so.
    let is_strict = tool.is_strict() && tool.schema().is_some();
    let reader =
        if is_strict { schema::Reader::AnthropicStrict } else { schema::Reader::Anthropic };
    writing.out.key("input_schema");
    writing.parameters(tool, reader);
    if is_strict {
        writing.out.key("strict").raw("true");
    }
    close(writing, tool.cache_mark);
}

pub fn settings(writing: &mut Writing<'_>) {
    let settings = &mut writing.settings;
    let [stop, tier, summary, newer_user] =
        [Setting::Stop, Setting::ServiceTier, Setting::ReasoningSummary, Setting::SafetyIdentifier]
            .map(|it| settings.take(it));
    if let Some(newer) = newer_user {
        let older = settings.set(Setting::User, newer.json, newer.source);
        writing.dropped.extend(older.filter(|it| it.json != newer.json).map(|it| it.source));
    }
    writing.take_settings(SETTINGS, &CONVERSATION_KEYS);
    if let Some(stops) = stop {
        // Anthropic takes neither token ids nor stops that are only white space.
        let has_words = |it: Value<'_>| it.string().is_some_and(|it| !Text::Escaped(it).is_blank());
        writing.set_stops("stop_sequences", stops.source, has_words);
    }
    if writing.is_own_api {
        return;
    }
    if writing.get("max_tokens").is_none() {
        writing.set("max_tokens", DEFAULT_MAX_TOKENS);
    }
    let user = writing.get("metadata.user_id").map(text).unwrap_or_default();
    if user.len() > LONGEST_USER {
        let short = quoted(&with_checksum(&user, &user));
        writing.drop_member("metadata.user_id");
        writing.set("metadata.user_id", short);
    }
    if writing.number("top_k").is_some_and(|it| it <= 0.0) {
        writing.take("top_k");
    }
    match tier.map(|tier| (tier, TIERS.iter().find(|(_, it)| *it == tier.json))) {
        Some((_, Some((word, _)))) => writing.set("service_tier", *word),
        Some((tier, None)) => writing.dropped.push(tier.source),
        None => {}
    }
    writing.conversation.format.inspect(|it| format(writing, it));
    writing.drop_refused();
    thinking(writing, summary.map(|it| it.source));
}

fn format<'a>(writing: &mut Writing<'a>, format: &Format<'a>) {
    let Some(schema) = format.schema else { return writing.dropped.push(format.source) };
    writing.dropped.extend(
        format.name.filter(|it| !it.is(Format::DEFAULT_NAME)).into_iter().chain(format.description),
    );
    let json = writing.apart(|it| {
        it.out.raw(r#"{"type":"json_schema","schema":"#);
        it.schema(schema, schema::Reader::AnthropicStrict, false);
        it.out.raw("}");
    });
    writing.set("output_config.format", json);
}

fn thinking<'a>(writing: &mut Writing<'a>, summary: Option<Value<'a>>) {
    const EFFORT: &str = "output_config.effort";
    let is_asked = match writing.get(EFFORT).map(text).as_deref() {
        Some("none") => {
            writing.take(EFFORT);
            return writing.set("thinking.type", b"\"disabled\"");
        }
        Some("low" | "medium" | "high" | "xhigh" | "max") => true,
        Some("minimal") => {
            writing.set(EFFORT, b"\"low\"");
            true
        }
        _ => {
            writing.drop_member(EFFORT);
            summary.is_some()
        }
    };
    // Anthropic refuses thinking with a forced call or with a text to continue.
    let conversation = writing.conversation;
    let is_forced = conversation.tool_choice.as_ref().is_some_and(|(it, _)| it.is_forced());
    let is_prefill = conversation.turns.last().is_some_and(|it| it.role == Role::Assistant);
    if !is_asked || is_forced || is_prefill {
        return writing.dropped.extend(summary);
    }
    writing.set("thinking.type", b"\"adaptive\"");
    if summary.is_some() {
        writing.set("thinking.display", b"\"summarized\"");
    }
}
