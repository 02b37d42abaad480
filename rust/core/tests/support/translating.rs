//! What holds for a translation of any bytes. The property test and the fuzz target both check it.

use std::collections::BTreeSet;

use tokenwire_core::api::ReaderOptions;
use tokenwire_core::decode::StopConditions;
use tokenwire_core::model::event::{Api, ChoiceEvent, Event, Outcome, Sink};
use tokenwire_core::model::response::{Call, Choice};
use tokenwire_core::pipeline::aggregate::{Aggregator, Expected, OnError};
use tokenwire_core::pipeline::relay::{Options, Relay};
use tokenwire_core::syntax::json;
use tokenwire_core::{Error, Limit, Limits};

/// Checks, for each API that is written, that translating `body` and then aggregating gives its text
/// and calls, that a failure stays a failure, and that `reads`, a cut of `body`, give the same bytes.
pub fn check(body: &[u8], reads: &[&[u8]], limits: Limits) {
    let (direct, late_ids) = (aggregated(body, Expected::Any, limits), LateIds::of(body, limits));
    for to in Api::ALL.into_iter().filter(|api| !api.is_only_read() && !api.is_plain_text()) {
        let (output, relay) = translated(&[body], to, limits);
        let context = || format!("to {to:?}\n{}\n{}", body.escape_ascii(), output.escape_ascii());
        let cut = translated(reads, to, limits).0;
        assert!(without_chance(&cut) == without_chance(&output), "the cut matters: {}", context());

        let client = aggregated(&output, Expected::Only(to), Limits::DEFAULT);
        check_fast_path(body, to, limits, &output);
        let error = relay.upstream().error();
        assert_eq!(client.error().is_some(), error.is_some(), "{}", context());
        match (direct.error(), error) {
            (Some(_), _) => assert!(error.is_some(), "a failure was lost: {}", context()),
            (None, Some(&Error::Limit(limit, value))) => {
                let is_exceeded = value == limits.get(limit) && demand(body, to, limit) > value;
                assert!(is_exceeded, "{limit:?} is not exceeded: {}", context());
                check(body, reads, Limits::NONE);
            }
            (None, Some(Error::Upstream(_))) => {
                let has_failed = direct.response().listed_choices().into_iter().any(has_failed);
                assert!(has_failed, "a good answer has failed: {}", context());
            }
            (None, Some(error)) => assert!(cannot_be_written(error), "{error:?} {}", context()),
            (None, None) => {
                let [sent, received] = [&direct, &client].map(|it| it.response().listed_choices());
                // An answer with no choice and one with an empty choice say the same.
                let empty = Choice::default();
                for position in 0..sent.len().max(received.len()) {
                    let [sent, received] =
                        [&sent, &received].map(|it| it.get(position).copied().unwrap_or(&empty));
                    assert!(
                        say_the_same(sent, received, &late_ids),
                        "the answers differ: {}",
                        context()
                    );
                }
            }
        }
    }
}

/// The fast path starts only at the start of a read, so `whole`, the output for one read, has gone
/// the general path. With an event a read, the bytes must be the same, and the response what they
/// say.
fn check_fast_path(body: &[u8], to: Api, limits: Limits, whole: &[u8]) {
    let (output, relay) = translated(&events_of(body), to, limits);
    let context = || format!("to {to:?}\n{}\n{}", body.escape_ascii(), output.escape_ascii());
    assert!(without_chance(&output) == without_chance(whole), "the ways differ: {}", context());
    if relay.upstream().api().is_some_and(|api| api != to) && relay.upstream().error().is_none() {
        let client = aggregated(&output, Expected::Only(to), Limits::NONE);
        assert!(*relay.response() == *client.response(), "the responses differ: {}", context());
    }
}

/// Whether a choice has ended in a way that other APIs can only tell as an error.
fn has_failed(choice: &Choice) -> bool {
    Outcome::of(&choice.finish_reason, &choice.native_finish_reason()) == Outcome::Failed
        || choice.calls.listed().into_iter().any(Call::is_withdrawn)
}

/// Whether a writer has refused a good answer that its API cannot hold.
fn cannot_be_written(error: &Error) -> bool {
    let Error::Malformed(message) = error else { return false };
    ["several choices", "the arguments of"].iter().any(|it| message.contains(it))
}

/// The most that a relay can need of `limit` for a `body` that an aggregator reads within it.
fn demand(body: &[u8], to: Api, limit: Limit) -> usize {
    match limit {
        // A writer holds nothing that it does not write, or has not read.
        Limit::ResponseBytes => translated(&[body], to, Limits::NONE).0.len().max(body.len()),
        // An event that is forwarded is held with the lines that a reader skips.
        Limit::EventBytes => events_of(body).into_iter().map(<[u8]>::len).max().unwrap_or(0),
        _ => 0,
    }
}

fn events_of(body: &[u8]) -> Vec<&[u8]> {
    let (mut events, mut start) = (Vec::new(), 0);
    for end in 1..=body.len() {
        if body[start..end].ends_with(b"\n\n") || end == body.len() {
            events.push(&body[std::mem::replace(&mut start, end)..end]);
        }
    }
    events
}

