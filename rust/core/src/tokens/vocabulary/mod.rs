//! A tokenizer flattened to one table from id to bytes.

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

/// Token ids are never negative; -1 is padding in rows of alternatives.
pub type TokenId = i64;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Role {
    /// A gap between ids.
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
    text: String,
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
    /// Whether it is whole UTF-8, and so in `Table::text`.
    #[inline]
    fn is_whole(self) -> bool {
        !self.classes.meets(ByteClasses::BROKEN)
    }

    #[inline]
    fn range(self) -> std::ops::Range<usize> {
        self.start as usize..self.start as usize + usize::from(self.length)
    }
}

#[derive(Debug, Default)]
pub struct Vocabulary {
    table: Table,
    /// How tokens read at the very start of a text, if differently: without their leading space.
    first: Option<Table>,
    /// The start is the first byte of text, not the first token.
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

    pub fn len(&self) -> usize {
        self.table.tokens.len()
    }

    pub fn is_empty(&self) -> bool {
        self.table.tokens.is_empty()
    }

    /// The token's bytes within a text; none for an id beyond the vocabulary.
    #[inline]
    pub fn bytes(&self, id: TokenId) -> &[u8] {
        self.table.bytes(self.table.token(id))
    }

    /// The tokens as JSON, built when logprobs are first written.
    #[inline]
    pub(crate) fn fragments(&self) -> &Fragments {
        self.fragments.get_or_init(|| Fragments::new(&self.table))
    }
}
