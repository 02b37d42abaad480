//! The kinds of item and of part, and how they are spelled.

use super::object::LastText;
use crate::api::edit::write_with;
use crate::syntax::json::{self, pick, quoted, text, write::Json};

/// The type of an item.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Message,
    Reasoning,
    FunctionCall,
    CustomCall,
    /// An item that chat has no place for, such as a search that the server ran.
    Other,
}

impl Kind {
    /// The kind of an item whose `type` has this value.
    pub fn of_type(value: &[u8]) -> Self {
        match &*text(value) {
            "message" => Self::Message,
            "reasoning" => Self::Reasoning,
            "function_call" => Self::FunctionCall,
            "custom_tool_call" => Self::CustomCall,
            _ => Self::Other,
        }
    }

    pub fn is_call(self) -> bool {
        matches!(self, Self::FunctionCall | Self::CustomCall)
    }

    /// The kinds of text that such an item holds.
    pub fn part_kinds(self) -> &'static [PartKind] {
        match self {
            Self::Message => &[PartKind::Text, PartKind::Refusal],
            Self::Reasoning => &[PartKind::Summary, PartKind::Reasoning],
            Self::FunctionCall => &[PartKind::Arguments],
            Self::CustomCall => &[PartKind::Input],
            Self::Other => &[],
        }
    }
}

/// A kind of text that is streamed. A call's text counts as its only part.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PartKind {
    Text,
    Refusal,
    Summary,
    Reasoning,
    Arguments,
    Input,
}

impl PartKind {
    pub const ALL: [Self; 6] =
        [Self::Text, Self::Refusal, Self::Summary, Self::Reasoning, Self::Arguments, Self::Input];

    /// What stands between `response.` and `.delta` or `.done` in the types of its events.
    pub fn event_name(self) -> &'static str {
        match self {
            Self::Text => "output_text",
            Self::Refusal => "refusal",
            Self::Summary => "reasoning_summary_text",
            Self::Reasoning => "reasoning_text",
            Self::Arguments => "function_call_arguments",
            Self::Input => "custom_tool_call_input",
        }
    }

    /// The member that holds its whole text.
    pub fn text_key(self) -> &'static str {
        match self {
            Self::Text | Self::Summary | Self::Reasoning => "text",
            Self::Refusal => "refusal",
            Self::Arguments => "arguments",
            Self::Input => "input",
        }
    }

    /// The item's list that holds such parts. A call has none.
    pub fn list_key(self) -> Option<&'static str> {
        match self {
            Self::Text | Self::Refusal | Self::Reasoning => Some("content"),
            Self::Summary => Some("summary"),
            Self::Arguments | Self::Input => None,
        }
    }

    pub fn item_kind(self) -> Kind {
        match self {
            Self::Text | Self::Refusal => Kind::Message,
            Self::Summary | Self::Reasoning => Kind::Reasoning,
            Self::Arguments => Kind::FunctionCall,
            Self::Input => Kind::CustomCall,
        }
    }
}

/// A part as it stands in a whole item.
#[derive(Clone, Debug)]
pub struct WholePart<'a> {
    pub kind: PartKind,
    pub text: std::borrow::Cow<'a, str>,
    pub annotations: &'a [u8],
    pub logprobs: &'a [u8],
}

/// The parts that hold the text of `item`, in order.
pub fn parts_of<'a>(item: &'a [u8], kind: Kind, last: &'a LastText) -> Vec<WholePart<'a>> {
    let text = |value| last.text(value);
    let [content, summary, arguments, input] =
        pick(item, ["content", "summary", "arguments", "input"]);
    let bare = |kind, text| WholePart { kind, text, annotations: &[], logprobs: &[] };
    let lists: &[_] = match kind {
        Kind::Message => &[(content, PartKind::Text)],
        Kind::Reasoning => &[(summary, PartKind::Summary), (content, PartKind::Reasoning)],
        Kind::FunctionCall if arguments.starts_with(b"{") => {
            return vec![bare(PartKind::Arguments, json::write::compact_text(arguments).into())];
        }
        Kind::FunctionCall => return vec![bare(PartKind::Arguments, text(arguments))],
        Kind::CustomCall => return vec![bare(PartKind::Input, text(input))],
        Kind::Other => &[],
    };
    let mut parts = Vec::new();
    for &(list, kind) in lists {
        parts.extend(json::as_text(list).map(|text| bare(kind, text)));
        json::items(list, |part| {
            let [words, refusal, annotations, logprobs] =
                pick(part, ["text", "refusal", "annotations", "logprobs"]);
            parts.push(match kind {
                PartKind::Text if words.is_empty() && !refusal.is_empty() => {
                    bare(PartKind::Refusal, text(refusal))
                }
                _ => WholePart { kind, text: text(words), annotations, logprobs },
            });
        });
    }
    parts
}

/// A part that is being written.
#[derive(Clone, Debug)]
pub struct Part {
    pub kind: PartKind,
    pub text: String,
    /// The text as a JSON string, if that is at hand.
    pub quoted: Option<Vec<u8>>,
    /// The items of its `annotations`, without brackets.
    pub annotations: Vec<u8>,
    /// The items of its `logprobs`, without brackets.
    pub logprobs: Vec<u8>,
}

impl Part {
    pub fn new(kind: PartKind, text: String) -> Self {
        Self { kind, text, quoted: None, annotations: Vec::new(), logprobs: Vec::new() }
    }

    #[inline(always)]
    pub fn push(&mut self, text: &str) {
        self.text.push_str(text);
        self.quoted = None;
    }

    pub fn write_text(&self, out: &mut Vec<u8>) {
        match &self.quoted {
            Some(quoted) => out.raw(quoted),
            None => out.string(&self.text),
        };
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        let name = match self.kind {
            PartKind::Summary => "summary_text",
            kind => kind.event_name(),
        };
        self.write_text(out.raw("{").key("type").string(name).key(self.kind.text_key()));
        if self.kind == PartKind::Text {
            out.key("annotations").raw("[").raw(&self.annotations).raw("]");
            out.key("logprobs").raw("[").raw(&self.logprobs).raw("]");
        }
        out.raw("}");
    }
}

/// Writes the item `base` with this status, and with `parts` in place of its own text.
pub fn write_item(base: &[u8], kind: Kind, parts: &[Part], status: &str, out: &mut Vec<u8>) {
    let mut members = Vec::new();
    for &part_kind in kind.part_kinds() {
        let Some(key) = part_kind.list_key() else {
            members.push((part_kind.text_key(), quoted(parts.first().map_or("", |it| &it.text))));
            continue;
        };
        let mut list = b"[".to_vec();
        let listed = || parts.iter().filter(|part| part.kind.list_key() == Some(key));
        match part_kind {
            // Refusals share the list of the text, and the content of reasoning is optional.
            PartKind::Refusal => continue,
            PartKind::Reasoning if listed().next().is_none() && pick(base, [key]) == [b""] => {
                continue;
            }
            _ => listed().for_each(|part| part.write(list.comma())),
        }
        list.push(b']');
        members.push((key, list));
    }
    // Each of the other items has words of its own for its status.
    if kind != Kind::Other {
        members.push(("status", quoted(status)));
    }
    let changes: Vec<_> = members.iter().map(|(key, value)| (*key, &value[..])).collect();
    write_with(base, &changes, out);
}
