//! Merges a parsed chunk into the response.
//!
//! A choice's parts are merged in the order in which a model produces them: logprobs, reasoning and
//! its signature, text, calls and then the finish. The fast path keeps to the same order.

use super::chunk::{CallChunk, ChoiceChunk, Chunk, DeltaChunk, Member, Part, Texts};
use super::cut_calls::CutCalls;
use super::recognize;
use crate::Error;
use crate::api::turns::{Signature, text_of_reasoning};
use crate::model::event::{
    self, Api, Block, CallHead, ChoiceId, Finish, Note, Place, ReasoningKey, Sink,
};
use crate::model::response::{Builder, Calls, rules};
use crate::syntax::json::{self, Reader, Str, write::compact_text};

/// Merges the chunk's usage from wherever it sits.
pub(super) fn usage(chunk: &Chunk<'_>, builder: &mut Builder<'_, impl Sink>) {
    let in_groq = || json::member(chunk.extra("x_groq")?, "usage").filter(|u| has_counts(u));
    let in_choice =
        || chunk.choices().iter().filter_map(|c| c.extra("usage")).rfind(|u| has_counts(u));
    let on_top = Some(chunk.usage).filter(|usage| has_counts(usage));
    if let Some(usage) = on_top.or_else(in_groq).or_else(in_choice) {
        builder.usage(usage);
    }
}

/// Whether the JSON text of a `usage` is an object that says anything.
#[inline]
pub(super) fn has_counts(usage: &[u8]) -> bool {
    !usage.is_empty() && has_filled_member(usage)
}

fn has_filled_member(usage: &[u8]) -> bool {
    let mut reader = Reader::trusted(usage);
    let mut found = false;
    let _ = reader.object(|reader, _| {
        found = !json::is_blank(reader.skip()?);
        if found { Err(json::Fault::Expected(&"nothing more")) } else { Ok(()) }
    });
    found
}

/// Merges all of a chunk but its usage and errors.
pub(super) fn chunk(
    chunk: &Chunk<'_>,
    cut_calls: &mut Option<CutCalls>,
    builder: &mut Builder<'_, impl Sink>,
) -> Result<(), Error> {
    let response = &mut *builder.response;
    let api_before = response.api();
    response.is_named_chat |= chunk.object.starts_with(b"\"chat.");
    if response.api_of_choices != Some(Api::Chat) {
        response.api_of_choices = recognize::api(chunk).or(response.api_of_choices);
    }
    let is_new = response.choices.is_empty() || response.api() != api_before;
    builder.header([chunk.id, chunk.model, chunk.created], is_new);
    for_each_member(&chunk.extras, |member| builder.field(member));
    for choice in chunk.choices() {
        let id = builder.open_choice(choice.index)?;
        let merged = self::choice(choice, id, cut_calls, builder);
        builder.flush(id);
        merged?;
    }
    builder.check_size()
}

#[inline]
fn for_each_member(members: &[Member<'_>], mut merge: impl FnMut(event::Member<'_>)) {
    members.iter().for_each(|it| merge(event::Member { key: &it.key.bytes(), value: it.value }));
}

fn choice(
    chunk: &ChoiceChunk<'_>,
    id: ChoiceId,
    cut_calls: &mut Option<CutCalls>,
    builder: &mut Builder<'_, impl Sink>,
) -> Result<(), Error> {
    if let Some(rows) = &chunk.logprobs {
        builder.logprobs(id, rows, chunk.logprobs_text)?;
    }
    for_each_member(&chunk.extras, |member| builder.member(id, Place::Choice, member));
    let mut merged = delta(&chunk.delta, false, id, builder);
    if let Some(message) = &chunk.message {
        let rest = without_known_parts(message, id, builder);
        merged = merged.and(delta(&rest, true, id, builder));
    }
    if !chunk.finish_reason.is_empty() {
        let given = &*chunk.finish_reason.decode();
        let reason =
            cut_calls.as_mut().map_or(given, |it| it.reason(given, id, builder.choice(id)));
        builder.finish(id, Finish { reason, ..Finish::default() });
    }
    merged
}

