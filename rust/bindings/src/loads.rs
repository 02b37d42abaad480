//! Parses JSON that nobody has checked yet, such as the body of a request.

use pyo3::prelude::*;
use tokenwire_core::Limit;
use tokenwire_core::syntax::json::Reader;

use crate::arguments::{self, Any};
use crate::errors::raise_for_json;
use crate::from_json::Builder;

/// Parses JSON with a bounded depth. A syntax error is a `ValueError`.
#[pyfunction]
#[pyo3(signature = (data, limits=None, /))]
pub fn loads<'py>(data: &Any<'py>, limits: Option<&Any<'py>>) -> PyResult<Any<'py>> {
    let (py, limits) = (data.py(), arguments::some_limits(limits, &[Limit::JsonDepth])?);
    let text = arguments::bytes("data", data)?;
    let mut reader = Reader::new(&text, &limits);
    let mut builder = Builder::new(py);
    let value = builder.value(&mut reader).and_then(|value| reader.end().map(|()| value));
    value.map_err(|fault| {
        let error = reader.explain(fault, "invalid JSON", &limits);
        builder.failure.unwrap_or_else(|| raise_for_json(py, &error))
    })
}
