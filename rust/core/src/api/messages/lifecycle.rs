//! Writes the events around a message's blocks: its start, its delta and its stop.
//!
//! What a source of this same API has said in them is kept, but for the labels and the stop reason,
//! which a relay may change.

use super::frames::write_event;
use super::merge::is_beside_delta;
use super::object::Object;
use super::{native, stop_reason, usage};
use crate::api::turns::Ending;
use crate::model::event::{Api, Member};
use crate::model::response::usage::Counts;
use crate::syntax::json::{pick, quoted, write::Json};

/// The members of a message that a stream gives at its end, in `delta`.
const ENDING_KEYS: [&str; 3] = ["stop_reason", "stop_sequence", "stop_details"];

#[derive(Clone, Debug, Default)]
pub(super) struct Lifecycle {
    pub id: String,
    pub model: String,
    /// The latest usage, in chat's terms.
    pub chat_usage: Vec<u8>,
    /// What a source of this API has said, if that is the source.
    native: Option<Box<Native>>,
}

#[derive(Clone, Debug, Default)]
struct Native {
    message: Object,
    /// These three are the parts of `message_delta`, merged if it came more than once.
    delta: Object,
    usage: Object,
    beside_delta: Object,
    beside_stop: Object,
}

impl Lifecycle {
    /// Takes what a native note says of the message.
    pub fn note(&mut self, Member { key, value }: Member<'_>) {
        if key == native::MESSAGE {
            self.native.get_or_insert_default().message = Object::of(value);
        }
        let Some(native) = &mut self.native else { return };
        if let native::MESSAGE_DELTA | native::MESSAGE_STOP = key {
            let [delta, usage] = pick(value, ["delta", "usage"]);
            native.delta.update(delta, |_| true);
            native.usage.update(usage, |_| true);
            match key {
                native::MESSAGE_DELTA => native.beside_delta.update(value, is_beside_delta),
                _ => native.beside_stop.update(value, is_beside_delta),
            }
        }
    }

    pub fn write_start(&self, out: &mut Vec<u8>) {
        let mut message = self.native.as_ref().map(|it| it.message.clone()).unwrap_or_default();
        let id = if self.id.is_empty() { &Api::Messages.random_id() } else { &self.id };
        message.set("id", &quoted(id));
        message.set("type", b"\"message\"");
        message.fill("role", b"\"assistant\"");
        message.set("model", &quoted(&self.model));
        message.set("content", b"[]");
        for key in ENDING_KEYS {
            if key != "stop_details" || message.get(key).is_some() {
                message.set(key, b"null");
            }
        }
        let given = message.get("usage").map(Object::of);
        let mut usage = given.unwrap_or_else(|| usage::write(Counts::of_chat(&self.chat_usage)));
        usage.fill("input_tokens", b"0");
        usage.fill("output_tokens", b"0");
        message.set("usage", &usage.to_json());
        write_event(out, "message_start", |out| _ = out.key("message").raw(message.to_json()));
    }

    pub fn write_end(&mut self, ending: &Ending, out: &mut Vec<u8>) {
        let is_native = self.native.is_some();
        let Native { message, mut delta, mut usage, beside_delta, beside_stop } =
            *self.native.take().unwrap_or_default();
        let reason = stop_reason::from_chat(ending, is_native);
        let sequence = ending.stop_sequence.as_deref().filter(|_| reason == Some("stop_sequence"));
        let or_null = |text: Option<&str>| text.map_or_else(|| b"null".to_vec(), quoted);
        delta.set("stop_reason", &or_null(reason));
        delta.set("stop_sequence", &or_null(sequence));
        // An unstreamed message has these itself, and the SDK takes them from the delta.
        if let Some(details) = message.get("stop_details").filter(|_| sequence.is_none()) {
            delta.fill("stop_details", details);
        }
        if let Some(container) = message.get("container") {
            delta.fill("container", container);
        }
        if usage.get("output_tokens").is_none() {
            let mut counts = Counts::of_chat(&self.chat_usage);
            if is_native {
                // The client gets the `iterations`, and would count their compactions twice.
                counts = counts.minus(usage::compaction(pick(&self.chat_usage, ["iterations"])[0]));
            }
            for (key, value) in usage::write(counts).iter() {
                usage.set(key, value);
            }
            usage.fill("output_tokens", b"0");
            // A stop string has kept the source's own delta from coming, but not these charges.
            usage.update(&self.chat_usage, |key| {
                is_native && matches!(key, b"server_tool_use" | b"iterations")
            });
        }
        write_event(out, "message_delta", |out| {
            out.key("delta").raw(delta.to_json()).key("usage").raw(usage.to_json());
            beside_delta.write_members(out);
        });
        write_event(out, "message_stop", |out| _ = beside_stop.write_members(out));
    }
}
