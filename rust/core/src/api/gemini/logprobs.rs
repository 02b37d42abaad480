//! Puts a candidate's `logprobsResult` in chat's shape.

use crate::syntax::json::{self, write::Json};
use crate::tokens::logprobs::finite;

/// Chat's `logprobs` object for this checked `logprobsResult`.
pub fn in_chat_shape(result: &[u8]) -> Vec<u8> {
    let list = |object, key| json::member(object, key).unwrap_or_default();
    let mut steps = Vec::new();
    json::items(list(result, "topCandidates"), |step| steps.push(list(step, "candidates")));
    let (mut steps, mut out) = (steps.into_iter(), b"{\"content\":[".to_vec());
    json::items(list(result, "chosenCandidates"), |chosen| {
        open_entry(chosen, &mut out).key("top_logprobs").raw("[");
        json::items(steps.next().unwrap_or_default(), |top| _ = open_entry(top, &mut out).raw("}"));
        out.raw("]}");
    });
    out.raw("]}");
    out
}

/// Writes a token and its logprob, either of which is left out when it has its default value.
fn open_entry<'o>(entry: &[u8], out: &'o mut Vec<u8>) -> &'o mut Vec<u8> {
    let token = json::member(entry, "token").and_then(json::as_text).unwrap_or_default();
    let logprob = json::member(entry, "logProbability").unwrap_or(b"0");
    // Protobuf puts an infinity in quotes.
    let logprob = json::Reader::trusted(logprob.strip_prefix(b"\"").unwrap_or(logprob)).float();
    out.comma().raw("{").key("token").string(&*token);
    out.key("logprob").float(logprob.map_or(f64::NAN, finite));
    out.key("bytes").integers(token.bytes())
}
