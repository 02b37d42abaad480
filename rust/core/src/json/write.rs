//! Writing strict JSON.

use super::string::find_special;
use super::{Kind, Reader, Result};

/// Appending to a JSON text under construction.
pub trait Json {
    fn raw(&mut self, text: impl AsRef<[u8]>) -> &mut Self;
    /// The inside of a string, without quotes. `text` is UTF-8.
    fn escaped(&mut self, text: impl AsRef<[u8]>) -> &mut Self;
    /// A comma, unless this is the first item of its container.
    fn comma(&mut self) -> &mut Self;

    #[inline]
    fn string(&mut self, text: impl AsRef<[u8]>) -> &mut Self {
        self.raw("\"").escaped(text).raw("\"")
    }

    /// The next key of an object, with its comma and colon.
    #[inline]
    fn key(&mut self, name: impl AsRef<[u8]>) -> &mut Self {
        self.comma().string(name).raw(":")
    }

    #[inline]
    fn integer(&mut self, value: impl itoa::Integer) -> &mut Self {
        self.raw(itoa::Buffer::new().format(value))
    }

    fn integers<T: itoa::Integer>(&mut self, values: impl IntoIterator<Item = T>) -> &mut Self {
        self.raw("[");
        for value in values {
            self.comma().integer(value);
        }
        self.raw("]")
    }

    /// A number, or `null` for what JSON cannot spell.
    #[inline]
    fn float(&mut self, value: f64) -> &mut Self {
        if value.is_finite() {
            self.raw(zmij::Buffer::new().format_finite(value))
        } else {
            self.raw("null")
        }
    }
}

impl Json for Vec<u8> {
    #[inline(always)]
    fn raw(&mut self, text: impl AsRef<[u8]>) -> &mut Self {
        self.extend_from_slice(text.as_ref());
        self
    }

    #[inline]
    fn escaped(&mut self, text: impl AsRef<[u8]>) -> &mut Self {
        let mut rest = text.as_ref();
        loop {
            let (plain, special) = rest.split_at(find_special::<false>(rest));
            self.extend_from_slice(plain);
            let Some((&byte, after)) = special.split_first() else { return self };
            escape(self, byte);
            rest = after;
        }
    }

    #[inline]
    fn comma(&mut self) -> &mut Self {
        if !matches!(self.last(), None | Some(b'[' | b'{')) {
            self.push(b',');
        }
        self
    }
}

#[inline]
pub fn needs_no_escapes(text: &str) -> bool {
    find_special::<false>(text.as_bytes()) == text.len()
}

fn escape(out: &mut Vec<u8>, byte: u8) {
    let hex = |digit: u8| b"0123456789abcdef"[usize::from(digit)];
    match byte {
        b'\n' => out.raw("\\n"),
        b'\r' => out.raw("\\r"),
        b'\t' => out.raw("\\t"),
        b'"' | b'\\' => out.raw([b'\\', byte]),
        _ => out.raw("\\u00").raw([hex(byte >> 4), hex(byte & 15)]),
    };
}

/// Copies the reader's next value as compact, strict JSON.
pub fn compact(reader: &mut Reader<'_>, out: &mut Vec<u8>) -> Result<()> {
    match reader.kind()? {
        Kind::String => out.string(reader.string()?.bytes()),
        Kind::Array => {
            out.raw("[");
            reader.array(|reader| compact(reader, out.comma()))?;
            out.raw("]")
        }
        Kind::Object => {
            out.raw("{");
            reader.object(|reader, key| compact(reader, out.key(key.bytes())))?;
            out.raw("}")
        }
        _ => match reader.skip()? {
            b"NaN" | b"Infinity" | b"-Infinity" => out.raw("null"),
            scalar => out.raw(scalar),
        },
    };
    Ok(())
}

/// A valid value as compact, strict JSON text.
pub fn compact_text(value: &[u8]) -> String {
    let mut out = Vec::with_capacity(value.len());
    let _ = compact(&mut Reader::trusted(value), &mut out);
    String::from_utf8_lossy(&out).into_owned()
}
