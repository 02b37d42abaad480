//! `DeltaGenerator.push` of a `BackendOutput`.

use pyo3::prelude::*;
use pyo3::types::PyString;
use tokenwire_core::decode::Step;
use tokenwire_core::model::event::Cause;

use super::options::field;
use super::output::{Frames, frames, plain_frame};
use super::steps::{self, OwnedScores};
use super::{BACKEND_OUTPUT, DeltaGenerator, count_or, json_object};
use crate::arguments::{self, Any};
use crate::arrays::{Array, lone_id, plain_number};
use crate::fast_path::{FastPath, Original};
use crate::imports;
use crate::records::Record;

static ENGINE_OUTPUT: Record<14> = Record::new(&imports::LLM_ENGINE_OUTPUT);

// The positions of fields in both classes.
const TOKEN_IDS: usize = 0;
const TEXT: usize = 2;
const FINISH_REASON: usize = 6;
const STOP_REASON: usize = 7;
const INDEX: usize = 8;
const COMPLETION_USAGE: usize = 9;

impl DeltaGenerator {
    pub(super) fn push_backend_output<'py>(&mut self, output: &Any<'py>) -> Frames<'py> {
        let (py, text) = (output.py(), field!(output, "text"));
        let (text, halves) =
            text.as_ref().map(|text| arguments::piece("text", text)).transpose()?.unzip();
        let halves = halves.unwrap_or_default();
        let given = field!(output, "token_ids");
        let ids = match (given.as_ref().and_then(lone_id), given) {
            (None, Some(given)) => &Array::read_flat("token_ids", &given)?,
            (Some(id), _) => &[id][..],
            (None, None) => &[],
        };
        let index = count_or("index", field!(output, "index").as_ref(), 0)?;
        let scores =
            if self.core.alternatives().is_some() { OwnedScores::of_output(output)? } else { None };
        let finish = steps::finish(field!(output, "finish_reason").as_ref())?;
        let is_error = matches!(finish, Some(Cause::Error(_)));
        let step = Step {
            index,
            ids,
            text: text.as_deref(),
            halves,
            tokens: None,
            scores: scores.as_ref().map(OwnedScores::all),
            finish,
            status_code: if is_error { steps::status_code(output)? } else { None },
            stop_reason: steps::stop_reason(field!(output, "stop_reason").as_ref())?,
        };
        if let Some(usage) =
            json_object("completion_usage", field!(output, "completion_usage").as_ref())?
        {
            return frames(py, |out| self.core.step_with_usage(&step, &usage, out));
        }
        if let Step { ids: &[id], scores: None, finish: None, .. } = step
            && halves.is_empty()
            && let Some(frame) = plain_frame(py, &mut self.core, index, id, step.text)
        {
            return Ok(frame);
        }
        frames(py, |out| self.core.step(&step, out))
    }
}

/// Names the fast path into `push`.
pub struct ForPush;

impl FastPath<ForPush> for DeltaGenerator {
    const METHOD: &str = "push";

    fn original() -> &'static Original {
        static ORIGINAL: Original = Original::new();
        &ORIGINAL
    }

    /// Takes an output of one plain token. Logprobs only matter to a core that declines any token.
    #[inline(always)]
    fn attempt<'py>(&mut self, output: &Any<'py>) -> Option<Any<'py>> {
        let slots = BACKEND_OUTPUT.slots(output).or_else(|| ENGINE_OUTPUT.slots(output))?;
        for unset in [FINISH_REASON, STOP_REASON, COMPLETION_USAGE] {
            slots.get(unset).filter(|value| value.is_none())?;
        }
        let (id, index) = (lone_id(&slots.get(TOKEN_IDS)?)?, slots.get(INDEX)?);
        let index = if index.is_none() { 0 } else { plain_number::<i64>(&index)? };
        let text = slots.get(TEXT)?;
        let text = match text.is_none() {
            true => None,
            false => Some(text.cast_exact::<PyString>().ok()?.to_str().ok()?),
        };
        plain_frame(output.py(), &mut self.core, index.try_into().ok()?, id, text)
            .map(Bound::into_any)
    }
}
