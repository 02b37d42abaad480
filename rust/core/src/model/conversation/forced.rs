//! The schema that holds an engine to the calls that a request demands.

use super::{Conversation, Setting, Tool, ToolChoice, ToolKind};
use crate::model::event::Api;
use crate::syntax::json::{Edits, Value, quoted, write::Json};

impl Conversation<'_> {
    /// The JSON schema of an answer that is only calls, if the request demands a call. For one named
    /// function that is its arguments, and otherwise a list of names and parameters.
    pub fn forced_schema(&self) -> Option<Vec<u8>> {
        let (choice, _) = self.tool_choice.as_ref().filter(|(it, _)| it.is_forced())?;
        let names = choice.names();
        let is_allowed =
            |tool: &Tool<'_>| names.as_ref().is_none_or(|it| it.contains(&*tool.name.text));
        // An engine sees a chat client's custom tools as they are, and the others' as functions.
        let is_function = |tool: &Tool<'_>| tool.kind != ToolKind::Custom || self.api != Api::Chat;
        let mut tools = self.tools.iter().filter(|it| is_allowed(it) && is_function(it)).peekable();
        let first = tools.peek()?;
        if let ToolChoice::Tool(_) = choice {
            return Some(parameters(first).into());
        }
        let (mut out, mut definitions) = (Vec::new(), b"{".to_vec());
        out.raw(r#"{"type":"array","minItems":1,"items":{"anyOf":["#);
        for (position, tool) in tools.enumerate() {
            out.comma().raw(r#"{"type":"object","properties":{"name":{"type":"string","enum":["#);
            out.string(&*tool.name.text).raw("]}").key("parameters");
            // References start at the root of their own schema, and two tools may use the same names.
            let (name, mut edits) = (format!("function{position}"), Edits::new());
            let place = format!("#/$defs/{name}");
            tool.parameters.inspect(|&it| move_references(it, &place, &mut edits));
            match tool.parameters.filter(|_| !edits.is_empty()) {
                Some(schema) => {
                    schema.write_edited(&edits, definitions.key(name));
                    out.raw("{").key("$ref").string(place).raw("}")
                }
                None => out.raw(parameters(tool)),
            };
            out.raw(r#"},"required":["name","parameters"],"additionalProperties":false}"#);
        }
        out.raw("]}");
        if self.settings.get(Setting::ParallelToolCalls).is_some_and(|it| it.json == b"false") {
            out.key("maxItems").raw("1");
        }
        if definitions.len() > 1 {
            out.key("$defs").raw(definitions).raw("}");
        }
        out.raw("}");
        Some(out)
    }
}

fn parameters<'a>(tool: &Tool<'a>) -> &'a [u8] {
    match tool.schema() {
        _ if tool.kind == ToolKind::Custom => Tool::CUSTOM_PARAMETERS.as_bytes(),
        Some(schema) => schema.json(),
        None => Tool::NO_PARAMETERS.as_bytes(),
    }
}

fn move_references<'a>(schema: Value<'a>, place: &str, edits: &mut Edits<'a>) {
    for child in schema.children() {
        let path = child.string().filter(|_| child.key().is("$ref")).map(|it| it.decode());
        match path.as_deref().and_then(|it| it.strip_prefix('#')) {
            Some(rest) if rest.is_empty() || rest.starts_with('/') => {
                edits.insert(child, quoted(&format!("{place}{rest}")));
            }
            _ => move_references(child, place, edits),
        }
    }
}
