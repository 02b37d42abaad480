//! The ways a stream fails.

use std::fmt;

use crate::Limit;

#[derive(Clone, Debug, PartialEq)]
pub enum Error {
    Upstream(Box<Upstream>),
    Truncated(String),
    Malformed(String),
    Limit(Limit, usize),
    /// The caller's own mistake. The object it was made on is unchanged.
    Argument(String),
}

/// A failure that the server reported. All but `message` are JSON text.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Upstream {
    pub message: String,
    pub kind: Option<Vec<u8>>,
    pub code: Option<Vec<u8>>,
    pub body: Option<Vec<u8>>,
}

impl Error {
    pub fn upstream_text(message: &str) -> Self {
        let message = if message.is_empty() { "unknown error" } else { message };
        Self::Upstream(Box::new(Upstream { message: message.to_owned(), ..Upstream::default() }))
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

/// The start of `bytes`, quoted and with control characters escaped, for a message.
pub(crate) fn excerpt(bytes: &[u8]) -> String {
    const SHOWN: usize = 60;
    let more = if bytes.len() > SHOWN { "..." } else { "" };
    let text = String::from_utf8_lossy(&bytes[..bytes.len().min(SHOWN)]);
    format!("'{}'{more}", text.escape_debug().to_string().replace("\\\"", "\""))
}
