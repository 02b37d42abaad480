//! Builds a vocabulary from a tokenizer.json of format version 1.0 or 2.0.
//!
//! Only what decoding needs is read: the model's tokens, the added tokens and the decoder. An added
//! token replaces a model's token with the same id.

use super::decoder::Decoder;
use super::{Role, Table, Vocabulary};
use crate::syntax::json::{self, Fault, Kind, Reader, Str};
use crate::syntax::sse::BYTE_ORDER_MARK;
use crate::{Error, Limits};

/// The highest id decides the table's size, so a file may leave only this many ids unused.
const MAX_UNUSED_IDS: usize = 1 << 20;

#[derive(Clone, Copy, Default)]
struct ListedToken<'a> {
    text: Str<'a>,
    role: Role,
}

#[derive(Default)]
struct File<'a> {
    version: Option<&'a [u8]>,
    decoder: Option<&'a [u8]>,
    vocab: Option<Vec<(u32, ListedToken<'a>)>>,
    added: Vec<(u32, ListedToken<'a>)>,
}

impl Vocabulary {
    /// Reads the contents of a tokenizer.json. It fails if they are invalid, or if the decoder
    /// cannot be applied to one token at a time.
    pub fn from_tokenizer_json(text: &[u8]) -> Result<Self, Error> {
        let limits = Limits::DEFAULT;
        let mut reader = Reader::new(text.strip_prefix(BYTE_ORDER_MARK).unwrap_or(text), &limits);
        let mut file = File::default();
        if let Err(fault) = file.read(&mut reader) {
            return Err(Error::Argument(match fault {
                Fault::Limit(_) => "not a tokenizer.json: it is nested too deeply".to_owned(),
                _ => reader.explain(fault, "not a valid tokenizer.json", &limits).to_string(),
            }));
        }
        file.flatten().map_err(Error::Argument)
    }
}

impl<'a> File<'a> {
    fn read(&mut self, reader: &mut Reader<'a>) -> json::Result<()> {
        reader.object(|reader, key| {
            match &*key.bytes() {
                b"version" => self.version = Some(reader.skip()?),
                b"decoder" => self.decoder = Some(reader.skip()?),
                b"added_tokens" if reader.kind()? == Kind::Array => {
                    reader
                        .array(|reader| added_token(reader).map(|token| self.added.push(token)))?;
                }
                b"model" if reader.kind()? == Kind::Object => reader.object(|reader, key| {
                    match &*key.bytes() {
                        b"vocab" => self.vocab = Some(vocab(reader)?),
                        _ => drop(reader.skip()?),
                    }
                    Ok(())
                })?,
                _ => drop(reader.skip()?),
            }
            Ok(())
        })?;
        reader.end()
    }

    fn flatten(self) -> Result<Vocabulary, String> {
        let vocab = self.vocab.ok_or("not a tokenizer.json: it has no model.vocab")?;
        if let Some(version) = self.version.and_then(json::as_text)
            && !matches!(version.split('.').next(), Some("1" | "2"))
        {
            return Err(format!("format version {version:?} is not supported; 1.0 and 2.0 are"));
        }
        let decoder = Decoder::parse(self.decoder)?;
        let listed = || vocab.iter().chain(&self.added);
        let length = listed().map(|(id, _)| *id as usize + 1).max().unwrap_or(0);
        if length > vocab.len() + self.added.len() + MAX_UNUSED_IDS {
            return Err(format!("token id {} is far beyond the number of tokens", length - 1));
        }
        let mut by_id = vec![ListedToken::default(); length];
        listed().for_each(|(id, token)| by_id[*id as usize] = *token);

        let mut table = Table::default();
        let mut first = decoder.has_first_forms().then(Table::default);
        let mut bytes = Vec::new();
        for (id, token) in by_id.iter().enumerate() {
            let text = token.text.decode();
            for (table, is_first) in [(Some(&mut table), false), (first.as_mut(), true)] {
                let Some(table) = table else { continue };
                bytes.clear();
                if token.role != Role::Absent && !decoder.decode(&text, is_first, &mut bytes) {
                    return Err(format!("token {id} is past 64 KiB"));
                }
                table.push(&bytes, token.role).map_err(|error| error.to_string())?;
            }
        }
        Ok(Vocabulary {
            table,
            first,
            starts_at_first_byte: decoder.strips_start(),
            ..Vocabulary::default()
        })
    }
}

/// Reads a map from token to id, or Unigram's list of `[token, score]`.
fn vocab<'a>(reader: &mut Reader<'a>) -> json::Result<Vec<(u32, ListedToken<'a>)>> {
    let ordinary = |text| ListedToken { text, role: Role::Ordinary };
    let mut tokens = Vec::new();
    if reader.kind()? == Kind::Array {
        reader.array(|reader| {
            let mut text = None;
            reader.array(|reader| match text {
                None => reader.string().map(|first| text = Some(first)),
                Some(_) => reader.skip().map(drop),
            })?;
            tokens.push((
                tokens.len() as u32,
                ordinary(text.ok_or(Fault::Expected(&"a token before"))?),
            ));
            Ok(())
        })?;
    } else {
        reader
            .object(|reader, text| reader.integer().map(|id| tokens.push((id, ordinary(text)))))?;
    }
    Ok(tokens)
}

fn added_token<'a>(reader: &mut Reader<'a>) -> json::Result<(u32, ListedToken<'a>)> {
    let (mut id, mut text, mut role) = (None, None, Role::Ordinary);
    reader.object(|reader, key| {
        match &*key.bytes() {
            b"id" => id = Some(reader.integer()?),
            b"content" => text = Some(reader.string()?),
            b"special" => role = if reader.skip()? == b"true" { Role::Special } else { role },
            _ => drop(reader.skip()?),
        }
        Ok(())
    })?;
    let (id, text) =
        id.zip(text).ok_or(Fault::Expected(&"id and content in the added token before"))?;
    Ok((id, ListedToken { text, role }))
}
