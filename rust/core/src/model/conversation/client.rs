//! What the writer of an answer must know of the request.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

use super::{Content, Conversation, Tool, ToolChoice, ToolKind, legal_name, with_checksum};
use crate::Error;
use crate::model::event::Api;

/// A tool as the client offered it.
#[derive(Clone, Debug)]
pub struct Offered {
    /// Its name within its namespace.
    pub name: String,
    /// Its namespace, or nothing.
    pub namespace: String,
    /// How it is called.
    pub kind: ToolKind,
}

/// Lets a writer undo what the translation of the request did.
#[derive(Clone, Debug, Default)]
pub struct Client {
    /// An object with the members of the request that its answer repeats.
    pub echo: Vec<u8>,
    /// The upstream speaks the client's API, but was given other tools than the client's.
    pub has_adapted_tools: bool,
    /// Reasoning is an item's `content`, with no `encrypted_content`. vLLM takes it back only so.
    pub has_plain_reasoning: bool,
    /// The tools that a model knows under another name or as another kind, by that name.
    tools: HashMap<String, Offered>,
    /// Each name by which a model may call a tool that `allowed_tools` leaves out.
    excluded: HashSet<String>,
    call_ids: HashSet<String>,
}

impl Client {
    /// What the client of `conversation` expects.
    pub fn new(conversation: &Conversation<'_>, echo: Vec<u8>) -> Self {
        let mut client = Self { echo, excluded: excluded_names(conversation), ..Self::default() };
        for tool in &conversation.tools {
            let (flat, kind) = (&*tool.name.text, tool.kind);
            let (namespace, name) = tool.within.as_ref().map_or(("", flat), |(a, b)| (a, b));
            for known in [flat.into(), legal_name(flat)] {
                if known != name || kind != ToolKind::Function {
                    let offered = Offered { name: name.into(), namespace: namespace.into(), kind };
                    client.tools.insert(known.into(), offered);
                }
            }
        }
        // Chat's clients are used to ids that come again, and some models need their own back.
        if conversation.api != Api::Chat {
            let blocks = conversation.turns.iter().flat_map(|turn| &turn.blocks);
            client.call_ids.reserve(conversation.calls);
            client.call_ids.extend(blocks.filter_map(|block| match &block.content {
                Content::Call(call) => Some(call.id.text.to_string()),
                _ => None,
            }));
        }
        client
    }

    /// What a client of vLLM expects. vLLM has read the request, and has named these `tools`.
    pub fn of_vllm(echo: Vec<u8>, tools: HashMap<String, Offered>) -> Self {
        Self { echo, tools, has_plain_reasoning: true, ..Self::default() }
    }

    /// Whether any call may have to be changed.
    pub fn has_changed_tools(&self) -> bool {
        !self.tools.is_empty()
    }

    /// The client's tool that a model calls `name`, unless that is a function of this very name.
    pub fn tool(&self, name: &str) -> Option<&Offered> {
        self.tools.get(name)
    }

    /// Whether the request offers a tool that the model may not call.
    pub fn excludes_tools(&self) -> bool {
        !self.excluded.is_empty()
    }

    /// Fails if the request does not allow a call to `name`. Few servers enforce that themselves.
    pub fn check_call(&self, name: &str) -> Result<(), Error> {
        if !self.excluded.contains(name) {
            return Ok(());
        }
        let name = crate::excerpt(name.as_bytes());
        Err(Error::upstream_text(&format!("the model called {name}, which tool_choice excludes")))
    }

    /// An id that the conversation does not have yet. Some servers count calls from zero in each
    /// turn, and clients then take a new call for an old one.
    pub fn unused_call_id<'a>(&self, id: &'a str) -> Cow<'a, str> {
        let mut unused = Cow::Borrowed(id);
        while self.call_ids.contains(&*unused) {
            unused = with_checksum(id, &format!("{unused} {}", self.call_ids.len())).into();
        }
        unused
    }
}

fn excluded_names(conversation: &Conversation<'_>) -> HashSet<String> {
    let Some((choice @ ToolChoice::Allowed { .. }, _)) = &conversation.tool_choice else {
        return HashSet::new();
    };
    let allowed = choice.names().unwrap_or_default();
    let spellings = |tool: &Tool<'_>| {
        let flat = &*tool.name.text;
        let inner = tool.within.as_ref().map_or(flat, |(_, name)| name);
        [flat, inner, &legal_name(flat)].map(str::to_owned)
    };
    let (kept, left): (Vec<_>, Vec<_>) =
        conversation.tools.iter().partition(|it| allowed.contains(&*it.name.text));
    let kept: HashSet<_> = kept.into_iter().flat_map(spellings).collect();
    left.into_iter().flat_map(spellings).filter(|it| !kept.contains(it)).collect()
}
