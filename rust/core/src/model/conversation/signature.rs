//! The signature or encrypted payload by which a provider vouches for its reasoning.
//!
//! A client sends it back on its next turn, and only its issuer can check it. So a writer puts a
//! signature in its API's own place only if that API's owner issued it. Any other travels there in
//! an *envelope*, which request translation opens again and never sends to a provider.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use crate::model::event::Member;
use crate::syntax::json::{self, write::Json};

/// OpenRouter's name for what Anthropic has issued.
pub const ANTHROPIC_FORMAT: &str = "anthropic-claude-v1";
/// OpenRouter's name for what OpenAI's Responses API has issued.
pub const OPENAI_FORMAT: &str = "openai-responses-v1";
/// OpenRouter's name for what Gemini has issued.
pub const GEMINI_FORMAT: &str = "google-gemini-v1";

/// LiteLLM's list, whose items are Anthropic's own blocks.
const THINKING_BLOCKS: &[u8] = b"thinking_blocks";

/// What an envelope starts with. Clients store envelopes, so this and their contents never change.
const ENVELOPE_PREFIX: &str = "tokenwire1:";

/// One signature, with the members of an item of OpenRouter's `reasoning_details`. Empty text
/// stands for a member that is missing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Signature {
    /// Who issued it, such as [`ANTHROPIC_FORMAT`].
    pub format: String,
    /// The id of the reasoning item, or of the call that it belongs to.
    pub id: String,
    /// The signature of the block's text.
    pub signature: String,
    /// Encrypted reasoning, which stands for itself.
    pub data: String,
}

/// The text in one item of `reasoning_details` or of `thinking_blocks`.
pub fn text_of_reasoning(item: &[u8]) -> std::borrow::Cow<'_, str> {
    let texts = json::pick(item, ["text", "summary", "thinking"]).map(json::text);
    texts.into_iter().find(|text| !text.is_empty()).unwrap_or_default()
}

impl Signature {
    /// The signature in one item of `reasoning_details`, if it has one.
    fn in_item(item: &[u8]) -> Option<Self> {
        let [format, id, signature, data] = json::pick(item, ["format", "id", "signature", "data"])
            .map(|value| json::text(value).into_owned());
        (!(signature.is_empty() && data.is_empty())).then_some(Self { format, id, signature, data })
    }

    /// The signatures in a list of `reasoning_details`.
    fn in_details(list: &[u8]) -> Vec<Self> {
        let mut signatures = Vec::new();
        json::items(list, |item| signatures.extend(Self::in_item(item)));
        signatures
    }

    /// Whether a chat message's member with this key lists blocks of reasoning.
    pub fn is_list(key: &[u8]) -> bool {
        matches!(key, b"reasoning_details" | THINKING_BLOCKS)
    }

    /// The signature in one item of the list with this key, if it has one.
    pub fn in_item_of(key: &[u8], item: &[u8]) -> Option<Self> {
        let found = Self::in_item(item)?;
        Some(if key == THINKING_BLOCKS {
            Self { format: ANTHROPIC_FORMAT.into(), ..found }
        } else {
            found
        })
    }

    /// The signatures in any member of a chat message.
    pub fn in_message(Member { key, value }: Member<'_>) -> Vec<Self> {
        let mut signatures = Vec::new();
        if Self::is_list(key) {
            json::items(value, |item| signatures.extend(Self::in_item_of(key, item)));
        } else if key == b"extra_content" {
            signatures.extend(Self::in_extra_content(value, ""));
        }
        signatures
    }

    /// The signature in the `extra_content` of Gemini's chat endpoint, for the call with this id.
    pub fn in_extra_content(object: &[u8], call_id: &str) -> Option<Self> {
        let data = json::text(json::member(json::member(object, "google")?, "thought_signature")?)
            .into_owned();
        let (format, id) = (GEMINI_FORMAT.into(), call_id.into());
        (!data.is_empty()).then(|| Self { format, id, data, ..Self::default() })
    }

    /// Writes the `extra_content` in which Gemini's chat endpoint wants this payload back.
    pub fn write_extra_content(payload: &[u8], out: &mut Vec<u8>) {
        out.raw(r#"{"google":{"thought_signature":"#).string(payload).raw("}}");
    }

    /// The signatures in an [`envelope`](Self::envelope), if `text` is one. A damaged one has none.
    pub fn in_envelope(text: &str) -> Option<Vec<Self>> {
        let list = STANDARD.decode(text.strip_prefix(ENVELOPE_PREFIX)?).unwrap_or_default();
        Some(json::check(&list, &crate::Limits::DEFAULT).map(Self::in_details).unwrap_or_default())
    }

    /// The signature or the encrypted reasoning, whichever it has.
    pub fn payload(&self) -> &str {
        if self.signature.is_empty() { &self.data } else { &self.signature }
    }

    /// Whether it holds anything.
    pub fn is_signed(&self) -> bool {
        !self.payload().is_empty()
    }

    /// Whether text can belong to it. Anthropic's redacted thinking has none.
    pub fn takes_text(&self) -> bool {
        !self.signature.is_empty() || (!self.data.is_empty() && self.format != ANTHROPIC_FORMAT)
    }

    /// Whether it is one of tokenwire's envelopes.
    pub fn is_envelope(&self) -> bool {
        self.payload().starts_with(ENVELOPE_PREFIX)
    }

    /// Itself, or what its envelope holds. Gateways in a row put one envelope in another.
    pub fn opened(self) -> Vec<Self> {
        match Self::in_envelope(self.payload()) {
            Some(inner) => inner.into_iter().flat_map(Self::opened).collect(),
            None => vec![self],
        }
    }

    /// The bytes that it holds.
    pub fn size(&self) -> usize {
        self.format.len() + self.id.len() + self.signature.len() + self.data.len()
    }

    /// Writes the signature as an item of `reasoning_details`, leaving its object open.
    pub fn open_detail(&self, out: &mut Vec<u8>) {
        let kind = if self.data.is_empty() { "reasoning.text" } else { "reasoning.encrypted" };
        out.raw("{").key("type").string(kind);
        let members = [
            ("signature", &self.signature),
            ("data", &self.data),
            ("id", &self.id),
            ("format", &self.format),
        ];
        for (key, value) in members.into_iter().filter(|(_, value)| !value.is_empty()) {
            out.key(key).string(value);
        }
    }

    /// The prefix and then, in base64, a JSON list of these signatures as `reasoning_details`. With
    /// none it marks reasoning that nobody has signed.
    pub fn envelope(signatures: &[Self]) -> String {
        let mut list = b"[".to_vec();
        for signature in signatures {
            signature.open_detail(list.comma());
            list.raw("}");
        }
        format!("{ENVELOPE_PREFIX}{}", STANDARD.encode(list.raw("]")))
    }
}
