//! Turns Vertex's `partialArgs`, which are values with their paths, into the text of a JSON object.
//!
//! A model gives the values in the order of that text, so each is written as soon as it comes. Text
//! that has been sent cannot be taken back. So if a path ever returns to an earlier place, writing
//! pauses, and the members that change from then on are written whole at the end. One of them may
//! then appear twice, and JSON parsers keep the later.

use std::collections::BTreeSet;

use indexmap::IndexMap;

use super::chunk::Value;
use super::json_path::Step;
use crate::syntax::json::write::{Json, compact_text};
use crate::{Error, Limit, Limits};

/// What a value costs besides its text: its node, and its key's slot in a map.
const NODE_BYTES: usize = size_of::<Node>() + 48;

#[derive(Clone, Debug, Default)]
enum Node {
    /// A place that has been named or skipped, and has no value yet.
    #[default]
    Missing,
    Whole(String),
    String(String),
    Array(Vec<Node>),
    Object(IndexMap<String, Node>),
}

/// The arguments of one call so far.
#[derive(Clone, Debug, Default)]
pub struct PartialArgs {
    members: IndexMap<String, Node>,
    text: OpenText,
    /// The positions of the members that have changed since writing paused.
    unwritten: BTreeSet<usize>,
}

/// How far the text has been written.
#[derive(Clone, Debug, Default)]
struct OpenText {
    /// What closes each object, array and string that is open, outermost first.
    closers: Vec<u8>,
    is_paused: bool,
}

impl OpenText {
    fn open(&mut self, [opener, closer]: [u8; 2], out: &mut Vec<u8>) {
        if !self.is_paused {
            out.push(opener);
            self.closers.push(closer);
        }
    }

    fn close_to(&mut self, depth: usize, out: &mut Vec<u8>) {
        out.extend(self.closers.drain(depth..).rev());
    }

    /// Finds or adds a member of the object at `depth`, and returns its position.
    fn enter_member(
        &mut self,
        members: &mut IndexMap<String, Node>,
        key: &str,
        depth: usize,
        out: &mut Vec<u8>,
    ) -> usize {
        if let Some(position) = members.get_index_of(key) {
            self.is_paused |= position + 1 < members.len();
            return position;
        }
        if !self.is_paused {
            self.close_to(depth, out);
            out.raw(if members.is_empty() { "" } else { "," }).string(key).raw(":");
        }
        members.insert_full(key.to_owned(), Node::Missing).0
    }

    /// Makes the array at `depth` long enough to have `index`.
    fn enter_item(&mut self, items: &mut Vec<Node>, index: usize, depth: usize, out: &mut Vec<u8>) {
        self.is_paused |= index + 1 < items.len();
        if index >= items.len() && !self.is_paused {
            self.close_to(depth, out);
            out.raw(if items.is_empty() { "" } else { "," })
                .raw("null,".repeat(index - items.len()));
        }
        items.resize_with(items.len().max(index + 1), Node::default);
    }

    /// Puts `new` in the place of `node`, which pauses the text unless that place was empty.
    fn replace(&mut self, node: &mut Node, new: Node, out: &mut Vec<u8>) {
        self.is_paused |= !matches!(node, Node::Missing);
        match &new {
            Node::Object(_) => self.open(*b"{}", out),
            Node::Array(_) => self.open(*b"[]", out),
            Node::String(_) => self.open(*b"\"\"", out),
            Node::Whole(_) | Node::Missing if self.is_paused => {}
            Node::Whole(_) | Node::Missing => new.write(out),
        }
        *node = new;
    }
}

impl PartialArgs {
    /// Sets or extends the value at `path`, appends the text that is now certain to `out`, and adds
    /// the bytes that this retains to `retained`.
    pub fn set(
        &mut self,
        path: &[Step],
        value: Value<'_>,
        (retained, limits): (&mut usize, &Limits),
        out: &mut Vec<u8>,
    ) -> Result<(), Error> {
        let [Step::Key(key), steps @ ..] = path else { return Ok(()) };
        let text = &mut self.text;
        if self.members.is_empty() {
            text.open(*b"{}", out);
        }
        let count = self.members.len();
        let position = text.enter_member(&mut self.members, key, 1, out);
        *retained += (self.members.len() - count) * (NODE_BYTES + key.len());
        let mut node = &mut self.members[position];
        for (depth, step) in (2..).zip(steps) {
            match (step, &*node) {
                (Step::Key(_), Node::Object(_)) | (Step::Index(_), Node::Array(_)) => {}
                (Step::Key(_), _) => text.replace(node, Node::Object(IndexMap::new()), out),
                (Step::Index(_), _) => text.replace(node, Node::Array(Vec::new()), out),
            }
            node = match (step, node) {
                (Step::Key(key), Node::Object(members)) => {
                    let count = members.len();
                    let position = text.enter_member(members, key, depth, out);
                    *retained += (members.len() - count) * (NODE_BYTES + key.len());
                    &mut members[position]
                }
                (&Step::Index(index), Node::Array(items)) => {
                    *retained += (index + 1).saturating_sub(items.len()) * NODE_BYTES;
                    if index > items.len() {
                        limits.check(Limit::ResponseBytes, *retained)?;
                    }
                    text.enter_item(items, index, depth, out);
                    &mut items[index]
                }
                _ => unreachable!("the node has just been given the step's type"),
            };
        }
        *retained += node.take(value, text, out);
        if text.is_paused {
            self.unwritten.insert(position);
        }
        Ok(())
    }

    /// Appends the rest of the text to `out`.
    pub fn close(mut self, out: &mut Vec<u8>) {
        if self.members.is_empty() {
            self.text.open(*b"{}", out);
        }
        self.text.close_to(1, out);
        for &position in &self.unwritten {
            if let Some((key, node)) = self.members.get_index(position) {
                node.write(out.raw(",").string(key).raw(":"));
            }
        }
        self.text.close_to(0, out);
    }
}

impl Node {
    /// Takes a value or the next piece of a string, and returns its length.
    fn take(&mut self, value: Value<'_>, text: &mut OpenText, out: &mut Vec<u8>) -> usize {
        match value {
            Value::Whole(json) => {
                text.replace(self, Self::Whole(compact_text(json)), out);
                json.len()
            }
            Value::Piece(piece) => {
                if !matches!(self, Self::String(_)) {
                    text.replace(self, Self::String(String::new()), out);
                }
                let piece = piece.decode();
                if let Self::String(string) = self {
                    string.push_str(&piece);
                }
                if !text.is_paused {
                    out.barely_escaped(&*piece);
                }
                piece.len()
            }
        }
    }

    fn write(&self, out: &mut Vec<u8>) {
        match self {
            Self::Missing => out.raw("null"),
            Self::Whole(json) => out.raw(json),
            Self::String(string) => out.raw("\"").barely_escaped(string).raw("\""),
            Self::Array(items) => {
                out.raw("[");
                items.iter().for_each(|item| item.write(out.comma()));
                out.raw("]")
            }
            Self::Object(members) => {
                out.raw("{");
                members.iter().for_each(|(key, node)| node.write(out.key(key)));
                out.raw("}")
            }
        };
    }
}
