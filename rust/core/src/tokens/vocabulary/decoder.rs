//! Turns the `decoder` of a tokenizer.json into steps that act on one token at a time.
//!
//! The steps run only while a vocabulary is built. A decoder whose result would depend on more than
//! a token and whether it comes first is refused.

use std::borrow::Cow;

use crate::syntax::json::{self, Reader};

#[derive(Debug)]
enum Step {
    Replace {
        pattern: String,
        content: String,
    },
    Metaspace {
        marker: String,
        strips_first: bool,
    },
    WordPiece {
        prefix: String,
        cleanup: bool,
    },
    Strip {
        content: u8,
        start: usize,
        stop: usize,
    },
    /// What a tokenizer without a decoder does.
    JoinWithSpaces,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Bytes {
    /// GPT-2's printable alphabet.
    Level,
    /// SentencePiece's `<0xE6>`.
    Fallback,
}

/// A decoder applies its text steps, then at most one step from text to bytes, and then strips at
/// most one byte from the start of the whole text.
#[derive(Debug, Default)]
pub(super) struct Decoder {
    steps: Vec<Step>,
    bytes: Option<Bytes>,
    fused: bool,
    stripped_start: Option<u8>,
}

const WORDPIECE_CLEANUP: [(&str, &str); 11] = [
    (" .", "."),
    (" ?", "?"),
    (" !", "!"),
    (" ,", ","),
    (" ' ", "'"),
    (" n't", "n't"),
    (" 'm", "'m"),
    (" do not", " don't"),
    (" 's", "'s"),
    (" 've", "'ve"),
    (" 're", "'re"),
];

impl Decoder {
    pub fn parse(spec: Option<&[u8]>) -> Result<Self, String> {
        let mut decoder = Self::default();
        match spec {
            None | Some(b"null") => decoder.steps.push(Step::JoinWithSpaces),
            Some(spec) => decoder.add(spec)?,
        }
        Ok(decoder)
    }

    fn add(&mut self, spec: &[u8]) -> Result<(), String> {
        let field = |key| json::member(spec, key);
        let text = |key| field(key).and_then(json::as_text).map(Cow::into_owned);
        let kind = text("type").ok_or("a decoder has no type")?;
        let shown = kind.escape_debug();
        let refusal = |why: &str| {
            format!("the {shown} decoder {why}, so it cannot be read a token at a time")
        };
        let count = |key| {
            let count = field(key).and_then(|value| Reader::trusted(value).integer::<usize>().ok());
            count.ok_or_else(|| format!("the {shown} decoder's {key} must be a count"))
        };
        let joined = self.fused || self.bytes.is_some();
        match kind.as_str() {
            "Sequence" => {
                let mut parts = Vec::new();
                json::items(field("decoders").unwrap_or_default(), |part| parts.push(part));
                return parts.into_iter().try_for_each(|part| self.add(part));
            }
            "Fuse" => self.fused = true,
            "Strip" => {
                let Some(&[content]) = text("content").as_ref().map(String::as_bytes) else {
                    return Err(refusal("strips something other than one ASCII character"));
                };
                match (count("start")?, count("stop")?) {
                    (0, 0) => {}
                    (start, stop) if !joined => {
                        self.steps.push(Step::Strip { content, start, stop })
                    }
                    (1, 0) if self.fused && self.stripped_start.is_none() => {
                        self.stripped_start = Some(content);
                    }
                    _ => return Err(refusal("strips more than the text's first character")),
                }
            }
            "ByteLevel" | "ByteFallback" | "Replace" | "Metaspace" | "WordPiece" if joined => {
                return Err(refusal("comes after tokens are joined"));
            }
            "ByteLevel" => (self.bytes, self.fused) = (Some(Bytes::Level), true),
            "ByteFallback" => self.bytes = Some(Bytes::Fallback),
            "Replace" => {
                let pattern = field("pattern").and_then(|pattern| json::member(pattern, "String"));
                let pattern = pattern.and_then(json::as_text).filter(|pattern| !pattern.is_empty());
                let pattern =
                    pattern.ok_or_else(|| refusal("has no plain string for a pattern"))?;
                let content = text("content").unwrap_or_default();
                self.steps.push(Step::Replace { pattern: pattern.into_owned(), content });
            }
            "Metaspace" => self.steps.push(Step::Metaspace {
                marker: text("replacement")
                    .filter(|marker| !marker.is_empty())
                    .unwrap_or("▁".into()),
                strips_first: text("prepend_scheme").as_deref() != Some("never")
                    && field("add_prefix_space") != Some(b"false"),
            }),
            "WordPiece" => self.steps.push(Step::WordPiece {
                prefix: text("prefix").unwrap_or("##".into()),
                cleanup: field("cleanup") != Some(b"false"),
            }),
            _ => return Err(format!("the {shown} decoder is not supported")),
        }
        Ok(())
    }

