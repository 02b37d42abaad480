//! Changes a few values in an event that is otherwise forwarded byte for byte.
//!
//! The values are found by scanning the event's JSON, which costs several times what reading it
//! through the template does. But they nearly always lie in the bytes that the template holds fixed,
//! so their places are remembered for as long as events keep matching it.

use std::ops::Range;

use super::Options;
use crate::Limits;
use crate::aggregate::Aggregator;
use crate::event::{Api, Header};
use crate::syntax::body::Framer;
use crate::syntax::json::{self, write::Json};
use crate::syntax::sse::{self, BYTE_ORDER_MARK};

/// A value that the client sees in place of the upstream's.
#[derive(Debug)]
struct Label {
    text: String,
    /// The whole member with a comma after it, such as `"model":"ours",`.
    member: Vec<u8>,
    /// Where in `member` its value starts.
    value_start: usize,
}

impl Label {
    fn new(key: &str, text: &str) -> Self {
        let mut member = Vec::new();
        let value_start = member.key(key).len();
        member.string(text).raw(",");
        Self { text: text.to_owned(), member, value_start }
    }
}

const LABEL_KEYS: [&str; 2] = ["id", "model"];

/// What takes the place of some bytes of an event. The numbers are positions in `LABEL_KEYS`.
#[derive(Clone, Copy, Debug)]
enum Replacement {
    Value(usize),
    Member(usize),
    Null,
}

type Edit = (Range<usize>, Replacement);

#[derive(Debug)]
pub(super) struct Editor {
    labels: [Option<Label>; 2],
    hides_usage: bool,
    notes_usage: bool,
    /// The edits of the last event, in order.
    edits: Vec<Edit>,
    /// The template's margin at the start, and the last event's length, if `edits` hold for every
    /// event that matches the template. Edits past that margin are counted from the event's end.
    remembered: Option<(usize, usize)>,
    is_usage_chunk: bool,
}

impl Editor {
    pub fn new(options: &Options) -> Self {
        let label = |key, text: &Option<String>| text.as_ref().map(|text| Label::new(key, text));
        let include_usage = options.include_usage.filter(|_| !options.wants_body);
        Self {
            labels: [label(LABEL_KEYS[0], &options.id), label(LABEL_KEYS[1], &options.model)],
            hides_usage: include_usage == Some(false),
            notes_usage: include_usage.is_some(),
            edits: Vec::new(),
            remembered: None,
            is_usage_chunk: false,
        }
    }

    /// Whether there is nothing to edit or look for.
    #[inline]
    pub fn is_idle(&self) -> bool {
        self.labels.iter().all(Option::is_none) && !self.notes_usage
    }

    /// Whether the last event that was written in full held usage and no choice.
    pub fn has_written_usage_chunk(&self) -> bool {
        self.is_usage_chunk
    }

    /// The header that the client sees.
    pub fn relabel<'a>(&'a self, header: Header<'a>) -> Header<'a> {
        let [id, model] = self.labels.each_ref().map(|label| Some(&*label.as_ref()?.text));
        Header { id: id.unwrap_or(header.id), model: model.unwrap_or(header.model), ..header }
    }

    /// Writes an event that has just matched the upstream's template.
    #[inline]
    pub fn write_replayed(&mut self, event: &[u8], upstream: &Aggregator, out: &mut Vec<u8>) {
        match self.remembered {
            Some((margin, length)) => {
                let moved = |at: usize| if at <= margin { at } else { at + event.len() - length };
                self.apply(event, moved, out);
            }
            None => self.write_and_remember(event, upstream, out),
        }
    }

    #[inline(never)]
    fn write_and_remember(&mut self, event: &[u8], upstream: &Aggregator, out: &mut Vec<u8>) {
        self.write(event, upstream, out);
        let (start, end) = upstream.template_margins();
        let is_fixed = |(span, _): &Edit| span.end < start || span.start > event.len() - end;
        self.remembered = self.edits.iter().all(is_fixed).then_some((start, event.len()));
    }