/// Merges a delta, or a message if `is_whole`.
fn delta(
    delta: &DeltaChunk<'_>,
    is_whole: bool,
    id: ChoiceId,
    builder: &mut Builder<'_, impl Sink>,
) -> Result<(), Error> {
    builder.role(id, delta.role);
    if !delta.extras.is_empty() && builder.sink.is_listening() {
        announce_reasoning_blocks(delta, is_whole, id, builder);
    }
    reasoning(&delta.texts, id, builder);
    let rules = if is_whole { rules::whole_message } else { rules::message };
    for_each_member(&delta.extras, |member| {
        builder.member_by(rules(member.key), id, Place::Message, member);
    });
    if let Some((token_id, text)) = delta.token_id {
        builder.token_id(id, token_id, text);
    }
    answer(&delta.texts, id, builder);
    delta.parts.iter().for_each(|&it| part(it, id, builder));
    delta.calls.iter().try_for_each(|fragment| call(fragment, is_whole, id, builder))
}

/// Chat joins the text of all blocks, but a signature holds only for the text of its own. If a
/// delta lists signed blocks that make up all of the reasoning, writers of blocks are told first.
fn announce_reasoning_blocks(
    delta: &DeltaChunk<'_>,
    is_whole: bool,
    id: ChoiceId,
    builder: &mut Builder<'_, impl Sink>,
) {
    let spellings = [delta.texts.reasoning_content, delta.texts.reasoning];
    let joined = spellings.into_iter().flatten().find(|text| !text.is_empty());
    if !builder.choice(id).reasoning.is_empty() || (joined.is_none() && !is_whole) {
        return;
    }
    for Member { key, value } in &delta.extras {
        let key = &*key.bytes();
        if !Signature::is_list(key) {
            continue;
        }
        let (mut listed, mut has_signature, mut is_signed) = (String::new(), false, false);
        json::items(value, |item| {
            listed += &text_of_reasoning(item);
            if let Some(signature) = Signature::in_item_of(key, item) {
                (has_signature, is_signed) = (true, is_signed || !signature.signature.is_empty());
            }
        });
        // Blank lines that a server put between the blocks are given up only for a signature's sake.
        let visible = |text: &str| text.split_whitespace().collect::<String>();
        let is_all = match joined.map(Str::decode) {
            Some(text) => text == listed || (is_signed && visible(&text) == visible(&listed)),
            None => is_signed,
        };
        if has_signature && is_all {
            return builder.sink.note(id, Note::ReasoningBlocks(event::Member { key, value }));
        }
    }
}

/// Some servers send the same reasoning under both keys, and it counts once.
#[inline(always)]
pub(super) fn reasoning(texts: &Texts<'_>, id: ChoiceId, builder: &mut Builder<'_, impl Sink>) {
    let spellings = [texts.reasoning_content, texts.reasoning];
    let [long, short] = spellings.map(|text| text.filter(|text| !text.is_empty()));
    if let Some(text) = long.or(short) {
        let key = match (long, short) {
            (_, None) => ReasoningKey::ReasoningContent,
            (None, _) => ReasoningKey::Reasoning,
            _ => ReasoningKey::Both,
        };
        builder.reasoning_key(id, key);
        builder.text(id, Block::Reasoning, text);
    }
}

#[inline(always)]
pub(super) fn answer(texts: &Texts<'_>, id: ChoiceId, builder: &mut Builder<'_, impl Sink>) {
    if let Some(content) = texts.content {
        builder.text(id, Block::Content, content);
    }
    if let Some(refusal) = texts.refusal {
        builder.text(id, Block::Refusal, refusal);
    }
}

fn part(part: Part<'_>, id: ChoiceId, builder: &mut Builder<'_, impl Sink>) {
    match part {
        Part::Text(text) => builder.text(id, Block::Content, text),
        Part::Thinking(text) => {
            reasoning(&Texts { reasoning_content: Some(text), ..Texts::default() }, id, builder);
        }
        Part::Literal(text) => {
            builder.decoded_text(id, Block::Content, &String::from_utf8_lossy(text))
        }
        Part::Json(value) => builder.decoded_text(id, Block::Content, &compact_text(value)),
        Part::Other(part) => {
            let member =
                event::Member { key: b"content_parts", value: &[b"[", part, b"]"].concat() };
            builder.member(id, Place::Message, member);
        }
    }
}

