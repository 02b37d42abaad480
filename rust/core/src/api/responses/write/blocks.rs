//! Turns blocks that come in turn into items.
//!
//! A message stays open after its block, so that text in several blocks, a refusal and late
//! annotations all join it. Reasoning is written as a summary, which every client shows and sends back.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::annotations::Annotations;
use super::output::Output;
use crate::api::responses::item::{Kind, PartKind};
use crate::api::turns::{BlockWriter, CustomInput, OPENAI_FORMAT, Signature};
use crate::model::conversation::{Client, ToolKind};
use crate::model::event::{Block, CallHead, Member, Note, Place};
use crate::syntax::json::{self, quoted, write::Json};

#[derive(Clone, Debug, Default)]
pub struct Blocks {
    pub client: Option<Arc<Client>>,
    /// The arguments of the open call, if it is a tool search. That item has them as one object.
    search: Option<String>,
    /// The namespaces that a chat upstream gave its calls, by their numbers.
    namespaces: BTreeMap<usize, String>,
    /// The latest block and its item, until that is done.
    open: Option<(Block, usize)>,
    /// The open message was cut short.
    is_cut: bool,
    /// The signatures of the open reasoning.
    signatures: Vec<Signature>,
    custom_input: Option<CustomInput>,
    annotations: Annotations,
}

/// [`Blocks`] together with where they are written.
pub struct Writing<'a> {
    pub blocks: &'a mut Blocks,
    pub output: &'a mut Output,
    pub out: &'a mut Vec<u8>,
}

impl Writing<'_> {
    /// Adds an item with a new id, and with the members that `members` appends.
    fn add_item(&mut self, kind: Kind, members: impl FnOnce(&mut Vec<u8>)) -> usize {
        let (prefix, name) = match kind {
            Kind::Reasoning => ("rs", "reasoning"),
            Kind::FunctionCall => ("fc", "function_call"),
            Kind::CustomCall => ("ctc", "custom_tool_call"),
            Kind::Message => ("msg", "message"),
            Kind::Other => ("tsc", "tool_search_call"),
        };
        let (id, mut base) =
            (self.output.response.item_id(prefix, self.output.items.len()), Vec::new());
        members(base.raw("{").key("id").string(&id).key("type").string(name));
        base.push(b'}');
        self.output.add_item(kind, id, base)
    }

    fn open_message(&mut self, kind: PartKind) -> usize {
        let number = match self.blocks.open {
            Some((_, number)) => number,
            None => self.add_item(Kind::Message, |base| _ = base.key("role").string("assistant")),
        };
        if self.output.items[number].open_part() != Some(kind) {
            self.output.begin_part(number, kind, self.out);
            if kind == PartKind::Text {
                self.blocks.annotations.add_part(number, self.output, self.out);
            }
        }
        number
    }

    fn open_call(&mut self, call: &CallHead<'_>) -> usize {
        let client = self.blocks.client.clone();
        let tool = client.as_ref().and_then(|it| it.tool(call.name));
        let is_wrapped =
            call.kind != "custom" && tool.is_some_and(|it| it.kind == ToolKind::Custom);
        self.blocks.custom_input = is_wrapped.then(CustomInput::default);
        let given = self.blocks.namespaces.remove(&call.number).unwrap_or_default();
        let (name, namespace) =
            tool.as_ref().map_or((call.name, ""), |it| (&it.name, &it.namespace));
        let namespace = if namespace.is_empty() { &given } else { namespace };
        let id = match call.id {
            "" => self.output.response.item_id("call", self.output.items.len()),
            id => client.as_ref().map_or(id.into(), |it| it.unused_call_id(id).into()),
        };
        if tool.is_some_and(|it| it.kind == ToolKind::Search) {
            self.blocks.search = Some(String::new());
            return self.add_item(Kind::Other, |base| {
                base.key("call_id").string(id).key("execution").string("client");
                base.key("status").string("in_progress");
            });
        }
        let is_custom = is_wrapped || call.kind == "custom";
        let kind = if is_custom { PartKind::Input } else { PartKind::Arguments };
        let number = self.add_item(kind.item_kind(), |base| {
            base.key("call_id").string(id).key("name").string(name);
            if !namespace.is_empty() {
                base.key("namespace").string(namespace);
            }
        });
        self.output.begin_part(number, kind, self.out);
        number
    }

    fn has_plain_reasoning(&self) -> bool {
        self.blocks.client.as_ref().is_some_and(|it| it.has_plain_reasoning)
    }

    /// Gives reasoning its `encrypted_content`, and ends it.
    fn close_reasoning(&mut self, mut number: usize, is_whole: bool) {
        if self.has_plain_reasoning() {
            return self.output.finish_item(number, is_whole, self.out);
        }
        let signatures = std::mem::take(&mut self.blocks.signatures);
        let content = match &signatures[..] {
            [signature] if signature.format == OPENAI_FORMAT && signature.signature.is_empty() => {
                // OpenAI takes a payload back only under its own id, and an id that has been sent
                // cannot change. So a payload that comes late gets an item of its own.
                if !signature.id.is_empty() && self.output.items[number].id != signature.id {
                    self.close_reasoning(number, true);
                    number = self.add_item(Kind::Reasoning, |_| {});
                    self.output.items[number].rename(&signature.id);
                }
                signature.data.clone()
            }
            signatures => Signature::envelope(signatures),
        };
        self.output.retained_bytes += content.len();
        self.output.items[number].set("encrypted_content", &quoted(&content));
        self.output.finish_item(number, is_whole, self.out);
    }

    fn finish_message(&mut self) {
        if let Some((_, number)) = self.blocks.open.take() {
            self.output.finish_item(number, !self.blocks.is_cut, self.out);
        }
    }

    /// Ends the message that is still open, because the response is complete.
    pub fn end(&mut self) {
        if self.blocks.annotations.has_early() {
            self.open(Block::Content, &CallHead::default());
        }
        if let Some((Block::Content, _)) = self.blocks.open {
            // The last tokens, such as one that ends the sequence, may have had no text.
            self.output.push_text("");
        }
        self.finish_message();
    }

    fn add_field(&mut self, place: Place, Member { key, value }: Member<'_>) {
        let Some(value) = json::as_text(value) else { return };
        match (place, key, self.blocks.open) {
            (Place::Call(call), b"namespace", Some((Block::Call(open), number)))
                if call == open =>
            {
                self.output.items[number].set("namespace", &quoted(&value));
            }
            (Place::Call(call), b"namespace", _) => {
                self.output.retained_bytes += value.len();
                self.blocks.namespaces.insert(call, value.into());
            }
            (Place::Message, b"phase", Some((Block::Content, number)))
                if matches!(&*value, "commentary" | "final_answer") =>
            {
                self.output.items[number].set("phase", &quoted(&value));
            }
            _ => {}
        }
    }
}

