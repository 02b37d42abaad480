//! Decides which content blocks the sequencer's blocks become.
//!
//! The two are not always the same. Reasoning is `thinking` or `redacted_thinking`, which only its
//! text or its signature shows, and a source of this same API has blocks that chat knows nothing of.
//! So a block of text or thinking starts on the wire only when there is something to put in it. Each
//! delta is of its block's own kind, and at most one block is open.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::mem::take;
use std::sync::Arc;

use super::block::Kind;
use super::frames::Frames;
use super::merge::not_an_object;
use super::native;
use super::object::Object;
use crate::Error;
use crate::api::turns::{ANTHROPIC_FORMAT, BlockWriter, Signature};
use crate::model::conversation::Client;
use crate::model::event::{Block, CallHead, Member, Note};
use crate::syntax::json::{self, pick, quoted, text, write::Json};

/// How much is kept, for the error message, of arguments that are not an object.
const EXCERPT_BYTES: usize = 64;

#[derive(Clone, Debug, Default)]
pub(super) struct Blocks {
    pub client: Option<Arc<Client>>,
    pub frames: Frames,
    pub message_id: String,
    /// The source speaks this API, and so gives its blocks' starts and signatures as it had them.
    pub is_native: bool,
    /// The kind of the sequencer's open block.
    turn: Option<Kind>,
    /// The kind of the block that is open on the wire.
    wire: Option<Kind>,
    /// The open block is thinking that has no signature yet.
    needs_signature: bool,
    input: Input,
    call_name: String,
    /// The source's starts that have not been used, by kind and id, each with the index then due.
    starts: BTreeMap<(Kind, String), (Object, usize)>,
    /// What the source's last `content_block_stop` had besides its type and index.
    stop_members: Object,
    /// Native notes that must wait for the open call, since a call cannot be resumed.
    deferred: Vec<(Vec<u8>, Vec<u8>)>,
    /// Why the stream cannot go on. No block is written after this.
    fault: Option<Error>,
}

/// What the open call's arguments have turned out to be.
#[derive(Clone, Debug, Default)]
enum Input {
    #[default]
    Blank,
    Object,
    /// A custom tool's text, which goes out as the string `input`.
    FreeText,
    /// Anything else, which starts like this.
    Other(Vec<u8>),
}

impl Blocks {
    /// Whether the text of the sequencer's block goes to the block that is open on the wire.
    #[inline(always)]
    pub fn is_streaming(&self) -> bool {
        self.wire == self.turn
    }

    /// Fails if something has come that a message cannot hold.
    #[inline]
    pub fn check(&self) -> Result<(), Error> {
        self.fault.as_ref().map_or(Ok(()), |fault| Err(fault.clone()))
    }

    /// Makes sure that the open block is one of text, or one of thinking.
    fn open_wire(&mut self, kind: Kind) {
        if self.wire == Some(kind) {
            return;
        }
        self.close_wire();
        let given = self.starts.remove(&(kind, String::new()));
        self.needs_signature = kind == Kind::Thinking && given.is_none();
        let mut start = given.unwrap_or_default().0;
        let (name, delta_type) = match kind {
            Kind::Thinking => ("thinking", "thinking_delta"),
            _ => ("text", "text_delta"),
        };
        start.fill("type", &quoted(name));
        start.fill(name, b"\"\"");
        if kind == Kind::Thinking {
            start.fill("signature", b"\"\"");
        }
        self.frames.start(&start.to_json(), [delta_type, name]);
        self.wire = Some(kind);
    }

    pub fn close_wire(&mut self) {
        if self.needs_signature {
            // Claude Code needs a signature, and this one will never be taken for Anthropic's.
            self.sign(&Signature::envelope(&[]));
        }
        if self.wire.take().is_some() {
            self.frames.stop(&take(&mut self.stop_members));
        }
    }

    fn sign(&mut self, signature: &str) {
        let mut delta = br#"{"type":"signature_delta""#.to_vec();
        self.frames.delta(delta.key("signature").string(signature).raw("}"));
        self.needs_signature = false;
    }

