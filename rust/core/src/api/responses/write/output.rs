//! The items of the response, and the numbered events that announce, fill and finish them.
//!
//! An item is announced only when something of it has to be sent, so until then its id and other
//! members can still change. Text goes to the last part of the current item, and waits for a flush.

use super::logprobs::PendingLogprobs;
use super::response::ResponseObject;
use crate::api::edit::write_with;
use crate::api::responses::item::{Kind, Part, PartKind, write_item};
use crate::syntax::json::{quoted, write::Json};
use crate::syntax::sse::{TextFrame, write_event};

#[derive(Clone, Debug)]
pub struct Item {
    pub kind: Kind,
    pub id: String,
    /// Its members, apart from its text and status.
    pub base: Vec<u8>,
    pub parts: Vec<Part>,
    /// `base` is the whole item as its upstream finished it, text and status included.
    pub is_verbatim: bool,
    /// Its `output_index`, once it has been announced.
    pub index: Option<usize>,
    /// Its status, once it is done.
    pub status: Option<&'static str>,
    /// How many of its parts are summaries, which are numbered apart from the others.
    summary_count: usize,
    last_part: PartState,
    /// How many annotations its last part has.
    annotation_count: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum PartState {
    Unannounced,
    Open,
    Done,
}

impl Item {
    /// The kind of its last part, unless that is done.
    pub fn open_part(&self) -> Option<PartKind> {
        self.parts.last().filter(|_| self.last_part != PartState::Done).map(|part| part.kind)
    }

    /// Replaces or adds one member.
    pub fn set(&mut self, key: &str, value: &[u8]) {
        write_with(&std::mem::take(&mut self.base), &[(key, value)], &mut self.base);
    }

    /// Changes the id of an item that has not been announced.
    pub fn rename(&mut self, id: &str) {
        self.set("id", &quoted(id));
        id.clone_into(&mut self.id);
    }

    fn write(&self, out: &mut Vec<u8>) {
        if self.is_verbatim {
            out.raw(&self.base);
        } else {
            write_item(
                &self.base,
                self.kind,
                &self.parts,
                self.status.unwrap_or("incomplete"),
                out,
            );
        }
    }

    /// Writes the members by which an event names the last part.
    fn write_place(&self, out: &mut Vec<u8>) {
        out.key("item_id").string(&self.id).key("output_index").integer(self.index.unwrap_or(0));
        match self.parts.last().and_then(|part| part.kind.list_key()) {
            Some("summary") => out.key("summary_index").integer(self.summary_count - 1),
            Some(_) => out.key("content_index").integer(self.parts.len() - self.summary_count - 1),
            None => out,
        };
    }
}

#[derive(Clone, Debug, Default)]
pub struct Output {
    pub response: ResponseObject,
    pub items: Vec<Item>,
    pub logprobs: PendingLogprobs,
    /// The number of the next event.
    pub sequence_number: u64,
    pub retained_bytes: usize,
    /// The numbers of the items that have been announced, in order.
    announced: Vec<usize>,
    current: Option<usize>,
    /// How many bytes at the end of the current part have not been sent.
    unsent_bytes: usize,
    /// What comes before the text in a delta of the current part. Empty until one is due.
    lead: Vec<u8>,
    /// What came after the text in the last delta. Only its number changes, from `counter_start` on.
    tail: Vec<u8>,
    counter_start: usize,
    /// The number that `tail` has, if it has one.
    tail_number: Option<u64>,
    /// The item and part that ended last. Only that part keeps its quoted text, which is sent four times.
    last_ended: Option<(usize, usize)>,
}

impl Output {
    pub fn has_started(&self) -> bool {
        self.sequence_number > 0
    }

    /// Takes the number of the next event.
    #[inline(always)]
    pub fn next_number(&mut self) -> u64 {
        self.sequence_number += 1;
        self.sequence_number - 1
    }

    /// Writes an event of this type, with the members that `members` appends.
    pub fn event(
        &mut self,
        name: &str,
        out: &mut Vec<u8>,
        members: impl FnOnce(&Self, &mut Vec<u8>),
    ) {
        let number = self.next_number();
        write_event(out, name.as_bytes(), |out| {
            members(self, out.raw("{\"type\":\"").raw(name).raw("\""));
            out.key("sequence_number").integer(number).raw("}");
        });
    }

    /// Writes the events that open the stream, unless that has been done.
    pub fn start(&mut self, out: &mut Vec<u8>) {
        if !self.has_started() {
            let opening = self.response.opening();
            for name in ["response.created", "response.in_progress"] {
                self.event(name, out, |_, out| _ = out.key("response").raw(&opening));
            }
        }
    }

