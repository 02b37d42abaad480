//! Reads one JSON text that arrives in pieces, and tells how its value grows.
//!
//! A [`Reader`](super::Reader) recurses, so it cannot stop in the middle and go on later. This keeps
//! its place as a state and a stack. It accepts the same texts and decodes strings with the same
//! code, reads each byte once, and fails at the first byte that no JSON could have there.

use super::footprint::{DICT_BYTES, ITEM_BYTES, LIST_BYTES, STRING_BYTES};
use super::string::find_special;
use super::{Fault, Result, Str, Text};
use crate::error::excerpt;
use crate::{Error, Limit, Limits};

const WORDS: [&str; 6] = ["true", "false", "null", "NaN", "Infinity", "-Infinity"];

/// One change to the value. A new value goes into the innermost array or object that is open.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Growth<'a> {
    /// An array opens.
    Array,
    /// An object opens.
    Object,
    /// The innermost array or object closes.
    Close,
    /// The whole key of the next value.
    Key(&'a str),
    /// A string begins with this text.
    String(&'a str),
    /// The latest string goes on with this text.
    MoreText(&'a str),
    /// A whole number or word, as valid JSON.
    Scalar(&'a str),
}

/// What comes next, or what is being read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Value,
    ItemOrClose,
    Key,
    KeyOrClose,
    Colon,
    AfterValue,
    String,
    Escape,
    Number(NumberPart),
    Word,
}

/// What the string that is being read is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Role {
    Key,
    NewValue,
    ShownValue,
}

/// The part of a number that its latest byte belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum NumberPart {
    Sign,
    Zero,
    Integer,
    Point,
    Fraction,
    ExponentMark,
    ExponentSign,
    Exponent,
}

impl NumberPart {
    fn then(self, byte: u8) -> Option<Self> {
        Some(match (self, byte) {
            (Self::Sign, b'0') => Self::Zero,
            (Self::Sign | Self::Integer, b'0'..=b'9') => Self::Integer,
            (Self::Zero | Self::Integer, b'.') => Self::Point,
            (Self::Point | Self::Fraction, b'0'..=b'9') => Self::Fraction,
            (Self::Zero | Self::Integer | Self::Fraction, b'e' | b'E') => Self::ExponentMark,
            (Self::ExponentMark, b'+' | b'-') => Self::ExponentSign,
            (Self::ExponentMark | Self::ExponentSign | Self::Exponent, b'0'..=b'9') => {
                Self::Exponent
            }
            _ => return None,
        })
    }

    fn can_end(self) -> bool {
        matches!(self, Self::Zero | Self::Integer | Self::Fraction | Self::Exponent)
    }
}

/// Reads JSON that arrives in pieces.
///
/// ```
/// use tokenwire_core::Limits;
/// use tokenwire_core::syntax::json::{Growth, Partial};
///
/// let (mut partial, mut shown) = (Partial::new(Limits::DEFAULT), String::new());
/// let mut show = |growth: Growth<'_>| {
///     if let Growth::String(text) | Growth::MoreText(text) = growth {
///         shown += text;
///     }
/// };
/// partial.feed(r#"{"city": "Troms\u00"#, &mut show).unwrap();
/// partial.feed(r#"f8"}"#, &mut show).unwrap();
/// assert!(partial.is_done());
/// assert_eq!(shown, "Tromsø");
/// ```
#[derive(Clone, Debug)]
pub struct Partial {
    limits: Limits,
    state: State,
    /// The closing bracket of each array and object that is open.
    closers: Vec<u8>,
    /// The number, word or escape that is not whole yet.
    token: String,
    /// What has not been reported of the string that is being read.
    text: Text,
    role: Role,
    position: usize,
    /// The bytes read, and an estimate of the Python objects that they become.
    size: usize,
    error: Option<Error>,
}

impl Partial {
    /// A reader for one text, bounded by [`Limit::JsonDepth`] and [`Limit::ResponseBytes`].
    pub fn new(limits: Limits) -> Self {
        Self {
            limits,
            state: State::Value,
            closers: Vec::new(),
            token: String::new(),
            text: Text::default(),
            role: Role::NewValue,
            position: 0,
            size: 0,
            error: None,
        }
    }

