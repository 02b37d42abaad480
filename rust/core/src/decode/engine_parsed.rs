//! Reasoning and calls from an engine that parses its own output.
//!
//! They pass neither stops nor parsers, but their tokens count towards the limit. An engine's calls
//! and the calls parsed from its text never share a number.

use std::collections::BTreeMap;

use super::surrogates::{Halves, PairJoiner};
use super::{ChoiceDecoder, Rules};
use crate::model::event::{Block, CallHead, ChoiceEvent, ChoiceId, Sink};
use crate::syntax::json::Nesting;
use crate::{Error, Limit};

/// A piece of a call.
#[derive(Clone, Copy, Debug)]
pub struct CallPiece<'a> {
    /// The engine's number for the call.
    pub call: usize,
    /// The call's id. It counts only on the first piece, where a random one stands in for it.
    pub id: Option<&'a str>,
    /// The name of the tool. The first that is given counts.
    pub name: Option<&'a str>,
    /// The next piece of the arguments.
    pub arguments: &'a str,
    /// The halves of characters at the edges of `arguments`.
    pub halves: Halves,
    /// How many tokens this piece stands for.
    pub tokens: u64,
}

/// Few streams need this state, so it is kept out of line.
#[derive(Clone, Debug, Default)]
pub(super) struct EngineParsed {
    pub reasoning_tokens: u64,
    reasoning_pair: PairJoiner,
    /// The open calls, by the engine's own numbers.
    calls: BTreeMap<usize, EngineCall>,
}

#[derive(Clone, Copy, Debug, Default)]
struct EngineCall {
    /// The number that its events carry.
    number: usize,
    is_named: bool,
    pair: PairJoiner,
    nesting: Nesting,
}

impl EngineParsed {
    pub fn has_calls(&self) -> bool {
        !self.calls.is_empty()
    }

    /// Whether the arguments of any call stop in the middle.
    pub fn has_cut_call(&self) -> bool {
        self.calls.values().any(|call| !call.nesting.is_closed())
    }

    /// Emits U+FFFD for each half of a character that still waits for the other.
    pub fn finish(&mut self, choice: ChoiceId, sink: &mut impl Sink) {
        sink.text(choice, Block::Reasoning, self.reasoning_pair.flush());
        for call in self.calls.values_mut() {
            sink.text(choice, Block::Call(call.number), call.pair.flush());
        }
    }
}

impl ChoiceDecoder {
    /// Emits a piece of reasoning that stands for `tokens` tokens.
    pub fn reasoning(
        &mut self,
        rules: &Rules,
        piece: &str,
        halves: Halves,
        tokens: u64,
        sink: &mut impl Sink,
    ) {
        let (choice, parsed) = (self.id(), self.engine_parsed.get_or_insert_default());
        if !rules.text.hides_reasoning() {
            sink.text(choice, Block::Reasoning, &parsed.reasoning_pair.join(piece, halves));
        }
        parsed.reasoning_tokens = parsed.reasoning_tokens.saturating_add(tokens);
        self.count(tokens);
        self.end_if_full(rules, sink);
    }

    /// Refuses a piece whose call would be past the limit on calls.
    pub fn check_call(&self, rules: &Rules, piece: &CallPiece<'_>) -> Result<(), Error> {
        let is_open = self
            .engine_parsed
            .as_ref()
            .is_some_and(|parsed| parsed.calls.contains_key(&piece.call));
        if is_open || self.text.free_call_number(piece.call).max(piece.call) < rules.max_calls {
            Ok(())
        } else {
            Err(Error::Limit(Limit::ToolCalls, rules.max_calls))
        }
    }

    /// Emits a checked piece of a call.
    pub fn tool_call(&mut self, rules: &Rules, piece: &CallPiece<'_>, sink: &mut impl Sink) {
        let (choice, name) = (self.id(), piece.name.unwrap_or_default());
        let calls = &mut self.engine_parsed.get_or_insert_default().calls;
        let call = calls.entry(piece.call).or_insert_with(|| {
            let number = self.text.number_for_call(piece.call);
            let given = piece.id.filter(|id| !id.is_empty());
            let id = given.map_or_else(|| crate::random_id("call_"), str::to_owned);
            let head = CallHead { number, id: &id, kind: "function", name, ..CallHead::default() };
            sink.choice(choice, ChoiceEvent::OpenCall(head));
            EngineCall { number, is_named: !name.is_empty(), ..EngineCall::default() }
        });
        if !call.is_named && !name.is_empty() {
            call.is_named = true;
            let head = CallHead { number: call.number, name, ..CallHead::default() };
            sink.choice(choice, ChoiceEvent::OpenCall(head));
        }
        piece.arguments.bytes().for_each(|byte| call.nesting.advance(byte));
        sink.text(choice, Block::Call(call.number), &call.pair.join(piece.arguments, piece.halves));
        self.count(piece.tokens);
        self.end_if_full(rules, sink);
    }
}
