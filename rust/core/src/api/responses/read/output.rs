//! Follows each item from the event that adds it to the one that says it is done.

use super::details::append;
use super::items::Item;
use super::{CHOICE, Reader};
use crate::Error;
use crate::api::responses::item::{Kind, PartKind, parts_of};
use crate::api::responses::native::Native;
use crate::api::responses::object::list;
use crate::model::event::{Block, CallHead, Member, Place, Sink};
use crate::model::response::Builder;
use crate::syntax::json::{self, pick, text, write::Json};

/// What an item costs besides its text: itself, and its keys in the maps that find it.
const ITEM_OVERHEAD: usize = size_of::<Item>() + 160;

impl Reader {
    /// The item that an event about its text refers to. It begins here if nothing has added it.
    pub(super) fn item_for(
        &mut self,
        kind: Kind,
        index: Option<i64>,
        id: &str,
        builder: &mut Builder<'_, impl Sink>,
    ) -> Result<usize, Error> {
        if let Some(number) = self.items.find(kind, index, id) {
            return Ok(number);
        }
        let members = match kind {
            Kind::Message => r#"{"type":"message","role":"assistant""#,
            Kind::Reasoning => r#"{"type":"reasoning""#,
            Kind::CustomCall => r#"{"type":"custom_tool_call","call_id":"","name":"""#,
            _ => r#"{"type":"function_call","call_id":"","name":"""#,
        };
        let mut item = Vec::new();
        item.raw(members).key("id").string(id).raw("}");
        self.begin_item(&item, index, builder)
    }

    /// The item that an `added` or `done` event holds. It begins here unless it is known.
    pub(super) fn identify(
        &mut self,
        json: &[u8],
        index: Option<i64>,
        is_done: bool,
        builder: &mut Builder<'_, impl Sink>,
    ) -> Result<usize, Error> {
        let [kind, id, call_id] = pick(json, ["type", "id", "call_id"]);
        let (id, call_id) = (text(id), text(call_id));
        let known = self.items.find(Kind::of_type(kind), index, &id).filter(|&number| {
            let item = &self.items.list[number];
            let is_same = match item.call_id.is_empty() || call_id.is_empty() {
                true => !id.is_empty() && item.id == id,
                false => item.call_id == call_id,
            };
            is_same || (!item.is_done && (is_done || !item.is_added))
        });
        let number = match known {
            Some(number) => self.add_call_head(number, json, builder).map(|()| number)?,
            None => self.begin_item(json, index, builder)?,
        };
        self.items.list[number].is_added = true;
        Ok(number)
    }

    fn begin_item(
        &mut self,
        json: &[u8],
        index: Option<i64>,
        builder: &mut Builder<'_, impl Sink>,
    ) -> Result<usize, Error> {
        let [kind, id, call_id, name, phase] =
            pick(json, ["type", "id", "call_id", "name", "phase"]);
        let mut item = Item::new(Kind::of_type(kind), index, &text(id));
        builder.retain(ITEM_OVERHEAD + json.len() + 2 * id.len());
        builder.check_size()?;
        // xAI reports the searches that it runs itself as calls to custom tools.
        let is_search = item.kind == Kind::CustomCall
            && (text(call_id).starts_with("xs_call")
                || (self.has_x_search && text(name).starts_with("x_")));
        if item.kind.is_call() && !is_search {
            let count = builder.choice(CHOICE).calls.len();
            item.call = Some(builder.open_call(CHOICE, count as i64)?);
        }
        (item.json, item.has_phase) = (json.to_vec(), !phase.is_empty());
        let (kind, call) = (item.kind, item.call);
        let number = self.items.push(item);
        Native::Added(json).send(builder.sink);
        if let Some(call) = call {
            let kind = if kind == Kind::CustomCall { "custom" } else { "function" };
            let (id, name) = (&text(call_id), &text(name));
            builder.call_head(CHOICE, CallHead { number: call, index: None, id, kind, name }, true);
        }
        self.add_call_head(number, json, builder).map(|()| number)
    }

    /// Takes what is still unknown of a call, apart from its text.
    fn add_call_head(
        &mut self,
        number: usize,
        json: &[u8],
        builder: &mut Builder<'_, impl Sink>,
    ) -> Result<(), Error> {
        let item = &mut self.items.list[number];
        let Some(number) = item.call else { return Ok(()) };
        let [id, name] = pick(json, ["call_id", "name"]).map(text);
        if item.call_id.is_empty() {
            item.call_id.push_str(&id);
            builder.retain(id.len());
        }
        let head = CallHead { number, id: &id, name: &name, ..CallHead::default() };
        builder.call_head(CHOICE, head, false);
        json::members(json, |key, value| match &*key.bytes() {
            b"type" | b"id" | b"call_id" | b"name" | b"status" | b"arguments" | b"input" => {}
            key => builder.member(CHOICE, Place::Call(number), Member { key, value }),
        });
        builder.check_size()
    }

