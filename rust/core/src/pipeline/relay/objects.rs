//! Changed copies of checked JSON objects, for the few events that need more than a new value.

use crate::api::responses::write_with;
use crate::syntax::json::{self, write::Json};

/// `object` on one line, with these members replaced or added.
pub(super) fn with(object: &[u8], changes: &[(&str, &[u8])]) -> Vec<u8> {
    let mut out = Vec::with_capacity(object.len());
    write_with(object, changes, &mut out);
    out
}

/// `object` with its member `key` as `change` makes it, if that does make it anew.
pub(super) fn in_member(
    object: &[u8],
    key: &str,
    change: impl FnOnce(&[u8]) -> Option<Vec<u8>>,
) -> Option<Vec<u8>> {
    Some(with(object, &[(key, &change(json::member(object, key)?)?)]))
}

/// The same for each item of a member that is a list.
pub(super) fn in_list(
    object: &[u8],
    key: &str,
    mut change: impl FnMut(&[u8]) -> Option<Vec<u8>>,
) -> Option<Vec<u8>> {
    in_member(object, key, |list| {
        let (mut out, mut is_changed) = (b"[".to_vec(), false);
        json::items(list, |item| {
            let changed = change(item);
            is_changed |= changed.is_some();
            out.comma().one_line(changed.as_deref().unwrap_or(item));
        });
        out.raw("]");
        is_changed.then_some(out)
    })
}
