//! The one error type of the core.
//!
//! Each variant says whose fault the failure is, and becomes an exception of its own in Python. A
//! message that quotes input shortens it and escapes its control characters.

use std::fmt;

use crate::Limit;

/// Why a stream or a call failed.
#[derive(Clone, Debug, PartialEq)]
pub enum Error {
    /// The server reported a failure of its own.
    Upstream(Box<Upstream>),
    /// The input ended before the response was complete. The text says where.
    Truncated(String),
    /// The input is not what the API allows. The text says what was expected.
    Malformed(String),
    /// The input exceeded this limit, which had this value.
    Limit(Limit, usize),
    /// The caller passed something invalid. The object that was called is unchanged.
    Argument(String),
}

/// A failure that the server reported.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Upstream {
    /// The server's description of the failure.
    pub message: String,
    /// The error's type as JSON text, if the server gave one.
    pub kind: Option<Vec<u8>>,
    /// The error's code or HTTP status as JSON text, if the server gave one.
    pub code: Option<Vec<u8>>,
    /// The whole JSON text in which the report came.
    pub body: Option<Vec<u8>>,
}

impl Error {
    /// Makes the error for a failure that the server reported in plain text.
    pub fn upstream_text(message: &str) -> Self {
        let message = if message.is_empty() { "unknown error" } else { message };
        Self::Upstream(Box::new(Upstream { message: message.to_owned(), ..Upstream::default() }))
    }

    /// The message without its excerpt of the input, which may hold what only the operator should see.
    pub fn for_client(&self) -> String {
        let mut message = self.to_string();
        if let Self::Malformed(_) = self {
            let starts = BEFORE_EXCERPT.iter().filter_map(|words| message.find(words));
            message.truncate(starts.min().unwrap_or(message.len()));
        }
        message
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Upstream(upstream) => f.write_str(&upstream.message),
            Self::Truncated(text) | Self::Malformed(text) | Self::Argument(text) => {
                f.write_str(text)
            }
            Self::Limit(limit, value) => {
                let name = limit.name();
                write!(f, "{name} limit of {value} exceeded; raise it with Limits({name}=...)")
            }
        }
    }
}

impl std::error::Error for Error {}

/// The words with which a message about malformed input leads up to its [`excerpt`].
const BEFORE_EXCERPT: [&str; 3] = [", found '", ": '", ", and are '"];

/// The start of `bytes`, quoted and with control characters escaped, for a message.
pub(crate) fn excerpt(bytes: &[u8]) -> String {
    const SHOWN: usize = 60;
    let more = if bytes.len() > SHOWN { "..." } else { "" };
    let text = String::from_utf8_lossy(&bytes[..bytes.len().min(SHOWN)]);
    format!("'{}'{more}", text.escape_debug().to_string().replace("\\\"", "\""))
}
