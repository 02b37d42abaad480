//! A failure in this API's terms.

use crate::model::event::{ErrorKind, Failure};
use crate::syntax::json::{self, write::Json};

/// The codes that go out as they came: those by which Codex decides what to do, and the SDK's.
const KNOWN_CODES: &str = "context_length_exceeded insufficient_quota rate_limit_exceeded \
    server_is_overloaded invalid_prompt vector_store_timeout invalid_image invalid_image_format \
    invalid_base64_image invalid_image_url image_too_large image_too_small image_parse_error \
    image_content_policy_violation invalid_image_mode image_file_too_large \
    unsupported_image_media_type empty_image_file failed_to_download_image image_file_not_found \
    data_residency_mismatch bio_policy misalignment_policy_violation";

/// Writes the members of an `error` event. The SDK's type has them at the top, but it raises only
/// if they are under `error`, where OpenAI itself puts them. So they stand in both places.
pub fn write_event_members(failure: &Failure<'_>, out: &mut Vec<u8>) {
    let failure = &failure.in_openais_words();
    let code = if failure.code == b"null" { failure.kind.into() } else { failure.code_text() };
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
    let given = failure.code_text();
    let known = KNOWN_CODES.split(' ').find(|&it| it == given || it == failure.kind);
    let code = match (ErrorKind::of(failure), known) {
        (ErrorKind::ContextOverflow, _) => "context_length_exceeded",
        (_, Some(known)) => known,
        (ErrorKind::RateLimit, None) => "rate_limit_exceeded",
        (ErrorKind::Billing, None) => "insufficient_quota",
        (ErrorKind::InvalidRequest | ErrorKind::TooLarge, None) => "invalid_prompt",
        // These would fail again too, and Codex stops retrying only for this code.
        (ErrorKind::Authentication | ErrorKind::Permission | ErrorKind::NotFound, None)
            if failure.kind == "invalid_request_error" =>
        {
            "invalid_prompt"
        }
        (_, None) => "server_error",
    };
    let mut out = Vec::new();
    out.raw("{").key("code").string(code).key("message").string(failure.message).raw("}");
    out
}