    /// Writes any whole event, and says whether it was sent at all.
    pub fn write(&mut self, event: &[u8], upstream: &Aggregator, out: &mut Vec<u8>) -> bool {
        (self.remembered, self.is_usage_chunk) = (None, false);
        self.edits.clear();
        if !self.is_idle() {
            let mut payloads = 0;
            for data in payloads_of(event) {
                match json::check(data, upstream.limits()) {
                    Ok(payload) => self.find_edits(event, payload, upstream),
                    Err(_) if payloads == 0 && self.write_spread_event(event, upstream, out) => {
                        return true;
                    }
                    Err(_) => {}
                }
                payloads += 1;
            }
            if self.is_usage_chunk && self.hides_usage && payloads == 1 {
                return false;
            }
        }
        self.apply(event, |at| at, out);
        true
    }

    /// Writes an event whose JSON is spread over several `data` lines, by joining them first.
    #[cold]
    fn write_spread_event(
        &mut self,
        event: &[u8],
        upstream: &Aggregator,
        out: &mut Vec<u8>,
    ) -> bool {
        let (limits, mut input) = (upstream.limits(), &[event, b"\n\n"].concat()[..]);
        let mut framer = Framer::new(limits);
        while !input.is_empty() {
            let Ok(Some(frame)) = framer.advance(&mut input, limits) else { continue };
            let Ok(payload) = json::check(frame.data.unwrap_or_default(), limits) else { break };
            let (mut line, mut joined) = (Vec::new(), Vec::new());
            let (name, data) = (frame.name, line.one_line(payload));
            sse::write_event(&mut joined, name, |out| _ = out.raw(&*data));
            self.write(&joined, upstream, out);
            return true;
        }
        false
    }

    /// A whole JSON body with its labels changed.
    pub fn edited_body(&self, body: &[u8], upstream: &Aggregator) -> Vec<u8> {
        let (mut edits, mut out) = (Vec::new(), Vec::with_capacity(body.len()));
        let body = body.strip_prefix(BYTE_ORDER_MARK).unwrap_or(body);
        if !self.is_idle() {
            self.scan(body, body.trim_ascii(), upstream, &mut edits);
        }
        self.apply_all(&edits, body, |at| at, &mut out);
        out
    }

    fn find_edits(&mut self, event: &[u8], payload: &[u8], upstream: &Aggregator) {
        let mut edits = std::mem::take(&mut self.edits);
        self.is_usage_chunk = self.scan(event, payload, upstream, &mut edits);
        self.edits = edits;
    }

    /// Adds the edits of `payload`, a part of `event`, and says whether it is a usage chunk.
    fn scan(
        &self,
        event: &[u8],
        payload: &[u8],
        upstream: &Aggregator,
        edits: &mut Vec<Edit>,
    ) -> bool {
        let span = |part: &[u8]| {
            let start = part.as_ptr().addr() - event.as_ptr().addr();
            start..start + part.len()
        };
        let api = upstream.response().api();
        if !api.has_chunks() {
            for (label, value) in self.labels_outside_chunks(api, payload, upstream.is_json()) {
                edits.push((span(value), Replacement::Value(label)));
            }
            return false;
        }
        let (first_edit, mut has_label) = (edits.len(), [false; 2]);
        let (mut choices, mut usage_edit, mut has_error) = (None, None, false);
        json::members(payload, |key, value| match &*key.bytes() {
            b"choices" => choices = Some(value),
            b"error" => has_error = !json::is_blank(value),
            b"usage" if !json::is_blank(value) => {
                usage_edit = Some(edits.len());
                edits.push((span(value), Replacement::Null));
            }
            key => {
                let label = LABEL_KEYS.iter().position(|known| known.as_bytes() == key);
                if let Some(label) = label.filter(|&label| self.labels[label].is_some()) {
                    has_label[label] = true;
                    edits.push((span(value), Replacement::Value(label)));
                }
            }
        });
        let is_usage_chunk =
            usage_edit.is_some() && !has_error && choices.is_none_or(json::is_blank);
        // A client that gets a usage chunk gets the usage only there, since some add up all chunks.
        let is_hidden = self.hides_usage || (self.notes_usage && !is_usage_chunk && !has_error);
        if let Some(position) = usage_edit.filter(|_| !is_hidden) {
            edits.remove(position);
        }
        // If the upstream has never given a label, there is no value to change, so it is added.
        let (header, inside) = (upstream.response().header(), span(payload).start + 1);
        for (label, known) in [header.id, header.model].into_iter().enumerate() {
            if self.labels[label].is_some() && !has_label[label] && known.is_empty() {
                let edit = choices.map(|_| (inside..inside, Replacement::Member(label)));
                edits.splice(first_edit..first_edit, edit);
            }
        }
        is_usage_chunk
    }

