//! Reads the content blocks of a message into the response.
//!
//! Anthropic sends blocks strictly in turn, but its imitators overlap them, repeat a start, leave
//! out a start or a stop, and send thinking into a text block. So a block is found by its index and
//! its kind together, and text always goes where the type of its delta says.

use std::collections::{BTreeMap, BTreeSet};

use super::block::{ContentBlock, Kind};
use super::citations::{CharacterCount, to_annotations};
use super::event::{Delta, Piece, string};
use super::object::Object;
use super::{CHOICE, native};
use crate::Error;
use crate::model::event::{Block, CallHead, Member, Place, ReasoningKey, Sink};
use crate::model::response::Builder;
use crate::syntax::json::{self, Str, pick, quoted, write::Json};

/// What a block costs besides its members and its text.
const BLOCK_OVERHEAD: usize = size_of::<ContentBlock>() + 96;

const KINDS: [Kind; 4] = [Kind::Thinking, Kind::Text, Kind::Call, Kind::Other];

/// Where the text of a delta goes.
#[derive(Clone, Copy, Debug)]
pub(super) enum Target {
    Response(Block),
    /// The input of the server's own tool, in the block at this position.
    ServerInput(usize),
}

#[derive(Clone, Debug, Default)]
pub(super) struct Content {
    /// In the order of their starts. A block's *position* is its place here.
    pub blocks: Vec<ContentBlock>,
    keeps_body: bool,
    /// The position of the latest block of each index and kind.
    latest: BTreeMap<(i64, Kind), usize>,
    open: BTreeSet<usize>,
    /// The block that text last went to, and where its share of the response's text starts.
    receiving: Option<(usize, usize)>,
    characters: CharacterCount,
    signature_count: usize,
}

fn block_in_response(block: &ContentBlock) -> Option<Block> {
    match block.kind {
        Kind::Text => Some(Block::Content),
        Kind::Thinking => Some(Block::Reasoning),
        Kind::Call => Some(Block::Call(block.place)),
        Kind::Other => None,
    }
}

fn add_to_message(builder: &mut Builder<'_, impl Sink>, key: &[u8], value: &[u8]) {
    builder.member(CHOICE, Place::Message, Member { key, value });
}

impl Content {
    pub fn new(keeps_body: bool) -> Self {
        Self { keeps_body, ..Self::default() }
    }

    fn find_open(&self, index: i64, kind: Kind) -> Option<usize> {
        self.latest.get(&(index, kind)).copied().filter(|position| self.open.contains(position))
    }

    /// Reads the start of a block, which may hold all of it.
    pub fn start(
        &mut self,
        index: i64,
        start: &[u8],
        builder: &mut Builder<'_, impl Sink>,
    ) -> Result<(), Error> {
        let block = ContentBlock::new(start);
        let is_repeated = |&position: &usize| {
            let known = &self.blocks[position];
            match block.kind {
                Kind::Text | Kind::Thinking => !known.is_signed(),
                Kind::Call => known.members.get("id") == block.members.get("id"),
                Kind::Other => false,
            }
        };
        let kind = block.kind;
        let position = match self.find_open(index, kind).filter(is_repeated) {
            Some(position) => position,
            None => {
                self.stop(index, b"", builder);
                self.open(index, block, builder)?
            }
        };
        let [text, thinking, signature, citations] =
            pick(start, ["text", "thinking", "signature", "citations"]);
        if let Kind::Text | Kind::Thinking = kind {
            json::items(citations, |citation| self.cite(position, citation, builder));
            let target = self.receive(position, builder);
            let piece = string(if kind == Kind::Text { text } else { thinking });
            self.append(target, piece.unwrap_or_default(), builder);
            self.sign(position, signature, builder);
        }
        Ok(())
    }

    fn open(
        &mut self,
        index: i64,
        mut block: ContentBlock,
        builder: &mut Builder<'_, impl Sink>,
    ) -> Result<usize, Error> {
        if let Some(&last) = self.open.last().filter(|&&last| self.blocks[last].is_signed()) {
            self.close(last, b"", builder);
        }
        if block.kind != Kind::Other {
            native::send(builder.sink, native::BLOCK_START, || block.to_start());
        }
        match block.kind {
            Kind::Text => {
                block.place = self.characters.of(builder.choice(CHOICE).content.settled())
            }
            Kind::Thinking => builder.reasoning_key(CHOICE, ReasoningKey::ReasoningContent),
            Kind::Call => block.place = open_call(&block, builder)?,
            Kind::Other => {}
        }
        let position = self.blocks.len();
        builder.retain(BLOCK_OVERHEAD + block.members.size());
        self.latest.insert((index, block.kind), position);
        self.open.insert(position);
        self.blocks.push(block);
        Ok(position)
    }

    /// The open block of text or thinking at `index`, which is started if the server has not.
    fn find_or_open(
        &mut self,
        index: i64,
        kind: Kind,
        builder: &mut Builder<'_, impl Sink>,
    ) -> Result<usize, Error> {
        let start: &[u8] = match kind {
            Kind::Thinking => br#"{"type":"thinking","thinking":"","signature":""}"#,
            _ => br#"{"type":"text","text":""}"#,
        };
        match self.find_open(index, kind) {
            Some(position) => Ok(position),
            None => self.open(index, ContentBlock::new(start), builder),
        }
    }

