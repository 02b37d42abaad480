//! A request's JSON as the values that a template sees, which print as Python's do.

use std::fmt;
use std::sync::Arc;

use minijinja::Value;
use minijinja::value::{Enumerator, Object, ObjectExt, ObjectRepr};

use super::SpecialTokens;
use super::python::{Speller, float};
use crate::syntax::json::{self, Kind, Reader};

/// Up to this many keys, looking at each is quicker than hashing one.
const FEW_KEYS: usize = 16;

/// A Python dict with text for keys.
#[derive(Clone, Debug, Default)]
pub struct Dict {
    members: Vec<(Value, Value)>,
    /// The position of each key, once there are many.
    positions: Option<Box<foldhash::HashMap<String, usize>>>,
}

impl Dict {
    #[inline]
    fn position(&self, key: &str) -> Option<usize> {
        match &self.positions {
            Some(positions) => positions.get(key).copied(),
            None => self.members.iter().position(|(it, _)| it.as_str() == Some(key)),
        }
    }

    #[inline]
    pub fn get(&self, key: &str) -> Option<&Value> {
        self.position(key).map(|at| &self.members[at].1)
    }

    pub fn has(&self, key: &str) -> bool {
        self.position(key).is_some()
    }

    /// Sets a key, which keeps its place if it has one.
    pub fn set(&mut self, key: &str, value: impl Into<Value>) -> &mut Self {
        match (self.position(key), &mut self.positions) {
            (Some(at), _) => self.members[at].1 = value.into(),
            (None, positions) => {
                positions.iter_mut().for_each(|it| _ = it.insert(key.into(), self.members.len()));
                self.members.push((key.into(), value.into()));
                if self.members.len() == FEW_KEYS {
                    self.index();
                }
            }
        }
        self
    }

    pub fn remove(&mut self, key: &str) {
        if let Some(at) = self.position(key) {
            self.members.remove(at);
            self.index();
        }
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut Value> {
        self.members.iter_mut().map(|(_, value)| value)
    }

    fn index(&mut self) {
        let keys = self.members.iter().map(|(key, _)| key.to_string());
        self.positions =
            (self.members.len() >= FEW_KEYS).then(|| Box::new(keys.zip(0..).collect()));
    }
}

impl From<Dict> for Value {
    fn from(dict: Dict) -> Self {
        Self::from_object(dict)
    }
}

fn write_repr(value: Value, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    f.write_str(&Speller::within(usize::MAX, |it| it.repr(&value, 0)).map_err(|_| fmt::Error)?)
}

impl Object for Dict {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        self.get(key.as_str()?).cloned()
    }

    /// In jinja2 `schema.items` is the dict's method, even if the schema has that key.
    fn get_value_by_str(self: &Arc<Self>, key: &str) -> Option<Value> {
        match key {
            "items" | "keys" | "values" => Some(Value::from_object(Method)),
            _ => self.get(key).cloned(),
        }
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        self.mapped_rev_key_value_enumerator(|this| Box::new(this.members.iter().cloned()))
    }

    fn enumerator_len(self: &Arc<Self>) -> Option<usize> {
        Some(self.members.len())
    }

    fn render(self: &Arc<Self>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_repr(Value::from_dyn_object(self.clone()), f)
    }
}

/// A method that a template has taken for a member.
#[derive(Debug)]
pub struct Method;

impl Object for Method {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }
}

/// A Python list.
#[derive(Debug)]
pub struct List(pub Vec<Value>);

impl From<List> for Value {
    fn from(list: List) -> Self {
        Self::from_object(list)
    }
}

impl Object for List {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Seq
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        self.0.get(key.as_usize()?).cloned()
    }

    fn get_value_by_str(self: &Arc<Self>, _: &str) -> Option<Value> {
        None
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Seq(self.0.len())
    }

    fn render(self: &Arc<Self>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_repr(Value::from_dyn_object(self.clone()), f)
    }
}

/// A number that minijinja's `~` would spell otherwise than Python, such as `1e-07`, as its text.
#[derive(Debug)]
pub struct Number(pub String);

impl Number {
    pub fn is_integer(&self) -> bool {
        self.0.bytes().all(|it| matches!(it, b'-' | b'0'..=b'9'))
    }
}

impl Object for Number {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn render(self: &Arc<Self>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Makes values of a request's text, and masks the special tokens that it spells.
#[derive(Debug, Default)]
pub struct Values<'a> {
    pub special: Option<&'a SpecialTokens>,
    /// Some text had a whole special token.
    pub has_masked: bool,
}

impl Values<'_> {
    fn masked(&mut self, text: &str) -> Option<String> {
        let (masked, has_token) = self.special?.mask(text)?;
        self.has_masked |= has_token;
        Some(masked)
    }

    pub fn text(&mut self, text: &str) -> Value {
        self.masked(text).map_or_else(|| text.into(), Value::from)
    }

    /// Converts checked JSON.
    pub fn json(&mut self, text: &[u8]) -> Value {
        self.read(&mut Reader::trusted(text)).unwrap_or_default()
    }

    /// Converts an object. The members at `skipped` only hold their places.
    pub fn dict(&mut self, object: Option<json::Value<'_>>, skipped: &[&str]) -> Dict {
        let mut dict = Dict::default();
        for member in object.into_iter().flat_map(json::Value::children) {
            let key = member.key().decode();
            let value = if skipped.contains(&&*key) { ().into() } else { self.json(member.json()) };
            dict.set(self.masked(&key).as_deref().unwrap_or(&key), value);
        }
        dict
    }

    fn read(&mut self, reader: &mut Reader<'_>) -> json::Result<Value> {
        Ok(match reader.kind()? {
            Kind::String => self.text(&reader.string()?.decode()),
            Kind::Null => reader.skip().map(|_| ().into())?,
            Kind::Bool => (reader.skip()? == b"true").into(),
            Kind::Number => number(reader.skip()?)?,
            Kind::Array => {
                let mut items = Vec::new();
                reader.array(|reader| self.read(reader).map(|it| items.push(it)))?;
                List(items).into()
            }
            Kind::Object => {
                let mut dict = Dict::default();
                reader.object(|reader, key| {
                    let (key, value) = (key.decode(), self.read(reader)?);
                    dict.set(self.masked(&key).as_deref().unwrap_or(&key), value);
                    Ok(())
                })?;
                dict.into()
            }
        })
    }
}

fn number(json: &[u8]) -> json::Result<Value> {
    let given = Number(String::from_utf8_lossy(json).into());
    if given.is_integer() {
        return Ok(given.0.parse::<i64>().map_or_else(|_| Value::from_object(given), Value::from));
    }
    let value = Reader::trusted(json).float()?;
    let is_alike = value == 0.0 || (1e-4..1e16).contains(&value.abs());
    Ok(if is_alike { value.into() } else { Value::from_object(Number(float(value))) })
}
