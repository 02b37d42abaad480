//! An engine's steps to events.

mod stopping;
mod text;

pub use stopping::StopConditions;
pub use text::{TextRules, TextState};
