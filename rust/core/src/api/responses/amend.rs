//! What a relay changes in the events that it otherwise repeats.
//!
//! A response repeats its request, which upstream is the gateway's, so the client is shown its own
//! instead. And a call whose arguments were cut must not look complete, or the client would run it.

use super::native::Native;
use crate::api::edit::{in_list, in_member, with};
use crate::api::{Amended, Forwarded};
use crate::model::event::Member;
use crate::model::response::Arguments;
use crate::syntax::json::{self, pick, text, write::Json};

/// The members in which a gateway may put words of its own, with their values in a request that
/// leaves them out. Settings such as `temperature` stay, since they tell how the answer was made.
const PRIVATE: [(&str, &[u8]); 9] = [
    ("instructions", b"null"),
    ("prompt", b"null"),
    ("tools", b"[]"),
    ("tool_choice", b"\"auto\""),
    ("text", br#"{"format":{"type":"text"}}"#),
    ("metadata", b"{}"),
    ("prompt_cache_key", b"null"),
    ("safety_identifier", b"null"),
    ("user", b"null"),
];

/// Whether an event may hold an item or the response, and either may have to change.
pub fn may_change(bytes: &[u8], forwarded: &Forwarded<'_>) -> bool {
    let has_calls = || forwarded.response.choices.iter().any(|choice| !choice.calls.is_empty());
    let has = |key: &str| memchr::memmem::find(bytes, key.as_bytes()).is_some();
    (forwarded.echo.is_some() || has_calls())
        && (forwarded.is_body || has("\"item\"") || has("\"response\""))
}

/// An event or a body with a true ending and the client's own request, if it lacks either.
pub fn payload(payload: &[u8], forwarded: &Forwarded<'_>) -> Option<Amended> {
    let is_cut = forwarded.response.is_cut_with_calls();
    let ended = event(payload, is_cut);
    let native_reason = (is_cut && ended.is_some()).then_some(&b"\"max_output_tokens\""[..]);
    let payload = ended.as_deref().unwrap_or(payload);
    let echoed = forwarded.echo.and_then(|echo| match forwarded.is_body {
        true => with_echo(payload, echo),
        false => in_member(payload, "response", |it| with_echo(it, echo)),
    });
    Some(Amended { payload: echoed.or(ended)?, native_reason })
}

/// The same for an item or a response object that the writer is to repeat.
pub fn note(note: Member<'_>, echo: Option<&[u8]>) -> Option<Vec<u8>> {
    match Native::read(note)? {
        Native::Done(value) => item(value),
        Native::Response(value) => with_echo(value, echo?),
        Native::Ending(value) => {
            let ended = in_list(value, "output", item).map(|it| response(&it).unwrap_or(it));
            echo.and_then(|echo| with_echo(ended.as_deref().unwrap_or(value), echo)).or(ended)
        }
        _ => None,
    }
}

/// An item, or a response object, without the text of its reasoning.
pub fn without_reasoning(value: &[u8]) -> Option<Vec<u8>> {
    let item = |object: &[u8]| {
        (json::member(object, "type")? == b"\"reasoning\"")
            .then(|| with(object, &[("summary", b"[]"), ("content", b"[]")]))
    };
    item(value).or_else(|| in_list(value, "output", item))
}

/// A response object with the client's value for each of [`PRIVATE`], if that is different.
fn with_echo(response: &[u8], echo: &[u8]) -> Option<Vec<u8>> {
    let keys = PRIVATE.map(|(key, _)| key);
    let members = PRIVATE.into_iter().zip(pick(response, keys)).zip(pick(echo, keys));
    let changed = members.filter_map(|(((key, default), theirs), ours)| {
        let ours = if ours.is_empty() { default } else { ours };
        (!theirs.is_empty() && theirs != b"null" && theirs != ours)
            .then(|| (key, std::mem::take(Vec::new().one_line(ours))))
    });
    let changed: Vec<_> = changed.collect();
    let changes: Vec<_> = changed.iter().map(|(key, ours)| (*key, &ours[..])).collect();
    (!changes.is_empty()).then(|| with(response, &changes))
}

fn event(event: &[u8], is_cut: bool) -> Option<Vec<u8>> {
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
