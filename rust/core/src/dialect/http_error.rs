//! How a client of each API is told of a failure, outside the events of its stream.

use super::messages;
use crate::event::{Api, ErrorKind, Failure};
use crate::syntax::json::{quoted, write::Json};

/// Whether this is an overflow that a client of `api` would not know for one.
pub fn needs_rewording(api: Api, failure: &Failure<'_>) -> bool {
    let is_known = match api {
        Api::Messages => messages::says_overflow(failure.message),
        Api::Chat | Api::Completions | Api::Responses => failure.code == failure.in_openais_words().code,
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