    /// Keeps calls that are not whole out of the last event, since clients run all that it lists.
    pub fn leave_out_unfinished_calls(&mut self) {
        let is_unfinished = |item: &Item| item.kind.is_call() && item.status != Some("completed");
        self.announced.retain(|&number| !is_unfinished(&self.items[number]));
    }

    /// Writes the last event. `details` and `error` are JSON.
    pub fn end(&mut self, status: &str, details: &[u8], error: &[u8], out: &mut Vec<u8>) {
        self.start(out);
        let mut items = b"[".to_vec();
        self.announced.iter().for_each(|&number| self.items[number].write(items.comma()));
        items.push(b']');
        let is_verbatim = self.items.iter().all(|item| item.is_verbatim);
        self.event(&format!("response.{status}"), out, |this, out| {
            let ending = [details, error, &items];
            this.response.write_ending(status, ending, is_verbatim, out.key("response"));
        });
    }

    /// Adds an item without announcing it, and returns its number.
    pub fn add_item(&mut self, kind: Kind, id: String, base: Vec<u8>) -> usize {
        self.retained_bytes += size_of::<Item>() + id.len() + base.len();
        self.items.push(Item {
            kind,
            id,
            base,
            parts: Vec::new(),
            is_verbatim: false,
            index: None,
            status: None,
            summary_count: 0,
            last_part: PartState::Done,
            annotation_count: 0,
        });
        self.items.len() - 1
    }

    /// Writes the events that add an item and its last part, unless that has been done.
    pub fn announce(&mut self, number: usize, out: &mut Vec<u8>) {
        if self.items[number].index.is_none() {
            self.start(out);
            let index = self.announced.len();
            self.announced.push(number);
            self.items[number].index = Some(index);
            self.event("response.output_item.added", out, |this, out| {
                let Item { base, kind, .. } = &this.items[number];
                out.key("output_index").integer(index);
                write_item(base, *kind, &[], "in_progress", out.key("item"));
            });
        }
        let item = &mut self.items[number];
        if let Some(kind) = item.open_part().filter(|_| item.last_part == PartState::Unannounced) {
            item.last_part = PartState::Open;
            let Some([name, _]) = part_event_names(kind) else { return };
            self.event(name, out, |this, out| {
                this.items[number].write_place(out);
                Part::new(kind, String::new()).write(out.key("part"));
            });
        }
    }

    /// Makes the last part of this item the one that text goes to.
    pub fn select(&mut self, number: usize, out: &mut Vec<u8>) {
        if self.current != Some(number) {
            self.deselect(out);
            self.current = Some(number);
        }
    }

    fn deselect(&mut self, out: &mut Vec<u8>) {
        self.flush(out);
        self.current = None;
        self.lead.clear();
    }

    /// Ends the item's last part and selects a new one.
    pub fn begin_part(&mut self, number: usize, kind: PartKind, out: &mut Vec<u8>) {
        self.end_part(number, out);
        self.select(number, out);
        let item = &mut self.items[number];
        // A call has only one text, even if more of it comes after it was done.
        if kind.list_key().is_some() || item.parts.is_empty() {
            item.parts.reserve_exact(usize::from(item.parts.is_empty()));
            item.parts.push(Part::new(kind, String::new()));
            self.retained_bytes += size_of::<Part>();
        }
        item.summary_count += usize::from(kind == PartKind::Summary);
        (item.last_part, item.annotation_count) = (PartState::Unannounced, 0);
        item.is_verbatim = false;
    }

    #[inline(always)]
    fn current_part(items: &mut [Item], current: Option<usize>) -> Option<&mut Part> {
        items.get_mut(current?)?.parts.last_mut()
    }

    /// Adds text to the current part, with the logprobs that came before it.
    #[inline(always)]
    pub fn push_text(&mut self, text: &str) {
        let Some(part) = Self::current_part(&mut self.items, self.current) else { return };
        part.push(text);
        self.unsent_bytes += text.len();
        self.retained_bytes += text.len();
        if !self.logprobs.is_empty() {
            self.logprobs.assign(part.kind == PartKind::Text);
        }
    }

    /// Sends the text that waits, as one delta.
    #[inline]
    pub fn flush(&mut self, out: &mut Vec<u8>) {
        let Some(number) = self.current else { return };
        if self.lead.is_empty() {
            self.prepare_deltas(number, out);
        }
        if self.unsent_bytes == 0 && !self.logprobs.has_assigned() {
            return;
        }
        let sequence_number = self.next_number();
        let Some(part) = self.items[number].parts.last_mut() else { return };
        let start = part.text.len() - std::mem::take(&mut self.unsent_bytes);
        out.raw(&self.lead).escaped(&part.text.as_bytes()[start..]);
        if self.logprobs.has_assigned() {
            self.logprobs.send(&mut part.logprobs, out.raw("\",\"logprobs\":["));
            out.raw("],\"sequence_number\":");
        } else {
            out.raw(&self.tail[..self.counter_start]);
        }
        out.integer(sequence_number).raw("}\n\n");
    }