    fn open_call(&mut self, call: &CallHead<'_>) {
        self.close_wire();
        let mut start = self.starts.remove(&(Kind::Call, call.id.into())).unwrap_or_default().0;
        start.set("type", b"\"tool_use\"");
        start.set("id", &quoted(&self.call_id(call)));
        let tool = self.client.as_ref().and_then(|it| it.tool(call.name));
        start.set("name", &quoted(tool.map_or(call.name, |it| &it.name)));
        start.set("input", b"{}");
        self.frames.start(&start.to_json(), ["input_json_delta", "partial_json"]);
        self.wire = Some(Kind::Call);
        call.name.clone_into(&mut self.call_name);
        self.input = if call.kind == "custom" { Input::FreeText } else { Input::Blank };
        if let Input::FreeText = self.input {
            self.frames.text.push_str(r#"{"input":""#);
        }
    }

    /// A client needs an id to answer a call with. One that is made up is as unique as the message's.
    fn call_id(&self, call: &CallHead<'_>) -> String {
        if !call.id.is_empty() {
            return self
                .client
                .as_ref()
                .map_or(call.id.into(), |it| it.unused_call_id(call.id).into());
        }
        let mut hasher = DefaultHasher::new();
        (&self.message_id, self.frames.index).hash(&mut hasher);
        format!("toolu_{:016x}", hasher.finish())
    }

    #[inline]
    fn add_input(&mut self, piece: &str) {
        match &mut self.input {
            Input::Object => self.frames.text.push_str(piece),
            Input::FreeText => {
                let mut escaped = Vec::new();
                self.frames.text.push_str(&String::from_utf8_lossy(escaped.barely_escaped(piece)));
            }
            Input::Other(start) => start.extend(piece.bytes().take(EXCERPT_BYTES - start.len())),
            // Anthropic's SDK raises on input that is only white space so far.
            Input::Blank if piece.trim_ascii().is_empty() => {}
            Input::Blank => {
                let piece = piece.trim_ascii_start();
                let is_object = piece.starts_with('{') || self.is_native;
                self.input = if is_object { Input::Object } else { Input::Other(Vec::new()) };
                self.add_input(piece);
            }
        }
    }

    fn close_call(&mut self, is_whole: bool) {
        match take(&mut self.input) {
            Input::FreeText if is_whole => self.frames.text.push_str("\"}"),
            Input::Other(start) if is_whole && start.trim_ascii() != b"null" => {
                self.fault = Some(not_an_object(&self.call_name, &start));
                return;
            }
            _ => {}
        }
        self.close_wire();
        for (key, value) in take(&mut self.deferred) {
            self.note_native(Member { key: &key, value: &value });
        }
    }

    /// Writes a block that is given in full, as its start and its deltas.
    fn write_whole(&mut self, start_and_deltas: &[u8]) {
        let stop_members = take(&mut self.stop_members);
        self.close_wire();
        let mut is_start = true;
        json::items(start_and_deltas, |item| match take(&mut is_start) {
            true => self.frames.start(item, ["", ""]),
            false => self.frames.delta(item),
        });
        self.frames.stop(&stop_members);
    }

    fn note_native(&mut self, Member { key, value }: Member<'_>) {
        match key {
            native::BLOCK_START => {
                let [name, id] = pick(value, ["type", "id"]).map(text);
                let kind = Kind::of(&name);
                let id = if kind == Kind::Call { id.into() } else { String::new() };
                self.starts.insert((kind, id), (Object::of(value), self.frames.index));
            }
            native::BLOCK_STOP => {
                self.stop_members = Object::default();
                self.stop_members.update(value, |key| key != b"type" && key != b"index");
            }
            native::BLOCK_DELTA => self.write_native_delta(value),
            native::WHOLE_BLOCK | native::BLOCK_CLOSED if self.wire == Some(Kind::Call) => {
                self.deferred.push((key.to_vec(), value.to_vec()));
            }
            native::WHOLE_BLOCK => self.write_whole(value),
            native::BLOCK_CLOSED => self.close_native(Kind::of(&text(value))),
            _ => {}
        }
    }

    fn write_native_delta(&mut self, delta: &[u8]) {
        let kind = match &*text(pick(delta, ["type"])[0]) {
            "citations_delta" => Some(Kind::Text),
            "signature_delta" => Some(Kind::Thinking),
            _ => self.wire.or(self.starts.keys().map(|key| key.0).find(|&it| it != Kind::Call)),
        };
        match kind {
            None => {}
            Some(Kind::Text | Kind::Thinking) if self.wire == Some(Kind::Call) => {
                self.deferred.push((native::BLOCK_DELTA.to_vec(), delta.to_vec()));
            }
            Some(kind) => {
                self.open_wire(kind);
                self.frames.delta(delta);
            }
        }
    }

    /// Ends the source's block. An empty one is kept, unless a parser has made others of its text.
    fn close_native(&mut self, kind: Kind) {
        let key = (kind, String::new());
        let is_unused = |&(_, index): &(Object, usize)| index == self.frames.index;
        if self.wire.is_none() && self.starts.get(&key).is_some_and(is_unused) {
            self.open_wire(kind);
        }
        self.starts.remove(&key);
        if self.wire == Some(kind) {
            self.close_wire();
        }
    }
}

impl BlockWriter for Blocks {
    fn open(&mut self, block: Block, call: &CallHead<'_>) {
        self.turn = match block {
            _ if self.fault.is_some() => None,
            Block::Content | Block::Refusal => Some(Kind::Text),
            Block::Reasoning => Some(Kind::Thinking),
            Block::Call(_) => Some(Kind::Call),
        };
        if self.turn == Some(Kind::Call) {
            self.open_call(call);
        }
    }

    #[inline]
    fn text(&mut self, text: &str) {
        match self.turn {
            None => {}
            Some(Kind::Call) => self.add_input(text),
            Some(kind) => {
                self.open_wire(kind);
                self.frames.text.push_str(text);
            }
        }
    }

    fn signature(&mut self, signature: &Signature) {
        if self.is_native || self.turn.is_none() {
            return;
        }
        let is_anthropics = signature.format == ANTHROPIC_FORMAT;
        let payload = match (is_anthropics, signature.data.is_empty()) {
            (true, true) => signature.signature.clone(),
            (true, false) => signature.data.clone(),
            (false, _) => Signature::envelope(std::slice::from_ref(signature)),
        };
        if signature.data.is_empty() || (self.needs_signature && !is_anthropics) {
            self.open_wire(Kind::Thinking);
            self.sign(&payload);
            self.close_wire();
        } else {
            let mut block = br#"[{"type":"redacted_thinking""#.to_vec();
            self.write_whole(block.key("data").string(payload).raw("}]"));
        }
    }

    fn note(&mut self, note: Note<'_>) {
        if let (Note::Native(member), None) = (note, &self.fault) {
            self.note_native(member);
        }
    }

    fn close(&mut self, is_whole: bool) {
        match self.turn.take() {
            Some(Kind::Call) => self.close_call(is_whole),
            turn if turn == self.wire => self.close_wire(),
            _ => {}
        }
    }
}
