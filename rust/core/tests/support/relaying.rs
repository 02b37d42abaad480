//! What holds for a relay of any bytes. The property test and the fuzz target both check it.

use tokenwire_core::Limits;
use tokenwire_core::decode::StopConditions;
use tokenwire_core::model::event::Api;
use tokenwire_core::model::response::{Choice, Field, Fields, Response};
use tokenwire_core::pipeline::aggregate::{Aggregator, OnError};
use tokenwire_core::pipeline::relay::{Options, Relay};
use tokenwire_core::syntax::json::write::compact_text;

const LABEL: &str = "our \"own\"\n";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Way {
    Plain,
    Renaming,
    /// With a stop string that holds text back and never matches.
    Stopping,
}

/// Checks that relaying `body` and then aggregating equals aggregating it, that a failure stays a
/// failure, and that `reads`, a cut of `body`, give the same bytes.
pub fn check(body: &[u8], reads: &[&[u8]], limits: Limits) {
    let direct = aggregated(body, limits);
    for way in [Way::Plain, Way::Renaming, Way::Stopping] {
        let (output, relay) = relayed(&[body], way, limits);
        let context = || format!("{way:?}\n{}\n{}", body.escape_ascii(), output.escape_ascii());
        let cut = relayed(reads, way, limits).0;
        let is_same = cut == output || without_chance(&cut, body) == without_chance(&output, body);
        assert!(is_same, "the cut matters: {}", context());

        let client = aggregated(&output, Limits::DEFAULT);
        let failed = direct.error().is_some();
        assert_eq!(relay.upstream().error().is_some(), failed, "{}", context());
        assert_eq!(client.error().is_some(), failed, "{}", context());
        if failed {
            continue;
        }
        let mut expected = direct.response().clone();
        if way == Way::Renaming && !expected.listed_choices().is_empty() {
            (expected.id, expected.model) = (LABEL.into(), LABEL.into());
        }
        for mut told in [facts(client.response(), false), facts(&relay.response(), false)] {
            let expected = facts(&expected, true);
            // A vendor's field or the usage may have named the upstream's model.
            let is_renamed = |fact: &str| fact.contains(r#"our \"own\""#);
            for (told, expected) in told.iter_mut().zip(&expected).filter(|it| is_renamed(it.0)) {
                told.clone_from(expected);
            }
            assert_eq!(told, expected, "{}", context());
        }
    }
}

fn aggregated(body: &[u8], limits: Limits) -> Aggregator {
    let mut aggregator = Aggregator::new(limits, OnError::Raise);
    aggregator.feed(body);
    let _ = aggregator.finish();
    aggregator
}

fn relayed(reads: &[&[u8]], way: Way, limits: Limits) -> (Vec<u8>, Relay) {
    let label = (way == Way::Renaming).then(|| LABEL.to_owned());
    let options = Options { model: label.clone(), id: label, limits, ..Options::default() };
    // No input is as long as this stop.
    let stop = (way == Way::Stopping).then(|| format!("a the{}", "a".repeat(1 << 13)));
    let stop = StopConditions { strings: stop.into_iter().collect(), ..StopConditions::default() };
    let (mut relay, mut output) = (Relay::new(options, stop, None).unwrap(), Vec::new());
    reads.iter().for_each(|read| relay.feed(read, &mut output));
    relay.close(&mut output);
    (output, relay)
}

/// Blanks the ids and times that a relay makes up where the upstream's `body` gave none.
fn without_chance(output: &[u8], body: &[u8]) -> Vec<u8> {
    let mut output = output.to_vec();
    for start in 0..output.len() {
        let (before, rest) = output.split_at_mut(start);
        if before.ends_with(b"_") || before.ends_with(b"_at\":") {
            let length = rest.iter().take_while(|it| it.is_ascii_hexdigit()).count();
            let digits = &mut rest[..length];
            if length >= 10 && !body.windows(length).any(|it| it == digits) {
                digits.fill(b'0');
            }
        }
    }
    output
}

/// All that a user can see of a response. That leaves out how it was put together, the order of
/// its members and the white space in its JSON. Without a choice, it may have had no chunk at all,
/// and so has no place for a header.
fn facts(response: &Response, is_upstream: bool) -> Vec<String> {
    let mut facts = vec![compact_text(&response.usage).to_string(), members(&response.extra)];
    if !response.listed_choices().is_empty() {
        let Response { id, model, created, .. } = response;
        facts.push(format!("{:?}", (response.api(), id, model, created)));
    }
    facts.extend(
        response
            .listed_choices()
            .into_iter()
            .flat_map(|it| choice_facts(it, response.api(), is_upstream)),
    );
    facts
}

/// Two things are left out. A role that comes after the first chunk is too late, because a writer
/// must give one in that chunk. And whether `text_offset` restarts is judged by the text so far.
fn choice_facts(choice: &Choice, api: Api, is_upstream: bool) -> Vec<String> {
    let legacy = match choice.message_extra.get(b"function_call") {
        Some(Field::Object(function)) => function.get(b"arguments"),
        _ => None,
    };
    let has_cut_call = choice.calls.has_cut_call()
        || matches!(legacy, Some(Field::Arguments(it)) if it.is_unclosed());
    // In chat, `[DONE]` alone ends an answer too.
    let seems_whole = choice.is_complete() || (api == Api::Chat && choice.finish_reason.is_empty());
    let is_cut = is_upstream && seems_whole && has_cut_call;
    let reason = if is_cut { "length" } else { &choice.finish_reason };
    let texts = [&choice.content, &choice.reasoning, &choice.refusal].map(|text| text.whole());
    let mut logprobs = Vec::new();
    choice.logprobs.iter().for_each(|rows| rows.joined().write_chat(&mut logprobs));
    let reasoning_key = (!choice.reasoning.is_empty()).then_some(choice.reasoning_key);
    let mut facts = vec![
        format!("{:?}", (choice.index, texts, reasoning_key, reason)),
        format!("{:?}", choice.delta_token_ids),
        logprobs.escape_ascii().to_string(),
        members(&choice.extra),
        members(&choice.message_extra),
    ];
    // Calls that share an index get indexes of their own, which can move them past later ones.
    let calls = choice.calls.listed().into_iter().map(|call| {
        let (head, arguments) = (
            (&call.id, call.kind_or_default(), &call.name),
            call.arguments(choice.is_complete() && !is_cut),
        );
        format!("{:?}", (head, arguments, members(&call.extra), members(&call.function_extra)))
    });
    let mut calls: Vec<_> = calls.collect();
    calls.sort();
    facts.append(&mut calls);
    facts
}

fn members(fields: &Fields) -> String {
    let spelled = fields.iter().map(|(key, field)| {
        let mut value = Vec::new();
        field.write(&mut value);
        format!("{}: {}", key.escape_ascii(), compact_text(&value))
    });
    let mut spelled: Vec<_> = spelled.collect();
    spelled.sort();
    spelled.join(", ")
}
