//! The types that a request's tools give their parameters, for formats that write values as text.

use std::borrow::Cow;
use std::collections::BTreeMap;

use crate::Limits;
use crate::syntax::json::write::compact_text;
use crate::syntax::json::{self, Kind, Reader, Str};

/// References are followed recursively.
const MAX_CHAINED_REFERENCES: u32 = 8;

/// A set of JSON kinds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Types(u8);

#[derive(Debug, Default)]
pub(super) struct Schemas(BTreeMap<String, BTreeMap<String, Types>>);

impl Schemas {
    /// Reads a checked JSON list of tools. Whatever is not understood is taken for a string.
    pub fn read(tools: &[u8]) -> Self {
        let mut functions = BTreeMap::new();
        json::items(tools, |tool| {
            let function = json::member(tool, "function").unwrap_or(tool);
            let parameters = json::member(function, "parameters").unwrap_or_default();
            let types = Outline::of(parameters).property_types();
            if let Some(name) = json::member(function, "name").and_then(json::as_text) {
                functions.insert(name.into_owned(), types);
            }
        });
        Self(functions)
    }

    pub fn types(&self, function: &str, parameter: &str) -> Types {
        self.0.get(function).and_then(|types| types.get(parameter)).copied().unwrap_or_default()
    }
}

/// What one function's schema says about types. It is read in one pass, however deep it is.
struct Outline<'a> {
    /// The objects that a reference can name. The first is the root.
    objects: Vec<Object<'a>>,
    /// From an object and a key to the object under that key.
    members: BTreeMap<(usize, Cow<'a, [u8]>), usize>,
}

/// An object read as a schema, with all its `anyOf`, `oneOf` and `allOf` folded in.
#[derive(Default)]
struct Object<'a> {
    types: Types,
    /// Those that have not been followed yet.
    references: Vec<Str<'a>>,
}

impl<'a> Outline<'a> {
    const ROOT: usize = 0;

    fn of(parameters: &'a [u8]) -> Self {
        let mut outline = Self { objects: vec![Object::default()], members: BTreeMap::new() };
        // The text is checked JSON, so only an absent schema fails, and that has no types.
        let _ = outline.read(&mut Reader::trusted(parameters), Self::ROOT, true);
        outline
    }

    /// Adds a schema to `object`. With `keeps_members`, the objects within it are kept too.
    fn read(
        &mut self,
        reader: &mut Reader<'a>,
        object: usize,
        keeps_members: bool,
    ) -> json::Result<()> {
        if reader.kind()? != Kind::Object {
            return reader.skip().map(drop);
        }
        reader.object(|reader, key| {
            let (key, kind) = (key.bytes(), reader.kind()?);
            let Object { types, references } = &mut self.objects[object];
            match (&*key, kind) {
                (b"anyOf" | b"oneOf" | b"allOf", Kind::Array) => {
                    return reader.array(|reader| self.read(reader, object, false));
                }
                (b"type", Kind::String) => return reader.skip().map(|name| types.add_named(name)),
                (b"type", Kind::Array) => {
                    return reader.array(|reader| reader.skip().map(|name| types.add_named(name)));
                }
                (b"enum", Kind::Array) => {
                    return reader.array(|reader| {
                        types.add(reader.kind().ok());
                        reader.skip().map(drop)
                    });
                }
                (b"$ref", Kind::String) => return reader.string().map(|to| references.push(to)),
                (b"const", _) => types.add(Some(kind)),
                (b"properties", _) => types.add(Some(Kind::Object)),
                (b"items", _) => types.add(Some(Kind::Array)),
                _ => {}
            }
            if kind != Kind::Object || !keeps_members {
                return reader.skip().map(drop);
            }
            let member = self.objects.len();
            self.objects.push(Object::default());
            self.members.insert((object, key), member);
            self.read(reader, member, true)
        })
    }

    /// The parameters that may be something other than a string.
    fn property_types(mut self) -> BTreeMap<String, Types> {
        let Some(parent) = self.member(Self::ROOT, "properties") else { return BTreeMap::new() };
        let properties = self.members.range((parent, Cow::default())..(parent + 1, Cow::default()));
        let properties: Vec<_> = properties
            .map(|((_, key), &object)| (String::from_utf8_lossy(key).into_owned(), object))
            .collect();
        properties
            .into_iter()
            .map(|(name, object)| (name, self.resolve(object, MAX_CHAINED_REFERENCES)))
            .filter(|(_, types)| !types.is_text())
            .collect()
    }

    /// Each reference is followed once, which also ends a cycle.
    fn resolve(&mut self, object: usize, references_left: u32) -> Types {
        if references_left > 0 {
            for reference in std::mem::take(&mut self.objects[object].references) {
                let path = reference.decode();
                let target =
                    path.split('/').skip(1).try_fold(Self::ROOT, |at, key| self.member(at, key));
                if let Some(target) = target {
                    let found = self.resolve(target, references_left - 1);
                    self.objects[object].types.0 |= found.0;
                }
            }
        }
        self.objects[object].types
    }

    fn member(&self, object: usize, key: &str) -> Option<usize> {
        self.members.get(&(object, Cow::Borrowed(key.as_bytes()))).copied()
    }
}

impl Types {
    fn add_named(&mut self, name: &[u8]) {
        self.add(match &*json::as_text(name).unwrap_or_default() {
            "string" => Some(Kind::String),
            "integer" | "number" | "int" | "float" => Some(Kind::Number),
            "boolean" | "bool" => Some(Kind::Bool),
            "null" => Some(Kind::Null),
            "array" | "list" => Some(Kind::Array),
            "object" | "dict" => Some(Kind::Object),
            _ => None,
        });
    }

    fn add(&mut self, kind: Option<Kind>) {
        self.0 |= kind.map_or(0, |kind| 1 << kind as u8);
    }

    fn has(self, kind: Kind) -> bool {
        self.0 >> kind as u8 & 1 != 0
    }

    /// Whether any value is a string, so that it can be sent as it comes.
    pub fn is_text(self) -> bool {
        self.0 & !(1 << Kind::String as u8) == 0
    }

    /// Whether a value that is still growing can only be a string.
    pub fn rules_out_all_but_text(self, start: &str) -> bool {
        let nullable_text = self.0 == 1 << Kind::String as u8 | 1 << Kind::Null as u8;
        nullable_text && start.trim_ascii().len() > "null".len()
    }

    /// The JSON for `value`, unless it is to be a string.
    pub fn convert(self, value: &str) -> Option<String> {
        // Chat templates print Python's spellings, and models copy them.
        let value = match value.trim_ascii() {
            "True" | "TRUE" => "true",
            "False" | "FALSE" => "false",
            "None" if !self.has(Kind::String) => "null",
            "NaN" | "Infinity" | "-Infinity" => return None,
            other => other,
        };
        let checked = json::check(value.as_bytes(), &Limits::DEFAULT).ok()?;
        let kind = Reader::trusted(checked).kind().ok()?;
        let fits = self.has(kind) || (kind == Kind::Null && !self.has(Kind::String));
        (fits && kind != Kind::String).then(|| compact_text(checked))
    }
}
