//! The table of tool-call formats. The shapes that several rows share come first.

use super::messages::{BEAM, HARMONY, INKLING, MUSE};
use super::{Body, CallKeys, Ids, Pair, Shape, Syntax, Tags, ToolFormat as Row};
use crate::markup::pattern::Patterns;

/// The format without calls, and what a row is unless it says otherwise.
pub(in crate::markup) const NO_CALLS: Row = Row {
    names: &[],
    section: Pair::NONE,
    call: Pair::NONE,
    shapes: &[],
    is_whole_answer: false,
    has_plain_openers: false,
    is_unpadded: false,
    ignored: &[],
    ids: Ids::Random,
    messages: None,
};

/// An element such as `<tool_call>…</tool_call>`.
macro_rules! element {
    ($($name:expr),+) => {
        Pair { open: &[$(concat!("<", $name, ">")),+], close: &[$(concat!("</", $name, ">")),+] }
    };
}

/// Two markers that share no name.
macro_rules! between {
    ($open:expr, $close:expr) => {
        Pair { open: &[$open], close: &[$close] }
    };
}

const fn opener(open: Patterns) -> Pair {
    Pair { open, close: &[] }
}

const fn call_object(keys: &'static CallKeys) -> Shape {
    Shape { head: &["{"], body: Body::CallObject(keys), close: &[] }
}

const fn json_after(head: Patterns, close: Patterns) -> Shape {
    Shape { head, body: Body::Literal(Syntax::Json), close }
}

const fn tags(value: Pair) -> Tags {
    Tags { value, bare_key: &[], trims_newlines: false, is_xml: false }
}

const KEYS: CallKeys =
    CallKeys { name: &["name"], arguments: &["arguments", "parameters"], id: &["id"] };

/// `{"name": NAME, "arguments": {…}}`, alone or in a list.
const CALL_OBJECT: Shape = call_object(&KEYS);
const FENCED_CALL_OBJECT: Shape = Shape { head: &["```json {"], close: &["```"], ..CALL_OBJECT };

/// What an engine writes when it is held to the schema of `tool_choice: "required"`.
pub(in crate::markup) const FORCED_CALLS: Shape = CALL_OBJECT;

/// `<function=NAME><parameter=KEY>VALUE</parameter></function>`.
const FUNCTION_TAGS: Shape = Shape {
    head: &["<function=$name>"],
    body: Body::Tags(&Tags { trims_newlines: true, ..PARAMETER_TAGS }),
    close: &["</function>"],
};
const UNPADDED_FUNCTION_TAGS: Shape = Shape { body: Body::Tags(&PARAMETER_TAGS), ..FUNCTION_TAGS };
const PARAMETER_TAGS: Tags = tags(between!("<parameter=$key>", "</parameter>"));

/// `NAME<arg_key>KEY</arg_key><arg_value>VALUE</arg_value>`, from the names of the three tags.
/// Models leave out any one of the four tags of an argument.
macro_rules! key_value_tags {
    ($call:literal, $key:literal, $value:literal) => {
        Shape {
            head: &[
                concat!("$name ^<", $key, ">"),
                concat!("$name ^</", $call, ">"),
                concat!("$name\n^$key</", $key, ">"),
            ],
            body: Body::Tags(&Tags {
                bare_key: &[concat!("$key</", $key, "> <", $value, ">")],
                ..tags(Pair {
                    open: &[
                        concat!("<", $key, ">$key</", $key, "> <", $value, ">"),
                        concat!("<", $key, ">$key <", $value, ">"),
                        concat!("<", $key, ">$key</", $key, "> "),
                    ],
                    close: &[concat!("</", $value, ">")],
                })
            }),
            close: &[],
        }
    };
}

const HUNYUAN_TAGS: Shape =
    key_value_tags!("tool_call$suffix", "arg_key$suffix", "arg_value$suffix");

