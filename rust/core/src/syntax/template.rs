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
use super::json::{self, Str};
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

/// The input from a hole on. It keeps the bytes before the hole too, so that a short value near the
/// end of the input can still be looked at in one load.
#[derive(Clone, Copy, Debug)]
pub struct Rest<'a> {
    input: &'a [u8],
    start: usize,
}

impl<'a> Rest<'a> {
    /// The bytes from the hole on.
    #[inline(always)]
    pub fn bytes(self) -> &'a [u8] {
        &self.input[self.start..]
    }

    /// The inside of a JSON string, for a hole that lies between its quotes.
    #[inline(always)]
    pub fn string(self) -> Option<Str<'a>> {
        json::string_at(self.input, self.start)
    }

    /// How many spaces come next. Padding has a random length, so a loop would mostly mispredict.
    #[inline(always)]
    pub fn spaces(self) -> usize {
        let early = (self.start + 16).saturating_sub(self.input.len());
        if early < 16
            && let Some(&word) = self.input[..self.start + 16 - early].last_chunk()
            && let others @ 1.. =
                (u128::from_le_bytes(word) ^ u128::from_le_bytes([b' '; 16])) >> (8 * early)
        {
            return others.trailing_zeros() as usize / 8;
        }
        self.bytes().iter().take_while(|&&byte| byte == b' ').count()
    }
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

    /// Whether the template matches nothing.
    pub fn is_empty(&self) -> bool {
        self.fixed.is_empty()
    }

    /// Remembers `frame`, with a hole in place of each of `spans`. The spans are slices of the
    /// frame's data that do not overlap, in any order. An unusual frame is not remembered.
    pub fn learn(&mut self, frame: &Frame<'_>, spans: &mut [(&[u8], H)]) {
        self.forget();
        let payload = frame.data.unwrap_or_default();
        let fixed_bytes = payload.len() - spans.iter().map(|(span, _)| span.len()).sum::<usize>();
        if fixed_bytes + frame.name.len() > MAX_FIXED_BYTES
            || (!frame.is_plain_event() && memchr::memchr2(b'\n', b'\r', payload).is_some())
        {
            return;
        }
        let Framing { tight, crlf } = match frame.origin {
            Origin::Event(framing) => framing,
            _ => Framing::default(),
        };
        let colon: &[u8] = if tight { b":" } else { b": " };
        let line_end: &[u8] = if crlf { b"\r\n" } else { b"\n" };
        // The next template is often a little longer, and should fit in the same memory.
        if self.fixed.capacity() == 0 {
            self.fixed.reserve(fixed_bytes + frame.name.len() + 160);
        }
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
        fill: impl FnMut(H, Rest<'a>) -> Option<usize>,
    ) -> Option<usize> {
        self.match_holes(self.holes.iter().copied(), input, kind, limits, fill)
    }

    /// Like [`match_event`](Self::match_event), for a reader whose holes are always `holes`, in that
    /// order. The compiler can then lay them out one after another.
    #[inline(always)]
    pub fn match_known_holes<'a, const N: usize>(
        &self,
        holes: [H; N],
        input: &'a [u8],
        kind: Input,
        limits: &Limits,
        fill: impl FnMut(H, Rest<'a>) -> Option<usize>,
    ) -> Option<usize> {
        let learned: &[_; N] = self.holes[..].try_into().ok()?;
        self.match_holes((0..N).map(|at| (learned[at].0, holes[at])), input, kind, limits, fill)
    }

    #[inline(always)]
    fn match_holes<'a>(
        &self,
        holes: impl Iterator<Item = (usize, H)>,
        input: &'a [u8],
        kind: Input,
        limits: &Limits,
        mut fill: impl FnMut(H, Rest<'a>) -> Option<usize>,
    ) -> Option<usize> {
        if self.fixed.is_empty() {
            return None;
        }
        let (mut compared, tail) = if kind == Input::Framed { (0, 0) } else { self.framing };
        let mut length = 0;
        for (offset, hole) in holes {
            length = skip_equal(input, length, self.fixed.get(..offset)?, compared)?;
            length += fill(hole, Rest { input, start: length })?;
            compared = offset;
        }
        length = skip_equal(input, length, self.fixed.get(..self.fixed.len() - tail)?, compared)?;
        let is_whole = match kind {
            Input::Framed => length <= limits.get(Limit::EventBytes),
            Input::Payload => length == input.len(),
        };
        is_whole.then_some(length)
    }
}

/// Where `fixed[from..]` ends in `input`, if it stands at `start`. What follows a hole is often only
/// a few bytes, and then the words that end with them are compared, which saves calling `memcmp`.
#[inline(always)]
fn skip_equal(input: &[u8], start: usize, fixed: &[u8], from: usize) -> Option<usize> {
    let length = fixed.len() - from;
    let input = input.get(..start + length)?;
    let is_equal = if length < 8
        && let (Some(&found), Some(&wanted)) = (input.last_chunk(), fixed.last_chunk())
    {
        u64::from_le_bytes(found) ^ u64::from_le_bytes(wanted) <= u64::MAX >> (8 * length)
    } else {
        input.get(start..)? == fixed.get(from..)?
    };
    is_equal.then_some(input.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn digits(_: (), rest: Rest<'_>) -> Option<usize> {
        Some(rest.bytes().iter().take_while(|byte| byte.is_ascii_digit()).count())
    }

    #[test]
    fn every_fixed_byte_is_compared() {
        for (start, length) in (0..10).flat_map(|start| (0..12).map(move |it| (start, it))) {
            let fixed = [vec![b'x'; 9], vec![b'a'; length]].concat();
            let input = [vec![b'y'; start], vec![b'a'; length]].concat();
            assert_eq!(skip_equal(&input, start, &fixed, 9), Some(input.len()));
            assert_eq!(skip_equal(&input, start + 1, &fixed, 9), None);
            for changed in start..input.len() {
                let mut input = input.clone();
                input[changed] = b'`';
                assert_eq!(skip_equal(&input, start, &fixed, 9), None, "{input:?}");
            }
        }
    }

    #[test]
    fn a_hole_reads_the_same_wherever_the_input_ends() {
        for run in 0..20 {
            for ending in ["\"}  \"", "\\\"é\"", "\n\""] {
                let text = format!("{0}{1}{ending}{0}", "\" \\".repeat(6), " ".repeat(run));
                for end in 0..=text.len() {
                    for start in 0..=end {
                        let rest = Rest { input: &text.as_bytes()[..end], start };
                        let spaces = rest.bytes().iter().take_while(|&&it| it == b' ').count();
                        let string =
                            json::Reader::within_line(rest.bytes(), 0).rest_of_string().ok();
                        assert_eq!((rest.string(), rest.spaces()), (string, spaces));
                    }
                }
            }
        }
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
