//! A call written as `{"name": …, "arguments": …}`. The arguments pass through as written.

use super::Emitter;
use super::call::{Call, Progress};
use crate::syntax::json::{self, Nesting};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Role {
    Key,
    Name,
    Arguments,
    /// `type` or `id`, which say nothing that the response does not.
    Label,
    /// Anything else, which goes out as content.
    Unknown,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Place {
    #[default]
    BeforeObject,
    BeforeKey,
    BeforeColon(Role),
    BeforeValue(Role),
    Within {
        role: Role,
        bare: bool,
    },
    AfterValue,
}

#[derive(Clone, Debug, Default)]
pub(super) struct JsonCall {
    place: Place,
    nesting: Nesting,
    /// The key, name or label being read.
    token: String,
    name: Option<String>,
    /// Arguments that came before the name.
    early_arguments: String,
    has_arguments: bool,
    has_unknown: bool,
    /// No marker vouches for this call, so a name alone does not make it one.
    unmarked: bool,
    /// Outside a string, this byte starts the closing marker of a call that lacks a brace.
    close_start: Option<u8>,
}

impl JsonCall {
    pub fn new(unmarked: bool, close: &str) -> Self {
        let place = if unmarked { Place::BeforeKey } else { Place::BeforeObject };
        Self { place, unmarked, close_start: close.bytes().next(), ..Self::default() }
    }

    /// Whether text that needs no escapes would be arguments and change no state.
    pub fn is_in_argument_string(&self) -> bool {
        matches!(self.place, Place::Within { role: Role::Arguments, bare: false })
            && self.nesting.is_between_characters()
    }

    pub fn advance(
        &mut self,
        input: &mut &str,
        call: &mut Call,
        out: &mut Emitter<'_>,
    ) -> Progress {
        while let Some(byte) = input.bytes().next() {
            let going = match self.place {
                Place::Within { role, bare } => self.read_value(input, role, bare, call, out),
                _ => self.read_punctuation(input, byte, call, out),
            };
            if !going {
                return Progress::Over(String::new());
            }
        }
        Progress::Going
    }

    /// Returns whether the call goes on. A byte that does not fit is left in the input.
    fn read_punctuation(
        &mut self,
        input: &mut &str,
        byte: u8,
        call: &mut Call,
        out: &mut Emitter<'_>,
    ) -> bool {
        let is_end = byte == b'}' && matches!(self.place, Place::BeforeKey | Place::AfterValue);
        self.place = match (self.place, byte) {
            _ if byte.is_ascii_whitespace() => self.place,
            _ if is_end => {
                if call.is_sent() && !self.has_arguments {
                    call.send_arguments("{}", out);
                }
                self.place
            }
            (Place::BeforeObject, b'{') | (Place::AfterValue, b',') => Place::BeforeKey,
            (Place::BeforeColon(role), b':') => {
                if role == Role::Unknown {
                    out.content(":");
                }
                Place::BeforeValue(role)
            }
            (Place::BeforeKey, b'"') => return self.start_value(Role::Key, byte, call, out),
            (Place::BeforeValue(role), _) => return self.start_value(role, byte, call, out),
            _ => return false,
        };
        call.note(&input[..1]);
        *input = &input[1..];
        !is_end
    }

    fn start_value(
        &mut self,
        role: Role,
        byte: u8,
        call: &mut Call,
        out: &mut Emitter<'_>,
    ) -> bool {
        self.place = Place::Within { role, bare: !matches!(byte, b'"' | b'{' | b'[') };
        match role {
            Role::Label if byte != b'"' && !byte.is_ascii_digit() => false,
            Role::Arguments if self.unmarked && byte != b'{' => false,
            Role::Arguments => {
                self.has_arguments = true;
                self.send_if_known(call, out)
            }
            _ => true,
        }
    }

    fn read_value(
        &mut self,
        input: &mut &str,
        role: Role,
        bare: bool,
        call: &mut Call,
        out: &mut Emitter<'_>,
    ) -> bool {
        let (mut length, mut closed, mut broken) = (input.len(), false, false);
        for (offset, byte) in input.bytes().enumerate() {
            broken = Some(byte) == self.close_start && !self.nesting.in_string();
            let ends_bare =
                matches!(byte, b',' | b'}') || (role == Role::Label && !byte.is_ascii_digit());
            if broken || (bare && ends_bare) {
                (length, closed) = (offset, true);
                break;
            }
            if !bare {
                self.nesting.advance(byte);
                if self.nesting.is_closed() {
                    (length, closed) = (offset + 1, true);
                    break;
                }
            }
        }
        let (piece, rest) = input.split_at(length);
        *input = rest;
        call.note(piece);
        match role {
            Role::Key | Role::Name | Role::Label => self.token.push_str(piece),
            Role::Arguments if call.is_sent() => call.send_arguments(piece, out),
            Role::Arguments => self.early_arguments.push_str(piece),
            Role::Unknown => out.content(piece),
        }
        !broken && (!closed || self.end_value(role, call, out))
    }

    fn end_value(&mut self, role: Role, call: &mut Call, out: &mut Emitter<'_>) -> bool {
        let token = std::mem::take(&mut self.token);
        let text = json::as_text(token.as_bytes()).unwrap_or_default();
        self.place = Place::AfterValue;
        match role {
            Role::Key => {
                let role = match &*text {
                    "name" if self.name.is_none() => Role::Name,
                    "arguments" | "parameters" if !self.has_arguments => Role::Arguments,
                    "type" | "id" => Role::Label,
                    _ if !call.is_sent() => return false,
                    _ => {
                        if std::mem::replace(&mut self.has_unknown, true) {
                            out.content(",");
                        }
                        out.content(&token);
                        Role::Unknown
                    }
                };
                self.place = Place::BeforeColon(role);
                true
            }
            Role::Name if text.is_empty() => false,
            Role::Name => {
                self.name = Some(text.into_owned());
                self.send_if_known(call, out)
            }
            _ => true,
        }
    }

    fn send_if_known(&mut self, call: &mut Call, out: &mut Emitter<'_>) -> bool {
        match &self.name {
            Some(name) if !call.is_sent() && (self.has_arguments || !self.unmarked) => {
                let sent = call.send(name, out);
                if sent {
                    call.send_arguments(&std::mem::take(&mut self.early_arguments), out);
                }
                sent
            }
            _ => true,
        }
    }

    /// The text ends here. A key that was cut off is markup, unless it is no key we know.
    pub fn finish(&self, call: &Call, out: &mut Emitter<'_>) {
        let known = ["\"arguments\"", "\"parameters\"", "\"type\"", "\"id\""];
        if call.is_sent() && !known.iter().any(|key| key.starts_with(&self.token)) {
            out.content(&self.token);
        }
    }

    pub fn held(&self) -> usize {
        self.token.len()
    }
}
