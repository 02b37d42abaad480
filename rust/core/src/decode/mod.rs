//! Turns an engine's steps into events: it detokenizes, matches stops and parses markup.
//!
//! All choices of a request share one immutable [`Rules`], and each has its own small
//! [`ChoiceDecoder`]. Nothing here writes a frame or decides when one is due, so a decoder never
//! emits a flush. A choice emits one finish at most, and nothing after it.

mod choice;
mod echo;
mod engine_parsed;
mod engine_text;
mod notes;
mod rules;
mod step;
mod stop_matcher;
mod stopping;
mod surrogates;
mod text;
#[cfg(test)]
mod text_tests;

pub use choice::{ChoiceDecoder, PlainToken};
pub use engine_parsed::CallPiece;
pub use notes::NotesFirst;
pub use rules::{OutputOptions, Rules};
pub use step::Step;
pub use stop_matcher::StopMatcher;
pub use stopping::StopConditions;
pub use surrogates::{Halves, PairJoiner};
pub use text::{TextRules, TextState};

/// How many characters UTF-8 text has. Bytes that are only a part of one count with its first.
fn characters(text: &[u8]) -> u64 {
    text.iter().filter(|&&byte| byte & 0xC0 != 0x80).count() as u64
}
