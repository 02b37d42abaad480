//! Reasoning between two markers at the start of the text. What follows it goes to the answer.

use super::answer::{Answer, MAX_HELD_MARKUP};
use super::count::ReasoningCount;
use super::emitter::Emitter;
use super::input::{Decided, Input};
use super::options::{Forced, Parsers};
use super::pattern::{self, is_space};
use super::rehearsal::{Rehearsal, Verdict};
use super::table::Pair;
use crate::event::Block;
use crate::tokens::classes::ByteSet;

/// How an answer that is held to a schema starts. Some engines hold it from the first token on.
const FORCED_STARTS: &[&str] = &["[ { \"", "{ \"", "{ }"];

#[derive(Clone, Debug)]
enum Place {
    /// Before any text but white space. These markers are open, if any are.
    AtStart(Option<&'static Pair>),
    /// Within these markers. Text without any of the bytes is reasoning.
    Inside(&'static Pair, ByteSet),
    Rehearsing(&'static Pair, Box<Rehearsal>),
    /// After these markers, whose closer models sometimes write twice.
    JustClosed(&'static Pair),
    Over,
}

#[derive(Clone, Debug)]
pub(super) struct Reasoning {
    markers: &'static [Pair],
    place: Place,
    /// White space that is markup if a marker follows it.
    space: String,
}

impl Reasoning {
    pub fn new(parsers: &Parsers, prompt_end: Option<&str>, count: &mut ReasoningCount) -> Self {
        let markers = parsers.reasoning.map_or(&[][..], |format| format.markers);
        let open = parsers.open_reasoning(prompt_end);
        if open.is_some() {
            count.start();
        }
        let place = if markers.is_empty() { Place::Over } else { Place::AtStart(open) };
        Self { markers, place, space: String::new() }
    }

    pub fn is_over(&self) -> bool {
        matches!(self.place, Place::Over)
    }

    /// If the text is within reasoning, the bytes without which it stays there.
    pub fn special_bytes(&self) -> Option<ByteSet> {
        if let Place::Inside(_, special) = self.place { Some(special) } else { None }
    }

    pub fn step(
        &mut self,
        input: &mut Input<'_>,
        answer: &mut Answer,
        count: &mut ReasoningCount,
        out: &mut Emitter<'_>,
    ) -> Decided<()> {
        let (parsers, tools) = (out.parsers, out.parsers.tools);
        match &mut self.place {
            Place::AtStart(_) | Place::JustClosed(_)
                if is_space(input.first()) && self.space.len() < MAX_HELD_MARKUP =>
            {
                self.space.push_str(input.take(1));
            }
            &mut Place::AtStart(open) => self.read_start(open, input, answer, count, out)?,
            &mut Place::Inside(markers, special) => {
                let plain = input.take_until(&special);
                if !plain.is_empty() {
                    out.text(Block::Reasoning, plain);
                } else if input.eat(markers.close)?.is_some() {
                    out.close(Block::Reasoning);
                    count.note_marker();
                    count.stop(count.now);
                    self.place = Place::JustClosed(markers);
                } else if !tools.has_plain_openers
                    && (input.has(tools.section.open)? || input.has(tools.call.open)?)
                {
                    self.place =
                        Place::Rehearsing(markers, Box::new(Rehearsal::new(parsers, count.now)));
                } else {
                    out.text(Block::Reasoning, input.take_character());
                }
            }
            Place::Rehearsing(markers, rehearsal) => {
                match rehearsal.judge(*input, markers.close, parsers)? {
                    Verdict::Reasoning(length) => {
                        out.text(Block::Reasoning, input.take(length));
                        self.place = inside(markers, parsers);
                    }
                    Verdict::Answer(length) => {
                        out.close(Block::Reasoning);
                        count.stop(rehearsal.tokens.saturating_sub(1));
                        answer.push(&input.take(input.text.len())[..length], out);
                        self.place = Place::Over;
                    }
                }
            }
            &mut Place::JustClosed(markers) => {
                if input.eat(markers.close)?.is_some() {
                    self.space.clear();
                }
                self.leave(answer, out);
            }
            Place::Over => answer.push(input.take(input.text.len()), out),
        }
        Ok(())
    }

    fn read_start(
        &mut self,
        open: Option<&'static Pair>,
        input: &mut Input<'_>,
        answer: &mut Answer,
        count: &mut ReasoningCount,
        out: &mut Emitter<'_>,
    ) -> Decided<()> {
        let parsers = out.parsers;
        for markers in self.markers {
            if input.eat(markers.open)?.is_some() {
                count.start();
                count.note_marker();
                self.space.clear();
                self.place = inside(markers, parsers);
                return Ok(());
            }
            // A lone closer is how some models say that they will not reason.
            if open.is_none() && input.has(markers.close)? {
                self.place = Place::JustClosed(markers);
                return Ok(());
            }
        }
        if parsers.forced != Forced::Nothing && input.has(FORCED_STARTS)? {
            count.stop(0);
            self.place = Place::AtStart(None);
        }
        self.leave(answer, out);
        Ok(())
    }

    /// Passes on the white space that was held, since no marker follows it.
    pub fn leave(&mut self, answer: &mut Answer, out: &mut Emitter<'_>) {
        let space = std::mem::take(&mut self.space);
        match self.place {
            Place::AtStart(Some(markers)) => {
                out.text(Block::Reasoning, &space);
                self.place = inside(markers, out.parsers);
            }
            Place::AtStart(None) | Place::JustClosed(_) => {
                answer.push(&space, out);
                self.place = Place::Over;
            }
            _ => {}
        }
    }
}

fn inside(markers: &'static Pair, parsers: &Parsers) -> Place {
    let tools = Some(parsers.tools).filter(|tools| !tools.has_plain_openers);
    let openers =
        tools.into_iter().flat_map(|tools| tools.section.open.iter().chain(tools.call.open));
    Place::Inside(markers, pattern::first_bytes(markers.close.iter().chain(openers)))
}
