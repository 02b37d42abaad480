//! Chat's annotations, which count characters in the whole answer, as those of one part.

use super::output::Output;
use crate::api::edit::write_with;
use crate::api::responses::object::integer;
use crate::syntax::json::{self, pick, quoted, text};

#[derive(Clone, Debug, Default)]
pub struct Annotations {
    /// For each part of the answer, the characters before it, and its item and position there.
    parts: Vec<(i64, (usize, usize))>,
    /// Lists that came before any text.
    early: Vec<Vec<u8>>,
}

impl Annotations {
    pub fn has_early(&self) -> bool {
        !self.early.is_empty()
    }

    /// Notes that the last part of this item is the answer's next.
    pub fn add_part(&mut self, item: usize, output: &mut Output, out: &mut Vec<u8>) {
        let offset = self.parts.last().map_or(0, |&(offset, (item, part))| {
            offset + output.items[item].parts[part].text.chars().count() as i64
        });
        self.parts.push((offset, (item, output.items[item].parts.len() - 1)));
        std::mem::take(&mut self.early).iter().for_each(|list| self.add(list, output, out));
    }

    /// Adds each annotation of a list to the part in which it starts.
    pub fn add(&mut self, list: &[u8], output: &mut Output, out: &mut Vec<u8>) {
        if self.parts.is_empty() {
            output.retained_bytes += size_of::<Vec<u8>>() + list.len();
            return self.early.push(list.to_vec());
        }
        json::items(list, |annotation| {
            let [kind, nested] = pick(annotation, ["type", "url_citation"]);
            let members = if nested.starts_with(b"{") { nested } else { annotation };
            let [start, index] = pick(members, ["start_index", "index"]).map(integer);
            let start = start.or(index).unwrap_or(i64::MAX);
            let position = self.parts.partition_point(|&(offset, _)| offset <= start);
            let (offset, part) = self.parts[position.saturating_sub(1)];
            if let Some(annotation) = translate(&text(kind), members, offset) {
                output.annotate(part, &annotation, out);
            }
        });
    }
}

/// The annotation with all that its type requires, unless this API has no such type.
fn translate(kind: &str, members: &[u8], offset: i64) -> Option<Vec<u8>> {
    let (positions, strings): (&[_], &[_]) = match kind {
        "url_citation" => (&["start_index", "end_index"], &["url", "title"]),
        "container_file_citation" => {
            (&["start_index", "end_index"], &["container_id", "file_id", "filename"])
        }
        "file_citation" => (&["index"], &["file_id", "filename"]),
        "file_path" => (&["index"], &["file_id"]),
        _ => return None,
    };
    let mut values = vec![("type", quoted(kind))];
    values.extend(strings.iter().map(|&key| (key, quoted(&text(pick(members, [key])[0])))));
    for &key in positions {
        let position = integer(pick(members, [key])[0]).unwrap_or(0).saturating_sub(offset);
        values.push((key, position.max(0).to_string().into()));
    }
    let changes: Vec<_> = values.iter().map(|(key, value)| (*key, &value[..])).collect();
    let mut out = Vec::new();
    write_with(members, &changes, &mut out);
    Some(out)
}
