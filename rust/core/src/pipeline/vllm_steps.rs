//! Reads vLLM's stream of completions, with `return_token_ids`, as the steps of an engine.
//!
//! The text is left unread, since the caller makes its own from the ids. The first error stops the
//! reader, after the outputs that came before it. Whether every choice has ended is for the caller
//! to say, who knows how many it asked for.

use crate::api::errors::{is_reportable, read_error};
use crate::api::sglang::{Output, Scored, Usage};
use crate::model::event::StopReason;
use crate::syntax::body::{DONE, Frame, Framer};
use crate::syntax::json::{self, Fault, Reader, pick, write::Json};
use crate::tokens::vocabulary::TokenId;
use crate::{Error, Limits};

/// Turns the bytes of one response into an [`Output`] for each choice of each chunk.
#[derive(Debug)]
pub struct VllmReader {
    framer: Framer,
    chunks: Chunks,
    error: Option<Error>,
}

/// What the chunks so far have left. It is apart from the framer because a frame borrows that.
#[derive(Debug)]
struct Chunks {
    limits: Limits,
    is_single: bool,
    /// The last step of a single choice waits for the usage, which has the count of cached tokens.
    last: Option<Output>,
}

impl VllmReader {
    /// Makes a reader. `is_single` says that there is one choice, to which the usage then belongs.
    pub fn new(is_single: bool, limits: Limits) -> Self {
        let chunks = Chunks { limits, is_single, last: None };
        Self { framer: Framer::new(&limits), chunks, error: None }
    }

    /// The error that has stopped the reader.
    pub fn error(&self) -> Option<&Error> {
        self.error.as_ref()
    }

    /// Appends the outputs of the chunks that `input` completes.
    pub fn feed(&mut self, mut input: &[u8], outputs: &mut Vec<Output>) {
        while !input.is_empty() && self.error.is_none() {
            self.error = match self.framer.advance(&mut input, &self.chunks.limits) {
                Ok(Some(frame)) => self.chunks.read(&frame, outputs).err(),
                other => other.err(),
            };
        }
    }

    /// Ends the input, and appends the outputs that were waiting for more of it.
    pub fn flush(&mut self, outputs: &mut Vec<Output>) {
        if self.error.is_none()
            && let (Some(frame), _) = self.framer.finish(&self.chunks.limits)
        {
            self.error = self.chunks.read(&frame, outputs).err();
        }
        outputs.extend(self.chunks.last.take());
    }
}

impl Chunks {
    fn read(&mut self, frame: &Frame<'_>, outputs: &mut Vec<Output>) -> Result<(), Error> {
        let Some(data) = frame.data.map(<[u8]>::trim_ascii) else { return Ok(()) };
        if data == DONE {
            outputs.extend(self.last.take());
            return Ok(());
        }
        let (mut steps, mut lacks_ids) = (Vec::new(), false);
        let (mut usage, mut report): (&[u8], &[u8]) = (b"", b"");
        let mut reader = Reader::new(data, &self.limits);
        let read = reader.object(|reader, key| {
            match &*key.bytes() {
                _ if reader.null() => {}
                b"choices" => {
                    reader.array(|it| step(it, &mut lacks_ids).map(|it| steps.push(it)))?
                }
                b"usage" => usage = reader.skip()?,
                b"error" => report = reader.skip()?,
                key => {
                    if reader.skip()? == b"\"error\"" && key == b"object" {
                        report = data;
                    }
                }
            }
            Ok(())
        });
        read.and_then(|()| reader.end())
            .map_err(|it| reader.explain(it, "a chunk", &self.limits))?;
        if is_reportable(report) {
            return Err(read_error(report, data));
        } else if lacks_ids {
            let message = "the upstream gave no token ids; it must follow return_token_ids";
            return Err(Error::upstream_text(message));
        }
        if let Some(mut last) = self.last.take() {
            last.usage = counts(usage);
            outputs.push(last);
        }
        for step in steps {
            if self.is_single && matches!(step.finish_reason.as_deref(), Some("stop" | "length")) {
                self.last = Some(step);
            } else {
                outputs.push(step);
            }
        }
        Ok(())
    }
}

fn step(reader: &mut Reader<'_>, lacks_ids: &mut bool) -> json::Result<Output> {
    let (mut step, mut has_ids, mut has_text) = (Output::default(), false, false);
    let mut logprobs: &[u8] = b"";
    reader.object(|reader, key| {
        match &*key.bytes() {
            _ if reader.null() => {}
            b"index" => step.index = Some(reader.integer()?),
            b"token_ids" => (step.ids, has_ids) = (ids(reader)?, true),
            b"text" => has_text = reader.skip()? != b"\"\"",
            b"logprobs" => logprobs = reader.skip()?,
            b"finish_reason" => step.finish_reason = finish_reason(&reader.string()?.decode()),
            b"stop_reason" => {
                let value = reader.skip()?;
                let text = json::as_text(value).map(|text| StopReason::Text(text.into()));
                step.stop_reason = text.or_else(|| integer(value).map(StopReason::Token));
            }
            _ => _ = reader.skip()?,
        }
        Ok(())
    })?;
    if logprobs.is_empty() || json::is_blank(logprobs) {
        *lacks_ids |= has_text && !has_ids;
    } else {
        score(&mut step, logprobs)?;
    }
    Ok(step)
}

