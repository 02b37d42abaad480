//! Arguments as a pair of tags each, such as `<parameter=KEY>VALUE</parameter>`.
//!
//! Values are not escaped, so one may hold any marker, and models forget closers. A marker within a
//! value is therefore markup only if what follows it is what would follow markup.

use super::draft::{Bounds, Draft, Flow};
use super::value::{self, Value};
use super::xml;
use crate::markup::input::{Decided, Input};
use crate::markup::pattern::{self, Holes, is_space};
use crate::markup::schema::{Functions, Schema, Types};
use crate::markup::table::Tags;
use crate::syntax::json::Kind;
use crate::tokens::classes::ByteSet;

/// The keys under which some models put all the real arguments.
const WRAPPER_KEYS: [&str; 2] = ["arguments", "input"];

#[derive(Clone, Debug)]
struct OpenValue {
    value: Value,
    key: String,
    is_at_start: bool,
    is_in_cdata: bool,
    is_wrapper: bool,
}

#[derive(Clone, Debug)]
pub(super) struct TagReader {
    tags: &'static Tags,
    /// The bytes with which anything but a value's own text can start.
    special: ByteSet,
    open: Option<OpenValue>,
    has_members: bool,
    /// The text has ended within a tag.
    is_cut: bool,
}

impl TagReader {
    pub fn new(tags: &'static Tags, bounds: &Bounds) -> Self {
        let special =
            pattern::first_bytes(tags.value.patterns()).union(bounds.closer_bytes).with(b'\n');
        let special = if tags.is_xml { special.with(b'&').with(b']') } else { special };
        Self { tags, special, open: None, has_members: false, is_cut: false }
    }

    pub fn value(&mut self) -> Option<&mut Value> {
        self.open.as_mut().map(|open| &mut open.value)
    }

    pub fn held_bytes(&self) -> usize {
        self.open.as_ref().map_or(0, |open| open.value.held_text().len())
    }

    pub fn special_bytes(&self) -> Option<ByteSet> {
        let open = self.open.as_ref().filter(|open| open.value.is_streamed() && !open.is_at_start);
        open.map(|_| self.special.union(ByteSet::ESCAPED))
    }

    #[inline]
    pub fn step(
        &mut self,
        input: &mut Input<'_>,
        bounds: &Bounds,
        functions: &Functions,
        draft: &mut Draft,
    ) -> Decided<Flow> {
        let Some(open) = &mut self.open else {
            return self.read_between_values(input, bounds, functions, draft);
        };
        let plain = input.take_until(&self.special);
        if plain.is_empty() {
            self.read_special(input, bounds, functions, draft)?;
        } else {
            open.is_at_start = false;
            open.value.push(plain, &mut draft.arguments);
        }
        Ok(Flow::Going)
    }

    fn read_between_values(
        &mut self,
        input: &mut Input<'_>,
        bounds: &Bounds,
        functions: &Functions,
        draft: &mut Draft,
    ) -> Decided<Flow> {
        let tags = self.tags.value;
        if is_space(input.first()) {
            input.take(1);
        } else if let Some(holes) = input.eat(tags.open)? {
            self.start_value(holes, functions.schema(&draft.name), &mut draft.arguments);
        } else if input.eat(tags.close)?.is_some() {
            // The model has written the closer twice.
        } else if let Some(holes) = input.eat(self.tags.bare_key)? {
            self.start_value(holes, functions.schema(&draft.name), &mut draft.arguments);
        } else if let Some(key) = self.cut_tag(*input, bounds)? {
            let tag = input.take(input.text.len());
            // No key reads like a sentence.
            draft.stray.push_str(if key.trim().contains(char::is_whitespace) { tag } else { "" });
            self.is_cut = true;
        } else {
            self.close(&mut draft.arguments);
            return Ok(Flow::Over);
        }
        Ok(Flow::Going)
    }

