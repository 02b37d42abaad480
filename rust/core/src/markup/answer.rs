//! The answer proper, which is content with calls in it.
//!
//! Content is passed on up to a byte that could start a marker. From there on, markers and white
//! space are held until a call's head follows them, which makes them markup, or something else does,
//! which makes them content. After a call, its closers are dropped in whatever order they come.

use super::body::{Draft, attribute};
use super::call::{Call, Doubts, Outcome, Tally};
use super::emitter::Emitter;
use super::ids;
use super::input::{Decided, End, Input, Unread};
use super::options::{Forced, Parsers};
use super::pattern::{self, Holes, Patterns, is_space};
use super::table::{Body, FORCED_CALLS, Pair, Shape, Syntax, ToolFormat};
use crate::model::event::Block;
use crate::tokens::classes::ByteSet;

/// More white space than this, around markers that may begin a call, makes them content.
const MAX_HELD_MARKUP: usize = 1024;

/// What an engine writes when it is held to the schema of one function.
const FORCED_ARGUMENTS: Shape = Shape { head: &[], body: Body::Literal(Syntax::Json), close: &[] };

#[derive(Clone, Debug)]
enum Place {
    InContent,
    /// Among markers, after something that limits which of them can come.
    After(Last),
    InCall(Box<Call>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Last {
    Nothing,
    Content,
    Opener,
    /// The bracket of a list, without any opener before it.
    Bracket,
    /// A call, or a closer after one.
    Call,
}

/// The innermost pair of markers that is open.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Depth {
    #[default]
    Outside,
    Section,
    Call,
}

#[derive(Clone, Copy, Debug, Default)]
struct Nesting {
    depth: Depth,
    is_in_list: bool,
}

#[derive(Clone, Debug)]
pub(super) struct Answer {
    format: &'static ToolFormat,
    /// The bytes with which a marker, or the padding before one, can start in content.
    special: ByteSet,
    unread: Unread,
    place: Place,
    /// Markers and white space that may yet turn out to be content.
    held: String,
    nesting: Nesting,
    /// How the last call has left the nesting, to which it returns if `held` is content.
    settled_nesting: Nesting,
    /// What may close the body of the last call.
    body_closers: Patterns,
    /// The last call has gone out as content, and so do its closers.
    is_after_refusal: bool,
    /// The markers around the content, whose opener is left out once it has been seen.
    wrapper: Pair,
    pub tally: Tally,
    /// The call was the arguments of a function that the request had named.
    pub is_named_call: bool,
}

impl Answer {
    /// An answer in which calls are written in `format`.
    pub fn new(parsers: &Parsers, format: &'static ToolFormat) -> Self {
        let wrapper = parsers.reasoning.map_or(Pair::NONE, |format| format.answer);
        let tag_heads =
            format.shapes.iter().filter(|it| it.has_tag_for_head()).flat_map(|it| it.head);
        let markers = format.section.patterns().chain(format.call.patterns()).chain(tag_heads);
        let special = pattern::first_bytes(
            markers.chain(parsers.ignored.into_iter().flatten()).chain(wrapper.close),
        );
        let is_plain = special == ByteSet::EMPTY
            && format.shapes.is_empty()
            && parsers.forced == Forced::Nothing;
        let is_padded =
            !(format.shapes.is_empty() || format.is_unpadded) || !wrapper.close.is_empty();
        Self {
            format,
            special: if is_padded { special.with(b'\n') } else { special },
            unread: Unread::default(),
            place: if is_plain { Place::InContent } else { Place::After(Last::Nothing) },
            held: String::new(),
            nesting: Nesting::default(),
            settled_nesting: Nesting::default(),
            body_closers: &[],
            is_after_refusal: false,
            wrapper,
            tally: Tally::default(),
            is_named_call: false,
        }
    }

    /// Begins the body of another message, in which calls are written in `format`.
    pub fn restart(&mut self, format: &'static ToolFormat, parsers: &Parsers) {
        *self = Self {
            tally: self.tally,
            is_named_call: self.is_named_call,
            ..Self::new(parsers, format)
        };
    }

