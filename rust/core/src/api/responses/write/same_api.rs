//! Repeats the items of an upstream that speaks this API, as [`Native`] notes describe them.
//!
//! Their text still comes as ordinary events, so stop strings and parsers have seen it. An item whose
//! text they left alone is done exactly as the upstream spelled it. What a parser finds is not one of
//! the upstream's items, and is written like the blocks of any other source.

use std::collections::BTreeMap;

use super::blocks::Writing;
use super::output::{Item, Output};
use crate::Limits;
use crate::api::edit::write_with;
use crate::api::responses::item::{Kind, PartKind, parts_of};
use crate::api::responses::native::Native;
use crate::api::responses::object::LastText;
use crate::api::turns::Sequencer;
use crate::model::event::{Block, ChoiceEvent, NativeEvent, Note};
use crate::syntax::json::{self, pick, text, write::Json};
use crate::syntax::sse::write_event;

#[derive(Clone, Debug, Default)]
pub struct SameApi {
    /// For each of the upstream's items, its number in the output.
    items: Vec<usize>,
    /// The same for its calls.
    calls: BTreeMap<usize, usize>,
    selected: Option<usize>,
    /// The message that was selected last. Text that a filter held may come after another item has.
    message: Option<usize>,
    /// The kind of each item's next part, which begins when text for it comes through.
    next_parts: BTreeMap<usize, PartKind>,
    /// A call item that has just been added, and whose head comes next.
    new_call: Option<usize>,
    /// A message waits to be announced, so that reasoning that is parsed out of it can come first.
    new_message: Option<usize>,
}

impl SameApi {
    pub fn note(&mut self, note: Native<'_>, output: &mut Output, out: &mut Vec<u8>) {
        self.new_call = None;
        match (note, self.selected) {
            (Native::Response(object), _) => output.response.repeat(object, false),
            (Native::Ending(object), _) => output.response.repeat(object, true),
            (Native::Added(item), _) => self.add_item(item, output, out),
            (Native::Select(position), _) => {
                self.selected = self.items.get(position).copied();
                let is_message = |&number: &usize| output.items[number].kind == Kind::Message;
                self.message = self.selected.filter(is_message).or(self.message);
            }
            (_, None) => {}
            (Native::Part(kind), Some(number)) => _ = self.next_parts.insert(number, kind),
            (Native::Annotation(annotation), Some(number)) => {
                if output.items[number].status.is_none() {
                    self.select_part(number, PartKind::Text, output, out);
                }
                if let Some(part) = output.items[number].parts.len().checked_sub(1) {
                    output.annotate((number, part), annotation, out);
                }
            }
            (Native::Progress(event), Some(number)) => {
                output.announce(number, out);
                write_renumbered("", event, output.items[number].index, output, out);
            }
            (Native::Done(item), Some(number)) => self.finish_item(number, item, output, out),
        }
    }

    fn add_item(&mut self, item: &[u8], output: &mut Output, out: &mut Vec<u8>) {
        output.flush(out);
        if let Some(message) = self.new_message.take() {
            output.announce(message, out);
        }
        let [kind, id] = pick(item, ["type", "id"]);
        let kind = Kind::of_type(kind);
        let number = output.add_item(kind, text(id).into(), Vec::new().one_line(item).clone());
        self.items.push(number);
        self.new_call = kind.is_call().then_some(number);
        match kind {
            Kind::Message => self.new_message = Some(number),
            _ => output.announce(number, out),
        }
    }

    fn finish_item(&mut self, number: usize, done: &[u8], output: &mut Output, out: &mut Vec<u8>) {
        output.retained_bytes += done.len();
        self.new_message.take_if(|message| *message == number);
        let item = &mut output.items[number];
        (item.is_verbatim, item.base) =
            (holds_text_of(done, item), Vec::new().one_line(done).clone());
        let [id, status] = pick(done, ["id", "status"]).map(text);
        // Some servers change an item's id with every event, which clients refuse.
        if id != item.id && !item.id.is_empty() {
            item.rename(&item.id.clone());
        }
        // A message of which a parser has left nothing is left out.
        if item.is_verbatim || item.index.is_some() || !item.parts.is_empty() {
            output.finish_item(number, status != "incomplete", out);
        }
    }