/// A `message` may repeat all that has come. This merges the text by which it goes further, and
/// returns what else is new in it.
fn without_known_parts<'a>(
    message: &DeltaChunk<'a>,
    id: ChoiceId,
    builder: &mut Builder<'_, impl Sink>,
) -> DeltaChunk<'a> {
    let (mut rest, choice) = (message.clone(), builder.choice(id));
    if !(choice.content.is_empty() && choice.reasoning.is_empty()) {
        rest.parts.clear();
    }
    retain_new_calls(&choice.calls, &mut rest.calls);
    rest.extras.retain(|member| !choice.message_extra.contains(&member.key.bytes()));
    let Texts { content, refusal, reasoning, reasoning_content } = &mut rest.texts;
    if reasoning_content.is_some_and(|text| !text.is_empty()) && !choice.reasoning.is_empty() {
        *reasoning = None;
    }
    let comes_in_pieces = choice.has_message_text;
    for (block, given) in [
        (Block::Reasoning, reasoning_content),
        (Block::Reasoning, reasoning),
        (Block::Content, content),
        (Block::Refusal, refusal),
    ] {
        let (text, choice) = (given.unwrap_or_default().decode(), builder.choice(id));
        if choice.text(block).is_empty() {
            choice.has_message_text |= !text.is_empty();
        } else if given.take().is_some() {
            let further = text.strip_prefix(choice.text(block).settled());
            builder.decoded_text(
                id,
                block,
                further.or(comes_in_pieces.then_some(&text)).unwrap_or(""),
            );
        }
    }
    rest
}

/// Merges a fragment of a call. One from a whole message is a call of its own, whatever its index.
fn call(
    fragment: &CallChunk<'_>,
    is_whole: bool,
    choice: ChoiceId,
    builder: &mut Builder<'_, impl Sink>,
) -> Result<(), Error> {
    let (id, name, kind) = (fragment.id.decode(), fragment.name.decode(), fragment.kind.decode());
    let calls = &builder.choice(choice).calls;
    let of_current = || calls.current().map(|number| calls.get(number).index);
    let index = fragment.index.or_else(|| calls.index_of(&id)).or_else(of_current).unwrap_or(0);
    let continued = if is_whole { None } else { continued_call(calls, index, &id, &name) };
    let number = match continued {
        Some(number) => number,
        None if !is_whole && is_placeholder(fragment) => return Ok(()),
        None => builder.open_call(choice, index)?,
    };
    let index = fragment.index.and_then(|index| u32::try_from(index).ok()).map(|it| it as usize);
    let head = CallHead { number, index, id: &id, kind: &kind, name: &name };
    builder.call_head(choice, head, continued.is_none());
    for_each_member(&fragment.extras, |it| builder.member(choice, Place::Call(number), it));
    for_each_member(&fragment.function_extras, |it| {
        builder.member(choice, Place::Function(number), it)
    });
    builder.text(choice, Block::Call(number), fragment.arguments.unwrap_or_default());
    if !fragment.parsed_arguments.is_empty() {
        builder.decoded_text(choice, Block::Call(number), &compact_text(fragment.parsed_arguments));
    }
    Ok(())
}

/// The number of the call that a fragment continues, if it does not open one.
fn continued_call(calls: &Calls, index: i64, id: &str, name: &str) -> Option<usize> {
    let latest = calls.latest_at(index)?;
    let call = calls.get(latest);
    if id.is_empty() || id == call.id {
        return Some(latest);
    }
    let is_late_id = call.id.is_empty() && (call.name.is_empty() || call.name == name);
    calls.find(id, index).or((name.is_empty() || is_late_id).then_some(latest))
}

/// Removes from a message's calls those that have already come: by id, or else by position.
fn retain_new_calls(known: &Calls, calls: &mut Vec<CallChunk<'_>>) {
    let mut positions = 0..known.len();
    calls.retain(|call| match (positions.next(), call.id.decode()) {
        (position, id) if id.is_empty() => position.is_none(),
        (_, id) => known.index_of(&id).is_none(),
    });
}

/// Whether a fragment says nothing, as when a server fills its schema with empty values.
pub(super) fn is_placeholder(fragment: &CallChunk<'_>) -> bool {
    fragment.id.is_empty()
        && fragment.name.is_empty()
        && fragment.arguments.is_none_or(Str::is_empty)
        && fragment.parsed_arguments.is_empty()
        && fragment.extras.is_empty()
}