    /// Makes this answer the body of a message that is addressed to the tool called `name`.
    pub fn address_to(&mut self, name: &str, out: &mut Emitter<'_>) {
        if let Some(shape) = self.format.shapes.first().filter(|shape| shape.head.is_empty()) {
            self.start_call(shape, Holes { name, ..Holes::default() }, Doubts::default(), out);
        }
    }

    /// Takes the start of the answer, which the prompt has written.
    pub fn continue_after(&mut self, prefill: &str) {
        let prefill = Input { text: prefill, end: End::Natural }.after_space();
        if matches!(prefill.has(self.wrapper.open), Ok(true)) {
            self.wrapper.open = &[];
        }
    }

    pub fn is_in_call(&self) -> bool {
        matches!(self.place, Place::InCall(_))
    }

    /// The block that text goes to as it is, and the bytes that it must not have for that.
    #[inline]
    pub fn passage(&self) -> Option<(Block, ByteSet)> {
        match &self.place {
            _ if !self.unread.is_empty() => None,
            Place::InContent => Some((Block::Content, self.special)),
            Place::InCall(call) => call.passage(),
            Place::After(_) => None,
        }
    }

    #[inline]
    pub fn push(&mut self, piece: &str, out: &mut Emitter<'_>) {
        self.feed(piece, End::NotYet, out);
    }

    fn feed(&mut self, piece: &str, end: End, out: &mut Emitter<'_>) {
        let mut unread = std::mem::take(&mut self.unread);
        unread.feed(piece, end, |input| self.step(input, out));
        self.unread = unread;
    }

    /// The text ends here, so whatever is held goes out.
    pub fn finish(&mut self, end: End, out: &mut Emitter<'_>) {
        self.feed("", end, out);
        // The end of the turn then takes the place of the wrapper's closer, and has its padding.
        let is_closer_left_out = end.is_natural()
            && self.wrapper.open.is_empty()
            && !self.wrapper.close.is_empty()
            && self.held == "\n";
        match &mut self.place {
            Place::InCall(call) => {
                let outcome = call.finish(end, &mut self.tally, out);
                self.end_call(outcome);
            }
            Place::After(Last::Call) if !self.is_after_refusal => self.held.clear(),
            Place::After(Last::Content) if is_closer_left_out => self.held.clear(),
            Place::After(Last::Nothing) if self.held.is_empty() => {}
            _ => self.release(out),
        }
    }

    #[inline]
    fn step(&mut self, input: &mut Input<'_>, out: &mut Emitter<'_>) -> Decided<()> {
        match &mut self.place {
            Place::InContent => {
                out.content(input.take_until(&self.special));
                if !input.is_empty() {
                    self.place = Place::After(Last::Content);
                }
            }
            Place::InCall(call) => {
                let outcome = call.read(input, &mut self.tally, out)?;
                self.end_call(outcome);
            }
            &mut Place::After(last) => {
                if !self.read_markup(last, input, out)? {
                    // Passing on a character keeps the same place from being tried again.
                    let text = if self.held.is_empty() { input.take_character() } else { "" };
                    self.release(out);
                    out.content(text);
                }
            }
        }
        Ok(())
    }

    /// What was held is content after all.
    fn release(&mut self, out: &mut Emitter<'_>) {
        out.content(&self.held);
        self.held.clear();
        self.settled_nesting.is_in_list = false;
        (self.place, self.nesting) = (Place::InContent, self.settled_nesting);
        if !self.wrapper.open.is_empty() {
            self.wrapper = Pair::NONE;
        }
    }

