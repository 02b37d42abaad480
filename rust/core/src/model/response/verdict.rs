//! Content-filter results. Azure judges each stretch of text by itself, so the verdict on the whole
//! answer is the harshest one in each category.

use super::rules::Rule;
use super::{Field, Fields};
use crate::syntax::json::{self, Reader};

/// Merges `value` into `field`. Merging the same value again changes nothing, which the fast path
/// relies on.
pub(crate) fn merge(field: &mut Field, value: &[u8], retained: &mut usize) {
    match (value[0], &mut *field) {
        (_, Field::Raw(known)) if known == value => {}
        (b'{', Field::Object(fields)) => {
            json::members(value, |key, value| {
                fields.merge(&key.bytes(), value, Rule::Harshest, retained);
            });
        }
        // The items are the blocklists that were checked, or the places that were flagged.
        (b'[', Field::Items(items)) => json::items(value, |item| {
            items.merge(json::member(item, "id").unwrap_or(item), item, Rule::Harshest, retained);
        }),
        (b'{', Field::Raw(known)) if known.starts_with(b"{") => {
            field.restart(Field::Object(Default::default()), value, Rule::Harshest, retained);
        }
        (b'[', Field::Raw(known)) if known.starts_with(b"[") => {
            field.restart(Field::Items(Default::default()), value, Rule::Harshest, retained);
        }
        (_, Field::Raw(known)) if !known.is_empty() && harshness(value) < harshness(known) => {}
        _ => field.merge(value, Rule::Last, retained),
    }
}

/// Whether `field` has already taken in all that `value` says.
pub(super) fn includes(field: &Field, value: &[u8]) -> bool {
    let mut includes_all = true;
    let mut look_for = |fields: &Fields, key: &[u8], value| {
        includes_all &=
            json::is_blank(value) || fields.get(key).is_some_and(|it| includes(it, value));
    };
    match (value[0], field) {
        (_, Field::Raw(known)) => {
            let is_merged = matches!(value[0], b'{' | b'[') && known.first() == value.first();
            return known == value || (!is_merged && harshness(value) < harshness(known));
        }
        (b'{', Field::Object(fields)) => {
            json::members(value, |key, value| look_for(fields, &key.bytes(), value));
        }
        (b'[', Field::Items(items)) => {
            json::items(value, |item| {
                look_for(items, json::member(item, "id").unwrap_or(item), item)
            });
        }
        _ => return false,
    }
    includes_all
}

/// Orders flags, severities and scores. A word that is not listed is taken to be worse than safe.
fn harshness(value: &[u8]) -> f64 {
    match value {
        b"false" | b"\"safe\"" => 0.0,
        b"\"low\"" => 2.0,
        b"\"medium\"" => 4.0,
        b"true" | b"\"high\"" => 6.0,
        _ => Reader::trusted(value).float().unwrap_or(1.0),
    }
}
