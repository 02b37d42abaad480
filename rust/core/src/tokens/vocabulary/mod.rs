//! A tokenizer, flattened to one table from token id to bytes.
//!
//! All of the tokenizer's decoding rules are applied when the table is built, so decoding a token
//! is a look-up. A vocabulary never changes, and any number of streams can share it. An id that it
//! does not have decodes to nothing.

mod decoder;
mod detokenize;
mod fragments;
mod load;
mod store;

pub use detokenize::Detokenizer;
pub(crate) use fragments::{Fragment, Fragments};

use std::sync::OnceLock;

use crate::Error;
use crate::tokens::classes::ByteClasses;

/// The id of a token. Real ids are never negative, and -1 pads rows of alternatives.
pub type TokenId = i64;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Role {
    /// No token has this id.
    #[default]
    Absent,
    Ordinary,
    Special,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Token {
    start: u32,
    length: u16,
    role: Role,
    classes: ByteClasses,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Table {
    tokens: Vec<Token>,
    /// The tokens that are whole UTF-8, end to end.
    text: String,
    /// The bytes of all other tokens, end to end.
    broken: Vec<u8>,
}

impl Table {
    fn push(&mut self, bytes: &[u8], role: Role) -> Result<(), Error> {
        let whole = std::str::from_utf8(bytes);
        let start = if whole.is_ok() { self.text.len() } else { self.broken.len() };
        let (Ok(start @ ..0x1000_0000), Ok(length)) =
            (u32::try_from(start), u16::try_from(bytes.len()))
        else {
            let id = self.tokens.len();
            return Err(Error::Argument(format!(
                "token {id} is past 64 KiB, or all are past 256 MiB"
            )));
        };
        self.tokens.push(Token { start, length, role, classes: ByteClasses::of_text(bytes) });
        match whole {
            Ok(text) => self.text.push_str(text),
            Err(_) => self.broken.extend_from_slice(bytes),
        }
        Ok(())
    }

    #[inline]
    fn token(&self, id: TokenId) -> Token {
        self.tokens.get(id as usize).copied().unwrap_or_default()
    }

    #[inline]
    fn bytes(&self, token: Token) -> &[u8] {
        let arena = if token.is_whole() { self.text.as_bytes() } else { &self.broken };
        &arena[token.range()]
    }
}

impl Token {
    /// Whether the token is whole UTF-8, and so is stored in `Table::text`.
    #[inline]
    fn is_whole(self) -> bool {
        !self.classes.meets(ByteClasses::BROKEN)
    }

    #[inline]
    fn range(self) -> std::ops::Range<usize> {
        self.start as usize..self.start as usize + usize::from(self.length)
    }
}

/// The bytes of every token of one model.
#[derive(Debug, Default)]
pub struct Vocabulary {
    table: Table,
    /// How tokens read at the very start of a text, if differently: without their leading space.
    first: Option<Table>,
    /// Whether `first` applies until a token gives some bytes, and not just to the first token.
    starts_at_first_byte: bool,
    fragments: OnceLock<Fragments>,
}

impl PartialEq for Vocabulary {
    fn eq(&self, other: &Self) -> bool {
        (&self.table, &self.first, self.starts_at_first_byte)
            == (&other.table, &other.first, other.starts_at_first_byte)
    }
}

impl Vocabulary {
    /// Makes a vocabulary from the bytes of each token, in the order of their ids. It fails if a
    /// token is too large, or if `special` holds an id that no token has.
    pub fn from_tokens<T: AsRef<[u8]>>(tokens: &[T], special: &[TokenId]) -> Result<Self, Error> {
        let mut table = Table::default();
        tokens.iter().try_for_each(|token| table.push(token.as_ref(), Role::Ordinary))?;
        for &id in special {
            let Some(token) = table.tokens.get_mut(id as usize) else {
                return Err(Error::Argument(format!("special holds {id}, which is no token's id")));
            };
            token.role = Role::Special;
        }
        Ok(Self { table, ..Self::default() })
    }

    /// Gives each token the bytes that it has at the very start of a text, such as itself without
    /// a leading space. It fails unless there is one form for each token.
    pub fn with_first_forms<T: AsRef<[u8]>>(self, forms: &[T]) -> Result<Self, Error> {
        if forms.len() != self.len() {
            return Err(Error::Argument("each token needs exactly one first form".into()));
        }
        let mut first = Table::default();
        for (form, token) in forms.iter().zip(&self.table.tokens) {
            first.push(form.as_ref(), token.role)?;
        }
        Ok(Self { first: Some(first), starts_at_first_byte: true, ..self })
    }

    /// The number of ids, including any that no token has.
    pub fn len(&self) -> usize {
        self.table.tokens.len()
    }

    /// Whether there are no tokens.
    pub fn is_empty(&self) -> bool {
        self.table.tokens.is_empty()
    }

    /// The bytes that a token has in the middle of a text. They are empty for an unknown id.
    #[inline]
    pub fn bytes(&self, id: TokenId) -> &[u8] {
        self.table.bytes(self.table.token(id))
    }

    /// The tokens as JSON, which are built when logprobs are first written.
    #[inline]
    pub(crate) fn fragments(&self) -> &Fragments {
        self.fragments.get_or_init(|| Fragments::new(&self.table))
    }
}
