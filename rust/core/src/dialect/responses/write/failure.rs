//! A failure in this API's terms.

use std::borrow::Cow;

use crate::event::Failure;
use crate::syntax::json::{self, write::Json};

/// The codes that go out as they came: those by which Codex decides what to do, and the SDK's.
const KNOWN_CODES: &str = "context_length_exceeded insufficient_quota rate_limit_exceeded \
    server_is_overloaded invalid_prompt vector_store_timeout invalid_image invalid_image_format \
    invalid_base64_image invalid_image_url image_too_large image_too_small image_parse_error \
    image_content_policy_violation invalid_image_mode image_file_too_large \
    unsupported_image_media_type empty_image_file failed_to_download_image image_file_not_found \
    data_residency_mismatch bio_policy misalignment_policy_violation";

/// How servers that have no code for it say that a prompt does not fit.
const TOO_LONG: [&str; 4] = [
    "prompt is too long",
    "maximum context length",
    "context window",
    "exceeds the maximum number of tokens",
];

fn code_text<'a>(failure: &Failure<'a>) -> Cow<'a, str> {
    json::as_text(failure.code).unwrap_or_else(|| String::from_utf8_lossy(failure.code))
}

/// Writes the members of an `error` event. The SDK's type has them at the top, but it raises only
/// if they are under `error`, where OpenAI itself puts them. So they stand in both places.
pub fn write_event_members(failure: &Failure<'_>, out: &mut Vec<u8>) {
    let code = if failure.code == b"null" { failure.kind.into() } else { code_text(failure) };
    out.key("code").string(&*code).key("message").string(failure.message).key("param");
    match failure.param {
        Some(param) => out.string(param),
        None => out.raw("null"),
    };
    // Chat may have a status as the code, but here a code is a string or null.
    let code = if failure.code == b"null" { b"null".to_vec() } else { json::quoted(&code) };
    Failure { code: &code, ..*failure }.write(out.key("error"));
}

/// The `error` of a failed response. Codex retries a `server_error`, and so any overload.
pub fn response_error(failure: &Failure<'_>) -> Vec<u8> {
    let (code, kind) = (code_text(failure), failure.kind);
    let is_any = |words: &[&str]| words.contains(&&*code) || words.contains(&kind);
    let code = match KNOWN_CODES.split(' ').find(|it| is_any(&[it])) {
        Some(known) => known,
        None if is_any(&["429", "rate_limit_error", "RESOURCE_EXHAUSTED"]) => "rate_limit_exceeded",
        None if is_any(&["402", "billing_error"]) => "insufficient_quota",
        None if TOO_LONG.iter().any(|it| failure.message.contains(it)) => "context_length_exceeded",
        None if is_any(&["400", "invalid_request_error", "INVALID_ARGUMENT"]) => "invalid_prompt",
        None => "server_error",
    };
    let mut out = Vec::new();
    out.raw("{").key("code").string(code).key("message").string(failure.message).raw("}");
    out
}
