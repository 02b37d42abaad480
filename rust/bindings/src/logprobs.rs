//! Shows the core's columns of logprobs to Python as the `Logprobs` class.
//!
//! A list or array is built only when it is asked for, and only if it fits in `response_bytes`.

use std::sync::{Arc, OnceLock};

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBytes, PyDict, PyList, PyString, PyTuple};
use tokenwire_core::syntax::json::write::Json;
use tokenwire_core::tokens::logprobs::{self as columns, Entry, Row, Section, Segments};
use tokenwire_core::{Error, Limit};

use crate::arguments::Any;
use crate::errors::{OrRaise, raise};
use crate::from_json::trusted_value;
use crate::imports;
use crate::records::{Record, record};

static TOKEN_LOGPROB: Record<5> = Record::new(&imports::TOKEN_LOGPROB);
static TOP_LOGPROB: Record<4> = Record::new(&imports::TOP_LOGPROB);

/// About what a small Python object and its place in a list take.
const OBJECT_BYTES: usize = 64;

#[derive(Clone, Copy)]
enum View {
    Tokens,
    TokenBytes,
    TopTokens,
    TokenLogprobs,
    TopLogprobs,
    TextOffset,
}

/// The logprobs of one choice, kept in columns with a row for each token.
///
/// It is a choice's `logprobs`, for chat and completions alike, and it is immutable. `len()` gives
/// the number of tokens, which is `n` below; `k` is the most alternatives that a token has.
///
/// Arrays are read-only. Each read of a list gives a new copy, so keep it in a variable before a
/// loop. A list or a table that would exceed `Limits.response_bytes` raises `LimitExceededError`.
#[pyclass(frozen, module = "tokenwire")]
pub struct Logprobs {
    segments: Segments,
    /// The segments in one piece. A snapshot that nobody reads never pays for joining them.
    joined: OnceLock<Arc<columns::Logprobs>>,
    /// The choice's own list of ids, if it has one for each row.
    listed_ids: Vec<u32>,
    response_bytes: usize,
    views: [PyOnceLock<Py<PyList>>; View::TextOffset as usize + 1],
}

impl Logprobs {
    pub fn new(segments: Segments, ids: Vec<u32>, response_bytes: usize) -> Self {
        let listed_ids = if ids.len() == segments.row_count() { ids } else { Vec::new() };
        let views = std::array::from_fn(|_| PyOnceLock::new());
        Self { segments, joined: OnceLock::new(), listed_ids, response_bytes, views }
    }

    fn columns(&self) -> &columns::Logprobs {
        self.joined.get_or_init(|| self.segments.joined())
    }

    /// Refuses a view that would take more than `response_bytes`.
    fn check_size(&self, py: Python<'_>, items: usize, bytes_each: usize) -> PyResult<()> {
        if items.saturating_mul(bytes_each) > self.response_bytes {
            return Err(raise(py, &Error::Limit(Limit::ResponseBytes, self.response_bytes)));
        }
        Ok(())
    }

    /// A list built once. Callers get a copy of it and of its rows, so their edits stay their own.
    fn view<'py, T: IntoPyObject<'py>>(
        &self,
        py: Python<'py>,
        view: View,
        items: impl Iterator<Item = PyResult<T>>,
    ) -> PyResult<Bound<'py, PyList>> {
        let has_rows = matches!(view, View::TopTokens | View::TopLogprobs);
        let list = self.views[view as usize].get_or_try_init(py, || {
            let objects =
                if has_rows { self.columns().entry_count() } else { self.columns().len() };
            self.check_size(py, objects, OBJECT_BYTES)?;
            PyList::new(py, items.collect::<PyResult<Vec<_>>>()?).map(Bound::unbind)
        })?;
        if !has_rows {
            return Ok(list.bind(py).get_slice(0, usize::MAX));
        }
        let copies = list.bind(py).iter().map(copy_row);
        PyList::new(py, copies.collect::<PyResult<Vec<_>>>()?)
    }

    /// A read-only numpy array of eight-byte items.
    fn array<'py>(
        py: Python<'py>,
        dtype: &str,
        length: usize,
        items: impl Iterator<Item = [u8; 8]>,
    ) -> PyResult<Any<'py>> {
        let bytes = PyBytes::new_with(py, length * 8, |buffer| {
            buffer.as_chunks_mut().0.iter_mut().zip(items).for_each(|(slot, item)| *slot = item);
            Ok(())
        })?;
        imports::FROM_BUFFER.call(py, (bytes, dtype))
    }

    fn matrix<'py>(
        &self,
        py: Python<'py>,
        dtype: &str,
        padding: [u8; 8],
        item: impl Fn(Entry<'_>) -> [u8; 8] + Copy,
    ) -> PyResult<Any<'py>> {
        let (height, width) = (self.columns().len(), self.columns().width());
        self.check_size(py, height, width * 8)?;
        let padded = |row| Row::top(row).map(item).chain(std::iter::repeat(padding)).take(width);
        let flat = Self::array(py, dtype, height * width, self.columns().rows().flat_map(padded))?;
        flat.call_method1("reshape", (height, width))
    }

    /// Entries can be edited at every depth, so each caller gets new ones.
    fn section<'py>(
        &self,
        py: Python<'py>,
        section: Section,
    ) -> PyResult<Option<Bound<'py, PyList>>> {
        if !self.columns().has_section(section) {
            return Ok(None);
        }
        self.check_size(py, self.columns().entry_count(), 4 * OBJECT_BYTES)?;
        self.check_size(py, self.columns().extra_object_bytes(), 1)?;
        let top = |entry: Entry<'_>| {
            record!(
                TOP_LOGPROB,
                py,
                [token(py, &entry)?, entry.logprob, byte_list(py, &entry)?, extra(py, &entry)?]
            )
        };
        let entries = self.columns().rows().filter(|row| row.section() == section).map(|row| {
            let (entry, top) = (row.sampled(), row.top().map(top).collect::<PyResult<Vec<_>>>()?);
            let (token, bytes) = (token(py, &entry)?, byte_list(py, &entry)?);
            record!(TOKEN_LOGPROB, py, [token, entry.logprob, bytes, top, extra(py, &entry)?])
        });
        PyList::new(py, entries.collect::<PyResult<Vec<_>>>()?).map(Some)
    }

    /// The wire form as Python objects.
    pub fn to_dict<'py>(&self, py: Python<'py>, legacy: bool) -> PyResult<Any<'py>> {
        if !legacy {
            self.check_size(py, self.columns().extra_object_bytes(), 1)?;
        }
        trusted_value(py, &self.json(legacy))
    }

    /// The wire form: that of completions if `legacy`, and otherwise chat's.
    pub fn json(&self, legacy: bool) -> Vec<u8> {
        let mut out = Vec::new();
        if legacy {
            self.columns().write_legacy(&mut out)
        } else {
            self.columns().write_chat(&mut out)
        }
        out
    }
}

