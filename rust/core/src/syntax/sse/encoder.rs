//! Writes events as bytes. No text in an [`Event`] can start another field or event.

use crate::Error;
use crate::syntax::json::write::Json;

/// An event to write. A field that is `None` is left out.
#[derive(Clone, Copy, Debug, Default)]
pub struct Event<'a> {
    /// The data, which may span lines.
    pub data: Option<&'a str>,
    /// The `event:` field.
    pub name: Option<&'a str>,
    /// The `id:` field, which a client sends back when it reconnects.
    pub id: Option<&'a str>,
    /// How many milliseconds a client should wait before it reconnects.
    pub retry: Option<u64>,
    /// A comment, which may span lines. Clients ignore it.
    pub comment: Option<&'a str>,
}

impl Event<'_> {
    /// Appends the event to `out`. Each line of the data or the comment becomes a field of its own.
    /// It fails, and writes nothing, if the name or id holds a line break or the id holds NUL.
    pub fn write(&self, out: &mut Vec<u8>) -> Result<(), Error> {
        if self.name.is_some_and(|name| name.contains(['\r', '\n'])) {
            return Err(Error::Argument("event must not contain a line break".into()));
        }
        if self.id.is_some_and(|id| id.contains(['\r', '\n', '\0'])) {
            return Err(Error::Argument("id must not contain a line break or NUL".into()));
        }
        let retry = self.retry.map(|milliseconds| milliseconds.to_string());
        let fields = [
            ("event: ", self.name),
            ("id: ", self.id),
            ("retry: ", retry.as_deref()),
            (": ", self.comment),
            ("data: ", self.data),
        ];
        for (field, value) in fields {
            let Some(mut rest) = value.map(str::as_bytes) else { continue };
            while let Some(end) = memchr::memchr2(b'\r', b'\n', rest) {
                out.raw(field).raw(&rest[..end]).raw("\n");
                rest = &rest[end + if rest[end..].starts_with(b"\r\n") { 2 } else { 1 }..];
            }
            out.raw(field).raw(rest).raw("\n");
        }
        out.raw("\n");
        Ok(())
    }
}

/// Writes an event whose data `write_data` appends. An empty name is left out. The caller must make
/// sure that neither the name nor the data holds a line break.
#[inline]
pub fn write_event(out: &mut Vec<u8>, name: &[u8], write_data: impl FnOnce(&mut Vec<u8>)) {
    if !name.is_empty() {
        out.raw("event: ").raw(name).raw("\n");
    }
    write_data(out.raw("data: "));
    out.raw("\n\n");
}

/// An event that holds one piece of text between fixed bytes, as nearly every event does.
#[derive(Clone, Copy, Debug)]
pub struct TextFrame<'a> {
    /// The bytes up to and including the opening quote of the text.
    pub lead: &'a [u8],
    /// The text, not yet escaped.
    pub text: &'a str,
    /// The bytes from the closing quote on.
    pub tail: &'a [u8],
    /// False if the text is known to need no escapes.
    pub may_need_escapes: bool,
}

impl<'a> TextFrame<'a> {
    /// The frame's bytes, if they can be had without writing any.
    #[inline(always)]
    pub fn parts(self) -> Option<[&'a [u8]; 3]> {
        (!self.may_need_escapes).then_some([self.lead, self.text.as_bytes(), self.tail])
    }

    /// Appends the frame to `out`.
    #[inline(always)]
    pub fn write(self, out: &mut Vec<u8>) {
        let Some(parts) = self.parts() else { return self.write_escaped(out) };
        out.reserve(parts.iter().map(|part| part.len()).sum());
        let mut length = out.len();
        // SAFETY: there is now room for all the parts, and `length` only grows by what is written.
        // The parts are borrowed apart from `out`, so they do not overlap it.
        unsafe {
            for part in parts {
                out.as_mut_ptr().add(length).copy_from_nonoverlapping(part.as_ptr(), part.len());
                length += part.len();
            }
            out.set_len(length);
        }
    }

    #[inline]
    fn write_escaped(self, out: &mut Vec<u8>) {
        out.raw(self.lead).escaped(self.text).raw(self.tail);
    }
}
