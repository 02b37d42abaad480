//! A failure as a client is told of it.

use std::borrow::Cow;

use crate::syntax::json::{self, write::Json};
use crate::{Error, Upstream};

/// The members of OpenAI's error object, from which every writer makes its own API's error.
#[derive(Clone, Copy, Debug)]
pub struct Failure<'a> {
    /// What went wrong, in words.
    pub message: &'a str,
    /// The error's `type`, such as `server_error`.
    pub kind: &'a str,
    /// The error's `code` as JSON text: a string, a number such as an HTTP status, or `null`.
    pub code: &'a [u8],
    /// The request field at fault, if one is.
    pub param: Option<&'a str>,
}

impl<'a> Failure<'a> {
    /// A server error without a code.
    pub fn new(message: &'a str) -> Self {
        Self { message, kind: "server_error", code: b"null", param: None }
    }

    /// Calls `report` with the failure that tells a client of `error`.
    pub fn of_error<T>(error: &Error, report: impl FnOnce(Failure<'_>) -> T) -> T {
        let message = error.for_client();
        let code: &[u8] = match error {
            Error::Upstream(upstream) => {
                let is_scalar = |code: &&[u8]| matches!(code[0], b'"' | b'0'..=b'9');
                let kind = upstream.kind.as_deref().and_then(json::as_text);
                let body = upstream.body.as_deref().unwrap_or_default();
                let param = json::member(json::member(body, "error").unwrap_or(body), "param");
                return report(Failure {
                    message: &message,
                    kind: &kind.unwrap_or(Cow::Borrowed("server_error")),
                    code: upstream.code.as_deref().filter(is_scalar).unwrap_or(b"null"),
                    param: param.and_then(json::as_text).as_deref(),
                });
            }
            Error::Truncated(_) => b"\"truncated_stream\"",
            Error::Malformed(_) => b"\"malformed_stream\"",
            Error::Limit(..) => b"\"limit_exceeded\"",
            Error::Argument(_) => b"null",
        };
        report(Failure { code, ..Failure::new(&message) })
    }

    /// The error that a client would raise for this failure.
    pub fn to_error(&self) -> Error {
        let (mut kind, mut body) = (Vec::new(), Vec::new());
        self.write(body.raw("{\"error\":"));
        body.raw("}");
        kind.string(self.kind);
        let code = (self.code != b"null").then(|| self.code.to_vec());
        let message = self.message.to_owned();
        Error::Upstream(Box::new(Upstream { message, kind: Some(kind), code, body: Some(body) }))
    }

    /// Writes OpenAI's error object.
    pub fn write(&self, out: &mut Vec<u8>) {
        out.raw("{").key("message").string(self.message).key("type").string(self.kind).key("param");
        match self.param {
            Some(param) => out.string(param),
            None => out.raw("null"),
        };
        out.key("code").raw(self.code).raw("}");
    }
}
