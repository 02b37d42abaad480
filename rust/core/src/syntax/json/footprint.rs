//! Estimates how much memory JSON takes once it has become Python objects.
//!
//! The three bytes of `{},` become a dict of 64 bytes, so a limit on the text alone would not bound
//! what the caller is handed.

use super::Reader;

/// The size of an empty Python list.
pub const LIST_BYTES: usize = 56;
/// No byte of JSON adds more than this to [`object_bytes`].
pub const MAX_OBJECT_BYTES_PER_BYTE: usize = 128;

/// The size of one slot in a container, together with a number that fills it.
pub(super) const ITEM_BYTES: usize = 40;
/// How much larger a string's header is than a number.
pub(super) const STRING_BYTES: usize = 16;
const EMPTY_DICT_BYTES: usize = 64;
pub(super) const DICT_BYTES: usize = 184;

/// An estimate of what CPython's objects for a checked value take, beyond its text. It is 0 for a
/// value that is not a list or an object.
#[inline]
pub fn object_bytes(value: &[u8]) -> usize {
    if matches!(value, [b'[' | b'{', ..]) { container_bytes(value) } else { 0 }
}

fn container_bytes(value: &[u8]) -> usize {
    let (mut rest, mut total) = (value, 0);
    while let Some((&byte, after)) = rest.split_first() {
        rest = after;
        match byte {
            b'[' => total += LIST_BYTES + ITEM_BYTES,
            b'{' if rest.starts_with(b"}") => total += EMPTY_DICT_BYTES,
            b'{' => total += DICT_BYTES + ITEM_BYTES,
            b',' => total += ITEM_BYTES,
            b'"' => {
                let mut reader = Reader::trusted(rest);
                let _ = reader.rest_of_string();
                (rest, total) = (reader.rest(), total + STRING_BYTES);
            }
            _ => {}
        }
    }
    total
}
