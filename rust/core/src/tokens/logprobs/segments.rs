//! Logprobs that go on growing while snapshots of them are held.
//!
//! Taking a snapshot copies no rows, and a snapshot never changes.

use std::sync::Arc;

use super::{Budget, Checkpoint, Logprobs};

/// A clone shares its rows with the original. Shared rows are never written to: later ones go into
/// a new segment. Without clones there is only ever one segment.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Segments {
    /// Each is more than twice the size of the next, so there are few and a clone is cheap.
    closed: Vec<Arc<Logprobs>>,
    closed_rows: usize,
    closed_size: usize,
    open: Arc<Logprobs>,
}

impl From<Logprobs> for Segments {
    fn from(logprobs: Logprobs) -> Self {
        Self { open: Arc::new(logprobs), closed: Vec::new(), closed_rows: 0, closed_size: 0 }
    }
}

impl Segments {
    /// The number of rows in all segments.
    pub fn row_count(&self) -> usize {
        self.closed_rows + self.open.len()
    }

    /// The number of bytes that all segments take in memory.
    #[inline]
    pub fn size(&self) -> usize {
        self.closed_size + self.open.size()
    }

    /// The segment that takes new rows.
    #[inline]
    pub fn open_mut(&mut self) -> &mut Logprobs {
        if Arc::strong_count(&self.open) > 1 {
            self.close();
        }
        Arc::make_mut(&mut self.open)
    }

    /// What is left of `budget` for the open segment.
    #[inline]
    pub fn open_budget(&self, mut budget: Budget) -> Budget {
        budget.size = budget.size.saturating_sub(self.closed_size);
        budget
    }

    /// Notes that the rows since `checkpoint` follow text, so that an offset of 0 is a restart.
    #[inline]
    pub fn note_earlier_text(&mut self, checkpoint: Checkpoint) {
        if self.closed_rows + checkpoint.rows > 0
            && self.open.offsets.get(checkpoint.offsets) == Some(&0)
        {
            self.open_mut().offsets_restart = true;
        }
    }

    #[cold]
    fn close(&mut self) {
        let mut last = std::mem::take(&mut self.open);
        self.closed_rows += last.len();
        self.closed_size += last.size();
        while let Some(mut earlier) = self.closed.pop_if(|other| other.size() <= 2 * last.size()) {
            Arc::make_mut(&mut earlier).append(&last);
            last = earlier;
        }
        self.closed.push(last);
    }

    /// Returns all the rows in one piece. They are copied only if there are several segments.
    pub fn joined(&self) -> Arc<Logprobs> {
        if self.closed.is_empty() {
            return Arc::clone(&self.open);
        }
        let mut joined = Logprobs::default();
        self.closed.iter().chain([&self.open]).for_each(|segment| joined.append(segment));
        Arc::new(joined)
    }
}
