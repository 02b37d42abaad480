//! The streamed chunk: what one says is new, and its wire form.

mod write;

pub use crate::event::Api;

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

/// One of the texts of a [`Delta`] that a generator streams.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Channel {
    Content,
    Reasoning,
    Arguments { call: usize },
}

impl Delta {
    /// The one text that is new, if nothing else is.
    #[inline]
    pub fn lone_text(&self) -> Option<(Channel, &str)> {
        let plain = self.refusal.is_empty() && self.finish_reason.is_none();
        match (&*self.content, &*self.reasoning, &*self.calls) {
            (text, "", []) => Some((Channel::Content, text)),
            ("", text, []) => Some((Channel::Reasoning, text)),
            ("", "", [CallDelta { index, id: None, kind: None, name: None, arguments }]) => {
                Some((Channel::Arguments { call: *index }, &**arguments))
            }
            _ => None,
        }
        .filter(|(_, text)| plain && !text.is_empty())
    }

    /// Empties the delta, keeping a little room for the next.
    #[inline]
    pub fn clear(&mut self) {
        for text in [&mut self.content, &mut self.reasoning, &mut self.refusal] {
            text.clear();
            text.shrink_to(64);
        }
        crate::recycle(&mut self.calls, 4);
        self.finish_reason = None;
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.content.is_empty()
            && self.reasoning.is_empty()
            && self.refusal.is_empty()
            && self.calls.is_empty()
            && self.finish_reason.is_none()
    }
}
