//! Telling chunks from errors and from other protocols.

use crate::Error;
use crate::chunk::{Chunk, is_reportable};
use crate::error::excerpt;
use crate::syntax::json;

/// The error that `chunk`, parsed from `payload`, reports.
pub(crate) fn reported_error(chunk: &Chunk<'_>, payload: &[u8]) -> Option<Error> {
    let in_choices = chunk.choices().iter().map(|choice| choice.error);
    let report = std::iter::once(chunk.error).chain(in_choices).find(|error| is_reportable(error));
    // `{"error": true, "message": ...}` keeps its words beside the flag.
    let report = report.map(|report| if report == b"true" { payload } else { report });
    let report = report.or_else(|| is_bare_error(chunk).then_some(payload))?;
    Some(crate::dialect::report::read_error(report.trim_ascii(), payload.trim_ascii()))
}

pub(crate) fn failed_choice(chunk: &Chunk<'_>) -> Option<Error> {
    let index = chunk.choices().iter().find(|one| *one.finish_reason.bytes() == *b"error")?.index;
    Some(Error::upstream_text(&format!("choice {index} ended with finish_reason \"error\"")))
}

/// Dynamo, older vLLM, FastAPI and cloud gateways send errors without the `error` wrapper.
fn is_bare_error(chunk: &Chunk<'_>) -> bool {
    let worded = chunk.extra("message").is_some_and(|message| message[0] == b'"');
    let labelled = chunk.object == b"\"error\"" || chunk.extra("type") == Some(b"\"error\"");
    chunk.choices.is_none()
        && (labelled || (chunk.object.is_empty() && (worded || chunk.extra("detail").is_some())))
}

/// Whether an object without `choices` still belongs to a chat or completions stream.
pub(crate) fn is_chunk(chunk: &Chunk<'_>) -> bool {
    chunk.choices.is_some()
        || chunk.object.starts_with(b"\"chat.completion")
        || chunk.object == b"\"text_completion\""
        || (!chunk.usage.is_empty() && chunk.object.is_empty())
}

/// The other protocol that an object without `choices` belongs to.
pub(crate) fn foreign_protocol(chunk: &Chunk<'_>) -> Option<&'static str> {
    let kind = chunk.extra("type").and_then(json::as_text).unwrap_or_default();
    let has = |key| chunk.extra(key).is_some();
    Some(if chunk.choices.is_some() {
        return None;
    } else if kind == "message"
        || kind.starts_with("message_")
        || kind.starts_with("content_block_")
    {
        "Anthropic's Messages API"
    } else if kind.starts_with("response.") || chunk.object == b"\"response\"" {
        "OpenAI's Responses API"
    } else if has("candidates") {
        "Gemini's generateContent API"
    } else if has("meta_info") {
        "SGLang's /generate API"
    } else if has("done") && has("created_at") {
        "Ollama's native API"
    } else {
        return None;
    })
}

/// What a body is, if its first byte rules out SSE and JSON.
pub(crate) fn unreadable_body(first_byte: u8) -> Option<&'static str> {
    match first_byte {
        b'<' => Some("an HTML page"),
        0x1F => Some("gzip data; decompress it first"),
        0xFE | 0xFF => Some("UTF-16 text; decode it first"),
        _ => None,
    }
}

/// The error for a body that held no SSE line at all and starts with `head`.
pub(crate) fn not_a_stream(head: &[u8]) -> Error {
    let fields = ["data:", "event:", "id:", "retry:"];
    if head.is_empty() {
        Error::Truncated("the body is empty".into())
    } else if fields.iter().any(|field| field.as_bytes().starts_with(head)) {
        Error::Truncated("the stream ended within its first line".into())
    } else {
        Error::Malformed(format!("expected SSE or JSON, found {}", excerpt(head)))
    }
}
