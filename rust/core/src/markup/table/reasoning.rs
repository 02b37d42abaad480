//! The table of reasoning formats.

use super::messages::{BEAM, HARMONY, INKLING, MUSE};
use super::tools::{COHERE_ANSWER, KIMI_K3_ANSWER};
use super::{Padding, Pair, ReasoningFormat as Row, Start};

const THINK_TAGS: Pair = Pair { open: &["<think>"], close: &["</think>"] };

// A request's `reasoning_effort` stands in for a switch that it leaves out, as it does in vLLM.
const ENABLE_THINKING: &[&str] = &["enable_thinking", "reasoning_effort"];
const EITHER_SWITCH: &[&str] = &["thinking", "enable_thinking", "reasoning_effort"];

/// What a row is unless it says otherwise.
const THINK: Row = Row {
    names: &[],
    markers: &[THINK_TAGS],
    start: Start::Model,
    padding: Padding { after_opener: "\n", is_before_closer: true, after_closer: "\n\n" },
    can_resume: false,
    switches: &[],
    answer: Pair::NONE,
    ignored: &[],
    messages: None,
};

const UNPADDED: Padding = Padding { after_opener: "", is_before_closer: false, after_closer: "" };

pub(in crate::markup) const NO_REASONING: Row = Row { markers: &[], ..THINK };

/// The answer's markers, each with the line feed that may follow it.
const RESPONSE_TAGS: Pair =
    Pair { open: &["<response>\n", "<response>"], close: &["</response>\n", "</response>"] };
const HUNYUAN_TAGS: &[Pair] = &[Pair { open: &["<think$suffix>"], close: &["</think$suffix>"] }];
const COHERE_TAGS: &[Pair] =
    &[Pair { open: &["<|START_THINKING|>"], close: &["<|END_THINKING|>"] }];

