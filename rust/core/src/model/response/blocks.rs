//! Lists of reasoning blocks, such as `reasoning_details` and `thinking_blocks`.
//!
//! A block's text comes in pieces, and a signature or an encrypted payload ends it. Clients send
//! the blocks back on the next turn, where the provider refuses one that was split or joined.

use std::collections::BTreeMap;

use super::rules::{self, Rule};
use super::{Field, Fields};
use crate::syntax::json::{self, Str};

/// What a block costs besides its members: its map, its keys in `latest`, and a Python dict.
const BLOCK_OVERHEAD: usize = 400;

/// The reasoning blocks of one list so far.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Blocks {
    /// Objects, and any other items as they came.
    blocks: Vec<Field>,
    /// The latest block for each index, for each index and type, and for each index, type and id.
    latest: BTreeMap<Vec<u8>, usize>,
    size: usize,
}

/// The members of one list item that decide which block it belongs to.
#[derive(Default)]
struct Piece<'a> {
    index: Option<&'a [u8]>,
    kind: Option<&'a [u8]>,
    id: Option<&'a [u8]>,
    /// The name and value of its signature or payload.
    signature: Option<(&'static str, &'a [u8])>,
    has_text: bool,
    /// How many members are for text, even if that is empty.
    text_members: usize,
    /// The key and value of the last of them.
    last_text: (Str<'a>, &'a [u8]),
}

const SIGNATURE_KEYS: [&str; 2] = ["signature", "data"];

impl<'a> Piece<'a> {
    fn read(item: &'a [u8]) -> Self {
        let mut piece = Self::default();
        json::members(item, |key, value| match &*key.bytes() {
            name if matches!(rules::block(name), Rule::Concatenate) => {
                piece.has_text |= !json::is_blank(value);
                piece.text_members += 1;
                piece.last_text = (key, value);
            }
            _ if json::is_blank(value) => {}
            b"index" => piece.index = Some(value),
            b"type" => piece.kind = Some(value),
            b"id" => piece.id = Some(value),
            key => {
                if let Some(name) = SIGNATURE_KEYS.iter().find(|name| name.as_bytes() == key) {
                    piece.signature = Some((name, value));
                }
            }
        });
        piece
    }

    fn key(&self, id: Option<&[u8]>) -> Vec<u8> {
        [self.index, self.kind, id].map(Option::unwrap_or_default).join(&b'\n')
    }

    fn continues(&self, block: &Fields) -> bool {
        let agrees = |name, ours: Option<&[u8]>| {
            ours.zip(block.raw(name)).is_none_or(|(ours, theirs)| ours == theirs)
        };
        if !(agrees("index", self.index) && agrees("type", self.kind) && agrees("id", self.id)) {
            return false;
        }
        let has_signature = SIGNATURE_KEYS.iter().any(|name| block.raw(name).is_some());
        let has_same_id = self.id.is_some() && self.id == block.raw("id");
        match self.signature {
            Some((name, signature)) => {
                agrees(name, Some(signature)) || (has_same_id && !self.has_text)
            }
            None => !(has_signature && self.has_text),
        }
    }
}

/// The text of a block that is still growing, by position: of its list among a message's members, of
/// the block in that list, and of the text among the block's members.
#[derive(Clone, Copy, Debug)]
pub(crate) struct OpenText {
    list: usize,
    block: usize,
    member: usize,
}

