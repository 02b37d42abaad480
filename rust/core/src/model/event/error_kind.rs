//! The kinds of error that clients tell apart, and the words that servers have for each.

use std::borrow::Cow;

use super::Failure;
use crate::syntax::json;

/// What an error tells a client to do, whichever API reported it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// The request is wrong, and would fail again.
    InvalidRequest,
    /// The prompt does not fit the model's context. Agents compact their history and try again.
    ContextOverflow,
    /// The key is wrong.
    Authentication,
    /// The account has no credit.
    Billing,
    /// The key may not do this.
    Permission,
    /// There is no such model or route.
    NotFound,
    /// The request has too many bytes.
    TooLarge,
    /// The client should slow down.
    RateLimit,
    /// The server gave up waiting.
    Timeout,
    /// The server is busy.
    Overloaded,
    /// Anything else, which is the server's own fault.
    Server,
}

/// The HTTP statuses, types and codes of each kind.
const WORDS: [(ErrorKind, &str); 11] = [
    (
        ErrorKind::InvalidRequest,
        "400 422 invalid_request_error BadRequestError INVALID_ARGUMENT FAILED_PRECONDITION \
         InvalidArgument Backend.InvalidArgument invalid_prompt invalid_image invalid_image_format \
         invalid_base64_image invalid_image_url image_too_large image_too_small image_parse_error \
         image_content_policy_violation invalid_image_mode image_file_too_large empty_image_file \
         unsupported_image_media_type failed_to_download_image image_file_not_found \
         data_residency_mismatch bio_policy misalignment_policy_violation",
    ),
    (
        ErrorKind::ContextOverflow,
        "context_length_exceeded exceed_context_size_error model_context_window_exceeded \
         prompt_too_long",
    ),
    (ErrorKind::Authentication, "401 authentication_error invalid_api_key UNAUTHENTICATED"),
    (ErrorKind::Billing, "402 billing_error insufficient_quota"),
    (ErrorKind::Permission, "403 permission_error PERMISSION_DENIED"),
    (ErrorKind::NotFound, "404 not_found_error NotFoundError model_not_found NOT_FOUND"),
    (ErrorKind::TooLarge, "413 request_too_large"),
    (ErrorKind::RateLimit, "429 rate_limit_error rate_limit_exceeded RESOURCE_EXHAUSTED"),
    (ErrorKind::Timeout, "504 408 timeout_error timeout DEADLINE_EXCEEDED"),
    (ErrorKind::Overloaded, "503 529 overloaded_error server_is_overloaded slow_down UNAVAILABLE"),
    (ErrorKind::Server, "500 api_error"),
];

/// How servers that have no code for it say that a prompt does not fit.
const OVERFLOW_PHRASES: [&str; 23] = [
    "prompt is too long",
    "input is too long",
    "exceed context limit",
    "maximum prompt length",
    "maximum model length",
    "context length",
    "context_length_exceeded",
    "context window",
    "context size",
    "prompt too long",
    "prompt exceeds max length",
    "prompt token count of",
    "tokens in the prompt cannot exceed",
    "input tokens exceed",
    "too many input tokens",
    "range of input length",
    "maximum allowed input length",
    "tokens) exceeds the maximum allowed length",
    "`inputs` tokens + `max_new_tokens`",
    "token length exceed",
    "exceeds the maximum number of tokens",
    "exceeded model token limit",
    "reduce the length of the messages",
];

impl ErrorKind {
    /// The kind that an HTTP status, or any API's type or code, stands for.
    pub fn of_word(word: &str) -> Option<Self> {
        WORDS.into_iter().find(|(_, words)| words.split(' ').any(|it| it == word)).map(|it| it.0)
    }

    /// The kind of a failure.
    pub fn of(failure: &Failure<'_>) -> Self {
        let (by_type, by_code) = (Self::of_word(failure.kind), Self::of_word(&failure.code_text()));
        let kind = match (by_type, by_code) {
            (_, Some(Self::ContextOverflow)) => Self::ContextOverflow,
            // OpenAI gives this type to a wrong key and to an unknown model too.
            (Some(Self::InvalidRequest), Some(kind)) => kind,
            _ => by_type.or(by_code).unwrap_or(Self::Server),
        };
        let may_overflow = matches!(kind, Self::InvalidRequest | Self::TooLarge | Self::Server);
        let message = failure.message.to_ascii_lowercase();
        match may_overflow && OVERFLOW_PHRASES.iter().any(|it| message.contains(it)) {
            true => Self::ContextOverflow,
            false => kind,
        }
    }

    /// The usual HTTP status of this kind.
    pub fn status(self) -> u16 {
        match self {
            Self::InvalidRequest | Self::ContextOverflow => 400,
            Self::Authentication => 401,
            Self::Billing => 402,
            Self::Permission => 403,
            Self::NotFound => 404,
            Self::TooLarge => 413,
            Self::RateLimit => 429,
            Self::Server => 500,
            Self::Overloaded => 503,
            Self::Timeout => 504,
        }
    }
}

impl<'a> Failure<'a> {
    /// The code as text, be it a string or a status.
    pub fn code_text(&self) -> Cow<'a, str> {
        json::as_text(self.code).unwrap_or_else(|| String::from_utf8_lossy(self.code))
    }

    /// Whether it already has the code that [`in_openais_words`](Self::in_openais_words) gives.
    pub fn has_openais_code(&self) -> bool {
        self.code == self.in_openais_words().code
    }

    /// This failure with the type and code by which OpenAI's clients know an overflow, if it is one.
    pub fn in_openais_words(&self) -> Self {
        let (kind, code) = ("invalid_request_error", b"\"context_length_exceeded\"");
        match ErrorKind::of(self) {
            ErrorKind::ContextOverflow => Self { kind, code, ..*self },
            _ => *self,
        }
    }
}
