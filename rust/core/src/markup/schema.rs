//! The types that a request's tools give their arguments, for formats that write values as text.
//!
//! A function's schema is read only when the model first calls it, in one pass however deep it is.
//! Whatever is not understood is taken for a string.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use crate::syntax::json::{self, Kind, Reader};

/// The most references that one question follows, which also ends a cycle.
const MAX_REFERENCES: usize = 128;

/// A set of JSON kinds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Types(u8);

/// The functions that a request declares, by name. By default they are not known.
#[derive(Debug, Default)]
pub(super) struct Functions {
    by_name: BTreeMap<String, Function>,
    are_known: bool,
}

#[derive(Debug)]
struct Function {
    parameters: Vec<u8>,
    schema: OnceLock<Schema>,
}

impl Functions {
    /// Reads a checked JSON list of tools.
    pub fn read(tools: &[u8]) -> Self {
        let mut functions = BTreeMap::new();
        json::items(tools, |tool| {
            let function = json::member(tool, "function")
                .or_else(|| json::member(tool, "custom"))
                .unwrap_or(tool);
            let parameters = json::member(function, "parameters").unwrap_or_default().to_vec();
            if let Some(name) = json::member(function, "name").and_then(json::as_text) {
                functions
                    .insert(name.into_owned(), Function { parameters, schema: OnceLock::new() });
            }
        });
        Self { by_name: functions, are_known: true }
    }

    pub fn has(&self, name: &str) -> bool {
        self.by_name.contains_key(name)
    }

    /// Whether there is such a function, as far as is known.
    pub fn may_have(&self, name: &str) -> bool {
        !self.are_known || self.has(name)
    }

    /// The function that `name` means. Muse's template gives each a namespace, as in `NAME.NAME`.
    pub fn meant_by<'a>(&self, name: &'a str) -> &'a str {
        let half = name.get(..name.len() / 2).filter(|half| self.has(half) && !self.has(name));
        half.filter(|&half| name[half.len()..].strip_prefix('.') == Some(half)).unwrap_or(name)
    }

    /// The schema of a function's arguments. It says nothing if there is no such function.
    pub fn schema(&self, name: &str) -> &Schema {
        static UNKNOWN: Schema = Schema { nodes: Vec::new() };
        self.by_name
            .get(name)
            .map_or(&UNKNOWN, |it| it.schema.get_or_init(|| Schema::read(&it.parameters)))
    }
}

/// A place in a [`Schema`].
#[derive(Clone, Copy, Debug)]
pub(super) struct NodeId(usize);

#[derive(Debug)]
pub(super) struct Schema {
    nodes: Vec<Node>,
}

/// An object read as a schema, with all its `anyOf`, `oneOf` and `allOf` folded in.
#[derive(Debug, Default)]
struct Node {
    types: Types,
    references: Vec<String>,
    /// The objects within it, by key. Any of them may be what a reference names.
    members: BTreeMap<Box<str>, NodeId>,
}

impl Schema {
    /// The object of all the arguments.
    pub const ROOT: Option<NodeId> = Some(NodeId(0));

    fn read(parameters: &[u8]) -> Self {
        let mut schema = Self { nodes: vec![Node::default()] };
        // The text is checked JSON, so only an absent schema fails, and that has no types.
        let _ = schema.add(&mut Reader::trusted(parameters), 0, false);
        schema
    }

    /// Adds an object to `node`. If it `is_map`, its keys are the user's names and not keywords.
    fn add(&mut self, reader: &mut Reader<'_>, node: usize, is_map: bool) -> json::Result<()> {
        if reader.kind()? != Kind::Object {
            return reader.skip().map(drop);
        }
        reader.object(|reader, key| {
            let (key, kind) = (key.decode(), reader.kind()?);
            let next = NodeId(self.nodes.len());
            let Node { types, references, members } = &mut self.nodes[node];
            match (&*key, kind) {
                _ if is_map => {}
                ("anyOf" | "oneOf" | "allOf", Kind::Array) => {
                    return reader.array(|reader| self.add(reader, node, false));
                }
                ("type", Kind::String) => return reader.skip().map(|name| types.add_named(name)),
                ("type", Kind::Array) => {
                    return reader.array(|reader| reader.skip().map(|name| types.add_named(name)));
                }
                ("enum", Kind::Array) => {
                    return reader.array(|reader| {
                        types.add(reader.kind()?);
                        reader.skip().map(drop)
                    });
                }
                ("$ref", Kind::String) => {
                    return reader.string().map(|path| references.push(path.decode().into()));
                }
                ("const", _) => types.add(kind),
                ("properties", _) => types.add(Kind::Object),
                ("items", _) => types.add(Kind::Array),
                _ => {}
            }
            if kind != Kind::Object {
                return reader.skip().map(drop);
            }
            let NodeId(member) = *members.entry((*key).into()).or_insert(next);
            if member == next.0 {
                self.nodes.push(Node::default());
            }
            self.add(
                reader,
                member,
                !is_map && matches!(&*key, "properties" | "$defs" | "definitions"),
            )
        })
    }

