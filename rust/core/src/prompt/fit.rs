//! Fits messages to what one template can take. What it takes as it is stays as it is.

use minijinja::Value;

use super::input::{CallEntry, Entry, Input};
use super::python::{JsonStyle, Speller};
use super::values::{Dict, List, Values};

/// What the assistant is made to say where a template wants its turn between two others.
const FILLER: &str = "Understood.";
const REASONING_KEYS: [&str; 3] = ["reasoning_content", "reasoning", "thinking"];

/// What a template wants as the content of an assistant's message that has no text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NoText {
    Either,
    Empty,
    Null,
}

/// Where the text goes that the assistant said before its calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TextBeforeCalls {
    Content,
    /// In Cohere's `tool_plan`.
    Plan,
    OwnMessage,
    /// Before the first result, for a template that has no other place for it.
    FirstResult,
}

/// Where a template reads the assistant's reasoning.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReasoningPlace {
    Nowhere,
    Key(&'static str),
    /// In a part of the content, as Mistral has it.
    Part,
    /// In the content's `blocks`, as Apertus has it.
    Block,
}

/// How a template is given the tools.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ToolsAs {
    /// As `tools`, which is `None` if there are none. transformers does this.
    ListOrNone,
    /// As `tools`, for a template that fails on `None`.
    List,
    /// As JSON in `functions`, beside the `datetime`, as FireFunction has it.
    Functions,
}

/// How calls are written for a template that shows none itself.
#[derive(Clone, Debug)]
pub struct CallText {
    /// What stands before and after each call's JSON, or the list of them.
    pub around: [String; 2],
    /// The calls of a turn are one JSON list.
    pub is_list: bool,
}

/// What a template can take. The default changes nothing.
#[derive(Clone, Debug)]
pub struct Fit {
    pub tools_as: ToolsAs,
    pub has_system: bool,
    pub has_developer: bool,
    pub has_second_system: bool,
    pub has_late_system: bool,
    /// It takes two messages in a row from the user, and from the assistant.
    pub has_repeats: [bool; 2],
    pub has_user_after_result: bool,
    /// The roles whose content may be a list of parts.
    pub takes_parts: Vec<&'static str>,
    pub needs_parts: bool,
    pub no_text: NoText,
    pub has_calls: bool,
    pub has_parallel_calls: bool,
    pub has_results: bool,
    pub needs_text_arguments: bool,
    /// Ids of calls must be nine letters and digits.
    pub needs_short_ids: bool,
    pub needs_result_name: bool,
    pub text_before_calls: TextBeforeCalls,
    pub reasoning: ReasoningPlace,
    /// Each of the assistant's messages must have reasoning, even if that is empty.
    pub needs_reasoning: bool,
    pub call_text: CallText,
}

impl Default for Fit {
    fn default() -> Self {
        Self {
            tools_as: ToolsAs::ListOrNone,
            has_system: true,
            has_developer: true,
            has_second_system: true,
            has_late_system: true,
            has_repeats: [true; 2],
            has_user_after_result: true,
            takes_parts: vec!["system", "user", "assistant", "tool"],
            needs_parts: false,
            no_text: NoText::Either,
            has_calls: true,
            has_parallel_calls: true,
            has_results: true,
            needs_text_arguments: false,
            needs_short_ids: false,
            needs_result_name: false,
            text_before_calls: TextBeforeCalls::Content,
            reasoning: ReasoningPlace::Nowhere,
            needs_reasoning: false,
            call_text: CallText {
                around: ["<tool_call>\n".into(), "\n</tool_call>".into()],
                is_list: false,
            },
        }
    }
}

/// A value as a template's `tojson` writes it.
pub fn dumps(value: &Value) -> String {
    Speller::within(usize::MAX, |it| it.json(value, &JsonStyle::USUAL, 0)).unwrap_or_default()
}

impl Fit {
    /// The messages for the template.
    pub fn messages(&self, input: &Input<'_>, values: &mut Values<'_>) -> Vec<Value> {
        let borrowed = input.entries.iter().map(Entry::borrowed);
        let entries = self.in_turns(self.with_calls(self.with_roles(borrowed, input.is_chat)));
        // A template that has blocks wants all the assistant's messages in one form.
        let has_blocks = self.reasoning == ReasoningPlace::Block
            && entries.iter().any(|it| !it.reasoning.is_empty());
        entries
            .iter()
            .map(|it| self.message(it, self.needs_reasoning || has_blocks, values))
            .collect()
    }

