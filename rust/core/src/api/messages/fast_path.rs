//! Matches a delta against the last one, from which it differs only in its text and its padding.

use super::content::Target;
use crate::Limits;
use crate::syntax::body::Frame;
use crate::syntax::json::Str;
use crate::syntax::template::{Input, Template};

#[derive(Clone, Copy, Debug)]
pub(super) enum Hole {
    /// The delta's string, between its quotes.
    Text,
    /// The spaces that Anthropic puts before the last brace, to hide the length of the text.
    Padding,
}

#[derive(Clone, Debug, Default)]
pub(super) struct FastPath {
    pub template: Template<Hole>,
    /// Where the last delta's text went.
    target: Option<Target>,
}

impl FastPath {
    /// Remembers a delta whose text is the JSON string `value`, a slice of the frame's data.
    pub fn learn(&mut self, frame: &Frame<'_>, value: &[u8], target: Target) {
        let data = frame.data.unwrap_or_default().trim_ascii_end();
        let inside = &data[..data.len() - 1];
        let spaces = inside.iter().rev().take_while(|&&byte| byte == b' ').count();
        let padding = &inside[inside.len() - spaces..];
        self.template.learn(
            frame,
            &mut [(&value[1..value.len() - 1], Hole::Text), (padding, Hole::Padding)],
        );
        self.target = Some(target);
    }

    /// The length of the event at the start of `input`, its text and where that goes.
    #[inline(always)]
    pub fn match_event<'a>(
        &self,
        input: &'a [u8],
        kind: Input,
        limits: &Limits,
    ) -> Option<(usize, Str<'a>, Target)> {
        let mut text = Str::default();
        let length = self.template.match_known_holes(
            [Hole::Text, Hole::Padding],
            input,
            kind,
            limits,
            #[inline(always)]
            |hole, rest| match hole {
                Hole::Text => {
                    text = rest.string()?;
                    Some(text.raw().len())
                }
                Hole::Padding => Some(rest.spaces()),
            },
        )?;
        Some((length, text, self.target?))
    }
}
