//! Python's spelling of values, which models saw in training: `str`, `repr` and `json.dumps`.

use std::borrow::Cow;
use std::fmt::Write;

use minijinja::value::ValueKind;
use minijinja::{Error, ErrorKind, State, Value};
use unicode_general_category::{GeneralCategory as Category, get_general_category};

use super::values::Number;

/// A template can make a value that holds itself.
const DEEPEST: usize = 600;
/// So many bytes of text cost one unit of a template's fuel, as they do within minijinja.
const BYTES_PER_FUEL: usize = 64;

pub fn failure(message: impl Into<Cow<'static, str>>) -> Error {
    Error::new(ErrorKind::InvalidOperation, message)
}

/// Charges the template for making or reading this much text.
pub fn charge(state: &State<'_, '_>, bytes: usize) -> Result<(), Error> {
    state.consume_fuel((bytes / BYTES_PER_FUEL) as u64)
}

/// Whether `str.isspace` holds, which it also does for four separators that Unicode leaves out.
pub fn is_space(character: char) -> bool {
    character.is_whitespace() || matches!(character, '\x1c'..='\x1f')
}

/// `repr` of a float.
pub fn float(value: f64) -> String {
    let scientific = format!("{value:e}");
    match scientific.split_once('e').map(|(digits, power)| (digits, power.parse().unwrap_or(0))) {
        None => scientific.to_lowercase(),
        Some((_, -4..16_i32)) if value.fract() == 0.0 => format!("{value}.0"),
        Some((_, -4..16)) => value.to_string(),
        Some((digits, power)) => format!("{digits}e{power:+03}"),
    }
}

/// `str(value)`.
pub fn text<'a>(state: &State<'_, '_>, value: &'a Value) -> Result<Cow<'a, str>, Error> {
    match value.as_str() {
        Some(text) => Ok(text.into()),
        None if value.is_undefined() => Ok("".into()),
        None => Speller::run(state, |it| it.repr(value, 0)).map(Cow::Owned),
    }
}

/// The options of `json.dumps`.
#[derive(Debug)]
pub struct JsonStyle<'a> {
    pub is_ascii: bool,
    pub indent: Option<&'a str>,
    pub separators: [&'a str; 2],
    pub sorts_keys: bool,
}

impl JsonStyle<'_> {
    /// What a template's `tojson` writes unless it is told otherwise.
    pub const USUAL: Self =
        Self { is_ascii: false, indent: None, separators: [", ", ": "], sorts_keys: false };
}

/// Writes values as text, and stops once the text has grown past a size.
pub struct Speller {
    out: String,
    most: usize,
}

impl Speller {
    /// Runs `spell` on what is left of a template's fuel.
    pub fn run(
        state: &State<'_, '_>,
        spell: impl FnOnce(&mut Self) -> Result<(), Error>,
    ) -> Result<String, Error> {
        let fuel = state.fuel_levels().map_or(u64::MAX, |(_, left)| left);
        // Spelling a byte is several times the work of copying one.
        let text =
            Self::within(usize::try_from(fuel).unwrap_or(usize::MAX).saturating_mul(4), spell)?;
        charge(state, text.len() * (BYTES_PER_FUEL / 4)).map(|()| text)
    }

    /// Runs `spell`, which may write `most` bytes.
    pub fn within(
        most: usize,
        spell: impl FnOnce(&mut Self) -> Result<(), Error>,
    ) -> Result<String, Error> {
        let mut speller = Self { out: String::new(), most };
        spell(&mut speller).map(|()| speller.out)
    }

    fn check(&self, depth: usize) -> Result<(), Error> {
        match depth > DEEPEST || self.out.len() > self.most {
            true => Err(ErrorKind::OutOfFuel.into()),
            false => Ok(()),
        }
    }

    fn number(value: &Value) -> Option<String> {
        match value.downcast_object_ref::<Number>() {
            Some(number) => Some(number.0.clone()),
            None if value.kind() != ValueKind::Number => None,
            None if value.is_integer() => Some(value.to_string()),
            None => f64::try_from(value.clone()).ok().map(float),
        }
    }

    /// `repr(value)`.
    pub fn repr(&mut self, value: &Value, depth: usize) -> Result<(), Error> {
        self.check(depth)?;
        let (open, close) = match value.kind() {
            ValueKind::Map => ('{', '}'),
            ValueKind::Seq | ValueKind::Iterable if value.is_tuple() => ('(', ')'),
            ValueKind::Seq | ValueKind::Iterable => ('[', ']'),
            _ => {
                match value.as_str() {
                    Some(text) => self.string_repr(text),
                    None if value.is_undefined() => self.out += "Undefined",
                    None => self.out += &Self::number(value).unwrap_or_else(|| value.to_string()),
                }
                return Ok(());
            }
        };
        self.out.push(open);
        for (position, item) in value.try_iter()?.enumerate() {
            self.out += if position > 0 { ", " } else { "" };
            self.repr(&item, depth + 1)?;
            if open == '{' {
                self.out += ": ";
                self.repr(&value.get_item(&item)?, depth + 1)?;
            }
        }
        self.out += if open == '(' && value.len() == Some(1) { "," } else { "" };
        self.out.push(close);
        Ok(())
    }

