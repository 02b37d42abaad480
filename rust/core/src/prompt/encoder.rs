//! Turns a prompt into ids, and asks the tokenizer only for text that it has not seen.
//!
//! No merge crosses a special token, so a prompt is cut at those into *segments*, each of which has
//! the same ids wherever it stands. The next turn of a conversation repeats nearly all of them.

use std::borrow::Cow;
use std::hash::BuildHasher;
use std::sync::{Arc, Mutex, PoisonError};

use foldhash::HashMap;
use foldhash::quality::RandomState;

use super::SpecialTokens;

/// What one cached segment costs besides its text and ids.
const ENTRY_BYTES: usize = 128;

/// How the tokenizer must read a segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Position {
    /// It starts the prompt, where some tokenizers add a space. Special tokens in it are plain text.
    First,
    /// It follows a special token. Special tokens in it are plain text.
    Later,
    /// It is the whole prompt, with its special tokens.
    Whole,
}

/// A segment that is not in the cache.
#[derive(Debug)]
pub struct Segment<'a> {
    /// The text.
    pub text: Cow<'a, str>,
    /// Where it stands.
    pub position: Position,
    /// It spells a special token, or the start of one.
    pub spells_special: bool,
}

#[derive(Debug)]
struct Cached {
    text: Box<str>,
    salt: Box<str>,
    position: Position,
    ids: Arc<[u32]>,
}

/// Two generations. When the young one is full it becomes the old one, and the old one goes. A
/// segment that is used moves to the young one, so only what has not been used for a while is lost.
#[derive(Debug, Default)]
struct Cache {
    young: HashMap<u64, Cached>,
    old: HashMap<u64, Cached>,
    young_bytes: usize,
}

impl Cache {
    fn insert(&mut self, hash: u64, cached: Cached, most: usize) {
        let size = ENTRY_BYTES + cached.text.len() + cached.salt.len() + 4 * cached.ids.len();
        if size > most / 2 {
            return;
        }
        if self.young_bytes + size > most / 2 {
            (self.old, self.young_bytes) = (std::mem::take(&mut self.young), 0);
        }
        self.young_bytes += size;
        self.young.insert(hash, cached);
    }

    fn get(&mut self, hash: u64, key: (&str, &str, Position), most: usize) -> Option<Arc<[u32]>> {
        if let Some(cached) = self.old.remove(&hash) {
            self.insert(hash, cached, most);
        }
        self.young
            .get(&hash)
            .filter(|it| (&*it.text, &*it.salt, it.position) == key)
            .map(|it| it.ids.clone())
    }
}

/// The ids of a text, as the pieces that the cache holds. Joining them is a large copy, which the
/// caller can make straight into its own array.
#[derive(Debug)]
pub struct Encoded {
    pieces: Vec<Piece>,
    fresh: Vec<Arc<[u32]>>,
}

impl Encoded {
    /// The ids, a run at a time.
    pub fn runs(&self) -> impl Iterator<Item = &[u32]> + Clone {
        self.pieces.iter().map(|piece| match piece {
            Piece::Special(id) => std::slice::from_ref(id),
            Piece::Known(known) => known,
            Piece::Missing(number) => &self.fresh[*number],
        })
    }
}

#[derive(Debug)]
enum Piece {
    Special(u32),
    Known(Arc<[u32]>),
    /// The number of a segment that the tokenizer is asked for.
    Missing(usize),
}

/// The cache of segments for one tokenizer. Threads may share it.
#[derive(Debug)]
pub struct Encoder {
    /// The tokenizer's special tokens.
    pub special: SpecialTokens,
    /// Whether prompts are cut. A tokenizer whose special tokens depend on the text around them
    /// gets each prompt whole, unless something in it is masked.
    cuts: bool,
    cache: Mutex<Cache>,
    cache_bytes: usize,
    hasher: RandomState,
}

impl Encoder {
    /// An encoder whose cache holds at most `cache_bytes`.
    pub fn new(special: SpecialTokens, cuts: bool, cache_bytes: usize) -> Self {
        Self { special, cuts, cache: Mutex::default(), cache_bytes, hasher: RandomState::default() }
    }

    /// The ids of `text`, whose masked tokens stay text. `tokenize` gives the ids of each segment.
    /// Texts with different `salt`s share no segments, so their timing tells nothing of each other.
    /// With `is_start` false, the text follows a special token.
    pub fn encode<E>(
        &self,
        text: &str,
        salt: &str,
        is_start: bool,
        tokenize: impl FnOnce(&[Segment<'_>]) -> Result<Vec<Vec<u32>>, E>,
    ) -> Result<Encoded, E> {
        let (mut pieces, mut missing, mut numbers) = (Vec::new(), Vec::new(), HashMap::default());
        let is_masked = self.special.is_masked(text);
        let mut add = |pieces: &mut Vec<Piece>, segment, position| {
            let hash = self.hasher.hash_one((segment, salt, position));
            let mut cache = self.cache.lock().unwrap_or_else(PoisonError::into_inner);
            pieces.push(match cache.get(hash, (segment, salt, position), self.cache_bytes) {
                Some(ids) => Piece::Known(ids),
                None => Piece::Missing(*numbers.entry((segment, position)).or_insert_with(|| {
                    missing.push((hash, segment, position));
                    missing.len() - 1
                })),
            });
        };
        if !self.cuts && !is_masked && is_start {
            add(&mut pieces, text, Position::Whole);
        } else {
            let (mut start, mut strips_start) = (0, false);
            for found in self.special.find(text).map(Some).chain([None]) {
                let mut segment = &text[start..found.as_ref().map_or(text.len(), |it| it.0.start)];
                if strips_start {
                    segment = segment.trim_start();
                }
                if found.as_ref().is_some_and(|it| it.1.strips[0]) {
                    segment = segment.trim_end();
                }
                if !segment.is_empty() {
                    add(
                        &mut pieces,
                        segment,
                        if start == 0 && is_start { Position::First } else { Position::Later },
                    );
                }
                if let Some((place, token)) = found {
                    pieces.push(Piece::Special(token.id));
                    (start, strips_start) = (place.end, token.strips[1]);
                }
            }
        }
        let fresh = if missing.is_empty() {
            Vec::new()
        } else {
            self.learn(&missing, salt, is_masked, tokenize)?
        };
        Ok(Encoded { pieces, fresh })
    }

    fn learn<E>(
        &self,
        missing: &[(u64, &str, Position)],
        salt: &str,
        is_masked: bool,
        tokenize: impl FnOnce(&[Segment<'_>]) -> Result<Vec<Vec<u32>>, E>,
    ) -> Result<Vec<Arc<[u32]>>, E> {
        let segments = missing.iter().map(|&(_, given, position)| {
            let text = if is_masked { self.special.unmask(given) } else { given.into() };
            Segment { spells_special: text.len() != given.len(), text, position }
        });
        let fresh: Vec<Arc<[u32]>> =
            tokenize(&segments.collect::<Vec<_>>())?.into_iter().map(Arc::from).collect();
        assert_eq!(fresh.len(), missing.len(), "the tokenizer must answer each segment");
        let mut cache = self.cache.lock().unwrap_or_else(PoisonError::into_inner);
        for (&(hash, text, position), ids) in missing.iter().zip(&fresh) {
            cache.insert(
                hash,
                Cached { text: text.into(), salt: salt.into(), position, ids: ids.clone() },
                self.cache_bytes,
            );
        }
        Ok(fresh)
    }
}
