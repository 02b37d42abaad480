//! The sink that builds a response from events.

use std::collections::BTreeMap;

use super::{Builder, Choice, Response, word};
use crate::model::event::{
    Block, CallHead, ChoiceEvent, ChoiceId, Discard, Event, Finish, Header, Member, Note, Place,
    Sink, state_of,
};
use crate::syntax::json::{Reader, quoted, write::Json};
use crate::tokens::logprobs::{Budget, Logprobs};
use crate::tokens::vocabulary::TokenId;
use crate::{Error, Limits};

/// Builds the response that events describe. Once a limit is exceeded, it takes no more.
///
/// ```
/// use tokenwire_core::Limits;
/// use tokenwire_core::model::event::{Block, ChoiceId, Sink};
/// use tokenwire_core::model::response::Collector;
///
/// let mut collector = Collector::new(Limits::DEFAULT);
/// collector.text(ChoiceId::at(0), Block::Content, "Hel");
/// collector.text(ChoiceId::at(0), Block::Content, "lo");
/// assert_eq!(collector.response().listed_choices()[0].content.whole(), "Hello");
/// ```
#[derive(Clone, Debug)]
pub struct Collector {
    response: Response,
    limits: Limits,
    error: Option<Error>,
    choices: Vec<Collected>,
    /// Room for the logprobs of one note.
    rows: Logprobs,
}

/// How the events of one choice map to the response.
#[derive(Clone, Debug, Default)]
struct Collected {
    /// Its place there, which follows the order of arrival.
    id: Option<ChoiceId>,
    /// The number there of each call that the events have numbered.
    calls: BTreeMap<usize, usize>,
    /// The first index that is above those of all its calls.
    free_index: i64,
    /// An engine's ids, which join the response as one list at each flush.
    token_ids: Vec<TokenId>,
}

impl Collector {
    /// A collector whose response is empty.
    pub fn new(limits: Limits) -> Self {
        let (response, rows) = Default::default();
        Self { response, limits, error: None, choices: Vec::new(), rows }
    }

    /// The response so far.
    #[inline]
    pub fn response(&self) -> &Response {
        &self.response
    }

    /// Why it takes no more events, if it does not.
    #[inline]
    pub fn error(&self) -> Option<&Error> {
        self.error.as_ref()
    }

    /// Makes it take no more events, unless an earlier error has.
    pub fn fail(&mut self, error: Error) {
        self.error.get_or_insert(error);
    }

    /// What has been collected of a choice, if it has had an event.
    #[inline]
    pub fn choice_so_far(&self, choice: ChoiceId) -> Option<&Choice> {
        self.response.choices.get(self.place_of(choice)?.position)
    }

    #[inline(always)]
    fn place_of(&self, choice: ChoiceId) -> Option<ChoiceId> {
        self.choices.get(choice.position)?.id
    }

    #[inline(never)]
    fn merge(&mut self, event: Event<'_>) -> Result<(), Error> {
        let discard = &mut Discard;
        let builder = &mut Builder::new(&mut self.response, &self.limits, discard);
        match event {
            Event::Start(header) => start(&header, builder.response),
            Event::Choice(choice, event) => {
                let collected = state_of(&mut self.choices, choice);
                let id = match (collected.id, event) {
                    (Some(id), _) => id,
                    (None, ChoiceEvent::Flush | ChoiceEvent::Close(_)) => return Ok(()),
                    (None, _) => *collected.id.insert(builder.open_choice(choice.index)?),
                };
                collected.merge(id, event, &mut self.rows, builder)?;
            }
            Event::Field(member) => builder.field(member),
            Event::Usage(usage) => builder.usage(usage),
            Event::Native(_) | Event::KeepAlive | Event::Error(_) | Event::End => {}
        }
        builder.check_size()
    }
}

impl Sink for Collector {
    #[inline(always)]
    fn event(&mut self, event: Event<'_>) {
        match event {
            _ if self.error.is_some() => return,
            // The size is checked with the next event of any other kind, such as the flush.
            Event::Choice(
                choice,
                ChoiceEvent::Text(block @ (Block::Content | Block::Reasoning), text),
            ) => {
                if let Some(id) = self.place_of(choice) {
                    let Response { choices, retained_bytes, .. } = &mut self.response;
                    choices[id.position].append_decoded(block, text, retained_bytes);
                    return;
                }
            }
            Event::Choice(choice, ChoiceEvent::Note(Note::TokenId(token)))
                if self.place_of(choice).is_some() =>
            {
                return self.choices[choice.position].token_ids.push(token);
            }
            _ => {}
        }
        if let Err(error) = self.merge(event) {
            self.fail(error);
        }
    }
}

