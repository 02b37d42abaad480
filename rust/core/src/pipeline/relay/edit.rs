//! Changes a few values in an event that is otherwise forwarded byte for byte.
//!
//! The values are found by scanning the event's JSON, which costs several times what reading it
//! through the template does. But they nearly always lie in the bytes that the template holds fixed,
//! so their places are remembered for as long as events keep matching it.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use super::Options;
use super::alias::{Alias, changed, span_of};
use crate::Limits;
use crate::api::{Forwarded, Labels, Protocol, protocol};
use crate::model::conversation::Client;
use crate::model::event::{Api, Event, Header};
use crate::model::response::Response;
use crate::model::response::rules::Rule;
use crate::pipeline::aggregate::Aggregator;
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

/// What takes the place of some bytes of an event. The numbers are positions in `Labels::KEYS`.
#[derive(Clone, Debug)]
enum Replacement {
    Value(usize),
    Member(usize),
    Null,
    Other(Vec<u8>),
}

type Edit = (Range<usize>, Replacement);

#[derive(Debug)]
pub(super) struct Editor {
    labels: [Option<Label>; 2],
    pub alias: Option<Alias>,
    to: Option<Api>,
    pub client: Option<Arc<Client>>,
    /// The API's own word that the ending was changed to, as JSON.
    native_reason: Option<&'static [u8]>,
    /// The bytes at the end of the template that are the same in every event.
    end_margin: usize,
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
            labels: [label(Labels::KEYS[0], &options.id), label(Labels::KEYS[1], &options.model)],
            hides_usage: include_usage == Some(false),
            notes_usage: include_usage.is_some(),
            alias: options.model.as_deref().map(Alias::new),
            to: options.to,
            client: None,
            native_reason: None,
            end_margin: 0,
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
            Some((margin, length)) if !self.names_model(&event[margin.min(event.len())..]) => {
                let moved = |at: usize| if at <= margin { at } else { at + event.len() - length };
                self.apply(event, moved, out);
            }
            _ => self.write_and_remember(event, upstream, out),
        }
    }

    /// Whether the upstream's model is named in the holes of an event, given from the first hole on.
    #[inline(always)]
    fn names_model(&self, rest: &[u8]) -> bool {
        let holes = &rest[..rest.len().saturating_sub(self.end_margin)];
        self.alias.as_ref().is_some_and(|alias| alias.is_named_in(holes))
    }

    #[inline(never)]
    fn write_and_remember(&mut self, event: &[u8], upstream: &Aggregator, out: &mut Vec<u8>) {
        // No ending and no response object is ever a template.
        self.write_values(event, upstream, out);
        let (start, end) = upstream.template_margins();
        self.end_margin = end;
        let is_fixed = |(span, _): &Edit| span.end < start || span.start > event.len() - end;
        self.remembered = self.edits.iter().all(is_fixed).then_some((start, event.len()));
    }

    /// Writes any whole event, and says whether it was sent at all.
    pub fn write(&mut self, event: &[u8], upstream: &Aggregator, out: &mut Vec<u8>) -> bool {
        let amended = self.may_amend(event, upstream).then(|| self.amended_event(event, upstream));
        self.write_values(amended.flatten().as_deref().unwrap_or(event), upstream, out)
    }

    /// The API of the events, and what it must know to amend one.
    #[inline]
    fn forwarded<'a>(&'a self, upstream: &'a Aggregator) -> (&'static dyn Protocol, Forwarded<'a>) {
        let (response, is_body) = (upstream.response(), upstream.is_json());
        let echo = self.client.as_ref().map(|client| &client.echo[..]);
        let api = upstream.api().or(self.to).unwrap_or(response.api());
        (protocol(api), Forwarded { response, echo, is_body })
    }

    /// Whether the event or body that has just been read may need more than new values.
    #[inline]
    fn may_amend(&self, bytes: &[u8], upstream: &Aggregator) -> bool {
        let (protocol, forwarded) = self.forwarded(upstream);
        protocol.may_amend(bytes, &forwarded)
    }

    /// The event with a true ending and the client's own request, if it lacks either.
    fn amended_event(&mut self, event: &[u8], upstream: &Aggregator) -> Option<Vec<u8>> {
        let mut changes = Vec::new();
        for (count, data) in payloads_of(event).enumerate() {
            let Ok(payload) = json::check(data, upstream.limits()) else {
                match (count == 0).then(|| joined(event, upstream.limits())).flatten() {
                    Some(joined) => return self.amended_event(&joined, upstream),
                    None => continue,
                }
            };
            let Some(new) = self.amended(payload, upstream) else { continue };
            // An event that is named after its type keeps being so.
            let [old_type, new_type] =
                [payload, &new].map(|it| json::text(json::pick(it, ["type"])[0]));
            let span = span_of(payload, event);
            if count == 0 && old_type != new_type {
                let name = memchr::memmem::find(&event[..span.start], old_type.as_bytes());
                changes
                    .extend(name.map(|at| (at..at + old_type.len(), new_type.as_bytes().to_vec())));
            }
            changes.push((span, new));
        }
        (!changes.is_empty()).then(|| changed(event, &changes))
    }

    fn amended(&mut self, payload: &[u8], upstream: &Aggregator) -> Option<Vec<u8>> {
        let (protocol, forwarded) = self.forwarded(upstream);
        let amended = protocol.amend(payload, &forwarded)?;
        self.native_reason = amended.native_reason.or(self.native_reason);
        Some(amended.payload)
    }

    fn write_values(&mut self, event: &[u8], upstream: &Aggregator, out: &mut Vec<u8>) -> bool {
        (self.remembered, self.is_usage_chunk) = (None, false);
        self.edits.clear();
        if !self.is_idle() {
            let mut payloads = 0;
            for data in payloads_of(event) {
                match json::check(data, upstream.limits()) {
                    Ok(payload) => self.find_edits(event, payload, upstream),
                    Err(_) => {
                        let joined = (payloads == 0).then(|| joined(event, upstream.limits()));
                        if let Some(joined) = joined.flatten() {
                            self.write_values(&joined, upstream, out);
                            return true;
                        }
                    }
                }
                payloads += 1;
            }
            if self.is_usage_chunk && self.hides_usage && payloads == 1 {
                return false;
            }
            if let Some(alias) = &mut self.alias {
                let payloads =
                    payloads_of(event).filter_map(|it| json::check(it, upstream.limits()).ok());
                hide_model(alias, event, payloads, upstream, &mut self.edits);
            }
        }
        self.apply(event, |at| at, out);
        true
    }

    /// Writes whole lines of comment.
    pub fn write_comments(&self, lines: &[u8], out: &mut Vec<u8>) {
        let mut changes = Vec::new();
        self.alias.iter().for_each(|alias| alias.find_in_lines(lines, lines, &mut changes));
        out.raw(changed(lines, &changes));
    }

    /// Calls `write` with an event of the relay's own as the client sees it.
    pub fn edit_event(
        &mut self,
        event: Event<'_>,
        upstream: &Aggregator,
        mut write: impl FnMut(Event<'_>),
    ) {
        let Some(alias) = &mut self.alias else { return write(event) };
        alias.learn(upstream);
        alias.in_event(event, write);
    }

    /// Changes the upstream's response as its events were changed, apart from the labels.
    pub fn edit_response(&self, response: &mut Cow<'_, Response>) {
        if let Some(alias) = &self.alias {
            alias.in_response(response.to_mut());
        }
        if let Some(word) = self.native_reason {
            let extra = &mut response.to_mut().choices[0].extra;
            extra.merge(b"native_finish_reason", word, Rule::Last, &mut (usize::MAX / 2));
        }
    }

    /// A whole JSON body with its labels changed.
    pub fn edited_body(&mut self, body: &[u8], upstream: &Aggregator) -> Vec<u8> {
        let (mut edits, mut out) = (Vec::new(), Vec::with_capacity(body.len()));
        let body = body.strip_prefix(BYTE_ORDER_MARK).unwrap_or(body);
        let amended = self
            .may_amend(body, upstream)
            .then(|| self.amended(body.trim_ascii(), upstream))
            .flatten();
        let body = amended.as_deref().unwrap_or(body);
        if !self.is_idle() {
            self.scan(body, body.trim_ascii(), upstream, &mut edits);
        }
        if let Some(alias) = &mut self.alias {
            hide_model(alias, body, [body.trim_ascii()].into_iter(), upstream, &mut edits);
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
        let span = |part: &[u8]| span_of(part, event);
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
                let label = Labels::KEYS.iter().position(|known| known.as_bytes() == key);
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
        let Labels { object, keys } = protocol(api).labels(payload, is_body);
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
            out.raw(&event[copied..moved(span.start)]).raw(self.spelling(replacement));
            copied = moved(span.end);
        }
        out.raw(&event[copied..]);
    }

    #[inline]
    fn spelling<'a>(&'a self, replacement: &'a Replacement) -> &'a [u8] {
        match (replacement, self.labels.each_ref()) {
            (&Replacement::Value(label), labels) => labels[label]
                .as_ref()
                .map_or(&[], |it| &it.member[it.value_start..it.member.len() - 1]),
            (&Replacement::Member(label), labels) => {
                labels[label].as_ref().map_or(&[], |it| &it.member)
            }
            (Replacement::Null, _) => b"null",
            (Replacement::Other(bytes), _) => bytes,
        }
    }
}

