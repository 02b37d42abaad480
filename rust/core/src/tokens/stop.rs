//! Finding stop strings in text that arrives in pieces.
//!
//! An Aho-Corasick automaton of our own, because the amount of text to hold back is a state's
//! depth, which the `aho-corasick` crate does not expose. Held text is always the start of some
//! stop, so a stream's whole state is one node number.

use crate::tokens::classes::ByteClasses;
use crate::{Error, Limit, Limits};

const ROOT: u32 = 0;

#[derive(Clone, Copy, Debug, Default)]
struct Node {
    /// Children are `first_child..` the next node's `first_child`.
    first_child: u32,
    fallback: u32,
    /// This node spells `text[start..start + depth]`.
    start: u32,
    depth: u32,
    /// The length of the longest stop that ends here, or 0.
    match_length: u32,
}

/// A compiled set of stop strings, shared by any number of [`Cursor`]s.
#[derive(Clone, Debug, Default)]
pub struct StopSet {
    first_bytes: [u64; 4],
    first_classes: ByteClasses,
    text: Box<str>,
    nodes: Box<[Node]>,
    /// The byte that leads to each node.
    labels: Box<[u8]>,
}

/// One stream's place in a [`StopSet`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cursor(u32);

/// The outcome of one piece of text. `released` and then `passed` are safe to send.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Scan<'s, 'p> {
    /// Text that was held before this piece.
    pub released: &'s str,
    pub passed: &'p str,
    pub matched: Option<&'s str>,
    /// What follows the match.
    pub rest: &'p str,
}

impl StopSet {
    pub fn new<S: AsRef<str>>(stops: &[S], limits: &Limits) -> Result<Self, Error> {
        let mut stops: Vec<&str> = stops.iter().map(AsRef::as_ref).collect();
        if stops.iter().any(|stop| stop.is_empty()) {
            return Err(Error::Argument("a stop string must not be empty".into()));
        }
        limits.check(Limit::Stops, stops.len())?;
        limits.check(Limit::StopBytes, stops.iter().map(|stop| stop.len()).sum())?;
        stops.sort_unstable();
        Ok(if stops.is_empty() { Self::default() } else { Self::from_sorted(&stops) })
    }

    /// Builds the trie breadth first. Each node stands for a run of stops with a common start.
    fn from_sorted(stops: &[&str]) -> Self {
        let text = stops.concat();
        let mut nodes = Vec::with_capacity(text.len() + 2);
        let mut labels = Vec::with_capacity(text.len() + 1);
        let mut runs = Vec::with_capacity(text.len() + 1);
        nodes.push(Node::default());
        labels.push(0);
        runs.push(stops);
        for parent in 0.. {
            let Some(&run) = runs.get(parent) else { break };
            nodes[parent].first_child = nodes.len() as u32;
            let Node { mut start, depth, .. } = nodes[parent];
            let next_byte = |stop: &str| stop.as_bytes().get(depth as usize).copied();
            for group in run.chunk_by(|a, b| next_byte(a) == next_byte(b)) {
                if let Some(byte) = next_byte(group[0]) {
                    let depth = depth + 1;
                    let match_length = if group[0].len() == depth as usize { depth } else { 0 };
                    nodes.push(Node { start, depth, match_length, ..Node::default() });
                    labels.push(byte);
                    runs.push(group);
                }
                start += group.iter().map(|stop| stop.len() as u32).sum::<u32>();
            }
        }
        nodes.push(Node { first_child: nodes.len() as u32, ..Node::default() });
        let mut set = Self {
            text: text.into(),
            nodes: nodes.into(),
            labels: labels.into(),
            ..Self::default()
        };
        set.link();
        set
    }

