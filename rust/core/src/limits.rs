//! Bounds on everything that outside input can make grow.

use crate::Error;

/// Names one field of [`Limits`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limit {
    EventBytes,
    ResponseBytes,
    Choices,
    ToolCalls,
    JsonDepth,
    Stops,
    StopBytes,
    TopLogprobs,
}

impl Limit {
    pub const ALL: [Self; 8] = [
        Self::EventBytes,
        Self::ResponseBytes,
        Self::Choices,
        Self::ToolCalls,
        Self::JsonDepth,
        Self::Stops,
        Self::StopBytes,
        Self::TopLogprobs,
    ];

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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits([usize; Limit::ALL.len()]);

impl Limits {
    pub const DEFAULT: Self = Self([64 << 20, 1 << 30, 4096, 4096, 128, 1024, 64 << 10, 1024]);

    #[inline]
    pub fn get(&self, limit: Limit) -> usize {
        self.0[limit as usize]
    }

    #[must_use]
    pub fn with(mut self, limit: Limit, value: usize) -> Self {
        self.0[limit as usize] = value.min(limit.ceiling());
        self
    }

    pub fn exceeded(&self, limit: Limit) -> Error {
        Error::Limit(limit, self.get(limit))
    }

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
