//! The members of a request that its response repeats.

use crate::syntax::json::{Value, write::Json};

const ECHOED: &str = "frequency_penalty instructions max_output_tokens max_tool_calls metadata \
    parallel_tool_calls presence_penalty prompt_cache_key reasoning safety_identifier temperature \
    text tool_choice tools top_logprobs top_p truncation user";

/// What a request may leave out of an object but a response must have, by the object's type or key.
const REQUIRED: [(&str, &[(&str, &str)]); 5] = [
    ("function", &[("description", "null"), ("parameters", "null"), ("strict", "null")]),
    ("allowed_tools", &[("mode", "\"auto\"")]),
    ("json_schema", &[("name", "\"response\""), ("description", "null"), ("strict", "false")]),
    ("reasoning", &[("effort", "null"), ("summary", "null")]),
    ("text", &[("format", r#"{"type":"text"}"#)]),
];

/// An object with those members of `request`.
pub fn members(request: Value<'_>) -> Vec<u8> {
    let mut out = b"{".to_vec();
    for (key, value) in ECHOED.split(' ').filter_map(|it| Some((it, request.get(it)?))) {
        out.key(key);
        match key {
            "tools" => {
                out.push(b'[');
                value.children().for_each(|it| completed(it, "function", out.comma()));
                out.push(b']');
            }
            "tool_choice" => completed(value, "allowed_tools", &mut out),
            "reasoning" | "text" => completed(value, key, &mut out),
            _ => _ = out.raw(value.json()),
        }
    }
    out.push(b'}');
    out
}

/// Appends `value`, with what it lacks if it is a `kind`.
fn completed(value: Value<'_>, kind: &str, out: &mut Vec<u8>) {
    let is_that_kind = value.get("type").map_or(value.key().is(kind), |it| it.is(kind));
    let Some((_, required)) = REQUIRED.iter().find(|(it, _)| is_that_kind && *it == kind) else {
        return out.extend_from_slice(value.json());
    };
    out.push(b'{');
    for member in value.children().filter(|it| it.json() != b"null") {
        out.key(member.key().bytes());
        completed(member, if member.key().is("format") { "json_schema" } else { "" }, out);
    }
    for (key, json) in required.iter().filter(|(key, _)| value.get(key).is_none()) {
        out.key(key).raw(json);
    }
    out.push(b'}');
}
