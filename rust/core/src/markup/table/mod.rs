//! What a row of each table says, and how a name finds its row.
//!
//! The rows are in [`tools`], [`reasoning`] and [`messages`]. Markers are [patterns](super::pattern).

mod messages;
mod reasoning;
mod tools;

pub(super) use reasoning::NO_REASONING;
pub(super) use tools::{FORCED_CALLS, NO_CALLS};

use super::pattern::Patterns;
use crate::Error;

/// The markers around something. Either list may be empty.
#[derive(Clone, Copy, Debug)]
pub(super) struct Pair {
    pub open: Patterns,
    pub close: Patterns,
}

impl Pair {
    pub const NONE: Self = Self { open: &[], close: &[] };

    pub fn patterns(&self) -> impl Iterator<Item = &'static &'static str> + use<> {
        self.open.iter().chain(self.close)
    }
}

/// How a family of models writes its calls.
#[derive(Debug)]
pub(super) struct ToolFormat {
    /// vLLM's names, and then SGLang's and Dynamo's.
    pub names: &'static [&'static str],
    /// The markers around a run of calls.
    pub section: Pair,
    /// The markers around one call.
    pub call: Pair,
    /// The ways in which a call can be written within those markers.
    pub shapes: &'static [Shape],
    /// Calls need no marker if the answer starts with them.
    pub is_whole_answer: bool,
    /// The openers are also common in ordinary answers, so they do not prove that a call follows.
    pub has_plain_openers: bool,
    /// The template writes nothing between content and calls, so a line feed there is content.
    pub is_unpadded: bool,
    /// Markers that mean nothing, wherever they stand in the answer.
    pub ignored: Patterns,
    pub ids: Ids,
    /// Calls are made only in messages whose headers say so.
    pub messages: Option<&'static MessageFormat>,
}

/// One way to write a call.
#[derive(Clone, Copy, Debug)]
pub(super) struct Shape {
    /// What stands before the body. It has the call's `$name` or `$id`, unless the body does. Without
    /// any head, the header of a message names the call.
    pub head: Patterns,
    pub body: Body,
    /// What may stand after the body.
    pub close: Patterns,
}

/// Which reader a call's body needs.
#[derive(Clone, Copy, Debug)]
pub(super) enum Body {
    /// The members of a JSON object that holds the name and the arguments.
    CallObject(&'static CallKeys),
    /// The arguments as one value.
    Literal(Syntax),
    /// A pair of tags for each argument.
    Tags(&'static Tags),
    /// A pair of tags for each member and item, at any depth.
    Nested(&'static Pair),
}

#[derive(Debug)]
pub(super) struct CallKeys {
    /// If this is empty, the object's one key is the name, and its value is the arguments.
    pub name: &'static [&'static str],
    pub arguments: &'static [&'static str],
    pub id: &'static [&'static str],
}

/// The language of a literal value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Syntax {
    Json,
    Python,
    /// Gemma's braces, in which a string is raw text between two of this delimiter.
    Braces(&'static str),
}

/// The tags around the value of an argument.
#[derive(Debug)]
pub(super) struct Tags {
    /// The opener has the `$key`. If it has a `$type`, that and not the schema types the value.
    pub value: Pair,
    /// The opener without its first tag, which only counts where no value is open.
    pub bare_key: Patterns,
    /// One line feed at each end of a value is markup.
    pub trims_newlines: bool,
    /// A value may have XML's entities and CDATA sections.
    pub is_xml: bool,
}

/// Which ids the model's chat template needs to get back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Ids {
    /// Any will do.
    Random,
    /// Nine letters and digits. One that the model has written is kept.
    NineCharacters,
    /// `functions.NAME:N`, which the model writes in place of a name.
    Kimi,
    /// The number that the model has written.
    Numbers,
}

/// How a family of models writes its reasoning.
#[derive(Debug)]
pub(super) struct ReasoningFormat {
    /// vLLM's names, and then SGLang's and Dynamo's.
    pub names: &'static [&'static str],
    /// Generations of a model may differ in these. A prompt that is not seen opens the first pair.
    pub markers: &'static [Pair],
    pub start: Start,
    pub padding: Padding,
    /// The opener is a control token, with which the model may go back to reasoning at any time.
    pub can_resume: bool,
    /// The options of the chat template that turn thinking on or off. The first that is given counts.
    pub switches: &'static [&'static str],
    /// The markers around the answer, which are dropped if the answer starts with them.
    pub answer: Pair,
    /// Markers that mean nothing, wherever they stand in the answer.
    pub ignored: Patterns,
    /// Reasoning is the messages whose headers say so, and has no markers.
    pub messages: Option<&'static MessageFormat>,
}

/// The line feeds that the chat template writes around reasoning by itself. They are markup, since
/// a message that kept them would have them twice in the next prompt.
#[derive(Clone, Copy, Debug)]
pub(super) struct Padding {
    pub after_opener: &'static str,
    /// There is one before the closer.
    pub is_before_closer: bool,
    pub after_closer: &'static str,
}

