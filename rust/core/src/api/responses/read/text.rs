//! Adds an item's text to the choice. Deltas come first, and a whole text only fills what they left.

use super::event::Scores;
use super::{CHOICE, Reader};
use crate::Error;
use crate::api::responses::item::{PartKind, WholePart};
use crate::api::responses::native::Native;
use crate::model::event::{Block, ReasoningKey, Sink};
use crate::model::response::Builder;

/// The part that deltas are being added to. They go only to the choice, so that the fast path has
/// no more to do, and the item gets its copy once something else happens.
#[derive(Clone, Copy, Debug)]
pub struct Run {
    item: usize,
    kind: PartKind,
    block: Block,
    /// Where the run starts in the block's text.
    start: usize,
}

impl Reader {
    /// Gives the item of the current run its copy of the text.
    pub(super) fn end_run(&mut self, builder: &mut Builder<'_, impl Sink>) {
        if let Some(Run { item, kind, block, start }) = self.run.take() {
            let text = &builder.choice(CHOICE).text(block).settled()[start..];
            self.items.list[item].received(kind).text.push_str(text);
            let length = text.len();
            builder.retain(length);
        }
    }

    /// Makes ready for text in this part, and returns the block to add it to.
    pub(super) fn begin_run(
        &mut self,
        number: usize,
        kind: PartKind,
        part_index: i64,
        builder: &mut Builder<'_, impl Sink>,
    ) -> Option<Block> {
        let item = &mut self.items.list[number];
        let block = item.block(kind)?;
        let is_new_part = item.received(kind).part_index.replace(part_index) != Some(part_index);
        if !is_new_part && self.run.is_some_and(|run| (run.item, run.kind) == (number, kind)) {
            return Some(block);
        }
        self.end_run(builder);
        // A relay may hold text back until its block closes, and that must not reach another part.
        if let Some(open) = self.open_text
            && kind.list_key().is_some()
            && block != Block::Reasoning
            && (is_new_part || open != (number, block))
        {
            builder.close(CHOICE, open.1);
        }
        if block == Block::Content {
            self.begin_message(number, builder);
        }
        match block {
            Block::Content | Block::Refusal => self.open_text = Some((number, block)),
            Block::Reasoning => {
                builder.reasoning_key(CHOICE, ReasoningKey::ReasoningContent);
                self.open_reasoning = Some(number);
            }
            Block::Call(_) => {}
        }
        Native::Select(number).send(builder.sink);
        if is_new_part {
            Native::Part(kind).send(builder.sink);
            let offset = (kind == PartKind::Text).then(|| self.content_characters(builder));
            let item = &mut self.items.list[number];
            item.part_offset = offset.unwrap_or(item.part_offset);
            item.offset = item.offset.or(offset);
            let received = item.received(kind);
            received.part_start = received.text.len();
        }
        let start = builder.choice(CHOICE).text(block).settled().len();
        self.run = Some(Run { item: number, kind, block, start });
        Some(block)
    }

    /// Puts a blank line between commentary and the next message, since the choice has only one text.
    /// Messages without a phase may be one answer that a call has cut in two.
    fn begin_message(&mut self, number: usize, builder: &mut Builder<'_, impl Sink>) {
        let earlier = self.last_message.replace(number).filter(|&it| it != number);
        let follows_phase = earlier.is_some_and(|it| self.items.list[it].has_phase);
        if !follows_phase || self.items.list[number].offset.is_some() {
            return;
        }
        let gap = match builder.choice(CHOICE).content.settled().as_bytes() {
            [] | [.., b'\n', b'\n'] => return,
            [.., b'\n'] => "\n",
            _ => "\n\n",
        };
        if builder.sink.keeps_items() {
            builder.silent_text(CHOICE, Block::Content, gap);
        } else {
            builder.decoded_text(CHOICE, Block::Content, gap);
        }
    }

    /// The length of the choice's content in characters. No byte is counted twice.
    pub(super) fn content_characters(&mut self, builder: &mut Builder<'_, impl Sink>) -> usize {
        let (content, (bytes, characters)) =
            (builder.choice(CHOICE).content.settled(), self.counted);
        self.counted = (content.len(), characters + content[bytes..].chars().count());
        self.counted.1
    }

