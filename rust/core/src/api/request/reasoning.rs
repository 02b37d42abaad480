//! Reads reasoning that a client sends back, and opens the envelopes in it.
//!
//! Chat clients send Anthropic's blocks and OpenAI's items too, so both forms are read here.

use super::{Field, Reading, Result};
use crate::model::conversation::{
    ANTHROPIC_FORMAT, Block, Content, OPENAI_FORMAT, Reasoning, Signature, Text,
};
use crate::syntax::json::Value;

impl<'a> Reading<'a> {
    /// Reads a `thinking` or `redacted_thinking` block.
    pub fn thinking_block(&mut self, block: Value<'a>) -> Result<Reasoning<'a>> {
        let [kind, thinking, signature, data] =
            self.fields(block, ["type", "thinking", "signature", "data"])?;
        let mut given = Signature { format: ANTHROPIC_FORMAT.into(), ..Signature::default() };
        match kind.value.is_some_and(|it| it.is("redacted_thinking")) {
            true => given.data = data.string()?.decode().into(),
            false => given.signature = signature.word()?.into(),
        }
        Ok(reasoning(thinking.optional_text()?.unwrap_or_default(), given, block))
    }

    /// Reads a `reasoning` item.
    pub fn reasoning_item(&mut self, item: Value<'a>) -> Result<Reasoning<'a>> {
        let [_, _, id, summary, content, data] =
            self.fields(item, ["type", "status", "id", "summary", "content", "encrypted_content"])?;
        let (short, full) = (joined(summary)?, joined(content)?);
        if !full.is_empty() && !short.is_empty() && short.decode() != full.decode() {
            self.leave(summary.present()?);
        }
        let (format, id, data) = (OPENAI_FORMAT.into(), id.word()?.into(), data.word()?.into());
        let signature = Signature { format, id, data, ..Signature::default() };
        Ok(reasoning(if full.is_empty() { short } else { full }, signature, item))
    }

    /// Adds reasoning to a turn's blocks. A signature with no text takes the unsigned text before it.
    pub fn add_reasoning(&mut self, blocks: &mut Vec<Block<'a>>, given: Reasoning<'a>) {
        let Reasoning { text, signature, sources, .. } = given;
        let (source, was_enveloped) = (sources[0], signature.is_envelope());
        let block = |it| Block::new(Content::Reasoning(Box::new(it)), source);
        let is_whole = !was_enveloped && !text.is_empty() && signature.takes_text();
        if is_whole || !signature.is_signed() {
            return blocks.push(block(Reasoning { text, signature, was_enveloped, sources }));
        }
        let new = |signature| Reasoning {
            was_enveloped,
            ..reasoning(Text::default(), signature, source)
        };
        let mut signed: Vec<_> = signature.opened().into_iter().map(new).collect();
        let is_bare = signed.is_empty();
        match signed.iter_mut().find(|it| it.signature.takes_text()) {
            Some(owner) if !text.is_empty() => owner.text = text,
            Some(owner) => take_unsigned_text(blocks, owner),
            None if text.is_empty() && !is_bare => {}
            None => blocks.push(block(Reasoning { text, ..new(Signature::default()) })),
        }
        blocks.extend(signed.into_iter().map(block));
    }
}

/// Reasoning as it was given, with any envelope still closed.
pub fn reasoning<'a>(text: Text<'a>, signature: Signature, source: Value<'a>) -> Reasoning<'a> {
    Reasoning { text, signature, was_enveloped: false, sources: vec![source] }
}

fn take_unsigned_text<'a>(blocks: &mut Vec<Block<'a>>, owner: &mut Reasoning<'a>) {
    let is_unsigned = |it: &&Block<'_>| matches!(&it.content, Content::Reasoning(it) if !it.signature.is_signed());
    let start = blocks.len() - blocks.iter().rev().take_while(is_unsigned).count();
    let (mut text, mut sources) = (String::new(), Vec::new());
    for block in blocks.drain(start..) {
        if let Content::Reasoning(earlier) = block.content {
            text += &earlier.text.decode();
            sources.extend(earlier.sources);
            owner.was_enveloped |= earlier.was_enveloped;
        }
    }
    sources.append(&mut owner.sources);
    (owner.text, owner.sources) = (text.into(), sources);
}

fn joined(parts: Field<'_>) -> Result<Text<'_>> {
    let text =
        |part| Field::of(super::expect(part, crate::syntax::json::Kind::Object)?, "text").text();
    let mut texts = parts.items()?.map(text).collect::<Result<Vec<_>>>()?;
    Ok(match texts.len() {
        0 | 1 => texts.pop().unwrap_or_default(),
        _ => texts.iter().map(Text::decode).collect::<Vec<_>>().join("\n\n").into(),
    })
}