    /// A node and those that it refers to.
    fn alternatives(&self, node: Option<NodeId>) -> impl Iterator<Item = &Node> {
        let (mut next, mut paths) =
            (node.and_then(|id| self.nodes.get(id.0)), Vec::<&String>::new());
        let mut followed = 0;
        std::iter::from_fn(move || {
            while next.is_none() && followed < MAX_REFERENCES {
                let mut keys = paths.get(followed)?.split('/').skip(1);
                next = keys.try_fold(&self.nodes[0], |node, key| self.member(node, key));
                followed += 1;
            }
            let node = next.take()?;
            paths.extend(node.references.iter().take(MAX_REFERENCES - paths.len()));
            Some(node)
        })
    }

    fn member(&self, node: &Node, key: &str) -> Option<&Node> {
        node.members.get(key).map(|id| &self.nodes[id.0])
    }

    pub fn types(&self, node: Option<NodeId>) -> Types {
        Types(self.alternatives(node).fold(0, |types, node| types | node.types.0))
    }

    /// The schema that an object declares for `key`.
    pub fn property(&self, object: Option<NodeId>, key: &str) -> Option<NodeId> {
        let declared = |node| self.member(node, "properties")?.members.get(key).copied();
        self.alternatives(object).find_map(declared)
    }

    /// The schema of an object's member, be it declared or additional.
    pub fn property_or_additional(&self, object: Option<NodeId>, key: &str) -> Option<NodeId> {
        self.property(object, key).or_else(|| self.keyword(object, "additionalProperties"))
    }

    pub fn items(&self, array: Option<NodeId>) -> Option<NodeId> {
        self.keyword(array, "items")
    }

    /// Whether the function declares its arguments, and `key` is not among them.
    pub fn lacks_argument(&self, key: &str) -> bool {
        let properties = self.keyword(Self::ROOT, "properties");
        properties.is_some_and(|id| !self.nodes[id.0].members.is_empty())
            && self.property(Self::ROOT, key).is_none()
    }

    fn keyword(&self, node: Option<NodeId>, keyword: &str) -> Option<NodeId> {
        self.alternatives(node).find_map(|node| node.members.get(keyword).copied())
    }
}

impl Types {
    /// What a value may be if the model says that it is not a string.
    pub const NOT_TEXT: Self = Self(!Self::of(Kind::String).0);

    pub const fn of(kind: Kind) -> Self {
        Self(1 << kind as u8)
    }

    fn add_named(&mut self, name: &[u8]) {
        self.add(match &*json::as_text(name).unwrap_or_default() {
            "string" | "str" => Kind::String,
            "integer" | "number" | "int" | "float" => Kind::Number,
            "boolean" | "bool" => Kind::Bool,
            "null" => Kind::Null,
            "array" | "list" => Kind::Array,
            "object" | "dict" => Kind::Object,
            _ => return,
        });
    }

    fn add(&mut self, kind: Kind) {
        self.0 |= Self::of(kind).0;
    }

    pub fn has(self, kind: Kind) -> bool {
        self.0 & Self::of(kind).0 != 0
    }

    /// Whether any value is a string, so that it can be sent as it comes.
    pub fn is_text(self) -> bool {
        self.0 & Self::NOT_TEXT.0 == 0
    }

    /// Whether a value is a string unless it is `null`.
    pub fn is_nullable_text(self) -> bool {
        self.0 == Self::of(Kind::String).0 | Self::of(Kind::Null).0
    }
}
