//! The option dataclasses and the prompt as the core's settings.

use std::borrow::Cow;

use pyo3::exceptions::PyValueError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyString;
use tokenwire_core::Limits;
use tokenwire_core::decode::{OutputOptions, StopConditions};
use tokenwire_core::markup::{ParserOptions, Parsers};
use tokenwire_core::syntax::json;
use tokenwire_core::tokens::vocabulary::TokenId;

use crate::arguments::{self, Any, optional_count, optional_text};
use crate::arrays::{Array, check_ids, token_ids};
use crate::errors::{OrRaise, wrong_type};
use crate::imports::{self, Import};
use crate::to_json::{Strictness, encode};

/// An attribute, unless it is `None`.
#[inline]
pub fn attribute<'py>(
    object: &Any<'py>,
    name: &Bound<'py, PyString>,
) -> PyResult<Option<Any<'py>>> {
    Ok(Some(object.getattr(name)?).filter(|value| !value.is_none()))
}

macro_rules! field {
    ($object:expr, $name:literal) => {
        $crate::generator::options::attribute($object, pyo3::intern!($object.py(), $name))?
    };
}
pub(super) use field;

fn flag(value: Option<Any<'_>>) -> PyResult<Option<bool>> {
    value.map(|value| value.is_truthy()).transpose()
}

fn require(class: &Import, name: &str, wanted: &str, given: &Any<'_>) -> PyResult<()> {
    if class.is_class_of(given)? { Ok(()) } else { Err(wrong_type(name, wanted, given)) }
}

/// The fields of a `StopConditions`.
pub fn stop_conditions(given: Option<&Any<'_>>) -> PyResult<StopConditions> {
    let Some(given) = given else { return Ok(StopConditions::default()) };
    require(&imports::STOP_CONDITIONS, "stop", "a StopConditions", given)?;
    let ids = |name, ids: Option<Any<'_>>| ids.map_or(Ok(Vec::new()), |ids| token_ids(name, &ids));
    let mut hidden_ids = ids("stop_token_ids_hidden", field!(given, "stop_token_ids_hidden"))?;
    hidden_ids.extend(ids("stop_token_ids", field!(given, "stop_token_ids"))?);
    let strings = field!(given, "stop").map(|strings| arguments::texts("stop", &strings));
    Ok(StopConditions {
        hidden_ids,
        visible_ids: ids("stop_token_ids_visible", field!(given, "stop_token_ids_visible"))?,
        ignore_eos: flag(field!(given, "ignore_eos"))? == Some(true),
        max_tokens: optional_count("max_tokens", field!(given, "max_tokens").as_ref())?,
        min_tokens: optional_count("min_tokens", field!(given, "min_tokens").as_ref())?
            .unwrap_or(0),
        strings: strings.transpose()?.unwrap_or_default(),
        include_string: flag(field!(given, "include_stop_str_in_output"))? == Some(true),
    })
}

/// The fields of an `OutputOptions` that the core needs, and its `formatted_prompt`.
pub fn output(given: Option<&Any<'_>>) -> PyResult<(OutputOptions, bool)> {
    let Some(given) = given else { return Ok(Default::default()) };
    require(&imports::OUTPUT_OPTIONS, "output", "an OutputOptions", given)?;
    let output = OutputOptions {
        logprobs: optional_count("logprobs", field!(given, "logprobs").as_ref())?,
        prompt_logprobs: optional_count(
            "prompt_logprobs",
            field!(given, "prompt_logprobs").as_ref(),
        )?,
        keep_special_tokens: flag(field!(given, "skip_special_tokens"))? == Some(false),
        keep_stops: flag(field!(given, "no_stop_trim"))? == Some(true),
        token_ids: flag(field!(given, "return_token_ids"))? == Some(true),
        tokens_as_ids: flag(field!(given, "return_tokens_as_token_ids"))? == Some(true),
    };
    Ok((output, flag(field!(given, "formatted_prompt"))? == Some(true)))
}

/// The parsers that a `ParsingOptions` names.
pub fn parsers(given: Option<&Any<'_>>, limits: &Limits) -> PyResult<Option<Parsers>> {
    let Some(given) = given else { return Ok(None) };
    require(&imports::PARSING_OPTIONS, "parsing", "a ParsingOptions", given)?;
    let text = |name, value: Option<Any<'_>>| {
        optional_text(name, value.as_ref()).map(|text| text.map(Cow::into_owned))
    };
    let reasoning_parser = text("reasoning_parser", field!(given, "reasoning_parser"))?;
    let tool_call_parser = text("tool_call_parser", field!(given, "tool_call_parser"))?;
    let prompt_end = text("prompt_end", field!(given, "prompt_end"))?;
    let mut options = ParserOptions {
        reasoning_parser: reasoning_parser.as_deref(),
        tool_call_parser: tool_call_parser.as_deref(),
        prompt_end: prompt_end.as_deref(),
        tool_choice: &checked_json("tool_choice", field!(given, "tool_choice"), limits)?,
        allows_one_call: flag(field!(given, "parallel_tool_calls"))? == Some(false),
        hides_reasoning: flag(field!(given, "include_reasoning"))? == Some(false),
        ..ParserOptions::default()
    };
    let switches;
    if imports::REQUEST_PARSING.is_class_of(given)? {
        switches = checked_json("chat_template_kwargs", field!(given, "switches"), limits)?;
        options.switches = &switches;
        options.is_legacy = flag(field!(given, "is_legacy"))? == Some(true);
        options.earlier_calls = given.getattr(intern!(given.py(), "earlier_calls"))?.extract()?;
    }
    let mut parsers = Parsers::new(&options, limits).or_raise(given.py())?;
    if let Some(parsers) = parsers.as_mut().filter(|parsers| parsers.needs_tools())
        && let Some(tools) = field!(given, "tools")
    {
        match checked_json("tools", Some(tools.clone()), limits)? {
            list if list.starts_with(b"[") => parsers.read_tools(&list),
            _ => return Err(wrong_type("tools", "a list", &tools)),
        }
    }
    Ok(parsers)
}

/// A field as JSON, or nothing if it is `None`.
fn checked_json(name: &str, value: Option<Any<'_>>, limits: &Limits) -> PyResult<Vec<u8>> {
    let Some(value) = value else { return Ok(Vec::new()) };
    let text = encode(&value, Strictness::Strict)?;
    match json::check(&text, limits) {
        Ok(_) => Ok(text),
        Err(_) => Err(PyValueError::new_err(format!("{name} is past json_depth"))),
    }
}

/// One list of ids, or several.
pub fn prompts(given: Option<&Any<'_>>) -> PyResult<Vec<Vec<TokenId>>> {
    let array = given.map(|given| Array::read("prompt", given)).transpose()?.unwrap_or_default();
    let prompts = match &array {
        Array { dimensions: ..2, .. } => vec![array.items],
        Array { items, bounds, .. } if !bounds.is_empty() => {
            bounds.windows(2).map(|row| items[row[0]..row[1]].to_vec()).collect()
        }
        Array { items, .. } if items.is_empty() => vec![Vec::new()],
        Array { items, width, .. } => items.chunks(*width).map(<[_]>::to_vec).collect(),
    };
    prompts.iter().try_for_each(|ids| check_ids("prompt", ids))?;
    Ok(prompts)
}
