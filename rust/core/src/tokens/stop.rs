//! Finds stop strings in text that arrives in pieces.
//!
//! The stop that ends first wins, and of those that end together the longest does. With the stops
//! `abcd` and `bc`, the text `abcd` stops at `bc`. The result is the same however the text is cut,
//! and text is held back only while it could still become a stop.
//!
//! This is an Aho-Corasick automaton of our own, because the amount of text to hold back is a
//! state's depth, which the `aho-corasick` crate does not expose. Held text is always the start of
//! some stop, so a stream's whole state is one node number.

use crate::tokens::classes::{ByteClasses, ByteSet};
use crate::{Error, Limit, Limits};

const ROOT: u32 = 0;

#[derive(Clone, Copy, Debug, Default)]
struct Node {
    /// This node's children run from here to the next node's `first_child`.
    first_child: u32,
    /// The node for the longest proper suffix of this node's text that starts some stop.
    failure_link: u32,
    /// This node spells `text[start..start + depth]`.
    start: u32,
    depth: u32,
    /// The length of the longest stop that ends here, or 0.
    match_length: u32,
}

/// A compiled set of stop strings, shared by any number of [`Cursor`]s.
#[derive(Clone, Debug, Default)]
pub struct StopSet {
    /// The bytes with which some stop starts.
    first_bytes: ByteSet,
    /// All the stops in sorted order, end to end.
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
    /// Text that was held before this piece and has turned out not to be a stop.
    pub released: &'s str,
    /// The start of this piece, up to a match or to what must now be held.
    pub passed: &'p str,
    /// The stop string that was found, if any.
    pub matched: Option<&'s str>,
    /// The part of this piece that follows the match.
    pub rest: &'p str,
}

