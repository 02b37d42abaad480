//! `step_batch`: one engine step for many generators.

use std::ops::Range;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyList, PyTuple};
use tokenwire_core::decode::Step;
use tokenwire_core::model::event::{Cause, StopReason};

use super::DeltaGenerator;
use super::output::plain_frame;
use super::steps::{self, OwnedScores, ScoreArguments};
use crate::arguments::{Any, attempt, iterate};
use crate::arrays::{Array, plain_number, token_ids};
use crate::errors::wrong_type;
use crate::to_json::with_buffer;

enum BatchScores {
    None,
    /// One row for each id of the batch.
    Whole(OwnedScores),
    PerRow(Vec<Option<OwnedScores>>),
}

struct Batch {
    ids: Vec<i64>,
    /// Each row's part of `ids`.
    spans: Vec<Range<usize>>,
    /// These are empty where the argument was not given.
    indexes: Vec<i64>,
    finishes: Vec<Option<Cause>>,
    stop_reasons: Vec<Option<StopReason>>,
    scores: BatchScores,
}

impl Batch {
    #[inline]
    fn step(&self, row: usize) -> Step<'_> {
        let span = self.spans[row].clone();
        Step {
            index: self.index(row),
            ids: &self.ids[span.clone()],
            scores: match &self.scores {
                BatchScores::None => None,
                BatchScores::Whole(scores) => Some(scores.rows(span)),
                BatchScores::PerRow(rows) => rows[row].as_ref().map(OwnedScores::all),
            },
            finish: self.finishes.get(row).cloned().flatten(),
            stop_reason: self.stop_reasons.get(row).cloned().flatten(),
            ..Step::default()
        }
    }

    #[inline]
    fn index(&self, row: usize) -> usize {
        self.indexes.get(row).map_or(0, |&index| index as usize)
    }

    /// The row's id, if it has one and nothing else.
    #[inline]
    fn lone_id(&self, row: usize) -> Option<i64> {
        let (span, finishes) = (&self.spans[row], matches!(self.finishes.get(row), Some(Some(_))));
        let unscored = matches!(self.scores, BatchScores::None);
        (span.len() == 1 && unscored && !finishes).then(|| self.ids[span.start])
    }
}

/// Applies one step of an engine to many generators, in one call.
///
/// Each row does what `DeltaGenerator.step` does. All rows are checked first, and then applied in
/// order.
///
/// Args:
///     generators: The generator of each row. One generator may stand in several rows.
///     ids: One id for each row. With `counts`, the ids of all rows end to end, or as padded rows.
///     counts: How many ids each row has, as in speculative decoding.
///     indexes: The choice of each row. The default is choice 0.
///     logprobs: One array with a value for each id, or a list that has an array or `None` for each
///         row.
///     top_ids: A row of alternative ids for each id, given in either of those two ways.
///     top_logprobs: The logprobs of those alternatives, in the same shape.
///     finish_reasons: For each row, why the engine ended its choice, or `None`.
///     stop_reasons: For each row, the stop string or ids at which the engine ended it, or `None`.
///
/// Returns:
///     A list with the frames of each row, and a list of the rows that ended a choice.
///
/// Raises:
///     TypeError: An argument has the wrong type.
///     ValueError: An argument has a wrong value or shape. Nothing has changed.
#[pyfunction]
#[pyo3(signature = (
    generators, ids, *, counts=None, indexes=None, logprobs=None, top_ids=None, top_logprobs=None,
    finish_reasons=None, stop_reasons=None
))]
#[allow(clippy::too_many_arguments)]
pub fn step_batch<'py>(
    generators: &Any<'py>,
    ids: &Any<'py>,
    counts: Option<&Any<'py>>,
    indexes: Option<&Any<'py>>,
    logprobs: Option<&Any<'py>>,
    top_ids: Option<&Any<'py>>,
    top_logprobs: Option<&Any<'py>>,
    finish_reasons: Option<&Any<'py>>,
    stop_reasons: Option<&Any<'py>>,
) -> PyResult<(Bound<'py, PyList>, Vec<usize>)> {
    let py = generators.py();
    let generators =
        listed("generators", generators, |item| match item.cast_into_exact::<DeltaGenerator>() {
            Ok(generator) => Ok(generator),
            Err(error) => {
                Err(wrong_type("each of generators", "a DeltaGenerator", &error.into_inner()))
            }
        })?;
    let rows = generators.len();
    let (ids, spans) = split_ids(ids, counts, rows)?;
    let batch = Batch {
        indexes: one_a_row("indexes", indexes, rows, |given| token_ids("indexes", given))?,
        finishes: one_a_row("finish_reasons", finish_reasons, rows, |given| {
            listed("finish_reasons", given, |item| steps::finish(Some(&item)))
        })?,
        stop_reasons: one_a_row("stop_reasons", stop_reasons, rows, |given| {
            listed("stop_reasons", given, |item| steps::stop_reason(Some(&item)))
        })?,
        scores: read_scores([logprobs, top_ids, top_logprobs], &spans, ids.len())?,
        ids,
        spans,
    };
    let in_row = |row: usize| move |error| PyValueError::new_err(format!("row {row}: {error}"));
    for (row, generator) in generators.iter().enumerate() {
        let core = &PyClassGuardMut::try_from(generator)?.core;
        if !batch.lone_id(row).is_some_and(|id| core.accepts(batch.index(row), id)) {
            core.check(&batch.step(row)).map_err(in_row(row))?;
        }
    }
    let (mut frames, mut finished) = (Vec::with_capacity(rows), Vec::new());
    with_buffer(|out| {
        for (row, generator) in generators.iter().enumerate() {
            let core = &mut PyClassGuardMut::try_from(generator)?.core;
            if let Some(id) = batch.lone_id(row)
                && let Some(frame) = plain_frame(py, core, batch.index(row), id, None)
            {
                frames.push(frame);
                continue;
            }
            if core.step(&batch.step(row), out).map_err(in_row(row))? {
                finished.push(row);
            }
            frames.push(PyBytes::new(py, out));
            out.clear();
        }
        PyResult::Ok(())
    })?;
    Ok((PyList::new(py, frames)?, finished))
}

