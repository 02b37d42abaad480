//! Turns the JSON of a response's usage into a `CompletionUsage`, in one pass.

use pyo3::prelude::*;
use pyo3::types::PyDict;
use tokenwire_core::syntax::json::{self, Kind, Reader};

use crate::arguments::Any;
use crate::from_json::{Builder, shared_string};
use crate::imports;
use crate::records::Record;

static USAGE: Record<6> = Record::new(&imports::COMPLETION_USAGE);
static PROMPT_DETAILS: Record<3> = Record::new(&imports::PROMPT_TOKENS_DETAILS);
static COMPLETION_DETAILS: Record<5> = Record::new(&imports::COMPLETION_TOKENS_DETAILS);

const USAGE_KEYS: &[&str] = &[
    "prompt_tokens",
    "completion_tokens",
    "total_tokens",
    "prompt_tokens_details",
    "completion_tokens_details",
];
const PROMPT_KEYS: &[&str] = &["cached_tokens", "audio_tokens"];
const COMPLETION_KEYS: &[&str] = &[
    "reasoning_tokens",
    "audio_tokens",
    "accepted_prediction_tokens",
    "rejected_prediction_tokens",
];

/// Converts a JSON object that the core has checked. Empty text means that there was no usage.
pub fn usage<'py>(py: Python<'py>, text: &[u8]) -> PyResult<Option<Any<'py>>> {
    let read =
        |builder: &mut _, reader: &mut Reader<'_>| counts(builder, reader, &USAGE, USAGE_KEYS);
    (!text.is_empty()).then(|| Builder::run(py, text, read)).transpose()
}

/// Reads an object into `class`, whose fields are `keys` and then `extra` for all other members.
#[inline]
fn counts<'py, const N: usize>(
    builder: &mut Builder<'py>,
    reader: &mut Reader<'_>,
    class: &Record<N>,
    keys: &[&str],
) -> json::Result<Any<'py>> {
    let py = builder.py;
    let (mut fields, extra) = (std::array::from_fn(|_| py.None().into_bound(py)), PyDict::new(py));
    reader.object(|reader, key| {
        let key = key.bytes();
        let Some(position) = keys.iter().position(|known| *known.as_bytes() == *key) else {
            let value = builder.value(reader)?;
            return builder.carry(shared_string(py, &key).and_then(|k| extra.set_item(k, value)));
        };
        fields[position] = match (keys[position], reader.kind()?) {
            ("prompt_tokens_details", Kind::Object) => {
                counts(builder, reader, &PROMPT_DETAILS, PROMPT_KEYS)?
            }
            ("completion_tokens_details", Kind::Object) => {
                counts(builder, reader, &COMPLETION_DETAILS, COMPLETION_KEYS)?
            }
            (_, Kind::Number) => builder.number(reader)?,
            _ => builder.value(reader)?,
        };
        Ok(())
    })?;
    fields[N - 1] = extra.into_any();
    builder.carry(class.make(py, fields))
}
