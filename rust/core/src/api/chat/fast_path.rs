//! Chat's template: the parts of a chunk that may vary, and what to do with them.
//!
//! This is sound because merging a chunk's fixed part a second time changes nothing: whatever would
//! add up is a hole, or rules the chunk out. `holes` sees to that. A template goes out of use on
//! every full parse, and `shapes` takes it up again only if this still holds.

use super::chunk::{Texts, may_outgrow_room};
use super::merge::{self, has_counts};
use crate::Limit;
use crate::model::event::{Block, ChoiceId, Member, Note, Place, Sink};
use crate::model::response::rules::{self, Rules};
use crate::model::response::{Builder, OpenText};
use crate::syntax::json::{Reader, Str};
use crate::syntax::template::{Input, Template};
use crate::tokens::logprobs::{Budget, Checkpoint};

pub(super) const MAX_FIELD_HOLES: usize = 3;

/// Where a field sits. The value is the number of containers around it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Level {
    Response = 1,
    Choice = 3,
    Message = 4,
}

impl Level {
    pub fn rules(self) -> Rules {
        match self {
            Self::Response => rules::response,
            Self::Choice => rules::choice,
            Self::Message => rules::message,
        }
    }
}

/// What a hole holds. A hole for a string lies between its quotes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Hole {
    Content,
    Refusal,
    Reasoning,
    ReasoningContent,
    Arguments,
    /// The text in a list of reasoning blocks. See [`BlockPiece`].
    BlockText,
    IgnoredString,
    Ignored(Level),
    /// A `message` beside the delta, which is only a copy as long as the delta has text.
    Message,
    Index,
    TokenId,
    Logprobs,
    Usage,
    /// The field at this position in `FastPath::fields`.
    Field(u8),
}

/// A field that is one piece of a reasoning block, as when `reasoning_details` mirrors the reasoning.
/// Only its text is a hole.
#[derive(Clone, Copy, Debug)]
pub(super) struct BlockPiece {
    /// The field's position in `FastPath::fields`.
    pub field: usize,
    pub open: OpenText,
    /// How many bytes of the field's value come before the hole, and how many after it.
    pub margins: (usize, usize),
}

#[derive(Clone, Debug, Default)]
pub(super) struct FastPath {
    pub template: Template<Hole>,
    pub fields: Vec<(Level, Box<[u8]>)>,
    pub block_piece: Option<BlockPiece>,
    pub choice: ChoiceId,
    /// The number of the call that the chunk has a fragment of.
    pub call: Option<usize>,
    /// The block of the only hole that is not ignored, if that holds text, as in most chunks of most
    /// streams.
    pub only_text: Option<Block>,
}