/// Who writes the marker that opens reasoning.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Start {
    /// The model does, unless the prompt is seen to have done so or a switch says that it has.
    Model,
    /// The prompt does, unless it is seen not to have done so or a switch says that it has not.
    Prompt,
    /// The model always reasons, unless the prompt has closed the reasoning or a switch is off.
    Always,
}

/// A turn that is a run of messages, each with a header that says what its body is.
#[derive(Debug)]
pub(super) struct MessageFormat {
    /// What begins a header, and so also ends a message that lacks its end.
    pub start: Patterns,
    /// The parts of a header. One with a `$name` gives the message's recipient.
    pub header: &'static [(&'static str, Option<Channel>)],
    /// What ends the header.
    pub body: &'static [(&'static str, Option<Channel>)],
    /// What ends a message.
    pub end: Patterns,
    /// The recipients that are not tools, and the channel that each implies.
    pub recipients: &'static [(&'static str, Option<Channel>)],
    /// What the name of a client's tool starts with as a recipient. Other tools are built in.
    pub function_prefix: &'static str,
}

/// Where the body of a message goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Channel {
    Reasoning,
    Content,
    Calls,
}

impl Shape {
    /// Whether the head is a tag, which can be told from prose even without a marker before it.
    pub fn has_tag_for_head(&self) -> bool {
        self.head.first().is_some_and(|head| head.starts_with(['<', ']']))
    }
}

impl ToolFormat {
    pub fn named(name: &str) -> Result<&'static Self, Error> {
        let row = tools::ROWS.iter().find(|row| row.names.contains(&name));
        row.ok_or_else(|| unknown("tool_call_parser", name, tool_call_parser_names().collect()))
    }

    pub fn has_wrappers(&self) -> bool {
        !(self.section.open.is_empty() && self.call.open.is_empty())
    }

    /// Every marker of the format.
    pub fn patterns(&'static self) -> Vec<&'static str> {
        let around = self.section.patterns().chain(self.call.patterns()).chain(self.ignored);
        let mut patterns: Vec<_> = around.copied().collect();
        for shape in self.shapes {
            patterns.extend(shape.head.iter().chain(shape.close));
            match shape.body {
                Body::Tags(Tags { value: tags, .. }) | Body::Nested(tags) => {
                    patterns.extend(tags.patterns());
                }
                Body::Literal(Syntax::Braces(delimiter)) => patterns.push(delimiter),
                Body::CallObject(_) | Body::Literal(_) => {}
            }
        }
        patterns
    }
}

impl ReasoningFormat {
    pub fn named(name: &str) -> Result<&'static Self, Error> {
        let row = reasoning::ROWS.iter().find(|row| row.names.contains(&name));
        row.ok_or_else(|| unknown("reasoning_parser", name, reasoning_parser_names().collect()))
    }

    /// Every marker of the format.
    pub fn patterns(&self) -> impl Iterator<Item = &'static str> {
        let pairs = self.markers.iter().chain([&self.answer]);
        pairs.flat_map(Pair::patterns).chain(self.ignored).copied()
    }
}

impl MessageFormat {
    /// Every marker of the format.
    pub fn patterns(&self) -> impl Iterator<Item = &'static str> {
        let parts = self.header.iter().chain(self.body).map(|part| part.0);
        parts.chain(self.start.iter().chain(self.end).copied())
    }
}

/// Every name of a format of tool calls.
pub fn tool_call_parser_names() -> impl Iterator<Item = &'static str> {
    own_names_first(tools::ROWS.iter().map(|row| row.names))
}

/// One name for each format of reasoning, and one for each format of calls.
pub fn format_names() -> (Vec<&'static str>, Vec<&'static str>) {
    (
        reasoning_parser_names().take(reasoning::ROWS.len()).collect(),
        tool_call_parser_names().take(tools::ROWS.len()).collect(),
    )
}

/// Every name of a format of reasoning.
pub fn reasoning_parser_names() -> impl Iterator<Item = &'static str> {
    own_names_first(reasoning::ROWS.iter().map(|row| row.names))
}

fn own_names_first(
    rows: impl Iterator<Item = &'static [&'static str]> + Clone,
) -> impl Iterator<Item = &'static str> {
    rows.clone().map(|names| names[0]).chain(rows.flat_map(|names| &names[1..]).copied())
}

fn unknown(option: &str, name: &str, known: Vec<&str>) -> Error {
    let wanted: String = name.chars().take(64).flat_map(char::to_lowercase).collect();
    let likeness = |known: &str| {
        let is_part = known.contains(&wanted) || wanted.contains(known);
        strsim::normalized_damerau_levenshtein(&wanted, known) + if is_part { 0.5 } else { 0.0 }
    };
    let mut nearest = known.clone();
    nearest.sort_by(|a, b| likeness(b).total_cmp(&likeness(a)));
    Error::Argument(format!(
        "there is no {option} called {}. The nearest names are {}. All the names are {}",
        crate::excerpt(name.as_bytes()),
        nearest[..3].join(", "),
        known.join(", ")
    ))
}
