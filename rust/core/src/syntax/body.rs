//! Cuts a response body into frames: the events of an SSE stream, or the values of a JSON body.
//!
//! The first byte that is not white space decides which of the two a body is. The frames are the
//! same however the input is cut, and none grows past its limit. What a frame means is left to the
//! reader of each API.

use std::sync::Arc;

use super::json::{self, Fault, Splitter};
use super::sse::{BYTE_ORDER_MARK, Block, Decoder, Framing, Keep};
use crate::error::excerpt;
use crate::{Error, Limits};

/// The data of the event with which OpenAI's streams end.
pub const DONE: &[u8] = b"[DONE]";

/// This much of a body's start is kept, to show in the message if the body is unreadable.
const HEAD_BYTES: usize = 64;

/// One SSE event, or one value of a JSON body.
#[derive(Clone, Copy, Debug, Default)]
pub struct Frame<'a> {
    /// The event's `event:` field, or nothing if it has none.
    pub name: &'a [u8],
    /// The event's data, or the JSON value. It has not been checked.
    pub data: Option<&'a [u8]>,
    /// Lines that are not SSE but look like a failing server's last words.
    pub strays: Option<&'a [u8]>,
    /// The latest `id:` field of the stream.
    pub id: Option<&'a Arc<str>>,
    /// Where the frame stood in its body.
    pub origin: Origin,
    block: Option<&'a Block>,
}

/// Where a [`Frame`] stood in its body.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Origin {
    /// It is an SSE event, spelled in this way.
    Event(Framing),
    /// It is a top-level JSON value.
    #[default]
    Value,
    /// It is the item with this position in a top-level JSON array.
    Item(usize),
}

impl<'a> Frame<'a> {
    /// A frame of JSON that came from no body, such as a chunk that was already decoded.
    pub fn of_value(data: &'a [u8]) -> Self {
        Self { data: Some(data), ..Self::default() }
    }

    /// Whether this is an event of one `data` line that lay whole in one read.
    #[inline]
    pub fn is_plain_event(&self) -> bool {
        matches!(self.origin, Origin::Event(_)) && self.block.is_none()
    }

    /// The event's comment lines.
    pub fn comments(&self) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        self.block.into_iter().flat_map(Block::comments)
    }
}

#[derive(Clone, Debug)]
enum Syntax {
    /// Nothing has come but white space and this many bytes of a byte-order mark.
    Undecided(usize),
    Sse,
    Json(Box<JsonBody>),
}

#[derive(Clone, Debug, Default)]
struct JsonBody {
    splitter: Splitter,
    place: Place,
}

/// A top-level array of objects is read an item at a time, because Gemini streams one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Place {
    #[default]
    TopLevel,
    /// After a `[`, which may also start `[DONE]`.
    AfterBracket,
    /// Before or within the item with this position.
    AtItem(usize),
    /// After the item with this position.
    AfterItem(usize),
}

/// Finds the frames in a body that arrives in pieces.
#[derive(Clone, Debug)]
pub struct Framer {
    syntax: Syntax,
    decoder: Decoder,
    head: Vec<u8>,
}

impl Framer {
    /// A framer for one body.
    pub fn new(limits: &Limits) -> Self {
        let decoder = Decoder::new(limits, Keep::Strays);
        Self { syntax: Syntax::Undecided(0), decoder, head: Vec::new() }
    }

    /// Whether anything but white space has come.
    pub fn has_begun(&self) -> bool {
        !matches!(self.syntax, Syntax::Undecided(_))
    }

    /// Whether the body is JSON and not SSE.
    pub fn is_json(&self) -> bool {
        matches!(self.syntax, Syntax::Json(_))
    }

    /// Whether the next byte starts an SSE event, so that a template may read whole events from
    /// the input without telling the framer.
    #[inline]
    pub fn is_between_events(&self) -> bool {
        matches!(self.syntax, Syntax::Sse) && self.decoder.is_between_blocks()
    }