    fn link(&mut self) {
        for child in self.children(ROOT) {
            let byte = self.labels[child];
            self.first_bytes[usize::from(byte >> 6)] |= 1 << (byte & 63);
            self.first_classes = self.first_classes.with(byte);
        }
        for parent in 1..self.labels.len() {
            for child in self.children(parent as u32) {
                let fallback = self.next(self.nodes[parent].fallback, self.labels[child]);
                let inherited = self.nodes[fallback as usize].match_length;
                let node = &mut self.nodes[child];
                node.fallback = fallback;
                node.match_length = node.match_length.max(inherited);
            }
        }
    }

    #[inline]
    fn children(&self, node: u32) -> std::ops::Range<usize> {
        let first_child = |node: u32| self.nodes[node as usize].first_child as usize;
        first_child(node)..first_child(node + 1)
    }

    #[inline]
    fn can_start(&self, byte: u8) -> bool {
        self.first_bytes[usize::from(byte >> 6)] >> (byte & 63) & 1 != 0
    }

    #[inline]
    fn next(&self, mut node: u32, byte: u8) -> u32 {
        loop {
            if node == ROOT && !self.can_start(byte) {
                return ROOT;
            }
            if let Some(child) = self.children(node).find(|&child| self.labels[child] == byte) {
                return child as u32;
            }
            node = self.nodes[node as usize].fallback;
        }
    }

    /// The text held at `cursor`.
    #[inline]
    pub fn held(&self, cursor: Cursor) -> &str {
        if cursor.0 == ROOT {
            return "";
        }
        let Node { start, depth, .. } = self.nodes[cursor.0 as usize];
        &self.text[start as usize..(start + depth) as usize]
    }

    /// Whether `piece` goes straight through: nothing is held and no stop can start in it.
    #[inline]
    pub fn passes(&self, cursor: Cursor, piece: &str) -> bool {
        cursor.0 == ROOT && !piece.bytes().any(|byte| self.can_start(byte))
    }

    /// [`passes`](Self::passes) for a token, whose classes mostly settle it.
    #[inline(always)]
    pub(crate) fn passes_token(&self, cursor: Cursor, token: &str, classes: ByteClasses) -> bool {
        (cursor.0 == ROOT && !self.first_classes.meets(classes)) || self.passes(cursor, token)
    }

    /// Moves over `piece`, up to the match that ends first. Unless `armed`, stops are plain text.
    pub fn scan<'s, 'p>(
        &'s self,
        cursor: &mut Cursor,
        piece: &'p str,
        armed: bool,
    ) -> Scan<'s, 'p> {
        let held = self.held(*cursor);
        // Splits the held text and `piece[..end]` so that the last `kept` bytes are left out.
        let all_but = |kept: usize, end: usize| Scan {
            released: &held[..held.len().min(held.len() + end - kept)],
            passed: &piece[..end.saturating_sub(kept)],
            ..Scan::default()
        };
        let mut node = cursor.0;
        for (offset, byte) in piece.bytes().enumerate() {
            node = self.next(node, byte);
            if node == ROOT || !armed {
                continue;
            }
            let length = self.nodes[node as usize].match_length as usize;
            if length != 0 {
                let spelled = self.held(Cursor(node));
                *cursor = Cursor(ROOT);
                return Scan {
                    matched: Some(&spelled[spelled.len() - length..]),
                    rest: &piece[offset + 1..],
                    ..all_but(length, offset + 1)
                };
            }
        }
        while node != ROOT && self.children(node).is_empty() {
            node = self.nodes[node as usize].fallback;
        }
        *cursor = Cursor(node);
        all_but(self.held(*cursor).len(), piece.len())
    }

    /// Like [`scan`](Self::scan) for a stop that stays in the text, so that nothing is held.
    pub fn scan_including<'s, 'p>(
        &'s self,
        cursor: &mut Cursor,
        piece: &'p str,
        armed: bool,
    ) -> Scan<'s, 'p> {
        let scan = self.scan(cursor, piece, armed);
        Scan { released: "", passed: &piece[..piece.len() - scan.rest.len()], ..scan }
    }
}
