//! The fast path of every reader: comparing an event with the last one instead of parsing it.
//!
//! Consecutive events of a stream are nearly the same bytes. After parsing one in full, a reader
//! names the parts that may vary, such as the text, a counter or padding. Those become holes, and
//! the rest, `event:` line included, is kept as fixed bytes. The next event matches if its fixed
//! bytes are equal and the reader can read each hole.
//!
//! A template knows nothing of any API. Its reader must make sure that the fixed bytes, read a
//! second time, would change nothing, and must change nothing itself until the whole event matches.

use super::body::{Frame, Origin};
use super::sse::Framing;
use crate::{Limit, Limits};

/// An event with more fixed bytes than this is not worth remembering.
const MAX_FIXED_BYTES: usize = 32 << 10;

/// The bytes that a template is matched against.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Input {
    /// SSE bytes that start at an event and may go on past it.
    Framed,
    /// Exactly the data of one event.
    Payload,
}

/// Fixed bytes with holes between them. `H` is the reader's name for what a hole holds.
#[derive(Clone, Debug)]
pub struct Template<H> {
    /// The fixed bytes end to end, as one SSE event. Empty when nothing has been learned.
    fixed: Vec<u8>,
    /// Each hole's offset in `fixed`, in order.
    holes: Vec<(usize, H)>,
    /// The lengths of the SSE syntax before and after the data.
    framing: (usize, usize),
}

impl<H> Default for Template<H> {
    fn default() -> Self {
        Self { fixed: Vec::new(), holes: Vec::new(), framing: (0, 0) }
    }
}

impl<H: Copy> Template<H> {
    /// Makes the template match nothing.
    #[inline]
    pub fn forget(&mut self) {
        self.fixed.clear();
    }

    /// Remembers `frame`, with a hole in place of each of `spans`. The spans are slices of the
    /// frame's data that do not overlap, in any order. An unusual frame is not remembered.
    pub fn learn(&mut self, frame: &Frame<'_>, spans: &mut [(&[u8], H)]) {
        self.forget();
        let payload = frame.data.unwrap_or_default();
        let fixed_bytes = payload.len() - spans.iter().map(|(span, _)| span.len()).sum::<usize>();
        if fixed_bytes + frame.name.len() > MAX_FIXED_BYTES
            || memchr::memchr2(b'\n', b'\r', payload).is_some()
        {
            return;
        }
        let Framing { tight, crlf } = match frame.origin {
            Origin::Event(framing) => framing,
            _ => Framing::default(),
        };
        let colon: &[u8] = if tight { b":" } else { b": " };
        let line_end: &[u8] = if crlf { b"\r\n" } else { b"\n" };
        self.fixed.reserve(fixed_bytes + frame.name.len() + 32);
        if !frame.name.is_empty() {
            // After a bare colon, a name's own leading space would be taken for SSE's.
            let colon = if frame.name[0] == b' ' { b": " } else { colon };
            self.extend([b"event", colon, frame.name, line_end]);
        }
        self.extend([b"data", colon]);
        self.framing = (self.fixed.len(), 2 * line_end.len());
        self.holes.clear();
        spans.sort_unstable_by_key(|(span, _)| span.as_ptr());
        let mut copied = 0;
        for &(span, hole) in &*spans {
            let start = span.as_ptr().addr() - payload.as_ptr().addr();
            self.fixed.extend_from_slice(&payload[copied..start]);
            self.holes.push((self.fixed.len(), hole));
            copied = start + span.len();
        }
        self.extend([&payload[copied..], line_end, line_end]);
    }

    fn extend<const N: usize>(&mut self, parts: [&[u8]; N]) {
        parts.into_iter().for_each(|part| self.fixed.extend_from_slice(part));
    }

    /// The holes, in order.
    pub fn holes(&self) -> impl Iterator<Item = H> {
        self.holes.iter().map(|&(_, hole)| hole)
    }

    /// How many bytes at the start, and how many at the end, all matching events have in common.
    pub fn margins(&self) -> (usize, usize) {
        match (self.holes.first(), self.holes.last()) {
            (Some(first), Some(last)) => (first.0, self.fixed.len() - last.0),
            _ => (self.fixed.len(), 0),
        }
    }

    /// Returns the length of the event at the start of `input`, if it matches. At each hole `fill`
    /// gets the rest of the input, and returns how much of it the hole holds or `None` to decline.
    /// It must not read past a line end.
    #[inline(always)]
    pub fn match_event<'a>(
        &self,
        input: &'a [u8],
        kind: Input,
        limits: &Limits,
        mut fill: impl FnMut(H, &'a [u8]) -> Option<usize>,
    ) -> Option<usize> {
        if self.fixed.is_empty() {
            return None;
        }
        let (mut compared, tail) = if kind == Input::Framed { (0, 0) } else { self.framing };
        let mut rest = input;
        for &(offset, hole) in &self.holes {
            rest = rest.strip_prefix(&self.fixed[compared..offset])?;
            rest = &rest[fill(hole, rest)?..];
            compared = offset;
        }
        rest = rest.strip_prefix(&self.fixed[compared..self.fixed.len() - tail])?;
        let length = input.len() - rest.len();
        let is_whole = match kind {
            Input::Framed => length <= limits.get(Limit::EventBytes),
            Input::Payload => rest.is_empty(),
        };
        is_whole.then_some(length)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn digits(_: (), rest: &[u8]) -> Option<usize> {
        Some(rest.iter().take_while(|byte| byte.is_ascii_digit()).count())
    }

    #[test]
    fn an_event_matches_only_if_all_but_its_holes_is_equal() {
        let data = br#"{"n":12,"k":true}"#;
        let mut frame = Frame::of_value(data);
        frame.name = b"tick";
        let mut template = Template::default();
        template.learn(&frame, &mut [(&data[5..7], ())]);
        let cases = [
            ("event: tick\ndata: {\"n\":345,\"k\":true}\n\nmore", Input::Framed, Some(38)),
            ("event: tock\ndata: {\"n\":345,\"k\":true}\n\n", Input::Framed, None),
            ("event: tick\ndata: {\"n\":345,\"k\":true}\n", Input::Framed, None),
            ("event: tick\ndata: {\"n\":345,\"k\":null}\n\n", Input::Framed, None),
            ("{\"n\":3,\"k\":true}", Input::Payload, Some(16)),
            ("{\"n\":3,\"k\":true}x", Input::Payload, None),
        ];
        for (input, kind, expected) in cases {
            let found = template.match_event(input.as_bytes(), kind, &Limits::DEFAULT, digits);
            assert_eq!(found, expected, "{input:?}");
        }
        assert_eq!(template.margins(), (23, 12));
    }
}
