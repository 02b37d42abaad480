//! The readers of a call's body, of which a few serve every format.
//!
//! Each turns the model's text into JSON arguments as it arrives. If a reader says that the call is
//! over, or whole at the end of the text, all that it has written is valid JSON. None closes what
//! the end of the text has left open, since more arguments or more digits may have been meant.

mod arguments;
mod call_object;
mod draft;
mod literal;
mod nested;
mod scalar;
mod string;
mod tags;
mod value;
mod xml;

pub(super) use draft::{Bounds, Draft, Flow};
pub(super) use xml::attribute;

use super::input::{Decided, End, Input};
use super::schema::Functions;
use super::table::Body;
use crate::tokens::classes::ByteSet;
use arguments::Arguments;
use call_object::CallObject;
use nested::NestedReader;
use tags::TagReader;

#[derive(Clone, Debug)]
enum Kind {
    CallObject(CallObject),
    Literal(Arguments),
    Tags(TagReader),
    Nested(NestedReader),
}

/// The reader of one call's body.
#[derive(Clone, Debug)]
pub(super) struct BodyReader {
    kind: Kind,
    bounds: Bounds,
}

impl BodyReader {
    /// If it `needs_arguments`, a call object with only a name is not a call.
    pub fn new(body: Body, bounds: Bounds, needs_arguments: bool, draft: &mut Draft) -> Self {
        let kind = match body {
            Body::CallObject(keys) => Kind::CallObject(CallObject::new(keys, needs_arguments)),
            Body::Literal(syntax) => Kind::Literal(Arguments::new(syntax)),
            Body::Tags(tags) => Kind::Tags(TagReader::new(tags, &bounds)),
            Body::Nested(tags) => Kind::Nested(NestedReader::new(tags, &mut draft.arguments)),
        };
        Self { kind, bounds }
    }

    /// Reads a little: one marker, one piece of punctuation or one run of plain text.
    #[inline]
    pub fn step(
        &mut self,
        input: &mut Input<'_>,
        functions: &Functions,
        draft: &mut Draft,
    ) -> Decided<Flow> {
        match &mut self.kind {
            Kind::CallObject(reader) => reader.step(input, &self.bounds, draft),
            Kind::Literal(reader) => reader.step(input, &self.bounds, &mut draft.arguments),
            Kind::Tags(reader) => reader.step(input, &self.bounds, functions, draft),
            Kind::Nested(reader) => reader.step(input, &self.bounds, functions, draft),
        }
    }

    /// The text has ended. Says whether the arguments are whole.
    pub fn finish(&mut self, end: End, draft: &mut Draft) -> bool {
        let (is_closed, json) = (self.bounds.are_reached_at(end), &mut draft.arguments);
        match &mut self.kind {
            Kind::CallObject(reader) => reader.finish(json),
            Kind::Literal(reader) => {
                reader.cut(json);
                false
            }
            Kind::Tags(reader) => reader.finish(is_closed, json),
            Kind::Nested(reader) => reader.finish(is_closed, json),
        }
    }

    #[inline]
    pub fn held_bytes(&self) -> usize {
        match &self.kind {
            Kind::CallObject(reader) => reader.held_bytes(),
            Kind::Literal(reader) => reader.held_bytes(),
            Kind::Tags(reader) => reader.held_bytes(),
            Kind::Nested(reader) => reader.held_bytes(),
        }
    }

    /// Writes a value that is being held as a string, since it has grown too large to wait for.
    pub fn release(&mut self, json: &mut String) {
        match &mut self.kind {
            Kind::CallObject(reader) => {
                reader.arguments().into_iter().for_each(|it| it.release(json))
            }
            Kind::Literal(arguments) => arguments.release(json),
            Kind::Tags(reader) => reader.value().into_iter().for_each(|it| it.release(json)),
            Kind::Nested(reader) => reader.value().into_iter().for_each(|it| it.release(json)),
        }
    }

    /// If the reader is within a string that streams, the bytes that it must look at. Text without
    /// any of them is arguments as it stands, and changes nothing.
    #[inline]
    pub fn special_bytes(&self) -> Option<ByteSet> {
        match &self.kind {
            Kind::CallObject(reader) => reader.special_bytes(),
            Kind::Literal(reader) => reader.special_bytes(),
            Kind::Tags(reader) => reader.special_bytes(),
            Kind::Nested(reader) => reader.special_bytes(),
        }
    }
}
