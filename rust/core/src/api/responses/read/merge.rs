//! Makes the body that the server would have sent unstreamed.
//!
//! That is the response object of the last event. Some servers leave its `output` empty, and it is
//! then made of the items that were streamed.

use super::items::Item;
use crate::api::edit::write_with;
use crate::api::responses::item::{Part, write_item};
use crate::syntax::json::{self, pick, write::Json};

/// The body for a stream with these items, all of them done, whose last event had `response`.
pub fn body(response: &[u8], items: &[Item]) -> Vec<u8> {
    let [output] = pick(response, ["output"]);
    if output.starts_with(b"[") && (items.is_empty() || !json::is_blank(output)) {
        return response.to_vec();
    }
    let mut items: Vec<_> = items.iter().collect();
    items.sort_by_key(|item| item.index.unwrap_or(i64::MAX));
    let (mut output, mut body) = (b"[".to_vec(), Vec::new());
    for item in items {
        output.comma().one_line(&item.json);
    }
    write_with(response, &[("output", output.raw("]"))], &mut body);
    body
}

/// An item that no event has given whole: as it was added, with the text of its deltas.
pub fn item_so_far(item: &mut Item, is_cut: bool) -> Vec<u8> {
    let kinds = item.kind.part_kinds().iter();
    let mut parts: Vec<_> =
        kinds.map(|&it| Part::new(it, item.received(it).text.clone())).collect();
    parts.retain(|part| !part.text.is_empty());
    if parts.is_empty() {
        return item.json.clone();
    }
    let (mut json, status) = (Vec::new(), if is_cut { "incomplete" } else { "completed" });
    write_item(&item.json, item.kind, &parts, status, &mut json);
    json
}