impl BlockWriter for Writing<'_> {
    fn open(&mut self, block: Block, call: &CallHead<'_>) {
        if matches!(block, Block::Reasoning | Block::Call(_)) {
            self.finish_message();
        }
        let number = match block {
            Block::Content => self.open_message(PartKind::Text),
            Block::Refusal => self.open_message(PartKind::Refusal),
            Block::Reasoning => self.add_item(Kind::Reasoning, |_| {}),
            Block::Call(_) => self.open_call(call),
        };
        self.blocks.open = Some((block, number));
    }

    #[inline]
    fn text(&mut self, text: &str) {
        let Some((_, number)) = self.blocks.open else { return };
        if let Some(arguments) = &mut self.blocks.search {
            self.output.retained_bytes += text.len();
            return arguments.push_str(text);
        }
        // Reasoning that is only a signature has no part, so its part begins with its text.
        if self.output.items[number].parts.is_empty() {
            let kind =
                if self.has_plain_reasoning() { PartKind::Reasoning } else { PartKind::Summary };
            self.output.begin_part(number, kind, self.out);
        }
        self.output.select(number, self.out);
        match &mut self.blocks.custom_input {
            Some(input) => input.push(text, |text| self.output.push_text(text)),
            None => self.output.push_text(text),
        }
    }

    fn signature(&mut self, signature: &Signature) {
        self.blocks.signatures.push(signature.clone());
        if let Some((_, number)) = self.blocks.open
            && let item = &mut self.output.items[number]
            && item.index.is_none()
            && signature.format == OPENAI_FORMAT
            && !signature.id.is_empty()
        {
            item.rename(&signature.id);
        }
    }

    fn note(&mut self, note: Note<'_>) {
        let output = &mut *self.output;
        match note {
            Note::Token(token) => output.retained_bytes += output.logprobs.add_token(token),
            Note::Logprobs(object) => output.retained_bytes += output.logprobs.add_object(object),
            Note::TokenId(id) => {
                let before = output.response.token_ids.len();
                output.retained_bytes +=
                    output.response.token_ids.comma().integer(id).len() - before;
            }
            Note::Citations(list) => self.blocks.annotations.add(list, output, self.out),
            Note::Field(place, member) => self.add_field(place, member),
            _ => {}
        }
    }

    fn close(&mut self, is_whole: bool) {
        match self
            .blocks
            .open
            .take_if(|(block, _)| matches!(block, Block::Reasoning | Block::Call(_)))
        {
            None => self.blocks.is_cut = !is_whole,
            Some((Block::Reasoning, number)) => self.close_reasoning(number, is_whole),
            Some((_, number)) => {
                if let Some(arguments) = self.blocks.search.take() {
                    let mut object = Vec::new();
                    crate::model::conversation::Arguments::Json(arguments.into())
                        .write_object(&mut object);
                    self.output.items[number].set("arguments", Vec::new().one_line(&object));
                    let status = if is_whole { "completed" } else { "incomplete" };
                    self.output.items[number].set("status", &quoted(status));
                }
                if let Some(input) = self.blocks.custom_input.take() {
                    self.output.select(number, self.out);
                    self.output.push_text(&input.finish(is_whole));
                }
                self.output.finish_item(number, is_whole, self.out);
            }
        }
    }
}
