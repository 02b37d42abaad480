//! Writes events as a stream of this API.
//!
//! Blocks from any other source become items one at a time. A source that speaks this API itself
//! has its own items repeated, overlapping or not. Either way the whole output is kept, within
//! `response_bytes`, because the last event repeats it. Nothing is written after that event.

mod annotations;
mod blocks;
mod failure;
mod logprobs;
mod output;
mod response;
mod same_api;

use std::sync::Arc;

use super::native::Native;
use crate::api::WriteBlocks;
use crate::api::turns::Sequencer;
use crate::model::conversation::Client;
use crate::model::event::{Api, Block, ChoiceEvent, Event, Failure, Header, Note, Outcome};
use crate::syntax::json::write::Json;
use crate::syntax::sse::TextFrame;
use crate::{Error, Limit, Limits};
use blocks::{Blocks, Writing};
use output::Output;
use same_api::SameApi;

/// The writer of one stream.
#[derive(Clone, Debug)]
pub struct Writer {
    sequencer: Sequencer,
    blocks: Blocks,
    output: Output,
    /// The upstream's own items, once it has shown that it speaks this API.
    same_api: Option<Box<SameApi>>,
    /// The upstream's own events were forwarded, so only a failure is left to write.
    is_resumed: bool,
    /// The number that the next event had when another API's ping last came.
    last_ping: Option<u64>,
    has_ended: bool,
    limits: Limits,
}

impl Writer {
    /// A writer that has written nothing.
    pub fn new(limits: Limits) -> Self {
        Self {
            sequencer: Sequencer::new(limits),
            blocks: Blocks::default(),
            output: Output::default(),
            same_api: None,
            is_resumed: false,
            last_ping: None,
            has_ended: false,
            limits,
        }
    }

    /// A writer for the error that ends a forwarded stream, from `sequence_number` on.
    pub fn resuming(header: &Header<'_>, sequence_number: u64) -> Self {
        let mut writer = Self { is_resumed: true, ..Self::new(Limits::DEFAULT) };
        writer.output.response.label(header, false);
        writer.output.sequence_number = sequence_number;
        writer
    }

    /// Whether more text of `block` only has to be added to the current part.
    #[inline(always)]
    fn is_streaming(&self, block: Block) -> bool {
        self.sequencer.is_streaming(block) && self.same_api.is_none()
    }

    #[inline(never)]
    fn write_other(&mut self, event: Event<'_>, out: &mut Vec<u8>) -> Result<(), Error> {
        let output = &mut self.output;
        match event {
            Event::Choice(_, event) => return self.write_choice(event, out),
            Event::Start(header) => output.response.label(&header, output.has_started()),
            Event::Usage(usage) => output.response.set_usage(usage),
            Event::Field(member) => output.response.add_field(member, &mut output.retained_bytes),
            Event::Native(event) => same_api::repeat_event(&event, output, out),
            // No event may come before the one that gives the response's id.
            Event::KeepAlive if !output.response.has_id() => _ = out.raw(": keep-alive\n\n"),
            Event::KeepAlive => {
                output.start(out);
                output.event("keepalive", out, |_, _| {});
            }
            Event::Error(failure) => self.fail(&failure, out),
            Event::End if self.is_resumed => self.has_ended = true,
            Event::End => return self.end(out),
        }
        Ok(())
    }

    fn write_choice(&mut self, event: ChoiceEvent<'_>, out: &mut Vec<u8>) -> Result<(), Error> {
        let writing = &mut Writing { blocks: &mut self.blocks, output: &mut self.output, out };
        if let ChoiceEvent::Note(Note::Native(member)) = event {
            // The items of an upstream that was given other tools are not the client's.
            let is_adapted = writing.blocks.client.as_ref().is_some_and(|it| it.has_adapted_tools);
            if let Some(note) = Native::read(member).filter(|_| !is_adapted) {
                self.same_api.get_or_insert_default().note(note, writing.output, writing.out);
            }
            return Ok(());
        }
        // The token that closes reasoning or a call has no text, and is no part of the answer.
        if let ChoiceEvent::Close(Block::Reasoning | Block::Call(_)) = event {
            writing.output.logprobs.assign(false);
        }
        if self.same_api.as_mut().is_some_and(|it| it.take(&event, &mut self.sequencer, writing)) {
            return Ok(());
        }
        self.sequencer.push(event, writing)
    }

