//! Writes a failure as Anthropic's error, whose few types tell a client whether to try again.

use super::frames::write_event;
use crate::model::event::{ErrorKind, Failure};
use crate::syntax::json::write::Json;

/// Claude Code and LangChain know an overflow only by these words.
const OVERFLOW_WORDS: [&str; 2] = ["prompt is too long", "`max_tokens` exceed context limit"];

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
pub fn write_error(kind: ErrorKind, message: &str, out: &mut Vec<u8>) {
    out.key("error").raw("{").key("type").string(error_type(kind)).key("message").raw("\"");
    if kind == ErrorKind::ContextOverflow && !says_overflow(message) {
        out.raw(OVERFLOW_WORDS[0]).raw(": ");
    }
    out.escaped(message).raw("\"}");
}

pub(super) fn write(failure: &Failure<'_>, out: &mut Vec<u8>) {
    write_event(out, "error", |out| write_error(ErrorKind::of(failure), failure.message, out));
}
