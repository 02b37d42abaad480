//! Checks `json::Partial` on any text, for the seeded test and for the fuzz target.

use serde_json::Value;
use tokenwire_core::syntax::json::{self, Growth, Partial};
use tokenwire_core::{Error, Limit, Limits};

/// The value that the reports describe, spelled as JSON again.
#[derive(Debug, Default, PartialEq)]
struct Spelling {
    text: String,
    closers: Vec<char>,
}

impl Spelling {
    fn grow(&mut self, growth: Growth<'_>) {
        let quoted = |text: &str| serde_json::to_string(text).unwrap();
        let is_first = self.text.is_empty() || self.text.ends_with(['[', '{', ':']);
        if !is_first && !matches!(growth, Growth::Close | Growth::MoreText(_)) {
            self.text.push(',');
        }
        match growth {
            Growth::Array => self.open('[', ']'),
            Growth::Object => self.open('{', '}'),
            Growth::Close => self.text.push(self.closers.pop().unwrap()),
            Growth::Key(key) => {
                self.text.push_str(&quoted(key));
                self.text.push(':');
            }
            Growth::String(text) => self.text.push_str(&quoted(text)),
            Growth::MoreText(text) => {
                assert_eq!(self.text.pop(), Some('"'));
                self.text.push_str(&quoted(text)[1..]);
            }
            Growth::Scalar(text) => self.text.push_str(text),
        }
    }

    fn open(&mut self, opener: char, closer: char) {
        self.text.push(opener);
        self.closers.push(closer);
    }
}

/// The value after these pieces, and whether it is whole or why it has failed.
fn read(pieces: &[&str], limits: Limits) -> (Spelling, Result<bool, Error>) {
    let (mut partial, mut spelling) = (Partial::new(limits), Spelling::default());
    let mut outcome = Ok(());
    for piece in pieces {
        let next = partial.feed(piece, &mut |growth: Growth<'_>| spelling.grow(growth));
        assert!(outcome.is_ok() || next == outcome, "a failure must last");
        outcome = next;
    }
    (spelling, outcome.map(|()| partial.is_done()))
}

/// Panics if `text` is read wrongly, and returns whether it is JSON.
pub fn check(text: &str) -> bool {
    let limits = Limits::DEFAULT.with(Limit::JsonDepth, 4);
    let small = limits.with(Limit::ResponseBytes, 300);
    let characters: Vec<_> = text.split_inclusive(|_: char| true).collect();
    let clauses: Vec<_> = text.split_inclusive([',', '\\', '0', 'e']).collect();
    for pieces in [&characters, &clauses] {
        assert_eq!(read(pieces, limits), read(&[text], limits), "{text}");
        assert_eq!(read(pieces, small).1, read(&[text], small).1, "{text}");
    }

    // The space ends a number that stands alone.
    let (spelling, outcome) = read(&[text, " "], limits);
    let is_json = json::check(text.as_bytes(), &limits).is_ok();
    assert_eq!(outcome == Ok(true), is_json, "{text}");
    if is_json && let Ok(theirs) = serde_json::from_str::<Value>(text) {
        assert_eq!(serde_json::from_str::<Value>(&spelling.text).unwrap(), theirs, "{text}");
    }
    is_json
}
