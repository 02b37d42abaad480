//! The free text of a custom tool, out of the arguments `{"input": text}` that stand for it in chat.
//!
//! The text streams if `input` is the first member. Arguments of any other shape wait for their end.

use crate::Limits;
use crate::syntax::json;

/// The opening of the arguments is looked for in this many bytes, so that time stays linear.
const MAX_OPENING_BYTES: usize = 256;

/// Turns one call's arguments into its text, piece by piece.
#[derive(Clone, Debug, Default)]
pub struct CustomInput {
    /// The arguments that have not been turned into text.
    held: String,
    state: State,
}

/// Where the arguments have got to, relative to the text.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum State {
    #[default]
    Before,
    Inside,
    After,
}

impl CustomInput {
    /// Takes a piece of the arguments, and passes on the text that it completes.
    pub fn push(&mut self, piece: &str, mut emit: impl FnMut(&str)) {
        let may_open = self.held.len() <= MAX_OPENING_BYTES;
        self.held.push_str(piece);
        let mut rest = &*self.held;
        if self.state == State::Before
            && may_open
            && let Some(text) = after_opening(rest)
        {
            (self.state, rest) = (State::Inside, text);
        }
        while self.state == State::Inside {
            let (plain, special) = rest.split_at(rest.find(['"', '\\']).unwrap_or(rest.len()));
            emit(plain);
            rest = special;
            if rest.starts_with('"') {
                self.state = State::After;
            } else if let Some(length) = escape_length(rest.as_bytes()) {
                let string = ["\"", &rest[..length], "\""].concat();
                // A backslash that escapes nothing is taken as the model wrote it.
                emit(&json::as_text(string.as_bytes()).unwrap_or(rest[..length].into()));
                rest = &rest[length..];
            } else {
                break;
            }
        }
        let kept = if self.state == State::After { 0 } else { rest.len() };
        self.held.drain(..self.held.len() - kept);
    }

    /// The text that could not be streamed. Arguments without a string `input` are the text.
    pub fn finish(self, is_whole: bool) -> String {
        let arguments = json::check(self.held.as_bytes(), &Limits::DEFAULT).unwrap_or_default();
        match json::member(arguments, "input").and_then(json::as_text) {
            _ if self.state != State::Before || json::is_blank(arguments) => String::new(),
            Some(text) => text.into_owned(),
            None if is_whole => self.held,
            None => String::new(),
        }
    }
}

fn after_opening(arguments: &str) -> Option<&str> {
    let mut tokens = ["{", "\"input\"", ":", "\""].into_iter();
    tokens.try_fold(arguments, |rest, token| rest.trim_ascii_start().strip_prefix(token))
}

/// The length of the escape that `text` starts with, once all of it has come. A surrogate pair counts
/// as one, and a bad escape as its backslash alone.
fn escape_length(text: &[u8]) -> Option<usize> {
    let is_unit = |at: usize| {
        for position in 0..6 {
            let byte = *text.get(at + position)?;
            if !br"\u".get(position).map_or(byte.is_ascii_hexdigit(), |&wanted| byte == wanted) {
                return Some(false);
            }
        }
        Some(true)
    };
    if !is_unit(0)? {
        return Some(if br#""\/bfnrt"#.contains(&text[1]) { 2 } else { 1 });
    }
    let is_high = matches!([text[2] | 0x20, text[3] | 0x20], [b'd', b'8' | b'9' | b'a' | b'b']);
    Some(if is_high && is_unit(6)? { 12 } else { 6 })
}