    /// Consumes what may be markup, and says whether there was any.
    fn read_markup(
        &mut self,
        last: Last,
        input: &mut Input<'_>,
        out: &mut Emitter<'_>,
    ) -> Decided<bool> {
        let (parsers, byte) = (out.parsers, input.first());
        let may_continue = self.nesting.depth != Depth::Outside
            || self.nesting.is_in_list
            || self.format.is_whole_answer;
        if is_space(byte) || (last == Last::Call && may_continue && matches!(byte, b',' | b';')) {
            let has_room = self.held.len() < MAX_HELD_MARKUP;
            self.held.push_str(input.take(usize::from(has_room)));
            return Ok(has_room);
        }
        if last == Last::Content && !self.special.contains(byte) {
            return Ok(false);
        }
        let may_close =
            last == Last::Call || (last == Last::Content && self.nesting.depth != Depth::Outside);
        Ok(input.eat(parsers.ignored[0])?.is_some()
            || input.eat(parsers.ignored[1])?.is_some()
            || self.read_wrapper(last, input)?
            || (may_close && self.read_closer(last, input, out)?)
            || self.read_opener(last, input, parsers)?
            || self.read_head(last, input, out)?)
    }

    fn read_wrapper(&mut self, last: Last, input: &mut Input<'_>) -> Decided<bool> {
        let has_opened = self.wrapper.open.is_empty();
        let marker = if has_opened { self.wrapper.close } else { self.wrapper.open };
        if (has_opened || last == Last::Nothing) && input.eat(marker)?.is_some() {
            self.wrapper =
                Pair { open: &[], close: if has_opened { &[] } else { self.wrapper.close } };
            self.held.clear();
            return Ok(true);
        }
        Ok(false)
    }

    fn read_closer(
        &mut self,
        last: Last,
        input: &mut Input<'_>,
        out: &mut Emitter<'_>,
    ) -> Decided<bool> {
        let (format, nesting, start) = (self.format, &mut self.nesting, *input);
        let has_section = nesting.depth != Depth::Outside && !format.section.open.is_empty();
        let closers = [self.body_closers, format.call.close, format.section.close];
        if input.eat(self.body_closers)?.is_some() {
            self.body_closers = &[];
        } else if input.eat(format.call.close)?.is_some() {
            *nesting = Nesting {
                depth: if has_section { Depth::Section } else { Depth::Outside },
                is_in_list: false,
            };
            self.body_closers = &[];
        } else if input.eat(format.section.close)?.is_some() {
            (*nesting, self.body_closers) = (Nesting::default(), &[]);
        } else if last != Last::Call {
            return Ok(false);
        } else if closers.iter().any(|closer| input.cut_within(closer).is_some()) {
            input.take(input.text.len());
        } else if input.first() == b']' && nesting.is_in_list {
            (_, nesting.is_in_list) = (input.take(1), false);
        } else if input.first() == b'}'
            && (nesting.depth != Depth::Outside || format.is_whole_answer)
        {
            // The model has written one brace too many.
            input.take(1);
        } else {
            return Ok(false);
        }
        if self.is_after_refusal {
            out.content(&self.held);
            out.content(start.before(*input));
        }
        self.held.clear();
        (self.place, self.settled_nesting) = (Place::After(Last::Call), self.nesting);
        Ok(true)
    }

    fn read_opener(
        &mut self,
        last: Last,
        input: &mut Input<'_>,
        parsers: &Parsers,
    ) -> Decided<bool> {
        let (format, start) = (self.format, *input);
        let may_open =
            |depth| self.nesting.depth < depth || matches!(last, Last::Call | Last::Content);
        let has_lists = format
            .shapes
            .iter()
            .any(|it| matches!(it.body, Body::CallObject(_) | Body::Literal(Syntax::Python)));
        let may_list = match last {
            Last::Opener => has_lists && !self.nesting.is_in_list,
            Last::Nothing => format.is_whole_answer || parsers.forced == Forced::AnyCall,
            _ => false,
        };
        let mut next = Last::Opener;
        if may_open(Depth::Section) && input.eat(format.section.open)?.is_some() {
            self.nesting = Nesting { depth: Depth::Section, is_in_list: false };
        } else if may_open(Depth::Call) && input.eat(format.call.open)?.is_some() {
            self.nesting = Nesting { depth: Depth::Call, is_in_list: false };
        } else if may_list && input.first() == b'[' {
            (_, self.nesting.is_in_list) = (input.take(1), true);
            next = if last == Last::Opener { last } else { Last::Bracket };
        } else {
            return Ok(false);
        }
        self.held.push_str(start.before(*input));
        self.place = Place::After(next);
        Ok(true)
    }

