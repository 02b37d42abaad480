//! How much memory JSON takes once it is objects. Three bytes of `{},` become a dict of 64 bytes,
//! so a limit on the text alone would not bound what the caller is handed.

use super::Nesting;

/// What an empty list takes.
pub const LIST_BYTES: usize = 56;
/// No byte of JSON adds more than this to [`object_bytes`].
pub const MAX_OBJECT_BYTES_PER_BYTE: usize = 128;

/// A place in a container, and a number to fill it.
const ITEM_BYTES: usize = 40;
/// What a string's header takes beyond a number's.
const STRING_BYTES: usize = 16;
const EMPTY_DICT_BYTES: usize = 64;
const DICT_BYTES: usize = 184;

/// An estimate of what CPython's objects for a checked value take, beyond its text. It is 0 for a
/// value that is not a list or an object.
#[inline]
pub fn object_bytes(value: &[u8]) -> usize {
    if matches!(value, [b'[' | b'{', ..]) { container_bytes(value) } else { 0 }
}

fn container_bytes(value: &[u8]) -> usize {
    let (mut nesting, mut total) = (Nesting::default(), 0);
    for (position, &byte) in value.iter().enumerate() {
        total += match byte {
            _ if nesting.in_string() => 0,
            b'[' => LIST_BYTES + ITEM_BYTES,
            b'{' if value.get(position + 1) == Some(&b'}') => EMPTY_DICT_BYTES,
            b'{' => DICT_BYTES + ITEM_BYTES,
            b',' => ITEM_BYTES,
            b'"' => STRING_BYTES,
            _ => 0,
        };
        nesting.advance(byte);
    }
    total
}
