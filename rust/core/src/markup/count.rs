//! Counts the tokens of a choice that were reasoning, with or without its markers.
//!
//! Most tokens never reach the parser. So it notes only where reasoning starts and stops.

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct ReasoningCount {
    /// The choice's tokens up to and including the text that is being parsed.
    pub now: u64,
    /// The tokens before the present block, be it reasoning or not.
    before_block: u64,
    /// The tokens of the reasoning that is over.
    earlier: u64,
    is_going: bool,
    /// The opener and the closer that have been read, each of which is taken for one token.
    markers: u64,
    skips_markers: bool,
}

impl ReasoningCount {
    pub fn new(skips_markers: bool) -> Self {
        Self { skips_markers, ..Self::default() }
    }

    /// Says that a marker of the reasoning has been read.
    pub fn note_marker(&mut self) {
        self.markers += 1;
    }

    /// Says that the present block is reasoning.
    pub fn start(&mut self) {
        self.is_going = true;
    }

    /// Says that the present block has ended with token number `last`.
    pub fn stop(&mut self, last: u64) {
        (self.earlier, self.before_block) = (self.with_markers(last), last);
        self.is_going = false;
    }

    pub fn is_going(&self) -> bool {
        self.is_going
    }

    /// How many of the choice's first `tokens` were reasoning.
    pub fn of(&self, tokens: u64) -> u64 {
        self.with_markers(tokens).saturating_sub(if self.skips_markers { self.markers } else { 0 })
    }

    fn with_markers(&self, tokens: u64) -> u64 {
        let going = if self.is_going { tokens.saturating_sub(self.before_block) } else { 0 };
        self.earlier.saturating_add(going).min(tokens)
    }
}
