//! The arguments of one step as the parts of the core's `Step`.

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyInt, PyList, PyMapping, PyString};
use tokenwire_core::model::event::{Api, Cause, StopReason};
use tokenwire_core::tokens::logprobs::Scores;
use tokenwire_core::tokens::vocabulary::TokenId;

use super::options::field;
use crate::arguments::{self, Any};
use crate::arrays::Array;
use crate::arrays::token_ids;
use crate::errors::{OrRaise, wrong_type};

/// Logprobs copied out of Python.
#[derive(Default)]
pub struct OwnedScores {
    values: Vec<f64>,
    top_ids: Vec<TokenId>,
    top_values: Vec<f64>,
    width: usize,
    bounds: Vec<usize>,
    spelled: Vec<Option<Vec<u8>>>,
    top_spelled: Vec<Option<Vec<u8>>>,
    sampled_first: bool,
}

/// `logprobs`, `top_ids` and `top_logprobs`.
pub type ScoreArguments<'a, 'py> = [Option<&'a Any<'py>>; 3];

impl OwnedScores {
    pub fn read(arguments: ScoreArguments<'_, '_>) -> PyResult<Option<Self>> {
        let mistake = |message: &'static str| Err(PyValueError::new_err(message));
        let (logprobs, top) = match arguments {
            [None, None, None] => return Ok(None),
            [None, ..] => return mistake("top_ids and top_logprobs need logprobs"),
            [Some(logprobs), None, None] => (logprobs, None),
            [Some(logprobs), Some(ids), Some(values)] => (logprobs, Some((ids, values))),
            _ => return mistake("top_ids and top_logprobs must be given together"),
        };
        let values = Array::read_flat("logprobs", logprobs)?;
        let Some((top_ids, top_values)) = top else {
            return Ok(Some(Self { values, ..Self::default() }));
        };
        let (ids, top) = read_rows(top_ids, top_values)?;
        if ids.items.is_empty() {
            return Ok(Some(Self { values, ..Self::default() }));
        }
        if !ids.has_height(values.len()) {
            return mistake("top_ids and top_logprobs must have one row for each of logprobs");
        }
        Ok(Some(Self {
            values,
            top_ids: ids.items,
            top_values: top.items,
            width: ids.width,
            bounds: ids.bounds,
            ..Self::default()
        }))
    }

    /// Rows whose first column is the sampled token's, so that `logprobs` is not needed.
    pub fn read_sampled_first(arguments: ScoreArguments<'_, '_>) -> PyResult<Self> {
        let mistake = |message: &'static str| Err(PyValueError::new_err(message));
        let [None, Some(top_ids), Some(top_values)] = arguments else {
            return mistake("sampled_first needs top_ids and top_logprobs, and no logprobs");
        };
        let (ids, top) = read_rows(top_ids, top_values)?;
        let height = match top.bounds.len() {
            0 => top.items.len().checked_div(top.width).unwrap_or(0),
            bounds => bounds - 1,
        };
        let first = |row| top.items[top.row(row)].first().copied().unwrap_or(f64::NAN);
        Ok(Self {
            values: (0..height).map(first).collect(),
            top_ids: ids.items,
            top_values: top.items,
            width: ids.width,
            bounds: ids.bounds,
            sampled_first: true,
            ..Self::default()
        })
    }

    /// The logprobs of a `BackendOutput`, with the engine's own spellings.
    pub fn of_output(output: &Any<'_>) -> PyResult<Option<Self>> {
        let Some(logprobs) = field!(output, "log_probs") else { return Ok(None) };
        let mut scores =
            Self { values: Array::read_flat("log_probs", &logprobs)?, ..Self::default() };
        for token in items(field!(output, "tokens"))? {
            scores.spelled.push(spelling(Some(token))?);
        }
        scores.bounds.push(0);
        for row in items(field!(output, "top_logprobs"))? {
            for entry in &items(Some(row))? {
                let bytes = field!(entry, "bytes").map(|bytes| bytes.extract()).transpose()?;
                scores.top_spelled.push(if bytes.is_some() {
                    bytes
                } else {
                    spelling(field!(entry, "token"))?
                });
                scores.top_ids.push(
                    arguments::optional_count("token_id", field!(entry, "token_id").as_ref())?
                        .unwrap_or(-1),
                );
                scores
                    .top_values
                    .push(field!(entry, "logprob").map_or(Ok(f64::NAN), |value| value.extract())?);
            }
            scores.bounds.push(scores.top_ids.len());
        }
        if scores.top_ids.is_empty() {
            scores.bounds.clear();
        }
        Ok(Some(scores))
    }

    pub fn len(&self) -> usize {
        self.values.len()
    }