#[pymethods]
impl Logprobs {
    fn __len__(&self) -> usize {
        self.segments.row_count()
    }

    fn __eq__(&self, other: &Self) -> bool {
        self.columns() == other.columns()
    }

    fn __repr__(&self) -> String {
        format!("Logprobs(tokens={}, top={})", self.columns().len(), self.columns().width())
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> PyResult<(Any<'py>, Bound<'py, PyTuple>)> {
        let (stored, limit) = (self.columns().store(), self.response_bytes);
        let arguments = match &*self.listed_ids {
            [] => (stored, limit).into_pyobject(py)?,
            ids => (stored, limit, ids).into_pyobject(py)?,
        };
        Ok((imports::LOAD_LOGPROBS.get(py)?.clone(), arguments))
    }

    /// The logprobs of the sampled tokens, as float64 `[n]`. A null on the wire is NaN.
    #[getter]
    fn values<'py>(&self, py: Python<'py>) -> PyResult<Any<'py>> {
        Self::array(py, "f8", self.columns().len(), self.columns().values().map(f64::to_ne_bytes))
    }

    /// The logprobs of the alternatives in wire order, as float64 `[n, k]` padded with -inf.
    #[getter]
    fn top_values<'py>(&self, py: Python<'py>) -> PyResult<Any<'py>> {
        let value = |entry: Entry<'_>| entry.logprob.unwrap_or(f64::NAN).to_ne_bytes();
        self.matrix(py, "f8", f64::NEG_INFINITY.to_ne_bytes(), value)
    }

    /// The ids of the sampled tokens, as int64 `[n]`, or `None` if the server gave no ids.
    ///
    /// An id that is not known is -1.
    #[getter]
    fn token_ids<'py>(&self, py: Python<'py>) -> PyResult<Option<Any<'py>>> {
        let entries = || self.columns().rows().map(Row::sampled);
        let known = entries().any(|entry| entry.known_id().is_some());
        if !known && !self.listed_ids.is_empty() && self.columns().is_one_list() {
            let ids = self.listed_ids.iter().map(|&id| i64::from(id).to_ne_bytes());
            return Self::array(py, "i8", ids.len(), ids).map(Some);
        }
        known.then(|| Self::array(py, "i8", self.columns().len(), entries().map(id))).transpose()
    }

    /// The ids of the alternatives, as int64 `[n, k]`, or `None` if the server gave no ids.
    ///
    /// Padding, and an id that is not known, is -1.
    #[getter]
    fn top_ids<'py>(&self, py: Python<'py>) -> PyResult<Option<Any<'py>>> {
        let known =
            self.columns().rows().flat_map(Row::top).any(|entry| entry.known_id().is_some());
        known.then(|| self.matrix(py, "i8", (-1i64).to_ne_bytes(), id)).transpose()
    }

    /// The sampled tokens, as the server spelled them.
    #[getter]
    fn tokens<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyList>> {
        self.view(py, View::Tokens, self.columns().rows().map(|row| token(py, &row.sampled())))
    }

    /// The bytes of each sampled token, which may be only part of a character.
    #[getter]
    fn token_bytes<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyList>> {
        let bytes = |row: Row<'_>| Ok(PyBytes::new(py, &row.sampled().true_bytes()));
        self.view(py, View::TokenBytes, self.columns().rows().map(bytes))
    }

    /// The alternatives of each token, as the server spelled them. Rows may be ragged.
    #[getter]
    fn top_tokens<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyList>> {
        let tokens = |row: Row<'_>| row.top().map(|e| token(py, &e)).collect::<PyResult<Vec<_>>>();
        self.view(py, View::TopTokens, self.columns().rows().map(tokens))
    }

    /// Chat's entries for the tokens of the content, or `None` if the server sent none.
    #[getter]
    fn content<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyList>>> {
        self.section(py, Section::Content)
    }

    /// Chat's entries for the tokens of a refusal, or `None` if the server sent none.
    #[getter]
    fn refusal<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyList>>> {
        self.section(py, Section::Refusal)
    }

    /// Chat's entries for the tokens of the reasoning, or `None` if the server sent none.
    #[getter]
    fn reasoning_content<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyList>>> {
        self.section(py, Section::Reasoning)
    }

    /// The logprob of each sampled token, as completions list them. A null is `None`.
    #[getter]
    fn token_logprobs<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyList>> {
        self.view(
            py,
            View::TokenLogprobs,
            self.columns().rows().map(|row| Ok(row.sampled().logprob)),
        )
    }

    /// For each token, the map from alternative to logprob that completions have, or `None`.
    #[getter]
    fn top_logprobs<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyList>> {
        let maps =
            self.columns().rows().map(|row| row.has_top().then(|| top_map(py, row)).transpose());
        self.view(py, View::TopLogprobs, maps)
    }

    /// Where each token starts in the text, in characters.
    ///
    /// They are counted from the tokens if the server's were missing or restarted with each chunk.
    #[getter]
    fn text_offset<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyList>> {
        let offsets = std::iter::once(()).flat_map(|()| self.columns().text_offsets());
        self.view(py, View::TextOffset, offsets.map(Ok))
    }
}

