//! Writes events as a Messages stream.
//!
//! `message_start` goes out with the first flush, so that it has all that is known by then.
//! `message_delta` waits for the end, because chat sends its usage after its finish reason and a
//! stream can still fail in between. Nothing follows `message_stop` or an error.

use std::sync::Arc;

use super::blocks::Blocks;
use super::lifecycle::Lifecycle;
use super::read::is_within_message;
use super::{failure, native};
use crate::api::WriteBlocks;
use crate::api::turns::Sequencer;
use crate::model::conversation::Client;
use crate::model::event::{Api, Block, ChoiceEvent, Event, Failure, Header, NativeEvent, Note};
use crate::syntax::json::write::Json;
use crate::syntax::sse::{self, TextFrame};
use crate::{Error, Limits};

const PING: &str = "event: ping\ndata: {\"type\":\"ping\"}\n\n";

/// The writer of one stream.
#[derive(Clone, Debug)]
pub struct Writer {
    stage: Stage,
    sequencer: Sequencer,
    blocks: Blocks,
    lifecycle: Lifecycle,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    Unstarted,
    Started,
    Ended,
}

impl Writer {
    /// A writer that has written nothing.
    pub fn new(limits: Limits) -> Self {
        Self {
            stage: Stage::Unstarted,
            sequencer: Sequencer::new(limits),
            blocks: Blocks::default(),
            lifecycle: Lifecycle::default(),
        }
    }

    #[inline(always)]
    fn is_streaming(&self, block: Block) -> bool {
        self.stage == Stage::Started
            && self.sequencer.is_streaming(block)
            && self.blocks.is_streaming()
    }

    fn write_other(&mut self, event: Event<'_>, out: &mut Vec<u8>) -> Result<(), Error> {
        match event {
            _ if self.stage == Stage::Ended => {}
            Event::Start(header) => self.start(&header),
            Event::Choice(_, ChoiceEvent::Flush) => self.flush(out),
            Event::Choice(_, event) => {
                if let ChoiceEvent::Note(Note::Native(member)) = event {
                    self.blocks.is_native |= member.key == native::MESSAGE;
                    self.lifecycle.note(member);
                }
                self.sequencer.push(event, &mut self.blocks)?;
                return self.blocks.check();
            }
            Event::Usage(usage) => usage.clone_into(&mut self.lifecycle.chat_usage),
            // A message has no place for another API's fields, and its own come in native notes.
            Event::Field(_) => {}
            Event::Native(event) => self.write_native(&event, out),
            Event::KeepAlive => _ = out.raw(PING),
            Event::Error(failure) => self.fail(&failure, out),
            Event::End => return self.end(out),
        }
        Ok(())
    }

    fn start(&mut self, header: &Header<'_>) {
        if self.stage == Stage::Unstarted {
            header.id.clone_into(&mut self.lifecycle.id);
            header.id.clone_into(&mut self.blocks.message_id);
            header.model.clone_into(&mut self.lifecycle.model);
        }
    }

    fn flush(&mut self, out: &mut Vec<u8>) {
        if self.stage == Stage::Unstarted {
            self.stage = Stage::Started;
            self.lifecycle.write_start(out);
        }
        self.blocks.frames.flush(out);
    }

    fn write_native(&mut self, event: &NativeEvent<'_>, out: &mut Vec<u8>) {
        // A delta of an unknown type has come as a note too, and was given its block's new index.
        if !is_within_message(event.name.as_bytes()) && !event.data.is_empty() {
            let (name, data) = (Some(event.name), Some(event.data));
            // A name with a line break is refused, and no client could know such an event.
            let _ = sse::Event { name, data, ..sse::Event::default() }.write(out);
        }
    }

    fn end(&mut self, out: &mut Vec<u8>) -> Result<(), Error> {
        self.sequencer.end(&mut self.blocks)?;
        self.blocks.check()?;
        self.blocks.close_wire();
        self.flush(out);
        self.lifecycle.write_end(self.sequencer.ending(), out);
        self.stage = Stage::Ended;
        Ok(())
    }

    fn fail(&mut self, failure: &Failure<'_>, out: &mut Vec<u8>) {
        self.sequencer.abandon(&mut self.blocks);
        if !self.blocks.frames.is_empty() {
            self.flush(out);
        }
        failure::write(failure, out);
        self.stage = Stage::Ended;
    }
}

impl WriteBlocks for Writer {
    fn api(&self) -> Api {
        Api::Messages
    }

    fn set_client(&mut self, client: Arc<Client>) {
        self.blocks.client = Some(client);
    }

    #[inline(always)]
    fn write(&mut self, event: Event<'_>, out: &mut Vec<u8>) -> Result<(), Error> {
        match event {
            Event::Choice(_, ChoiceEvent::Flush) if self.stage == Stage::Started => {
                self.blocks.frames.flush(out);
            }
            Event::Choice(_, ChoiceEvent::Text(block, text)) if self.is_streaming(block) => {
                self.blocks.frames.text.push_str(text);
            }
            _ => return self.write_other(event, out),
        }
        Ok(())
    }

    #[inline(always)]
    fn text_frame<'a>(
        &'a mut self,
        block: Block,
        text: &'a str,
        may_need_escapes: bool,
    ) -> Option<TextFrame<'a>> {
        let frames = &self.blocks.frames;
        (self.is_streaming(block) && frames.is_empty() && !text.is_empty())
            .then(|| frames.text_frame(text, may_need_escapes))
    }

    #[inline(always)]
    fn hold_text(&mut self, block: Block, text: &str) -> bool {
        self.is_streaming(block).then(|| self.blocks.frames.text.push_str(text)).is_some()
    }
}