    /// Where a delta's text goes. Input has nowhere to go unless its block has started.
    pub fn target(
        &mut self,
        index: i64,
        piece: Piece,
        builder: &mut Builder<'_, impl Sink>,
    ) -> Result<Option<Target>, Error> {
        let position = match piece {
            Piece::Text => Some(self.find_or_open(index, Kind::Text, builder)?),
            Piece::Thinking => Some(self.find_or_open(index, Kind::Thinking, builder)?),
            // A gateway that interleaves calls may send arguments after their block's stop.
            Piece::Input => {
                let call = self.latest.get(&(index, Kind::Call)).copied();
                self.find_open(index, Kind::Other).or(call)
            }
        };
        Ok(position.map(|position| self.receive(position, builder)))
    }

    fn receive(&mut self, position: usize, builder: &mut Builder<'_, impl Sink>) -> Target {
        let Some(block) = block_in_response(&self.blocks[position]) else {
            return Target::ServerInput(position);
        };
        if self.receiving.is_none_or(|(receiver, _)| receiver != position) {
            self.collect_text(builder);
            self.receiving = Some((position, builder.choice(CHOICE).text(block).settled().len()));
        }
        Target::Response(block)
    }

    #[inline(always)]
    pub fn append(&mut self, target: Target, piece: Str<'_>, builder: &mut Builder<'_, impl Sink>) {
        match target {
            Target::Response(block) => builder.text(CHOICE, block, piece),
            Target::ServerInput(position) => {
                builder.retain(self.blocks[position].text.append(piece));
            }
        }
    }

    /// Copies the text that a block has had in a row, so that no token need be stored twice.
    fn collect_text(&mut self, builder: &mut Builder<'_, impl Sink>) {
        let Some((position, start)) = self.receiving.take() else { return };
        let block = &mut self.blocks[position];
        let source = match block.kind {
            Kind::Text => Block::Content,
            Kind::Thinking => Block::Reasoning,
            Kind::Call | Kind::Other => return,
        };
        // Half of a surrogate pair cannot be completed by another block.
        builder.decoded_text(CHOICE, source, "");
        if self.keeps_body || block.kind == Kind::Thinking {
            let text = &builder.choice(CHOICE).text(source).settled()[start..];
            block.text.push_str(text);
            let copied = text.len();
            builder.retain(copied);
        }
    }

