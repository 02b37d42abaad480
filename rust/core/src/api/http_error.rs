//! How a client of each API is told of a failure, outside the events of its stream.

use super::{messages, report};
use crate::model::event::{Api, ErrorKind, Failure};
use crate::syntax::json::{self, quoted, write::Json};
use crate::{Error, Limits};

/// Whether this is an overflow that a client of `api` would not know for one.
pub fn needs_rewording(api: Api, failure: &Failure<'_>) -> bool {
    let is_known = match api {
        Api::Messages => messages::says_overflow(failure.message),
        Api::Chat | Api::Completions | Api::Responses => {
            failure.code == failure.in_openais_words().code
        }
        Api::Gemini | Api::Sglang => true,
    };
    !is_known && ErrorKind::of(failure) == ErrorKind::ContextOverflow
}

/// The status and the body that tell a client of `api` about a failure that had this status.
pub fn http_error(api: Api, status: u16, failure: &Failure<'_>) -> (u16, Vec<u8>) {
    let failure = &failure.in_openais_words();
    let is_overflow = ErrorKind::of(failure) == ErrorKind::ContextOverflow;
    let (mut status, mut body) = (if is_overflow { 400 } else { status }, b"{".to_vec());
    match api {
        Api::Messages => {
            let usual = if status < 500 { ErrorKind::InvalidRequest } else { ErrorKind::Server };
            let kind = ErrorKind::of_word(&status.to_string()).unwrap_or(usual);
            let kind = if is_overflow { ErrorKind::ContextOverflow } else { kind };
            if (status, failure.kind) == (503, "overloaded_error") {
                status = 529;
            }
            messages::write_error(kind, failure.message, body.key("type").string("error"));
            // On this code the SDK's tool runner sends the whole conversation instead.
            if failure.code == b"\"thread_unsupported_request\"" {
                body.pop();
                body.key("details").raw("{").key("error_code").raw(failure.code).raw("}}");
            }
        }
        Api::Responses if failure.code != b"null" => {
            Failure { code: &quoted(&failure.code_text()), ..*failure }.write(body.key("error"));
        }
        Api::Chat | Api::Completions | Api::Responses | Api::Gemini | Api::Sglang => {
            failure.write(body.key("error"));
        }
    }
    body.push(b'}');
    (status, body)
}

/// The status and the body that tell a client of `api` about an upstream's HTTP error.
pub fn convert_error(status: u16, body: &[u8], api: Api) -> (u16, Vec<u8>) {
    const LONGEST_TEXT: usize = 2000;
    let mut value = json::check(body, &Limits::DEFAULT).unwrap_or_default();
    // Gemini puts the error of a stream in a list.
    json::items(value, |item| value = item);
    let [kind, inner] = json::pick(value, ["type", "error"]);
    let error = match String::from_utf8_lossy(&body[..body.len().min(LONGEST_TEXT)]).trim() {
        _ if inner.starts_with(b"{") => report::read_error(inner, value),
        _ if value.starts_with(b"{") && !json::is_blank(value) => report::read_error(value, value),
        // A proxy's page is no message, and may name hosts that the client should not know of.
        text if text.is_empty() || text.starts_with(['<', '{']) => {
            Error::upstream_text(&format!("the upstream answered with HTTP status {status}"))
        }
        text => Error::upstream_text(text),
    };
    Failure::of_error(&error, |failure| {
        let is_anthropics = kind == b"\"error\"" && json::member(inner, "message").is_some();
        if api == Api::Messages && is_anthropics && status >= 400 && !needs_rewording(api, &failure)
        {
            // Its clients act on the details and on the exact words.
            return (status, body.to_vec());
        }
        let status = match status {
            529 if api != Api::Messages => 503,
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
        let code =
            if failure.code == b"null" && status == 429 { code.as_bytes() } else { failure.code };
        http_error(api, status, &Failure { code, ..failure })
    })
}
