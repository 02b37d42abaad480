//! Stop reasons, to and from chat's finish reasons.

/// Chat's word for a stop reason. Some gateways leave chat's own word in place.
pub(super) fn to_chat(stop_reason: &str) -> &'static str {
    match stop_reason {
        "tool_use" | "tool_calls" => "tool_calls",
        "max_tokens" | "model_context_window_exceeded" | "pause_turn" | "compaction" | "length" => {
            "length"
        }
        "refusal" | "content_filter" => "content_filter",
        _ => "stop",
    }
}
