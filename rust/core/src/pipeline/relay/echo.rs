//! A response of the Responses API repeats its request, which upstream is the gateway's. The client
//! is shown its own instead.

use super::objects::with;
use crate::syntax::json::{self, write::Json};

/// The members in which a gateway may put words of its own, with their values in a request that
/// leaves them out. Settings such as `temperature` stay, since they tell how the answer was made.
const PRIVATE: [(&str, &[u8]); 9] = [
    ("instructions", b"null"),
    ("prompt", b"null"),
    ("tools", b"[]"),
    ("tool_choice", b"\"auto\""),
    ("text", br#"{"format":{"type":"text"}}"#),
    ("metadata", b"{}"),
    ("prompt_cache_key", b"null"),
    ("safety_identifier", b"null"),
    ("user", b"null"),
];

/// The client's value for each of [`PRIVATE`].
#[derive(Clone, Debug)]
pub(super) struct Echo([Vec<u8>; PRIVATE.len()]);

impl Echo {
    /// Takes the members of the client's request that its response repeats.
    pub fn of_request(given: &[u8]) -> Self {
        Self(PRIVATE.map(|(key, default)| {
            Vec::new().one_line(json::member(given, key).unwrap_or(default)).clone()
        }))
    }

    /// A checked response object as the client sees it, if that is different.
    pub fn in_response(&self, response: &[u8]) -> Option<Vec<u8>> {
        let keys = PRIVATE.map(|(key, _)| key);
        let members = keys.into_iter().zip(json::pick(response, keys)).zip(&self.0);
        let changes: Vec<_> = members
            .filter(|&((_, theirs), ours)| {
                !theirs.is_empty() && theirs != b"null" && theirs != ours
            })
            .map(|((key, _), ours)| (key, &ours[..]))
            .collect();
        (!changes.is_empty()).then(|| with(response, &changes))
    }
}
