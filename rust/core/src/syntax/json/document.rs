//! A JSON text with an index of its values, for input that is read in any order.
//!
//! One pass checks the text and finds every value. Nothing is decoded or copied after that, and
//! each value knows its own path, so an error or a loss can be named as the client wrote it.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::LazyLock;

use bytes::Bytes;
use memchr::memmem::Finder;

use super::write::Json;
use super::{Fault, Kind, Reader, Result, Str};
use crate::{Error, Limits};

/// Where one value stands. Nodes are in the order of the text, so a value's members follow it.
#[derive(Clone, Copy, Debug)]
struct Node {
    start: u32,
    end: u32,
    /// Where a member's key starts, or an item's position in its array.
    key: u32,
    key_length: u32,
    parent: u32,
    /// The first node that is not inside this one.
    next: u32,
    kind: Kind,
    /// A string is ASCII with no escapes.
    is_plain: bool,
    is_key_plain: bool,
}

/// A checked JSON text.
#[derive(Debug)]
pub struct Document {
    text: Bytes,
    nodes: Vec<Node>,
    /// The nodes of the numbers that JSON cannot spell, in order.
    non_finite: Vec<u32>,
}

impl Document {
    /// Checks and indexes `text`. Invalid UTF-8 and lone surrogates become U+FFFD, so that any part
    /// of the text can be copied to a strict reader.
    pub fn parse(mut text: Bytes, limits: &Limits) -> std::result::Result<Self, Error> {
        if simdutf8::basic::from_utf8(&text).is_err() {
            text = String::from_utf8_lossy(&text).into_owned().into();
        }
        if u32::try_from(text.len()).is_err() {
            return Err(Error::Malformed("the JSON is larger than 4 GiB".into()));
        }
        if let lone @ [_, ..] = &lone_surrogates(&text)[..] {
            // The escape of U+FFFD is as long as that of a surrogate, so nothing has to move.
            let mut mended = Vec::from(text);
            lone.iter().for_each(|at| mended[at + 2..at + 6].copy_from_slice(b"fffd"));
            text = mended.into();
        }
        let nodes = Vec::with_capacity(text.len() / 32 + 16);
        let mut document = Self { text: Bytes::new(), nodes, non_finite: Vec::new() };
        let mut reader = Reader::new(&text, limits);
        let indexed = document.index(&mut reader, 0, (0, 0, true)).and_then(|()| reader.end());
        indexed.map_err(|fault| reader.explain(fault, "invalid JSON", limits))?;
        document.text = text;
        Ok(document)
    }

    #[inline(always)]
    fn index(&mut self, reader: &mut Reader<'_>, parent: u32, key: (u32, u32, bool)) -> Result<()> {
        let (kind, start) = (reader.kind()?, reader.position() as u32);
        let ((key, key_length, is_key_plain), own) = (key, self.nodes.len() as u32);
        let (end, next, is_plain) = (start, own + 1, false);
        let mut node =
            Node { start, end, key, key_length, parent, next, kind, is_plain, is_key_plain };
        match kind {
            Kind::String => node.is_plain = reader.string()?.as_ascii().is_some(),
            Kind::Null | Kind::Bool => _ = reader.skip()?,
            Kind::Number if is_finite(reader.skip()?) => {}
            Kind::Number => self.non_finite.push(own),
            Kind::Array | Kind::Object => return self.index_container(reader, node),
        }
        self.nodes.push(Node { end: reader.position() as u32, ..node });
        Ok(())
    }

    #[inline(never)]
    fn index_container(&mut self, reader: &mut Reader<'_>, node: Node) -> Result<()> {
        let (own, base) = (self.nodes.len(), reader.rest().as_ptr().addr() - reader.position());
        self.nodes.push(node);
        if node.kind == Kind::Object {
            reader.object(|reader, key| {
                let start = (key.raw().as_ptr().addr() - base) as u32;
                let key = (start, key.raw().len() as u32, key.as_ascii().is_some());
                self.index(reader, own as u32, key)
            })?;
        } else {
            let mut positions = 0..;
            reader.array(|reader| {
                let position = positions.next().ok_or(Fault::Expected(&"a shorter array"))?;
                self.index(reader, own as u32, (position, 0, true))
            })?;
        }
        self.nodes[own] =
            Node { end: reader.position() as u32, next: self.nodes.len() as u32, ..node };
        Ok(())
    }

    /// The outermost value.
    pub fn root(&self) -> Value<'_> {
        Value { document: self, index: 0 }
    }
}

fn is_finite(number: &[u8]) -> bool {
    let is_small = number.len() < 300 && number.iter().all(|it| matches!(it, b'-'..=b'9'));
    is_small || Reader::trusted(number).float().is_ok_and(f64::is_finite)
}

