//! Reads a server's report of a failure, and writes the HTTP error that tells a client of one.
//!
//! All APIs use much the same few keys for a report. The forms that differ are each in its folder.

use super::protocol;
use crate::model::event::{Api, ErrorKind, Failure};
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

/// Whether this is an overflow that a client of `api` would not know for one.
pub fn needs_rewording(api: Api, failure: &Failure<'_>) -> bool {
    !protocol(api).knows_overflow(failure) && ErrorKind::of(failure) == ErrorKind::ContextOverflow
}

/// The status and the body that tell a client of `api` about a failure that had this status.
pub fn http_error(api: Api, status: u16, failure: &Failure<'_>) -> (u16, Vec<u8>) {
    let (failure, mut body) = (&failure.in_openais_words(), b"{".to_vec());
    let status = if ErrorKind::of(failure) == ErrorKind::ContextOverflow { 400 } else { status };
    let status = protocol(api).write_http_error(status, failure, &mut body);
    body.push(b'}');
    (status, body)
}

/// The status and the body that tell a client of `api` about an upstream's HTTP error.
pub fn convert_error(status: u16, body: &[u8], api: Api) -> (u16, Vec<u8>) {
    const LONGEST_TEXT: usize = 2000;
    let mut value = json::check(body, &Limits::DEFAULT).unwrap_or_default();
    // Gemini puts the error of a stream in a list.
    json::items(value, |item| value = item);
    let [inner] = json::pick(value, ["error"]);
    let error = match String::from_utf8_lossy(&body[..body.len().min(LONGEST_TEXT)]).trim() {
        _ if inner.starts_with(b"{") => read_error(inner, value),
        _ if value.starts_with(b"{") && !json::is_blank(value) => read_error(value, value),
        // A proxy's page is no message, and may name hosts that the client should not know of.
        text if text.is_empty() || text.starts_with(['<', '{']) => {
            Error::upstream_text(&format!("the upstream answered with HTTP status {status}"))
        }
        text => Error::upstream_text(text),
    };
    Failure::of_error(&error, |failure| {
        if protocol(api).needs_exact_error(value)
            && status >= 400
            && !needs_rewording(api, &failure)
        {
            return (status, body.to_vec());
        }
        let status = match status {
            529 => protocol(api).overloaded_status(),
            400..600 => status,
            _ => 502,
        };
        let is_untyped = failure.kind == "server_error" && status < 500;
        let failure = Failure {
            kind: if is_untyped { "invalid_request_error" } else { failure.kind },
            ..failure
        };
        // A rate limit may speak of tokens in an overflow's words, so the status must count too.
        let code = status.to_string();
        let needs_code =
            failure.code == b"null" || ErrorKind::of(&failure) == ErrorKind::ContextOverflow;
        let code = if needs_code && status == 429 { code.as_bytes() } else { failure.code };
        http_error(api, status, &Failure { code, ..failure })
    })
}
