//! Parses one frame. All that can make it malformed is found here, before anything is merged.

use std::borrow::Cow;

use crate::syntax::json::{self, Fault, Reader, Str};
use crate::{Error, Limits};

/// The members of an event or of an unstreamed message. A missing or null value is empty.
#[derive(Default)]
pub(super) struct Parsed<'a> {
    /// Its `type`.
    pub kind: Cow<'a, [u8]>,
    pub index: i64,
    pub message: &'a [u8],
    pub content_block: &'a [u8],
    pub delta: Delta<'a>,
    pub usage: &'a [u8],
    pub error: &'a [u8],
    pub content: &'a [u8],
    pub detail: &'a [u8],
}

/// The `delta` of a block or of the message.
#[derive(Default)]
pub(super) struct Delta<'a> {
    pub whole: &'a [u8],
    /// Its `type`.
    pub kind: Cow<'a, [u8]>,
    text: &'a [u8],
    thinking: &'a [u8],
    partial_json: &'a [u8],
}

/// What the text of a delta is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Piece {
    Text,
    Thinking,
    Input,
}

impl<'a> Parsed<'a> {
    pub fn read(data: &'a [u8], number: u64, limits: &Limits) -> Result<Self, Error> {
        let (mut reader, mut event) = (Reader::new(data, limits), Self::default());
        let read = reader.object(|reader, key| event.read_member(reader, &key.bytes()));
        match read.and_then(|()| reader.end()) {
            Ok(()) => Ok(event),
            Err(fault) => Err(reader.explain(fault, &format!("event {number}"), limits)),
        }
    }

    fn read_member(&mut self, reader: &mut Reader<'a>, key: &[u8]) -> Result<(), Fault> {
        if reader.null() {
            return Ok(());
        }
        match key {
            b"type" => self.kind = word(reader.skip()?),
            b"index" if reader.kind()? == json::Kind::Number => self.index = reader.integer()?,
            b"delta" if reader.kind()? == json::Kind::Object => self.delta = Delta::read(reader)?,
            b"message" => self.message = reader.skip()?,
            b"content_block" => self.content_block = reader.skip()?,
            b"usage" => self.usage = reader.skip()?,
            b"error" => self.error = reader.skip()?,
            b"content" => self.content = reader.skip()?,
            b"detail" => self.detail = reader.skip()?,
            _ => _ = reader.skip()?,
        }
        Ok(())
    }
}

impl<'a> Delta<'a> {
    fn read(reader: &mut Reader<'a>) -> Result<Self, Fault> {
        let mut delta = Self::default();
        let whole = reader.spanned(|reader| {
            reader.object(|reader, key| {
                let value = reader.skip()?;
                match &*key.bytes() {
                    b"type" => delta.kind = word(value),
                    b"text" => delta.text = value,
                    b"thinking" => delta.thinking = value,
                    b"partial_json" => delta.partial_json = value,
                    _ => {}
                }
                Ok(())
            })
        })?;
        Ok(Self { whole, ..delta })
    }

    /// What the delta's text is, and its JSON value, if it is of a type that has text.
    pub fn piece(&self) -> Option<(Piece, &'a [u8])> {
        match &*self.kind {
            b"text_delta" => Some((Piece::Text, self.text)),
            b"thinking_delta" => Some((Piece::Thinking, self.thinking)),
            b"input_json_delta" => Some((Piece::Input, self.partial_json)),
            _ => None,
        }
    }
}

/// A checked value as a string, if it is one.
pub(super) fn string(value: &[u8]) -> Option<Str<'_>> {
    Reader::trusted(value).string().ok()
}

fn word(value: &[u8]) -> Cow<'_, [u8]> {
    string(value).unwrap_or_default().bytes()
}