/// Stored pickles name this function, so it stays.
#[pyfunction]
#[pyo3(signature = (stored, response_bytes, listed_ids=Vec::new()))]
pub fn load_logprobs(
    py: Python<'_>,
    stored: &[u8],
    response_bytes: usize,
    listed_ids: Vec<u32>,
) -> PyResult<Logprobs> {
    let segments = columns::Logprobs::load(stored).or_raise(py)?.into();
    Ok(Logprobs::new(segments, listed_ids, response_bytes))
}

/// A row is a list of tokens, a map of logprobs, or `None`.
fn copy_row(row: Any<'_>) -> PyResult<Any<'_>> {
    if let Ok(map) = row.cast::<PyDict>() {
        return Ok(map.copy()?.into_any());
    }
    match row.cast::<PyList>() {
        Ok(tokens) => Ok(tokens.get_slice(0, usize::MAX).into_any()),
        Err(_) => Ok(row),
    }
}

fn id(entry: Entry<'_>) -> [u8; 8] {
    entry.known_id().map_or(-1, i64::from).to_ne_bytes()
}

fn token<'py>(py: Python<'py>, entry: &Entry<'_>) -> PyResult<Bound<'py, PyString>> {
    PyString::from_bytes(py, entry.token)
}

fn byte_list<'py>(py: Python<'py>, entry: &Entry<'_>) -> PyResult<Option<Bound<'py, PyList>>> {
    entry.bytes.map(|bytes| PyList::new(py, bytes)).transpose()
}

fn extra<'py>(py: Python<'py>, entry: &Entry<'_>) -> PyResult<Any<'py>> {
    if entry.id.is_none() && entry.extra.is_empty() {
        return Ok(PyDict::new(py).into_any());
    }
    let mut object = b"{".to_vec();
    entry.write_extras(&mut object);
    trusted_value(py, object.raw("}"))
}

/// The legacy map from token to logprob.
fn top_map<'py>(py: Python<'py>, row: Row<'_>) -> PyResult<Any<'py>> {
    let map = PyDict::new(py);
    for entry in row.top() {
        map.set_item(token(py, &entry)?, entry.logprob)?;
    }
    if map.len() == row.top().len() { Ok(map.into_any()) } else { deduplicated_top_map(py, row) }
}

/// The map of a row in which tokens are spelled alike. The core decides which of them stays.
#[cold]
fn deduplicated_top_map<'py>(py: Python<'py>, row: Row<'_>) -> PyResult<Any<'py>> {
    let logprob = |entry: &Entry<'_>| entry.logprob.unwrap_or(f64::NAN);
    let quoted = row.top().map(|entry| {
        let mut token = Vec::with_capacity(entry.token.len() + 2);
        token.string(entry.token);
        (token, logprob(&entry))
    });
    let mut json = Vec::new();
    columns::write_top_map(&mut json, &quoted.collect::<Vec<_>>());
    let map = trusted_value(py, &json)?;
    // The core writes a stand-in for an infinite logprob, but Python can hold the real one.
    for entry in row.top().filter(|entry| logprob(entry).is_infinite()) {
        let token = token(py, &entry)?;
        if map.get_item(&token)?.eq(columns::finite(logprob(&entry)))? {
            map.set_item(token, entry.logprob)?;
        }
    }
    Ok(map)
}
