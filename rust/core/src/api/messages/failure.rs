//! Writes a failure as Anthropic's error, whose few types tell a client whether to try again.

use super::frames::write_event;
use crate::model::event::{ErrorKind, Failure};
use crate::syntax::json::write::Json;

/// Claude Code and LangChain know an overflow only by these words.
const OVERFLOW_WORDS: [&str; 2] = ["prompt is too long", "`max_tokens` exceed context limit"];

pub const OVERLOADED_STATUS: u16 = 529;

fn error_type(kind: ErrorKind) -> &'static str {
    match kind {
        ErrorKind::InvalidRequest | ErrorKind::ContextOverflow => "invalid_request_error",
        ErrorKind::Authentication => "authentication_error",
        ErrorKind::Billing => "billing_error",
        ErrorKind::Permission => "permission_error",
        ErrorKind::NotFound => "not_found_error",
        ErrorKind::TooLarge => "request_too_large",
        ErrorKind::RateLimit => "rate_limit_error",
        ErrorKind::Timeout => "timeout_error",
        ErrorKind::Overloaded => "overloaded_error",
        ErrorKind::Server => "api_error",
    }
}

/// Whether a client would know this message for that of an overflow.
pub fn says_overflow(message: &str) -> bool {
    OVERFLOW_WORDS.iter().any(|words| message.contains(words))
}

/// Writes the member `error`, of an event or of an HTTP error's body.
fn write_error(kind: ErrorKind, message: &str, out: &mut Vec<u8>) {
    out.key("error").raw("{").key("type").string(error_type(kind)).key("message").raw("\"");
    if kind == ErrorKind::ContextOverflow && !says_overflow(message) {
        out.raw(OVERFLOW_WORDS[0]).raw(": ");
    }
    out.escaped(message).raw("\"}");
}

pub(super) fn write(failure: &Failure<'_>, out: &mut Vec<u8>) {
    write_event(out, "error", |out| write_error(ErrorKind::of(failure), failure.message, out));
}

/// Writes the members of an HTTP error's body, and returns its status.
pub fn write_http_error(status: u16, failure: &Failure<'_>, out: &mut Vec<u8>) -> u16 {
    let usual = if status < 500 { ErrorKind::InvalidRequest } else { ErrorKind::Server };
    let kind = match ErrorKind::of(failure) {
        ErrorKind::ContextOverflow => ErrorKind::ContextOverflow,
        _ => ErrorKind::of_word(&status.to_string()).unwrap_or(usual),
    };
    write_error(kind, failure.message, out.key("type").string("error"));
    // On this code the SDK's tool runner sends the whole conversation instead.
    if failure.code == b"\"thread_unsupported_request\"" {
        out.pop();
        out.key("details").raw("{").key("error_code").raw(failure.code).raw("}}");
    }
    if (status, failure.kind) == (503, "overloaded_error") { OVERLOADED_STATUS } else { status }
}
