//! `VllmReader`, which converts the core's outputs to `BackendOutput`s.

use pyo3::prelude::*;
use tokenwire_core::pipeline::vllm_steps;

use crate::arguments::{self, Any};
use crate::sglang::backend_outputs;

#[pyclass(module = "tokenwire._native")]
pub struct VllmReader(vllm_steps::VllmReader);

#[pymethods]
impl VllmReader {
    #[new]
    fn new(is_single: bool, limits: Option<&Any<'_>>) -> PyResult<Self> {
        Ok(Self(vllm_steps::VllmReader::new(is_single, arguments::limits(limits)?)))
    }

    fn feed<'py>(&mut self, data: &Any<'py>) -> PyResult<Vec<Any<'py>>> {
        let mut outputs = Vec::new();
        self.0.feed(&arguments::bytes("data", data)?, &mut outputs);
        backend_outputs(data.py(), outputs, self.0.error())
    }

    fn flush<'py>(&mut self, py: Python<'py>) -> PyResult<Vec<Any<'py>>> {
        let mut outputs = Vec::new();
        self.0.flush(&mut outputs);
        backend_outputs(py, outputs, self.0.error())
    }
}
