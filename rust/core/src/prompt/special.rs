//! A tokenizer's special tokens: where a prompt is cut, and how a user's text is kept from being one.
//!
//! A special token that a request spells is *masked* before the template sees it: a random number
//! goes in after its first character. Digits survive whatever a template does to text, such as
//! quoting it as JSON. They are taken out again once the prompt has been cut at the true tokens.

use std::borrow::Cow;
use std::ops::Range;

use aho_corasick::{AhoCorasick, MatchKind};

use super::python::is_space;
use crate::Error;

/// A token that a tokenizer finds in text before it applies its model.
#[derive(Clone, Debug)]
pub struct AddedToken {
    /// Its text.
    pub text: String,
    /// Its id.
    pub id: u32,
    /// It is a control token, and not just a frequent text.
    pub is_special: bool,
    /// It takes in the white space before it, and after it.
    pub strips: [bool; 2],
}

/// Finds and masks special tokens.
#[derive(Debug)]
pub struct SpecialTokens {
    /// In the order of their texts.
    tokens: Vec<AddedToken>,
    finder: AhoCorasick,
    longest: usize,
    mask: String,
}

impl SpecialTokens {
    /// Takes all of a tokenizer's added tokens.
    pub fn new(mut tokens: Vec<AddedToken>) -> Result<Self, Error> {
        let build = |tokens: &mut dyn Iterator<Item = &AddedToken>| {
            let finder = AhoCorasick::builder()
                .match_kind(MatchKind::LeftmostLongest)
                .build(tokens.map(|it| &it.text));
            finder.map_err(|it| {
                Error::Argument(format!("the tokenizer has too many special tokens: {it}"))
            })
        };
        tokens.retain(|it| !it.text.is_empty());
        // Another added token matters only if it would win over a special one within it.
        let special = build(&mut tokens.iter().filter(|it| it.is_special))?;
        tokens.retain(|it| special.is_match(&it.text));
        tokens.sort_by(|a, b| a.text.cmp(&b.text));
        let longest = tokens.iter().map(|it| it.text.len()).max().unwrap_or(0);
        let mask = format!("9{:024}", crate::random_bits() % 10_u128.pow(24));
        Ok(Self { finder: build(&mut tokens.iter())?, tokens, longest, mask })
    }

    /// `text` with each special token masked, if it has any. The start of one at its very end is
    /// masked too, since the next text could complete it. The flag says whether it has a whole one.
    pub(super) fn mask(&self, text: &str) -> Option<(String, bool)> {
        let first_bytes = self
            .tokens
            .first()
            .zip(self.tokens.last())
            .map(|(a, b)| a.text.as_bytes()[0]..=b.text.as_bytes()[0])?;
        // Most texts are keys, roles and names, for which starting a search costs more than this.
        if text.len() <= 64 && !text.bytes().any(|it| first_bytes.contains(&it)) {
            return None;
        }
        let after_first = |at: usize| at + text[at..].chars().next().map_or(0, char::len_utf8);
        let mut cuts: Vec<usize> = Vec::new();
        while let Some(found) = self
            .finder
            .find(aho_corasick::Input::new(text).range(cuts.last().map_or(0, |it| *it)..))
        {
            cuts.push(after_first(found.start()));
        }
        let has_token = !cuts.is_empty();
        let trimmed = text.trim_end_matches(is_space);
        let tail = trimmed.len().saturating_sub(self.longest).max(cuts.last().map_or(0, |it| *it))
            ..trimmed.len();
        let may_start =
            |at: &usize| first_bytes.contains(&text.as_bytes()[*at]) && text.is_char_boundary(*at);
        cuts.extend(
            tail.filter(may_start)
                .filter(|&at| self.is_unfinished(&trimmed[at..]))
                .map(after_first),
        );
        let mut masked =
            String::with_capacity(cuts.first().map(|_| text.len() + cuts.len() * self.mask.len())?);
        let mut start = 0;
        for cut in cuts {
            masked.extend([&text[start..cut], &self.mask]);
            start = cut;
        }
        Some((masked + &text[start..], has_token))
    }

    fn is_unfinished(&self, start: &str) -> bool {
        let next = self.tokens.get(self.tokens.partition_point(|it| *it.text <= *start));
        next.is_some_and(|it| it.text.starts_with(start))
    }

    /// Whether any token in `text` is masked.
    pub(super) fn is_masked(&self, text: &str) -> bool {
        memchr::memmem::find(text.as_bytes(), self.mask.as_bytes()).is_some()
    }

    /// The text as it was before it was masked.
    pub fn unmask<'a>(&self, text: &'a str) -> Cow<'a, str> {
        if self.is_masked(text) { text.replace(&self.mask, "").into() } else { text.into() }
    }

    /// The special tokens of a text that are not masked, with their places.
    pub fn find<'a>(
        &'a self,
        text: &'a str,
    ) -> impl Iterator<Item = (Range<usize>, &'a AddedToken)> {
        let found = self.finder.find_iter(text).map(|it| (it.range(), &self.tokens[it.pattern()]));
        // A token of one character has its mask after it.
        found.filter(|(place, token)| {
            token.is_special
                && !(token.text.chars().nth(1).is_none()
                    && text[place.end..].starts_with(&self.mask))
        })
    }
}
