//! Decodes bytes into blocks, each of which is the fields before one blank line.
//!
//! The blocks are the same however the input is cut. Each byte is searched once, and a block that
//! exceeds the limit on events is discarded without being stored.

use std::sync::Arc;

use super::BYTE_ORDER_MARK;
use crate::{Error, Limit, Limits, recycle};

/// A buffer that has grown past this size is freed instead of reused.
const REUSED_BUFFER_BYTES: usize = 64 << 10;
/// Keep-alive comments may come for ever with no blank line, so only this much of a run is kept.
const LEADING_COMMENT_BYTES: usize = 4 << 10;

/// What a decoder keeps beyond the standard's fields.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keep {
    /// Comments are kept, but a long run of them before any field may be shortened.
    Events,
    /// Every comment is kept, and counts toward the limit.
    AllComments,
    /// As with `Events`, and also lines that are not SSE but look like a server's error report.
    Strays,
}

/// How the latest `data` line was spelled.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Framing {
    /// No space followed the colon.
    pub tight: bool,
    /// The block's blank line ended in CRLF.
    pub crlf: bool,
}

/// The lines before one blank line. Each buffer holds whole lines, each ending in LF.
#[derive(Clone, Debug, Default)]
pub struct Block {
    name: Vec<u8>,
    data: Vec<u8>,
    comments: Vec<u8>,
    strays: Vec<u8>,
    has_fields: bool,
}

impl Block {
    /// The `event:` field, which is empty if the block has none.
    pub fn name(&self) -> &[u8] {
        &self.name
    }

    /// The `data:` lines joined with LF, or `None` if the block has none.
    pub fn data(&self) -> Option<&[u8]> {
        self.data.strip_suffix(b"\n")
    }

    /// The text of each comment line.
    pub fn comments(&self) -> impl Iterator<Item = &[u8]> {
        self.comments.split_inclusive(|&byte| byte == b'\n').map(|line| &line[..line.len() - 1])
    }

    /// The lines that [`Keep::Strays`] has kept, joined with LF.
    pub fn strays(&self) -> Option<&[u8]> {
        self.strays.strip_suffix(b"\n")
    }

    /// Whether the block has neither a field nor a comment.
    #[inline]
    pub fn is_empty(&self) -> bool {
        !self.has_fields && self.comments.is_empty()
    }

    fn size(&self) -> usize {
        self.name.len() + self.data.len() + self.comments.len() + self.strays.len()
    }

    fn clear(&mut self) {
        for buffer in [&mut self.name, &mut self.data, &mut self.comments, &mut self.strays] {
            recycle(buffer, REUSED_BUFFER_BYTES);
        }
        self.has_fields = false;
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    /// No byte of the next block has come, so `block` may still hold the previous one.
    Between,
    /// A block has begun.
    Inside,
    /// The rest of a block that exceeded the limit is being discarded.
    Skipping { mid_line: bool },
}

/// An incremental decoder for one SSE stream.
#[derive(Clone, Debug)]
pub struct Decoder {
    keep: Keep,
    max_size: usize,
    state: State,
    /// No line has ended yet, so a byte-order mark may still come.
    first_line: bool,
    /// The last read ended in CR, which may be half of a CRLF.
    after_cr: bool,
    /// The start of a line whose end has not come yet.
    partial_line: Vec<u8>,
    block: Block,
    last_id: Option<Arc<str>>,
    retry: Option<u64>,
    framing: Framing,
    saw_sse: bool,
}

impl Decoder {
    /// Makes a decoder for the start of a stream.
    pub fn new(limits: &Limits, keep: Keep) -> Self {
        Self {
            keep,
            max_size: limits.get(Limit::EventBytes),
            state: State::Between,
            first_line: true,
            after_cr: false,
            partial_line: Vec::new(),
            block: Block::default(),
            last_id: None,
            retry: None,
            framing: Framing::default(),
            saw_sse: false,
        }
    }

    /// The block that `advance` or `flush` has just completed.
    pub fn block(&self) -> &Block {
        &self.block
    }

    /// The latest `id:` field. It applies to all later events, so they share it.
    pub fn last_id(&self) -> Option<&Arc<str>> {
        self.last_id.as_ref()
    }

    /// The latest valid `retry:` field, in milliseconds.
    pub fn retry(&self) -> Option<u64> {
        self.retry
    }

    /// How the latest event was spelled.
    pub fn framing(&self) -> Framing {
        self.framing
    }

    /// Whether any line so far was a field or a comment.
    pub fn saw_sse(&self) -> bool {
        self.saw_sse
    }

    /// Whether whole events can be taken from the input without telling the decoder.
    #[inline]
    pub fn is_between_blocks(&self) -> bool {
        self.state == State::Between && !self.after_cr
    }

    /// Whether the input has stopped within a line other than a comment.
    pub fn is_mid_field(&self) -> bool {
        self.partial_line.trim_ascii().first().is_some_and(|&byte| byte != b':')
    }