/// What the holes of one event held.
#[derive(Default)]
struct Filling<'a> {
    choice: ChoiceId,
    texts: Texts<'a>,
    arguments: Option<Str<'a>>,
    block_text: Option<Str<'a>>,
    token_id: Option<(u32, &'a [u8])>,
    has_message: bool,
    usage: &'a [u8],
    fields: [&'a [u8]; MAX_FIELD_HOLES],
    /// Logprobs are read straight into place. This is their state and size before that.
    logprobs: Option<(Checkpoint, usize)>,
    logprobs_text: &'a [u8],
}

impl FastPath {
    /// Merges the event at the start of `input` if it matches, and returns its length.
    #[inline(always)]
    pub fn replay(
        &self,
        input: &[u8],
        kind: Input,
        builder: &mut Builder<'_, impl Sink>,
    ) -> Option<usize> {
        match self.only_text {
            Some(Block::Content) => self.replay_text(Block::Content, input, kind, builder),
            Some(block) => self.replay_other_text(block, input, kind, builder.reborrow()),
            None => self.replay_any(input, kind, builder.reborrow()),
        }
    }

    /// This stays out of line, so that the loop over content is as small as it can be.
    #[inline(never)]
    fn replay_other_text(
        &self,
        block: Block,
        input: &[u8],
        kind: Input,
        mut builder: Builder<'_, impl Sink>,
    ) -> Option<usize> {
        self.replay_text(block, input, kind, &mut builder)
    }

    #[inline(always)]
    fn replay_text(
        &self,
        block: Block,
        input: &[u8],
        kind: Input,
        builder: &mut Builder<'_, impl Sink>,
    ) -> Option<usize> {
        let mut piece = Str::default();
        let length = self.template.match_event(
            input,
            kind,
            builder.limits,
            #[inline(always)]
            |hole, rest| {
                let text = rest.string()?;
                if hole != Hole::IgnoredString {
                    piece = text;
                }
                Some(text.raw().len())
            },
        )?;
        if let Block::Call(number) = block {
            builder.choice(self.choice).calls.set_current(number);
        }
        builder.text(self.choice, block, piece);
        builder.flush(self.choice);
        Some(length)
    }

    #[inline(never)]
    fn replay_any(
        &self,
        input: &[u8],
        kind: Input,
        mut builder: Builder<'_, impl Sink>,
    ) -> Option<usize> {
        let (mut filling, limits) =
            (Filling { choice: self.choice, ..Filling::default() }, builder.limits);
        let length = self.template.match_event(
            input,
            kind,
            limits,
            #[inline(always)]
            |hole, rest| {
                let text = match hole {
                    Hole::Content => filling.texts.content.insert(rest.string()?),
                    Hole::Refusal => filling.texts.refusal.insert(rest.string()?),
                    Hole::Reasoning => filling.texts.reasoning.insert(rest.string()?),
                    Hole::ReasoningContent => {
                        filling.texts.reasoning_content.insert(rest.string()?)
                    }
                    Hole::Arguments => filling.arguments.insert(rest.string()?),
                    Hole::BlockText => filling.block_text.insert(rest.string()?),
                    Hole::IgnoredString => &mut rest.string()?,
                    _ => return self.fill(hole, rest.bytes(), &mut filling, &mut builder),
                };
                Some(text.raw().len())
            },
        );
        let needs_message = filling.has_message && filling.texts.is_empty();
        let length = length.filter(|&length| !needs_message && !may_outgrow_room(length, limits));
        if length.is_some() {
            if let (Some(piece), Some(text)) = (&self.block_piece, filling.block_text) {
                let start = text.raw().as_ptr().addr() - input.as_ptr().addr();
                let end = start + text.raw().len();
                filling.fields[piece.field] =
                    &input[start - piece.margins.0..end + piece.margins.1];
            }
            self.commit(&filling, &mut builder);
        } else if let Some((checkpoint, _)) = filling.logprobs {
            builder.choice(filling.choice).logprobs.as_mut()?.open_mut().restore(checkpoint);
        }
        length
    }

    /// Reads a hole that holds a whole value from the start of `rest`, and returns its length.
    #[inline(always)]
    fn fill<'a>(
        &self,
        hole: Hole,
        rest: &'a [u8],
        filling: &mut Filling<'a>,
        builder: &mut Builder<'_, impl Sink>,
    ) -> Option<usize> {
        let level = match hole {
            Hole::Ignored(level) => level,
            Hole::Field(field) => self.fields[usize::from(field)].0,
            Hole::Usage => Level::Response,
            _ => Level::Choice,
        };
        let depth_left = builder.limits.get(Limit::JsonDepth) - level as usize;
        let mut reader = Reader::within_line(rest, depth_left);
        match hole {
            Hole::Ignored(_) => drop(reader.skip().ok()?),
            Hole::Message => {
                reader.skip().ok()?;
                filling.has_message = true;
            }
            Hole::TokenId => {
                filling.token_id =
                    Some((reader.integer().ok()?, rest[..reader.position()].trim_ascii()));
            }
            Hole::Field(field) => filling.fields[usize::from(field)] = reader.skip().ok()?,
            Hole::Usage => filling.usage = reader.skip().ok().filter(|usage| has_counts(usage))?,
            Hole::Index => filling.choice = builder.response.find_choice(reader.integer().ok()?)?,
            Hole::Logprobs => {
                let budget = Budget::new(builder.limits);
                let segments = builder.choice(filling.choice).logprobs.as_mut()?;
                filling.logprobs = Some((segments.open_mut().checkpoint(), segments.size()));
                let budget = segments.open_budget(budget);
                segments.open_mut().read(&mut reader, budget).ok()?;
                filling.logprobs_text = rest[..reader.position()].trim_ascii();
            }
            _ => return None,
        }
        Some(reader.position())
    }

    /// Merges what the holes held, in the order of a full parse.
    #[inline(always)]
    fn commit(&self, filling: &Filling<'_>, builder: &mut Builder<'_, impl Sink>) {
        let id = filling.choice;
        if !filling.usage.is_empty() {
            builder.usage(filling.usage);
        }
        self.commit_fields(Level::Response, filling, builder);
        if let Some((checkpoint, size_before)) = filling.logprobs {
            let choice = &mut builder.response.choices[id.position];
            if let Some(segments) = &mut choice.logprobs {
                builder.response.retained_bytes += segments.size() - size_before;
                if !choice.content.is_empty() {
                    segments.note_earlier_text(checkpoint);
                }
            }
            builder.sink.note(id, Note::Logprobs(filling.logprobs_text));
        }
        self.commit_fields(Level::Choice, filling, builder);
        merge::reasoning(&filling.texts, id, builder);
        self.commit_fields(Level::Message, filling, builder);
        if let Some((token_id, text)) = filling.token_id {
            builder.token_id(id, token_id, text);
        }
        merge::answer(&filling.texts, id, builder);
        if let Some(number) = self.call {
            builder.choice(id).calls.set_current(number);
            builder.text(id, Block::Call(number), filling.arguments.unwrap_or_default());
        }
        builder.flush(id);
    }

    #[inline(always)]
    fn commit_fields(
        &self,
        at: Level,
        filling: &Filling<'_>,
        builder: &mut Builder<'_, impl Sink>,
    ) {
        for (field, (_, key)) in self.fields.iter().enumerate().filter(|(_, it)| it.0 == at) {
            let (id, member) = (filling.choice, Member { key, value: filling.fields[field] });
            match (at, &self.block_piece) {
                (Level::Response, _) => builder.field(member),
                (Level::Choice, _) => builder.member(id, Place::Choice, member),
                (Level::Message, Some(piece)) if piece.field == field => {
                    builder.block_text(
                        id,
                        member,
                        piece.open,
                        filling.block_text.unwrap_or_default(),
                    );
                }
                (Level::Message, _) => builder.member(id, Place::Message, member),
            }
        }
    }
}
