//! The streamed chunk: what one says is new, and its wire form.

mod read;
mod write;

pub use read::{CallChunk, ChoiceChunk, Chunk, DeltaChunk, Member, Part, Texts, is_reportable};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Api {
    Chat,
    Completions,
}

/// What is new in one choice. The aggregator reports these and the generator writes them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Delta {
    pub index: i64,
    pub content: String,
    pub reasoning: String,
    pub refusal: String,
    pub calls: Vec<CallDelta>,
    pub finish_reason: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CallDelta {
    pub index: usize,
    pub id: Option<String>,
    pub kind: Option<String>,
    pub name: Option<String>,
    pub arguments: String,
}

impl Delta {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.content.is_empty()
            && self.reasoning.is_empty()
            && self.refusal.is_empty()
            && self.calls.is_empty()
            && self.finish_reason.is_none()
    }
}