    fn end(&mut self, out: &mut Vec<u8>) -> Result<(), Error> {
        let writing = &mut Writing { blocks: &mut self.blocks, output: &mut self.output, out };
        self.sequencer.end(writing)?;
        writing.end();
        let (ending, output) = (self.sequencer.ending(), &mut self.output);
        if let Some(same_api) = &mut self.same_api {
            same_api.end(!ending.is_cut_short(), output, out);
        }
        let (name, details): (_, &[u8]) = match ending.outcome() {
            Outcome::Finished => ("completed", b"null"),
            Outcome::Filtered => ("incomplete", br#"{"reason":"content_filter"}"#),
            Outcome::Cut | Outcome::Failed => ("incomplete", br#"{"reason":"max_output_tokens"}"#),
        };
        if ending.has_withdrawn_call && !ending.is_cut_short() {
            output.leave_out_unfinished_calls();
        }
        output.end(name, details, b"null", out);
        self.has_ended = true;
        Ok(())
    }

    /// Ends with `error` and `response.failed`. The last item is never done, so no client acts on it.
    fn fail(&mut self, failure: &Failure<'_>, out: &mut Vec<u8>) {
        let writing = &mut Writing { blocks: &mut self.blocks, output: &mut self.output, out };
        self.sequencer.abandon(writing);
        self.output.flush(out);
        self.output.start(out);
        self.output.event("error", out, |_, out| failure::write_event_members(failure, out));
        self.output.end("failed", b"null", &failure::response_error(failure), out);
        self.has_ended = true;
    }
}

impl WriteBlocks for Writer {
    fn api(&self) -> Api {
        Api::Responses
    }

    fn set_client(&mut self, client: Arc<Client>) {
        self.output.response.echo(&client.echo);
        self.blocks.client = Some(client);
    }

    #[inline]
    fn write(&mut self, event: Event<'_>, out: &mut Vec<u8>) -> Result<(), Error> {
        match event {
            _ if self.has_ended => return Ok(()),
            Event::Choice(_, ChoiceEvent::Flush) => {
                self.output.logprobs.end_chunk();
                self.output.flush(out);
            }
            Event::Choice(_, ChoiceEvent::Text(block, text)) if self.is_streaming(block) => {
                self.output.push_text(text);
            }
            _ => self.write_other(event, out)?,
        }
        let retained = if self.has_ended { 0 } else { self.output.retained_bytes };
        self.limits.check(Limit::ResponseBytes, retained)
    }

    /// Passes on another API's ping. The SDK has no type for `keepalive`, and Anthropic pings in every
    /// stream, so this is only a comment unless nothing has been sent since the last ping.
    fn ping(&mut self, out: &mut Vec<u8>) {
        if self.last_ping == Some(self.output.sequence_number) {
            let _ = self.write(Event::KeepAlive, out);
        } else if !self.has_ended {
            out.raw(": keep-alive\n\n");
        }
        self.last_ping = Some(self.output.sequence_number);
    }

    #[inline(always)]
    fn text_frame<'a>(
        &'a mut self,
        block: Block,
        text: &'a str,
        may_need_escapes: bool,
    ) -> Option<TextFrame<'a>> {
        let fits = self.output.retained_bytes + text.len() <= self.limits.get(Limit::ResponseBytes);
        if self.has_ended || !fits || text.is_empty() || !self.is_streaming(block) {
            return None;
        }
        self.output.text_frame(text, may_need_escapes)
    }

    #[inline(always)]
    fn hold_text(&mut self, block: Block, text: &str) -> bool {
        (!self.has_ended && self.is_streaming(block)).then(|| self.output.push_text(text)).is_some()
    }
}
