//! `PartialJSON`, which grows Python's lists, dicts and strings as the core reads their JSON.

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyString};
use pyo3::{PyTraverseError, PyVisit, ffi, intern};
use tokenwire_core::Limit;
use tokenwire_core::decode::PairJoiner;
use tokenwire_core::syntax::json::{Growth, Partial};

use crate::arguments::{self, Any};
use crate::errors::raise_for_json;
use crate::from_json::{shared_string, trusted_value};

/// Parses JSON that arrives in pieces, such as a call's arguments or a structured answer.
///
/// Each piece is read once, and `value` shows what has arrived. How the text is cut never changes
/// the result.
///
/// Args:
///     limits: The bounds on the text, of which `json_depth` and `response_bytes` apply. The
///         default is `Limits()`.
#[pyclass(module = "tokenwire")]
pub struct PartialJSON {
    core: Partial,
    pairs: PairJoiner,
    tree: Tree,
    /// Python has failed to store something that the core has read, as when memory runs out.
    has_gap: bool,
}

#[pymethods]
impl PartialJSON {
    #[new]
    #[pyo3(signature = (*, limits=None))]
    fn new(limits: Option<&Any<'_>>) -> PyResult<Self> {
        let limits = arguments::some_limits(limits, &[Limit::JsonDepth, Limit::ResponseBytes])?;
        let (pairs, tree) = (PairJoiner::default(), Tree::default());
        Ok(Self { core: Partial::new(limits), pairs, tree, has_gap: false })
    }

    /// Takes the next piece of the text.
    ///
    /// After an error, `value` keeps what came before it, and every later call raises too.
    ///
    /// Args:
    ///     text: The next piece, which may be cut anywhere.
    ///
    /// Raises:
    ///     ValueError: The text cannot be JSON, whatever follows.
    ///     LimitExceededError: The value is too deep or too large.
    fn feed(&mut self, text: &Any<'_>) -> PyResult<()> {
        let (py, (piece, halves)) = (text.py(), arguments::piece("text", text)?);
        if self.has_gap {
            return Err(PyRuntimeError::new_err("an earlier piece could not be stored"));
        }
        let mut stored = Ok(());
        let read = self.core.feed(&self.pairs.join(&piece, halves), &mut |growth: Growth<'_>| {
            if stored.is_ok() {
                stored = self.tree.grow(py, growth);
            }
        });
        self.has_gap = stored.is_err();
        stored?;
        read.map_err(|error| raise_for_json(py, &error))
    }

    /// What has arrived, or `None` until a value shows.
    ///
    /// A string shows as far as it has come, a number or a word only when it is whole, and a key
    /// together with its value. The lists and dicts grow in place, so use `copy.deepcopy` to keep
    /// one moment's value.
    #[getter]
    fn value<'py>(&self, py: Python<'py>) -> Option<Any<'py>> {
        self.tree.root.as_ref().map(|root| root.bind(py).clone())
    }

    /// Whether the value is whole. A number that stands alone needs white space after it.
    #[getter]
    fn done(&self) -> bool {
        self.core.is_done() && !self.has_gap
    }

    // The caller can put anything into the lists and dicts, this object included.
    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.tree.root)?;
        self.tree.open.iter().try_for_each(|container| match container {
            Container::List(list) => visit.call(list),
            Container::Dict(dict) => visit.call(dict),
        })
    }

    fn __clear__(&mut self) {
        self.tree = Tree::default();
    }
}

enum Container {
    List(Py<PyList>),
    Dict(Py<PyDict>),
}

/// The value so far, and the place where it grows.
#[derive(Default)]
struct Tree {
    root: Option<Py<PyAny>>,
    /// The containers that are open, from the outermost to the innermost.
    open: Vec<Container>,
    /// The latest key.
    key: Option<Py<PyString>>,
    /// The latest string.
    text: Option<Py<PyAny>>,
}

impl Tree {
    fn grow(&mut self, py: Python<'_>, growth: Growth<'_>) -> PyResult<()> {
        match growth {
            Growth::Array => {
                let list = PyList::empty(py);
                self.add(list.as_any())?;
                self.open.push(Container::List(list.unbind()));
            }
            Growth::Object => {
                let dict = PyDict::new(py);
                self.add(dict.as_any())?;
                self.open.push(Container::Dict(dict.unbind()));
            }
            Growth::Close => drop(self.open.pop()),
            Growth::Key(key) => self.key = Some(shared_string(py, key.as_bytes())?.unbind()),
            Growth::String(text) => {
                let text = PyString::from_bytes(py, text.as_bytes())?.into_any();
                self.add(&text)?;
                self.text = Some(text.unbind());
            }
            Growth::MoreText(more) => self.extend(&PyString::from_bytes(py, more.as_bytes())?)?,
            Growth::Scalar(json) => self.add(&trusted_value(py, json.as_bytes())?)?,
        }
        Ok(())
    }

    fn add(&mut self, value: &Any<'_>) -> PyResult<()> {
        match self.open.last() {
            Some(Container::List(list)) => list.bind(value.py()).append(value),
            Some(Container::Dict(dict)) => dict.bind(value.py()).set_item(self.key.as_ref(), value),
            None => {
                self.root = Some(value.clone().unbind());
                Ok(())
            }
        }
    }

    fn replace_latest(&mut self, value: &Any<'_>) -> PyResult<()> {
        let Some(Container::List(list)) = self.open.last() else { return self.add(value) };
        let list = list.bind(value.py());
        list.set_item(list.len().saturating_sub(1), value)
    }

    /// Adds to the latest string. As in `text += more`, CPython copies it only if someone else holds
    /// it, so its container lets go of it meanwhile. That keeps a long string linear.
    fn extend(&mut self, more: &Bound<'_, PyString>) -> PyResult<()> {
        let py = more.py();
        let Some(text) = self.text.take() else { return Ok(()) };
        if let Some(Container::List(list)) = self.open.last()
            && list.bind(py).iter().next_back().is_none_or(|last| !last.is(&text))
        {
            // The caller has taken the string out, and no other item may be written over.
            return Ok(());
        }
        self.replace_latest(intern!(py, "").as_any())?;
        let mut pointer = text.into_ptr();
        // SAFETY: both are live strings. The call takes over our reference, and leaves in its place
        // a new one, or null with an exception set.
        let text = unsafe {
            ffi::PyUnicode_Append(&raw mut pointer, more.as_ptr());
            Bound::from_owned_ptr_or_err(py, pointer)?
        };
        self.replace_latest(&text)?;
        self.text = Some(text.unbind());
        Ok(())
    }
}
