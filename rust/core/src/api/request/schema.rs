//! Rewrites a JSON schema into the part of that language that a server takes.
//!
//! A constraint that the server would refuse moves into the description, where the model still
//! sees it. It is then no longer enforced, so it is listed as dropped.

use std::collections::HashSet;

use crate::syntax::json::{Kind, Value, write::Json};

/// Keywords whose values are schemas, or lists of them.
const SUBSCHEMAS: [&str; 8] =
    ["items", "prefixItems", "anyOf", "oneOf", "allOf", "additionalProperties", "then", "else"];
/// Keywords whose values map names to schemas.
const NAMED_SUBSCHEMAS: [&str; 3] = ["properties", "$defs", "definitions"];
/// OpenAI and Anthropic refuse these at the root of a tool's schema.
const NOT_AT_THE_ROOT: [&str; 5] = ["anyOf", "oneOf", "allOf", "enum", "not"];
/// Anthropic cannot enforce these, and refuses them where it would have to.
const BOUNDS: [&str; 10] = [
    "minimum",
    "maximum",
    "exclusiveMinimum",
    "exclusiveMaximum",
    "multipleOf",
    "minLength",
    "maxLength",
    "maxItems",
    "uniqueItems",
    "maxProperties",
];

/// Who reads the schema.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reader {
    /// OpenAI, which wants `properties` and `items`, and patterns that Python compiles.
    OpenAi,
    /// Anthropic, for a tool that is not strict.
    Anthropic,
    /// Anthropic, for a schema that it enforces: objects are closed, and nothing has bounds.
    AnthropicStrict,
}

/// Appends `schema` as `reader` takes it, and adds the keywords that were taken out to `moved`.
pub fn write<'a>(
    schema: Value<'a>,
    reader: Reader,
    is_parameters: bool,
    out: &mut Vec<u8>,
    moved: &mut Vec<Value<'a>>,
) {
    if schema.kind() != Kind::Object {
        return out.extend_from_slice(schema.json());
    }
    let is_moved = |member: Value<'_>, key: &str| match (reader, key) {
        _ if is_parameters && NOT_AT_THE_ROOT.contains(&key) => true,
        (Reader::OpenAi, "pattern") => {
            member.string().is_some_and(|it| is_foreign_pattern(&it.decode()))
        }
        (Reader::AnthropicStrict, "minItems") => member.number().is_some_and(|it| it > 1.0),
        (Reader::AnthropicStrict, "additionalProperties") => member.json() != b"false",
        (Reader::AnthropicStrict, _) => BOUNDS.contains(&key),
        _ => false,
    };
    let (mut notes, mut branches) = (Vec::new(), Vec::new());
    let (mut kind, mut description, mut properties) = (None, None, None);
    let (mut has_items, mut is_closed) = (false, false);
    out.push(b'{');
    for member in schema.children() {
        let key = member.key().decode();
        if is_moved(member, &key) {
            moved.push(member);
            if key != "additionalProperties" {
                member.write_compact(notes.key(&*key));
            }
            branches.extend(member.children().filter(|_| key.ends_with("Of")));
            continue;
        }
        match &*key {
            "type" => kind = Some(member),
            "description" if member.kind() == Kind::String => description = Some(member),
            "properties" => properties = Some(member),
            "items" | "prefixItems" => has_items = true,
            "additionalProperties" => is_closed = true,
            _ => {}
        }
        // Keys keep their order, since a model is shown the schema as text.
        let may_change = match &*key {
            "description" => description.is_some(),
            "properties" => is_parameters,
            _ => false,
        };
        if may_change && schema.children().any(|it| is_moved(it, &it.key().decode())) {
            continue;
        }
        description = description.filter(|&it| it != member);
        out.comma().raw("\"").raw(member.key().raw()).raw("\":");
        match member.kind() {
            Kind::Object if NAMED_SUBSCHEMAS.contains(&&*key) => {
                write_named(member.children(), reader, out, moved)
            }
            Kind::Object if SUBSCHEMAS.contains(&&*key) => write(member, reader, false, out, moved),
            Kind::Array if SUBSCHEMAS.contains(&&*key) => {
                out.push(b'[');
                member.children().for_each(|it| write(it, reader, false, out.comma(), moved));
                out.push(b']');
            }
            _ => _ = out.raw(member.json()),
        }
    }
    let is = |word| kind.is_some_and(|it| it.is(word) || it.children().any(|it| it.is(word)));
    if is_parameters && kind.is_none() {
        out.key("type").string("object");
    }
    let was_held = is_parameters && schema.children().any(|it| is_moved(it, &it.key().decode()));
    let is_needed = is_parameters && kind.is_none() || is("object");
    if was_held || (properties.is_none() && is_needed && reader == Reader::OpenAi) {
        // The root gets the properties of all its branches.
        let owners =
            properties.into_iter().chain(branches.iter().filter_map(|it| it.get("properties")));
        let mut seen = HashSet::new();
        let all = owners.filter(|it| it.kind() == Kind::Object).flat_map(Value::children);
        write_named(
            all.filter(|it| seen.insert(it.key().raw())),
            reader,
            out.key("properties"),
            moved,
        );
    }
    if reader == Reader::OpenAi && is("array") && !has_items {
        out.key("items").raw("{}");
    }
    if reader == Reader::AnthropicStrict && !is_closed && (is("object") || properties.is_some()) {
        out.key("additionalProperties").raw("false");
    }
    if description.is_some() || !notes.is_empty() {
        let given = description.and_then(Value::string).unwrap_or_default().raw();
        out.key("description").raw("\"").raw(given);
        if !notes.is_empty() {
            out.raw(if given.is_empty() { "" } else { "\\n\\n" });
            out.raw("Must match {").barely_escaped(notes).raw("}");
        }
        out.raw("\"");
    }
    out.push(b'}');
}

fn write_named<'a>(
    schemas: impl Iterator<Item = Value<'a>>,
    reader: Reader,
    out: &mut Vec<u8>,
    moved: &mut Vec<Value<'a>>,
) {
    out.push(b'{');
    for schema in schemas {
        out.comma().raw("\"").raw(schema.key().raw()).raw("\":");
        write(schema, reader, false, out, moved);
    }
    out.push(b'}');
}

/// Whether a pattern has JavaScript's syntax that Python's `re` refuses.
fn is_foreign_pattern(pattern: &str) -> bool {
    let mut rest = pattern.as_bytes();
    loop {
        rest = match rest {
            [b'\\', b'p' | b'P' | b'k' | b'c', ..] | [b'\\', b'u' | b'x', b'{', ..] => return true,
            [b'(', b'?', b'<', next, ..] if !matches!(next, b'=' | b'!') => return true,
            [b'[', b'^', b']', ..] => return true,
            [b'\\', _, rest @ ..] | [_, rest @ ..] => rest,
            [] => return false,
        };
    }
}
