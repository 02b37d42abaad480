//! Reads the frames of a body as the steps of an engine.
//!
//! The first error stops the reader, after the outputs that came before it. A body is complete only
//! if it has at least one sequence and all of them have finished.

use super::Output;
use super::sequence::Mode;
use super::sequences::Sequences;
use crate::syntax::body::{self, DONE, Framer, Origin, is_run_of_events};
use crate::syntax::json;
use crate::{Error, Limit, Limits};

/// Turns the bytes of one response, streamed or not, into an [`Output`] for each frame.
#[derive(Debug)]
pub struct StreamReader {
    framer: Framer,
    progress: Progress,
    error: Option<Error>,
}

/// What the frames so far have said. It is apart from the framer because a frame borrows that.
#[derive(Debug)]
struct Progress {
    limits: Limits,
    sequences: Sequences,
    frame_count: u64,
    saw_done: bool,
}

impl StreamReader {
    /// Makes a reader. `cumulative` says whether each frame repeats all output so far.
    pub fn new(cumulative: bool, limits: Limits) -> Self {
        let mode = if cumulative { Mode::Cumulative } else { Mode::Incremental };
        let sequences = Sequences::new(Some(mode), true);
        let progress = Progress { limits, sequences, frame_count: 0, saw_done: false };
        Self { framer: Framer::new(&limits), progress, error: None }
    }

    /// The error that has stopped the reader.
    pub fn error(&self) -> Option<&Error> {
        self.error.as_ref()
    }

    /// Appends an output for each frame that `input` completes. Input after `[DONE]` is ignored.
    pub fn feed(&mut self, mut input: &[u8], outputs: &mut Vec<Output>) {
        while !input.is_empty() && self.error.is_none() && !self.progress.saw_done {
            self.error = match self.framer.advance(&mut input, &self.progress.limits) {
                Ok(Some(frame)) => self.progress.read_frame(&frame, outputs).err(),
                other => other.err(),
            };
        }
    }

    /// Ends the input. This reads a last frame that lacks its blank line, and sets the error if the
    /// response is incomplete.
    pub fn flush(&mut self, outputs: &mut Vec<Output>) {
        if self.error.is_none() {
            self.error = self.finish(outputs).err();
        }
    }

    fn finish(&mut self, outputs: &mut Vec<Output>) -> Result<(), Error> {
        let progress = &mut self.progress;
        let (last, is_cut) =
            if progress.saw_done { (None, false) } else { self.framer.finish(&progress.limits) };
        if let Some(frame) = last {
            progress.read_frame(&frame, outputs)?;
        }
        let count = progress.frame_count;
        if let Some(error) = self.framer.unreadable_body().filter(|_| count == 0) {
            return Err(error);
        }
        let ending = match progress.sequences.shortfall(count) {
            _ if is_cut => format!("within frame {}", count + 1),
            Some(ending) => ending,
            None => return Ok(()),
        };
        Err(Error::Truncated(format!("the stream ended {ending}")))
    }
}

impl Progress {
    fn read_frame(
        &mut self,
        frame: &body::Frame<'_>,
        outputs: &mut Vec<Output>,
    ) -> Result<(), Error> {
        let mut payloads = frame.data.into_iter().chain(frame.strays);
        if frame.name == b"error" {
            let message = String::from_utf8_lossy(payloads.next().unwrap_or_default());
            return Err(Error::upstream_text(&message));
        }
        payloads.try_for_each(|payload| match frame.origin {
            // A batch that is not streamed is an array with one frame for each sequence.
            Origin::Item(position) => self.read_payload(payload, Some(position as u32), outputs),
            Origin::Value if json::is_blank(payload) && payload.starts_with(b"[") => Ok(()),
            Origin::Event(_) if is_run_of_events(payload, &self.limits) => payload
                .split(|&byte| byte == b'\n')
                .try_for_each(|line| self.read_payload(line, None, outputs)),
            _ => self.read_payload(payload, None, outputs),
        })
    }

    /// Reads one frame's JSON. Its `position` in a batch stands in for a missing `index`.
    fn read_payload(
        &mut self,
        payload: &[u8],
        position: Option<u32>,
        outputs: &mut Vec<Output>,
    ) -> Result<(), Error> {
        let payload = payload.trim_ascii();
        self.saw_done |= payload == DONE;
        if self.saw_done || payload.is_empty() {
            return Ok(());
        }
        self.frame_count += 1;
        let (_, mut output) =
            self.sequences.read(payload, position, self.frame_count, &self.limits)?;
        self.limits.check(Limit::ResponseBytes, self.sequences.retained_bytes)?;
        // A step has no place for logprobs without an id.
        output.logprobs.truncate(output.ids.len());
        output.top.truncate(output.ids.len());
        outputs.push(output);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cuts::byte_cuts;

    /// A name, the body, each output's index, and a part of the error's message.
    type Row<'a> = (&'a str, &'a str, &'a [Option<u32>], Option<&'a str>);

    /// A frame that is a whole answer. It stands for each `@` in the table.
    const FRAME: &str = r#"{"text":"a","meta_info":{"finish_reason":{"type":"stop"}}}"#;

    #[test]
    fn every_framing_is_read_alike_at_any_cut() {
        let rows: &[Row<'_>] = &[
            ("SSE", "data: @\n\ndata: [DONE]\n\n<", &[None], None),
            ("no last blank line", "data: @", &[None], None),
            ("no blank lines at all", "data: @\ndata: [DONE]\n", &[None], None),
            ("JSON after a byte-order mark", "\u{FEFF}@", &[None], None),
            ("a batch", "[@, @]", &[Some(0), Some(1)], None),
            ("a batch that is cut", "[@, {", &[Some(0)], Some("within frame 2")),
            ("an empty batch", "[]", &[], Some("before any frame")),
            ("an error with no blank line", "event: error\ndata: boom", &[], Some("boom")),
            ("plain text", "Bad Gateway", &[], Some("found 'Bad Gateway'")),
            ("nothing", "", &[], Some("empty")),
        ];
        for &(name, body, indices, message) in rows {
            for reads in byte_cuts(body.replace('@', FRAME).as_bytes()) {
                let (mut reader, mut outputs) = (StreamReader::new(true, Limits::DEFAULT), vec![]);
                reads.iter().for_each(|read| reader.feed(read, &mut outputs));
                reader.flush(&mut outputs);
                let found: Vec<_> = outputs.iter().map(|output| output.index).collect();
                assert_eq!(found, indices, "{name}");
                match (reader.error(), message) {
                    (Some(error), Some(part)) if error.to_string().contains(part) => {}
                    (None, None) => {}
                    (error, _) => panic!("{name}: {error:?}"),
                }
            }
        }
    }
}
