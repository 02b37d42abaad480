//! A call as the members of one JSON object: `"name": NAME, "arguments": {…}}`, in either order.

use super::arguments::Arguments;
use super::draft::{Bounds, Draft, Flow};
use super::literal::Literal;
use crate::markup::input::{Decided, Input};
use crate::markup::pattern::is_space;
use crate::markup::table::{CallKeys, Syntax};
use crate::syntax::json;
use crate::tokens::classes::ByteSet;

#[derive(Clone, Debug)]
enum Place {
    BeforeKey,
    BeforeName,
    /// Before an id or a type.
    BeforeLabel {
        is_id: bool,
    },
    BeforeArguments,
    InArguments(Arguments),
    /// Before the value of a member that no call has, which goes out as content.
    BeforeUnknown,
    InUnknown(Literal),
    /// In text that is not JSON, which goes out as content up to the end of the call.
    Broken,
}

#[derive(Clone, Debug)]
pub(super) struct CallObject {
    keys: &'static CallKeys,
    /// No marker vouches for this call, so only an object of arguments makes a name a call.
    needs_arguments: bool,
    place: Place,
    name: String,
    has_arguments: bool,
    has_unknown: bool,
}

impl CallObject {
    pub fn new(keys: &'static CallKeys, needs_arguments: bool) -> Self {
        Self {
            keys,
            needs_arguments,
            place: Place::BeforeKey,
            name: String::new(),
            has_arguments: false,
            has_unknown: false,
        }
    }

    pub fn arguments(&mut self) -> Option<&mut Arguments> {
        if let Place::InArguments(arguments) = &mut self.place { Some(arguments) } else { None }
    }

    pub fn held_bytes(&self) -> usize {
        match &self.place {
            Place::InArguments(arguments) => arguments.held_bytes(),
            Place::InUnknown(literal) => literal.held_bytes(),
            _ => 0,
        }
    }

    pub fn special_bytes(&self) -> Option<ByteSet> {
        if let Place::InArguments(arguments) = &self.place {
            arguments.special_bytes()
        } else {
            None
        }
    }

    #[inline]
    pub fn step(
        &mut self,
        input: &mut Input<'_>,
        bounds: &Bounds,
        draft: &mut Draft,
    ) -> Decided<Flow> {
        if let Place::InArguments(arguments) = &mut self.place {
            if arguments.step(input, bounds, &mut draft.arguments)? == Flow::Over {
                self.place = Place::BeforeKey;
            }
            return Ok(Flow::Going);
        }
        let flow = self.read_outside_arguments(input, bounds, draft)?;
        if draft.name.is_empty() && (self.has_arguments || !self.needs_arguments) {
            draft.name.clone_from(&self.name);
        }
        if flow == Flow::Over && !self.has_arguments {
            draft.arguments.push_str("{}");
        }
        Ok(flow)
    }

    fn read_outside_arguments(
        &mut self,
        input: &mut Input<'_>,
        bounds: &Bounds,
        draft: &mut Draft,
    ) -> Decided<Flow> {
        let (byte, start) = (input.first(), *input);
        match &mut self.place {
            Place::InUnknown(literal) => {
                if literal.step(input, bounds, &mut String::new())? == Flow::Over {
                    self.place = Place::BeforeKey;
                }
                draft.stray.push_str(start.before(*input));
            }
            Place::BeforeKey | Place::Broken if byte == b'}' => {
                input.take(1);
                return Ok(Flow::Over);
            }
            _ if bounds.start(*input)? => return Ok(Flow::Over),
            Place::Broken => draft.stray.push_str(input.take_character()),
            _ if is_space(byte) => _ = input.take(1),
            Place::BeforeKey if byte == b',' => _ = input.take(1),
            Place::BeforeKey => return self.read_key(input, draft),
            Place::BeforeName => match input.find(&["$name"])? {
                Some(found) if matches!(byte, b'"' | b'\'') => {
                    (self.name, self.place) = (unescaped(found.holes.name), Place::BeforeKey);
                    *input = found.rest;
                }
                _ => return Ok(Flow::Over),
            },
            &mut Place::BeforeLabel { is_id } => match input.find(&["$id", "\"\""])? {
                Some(found) if !byte.is_ascii_alphabetic() || found.holes.id == "null" => {
                    if is_id && found.holes.id != "null" {
                        draft.id = unescaped(found.holes.id);
                    }
                    (*input, self.place) = (found.rest, Place::BeforeKey);
                }
                _ => return Ok(self.break_off(draft)),
            },
            Place::BeforeUnknown => self.place = Place::InUnknown(Literal::new(Syntax::Json)),
            Place::BeforeArguments if self.needs_arguments && byte != b'{' => {
                return Ok(Flow::Over);
            }
            Place::BeforeArguments | Place::InArguments(_) => {
                self.has_arguments = true;
                self.place = Place::InArguments(Arguments::new(Syntax::Json));
            }
        }
        Ok(Flow::Going)
    }

    fn read_key(&mut self, input: &mut Input<'_>, draft: &mut Draft) -> Decided<Flow> {
        let CallKeys { name, arguments, id } = *self.keys;
        let Some(found) = input.find(&["$name :"])? else {
            let start = input.text.trim_matches(['"', '\'', ' ']);
            let is_cut = input.cut_within(&["$name :"]).is_some();
            if is_cut
                && arguments.iter().chain(id).chain(&["type"]).any(|key| key.starts_with(start))
            {
                (_, self.place) = (input.take(input.text.len()), Place::Broken);
                return Ok(Flow::Going);
            }
            return Ok(self.break_off(draft));
        };
        let key = found.holes.name;
        self.place = if name.is_empty() && self.name.is_empty() {
            self.name = unescaped(key);
            Place::BeforeArguments
        } else if name.contains(&key) && self.name.is_empty() {
            Place::BeforeName
        } else if arguments.contains(&key) && !self.has_arguments {
            Place::BeforeArguments
        } else if id.contains(&key) || key == "type" {
            Place::BeforeLabel { is_id: key != "type" }
        } else if input.first() == b'"' && !draft.name.is_empty() {
            let comma = if std::mem::replace(&mut self.has_unknown, true) { "," } else { "" };
            draft.stray.extend([comma, input.before(found.rest)]);
            Place::BeforeUnknown
        } else {
            return Ok(self.break_off(draft));
        };
        *input = found.rest;
        Ok(Flow::Going)
    }

    /// What comes next does not belong in a call object.
    fn break_off(&mut self, draft: &Draft) -> Flow {
        self.place = Place::Broken;
        if self.has_arguments || draft.name.is_empty() { Flow::Over } else { Flow::Going }
    }

    /// The text has ended. Says whether the arguments are whole.
    pub fn finish(&mut self, json: &mut String) -> bool {
        let Some(arguments) = self.arguments() else { return self.has_arguments };
        arguments.cut(json);
        false
    }
}

/// The text of a string whose quotes have been taken off.
fn unescaped(text: &str) -> String {
    let quoted = format!("\"{text}\"");
    let decoded = text.contains('\\').then(|| json::as_text(quoted.as_bytes()));
    decoded.flatten().map_or_else(|| text.into(), Into::into)
}
