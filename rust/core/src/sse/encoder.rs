//! Events to bytes.

use crate::Error;
use crate::json::write::Json;

#[derive(Clone, Copy, Debug, Default)]
pub struct Event<'a> {
    pub data: Option<&'a str>,
    pub name: Option<&'a str>,
    pub id: Option<&'a str>,
    pub retry: Option<u64>,
    pub comment: Option<&'a str>,
}

impl Event<'_> {
    /// Writes the event. Data and comments get one field a line; a name or id that would need
    /// several lines is refused.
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
