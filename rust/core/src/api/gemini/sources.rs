//! Turns a candidate's `groundingMetadata` and `citationMetadata` into chat's `annotations`.
//!
//! Gemini counts bytes where chat counts characters, and it may cite text or a source that is yet
//! to come. So the metadata is gathered, and the annotations are made at the end.

use std::collections::HashSet;

use crate::Limit;
use crate::model::event::{ChoiceId, Member, Place, Sink};
use crate::model::response::rules::Rule;
use crate::model::response::{Builder, Fields};
use crate::syntax::json::{self, Reader, write::Json};

/// The metadata of one candidate so far.
#[derive(Clone, Debug, Default)]
pub struct Sources {
    metadata: Fields,
    /// Where each part of the first chunk starts in the text. An unstreamed body cites by part.
    pub part_starts: Vec<usize>,
}

impl Sources {
    /// Merges one of the two objects. Their lists come in pieces, or whole each time that they grow.
    pub fn merge(&mut self, key: &[u8], value: &[u8], retained: &mut usize) {
        self.metadata.merge(key, value, Rule::ByKey(|_| Rule::Extend), retained);
    }

    /// Gives the choice its metadata, and its message the annotations.
    pub fn report(&self, choice: ChoiceId, builder: &mut Builder<'_, impl Sink>) {
        if self.metadata.is_empty() {
            return;
        }
        let mut metadata = b"{".to_vec();
        self.metadata.write_members(&mut metadata);
        metadata.raw("}");
        let retained = builder.response.retained_bytes;
        let room = builder.limits.get(Limit::ResponseBytes).saturating_sub(retained);
        let mut annotations = Annotations::new(builder.choice(choice).content.settled(), room);
        annotations.add_grounding(member(&metadata, "groundingMetadata"), &self.part_starts);
        annotations.add_citations(member(&metadata, "citationMetadata"));
        let mut list = annotations.list;
        if list.len() > room {
            // The response is now past its limit, and fails for that.
            return builder.retain(list.len());
        }
        builder.member(
            choice,
            Place::Message,
            Member { key: b"annotations", value: list.raw("]") },
        );
        json::members(&metadata, |key, value| {
            builder.member(choice, Place::Choice, Member { key: &key.bytes(), value });
        });
    }
}

/// A page that is cited, as the JSON of its address and of its title.
type Page<'a> = [&'a [u8]; 2];

/// The characters are counted ahead for each stretch of this many bytes.
const STRETCH: usize = 64;

/// An open list of annotations on one text.
struct Annotations<'a> {
    text: &'a [u8],
    characters_before_stretch: Vec<usize>,
    list: Vec<u8>,
    listed: HashSet<(&'a [u8], [usize; 2])>,
    /// A page is spelled out for each citation, so the list could outgrow the response's limit. It
    /// stops once it is longer than this.
    room: usize,
}

impl<'a> Annotations<'a> {
    fn new(text: &'a str, room: usize) -> Self {
        let (text, mut counts) = (text.as_bytes(), vec![0]);
        for stretch in text.chunks(STRETCH) {
            counts.push(counts[counts.len() - 1] + count_characters(stretch));
        }
        let (list, listed) = (b"[".to_vec(), HashSet::new());
        Self { text, characters_before_stretch: counts, list, listed, room }
    }

    fn add_grounding(&mut self, metadata: &'a [u8], part_starts: &[usize]) {
        let mut pages = Vec::new();
        json::items(member(metadata, "groundingChunks"), |chunk| {
            // The one member of a chunk is named for its kind, such as `web` or `maps`.
            let mut page = None;
            json::members(chunk, |_, source| page = page.or(page_of(source)));
            pages.push(page);
        });
        json::items(member(metadata, "groundingSupports"), |support| {
            let segment = member(support, "segment");
            let base = part_starts.get(number(member(segment, "partIndex"))).unwrap_or(&0);
            let span = span_of(segment).map(|offset| offset.saturating_add(*base));
            json::items(member(support, "groundingChunkIndices"), |index| {
                if let Some(&Some(page)) = pages.get(number(index)) {
                    self.add(page, span);
                }
            });
        });
    }

    fn add_citations(&mut self, metadata: &'a [u8]) {
        // The second name is Vertex's.
        for key in ["citationSources", "citations"] {
            json::items(member(metadata, key), |citation| {
                if let Some(page) = page_of(citation) {
                    self.add(page, span_of(citation));
                }
            });
        }
    }

    fn add(&mut self, [url, title]: Page<'a>, span: [usize; 2]) {
        if self.list.len() <= self.room && self.listed.insert((url, span)) {
            let [start, end] = span.map(|offset| self.characters_before(offset));
            let out = self.list.comma().raw(r#"{"type":"url_citation","url_citation":{"#);
            out.key("url").raw(url).key("title").raw(title);
            out.key("start_index")
                .integer(start)
                .key("end_index")
                .integer(end.max(start))
                .raw("}}");
        }
    }

    /// An offset past the end, as in an answer that was stopped for reciting, is the end.
    fn characters_before(&self, offset: usize) -> usize {
        let offset = offset.min(self.text.len());
        let stretch = offset / STRETCH;
        self.characters_before_stretch[stretch]
            + count_characters(&self.text[stretch * STRETCH..offset])
    }
}

fn count_characters(utf8: &[u8]) -> usize {
    utf8.iter().filter(|&&byte| byte & 0xC0 != 0x80).count()
}

fn page_of(source: &[u8]) -> Option<Page<'_>> {
    let string = |key| json::member(source, key).filter(|value| matches!(value, [b'"', _, _, ..]));
    Some([string("uri")?, string("title").unwrap_or(b"\"\"")])
}

fn span_of(object: &[u8]) -> [usize; 2] {
    ["startIndex", "endIndex"].map(|key| number(member(object, key)))
}

fn member<'a>(object: &'a [u8], key: &str) -> &'a [u8] {
    json::member(object, key).unwrap_or_default()
}

/// An index or an offset, which is left out when it is zero.
fn number(value: &[u8]) -> usize {
    Reader::trusted(value).integer().unwrap_or(0)
}
