//! Rewrites a JSON schema into the part of that language that a server takes.
//!
//! A constraint that the server would refuse moves into the description, where the model still
//! sees it. It is then no longer enforced, so it is listed as dropped.

use std::collections::{HashMap, HashSet};

use crate::syntax::json::{Kind, Value, write::Json};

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

/// What a keyword's value holds.
enum Holds {
    /// A schema, or a list of them.
    Schemas,
    /// A map from names to schemas.
    NamedSchemas,
    Data,
}

fn holds(keyword: &[u8]) -> Holds {
    match keyword {
        b"items"
        | b"prefixItems"
        | b"contains"
        | b"anyOf"
        | b"oneOf"
        | b"allOf"
        | b"not"
        | b"if"
        | b"then"
        | b"else"
        | b"additionalProperties"
        | b"propertyNames" => Holds::Schemas,
        b"properties" | b"patternProperties" | b"$defs" | b"definitions" => Holds::NamedSchemas,
        _ => Holds::Data,
    }
}

/// The formats of strings that Anthropic can enforce.
const FORMATS: &str = "date-time time date duration email hostname uri ipv4 ipv6 uuid";
/// Anthropic cannot enforce these, and refuses them where it would have to.
const UNENFORCEABLE: &str = "minimum maximum exclusiveMinimum exclusiveMaximum multipleOf \
    minLength maxLength maxItems uniqueItems contains minProperties maxProperties propertyNames \
    patternProperties dependentRequired discriminator not if then else";

/// Whether `reader` refuses this member of a schema.
fn is_refused(member: Value<'_>, reader: Reader, is_parameters: bool) -> bool {
    match (reader, &*member.key().bytes()) {
        // OpenAI and Anthropic both want a plain object at the root of a tool's schema.
        (_, b"anyOf" | b"oneOf" | b"allOf" | b"enum" | b"not") if is_parameters => true,
        (_, b"type") => is_parameters && !member.is("object"),
        (Reader::OpenAi, b"pattern") => {
            member.string().is_some_and(|it| is_foreign_pattern(&it.decode()))
        }
        (Reader::OpenAi, b"patternProperties") => {
            member.children().any(|it| is_foreign_pattern(&it.key().decode()))
        }
        (Reader::OpenAi | Reader::Anthropic, _) | (_, b"description" | b"properties") => false,
        (_, b"minItems") => member.number().is_some_and(|it| it > 1.0),
        (_, b"additionalProperties") => member.json() != b"false",
        (_, b"format") => !FORMATS.split(' ').any(|it| member.is(it)),
        (_, keyword) => UNENFORCEABLE.split(' ').any(|it| it.as_bytes() == keyword),
    }
}

/// Appends `schema` as `reader` takes it, and adds the keywords that were taken out to `moved`.
/// Keys keep their order, since a model is shown the schema as text.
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
    let is_moved = |member: &Value<'_>| is_refused(*member, reader, is_parameters);
    let has_moved = schema.children().any(|it| is_moved(&it));
    let (mut kind, mut properties, mut has_items, mut is_closed) = (None, None, false, false);
    out.push(b'{');
    for member in schema.children().filter(|it| !(has_moved && is_moved(it))) {
        let keyword = member.key().bytes();
        match &*keyword {
            // Some languages write an empty list or map as `null`, which no server takes here.
            b"required" | b"properties" | b"items" if member.kind() == Kind::Null => continue,
            b"type" => kind = Some(member),
            b"properties" => properties = Some(member),
            b"items" | b"prefixItems" => has_items = true,
            b"additionalProperties" => is_closed = true,
            _ => {}
        }
        match &*keyword {
            // These are written last, with what they gain from the keywords that move.
            b"description" if has_moved => {}
            b"properties" if has_moved && is_parameters => {}
            b"oneOf" if reader == Reader::AnthropicStrict => {
                write_member(member, reader, out.key("anyOf"), moved);
            }
            _ => write_member(member, reader, write_key(member, out), moved),
        }
    }
    let is = |word| kind.is_some_and(|it| it.is(word) || it.children().any(|it| it.is(word)));
    if is_parameters && kind.is_none() {
        out.key("type").string("object");
    }
    let is_object = is_parameters || is("object");
    if is_parameters && has_moved {
        // The root gets the properties of all its branches.
        let owners = branches(schema).into_iter().filter_map(|it| it.get("properties"));
        let mut seen = HashSet::new();
        let all = owners.filter(|it| it.kind() == Kind::Object).flat_map(Value::children);
        let all = all.filter(|it| seen.insert(it.key().raw()));
        write_named(all, reader, out.key("properties"), moved);
    } else if reader == Reader::OpenAi && is_object && properties.is_none() {
        out.key("properties").raw("{}");
    }
    if reader == Reader::OpenAi && !has_items && is("array") {
        out.key("items").raw("{}");
    }
    if reader == Reader::AnthropicStrict && !is_closed && (is_object || properties.is_some()) {
        out.key("additionalProperties").raw("false");
    }
    if has_moved {
        moved.extend(schema.children().filter(is_moved));
        write_description(schema, schema.children().filter(is_moved), out);
    }
    out.push(b'}');
}

