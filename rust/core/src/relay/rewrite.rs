//! Writes an upstream's events anew, in the client's API and under the relay's labels.

use super::Options;
use super::filter::TextFilter;
use crate::Limits;
use crate::dialect::Writer;
use crate::event::{Api, ChoiceEvent, ChoiceId, Event, Header, Note, Sink, state_of};
use crate::syntax::json::Reader;
use crate::tokens::logprobs::{Budget, Logprobs, Shape};

#[derive(Debug)]
pub(super) struct Rewriter {
    filter: Option<TextFilter>,
    output: Output,
}

#[derive(Debug)]
struct Output {
    writer: Writer,
    /// The client's API, which is unknown until the upstream starts if it is to be the same.
    to: Option<Api>,
    id: Option<String>,
    model: Option<String>,
    include_usage: Option<bool>,
    /// The shape that logprobs must be given, if the upstream's API has the other.
    logprobs_shape: Option<Shape>,
    /// For each choice, the characters that its logprobs have covered, which a completion counts.
    text_offsets: Vec<i64>,
}

/// A [`Rewriter`] together with the buffer that it writes to.
pub(super) struct Rewriting<'a> {
    filter: &'a mut Option<TextFilter>,
    sink: Writing<'a>,
}

struct Writing<'a> {
    output: &'a mut Output,
    out: &'a mut Vec<u8>,
}

impl Rewriter {
    pub fn new(options: &Options, filter: Option<TextFilter>) -> Self {
        // A body always has its usage.
        let include_usage = options.include_usage.filter(|_| !options.wants_body);
        let writer =
            Writer::for_relay(options.to.unwrap_or(Api::Chat), include_usage == Some(true));
        let (id, model) = (options.id.clone(), options.model.clone());
        Self {
            filter,
            output: Output {
                writer,
                to: options.to,
                id,
                model,
                include_usage,
                logprobs_shape: None,
                text_offsets: Vec::new(),
            },
        }
    }

    #[inline]
    pub fn writing_to<'a>(&'a mut self, out: &'a mut Vec<u8>) -> Rewriting<'a> {
        Rewriting { filter: &mut self.filter, sink: Writing { output: &mut self.output, out } }
    }

    pub fn has_stopped_all_choices(&self) -> bool {
        self.filter.as_ref().is_some_and(TextFilter::has_stopped_all_choices)
    }
}

impl Sink for Rewriting<'_> {
    #[inline(always)]
    fn event(&mut self, event: Event<'_>) {
        match self.filter {
            Some(filter) => filter.pass(event, &mut self.sink),
            None => self.sink.event(event),
        }
    }
}

impl Sink for Writing<'_> {
    #[inline(always)]
    fn event(&mut self, event: Event<'_>) {
        match event {
            Event::Start(header) => self.output.start(header, self.out),
            Event::Choice(choice, ChoiceEvent::Note(Note::Logprobs(object)))
                if self.output.logprobs_shape.is_some() =>
            {
                self.output.write_reshaped(choice, object, self.out);
            }
            Event::Usage(_) if self.output.include_usage == Some(false) => {}
            _ => self.output.writer.write(event, self.out),
        }
    }
}

impl Output {
    fn write_reshaped(&mut self, choice: ChoiceId, object: &[u8], out: &mut Vec<u8>) {
        let (mut rows, mut reshaped) = (Logprobs::default(), Vec::new());
        // The reader has just read the same bytes, within tighter limits.
        let _ = rows.read(&mut Reader::trusted(object), Budget::new(&Limits::NONE));
        if self.logprobs_shape == Some(Shape::Legacy) {
            rows.continue_text_at(state_of(&mut self.text_offsets, choice));
            rows.write_legacy(&mut reshaped);
        } else {
            rows.write_chat(&mut reshaped);
        }
        self.writer.write(Event::Choice(choice, ChoiceEvent::Note(Note::Logprobs(&reshaped))), out);
    }

    fn start(&mut self, header: Header<'_>, out: &mut Vec<u8>) {
        if self.to.is_none() {
            self.writer.switch_to(header.api);
        }
        let shape = self.to.map(Api::logprobs_shape);
        self.logprobs_shape = shape.filter(|&shape| shape != header.api.logprobs_shape());
        let id = self.id.as_deref().unwrap_or(header.id);
        let model = self.model.as_deref().unwrap_or(header.model);
        self.writer.write(Event::Start(Header { id, model, ..header }), out);
    }
}
