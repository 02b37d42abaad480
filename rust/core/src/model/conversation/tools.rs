//! Tools, the choice among them, and the names by which a model knows them.

use std::borrow::Cow;

use super::{Name, Text};
use crate::syntax::json::{Kind, Value, write::Json};

/// OpenAI's bound on a function's name and on a call's id.
pub const LONGEST_NAME: usize = 64;

/// A tool that the client runs.
#[derive(Debug)]
pub struct Tool<'a> {
    /// The name among all tools.
    pub name: Name<'a>,
    /// The namespace, and the name within it.
    pub within: Option<(Cow<'a, str>, Cow<'a, str>)>,
    /// How the tool is called.
    pub kind: ToolKind,
    /// Paragraphs that say what it does.
    pub description: Vec<Text<'a>>,
    /// A function's schema.
    pub parameters: Option<Value<'a>>,
    /// The syntax and the definition of a custom tool's grammar.
    pub grammar: Option<(Value<'a>, Value<'a>)>,
    /// Whether the server must enforce the schema, if the client has said.
    pub strict: Option<Value<'a>>,
    /// The client asks that the prompt be cached up to here.
    pub cache_mark: Option<Value<'a>>,
    /// The value that this came from.
    pub source: Value<'a>,
}

/// How a tool is called. Where a server has only functions, the others are offered as functions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ToolKind {
    /// With a JSON object.
    Function,
    /// With free text.
    Custom,
    /// Responses' `tool_search`, whose result is more tools.
    Search,
}

impl<'a> Tool<'a> {
    /// The schema of the function that stands for a custom tool.
    pub const CUSTOM_PARAMETERS: &'static str = r#"{"type":"object","properties":{"input":{"type":"string"}},"required":["input"],"additionalProperties":false}"#;
    /// The schema of a function that takes nothing.
    pub const NO_PARAMETERS: &'static str = r#"{"type":"object","properties":{}}"#;

    /// A function with only a name.
    pub fn new(name: Name<'a>, source: Value<'a>) -> Self {
        Self {
            name,
            within: None,
            kind: ToolKind::Function,
            description: Vec::new(),
            parameters: None,
            grammar: None,
            strict: None,
            cache_mark: None,
            source,
        }
    }

    /// The schema of what the tool takes, unless it says nothing.
    pub fn schema(&self) -> Option<Value<'a>> {
        self.parameters.filter(|it| !it.is_unset())
    }

    /// Whether the client has asked that the schema be enforced.
    pub fn is_strict(&self) -> bool {
        self.strict.is_some_and(|it| it.json() == b"true")
    }

    /// Appends the member `description`, if there is anything to say. A custom tool that is offered
    /// as a function has its grammar there, which may be all that tells the model the syntax.
    pub fn write_description(&self, as_function: bool, out: &mut Vec<u8>) {
        let grammar = self.grammar.filter(|_| as_function);
        if self.description.is_empty() && grammar.is_none() {
            return;
        }
        let start = out.key("description").raw("\"").len();
        let gap = |out: &mut Vec<u8>| if out.len() > start { "\\n\\n" } else { "" };
        for paragraph in &self.description {
            let gap = gap(out);
            paragraph.write(out.raw(gap));
        }
        if let Some((syntax, definition)) = grammar {
            let ([syntax, definition], gap) = ([syntax, definition].map(Value::string), gap(out));
            out.raw(gap).raw("The `input` must match this ").raw(syntax.unwrap_or_default().raw());
            out.raw(" grammar:\\n").raw(definition.unwrap_or_default().raw());
        }
        out.raw("\"");
    }
}

/// Which tools the model may or must call.
#[derive(Clone, Debug)]
pub enum ToolChoice<'a> {
    /// It may call any.
    Auto,
    /// It may call none.
    None,
    /// It must call some.
    Required,
    /// It must call this one.
    Tool(Name<'a>),
    /// It may call only these.
    Allowed {
        /// It must call some.
        is_required: bool,
        /// The tools.
        names: Vec<Name<'a>>,
    },
}

impl ToolChoice<'_> {
    /// The choice that OpenAI's `word` stands for. `any` is Mistral's and Anthropic's `required`.
    pub fn of_word(word: &str) -> Option<Self> {
        match word {
            "auto" => Some(Self::Auto),
            "none" => Some(Self::None),
            "required" | "any" => Some(Self::Required),
            _ => None,
        }
    }

    /// OpenAI's word for whether the model may or must call.
    pub fn mode(&self) -> &'static str {
        match self {
            Self::Auto | Self::Allowed { is_required: false, .. } => "auto",
            Self::None => "none",
            Self::Required | Self::Tool(_) | Self::Allowed { .. } => "required",
        }
    }

    /// Whether an answer without a call is a failure.
    pub fn is_forced(&self) -> bool {
        self.mode() == "required"
    }

    /// The only tools that may be called, unless any may.
    pub fn names(&self) -> Option<std::collections::HashSet<&str>> {
        match self {
            Self::Tool(name) => Some([&*name.text].into()),
            Self::Allowed { names, .. } => Some(names.iter().map(|it| &*it.text).collect()),
            Self::Auto | Self::None | Self::Required => None,
        }
    }
}

/// Shortens a name that stands for `original`, so that different originals stay different.
pub fn with_checksum(name: &str, original: &str) -> String {
    let start = name.char_indices().take_while(|(at, it)| at + it.len_utf8() <= LONGEST_NAME - 9);
    let start: String = start.map(|(_, it)| it).collect();
    format!("{start}_{:08x}", crc32fast::hash(original.as_bytes()))
}

/// A name or an id as OpenAI and Anthropic both take it: short, and of letters, digits, `_` and `-`.
pub fn legal_name(name: &str) -> Cow<'_, str> {
    // Ids are random, so a test without branches is several times as fast.
    let is_legal = |it: u8| it.is_ascii_alphanumeric() | (it == b'_') | (it == b'-');
    if (1..=LONGEST_NAME).contains(&name.len())
        && name.bytes().fold(true, |all, it| all & is_legal(it))
    {
        return name.into();
    }
    with_checksum(&name.replace(|it| !u8::try_from(it).is_ok_and(is_legal), "_"), name).into()
}

/// Whether each object in a schema requires all its properties and allows no others, as OpenAI
/// demands of a strict one.
pub fn is_closed(schema: Value<'_>) -> bool {
    let properties = schema.get("properties").filter(|it| it.kind() == Kind::Object);
    if properties.is_some() || schema.get("type").is_some_and(|it| it.is("object")) {
        let required = schema.get("required").into_iter().flat_map(Value::children);
        let required: std::collections::BTreeSet<_> =
            required.filter_map(Value::string).map(|it| it.bytes()).collect();
        let names = properties.into_iter().flat_map(Value::children).map(|it| it.key().bytes());
        let is_open = schema.get("additionalProperties").is_none_or(|it| it.json() != b"false");
        if is_open || required != names.collect() {
            return false;
        }
    }
    schema.children().all(|it| match Some(it) == properties {
        true => it.children().all(is_closed),
        false => is_closed(it),
    })
}
