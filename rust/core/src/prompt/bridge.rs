//! The *bridge*: the text that a template writes between a model's answer and its next turn.
//!
//! The answer itself is never rendered again, since that would change its tokens. A stand-in takes
//! its place, with a mark as the last thing that it says, and the bridge is what follows that mark.

use std::ops::Range;

use super::input::{CallEntry, Ending, Entry, Input};
use super::{ChatTemplate, SpecialTokens, has_all_texts};

const MARK: &str = "Zq4end7of9answer";
const ONE_TOOL: &[u8] = br#"[{"type":"function","function":{"name":"t","description":"","parameters":{"type":"object","properties":{}}}}]"#;

/// What a template writes after the last words of an answer.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Tails {
    /// If the conversation ends there.
    closed: String,
    /// If it goes on.
    continued: String,
}

/// How a sampled answer ends.
#[derive(Clone, Debug, Default)]
pub struct AnswerEnd {
    /// The text of its last tokens.
    pub text: String,
    /// Its last token, if that is one with which the model ends a turn.
    pub token: Option<u32>,
}

/// The text to encode after an answer.
#[derive(Debug)]
pub struct Bridge {
    /// It may have masked tokens.
    pub text: String,
    /// It starts with the template's end token, in whose place the model has sampled its own.
    pub replaces_first: bool,
}

impl ChatTemplate {
    /// The tails after the entry at `answer`, if the template adds to the conversation there and
    /// moves nothing. With `is_short`, earlier rounds of calls are left out, to save rendering them.
    pub(super) fn tails(
        &self,
        input: &Input<'_>,
        answer: usize,
        is_short: bool,
        special: Option<&SpecialTokens>,
    ) -> Option<Tails> {
        let (before, [answered, after @ ..]) = input.entries.split_at(answer) else { return None };
        let is_kept = |it: &&Entry<'_>| !is_short || (it.role != "tool" && it.calls.is_empty());
        let mut entries: Vec<_> = before
            .iter()
            .filter(is_kept)
            .map(|it| Entry { reasoning: String::new(), source: None, ..it.borrowed() })
            .collect();
        let (count, mut stand_in) = (entries.len(), Entry::new("assistant", MARK));
        if !answered.calls.is_empty() {
            let emptied = |it: &CallEntry<'_>| CallEntry {
                id: it.id.to_string().into(),
                name: it.name.to_string().into(),
                arguments: b"{}".into(),
                ..CallEntry::default()
            };
            (stand_in.text, stand_in.calls) =
                ("".into(), answered.calls.iter().map(emptied).collect());
            stand_in.calls.last_mut()?.arguments = format!(r#"{{"k": "{MARK}"}}"#).into();
        }
        entries.push(stand_in);
        let tools =
            if is_short && !input.tools.is_empty() { ONE_TOOL } else { &*input.tools }.into();
        let (variables, effort) = (input.variables.clone(), input.effort.clone());
        let mut part =
            Input { entries, tools, variables, effort, ending: Ending::Closed, ..*input };
        let closed = self.render(&part, special).ok()?;
        part.entries.extend(after.iter().map(Entry::borrowed));
        part.ending = input.ending;
        let continued = self.render(&part, special).ok()?;
        let ((earlier, closed), (kept, continued)) =
            (closed.rsplit_once(MARK)?, continued.split_once(MARK)?);
        // Some templates move the system prompt or the tools to the last question.
        let has_moved = earlier.len().abs_diff(kept.len()) > 64 * (count + 1);
        let is_whole =
            has_all_texts(kept, &part.entries[..count]) && has_all_texts(continued, after);
        (is_whole && !has_moved && !continued.contains(MARK))
            .then(|| Tails { closed: closed.into(), continued: continued.into() })
    }

    /// The bridge after the entry at `answer`, if one can be shown to be right. `ends` are the ids
    /// with which the model ends a turn.
    pub(super) fn bridge(
        &self,
        input: &Input<'_>,
        answer: usize,
        end: &AnswerEnd,
        tokens: &SpecialTokens,
        ends: &[u32],
        is_trusted: bool,
    ) -> Option<Bridge> {
        let Tails { closed, continued } =
            self.tails(input, answer, self.forgets_rounds, Some(tokens).filter(|_| !is_trusted))?;
        let is_end = |(_, token): &(Range<usize>, &super::AddedToken)| ends.contains(&token.id);
        let token_at = |at: usize| {
            tokens
                .find(continued.get(at..)?)
                .next()
                .filter(|(it, _)| it.start == 0)
                .map(|(_, it)| it.id)
        };
        let shared = closed
            .char_indices()
            .zip(continued.chars())
            .find(|((_, a), b)| a != b)
            .map_or(closed.len().min(continued.len()), |((at, _), _)| at);
        // Before this stand the closers of the call or the text, which the model has written itself.
        let (ending, replaces_first) = match tokens.find(&closed).find(is_end) {
            Some((place, _)) if place.start <= shared => {
                (place.start, token_at(place.start).is_some())
            }
            Some(_) => return None,
            // Here a turn ends by naming the next speaker, so only that very token can be replaced.
            None => (shared, end.token.is_some() && token_at(shared) == end.token),
        };
        let start = match end.token {
            Some(_) => ending,
            None if !input.entries[answer].calls.is_empty() => ending,
            // A turn that was cut gets whatever it lacks of the template's own ending.
            None => (0..=shared)
                .rev()
                .find(|&at| continued.get(..at).is_some_and(|it| end.text.ends_with(it)))?,
        };
        Some(Bridge {
            text: continued.get(start..)?.into(),
            replaces_first: replaces_first && end.token.is_some(),
        })
    }
}
