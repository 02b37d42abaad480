//! The events in the middle of the core, through which every source meets every destination.
//!
//! A reader turns an upstream's bytes into events, and the decoder does the same for an engine's
//! token ids. A [`Sink`] consumes them: it writes them in some API, or reports them as deltas.
//!
//! Events come in the order of the answer and borrow all that they hold, so making one allocates
//! nothing. Their text is whole UTF-8. Whatever has no type of its own here is checked JSON text in
//! chat's terms, because that is the one shape in which tokenwire reports every API.

mod api;
mod delta;
mod error_kind;
mod failure;
mod finish;

pub use api::Api;
pub use delta::{CallDelta, Delta, Deltas};
pub use error_kind::ErrorKind;
pub use failure::Failure;
pub use finish::{Cause, Finish, Outcome, StopReason};

use crate::tokens::logprobs::ScoredToken;
use crate::tokens::vocabulary::TokenId;

/// One thing that happened in a response.
#[derive(Clone, Copy, Debug)]
pub enum Event<'a> {
    /// The response has begun. This comes again if a part of the header arrives late.
    Start(Header<'a>),
    /// Something happened in one choice.
    Choice(ChoiceId, ChoiceEvent<'a>),
    /// A top-level member that is new or has changed, such as a vendor's field.
    Field(Member<'a>),
    /// The usage so far, as a JSON object. It replaces any earlier one.
    Usage(&'a [u8]),
    /// An SSE event that only the clients of its own API understand.
    Native(NativeEvent<'a>),
    /// The upstream is alive but has nothing to say.
    KeepAlive,
    /// The response has failed. A writer writes nothing after this.
    Error(Failure<'a>),
    /// The response is complete.
    End,
}

/// What identifies a response. Empty text and 0 stand for what is not known.
#[derive(Clone, Copy, Debug)]
pub struct Header<'a> {
    /// The API that the events come from.
    pub api: Api,
    /// The response's id.
    pub id: &'a str,
    /// The name of the model.
    pub model: &'a str,
    /// When the response was made, in seconds since 1970.
    pub created: i64,
}

/// Which choice an event belongs to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ChoiceId {
    /// A small number, below the limit on choices, by which a sink can find its own state.
    pub position: usize,
    /// The choice's `index` on the wire, which a server may choose freely.
    pub index: i64,
}

impl ChoiceId {
    /// The choice whose index is its position.
    pub fn at(position: usize) -> Self {
        Self { position, index: position as i64 }
    }
}

/// One thing that happened in a choice.
#[derive(Clone, Copy, Debug)]
pub enum ChoiceEvent<'a> {
    /// A call has begun. This comes again if its id or name arrives late.
    OpenCall(CallHead<'a>),
    /// A piece of a block's text, never empty. A block of text opens with its first piece.
    Text(Block, &'a str),
    /// Something that is said about the text.
    Note(Note<'a>),
    /// A block is over. Chat never says so, and its blocks may interleave.
    Close(Block),
    /// The choice has ended. Some servers go on to send more text, or another reason.
    Finish(Finish<'a>),
    /// The source has no more for this choice just now, so a writer should send what it has.
    Flush,
}

/// A part of a choice that is made of text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Block {
    /// The answer itself.
    Content,
    /// The model's reasoning.
    Reasoning,
    /// The model's explanation of why it will not answer.
    Refusal,
    /// The arguments of the call with this number. Numbers are below the limit on calls.
    Call(usize),
}

/// What is newly known about a call. Empty text stands for what is not.
#[derive(Clone, Copy, Debug, Default)]
pub struct CallHead<'a> {
    /// The number that the call's later events carry.
    pub number: usize,
    /// The call's `index` in a chat upstream, which decides the order of the calls.
    pub index: Option<usize>,
    /// The id by which the client answers the call.
    pub id: &'a str,
    /// The call's type, such as `function` or `custom`. It is always given when the call opens.
    pub kind: &'a str,
    /// The name of the tool.
    pub name: &'a str,
}

/// Something that is said about a choice's text.
#[derive(Clone, Copy, Debug)]
pub enum Note<'a> {
    /// The message's role. A reader gives it once the choice appears, empty if the server has not.
    Role(&'a str),
    /// The key under which the reasoning comes.
    ReasoningKey(ReasoningKey),
    /// An upstream's `logprobs` object, in chat's shape or the legacy one. It precedes its text.
    Logprobs(&'a [u8]),
    /// The logprobs of one token from an engine. They precede the token's text.
    Token(&'a ScoredToken<'a>),
    /// The id of one token from an engine.
    TokenId(TokenId),
    /// Signed or encrypted reasoning: a list of pieces of OpenRouter's `reasoning_details`.
    Signatures(&'a [u8]),
    /// A message's `reasoning_details` or `thinking_blocks`, whose items hold all of the reasoning
    /// that follows. It only tells where the blocks end: the text and the list still come as usual.
    ReasoningBlocks(Member<'a>),
    /// A list of chat's `annotations`.
    Citations(&'a [u8]),
    /// Any other member, such as audio or a vendor's field.
    Field(Place, Member<'a>),
    /// A part of the response as its own API spelled it, such as a block that chat has no place for.
    /// It reaches only a writer of that same API, and the key means what those two agree on.
    Native(Member<'a>),
}

impl<'a> Note<'a> {
    /// The note for a member of a chat message.
    pub fn of_message(member: Member<'a>) -> Self {
        match member.key {
            b"reasoning_details" => Self::Signatures(member.value),
            b"annotations" => Self::Citations(member.value),
            _ => Self::Field(Place::Message, member),
        }
    }

    /// The place and member under which chat has this note, if it is a plain member there.
    pub fn as_member(&self) -> Option<(Place, Member<'a>)> {
        let in_message = |key, value| Some((Place::Message, Member { key, value }));
        match *self {
            Self::Signatures(value) => in_message(b"reasoning_details", value),
            Self::Citations(value) => in_message(b"annotations", value),
            Self::Field(place, member) => Some((place, member)),
            _ => None,
        }
    }
}

/// The key under which a chat message has its reasoning.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ReasoningKey {
    /// `reasoning_content`.
    #[default]
    ReasoningContent,
    /// `reasoning`.
    Reasoning,
    /// The same text under each.
    Both,
}

impl ReasoningKey {
    /// The keys as they are spelled.
    pub fn names(self) -> &'static [&'static str] {
        match self {
            Self::ReasoningContent => &["reasoning_content"],
            Self::Reasoning => &["reasoning"],
            Self::Both => &["reasoning_content", "reasoning"],
        }
    }
}

/// The object of a chat choice that a member belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Place {
    /// The choice itself.
    Choice,
    /// Its message.
    Message,
    /// The call with this number.
    Call(usize),
    /// The `function` of the call with this number.
    Function(usize),
}

/// A member of a JSON object.
#[derive(Clone, Copy, Debug)]
pub struct Member<'a> {
    /// Its key, as UTF-8.
    pub key: &'a [u8],
    /// Its value, as checked JSON text that may span lines.
    pub value: &'a [u8],
}

/// An SSE event as it came.
#[derive(Clone, Copy, Debug)]
pub struct NativeEvent<'a> {
    /// Its `event:` field.
    pub name: &'a str,
    /// Its data.
    pub data: &'a str,
    /// Its comment lines, in which Dynamo sends annotations.
    pub comments: &'a [String],
}

/// A consumer of events.
///
/// ```
/// use tokenwire_core::model::event::{Block, ChoiceEvent, ChoiceId, Event, Sink};
///
/// struct Answer(String);
///
/// impl Sink for Answer {
///     fn event(&mut self, event: Event<'_>) {
///         if let Event::Choice(_, ChoiceEvent::Text(Block::Content, text)) = event {
///             self.0 += text;
///         }
///     }
/// }
///
/// let mut answer = Answer(String::new());
/// answer.text(ChoiceId::at(0), Block::Reasoning, "Hm.");
/// answer.text(ChoiceId::at(0), Block::Content, "Hi");
/// assert_eq!(answer.0, "Hi");
/// ```
pub trait Sink {
    /// Consumes the next event.
    fn event(&mut self, event: Event<'_>);

    /// Whether events are wanted at all. If not, a source may skip the work of making them.
    #[inline(always)]
    fn is_listening(&self) -> bool {
        true
    }

    /// Whether the source's items are written as items again, so that their texts need no separator.
    #[inline(always)]
    fn keeps_items(&self) -> bool {
        false
    }

    /// Consumes an event of one choice.
    #[inline(always)]
    fn choice(&mut self, choice: ChoiceId, event: ChoiceEvent<'_>) {
        self.event(Event::Choice(choice, event));
    }

    /// Consumes a piece of text, unless it is empty.
    #[inline(always)]
    fn text(&mut self, choice: ChoiceId, block: Block, text: &str) {
        if !text.is_empty() {
            self.choice(choice, ChoiceEvent::Text(block, text));
        }
    }

    /// Like [`text`](Self::text), from a source that may know that JSON can hold it as it is.
    #[inline(always)]
    fn scanned_text(
        &mut self,
        choice: ChoiceId,
        block: Block,
        text: &str,
        _may_need_escapes: bool,
    ) {
        self.text(choice, block, text);
    }

    /// Consumes a note.
    #[inline(always)]
    fn note(&mut self, choice: ChoiceId, note: Note<'_>) {
        self.choice(choice, ChoiceEvent::Note(note));
    }
}

/// The sink for when nobody listens. The compiler removes all work that is done for it.
#[derive(Clone, Copy, Debug)]
pub struct Discard;

impl Sink for Discard {
    #[inline(always)]
    fn event(&mut self, _: Event<'_>) {}

    #[inline(always)]
    fn is_listening(&self) -> bool {
        false
    }
}

/// The item at `position` of a sink's list of choices, which grows to hold it.
#[inline]
pub fn state_of<T: Default>(states: &mut Vec<T>, choice: ChoiceId) -> &mut T {
    if states.len() <= choice.position {
        states.reserve_exact(usize::from(states.is_empty()));
        states.resize_with(choice.position + 1, T::default);
    }
    &mut states[choice.position]
}
