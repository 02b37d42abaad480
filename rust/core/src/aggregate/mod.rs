//! Any provider's stream in, one response out.

mod folder;

use crate::dialect::chat::{fast_path as skeleton, recognize};
pub use crate::response::*;
pub use folder::SideEvent;

use crate::chunk::Delta;
use crate::dialect::chat::fast_path::Input;
use crate::error::excerpt;
use crate::syntax::json::{self, Splitter};
use crate::syntax::sse::{BYTE_ORDER_MARK, Decoder, Keep};
use crate::{Error, Limits};
use folder::Folder;

/// Enough of a body's start to show in a message.
const HEAD_BYTES: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnError {
    Raise,
    /// Skip the bad event and go on; the first error is kept for `finish`.
    Record,
}

#[derive(Debug)]
enum Body {
    /// Nothing has come but white space and this much of a byte-order mark.
    Unknown(usize),
    Sse,
    Json(Box<Splitter>),
}

#[derive(Debug)]
pub struct Aggregator {
    folder: Folder,
    body: Body,
    decoder: Decoder,
    head: Vec<u8>,
    pushed: bool,
    finished: bool,
}

impl Aggregator {
    pub fn new(limits: Limits, on_error: OnError) -> Self {
        Self {
            folder: Folder::new(limits, on_error),
            body: Body::Unknown(0),
            decoder: Decoder::new(&limits, Keep::Strays),
            head: Vec::new(),
            pushed: false,
            finished: false,
        }
    }

    /// Parses every event in full: the oracle for the fast path.
    #[must_use]
    pub fn without_fast_path(mut self) -> Self {
        self.folder.use_fast_path = false;
        self
    }

    pub fn response(&self) -> &Response {
        &self.folder.response
    }

    pub fn limits(&self) -> &Limits {
        &self.folder.limits
    }

    pub fn events(&self) -> &[SideEvent] {
        &self.folder.events
    }

    /// The first error, raised or recorded.
    pub fn error(&self) -> Option<&Error> {
        self.folder.error.as_ref()
    }

    /// Whether an error has stopped the aggregator, which a recorded one does not.
    #[inline]
    pub fn has_failed(&self) -> bool {
        self.folder.has_failed()
    }

    /// Whether the stream's end has been seen.
    pub fn is_done(&self) -> bool {
        self.folder.saw_done || self.finished || self.is_whole_body()
    }

    fn is_whole_body(&self) -> bool {
        self.folder.saw_whole_response && matches!(self.body, Body::Json(_))
    }

    /// Takes bytes, cut anywhere. See [`has_failed`](Self::has_failed) afterwards.
    #[inline]
    pub fn feed(&mut self, mut input: &[u8]) {
        while !input.is_empty() {
            if matches!(self.body, Body::Sse)
                && self.decoder.is_between_blocks()
                && let Some(length) = self.folder.replay(input, Input::Framed)
            {
                input = &input[length..];
            } else if self.folder.has_ended() {
                return;
            } else {
                input = self.feed_one(input);
            }
        }
    }

    /// Runs `take`, and returns what was new in it: a delta for each choice of each chunk.
    pub fn watching(&mut self, take: impl FnOnce(&mut Self)) -> Vec<Delta> {
        self.folder.news = Some(Vec::new());
        take(self);
        self.folder.news.take().unwrap_or_default()
    }

    /// Takes one decoded chunk, as JSON.
    pub fn push(&mut self, chunk: &[u8]) {
        self.pushed = true;
        if !self.folder.has_ended() {
            self.folder.take_data(chunk);
        }
    }

    pub fn push_event(&mut self, event: SideEvent) {
        self.pushed = true;
        if !self.folder.has_ended() {
            self.folder.take_named(event);
        }
    }

