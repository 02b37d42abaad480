//! What a request asks of the parsers, and what all its choices share as a result.

use super::input::{End, Input};
use super::pattern::{self, Patterns};
use super::prompt::end_of;
use super::schema::Functions;
use super::table::{Body, MessageFormat, NO_CALLS, Pair, ReasoningFormat, Start, ToolFormat};
use crate::syntax::json;
use crate::{Error, Limit, Limits};

/// A request's options. JSON is checked, and empty where it is not given.
#[derive(Clone, Copy, Debug, Default)]
pub struct ParserOptions<'a> {
    /// The name of the format of reasoning.
    pub reasoning_parser: Option<&'a str>,
    /// The name of the format of calls.
    pub tool_call_parser: Option<&'a str>,
    /// The end of the prompt. It outranks any prompt that a choice is given later.
    pub prompt_end: Option<&'a str>,
    /// The chat template's options and the request's `reasoning_effort`, as one JSON object.
    pub switches: &'a [u8],
    /// Chat's `tool_choice`, as JSON.
    pub tool_choice: &'a [u8],
    /// Only the first call is sent.
    pub allows_one_call: bool,
    /// Reasoning is counted but not sent.
    pub hides_reasoning: bool,
    /// The request has legacy `functions`, so its one call is a `function_call`.
    pub is_legacy: bool,
    /// How many calls the conversation has had, from which Kimi's ids go on counting.
    pub earlier_calls: usize,
}

/// The shape that the engine has been told to hold the answer to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Forced {
    Nothing,
    /// A JSON list of calls.
    AnyCall,
    /// The arguments of the function with this name.
    Function(String),
}

/// The parsers that a request has chosen.
#[derive(Debug)]
pub struct Parsers {
    pub(super) reasoning: Option<&'static ReasoningFormat>,
    pub(super) messages: Option<&'static MessageFormat>,
    pub(super) tools: &'static ToolFormat,
    /// The markers that either format drops from the answer.
    pub(super) ignored: [Patterns; 2],
    pub(super) functions: Functions,
    /// Those of an `allowed_tools` choice.
    allowed: Functions,
    pub(super) forced: Forced,
    /// The request names a function, whose call comes in the model's own format.
    pub(super) names_marked_call: bool,
    pub(super) prompt_end: Option<String>,
    /// What the request's switches say of thinking, if they say anything.
    thinks: Option<bool>,
    pub(super) allows_one_call: bool,
    pub(super) hides_reasoning: bool,
    /// Reasoning that no answer follows is sent as content too.
    pub(super) needs_content: bool,
    pub(super) skips_markers: bool,
    pub(super) is_legacy: bool,
    pub(super) earlier_calls: usize,
    pub(super) max_calls: usize,
    /// The most text that a choice holds back.
    pub(super) max_held: usize,
}

impl Parsers {
    /// Looks the formats up by name. The result is `None` if the options leave nothing to do.
    pub fn new(options: &ParserOptions<'_>, limits: &Limits) -> Result<Option<Self>, Error> {
        let reasoning = options.reasoning_parser.map(ReasoningFormat::named).transpose()?;
        let named = options.tool_call_parser.map(ToolFormat::named).transpose()?;
        let forced = read_tool_choice(options.tool_choice)?;
        let messages = reasoning.and_then(|it| it.messages).or(named.and_then(|it| it.messages));
        let ignored =
            [reasoning.map_or(&[][..], |it| it.ignored), named.map_or(&[], |it| it.ignored)];
        let tools = named.filter(|_| forced.is_some());
        let forced = forced.unwrap_or(Forced::Nothing);
        let has_work = reasoning.is_some()
            || messages.is_some()
            || tools.is_some()
            || !ignored[1].is_empty()
            || forced != Forced::Nothing
            || options.hides_reasoning;
        Ok(has_work.then(|| Self {
            reasoning,
            messages,
            tools: tools.unwrap_or(&NO_CALLS),
            ignored,
            functions: Functions::default(),
            allowed: read_allowed_tools(options.tool_choice),
            forced,
            names_marked_call: false,
            prompt_end: options.prompt_end.map(|text| end_of(text).into()),
            thinks: reasoning.and_then(|format| read_switches(options.switches, format)),
            allows_one_call: options.allows_one_call || options.is_legacy,
            hides_reasoning: options.hides_reasoning,
            needs_content: !options.hides_reasoning
                && json::member(options.switches, "force_nonempty_content") == Some(b"true"),
            skips_markers: false,
            is_legacy: options.is_legacy,
            earlier_calls: options.earlier_calls,
            max_calls: limits.get(Limit::ToolCalls),
            max_held: limits.get(Limit::EventBytes),
        }))
    }

    /// Whether the format is read differently if the request's tools are known.
    pub fn needs_tools(&self) -> bool {
        let has_tags = |shape: &_| matches!(shape, Body::Tags(_) | Body::Nested(_));
        let has_unmarked_calls = self.tools.is_whole_answer
            || self.tools.has_plain_openers
            || self.forced == Forced::AnyCall;
        has_unmarked_calls
            || self.tools.messages.is_some()
            || self.tools.shapes.iter().any(|shape| has_tags(&shape.body))
    }

