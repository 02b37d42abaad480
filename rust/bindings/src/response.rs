//! The core's response as the dataclasses of `tokenwire._types.responses`.

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyString};
use tokenwire_core::model::event::{Api, ReasoningKey};
use tokenwire_core::model::response::{Call, Choice, Field, Fields, Response};
use tokenwire_core::syntax::json::Text;
use tokenwire_core::{Limit, Limits};

use crate::arguments::Any;
use crate::extra;
use crate::from_json::{shared_string, string, trusted_value};
use crate::imports;
use crate::logprobs::Logprobs;
use crate::records::{Record, record};
use crate::usage::usage;

static CHAT_COMPLETION: Record<8> = Record::new(&imports::CHAT_COMPLETION);
static COMPLETION: Record<8> = Record::new(&imports::COMPLETION);
static CHAT_CHOICE: Record<8> = Record::new(&imports::CHAT_CHOICE);
static COMPLETION_CHOICE: Record<8> = Record::new(&imports::COMPLETION_CHOICE);
static MESSAGE: Record<10> = Record::new(&imports::MESSAGE);
static TOOL_CALL: Record<4> = Record::new(&imports::TOOL_CALL);
static FUNCTION_CALL: Record<3> = Record::new(&imports::FUNCTION_CALL);
static AUDIO: Record<5> = Record::new(&imports::AUDIO);

/// The members called `names`, and a dict of the others.
#[inline]
fn split_fields<'py, 'f, const N: usize>(
    py: Python<'py>,
    fields: &'f Fields,
    names: [&str; N],
) -> PyResult<([Option<&'f Field>; N], Bound<'py, PyDict>)> {
    let (mut named, others) = ([None; N], PyDict::new(py));
    for (key, field) in fields.iter() {
        match names.iter().position(|name| name.as_bytes() == key) {
            Some(position) => named[position] = Some(field),
            None => others.set_item(shared_string(py, key)?, field_value(py, field)?)?,
        }
    }
    Ok((named, others))
}

/// Like [`split_fields`], for a class whose `extra` can wait until it is read. Plain values cost too
/// little to be worth that.
#[inline]
fn split_fields_lazily<'py, 'f, const N: usize>(
    py: Python<'py>,
    fields: &'f Fields,
    names: [&str; N],
) -> PyResult<([Option<&'f Field>; N], Any<'py>)> {
    let others = || fields.iter().filter(|(key, _)| names.iter().all(|it| it.as_bytes() != *key));
    if !others().any(|(_, field)| field.is_container()) {
        return split_fields(py, fields, names).map(|(named, dict)| (named, dict.into_any()));
    }
    Ok((names.map(|name| fields.get(name.as_bytes())), extra::unread(py, others())?))
}

pub fn field_value<'py>(py: Python<'py>, field: &Field) -> PyResult<Any<'py>> {
    Ok(match field {
        Field::Raw(text) => trusted_value(py, text)?,
        Field::Text(_) | Field::Base64(_) | Field::Arguments(_) => {
            string(py, field.text().unwrap_or_default().as_bytes())?.into_any()
        }
        Field::Object(fields) => dict(py, fields)?.into_any(),
        Field::Items(items) => list(py, items.iter().map(|(_, item)| field_value(py, item)))?,
        Field::Blocks(blocks) => list(py, blocks.iter().map(|block| field_value(py, block)))?,
    })
}

fn list<'py>(
    py: Python<'py>,
    mut items: impl Iterator<Item = PyResult<Any<'py>>>,
) -> PyResult<Any<'py>> {
    let list = PyList::empty(py);
    items.try_for_each(|item| list.append(item?))?;
    Ok(list.into_any())
}

fn dict<'py>(py: Python<'py>, fields: &Fields) -> PyResult<Bound<'py, PyDict>> {
    Ok(split_fields(py, fields, [])?.1)
}

#[inline]
fn maybe<'py>(py: Python<'py>, field: Option<&Field>) -> PyResult<Option<Any<'py>>> {
    field.map(|field| field_value(py, field)).transpose()
}

pub fn filled(text: &str) -> Option<&str> {
    (!text.is_empty()).then_some(text)
}

fn filled_text<'py>(py: Python<'py>, text: &Text) -> PyResult<Option<Bound<'py, PyString>>> {
    (!text.is_empty()).then(|| string(py, text.whole().as_bytes())).transpose()
}

/// A word of the protocol, such as a finish reason, unless it is empty.
fn word<'py>(py: Python<'py>, text: &str) -> PyResult<Option<Bound<'py, PyString>>> {
    filled(text).map(|text| shared_string(py, text.as_bytes())).transpose()
}

