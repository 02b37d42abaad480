//! Turns a conversation into a prompt through a model's own chat template, and that into token ids.
//!
//! For messages in the form that a template expects, the text is what transformers writes. Other
//! forms are fitted first, by what probing the template has shown. Each prompt is then checked for
//! lost text, and is fitted further if it has any.

mod bridge;
mod encoder;
mod episode;
mod fit;
mod history;
mod input;
mod jinja;
mod methods;
mod probe;
mod python;
mod special;
mod tools;
mod values;

use memchr::memmem::find;
use minijinja::Value;

pub use bridge::AnswerEnd;
pub use encoder::{Encoded, Encoder, Position, Segment};
pub use episode::{Begun, Branch, Episode, Model, Row, Sampled};
pub use fit::CallText;
pub use input::Input;
pub use jinja::{Fault, Jinja};
pub use special::{AddedToken, SpecialTokens};

use crate::Error;
use crate::model::conversation::RequestError;
use fit::{Fit, TextBeforeCalls, ToolsAs};
use input::{Ending, Entry};
use values::{Dict, List, Values};

/// The words for how hard a model reasons, from least to most. The second is Hunyuan's `none`.
const EFFORTS: [&str; 8] = ["none", "no_think", "minimal", "low", "medium", "high", "xhigh", "max"];

/// Stands at the end of a text to continue, to find that place in the prompt. transformers uses the
/// space after it to see whether the template trims.
const PREFILL_MARK: &str = "CONTINUE_FINAL_MESSAGE_TAG ";

/// One way to give a request to a template.
struct Attempt {
    fit: Fit,
    completes_tools: bool,
}

/// A model's chat template, with what it can take.
///
/// ```
/// use tokenwire_core::api::Request;
/// use tokenwire_core::prompt::{ChatTemplate, Input};
/// use tokenwire_core::{Limits, model::event::Api};
///
/// let source = "{% for m in messages %}<{{ m.role }}>{{ m.content }}{% endfor %}<assistant>";
/// let template = ChatTemplate::new(source, &[])?;
/// let request = Request::parse(Api::Responses, br#"{"model":"m","input":"Hi"}"#, &Limits::DEFAULT)?;
/// assert_eq!(template.render(&Input::of(request.conversation())?, None)?, "<user>Hi<assistant>");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct ChatTemplate {
    jinja: Jinja,
    /// `bos_token` and the like.
    tokens: Dict,
    fit: Fit,
    shows_tools: bool,
    /// What it writes after an answer does not depend on earlier calls, or on which tools there are.
    forgets_rounds: bool,
    /// The efforts on which the template does not raise. It is empty while they are being probed.
    efforts: Vec<&'static str>,
}

impl ChatTemplate {
    /// Compiles and probes a template. `tokens` are variables such as `bos_token`, with their texts.
    pub fn new(source: &str, tokens: &[(String, String)]) -> Result<Self, Error> {
        let mut named = Dict::default();
        tokens.iter().for_each(|(name, text)| _ = named.set(name, text));
        let (jinja, fit) = (Jinja::new(source)?, Fit::default());
        let mut template = Self {
            jinja,
            tokens: named,
            fit,
            shows_tools: true,
            forgets_rounds: false,
            efforts: Vec::new(),
        };
        template.probe(source);
        Ok(template)
    }

    /// Whether a prompt shows the request's tools.
    pub fn shows_tools(&self) -> bool {
        self.shows_tools
    }

    /// Whether the template itself writes the calls of earlier turns.
    pub fn writes_calls(&self) -> bool {
        self.fit.has_calls
    }

    /// Says how earlier calls are written if the template does not write them.
    pub fn set_call_text(&mut self, call_text: CallText) {
        self.fit.call_text = call_text;
    }

    /// The prompt. With `special`, the special tokens that the request spells are masked in it.
    pub fn render(
        &self,
        input: &Input<'_>,
        special: Option<&SpecialTokens>,
    ) -> Result<String, RequestError> {
        let mut values = Values { special, has_masked: false };
        let prompt = self.fitted(input, &mut values);
        if let Some(special) = special.filter(|_| values.has_masked) {
            // A template may itself take such a token out, as it does with old reasoning. If none of
            // the request's is left, the prompt is safe as transformers writes it.
            let tokens = |text: &str| special.find(text).map(|(_, it)| it.id).collect::<Vec<_>>();
            let plain = self.fitted(input, &mut Values::default()).ok();
            if let Some(plain) =
                plain.filter(|plain| prompt.as_ref().is_ok_and(|it| tokens(it) == tokens(plain)))
            {
                return Ok(plain);
            }
        }
        prompt.map_err(|fault| RequestError {
            message: fault.to_string().into(),
            param: Some("messages".into()),
            code: None,
        })
    }

