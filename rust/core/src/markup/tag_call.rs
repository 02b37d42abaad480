//! A call written as tags around plain values, which are turned into a JSON object as they come.

use super::Emitter;
use super::call::{Call, Progress};
use super::formats::Tags;
use super::lookahead::{Lookahead, Seen};
use super::schema::{Schemas, Types};
use crate::syntax::json::Nesting;
use crate::syntax::json::write::{Json, needs_no_escapes};
use crate::tokens::stop::Cursor;

/// A longer name or key is taken for text that lacks its `>`.
const MAX_NAME_BYTES: usize = 1024;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Place {
    #[default]
    BeforeFunction,
    Name,
    BeforeParameter,
    Key,
    ValueStart,
    Value,
}

#[derive(Clone, Debug, Default)]
pub(super) struct TagCall {
    place: Place,
    lookahead: Lookahead,
    function: String,
    /// The name, key or typed value being read.
    token: String,
    /// The types of a value that is being held until it is whole.
    typed: Option<Types>,
    nesting: Nesting,
    cursor: Cursor,
    has_parameters: bool,
}

pub(super) struct Context<'a, 's> {
    pub tags: &'static Tags,
    pub schemas: &'a Schemas,
    pub call: &'a mut Call,
    pub out: &'a mut Emitter<'s>,
}

impl Context<'_, '_> {
    fn send(&mut self, json: &str) {
        self.call.send_arguments(json, self.out);
    }

    fn send_escaped(&mut self, text: &str) {
        if needs_no_escapes(text) {
            self.send(text);
        } else {
            self.send(&String::from_utf8_lossy(Vec::new().barely_escaped(text)));
        }
    }
}

impl TagCall {
    /// Whether `text`, which needs no escapes, is arguments and changes no state.
    pub fn passes(&self, tags: &Tags, text: &str) -> bool {
        self.place == Place::Value
            && self.typed.is_none()
            && tags.parameter_end.searcher().passes(self.cursor, text)
    }

    pub fn advance(&mut self, input: &mut &str, context: &mut Context<'_, '_>) -> Progress {
        while !input.is_empty() {
            let unread = match self.place {
                Place::BeforeFunction | Place::BeforeParameter => self.read_tag(input, context),
                Place::Name | Place::Key => self.read_name(input, context),
                Place::ValueStart => {
                    *input = input.strip_prefix('\n').unwrap_or(input);
                    self.place = Place::Value;
                    None
                }
                Place::Value => {
                    self.read_value(input, context);
                    None
                }
            };
            if let Some(unread) = unread {
                if context.call.is_sent() {
                    context.send(if self.has_parameters { "}" } else { "{}" });
                }
                return Progress::Over(unread);
            }
        }
        Progress::Going
    }

    /// These return what was consumed beyond the call, if the call is over.
    fn read_tag(&mut self, input: &mut &str, context: &mut Context<'_, '_>) -> Option<String> {
        let Tags { function, function_end, parameter, .. } = *context.tags;
        let (markers, next): (&[_], _) = match self.place {
            Place::BeforeFunction => (&[function], Place::Name),
            _ => (&[parameter, function_end], Place::Key),
        };
        match self.lookahead.advance(input, markers, "") {
            Seen::Undecided => None,
            Seen::Other => Some(self.lookahead.drain()),
            Seen::Marker(marker) if marker == function_end => Some(String::new()),
            Seen::Marker(_) => {
                context.call.note(&self.lookahead.drain());
                self.place = next;
                None
            }
        }
    }

    fn read_name(&mut self, input: &mut &str, context: &mut Context<'_, '_>) -> Option<String> {
        let room = MAX_NAME_BYTES.saturating_sub(self.token.len());
        let stop = input
            .char_indices()
            .find(|&(at, character)| at >= room || matches!(character, '>' | '<' | '\n'));
        let (piece, rest) = input.split_at(stop.map_or(input.len(), |(at, _)| at));
        self.token.push_str(piece);
        *input = rest;
        stop?;
        let token = std::mem::take(&mut self.token);
        let name = token.trim_ascii();
        let whole = rest.starts_with('>') && !name.is_empty();
        if self.place == Place::Name {
            if !whole || !context.call.send(name, context.out) {
                return Some(token);
            }
            name.clone_into(&mut self.function);
            self.place = Place::BeforeParameter;
        } else if whole {
            self.start_value(name, context);
        } else {
            return Some([context.tags.parameter, &token].concat());
        }
        *input = &rest[1..];
        None
    }

    fn start_value(&mut self, key: &str, context: &mut Context<'_, '_>) {
        self.typed =
            Some(context.schemas.types(&self.function, key)).filter(|types| !types.is_text());
        context.send(if std::mem::replace(&mut self.has_parameters, true) {
            ", \""
        } else {
            "{\""
        });
        context.send_escaped(key);
        context.send(if self.typed.is_some() { "\": " } else { "\": \"" });
        (self.place, self.nesting) = (Place::ValueStart, Nesting::default());
    }

    fn read_value(&mut self, input: &mut &str, context: &mut Context<'_, '_>) {
        let scan = context.tags.parameter_end.searcher().scan(&mut self.cursor, input, true);
        self.read_value_text(scan.released, context);
        self.read_value_text(scan.passed, context);
        // A JSON string cannot hold a line break, so a marker after one always ends the value.
        let quoted = self.typed.is_some() && self.nesting.is_in_nested_string();
        if let Some(marker) = scan.matched.filter(|marker| quoted && !marker.starts_with('\n')) {
            self.read_value_text(marker, context);
        } else if scan.matched.is_some() {
            match self.typed.and_then(|types| types.convert(&self.token)) {
                Some(json) => context.send(&json),
                None => {
                    self.settle_for_text(context);
                    context.send("\"");
                }
            }
            (self.token, self.typed, self.place) = (String::new(), None, Place::BeforeParameter);
        }
        *input = scan.rest;
    }

    fn read_value_text(&mut self, text: &str, context: &mut Context<'_, '_>) {
        let Some(types) = self.typed else { return context.send_escaped(text) };
        self.token.push_str(text);
        text.bytes().for_each(|byte| self.nesting.advance(byte));
        // Only a short start is looked at, so that a value of white space is not read again and again.
        if self.token.len() - text.len() < 64 && types.rules_out_all_but_text(&self.token) {
            self.settle_for_text(context);
        }
    }

    /// Sends a held value as the start of a string.
    pub fn settle_for_text(&mut self, context: &mut Context<'_, '_>) {
        if self.typed.take().is_some() {
            context.send("\"");
            context.send_escaped(&std::mem::take(&mut self.token));
        }
    }

    /// The text ends here. A value keeps what it has; a tag that was cut off is markup.
    pub fn finish(&mut self, context: &mut Context<'_, '_>) {
        context.call.note(&self.lookahead.drain());
        context.call.note(&self.token);
        if self.place == Place::Key && self.token.trim().contains(char::is_whitespace) {
            // No key reads like this.
            context.out.content(context.tags.parameter);
            context.out.content(&self.token);
        }
        if matches!(self.place, Place::ValueStart | Place::Value) {
            let held = context.tags.parameter_end.searcher().held(self.cursor);
            self.read_value_text(if held == "\n" { "" } else { held }, context);
            match self.typed {
                Some(types) if !types.rules_out_all_but_text(&self.token) => {
                    context.send(&self.token)
                }
                _ => self.settle_for_text(context),
            }
        }
    }

    pub fn held(&self) -> usize {
        self.token.len()
    }
}
