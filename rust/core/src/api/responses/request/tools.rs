//! Reads the tools of a Responses request. Other APIs have no namespaces, so names are flattened.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

use crate::api::request::{Field, Reading, Result, type_of};
use crate::model::conversation::{
    LONGEST_NAME, Name, RequestError, Tool, ToolChoice, ToolKind, with_checksum,
};
use crate::syntax::json::{Kind, Value};

/// The flat name of each tool.
#[derive(Default)]
pub struct Names<'a> {
    /// The names of the tools that have no namespace, which keep them.
    plain: HashSet<Cow<'a, str>>,
    /// For each name within a namespace, its flat name in each namespace that has it.
    flat: HashMap<Cow<'a, str>, HashMap<Cow<'a, str>, String>>,
}

/// Adds the request's tools, and those that its items load in the middle of the conversation.
pub fn read<'a>(
    reading: &mut Reading<'a>,
    items: impl Iterator<Item = Value<'a>>,
) -> Result<Names<'a>> {
    let is_loading = |it: &Value<'_>| {
        it.get("type").is_some_and(|it| it.is("tool_search_output") || it.is("additional_tools"))
    };
    let mut tools = Vec::new();
    for owner in [reading.conversation.source].into_iter().chain(items.filter(is_loading)) {
        tools.extend(Field::of(owner, "tools").items()?);
    }
    let mut names = Names::default();
    for &tool in &tools {
        if matches!(&*type_of(tool)?, "function" | "custom") {
            names.plain.insert(Field::of(tool, "name").name()?.text);
        }
    }
    for source in tools {
        if type_of(source)? != "namespace" {
            names.add(reading, source, None)?;
            continue;
        }
        let [_, namespace, description, inner] =
            reading.fields(source, ["type", "name", "description", "tools"])?;
        let (namespace, first) = (namespace.name()?.text, reading.conversation.tools.len());
        inner.items()?.try_for_each(|it| names.add(reading, it, Some(&namespace)))?;
        // Saying it once, with the first tool, keeps the request's size linear.
        let description = description.optional_text()?.filter(|it| !it.is_empty());
        if let Some((description, tool)) =
            description.zip(reading.conversation.tools.get_mut(first))
        {
            tool.description.insert(0, description);
        }
    }
    Ok(names)
}

impl<'a> Names<'a> {
    fn add(
        &mut self,
        reading: &mut Reading<'a>,
        source: Value<'a>,
        namespace: Option<&Cow<'a, str>>,
    ) -> Result<()> {
        let kind = match &*type_of(source)? {
            "function" => ToolKind::Function,
            "custom" => ToolKind::Custom,
            "tool_search" if source.get("execution").is_some_and(|it| it.is("client")) => {
                ToolKind::Search
            }
            _ => return reading.add_built_in_tool(source),
        };
        let [_, _, name, description, parameters, strict, format] = reading.fields(
            source,
            ["type", "execution", "name", "description", "parameters", "strict", "format"],
        )?;
        let mut tool =
            Tool::new(if kind == ToolKind::Search { self.search() } else { name.name()? }, source);
        if let Some(namespace) = namespace {
            let name = std::mem::take(&mut tool.name).text;
            let flat = self
                .known(namespace, &name)
                .map_or_else(|| self.flatten(reading, namespace, &name), String::clone);
            self.flat.entry(name.clone()).or_default().insert(namespace.clone(), flat.clone());
            (tool.name.text, tool.within) = (flat.into(), Some((namespace.clone(), name)));
        }
        tool.description.extend(description.optional_text()?);
        (tool.kind, tool.strict) = (kind, strict.optional(Kind::Bool)?);
        tool.parameters = parameters.optional(Kind::Object)?;
        if let Some(format) =
            format.optional(Kind::Object)?.filter(|it| it.get("definition").is_some())
        {
            let member = |key| Field::of(format, key).required(Kind::String);
            tool.grammar = Some((member("syntax")?, member("definition")?));
        }
        reading.add_tool(tool)
    }

    fn known(&self, namespace: &str, name: &str) -> Option<&String> {
        self.flat.get(name)?.get(namespace)
    }

