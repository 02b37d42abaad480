//! The one way in which a reader changes a response.
//!
//! Each method merges something into the response, counts the bytes that this retains, and reports
//! to the sink exactly what was new. So a writer that follows the events ends up with the same
//! response, and what a server merely repeats makes no event.

use super::rules::{self, Rule, Rules};
use super::{Choice, OpenText, Response, word};
use crate::model::event::{
    Block, CallHead, ChoiceEvent, ChoiceId, Event, Finish, Member, Note, Place, ReasoningKey, Sink,
};
use crate::syntax::json::Str;
use crate::tokens::logprobs::{Budget, Logprobs};
use crate::{Error, Limit, Limits};

/// What a token id costs here, and as an item of a Python list.
const TOKEN_ID_BYTES: usize = 44;

/// A response that is being read, together with the sink that hears of each change.
#[derive(Debug)]
pub struct Builder<'a, S> {
    /// The response so far.
    pub response: &'a mut Response,
    /// The bounds on it.
    pub limits: &'a Limits,
    /// The consumer of the events.
    pub sink: &'a mut S,
}

impl<'a, S: Sink> Builder<'a, S> {
    /// A builder that goes on with `response`.
    #[inline(always)]
    pub fn new(response: &'a mut Response, limits: &'a Limits, sink: &'a mut S) -> Self {
        Self { response, limits, sink }
    }

