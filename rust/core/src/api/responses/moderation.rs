//! Moderation in this API's terms and in chat's. Here the input and the output each have one result
//! or an error. Chat wraps the results in a list.

use super::object::list;
use crate::api::edit::write_with;
use crate::syntax::json::{pick, text, write::Json};

const SIDES: [&str; 2] = ["input", "output"];

/// This API's moderation in chat's terms.
pub fn to_chat(moderation: &[u8]) -> Vec<u8> {
    let wrap = |side: &[u8]| {
        let [kind, model] = pick(side, ["type", "model"]);
        (text(kind) == "moderation_result").then(|| {
            let mut out = br#"{"type":"moderation_results""#.to_vec();
            out.key("model").string(&*text(model)).key("results").raw("[").one_line(side).raw("]}");
            out
        })
    };
    match pick(moderation, SIDES).map(wrap) {
        [None, None] => moderation.to_vec(),
        sides => with_sides(moderation, &sides),
    }
}

/// Chat's moderation in this API's terms, unless it has another shape than OpenAI's.
pub fn from_chat(moderation: &[u8]) -> Option<Vec<u8>> {
    let unwrap = |side: &[u8]| {
        let [kind, results] = pick(side, ["type", "results"]);
        let results = if text(kind) == "error" { vec![side] } else { list(results) };
        // There is room for one result, and a flag must not be lost.
        let flagged = results.iter().find(|it| pick(it, ["flagged"]) == [b"true"]);
        flagged.or(results.first()).map(|it| Vec::new().one_line(it).clone())
    };
    let sides = pick(moderation, SIDES).map(unwrap);
    sides.iter().all(Option::is_some).then(|| with_sides(moderation, &sides))
}

fn with_sides(moderation: &[u8], sides: &[Option<Vec<u8>>; 2]) -> Vec<u8> {
    let changes = SIDES.into_iter().zip(sides).filter_map(|(key, it)| Some((key, it.as_deref()?)));
    let mut out = Vec::new();
    write_with(moderation, &changes.collect::<Vec<_>>(), &mut out);
    out
}
