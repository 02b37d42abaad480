//! The stored form of a [`Vocabulary`], used by pickle.
//!
//! Version 1: the version, a flag for "has first forms", a flag for "starts at the first byte",
//! then tokens to the end. A token is its role (0 absent, 1 ordinary, 2 special) and its one or two
//! forms, each with a little-endian `u16` length.

use super::{Role, Table, Vocabulary};
use crate::Error;

const VERSION: u8 = 1;

impl Vocabulary {
    /// Returns the stored form, which every later version of tokenwire can load.
    pub fn store(&self) -> Vec<u8> {
        let mut out = vec![VERSION, self.first.is_some().into(), self.starts_at_first_byte.into()];
        for (id, token) in self.table.tokens.iter().enumerate() {
            out.push(token.role as u8);
            for table in std::iter::once(&self.table).chain(&self.first) {
                out.extend(table.tokens[id].length.to_le_bytes());
                out.extend_from_slice(table.bytes(table.tokens[id]));
            }
        }
        out
    }

    /// Reads a stored form. It fails if the data is damaged or has an unknown version.
    pub fn load(stored: &[u8]) -> Result<Self, Error> {
        let fault = match stored {
            [VERSION, rest @ ..] => match Self::load_version_1(rest) {
                Some(vocabulary) => return Ok(vocabulary),
                None => "is damaged",
            },
            _ => "was written by a newer tokenwire",
        };
        Err(Error::Argument(format!("the stored vocabulary {fault}")))
    }

    fn load_version_1(stored: &[u8]) -> Option<Self> {
        let (&[has_first, at_first_byte], mut rest) = stored.split_first_chunk()?;
        let (mut table, mut first) = (Table::default(), (has_first != 0).then(Table::default));
        while let Some(&role) = rest.split_off_first() {
            let role = *[Role::Absent, Role::Ordinary, Role::Special].get(usize::from(role))?;
            for table in std::iter::once(&mut table).chain(&mut first) {
                let length = u16::from_le_bytes(rest.split_off(..2)?.try_into().ok()?);
                table.push(rest.split_off(..usize::from(length))?, role).ok()?;
            }
        }
        Some(Self { table, first, starts_at_first_byte: at_first_byte != 0, ..Self::default() })
    }
}