impl StopSet {
    /// Compiles the stops. It fails if one is empty, or if they exceed a limit.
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
        set.add_failure_links();
        set
    }

    fn add_failure_links(&mut self) {
        for child in self.children(ROOT) {
            self.first_bytes = self.first_bytes.with(self.labels[child]);
        }
        for parent in 1..self.labels.len() {
            for child in self.children(parent as u32) {
                let failure_link = self.next(self.nodes[parent].failure_link, self.labels[child]);
                let inherited = self.nodes[failure_link as usize].match_length;
                let node = &mut self.nodes[child];
                node.failure_link = failure_link;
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
    fn next(&self, mut node: u32, byte: u8) -> u32 {
        loop {
            if node == ROOT && !self.first_bytes.contains(byte) {
                return ROOT;
            }
            if let Some(child) = self.children(node).find(|&child| self.labels[child] == byte) {
                return child as u32;
            }
            node = self.nodes[node as usize].failure_link;
        }
    }

    /// The text that is held back at `cursor`, because it may be the start of a stop.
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
        cursor.0 == ROOT && self.first_bytes.is_absent_from(piece)
    }

    /// Like [`passes`](Self::passes), but a token's classes usually make a search needless.
    #[inline(always)]
    pub(crate) fn passes_token(&self, cursor: Cursor, token: &str, classes: ByteClasses) -> bool {
        cursor.0 == ROOT && self.first_bytes.is_absent_from_token(token, classes)
    }

    /// Moves the cursor over `piece`, up to the match that ends first. If `armed` is false, a stop
    /// that ends in this piece counts as plain text.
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
            node = self.nodes[node as usize].failure_link;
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cuts::text_cuts;

    /// A name, the stops, the text, and then what is sent, what matches and what is left held.
    type Row<'a> = (&'a str, &'a [&'a str], &'a str, &'a str, Option<&'a str>, &'a str);

    const ROWS: &[Row<'_>] = &[
        ("no stops", &[], "abc", "abc", None, ""),
        ("no match", &["xy"], "abc", "abc", None, ""),
        ("at the start", &["ab"], "abc", "", Some("ab"), ""),
        ("in the middle", &["STOP"], "a STOP b", "a ", Some("STOP"), ""),
        ("at the end", &["bc"], "abc", "a", Some("bc"), ""),
        ("case matters", &["stop"], "STOP", "STOP", None, ""),
        ("a stop given twice", &["b", "b"], "abc", "a", Some("b"), ""),
        ("a start is held", &["STOP"], "a STO", "a ", None, "STO"),
        ("a false start is released", &["STOP"], "STOMP", "STOMP", None, ""),
        ("the longest start is held", &["abx", "by"], "cab", "c", None, "ab"),
        ("a match within a false start", &["aab"], "aaab", "a", Some("aab"), ""),
        ("another stop takes over", &["abx", "bcd"], "abcd", "a", Some("bcd"), ""),
        ("the first to end wins", &["abcd", "bc"], "abcd", "a", Some("bc"), ""),
        ("a prefix wins", &["abc", "ab"], "abc", "", Some("ab"), ""),
        ("of two that end together the longer wins", &["bc", "abc"], "xabc", "x", Some("abc"), ""),
        ("several bytes a character", &["水🍵"], "é水水🍵!", "é水", Some("水🍵"), ""),
        ("characters that share their first bytes", &["水"], "氵氶", "氵氶", None, ""),
    ];

    /// Scans the pieces up to a match, and returns what is sent, the match and the cursor.
    fn scan_all<'s>(
        set: &'s StopSet,
        pieces: &[&str],
        scan: impl for<'p> Fn(&'s StopSet, &mut Cursor, &'p str) -> Scan<'s, 'p>,
    ) -> (String, Option<&'s str>, Cursor) {
        let (mut sent, mut cursor) = (String::new(), Cursor::default());
        let matched = pieces.iter().find_map(|piece| {
            let found = scan(set, &mut cursor, piece);
            sent.extend([found.released, found.passed]);
            found.matched
        });
        (sent, matched, cursor)
    }

    fn for_each_cut(check: impl Fn(&Row<'_>, &StopSet, &[&str])) {
        for row in ROWS {
            let set = StopSet::new(row.1, &Limits::DEFAULT).unwrap();
            text_cuts(row.2).for_each(|pieces| check(row, &set, &pieces));
        }
    }

    #[test]
    fn text_is_sent_up_to_the_stop() {
        for_each_cut(|&(name, _, _, sent, matched, held), set, pieces| {
            let found = scan_all(set, pieces, |set, cursor, piece| set.scan(cursor, piece, true));
            let found = (&*found.0, found.1, set.held(found.2));
            assert_eq!(found, (sent, matched, held), "{name}: {pieces:?}");
        });
    }

    #[test]
    fn an_included_stop_is_sent_and_nothing_is_held() {
        for_each_cut(|&(name, _, _, sent, matched, held), set, pieces| {
            let found =
                scan_all(set, pieces, |set, cursor, piece| set.scan_including(cursor, piece, true));
            let expected = [sent, matched.unwrap_or(held)].concat();
            assert_eq!((found.0, found.1), (expected, matched), "{name}: {pieces:?}");
        });
    }

    #[test]
    fn stops_that_are_not_armed_lose_no_text() {
        for_each_cut(|&(name, _, text, ..), set, pieces| {
            let (sent, matched, cursor) =
                scan_all(set, pieces, |set, cursor, piece| set.scan(cursor, piece, false));
            assert_eq!((&*(sent + set.held(cursor)), matched), (text, None), "{name}: {pieces:?}");
        });
    }

    #[test]
    fn bad_stops_are_refused() {
        let limits = Limits::DEFAULT.with(Limit::Stops, 2).with(Limit::StopBytes, 4);
        let error = |stops: &[&str]| StopSet::new(stops, &limits).err();
        assert_eq!(error(&["ab", "cd"]), None);
        assert_eq!(error(&["a", "b", "c"]), Some(Error::Limit(Limit::Stops, 2)));
        assert_eq!(error(&["ab", "水"]), Some(Error::Limit(Limit::StopBytes, 4)));
        assert!(matches!(error(&["a", ""]), Some(Error::Argument(_))));
    }
}
