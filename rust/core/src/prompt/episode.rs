//! An agent's turns as a tree of token ids, in which what was sampled is never encoded again.
//!
//! A request continues a turn if its last answer is that turn's. Its prompt is then that turn's
//! prompt, the sampled ids and a bridge. Each turn keeps only what it adds to its parent.

use std::ops::Range;
use std::sync::{Mutex, MutexGuard, PoisonError};

use foldhash::HashMap;

use super::bridge::AnswerEnd;
use super::history::Digests;
use super::input::{CallEntry, Ending, Entry, Input};
use super::{ChatTemplate, SpecialTokens, has_all_texts};
use crate::model::conversation::{Arguments, RequestError};

/// Why a request started a new branch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Branch {
    /// It has no answer yet: it is the first, a retry of that, or a subagent's.
    Start,
    /// Its last answer was not sampled here after those messages, as after an edit or a compaction.
    History,
    /// Its tools or its options for the template are not those of the turn that it continues.
    Tools,
    /// The template does not simply add to the conversation there.
    Template,
    /// The template drops earlier reasoning, and the episode follows it.
    Reasoning,
}

impl Branch {
    /// The word by which users see this.
    pub fn name(self) -> &'static str {
        match self {
            Self::Start => "start",
            Self::History => "history",
            Self::Tools => "tools",
            Self::Template => "template",
            Self::Reasoning => "reasoning",
        }
    }
}

/// What an episode needs of a model.
#[derive(Clone, Copy, Debug)]
pub struct Model<'a> {
    /// Its chat template.
    pub template: &'a ChatTemplate,
    /// Its special tokens.
    pub special: &'a SpecialTokens,
    /// The special tokens that a request spells are meant.
    pub is_trusted: bool,
    /// The ids with which it ends a turn.
    pub ends: &'a [u32],
}

/// A turn whose prompt is known.
#[derive(Clone, Debug)]
pub struct Begun {
    parent: Option<usize>,
    branch: Option<Branch>,
    /// What the prompt has beyond the parent's prompt and answer.
    added: Vec<u32>,
    /// The digest of the messages before the answer, and their number.
    history: (u64, usize),
    context: u64,
    /// The reasoning and the text that the answer goes on from.
    prefill: [String; 2],
    /// The reasoning of each message that this turn adds, by its position.
    reasoning: Vec<(usize, u64)>,
}

/// What the model has sampled in one turn, and what that says.
#[derive(Debug, Default)]
pub struct Sampled {
    /// The ids.
    pub ids: Vec<u32>,
    /// The logprob of each.
    pub logprobs: Vec<f64>,
    /// How they end.
    pub end: AnswerEnd,
    /// A limit ended the answer, so it can be continued from its last token.
    pub is_at_limit: bool,
    /// The parsed reasoning.
    pub reasoning: String,
    /// The parsed content.
    pub text: String,
    /// The id, the name and the arguments of each call.
    pub calls: Vec<[String; 3]>,
}

#[derive(Debug)]
struct Turn {
    begun: Begun,
    ids: Vec<u32>,
    logprobs: Vec<f64>,
    end: AnswerEnd,
    is_at_limit: bool,
    call_ids: u64,
    /// The end of the reasoning, by which it can be found in a prompt.
    thought: String,
}

#[derive(Debug, Default)]
struct Tree {
    turns: Vec<Turn>,
    /// The turns after whose answers the conversation has each digest.
    by_digest: HashMap<u64, Vec<usize>>,
}

impl Tree {
    /// A turn and those that it continues, from the last to the first.
    fn lineage(&self, last: usize) -> impl Iterator<Item = (usize, &Turn)> {
        std::iter::successors(Some(last), |&it| self.turns[it].begun.parent)
            .map(|it| (it, &self.turns[it]))
    }

    /// The prompt and the answer of a turn.
    fn ids(&self, last: usize) -> Vec<u32> {
        let mut parts: Vec<&[u32]> =
            self.lineage(last).flat_map(|(_, it)| [&it.ids[..], &it.begun.added]).collect();
        parts.reverse();
        parts.concat()
    }
}