fn ids(reader: &mut Reader<'_>) -> json::Result<Vec<TokenId>> {
    let mut ids = Vec::new();
    reader.array(|it| it.integer::<u32>().map(|id| ids.push(id.into()))).map(|()| ids)
}

fn finish_reason(reason: &str) -> Option<String> {
    let known = match reason {
        "" => return None,
        "abort" => "cancelled",
        "repetition" => "length",
        "error" => "error: the upstream aborted",
        _ => reason,
    };
    Some(known.to_owned())
}

/// Takes a choice's `logprobs`. Rows that come before those of its ids are the prompt's.
fn score(step: &mut Output, logprobs: &[u8]) -> json::Result<()> {
    let [values, tokens, top] = pick(logprobs, ["token_logprobs", "tokens", "top_logprobs"]);
    let (mut scored, mut rows) = (Vec::new(), Vec::new());
    let mut logprobs = Vec::new();
    Reader::trusted(values).array(|it| logprob(it).map(|value| logprobs.push(value)))?;
    let mut logprobs = logprobs.into_iter();
    Reader::trusted(tokens).array(|reader| {
        let logprob = logprobs.next().ok_or(Fault::Expected(&"a logprob for each token"))?;
        entry(&reader.string()?.decode(), logprob).map(|it| scored.push(it))
    })?;
    if !top.is_empty() {
        Reader::trusted(top).array(|it| alternatives(it).map(|row| rows.push(row)))?;
    }
    rows.resize(scored.len(), Vec::new());
    let echoed = scored.len().checked_sub(step.ids.len());
    let echoed = echoed.ok_or(Fault::Expected(&"a logprob for each id"))?;
    (step.logprobs, step.top) = (scored.split_off(echoed), rows.split_off(echoed));
    if echoed > 0 {
        let (mut entries, mut top) = (Vec::new(), b"[".to_vec());
        write_entries(&scored, &mut entries);
        rows.iter().for_each(|row| write_entries(row, top.comma()));
        top.push(b']');
        step.prompt_logprobs = Some([entries, top]);
    }
    Ok(())
}

/// One token's alternatives, the likeliest first. vLLM puts the sampled token before them.
fn alternatives(reader: &mut Reader<'_>) -> json::Result<Vec<Scored>> {
    let mut row = Vec::new();
    if !reader.null() {
        reader.object(|it, token| entry(&token.decode(), logprob(it)?).map(|it| row.push(it)))?;
    }
    // Adding zero makes the two zeros tie.
    row.sort_by(|a, b| (b.logprob + 0.0).total_cmp(&(a.logprob + 0.0)));
    Ok(row)
}

fn logprob(reader: &mut Reader<'_>) -> json::Result<f64> {
    Ok(reader.optional(Reader::float)?.unwrap_or(f64::NAN))
}

/// `token` is spelled as `return_tokens_as_token_ids` asks.
fn entry(token: &str, logprob: f64) -> json::Result<Scored> {
    let id =
        token.strip_prefix("token_id:").and_then(|id| id.parse::<u32>().ok().map(TokenId::from));
    Ok(Scored { logprob, id: id.ok_or(Fault::Expected(&"tokens as token_id:N"))?, text: None })
}

/// Writes `[logprob, id]` for each entry, which is the form of a step's `input_token_logprobs`.
fn write_entries(entries: &[Scored], out: &mut Vec<u8>) {
    out.raw("[");
    for &Scored { logprob, id, .. } in entries {
        let value = if logprob.is_finite() { format!("{logprob:?}") } else { "null".to_owned() };
        out.comma().raw("[").raw(value).raw(",").integer(id).raw("]");
    }
    out.raw("]");
}

fn counts(usage: &[u8]) -> Option<Usage> {
    let [prompt, completion, details] =
        pick(usage, ["prompt_tokens", "completion_tokens", "prompt_tokens_details"]);
    let cached_tokens = integer(pick(details, ["cached_tokens"])[0]);
    Some(Usage {
        prompt_tokens: integer(prompt)?,
        completion_tokens: integer(completion)?,
        cached_tokens,
    })
}

fn integer<T: TryFrom<i64>>(value: &[u8]) -> Option<T> {
    Reader::trusted(value).integer().ok()
}
