//! OpenAI's spelling of a token that is not whole UTF-8: `bytes:\xe6\xb0`.

use std::borrow::Cow;
use std::fmt::Write;

const PREFIX: &str = "bytes:";

/// Returns a token's text if it is whole UTF-8, and otherwise its `bytes:` spelling.
pub fn spell(bytes: &[u8]) -> Cow<'_, str> {
    if let Ok(text) = std::str::from_utf8(bytes) {
        return Cow::Borrowed(text);
    }
    let mut spelled = PREFIX.to_owned();
    for &byte in bytes {
        if matches!(byte, b' '..=b'~') && byte != b'\\' {
            spelled.push(byte.into());
        } else {
            let _ = write!(spelled, "\\x{byte:02x}");
        }
    }
    Cow::Owned(spelled)
}

/// Returns the bytes that [`spell`] was given.
pub(super) fn unspell(token: &[u8]) -> Cow<'_, [u8]> {
    let Some(mut rest) = token.strip_prefix(PREFIX.as_bytes()) else { return Cow::Borrowed(token) };
    let mut bytes = Vec::new();
    while let Some(&first) = rest.first() {
        let escaped = rest
            .strip_prefix(b"\\x")
            .and_then(|hex| u8::from_str_radix(std::str::from_utf8(hex.get(..2)?).ok()?, 16).ok());
        bytes.push(escaped.unwrap_or(first));
        rest = &rest[if escaped.is_some() { 4 } else { 1 }..];
    }
    // Whole UTF-8 is never spelled this way, so such a token merely starts with the prefix.
    if std::str::from_utf8(&bytes).is_ok() { Cow::Borrowed(token) } else { Cow::Owned(bytes) }
}