/// `<invoke name="NAME"><parameter name="KEY">VALUE</parameter></invoke>`, with a prefix on each tag.
macro_rules! invoke_tags {
    ($prefix:literal) => {
        Shape {
            head: &[concat!("<", $prefix, "invoke name=$name>")],
            body: Body::Tags(&tags(Pair {
                open: &[
                    concat!("<", $prefix, "parameter name=$key>"),
                    concat!("<", $prefix, "parameter name=$key string=$type>"),
                ],
                close: &[concat!("</", $prefix, "parameter>")],
            })),
            close: &[concat!("</", $prefix, "invoke>")],
        }
    };
}

/// `call:NAME{KEY:VALUE}`.
const fn braces(delimiter: &'static str) -> Shape {
    Shape {
        head: &["call:$name ^{", "call:$name ^(", ":$name ^{", "$name ^{"],
        body: Body::Literal(Syntax::Braces(delimiter)),
        close: &[],
    }
}

/// `NAME(KEY=VALUE)`. The first key is awaited, because prose can have a name and a bracket too.
const PYTHON_CALL: Shape =
    Shape { head: &["$name^( )", "$name^( $_ ="], body: Body::Literal(Syntax::Python), close: &[] };

const DEEPSEEK_SECTION: Pair = between!("<｜tool▁calls▁begin｜>", "<｜tool▁calls▁end｜>");
const DEEPSEEK_CALL: Pair = between!("<｜tool▁call▁begin｜>", "<｜tool▁call▁end｜>");

pub(super) const KIMI_K3_ANSWER: Patterns =
    &["<|open|>response<|sep|>", "<|close|>response<|sep|>", "<|close|>message<|sep|>"];
pub(super) const COHERE_ANSWER: Patterns =
    &["<|START_RESPONSE|>", "<|END_RESPONSE|>", "<|START_TEXT|>", "<|END_TEXT|>"];

