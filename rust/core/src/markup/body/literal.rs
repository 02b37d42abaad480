//! One value in JSON, in Python or in Gemma's braces, turned into JSON as it arrives.
//!
//! The three differ little, and models mix them, so one reader takes what any of them allows. Valid
//! JSON comes out byte for byte. Whatever comes in, what has been written can always be closed into
//! valid JSON, which is why a comma waits for the next member and a word for its end.

use super::draft::{Bounds, Flow, push_string};
use super::scalar::scalar;
use super::string::OpenString;
use crate::markup::input::{Decided, End, Input};
use crate::markup::pattern::is_space;
use crate::markup::table::Syntax;
use crate::tokens::classes::ByteSet;

/// Bounds how far a string is looked ahead of.
const MAX_LAST_BRACKETS: usize = 16;

#[derive(Clone, Copy, Debug)]
enum Place {
    BeforeValue,
    /// After an opening bracket or a comma.
    BeforeMember,
    BeforeColon,
    AfterValue,
    InString(OpenString),
    /// In text without quotes, within this many round brackets.
    InWord(usize),
}

#[derive(Clone, Copy, Debug)]
struct Container {
    is_object: bool,
    /// The bracket that closes it in the model's text.
    closer: u8,
}

#[derive(Clone, Debug)]
pub(super) struct Literal {
    syntax: Syntax,
    place: Place,
    is_in_key: bool,
    containers: Vec<Container>,
    /// A word, or a comma and the white space after it.
    held: String,
}

impl Literal {
    pub fn new(syntax: Syntax) -> Self {
        let (containers, held) = Default::default();
        Self { syntax, place: Place::BeforeValue, is_in_key: false, containers, held }
    }

    /// The JSON for `text`, if that is one whole array or object and nothing else.
    pub fn of_container(text: &str, syntax: Syntax) -> Option<String> {
        let mut input = Input { text: text.trim_ascii(), end: End::Natural };
        let (mut literal, mut json) = (Self::new(syntax), String::new());
        while !input.is_empty() && (!json.is_empty() || matches!(input.first(), b'{' | b'[')) {
            if literal.step(&mut input, &Bounds::NONE, &mut json).ok()? == Flow::Over {
                return input.is_empty().then_some(json);
            }
        }
        None
    }

    pub fn held_bytes(&self) -> usize {
        self.held.len() + self.containers.len()
    }

    /// Text without any of these bytes is its own JSON and changes nothing.
    pub fn special_bytes(&self) -> Option<ByteSet> {
        if let Place::InString(string) = self.place { Some(string.special) } else { None }
    }

    #[inline]
    pub fn step(
        &mut self,
        input: &mut Input<'_>,
        bounds: &Bounds,
        json: &mut String,
    ) -> Decided<Flow> {
        match &self.place {
            Place::InString(string) => {
                if string.is_delimited() && self.is_at_last_brackets(*input, bounds)? {
                    json.push('"');
                    self.end_scalar();
                } else if string.step(input, bounds, json)? {
                    self.end_scalar();
                }
            }
            &Place::InWord(depth) => self.read_word(depth, input, bounds, json)?,
            _ => self.read_punctuation(input, bounds, json)?,
        }
        let is_over = matches!(self.place, Place::AfterValue) && self.containers.is_empty();
        Ok(if is_over { Flow::Over } else { Flow::Going })
    }

    /// Whether the input is the brackets that are still open and then the call's closer, which shows
    /// that the model has forgotten to end a string.
    fn is_at_last_brackets(&self, mut input: Input<'_>, bounds: &Bounds) -> Decided<bool> {
        if !(1..=MAX_LAST_BRACKETS).contains(&self.containers.len()) {
            return Ok(false);
        }
        for container in self.containers.iter().rev() {
            if input.peek()? != Some(container.closer) {
                return Ok(false);
            }
            input.take(1);
        }
        bounds.closers_follow(input, true)
    }

