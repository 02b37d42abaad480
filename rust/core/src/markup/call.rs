//! What the parsers of a call's body share.
//!
//! A call emits nothing until its name is known, and once it is sent it is never taken back.

use super::Emitter;
use crate::event::Block;

/// How far a body parser got with its input.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Progress {
    /// All input was consumed.
    Going,
    /// The call is over or broken. This text was consumed but is not part of it.
    Over(String),
}

/// A call being read. Until its name is sent it may still turn out to be plain text.
#[derive(Clone, Debug, Default)]
pub(super) struct Call {
    pub number: usize,
    /// All its text so far, while it is not yet sent.
    pub unsent_text: Option<String>,
    pub may_open: bool,
}

impl Call {
    pub fn is_sent(&self) -> bool {
        self.unsent_text.is_none()
    }

    pub fn note(&mut self, text: &str) {
        if let Some(unsent) = &mut self.unsent_text {
            unsent.push_str(text);
        }
    }

    /// Sends the id and name, unless the choice has all the calls it may have.
    pub fn send(&mut self, name: &str, out: &mut Emitter<'_>) -> bool {
        if self.may_open {
            self.unsent_text = None;
            out.open_call(self.number, name);
        }
        self.may_open
    }

    pub fn send_arguments(&self, text: &str, out: &mut Emitter<'_>) {
        out.text(Block::Call(self.number), text);
    }
}