    /// The same builder by value, for a function that is not inlined. Passing a reference to it
    /// would force the caller to keep it in memory.
    #[inline(always)]
    pub fn reborrow(&mut self) -> Builder<'_, S> {
        Builder::new(self.response, self.limits, self.sink)
    }

    /// Counts bytes that the reader itself retains against `response_bytes`.
    #[inline]
    pub fn retain(&mut self, bytes: usize) {
        self.response.retained_bytes += bytes;
    }

    /// Tells the sink that a block is over.
    pub fn close(&mut self, choice: ChoiceId, block: Block) {
        self.sink.choice(choice, ChoiceEvent::Close(block));
    }

    /// The choice so far.
    #[inline(always)]
    pub fn choice(&mut self, choice: ChoiceId) -> &mut Choice {
        &mut self.response.choices[choice.position]
    }

    /// Fills in the parts of the header that are still unknown, from JSON values that may be
    /// missing. The start is reported if that changes anything, or if `is_new` says so.
    pub fn header(&mut self, [id, model, created]: [&[u8]; 3], is_new: bool) {
        if self.response.fill_header(id, model, created) || is_new {
            self.sink.event(Event::Start(self.response.header()));
        }
    }

    /// Replaces the usage with this JSON object, which is in chat's terms.
    #[inline]
    pub fn usage(&mut self, usage: &[u8]) {
        let response = &mut *self.response;
        response.retained_bytes = response.retained_bytes + usage.len() - response.usage.len();
        usage.clone_into(&mut response.usage);
        self.sink.event(Event::Usage(usage));
    }

    /// Merges a top-level member that the response has no place of its own for.
    #[inline]
    pub fn field(&mut self, member: Member<'_>) {
        let (fields, rule) = (&mut self.response.extra, rules::response(member.key));
        if self.sink.is_listening() && fields.is_changed_by(member.key, member.value, rule) {
            self.sink.event(Event::Field(member));
        }
        fields.merge(member.key, member.value, rule, &mut self.response.retained_bytes);
    }

    /// The choice with this index on the wire. It is added if it is new.
    #[inline]
    pub fn open_choice(&mut self, index: i64) -> Result<ChoiceId, Error> {
        if let Some(choice) = self.response.find_choice(index) {
            return Ok(choice);
        }
        let choice = self.response.add_choice(index, self.limits)?;
        self.sink.note(choice, Note::Role(""));
        Ok(choice)
    }

    /// Gives the message its role, unless it has one.
    #[inline]
    pub fn role(&mut self, choice: ChoiceId, role: Str<'_>) {
        let known = &mut self.response.choices[choice.position].role;
        if known.is_empty() && !role.is_empty() {
            *known = word(&role.decode());
            self.response.retained_bytes += known.len();
            self.sink.note(choice, Note::Role(known));
        }
    }

    /// Notes that reasoning has come under this key.
    #[inline]
    pub fn reasoning_key(&mut self, choice: ChoiceId, seen: ReasoningKey) {
        let known = &mut self.response.choices[choice.position].reasoning_key;
        let key = if known.is_none_or(|it| it == seen) { seen } else { ReasoningKey::Both };
        if known.replace(key) != Some(key) {
            self.sink.note(choice, Note::ReasoningKey(key));
        }
    }

    /// Appends a JSON string to a block. It may hold half of a surrogate pair.
    #[inline(always)]
    pub fn text(&mut self, choice: ChoiceId, block: Block, piece: Str<'_>) {
        let Response { choices, retained_bytes, .. } = &mut *self.response;
        let gained = choices[choice.position].append(block, piece, retained_bytes);
        self.sink.scanned_text(choice, block, gained, piece.as_ascii().is_none());
    }

    /// Appends text that is already decoded to a block.
    #[inline(always)]
    pub fn decoded_text(&mut self, choice: ChoiceId, block: Block, piece: &str) {
        let Response { choices, retained_bytes, .. } = &mut *self.response;
        let gained = choices[choice.position].append_decoded(block, piece, retained_bytes);
        self.sink.text(choice, block, gained);
    }

    /// Adds text to the response without reporting it.
    pub fn silent_text(&mut self, choice: ChoiceId, block: Block, piece: &str) {
        let Response { choices, retained_bytes, .. } = &mut *self.response;
        choices[choice.position].append_decoded(block, piece, retained_bytes);
    }

    /// Adds a call, and returns its number. `index` is its key on a chat wire, if it has one.
    pub fn open_call(&mut self, choice: ChoiceId, index: i64) -> Result<usize, Error> {
        let Response { choices, retained_bytes, .. } = &mut *self.response;
        choices[choice.position].calls.open(index, self.limits, retained_bytes)
    }

    /// Fills in what is still unknown of a call's head. It must follow each `open_call`, for which
    /// `is_new` is true.
    pub fn call_head(&mut self, choice: ChoiceId, given: CallHead<'_>, is_new: bool) {
        let Response { choices, retained_bytes, .. } = &mut *self.response;
        let mut head = choices[choice.position].calls.fill_head(given, retained_bytes);
        head.kind = match (is_new, head.kind) {
            (true, "") => "function",
            (true, kind) => kind,
            (false, _) => "",
        };
        if is_new || !head.id.is_empty() || !head.name.is_empty() {
            self.sink.choice(choice, ChoiceEvent::OpenCall(head));
        }
    }

    /// Merges a member of a choice, its message or a call by the usual rule for its key.
    #[inline]
    pub fn member(&mut self, choice: ChoiceId, place: Place, member: Member<'_>) {
        let rules: Rules = match place {
            Place::Choice => rules::choice,
            Place::Message => rules::message,
            Place::Call(_) | Place::Function(_) => rules::plain,
        };
        self.member_by(rules(member.key), choice, place, member);
    }

    /// Like [`member`](Self::member), by another rule.
    #[inline]
    pub fn member_by(&mut self, rule: Rule, choice: ChoiceId, place: Place, member: Member<'_>) {
        let fields = self.response.choices[choice.position].fields_mut(place);
        if self.sink.is_listening() && fields.is_changed_by(member.key, member.value, rule) {
            let is_in_message = place == Place::Message;
            let note =
                if is_in_message { Note::of_message(member) } else { Note::Field(place, member) };
            self.sink.note(choice, note);
        }
        fields.merge(member.key, member.value, rule, &mut self.response.retained_bytes);
    }

    /// Like [`member`](Self::member), for a list of reasoning blocks in the message that is known to
    /// add only `piece` to the text that is `open`.
    #[inline]
    pub(crate) fn block_text(
        &mut self,
        choice: ChoiceId,
        list: Member<'_>,
        open: OpenText,
        piece: Str<'_>,
    ) {
        self.sink.note(choice, Note::of_message(list));
        let Response { choices, retained_bytes, .. } = &mut *self.response;
        open.append(&mut choices[choice.position].message_extra, piece, retained_bytes);
    }

    /// Appends the id of one token, which the server spelled as `text`.
    #[inline]
    pub fn token_id(&mut self, choice: ChoiceId, id: u32, text: &[u8]) {
        self.choice(choice).delta_token_ids.push(id);
        self.response.retained_bytes += TOKEN_ID_BYTES;
        self.sink
            .note(choice, Note::Field(Place::Message, Member { key: b"token_id", value: text }));
    }

    /// Appends rows of logprobs. `object` is the JSON that they were read from, if there is one.
    pub fn logprobs(
        &mut self,
        choice: ChoiceId,
        rows: &Logprobs,
        object: &[u8],
    ) -> Result<(), Error> {
        let state = &mut self.response.choices[choice.position];
        if state.logprobs.is_none() && !rows.has_lists() {
            return Ok(());
        }
        let segments = state.logprobs.get_or_insert_default();
        if segments.size() + rows.size() > Budget::MAX_SIZE {
            return Err(Error::Limit(Limit::ResponseBytes, Budget::MAX_SIZE));
        }
        let checkpoint = segments.open_mut().checkpoint();
        segments.open_mut().append(rows);
        if !state.content.is_empty() {
            segments.note_earlier_text(checkpoint);
        }
        self.response.retained_bytes += rows.size();
        if self.sink.is_listening() {
            let mut written = Vec::new();
            if object.is_empty() {
                rows.write_chat(&mut written);
            }
            let object = if object.is_empty() { &written } else { object };
            self.sink.note(choice, Note::Logprobs(object));
        }
        Ok(())
    }

    /// Ends a choice, unless it has already ended for the same reason. The native reason and the
    /// stop reason are only reported, so the reader must also merge them as members.
    pub fn finish(&mut self, choice: ChoiceId, finish: Finish<'_>) {
        let known = &mut self.response.choices[choice.position].finish_reason;
        if finish.reason.is_empty() || finish.reason == known {
            return;
        }
        self.response.retained_bytes += finish.reason.len();
        self.response.retained_bytes -= std::mem::replace(known, word(finish.reason)).len();
        for block in [Block::Reasoning, Block::Content, Block::Refusal] {
            self.settle(choice, block);
        }
        self.sink.choice(choice, ChoiceEvent::Finish(finish));
    }

    /// Tells the sink that the frame has no more for this choice.
    #[inline(always)]
    pub fn flush(&mut self, choice: ChoiceId) {
        self.sink.choice(choice, ChoiceEvent::Flush);
    }

    /// Reports that the response is complete.
    pub fn end(&mut self) {
        if !self.sink.is_listening() {
            return;
        }
        for position in 0..self.response.choices.len() {
            let state = &self.response.choices[position];
            let (choice, calls) = (ChoiceId { position, index: state.index }, state.calls.len());
            let texts = [Block::Reasoning, Block::Content, Block::Refusal].into_iter();
            for block in texts.chain((0..calls).map(Block::Call)) {
                if self.choice(choice).ends_in_half_pair(block) {
                    self.sink.text(choice, block, "\u{FFFD}");
                    self.flush(choice);
                }
            }
        }
        self.sink.event(Event::End);
    }

    /// Gives up waiting for the second half of a surrogate pair.
    fn settle(&mut self, choice: ChoiceId, block: Block) {
        if self.choice(choice).ends_in_half_pair(block) {
            self.decoded_text(choice, block, "");
        }
    }

    /// Fails if the response now retains more than its limit.
    pub fn check_size(&self) -> Result<(), Error> {
        self.limits.check(Limit::ResponseBytes, self.response.retained_bytes)
    }
}