impl OpenText {
    /// If `list`, which has just been merged as the member `key` of `message`, is one piece of an
    /// unsigned block's text: where that text is, and the piece between its quotes. A list that
    /// differs only there would add its own piece to the same text, and change nothing else.
    pub fn find<'a>(message: &Fields, key: &[u8], list: &'a [u8]) -> Option<(Self, &'a [u8])> {
        let (mut count, mut item) = (0, &[][..]);
        json::items(list, |it| (count, item) = (count + 1, it));
        let piece = Some(Piece::read(item)).filter(|it| it.has_text && it.signature.is_none())?;
        (count == 1 && piece.text_members == 1).then_some(())?;
        let (name, [b'"', text @ .., b'"']) = piece.last_text else { return None };
        let Field::Blocks(blocks) = message.get(key)? else { return None };
        let block = blocks.find(&piece)?;
        let Field::Object(members) = &blocks.blocks[block] else { return None };
        let Field::Text(_) = members.get(&name.bytes())? else { return None };
        let (list, member) = (message.position(key)?, members.position(&name.bytes())?);
        Some((Self { list, block, member }, text))
    }

    /// Adds a piece to the text.
    #[inline]
    pub fn append(self, message: &mut Fields, piece: Str<'_>, retained: &mut usize) {
        if let Field::Blocks(blocks) = message.at_mut(self.list)
            && let Field::Object(members) = &mut blocks.blocks[self.block]
            && let Field::Text(text) = members.at_mut(self.member)
        {
            let gained = text.append(piece);
            blocks.size += gained;
            *retained += gained;
        }
    }
}

impl Blocks {
    /// The blocks, in the order in which they began.
    pub fn iter(&self) -> impl Iterator<Item = &Field> {
        self.blocks.iter()
    }

    pub(crate) fn size(&self) -> usize {
        self.size
    }

    /// Merges a checked list.
    pub(crate) fn merge(&mut self, list: &[u8], retained: &mut usize) {
        let before = self.size;
        json::items(list, |item| self.merge_item(item));
        *retained = *retained + self.size - before;
    }

    fn merge_item(&mut self, item: &[u8]) {
        if json::is_blank(item) {
            return;
        }
        if item[0] != b'{' {
            self.size += BLOCK_OVERHEAD + item.len() + json::object_bytes(item);
            return self.blocks.push(Field::Raw(item.to_vec()));
        }
        let piece = Piece::read(item);
        let position = self.find(&piece).unwrap_or_else(|| self.open(&piece));
        let Field::Object(block) = &mut self.blocks[position] else { return };
        let had_id = block.raw("id").is_some();
        json::members(item, |key, value| {
            let (key, size) = (key.bytes(), &mut self.size);
            match (rules::block(&key), block.get(&key)) {
                // A signed block whose thinking is hidden must go back with its empty text.
                (Rule::Concatenate, None) if value == b"\"\"" => {
                    block.slot(&key, size).merge(value, Rule::Concatenate, size);
                }
                // LiteLLM repeats the whole text beside the signature.
                (Rule::Concatenate, Some(Field::Text(text)))
                    if piece.signature.is_some()
                        && json::as_text(value).is_some_and(|new| new == text.settled()) => {}
                (rule, _) => block.merge(&key, value, rule, size),
            }
        });
        if !had_id && piece.id.is_some() {
            self.remember(piece.key(piece.id), position);
        }
    }

    /// The block that a piece continues. Without an index or an id, that can only be the last.
    fn find(&self, piece: &Piece<'_>) -> Option<usize> {
        let last = self.blocks.len().checked_sub(1)?;
        // With only one block there is nothing to look up, and making the key would allocate.
        let latest = |id| if last == 0 { None } else { self.latest.get(&piece.key(id)).copied() };
        let by_id = piece.id.and_then(|id| latest(Some(id)));
        let continues = |&position: &usize| matches!(&self.blocks[position], Field::Object(block) if piece.continues(block));
        // OpenRouter gives every block index 0, so a block's text ends where another type begins.
        let by_index = |index: &[u8]| match self.latest.get(index).copied() {
            of_any_type if piece.has_text => of_any_type,
            // An empty piece goes where one with text would, as on the fast path.
            Some(position) if piece.signature.is_none() && continues(&position) => Some(position),
            _ => latest(None),
        };
        Some(by_id.or_else(|| piece.index.and_then(by_index)).unwrap_or(last)).filter(continues)
    }

    fn open(&mut self, piece: &Piece<'_>) -> usize {
        let position = self.blocks.len();
        self.blocks.push(Field::Object(Fields::default()));
        self.size += BLOCK_OVERHEAD;
        self.remember(piece.key(None), position);
        if let Some(index) = piece.index {
            self.remember(index.to_vec(), position);
        }
        position
    }

    fn remember(&mut self, key: Vec<u8>, position: usize) {
        self.size += key.len();
        self.latest.insert(key, position);
    }
}
