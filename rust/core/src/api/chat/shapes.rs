//! Decides which chunks become templates, and keeps several for a stream that alternates shapes.
//!
//! Most streams need a few templates, one after another, and nothing more is spent on those. One
//! that keeps needing the full parser is watched: values that change from chunk to chunk become
//! holes, and earlier templates are kept. One of those is used again only if its fixed part would
//! still change nothing, whatever has been merged in between.

use super::chunk::{ChoiceChunk, Chunk, Member};
use super::fast_path::{FastPath, Level, MAX_FIELD_HOLES};
use super::holes::Sample;
use crate::model::event::Sink;
use crate::model::response::rules::Rule;
use crate::model::response::{Builder, Choice, Fields, Response};
use crate::syntax::body::Frame;
use crate::syntax::json::Reader;
use crate::syntax::template::Input;

/// A stream is watched once this many of its chunks have been parsed in full.
const USUAL_FULL_PARSES: u8 = 8;
const MAX_EARLIER_TEMPLATES: usize = 8;

#[derive(Clone, Debug, Default)]
pub(super) struct Shapes {
    /// The template that each event is compared with first.
    pub current: FastPath,
    full_parses: u8,
    watch: Option<Box<Watch>>,
}

#[derive(Clone, Debug, Default)]
struct Watch {
    /// What the current template takes for granted, if it may be kept.
    premises: Option<Premises>,
    /// The oldest comes first.
    earlier: Vec<(FastPath, Premises)>,
    /// The number and the `created` of the event that was last parsed in full.
    last_parsed: (u64, Option<f64>),
}

/// The fixed parts of a template that another chunk could undo.
#[derive(Clone, Debug)]
struct Premises {
    members: Vec<FixedMember>,
    /// The index on the wire by which the template finds its call.
    call_index: Option<i64>,
}

#[derive(Clone, Debug)]
struct FixedMember {
    level: Level,
    key: Box<[u8]>,
    value: Box<[u8]>,
}

/// What has to be noted of a chunk before it is merged.
pub(super) struct Before<'a> {
    calls: usize,
    changing: Vec<&'a [u8]>,
}

impl Shapes {
    /// Takes the current template out of use.
    #[inline]
    pub fn set_aside(&mut self) {
        if let Some(watch) = &mut self.watch
            && let Some(premises) = watch.premises.take()
        {
            if watch.earlier.len() == MAX_EARLIER_TEMPLATES {
                watch.earlier.remove(0);
            }
            watch.earlier.push((std::mem::take(&mut self.current), premises));
        }
        self.current.template.forget();
    }

    /// Merges `payload` if it matches an earlier template, which then becomes the current one.
    #[inline]
    pub fn replay_earlier(&mut self, payload: &[u8], builder: &mut Builder<'_, impl Sink>) -> bool {
        let Some(watch) = &mut self.watch else { return false };
        let found = watch.earlier.iter().position(|(path, premises)| {
            premises.hold(path, builder.response)
                && path.replay(payload, Input::Payload, builder).is_some()
        });
        let Some((path, premises)) = found.map(|at| watch.earlier.remove(at)) else { return false };
        (self.current, watch.premises) = (path, Some(premises));
        true
    }

    /// Looks at the event with this number, which has been parsed in full but not yet merged.
    #[inline]
    pub fn look_at<'a>(
        &mut self,
        chunk: &Chunk<'a>,
        number: u64,
        response: &Response,
    ) -> Before<'a> {
        let changing = if self.full_parses < USUAL_FULL_PARSES {
            self.full_parses += 1;
            Vec::new()
        } else {
            self.watch.get_or_insert_default().find_changing(chunk, number, response)
        };
        Before { calls: count_calls(response), changing }
    }

    /// Learns from a chunk that has now been merged.
    pub fn learn<'a>(
        &mut self,
        frame: &Frame<'a>,
        chunk: &Chunk<'a>,
        before: &Before<'a>,
        response: &Response,
    ) {
        let [choice] = chunk.choices() else { return };
        // A chunk that opens a call, or only opens the stream, is seldom followed by its like.
        let only_opens = self.full_parses == 1 && !choice.delta.has_text_or_calls();
        if only_opens || count_calls(response) > before.calls {
            return;
        }
        let sample = Sample { chunk, choice, response, changing: &before.changing };
        if self.current.learn(frame, &sample).is_some()
            && let Some(watch) = &mut self.watch
        {
            watch.premises = Premises::of(&self.current, &sample);
        }
    }
}