    fn add_text(
        &mut self,
        (number, kind, part_index): (usize, PartKind, i64),
        text: &str,
        logprobs: &[u8],
        builder: &mut Builder<'_, impl Sink>,
    ) -> Result<(), Error> {
        if !text.is_empty()
            && let Some(block) = self.begin_run(number, kind, part_index, builder)
        {
            add_logprobs(logprobs, builder)?;
            builder.decoded_text(CHOICE, block, text);
            self.end_run(builder);
        }
        Ok(())
    }

    /// Takes the whole text of one part from a `done` event.
    pub(super) fn fill_part(
        &mut self,
        (number, kind, part_index): (usize, PartKind, i64),
        whole: &str,
        builder: &mut Builder<'_, impl Sink>,
    ) -> Result<(), Error> {
        let is_copy = self.repeats_other_reasoning(number, kind, whole);
        let received = self.items.list[number].received(kind);
        let rest = match received.part_index {
            _ if is_copy => None,
            // Some servers number a part differently in its deltas.
            _ if !whole.is_empty() && received.text[received.unconfirmed_start..] == *whole => {
                received.part_index = received.part_index.max(Some(part_index));
                received.part_start = received.unconfirmed_start;
                None
            }
            Some(latest) if latest == part_index => {
                whole.strip_prefix(&received.text[received.part_start..])
            }
            Some(latest) if latest > part_index => None,
            _ => Some(whole),
        };
        self.add_text((number, kind, part_index), rest.unwrap_or_default(), &[], builder)?;
        let received = self.items.list[number].received(kind);
        received.unconfirmed_start = received.text.len();
        Ok(())
    }

    /// Whether this is the reasoning that has come already, as a summary or else as content.
    fn repeats_other_reasoning(&mut self, number: usize, kind: PartKind, whole: &str) -> bool {
        let other = match kind {
            PartKind::Summary => PartKind::Reasoning,
            PartKind::Reasoning => PartKind::Summary,
            _ => return false,
        };
        self.items.list[number].received(other).text == whole
    }

    /// Takes what is new in the parts of a whole item. Their positions need not be the indexes that
    /// their events had, so each kind of text is compared as a whole.
    pub(super) fn fill_parts(
        &mut self,
        number: usize,
        parts: &[WholePart<'_>],
        builder: &mut Builder<'_, impl Sink>,
    ) -> Result<(), Error> {
        // For each kind of text, how many more of its bytes have come already.
        let mut known = [usize::MAX; PartKind::ALL.len()];
        for &kind in self.items.list[number].kind.part_kinds() {
            let whole: String =
                parts.iter().filter(|it| it.kind == kind).map(|it| &*it.text).collect();
            let is_copy = self.repeats_other_reasoning(number, kind, &whole);
            let received = &self.items.list[number].received(kind).text;
            if whole.starts_with(received) && !is_copy {
                known[kind as usize] = received.len();
            }
        }
        let has_text = parts.iter().any(|it| it.kind == PartKind::Text && !it.text.is_empty());
        if has_text && self.items.list[number].offset.is_none() {
            self.begin_message(number, builder);
        }
        let mut offset = self.items.list[number].offset.unwrap_or(self.content_characters(builder));
        let (mut annotation_count, had_logprobs) = (0, self.items.list[number].has_logprobs);
        for part in parts {
            let (kind, skipped) = (part.kind, known[part.kind as usize].min(part.text.len()));
            known[kind as usize] -= skipped;
            let latest = self.items.list[number].received(kind).part_index;
            let is_new_part = skipped == 0 && kind.list_key().is_some();
            let part_index = latest.map_or(0, |it| it.saturating_add(i64::from(is_new_part)));
            let logprobs = if had_logprobs { &[] } else { part.logprobs };
            self.items.list[number].has_logprobs |= logprobs.len() > b"[]".len();
            match &part.text[skipped..] {
                _ if self.repeats_other_reasoning(number, kind, &part.text) => {}
                "" => add_logprobs(logprobs, builder)?,
                rest => self.add_text((number, kind, part_index), rest, logprobs, builder)?,
            }
            for annotation in crate::api::responses::object::list(part.annotations) {
                annotation_count += 1;
                if annotation_count > self.items.list[number].annotation_count {
                    self.add_annotation(number, annotation, offset, builder);
                }
            }
            if kind == PartKind::Text {
                offset += part.text.chars().count();
            }
        }
        Ok(())
    }
}

fn add_logprobs(list: &[u8], builder: &mut Builder<'_, impl Sink>) -> Result<(), Error> {
    let Some(scores) = Scores::read(list, builder.limits)? else { return Ok(()) };
    builder.logprobs(CHOICE, &scores.rows, &scores.object)
}
