//! The response object, which the first two events and the last one hold.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use crate::api::edit::write_with;
use crate::api::responses::object::is_standard_member;
use crate::api::responses::{moderation, usage};
use crate::model::event::{Api, Header, Member};
use crate::syntax::json::{self, pick, quoted, text, write::Json};

/// What the Open Responses schema requires of every response, with the values of a request that asks
/// for nothing. No other API tells when it completed, and nothing is stored.
#[rustfmt::skip]
const DEFAULTS: [(&str, &str); 31] = [
    ("id", r#""""#), ("object", r#""response""#), ("created_at", "0"), ("completed_at", "null"),
    ("status", r#""""#), ("model", r#""""#), ("output", "[]"), ("error", "null"),
    ("incomplete_details", "null"), ("instructions", "null"), ("metadata", "{}"),
    ("parallel_tool_calls", "true"), ("temperature", "1.0"), ("top_p", "1.0"),
    ("presence_penalty", "0.0"), ("frequency_penalty", "0.0"), ("top_logprobs", "0"),
    ("tool_choice", r#""auto""#), ("tools", "[]"), ("text", r#"{"format":{"type":"text"}}"#),
    ("reasoning", "null"), ("truncation", r#""disabled""#), ("max_output_tokens", "null"),
    ("max_tool_calls", "null"), ("previous_response_id", "null"), ("store", "false"),
    ("background", "false"), ("service_tier", r#""default""#), ("safety_identifier", "null"),
    ("prompt_cache_key", "null"), ("usage", "null"),
];

const SERVICE_TIERS: [&str; 5] = ["auto", "default", "flex", "scale", "priority"];

#[derive(Clone, Debug, Default)]
pub struct ResponseObject {
    id: String,
    model: String,
    created: i64,
    /// The stream opened with `created`, as after a keep-alive, so an upstream's time cannot replace it.
    has_sent_created: bool,
    /// The members that repeat the request.
    echoed: Vec<(String, Vec<u8>)>,
    /// The upstream's own response object, which takes the place of those.
    base: Vec<u8>,
    origin: Origin,
    /// The latest usage, in chat's terms.
    usage: Vec<u8>,
    /// Members that this API does not define, such as a vendor's.
    fields: BTreeMap<String, Vec<u8>>,
    /// The items of `token_ids`, without brackets.
    pub token_ids: Vec<u8>,
}

/// Where the members of a response come from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Origin {
    #[default]
    Request,
    RunningUpstream,
    EndedUpstream,
}

impl ResponseObject {
    /// Takes the header. Clients refuse an id that changes, so one that has been sent is kept.
    pub fn label(&mut self, header: &Header<'_>, has_started: bool) {
        if !has_started && !header.id.is_empty() {
            header.id.clone_into(&mut self.id);
        }
        if !has_started && header.created != 0 {
            self.created = header.created;
        }
        header.model.clone_into(&mut self.model);
    }

    pub fn has_id(&self) -> bool {
        !self.id.is_empty()
    }

    fn complete_header(&mut self) {
        if self.id.is_empty() {
            self.id = Api::Responses.random_id();
        }
        if self.created == 0 {
            self.created = crate::now();
        }
    }

    /// An id for the item with this number, which is as unique as the response's and stays short.
    pub fn item_id(&mut self, prefix: &str, number: usize) -> String {
        self.complete_header();
        let mut hasher = DefaultHasher::new();
        self.id.hash(&mut hasher);
        format!("{prefix}_{:016x}{number:04x}", hasher.finish())
    }

    /// Takes the members of the request that a response repeats.
    pub fn echo(&mut self, members: &[u8]) {
        self.echoed.clear();
        json::members(members, |key, value| {
            if value != b"null" {
                let mut line = Vec::new();
                line.one_line(value);
                self.echoed.push((key.decode().into_owned(), line));
            }
        });
    }

    /// Takes the response object of an upstream that speaks this API.
    pub fn repeat(&mut self, object: &[u8], has_ended: bool) {
        self.base.clear();
        self.base.one_line(object);
        self.origin = if has_ended { Origin::EndedUpstream } else { Origin::RunningUpstream };
    }

    pub fn set_usage(&mut self, usage: &[u8]) {
        usage.clone_into(&mut self.usage);
    }

    /// Keeps another API's top-level member, unless its name means something else here.
    pub fn add_field(&mut self, Member { key, value }: Member<'_>, retained: &mut usize) {
        let moderation = (key == b"moderation").then(|| moderation::from_chat(value));
        let is_kept = match key {
            b"service_tier" => SERVICE_TIERS.contains(&&*text(value)),
            b"moderation" => moderation.as_ref().is_some_and(Option::is_some),
            b"obfuscation" | b"completed_at" => false,
            _ => !is_standard_member(key),
        };
        if is_kept && self.origin == Origin::Request {
            let size = |value: &[u8]| 2 * size_of::<String>() + key.len() + value.len();
            let value = moderation.flatten().unwrap_or_else(|| Vec::new().one_line(value).clone());
            *retained += size(&value);
            let earlier = self.fields.insert(String::from_utf8_lossy(key).into(), value);
            *retained -= earlier.as_deref().map_or(0, size);
        }
    }

    /// The response as it is before any output.
    pub fn opening(&mut self) -> Vec<u8> {
        self.complete_header();
        self.has_sent_created = self.origin == Origin::Request;
        let mut changes = vec![("output", &b"[]"[..])];
        changes.extend(["usage", "error", "incomplete_details"].map(|key| (key, &b"null"[..])));
        if pick(&self.base, ["completed_at"]) != [b""] {
            changes.push(("completed_at", b"null"));
        }
        let mut out = Vec::new();
        self.write("in_progress", &changes, &mut out);
        out
    }

    /// Writes the response as it has ended. `is_verbatim` says that all of `output` is an upstream's.
    pub fn write_ending(
        &self,
        status: &str,
        [details, error, output]: [&[u8]; 3],
        is_verbatim: bool,
        out: &mut Vec<u8>,
    ) {
        let (usage, token_ids) =
            (usage::from_chat(&self.usage), [b"[", &*self.token_ids, b"]"].concat());
        let mut changes = Vec::new();
        let is_repeated = self.origin == Origin::EndedUpstream && status != "failed";
        if !is_repeated {
            changes.extend([("incomplete_details", details), ("error", error), ("usage", &usage)]);
            changes.extend(self.fields.iter().map(|(key, value)| (&**key, &value[..])));
        }
        let has_own_output = || matches!(pick(&self.base, ["output"]), [it] if it.starts_with(b"[") && !json::is_blank(it));
        if !(is_repeated && is_verbatim && has_own_output()) {
            changes.push(("output", output));
        }
        if !self.token_ids.is_empty() && !self.fields.contains_key("token_ids") {
            changes.push(("token_ids", &token_ids));
        }
        self.write(status, &changes, out);
    }

    fn write(&self, status: &str, changes: &[(&str, &[u8])], out: &mut Vec<u8>) {
        let (id, model, status) = (quoted(&self.id), quoted(&self.model), quoted(status));
        let created = self.created.to_string();
        let mut all = Vec::with_capacity(4 + self.echoed.len() + changes.len());
        all.extend([("id", &id[..]), ("model", &model), ("status", &status)]);
        if self.origin == Origin::Request || self.has_sent_created {
            all.push(("created_at", created.as_bytes()));
        }
        if !self.base.is_empty() {
            all.extend_from_slice(changes);
            return write_with(&self.base, &all, out);
        }
        // vLLM's echo is a whole response as it opens, so what is known since then outranks it.
        let is_outranked = |key: &str| all.iter().chain(changes).any(|(name, _)| *name == key);
        let echoed: Vec<_> = self.echoed.iter().filter(|(key, _)| !is_outranked(key)).collect();
        all.extend(echoed.into_iter().map(|(key, value)| (&**key, &value[..])));
        all.extend_from_slice(changes);
        out.reserve(1024 + all.iter().map(|(_, value)| value.len()).sum::<usize>());
        out.raw("{");
        for (key, default) in DEFAULTS {
            let given = all.iter().position(|&(name, _)| name == key).map(|at| all.remove(at).1);
            out.comma().raw("\"").raw(key).raw("\":").raw(given.unwrap_or(default.as_bytes()));
        }
        for (key, value) in all {
            out.key(key).raw(value);
        }
        out.raw("}");
    }
}
