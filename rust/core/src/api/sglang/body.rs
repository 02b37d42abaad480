//! Writes a choice back as the object that SGLang would have sent unstreamed.

use crate::model::response::Choice;
use crate::syntax::json::write::Json;
use crate::tokens::logprobs::Entry;

/// Appends the object for one sequence. It undoes what `read` did to the members.
pub(super) fn write_sequence(choice: &Choice, out: &mut Vec<u8>) {
    out.comma().raw("{").key("text").string(&*choice.content.whole());
    out.key("output_ids").raw(choice.extra.raw("token_ids").unwrap_or(b"[]"));
    out.key("meta_info").raw("{");
    for (key, field) in choice.extra.iter() {
        match key {
            b"token_ids" | b"stop_reason" | b"native_finish_reason" => {}
            b"finish_details" => field.write(out.key("finish_reason")),
            _ => field.write(out.key(key)),
        }
    }
    if let Some(logprobs) = choice.logprobs.as_ref().map(|segments| segments.joined()) {
        out.key("output_token_logprobs").raw("[");
        logprobs.rows().for_each(|row| write_entry(&row.sampled(), out));
        out.raw("]");
        if logprobs.rows().any(|row| row.has_top()) {
            out.key("output_top_logprobs").raw("[");
            for row in logprobs.rows() {
                out.comma().raw("[");
                row.top().for_each(|entry| write_entry(&entry, out));
                out.raw("]");
            }
            out.raw("]");
        }
    }
    out.raw("}}");
}

fn write_entry(entry: &Entry<'_>, out: &mut Vec<u8>) {
    out.comma().raw("[").float(entry.logprob.unwrap_or(f64::NAN));
    out.raw(",").integer(entry.id.unwrap_or(0)).raw(",");
    match (Entry { id: None, ..*entry }).known_id() == entry.id {
        true => out.raw("null]"),
        false => out.string(entry.token).raw("]"),
    };
}
