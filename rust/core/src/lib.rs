//! The wire layer of LLM serving: bytes in, values out, no I/O and no Python.

#![deny(missing_docs)]

pub mod api;
#[cfg(test)]
mod cuts;
pub mod decode;
mod error;
mod limits;
pub mod markup;
pub mod model;
pub mod pipeline;
pub mod prompt;
pub mod syntax;
pub mod tokens;

use error::excerpt;
pub use error::{Error, Upstream};
pub use limits::{Limit, Limits};

/// `prefix` and 128 random bits.
fn random_id(prefix: &str) -> String {
    format!("{prefix}{:032x}", random_bits())
}

/// The bits come from the system each time, so a fork cannot repeat them.
fn random_bits() -> u128 {
    let mut bits = [0; 16];
    if getrandom::fill(&mut bits).is_err() {
        let now = std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
        return now ^ u128::from(std::process::id()) << 96;
    }
    u128::from_le_bytes(bits)
}

/// The time in seconds since 1970.
fn now() -> i64 {
    std::time::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_secs() as i64)
}

/// Empties a reusable buffer, giving its memory back if one large item stretched it past `keep`.
#[inline]
pub fn recycle<T>(buffer: &mut Vec<T>, keep: usize) {
    if buffer.capacity() > keep {
        *buffer = Vec::new();
    }
    buffer.clear();
}