    fn select_part(
        &mut self,
        number: usize,
        kind: PartKind,
        output: &mut Output,
        out: &mut Vec<u8>,
    ) {
        let open = output.items[number].open_part();
        let fits =
            |it: &PartKind| *it == kind || (*it, kind) == (PartKind::Reasoning, PartKind::Summary);
        match self.next_parts.remove(&number).filter(fits) {
            None if open.as_ref().is_some_and(fits) => output.select(number, out),
            Some(next) if open == Some(next) && next.list_key().is_none() => {
                output.select(number, out)
            }
            next => output.begin_part(number, next.unwrap_or(kind), out),
        }
    }

    /// Writes an event if it is about one of the upstream's items, and says whether it was.
    pub fn take(
        &mut self,
        event: &ChoiceEvent<'_>,
        sequencer: &mut Sequencer,
        writing: &mut Writing<'_>,
    ) -> bool {
        let new_call = self.new_call.take();
        let (block, text) = match *event {
            ChoiceEvent::Text(block, text) => (block, text),
            ChoiceEvent::OpenCall(head) => {
                self.calls.extend(new_call.map(|item| (head.number, item)));
                return self.calls.contains_key(&head.number);
            }
            // The items themselves hold these.
            ChoiceEvent::Note(Note::Signatures(_) | Note::Citations(_) | Note::Field(..)) => {
                return true;
            }
            _ => return false,
        };
        let items = &writing.output.items;
        let target = match block {
            Block::Content => self.message.zip(Some(PartKind::Text)),
            Block::Refusal => self.message.zip(Some(PartKind::Refusal)),
            Block::Reasoning => self
                .selected
                .filter(|&it| items[it].kind == Kind::Reasoning)
                .zip(Some(PartKind::Summary)),
            Block::Call(call) => {
                self.calls.get(&call).map(|&it| (it, items[it].kind.part_kinds()[0]))
            }
        };
        let Some((number, kind)) = target else { return false };
        sequencer.finish_closing(writing);
        self.select_part(number, kind, writing.output, writing.out);
        writing.output.push_text(text);
        true
    }

    /// Ends the items that the upstream has not, as when a stop string has ended the response.
    pub fn end(&mut self, is_whole: bool, output: &mut Output, out: &mut Vec<u8>) {
        for &number in &self.items {
            let item = &output.items[number];
            if item.index.is_some() || !item.parts.is_empty() {
                output.finish_item(number, is_whole, out);
            }
        }
    }
}

/// Whether the upstream's finished item can stand for the text that was sent of it.
fn holds_text_of(done: &[u8], item: &Item) -> bool {
    let last = LastText::default();
    let whole: String = parts_of(done, item.kind, &last).iter().map(|part| &*part.text).collect();
    let sent: String = item.parts.iter().map(|part| &*part.text).collect();
    // Only a message's text is filtered, and the reader gives `{}` to a call without arguments.
    whole == sent || (item.kind != Kind::Message && (!whole.is_empty() || sent == "{}"))
}

/// Passes on an event of a type that means nothing here.
pub fn repeat_event(event: &NativeEvent<'_>, output: &mut Output, out: &mut Vec<u8>) {
    match json::check(event.data.as_bytes(), &Limits::NONE) {
        Ok(data) if data.starts_with(b"{") => write_renumbered(event.name, data, None, output, out),
        // Clients parse the data of every event, so anything else would fail their stream.
        _ => {}
    }
}

fn write_renumbered(
    name: &str,
    data: &[u8],
    index: Option<usize>,
    output: &mut Output,
    out: &mut Vec<u8>,
) {
    output.flush(out);
    output.start(out);
    let name = if name.is_empty() { text(pick(data, ["type"])[0]) } else { name.into() };
    let name = if name.contains(['\n', '\r']) { "" } else { &name };
    let (number, index) = (output.next_number().to_string(), index.map(|it| it.to_string()));
    let mut changes = vec![("sequence_number", number.as_bytes())];
    changes.extend(index.as_ref().map(|index| ("output_index", index.as_bytes())));
    write_event(out, name.as_bytes(), |out| write_with(data, &changes, out));
}