fn listed<'py, T>(
    name: &str,
    given: &Any<'py>,
    read: impl Fn(Any<'py>) -> PyResult<T>,
) -> PyResult<Vec<T>> {
    let Ok(list) = given.cast::<PyList>() else {
        let items = iterate(name, "a list", given)?;
        return items.map(|item| read(item?)).collect();
    };
    let mut items = Vec::with_capacity(list.len());
    for item in list {
        items.push(read(item)?);
    }
    Ok(items)
}

fn wrong_length(name: &str, wanted: usize, found: usize) -> PyErr {
    PyValueError::new_err(format!("{name} must have {wanted} items, not {found}"))
}

fn one_a_row<'py, T>(
    name: &str,
    given: Option<&Any<'py>>,
    rows: usize,
    read: impl FnOnce(&Any<'py>) -> PyResult<Vec<T>>,
) -> PyResult<Vec<T>> {
    match given.map(read).transpose()? {
        Some(items) if items.len() != rows => Err(wrong_length(name, rows, items.len())),
        items => Ok(items.unwrap_or_default()),
    }
}

/// All ids end to end, and each row's span. Ids come flat, or as a row for each generator.
fn split_ids(
    ids: &Any<'_>,
    counts: Option<&Any<'_>>,
    rows: usize,
) -> PyResult<(Vec<i64>, Vec<Range<usize>>)> {
    let array = Array::read("ids", ids)?;
    let given = one_a_row("counts", counts, rows, |given| token_ids("counts", given))?;
    let has_rows = array.dimensions == 2;
    let available = |row: usize| if has_rows { array.row(row).len() } else { 1 };
    let count = |row: usize| given.get(row).map_or_else(|| available(row), |&count| count as usize);
    if has_rows && (!array.has_height(rows) || (0..rows).any(|row| count(row) > available(row))) {
        return Err(PyValueError::new_err(format!(
            "ids must have {rows} rows, each as long as its count"
        )));
    }
    let mut end = 0usize;
    let spans: Vec<_> = (0..rows)
        .map(|row| {
            let start = end;
            end = end.saturating_add(count(row));
            start..end
        })
        .collect();
    let items = match has_rows {
        true => {
            (0..rows).flat_map(|row| &array.items[array.row(row)][..count(row)]).copied().collect()
        }
        false => array.items,
    };
    if end == items.len() { Ok((items, spans)) } else { Err(wrong_length("ids", end, items.len())) }
}

/// Whether `given` has an item for each generator rather than for each id. There may be as many of
/// both, and then the items tell: one for an id has `dimensions`, and is not `None`.
fn is_per_row(given: &Any<'_>, dimensions: usize, spans: &[Range<usize>]) -> PyResult<bool> {
    let is_list = given.is_instance_of::<PyList>() || given.is_instance_of::<PyTuple>();
    if !is_list || given.len()? != spans.len() {
        return Ok(false);
    }
    let is_sized = |item: &Any<'_>| {
        Ok(plain_number::<f64>(item).is_none() && attempt(item.py(), item.len())?.is_some())
    };
    let is_deeper = |item: &Any<'_>| match dimensions {
        0 => is_sized(item),
        _ => attempt(item.py(), item.get_item(0))?.map_or(Ok(true), |first| is_sized(&first)),
    };
    Ok(listed("", given, |item| if item.is_none() { Ok(true) } else { is_deeper(&item) })?
        .contains(&true))
}

fn read_scores(
    arguments: ScoreArguments<'_, '_>,
    spans: &[Range<usize>],
    total: usize,
) -> PyResult<BatchScores> {
    const NAMES: [&str; 3] = ["logprobs", "top_ids", "top_logprobs"];
    let mut per_row = [false; 3];
    for (at, given) in arguments.iter().enumerate() {
        per_row[at] = given.map_or(Ok(false), |given| is_per_row(given, at.min(1), spans))?;
    }
    if per_row == [false; 3] {
        return match OwnedScores::read(arguments)? {
            Some(scores) if scores.len() != total => {
                Err(wrong_length(NAMES[0], total, scores.len()))
            }
            scores => Ok(scores.map_or(BatchScores::None, BatchScores::Whole)),
        };
    }
    let mut columns = Vec::new();
    for ((name, given), per_row) in NAMES.into_iter().zip(arguments).zip(per_row) {
        let length = given.map(|given| attempt(given.py(), given.len())).transpose()?.flatten();
        let whole = !per_row && length == Some(total);
        columns.push(one_a_row(name, given, spans.len(), |given| match whole {
            true => spans.iter().map(|span| slice(given, span)).collect(),
            false => listed(name, given, Ok),
        })?);
    }
    let row = |row| {
        OwnedScores::read(
            [0, 1, 2].map(|at| columns[at].get(row).filter(|item: &&Any<'_>| !item.is_none())),
        )
    };
    (0..spans.len()).map(row).collect::<PyResult<_>>().map(BatchScores::PerRow)
}

fn slice<'py>(array: &Any<'py>, span: &Range<usize>) -> PyResult<Any<'py>> {
    array.get_item(pyo3::types::PySlice::new(array.py(), span.start as isize, span.end as isize, 1))
}
