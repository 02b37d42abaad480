//! Hands each frame to the sequence that it belongs to. Both of this API's readers start here.

use std::collections::BTreeMap;

use super::Output;
use super::frame::{Frame, Repeats};
use super::sequence::{Mode, Sequence};
use crate::api::errors::read_error;
use crate::error::excerpt;
use crate::syntax::json::{self, Fault, Reader};
use crate::{Error, Limit, Limits};

/// The sequences of one response, by their indexes.
#[derive(Clone, Debug)]
pub(super) struct Sequences {
    by_index: BTreeMap<u32, Sequence>,
    mode: Option<Mode>,
    /// Whether frames are compared with the ones before them, or each is parsed in full.
    compares: bool,
    cached_bytes: usize,
    /// The text that the sequences keep in order to tell what is new.
    pub retained_bytes: usize,
}

impl Sequences {
    /// Without a `mode`, each sequence tells its own from its frames.
    pub fn new(mode: Option<Mode>, compares: bool) -> Self {
        Self { by_index: BTreeMap::new(), mode, compares, cached_bytes: 0, retained_bytes: 0 }
    }

    /// Reads the frame with this `number`, and returns it with what is new in it. Its `position` in
    /// a batch stands in for a missing `index`. A frame that is refused changes nothing.
    pub fn read<'a>(
        &mut self,
        payload: &'a [u8],
        position: Option<u32>,
        number: u64,
        limits: &Limits,
    ) -> Result<(Frame<'a>, Output), Error> {
        let frame = self.parse_in_sequence(payload, position, number, limits)?;
        let index = frame.index.unwrap_or(0);
        let is_new = !self.by_index.contains_key(&index);
        limits.check(Limit::Choices, self.by_index.len() + usize::from(is_new))?;
        let sequence = self.by_index.entry(index).or_insert_with(|| Sequence::new(self.mode));
        let (retained, cached) = (sequence.retained_bytes(), sequence.repeats.size());
        let output = match sequence.advance(&frame, limits) {
            Ok(output) => output,
            Err(fault) => {
                if is_new {
                    self.by_index.remove(&index);
                }
                return Err(match fault {
                    Fault::Limit(limit) => limits.exceeded(limit),
                    Fault::Expected(wanted) => {
                        Error::Malformed(format!("frame {number}: expected {wanted}"))
                    }
                });
            }
        };
        self.retained_bytes += sequence.retained_bytes() - retained;
        self.cached_bytes -= cached;
        let fits = self.cached_bytes + sequence.repeats.size() <= limits.get(Limit::ResponseBytes);
        if !(fits && self.compares) {
            sequence.repeats = Repeats::default();
        }
        self.cached_bytes += sequence.repeats.size();
        Ok((frame, output))
    }

    /// Parses a frame with what its own sequence has seen. SGLang puts the `index` last, so the
    /// sequence is guessed first, and the frame is parsed again if the guess was wrong.
    fn parse_in_sequence<'a>(
        &self,
        payload: &'a [u8],
        position: Option<u32>,
        number: u64,
        limits: &Limits,
    ) -> Result<Frame<'a>, Error> {
        let unseen = Repeats::default();
        let parse_as = |index| {
            let repeats = self.by_index.get(&index).map_or(&unseen, |it| &it.repeats);
            let frame = parse(payload, repeats, number, limits)?;
            Ok(Frame { index: frame.index.or(position), ..frame })
        };
        let is_batch = self.by_index.last_key_value().is_some_and(|(&index, _)| index > 0);
        let guess = position.or_else(|| is_batch.then(|| first_index(payload))?).unwrap_or(0);
        let frame: Frame<'a> = parse_as(guess)?;
        match frame.index.unwrap_or(0) {
            index if index == guess => Ok(frame),
            index => parse_as(index),
        }
    }

    /// If the response would be cut short by ending here, words that follow "the stream ended".
    pub fn shortfall(&self, frame_count: u64) -> Option<String> {
        match self.by_index.iter().find(|(_, sequence)| !sequence.is_finished()) {
            Some((index, _)) => {
                Some(format!("after frame {frame_count}, with sequence {index} unfinished"))
            }
            None => self.by_index.is_empty().then(|| "before any frame came".to_owned()),
        }
    }
}

/// The value of the first member called `index`, at any depth.
fn first_index(payload: &[u8]) -> Option<u32> {
    const KEY: &[u8] = b"\"index\":";
    Reader::trusted(&payload[memchr::memmem::find(payload, KEY)? + KEY.len()..]).integer().ok()
}

/// Parses the frame with this `number`. It fails if the frame is the server's report of an error.
fn parse<'a>(
    payload: &'a [u8],
    repeats: &Repeats,
    number: u64,
    limits: &Limits,
) -> Result<Frame<'a>, Error> {
    let mut reader = Reader::new(payload, limits);
    let frame = Frame::read(&mut reader, repeats)
        .map_err(|fault| reader.explain(fault, &format!("frame {number}"), limits))?;
    if let Some(report) = frame.error {
        Err(read_error(report, payload))
    } else if frame.has_meta_info {
        Ok(frame)
    } else if ["message", "detail"].iter().any(|key| json::member(payload, key).is_some()) {
        Err(read_error(payload, payload))
    } else {
        let found = excerpt(payload);
        Err(Error::Malformed(format!("frame {number}: expected SGLang's meta_info, found {found}")))
    }
}