    /// If the text has ended within a tag and the call is unfinished, the key so far.
    fn cut_tag<'a>(&self, input: Input<'a>, bounds: &Bounds) -> Decided<Option<&'a str>> {
        let in_closer = bounds.is_cut_within_closer(input).then_some("");
        Ok(if bounds.start(input)? {
            None
        } else {
            input.cut_within(self.tags.value.open).or(in_closer)
        })
    }

    fn start_value(&mut self, holes: Holes<'_>, schema: &Schema, json: &mut String) {
        let key = xml::attribute(holes.key);
        let is_wrapper =
            !self.has_members && WRAPPER_KEYS.contains(&&*key) && schema.lacks_argument(&key);
        let types = match holes.kind {
            _ if is_wrapper => Types::of(Kind::Object),
            "" => schema.types(schema.property_or_additional(Schema::ROOT, &key)),
            "true" | "string" | "str" => Types::of(Kind::String),
            _ => Types::NOT_TEXT,
        };
        let mut lead = value::lead(!self.has_members, Some(&key));
        lead.insert_str(0, if self.has_members { "" } else { "{" });
        let value = Value::start(lead, types, json);
        let is_at_start = self.tags.trims_newlines || self.tags.is_xml;
        self.open =
            Some(OpenValue { value, key: key.into(), is_at_start, is_in_cdata: false, is_wrapper });
    }

    /// Reads what may be markup within a value.
    fn read_special(
        &mut self,
        input: &mut Input<'_>,
        bounds: &Bounds,
        functions: &Functions,
        draft: &mut Draft,
    ) -> Decided<()> {
        let (tags, json) = (self.tags, &mut draft.arguments);
        let Some(open) = &mut self.open else { return Ok(()) };
        let is_newline = input.first() == b'\n';
        if open.is_at_start && is_newline && tags.trims_newlines {
            input.take(1);
        } else if tags.is_xml
            && let Some(text) = xml::read(input, &mut open.is_in_cdata)?
        {
            open.value.push(&text, json);
        } else {
            let marker = input.after(usize::from(is_newline));
            let ending =
                Ending { tags, bounds, key: &open.key, schema: || functions.schema(&draft.name) };
            if let Some(rest) = ending.after(marker, is_newline)? {
                let has_closer = rest.text.len() < marker.text.len();
                if is_newline && has_closer && !tags.trims_newlines {
                    open.value.push("\n", json);
                }
                *input = rest;
                self.end_value(json);
                return Ok(());
            }
            let character = input.take_character();
            // A last line feed was the start of the closer that has not come.
            if !(is_newline && tags.trims_newlines && input.is_empty()) {
                open.value.push(character, json);
            }
        }
        open.is_at_start = false;
        Ok(())
    }

    fn end_value(&mut self, json: &mut String) {
        let Some(OpenValue { value, is_wrapper, .. }) = self.open.take() else { return };
        let wrapped = is_wrapper
            .then(|| value::typed(value.held_text().trim_ascii(), Types::of(Kind::Object)));
        match wrapped.flatten().as_deref().and_then(|object| object.strip_suffix('}')) {
            Some("{") if !value.is_streamed() => {}
            Some(members) if !value.is_streamed() => {
                json.push_str(members);
                self.has_members = true;
            }
            _ => self.has_members |= value.end(json),
        }
    }

    fn close(&self, json: &mut String) {
        json.push_str(if self.has_members { "}" } else { "{}" });
    }

    /// The text has ended. Says whether the arguments are whole.
    pub fn finish(&mut self, is_closed: bool, json: &mut String) -> bool {
        let is_whole = is_closed && self.open.is_none() && !self.is_cut;
        match self.open.take() {
            Some(open) => open.value.cut(json),
            None if is_whole => self.close(json),
            None => {}
        }
        is_whole
    }
}

/// Tells whether a value ends at a marker.
struct Ending<'a, S> {
    tags: &'a Tags,
    bounds: &'a Bounds,
    key: &'a str,
    schema: S,
}

impl<'s, S: Fn() -> &'s Schema> Ending<'_, S> {
    /// If the value ends where `input` starts, the input after its closer, if it has one.
    fn after<'a>(&self, input: Input<'a>, starts_line: bool) -> Decided<Option<Input<'a>>> {
        let tags = self.tags.value;
        if input.peek()?.is_none() {
            return Ok(None);
        }
        if let Some(closer) = input.find(tags.close)? {
            return Ok(self.is_markup(closer.rest.after_space())?.then_some(closer.rest));
        }
        let is_next_key = match input.find(tags.open)? {
            Some(next) if starts_line || !self.tags.trims_newlines => {
                next.holes.key != self.key && !(self.schema)().lacks_argument(next.holes.key)
            }
            _ => false,
        };
        Ok((is_next_key || self.bounds.closers_follow(input, true)?).then_some(input))
    }

    /// Whether `input` starts with what can follow a value's closer.
    fn is_markup(&self, mut input: Input<'_>) -> Decided<bool> {
        let tags = self.tags.value;
        // Models sometimes write the closer twice.
        if let Some(repeated) = input.find(tags.close)? {
            input = repeated.rest.after_space();
        }
        Ok(input.peek()?.is_none()
            || input.has_or_is_cut_within(tags.open)?
            || self.bounds.start(input)?
            || self.bounds.is_cut_within_closer(input)
            || input.has(self.tags.bare_key)?)
    }
}
