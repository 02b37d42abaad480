//! What the reader of a call's body works on: the call so far, and the markers that bound it.

use crate::markup::input::{Decided, End, Input};
use crate::markup::pattern::{self, Patterns};
use crate::markup::table::{Shape, ToolFormat};
use crate::syntax::json::write::{Json, needs_no_escapes};
use crate::tokens::classes::ByteSet;

/// Whether a reader wants more.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::markup) enum Flow {
    Going,
    /// What it has written is whole JSON. It has not consumed any marker that follows.
    Over,
}

/// What a reader has found. The caller sends it on, so a reader knows nothing of events.
#[derive(Clone, Debug, Default)]
pub(in crate::markup) struct Draft {
    /// Empty until the text is known to be a call.
    pub name: String,
    /// The id that the model has written, if it has.
    pub id: String,
    /// The next piece of the arguments.
    pub arguments: String,
    /// Text within the call that is not a part of it, which goes out as content.
    pub stray: String,
}

/// The markers that show a call to be over, even if its body has not said so.
#[derive(Clone, Copy, Debug)]
pub(in crate::markup) struct Bounds {
    /// Those of the body, the call and the section.
    closers: [Patterns; 3],
    /// Those of the next call.
    openers: [Patterns; 2],
    pub(super) closer_bytes: ByteSet,
    pub(super) bytes: ByteSet,
}

impl Bounds {
    pub(super) const NONE: Self = Self {
        closers: [&[]; 3],
        openers: [&[]; 2],
        closer_bytes: ByteSet::EMPTY,
        bytes: ByteSet::EMPTY,
    };

    pub fn new(format: &ToolFormat, shape: &Shape) -> Self {
        let closers = [shape.close, format.call.close, format.section.close];
        let openers = [format.call.open, if shape.has_tag_for_head() { shape.head } else { &[] }];
        let closer_bytes = pattern::first_bytes(closers.into_iter().flatten());
        let bytes = closer_bytes.union(pattern::first_bytes(openers.into_iter().flatten()));
        Self { closers, openers, closer_bytes, bytes }
    }

    /// Whether the input starts with one of the markers.
    #[inline]
    pub(super) fn start(&self, input: Input<'_>) -> Decided<bool> {
        if !self.bytes.contains(input.first()) {
            return Ok(false);
        }
        Ok(self.after_closer(input)?.is_some() || self.has_opener(input)?)
    }

    /// Whether text that ends between two arguments has had them all. Only a closer can say so,
    /// unless the format has none.
    pub(super) fn are_reached_at(&self, end: End) -> bool {
        end == End::AtCloser || (end.is_natural() && self.closer_bytes == ByteSet::EMPTY)
    }

    pub(super) fn is_cut_within_closer(&self, input: Input<'_>) -> bool {
        self.closers.iter().any(|closer| input.cut_within(closer).is_some())
    }

    fn has_opener(&self, input: Input<'_>) -> Decided<bool> {
        Ok(input.has(self.openers[0])? || input.has(self.openers[1])?)
    }

    /// The input after the closer that it starts with, and which of the three that is.
    fn after_closer<'a>(&self, input: Input<'a>) -> Decided<Option<(usize, Input<'a>)>> {
        for (level, closer) in self.closers.into_iter().enumerate() {
            if let Some(found) = input.find(closer)? {
                return Ok(Some((level, found.rest)));
            }
        }
        Ok(None)
    }

    /// Whether the input is closers, from the inside out, up to the natural end of the text or, if
    /// `or_next_call`, up to the next call. Within a value, only such a run is taken for markup.
    pub(super) fn closers_follow(&self, mut input: Input<'_>, or_next_call: bool) -> Decided<bool> {
        let mut outermost = None;
        while let Some((level, rest)) = self.after_closer(input)? {
            if outermost.replace(level) >= Some(level) {
                return Ok(false);
            }
            input = rest.after_space();
            // Two closers in their order are no accident, whatever follows them.
            if or_next_call
                && (self.has_opener(input)?
                    || self.after_closer(input)?.is_some_and(|it| it.0 > level))
            {
                return Ok(true);
            }
        }
        Ok(outermost.is_some() && input.peek()?.is_none() && input.end.is_natural())
    }
}

/// Appends `text` as the inside of a JSON string.
pub(super) fn push_escaped(json: &mut String, text: &str) {
    if needs_no_escapes(text) {
        json.push_str(text);
    } else {
        json.push_str(&String::from_utf8_lossy(Vec::new().barely_escaped(text)));
    }
}

/// Appends `text` as a JSON string.
pub(super) fn push_string(json: &mut String, text: &str) {
    json.push('"');
    push_escaped(json, text);
    json.push('"');
}
