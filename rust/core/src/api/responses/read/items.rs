//! The items of a stream, and which of them an event is about.
//!
//! `output_index` decides, because some servers change an item's id with every event. The id counts
//! only where the index is missing, or where a server has given one index to several items.

use crate::syntax::json::{pick, text};
use std::collections::{BTreeMap, VecDeque};

use crate::api::responses::item::{Kind, PartKind};
use crate::model::event::Block;

/// What has come of one kind of an item's text.
#[derive(Clone, Debug, Default)]
pub struct Received {
    /// All its parts, joined.
    pub text: String,
    /// The index on the wire of the latest part, once one has begun.
    pub part_index: Option<i64>,
    /// Where the latest part starts in `text`.
    pub part_start: usize,
    /// Where the text starts that no `done` event has repeated yet.
    pub unconfirmed_start: usize,
}

#[derive(Clone, Debug)]
pub struct Item {
    pub kind: Kind,
    pub index: Option<i64>,
    pub id: String,
    pub call_id: String,
    /// Its number among the choice's calls, if it is a call for the client.
    pub call: Option<usize>,
    /// The item as it was added. With `keeps_body`, the item as it was done replaces that.
    pub json: Vec<u8>,
    /// An event has added it, and not merely referred to it.
    pub is_added: bool,
    pub is_done: bool,
    /// It is a call that was done without arguments, which the last event may yet bring.
    pub awaits_arguments: bool,
    /// It is a message that says whether it is commentary or the answer.
    pub has_phase: bool,
    pub has_signature: bool,
    /// Where its latest part of text starts in the choice's content, in characters.
    pub part_offset: usize,
    /// The same for its first part.
    pub offset: Option<usize>,
    pub annotation_count: usize,
    pub has_logprobs: bool,
    received: [Received; 2],
}

impl Item {
    pub fn new(kind: Kind, index: Option<i64>, id: &str) -> Self {
        Self {
            kind,
            index,
            id: id.into(),
            call_id: String::new(),
            call: None,
            json: Vec::new(),
            is_added: false,
            is_done: false,
            awaits_arguments: false,
            has_phase: false,
            has_signature: false,
            part_offset: 0,
            offset: None,
            annotation_count: 0,
            has_logprobs: false,
            received: Default::default(),
        }
    }

    pub fn received(&mut self, kind: PartKind) -> &mut Received {
        &mut self.received[usize::from(matches!(kind, PartKind::Refusal | PartKind::Reasoning))]
    }

    /// The block that gets its text of this kind. A call that the server runs has none.
    pub fn block(&self, kind: PartKind) -> Option<Block> {
        match kind {
            PartKind::Text => Some(Block::Content),
            PartKind::Refusal => Some(Block::Refusal),
            PartKind::Summary | PartKind::Reasoning => Some(Block::Reasoning),
            PartKind::Arguments | PartKind::Input => self.call.map(Block::Call),
        }
    }

    /// Whether chat has no place for it.
    pub fn is_kept_whole(&self) -> bool {
        self.kind == Kind::Other || (self.kind.is_call() && self.call.is_none())
    }
}

#[derive(Clone, Debug, Default)]
pub struct Items {
    /// In the order in which they began, which gives them their numbers.
    pub list: Vec<Item>,
    by_index: BTreeMap<(Kind, i64), usize>,
    by_id: BTreeMap<(Kind, String), usize>,
    latest: BTreeMap<Kind, usize>,
    /// Two items of one kind have had the same index.
    pub shares_indexes: bool,
}

impl Items {
    pub fn push(&mut self, item: Item) -> usize {
        let number = self.list.len();
        if let Some(index) = item.index {
            self.shares_indexes |= self.by_index.insert((item.kind, index), number).is_some();
        }
        if !item.id.is_empty() {
            self.by_id.insert((item.kind, item.id.clone()), number);
        }
        self.latest.insert(item.kind, number);
        self.list.push(item);
        number
    }

    fn with_id(&self, kind: Kind, id: &str) -> Option<usize> {
        self.by_id.get(&(kind, id.to_owned())).copied()
    }

    /// The item of this kind that an event with this index and id is about.
    pub fn find(&self, kind: Kind, index: Option<i64>, id: &str) -> Option<usize> {
        let Some(index) = index else {
            let latest = self.latest.get(&kind).copied().filter(|&it| !self.list[it].is_done);
            return self.with_id(kind, id).or(latest);
        };
        let named = self.shares_indexes.then(|| self.with_id(kind, id)).flatten();
        let named = named.filter(|&it| self.list[it].index == Some(index));
        named.or_else(|| self.by_index.get(&(kind, index)).copied())
    }

    /// The item that each one in the last event's `output` repeats. That list may leave items out
    /// and give them new ids, so those that no id identifies are paired in order, kind by kind.
    pub fn pair_with(&self, output: &[&[u8]]) -> Vec<(Kind, Option<usize>)> {
        let mut is_paired = vec![false; self.list.len()];
        let calls = self.list.iter().enumerate().filter(|(_, item)| !item.call_id.is_empty());
        let by_call_id: BTreeMap<_, _> =
            calls.map(|(number, item)| ((item.kind, &*item.call_id), number)).collect();
        let mut pairs = Vec::with_capacity(output.len());
        for (position, item) in (0..).zip(output) {
            let [kind, id, call_id] = pick(item, ["type", "id", "call_id"]);
            let (kind, id, call_id) = (Kind::of_type(kind), text(id), text(call_id));
            let in_place = self.by_index.get(&(kind, position)).copied();
            let candidates = [
                in_place.filter(|&it| !id.is_empty() && self.list[it].id == id),
                by_call_id.get(&(kind, &*call_id)).copied(),
                self.with_id(kind, &id),
            ];
            let found = candidates.into_iter().flatten().find(|&it| !is_paired[it]);
            found.inspect(|&number| is_paired[number] = true);
            pairs.push((kind, found));
        }
        let mut unpaired = BTreeMap::<Kind, VecDeque<usize>>::new();
        for (number, item) in self.list.iter().enumerate().filter(|(it, _)| !is_paired[*it]) {
            unpaired.entry(item.kind).or_default().push_back(number);
        }
        for (kind, found) in pairs.iter_mut().filter(|(_, found)| found.is_none()) {
            *found = unpaired.get_mut(kind).and_then(VecDeque::pop_front);
        }
        pairs
    }
}
