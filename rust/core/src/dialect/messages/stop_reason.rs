//! Stop reasons, to and from chat's finish reasons.

use crate::dialect::turns::Ending;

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
    let fits = !native.is_empty() && to_chat(native) == reason;
    // Some gateways put Anthropic's word in the member where vLLM puts the stop string.
    let has_stop_string = ending.stop_sequence.as_deref().is_some_and(|it| !KNOWN.contains(&it));
    Some(match reason {
        "" if is_native => return None,
        _ if fits && is_native => native,
        "length" | "content_filter" if fits && KNOWN.contains(&native) => native,
        _ if ending.is_unfinished() => "max_tokens",
        "content_filter" => "refusal",
        _ if ending.has_calls => "tool_use",
        _ if ending.has_refusal => "refusal",
        _ if has_stop_string || native == "stop_sequence" => "stop_sequence",
        _ => "end_turn",
    })
}

/// Chat's word for a stop reason. Some gateways leave chat's own word in place.
pub(super) fn to_chat(stop_reason: &str) -> &'static str {
    match stop_reason {
        "tool_use" | "tool_calls" => "tool_calls",
        "max_tokens" | "model_context_window_exceeded" | "pause_turn" | "compaction" | "length" => {
            "length"
        }
        "server_timeout" => "length",
        // The calls of an answer that failed its schema must not run either.
        "refusal" | "schema_enforcement_failed" | "content_filter" => "content_filter",
        _ => "stop",
    }
}
