//! Ends a choice with `length` if its server calls it finished within a call's arguments.
//!
//! Some servers send arguments after the finish, so the end of the stream has the last word.

use std::collections::BTreeMap;

use crate::api::Forwarded;
use crate::api::edit::{in_list, with};
use crate::model::event::{ChoiceId, Finish, Outcome, Sink};
use crate::model::response::{Builder, Choice, Field};
use crate::syntax::json::{self, pick, text};

/// A choice's arguments are parsed for this many finishes. Some servers put one in every chunk, and
/// the time must stay linear, so later ones count as cut until the stream ends.
const MAX_PARSES: usize = 8;

/// The choices that have finished with calls, by position.
#[derive(Clone, Debug, Default)]
pub(super) struct CutCalls(BTreeMap<usize, Finished>);

#[derive(Clone, Debug, Default)]
struct Finished {
    parses: usize,
    /// The server's own word, while `length` stands in its place.
    replaced: Option<String>,
}

impl CutCalls {
    /// The finish reason that stands for the server's.
    pub fn reason<'a>(&mut self, given: &'a str, id: ChoiceId, choice: &Choice) -> &'a str {
        if choice.calls.is_empty() && !choice.message_extra.contains(b"function_call") {
            return given;
        }
        let finished = self.0.entry(id.position).or_default();
        finished.parses += 1;
        let is_cut = Outcome::of_word(given) == Some(Outcome::Finished)
            && (finished.parses > MAX_PARSES || has_cut_call(choice));
        finished.replaced = is_cut.then(|| given.to_owned());
        if is_cut { "length" } else { given }
    }

    /// Judges each choice again, now that all of its arguments have come.
    pub fn end(&mut self, builder: &mut Builder<'_, impl Sink>) {
        for position in 0..builder.response.choices.len() {
            let choice = &builder.response.choices[position];
            let replaced = self.0.remove(&position).and_then(|finished| finished.replaced);
            let reason = match (has_cut_call(choice), &replaced) {
                (true, _) if choice.is_complete() || choice.finish_reason.is_empty() => "length",
                (false, Some(given)) => given,
                _ => continue,
            };
            let id = ChoiceId { position, index: choice.index };
            builder.finish(id, Finish { reason, ..Finish::default() });
            builder.flush(id);
        }
    }
}

fn has_cut_call(choice: &Choice) -> bool {
    let legacy = match choice.message_extra.get(b"function_call") {
        Some(Field::Object(function)) => function.get(b"arguments"),
        _ => None,
    };
    choice.calls.has_cut_call() || matches!(legacy, Some(Field::Arguments(it)) if it.is_unclosed())
}

/// A forwarded chunk or body with the reader's verdict in place of the server's, if they differ.
pub(super) fn amend(payload: &[u8], forwarded: &Forwarded<'_>) -> Option<Vec<u8>> {
    let response = forwarded.response;
    in_list(payload, "choices", |choice| {
        let [index, reason] = pick(choice, ["index", "finish_reason"]);
        let id = response.find_choice(json::Reader::trusted(index).integer().unwrap_or(0))?;
        let reason = text(reason);
        let seems_whole = Outcome::is_finished(&reason) || (forwarded.is_body && reason.is_empty());
        (seems_whole && response.choices[id.position].is_cut_with_calls())
            .then(|| with(choice, &[("finish_reason", b"\"length\"")]))
    })
}
