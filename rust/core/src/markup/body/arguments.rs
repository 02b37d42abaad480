//! A call's arguments as one literal value.
//!
//! An object or an array streams. Anything else is malformed, and is held until it is whole: a
//! null or nothing at all means no arguments, and a string usually holds the real object.

use super::draft::{Bounds, Flow};
use super::literal::Literal;
use crate::markup::input::{Decided, Input};
use crate::markup::pattern::is_space;
use crate::markup::table::Syntax;
use crate::syntax::json;
use crate::tokens::classes::ByteSet;

#[derive(Clone, Debug)]
enum Mode {
    Undecided,
    Streamed,
    Held(String),
}

#[derive(Clone, Debug)]
pub(super) struct Arguments {
    literal: Literal,
    mode: Mode,
}

impl Arguments {
    pub fn new(syntax: Syntax) -> Self {
        Self { literal: Literal::new(syntax), mode: Mode::Undecided }
    }

    pub fn held_bytes(&self) -> usize {
        self.literal.held_bytes() + if let Mode::Held(held) = &self.mode { held.len() } else { 0 }
    }

    pub fn special_bytes(&self) -> Option<ByteSet> {
        self.literal.special_bytes().filter(|_| matches!(self.mode, Mode::Streamed))
    }

    #[inline]
    pub fn step(
        &mut self,
        input: &mut Input<'_>,
        bounds: &Bounds,
        json: &mut String,
    ) -> Decided<Flow> {
        match &mut self.mode {
            Mode::Streamed => return self.literal.step(input, bounds, json),
            Mode::Held(held) => {
                if self.literal.step(input, bounds, held)? == Flow::Over {
                    json.push_str(&mended(held));
                    return Ok(Flow::Over);
                }
            }
            Mode::Undecided if is_space(input.first()) => _ = input.take(1),
            Mode::Undecided
                if matches!(input.first(), b'{' | b'[' | b'(') && !bounds.start(*input)? =>
            {
                self.mode = Mode::Streamed;
            }
            Mode::Undecided => self.mode = Mode::Held(String::new()),
        }
        Ok(Flow::Going)
    }

    /// Stops holding a value that has grown too large.
    pub fn release(&mut self, json: &mut String) {
        if let Mode::Held(held) = std::mem::replace(&mut self.mode, Mode::Streamed) {
            json.push_str(&held);
        }
    }

    /// The text has ended within the arguments, which keep what they have.
    pub fn cut(&mut self, json: &mut String) {
        self.release(json);
        self.literal.cut(json);
    }
}

/// The arguments that are meant by valid JSON that is neither an object nor an array.
fn mended(value: &str) -> String {
    let value = value.trim_ascii();
    match json::as_text(value.as_bytes()) {
        Some(inner) if inner.trim_ascii().is_empty() => "{}".into(),
        Some(inner) if inner.trim_ascii().starts_with('{') => {
            Literal::of_container(&inner, Syntax::Json).unwrap_or_else(|| value.into())
        }
        _ if value == "null" => "{}".into(),
        _ => value.into(),
    }
}