fn aggregated(body: &[u8], expected: Expected, limits: Limits) -> Aggregator {
    let mut aggregator =
        Aggregator::new(limits, OnError::Raise).reading(expected, ReaderOptions::default());
    aggregator.feed(body);
    let _ = aggregator.finish();
    aggregator
}

fn translated(reads: &[&[u8]], to: Api, limits: Limits) -> (Vec<u8>, Relay) {
    let (to, id) = (Some(to), Some("ours".into()));
    let options = Options { to, id, api: Expected::Any, limits, ..Options::default() };
    let mut relay = Relay::new(options, StopConditions::default(), None).unwrap();
    let mut output = Vec::new();
    reads.iter().for_each(|read| relay.feed(read, &mut output));
    relay.close(&mut output);
    (output, relay)
}

/// Blanks the times and call ids that a relay makes up.
fn without_chance(output: &[u8]) -> Vec<u8> {
    let mut output = output.to_vec();
    for start in 0..output.len() {
        let (before, rest) = output.split_at_mut(start);
        if [&b"call_"[..], b"created\":", b"_at\":"].iter().any(|it| before.ends_with(it)) {
            rest.iter_mut().take_while(|it| it.is_ascii_hexdigit()).for_each(|it| *it = b'0');
        }
    }
    output
}

/// The ids that came only after their call had begun, by when a writer has made one up.
#[derive(Default)]
struct LateIds {
    begun: BTreeSet<(usize, usize)>,
    ids: BTreeSet<String>,
}

impl LateIds {
    fn of(body: &[u8], limits: Limits) -> BTreeSet<String> {
        let mut late = Self::default();
        let mut aggregator = Aggregator::new(limits, OnError::Raise)
            .reading(Expected::Any, ReaderOptions::default());
        aggregator.feed_to(body, &mut late);
        let _ = aggregator.finish_to(&mut late);
        late.ids
    }
}

impl Sink for LateIds {
    fn event(&mut self, event: Event<'_>) {
        if let Event::Choice(choice, ChoiceEvent::OpenCall(head)) = event
            && !self.begun.insert((choice.position, head.number))
        {
            self.ids.insert(head.id.to_owned());
        }
    }
}

fn say_the_same(sent: &Choice, received: &Choice, late_ids: &BTreeSet<String>) -> bool {
    // Messages has a refusal as text, in the order in which the two came.
    let text = |choice: &Choice| {
        let mut text = [choice.content.whole(), choice.refusal.whole()].concat().into_bytes();
        if !sent.refusal.is_empty() {
            text.sort_unstable();
        }
        text
    };
    // Blocks are in the order of arrival, which need not be that of chat's indexes.
    let mut unmatched = received.calls.listed();
    let mut calls = sent.calls.listed();
    let may_get_new_id = |call: &Call| call.id.is_empty() || late_ids.contains(&call.id);
    calls.sort_by_key(|call| may_get_new_id(call));
    let has_each_call = calls.into_iter().all(|call| {
        let found = unmatched.iter().position(|it| {
            (may_get_new_id(call) || call.id == it.id) && is_same_call(call, it, sent.is_complete())
        });
        found.map(|position| unmatched.remove(position)).is_some()
    });
    let has_legacy_call = sent.message_extra.iter().any(|(key, _)| key == b"function_call");
    let whole = [received.content.whole(), received.refusal.whole()].concat();
    let is_in_order = |part: &str| {
        let mut rest = whole.chars();
        part.chars().all(|wanted| rest.any(|it| it == wanted))
    };
    text(sent) == text(received)
        && is_in_order(&sent.content.whole())
        && is_in_order(&sent.refusal.whole())
        && sent.reasoning.whole() == received.reasoning.whole()
        && has_each_call
        && unmatched.len() <= usize::from(has_legacy_call)
}

fn is_same_call(sent: &Call, received: &Call, is_complete: bool) -> bool {
    let [given, mut arguments] = [sent, received].map(|call| call.arguments(is_complete));
    if sent.kind == "custom" && received.kind != "custom" {
        // The wrapper of a cut call is unfinished.
        let input = json::check(arguments.as_bytes(), &Limits::NONE)
            .ok()
            .and_then(|_| json::member(arguments.as_bytes(), "input").and_then(json::as_text));
        arguments = match input {
            Some(input) => input.into_owned().into(),
            None if is_complete => return false,
            None => given.clone(),
        };
    }
    let [given, arguments] =
        [&given, &arguments].map(|it| Some(it.trim()).filter(|it| !it.is_empty()).unwrap_or("{}"));
    // Messages cannot show arguments that are no object. It fails unless they are null or were cut.
    let is_left_out =
        arguments == "{}" && (given == "null" || !(is_complete || given.starts_with('{')));
    sent.name == received.name
        && (given == arguments || is_left_out || is_same_json(given, arguments))
}

/// Whether two texts are JSON objects with the same members, in any order and with any white space.
fn is_same_json(one: &str, other: &str) -> bool {
    let members = |text| serde_json::from_str::<serde_json::Map<_, _>>(text).ok();
    // serde_json refuses NaN and half of a surrogate pair, so those must come in the same order.
    let compact = |text: &str| {
        json::check(text.as_bytes(), &Limits::NONE).ok().map(json::write::compact_text)
    };
    match (members(one), members(other)) {
        (None, None) => compact(one).is_some_and(|it| Some(it) == compact(other)),
        (one, other) => one == other,
    }
}