    /// Consumes some of `input`, which must not be empty, and returns the frame that this
    /// completes. It never reads past a frame's end, and after an error it can go on.
    pub fn advance<'a, 'input: 'a>(
        &'a mut self,
        input: &mut &'input [u8],
        limits: &Limits,
    ) -> Result<Option<Frame<'a>>, Error> {
        let first = input[0];
        match &mut self.syntax {
            Syntax::Sse => return self.advance_sse(input),
            Syntax::Undecided(seen) if BYTE_ORDER_MARK.get(*seen) == Some(&first) => *seen += 1,
            Syntax::Undecided(_) if first.is_ascii_whitespace() => {}
            Syntax::Json(body) if body.takes(first) => return self.advance_json(input, limits),
            Syntax::Undecided(_) | Syntax::Json(_) => return self.choose_syntax(first),
        }
        *input = &input[1..];
        Ok(None)
    }

    fn choose_syntax(&mut self, first_byte: u8) -> Result<Option<Frame<'_>>, Error> {
        let is_json = matches!(first_byte, b'{' | b'[');
        self.syntax = if is_json { Syntax::Json(Box::default()) } else { Syntax::Sse };
        let found = match first_byte {
            b'<' => "an HTML page",
            0x1F => "gzip data; decompress it first",
            0xFE | 0xFF => "UTF-16 text; decode it first",
            _ => return Ok(None),
        };
        Err(Error::Malformed(format!("expected SSE or JSON, found {found}")))
    }

    fn advance_sse<'a, 'input: 'a>(
        &'a mut self,
        input: &mut &'input [u8],
    ) -> Result<Option<Frame<'a>>, Error> {
        if let Some(data) = self.decoder.take_plain_event(input) {
            let origin = Origin::Event(Framing::default());
            return Ok(Some(Frame { origin, ..Frame::of_value(data) }));
        }
        let start = *input;
        let is_complete = self.decoder.advance(input);
        if !self.decoder.saw_sse() {
            let room = HEAD_BYTES - self.head.len();
            self.head.extend_from_slice(&start[..room.min(start.len() - input.len())]);
        }
        Ok(is_complete?.then(|| self.event()))
    }

    fn advance_json(
        &mut self,
        input: &mut &[u8],
        limits: &Limits,
    ) -> Result<Option<Frame<'_>>, Error> {
        let Syntax::Json(body) = &mut self.syntax else { return Ok(None) };
        let origin = body.advance(input, limits)?;
        Ok(origin.map(|origin| Frame { origin, ..Frame::of_value(body.splitter.value()) }))
    }

    fn event(&self) -> Frame<'_> {
        let block = self.decoder.block();
        Frame {
            name: block.name(),
            data: block.data(),
            strays: block.strays(),
            id: self.decoder.last_id(),
            origin: Origin::Event(self.decoder.framing()),
            block: Some(block),
        }
    }

    /// Ends the input. Returns a last event that lacks only its blank line, and whether the input
    /// stopped within a frame.
    pub fn finish(&mut self, limits: &Limits) -> (Option<Frame<'_>>, bool) {
        if let Syntax::Json(body) = &self.syntax {
            return (None, body.splitter.is_mid_value() || body.place != Place::TopLevel);
        }
        let mid_field = self.decoder.is_mid_field();
        if !self.decoder.flush() {
            return (None, false);
        }
        let frame = self.event();
        let is_report = frame.name == b"error" || frame.strays.is_some_and(|text| text[0] != b'{');
        match frame.strays.or(frame.data) {
            _ if is_report => (Some(frame), false),
            Some(text) if is_whole(text, limits) => (Some(frame), false),
            Some(text) if is_run_of_events(text, limits) => {
                let last_line = text.rsplit(|&byte| byte == b'\n').next().unwrap_or_default();
                let is_cut = !is_whole(last_line, limits);
                let data = &text[..text.len() - if is_cut { last_line.len() } else { 0 }];
                (Some(Frame { data: Some(data), strays: None, ..frame }), is_cut)
            }
            Some(text) => (None, mid_field || !text.trim_ascii().is_empty()),
            None => (None, mid_field || !frame.name.is_empty()),
        }
    }

    /// The error for a body that has ended without one line of SSE or any JSON.
    pub fn unreadable_body(&self) -> Option<Error> {
        let starts_field = |field: &&str| field.as_bytes().starts_with(&self.head);
        Some(if self.decoder.saw_sse() || self.is_json() {
            return None;
        } else if self.head.is_empty() {
            Error::Truncated("the body is empty".into())
        } else if ["data:", "event:", "id:", "retry:"].iter().any(starts_field) {
            Error::Truncated("the stream ended within its first line".into())
        } else {
            Error::Malformed(format!("expected SSE or JSON, found {}", excerpt(&self.head)))
        })
    }
}

impl JsonBody {
    /// Whether `byte` is still JSON. Some servers follow a JSON value with SSE.
    fn takes(&self, byte: u8) -> bool {
        self.place != Place::TopLevel || self.splitter.takes(byte) || byte.is_ascii_whitespace()
    }

