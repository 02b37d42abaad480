//! A packed list of logprob entries.
//!
//! A usual entry takes 17 bytes and its token's text. Its `bytes` are stored only if they differ
//! from that text.

use std::borrow::Cow;

use super::spelling::unspell;

/// One token with its logprob.
#[derive(Clone, Copy, Debug, Default)]
pub struct Entry<'a> {
    /// The token's spelling, as UTF-8.
    pub token: &'a [u8],
    /// The logprob, or `None` if it was `null` or missing.
    pub logprob: Option<f64>,
    /// The `bytes` field, where the server sent one.
    pub bytes: Option<&'a [u8]>,
    /// The token's id, if the server sent one.
    pub id: Option<u32>,
    /// Whether the id came as `id` and not as `token_id`.
    pub short_id_key: bool,
    /// Unknown members as strict JSON, without braces.
    pub extra: &'a [u8],
}

impl<'a> Entry<'a> {
    /// The token's id, from its own field or else from a spelling such as `token_id:42`.
    #[inline]
    pub fn known_id(&self) -> Option<u32> {
        let spelled =
            || std::str::from_utf8(self.token.strip_prefix(b"token_id:")?).ok()?.parse().ok();
        self.id.or_else(spelled)
    }

    /// The token's bytes, from the `bytes` field or else from its spelling.
    pub fn true_bytes(&self) -> Cow<'a, [u8]> {
        self.bytes.map_or_else(|| unspell(self.token), Cow::Borrowed)
    }
}

const NULL_LOGPROB: u8 = 1;
const HAS_BYTES: u8 = 2;
const HAS_ID: u8 = 4;
const SHORT_ID_KEY: u8 = 8;
/// The record holds two lengths, the token, its bytes and extras, not just the token.
const LONG: u8 = 16;

#[derive(Clone, Copy, Debug, PartialEq)]
struct Slot {
    /// Bits, so that NaN equals itself.
    value: u64,
    record_end: u32,
    id: u32,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Entries {
    slots: Vec<Slot>,
    /// For each slot, a byte of flags and then its text.
    records: Vec<u8>,
}

impl Entries {
    pub fn len(&self) -> usize {
        self.slots.len()
    }

    #[inline]
    pub fn size(&self) -> usize {
        size_of_val(&*self.slots) + self.records.len()
    }

    pub fn values(&self) -> impl ExactSizeIterator<Item = f64> {
        self.slots.iter().map(|slot| f64::from_bits(slot.value))
    }

    fn record_start(&self, index: usize) -> usize {
        index.checked_sub(1).map_or(0, |previous| self.slots[previous].record_end as usize)
    }

    #[inline(always)]
    pub fn push(&mut self, entry: &Entry<'_>) {
        let same = |bytes: &[u8]| std::ptr::eq(bytes, entry.token) || bytes == entry.token;
        let long = !entry.extra.is_empty() || !entry.bytes.is_none_or(same);
        let flag = |set: bool, flag: u8| if set { flag } else { 0 };
        self.records.push(
            flag(entry.logprob.is_none(), NULL_LOGPROB)
                | flag(entry.bytes.is_some(), HAS_BYTES)
                | flag(entry.id.is_some(), HAS_ID)
                | flag(entry.short_id_key, SHORT_ID_KEY)
                | flag(long, LONG),
        );
        if long {
            let bytes = entry.bytes.unwrap_or_default();
            let lengths = [entry.token, bytes].map(|part| (part.len() as u32).to_le_bytes());
            for part in [lengths.as_flattened(), entry.token, bytes, entry.extra] {
                self.records.extend_from_slice(part);
            }
        } else {
            self.records.extend_from_slice(entry.token);
        }
        self.slots.push(Slot {
            value: entry.logprob.unwrap_or(f64::NAN).to_bits(),
            record_end: self.records.len() as u32,
            id: entry.id.unwrap_or(0),
        });
    }

    #[inline]
    pub fn get(&self, index: usize) -> Entry<'_> {
        let slot = self.slots[index];
        let record = &self.records[self.record_start(index)..slot.record_end as usize];
        let has = |flag: u8| record[0] & flag != 0;
        let (token, bytes, extra) = if has(LONG) {
            let length = |at: usize| u32::from_le_bytes([0, 1, 2, 3].map(|i| record[at + i]));
            let (token, rest) = record[9..].split_at(length(1) as usize);
            let (bytes, extra) = rest.split_at(length(5) as usize);
            (token, bytes, extra)
        } else {
            (&record[1..], &record[1..], &record[..0])
        };
        Entry {
            token,
            logprob: (!has(NULL_LOGPROB)).then_some(f64::from_bits(slot.value)),
            bytes: has(HAS_BYTES).then_some(bytes),
            id: has(HAS_ID).then_some(slot.id),
            short_id_key: has(SHORT_ID_KEY),
            extra,
        }
    }

    pub fn truncate(&mut self, length: usize) {
        self.records.truncate(self.record_start(length));
        self.slots.truncate(length);
    }

    pub fn append(&mut self, other: &Self) {
        let shift = self.records.len() as u32;
        let moved = |slot: &Slot| Slot { record_end: slot.record_end + shift, ..*slot };
        self.slots.extend(other.slots.iter().map(moved));
        self.records.extend_from_slice(&other.records);
    }
}