    /// Tries ever plainer forms until one loses nothing. If none is better, the first result stands.
    fn fitted(&self, input: &Input<'_>, values: &mut Values<'_>) -> Result<String, Fault> {
        let (mut first, mut completes_tools, fit) =
            (None::<Result<String, Fault>>, false, &self.fit);
        let strict = Fit {
            has_second_system: false,
            has_late_system: false,
            has_developer: false,
            ..fit.clone()
        };
        let changes: [&dyn Fn() -> Fit; 7] = [
            &|| fit.clone(),
            &|| strict.clone(),
            &|| Fit { text_before_calls: TextBeforeCalls::OwnMessage, ..strict.clone() },
            &|| Fit { has_system: false, ..strict.clone() },
            &|| Fit {
                text_before_calls: TextBeforeCalls::FirstResult,
                has_repeats: [false; 2],
                ..strict.clone()
            },
            &|| Fit {
                text_before_calls: TextBeforeCalls::FirstResult,
                has_repeats: [false; 2],
                has_system: false,
                ..strict.clone()
            },
            &|| Fit {
                has_calls: false,
                has_results: false,
                has_repeats: [false; 2],
                takes_parts: Vec::new(),
                ..strict.clone()
            },
        ];
        for change in changes {
            let mut attempt = Attempt { fit: change(), completes_tools };
            let mut prompt = self.attempt(input, &attempt, values);
            if matches!(prompt, Err(Fault::Broke(_) | Fault::Raised(_)))
                && !completes_tools
                && !input.tools.is_empty()
            {
                attempt.completes_tools = true;
                if let Ok(completed) = self.attempt(input, &attempt, values) {
                    (prompt, completes_tools) = (Ok(completed), true);
                }
            }
            match prompt {
                Ok(prompt) if has_all_texts(&prompt, &input.entries) => return Ok(prompt),
                Err(Fault::Exhausted) => return prompt,
                _ if first.as_ref().is_none_or(|it| it.is_err() && prompt.is_ok()) => {
                    first = Some(prompt)
                }
                _ => {}
            }
        }
        first.unwrap_or(Err(Fault::Exhausted))
    }

    fn attempt(
        &self,
        input: &Input<'_>,
        attempt: &Attempt,
        values: &mut Values<'_>,
    ) -> Result<String, Fault> {
        let mut context = self.tokens.clone();
        context.set("documents", ());
        if let Some(effort) = &input.effort {
            let is_on = effort != "none";
            context.set("enable_thinking", is_on).set("thinking", is_on);
            self.nearest_effort(effort)
                .inspect(|it| _ = context.set("reasoning_effort", values.text(it)));
        }
        let mut tools = values.json(if input.tools.is_empty() { b"[]" } else { &input.tools });
        if attempt.completes_tools {
            tools = tools::completed(&tools);
        }
        if attempt.fit.tools_as == ToolsAs::Functions {
            context
                .set("functions", fit::dumps(&tools))
                .set("datetime", chrono::Local::now().format("%b %d %Y").to_string());
        }
        for (name, json) in
            input.variables.iter().filter(|(name, _)| name != "continue_final_message")
        {
            context.set(name, values.json(json));
        }
        if !input.tools.is_empty() || !context.has("tools") {
            let is_none = input.tools.is_empty() && attempt.fit.tools_as == ToolsAs::ListOrNone;
            context.set("tools", if is_none { ().into() } else { tools });
        }
        let mut marked = None;
        if input.ending == Ending::Prefill {
            let last = marked.insert(input.clone()).entries.last_mut();
            last.into_iter().for_each(|it| {
                (it.text, it.parts) = (format!("{}{PREFILL_MARK}", it.text).into(), None)
            });
        }
        let messages = attempt.fit.messages(marked.as_ref().unwrap_or(input), values);
        let count = messages.len();
        context
            .set("messages", List(messages))
            .set("add_generation_prompt", input.ending == Ending::NewTurn);
        let mut prompt = self.jinja.render(Value::from(context), input.bytes, count)?;
        if input.ending == Ending::Prefill {
            let lost = || {
                Fault::Broke("it does not show the last message, which is to be continued".into())
            };
            let end = prompt.rfind(PREFILL_MARK.trim_end()).ok_or_else(lost)?;
            let is_trimmed = !prompt[end..].starts_with(PREFILL_MARK);
            prompt.truncate(if is_trimmed {
                prompt[..end].trim_end_matches(python::is_space).len()
            } else {
                end
            });
        }
        Ok(prompt)
    }

    /// The effort that the template takes which is nearest to the one that was asked for.
    fn nearest_effort<'a>(&self, effort: &'a str) -> Option<&'a str> {
        let rank = |word: &str| EFFORTS.iter().position(|it| *it == word);
        let Some(wanted) = rank(effort).filter(|_| !self.efforts.is_empty()) else {
            return Some(effort);
        };
        // A wish to reason is never answered by no reasoning, while there is any other choice.
        let distance = |it: &&str| {
            rank(it).map(|it| ((it < 2) != (wanted < 2), it.abs_diff(wanted), usize::MAX - it))
        };
        self.efforts.iter().copied().min_by_key(distance)
    }
}

/// Whether a prompt shows a stretch of each message's text. Templates trim and quote text, so the
/// stretch is one that has nothing to escape.
fn has_all_texts(prompt: &str, entries: &[Entry<'_>]) -> bool {
    // Templates move a few messages, and looking for each from the start would not be linear.
    let (mut rest, mut moved) = (prompt.as_bytes(), 0..16);
    entries.iter().all(|entry| {
        if moved.is_empty() {
            return true;
        }
        let stretch = plain_stretch(&entry.text);
        match find(rest, stretch) {
            Some(at) if entry.role != "system" => rest = &rest[at..],
            Some(_) => {}
            None => {
                return moved.next().is_none() || find(prompt.as_bytes(), stretch).is_some();
            }
        }
        true
    })
}

/// A long run near the end of a text that no template would escape or trim.
fn plain_stretch(text: &str) -> &[u8] {
    let tail = &text.as_bytes()[text.len().saturating_sub(160)..];
    let is_plain = |it: &u8| it.is_ascii_alphanumeric() | matches!(it, b' ' | b'.' | b',' | b'-');
    let (mut longest, mut end) = (&tail[..0], tail.len());
    for run in tail.rsplit(|it| !is_plain(it)) {
        if run.len() > longest.len() && run.trim_ascii().len() > longest.len() {
            longest = run.trim_ascii();
        }
        let before = &tail[..end - run.len()];
        // Reasoning that stands within the content is the template's to drop.
        if longest.len() >= 16 || before.ends_with(b"think>") {
            break;
        }
        end = before.len().saturating_sub(1);
    }
    longest
}