    /// Consumes some input, and says where the value stood if one is now complete.
    fn advance(&mut self, input: &mut &[u8], limits: &Limits) -> Result<Option<Origin>, Error> {
        let (first, is_mid_value) = (input[0], self.splitter.is_mid_value());
        self.place = match (self.place, first) {
            _ if !is_mid_value && first.is_ascii_whitespace() => self.place,
            (Place::TopLevel, b'[') if !is_mid_value => Place::AfterBracket,
            (Place::TopLevel, _) => {
                return Ok(self.splitter.advance(input, limits)?.then_some(Origin::Value));
            }
            (Place::AfterBracket, b'{') => {
                self.place = Place::AtItem(0);
                return Ok(None);
            }
            (Place::AfterBracket, _) => {
                self.place = Place::TopLevel;
                return self.splitter.advance(&mut &b"["[..], limits).map(|_| None);
            }
            (Place::AtItem(position), _) if self.splitter.takes(first) => {
                let is_complete = self.splitter.advance(input, limits);
                if !self.splitter.is_mid_value() {
                    self.place = Place::AfterItem(position);
                }
                return Ok(is_complete?.then_some(Origin::Item(position)));
            }
            (Place::AfterItem(position), b',') => Place::AtItem(position + 1),
            (Place::AfterItem(_), b']') => Place::TopLevel,
            (Place::AtItem(_) | Place::AfterItem(_), _) => {
                self.place = Place::TopLevel;
                let found = excerpt(&[first]);
                return Err(Error::Malformed(format!(
                    "expected a JSON array of objects, found {found} between its items"
                )));
            }
        };
        *input = &input[1..];
        Ok(None)
    }
}

/// Whether nothing is missing from this data, though it may exceed a limit.
fn is_whole(data: &[u8], limits: &Limits) -> bool {
    data.trim_ascii() == DONE || matches!(json::check(data, limits), Ok(_) | Err(Fault::Limit(_)))
}

/// Whether this data is several events whose blank lines were lost, as in a saved log.
pub fn is_run_of_events(data: &[u8], limits: &Limits) -> bool {
    memchr::memchr(b'\n', data).is_some_and(|end| {
        json::check(&data[..end], limits).is_ok_and(|value| value[0] == b'{' || value == b"null")
            && !data[end..].trim_ascii().is_empty()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The data of each frame, then `error` or `cut` if the body ended so.
    fn frames(reads: &[&[u8]]) -> Vec<String> {
        let (limits, mut found) = (&Limits::DEFAULT, Vec::new());
        let mut framer = Framer::new(limits);
        let text = |frame: Frame<'_>| String::from_utf8_lossy(frame.data.unwrap()).into_owned();
        for mut read in reads.iter().copied() {
            while !read.is_empty() {
                match framer.advance(&mut read, limits) {
                    Ok(frame) => found.extend(frame.map(text)),
                    Err(_) => return [found, vec!["error".into()]].concat(),
                }
            }
        }
        let (last, is_cut) = framer.finish(limits);
        found.extend(last.map(text).into_iter().chain(is_cut.then(|| "cut".into())));
        found
    }

    #[test]
    fn frames_are_the_same_at_every_cut() {
        let cases: &[(&str, &[&str])] = &[
            ("data: 1\n\ndata:2\r\n\r\n", &["1", "2"]),
            ("\u{FEFF}\n data: 1\n\n", &["1"]),
            ("data: {}\n\ndata: [DONE]", &["{}", "[DONE]"]),
            ("data: {}\n\ndata: {\"a", &["{}", "cut"]),
            ("data: {}\ndata: {}\ndata: {", &["{}\n{}\n", "cut"]),
            (" {\"a\":\"}\"}\n{}\n[DONE]", &["{\"a\":\"}\"}", "{}", "[DONE]"]),
            ("[ {\"a\":[1]}\r\n,\r\n{} ]", &["{\"a\":[1]}", "{}"]),
            ("[{},", &["{}", "cut"]),
            ("[{} {}]", &["{}", "error"]),
            ("[]", &["[]"]),
            ("{}\ndata: 1\n\n", &["{}", "1"]),
            ("<html>", &["error"]),
        ];
        for &(body, expected) in cases {
            for reads in crate::cuts::byte_cuts(body.as_bytes()) {
                assert_eq!(frames(&reads), expected, "{body:?} as {reads:?}");
            }
        }
    }
}