/// One leaf of the tree, with all that leads to it.
#[derive(Debug, Default)]
pub struct Row {
    /// The first prompt.
    pub prompt: Vec<u32>,
    /// Everything after it.
    pub ids: Vec<u32>,
    /// The logprob of each of those, which is 0 for a bridge.
    pub logprobs: Vec<f64>,
    /// The number of each turn, where its answer stands, and whether this is the first row to have it.
    pub turns: Vec<(usize, Range<usize>, bool)>,
}

/// The turns of one episode. Threads may share it.
#[derive(Debug)]
pub struct Episode {
    tree: Mutex<Tree>,
    digests: Digests,
    keeps_reasoning: bool,
}

impl Episode {
    /// Unless it `keeps_reasoning`, an episode branches wherever the template drops old reasoning.
    pub fn new(keeps_reasoning: bool) -> Self {
        Self { tree: Mutex::default(), digests: Digests::default(), keeps_reasoning }
    }

    fn tree(&self) -> MutexGuard<'_, Tree> {
        self.tree.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The turn for a request, and its prompt. `encode` is given a text, and whether that starts the
    /// prompt. Nothing is recorded until the turn is finished.
    pub fn begin<E: From<RequestError>>(
        &self,
        input: &Input<'_>,
        model: Model<'_>,
        encode: impl FnOnce(&str, bool) -> Result<Vec<u32>, E>,
    ) -> Result<(Begun, Vec<u32>), E> {
        let (digests, context) =
            (self.digests.of_entries(&input.entries), self.digests.of_context(input));
        let count = input.entries.len() - usize::from(input.ending == Ending::Prefill);
        let prefill = input
            .entries
            .get(count)
            .map(|it| [it.reasoning.clone(), it.text.to_string()])
            .unwrap_or_default();
        let history = (count.checked_sub(1).map_or(0, |at| digests[at]), count);
        let (parent, branch, first_new, added) =
            match self.continuation(input, &digests, context, model) {
                Ok((parent, first_new, None)) => (Some(parent), None, first_new, Vec::new()),
                Ok((parent, first_new, Some(bridge))) => {
                    let mut ids = encode(&bridge.text, false)?;
                    ids.drain(..usize::from(bridge.replaces_first));
                    (Some(parent), None, first_new, ids)
                }
                Err(branch) => {
                    let text = model
                        .template
                        .render(input, Some(model.special).filter(|_| !model.is_trusted))?;
                    (None, Some(branch), 0, encode(&text, true)?)
                }
            };
        let mut prompt = parent.map(|it| self.tree().ids(it)).unwrap_or_default();
        prompt.extend(&added);
        let reasoning =
            self.reasoning(input).filter(|(at, _)| (first_new..count).contains(at)).collect();
        Ok((Begun { parent, branch, added, history, context, prefill, reasoning }, prompt))
    }