    fn read_head(
        &mut self,
        last: Last,
        input: &mut Input<'_>,
        out: &mut Emitter<'_>,
    ) -> Decided<bool> {
        let (parsers, format, Nesting { depth, is_in_list }) =
            (out.parsers, self.format, self.nesting);
        if let (Forced::Function(name), Last::Nothing, b'{') =
            (&parsers.forced, last, input.first())
        {
            self.is_named_call = true;
            self.start_call(
                &FORCED_ARGUMENTS,
                Holes { name, ..Holes::default() },
                Doubts::default(),
                out,
            );
            return Ok(true);
        }
        let is_forced = parsers.forced == Forced::AnyCall && depth == Depth::Outside;
        let is_vouched_for =
            depth != Depth::Outside || !(format.has_wrappers() || format.is_whole_answer);
        let forced_shape = [&FORCED_CALLS].into_iter().filter(|_| is_forced);
        for shape in forced_shape.chain(format.shapes) {
            let may_start = match shape.body {
                _ if shape.has_tag_for_head() => true,
                _ if last == Last::Content => false,
                Body::CallObject(_) => is_vouched_for || format.is_whole_answer || is_forced,
                // Any word could be a name, so a marker or a list must announce it.
                _ => {
                    last == Last::Opener
                        || is_in_list
                        || (depth == Depth::Section && format.call.open.is_empty())
                        || (depth == Depth::Call && !format.call.close.is_empty())
                }
            };
            let Some(found) = (if may_start { input.find(shape.head)? } else { None }) else {
                continue;
            };
            if shape.has_tag_for_head()
                && !is_vouched_for
                && !parsers.functions.has(parsers.functions.meant_by(found.holes.name))
            {
                continue;
            }
            let is_unmarked = (format.is_whole_answer || is_forced) && last != Last::Opener;
            self.held.push_str(input.before(found.rest));
            *input = found.rest;
            let doubts = Doubts {
                needs_arguments: is_unmarked || format.has_plain_openers,
                needs_offered_tool: !is_vouched_for || is_forced || format.has_plain_openers,
            };
            self.start_call(shape, found.holes, doubts, out);
            return Ok(true);
        }
        Ok(false)
    }

    fn start_call(
        &mut self,
        shape: &Shape,
        holes: Holes<'_>,
        doubts: Doubts,
        out: &mut Emitter<'_>,
    ) {
        let name =
            attribute(if holes.name.is_empty() { ids::name_in(holes.id) } else { holes.name });
        let name = out.parsers.functions.meant_by(&name);
        let draft = Draft { name: name.into(), id: holes.id.into(), ..Draft::default() };
        let mut call = Call::new(self.format, shape, doubts, draft, std::mem::take(&mut self.held));
        call.send_head_if_named(&mut self.tally, out);
        (self.place, self.body_closers) = (Place::InCall(Box::new(call)), shape.close);
    }

    #[inline]
    fn end_call(&mut self, outcome: Outcome) {
        match outcome {
            Outcome::Going => {}
            Outcome::Over | Outcome::Refused => {
                self.is_after_refusal = outcome == Outcome::Refused;
                (self.place, self.settled_nesting) = (Place::After(Last::Call), self.nesting)
            }
            Outcome::NotACall => {
                // The closers of what was not a call are content, like its openers.
                (self.place, self.body_closers) = (Place::InContent, &[]);
                (self.nesting, self.settled_nesting) = Default::default();
            }
        }
    }
}
