//! Gives a chat client's tools their own names and kinds of call back.
//!
//! Messages has no custom tools, so such an upstream is offered a function of one string and calls
//! that. Only a call that has its name when it opens is changed, since its kind is then sent.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::api::turns::CustomInput;
use crate::model::conversation::{Client, ToolKind};
use crate::model::event::{Block, CallHead, ChoiceEvent, ChoiceId};

#[derive(Clone, Debug, Default)]
pub(super) struct CustomCalls {
    client: Arc<Client>,
    /// Each call that has opened, by its choice's position and its number.
    opened: BTreeSet<(usize, usize)>,
    /// The calls among them whose arguments are being turned into text.
    inputs: BTreeMap<(usize, usize), (ChoiceId, CustomInput)>,
}

impl CustomCalls {
    /// `None` if the model knows all the client's tools as they are.
    pub fn of_client(client: Arc<Client>) -> Option<Box<Self>> {
        client.has_changed_tools().then(|| Box::new(Self { client, ..Self::default() }))
    }

    /// Passes on the events that stand for `event`.
    pub fn rewrite(
        &mut self,
        id: ChoiceId,
        event: ChoiceEvent<'_>,
        mut emit: impl FnMut(ChoiceId, ChoiceEvent<'_>),
    ) {
        match event {
            ChoiceEvent::OpenCall(head) => {
                let key = (id.position, head.number);
                let is_new = self.opened.insert(key);
                let tool = self.client.tool(head.name);
                let head = CallHead { name: tool.map_or(head.name, |it| &it.name), ..head };
                let is_custom = tool.is_some_and(|it| it.kind == ToolKind::Custom);
                if is_new && head.kind == "function" && is_custom {
                    self.inputs.insert(key, (id, CustomInput::default()));
                }
                let kind = if self.inputs.contains_key(&key) { "custom" } else { head.kind };
                return emit(id, ChoiceEvent::OpenCall(CallHead { kind, ..head }));
            }
            ChoiceEvent::Text(Block::Call(number), piece) => {
                if let Some((_, input)) = self.inputs.get_mut(&(id.position, number)) {
                    return input.push(piece, |text| emit_text(id, number, text, &mut emit));
                }
            }
            ChoiceEvent::Finish(_) => {
                let of_choice = (id.position, 0)..(id.position + 1, 0);
                while let Some((&key, _)) = self.inputs.range(of_choice.clone()).next()
                    && let Some((_, input)) = self.inputs.remove(&key)
                {
                    emit_text(id, key.1, &input.finish(true), &mut emit);
                }
            }
            _ => {}
        }
        emit(id, event);
    }

    /// Passes on what is still held for choices that never finished.
    pub fn end(self, is_whole: bool, mut emit: impl FnMut(ChoiceId, ChoiceEvent<'_>)) {
        for ((_, number), (id, input)) in self.inputs {
            emit_text(id, number, &input.finish(is_whole), &mut emit);
        }
    }
}

fn emit_text(
    id: ChoiceId,
    number: usize,
    text: &str,
    emit: &mut impl FnMut(ChoiceId, ChoiceEvent<'_>),
) {
    if !text.is_empty() {
        emit(id, ChoiceEvent::Text(Block::Call(number), text));
    }
}
