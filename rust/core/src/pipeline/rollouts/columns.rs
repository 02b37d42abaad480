//! Reads the lists in which vLLM and SGLang give ids and logprobs, and lines them up.
//!
//! A failure is a phrase that says what does not fit. The caller adds where.

use std::sync::Arc;

use super::{Prompt, Rollout};
use crate::api::sglang;
use crate::model::response::{Choice, Fields};
use crate::syntax::json::{Fault, Reader, Result};

/// The members about the prompt: its ids, then vLLM's logprobs and SGLang's.
const PROMPT_KEYS: [&str; 3] = ["prompt_token_ids", "prompt_logprobs", "input_token_logprobs"];

type Checked<T> = std::result::Result<T, String>;

/// Logprobs, with the ids that their entries name.
#[derive(Debug, Default)]
pub(super) struct Scores {
    pub values: Vec<f64>,
    /// It is empty if no entry names its id, and shorter than `values` if only some do.
    pub ids: Vec<u32>,
}

impl Scores {
    #[inline(always)]
    pub fn push(&mut self, value: f64, id: Option<u32>) {
        self.values.push(value);
        if let Some(id) = id {
            self.ids.push(id);
        }
    }

    /// Reads SGLang's list of `[logprob, token_id, text]`.
    pub fn read_sglang(&mut self, reader: &mut Reader<'_>) -> Result<()> {
        reader.array(|reader| {
            sglang::scored(reader).map(|it| self.push(it.logprob, u32::try_from(it.id).ok()))
        })
    }
}

/// The lists of one choice, or of the top of a response. One that was not sent is empty.
#[derive(Debug, Default)]
pub(super) struct Columns {
    pub ids: Vec<u32>,
    pub scores: Scores,
    prompt_ids: Vec<u32>,
    /// SGLang's logprobs for the end of the prompt.
    prompt_end: Scores,
    /// The entries of all the maps of vLLM's `prompt_logprobs`, and where each map ends among them.
    candidates: Vec<(u32, f64)>,
    map_ends: Vec<usize>,
}

impl Columns {
    /// The prompt's lists among these members.
    pub fn of_fields(fields: &Fields) -> Checked<Self> {
        let mut columns = Self::default();
        for key in PROMPT_KEYS {
            let read = |list| columns.read_prompt(key.as_bytes(), &mut Reader::trusted(list));
            fields.raw(key).map(read).transpose().map_err(|fault| explain(key, fault))?;
        }
        Ok(columns)
    }

    /// The lists of a choice that an aggregator has read.
    pub fn of_choice(choice: &Choice) -> Checked<Self> {
        let mut columns = Self::of_fields(&choice.extra)?;
        columns.ids = choice.token_ids().map_err(|fault| explain("token_ids", fault))?;
        if let Some(rows) = choice.logprobs.as_ref().map(|segments| segments.joined()) {
            let ids = rows.rows().filter_map(|row| row.sampled().known_id());
            columns.scores = Scores { values: rows.values().collect(), ids: ids.collect() };
            if columns.scores.ids.len() < rows.len() && !rows.is_one_list() {
                return Err("its logprobs are in several lists, whose order is unknown".into());
            }
        }
        Ok(columns)
    }

    /// Reads the value of `key` if that is one of the prompt's lists, and says whether it was.
    pub fn read_prompt(&mut self, key: &[u8], reader: &mut Reader<'_>) -> Result<bool> {
        match PROMPT_KEYS.iter().position(|known| known.as_bytes() == key) {
            Some(0) if self.prompt_ids.is_empty() => self.prompt_ids = reader.integers()?,
            Some(1) if self.map_ends.is_empty() => self.read_prompt_maps(reader)?,
            Some(2) if self.prompt_end.values.is_empty() => self.prompt_end.read_sglang(reader)?,
            Some(_) => return Err(Fault::Expected(&"each list once")),
            None => return Ok(false),
        }
        Ok(true)
    }

    /// Reads a list such as `[null, {"17": {"logprob": -0.5, "rank": 1, "decoded_token": "a"}}]`.
    fn read_prompt_maps(&mut self, reader: &mut Reader<'_>) -> Result<()> {
        reader.array(|reader| {
            if !reader.null() {
                reader.object(|reader, key| {
                    let mut digits = Reader::trusted(key.raw());
                    let id = digits.integer()?;
                    digits.end()?;
                    candidate_logprob(reader).map(|logprob| self.candidates.push((id, logprob)))
                })?;
            }
            self.map_ends.push(self.candidates.len());
            Ok(())
        })
    }

    /// The prompt's ids with the logprob of each.
    pub fn take_prompt(&mut self) -> Checked<Prompt> {
        let ids = std::mem::take(&mut self.prompt_ids);
        let end = std::mem::take(&mut self.prompt_end);
        if end.values.is_empty() {
            return Ok(Prompt { logprobs: self.choose_candidates(&ids)?, ids });
        } else if ids.is_empty() {
            return Ok(Prompt { ids: end.ids, logprobs: end.values });
        } else if !ids.ends_with(&end.ids) {
            return Err("input_token_logprobs are not for the end of prompt_token_ids".into());
        }
        let mut logprobs = vec![f64::NAN; ids.len() - end.values.len()];
        logprobs.extend(end.values);
        Ok(Prompt { ids, logprobs })
    }

