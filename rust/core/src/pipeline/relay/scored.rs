//! The logprobs and token ids of one chunk, held until its text shows which the client may have.
//!
//! They come before the text, and would spell out what a stop string cuts off and any reasoning that
//! is hidden. So where a chunk has such text, they are cut by token and each goes with its own piece.

use std::ops::Range;

use crate::Limits;
use crate::model::event::{ChoiceId, Member, Note, Place, Sink};
use crate::syntax::json::{self, Reader, write::Json};
use crate::tokens::logprobs::{Budget, Logprobs, Section};

/// The members of a choice or of its delta that give the ids of its tokens.
const ID_KEYS: [&[u8]; 6] = [
    b"token_ids",
    b"token_id",
    b"response_token_ids",
    b"output_token_ids_logprobs",
    b"output_token_sampling_mask",
    b"output_token_sampling_logprobs",
];

#[derive(Debug, Default)]
pub(super) struct Scored {
    logprobs: Vec<u8>,
    ids: Vec<(Place, &'static [u8], Vec<u8>)>,
}

impl Scored {
    pub fn is_empty(&self) -> bool {
        self.logprobs.is_empty() && self.ids.is_empty()
    }

    /// Whether a note is one of those that are held here.
    pub fn takes(note: &Note<'_>) -> bool {
        match note {
            Note::Field(Place::Choice | Place::Message, member) => ID_KEYS.contains(&member.key),
            _ => matches!(note, Note::Logprobs(_)),
        }
    }

    /// Whether `note` would replace logprobs that are held.
    pub fn clashes_with(&self, note: &Note<'_>) -> bool {
        matches!(note, Note::Logprobs(_)) && !self.logprobs.is_empty()
    }

    /// Whether the ids show that all notes are about one token.
    pub fn has_one_id(&self) -> bool {
        self.ids.iter().any(|(.., ids)| !ids.contains(&b','))
    }

    pub fn hold(&mut self, note: Note<'_>, hides_reasoning: bool) {
        match note {
            Note::Logprobs(object) if hides_reasoning => {
                write_without(object, Section::Reasoning.key(), &mut self.logprobs)
            }
            Note::Logprobs(object) => _ = self.logprobs.raw(object),
            Note::Field(place, Member { key, value }) => {
                let key = ID_KEYS.into_iter().find(|&it| it == key);
                self.ids.extend(key.map(|key| (place, key, value.to_vec())));
            }
            _ => {}
        }
    }

    pub fn send(&self, choice: ChoiceId, sink: &mut impl Sink) {
        if !self.logprobs.is_empty() {
            sink.note(choice, Note::Logprobs(&self.logprobs));
        }
        for (place, key, value) in &self.ids {
            sink.note(choice, Note::Field(*place, Member { key, value }));
        }
    }

    pub fn clear(&mut self) {
        crate::recycle(&mut self.logprobs, 4 << 10);
        self.ids.clear();
    }

    /// Each token of `text` with its piece of that, if the logprobs spell it. With
    /// `follows_reasoning`, they start with other tokens, which are left out.
    pub fn by_token<'t>(
        &self,
        text: &'t str,
        follows_reasoning: bool,
    ) -> Option<Vec<(Self, &'t str)>> {
        let mut rows = Logprobs::default();
        // The reader has just read the same bytes, within tighter limits.
        rows.read(&mut Reader::trusted(&self.logprobs), Budget::new(&Limits::NONE)).ok()?;
        rows.rows().all(|row| row.section() == Section::Content).then_some(())?;
        let (mut spelled, mut tokens) = (Vec::new(), Vec::<Range<usize>>::new());
        for row in rows.rows() {
            let start = spelled.len();
            tokens.push(start..spelled.raw(row.sampled().true_bytes()).len());
        }
        let start = match follows_reasoning {
            true => memchr::memmem::rfind(&spelled, text.as_bytes())?,
            false => 0,
        };
        let first = tokens.partition_point(|token| token.start < start && token.end <= start);
        let (mut pieces, mut given, mut reached) = (Vec::new(), 0, 0);
        for token in &tokens[first..] {
            let token = &spelled[token.start.max(start)..token.end];
            // The first token may have lost its space, and a special token has no text.
            let forms = [Some(token), token.strip_prefix(b" ").filter(|_| reached == 0)];
            let rest = &text.as_bytes()[reached..];
            reached +=
                forms.into_iter().flatten().find(|it| rest.starts_with(it)).map_or(0, <[u8]>::len);
            let end = (given..=reached).rfind(|&end| text.is_char_boundary(end))?;
            pieces.push(&text[std::mem::replace(&mut given, end)..end]);
        }
        (given == text.len()).then_some(())?;
        let mut notes: Vec<_> = self.split(tokens.len())?.into_iter().skip(first).collect();
        if tokens.get(first)?.start < start
            && !spelled[tokens[first].start..start].trim_ascii().is_empty()
        {
            notes[0].clear();
        }
        Some(notes.into_iter().zip(pieces).collect())
    }

    /// The notes of each of `count` tokens, unless the ids are of other tokens than the logprobs.
    fn split(&self, count: usize) -> Option<Vec<Self>> {
        let mut tokens: Vec<_> =
            (0..count).map(|_| Self { logprobs: b"{".into(), ids: Vec::new() }).collect();
        let each_item = |list| {
            let mut items = Vec::new();
            json::items(list, |item| items.push([b"[", item, b"]"].concat()));
            Some(items).filter(|items| items.len() == count)
        };
        // Both shapes of logprobs are objects of lists with an item for each token.
        let mut is_split = false;
        json::members(&self.logprobs, |key, list| {
            for (token, item) in tokens.iter_mut().zip(each_item(list).unwrap_or_default()) {
                token.logprobs.key(key.bytes()).raw(item);
                is_split = true;
            }
        });
        tokens.iter_mut().for_each(|token| _ = token.logprobs.raw("}"));
        for (place, key, list) in &self.ids {
            let items = if count == 1 { vec![list.clone()] } else { each_item(list)? };
            for (token, item) in tokens.iter_mut().zip(items) {
                token.ids.push((*place, key, item));
            }
        }
        is_split.then_some(tokens)
    }
}

/// Copies a checked object without its member `name`.
fn write_without(object: &[u8], name: &str, out: &mut Vec<u8>) {
    out.raw("{");
    json::members(object, |key, value| {
        if !key.is(name) {
            out.key(key.bytes()).raw(value);
        }
    });
    out.raw("}");
}