/// Whether `text` is JSON that any reader takes: no NaN, no infinity and no lone surrogate.
pub fn is_strict(text: &str) -> bool {
    fn walk(reader: &mut Reader<'_>) -> Result<()> {
        match reader.kind()? {
            Kind::Object => reader.object(|reader, _| walk(reader)),
            Kind::Array => reader.array(walk),
            Kind::Number if is_finite(reader.skip()?) => Ok(()),
            Kind::Number => Err(Fault::Expected(&"a finite number")),
            Kind::String | Kind::Bool | Kind::Null => reader.skip().map(drop),
        }
    }
    let mut reader = Reader::new(text.as_bytes(), &Limits::DEFAULT);
    walk(&mut reader).and_then(|()| reader.end()).is_ok()
        && (memchr::memchr(b'\\', text.as_bytes()).is_none()
            || lone_surrogates(text.as_bytes()).is_empty())
}

/// Where each escape starts that is half of a pair and lacks the other half.
fn lone_surrogates(text: &[u8]) -> Vec<usize> {
    static ESCAPE: LazyLock<Finder<'_>> = LazyLock::new(|| Finder::new(b"\\u"));
    let half = |at: usize| match text.get(at..at + 6)? {
        [b'\\', b'u', b'd' | b'D', digit, a, b]
            if a.is_ascii_hexdigit() && b.is_ascii_hexdigit() =>
        {
            char::from(*digit).to_digit(16).filter(|&it| it >= 8).map(|it| it < 0xC)
        }
        _ => None,
    };
    let is_escape =
        |at: usize| text[..at].iter().rev().take_while(|&&it| it == b'\\').count() % 2 == 0;
    let (mut lone, mut paired) = (Vec::new(), None);
    for at in ESCAPE.find_iter(text) {
        match half(at) {
            Some(_) if paired == Some(at) || !is_escape(at) => {}
            Some(true) if half(at + 6) == Some(false) => paired = Some(at + 6),
            Some(_) => lone.push(at),
            None => {}
        }
    }
    lone
}

/// One value of a [`Document`]. Values are ordered as they stand in the text.
#[derive(Clone, Copy)]
pub struct Value<'a> {
    document: &'a Document,
    index: u32,
}

impl<'a> Value<'a> {
    #[inline]
    fn node(self) -> &'a Node {
        &self.document.nodes[self.index as usize]
    }

    /// The value's type.
    #[inline]
    pub fn kind(self) -> Kind {
        self.node().kind
    }

    /// The value's text, as it came.
    #[inline]
    pub fn json(self) -> &'a [u8] {
        &self.document.text[self.node().start as usize..self.node().end as usize]
    }

    /// The string, if this is one.
    #[inline]
    pub fn string(self) -> Option<Str<'a>> {
        match self.json() {
            [b'"', inside @ .., _] => Some(Str::new(inside, self.node().is_plain)),
            _ => None,
        }
    }

    /// Whether this is the string `word`.
    #[inline(always)]
    pub fn is(self, word: &str) -> bool {
        self.string().is_some_and(|it| it.is(word))
    }

    /// The number, if this is one.
    pub fn number(self) -> Option<f64> {
        (self.kind() == Kind::Number).then(|| Reader::trusted(self.json()).float().ok())?
    }

    /// Whether this says nothing: `null`, `false`, `""`, `[]` or `{}`.
    pub fn is_unset(self) -> bool {
        self.json() == b"false" || super::is_blank(self.json())
    }

    /// The key under which this stands in its object.
    #[inline]
    pub fn key(self) -> Str<'a> {
        let Node { key, key_length, is_key_plain, .. } = *self.node();
        let text = self.document.text.get(key as usize..(key + key_length) as usize);
        Str::new(text.unwrap_or_default(), is_key_plain)
    }

    /// The items of an array, or the members of an object. Any other value has none.
    #[inline]
    pub fn children(self) -> impl Iterator<Item = Self> + Clone + use<'a> {
        let (mut index, end) = (self.index + 1, self.node().next);
        std::iter::from_fn(move || {
            let child = (index < end).then_some(Self { index, ..self })?;
            index = child.node().next;
            Some(child)
        })
    }

    /// An object's member, unless it is `null`. If there are several, the last one wins.
    #[inline(always)]
    pub fn get(self, key: &str) -> Option<Self> {
        let mut found = None;
        for member in self.children() {
            if member.has_key(key) {
                found = Some(member);
            }
        }
        found.filter(|it| it.kind() != Kind::Null)
    }

    /// Whether this is the member `key` of its object. Most keys differ already in their length.
    #[inline(always)]
    pub fn has_key(self, key: &str) -> bool {
        let node = self.node();
        (node.key_length as usize == key.len() || !node.is_key_plain) && self.key().is(key)
    }

    /// The array or object that holds this value.
    pub fn parent(self) -> Option<Self> {
        (self.index > 0).then(|| Self { index: self.node().parent, ..self })
    }

    /// How many arrays and objects this value is within.
    pub fn depth(self) -> usize {
        std::iter::successors(self.parent(), |it| it.parent()).count()
    }

    /// Whether `other` is this value or lies within it.
    pub fn contains(self, other: Self) -> bool {
        (self.index..self.node().next).contains(&other.index)
    }

    /// The first NaN or infinity within this value.
    pub fn non_finite(self) -> Option<Self> {
        let found = &self.document.non_finite;
        let index = *found.get(found.partition_point(|&it| it < self.index))?;
        Some(Self { index, ..self }).filter(|&it| self.contains(it))
    }

    /// The way to this value, such as `messages[2].content`. A very long key is shortened.
    pub fn path(self) -> String {
        let Some(parent) = self.parent() else { return String::with_capacity(48) };
        let mut path = parent.path();
        if parent.kind() == Kind::Array {
            path.extend(["[", itoa::Buffer::new().format(self.node().key), "]"]);
            return path;
        }
        if parent.index > 0 {
            path.push('.');
        }
        match self.key().raw() {
            raw if raw.len() > 128 => path.extend([&String::from_utf8_lossy(&raw[..64]), "..."]),
            _ => path += &self.key().decode(),
        }
        path
    }

    /// Appends this value with no white space, and with only the escapes that JSON needs.
    pub fn write_compact(self, out: &mut Vec<u8>) {
        fn string(text: Str<'_>, out: &mut Vec<u8>) {
            let raw = text.raw();
            let is_optional = |at: usize| matches!(raw.get(at + 1), Some(b'u' | b'/'));
            match text.as_ascii().is_none() && memchr::memchr_iter(b'\\', raw).any(is_optional) {
                true => out.raw("\"").barely_escaped(text.bytes()).raw("\""),
                false => out.raw("\"").raw(raw).raw("\""),
            };
        }
        match (self.json(), self.string()) {
            (_, Some(text)) => string(text, out),
            (&[open @ (b'[' | b'{'), .., close], _) => {
                out.push(open);
                for child in self.children() {
                    out.comma();
                    if open == b'{' {
                        string(child.key(), out);
                        out.push(b':');
                    }
                    child.write_compact(out);
                }
                out.push(close);
            }
            (scalar, _) => _ = out.raw(scalar),
        }
    }

    /// Appends this value with `edits` made. All else keeps its spelling.
    pub fn write_edited(self, edits: &Edits<'a>, out: &mut Vec<u8>) {
        let edit = edits.range(self..).next().filter(|(it, _)| self.contains(**it));
        match (edit, self.json()) {
            (Some((&edited, new)), _) if edited == self => _ = out.raw(new),
            (Some(_), &[open, .., close]) => {
                out.push(open);
                for child in
                    self.children().filter(|it| edits.get(it).is_none_or(|it| !it.is_empty()))
                {
                    out.comma();
                    if open == b'{' {
                        out.raw("\"").raw(child.key().raw()).raw("\":");
                    }
                    child.write_edited(edits, out);
                }
                out.push(close);
            }
            (_, json) => _ = out.raw(json),
        }
    }
}