pub(super) static ROWS: &[Row] = &[
    Row {
        names: &[
            "hermes",
            "qwen3_json",
            "granite4",
            "ripple",
            "ernie45",
            "qwen",
            "qwen25",
            "trinity",
        ],
        call: element!("tool_call"),
        shapes: &[CALL_OBJECT, FENCED_CALL_OBJECT],
        ..NO_CALLS
    },
    Row {
        names: &[
            "qwen3_xml",
            "qwen3_coder",
            "step3p5",
            "step5",
            "granite_toolcall_parser",
            "nanbeige",
            "qwen4",
            "nemotron_nano",
        ],
        call: element!("tool_call"),
        shapes: &[FUNCTION_TAGS],
        ..NO_CALLS
    },
    Row {
        names: &["llama3_json", "llama4_json", "llama3"],
        call: Pair { open: &["<|python_tag|>", "<|python_start|>"], close: &["<|python_end|>"] },
        shapes: &[CALL_OBJECT],
        is_whole_answer: true,
        ..NO_CALLS
    },
    // More formats with calls as JSON objects.
    Row {
        names: &["longcat"],
        call: element!("longcat_tool_call"),
        shapes: &[
            CALL_OBJECT,
            key_value_tags!("longcat_tool_call", "longcat_arg_key", "longcat_arg_value"),
        ],
        ..NO_CALLS
    },
    Row {
        names: &["internlm", "interns1"],
        call: between!("<|action_start|> <|plugin|>", "<|action_end|>"),
        shapes: &[CALL_OBJECT],
        ..NO_CALLS
    },
    Row {
        names: &["granite-20b-fc"],
        call: opener(&["<function_call>"]),
        shapes: &[CALL_OBJECT],
        ..NO_CALLS
    },
    Row {
        names: &["gigachat3"],
        call: opener(&["<|function_call|>", "<|message_sep|> function call<|role_sep|>"]),
        shapes: &[CALL_OBJECT],
        is_unpadded: true,
        ..NO_CALLS
    },
    Row {
        names: &["cohere_command3", "cohere_command4"],
        section: between!("<|START_ACTION|>", "<|END_ACTION|>"),
        shapes: &[call_object(&CallKeys { name: &["tool_name"], id: &["tool_call_id"], ..KEYS })],
        ignored: COHERE_ANSWER,
        ids: Ids::Numbers,
        is_unpadded: true,
        ..NO_CALLS
    },
    Row {
        names: &["granite"],
        section: opener(&["<|tool_call|>", "<tool_call>"]),
        shapes: &[CALL_OBJECT],
        ..NO_CALLS
    },
    Row {
        names: &["apertus", "apertus2509"],
        section: between!("<|tools_prefix|>", "<|tools_suffix|>"),
        shapes: &[call_object(&CallKeys { name: &[], arguments: &[], id: &[] })],
        is_unpadded: true,
        ..NO_CALLS
    },
    Row {
        names: &["hunyuan_a13b", "jamba", "minimax", "minimax_m1", "apriel"],
        section: element!("tool_calls"),
        shapes: &[CALL_OBJECT],
        ..NO_CALLS
    },
    Row {
        names: &["phi4_mini_json", "phi4"],
        section: opener(&["functools"]),
        shapes: &[CALL_OBJECT],
        has_plain_openers: true,
        ..NO_CALLS
    },
    Row {
        names: &["xlam"],
        section: Pair {
            open: &["[TOOL_CALLS]", "<tool_call>", "```json", "```"],
            close: &["</tool_call>", "```"],
        },
        shapes: &[CALL_OBJECT],
        is_whole_answer: true,
        has_plain_openers: true,
        ..NO_CALLS
    },
    Row {
        names: &["nemotron_deci"],
        section: element!("TOOLCALL"),
        shapes: &[CALL_OBJECT],
        ..NO_CALLS
    },
    // A name, and then the arguments as JSON.
    Row {
        names: &["mistral"],
        call: opener(&["[TOOL_CALLS]"]),
        shapes: &[
            CALL_OBJECT,
            json_after(&["$name [ARGS]", "$name [CALL_ID]$id [ARGS]", "$name ^{"], &[]),
        ],
        ids: Ids::NineCharacters,
        is_unpadded: true,
        ..NO_CALLS
    },
    Row {
        names: &["deepseek_v3", "deepseekv3"],
        section: DEEPSEEK_SECTION,
        call: DEEPSEEK_CALL,
        shapes: &[json_after(
            &["function<｜tool▁sep｜>$name ```json", "function<｜tool▁sep｜>$name ^{"],
            &["```"],
        )],
        is_unpadded: true,
        ..NO_CALLS
    },
    Row {
        names: &["deepseek_v31", "deepseekv31", "deepseek_v3_1"],
        section: DEEPSEEK_SECTION,
        call: DEEPSEEK_CALL,
        shapes: &[json_after(&["$name <｜tool▁sep｜>"], &[])],
        is_unpadded: true,
        ..NO_CALLS
    },
    Row {
        names: &["kimi_k2"],
        section: Pair {
            open: &["<|tool_calls_section_begin|>", "<|tool_call_section_begin|>"],
            close: &["<|tool_calls_section_end|>", "<|tool_call_section_end|>"],
        },
        call: between!("<|tool_call_begin|>", "<|tool_call_end|>"),
        shapes: &[json_after(&["$id <|tool_call_argument_begin|>"], &[])],
        ids: Ids::Kimi,
        is_unpadded: true,
        ..NO_CALLS
    },
    Row {
        names: &["plamo3"],
        section: between!(
            "<|plamo:begin_tool_requests:plamo|>",
            "<|plamo:end_tool_requests:plamo|>"
        ),
        call: between!("<|plamo:begin_tool_request:plamo|>", "<|plamo:end_tool_request:plamo|>"),
        shapes: &[json_after(
            &["<|plamo:begin_tool_name:plamo|>$name <|plamo:end_tool_name:plamo|> \
               <|plamo:begin_tool_arguments:plamo|> <|plamo:constrain|>json <|plamo:msg|>"],
            &["<|plamo:end_tool_arguments:plamo|>"],
        )],
        ..NO_CALLS
    },
    // More formats with tags for keys and values.
    Row {
        names: &["mimo"],
        call: element!("tool_call"),
        shapes: &[UNPADDED_FUNCTION_TAGS],
        ..NO_CALLS
    },
    Row {
        names: &["seed_oss"],
        call: element!("seed:tool_call"),
        shapes: &[UNPADDED_FUNCTION_TAGS],
        ..NO_CALLS
    },
    Row {
        names: &["zaya", "zaya_xml", "zyphra_xml"],
        call: element!("zyphra_tool_call"),
        shapes: &[FUNCTION_TAGS],
        ..NO_CALLS
    },
    Row {
        names: &["glm45", "glm47", "ling3", "poolside_v1", "glm", "flint", "spark25"],
        call: element!("tool_call"),
        shapes: &[CALL_OBJECT, key_value_tags!("tool_call", "arg_key", "arg_value")],
        ..NO_CALLS
    },
    Row {
        names: &["hy_v3", "hy_v4", "hunyuan"],
        section: element!("tool_calls$suffix"),
        call: element!("tool_call$suffix"),
        shapes: &[
            CALL_OBJECT,
            Shape { head: &["$name <tool_sep$suffix>"], ..HUNYUAN_TAGS },
            HUNYUAN_TAGS,
        ],
        is_unpadded: true,
        ..NO_CALLS
    },
    Row {
        names: &["k2_horizon"],
        section: element!("ifm|tool_calls"),
        call: element!("ifm|tool_call"),
        shapes: &[
            CALL_OBJECT,
            Shape {
                body: Body::Tags(&tags(Pair {
                    open: &[
                        "<ifm|arg_key>$key</ifm|arg_key> <ifm|arg_value>",
                        "<ifm|arg_key>$key</ifm|arg_key> <ifm|arg_type>$type</ifm|arg_type> <ifm|arg_value>",
                    ],
                    close: &["</ifm|arg_value>"],
                })),
                ..key_value_tags!("ifm|tool_call", "ifm|arg_key", "ifm|arg_value")
            },
        ],
        is_unpadded: true,
        ..NO_CALLS
    },
    Row {
        names: &["iquest_q1"],
        call: element!("iquest_tool_call"),
        shapes: &[CALL_OBJECT, key_value_tags!("iquest_tool_call", "arg_key", "arg_value")],
        ..NO_CALLS
    },
    Row {
        names: &["xing4_0"],
        call: element!("tool_call"),
        shapes: &[CALL_OBJECT, key_value_tags!("tool_call", "param_key", "param_value")],
        ..NO_CALLS
    },
    Row {
        names: &["minimax_m2", "minimax-m2"],
        section: element!("minimax:tool_call"),
        shapes: &[invoke_tags!("")],
        ..NO_CALLS
    },
    // The generations differ only in the section's name, and in a space after the prefix.
    Row {
        names: &[
            "deepseek_v32",
            "deepseek_v4",
            "deepseek_v41",
            "deepseekv32",
            "deepseek_v3_2",
            "deepseekv4",
            "deepseek-v4",
            "deepseekv41",
        ],
        section: element!(
            "｜DSML｜ function_calls",
            "｜DSML｜ tool_calls",
            "｜DSML｜ calls",
            "｜DSML｜ toolcalls",
            "｜DSML｜ tool"
        ),
        shapes: &[invoke_tags!("｜DSML｜ ")],
        ..NO_CALLS
    },
    Row {
        names: &["gigachat35", "gigachat4"],
        section: element!("｜GCML｜tool_calls"),
        shapes: &[invoke_tags!("｜GCML｜")],
        ..NO_CALLS
    },
    Row {
        names: &["kimi_k3", "kimi-k3"],
        section: between!("<|open|>tools<|sep|>", "<|close|>tools<|sep|>"),
        shapes: &[Shape {
            head: &["<|open|>call tool=$name index=$_ <|sep|>", "<|open|>call tool=$name <|sep|>"],
            body: Body::Tags(&tags(Pair {
                open: &[
                    "<|open|>argument key=$key type=$type <|sep|>",
                    "<|open|>argument key=$key <|sep|>",
                ],
                close: &["<|close|>argument<|sep|>"],
            })),
            close: &["<|close|>call<|sep|>"],
        }],
        ignored: KIMI_K3_ANSWER,
        is_unpadded: true,
        ..NO_CALLS
    },
    Row {
        names: &["dots"],
        section: element!("dots_function_call"),
        shapes: &[invoke_tags!(""), CALL_OBJECT],
        ..NO_CALLS
    },
    Row {
        names: &["ernie55"],
        section: element!("ernie:tool_call"),
        shapes: &[invoke_tags!("")],
        ..NO_CALLS
    },
    Row {
        names: &["minicpm5"],
        shapes: &[Shape {
            head: &["<function name=$name>"],
            body: Body::Tags(&Tags {
                is_xml: true,
                ..tags(between!("<param name=$key>", "</param>"))
            }),
            close: &["</function>"],
        }],
        ..NO_CALLS
    },
    Row {
        names: &["step3"],
        section: between!("<｜tool_calls_begin｜>", "<｜tool_calls_end｜>"),
        call: between!("<｜tool_call_begin｜> function<｜tool_sep｜>", "<｜tool_call_end｜>"),
        shapes: &[invoke_tags!("steptml:")],
        ..NO_CALLS
    },
    // Nested tags.
    Row {
        names: &["minimax_m3", "minimax-m3", "minimax_m3_nom", "minimax-m3-nom"],
        section: between!("]<]minimax[>[<tool_call>", "]<]minimax[>[</tool_call>"),
        shapes: &[Shape {
            head: &["]<]minimax[>[<invoke name=$name>"],
            body: Body::Nested(&between!("]<]minimax[>[<$key>", "]<]minimax[>[</$key>")),
            close: &["]<]minimax[>[</invoke>"],
        }],
        is_unpadded: true,
        ..NO_CALLS
    },
    // Gemma's braces.
    Row {
        names: &["gemma4", "gemma-4"],
        call: between!("<|tool_call>", "<tool_call|>"),
        shapes: &[braces("<|\"|>")],
        is_unpadded: true,
        ..NO_CALLS
    },
    Row {
        names: &["functiongemma"],
        call: between!("<start_function_call>", "<end_function_call>"),
        shapes: &[braces("<escape>")],
        ..NO_CALLS
    },
    // Python's calls.
    Row {
        names: &["pythonic", "llama4_pythonic"],
        section: between!("<|python_start|>", "<|python_end|>"),
        shapes: &[PYTHON_CALL],
        is_whole_answer: true,
        ..NO_CALLS
    },
    Row {
        names: &["lfm2"],
        section: between!("<|tool_call_start|>", "<|tool_call_end|>"),
        shapes: &[PYTHON_CALL],
        is_unpadded: true,
        ..NO_CALLS
    },
    Row {
        names: &["olmo3"],
        section: element!("function_calls"),
        shapes: &[PYTHON_CALL],
        is_unpadded: true,
        ..NO_CALLS
    },
    // Calls in messages with headers.
    Row {
        names: &["openai", "gpt-oss", "harmony", "harmony_text", "gpt_oss"],
        shapes: &[json_after(&[], &[])],
        messages: Some(&HARMONY),
        ..NO_CALLS
    },
    Row {
        names: &["muse", "musespark", "muse_glimmer", "muse_spark", "muse_spark_open"],
        section: element!("atem:function_calls"),
        shapes: &[invoke_tags!("atem:")],
        messages: Some(&MUSE),
        ..NO_CALLS
    },
    Row {
        names: &["inkling", "inkling2"],
        shapes: &[call_object(&CallKeys { arguments: &["args", "arguments"], ..KEYS })],
        messages: Some(&INKLING),
        ..NO_CALLS
    },
    Row {
        names: &["beam"],
        shapes: &[Shape {
            head: &[],
            body: Body::Tags(&Tags {
                trims_newlines: true,
                ..tags(between!("<rfl:parameter name=$key>", "</rfl:parameter>"))
            }),
            close: &[],
        }],
        messages: Some(&BEAM),
        ..NO_CALLS
    },
];
