//! Reads the frames of a chat or completions response, and knows when that is complete.

use super::chunk::Chunk;
use super::cut_calls::CutCalls;
use super::shapes::Shapes;
use super::{merge, recognize};
use crate::api::detect::detect;
use crate::api::{Read, ReaderOptions, Reading, errors};
use crate::model::event::{Api, Sink};
use crate::model::response::{Builder, Response};
use crate::syntax::body::Frame;
use crate::syntax::json;
use crate::syntax::template::Input;
use crate::{Error, Limits, excerpt};

/// The reader of one chat or completions response.
#[derive(Clone, Debug, Default)]
pub struct Reader {
    shapes: Shapes,
    skips_template: bool,
    /// Chat or completions, if the other is to be refused.
    expected_api: Option<Api>,
    has_seen_chunk: bool,
    /// The last chunk was an unstreamed response.
    has_whole_response: bool,
    /// An excerpt of the first object that was not a chunk.
    first_non_chunk: Option<String>,
    /// A choice has ended with `finish_reason: "error"`. The server's own words may still follow.
    unexplained_failure: Option<Error>,
    cut_calls: Option<CutCalls>,
}

impl Reader {
    /// A reader that refuses chat or completions if `expected_api` is the other.
    pub fn new(expected_api: Option<Api>, options: ReaderOptions) -> Self {
        let cut_calls = options.marks_cut_calls.then(CutCalls::default);
        Self { expected_api, skips_template: options.skips_template, cut_calls, ..Self::default() }
    }

    fn merge(
        &mut self,
        chunk: &Chunk<'_>,
        payload: &[u8],
        number: u64,
        builder: &mut Builder<'_, impl Sink>,
    ) -> Result<(), Error> {
        merge::usage(chunk, builder);
        let reported = recognize::reported_error(chunk, payload);
        if self.unexplained_failure.is_none() {
            self.unexplained_failure = recognize::failed_choice(chunk);
        }
        if recognize::is_chunk(chunk) {
            self.has_seen_chunk = true;
        } else if reported.is_none() {
            self.first_non_chunk.get_or_insert_with(|| excerpt(payload));
        }
        self.has_whole_response = recognize::is_whole_response(chunk, number == 1);
        let is_only_error = reported.is_some() && chunk.choices.is_none();
        let merged = match builder.response.is_full || is_only_error {
            true => Ok(()),
            false => merge::chunk(chunk, &mut self.cut_calls, builder),
        };
        reported.map_or(merged, Err)
    }

    fn refuse_other_api(
        &self,
        chunk: &Chunk<'_>,
        payload: &[u8],
        number: u64,
    ) -> Result<(), Error> {
        if !self.has_seen_chunk && chunk.choices.is_none() {
            detect(payload, &Limits::NONE)
                .map_or(Ok(()), |found| found.require(self.expected_api, number))?;
        }
        match self.expected_api.and_then(|expected| Some((expected, recognize::api(chunk)?))) {
            // Some chat servers send a last chunk with only `text`, so the first chunk decides.
            Some((expected, found))
                if expected != found && !(self.has_seen_chunk && expected == Api::Chat) =>
            {
                let (expected, found) = (expected.name(), found.name());
                Err(Error::Malformed(format!(
                    "event {number} is from the {found} API, but api={expected:?} was asked for"
                )))
            }
            _ => Ok(()),
        }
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
        if !is_named && !builder.response.is_full && self.shapes.replay_earlier(payload, builder) {
            self.has_whole_response = false;
            return builder.check_size().map(|()| Reading::Known);
        }
        let mut chunk = Chunk::default();
        match parse(payload, number, builder.limits, &mut chunk) {
            Ok(()) => {}
            // A named event need not be JSON, unless it is plainly meant to be a chunk.
            Err(_) if frame.name == b"error" => return Ok(Reading::Unknown),
            Err(_) if is_named && memchr::memmem::find(payload, b"\"choices\"").is_none() => {
                return Ok(Reading::Unknown);
            }
            Err(error) => return Err(error),
        }
        let has_error = errors::is_reportable(chunk.error);
        if frame.name == b"error" && !has_error {
            merge::usage(&chunk, builder);
            return Ok(Reading::Unknown);
        }
        self.refuse_other_api(&chunk, payload, number)?;
        if is_named && !has_error && !recognize::is_chunk(&chunk) {
            return Ok(Reading::Unknown);
        }
        let before = self.shapes.look_at(&chunk, number, builder.response);
        self.merge(&chunk, payload, number, builder)?;
        if !self.skips_template && !builder.response.is_full {
            self.shapes.learn(frame, &chunk, &before, builder.response);
        }
        Ok(Reading::Known)
    }

    #[inline(always)]
    fn replay(
        &mut self,
        input: &[u8],
        kind: Input,
        builder: &mut Builder<'_, impl Sink>,
    ) -> Option<usize> {
        self.shapes.current.replay(input, kind, builder)
    }

    #[inline]
    fn forget_template(&mut self) {
        self.shapes.set_aside();
    }

    fn template_margins(&self) -> (usize, usize) {
        self.shapes.current.template.margins()
    }

    fn has_whole_response(&self) -> bool {
        self.has_whole_response
    }

    fn trusts_done(&self) -> bool {
        true
    }

    fn check(&self) -> Result<(), Error> {
        match (&self.unexplained_failure, &self.first_non_chunk) {
            (Some(error), _) => Err(error.clone()),
            (None, Some(found)) if !self.has_seen_chunk => {
                Err(Error::Malformed(format!("expected a chunk with choices, found {found}")))
            }
            _ => Ok(()),
        }
    }

    fn shortfall(&self, response: &Response, event_count: u64) -> Option<String> {
        match response.choices.iter().find(|choice| choice.finish_reason.is_empty()) {
            Some(choice) => Some(format!(
                "after event {event_count}, with choice {} unfinished and no [DONE]",
                choice.index
            )),
            None => response.choices.is_empty().then(|| "before any choice came".to_owned()),
        }
    }

    fn finish(&mut self, builder: &mut Builder<'_, impl Sink>) {
        if let Some(cut_calls) = &mut self.cut_calls {
            cut_calls.end(builder);
        }
    }

    fn take_unexplained_failure(&mut self) -> Option<Error> {
        self.unexplained_failure.take()
    }

    /// Chat's body is the response itself.
    fn write_body(&self, _: &Response, _: &mut Vec<u8>) -> bool {
        false
    }
}

fn parse<'a>(
    payload: &'a [u8],
    number: u64,
    limits: &Limits,
    chunk: &mut Chunk<'a>,
) -> Result<(), Error> {
    let mut reader = json::Reader::new(payload, limits);
    let parsed = chunk.read(&mut reader, limits).and_then(|()| reader.end());
    parsed.map_err(|fault| reader.explain(fault, &format!("event {number}"), limits))
}