    fn with_roles<'a>(
        &self,
        entries: impl Iterator<Item = Entry<'a>>,
        is_chat: bool,
    ) -> Vec<Entry<'a>> {
        let (mut fitted, mut has_begun) = (Vec::<Entry<'a>>::new(), false);
        for mut entry in entries {
            if entry.role == "developer" && !(self.has_developer && is_chat) {
                entry.role = "system".into();
            }
            let is_system = matches!(&*entry.role, "system" | "developer");
            has_begun |= !is_system;
            match fitted.last_mut() {
                Some(first) if !(has_begun || self.has_second_system && is_chat) => {
                    first.append(&entry.text)
                }
                _ if is_system && has_begun && !(self.has_late_system && is_chat) => {
                    fitted.push(Entry { role: "user".into(), ..entry });
                }
                _ => fitted.push(entry),
            }
        }
        if !self.has_system
            && fitted.first().is_some_and(|it| matches!(&*it.role, "system" | "developer"))
        {
            fitted[0].role = "user".into();
            if fitted.get(1).is_some_and(|it| it.role == "user") {
                let user = fitted.remove(1);
                fitted[0].append(&user.text);
            }
        }
        fitted
    }

    fn with_calls<'a>(&self, entries: Vec<Entry<'a>>) -> Vec<Entry<'a>> {
        let (mut fitted, mut rest) =
            (Vec::with_capacity(entries.len()), entries.into_iter().peekable());
        while let Some(mut entry) = rest.next() {
            if entry.calls.is_empty() {
                fitted.push(entry);
                continue;
            }
            if !self.has_calls {
                let calls = std::mem::take(&mut entry.calls);
                entry.append(&self.calls_as_text(&calls));
                fitted.push(Entry { source: None, ..entry });
                continue;
            }
            let mut results: Vec<_> =
                std::iter::from_fn(|| rest.next_if(|it| it.role == "tool")).collect();
            match (self.text_before_calls, results.first_mut()) {
                _ if entry.text.trim().is_empty() => {}
                (TextBeforeCalls::OwnMessage, _) | (TextBeforeCalls::FirstResult, None) => {
                    fitted.push(Entry::new("assistant", std::mem::take(&mut entry.text)));
                    entry.parts = None;
                }
                (TextBeforeCalls::FirstResult, Some(first)) => {
                    let said = format!(
                        "(You said: {})\n\n{}",
                        std::mem::take(&mut entry.text),
                        first.text
                    );
                    (first.text, first.parts, entry.parts) = (said.into(), None, None);
                }
                _ => {}
            }
            if self.has_parallel_calls || entry.calls.len() == 1 {
                fitted.push(entry);
                fitted.append(&mut results);
                continue;
            }
            // Each call gets a message of its own, with its result after it.
            let calls = std::mem::take(&mut entry.calls);
            let order: std::collections::HashMap<_, _> =
                calls.iter().zip(0..).map(|(it, at)| (it.id.clone(), at)).collect();
            results.sort_by_key(|it| order.get(&it.answers.0).copied().unwrap_or(usize::MAX));
            let (mut first, mut results) = (Some(entry), results.into_iter());
            for call in calls {
                fitted.push(Entry {
                    calls: vec![call],
                    ..first.take().unwrap_or(Entry::new("assistant", ""))
                });
                fitted.extend(results.next());
            }
            fitted.extend(results);
        }
        fitted
    }

    fn calls_as_text(&self, calls: &[CallEntry<'_>]) -> String {
        let calls = calls.iter().map(|call| {
            let mut dict = Dict::default();
            dict.set("name", &*call.name).set("arguments", Values::default().json(&call.arguments));
            Value::from(dict)
        });
        let [open, close] = &self.call_text.around;
        match self.call_text.is_list {
            true => format!("{open}{}{close}", dumps(&List(calls.collect()).into())),
            false => calls
                .map(|it| format!("{open}{}{close}", dumps(&it)))
                .collect::<Vec<_>>()
                .join("\n"),
        }
    }

    /// Makes the speakers take turns, as far as the template insists on that.
    fn in_turns<'a>(&self, entries: Vec<Entry<'a>>) -> Vec<Entry<'a>> {
        let mut fitted = Vec::<Entry<'a>>::with_capacity(entries.len());
        for mut entry in entries {
            if entry.role == "tool" && !self.has_results {
                let name = if entry.answers.1.is_empty() { "a tool" } else { &entry.answers.1 };
                entry = Entry::new("user", format!("Result of {name}:\n{}", entry.text));
            }
            let may_repeat = match &*entry.role {
                "user" => self.has_repeats[0],
                "assistant" => {
                    self.has_repeats[1]
                        || (self.text_before_calls == TextBeforeCalls::OwnMessage
                            && !entry.calls.is_empty())
                }
                _ => true,
            };
            match fitted.last_mut() {
                Some(last) if last.role == entry.role && !may_repeat && last.calls.is_empty() => {
                    last.append(&entry.text);
                    last.reasoning += &entry.reasoning;
                    (last.calls, last.source) = (entry.calls, None);
                }
                Some(last)
                    if last.role == "tool"
                        && entry.role == "user"
                        && !self.has_user_after_result =>
                {
                    fitted.extend([Entry::new("assistant", FILLER), entry]);
                }
                _ => fitted.push(entry),
            }
        }
        fitted
    }

    fn id(&self, id: &str, values: &mut Values<'_>) -> Value {
        match self.needs_short_ids
            && !(id.len() == 9 && id.bytes().all(|it| it.is_ascii_alphanumeric()))
        {
            true => format!("c{:08x}", crc32fast::hash(id.as_bytes())).into(),
            false => values.text(id),
        }
    }

    fn message(&self, entry: &Entry<'_>, needs_reasoning: bool, values: &mut Values<'_>) -> Value {
        let mut message = values.dict(
            entry.source,
            &["role", "content", "tool_calls", "tool_call_id", "reasoning_details"],
        );
        let given = entry.source.map(|it| it.get("content"));
        let part = |kind: &str, key: &str, text: Value| {
            let mut part = Dict::default();
            part.set("type", kind).set(key, text);
            Value::from(part)
        };
        let is_null = entry.text.is_empty()
            && entry.role == "assistant"
            && match self.no_text {
                NoText::Either => given == Some(None),
                NoText::Null => !entry.calls.is_empty(),
                NoText::Empty => false,
            };
        let mut content = match entry.parts {
            Some(parts) if !entry.text.is_empty() && self.takes_parts.contains(&&*entry.role) => {
                values.json(parts)
            }
            _ if is_null => ().into(),
            _ if self.needs_parts && entry.role != "tool" => {
                List(vec![part("text", "text", values.text(&entry.text))]).into()
            }
            _ => values.text(&entry.text),
        };
        let has_own = |key: &&str| message.get(key).is_some_and(Value::is_true);
        match self.reasoning {
            _ if entry.reasoning.is_empty() && !(needs_reasoning && entry.role == "assistant") => {}
            ReasoningPlace::Nowhere => {}
            ReasoningPlace::Key(key) if has_own(&key) => {}
            ReasoningPlace::Key(key) => _ = message.set(key, values.text(&entry.reasoning)),
            place => {
                REASONING_KEYS.into_iter().for_each(|key| message.remove(key));
                let (reasoning, text) = (values.text(&entry.reasoning), values.text(&entry.text));
                content = match place {
                    ReasoningPlace::Part => List(vec![
                        part("thinking", "thinking", reasoning),
                        part("text", "text", text),
                    ])
                    .into(),
                    _ => {
                        let mut holder = Dict::default();
                        let blocks = [("thoughts", reasoning), ("response", text)]
                            .into_iter()
                            .filter(|(_, it)| it.is_true());
                        holder.set(
                            "blocks",
                            List(blocks.map(|(kind, it)| part(kind, "text", it)).collect()),
                        );
                        holder.into()
                    }
                };
            }
        }
        message.set("role", values.text(&entry.role));
        if !is_null || given.is_none() || message.has("content") || self.no_text == NoText::Null {
            message.set("content", content);
        }
        if entry.role == "tool" {
            message.set("tool_call_id", self.id(&entry.answers.0, values));
            if self.needs_result_name && !entry.answers.1.is_empty() {
                message.set("name", values.text(&entry.answers.1));
            }
        }
        if entry.calls.is_empty() {
            // Templates ask whether the key is there, and then count on a call.
            message.remove("tool_calls");
        } else {
            message.set(
                "tool_calls",
                List(entry.calls.iter().map(|it| self.call(it, values)).collect()),
            );
            if self.text_before_calls == TextBeforeCalls::Plan
                && !entry.text.is_empty()
                && !message.has("tool_plan")
            {
                let plan = [&entry.reasoning, &*entry.text].join("\n\n");
                message.set("tool_plan", values.text(plan.trim_start_matches('\n')));
            }
        }
        message.into()
    }

    fn call(&self, call: &CallEntry<'_>, values: &mut Values<'_>) -> Value {
        let arguments = match (self.needs_text_arguments, call.is_spelled) {
            (false, _) => values.json(&call.arguments),
            (true, true) => values.text(&String::from_utf8_lossy(&call.arguments)),
            (true, false) => dumps(&values.json(&call.arguments)).into(),
        };
        let mut function =
            values.dict(call.source.and_then(|it| it.get("function")), &["arguments"]);
        function.set("name", values.text(&call.name)).set("arguments", arguments);
        let mut dict = values.dict(call.source, &["function"]);
        if call.source.is_none() || !call.id.is_empty() || self.needs_short_ids {
            dict.set("id", self.id(&call.id, values));
        }
        dict.set("type", "function").set("function", function);
        dict.into()
    }
}
