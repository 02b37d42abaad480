//! Stop reasons, to and from chat's finish reasons.

use crate::api::edit;
use crate::api::turns::Ending;
use crate::model::event::Outcome;
use crate::syntax::json;

/// The stop reason of an answer that was cut short, as JSON.
pub(super) const CUT: &[u8] = b"\"max_tokens\"";

/// The stop reasons that Anthropic's SDK knows.
const KNOWN: [&str; 8] = [
    "end_turn",
    "stop_sequence",
    "tool_use",
    "max_tokens",
    "model_context_window_exceeded",
    "pause_turn",
    "refusal",
    "schema_enforcement_failed",
];

/// The stop reason for an ending. A source of this same API keeps its word, or its lack of one,
/// unless a stop string or a parser has changed how the answer ends.
pub(super) fn from_chat(ending: &Ending, is_native: bool) -> Option<&str> {
    let (reason, native) = (&*ending.reason, &*ending.native_reason);
    // Some gateways put Anthropic's word in the member where vLLM puts the stop string.
    let has_stop_string = ending.stop_sequence.as_deref().is_some_and(|it| !KNOWN.contains(&it));
    let outcome = ending.outcome();
    let fits = |word: &&str| KNOWN.contains(word) && Outcome::of_word(word) == Some(outcome);
    let known = [native, reason].into_iter().find(fits);
    Some(match outcome {
        _ if is_native && reason.is_empty() => return None,
        _ if is_native && !native.is_empty() && to_chat(native) == reason => native,
        Outcome::Filtered => known.unwrap_or("refusal"),
        Outcome::Cut | Outcome::Failed => known.unwrap_or("max_tokens"),
        // Only Anthropic's own stream can take a block back.
        Outcome::Finished if ending.has_withdrawn_call && !is_native => "max_tokens",
        Outcome::Finished if ending.has_calls => "tool_use",
        Outcome::Finished if ending.has_refusal => "refusal",
        Outcome::Finished if has_stop_string || native == "stop_sequence" => "stop_sequence",
        Outcome::Finished => "end_turn",
    })
}

/// Chat's word for a stop reason. Some gateways leave chat's own word in place.
pub(super) fn to_chat(stop_reason: &str) -> &str {
    Outcome::chat_word(stop_reason, matches!(stop_reason, "tool_use" | "tool_calls"))
}

/// A forwarded event or body with [`CUT`] as its stop reason, if it calls the answer finished.
pub(super) fn as_cut(payload: &[u8]) -> Option<Vec<u8>> {
    let change = |object: &[u8]| {
        Outcome::is_finished(&json::text(json::member(object, "stop_reason")?))
            .then(|| edit::with(object, &[("stop_reason", CUT)]))
    };
    change(payload)
        .or_else(|| edit::in_member(payload, "delta", change))
        .or_else(|| edit::in_member(payload, "message", change))
}