    /// Takes the request's `tools`, as checked JSON.
    pub fn read_tools(&mut self, tools: &[u8]) {
        self.functions = Functions::read(tools);
    }

    /// Whether reasoning is parsed.
    pub fn has_reasoning(&self) -> bool {
        self.reasoning.is_some() || self.messages.is_some()
    }

    /// Says whether reasoning's opener and closer count among its tokens. By default they do.
    pub fn counting_markers(self, counts: bool) -> Self {
        Self { skips_markers: !counts, ..self }
    }

    /// Says that the engine holds a forced call to the model's own format, and not to a JSON schema.
    pub fn forcing_markup(self) -> Self {
        let names_marked_call = matches!(self.forced, Forced::Function(_));
        Self { forced: Forced::Nothing, names_marked_call, ..self }
    }

    /// Whether the client is not to be sent any reasoning, whoever has parsed it.
    pub fn hides_reasoning(&self) -> bool {
        self.hides_reasoning
    }

    /// Whether the end of a choice's own prompt could change how it is parsed.
    pub fn needs_prompt(&self) -> bool {
        (self.has_reasoning() || !self.tools.shapes.is_empty()) && self.prompt_end.is_none()
    }

    /// Every marker that the parsers look for, as a pattern of the tables.
    pub fn markers(&self) -> impl Iterator<Item = &'static str> {
        let reasoning = self.reasoning.into_iter().flat_map(ReasoningFormat::patterns);
        let messages = self.messages.into_iter().flat_map(MessageFormat::patterns);
        reasoning
            .chain(messages)
            .chain(self.ignored[1].iter().copied())
            .chain(self.tools.patterns())
    }

    /// Whether `token` is a marker or a part of one, which the parsers must see even if it is a
    /// special token.
    pub fn is_marker(&self, token: &[u8]) -> bool {
        str::from_utf8(token)
            .is_ok_and(|token| self.markers().any(|it| pattern::has_part(it, token)))
    }

    /// How text ends at the stop string `stop`.
    pub(super) fn end_at_stop(&self, stop: &str) -> End {
        let (tools, stop) = (self.tools, Input { text: stop, end: End::Cut }.after_space());
        let around =
            [tools.call.close, tools.section.close, tools.messages.map_or(&[], |it| it.end)];
        let mut closers = tools.shapes.iter().map(|shape| shape.close).chain(around);
        if closers.any(|it| matches!(stop.has(it), Ok(true))) { End::AtCloser } else { End::Cut }
    }

    /// The markers of the reasoning that is open when the model begins, though no prompt shows them.
    pub(super) fn unmarked_reasoning(&self, has_prompt: bool) -> Option<&'static Pair> {
        let format =
            self.reasoning.filter(|format| !has_prompt || format.start == Start::Always)?;
        format.markers.first().filter(|_| self.thinks.unwrap_or(format.start != Start::Model))
    }

    /// Whether the request's `tool_choice` lets the model call this tool.
    pub(super) fn allows(&self, name: &str) -> bool {
        match &self.forced {
            Forced::Function(only) => name == only,
            _ => self.allowed.may_have(name),
        }
    }
}

fn read_switches(switches: &[u8], format: &ReasoningFormat) -> Option<bool> {
    let given = |name: &&str| json::member(switches, name).filter(|&value| value != b"null");
    Some(match format.switches.iter().find_map(given)? {
        b"false" | b"0" => false,
        // In MiniMax's adaptive mode the model opens its own reasoning.
        word => json::as_text(word)
            .is_none_or(|word| !matches!(&*word, "none" | "no_think" | "disabled" | "adaptive")),
    })
}

fn read_allowed_tools(choice: &[u8]) -> Functions {
    let allowed = json::member(choice, "allowed_tools").unwrap_or(choice);
    json::member(allowed, "tools").map(Functions::read).unwrap_or_default()
}

/// The result is `None` if the request forbids calls.
fn read_tool_choice(choice: &[u8]) -> Result<Option<Forced>, Error> {
    let text = |object, key| json::member(object, key).and_then(json::as_text);
    let function = json::member(choice, "function").and_then(|function| text(function, "name"));
    let mode = match (text(choice, "type").as_deref(), function) {
        (Some("allowed_tools"), _) => {
            let mode = text(json::member(choice, "allowed_tools").unwrap_or(choice), "mode");
            mode.filter(|mode| mode == "required").or(Some("auto".into()))
        }
        // A custom tool takes free text, which no schema can force.
        (Some("custom"), _) => Some("auto".into()),
        (_, Some(name)) => return Ok(Some(Forced::Function(name.into()))),
        _ if choice.is_empty() => Some("auto".into()),
        _ => json::as_text(choice),
    };
    match mode.as_deref() {
        Some("none") => Ok(None),
        Some("auto") => Ok(Some(Forced::Nothing)),
        Some("required" | "any") => Ok(Some(Forced::AnyCall)),
        _ => Err(Error::Argument(format!(
            "tool_choice must be none, auto, required or an object that names a function, not {}",
            crate::excerpt(choice)
        ))),
    }
}