/// The JSON that replaces each of some values. An empty one removes the value.
pub type Edits<'a> = BTreeMap<Value<'a>, Vec<u8>>;

impl PartialEq for Value<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.index == other.index
    }
}

impl Eq for Value<'_> {}

impl PartialOrd for Value<'_> {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Value<'_> {
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        self.index.cmp(&other.index)
    }
}

impl fmt::Debug for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Value({})", self.path())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(text: &str) -> Document {
        Document::parse(text.to_owned().into(), &Limits::DEFAULT).unwrap()
    }

    #[test]
    fn only_lone_surrogates_are_replaced() {
        for (given, expected) in [
            (r#""\ud83c\udf75 \uD83C\uDF75""#, r#""\ud83c\udf75 \uD83C\uDF75""#),
            (r#""\ud83c \udf75 \ud83c\ud83c\udf75""#, r#""\ufffd \ufffd \ufffd\ud83c\udf75""#),
            (r#""\\ud83c \\\ud83c \\ud83c\udf75""#, r#""\\ud83c \\\ufffd \\ud83c\ufffd""#),
            (r#""\ud7ff""#, r#""\ud7ff""#),
        ] {
            assert_eq!(parsed(given).root().json(), expected.as_bytes());
        }
    }

    #[test]
    fn edits_leave_the_rest_as_it_came() {
        let document = parsed(r#"{"a": [1, {"b": 1.50}, 3], "c\n": [ 4 ], "d": 1e999}"#);
        let root = document.root();
        let items: Vec<_> = root.get("a").unwrap().children().collect();
        assert_eq!(items[1].get("b").unwrap().path(), "a[1].b");
        assert_eq!((items[1].non_finite(), root.non_finite()), (None, root.get("d")));
        let mut out = Vec::new();
        root.write_edited(&[(items[0], vec![]), (items[2], b"[]".to_vec())].into(), &mut out);
        assert_eq!(out, br#"{"a":[{"b": 1.50},[]],"c\n":[ 4 ],"d":1e999}"#);
    }
}
