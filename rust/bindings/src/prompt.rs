//! Chat templates and the cache of encoded segments, which `Renderer` joins. Both release the GIL.

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyByteArray;
use tokenwire_core::markup;
use tokenwire_core::prompt::{
    self, AddedToken, CallText, Encoded, Input, Position, Segment, SpecialTokens,
};

use crate::arguments::{self, Any};
use crate::arrays::token_ids;
use crate::conversation::{Conversation, refusal};
use crate::errors::OrRaise;
use crate::to_json::{Strictness, encode};

/// A template that is given its variables as they are.
#[pyclass(frozen, module = "tokenwire._native")]
pub struct Jinja(prompt::Jinja);

#[pymethods]
impl Jinja {
    #[new]
    fn new(py: Python<'_>, source: &str) -> PyResult<Self> {
        prompt::Jinja::new(source).map(Self).or_raise(py)
    }

    /// `variables` is a dict of JSON data. A template that fails raises `ValueError`.
    fn render(&self, variables: &Any<'_>) -> PyResult<String> {
        let json = encode(variables, Strictness::Lossless)?;
        variables
            .py()
            .detach(|| self.0.render_json(&json))
            .map_err(|it| PyValueError::new_err(it.to_string()))
    }
}

/// A template that is given requests.
#[pyclass(module = "tokenwire._native")]
pub struct ChatTemplate(pub prompt::ChatTemplate);

#[pymethods]
impl ChatTemplate {
    /// `tokens` pairs variables such as `bos_token` with their texts.
    #[new]
    fn new(py: Python<'_>, source: &str, tokens: Vec<(String, String)>) -> PyResult<Self> {
        py.detach(|| prompt::ChatTemplate::new(source, &tokens)).map(Self).or_raise(py)
    }

    #[getter]
    fn shows_tools(&self) -> bool {
        self.0.shows_tools()
    }

    #[getter]
    fn writes_calls(&self) -> bool {
        self.0.writes_calls()
    }

    fn set_call_text(&mut self, before: String, after: String, is_list: bool) {
        self.0.set_call_text(CallText { around: [before, after], is_list });
    }

    /// The prompt's text. With an encoder, a template that refuses special tokens in a message is
    /// given them masked.
    #[pyo3(signature = (request, guard=None))]
    fn render(
        &self,
        py: Python<'_>,
        request: &Conversation,
        guard: Option<&Encoder>,
    ) -> PyResult<String> {
        let rendered = py.detach(|| {
            let input = Input::of(request.request.conversation())?;
            self.0.render(&input, None).or_else(|error| {
                let special = &guard.ok_or_else(|| error.clone())?.core.special;
                self.0
                    .render(&input, Some(special))
                    .map(|it| special.unmask(&it).into())
                    .or(Err(error))
            })
        });
        rendered.map_err(|error| refusal(py, &error))
    }

    /// The prompt's ids, as 64-bit integers.
    fn encode<'py>(
        &self,
        py: Python<'py>,
        request: &Conversation,
        encoder: &Encoder,
        is_trusted: bool,
        salt: &str,
    ) -> PyResult<Bound<'py, PyByteArray>> {
        let special = Some(&encoder.core.special).filter(|_| !is_trusted);
        let ids = py.detach(|| {
            let text = self.0.render(&Input::of(request.request.conversation())?, special)?;
            Ok(encoder.ids(&text, salt, true))
        });
        id_buffer(py, ids.map_err(|error| refusal(py, &error))??.runs())
    }
}

/// The ids of all `runs` as 64-bit integers.
pub fn id_buffer<'py, 'a>(
    py: Python<'py>,
    runs: impl Iterator<Item = &'a [u32]> + Clone,
) -> PyResult<Bound<'py, PyByteArray>> {
    PyByteArray::new_with(py, 8 * runs.clone().map(<[u32]>::len).sum::<usize>(), |bytes| {
        let mut rest = bytes.as_chunks_mut().0;
        for run in runs {
            let slots = rest.split_off_mut(..run.len()).unwrap_or_default();
            slots.iter_mut().zip(run).for_each(|(slot, &id)| *slot = i64::from(id).to_ne_bytes());
        }
        Ok(())
    })
}

/// The cache of segments in front of a tokenizer.
#[pyclass(frozen, module = "tokenwire._native")]
pub struct Encoder {
    pub core: prompt::Encoder,
    tokenize: Py<PyAny>,
}

impl Encoder {
    /// Takes the GIL only if the tokenizer is needed.
    pub fn ids(&self, text: &str, salt: &str, is_start: bool) -> PyResult<Encoded> {
        self.core.encode(text, salt, is_start, |segments: &[Segment<'_>]| {
            let name = |position| match position {
                Position::First => "first",
                Position::Later => "later",
                Position::Whole => "whole",
            };
            let given: Vec<_> = segments
                .iter()
                .map(|it| (&*it.text, name(it.position), it.spells_special))
                .collect();
            Python::attach(|py| {
                let read = |ids: PyResult<Any<'_>>| {
                    Ok(token_ids("ids", &ids?)?.into_iter().map(|id| id as u32).collect())
                };
                self.tokenize.bind(py).call1((given,))?.try_iter()?.map(read).collect()
            })
        })
    }
}

#[pymethods]
impl Encoder {
    /// Each of `added` is a token's text, id, and whether it is special and strips left and right.
    #[new]
    fn new(
        added: Vec<(String, u32, bool, bool, bool)>,
        tokenize: &Any<'_>,
        cuts: bool,
        cache_bytes: usize,
    ) -> PyResult<Self> {
        let token = |(text, id, is_special, left, right)| AddedToken {
            text,
            id,
            is_special,
            strips: [left, right],
        };
        let special =
            SpecialTokens::new(added.into_iter().map(token).collect()).or_raise(tokenize.py())?;
        Ok(Self {
            core: prompt::Encoder::new(special, cuts, cache_bytes),
            tokenize: tokenize.clone().unbind(),
        })
    }

    /// The ids of a text whose special tokens are meant, as 64-bit integers.
    fn encode<'py>(&self, text: &Any<'py>, salt: &str) -> PyResult<Bound<'py, PyByteArray>> {
        let (py, text) = (text.py(), arguments::text("text", text)?);
        id_buffer(py, py.detach(|| self.ids(&text, salt, true))?.runs())
    }
}

/// The first name of each format of reasoning, and of each format of calls.
#[pyfunction]
pub fn parser_names() -> (Vec<&'static str>, Vec<&'static str>) {
    markup::format_names()
}
