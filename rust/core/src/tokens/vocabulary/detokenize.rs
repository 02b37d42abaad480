//! Turns token ids into text, one token at a time.
//!
//! The text is always whole UTF-8. The bytes of an unfinished character wait for the next token,
//! and bytes that can never be valid become U+FFFD.

use super::{Role, TokenId, Vocabulary};
use crate::tokens::classes::ByteClasses;

/// One stream's decoding state.
#[derive(Clone, Copy, Debug, Default)]
pub struct Detokenizer {
    /// The start of an unfinished character.
    carry: [u8; 3],
    carried: u8,
    started: bool,
}

impl Detokenizer {
    /// The state after `prompt`, found without decoding all of it.
    pub fn after(vocabulary: &Vocabulary, prompt: &[TokenId], skip_special: bool) -> Self {
        let (mut state, mut scratch) = (Self::default(), String::new());
        let shows = |&&id: &&TokenId| {
            let token = vocabulary.table.token(id);
            token.role == Role::Ordinary || (token.role == Role::Special && !skip_special)
        };
        // Three bytes settle the carry, and the first of them may be a stripped space.
        let (mut bytes, mut tail) = (0, Vec::new());
        for &id in prompt.iter().rev().filter(shows) {
            tail.push(id);
            bytes += vocabulary.bytes(id).len();
            if bytes > 3 {
                break;
            }
        }
        for &id in tail.iter().rev() {
            state.push(vocabulary, id, |_| !skip_special, &mut scratch);
        }
        state
    }

    /// The text of `id` if there is some and [`push`](Self::push) would change no state.
    #[inline(always)]
    pub(crate) fn peek(self, vocabulary: &Vocabulary, id: TokenId) -> Option<(&str, ByteClasses)> {
        let token = vocabulary.table.token(id);
        let simple = token.is_whole() && token.role == Role::Ordinary && token.length > 0;
        if !(simple && self.started && self.carried == 0) {
            return None;
        }
        Some((vocabulary.table.text.get(token.range())?, token.classes))
    }

    /// The text that `id` completes. A special token has text only if `shows` says so.
    #[inline(always)]
    pub fn push<'a>(
        &mut self,
        vocabulary: &'a Vocabulary,
        id: TokenId,
        shows: impl FnOnce(&[u8]) -> bool,
        scratch: &'a mut String,
    ) -> &'a str {
        let mut table = &vocabulary.table;
        let mut token = table.token(id);
        if token.role != Role::Ordinary
            && (token.role == Role::Absent || !shows(table.bytes(token)))
        {
            return "";
        }
        if !self.started {
            self.started = token.length > 0 || !vocabulary.starts_at_first_byte;
            table = vocabulary.first.as_ref().unwrap_or(table);
            token = table.token(id);
        }
        if token.is_whole() && self.carried == 0 {
            return &table.text[token.range()];
        }
        self.push_bytes(table.bytes(token), scratch)
    }

    #[inline(never)]
    fn push_bytes<'a>(&mut self, bytes: &[u8], text: &'a mut String) -> &'a str {
        let joined = [&self.carry[..usize::from(self.carried)], bytes].concat();
        self.carried = 0;
        text.clear();
        let mut chunks = joined.utf8_chunks().peekable();
        while let Some(chunk) = chunks.next() {
            text.push_str(chunk.valid());
            match std::str::from_utf8(chunk.invalid()) {
                Ok(_) => {}
                Err(error) if error.error_len().is_none() && chunks.peek().is_none() => {
                    self.carry[..chunk.invalid().len()].copy_from_slice(chunk.invalid());
                    self.carried = chunk.invalid().len() as u8;
                }
                Err(_) => text.push(char::REPLACEMENT_CHARACTER),
            }
        }
        text
    }

    /// Ends the text: an unfinished character becomes U+FFFD.
    pub fn flush(&mut self) -> &'static str {
        if std::mem::take(&mut self.carried) == 0 { "" } else { "\u{FFFD}" }
    }
}
