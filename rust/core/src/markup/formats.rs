//! The markup that models write. A further tag-based format is an entry here.

use std::sync::OnceLock;

use crate::tokens::stop::StopSet;
use crate::{Error, Limits};

/// Reasoning between two markers, at the start of the answer.
#[derive(Debug)]
pub(super) struct ReasoningFormat {
    name: &'static str,
    pub open: &'static str,
    pub close: Marker,
    /// The prompt has already written `open`.
    pub starts_open: bool,
}

#[derive(Debug)]
pub(super) struct ToolFormat {
    name: &'static str,
    pub open: Marker,
    /// Empty if there is none.
    pub close: &'static str,
    pub body: Body,
    /// Calls are the whole answer: `open` is optional, and they may be separated by `;` or `,`.
    pub whole_answer: bool,
}

#[derive(Debug)]
pub(super) enum Body {
    /// An object with `name`, and `arguments` or `parameters`.
    Json,
    Tags(Tags),
}

/// `function` NAME `>`, then any number of `parameter` KEY `>` VALUE `parameter_end`.
#[derive(Debug)]
pub(super) struct Tags {
    pub function: &'static str,
    pub function_end: &'static str,
    pub parameter: &'static str,
    pub parameter_end: Marker,
}

static REASONING_FORMATS: [ReasoningFormat; 2] = [
    ReasoningFormat {
        name: "think",
        open: "<think>",
        close: Marker::new(&["</think>"]),
        starts_open: false,
    },
    ReasoningFormat {
        name: "think_open",
        open: "<think>",
        close: Marker::new(&["</think>"]),
        starts_open: true,
    },
];

static TOOL_FORMATS: [ToolFormat; 3] = [
    ToolFormat {
        name: "hermes",
        open: Marker::new(&["<tool_call>"]),
        close: "</tool_call>",
        body: Body::Json,
        whole_answer: false,
    },
    ToolFormat {
        name: "qwen3_xml",
        open: Marker::new(&["<tool_call>"]),
        close: "</tool_call>",
        body: Body::Tags(Tags {
            function: "<function=",
            function_end: "</function>",
            parameter: "<parameter=",
            parameter_end: Marker::new(&["</parameter>", "\n</parameter>"]),
        }),
        whole_answer: false,
    },
    ToolFormat {
        name: "llama3_json",
        open: Marker::new(&["<|python_tag|>"]),
        close: "",
        body: Body::Json,
        whole_answer: true,
    },
];

/// A marker that is searched for in running text. The first spelling is the plain one.
#[derive(Debug)]
pub(super) struct Marker {
    spellings: &'static [&'static str],
    compiled: OnceLock<StopSet>,
}

impl Marker {
    const fn new(spellings: &'static [&'static str]) -> Self {
        Self { spellings, compiled: OnceLock::new() }
    }

    pub fn text(&self) -> &'static str {
        self.spellings[0]
    }

    pub fn searcher(&self) -> &StopSet {
        self.compiled
            .get_or_init(|| StopSet::new(self.spellings, &Limits::DEFAULT).unwrap_or_default())
    }
}

impl ReasoningFormat {
    pub fn named(name: &str) -> Result<&'static Self, Error> {
        find(&REASONING_FORMATS, |format| format.name, "reasoning_parser", name)
    }

    pub fn markers(&self) -> [&'static str; 2] {
        [self.open, self.close.text()]
    }
}

impl ToolFormat {
    pub fn named(name: &str) -> Result<&'static Self, Error> {
        find(&TOOL_FORMATS, |format| format.name, "tool_call_parser", name)
    }

    pub fn markers(&self) -> impl Iterator<Item = &'static str> {
        let tags = match &self.body {
            Body::Json => None,
            Body::Tags(tags) => {
                Some([tags.function, tags.function_end, tags.parameter, tags.parameter_end.text()])
            }
        };
        [self.open.text(), self.close].into_iter().chain(tags.into_iter().flatten())
    }
}

fn find<T>(
    formats: &'static [T],
    name_of: fn(&T) -> &str,
    option: &str,
    name: &str,
) -> Result<&'static T, Error> {
    formats.iter().find(|format| name_of(format) == name).ok_or_else(|| {
        let known: Vec<_> = formats.iter().map(name_of).collect();
        Error::Argument(format!("{option} must be one of {}, not {name:?}", known.join(", ")))
    })
}