    /// Reads a delta that has no text, and says whether its type is known.
    pub fn other_delta(
        &mut self,
        index: i64,
        delta: &Delta<'_>,
        builder: &mut Builder<'_, impl Sink>,
    ) -> Result<bool, Error> {
        let [citation, signature] = pick(delta.whole, ["citation", "signature"]);
        match (&*delta.kind, self.find_open(index, Kind::Other)) {
            (b"citations_delta", _) => {
                let position = self.find_or_open(index, Kind::Text, builder)?;
                self.cite(position, citation, builder);
            }
            (b"signature_delta", _) => {
                let position = self.find_or_open(index, Kind::Thinking, builder)?;
                self.sign(position, signature, builder);
            }
            (b"compaction_delta", Some(position)) => {
                let members = &mut self.blocks[position].members;
                let before = members.size();
                members.update(delta.whole, |key| key != b"type");
                builder.retain(members.size().saturating_sub(before));
            }
            (_, Some(position)) => {
                self.blocks[position].unknown_deltas.comma().raw(delta.whole);
                builder.retain(delta.whole.len());
                return Ok(false);
            }
            (_, None) => {
                native::send(builder.sink, native::BLOCK_DELTA, || delta.whole);
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn cite(&mut self, position: usize, citation: &[u8], builder: &mut Builder<'_, impl Sink>) {
        if citation.starts_with(b"{") {
            self.blocks[position].citations.comma().raw(citation);
            builder.retain(citation.len());
            let delta = || [br#"{"type":"citations_delta","citation":"#, citation, b"}"].concat();
            native::send(builder.sink, native::BLOCK_DELTA, delta);
        }
    }

    fn sign(&mut self, position: usize, signature: &[u8], builder: &mut Builder<'_, impl Sink>) {
        if string(signature).is_some_and(|signature| !signature.is_empty()) {
            self.blocks[position].members.set("signature", signature);
            builder.retain(signature.len());
            let delta = || [br#"{"type":"signature_delta","signature":"#, signature, b"}"].concat();
            native::send(builder.sink, native::BLOCK_DELTA, delta);
        }
    }

    /// Closes what is open at `index`. `event` is the `content_block_stop`, if one came.
    pub fn stop(&mut self, index: i64, event: &[u8], builder: &mut Builder<'_, impl Sink>) {
        for kind in KINDS {
            if let Some(position) = self.find_open(index, kind) {
                self.close(position, event, builder);
            }
        }
    }

    pub fn close_all(&mut self, builder: &mut Builder<'_, impl Sink>) {
        while let Some(&position) = self.open.first() {
            self.close(position, b"", builder);
        }
    }

    fn close(&mut self, position: usize, event: &[u8], builder: &mut Builder<'_, impl Sink>) {
        self.open.remove(&position);
        self.collect_text(builder);
        let kind = self.blocks[position].kind;
        if !event.is_empty() {
            self.blocks[position].is_incomplete = pick(event, ["incomplete"]) == [b"true"];
            native::send(builder.sink, native::BLOCK_STOP, || event);
        }
        match kind {
            Kind::Text => self.close_text(position, builder),
            Kind::Thinking => {
                self.add_signatures(position, builder);
                builder.close(CHOICE, Block::Reasoning);
            }
            Kind::Call => self.close_call(position, builder),
            Kind::Other => self.close_other(position, builder),
        }
        if let Kind::Text | Kind::Thinking = kind {
            let name = self.blocks[position].members.get("type").unwrap_or_default();
            native::send(builder.sink, native::BLOCK_CLOSED, || name);
        }
        if !self.keeps_body {
            let block = &mut self.blocks[position];
            (block.members, block.text, block.citations) = Default::default();
        }
    }

    fn close_text(&mut self, position: usize, builder: &mut Builder<'_, impl Sink>) {
        let block = &self.blocks[position];
        if !block.citations.is_empty() {
            let end = self.characters.of(builder.choice(CHOICE).content.settled());
            let citations = [b"[", &*block.citations, b"]"].concat();
            add_to_message(builder, b"annotations", &to_annotations(&citations, block.place..end));
        }
        builder.close(CHOICE, Block::Content);
    }

    fn close_call(&mut self, position: usize, builder: &mut Builder<'_, impl Sink>) {
        let block = &self.blocks[position];
        let call = Block::Call(block.place);
        if block.is_incomplete {
            let mark = Member { key: b"incomplete", value: b"true" };
            builder.member(CHOICE, Place::Call(block.place), mark);
        } else if builder.choice(CHOICE).text(call).settled().trim_ascii().is_empty() {
            builder.decoded_text(CHOICE, call, &block.starting_input());
        }
        builder.close(CHOICE, call);
    }

    fn close_other(&mut self, position: usize, builder: &mut Builder<'_, impl Sink>) {
        let block = &self.blocks[position];
        native::send(builder.sink, native::WHOLE_BLOCK, || block.to_start_and_deltas());
        if block.string("type") == "redacted_thinking" {
            self.add_signatures(position, builder);
            return builder.close(CHOICE, Block::Reasoning);
        }
        let part = block.to_whole(builder.limits);
        add_to_message(builder, b"content_parts", &[b"[", &*part, b"]"].concat());
        if block.string("type") == "fallback" {
            let [model] = pick(block.members.get("to").unwrap_or_default(), ["model"]);
            if string(model).is_some_and(|model| !model.is_empty()) {
                builder.response.model.clear();
                builder.header([b"", model, b""], false);
            }
        }
    }

    /// Adds a block's signatures to `reasoning_details`, with the text that a signature is for.
    fn add_signatures(&mut self, position: usize, builder: &mut Builder<'_, impl Sink>) {
        let block = &self.blocks[position];
        for signature in block.signatures() {
            let mut details = b"[".to_vec();
            signature.open_detail(&mut details);
            if signature.data.is_empty() {
                details.key("text").raw(quoted(block.text.settled()));
            }
            details.key("index").integer(self.signature_count).raw("}]");
            self.signature_count += 1;
            add_to_message(builder, b"reasoning_details", &details);
        }
    }

    /// Closes all blocks, and gives each call its arguments, which may have come after its stop.
    pub fn finish(&mut self, builder: &mut Builder<'_, impl Sink>) {
        self.close_all(builder);
        for block in self.blocks.iter_mut().filter(|it| self.keeps_body && it.kind == Kind::Call) {
            block.text.push_str(&builder.choice(CHOICE).calls.get(block.place).arguments(false));
            builder.retain(block.text.settled().len());
        }
    }
}

fn open_call(block: &ContentBlock, builder: &mut Builder<'_, impl Sink>) -> Result<usize, Error> {
    let index = builder.choice(CHOICE).calls.len();
    let number = builder.open_call(CHOICE, index as i64)?;
    let (id, name) = (&block.string("id"), &block.string("name"));
    builder.call_head(CHOICE, CallHead { number, index: None, id, kind: "function", name }, true);
    for (key, value) in block.members.iter().filter(says_more_of_call) {
        builder.member(CHOICE, Place::Call(number), Member { key, value });
    }
    Ok(number)
}

/// Every call has a `caller`, which only says something if server-side code made the call.
fn says_more_of_call(&(key, value): &(&[u8], &[u8])) -> bool {
    match key {
        b"type" | b"id" | b"name" | b"input" | b"index" | b"function" => false,
        b"caller" => Object::of(value).get("type") != Some(b"\"direct\""),
        _ => true,
    }
}
