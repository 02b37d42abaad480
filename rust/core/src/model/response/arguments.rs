//! The arguments of a call: its fragments joined, without what the server sent twice.
//!
//! Some servers repeat the whole arguments at the end, some send all of them so far in every
//! fragment, and some open or close a call with `{}`. A fragment alone cannot show this, since
//! `{"a":` may be followed by a nested `{"a":1}`. So fragments are always joined, and the result is
//! repaired when it is read, and only if it is not JSON.

use std::borrow::Cow;
use std::collections::BTreeSet;

use crate::Limits;
use crate::syntax::json::write::compact_text;
use crate::syntax::json::{self, Fault, Reader, Str, Text};

/// A call's arguments so far.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Arguments {
    joined: Text,
    /// The offsets of the later fragments that open an object or a list, and so may start again.
    restarts: Vec<usize>,
}

impl Arguments {
    /// Appends a fragment and returns the text gained.
    #[inline]
    pub(crate) fn append(&mut self, fragment: Str<'_>, retained: &mut usize) -> &str {
        let start = self.joined.settled().len();
        self.joined.append(fragment);
        self.note_fragment(start, retained)
    }

    /// Like [`append`](Self::append), for a fragment that is already decoded.
    pub(crate) fn append_decoded(&mut self, fragment: &str, retained: &mut usize) -> &str {
        let start = self.joined.settled().len();
        self.joined.push_str(fragment);
        self.note_fragment(start, retained)
    }

    #[inline]
    fn note_fragment(&mut self, start: usize, retained: &mut usize) -> &str {
        let fragment = &self.joined.settled()[start..];
        *retained += fragment.len();
        if start > 0
            && let opening @ [b'{' | b'[', ..] = fragment.as_bytes().trim_ascii_start()
        {
            self.restarts.push(start + fragment.len() - opening.len());
            *retained += size_of::<usize>();
        }
        fragment
    }

    /// The fragments as they came.
    pub fn joined(&self) -> &Text {
        &self.joined
    }

    /// Whether two texts are one JSON object, but for spaces and the order of its members.
    pub(crate) fn have_same_members(one: &str, other: &str) -> bool {
        let members = |text| match json::check(text, &Limits::NONE) {
            Ok(object @ [b'{', ..]) => Some(member_set(object)),
            _ => None,
        };
        members(one.as_bytes()).is_some_and(|it| Some(it) == members(other.as_bytes()))
    }

    /// Whether the arguments stop in the middle of an object or a list, even once repaired.
    pub fn is_unclosed(&self) -> bool {
        let (text, mut nesting) = (self.repaired(true), json::Nesting::default());
        text.bytes().for_each(|byte| nesting.advance(byte));
        !nesting.is_closed() && text.trim_ascii_start().starts_with(['{', '['])
    }

    pub(crate) fn size(&self) -> usize {
        self.joined.settled().len() + size_of_val(&*self.restarts)
    }

    /// The arguments that the server meant. Unless the call is known to be `complete`, text that
    /// more fragments could still turn into JSON is left as it is.
    pub fn repaired(&self, complete: bool) -> Cow<'_, str> {
        match self.joined.whole() {
            text if self.restarts.is_empty() || !needs_repair(&text, complete) => text,
            Cow::Borrowed(text) => repair(text, &self.restarts).into(),
            Cow::Owned(text) => repair(&text, &self.restarts).to_owned().into(),
        }
    }
}

fn needs_repair(text: &str, complete: bool) -> bool {
    let mut reader = Reader::new(text.as_bytes(), &Limits::DEFAULT);
    match reader.skip().and_then(|_| reader.end()) {
        Ok(()) | Err(Fault::Limit(_)) => false,
        Err(Fault::Expected(_)) => complete || reader.position() < text.len(),
    }
}

fn repair<'a>(text: &'a str, restarts: &[usize]) -> &'a str {
    let is_empty_object = |part: &str| {
        let inner = part.trim_ascii().strip_prefix('{').and_then(|rest| rest.strip_suffix('}'));
        inner.is_some_and(|inner| inner.trim_ascii().is_empty())
    };
    let (mut end, mut earlier) = (text.len(), restarts);
    while let [rest @ .., last] = earlier
        && is_empty_object(&text[*last..end])
    {
        (end, earlier) = (*last, rest);
    }
    match last_version(&text[..end], earlier) {
        Some(version) => version,
        None if is_empty_object(&text[..restarts[0]]) => &text[restarts[0]..],
        None => text,
    }
}

/// The JSON value that ends `text`, if everything before it is an earlier version of that value.
fn last_version<'a>(text: &'a str, restarts: &[usize]) -> Option<&'a str> {
    let start = start_of_last_value(text.trim_ascii_end().as_bytes())?;
    let (earlier, last) = text.as_bytes().split_at(start);
    json::check(last, &Limits::DEFAULT).ok()?;
    let last_members = member_set(last);
    let mut position = earlier.len() - earlier.trim_ascii_start().len();
    while position < start {
        let rest = &earlier[position..];
        let mut reader = Reader::new(rest, &Limits::DEFAULT);
        // A whole object may be spelled differently. Anything else must be the start of `last`.
        let agreed = match reader.skip() {
            Ok(object @ [b'{', ..]) if member_set(object).is_subset(&last_members) => object.len(),
            _ => rest.iter().zip(last).take_while(|(ours, theirs)| ours == theirs).count(),
        };
        let reach = start - rest[agreed..].trim_ascii_start().len();
        let within_reach = &restarts[..restarts.partition_point(|&restart| restart <= reach)];
        position = *within_reach.last().filter(|&&next| next > position)?;
    }
    Some(&text[start..])
}

fn member_set(object: &[u8]) -> BTreeSet<(Cow<'_, [u8]>, String)> {
    let mut set = BTreeSet::new();
    json::members(object, |key, value| _ = set.insert((key.bytes(), compact_text(value))));
    set
}

/// Finds the bracket that matches the one at the end of `text`. It reads backwards, because what
/// comes earlier may stop in the middle of a string.
fn start_of_last_value(text: &[u8]) -> Option<usize> {
    let (mut depth, mut in_string) = (0usize, false);
    for (position, &byte) in text.iter().enumerate().rev() {
        match byte {
            b'"' => {
                let backslashes = text[..position].iter().rev().take_while(|&&b| b == b'\\');
                in_string ^= backslashes.count() % 2 == 0;
            }
            b'}' | b']' if !in_string => depth += 1,
            b'{' | b'[' if !in_string => depth = depth.checked_sub(1)?,
            _ => {}
        }
        if depth == 0 {
            return matches!(byte, b'{' | b'[').then_some(position);
        }
    }
    None
}