    /// The logprob of the prompt's own token in each map. If the ids are unknown, that is the first.
    fn choose_candidates(&self, ids: &[u32]) -> Checked<Vec<f64>> {
        let count = self.map_ends.len();
        if count != ids.len() && count != 0 && !ids.is_empty() {
            return Err(format!("the prompt has {} token ids but {count} logprobs", ids.len()));
        }
        let (mut logprobs, mut start) = (Vec::with_capacity(count), 0);
        for (position, &end) in self.map_ends.iter().enumerate() {
            let map = &self.candidates[std::mem::replace(&mut start, end)..end];
            let own = map.iter().find(|(id, _)| ids.get(position).is_none_or(|own| own == id));
            logprobs.push(match own {
                Some(&(_, logprob)) => logprob,
                None if map.is_empty() => f64::NAN,
                None => {
                    return Err(format!("prompt_logprobs[{position}] lacks the prompt's token"));
                }
            });
        }
        Ok(logprobs)
    }

    /// Lines the lists up. What the choice does not say of its prompt comes from `shared`.
    pub fn into_rollout(mut self, shared: &Arc<Prompt>) -> Checked<Rollout> {
        let has_logprobs = !(self.map_ends.is_empty() && self.prompt_end.values.is_empty());
        let mut prompt = Arc::clone(shared);
        if has_logprobs || !(self.prompt_ids.is_empty() || self.prompt_ids == shared.ids) {
            if self.prompt_ids.is_empty() {
                self.prompt_ids.clone_from(&shared.ids);
            }
            let mut own = self.take_prompt()?;
            if !has_logprobs && shared.ids.is_empty() && shared.logprobs.len() == own.ids.len() {
                own.logprobs.clone_from(&shared.logprobs);
            }
            prompt = Arc::new(own);
        }
        let (mut ids, Scores { mut values, ids: mut named }) = (self.ids, self.scores);
        if named.len() != values.len() {
            named.clear();
        }
        // With `echo`, the logprobs start with the prompt's, of which the first is null.
        let echoed = prompt.ids.len();
        let adds_up =
            values.len() == echoed + ids.len() || (ids.is_empty() && named.len() > echoed);
        if echoed > 0 && adds_up && values[0].is_nan() {
            Arc::make_mut(&mut prompt).logprobs = values.drain(..echoed).collect();
            named.drain(..echoed.min(named.len()));
        }
        if ids.is_empty() {
            std::mem::swap(&mut ids, &mut named);
        }
        match (ids.len(), values.len()) {
            (0, count @ 1..) => Err(format!(
                "it has {count} logprobs but no token ids; ask for them, as with return_token_ids"
            )),
            (count @ 1.., 0) => Err(format!(
                "it has {count} token ids but no logprobs; the request must ask for them"
            )),
            (ids, values) if ids != values => {
                Err(format!("its {ids} token ids and {values} logprobs do not line up"))
            }
            _ => match ids.iter().zip(&named).position(|(id, named)| id != named) {
                Some(at) => Err(format!(
                    "token {at} has the id {}, but its logprob is that of {}",
                    ids[at], named[at]
                )),
                None => Ok(Rollout { ids, logprobs: values, prompt }),
            },
        }
    }
}

/// Reads `{"logprob": -0.5, ...}`.
#[inline(always)]
fn candidate_logprob(reader: &mut Reader<'_>) -> Result<f64> {
    let mut ahead = reader.clone();
    if let Some(logprob) = usual_candidate(&mut ahead) {
        *reader = ahead;
        return Ok(logprob);
    }
    let mut logprob = None;
    reader.object(|reader, key| match &*key.bytes() {
        b"logprob" => nullable_float(reader).map(|value| logprob = Some(value)),
        _ => reader.skip().map(drop),
    })?;
    logprob.ok_or(Fault::Expected(&"a logprob in each entry"))
}

/// Reads a candidate that is spelled as vLLM spells it.
#[inline(always)]
fn usual_candidate(reader: &mut Reader<'_>) -> Option<f64> {
    (reader.depth_left() > 0 && reader.eat(b"{\"logprob\":")).then_some(())?;
    let logprob = reader.strict_float().ok()?;
    (reader.eat(b",\"rank\":") && reader.integer::<i64>().is_ok()).then_some(())?;
    let has_token =
        reader.eat(b",\"decoded_token\":") && (reader.null() || reader.string().is_ok());
    (has_token && reader.eat(b"}")).then_some(logprob)
}

/// Reads a logprob, with NaN for `null`.
#[inline(always)]
pub(super) fn nullable_float(reader: &mut Reader<'_>) -> Result<f64> {
    if reader.null() { Ok(f64::NAN) } else { reader.strict_float() }
}

fn explain(key: &str, fault: Fault) -> String {
    match fault {
        Fault::Expected(wanted) => format!("expected {wanted} in {key}"),
        Fault::Limit(limit) => format!("{key} exceeds the {} limit", limit.name()),
    }
}
