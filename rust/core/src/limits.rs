//! Bounds on everything that outside input can make grow.
//!
//! Every limit is on by default. An amount equal to a limit is allowed, and a greater one is an
//! [`Error::Limit`].

use crate::Error;

/// Names one of the [`Limits`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limit {
    /// The size of one SSE event.
    EventBytes,
    /// The size of a JSON body, and of all that is retained of one response.
    ResponseBytes,
    /// The number of choices in a response.
    Choices,
    /// The number of tool calls.
    ToolCalls,
    /// How deeply JSON arrays and objects may nest.
    JsonDepth,
    /// The number of stop strings.
    Stops,
    /// The size of all stop strings together.
    StopBytes,
    /// The number of alternatives for one token.
    TopLogprobs,
    /// The number of tools in a request.
    RequestTools,
    /// The number of messages or items in a request.
    RequestMessages,
    /// The number of blocks, parts and calls within a request's messages.
    RequestBlocks,
}

impl Limit {
    /// Every limit, in the order of the variants.
    pub const ALL: [Self; 11] = [
        Self::EventBytes,
        Self::ResponseBytes,
        Self::Choices,
        Self::ToolCalls,
        Self::JsonDepth,
        Self::Stops,
        Self::StopBytes,
        Self::TopLogprobs,
        Self::RequestTools,
        Self::RequestMessages,
        Self::RequestBlocks,
    ];

    /// The keyword by which Python's `Limits` sets this limit.
    pub fn name(self) -> &'static str {
        match self {
            Self::EventBytes => "event_bytes",
            Self::ResponseBytes => "response_bytes",
            Self::Choices => "choices",
            Self::ToolCalls => "tool_calls",
            Self::JsonDepth => "json_depth",
            Self::Stops => "stops",
            Self::StopBytes => "stop_bytes",
            Self::TopLogprobs => "top_logprobs",
            Self::RequestTools => "request_tools",
            Self::RequestMessages => "request_messages",
            Self::RequestBlocks => "request_blocks",
        }
    }

    /// The highest setting that takes effect: JSON is read recursively, and the compact tables
    /// behind stops and logprobs are indexed by `u32`.
    fn ceiling(self) -> usize {
        match self {
            Self::JsonDepth => 512,
            Self::StopBytes => 1 << 30,
            _ => usize::MAX / 2,
        }
    }
}

/// A value for each [`Limit`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits([usize; Limit::ALL.len()]);

impl Limits {
    /// The limits that apply unless the user sets others. They are in the order of [`Limit::ALL`].
    pub const DEFAULT: Self =
        Self([64 << 20, 1 << 30, 4096, 4096, 128, 1024, 64 << 10, 1024, 8192, 100_000, 500_000]);

    /// The highest settings there are, for reading what tokenwire itself has written.
    pub const NONE: Self = {
        let most = usize::MAX / 2;
        Self([most, most, most, most, 512, most, 1 << 30, most, most, most, most])
    };

    /// Returns the value of one limit.
    #[inline]
    pub fn get(&self, limit: Limit) -> usize {
        self.0[limit as usize]
    }

    /// Returns these limits with one changed. A value too high to take effect is lowered.
    #[must_use]
    pub fn with(mut self, limit: Limit, value: usize) -> Self {
        self.0[limit as usize] = value.min(limit.ceiling());
        self
    }

    /// Makes the error for input that has exceeded `limit`.
    pub fn exceeded(&self, limit: Limit) -> Error {
        Error::Limit(limit, self.get(limit))
    }

    /// Fails if `amount` exceeds `limit`.
    #[inline]
    pub fn check(&self, limit: Limit, amount: usize) -> Result<(), Error> {
        if amount > self.get(limit) { Err(self.exceeded(limit)) } else { Ok(()) }
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self::DEFAULT
    }
}
