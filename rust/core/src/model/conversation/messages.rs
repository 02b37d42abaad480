//! A conversation as the messages that servers and chat templates expect.
//!
//! They want each call to have exactly one result, right after the message that made the call.
//! Clients send results late, twice or never, so the order is mended here, once for all targets.

use smallvec::SmallVec;

use super::{Block, Call, Content, Conversation, Role, Text, ToolResult, Turn};
use crate::syntax::json::Value;

/// What a model is shown for a call that the conversation went on without.
const NO_RESULT: &str = "This call gave no result.";

/// One message, made of a conversation's blocks.
#[derive(Clone, Debug)]
pub struct Message<'a> {
    /// Who speaks.
    pub role: Role,
    /// What they say. For a tool, that is its results for one call.
    pub blocks: SmallVec<[&'a Block<'a>; 3]>,
    /// The call that a tool answers, if the conversation has it.
    pub call: Option<&'a Call<'a>>,
    /// The turn that the message is from. A result that had to be made up has none.
    pub turn: Option<&'a Turn<'a>>,
}

impl<'a> Message<'a> {
    /// A tool's results.
    pub fn results(&self) -> impl Iterator<Item = &'a ToolResult<'a>> + Clone {
        self.blocks.iter().filter_map(|block| match &block.content {
            Content::Result(result) => Some(result),
            _ => None,
        })
    }

    /// The assistant's calls, with their blocks.
    pub fn calls(&self) -> impl Iterator<Item = (&'a Call<'a>, &'a Block<'a>)> + Clone {
        self.blocks.iter().filter_map(|&block| match &block.content {
            Content::Call(call) => Some((call, block)),
            _ => None,
        })
    }

    /// The blocks, with those inside a result in its place.
    pub fn parts(&self) -> impl Iterator<Item = &'a Block<'a>> + Clone {
        self.blocks.iter().flat_map(|&block| match &block.content {
            Content::Result(result) => &result.blocks[..],
            _ => std::slice::from_ref(block),
        })
    }

    /// A tool's cache mark.
    pub fn cache_mark(&self) -> Option<Value<'a>> {
        self.blocks.iter().rev().find_map(|it| it.cache_mark).filter(|_| self.role == Role::Tool)
    }

    /// The words that go before a tool's text, for what only some APIs have a field for: that the
    /// result is missing, that it is an error, or, `with_origin`, whose it is.
    pub fn preface(&self, with_error: bool, with_origin: bool) -> Option<Text<'a>> {
        if self.role != Role::Tool {
            return None;
        }
        let Some(first) = self.results().next() else { return Some(NO_RESULT.into()) };
        let error = if with_error && self.results().any(|it| it.is_error) { "Error: " } else { "" };
        if !with_origin {
            return (!error.is_empty()).then(|| error.into());
        }
        let name = first.name.as_ref().map_or(first.id.text.clone(), Text::decode);
        let name = if name.is_empty() { "a tool" } else { &name };
        Some(format!("Result of {name}:\n{error}").into())
    }
}

impl<'a> Conversation<'a> {
    /// One message for each turn, as a chat client sent them.
    pub fn messages_as_given(&'a self) -> Vec<Message<'a>> {
        let mut calls = Vec::with_capacity(self.calls);
        let message = |turn: &'a Turn<'a>| {
            let blocks = turn.blocks.iter().collect();
            let mut message = Message { role: turn.role, blocks, call: None, turn: Some(turn) };
            calls.extend(message.calls().map(|(call, _)| call));
            let call = message.results().next().and_then(|it| calls.get(it.call?).copied());
            message.call = call;
            message
        };
        self.turns.iter().map(message).collect()
    }

    /// The messages, with each call answered once and at once. Only the last message may have calls
    /// that wait. A result whose call is not in the conversation stays where it is.
    pub fn messages(&'a self) -> Vec<Message<'a>> {
        // Each message goes with the position of the message that it must follow, or its own.
        let mut placed: Vec<(usize, Message<'a>)> =
            Vec::with_capacity(self.turns.len() + self.calls);
        // Each call, where it was made, and where it was answered.
        let mut calls: Vec<(&Call<'a>, usize, Option<usize>)> = Vec::with_capacity(self.calls);
        for turn in &self.turns {
            let new = |role, blocks, call| Message { role, blocks, call, turn: Some(turn) };
            let mut said = SmallVec::new();
            for block in &turn.blocks {
                let Content::Result(result) = &block.content else {
                    said.push(block);
                    continue;
                };
                let (at, blocks) = (placed.len(), smallvec::smallvec![block]);
                match result.call.and_then(|number| calls.get_mut(number)) {
                    Some((_, _, Some(answer))) => placed[*answer].1.blocks.push(block),
                    Some((call, made, answer)) => {
                        *answer = Some(at);
                        placed.push((*made, new(Role::Tool, blocks, Some(*call))));
                    }
                    None => placed.push((at, new(Role::Tool, blocks, None))),
                }
            }
            if !said.is_empty() || turn.blocks.is_empty() {
                let (at, message) = (placed.len(), new(turn.role, said, None));
                calls.extend(message.calls().map(|(call, _)| (call, at, None)));
                placed.push((at, message));
            }
        }
        let count = placed.len();
        for (call, made, answer) in calls {
            if answer.is_none() && made + 1 < count {
                let (role, blocks) = (Role::Tool, SmallVec::new());
                placed.push((made, Message { role, blocks, call: Some(call), turn: None }));
            }
        }
        placed.sort_by_key(|(at, _)| *at);
        placed.into_iter().map(|(_, message)| message).collect()
    }
}
