//! Typed access to a request's members, failing with the `param` that OpenAI would name.

use super::Result;
use crate::model::conversation::{Name, RequestError, Text};
use crate::syntax::json::{Kind, Str, Value};

/// Names are repeated for each tool of a namespace, so their length is bounded to keep that linear.
const LONGEST_GIVEN_NAME: usize = 512;

/// A member of an object, which may be missing. `null` counts as missing.
#[derive(Clone, Copy, Debug)]
pub struct Field<'a> {
    pub owner: Value<'a>,
    pub key: &'static str,
    pub value: Option<Value<'a>>,
}

/// Fails unless `value` is of this type.
#[inline(always)]
pub fn expect(value: Value<'_>, kind: Kind) -> Result<Value<'_>> {
    if value.kind() == kind {
        return Ok(value);
    }
    Err(wrong_kind(value, kind))
}

#[cold]
fn wrong_kind(value: Value<'_>, kind: Kind) -> RequestError {
    let wanted = match kind {
        Kind::Null => "null",
        Kind::Bool => "true or false",
        Kind::Number => "a number",
        Kind::String => "a string",
        Kind::Array => "a list",
        Kind::Object => "an object",
    };
    RequestError::mismatch(value, wanted)
}

/// The `type` of an object, which must have one.
#[inline(always)]
pub fn type_of(object: Value<'_>) -> Result<std::borrow::Cow<'_, str>> {
    Ok(Field::of(expect(object, Kind::Object)?, "type").string()?.decode())
}

impl<'a> Field<'a> {
    #[inline(always)]
    pub fn of(owner: Value<'a>, key: &'static str) -> Self {
        Self { owner, key, value: owner.get(key) }
    }

    /// An error whose message is this field's path and then `fault`.
    #[cold]
    pub fn error(self, fault: &str) -> RequestError {
        let owner = self.owner.path();
        let dot = if owner.is_empty() { "" } else { "." };
        RequestError::new(&format!("{owner}{dot}{}", self.key), fault)
    }

    #[inline(always)]
    pub fn present(self) -> Result<Value<'a>> {
        self.value.ok_or_else(|| self.error("is required"))
    }

    #[inline(always)]
    pub fn required(self, kind: Kind) -> Result<Value<'a>> {
        expect(self.present()?, kind)
    }

    #[inline(always)]
    pub fn optional(self, kind: Kind) -> Result<Option<Value<'a>>> {
        self.value.map(|value| expect(value, kind)).transpose()
    }

    #[inline(always)]
    pub fn string(self) -> Result<Str<'a>> {
        let value = self.present()?;
        value.string().ok_or_else(|| wrong_kind(value, Kind::String))
    }

    #[inline(always)]
    pub fn text(self) -> Result<Text<'a>> {
        self.string().map(Text::Escaped)
    }

    #[inline(always)]
    pub fn optional_text(self) -> Result<Option<Text<'a>>> {
        self.value.map(|_| self.text()).transpose()
    }

    /// A string as it stands, or an empty one.
    #[inline(always)]
    pub fn word(self) -> Result<std::borrow::Cow<'a, str>> {
        Ok(if self.value.is_some() { self.string()?.decode() } else { "".into() })
    }

    pub fn flag(self) -> Result<Option<bool>> {
        Ok(self.optional(Kind::Bool)?.map(|it| it.json() == b"true"))
    }

    /// A string that is not empty.
    #[inline(always)]
    pub fn name(self) -> Result<Name<'a>> {
        match self.string()?.decode() {
            text if text.is_empty() => Err(self.error("must not be empty")),
            text if text.len() > LONGEST_GIVEN_NAME => {
                Err(self.error(&format!("must have at most {LONGEST_GIVEN_NAME} bytes")))
            }
            text => Ok(Name { text, source: self.value }),
        }
    }

    /// The id of a call, which some servers leave out.
    #[inline(always)]
    pub fn id(self) -> Result<Name<'a>> {
        Ok(Name { text: self.word()?, source: self.value })
    }

    /// The items of a list. A missing list has none.
    pub fn items(self) -> Result<impl Iterator<Item = Value<'a>> + Clone + use<'a>> {
        Ok(self.optional(Kind::Array)?.into_iter().flat_map(Value::children))
    }
}
