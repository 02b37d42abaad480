//! What the reader tells the writer in `Note::Native`, so that a message that is written again in
//! its own API loses nothing. Text and arguments still come as events, since stops and parsers may
//! change them.

use super::CHOICE;
use crate::model::event::{Member, Note, Sink};

/// The message of `message_start`, or an unstreamed one, without its content.
pub(super) const MESSAGE: &[u8] = b"message";
/// A block of text or thinking, or a call, as it starts: with no text in it yet.
pub(super) const BLOCK_START: &[u8] = b"block_start";
/// A delta of that block other than its text, such as a citation or a signature.
pub(super) const BLOCK_DELTA: &[u8] = b"block_delta";
/// The `content_block_stop` event of any block, before the block is closed.
pub(super) const BLOCK_STOP: &[u8] = b"block_stop";
/// The type of a block of text or thinking that has been closed, so no filter holds its text.
pub(super) const BLOCK_CLOSED: &[u8] = b"block_closed";
/// Any other block, once it is over: a list of its start and its deltas.
pub(super) const WHOLE_BLOCK: &[u8] = b"whole_block";
/// A `message_delta` event.
pub(super) const MESSAGE_DELTA: &[u8] = b"message_delta";
/// The `message_stop` event.
pub(super) const MESSAGE_STOP: &[u8] = b"message_stop";

/// Sends the note that `value` makes, if anybody listens.
pub(super) fn send<V: AsRef<[u8]>>(sink: &mut impl Sink, key: &[u8], value: impl FnOnce() -> V) {
    if sink.is_listening() {
        sink.note(CHOICE, Note::Native(Member { key, value: value().as_ref() }));
    }
}
