//! The tree of an episode's turns, which `tokenwire.Episode` wraps.

use pyo3::prelude::*;
use pyo3::types::{PyByteArray, PyBytes};
use tokenwire_core::model::conversation::RequestError;
use tokenwire_core::prompt::{self, AnswerEnd, Input, Model, Sampled};

use crate::conversation::{Conversation, refusal};
use crate::prompt::{ChatTemplate, Encoder, id_buffer};

enum Failure {
    Refused(RequestError),
    Python(PyErr),
}

impl From<RequestError> for Failure {
    fn from(error: RequestError) -> Self {
        Self::Refused(error)
    }
}

/// A turn whose prompt is known.
#[pyclass(frozen, module = "tokenwire._native")]
pub struct BegunTurn(prompt::Begun);

/// uint32 ids of the prompt and of the rest, float64 logprobs, and for each turn its number, its
/// start, its end and whether it is trained on in this row.
type Row<'py> = ([Bound<'py, PyBytes>; 3], Vec<(usize, usize, usize, bool)>);

#[pyclass(frozen, module = "tokenwire._native")]
pub struct TurnTree {
    core: prompt::Episode,
    ends: Vec<u32>,
}

fn numbers<T, const N: usize>(bytes: &[u8], read: fn([u8; N]) -> T) -> Vec<T> {
    bytes.as_chunks().0.iter().copied().map(read).collect()
}

fn packed<'py, T: Copy, const N: usize>(
    py: Python<'py>,
    numbers: &[T],
    write: fn(T) -> [u8; N],
) -> Bound<'py, PyBytes> {
    PyBytes::new(py, numbers.iter().copied().map(write).collect::<Vec<_>>().as_flattened())
}

#[pymethods]
impl TurnTree {
    /// `ends` are the ids with which the model ends a turn.
    #[new]
    fn new(keeps_reasoning: bool, ends: Vec<u32>) -> Self {
        Self { core: prompt::Episode::new(keeps_reasoning), ends }
    }

    /// The turn, and its prompt as 64-bit integers.
    fn begin<'py>(
        &self,
        request: &Bound<'py, Conversation>,
        template: &ChatTemplate,
        encoder: &Encoder,
        is_trusted: bool,
        salt: &str,
    ) -> PyResult<(BegunTurn, Bound<'py, PyByteArray>)> {
        let (py, conversation) = (request.py(), request.get().request.conversation());
        let model = Model {
            template: &template.0,
            special: &encoder.core.special,
            is_trusted,
            ends: &self.ends,
        };
        let encode = |text: &str, is_start| {
            let encoded = encoder.ids(text, salt, is_start).map_err(Failure::Python)?;
            Ok(encoded.runs().collect::<Vec<_>>().concat())
        };
        match py.detach(|| self.core.begin(&Input::of(conversation)?, model, encode)) {
            Ok((begun, prompt)) => {
                Ok((BegunTurn(begun), id_buffer(py, std::iter::once(&*prompt))?))
            }
            Err(Failure::Refused(error)) => Err(refusal(py, &error)),
            Err(Failure::Python(error)) => Err(error),
        }
    }

    /// `ids` are uint32 and `logprobs` float64. `end` is the text of the last tokens.
    fn finish(
        &self,
        turn: &BegunTurn,
        sampled: (Vec<u8>, Vec<u8>),
        end: String,
        is_at_limit: bool,
        said: (String, String, Vec<[String; 3]>),
    ) -> usize {
        let (reasoning, text, calls) = said;
        let (ids, logprobs) =
            (numbers(&sampled.0, u32::from_ne_bytes), numbers(&sampled.1, f64::from_ne_bytes));
        let end =
            AnswerEnd { text: end, token: ids.last().copied().filter(|it| self.ends.contains(it)) };
        let is_at_limit = is_at_limit && end.token.is_none();
        self.core
            .finish(&turn.0, Sampled { ids, logprobs, end, is_at_limit, reasoning, text, calls })
    }

    fn branches(&self) -> Vec<&'static str> {
        self.core.branches().into_iter().map(prompt::Branch::name).collect()
    }

    fn tokens(&self) -> usize {
        self.core.tokens()
    }

    fn rows<'py>(&self, py: Python<'py>) -> Vec<Row<'py>> {
        let row = |row: prompt::Row| {
            let [prompt, ids] = [&row.prompt, &row.ids].map(|it| packed(py, it, u32::to_ne_bytes));
            let turns = row
                .turns
                .into_iter()
                .map(|(number, span, is_new)| (number, span.start, span.end, is_new));
            ([prompt, ids, packed(py, &row.logprobs, f64::to_ne_bytes)], turns.collect())
        };
        self.core.rows().into_iter().map(row).collect()
    }
}
