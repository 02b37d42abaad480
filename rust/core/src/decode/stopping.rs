//! When a choice must end.

use crate::tokens::vocabulary::TokenId;

/// The conditions under which a request wants its choices to end.
#[derive(Clone, Debug, Default)]
pub struct StopConditions {
    /// The most tokens that a choice may have.
    pub max_tokens: Option<u64>,
    /// Stop strings and stop tokens do not count within this many tokens.
    pub min_tokens: u64,
    /// The stop strings.
    pub strings: Vec<String>,
    /// Whether the text of the stop string or hidden stop token that matched is kept.
    pub include_string: bool,
    /// Ids that end a choice. Their text is not sent.
    pub hidden_ids: Vec<TokenId>,
    /// Ids that end a choice after their text is sent.
    pub visible_ids: Vec<TokenId>,
    /// Whether a choice goes on past the model's end-of-sequence tokens.
    pub ignore_eos: bool,
}

/// How a token ends a choice. Of several kinds that one id has, the first counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum StopToken {
    Eos,
    Hidden,
    Visible,
}

/// The ids that end a choice, sorted.
#[derive(Debug)]
pub(super) struct StopTokens(Box<[(TokenId, StopToken)]>);

impl StopTokens {
    /// With `keep_stops`, the text of hidden ids is sent too. That of `eos` never is.
    pub fn new(stop: &StopConditions, eos: &[TokenId], keep_stops: bool) -> Self {
        let eos = if stop.ignore_eos { &[] } else { eos };
        let hidden = if keep_stops { StopToken::Visible } else { StopToken::Hidden };
        let mut tokens =
            Vec::with_capacity(eos.len() + stop.hidden_ids.len() + stop.visible_ids.len());
        for (ids, kind) in [
            (eos, StopToken::Eos),
            (&stop.hidden_ids, hidden),
            (&stop.visible_ids, StopToken::Visible),
        ] {
            tokens.extend(ids.iter().map(|&id| (id, kind)));
        }
        tokens.sort_unstable();
        tokens.dedup_by_key(|(id, _)| *id);
        Self(tokens.into())
    }

    #[inline]
    pub fn get(&self, id: TokenId) -> Option<StopToken> {
        let position = self.0.binary_search_by_key(&id, |(id, _)| *id).ok()?;
        Some(self.0[position].1)
    }
}

#[cfg(test)]
mod tests {
    use super::StopToken::{Eos, Hidden, Visible};
    use super::*;

    #[test]
    fn an_id_that_is_listed_twice_has_its_first_kind() {
        // `ignore_eos`, `keep_stops`, and the kinds of the ids 0 to 3.
        let rows = [
            (false, false, [Some(Eos), Some(Eos), Some(Hidden), Some(Visible)]),
            (true, false, [None, Some(Hidden), Some(Hidden), Some(Visible)]),
            (false, true, [Some(Eos), Some(Eos), Some(Visible), Some(Visible)]),
        ];
        for (ignore_eos, keep_stops, kinds) in rows {
            let (hidden_ids, visible_ids) = (vec![2, 1], vec![3, 2]);
            let stop = StopConditions { hidden_ids, visible_ids, ignore_eos, ..Default::default() };
            let tokens = StopTokens::new(&stop, &[0, 1], keep_stops);
            assert_eq!([0, 1, 2, 3].map(|id| tokens.get(id)), kinds);
        }
    }
}
