//! Reasoning between two markers at the start of the text. What follows it goes to the answer.

use super::answer::Answer;
use super::count::ReasoningCount;
use super::emitter::Emitter;
use super::input::{Decided, Input};
use super::options::{Forced, Parsers};
use super::pattern;
use super::prompt::{self, LastMarker};
use super::rehearsal::{Rehearsal, Verdict};
use super::table::{NO_REASONING, Pair, ReasoningFormat};
use crate::model::event::Block;
use crate::tokens::classes::ByteSet;

/// How an answer that is held to a schema starts. Some engines hold it from the first token on.
const FORCED_STARTS: &[&str] = &["[ { \"", "{ \"", "{ }"];

#[derive(Clone, Debug)]
enum Place {
    /// Before any text. These markers are open, if any are.
    AtStart(Option<&'static Pair>),
    /// Within these markers. Text without any of the bytes is reasoning.
    Inside(&'static Pair, ByteSet),
    Rehearsing(&'static Pair, Box<Rehearsal>),
    /// After these markers, whose closer models sometimes write twice.
    JustClosed(&'static Pair),
    /// In an answer that more reasoning may interrupt, with an opener that starts with these bytes.
    Paused(ByteSet),
    Over,
}

/// A copy of the reasoning, which is sent as content if no answer follows.
#[derive(Clone, Debug, Default)]
struct StandIn {
    text: String,
    /// It has grown too large to hold, so it is sent as it comes.
    is_released: bool,
}

#[derive(Clone, Debug)]
pub(super) struct Reasoning {
    format: &'static ReasoningFormat,
    place: Place,
    /// The white space that is the template's own, as far as it comes next.
    padding: &'static str,
    has_text: bool,
    /// A line feed joins the next text to earlier reasoning.
    needs_joining: bool,
    stand_in: Option<StandIn>,
}

impl Reasoning {
    pub fn new(
        parsers: &Parsers,
        prompt_end: Option<&str>,
        answer: &mut Answer,
        count: &mut ReasoningCount,
    ) -> Self {
        let format = parsers.reasoning.unwrap_or(&NO_REASONING);
        let last = prompt_end.and_then(|prompt| LastMarker::find(prompt, format.markers));
        let open = match last {
            Some(last) => last.is_opener.then_some(last.pair),
            None => parsers.unmarked_reasoning(prompt_end.is_some()),
        };
        let padding = match (open, last) {
            _ if prompt_end.is_some_and(prompt::is_before_space) => " ",
            (Some(_), _) => format.padding.after_opener,
            (None, Some(_)) => format.padding.after_closer,
            (None, None) => "",
        };
        let padding = padding.strip_prefix(last.map_or("", |last| last.after)).unwrap_or_default();
        if open.is_some() {
            count.start();
        }
        let place = match (last.filter(LastMarker::has_prefill), open) {
            _ if format.markers.is_empty() => Place::Over,
            (None, _) => Place::AtStart(open),
            (Some(_), Some(markers)) => inside(markers, format, parsers),
            (Some(last), None) => {
                answer.continue_after(last.after);
                in_answer(format)
            }
        };
        let stand_in = parsers.needs_content.then(StandIn::default);
        Self { format, place, padding, has_text: false, needs_joining: false, stand_in }
    }

    pub fn is_over(&self) -> bool {
        matches!(self.place, Place::Over) && self.padding.is_empty()
    }

    /// The block that text goes to as it is, and the bytes that it must not have for that.
    #[inline]
    pub fn passage(&self, answer: &Answer) -> Option<(Block, ByteSet)> {
        match self.place {
            _ if !self.padding.is_empty() => None,
            Place::Inside(_, special) => {
                let is_plain = self.has_text && !self.needs_joining && self.stand_in.is_none();
                is_plain.then_some((Block::Reasoning, special))
            }
            Place::Paused(special) => {
                answer.passage().map(|(block, bytes)| (block, bytes.union(special)))
            }
            Place::Over => answer.passage(),
            _ => None,
        }
    }

    pub fn step(
        &mut self,
        input: &mut Input<'_>,
        answer: &mut Answer,
        count: &mut ReasoningCount,
        out: &mut Emitter<'_>,
    ) -> Decided<()> {
        if let Some(byte) = self.padding.bytes().next() {
            let is_padding = input.first() == byte;
            input.take(usize::from(is_padding));
            self.padding = if is_padding { &self.padding[1..] } else { "" };
            return Ok(());
        }
        let (format, parsers) = (self.format, out.parsers);
        match &mut self.place {
            &mut Place::AtStart(open) => self.read_start(open, input, count, parsers)?,
            &mut Place::Inside(markers, special) => match input.take_until(&special) {
                "" => self.read_special(markers, input, count, out)?,
                plain => self.send(plain, out),
            },
            Place::Rehearsing(markers, rehearsal) => {
                match rehearsal.judge(*input, markers.close, parsers)? {
                    Verdict::Reasoning(length) => {
                        self.place = inside(markers, format, parsers);
                        // A last line feed may be the closer's.
                        let is_left = length > 1 && input.text[..length].ends_with('\n');
                        self.send(input.take(length - usize::from(is_left)), out);
                    }
                    Verdict::Answer(length) => {
                        out.close(Block::Reasoning);
                        count.stop(rehearsal.tokens.saturating_sub(1));
                        answer.push(&input.take(input.text.len())[..length], out);
                        (self.place, self.stand_in) = (Place::Over, None);
                    }
                }
            }
            &mut Place::JustClosed(markers) => {
                let mut rest = input.after_space();
                let is_blank = rest.peek()?.is_none();
                if rest.eat(markers.close)?.is_some() || (is_blank && self.stand_in.is_some()) {
                    *input = rest;
                } else {
                    (self.place, self.stand_in) = (in_answer(format), None);
                    self.padding = format.padding.after_closer;
                }
            }
            &mut Place::Paused(special) => match input.take_until(&special) {
                "" if !answer.is_in_call() && self.read_opener(input, parsers)? => {
                    count.stop(count.now.saturating_sub(1));
                    count.start();
                    count.note_marker();
                    self.needs_joining = self.has_text;
                }
                "" => answer.push(input.take_character(), out),
                plain => answer.push(plain, out),
            },
            Place::Over => answer.push(input.take(input.text.len()), out),
        }
        Ok(())
    }

    fn read_start(
        &mut self,
        open: Option<&'static Pair>,
        input: &mut Input<'_>,
        count: &mut ReasoningCount,
        parsers: &Parsers,
    ) -> Decided<()> {
        let mut rest = input.after_space();
        if self.read_opener(&mut rest, parsers)? {
            *input = rest;
            count.start();
            count.note_marker();
            return Ok(());
        }
        // A lone closer is how some models say that they will not reason.
        for markers in self.format.markers.iter().filter(|_| open.is_none()) {
            if rest.has(markers.close)? {
                self.place = Place::JustClosed(markers);
                return Ok(());
            }
        }
        let is_forced = parsers.forced != Forced::Nothing && rest.has(FORCED_STARTS)?;
        if is_forced {
            count.stop(0);
        }
        match open.filter(|_| !is_forced) {
            Some(markers) => self.place = inside(markers, self.format, parsers),
            None => (self.place, self.stand_in) = (in_answer(self.format), None),
        }
        Ok(())
    }

    fn read_opener(&mut self, input: &mut Input<'_>, parsers: &Parsers) -> Decided<bool> {
        for markers in self.format.markers {
            if input.eat(markers.open)?.is_some() {
                self.place = inside(markers, self.format, parsers);
                self.padding = self.format.padding.after_opener;
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Reads what may end the reasoning.
    fn read_special(
        &mut self,
        markers: &'static Pair,
        input: &mut Input<'_>,
        count: &mut ReasoningCount,
        out: &mut Emitter<'_>,
    ) -> Decided<()> {
        let tools = out.parsers.tools;
        let marker = input.after(usize::from(input.first() == b'\n'));
        if let Some(closer) = marker.find(markers.close)? {
            *input = closer.rest;
            out.close(Block::Reasoning);
            count.note_marker();
            count.stop(count.now);
            self.place = Place::JustClosed(markers);
        } else if !tools.has_plain_openers
            && (marker.has(tools.section.open)? || marker.has(tools.call.open)?)
        {
            let rehearsal = Rehearsal::new(out.parsers, count.now);
            self.place = Place::Rehearsing(markers, Box::new(rehearsal));
        } else {
            self.send(input.take_character(), out);
        }
        Ok(())
    }

    #[inline]
    fn send(&mut self, text: &str, out: &mut Emitter<'_>) {
        if std::mem::take(&mut self.needs_joining) {
            out.text(Block::Reasoning, "\n");
        }
        out.text(Block::Reasoning, text);
        self.has_text = true;
        if let Some(stand_in) = &mut self.stand_in {
            stand_in.text.push_str(text);
            stand_in.is_released |= stand_in.text.len() > out.parsers.max_held;
            if stand_in.is_released {
                self.finish(out);
            }
        }
    }

    /// The text has ended, so reasoning that no answer has followed stands in for one, if it is to.
    pub fn finish(&mut self, out: &mut Emitter<'_>) {
        if let Some(stand_in) = &mut self.stand_in {
            out.content(&std::mem::take(&mut stand_in.text));
        }
    }
}

fn inside(markers: &'static Pair, format: &ReasoningFormat, parsers: &Parsers) -> Place {
    let tools = Some(parsers.tools).filter(|tools| !tools.has_plain_openers);
    let openers =
        tools.into_iter().flat_map(|tools| tools.section.open.iter().chain(tools.call.open));
    let special = pattern::first_bytes(markers.close.iter().chain(openers));
    Place::Inside(
        markers,
        if format.padding.is_before_closer { special.with(b'\n') } else { special },
    )
}

fn in_answer(format: &ReasoningFormat) -> Place {
    let openers = format.markers.iter().flat_map(|markers| markers.open);
    if format.can_resume { Place::Paused(pattern::first_bytes(openers)) } else { Place::Over }
}
