//! Tells chunks from errors and from the events of other APIs. Servers report errors in many forms,
//! and a new form is added here.

use super::chunk::Chunk;
use crate::Error;
use crate::api::errors::{is_reportable, read_error};
use crate::model::event::Api;

/// The error that `chunk`, parsed from `payload`, reports.
pub(super) fn reported_error(chunk: &Chunk<'_>, payload: &[u8]) -> Option<Error> {
    let in_choices = chunk.choices().iter().map(|choice| choice.error);
    let report = std::iter::once(chunk.error).chain(in_choices).find(|error| is_reportable(error));
    // `{"error": true, "message": ...}` keeps its words beside the flag.
    let report = report.map(|report| if report == b"true" { payload } else { report });
    let report = report.or_else(|| is_bare_error(chunk).then_some(payload))?;
    Some(read_error(report.trim_ascii(), payload.trim_ascii()))
}

pub(super) fn failed_choice(chunk: &Chunk<'_>) -> Option<Error> {
    let index = chunk.choices().iter().find(|one| one.finish_reason.is("error"))?.index;
    Some(Error::upstream_text(&format!("choice {index} ended with finish_reason \"error\"")))
}

/// Dynamo, older vLLM, FastAPI and cloud gateways send errors without the `error` wrapper.
fn is_bare_error(chunk: &Chunk<'_>) -> bool {
    if chunk.choices.is_some() {
        return false;
    }
    let worded = chunk.extra("message").is_some_and(|message| message[0] == b'"');
    let labelled = chunk.object == b"\"error\"" || chunk.extra("type") == Some(b"\"error\"");
    labelled || (chunk.object.is_empty() && (worded || chunk.extra("detail").is_some()))
}

/// Whether an object without `choices` still belongs to a chat or completions stream.
pub(super) fn is_chunk(chunk: &Chunk<'_>) -> bool {
    chunk.choices.is_some()
        || chunk.object.starts_with(b"\"chat.completion")
        || chunk.object == b"\"text_completion\""
        || (!chunk.usage.is_empty() && chunk.object.is_empty())
}

/// The API that the chunk's choices show, if they show any.
pub(super) fn api(chunk: &Chunk<'_>) -> Option<Api> {
    let choices = chunk.choices();
    match choices.iter().any(|choice| choice.has_delta || choice.message.is_some()) {
        true => Some(Api::Chat),
        false => choices.iter().any(|choice| choice.has_text).then_some(Api::Completions),
    }
}

/// Whether the chunk is a whole unstreamed chat response.
pub(super) fn is_whole_response(chunk: &Chunk<'_>, is_first: bool) -> bool {
    match chunk.choices.as_deref() {
        None => false,
        Some([]) => is_first && chunk.object == b"\"chat.completion\"",
        // Later in a stream, a message beside a delta is only a copy.
        Some(choices) => {
            choices.iter().all(|choice| choice.message.is_some() && (is_first || !choice.has_delta))
        }
    }
}
