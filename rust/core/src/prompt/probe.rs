//! Finds what a template can take by rendering small conversations, so no model needs to be listed.
//!
//! Each question is asked under the answers to those before it. A template takes a form if it
//! raises nothing, shows each text, and leaves no trace of Python's spelling of a list or of `None`.

use super::fit::{Fit, NoText, ReasoningPlace, TextBeforeCalls, ToolsAs};
use super::input::{CallEntry, Ending, Entry, Input};
use super::{Attempt, ChatTemplate, EFFORTS};

const TOOLS: &[u8] = br#"[{"type":"function","function":{"name":"find_pier","description":"Zq tool","parameters":{"type":"object","properties":{"port":{"type":"string","description":"A port"}},"required":["port"]}}}]"#;
const PARTS: &[u8] =
    br#"[{"type":"text","text":"Zq part one"},{"type":"text","text":"Zq part two"}]"#;
/// The variables with which templates turn reasoning on.
const THINKING: [&str; 2] = ["enable_thinking", "thinking"];

fn said(role: &'static str, number: usize) -> Entry<'static> {
    Entry::new(role, format!("Zq {} text {number}", &role[..3]))
}

fn call(number: usize) -> CallEntry<'static> {
    let arguments = format!(r#"{{"port": "Zq port {number}"}}"#).into();
    CallEntry {
        id: format!("call_number_{number}").into(),
        name: "find_pier".into(),
        arguments,
        ..CallEntry::default()
    }
}

/// The assistant's message with these calls, and their results.
fn round(text: &'static str, numbers: &[usize]) -> Vec<Entry<'static>> {
    let result =
        |&number| Entry { answers: (call(number).id, "find_pier".into()), ..said("tool", number) };
    let calling = Entry {
        calls: numbers.iter().map(|&it| call(it)).collect(),
        ..Entry::new("assistant", text)
    };
    [calling].into_iter().chain(numbers.iter().map(result)).collect()
}

fn after_user(entries: Vec<Entry<'static>>) -> Vec<Entry<'static>> {
    [vec![said("user", 0)], entries].concat()
}

fn input(entries: Vec<Entry<'static>>, has_tools: bool) -> Input<'static> {
    let tools = if has_tools { TOOLS } else { b"" }.into();
    Input { entries, tools, is_chat: true, bytes: 1024, ..Input::default() }
}

impl ChatTemplate {
    fn try_out(&self, fit: &Fit, input: &Input<'_>) -> Option<String> {
        self.attempt(
            input,
            &Attempt { fit: fit.clone(), completes_tools: false },
            &mut Default::default(),
        )
        .ok()
    }

    /// The prompt for `entries`, if it shows all their texts and calls.
    fn shows(&self, fit: &Fit, entries: Vec<Entry<'static>>) -> Option<String> {
        let has_calls = entries.iter().any(|it| !it.calls.is_empty());
        let input = input(entries, has_calls && self.shows_tools);
        let prompt = self.try_out(fit, &input)?;
        let mut calls = input.entries.iter().flat_map(|it| &it.calls);
        let has_calls = calls.all(|it| prompt.contains(&it.id.replace("call_number_", "Zq port ")));
        (has_calls && input.entries.iter().all(|it| prompt.contains(&*it.text))).then_some(prompt)
    }

    /// Fills in what the template can take.
    pub(super) fn probe(&mut self, source: &str) {
        let question = || vec![said("user", 0)];
        let forms = [false, true].into_iter().flat_map(|needs_parts| {
            [ToolsAs::ListOrNone, ToolsAs::List, ToolsAs::Functions].map(|tools_as| Fit {
                tools_as,
                needs_parts,
                ..Fit::default()
            })
        });
        // Nothing can be learned of a template that refuses everything. Requests get its error.
        let Some(mut fit) = forms
            .into_iter()
            .find(|it| self.shows(it, question()).is_some_and(|it| !it.contains("'text'")))
        else {
            return;
        };
        let answered = || after_user(vec![said("assistant", 1), said("user", 2)]);
        let reasoned = Fit {
            needs_reasoning: true,
            reasoning: ReasoningPlace::Key("reasoning_content"),
            ..fit.clone()
        };
        if self.shows(&fit, answered()).is_none() && self.shows(&reasoned, answered()).is_some() {
            fit = reasoned;
        }
        self.shows_tools =
            self.try_out(&fit, &input(question(), true)).is_some_and(|it| it.contains("find_pier"));
        self.probe_roles(&mut fit, source);
        self.probe_calls(&mut fit);
        self.probe_content(&mut fit);
        let takes = |effort: &&str| {
            self.try_out(
                &fit,
                &Input { effort: Some((*effort).into()), ..input(question(), false) },
            )
            .is_some()
        };
        self.efforts = EFFORTS.into_iter().filter(takes).collect();
        self.fit = fit;
        self.forgets_rounds = self.probe_bridges();
    }

    /// Whether a bridge is the same without the earlier rounds of calls.
    fn probe_bridges(&self) -> bool {
        let earlier =
            [vec![said("system", 0)], after_user(round("", &[1])), round("", &[2, 3])].concat();
        [round("", &[4]), vec![said("assistant", 4), said("user", 5)]].into_iter().all(|last| {
            let input = input([earlier.clone(), last].concat(), self.shows_tools);
            let [short, full] = [true, false].map(|it| self.tails(&input, earlier.len(), it, None));
            short == full
        })
    }

    fn probe_roles(&self, fit: &mut Fit, source: &str) {
        let takes = |fit: &Fit, roles: &[&'static str]| {
            self.shows(
                fit,
                roles.iter().enumerate().map(|(number, role)| said(role, number)).collect(),
            )
            .is_some()
        };
        fit.has_repeats = [
            takes(fit, &["user", "user"]),
            takes(fit, &["user", "assistant", "assistant", "user"]),
        ];
        fit.has_system = takes(fit, &["system", "user"]);
        // Many templates print any role, although their model has never seen it.
        fit.has_developer = source.contains("developer") && takes(fit, &["developer", "user"]);
        fit.has_second_system = fit.has_system && takes(fit, &["system", "system", "user"]);
        fit.has_late_system =
            fit.has_system && takes(fit, &["system", "user", "assistant", "system", "user"]);
    }

    fn probe_calls(&self, fit: &mut Fit) {
        let one = || after_user(round("", &[1]));
        let is_clean =
            |prompt: &String| !["{'port'", "\\\"port"].iter().any(|it| prompt.contains(it));
        let mut forms = Vec::new();
        for (has_results, needs_short_ids) in [(true, false), (true, true), (false, false)] {
            for (needs_text_arguments, no_text) in
                [false, true].into_iter().flat_map(|it| [(it, NoText::Empty), (it, NoText::Null)])
            {
                let form = Fit {
                    has_results,
                    needs_short_ids,
                    needs_text_arguments,
                    no_text,
                    needs_result_name: true,
                    ..fit.clone()
                };
                forms.push(form);
            }
        }
        let working = |is_wanted: &dyn Fn(&String) -> bool| {
            forms.iter().find(|it| self.shows(it, one()).is_some_and(|it| is_wanted(&it)))
        };
        let Some(form) = working(&is_clean).or_else(|| working(&|_| true)) else {
            (fit.has_calls, fit.no_text) = (false, NoText::Empty);
            fit.has_results = self.shows(fit, one()).is_some();
            return self.probe_turns(fit);
        };
        *fit = form.clone();
        let usual = self.shows(fit, one()).unwrap_or_default();
        // A name is needed if its place is there without it, and not if it only adds to the prompt.
        let unnamed = self.shows(&Fit { needs_result_name: false, ..fit.clone() }, one());
        fit.needs_result_name =
            unnamed.is_none_or(|it| it != usual && it.len() + "find_pier".len() >= usual.len());
        if fit.no_text == NoText::Empty {
            let with_null = self.shows(&Fit { no_text: NoText::Null, ..fit.clone() }, one());
            let traces =
                |prompt: &str| prompt.matches("None").count() + prompt.matches("null").count();
            if with_null.is_some_and(|it| traces(&it) == traces(&usual)) {
                fit.no_text = NoText::Either;
            }
        }
        self.probe_turns(fit);
        fit.has_parallel_calls = self.shows(fit, after_user(round("", &[1, 2]))).is_some();
        let places = [TextBeforeCalls::Content, TextBeforeCalls::Plan, TextBeforeCalls::OwnMessage];
        let works = |&text_before_calls: &TextBeforeCalls| {
            let entries =
                after_user([round("Zq before one", &[1]), round("Zq before two", &[2])].concat());
            self.shows(&Fit { text_before_calls, ..fit.clone() }, entries).is_some()
        };
        fit.text_before_calls =
            places.into_iter().find(works).unwrap_or(TextBeforeCalls::FirstResult);
    }

    fn probe_turns(&self, fit: &mut Fit) {
        fit.has_user_after_result = self
            .shows(fit, after_user([round("", &[1]), vec![said("user", 2)]].concat()))
            .is_some();
    }

    fn probe_content(&self, fit: &mut Fit) {
        let takes_parts = |role: &&'static str| {
            let mut entries = [
                vec![said("system", 0)],
                after_user(round("", &[1])),
                vec![said("assistant", 2), said("user", 3)],
            ]
            .concat();
            for entry in entries.iter_mut().filter(|it| it.role == *role && it.calls.is_empty()) {
                (entry.text, entry.parts) = ("Zq part one".into(), Some(PARTS));
            }
            let is_clean =
                |it: &str| !["'text'", "\"text\":"].iter().any(|trace| it.contains(trace));
            self.shows(fit, entries).is_some_and(|it| it.contains("Zq part two") && is_clean(&it))
        };
        fit.takes_parts = fit.takes_parts.iter().copied().filter(takes_parts).collect();
        let keys = ["reasoning_content", "reasoning", "thinking"].map(ReasoningPlace::Key);
        let places = keys.into_iter().chain([
            ReasoningPlace::Part,
            ReasoningPlace::Block,
            ReasoningPlace::Key("tool_plan"),
        ]);
        let shows_reasoning = |&reasoning: &ReasoningPlace| {
            [(vec![said("assistant", 1)], Ending::Closed), (round("", &[1]), Ending::NewTurn)]
                .into_iter()
                .any(|(mut entries, ending)| {
                    entries[0].reasoning = "Zq thought".into();
                    let variables = THINKING.map(|it| (it.into(), &b"true"[..])).into();
                    let input = Input {
                        ending,
                        variables,
                        effort: Some("high".into()),
                        ..input(after_user(entries), self.shows_tools)
                    };
                    let prompt = self.try_out(&Fit { reasoning, ..fit.clone() }, &input);
                    prompt.is_some_and(|it| {
                        it.contains("Zq thought")
                            && !it.contains("'Zq thought'")
                            && !it.contains("\"Zq thought\"")
                    })
                })
        };
        fit.reasoning = places.into_iter().find(shows_reasoning).unwrap_or(fit.reasoning);
    }
}