    /// Takes input up to the end of the next event or value, and returns the rest.
    #[inline(never)]
    fn feed_one<'a>(&mut self, mut input: &'a [u8]) -> &'a [u8] {
        let first = input[0];
        let ready = match &mut self.body {
            Body::Unknown(seen) if BYTE_ORDER_MARK.get(*seen) == Some(&first) => {
                *seen += 1;
                return &input[1..];
            }
            Body::Json(splitter) if splitter.takes(first) => {
                splitter.advance(&mut input, &self.folder.limits)
            }
            Body::Unknown(_) | Body::Json(_) if first.is_ascii_whitespace() => return &input[1..],
            Body::Unknown(_) | Body::Json(_) => {
                self.choose_body(first);
                return input;
            }
            Body::Sse => {
                if let Some(data) = self.decoder.take_plain_event(&mut input) {
                    self.folder.framing = self.decoder.framing();
                    self.folder.take_data(data);
                    return input;
                }
                let start = input;
                let ready = self.decoder.advance(&mut input);
                if !self.decoder.saw_sse() {
                    let room = HEAD_BYTES - self.head.len();
                    self.head.extend_from_slice(&start[..room.min(start.len() - input.len())]);
                }
                ready
            }
        };
        match ready {
            Ok(true) if matches!(self.body, Body::Sse) => self.take_block(),
            Ok(true) => self.take_json_value(),
            Ok(false) => {}
            Err(error) => self.folder.fail(error),
        }
        input
    }

    fn choose_body(&mut self, first_byte: u8) {
        if let Some(found) = recognize::unreadable_body(first_byte) {
            self.folder.fail(Error::Malformed(format!("expected SSE or JSON, found {found}")));
        }
        self.body =
            if matches!(first_byte, b'{' | b'[') { Body::Json(Box::default()) } else { Body::Sse };
    }

    fn take_json_value(&mut self) {
        let Body::Json(splitter) = &self.body else { return };
        let (folder, value) = (&mut self.folder, splitter.value());
        if folder.saw_whole_response && value != b"[DONE]" {
            let found = excerpt(value);
            folder.fail(Error::Malformed(format!("expected one response, found another: {found}")));
        } else if value[0] == b'[' && !json::is_blank(value) && folder.is_checked_json(value) {
            json::items(value, |item| {
                if !folder.has_ended() {
                    folder.take_data(item);
                }
            });
        } else {
            folder.take_data(value);
        }
    }

    fn take_block(&mut self) {
        let (block, folder) = (self.decoder.block(), &mut self.folder);
        folder.framing = self.decoder.framing();
        if !matches!(block.name(), b"" | b"message") {
            let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
            folder.take_named(SideEvent {
                name: text(block.name()),
                data: text(block.data().unwrap_or_default()),
                id: self.decoder.last_id().cloned(),
                comments: block.comments().map(text).collect(),
            });
        } else if let Some(data) = block.data() {
            folder.take_data(data);
        }
        match block.strays().filter(|_| !folder.has_failed()) {
            None => {}
            Some([b'<', ..]) => folder.fail(Error::Malformed(format!(
                "expected SSE after event {}, found an HTML page",
                folder.count
            ))),
            Some(json @ [b'{', ..]) => folder.take_data(json),
            Some(line) => folder.take_error_line(line.get("error:".len()..).unwrap_or_default()),
        }
    }

    /// Ends the input. The response is complete unless this returns an error.
    pub fn finish(&mut self) -> Result<&Response, &Error> {
        if !self.folder.has_failed()
            && let Err(error) = self.check_ending()
        {
            self.folder.fail(error);
        }
        self.finished = self.folder.error.is_none();
        self.folder.error.as_ref().map_or(Ok(&self.folder.response), Err)
    }

    fn check_ending(&mut self) -> Result<(), Error> {
        let partial = !self.folder.saw_done && self.take_last_event();
        let (folder, response) = (&self.folder, &self.folder.response);
        let count = folder.count;
        if let Some(error) = &folder.unexplained {
            return Err(error.clone());
        }
        if let (Some(stranger), false) = (&folder.stranger, folder.saw_chunk) {
            return Err(Error::Malformed(format!(
                "expected a chunk with choices, found {stranger}"
            )));
        }
        if folder.saw_done || (self.pushed && matches!(self.body, Body::Unknown(_))) {
            return Ok(());
        }
        if !self.decoder.saw_sse() && count == 0 && !matches!(self.body, Body::Json(_)) {
            return Err(recognize::not_a_stream(&self.head));
        }
        let unfinished = response.choices.iter().find(|choice| choice.finish_reason.is_empty());
        let ending = match unfinished {
            _ if partial => format!("within event {}", count + 1),
            _ if self.is_whole_body() => return Ok(()),
            Some(choice) => format!(
                "after event {count}, with choice {} unfinished and no [DONE]",
                choice.index
            ),
            None if response.choices.is_empty() => "before any choice came".to_owned(),
            None => return Ok(()),
        };
        Err(Error::Truncated(format!("the stream ended {ending}")))
    }

    /// Takes an event that lacks its blank line if it is whole. Returns whether a piece is left.
    fn take_last_event(&mut self) -> bool {
        if let Body::Json(splitter) = &self.body {
            return splitter.is_mid_value();
        }
        let mid_field = self.decoder.is_mid_field();
        if !self.decoder.flush() {
            return false;
        }
        let (block, folder) = (self.decoder.block(), &mut self.folder);
        let last_words = block.name() == b"error" || block.strays().is_some_and(|s| s[0] != b'{');
        let whole = |text: &[u8]| text.trim_ascii() == b"[DONE]" || folder.is_whole_json(text);
        match block.strays().or(block.data()) {
            _ if last_words => {}
            Some(text) if whole(text) => {}
            Some(text) if folder.is_run_of_events(text) => {
                let last_line = text.rsplit(|&byte| byte == b'\n').next().unwrap_or_default();
                let cut = !whole(last_line);
                folder.take_lines(&text[..text.len() - if cut { last_line.len() } else { 0 }]);
                return cut;
            }
            Some(text) => return mid_field || !text.trim_ascii().is_empty(),
            None => return mid_field || !block.name().is_empty(),
        }
        self.take_block();
        false
    }
}