/// Adds to `edits` those that hide the upstream's model in the rest of `event`.
fn hide_model<'a>(
    alias: &mut Alias,
    event: &'a [u8],
    payloads: impl Iterator<Item = &'a [u8]>,
    upstream: &Aggregator,
    edits: &mut Vec<Edit>,
) {
    alias.learn(upstream);
    let starts = [0].into_iter().chain(edits.iter().map(|(span, _)| span.end));
    let ends = edits.iter().map(|(span, _)| span.start).chain([event.len()]);
    if !starts.zip(ends).any(|(start, end)| alias.may_change(&event[start..end])) {
        return;
    }
    let (mut changes, mut done) = (Vec::new(), 0);
    for payload in payloads {
        let span = span_of(payload, event);
        alias.find_in_lines(&event[done..span.start], event, &mut changes);
        alias.find(b"", payload, event, &mut changes);
        done = span.end;
    }
    alias.find_in_lines(&event[done..], event, &mut changes);
    changes.retain(|(span, _)| {
        let next = edits.partition_point(|(edited, _)| edited.end <= span.start);
        edits.get(next).is_none_or(|(edited, _)| span.end <= edited.start)
    });
    edits.extend(changes.into_iter().map(|(span, new)| (span, Replacement::Other(new))));
    edits.sort_by_key(|(span, _)| span.start);
}

/// An event whose JSON is spread over several `data` lines, with those joined.
#[cold]
fn joined(event: &[u8], limits: &Limits) -> Option<Vec<u8>> {
    let (mut framer, mut input) = (Framer::new(limits), &[event, b"\n\n"].concat()[..]);
    while !input.is_empty() {
        let Ok(Some(frame)) = framer.advance(&mut input, limits) else { continue };
        let payload = json::check(frame.data.unwrap_or_default(), limits).ok()?;
        let mut joined = Vec::new();
        sse::write_event(&mut joined, frame.name, |out| _ = out.one_line(payload));
        return Some(joined);
    }
    None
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