/// The root, and each schema that its unions lead to, however they nest or refer to definitions.
fn branches(root: Value<'_>) -> Vec<Value<'_>> {
    let lists = ["$defs", "definitions"].into_iter().filter_map(|it| root.get(it));
    let mut unused: HashMap<_, _> =
        lists.flat_map(Value::children).map(|it| (it.key().decode(), it)).collect();
    let (mut found, mut next) = (vec![root], 0);
    while let Some(&schema) = found.get(next) {
        let unions = ["anyOf", "oneOf", "allOf"].into_iter().filter_map(|it| schema.get(it));
        found.extend(unions.flat_map(Value::children));
        let reference = schema.get("$ref").and_then(Value::string).map(|it| it.decode());
        found.extend(reference.and_then(|it| unused.remove(it.rsplit('/').next()?)));
        next += 1;
    }
    found
}

/// Whether each part of a schema says its type, and has only keywords that OpenAI can enforce.
pub fn is_plain(schema: Value<'_>) -> bool {
    const BEYOND: &str = "oneOf allOf not if then else patternProperties propertyNames contains \
        uniqueItems minProperties maxProperties dependentRequired dependentSchemas prefixItems";
    let has = |key| schema.get(key).is_some();
    let is_typed = ["type", "anyOf", "$ref", "enum", "const"].into_iter().any(has);
    let lacks_items = schema.get("type").is_some_and(|it| it.is("array")) && !has("items");
    is_typed
        && !lacks_items
        && schema.children().all(|member| match member.key().raw() {
            b"type" | b"description" | b"required" | b"additionalProperties" => true,
            b"items" => is_plain(member),
            b"properties" | b"$defs" | b"definitions" | b"anyOf" => member.children().all(is_plain),
            keyword => !BEYOND.split(' ').any(|it| it.as_bytes() == keyword),
        })
}

fn write_key<'o>(member: Value<'_>, out: &'o mut Vec<u8>) -> &'o mut Vec<u8> {
    out.comma().raw("\"").raw(member.key().raw()).raw("\":")
}

fn write_member<'a>(
    member: Value<'a>,
    reader: Reader,
    out: &mut Vec<u8>,
    moved: &mut Vec<Value<'a>>,
) {
    match (member.kind(), holds(member.key().raw())) {
        (Kind::Object, Holds::NamedSchemas) => write_named(member.children(), reader, out, moved),
        (Kind::Object, Holds::Schemas) => write(member, reader, false, out, moved),
        (Kind::Array, Holds::Schemas) => {
            out.push(b'[');
            member.children().for_each(|it| write(it, reader, false, out.comma(), moved));
            out.push(b']');
        }
        _ => _ = out.raw(member.json()),
    }
}

/// Appends the schema's description, and after it the keywords that have moved there.
fn write_description<'a>(
    schema: Value<'a>,
    moved: impl Iterator<Item = Value<'a>>,
    out: &mut Vec<u8>,
) {
    let given = schema.get("description").and_then(Value::string).unwrap_or_default().raw();
    let mut notes = Vec::new();
    for member in moved.filter(|it| !it.key().is("additionalProperties")) {
        member.write_compact(write_key(member, &mut notes));
    }
    if notes.is_empty() && given.is_empty() {
        return;
    }
    out.key("description").raw("\"").raw(given);
    if !notes.is_empty() {
        out.raw(if given.is_empty() { "" } else { "\\n\\n" });
        out.raw("Must match {").barely_escaped(notes).raw("}");
    }
    out.raw("\"");
}

fn write_named<'a>(
    schemas: impl Iterator<Item = Value<'a>>,
    reader: Reader,
    out: &mut Vec<u8>,
    moved: &mut Vec<Value<'a>>,
) {
    out.push(b'{');
    for schema in schemas {
        write(schema, reader, false, write_key(schema, out), moved);
    }
    out.push(b'}');
}

/// Whether a pattern has syntax of JavaScript, Go or PCRE that Python's `re` refuses.
fn is_foreign_pattern(pattern: &str) -> bool {
    const CLASSES: &[u8] = b"dDsSwW";
    let (mut rest, mut is_in_set, mut looks_behind) = (pattern.as_bytes(), false, false);
    loop {
        rest = match rest {
            [b'\\', b'u' | b'x', b'{', ..] => return true,
            [b'\\', letter, ..]
                if letter.is_ascii_alphabetic() && !b"abdDfnNrsStuUvwWxABZ".contains(letter) =>
            {
                return true;
            }
            // A range cannot start or end with a class.
            [b'\\', class, b'-', next, ..]
                if is_in_set && CLASSES.contains(class) && *next != b']' =>
            {
                return true;
            }
            [before, b'-', b'\\', class, ..]
                if is_in_set && CLASSES.contains(class) && *before != b'\\' =>
            {
                return true;
            }
            [b'\\', _, rest @ ..] => rest,
            [byte, rest @ ..] if is_in_set => {
                is_in_set = *byte != b']';
                rest
            }
            [b'[', b'^', b']', ..] | [b'[', b']', ..] => return true,
            [b'[', b'^', rest @ ..] | [b'[', rest @ ..] => {
                is_in_set = true;
                rest
            }
            [b'(', b'?', b'<', b'=' | b'!', rest @ ..] => {
                looks_behind = true;
                rest
            }
            [b'(', b'?', b'<', ..] => return true,
            // Flags for the whole pattern must come first.
            [b'(', b'?', b'i' | b'm' | b's', b')', ..] if rest.len() < pattern.len() => {
                return true;
            }
            // What is looked for behind must have one length.
            [b'*' | b'+' | b'?' | b'|' | b',', ..] if looks_behind => return true,
            [byte, rest @ ..] => {
                looks_behind &= *byte != b')';
                rest
            }
            [] => return false,
        };
    }
}
