//! Writes a failure as Anthropic's error event, whose few types tell a client whether to try again.

use super::frames::write_event;
use crate::event::Failure;
use crate::syntax::json::{self, write::Json};

/// Each type, with the HTTP statuses and other APIs' types and codes that mean the same.
const TYPES: [(&str, &[&str]); 10] = [
    (
        "invalid_request_error",
        &[
            "400",
            "422",
            "BadRequestError",
            "INVALID_ARGUMENT",
            "FAILED_PRECONDITION",
            "context_length_exceeded",
            "invalid_prompt",
        ],
    ),
    ("authentication_error", &["401", "invalid_api_key", "UNAUTHENTICATED"]),
    ("billing_error", &["402", "insufficient_quota"]),
    ("permission_error", &["403", "PERMISSION_DENIED"]),
    ("not_found_error", &["404", "NotFoundError", "model_not_found", "NOT_FOUND"]),
    ("request_too_large", &["413"]),
    ("rate_limit_error", &["429", "rate_limit_exceeded", "RESOURCE_EXHAUSTED"]),
    ("api_error", &[]),
    ("timeout_error", &["408", "504", "timeout", "DEADLINE_EXCEEDED"]),
    ("overloaded_error", &["503", "529", "server_is_overloaded", "slow_down", "UNAVAILABLE"]),
];

/// The error type for an HTTP status, or for any API's type or code, if Anthropic has one.
pub fn error_type(word: &str) -> Option<&'static str> {
    TYPES.iter().find(|(name, others)| *name == word || others.contains(&word)).map(|it| it.0)
}

pub(super) fn write(failure: &Failure<'_>, out: &mut Vec<u8>) {
    let code = json::as_text(failure.code).unwrap_or_else(|| String::from_utf8_lossy(failure.code));
    // OpenAI gives this type to a wrong key and to an unknown model too, so the code says more.
    let words = match failure.kind {
        "invalid_request_error" => [&*code, failure.kind],
        _ => [failure.kind, &*code],
    };
    let kind = words.into_iter().find_map(error_type).unwrap_or("api_error");
    write_event(out, "error", |out| {
        out.key("error").raw("{").key("type").string(kind);
        out.key("message").string(failure.message).raw("}");
    });
}
