//! Changed copies of checked JSON objects.

use crate::syntax::json::{self, write::Json};

/// Copies `object` on one line, with these members replaced or added. Their values must be on one
/// line already.
pub fn write_with(object: &[u8], changes: &[(&str, &[u8])], out: &mut Vec<u8>) {
    let mut is_written = vec![false; changes.len()];
    out.raw("{");
    json::members(object, |key, value| {
        let key = key.bytes();
        match changes.iter().position(|(name, _)| name.as_bytes() == &*key) {
            Some(position) if std::mem::replace(&mut is_written[position], true) => {}
            Some(position) => _ = out.key(key).raw(changes[position].1),
            None => _ = out.key(key).one_line(value),
        }
    });
    for ((key, value), _) in changes.iter().zip(is_written).filter(|(_, is_written)| !is_written) {
        out.key(key).raw(value);
    }
    out.raw("}");
}

/// `object` on one line, with these members replaced or added.
pub fn with(object: &[u8], changes: &[(&str, &[u8])]) -> Vec<u8> {
    let mut out = Vec::with_capacity(object.len());
    write_with(object, changes, &mut out);
    out
}

/// `object` with its member `key` as `change` makes it, if that does make it anew.
pub fn in_member(
    object: &[u8],
    key: &str,
    change: impl FnOnce(&[u8]) -> Option<Vec<u8>>,
) -> Option<Vec<u8>> {
    Some(with(object, &[(key, &change(json::member(object, key)?)?)]))
}

/// The same for each item of a member that is a list.
pub fn in_list(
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
