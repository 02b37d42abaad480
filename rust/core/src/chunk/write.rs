//! A [`Delta`] as the JSON of a chunk.

use super::{CallDelta, Delta};
use crate::syntax::json::write::Json;

impl Delta {
    /// Writes a chat `delta` object. The first of a choice has the role.
    #[inline]
    pub fn write(&self, out: &mut Vec<u8>, first: bool, reasoning_key: &str) {
        out.raw(if first { "{\"role\":\"assistant\"" } else { "{" });
        if !self.reasoning.is_empty() {
            out.key(reasoning_key).string(&self.reasoning);
        }
        let only_role = first && self.reasoning.is_empty() && self.calls.is_empty();
        if !self.content.is_empty() || only_role {
            out.comma().raw("\"content\":").string(&self.content);
        }
        if !self.calls.is_empty() {
            out.key("tool_calls").raw("[");
            self.calls.iter().for_each(|call| call.write(out.comma()));
            out.raw("]");
        }
        out.raw("}");
    }

    /// The pending piece of call `index`. Clients expect one item a call in a delta.
    pub fn call(&mut self, index: usize) -> &mut CallDelta {
        let position = match self.calls.last() {
            Some(last) if last.index >= index => {
                self.calls.partition_point(|call| call.index < index)
            }
            _ => self.calls.len(),
        };
        if self.calls.get(position).is_none_or(|call| call.index != index) {
            self.calls.insert(position, CallDelta { index, ..CallDelta::default() });
        }
        &mut self.calls[position]
    }

    pub fn open_call(&mut self, index: usize, id: Option<&str>) -> &mut CallDelta {
        let call = self.call(index);
        call.id = Some(id.map_or_else(|| crate::random_id("call_"), str::to_owned));
        call.kind = Some("function".into());
        call
    }
}

impl CallDelta {
    fn write(&self, out: &mut Vec<u8>) {
        out.raw("{\"index\":").integer(self.index);
        for (key, value) in [("id", &self.id), ("type", &self.kind)] {
            if let Some(value) = value {
                out.key(key).string(value);
            }
        }
        out.raw(",\"function\":{");
        if let Some(name) = &self.name {
            out.key("name").string(name);
        }
        out.key("arguments").string(&self.arguments).raw("}}");
    }
}
