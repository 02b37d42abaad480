//! Reads a server's own report of a failure. All APIs use much the same few keys for it.

use crate::syntax::json::{self, Reader};
use crate::{Error, Limits, Upstream};

/// Whether the JSON text of an `error` member, which is empty if there is none, reports an error.
#[inline]
pub fn is_reportable(error: &[u8]) -> bool {
    !error.is_empty() && error != b"false" && !json::is_blank(error)
}

/// The error that `report` describes. It is a checked JSON value that was found within `body`.
pub fn read_error(report: &[u8], body: &[u8]) -> Error {
    let first_of = |value, keys: &[&str]| {
        keys.iter().find_map(|key| json::member(value, key).filter(|v| !json::is_blank(v)))
    };
    let described = first_of(report, &["message", "detail", "error"]).unwrap_or(report);
    let message = match Reader::trusted(described).string() {
        Ok(text) => text.decode().into_owned(),
        Err(_) => String::from_utf8_lossy(described).into_owned(),
    };
    let kind = first_of(report, &["type", "error_type"]).or(first_of(body, &["error_type"]));
    let code = first_of(report, &["code", "status_code"]).or(first_of(body, &["status_code"]));
    Error::Upstream(Box::new(Upstream {
        message,
        kind: kind.map(<[u8]>::to_vec),
        code: code.map(<[u8]>::to_vec),
        body: Some(body.to_vec()),
    }))
}

/// The error in an SSE event named `error`, whose data need not be JSON and may be missing.
pub fn read_error_event(data: &str, comments: &[String]) -> Error {
    let data = data.trim_ascii();
    match json::check(data.as_bytes(), &Limits::DEFAULT) {
        Ok(value) if is_reportable(value) => read_error(value, value),
        Err(_) if !data.is_empty() => Error::upstream_text(data),
        _ => Error::upstream_text(&comments.join(", ")),
    }
}