impl Collected {
    fn merge(
        &mut self,
        id: ChoiceId,
        event: ChoiceEvent<'_>,
        rows: &mut Logprobs,
        builder: &mut Builder<'_, Discard>,
    ) -> Result<(), Error> {
        match event {
            ChoiceEvent::OpenCall(head) => {
                let number = self.call(id, head.number, head.index, builder)?;
                builder.call_head(id, CallHead { number, ..head }, false);
            }
            ChoiceEvent::Text(Block::Call(number), text) => {
                let number = self.call(id, number, None, builder)?;
                builder.decoded_text(id, Block::Call(number), text);
            }
            ChoiceEvent::Text(block, text) => builder.decoded_text(id, block, text),
            ChoiceEvent::Note(note) => self.note(id, note, rows, builder)?,
            ChoiceEvent::Finish(given) => finish(id, given, builder),
            ChoiceEvent::Flush if !self.token_ids.is_empty() => {
                let mut list = Vec::new();
                let value = list.integers(self.token_ids.drain(..));
                builder.member(id, Place::Choice, Member { key: b"token_ids", value });
            }
            ChoiceEvent::Flush | ChoiceEvent::Close(_) => {}
        }
        Ok(())
    }

    /// A call's number in the response. A new call keeps its index if that is free.
    fn call(
        &mut self,
        id: ChoiceId,
        number: usize,
        index: Option<usize>,
        builder: &mut Builder<'_, Discard>,
    ) -> Result<usize, Error> {
        if let Some(&known) = self.calls.get(&number) {
            return Ok(known);
        }
        let wanted = index.unwrap_or(number) as i64;
        let is_taken = builder.choice(id).calls.latest_at(wanted).is_some();
        let index = if is_taken { self.free_index } else { wanted };
        self.free_index = self.free_index.max(index.saturating_add(1));
        let opened = builder.open_call(id, index)?;
        self.calls.insert(number, opened);
        Ok(opened)
    }

    fn note(
        &mut self,
        id: ChoiceId,
        note: Note<'_>,
        rows: &mut Logprobs,
        builder: &mut Builder<'_, Discard>,
    ) -> Result<(), Error> {
        match note {
            Note::Field(..) | Note::Signatures(_) | Note::Citations(_) => {
                if let Some((place, member)) = note.as_member() {
                    self.member(id, place, member, builder)?;
                }
            }
            Note::Token(token) => {
                rows.clear();
                rows.push_scored(builder.response.api().logprobs_shape(), token);
                builder.logprobs(id, rows, b"")?;
            }
            Note::Logprobs(object) => {
                rows.clear();
                // Its source has read the same bytes, within tighter limits.
                let _ = rows.read(&mut Reader::trusted(object), Budget::new(&Limits::NONE));
                builder.logprobs(id, rows, object)?;
            }
            Note::TokenId(token) => self.token_ids.push(token),
            Note::Role("") | Note::ReasoningBlocks(_) | Note::Native(_) => {}
            Note::Role(role) => {
                builder.retain(role.len());
                builder.choice(id).role = word(role);
            }
            Note::ReasoningKey(key) => builder.choice(id).reasoning_key = Some(key),
        }
        Ok(())
    }

    fn member(
        &mut self,
        id: ChoiceId,
        place: Place,
        member: Member<'_>,
        builder: &mut Builder<'_, Discard>,
    ) -> Result<(), Error> {
        let place = match place {
            Place::Call(number) => Place::Call(self.call(id, number, None, builder)?),
            Place::Function(number) => Place::Function(self.call(id, number, None, builder)?),
            Place::Choice | Place::Message => place,
        };
        let is_token_id = place == Place::Message && member.key == b"token_id";
        match is_token_id.then(|| Reader::trusted(member.value).integer().ok()).flatten() {
            Some(token) => builder.token_id(id, token, member.value),
            None => builder.member(id, place, member),
        }
        Ok(())
    }
}

/// As for a client, what has been known with a choice stays.
fn start(header: &Header<'_>, response: &mut Response) {
    let is_early = response.choices.is_empty();
    for (known, given) in [(&mut response.id, header.id), (&mut response.model, header.model)] {
        if is_early || known.is_empty() {
            response.retained_bytes = response.retained_bytes + given.len() - known.len();
            given.clone_into(known);
        }
    }
    if is_early || response.created == 0 {
        response.created = header.created;
    }
    response.api_of_choices = Some(header.api);
}

fn finish(id: ChoiceId, given: Finish<'_>, builder: &mut Builder<'_, Discard>) {
    builder.finish(id, given);
    let native = given.native_reason.map(|reason| (&b"native_finish_reason"[..], quoted(reason)));
    let stop = given.stop_reason.map(|reason| (&b"stop_reason"[..], reason.to_json()));
    for (key, value) in native.iter().chain(&stop) {
        // A member that the source gave by name outranks the finish.
        if !builder.choice(id).extra.contains(key) {
            builder.member(id, Place::Choice, Member { key, value });
        }
    }
}