    fn flatten(&self, reading: &Reading<'a>, namespace: &str, name: &str) -> String {
        let flat = format!("{}__{name}", namespace.strip_suffix("__").unwrap_or(namespace));
        let is_free =
            flat.len() <= LONGEST_NAME && !self.plain.contains(&*flat) && !reading.has_tool(&flat);
        if is_free { flat } else { with_checksum(&flat, &format!("{namespace} {name}")) }
    }

    /// The name of the function that stands for the client's tool search.
    pub fn search(&self) -> Name<'a> {
        let name = "tool_search";
        let text =
            if self.plain.contains(name) { with_checksum(name, name).into() } else { name.into() };
        Name { text, source: None }
    }

    /// The flat name of the tool that a call or a choice refers to.
    pub fn of(
        &self,
        reading: &Reading<'a>,
        namespace: Field<'a>,
        name: Field<'a>,
    ) -> Result<Name<'a>> {
        let name = name.name()?;
        if namespace.value.is_none_or(Value::is_unset) {
            return Ok(name);
        }
        let namespace = namespace.name()?.text;
        let flat = match self.known(&namespace, &name.text) {
            Some(flat) => flat.clone(),
            // OpenAI gives a function that tool search loaded its own name as a namespace.
            None if namespace == name.text => return Ok(name),
            None => self.flatten(reading, &namespace, &name.text),
        };
        Ok(Name { text: flat.into(), source: None })
    }

    /// What a model is told of the tools that a search has found.
    pub fn loaded(&self, tools: Field<'a>) -> Result<String> {
        let mut names = Vec::new();
        for tool in tools.items()? {
            let name = Field::of(tool, "name").word()?;
            for inner in Field::of(tool, "tools").items()? {
                names.extend(self.known(&name, &Field::of(inner, "name").word()?).cloned());
            }
            names.extend(
                self.plain
                    .get(&name)
                    .filter(|_| tool.get("tools").is_none())
                    .map(|it| it.to_string()),
            );
        }
        Ok(match names.is_empty() {
            true => "No tools were found.".into(),
            false => format!("These tools can now be called: {}", names.join(", ")),
        })
    }

    /// The tool that a choice names, unless a vendor's server runs it.
    fn chosen(&self, reading: &mut Reading<'a>, source: Value<'a>) -> Result<Option<Name<'a>>> {
        match &*type_of(source)? {
            "function" | "custom" => {}
            "tool_search" => return Ok(Some(self.search()).filter(|it| reading.has_tool(&it.text))),
            _ => return Ok(None),
        }
        let name = self.of(reading, Field::of(source, "namespace"), Field::of(source, "name"))?;
        // A choice may name a tool in a namespace without that namespace.
        let found =
            self.flat.get(&name.text).filter(|it| it.len() == 1 && !reading.has_tool(&name.text));
        let found = found.and_then(|it| it.values().next());
        Ok(Some(found.map_or(name, |flat| Name { text: flat.clone().into(), source: None })))
    }

    /// Reads `tool_choice`.
    pub fn choose(&self, reading: &mut Reading<'a>, source: Value<'a>) -> Result<()> {
        let wanted = || RequestError::mismatch(source, "none, auto, required or an object");
        let choice = match source.string() {
            Some(word) => ToolChoice::of_word(&word.decode()).ok_or_else(wanted)?,
            None if source.kind() != Kind::Object => return Err(wanted()),
            None if type_of(source)? == "allowed_tools" => {
                let [_, mode, tools] = reading.fields(source, ["type", "mode", "tools"])?;
                let mut names = Vec::new();
                for tool in tools.items()? {
                    match self.chosen(reading, tool)? {
                        Some(name) => names.push(name),
                        None => reading.leave(tool),
                    }
                }
                match mode.word()? == "required" {
                    false if names.is_empty() || mode.word()? == "none" => ToolChoice::None,
                    is_required => ToolChoice::Allowed { is_required, names },
                }
            }
            None => match self.chosen(reading, source)? {
                Some(name) => ToolChoice::Tool(name),
                None => {
                    reading.demands_built_in_tool(source);
                    return Ok(());
                }
            },
        };
        reading.choose(choice, source)
    }
}