    pub fn all(&self) -> Scores<'_> {
        let Self { values, top_ids, top_values, bounds, spelled, top_spelled, .. } = self;
        let Self { width, sampled_first, .. } = *self;
        Scores { values, top_ids, top_values, width, bounds, spelled, top_spelled, sampled_first }
    }

    /// Some rows of scores that came through [`read`](Self::read).
    #[inline]
    pub fn rows(&self, rows: std::ops::Range<usize>) -> Scores<'_> {
        if !self.bounds.is_empty() {
            let bounds = &self.bounds[rows.start..=rows.end];
            return Scores { values: &self.values[rows], bounds, ..self.all() };
        }
        let cells = rows.start * self.width..rows.end * self.width;
        Scores {
            values: &self.values[rows],
            top_ids: &self.top_ids[cells.clone()],
            top_values: &self.top_values[cells],
            width: self.width,
            ..Scores::default()
        }
    }
}

fn read_rows(ids: &Any<'_>, values: &Any<'_>) -> PyResult<(Array<TokenId>, Array<f64>)> {
    let (ids, top) = (Array::read("top_ids", ids)?, Array::read("top_logprobs", values)?);
    if (ids.items.len(), ids.width, &ids.bounds) != (top.items.len(), top.width, &top.bounds) {
        return Err(PyValueError::new_err("top_ids and top_logprobs must have the same shape"));
    }
    Ok((ids, top))
}

fn items<'py>(list: Option<Any<'py>>) -> PyResult<Vec<Any<'py>>> {
    list.filter(|list| !list.is_none()).map_or(Ok(Vec::new()), |list| list.try_iter()?.collect())
}

fn spelling(token: Option<Any<'_>>) -> PyResult<Option<Vec<u8>>> {
    let bytes = |token: Any<'_>| match token.cast::<PyBytes>() {
        Ok(bytes) => Ok(bytes.as_bytes().to_vec()),
        Err(_) => Ok(arguments::text("a token", &token)?.as_bytes().to_vec()),
    };
    token.filter(|token| !token.is_none()).map(bytes).transpose()
}

#[inline]
pub fn finish(given: Option<&Any<'_>>) -> PyResult<Option<Cause>> {
    let parse = |given: &Any<'_>| {
        Cause::parse(&arguments::text("finish_reason", given)?).or_raise(given.py())
    };
    given.filter(|given| !given.is_none()).map(parse).transpose()
}

/// The `status_code` in a `BackendOutput`'s `engine_data`, if it has one that is a number.
#[cold]
pub fn status_code(output: &Any<'_>) -> PyResult<Option<u16>> {
    let data = field!(output, "engine_data").filter(|data| data.cast::<PyMapping>().is_ok());
    let Some(data) = data else { return Ok(None) };
    arguments::attempt(output.py(), data.call_method1("get", ("status_code",))?.extract())
}

#[inline]
pub fn stop_reason(given: Option<&Any<'_>>) -> PyResult<Option<StopReason>> {
    let parse = |given: &Any<'_>| {
        if given.is_instance_of::<PyString>() {
            Ok(StopReason::Text(arguments::text("stop_reason", given)?.into()))
        } else if given.is_instance_of::<PyList>() {
            token_ids("stop_reason", given).map(|ids| StopReason::Tokens(ids.into()))
        } else if given.hasattr("__index__")? {
            arguments::count("stop_reason", given).map(StopReason::Token)
        } else {
            Err(wrong_type("stop_reason", "a str, an int or a list of ints", given))
        }
    };
    given.filter(|given| !given.is_none()).map(parse).transpose()
}

/// The `finish_reason` that OpenAI's schema has for an engine's cause, or `None` for an error.
#[pyfunction]
#[pyo3(signature = (cause, *, chat=true, has_calls=false))]
pub fn wire_finish_reason(
    cause: &Any<'_>,
    chat: bool,
    has_calls: bool,
) -> PyResult<Option<&'static str>> {
    let cause = Cause::parse(&arguments::text("finish_reason", cause)?).or_raise(cause.py())?;
    Ok(cause.finish_reason(if chat { Api::Chat } else { Api::Completions }, has_calls))
}

pub fn stop_reason_object<'py>(
    py: Python<'py>,
    reason: Option<&StopReason>,
) -> PyResult<Option<Any<'py>>> {
    let object = |reason: &StopReason| match reason {
        StopReason::Text(text) => Ok(PyString::new(py, text).into_any()),
        StopReason::Token(id) => Ok(PyInt::new(py, *id).into_any()),
        StopReason::Tokens(ids) => PyList::new(py, ids).map(Bound::into_any),
    };
    reason.map(object).transpose()
}