    /// Whether a token can decode differently at the start of a text.
    pub fn has_first_forms(&self) -> bool {
        let apart = |step: &Step| match step {
            Step::Metaspace { strips_first, .. } => *strips_first,
            Step::WordPiece { .. } | Step::JoinWithSpaces => true,
            Step::Replace { .. } | Step::Strip { .. } => false,
        };
        self.strips_start() || self.steps.iter().any(apart)
    }

    pub fn strips_start(&self) -> bool {
        self.stripped_start.is_some()
    }

    /// Puts the bytes of `token` in `out`. Returns false if replacements make it too large.
    pub fn decode(&self, token: &str, first: bool, out: &mut Vec<u8>) -> bool {
        let mut token = Cow::Borrowed(token);
        for step in &self.steps {
            if token.len().saturating_mul(step.growth()) > 1 << 20 {
                return false;
            }
            if let Some(changed) = step.apply(&token, first) {
                token = Cow::Owned(changed);
            }
        }
        out.clear();
        let converted = match self.bytes {
            Some(Bytes::Level) => {
                token.chars().all(|c| level_byte(c).map(|b| out.push(b)).is_some())
            }
            Some(Bytes::Fallback) => fallback_byte(&token).map(|byte| out.push(byte)).is_some(),
            _ => false,
        };
        if !converted {
            token.as_bytes().clone_into(out);
        }
        if first && self.strips_start() && out.first() == self.stripped_start.as_ref() {
            out.remove(0);
        }
        true
    }
}

impl Step {
    fn growth(&self) -> usize {
        if let Self::Replace { content, .. } = self { content.len().max(1) } else { 1 }
    }

    fn apply(&self, token: &str, first: bool) -> Option<String> {
        let replaced = |pattern: &str, content| {
            token.contains(pattern).then(|| token.replace(pattern, content))
        };
        match self {
            Self::Replace { pattern, content } => replaced(pattern, content),
            Self::Metaspace { marker, strips_first } => {
                replaced(marker, if first && *strips_first { "" } else { " " })
            }
            Self::JoinWithSpaces => (!first).then(|| format!(" {token}")),
            Self::WordPiece { prefix, cleanup } => {
                let mut word = match token.strip_prefix(prefix) {
                    _ if first => token.to_owned(),
                    Some(rest) => rest.to_owned(),
                    None => [" ", token].concat(),
                };
                if *cleanup && word.contains(['.', '?', '!', ',', '\'']) | token.contains(' ') {
                    word = WORDPIECE_CLEANUP
                        .iter()
                        .fold(word, |word, (from, to)| word.replace(from, to));
                }
                Some(word)
            }
            Self::Strip { content, start, stop } => {
                let strippable = |byte: &u8| byte == content;
                let token = &token[token.bytes().take(*start).take_while(strippable).count()..];
                let trailing = token.bytes().rev().take(*stop).take_while(strippable).count();
                Some(token[..token.len() - trailing].to_owned())
            }
        }
    }
}

/// Printable Latin-1 stands for itself, and the other 68 bytes follow in order from U+0100.
fn level_byte(character: char) -> Option<u8> {
    Some(match u32::from(character) {
        code @ (0x21..=0x7E | 0xA1..=0xAC | 0xAE..=0xFF) => code as u8,
        code @ 0x100..=0x120 => (code - 0x100) as u8,
        code @ 0x121..=0x142 => (code - 0x121 + 0x7F) as u8,
        0x143 => 0xAD,
        _ => return None,
    })
}

fn fallback_byte(token: &str) -> Option<u8> {
    let digits = token.strip_prefix("<0x")?.strip_suffix('>').filter(|digits| digits.len() == 2)?;
    u8::from_str_radix(digits, 16).ok()
}