    /// The values of the labels that are to change, in an event or body of another API than chat's.
    fn labels_outside_chunks<'a>(
        &self,
        api: Api,
        payload: &'a [u8],
        is_body: bool,
    ) -> Vec<(usize, &'a [u8])> {
        let (object, keys) = match api {
            Api::Gemini => (Some(payload), ["responseId", "modelVersion"]),
            Api::Sglang => (json::member(payload, "meta_info"), LABEL_KEYS),
            _ if is_body => (Some(payload), LABEL_KEYS),
            Api::Messages => match json::member(payload, "content_block") {
                // Clients take the model from the block that says which one took over.
                Some(block) if json::member(block, "type") == Some(b"\"fallback\"") => {
                    (json::member(block, "to"), LABEL_KEYS)
                }
                _ => (json::member(payload, "message"), LABEL_KEYS),
            },
            _ => (json::member(payload, "response"), LABEL_KEYS),
        };
        let mut found = Vec::new();
        json::members(object.unwrap_or_default(), |key, value| {
            let label = keys.iter().position(|known| *known.as_bytes() == *key.bytes());
            found.extend(
                label.filter(|&label| self.labels[label].is_some()).map(|label| (label, value)),
            );
        });
        found
    }

    #[inline]
    fn apply(&self, event: &[u8], moved: impl Fn(usize) -> usize, out: &mut Vec<u8>) {
        self.apply_all(&self.edits, event, moved, out);
    }

    #[inline]
    fn apply_all(
        &self,
        edits: &[Edit],
        event: &[u8],
        moved: impl Fn(usize) -> usize,
        out: &mut Vec<u8>,
    ) {
        let mut copied = 0;
        for (span, replacement) in edits {
            out.raw(&event[copied..moved(span.start)]).raw(self.spelling(*replacement));
            copied = moved(span.end);
        }
        out.raw(&event[copied..]);
    }

    #[inline]
    fn spelling(&self, replacement: Replacement) -> &[u8] {
        match (replacement, self.labels.each_ref()) {
            (Replacement::Value(label), labels) => labels[label]
                .as_ref()
                .map_or(&[], |it| &it.member[it.value_start..it.member.len() - 1]),
            (Replacement::Member(label), labels) => {
                labels[label].as_ref().map_or(&[], |it| &it.member)
            }
            (Replacement::Null, _) => b"null",
        }
    }
}

/// The data of each `data` line of an event, and any JSON that a server has sent outside SSE.
fn payloads_of(event: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut rest = event.strip_prefix(BYTE_ORDER_MARK).unwrap_or(event).trim_ascii_start();
    std::iter::from_fn(move || {
        while !rest.is_empty() {
            let mut reader = json::Reader::new(rest, &Limits::NONE);
            let stray = (rest[0] == b'{').then(|| reader.skip().ok()).flatten();
            let line_end = || memchr::memchr2(b'\n', b'\r', rest).map_or(rest.len(), |end| end + 1);
            let line = rest.split_off(..stray.map_or_else(line_end, <[u8]>::len))?;
            if let Some(data) = stray.or(line.strip_prefix(b"data:")) {
                return Some(data);
            }
        }
        None
    })
}
