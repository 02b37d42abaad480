//! What the end of a prompt says of the text that follows it.
//!
//! Only the turn that the model continues counts, since earlier turns and the user's words hold
//! markers too. That turn may already have text, which is called a prefill.

use super::input::{End, Input};
use super::pattern;
use super::table::Pair;

/// No marker or header is longer than this.
const MARKER_BYTES: usize = 256;

/// How the tokens start with which chat templates begin a turn.
const TURN_MARKS: &[&str] = &[
    "<|",
    "<｜",
    "[/INST]",
    "[/TOOL_RESULTS]",
    "]~b]",
    "<seed:bos>",
    "<assistant>",
    "<role>",
    "<SPECIAL_",
    "<extra_id_",
    "<start_of_turn>",
    "<beginning_of_sentence>",
];

/// How templates without such tokens end a prompt.
const PLAIN_HEADERS: &[&str] = &["assistant\n", "assistant:", "assistant: "];

/// The last marker of reasoning in the turn that the model continues.
#[derive(Clone, Copy, Debug)]
pub(super) struct LastMarker<'a> {
    pub pair: &'static Pair,
    pub is_opener: bool,
    /// The rest of the prompt.
    pub after: &'a str,
}

impl<'a> LastMarker<'a> {
    pub fn find(prompt: &'a str, pairs: &'static [Pair]) -> Option<Self> {
        let first_bytes = pattern::first_bytes(pairs.iter().flat_map(Pair::patterns));
        let starts = prompt.bytes().enumerate().filter(|&(_, byte)| first_bytes.contains(byte));
        let last = starts.rev().find_map(|(start, _)| {
            let input = Input { text: &prompt[start..], end: End::Natural };
            pairs.iter().find_map(|pair| {
                let opener = input.find(pair.open).ok()?;
                let after = opener.or(input.find(pair.close).ok()?)?.rest.text;
                Some(Self { pair, is_opener: opener.is_some(), after })
            })
        });
        last.filter(|last| !begins_a_turn(last.after.as_bytes()))
    }

    pub fn has_prefill(&self) -> bool {
        !self.after.trim_ascii().is_empty()
    }
}

/// Whether the prompt ends in a header after which templates write a space before the answer.
pub(super) fn is_before_space(prompt: &str) -> bool {
    ["[/INST]", "[/TOOL_RESULTS]", "assistant:"].iter().any(|header| prompt.ends_with(header))
}

fn begins_a_turn(text: &[u8]) -> bool {
    let ends_with = |header: &&str| {
        text[text.len().saturating_sub(header.len())..].eq_ignore_ascii_case(header.as_bytes())
    };
    last_turn_mark(text).is_some() || PLAIN_HEADERS.iter().any(ends_with)
}

fn last_turn_mark(text: &[u8]) -> Option<usize> {
    (0..text.len()).rev().find(|&at| {
        matches!(text[at], b'<' | b'[' | b']')
            && TURN_MARKS.iter().any(|mark| text[at..].starts_with(mark.as_bytes()))
    })
}

/// As much of the end of a prompt as can matter.
pub(super) fn end_of(prompt: &str) -> &str {
    let starts = last_turn_mark(prompt.as_bytes()).unwrap_or(0).saturating_sub(MARKER_BYTES)..;
    starts.into_iter().find_map(|start| prompt.get(start..)).unwrap_or_default()
}

/// As much of the end of a prompt as can matter, from the bytes of its tokens.
pub fn prompt_end_of_tokens<'a>(tokens: impl DoubleEndedIterator<Item = &'a [u8]>) -> String {
    let (mut last_tokens, mut bytes_before_mark) = (Vec::new(), None);
    for token in tokens.rev() {
        last_tokens.push(token);
        bytes_before_mark = match bytes_before_mark {
            None => last_turn_mark(token),
            Some(MARKER_BYTES..) => break,
            Some(bytes) => Some(bytes + token.len()),
        };
    }
    last_tokens.reverse();
    String::from_utf8_lossy(&last_tokens.concat()).into()
}