    /// Consumes a whole event of one `data` line, the usual kind, and returns its data uncopied.
    #[inline]
    pub fn take_plain_event<'a>(&mut self, input: &mut &'a [u8]) -> Option<&'a [u8]> {
        let line = input.strip_prefix(b"data: ").filter(|_| self.is_between_blocks())?;
        let (data, ending) = line.split_at(memchr::memchr2(b'\n', b'\r', line)?);
        *input = ending.strip_prefix(b"\n\n").filter(|_| data.len() + 6 <= self.max_size)?;
        (self.first_line, self.saw_sse, self.framing) = (false, true, Framing::default());
        Some(data)
    }

    /// Consumes input up to the next blank line and says whether it got there. After an error it
    /// can go on, from the next block.
    pub fn advance(&mut self, input: &mut &[u8]) -> Result<bool, Error> {
        while let Some(&first) = input.first() {
            if std::mem::take(&mut self.after_cr) && first == b'\n' {
                *input = &input[1..];
                continue;
            }
            if self.state == State::Between {
                self.block.clear();
                self.state = State::Inside;
            }
            let end = if first == b'\n' { Some(0) } else { memchr::memchr2(b'\n', b'\r', input) };
            let (piece, ending) = input.split_at(end.unwrap_or(input.len()));
            let crlf = ending.starts_with(b"\r\n");
            self.after_cr = ending == b"\r";
            *input = ending.get(1 + usize::from(crlf)..).unwrap_or_default();

            if let State::Skipping { mid_line } = self.state {
                let blank = piece.is_empty() && !mid_line;
                self.state = if blank {
                    State::Between
                } else {
                    State::Skipping { mid_line: end.is_none() }
                };
            } else if self.block.size() + self.partial_line.len() + piece.len() > self.max_size
                && !piece.is_empty()
            {
                self.state = State::Skipping { mid_line: end.is_none() };
                self.first_line = false;
                self.partial_line = Vec::new();
                self.block.clear();
                return Err(Error::Limit(Limit::EventBytes, self.max_size));
            } else if end.is_none() {
                self.partial_line.extend_from_slice(piece);
            } else if self.complete_line(piece) {
                self.framing.crlf = crlf;
                self.state = State::Between;
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Ends the input, and says whether that completed a block.
    pub fn flush(&mut self) -> bool {
        let inside = std::mem::replace(&mut self.state, State::Between) == State::Inside;
        if inside {
            self.complete_line(b"");
        }
        inside
    }

    /// Parses the line that ends with `piece`, and says whether it was blank.
    fn complete_line(&mut self, piece: &[u8]) -> bool {
        if self.partial_line.is_empty() {
            return self.parse_line(piece);
        }
        let mut line = std::mem::take(&mut self.partial_line);
        line.extend_from_slice(piece);
        let blank = self.parse_line(&line);
        recycle(&mut line, REUSED_BUFFER_BYTES);
        self.partial_line = line;
        blank
    }

    /// Adds one whole line to the block, and says whether it was blank.
    fn parse_line(&mut self, mut line: &[u8]) -> bool {
        if std::mem::take(&mut self.first_line) {
            line = line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line);
        }
        if line.is_empty() {
            return true;
        }
        let colon = line.iter().position(|&byte| byte == b':').unwrap_or(line.len());
        let after_colon = line.get(colon + 1..).unwrap_or_default();
        let value = after_colon.strip_prefix(b" ").unwrap_or(after_colon);
        let block = &mut self.block;
        match &line[..colon] {
            b"data" => {
                self.framing.tight = value.len() == after_colon.len();
                push_line(&mut block.data, value);
            }
            b"event" => value.clone_into(&mut block.name),
            b"id" if value.contains(&0) => {}
            b"id" => self.last_id = Some(String::from_utf8_lossy(value).into()),
            b"retry" => self.retry = parse_retry(value).or(self.retry),
            b"" => {
                let disposable = self.keep != Keep::AllComments && !block.has_fields;
                if disposable && block.size() > LEADING_COMMENT_BYTES.min(self.max_size / 4) {
                    block.comments.clear();
                }
                push_line(&mut block.comments, value);
                self.saw_sse = true;
                return false;
            }
            field => {
                let looks_like_error = field == b"error" || matches!(line[0], b'{' | b'<');
                if self.keep == Keep::Strays && (looks_like_error || !block.strays.is_empty()) {
                    push_line(&mut block.strays, line);
                    block.has_fields = true;
                }
                return false;
            }
        }
        block.has_fields = true;
        self.saw_sse = true;
        false
    }
}

fn push_line(buffer: &mut Vec<u8>, line: &[u8]) {
    buffer.reserve(line.len() + 1);
    buffer.extend_from_slice(line);
    buffer.push(b'\n');
}

fn parse_retry(value: &[u8]) -> Option<u64> {
    let digits = std::str::from_utf8(value).ok().filter(|_| value.iter().all(u8::is_ascii_digit));
    digits?.parse().ok()
}