    fn reasoning<'a>(&'a self, input: &'a Input<'_>) -> impl Iterator<Item = (usize, u64)> {
        input
            .entries
            .iter()
            .enumerate()
            .filter_map(|(at, it)| Some((at, self.digests.of_reasoning(&it.reasoning)?)))
    }

    /// The turn that a request continues, the position of its first new message, and the bridge.
    fn continuation(
        &self,
        input: &Input<'_>,
        digests: &[u64],
        context: u64,
        model: Model<'_>,
    ) -> Result<(usize, usize, Option<super::bridge::Bridge>), Branch> {
        let mut answers = input
            .entries
            .iter()
            .enumerate()
            .rev()
            .filter(|(_, it)| it.role == "assistant")
            .map(|(at, _)| at);
        if input.ending == Ending::Prefill
            && let Some(last) = answers.next()
            && let Ok(parent) = self.find(input, last, digests[last], context)
            && self.tree().turns[parent].is_at_limit
        {
            return Ok((parent, last + 1, None));
        }
        let answer = answers.next().ok_or(Branch::Start)?;
        let parent = self.find(input, answer, digests[answer], context)?;
        let end = self.tree().turns[parent].end.clone();
        if !self.keeps_reasoning {
            let thoughts: Vec<_> = self
                .tree()
                .lineage(parent)
                .map(|(_, it)| Entry::new("assistant", it.thought.clone()))
                .collect();
            let fresh = model.template.render(input, None).map_err(|_| Branch::Template)?;
            if !thoughts.chunks(1).all(|it| has_all_texts(&fresh, it)) {
                return Err(Branch::Reasoning);
            }
        }
        let bridge =
            model.template.bridge(input, answer, &end, model.special, model.ends, model.is_trusted);
        Ok((parent, answer + 1, Some(bridge.ok_or(Branch::Template)?)))
    }

    /// The turn whose answer is the entry at `answer`. Of several that said the same, that is the
    /// one whose calls have the same ids, or else the latest.
    fn find(
        &self,
        input: &Input<'_>,
        answer: usize,
        digest: u64,
        context: u64,
    ) -> Result<usize, Branch> {
        let (tree, call_ids) = (self.tree(), self.digests.of_ids(&input.entries[answer]));
        let sent: Vec<_> = self.reasoning(input).take_while(|(at, _)| *at <= answer).collect();
        // Reasoning may be left out, but what is there must be what was thought.
        let has_reasoning = |&turn: &usize| {
            let known: foldhash::HashSet<_> =
                tree.lineage(turn).flat_map(|(_, it)| &it.begun.reasoning).collect();
            sent.iter().all(|it| known.contains(it))
        };
        let alike: Vec<_> = tree
            .by_digest
            .get(&digest)
            .into_iter()
            .flatten()
            .copied()
            .filter(has_reasoning)
            .collect();
        let same = alike.iter().copied().filter(|&it| tree.turns[it].begun.context == context);
        same.max_by_key(|&it| (tree.turns[it].call_ids == call_ids, it))
            .ok_or(if alike.is_empty() { Branch::History } else { Branch::Tools })
    }

    /// Records an answer to a turn, and returns its number. A turn may get several answers.
    pub fn finish(&self, begun: &Begun, sampled: Sampled) -> usize {
        let Sampled { ids, logprobs, end, is_at_limit, reasoning, text, calls } = sampled;
        let mut begun = begun.clone();
        let [thought, said] = std::mem::take(&mut begun.prefill);
        let mut answer = Entry::new("assistant", said + &text);
        for [id, name, text] in &calls {
            let mut arguments = Vec::new();
            Arguments::Json(text.as_str().into()).write_object(&mut arguments);
            answer.calls.push(CallEntry {
                id: id.into(),
                name: name.into(),
                arguments,
                ..CallEntry::default()
            });
        }
        let thought = thought + &reasoning;
        begun.reasoning.extend(self.digests.of_reasoning(&thought).map(|it| (begun.history.1, it)));
        let start = thought.char_indices().rev().take(160).last().map_or(0, |(at, _)| at);
        let thought = thought[start..].into();
        let (digest, call_ids) =
            (self.digests.after(begun.history.0, &answer, None), self.digests.of_ids(&answer));
        let mut tree = self.tree();
        let number = tree.turns.len();
        tree.turns.push(Turn { begun, ids, logprobs, end, is_at_limit, call_ids, thought });
        tree.by_digest.entry(digest).or_default().push(number);
        number
    }

    /// Why each branch was started.
    pub fn branches(&self) -> Vec<Branch> {
        self.tree().turns.iter().filter_map(|it| it.begun.branch).collect()
    }

    /// The number of token ids that the episode holds.
    pub fn tokens(&self) -> usize {
        self.tree().turns.iter().map(|it| it.begun.added.len() + it.ids.len()).sum()
    }

    /// A row for each turn that no other continues, in the order in which they finished.
    pub fn rows(&self) -> Vec<Row> {
        let tree = self.tree();
        let (mut is_leaf, mut is_new) =
            (vec![true; tree.turns.len()], vec![true; tree.turns.len()]);
        tree.turns.iter().filter_map(|it| it.begun.parent).for_each(|it| is_leaf[it] = false);
        let row = |leaf| {
            let (mut row, lineage) = (Row::default(), Vec::from_iter(tree.lineage(leaf)));
            for (number, turn) in lineage.into_iter().rev() {
                if turn.begun.parent.is_some() { &mut row.ids } else { &mut row.prompt }
                    .extend(&turn.begun.added);
                let start = row.ids.len();
                row.ids.extend(&turn.ids);
                row.logprobs.resize(start, 0.0);
                row.logprobs.extend(&turn.logprobs);
                row.turns.push((number, start..row.ids.len(), std::mem::take(&mut is_new[number])));
            }
            row
        };
        (0..tree.turns.len()).filter(|&it| is_leaf[it]).map(row).collect()
    }
}
