//! Changes a forwarded ending that would have the client run a call whose arguments were cut.
//!
//! The reader has already judged the ending, so this only puts its verdict on the wire.

use super::objects::{in_list, in_member, with};
use crate::model::event::{Api, Outcome};
use crate::model::response::{Arguments, Choice, Response};
use crate::syntax::json::{self, pick, text};

#[derive(Debug, Default)]
pub(super) struct Endings {
    /// The word that another API's ending was changed to, as JSON.
    pub native_reason: Option<&'static [u8]>,
}

impl Endings {
    /// Whether the event that has just been read may have to change.
    #[inline]
    pub fn may_change(response: &Response) -> bool {
        match response.api() {
            Api::Responses => response.choices.iter().any(|choice| !choice.calls.is_empty()),
            Api::Chat | Api::Messages => response.choices.iter().any(is_cut_with_calls),
            _ => false,
        }
    }

    /// The checked JSON of that event, or of a body, if it must change.
    pub fn changed(&mut self, payload: &[u8], response: &Response) -> Option<Vec<u8>> {
        let is_cut = response.choices.iter().any(is_cut_with_calls);
        match response.api() {
            Api::Chat => in_list(payload, "choices", |choice| chat_choice(choice, response)),
            Api::Messages if is_cut => message(payload)
                .or_else(|| in_member(payload, "delta", message))
                .or_else(|| in_member(payload, "message", message))
                .inspect(|_| self.native_reason = Some(b"\"max_tokens\"")),
            Api::Responses => responses_event(payload, is_cut)
                .inspect(|_| self.native_reason = is_cut.then_some(b"\"max_output_tokens\"")),
            _ => None,
        }
    }
}

fn chat_choice(choice: &[u8], response: &Response) -> Option<Vec<u8>> {
    let [index, reason] = pick(choice, ["index", "finish_reason"]);
    let id = response.find_choice(json::Reader::trusted(index).integer().unwrap_or(0))?;
    (is_finished(reason) && is_cut_with_calls(&response.choices[id.position]))
        .then(|| with(choice, &[("finish_reason", b"\"length\"")]))
}

/// The same change to an item or the last response object that a writer of Responses repeats.
pub(super) fn in_native_note(key: &[u8], value: &[u8]) -> Option<Vec<u8>> {
    match key {
        b"done" => item(value),
        b"ending" => in_list(value, "output", item).map(|it| response(&it).unwrap_or(it)),
        _ => None,
    }
}

fn is_cut_with_calls(choice: &Choice) -> bool {
    choice.finish_reason == "length"
        && (!choice.calls.is_empty() || choice.message_extra.contains(b"function_call"))
}

fn is_finished(reason: &[u8]) -> bool {
    let word = text(reason);
    !word.is_empty() && Outcome::of_word(&word) == Some(Outcome::Finished)
}

fn message(object: &[u8]) -> Option<Vec<u8>> {
    is_finished(json::member(object, "stop_reason")?)
        .then(|| with(object, &[("stop_reason", b"\"max_tokens\"")]))
}

fn responses_event(event: &[u8], is_cut: bool) -> Option<Vec<u8>> {
    match &*text(pick(event, ["type"])[0]) {
        "response.output_item.done" => in_member(event, "item", item),
        "response.completed" | "response.done" if is_cut => {
            let event = in_member(event, "response", response)?;
            Some(with(&event, &[("type", b"\"response.incomplete\"")]))
        }
        "" if is_cut => response(event),
        _ => None,
    }
}

fn response(object: &[u8]) -> Option<Vec<u8>> {
    (pick(object, ["status"]) != [INCOMPLETE]).then(|| {
        let details = br#"{"reason":"max_output_tokens"}"#;
        let object = with(object, &[("status", INCOMPLETE), ("incomplete_details", details)]);
        in_list(&object, "output", item).unwrap_or(object)
    })
}

const INCOMPLETE: &[u8] = b"\"incomplete\"";

fn item(object: &[u8]) -> Option<Vec<u8>> {
    let [kind, status, given] = pick(object, ["type", "status", "arguments"]);
    (kind == b"\"function_call\"" && status != INCOMPLETE).then_some(())?;
    let mut arguments = Arguments::default();
    arguments.append_decoded(&text(given), &mut 0);
    arguments.is_unclosed().then(|| with(object, &[("status", INCOMPLETE)]))
}