    /// Leaves a call open if it is done without arguments, and says whether it did. Some servers give
    /// them only in the last event, and a `{}` that has been sent cannot be taken back.
    pub(super) fn await_arguments(
        &mut self,
        number: usize,
        json: &[u8],
        builder: &mut Builder<'_, impl Sink>,
    ) -> bool {
        let item = &mut self.items.list[number];
        let kind = item.kind;
        let awaits = item.call.is_some()
            && (!item.is_done || item.awaits_arguments)
            && item.received(kind.part_kinds()[0]).text.is_empty()
            && text(pick(json, ["status"])[0]) != "incomplete"
            && parts_of(json, kind, &self.last_text).iter().all(|part| part.text.is_empty());
        if awaits {
            builder.retain(json.len());
            (item.is_done, item.awaits_arguments, item.json) = (true, true, json.to_vec());
        }
        awaits
    }

    /// Takes what is new in a whole item, and ends the item unless it has ended.
    pub(super) fn finish_item(
        &mut self,
        number: usize,
        json: &[u8],
        is_cut: bool,
        builder: &mut Builder<'_, impl Sink>,
    ) -> Result<(), Error> {
        let kind = self.items.list[number].kind;
        let last_text = std::mem::take(&mut self.last_text);
        let parts = parts_of(json, kind, &last_text);
        self.fill_parts(number, &parts, builder)?;
        if kind == Kind::Reasoning {
            self.add_signature(number, json, &parts, builder);
        }
        let item = &mut self.items.list[number];
        let was_done = item.is_done && !item.awaits_arguments;
        (item.is_done, item.awaits_arguments) = (true, false);
        if let Some((_, block)) = self.open_text.take_if(|(open, _)| *open == number) {
            builder.close(CHOICE, block);
        }
        if was_done {
            return Ok(());
        }
        if item.is_kept_whole() {
            append("content_parts", json, builder);
        }
        let [status, phase] = pick(json, ["status", "phase"]);
        if kind == Kind::Message && !phase.is_empty() {
            item.has_phase = true;
            builder.member(CHOICE, Place::Message, Member { key: b"phase", value: phase });
        }
        // A block that was cut stays open, so that a writer learns why before it closes the block.
        let is_whole = !is_cut && text(status) != "incomplete";
        self.has_cut_call |= item.call.is_some() && !is_whole;
        if let Some(call) = item.call.filter(|_| is_whole) {
            if kind == Kind::FunctionCall && item.received(PartKind::Arguments).text.is_empty() {
                builder.decoded_text(CHOICE, Block::Call(call), "{}");
            }
            builder.close(CHOICE, Block::Call(call));
        }
        if self.open_reasoning.take_if(|open| *open == number).is_some() || item.has_signature {
            builder.close(CHOICE, Block::Reasoning);
        }
        Native::Select(number).send(builder.sink);
        Native::Done(json).send(builder.sink);
        if self.options.keeps_body {
            builder.retain(json.len());
            item.json = json.to_vec();
        }
        builder.check_size()
    }

    /// Takes what is new in the last event's `output`, and ends every item.
    pub(super) fn finish_output(
        &mut self,
        output: &[u8],
        is_cut: bool,
        builder: &mut Builder<'_, impl Sink>,
    ) -> Result<(), Error> {
        let mut output = list(output);
        output.retain(|item| item.starts_with(b"{"));
        for (position, (_, known)) in self.items.pair_with(&output).into_iter().enumerate() {
            let json = output[position];
            let number = match known {
                Some(number) if self.last_done.0 == number && self.last_done.1 == json => continue,
                Some(number) => self.add_call_head(number, json, builder).map(|()| number)?,
                None => self.begin_item(json, None, builder)?,
            };
            self.finish_item(number, json, is_cut && position + 1 == output.len(), builder)?;
        }
        for number in 0..self.items.list.len() {
            let Item { is_done, awaits_arguments, .. } = self.items.list[number];
            if !is_done || awaits_arguments {
                let json = super::merge::item_so_far(&mut self.items.list[number], is_cut);
                self.finish_item(number, &json, is_cut, builder)?;
            }
        }
        Ok(())
    }
}