    fn string_repr(&mut self, text: &str) {
        let quote = if text.contains('\'') && !text.contains('"') { '"' } else { '\'' };
        self.out.push(quote);
        for character in text.chars() {
            let _ = match (character, u32::from(character)) {
                ('\n', _) => self.out.write_str("\\n"),
                ('\r', _) => self.out.write_str("\\r"),
                ('\t', _) => self.out.write_str("\\t"),
                _ if character == quote || character == '\\' => write!(self.out, "\\{character}"),
                _ if is_printable(character) => self.out.write_char(character),
                (_, code @ ..0x100) => write!(self.out, "\\x{code:02x}"),
                (_, code @ ..0x10000) => write!(self.out, "\\u{code:04x}"),
                (_, code) => write!(self.out, "\\U{code:08x}"),
            };
        }
        self.out.push(quote);
    }

    /// `json.dumps(value)`.
    pub fn json(
        &mut self,
        value: &Value,
        style: &JsonStyle<'_>,
        depth: usize,
    ) -> Result<(), Error> {
        self.check(depth)?;
        let is_map = match value.kind() {
            ValueKind::Map => true,
            ValueKind::Seq | ValueKind::Iterable => false,
            ValueKind::String => {
                self.json_string(value.as_str().unwrap_or_default(), style.is_ascii);
                return Ok(());
            }
            _ => return Self::json_scalar(value).map(|it| self.out += &it),
        };
        let mut items = Vec::new();
        for item in value.try_iter()? {
            items.push(item);
            self.most = self.most.saturating_sub(1);
            self.check(depth)?;
        }
        if is_map && style.sorts_keys {
            items.sort();
        }
        let new_line = |out: &mut String, depth: usize| {
            if let Some(indent) = style.indent {
                out.push('\n');
                out.extend(std::iter::repeat_n(indent, depth));
            }
        };
        self.out.push(if is_map { '{' } else { '[' });
        for (position, item) in items.iter().enumerate() {
            self.out += if position > 0 { style.separators[0] } else { "" };
            new_line(&mut self.out, depth + 1);
            if is_map {
                let key =
                    item.as_str().map_or_else(|| Self::json_scalar(item), |it| Ok(it.into()))?;
                self.json_string(&key, style.is_ascii);
                self.out += style.separators[1];
            }
            self.json(
                &if is_map { value.get_item(item)? } else { item.clone() },
                style,
                depth + 1,
            )?;
        }
        if !items.is_empty() {
            new_line(&mut self.out, depth);
        }
        self.out.push(if is_map { '}' } else { ']' });
        Ok(())
    }

    fn json_scalar(value: &Value) -> Result<Cow<'_, str>, Error> {
        Ok(match (value.kind(), Self::number(value)) {
            (ValueKind::None, _) => "null".into(),
            (ValueKind::Bool, _) => if value.is_true() { "true" } else { "false" }.into(),
            (_, Some(number)) => number.replace("nan", "NaN").replace("inf", "Infinity").into(),
            (kind, None) => {
                return Err(failure(format!("a value of type {kind} is not JSON serializable")));
            }
        })
    }

    fn json_string(&mut self, mut text: &str, is_ascii: bool) {
        let is_escaped =
            |byte: u8| matches!(byte, ..0x20 | b'"' | b'\\') || (is_ascii && byte >= 0x7F);
        self.out.push('"');
        while let Some(at) = text.bytes().position(is_escaped) {
            let character = text[at..].chars().next().unwrap_or_default();
            self.out += &text[..at];
            match "\"\\\n\r\t\x08\x0c".find(character) {
                Some(known) => self.out.extend(['\\', b"\"\\nrtbf"[known].into()]),
                None => character
                    .encode_utf16(&mut [0; 2])
                    .iter()
                    .for_each(|it| _ = write!(self.out, "\\u{it:04x}")),
            }
            text = &text[at + character.len_utf8()..];
        }
        self.out += text;
        self.out.push('"');
    }
}

fn is_printable(character: char) -> bool {
    matches!(character, ' '..='~')
        || !matches!(
            get_general_category(character),
            Category::Control
                | Category::Format
                | Category::PrivateUse
                | Category::Unassigned
                | Category::LineSeparator
                | Category::ParagraphSeparator
                | Category::SpaceSeparator
        )
}