    /// Takes the next piece, and reports to `grow` what it adds. What comes before a failure is
    /// still reported, and every later call fails in the same way.
    #[inline]
    pub fn feed(
        &mut self,
        piece: &str,
        grow: &mut impl FnMut(Growth<'_>),
    ) -> std::result::Result<(), Error> {
        if self.error.is_none() {
            let mut rest = piece;
            if let Err(fault) = self.read(&mut rest, grow) {
                self.error = Some(self.explain(fault, rest));
            }
            if matches!(self.state, State::String | State::Escape) && self.role != Role::Key {
                self.report_text(grow);
            }
        }
        self.error.clone().map_or(Ok(()), Err)
    }

    /// Whether one whole value has come, and nothing after it but white space.
    pub fn is_done(&self) -> bool {
        self.state == State::AfterValue && self.closers.is_empty() && self.error.is_none()
    }

    /// Reads all of `rest`, or leaves it at the fault.
    fn read(&mut self, rest: &mut &str, grow: &mut impl FnMut(Growth<'_>)) -> Result<()> {
        while let Some(&byte) = rest.as_bytes().first() {
            let plain = match self.state {
                State::String => find_special::<false>(rest.as_bytes()),
                _ => 0,
            };
            let length = plain.max(1);
            self.count(length)?;
            if plain == 0 {
                // A step refuses any byte past ASCII, so `rest` is never cut within a character.
                self.step(byte, grow)?;
            } else {
                self.text.push_str(&rest[..plain]);
            }
            self.position += length;
            *rest = &rest[length..];
        }
        Ok(())
    }

    fn step(&mut self, byte: u8, grow: &mut impl FnMut(Growth<'_>)) -> Result<()> {
        self.state = match (self.state, byte) {
            (State::String, b'"') => {
                self.text.settle();
                self.report_text(grow);
                if self.role == Role::Key { State::Colon } else { State::AfterValue }
            }
            (State::String, b'\\') => self.begin_token(byte, State::Escape),
            (State::String, _) => return Err(Fault::Expected(&"a closing quote")),
            (State::Escape, _) => self.escape(byte)?,
            (State::Word, _) | (State::Number(NumberPart::Sign), b'I') => self.word(byte, grow)?,
            (State::Number(part), _) => return self.number(part, byte, grow),
            (_, b' ' | b'\t' | b'\n' | b'\r') => return Ok(()),
            (State::ItemOrClose | State::KeyOrClose | State::AfterValue, _)
                if self.closers.last() == Some(&byte) =>
            {
                self.closers.pop();
                grow(Growth::Close);
                State::AfterValue
            }
            (State::Value | State::ItemOrClose, _) => self.begin_value(byte, grow)?,
            (State::Key | State::KeyOrClose, b'"') => self.begin_string(Role::Key)?,
            (State::Key | State::KeyOrClose, _) => return Err(Fault::Expected(&"a string")),
            (State::Colon, b':') => State::Value,
            (State::Colon, _) => return Err(Fault::Expected(&"':'")),
            (State::AfterValue, _) => match (self.closers.last(), byte) {
                (Some(b']'), b',') => State::Value,
                (Some(_), b',') => State::Key,
                (Some(b']'), _) => return Err(Fault::Expected(&"',' or ']'")),
                (Some(_), _) => return Err(Fault::Expected(&"',' or '}'")),
                (None, _) => return Err(Fault::Expected(&"the end of the JSON")),
            },
        };
        Ok(())
    }

    fn begin_value(&mut self, byte: u8, grow: &mut impl FnMut(Growth<'_>)) -> Result<State> {
        self.count(ITEM_BYTES)?;
        Ok(match byte {
            b'"' => self.begin_string(Role::NewValue)?,
            b'[' => {
                self.open(b']', LIST_BYTES)?;
                grow(Growth::Array);
                State::ItemOrClose
            }
            b'{' => {
                self.open(b'}', DICT_BYTES)?;
                grow(Growth::Object);
                State::KeyOrClose
            }
            b'-' => self.begin_token(byte, State::Number(NumberPart::Sign)),
            b'0' => self.begin_token(byte, State::Number(NumberPart::Zero)),
            b'1'..=b'9' => self.begin_token(byte, State::Number(NumberPart::Integer)),
            b't' | b'f' | b'n' | b'N' | b'I' => self.begin_token(byte, State::Word),
            _ => return Err(Fault::Expected(&"a JSON value")),
        })
    }

    fn open(&mut self, closer: u8, size: usize) -> Result<()> {
        if self.closers.len() >= self.limits.get(Limit::JsonDepth) {
            return Err(Fault::Limit(Limit::JsonDepth));
        }
        self.closers.push(closer);
        self.count(size)
    }

    fn begin_string(&mut self, role: Role) -> Result<State> {
        self.role = role;
        self.count(STRING_BYTES).map(|()| State::String)
    }

    fn begin_token(&mut self, byte: u8, state: State) -> State {
        self.token.clear();
        self.token.push(byte.into());
        state
    }

    fn escape(&mut self, byte: u8) -> Result<State> {
        let is_whole = match (self.token.len(), byte) {
            (1, b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't') => true,
            (1, b'u') => false,
            (length @ 2.., _) if byte.is_ascii_hexdigit() => length == 5,
            _ => return Err(Fault::Expected(&"a valid escape")),
        };
        self.token.push(byte.into());
        if !is_whole {
            return Ok(State::Escape);
        }
        self.text.append(Str::new(self.token.as_bytes(), false));
        Ok(State::String)
    }

    fn word(&mut self, byte: u8, grow: &mut impl FnMut(Growth<'_>)) -> Result<State> {
        self.token.push(byte.into());
        let word = WORDS.into_iter().find(|word| word.starts_with(self.token.as_str()));
        let word = word.ok_or(Fault::Expected(&"the rest of a word such as true"))?;
        if word.len() > self.token.len() {
            return Ok(State::Word);
        }
        grow(Growth::Scalar(word));
        Ok(State::AfterValue)
    }

    /// Only the byte after a number shows that it is whole.
    fn number(
        &mut self,
        part: NumberPart,
        byte: u8,
        grow: &mut impl FnMut(Growth<'_>),
    ) -> Result<()> {
        if let Some(next) = part.then(byte) {
            self.token.push(byte.into());
            self.state = State::Number(next);
            return Ok(());
        }
        if !part.can_end() {
            return Err(Fault::Expected(&"a digit"));
        }
        if !matches!(byte, b',' | b']' | b'}' | b' ' | b'\t' | b'\n' | b'\r') {
            return Err(Fault::Expected(&"the end of a number"));
        }
        grow(Growth::Scalar(&self.token));
        self.state = State::AfterValue;
        self.step(byte, grow)
    }

    fn report_text(&mut self, grow: &mut impl FnMut(Growth<'_>)) {
        let text = self.text.settled();
        match self.role {
            Role::Key => grow(Growth::Key(text)),
            Role::NewValue => {
                grow(Growth::String(text));
                self.role = Role::ShownValue;
            }
            Role::ShownValue if text.is_empty() => {}
            Role::ShownValue => grow(Growth::MoreText(text)),
        }
        self.text.clear_settled();
    }

    #[inline]
    fn count(&mut self, bytes: usize) -> Result<()> {
        self.size += bytes;
        let fits = self.size <= self.limits.get(Limit::ResponseBytes);
        if fits { Ok(()) } else { Err(Fault::Limit(Limit::ResponseBytes)) }
    }

    /// It quotes one character, since what follows that depends on how the text was cut.
    #[cold]
    fn explain(&self, fault: Fault, rest: &str) -> Error {
        match fault {
            Fault::Limit(limit) => self.limits.exceeded(limit),
            Fault::Expected(wanted) => {
                let character: String = rest.chars().take(1).collect();
                let (at, found) = (self.position, excerpt(character.as_bytes()));
                Error::Malformed(format!(
                    "invalid JSON, byte {at}: expected {wanted}, found {found}"
                ))
            }
        }
    }
}
