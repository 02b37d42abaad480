//! Spells the events of content blocks, and holds them until a flush.
//!
//! Blocks are numbered from 0 as they start. Text that comes between two flushes is one delta.

use super::object::Object;
use crate::recycle;
use crate::syntax::json::write::Json;
use crate::syntax::sse::{self, TextFrame};

const TEXT_TAIL: &[u8] = b"\"}}\n\n";

/// The room that a buffer keeps between flushes.
const KEPT_BYTES: usize = 1 << 10;

/// Writes an event of this type. `write_members` adds to its open object.
pub(super) fn write_event(out: &mut Vec<u8>, kind: &str, write_members: impl FnOnce(&mut Vec<u8>)) {
    sse::write_event(out, kind.as_bytes(), |out| {
        write_members(out.raw("{").key("type").string(kind));
        out.raw("}");
    });
}

#[derive(Clone, Debug, Default)]
pub(super) struct Frames {
    /// Whole frames that wait for the flush.
    held: Vec<u8>,
    /// The open block's text that follows them.
    pub text: String,
    /// The open block's delta, up to its text.
    lead: Vec<u8>,
    /// The index of the open block, or else of the next.
    pub index: usize,
}

impl Frames {
    /// Whether nothing waits.
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.held.is_empty() && self.text.is_empty()
    }

    #[inline(always)]
    pub fn text_frame<'a>(&'a self, text: &'a str, may_need_escapes: bool) -> TextFrame<'a> {
        TextFrame { lead: &self.lead, text, tail: TEXT_TAIL, may_need_escapes }
    }

    #[inline(always)]
    pub fn flush(&mut self, out: &mut Vec<u8>) {
        if !self.held.is_empty() {
            out.raw(&self.held);
            recycle(&mut self.held, KEPT_BYTES);
        }
        if !self.text.is_empty() {
            self.text_frame(&self.text, true).write(out);
            self.text.clear();
            self.text.shrink_to(KEPT_BYTES);
        }
    }

    /// Starts a block. Its text will go out in deltas of this type, under this key.
    pub fn start(&mut self, block: &[u8], [delta_type, key]: [&str; 2]) {
        self.hold("content_block_start", |out| _ = out.key("content_block").one_line(block));
        self.lead.clear();
        self.lead.raw("event: content_block_delta\ndata: {\"type\":\"content_block_delta\"");
        self.lead.key("index").integer(self.index).key("delta").raw("{");
        self.lead.key("type").string(delta_type).key(key).raw("\"");
    }

    pub fn delta(&mut self, delta: &[u8]) {
        self.hold("content_block_delta", |out| _ = out.key("delta").one_line(delta));
    }

    /// Stops the open block with an event that also has these `members`.
    pub fn stop(&mut self, members: &Object) {
        self.hold("content_block_stop", |out| _ = members.write_members(out));
        // Clients drop a block that is marked incomplete, and the next one takes its place.
        self.index += usize::from(members.get("incomplete") != Some(b"true"));
    }

    fn hold(&mut self, kind: &str, write_members: impl FnOnce(&mut Vec<u8>)) {
        if !self.text.is_empty() {
            self.held.raw(&self.lead).escaped(&self.text).raw(TEXT_TAIL);
            self.text.clear();
        }
        let index = self.index;
        write_event(&mut self.held, kind, |out| write_members(out.key("index").integer(index)));
    }
}
