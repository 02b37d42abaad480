//! What the fuzz targets share.

use tokenwire_core::{Limit, Limits};

/// An input is a body, and then three bytes that choose how it is read. They come last so that
/// any recording is a useful seed.
pub struct Case<'a> {
    pub body: &'a [u8],
    pub flag: bool,
    pub limits: Limits,
    read_size: usize,
}

impl<'a> Case<'a> {
    pub fn new(input: &'a [u8]) -> Option<Self> {
        let (body, &[size, choice, amount]) = input.split_last_chunk()?;
        let amount = usize::from(amount);
        let (limit, value) = match choice >> 4 {
            1 => (Limit::EventBytes, 1 + amount),
            2 => (Limit::ResponseBytes, 1 + amount * 16),
            3 => (Limit::JsonDepth, 1 + amount % 12),
            4 => (Limit::Choices, 1 + amount % 3),
            5 => (Limit::ToolCalls, 1 + amount % 3),
            6 => (Limit::TopLogprobs, 1 + amount % 3),
            _ => (Limit::Stops, 1),
        };
        let limits = Limits::DEFAULT.with(limit, value);
        Some(Self { body, flag: choice & 1 == 1, limits, read_size: 1 + usize::from(size) })
    }

    pub fn whole(&self) -> Vec<&'a [u8]> {
        vec![self.body]
    }

    pub fn cut(&self) -> Vec<&'a [u8]> {
        self.body.chunks(self.read_size).collect()
    }
}