impl Watch {
    /// The values that differ from those of the event before, if no template matched that either.
    fn find_changing<'a>(
        &mut self,
        chunk: &Chunk<'a>,
        number: u64,
        response: &Response,
    ) -> Vec<&'a [u8]> {
        let created = Reader::trusted(chunk.created).float().ok();
        let (last_number, last_created) =
            std::mem::replace(&mut self.last_parsed, (number, created));
        let mut changing = Vec::new();
        let [choice] = chunk.choices() else { return changing };
        let Some(id) = response.find_choice(choice.index).filter(|_| number == last_number + 1)
        else {
            return changing;
        };
        changing.extend((created.is_some() && created != last_created).then_some(chunk.created));
        for (level, members) in members_by_level(chunk, choice) {
            let known = fields_at(level, response, &response.choices[id.position]);
            let has_changed = |member: &&Member<'_>| {
                let key = &*member.key.bytes();
                // The full parser gives these a meaning that depends on their value.
                !matches!(key, b"usage" | b"reasoning" | b"reasoning_content")
                    && matches!(level.rules()(key), Rule::Last)
                    && known.contains(key)
                    && known.is_changed_by(key, member.value, Rule::Last)
            };
            let changed = members.iter().filter(has_changed).take(MAX_FIELD_HOLES);
            changing.extend(changed.map(|it| it.value));
        }
        changing
    }
}

impl Premises {
    /// The premises of `path`, which was learned from `sample`, unless they are too hard to check.
    fn of(path: &FastPath, sample: &Sample<'_, '_>) -> Option<Self> {
        let Sample { chunk, choice, response, .. } = *sample;
        if path.template.is_empty() || path.block_piece.is_some() || choice.extra("usage").is_some()
        {
            return None;
        }
        let mut call_index = None;
        if let (Some(number), [fragment]) = (path.call, &choice.delta.calls[..]) {
            let id = &response.choices[path.choice.position].calls.get(number).id;
            let is_plain = fragment.extras.is_empty() && fragment.function_extras.is_empty();
            (is_plain && (fragment.id.is_empty() || fragment.id.is(id))).then_some(())?;
            call_index = Some(fragment.index?);
        }
        let mut members = Vec::new();
        for (level, given) in members_by_level(chunk, choice) {
            for Member { key, value } in given.iter().filter(|it| !sample.is_changing(it.value)) {
                if matches!(level.rules()(&key.bytes()), Rule::Last | Rule::First | Rule::Harshest)
                {
                    members.push(FixedMember {
                        level,
                        key: key.bytes().into(),
                        value: (*value).into(),
                    });
                }
            }
        }
        Some(Self { members, call_index })
    }

    fn hold(&self, path: &FastPath, response: &Response) -> bool {
        let choice = &response.choices[path.choice.position];
        self.call_index.is_none_or(|index| choice.calls.latest_at(index) == path.call)
            && self.members.iter().all(|FixedMember { level, key, value }| {
                !fields_at(*level, response, choice).is_changed_by(key, value, level.rules()(key))
            })
    }
}

fn members_by_level<'c, 'a>(
    chunk: &'c Chunk<'a>,
    choice: &'c ChoiceChunk<'a>,
) -> [(Level, &'c [Member<'a>]); 3] {
    [
        (Level::Response, &chunk.extras),
        (Level::Choice, &choice.extras),
        (Level::Message, &choice.delta.extras),
    ]
}

fn fields_at<'r>(level: Level, response: &'r Response, choice: &'r Choice) -> &'r Fields {
    match level {
        Level::Response => &response.extra,
        Level::Choice => &choice.extra,
        Level::Message => &choice.message_extra,
    }
}

/// The number of calls in the first choice, which is nearly always the only one.
fn count_calls(response: &Response) -> usize {
    response.choices.first().map_or(0, |choice| choice.calls.len())
}