pub(super) static ROWS: &[Row] = &[
    Row { names: &["think", "ripple", "minimax_m1", "basic"], ..THINK },
    Row {
        names: &["think_open"],
        start: Start::Always,
        switches: &["enable_thinking", "thinking"],
        ..THINK
    },
    Row {
        names: &[
            "qwen3",
            "nemotron_v3",
            "granite_thinking_parser",
            "mimo",
            "zaya",
            "qwen4",
            "dots",
            "interns1",
            "nanbeige",
            "nemotron_3",
            "nemotron3",
        ],
        start: Start::Prompt,
        switches: ENABLE_THINKING,
        ..THINK
    },
    Row {
        names: &[
            "deepseek_r1",
            "minimax_m2",
            "step3",
            "step3p5",
            "step5",
            "deepseek-r1",
            "qwen3-thinking",
            "minimax",
            "gigachat35",
            "nemotron_nano",
        ],
        start: Start::Always,
        ..THINK
    },
    Row {
        names: &["deepseek_v3", "deepseek-v3", "deepseek_v3_1", "deepseek_v3_2"],
        switches: EITHER_SWITCH,
        padding: UNPADDED,
        ..THINK
    },
    Row { names: &["poolside_v1"], switches: EITHER_SWITCH, ..THINK },
    Row {
        names: &[
            "deepseek_v4",
            "deepseek_v41",
            "kimi_k2",
            "deepseek-v4",
            "deepseek-v41",
            "deepseekv4",
            "kimi_k25",
        ],
        start: Start::Prompt,
        switches: EITHER_SWITCH,
        padding: UNPADDED,
        ..THINK
    },
    Row {
        names: &[
            "glm45",
            "glm47",
            "ling3",
            "holo2",
            "nemotron_deci",
            "flint",
            "gigachat4",
            "iquest_q1",
            "xing4_0",
        ],
        start: Start::Prompt,
        switches: EITHER_SWITCH,
        ..THINK
    },
    Row {
        names: &["kimi_k3", "kimi-k3"],
        markers: &[Pair {
            open: &["<|open|>think<|sep|>"],
            close: &["<|close|>think<|sep|>", "<|open|>response<|sep|>"],
        }],
        start: Start::Prompt,
        switches: EITHER_SWITCH,
        ignored: KIMI_K3_ANSWER,
        padding: UNPADDED,
        ..THINK
    },
    Row {
        names: &["minimax_m3", "minimax-m3"],
        markers: &[Pair { open: &["<mm:think>"], close: &["</mm:think>"] }],
        switches: &["thinking_mode"],
        padding: UNPADDED,
        ..THINK
    },
    Row {
        names: &["mistral"],
        markers: &[Pair { open: &["[THINK]"], close: &["[/THINK]"] }, THINK_TAGS],
        padding: UNPADDED,
        ..THINK
    },
    Row {
        names: &["gemma4", "gemma-4"],
        markers: &[Pair {
            open: &["<|channel>thought\n", "<|channel>thought^<channel|>", "<|channel>"],
            close: &["<channel|>"],
        }],
        padding: Padding { is_before_closer: true, ..UNPADDED },
        can_resume: true,
        ignored: &["<channel|>"],
        ..THINK
    },
    Row {
        names: &["seed_oss"],
        markers: &[Pair { open: &["<seed:think>"], close: &["</seed:think>"] }],
        padding: Padding { after_closer: "\n", ..UNPADDED },
        ..THINK
    },
    Row {
        names: &["hy_v3", "hunyuan"],
        markers: HUNYUAN_TAGS,
        switches: &["reasoning_effort"],
        padding: UNPADDED,
        ..THINK
    },
    Row {
        names: &["hy_v4"],
        markers: HUNYUAN_TAGS,
        start: Start::Prompt,
        switches: &["reasoning_effort"],
        padding: UNPADDED,
        ..THINK
    },
    Row {
        names: &["k2_horizon"],
        markers: &[Pair {
            open: &["<ifm|think>", "<ifm|think_fast>", "<ifm|think_faster>"],
            close: &["</ifm|think>", "</ifm|think_fast>", "</ifm|think_faster>"],
        }],
        start: Start::Always,
        ..THINK
    },
    Row { names: &["olmo3"], start: Start::Prompt, ..THINK },
    Row { names: &["ernie45"], start: Start::Always, answer: RESPONSE_TAGS, ..THINK },
    Row {
        names: &["plamo3"],
        markers: &[Pair {
            open: &["<|plamo:begin_think:plamo|>"],
            close: &["<|plamo:end_think:plamo|>"],
        }],
        start: Start::Prompt,
        switches: ENABLE_THINKING,
        ..THINK
    },
    Row {
        names: &["cohere_command3"],
        markers: COHERE_TAGS,
        ignored: COHERE_ANSWER,
        padding: UNPADDED,
        ..THINK
    },
    Row {
        names: &["cohere_command4"],
        markers: COHERE_TAGS,
        start: Start::Prompt,
        ignored: COHERE_ANSWER,
        padding: UNPADDED,
        ..THINK
    },
    Row {
        names: &["hunyuan_a13b"],
        answer: Pair { open: &["<answer>\n", "<answer>"], close: &["</answer>"] },
        ..THINK
    },
    Row {
        names: &["granite"],
        markers: &[
            Pair {
                open: &["Here is my thought process:", "Here's my thought process:"],
                close: &["Here is my response:", "Here's my response:"],
            },
            THINK_TAGS,
        ],
        answer: RESPONSE_TAGS,
        ..THINK
    },
    Row {
        names: &["apriel"],
        markers: &[Pair {
            open: &["Here are my reasoning steps:"],
            close: &["[BEGIN FINAL RESPONSE]"],
        }],
        start: Start::Prompt,
        answer: Pair { open: &[], close: &["[END FINAL RESPONSE]\n", "[END FINAL RESPONSE]"] },
        ignored: &["<|end|>"],
        ..THINK
    },
    Row {
        names: &["kimi"],
        markers: &[Pair { open: &["◁think▷"], close: &["◁/think▷"] }],
        ..THINK
    },
    Row {
        names: &["apertus2509"],
        markers: &[Pair { open: &["<|inner_prefix|>"], close: &["<|inner_suffix|>"] }],
        padding: UNPADDED,
        ..THINK
    },
    Row {
        names: &["ernie55"],
        markers: &[Pair { open: &["<ernie:think>"], close: &["</ernie:think>"] }],
        ..THINK
    },
    Row {
        names: &["openai_gptoss", "gpt-oss", "gpt_oss"],
        markers: &[],
        messages: Some(&HARMONY),
        ..THINK
    },
    Row {
        names: &["muse", "musespark", "muse_glimmer", "muse_spark", "muse_spark_open"],
        markers: &[],
        messages: Some(&MUSE),
        ..THINK
    },
    Row { names: &["inkling", "inkling2"], markers: &[], messages: Some(&INKLING), ..THINK },
    Row { names: &["beam"], markers: &[], messages: Some(&BEAM), ..THINK },
];
