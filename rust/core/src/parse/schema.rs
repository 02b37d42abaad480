//! The types that a request's tools give their parameters, for formats that write values as text.

use std::collections::BTreeMap;

use crate::json::{self, Kind, Reader};
use crate::{Limits, json::write::compact_text};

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
            let mut types = BTreeMap::new();
            json::members(
                json::member(parameters, "properties").unwrap_or_default(),
                |key, schema| {
                    let found = Types::of(schema, parameters, &mut 64);
                    if !found.is_text() {
                        types.insert(key.decode().into_owned(), found);
                    }
                },
            );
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

impl Types {
    /// `budget` bounds the references followed, which may form a cycle.
    fn of(schema: &[u8], root: &[u8], budget: &mut u32) -> Self {
        let mut types = Self::default();
        json::members(schema, |key, value| match &*key.bytes() {
            b"type" if value[0] == b'"' => types.add_named(value),
            b"type" => json::items(value, |name| types.add_named(name)),
            b"enum" => json::items(value, |item| types.add(Reader::trusted(item).kind().ok())),
            b"const" => types.add(Reader::trusted(value).kind().ok()),
            b"properties" => types.add(Some(Kind::Object)),
            b"items" => types.add(Some(Kind::Array)),
            b"anyOf" | b"oneOf" | b"allOf" => {
                json::items(value, |one| types.0 |= Self::of(one, root, budget).0)
            }
            b"$ref" if *budget > 0 => {
                *budget -= 1;
                let path = json::as_text(value).unwrap_or_default();
                let target = path.split('/').skip(1).try_fold(root, json::member);
                types.0 |= Self::of(target.unwrap_or_default(), root, budget).0;
            }
            _ => {}
        });
        types
    }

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