    #[inline(never)]
    fn prepare_deltas(&mut self, number: usize, out: &mut Vec<u8>) {
        self.announce(number, out);
        let item = &self.items[number];
        let Some(kind) = item.open_part() else { return };
        let name = format!("response.{}.delta", kind.event_name());
        self.lead.raw("event: ").raw(&name).raw("\ndata: {").key("type").string(&name);
        item.write_place(&mut self.lead);
        self.lead.key("delta").raw("\"");
        self.tail.clear();
        self.tail_number = None;
        self.tail.raw(if kind == PartKind::Text { "\",\"logprobs\":[]" } else { "\"" });
        self.counter_start = self.tail.key("sequence_number").len();
    }

    /// Adds text to the current part and returns its delta, if nothing else has to be sent.
    #[inline(always)]
    pub fn text_frame<'a>(
        &'a mut self,
        text: &'a str,
        may_need_escapes: bool,
    ) -> Option<TextFrame<'a>> {
        if self.lead.is_empty() || self.unsent_bytes > 0 || !self.logprobs.is_empty() {
            return None;
        }
        Self::current_part(&mut self.items, self.current)?.push(text);
        self.retained_bytes += text.len();
        let number = self.next_number();
        let last_number = self.tail_number.replace(number);
        match self.tail.last_chunk_mut() {
            // Nine times in ten, only the last digit changes.
            Some([digit @ b'0'..=b'8', _, _, _]) if last_number == Some(number - 1) => *digit += 1,
            _ => {
                self.tail.truncate(self.counter_start);
                self.tail.integer(number).raw("}\n\n");
            }
        }
        Some(TextFrame { lead: &self.lead, text, tail: &self.tail, may_need_escapes })
    }

    /// Adds an annotation to a part. If that is done, only the last event will have it.
    pub fn annotate(
        &mut self,
        (number, part): (usize, usize),
        annotation: &[u8],
        out: &mut Vec<u8>,
    ) {
        let item = &mut self.items[number];
        self.retained_bytes += annotation.len();
        item.parts[part].annotations.comma().one_line(annotation);
        if part + 1 < item.parts.len() || item.open_part().is_none() {
            return;
        }
        let index = item.annotation_count;
        item.annotation_count += 1;
        self.select(number, out);
        self.flush(out);
        self.event("response.output_text.annotation.added", out, |this, out| {
            this.items[number].write_place(out);
            out.key("annotation_index").integer(index).key("annotation").one_line(annotation);
        });
    }

    fn end_part(&mut self, number: usize, out: &mut Vec<u8>) {
        let Some(kind) = self.items[number].open_part() else { return };
        self.select(number, out);
        self.deselect(out);
        let last = self.items[number].parts.len() - 1;
        if let Some((item, part)) = self.last_ended {
            self.items[item].parts[part].quoted = None;
        }
        let part = &mut self.items[number].parts[last];
        (part.quoted, self.last_ended) = (Some(quoted(&part.text)), Some((number, last)));
        self.event(&format!("response.{}.done", kind.event_name()), out, |this, out| {
            let (item, part) = (&this.items[number], &this.items[number].parts[last]);
            item.write_place(out);
            part.write_text(out.key(kind.text_key()));
            if kind == PartKind::Text {
                out.key("logprobs").raw("[").raw(&part.logprobs).raw("]");
            } else if kind == PartKind::Arguments {
                let name = crate::syntax::json::member(&item.base, "name");
                out.key("name").raw(name.unwrap_or(b"\"\""));
            }
        });
        if let Some([_, name]) = part_event_names(kind) {
            self.event(name, out, |this, out| {
                this.items[number].write_place(out);
                this.items[number].parts[last].write(out.key("part"));
            });
        }
        self.items[number].last_part = PartState::Done;
    }

    /// Ends an item's last part, and the item itself unless it has ended.
    pub fn finish_item(&mut self, number: usize, is_whole: bool, out: &mut Vec<u8>) {
        self.end_part(number, out);
        self.flush(out);
        self.announce(number, out);
        let item = &mut self.items[number];
        if item.status.is_none() {
            item.status = Some(if is_whole { "completed" } else { "incomplete" });
            self.event("response.output_item.done", out, |this, out| {
                let item = &this.items[number];
                item.write(out.key("output_index").integer(item.index.unwrap_or(0)).key("item"));
            });
        }
    }
}

/// The types of the events that add and finish such a part. A call's text has none.
fn part_event_names(kind: PartKind) -> Option<[&'static str; 2]> {
    Some(match kind.list_key()? {
        "summary" => {
            ["response.reasoning_summary_part.added", "response.reasoning_summary_part.done"]
        }
        _ => ["response.content_part.added", "response.content_part.done"],
    })
}
