//! The types that a request's tools give their parameters, for formats that write values as text.

use std::borrow::Cow;
use std::collections::btree_map::{BTreeMap, Entry};

use crate::json::{self, Kind, Reader};
use crate::{Limits, json::write::compact_text};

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
            let mut resolver = Resolver { root: parameters, ..Resolver::default() };
            let mut types = BTreeMap::new();
            json::members(
                json::member(parameters, "properties").unwrap_or_default(),
                |key, schema| {
                    let found = resolver.types(schema, MAX_CHAINED_REFERENCES);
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

/// Follows the references of one function's schema, reading each target once.
#[derive(Default)]
struct Resolver<'a> {
    root: &'a [u8],
    /// These are keyed by the address of a value's text.
    members: BTreeMap<usize, BTreeMap<Cow<'a, [u8]>, &'a [u8]>>,
    resolved: BTreeMap<usize, Types>,
}

impl<'a> Resolver<'a> {
    fn types(&mut self, schema: &'a [u8], references_left: u32) -> Types {
        let mut types = Types::default();
        json::members(schema, |key, value| match &*key.bytes() {
            b"type" if value[0] == b'"' => types.add_named(value),
            b"type" => json::items(value, |name| types.add_named(name)),
            b"enum" => json::items(value, |item| types.add(Reader::trusted(item).kind().ok())),
            b"const" => types.add(Reader::trusted(value).kind().ok()),
            b"properties" => types.add(Some(Kind::Object)),
            b"items" => types.add(Some(Kind::Array)),
            b"anyOf" | b"oneOf" | b"allOf" => {
                json::items(value, |one| types.0 |= self.types(one, references_left).0)
            }
            b"$ref" if references_left > 0 => {
                types.0 |= self.follow(value, references_left - 1).unwrap_or_default().0;
            }
            _ => {}
        });
        types
    }

    fn follow(&mut self, reference: &[u8], references_left: u32) -> Option<Types> {
        let path = json::as_text(reference)?;
        let target = path.split('/').skip(1).try_fold(self.root, |at, key| self.member(at, key))?;
        let address = target.as_ptr().addr();
        if let Entry::Vacant(entry) = self.resolved.entry(address) {
            // A cycle finds this and ends.
            entry.insert(Types::default());
            let types = self.types(target, references_left);
            self.resolved.insert(address, types);
        }
        self.resolved.get(&address).copied()
    }

    fn member(&mut self, object: &'a [u8], key: &str) -> Option<&'a [u8]> {
        let members = self.members.entry(object.as_ptr().addr()).or_insert_with(|| {
            let mut members = BTreeMap::new();
            json::members(object, |key, value| _ = members.insert(key.bytes(), value));
            members
        });
        members.get(key.as_bytes()).copied()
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