    fn read_punctuation(
        &mut self,
        input: &mut Input<'_>,
        bounds: &Bounds,
        json: &mut String,
    ) -> Decided<()> {
        let (byte, is_json) = (input.first(), self.syntax == Syntax::Json);
        if is_space(byte) {
            let space = input.take(1);
            if is_json {
                if self.held.is_empty() { json } else { &mut self.held }.push_str(space);
            }
            return Ok(());
        }
        if bounds.start(*input)? {
            self.close_all(json);
            return Ok(());
        }
        match (self.place, byte) {
            // A bracket that does not fit belongs further out, and those within it were forgotten.
            (_, b'}' | b']' | b')') => {
                _ = input.take(usize::from(self.close_one(json) == Some(byte)))
            }
            (Place::AfterValue, b',' | b'"' | b'\'' | b'{' | b'[') => {
                input.take(usize::from(byte == b','));
                self.held.push_str(if is_json { "," } else { ", " });
                self.place = Place::BeforeMember;
            }
            (Place::AfterValue, _) => self.close_all(json),
            (Place::BeforeMember, b',') => _ = input.take(1),
            (Place::BeforeMember, _) => {
                json.push_str(&self.held);
                self.held.clear();
                self.is_in_key = self.containers.last().is_some_and(|it| it.is_object);
                self.place = Place::BeforeValue;
            }
            (Place::BeforeColon, _) => {
                input.take(usize::from(matches!(byte, b':' | b'=')));
                json.push_str(if is_json { ":" } else { ": " });
                self.place = Place::BeforeValue;
            }
            (_, b'{' | b'[' | b'(') if !self.is_in_key => self.open_container(input, json)?,
            _ => {
                let string = OpenString::open(input, self.syntax, self.is_in_key, bounds, json)?;
                self.place = string.map_or(Place::InWord(0), Place::InString);
            }
        }
        Ok(())
    }

    fn open_container(&mut self, input: &mut Input<'_>, json: &mut String) -> Decided<()> {
        let is_set = || Ok(self.syntax == Syntax::Python && input.has(&["{ $_ ,", "{ $_ }"])?);
        let (is_object, closer) = match input.first() {
            b'{' => (!is_set()?, b'}'),
            // The outermost round brackets hold a call's keywords, and any others a tuple.
            b'(' => (self.containers.is_empty(), b')'),
            _ => (false, b']'),
        };
        input.take(1);
        json.push(if is_object { '{' } else { '[' });
        self.containers.push(Container { is_object, closer });
        self.place = Place::BeforeMember;
        Ok(())
    }

    /// Closes the innermost container, and returns the bracket that should have done so.
    fn close_one(&mut self, json: &mut String) -> Option<u8> {
        match self.place {
            Place::BeforeColon => json.push_str(": null"),
            Place::BeforeValue => json.push_str("null"),
            _ => self.held.clear(),
        }
        self.place = Place::AfterValue;
        let container = self.containers.pop()?;
        json.push(if container.is_object { '}' } else { ']' });
        Some(container.closer)
    }

    fn close_all(&mut self, json: &mut String) {
        while self.close_one(json).is_some() {}
    }

    fn read_word(
        &mut self,
        depth: usize,
        input: &mut Input<'_>,
        bounds: &Bounds,
        json: &mut String,
    ) -> Decided<()> {
        let is_end = match input.first() {
            b'(' => {
                self.place = Place::InWord(depth + 1);
                false
            }
            b')' if depth > 0 => {
                self.place = Place::InWord(depth - 1);
                false
            }
            b',' | b'"' | b']' if depth > 0 => false,
            b',' | b'"' | b'}' | b']' | b')' | b'\n' => true,
            b':' | b'=' if self.is_in_key => true,
            _ => bounds.start(*input)?,
        };
        if is_end {
            self.end_word(json);
        } else {
            self.held.push_str(input.take_character());
        }
        Ok(())
    }

    fn end_word(&mut self, json: &mut String) {
        let word = self.held.trim_end_matches([' ', '\t', '\r']);
        match scalar(word) {
            _ if self.is_in_key => push_string(json, word),
            Some((_, scalar)) => json.push_str(&scalar),
            None if word.is_empty() => json.push_str("null"),
            None => push_string(json, word),
        }
        if self.syntax == Syntax::Json {
            json.push_str(&self.held[word.len()..]);
        }
        self.held.clear();
        self.end_scalar();
    }

    fn end_scalar(&mut self) {
        let was_key = std::mem::take(&mut self.is_in_key);
        self.place = if was_key { Place::BeforeColon } else { Place::AfterValue };
    }

    /// The text has ended within the value, which keeps what it has.
    pub fn cut(&self, json: &mut String) {
        json.push_str(&self.held);
    }
}
