//! The table of formats in which a turn is a run of messages with headers.

use super::Channel::{Calls, Content, Reasoning};
use super::MessageFormat;

/// OpenAI's harmony, as in `<|channel|>commentary to=functions.NAME <|constrain|>json<|message|>`.
pub(super) static HARMONY: MessageFormat = MessageFormat {
    start: &["<|start|>", "<|channel|>"],
    header: &[
        ("<|start|> assistant", None),
        ("<|channel|> analysis", Some(Reasoning)),
        ("<|channel|> $_", None),
        ("<|constrain|> $_", None),
        ("to=$name", None),
        // The type of the body, such as `json`, does not always have its marker.
        ("$_ ^<|message|>", None),
        ("json ^<|", None),
    ],
    body: &[("<|message|>", None)],
    end: &["<|end|>", "<|call|>", "<|return|>"],
    recipients: &[("user", None), ("assistant", None), ("all", None)],
    function_prefix: "functions.",
};

pub(super) static BEAM: MessageFormat = MessageFormat { function_prefix: "", ..HARMONY };

pub(super) static MUSE: MessageFormat = MessageFormat {
    start: &["<|start|>"],
    header: &[("<|start|> assistant", None), ("to=$name", None)],
    body: &[("<|message|>", None)],
    end: &["<|eom|>", "<|eot|>"],
    recipients: &[
        ("self", Some(Reasoning)),
        // This is not meant for the user, but only markup is ever dropped.
        ("developer", Some(Reasoning)),
        ("user", Some(Content)),
        ("commentary", Some(Content)),
    ],
    function_prefix: "",
};

pub(super) static INKLING: MessageFormat = MessageFormat {
    start: &["<|message_model|>"],
    // The body of a call repeats the name that stands before its marker.
    header: &[("$id ^<|content_invoke_tool_json|>", None)],
    body: &[
        ("<|content_thinking|>", Some(Reasoning)),
        ("<|content_text|>", Some(Content)),
        ("<|content_invoke_tool_json|>", Some(Calls)),
    ],
    end: &["<|end_message|>", "<|content_model_end_sampling|>"],
    recipients: &[],
    function_prefix: "",
};