pub fn response<'py>(py: Python<'py>, response: &Response, limits: &Limits) -> PyResult<Any<'py>> {
    let names = ["system_fingerprint", "service_tier"];
    // One list for all choices: a copy each would be memory that no limit has counted.
    let ([fingerprint, tier], shared_prompt, extra) =
        if response.extra.contains(b"prompt_token_ids") {
            let (named, extra) = split_fields(py, &response.extra, names)?;
            (named, extra.get_item(intern!(py, "prompt_token_ids"))?, extra.into_any())
        } else {
            let (named, extra) = split_fields_lazily(py, &response.extra, names)?;
            (named, None, extra)
        };
    let api = response.api();
    let choices = response.listed_choices().into_iter();
    let choices = choices.map(|one| choice(py, one, api, shared_prompt.as_ref(), limits));
    let class = if api.is_plain_text() { &COMPLETION } else { &CHAT_COMPLETION };
    record!(
        class,
        py,
        [
            string(py, response.id.as_bytes())?,
            shared_string(py, response.model.as_bytes())?,
            response.created,
            list(py, choices)?,
            usage(py, &response.usage)?,
            maybe(py, fingerprint)?,
            maybe(py, tier)?,
            extra,
        ]
    )
}

fn choice<'py>(
    py: Python<'py>,
    choice: &Choice,
    api: Api,
    shared_prompt: Option<&Any<'py>>,
    limits: &Limits,
) -> PyResult<Any<'py>> {
    let ([stop_reason, token_ids, prompt], extra) =
        split_fields_lazily(py, &choice.extra, ["stop_reason", "token_ids", "prompt_token_ids"])?;
    let (class, body) = match api {
        _ if api.is_plain_text() => {
            (&COMPLETION_CHOICE, PyString::new(py, &choice.content.whole()).into_any())
        }
        _ => (&CHAT_CHOICE, message(py, choice)?),
    };
    let logprobs = choice.logprobs.as_deref().map(|rows| {
        let ids = choice.token_ids().unwrap_or_default();
        Logprobs::new(rows.clone(), ids, limits.get(Limit::ResponseBytes))
    });
    let token_ids = match (token_ids, &*choice.delta_token_ids) {
        (None, ids @ [_, ..]) => Some(PyList::new(py, ids)?.into_any()),
        (listed, _) => maybe(py, listed)?,
    };
    record!(
        class,
        py,
        [
            choice.index,
            body,
            word(py, &choice.finish_reason)?,
            logprobs,
            maybe(py, stop_reason)?,
            token_ids,
            maybe(py, prompt)?.as_ref().or(shared_prompt),
            extra,
        ]
    )
}

fn message<'py>(py: Python<'py>, choice: &Choice) -> PyResult<Any<'py>> {
    let ([function_call, audio, annotations], extra) =
        split_fields_lazily(py, &choice.message_extra, ["function_call", "audio", "annotations"])?;
    let function_call = match function_call {
        Some(Field::Object(fields)) => {
            let (parts, extra) = split_fields(py, fields, ["name", "arguments"])?;
            let text = |part: Option<&Field>| match part {
                Some(Field::Arguments(text)) => {
                    Ok(PyString::new(py, &text.repaired(choice.is_complete())).into_any())
                }
                Some(other) => field_value(py, other),
                None => Ok(PyString::new(py, "").into_any()),
            };
            Some(record!(FUNCTION_CALL, py, [text(parts[0])?, text(parts[1])?, extra])?)
        }
        other => maybe(py, other)?,
    };
    let audio = match audio {
        Some(Field::Object(fields)) => {
            let (parts, extra) =
                split_fields(py, fields, ["id", "data", "transcript", "expires_at"])?;
            let [id, data, transcript, expires_at] = parts.map(|part| maybe(py, part));
            Some(record!(AUDIO, py, [id?, data?, transcript?, expires_at?, extra])?)
        }
        other => maybe(py, other)?,
    };
    let calls =
        choice.listed_calls().into_iter().map(|call| tool_call(py, call, choice.is_complete()));
    let calls = (calls.len() > 0).then(|| list(py, calls)).transpose()?;
    let reasoning_field = match choice.reasoning_key.unwrap_or_default() {
        ReasoningKey::Both => intern!(py, "both"),
        ReasoningKey::Reasoning => intern!(py, "reasoning"),
        ReasoningKey::ReasoningContent => intern!(py, "reasoning_content"),
    };
    record!(
        MESSAGE,
        py,
        [
            shared_string(py, filled(&choice.role).unwrap_or("assistant").as_bytes())?,
            filled_text(py, &choice.content)?,
            filled_text(py, &choice.reasoning)?,
            filled_text(py, &choice.refusal)?,
            calls,
            function_call,
            audio,
            maybe(py, annotations)?,
            extra,
            reasoning_field,
        ]
    )
}

fn tool_call<'py>(py: Python<'py>, call: &Call, complete: bool) -> PyResult<Any<'py>> {
    let extra = dict(py, &call.function_extra)?;
    let arguments = string(py, call.arguments(complete).as_bytes())?;
    let function =
        record!(FUNCTION_CALL, py, [string(py, call.name.as_bytes())?, arguments, extra])?;
    let id = filled(&call.id).map(|id| string(py, id.as_bytes())).transpose()?;
    record!(
        TOOL_CALL,
        py,
        [id, word(py, call.kind_or_default())?, function, dict(py, &call.extra)?]
    )
}
