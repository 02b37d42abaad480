//! Reads the chunks of a Gemini response, and knows when that is complete.

use super::candidate::{Candidate, enum_name};
use super::chunk::Chunk;
use super::fast_path::FastPath;
use super::timestamp;
use super::usage::Usage;
use crate::api::{Read, ReaderOptions, Reading, errors};
use crate::model::event::{Member, Sink};
use crate::model::response::{Builder, Response};
use crate::syntax::body::{Frame, Origin};
use crate::syntax::json;
use crate::syntax::template::Input;
use crate::{Error, Limits, excerpt};

/// The reader of one response.
#[derive(Clone, Debug, Default)]
pub struct Reader {
    fast_path: FastPath,
    skips_template: bool,
    /// In the order of their choices' positions.
    candidates: Vec<Candidate>,
    usage: Usage,
    has_seen_chunk: bool,
    has_whole_response: bool,
    /// An excerpt of the first object that was not a chunk.
    first_non_chunk: Option<String>,
}

impl Reader {
    /// A reader that has read nothing.
    pub fn new(options: ReaderOptions) -> Self {
        Self { skips_template: options.skips_template, ..Self::default() }
    }

    /// Merges a chunk, and returns the position of its last candidate.
    fn merge(
        &mut self,
        chunk: &Chunk<'_>,
        builder: &mut Builder<'_, impl Sink>,
    ) -> Result<usize, Error> {
        let is_first = !std::mem::replace(&mut self.has_seen_chunk, true);
        let is_full = builder.response.is_full;
        if !is_full {
            let created = timestamp::seconds(&chunk.create_time.decode()).unwrap_or(0);
            let mut digits = itoa::Buffer::new();
            builder.header([chunk.id, chunk.model, digits.format(created).as_bytes()], is_first);
        }
        if let Some(usage) = &chunk.usage {
            self.usage.merge(usage, builder);
        }
        if is_full {
            return Ok(0);
        }
        for &(key, value) in &chunk.extras {
            builder.field(Member { key: &key.bytes(), value });
        }
        // An index of 0 is left out, and some servers leave out every index.
        let has_indexes = chunk.candidates.iter().any(|candidate| candidate.index.is_some());
        let mut position = 0;
        for (place, given) in (0..).zip(&chunk.candidates) {
            let index = given.index.unwrap_or(if has_indexes { 0 } else { place });
            let candidate = self.candidate(index, builder)?;
            candidate.note_finish_reason(given.finish_reason, builder);
            let merged = candidate.merge(given, is_first, builder);
            builder.flush(candidate.choice);
            position = candidate.choice.position;
            merged?;
        }
        let block_reason = json::member(chunk.prompt_feedback, "blockReason").and_then(enum_name);
        if let Some(reason) = block_reason.filter(|_| chunk.candidates.is_empty()) {
            let candidate = self.candidate(0, builder)?;
            candidate.block(reason);
            builder.flush(candidate.choice);
        }
        builder.check_size().map(|()| position)
    }

    fn candidate(
        &mut self,
        index: i64,
        builder: &mut Builder<'_, impl Sink>,
    ) -> Result<&mut Candidate, Error> {
        let choice = builder.open_choice(index)?;
        if choice.position == self.candidates.len() {
            self.candidates.push(Candidate::new(choice));
            builder.retain(size_of::<Candidate>());
        }
        Ok(&mut self.candidates[choice.position])
    }
}

impl Read for Reader {
    fn read(
        &mut self,
        frame: &Frame<'_>,
        number: u64,
        builder: &mut Builder<'_, impl Sink>,
    ) -> Result<Reading, Error> {
        let payload = frame.data.unwrap_or_default();
        let is_named = !matches!(frame.name, b"" | b"message");
        let chunk = match parse(payload, number, builder.limits) {
            Ok(chunk) => chunk,
            // A named event need not be JSON, unless it is plainly meant to be a chunk.
            Err(_) if is_named && memchr::memmem::find(payload, b"\"candidates\"").is_none() => {
                return Ok(Reading::Unknown);
            }
            Err(error) => return Err(error),
        };
        if errors::is_reportable(chunk.error) {
            if chunk.is_recognized {
                // The server's own report says more than any limit that the chunk also exceeds.
                let _ = self.merge(&chunk, builder);
            }
            return Err(read_error(chunk.error, payload));
        }
        if frame.name == b"error" || !chunk.is_recognized {
            if !is_named {
                self.first_non_chunk.get_or_insert_with(|| excerpt(payload));
            }
            return Ok(Reading::Unknown);
        }
        let position = self.merge(&chunk, builder)?;
        self.has_whole_response = number == 1
            && frame.origin == Origin::Value
            && self.shortfall(builder.response, number).is_none();
        if !self.skips_template && !builder.response.is_full && !self.has_whole_response {
            self.fast_path.learn(frame, &chunk, position);
        }
        Ok(Reading::Known)
    }

    #[inline]
    fn replay(
        &mut self,
        input: &[u8],
        kind: Input,
        builder: &mut Builder<'_, impl Sink>,
    ) -> Option<usize> {
        self.fast_path.replay((input, kind), &mut self.candidates, &mut self.usage, builder)
    }

    fn forget_template(&mut self) {
        self.fast_path.template.forget();
    }

    fn template_margins(&self) -> (usize, usize) {
        self.fast_path.template.margins()
    }

    fn has_whole_response(&self) -> bool {
        self.has_whole_response
    }

    fn check(&self) -> Result<(), Error> {
        match self.first_non_chunk.as_ref().filter(|_| !self.has_seen_chunk) {
            Some(found) => {
                Err(Error::Malformed(format!("expected a chunk with candidates, found {found}")))
            }
            None => Ok(()),
        }
    }

    fn shortfall(&self, _: &Response, event_count: u64) -> Option<String> {
        match self.candidates.iter().find(|candidate| !candidate.has_ending()) {
            Some(Candidate { choice, .. }) => Some(format!(
                "after event {event_count}, with no finishReason for candidate {}",
                choice.index
            )),
            None => self.candidates.is_empty().then(|| "before any candidate came".to_owned()),
        }
    }

    fn finish(&mut self, builder: &mut Builder<'_, impl Sink>) {
        self.forget_template();
        self.candidates.iter_mut().for_each(|candidate| candidate.finish(builder));
    }

    /// Gemini's API is only read.
    fn write_body(&self, _: &Response, _: &mut Vec<u8>) -> bool {
        false
    }
}

fn parse<'a>(payload: &'a [u8], number: u64, limits: &Limits) -> Result<Chunk<'a>, Error> {
    let mut reader = json::Reader::new(payload, limits);
    let chunk = Chunk::read(&mut reader, limits).and_then(|chunk| reader.end().map(|()| chunk));
    chunk.map_err(|fault| reader.explain(fault, &format!("event {number}"), limits))
}

/// Google calls an error's type its `status`, such as `RESOURCE_EXHAUSTED`.
fn read_error(report: &[u8], body: &[u8]) -> Error {
    let mut error = errors::read_error(report, body);
    if let (Error::Upstream(upstream), Some(status)) = (&mut error, json::member(report, "status"))
    {
        upstream.kind.get_or_insert_with(|| status.to_vec());
    }
    error
}
