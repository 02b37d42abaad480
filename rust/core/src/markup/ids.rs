//! The ids of parsed calls. Some chat templates fail, or mislead their model, on any but their own.

use super::table::Ids;

const ALPHANUMERIC: &[u8] = b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789";

impl Ids {
    /// The id of a call to `name`. `written` is the id that the model gave it, or is empty, and
    /// `count` is the number of calls before it in the conversation.
    pub(super) fn id(self, written: &str, name: &str, count: usize) -> String {
        let is_nine =
            written.len() == 9 && written.bytes().all(|byte| byte.is_ascii_alphanumeric());
        match self {
            Self::Random => crate::random_id("call_"),
            Self::NineCharacters if is_nine => written.into(),
            Self::NineCharacters => {
                let bits = crate::random_bits();
                let digit = |place| ALPHANUMERIC[(bits / 62_u128.pow(place) % 62) as usize];
                (0..9).map(|place| char::from(digit(place))).collect()
            }
            Self::Kimi | Self::Numbers if !written.is_empty() => written.into(),
            Self::Kimi => format!("functions.{name}:{count}"),
            Self::Numbers => count.to_string(),
        }
    }
}

/// The name in an id of the form `functions.NAME:N`.
pub(super) fn name_in(id: &str) -> &str {
    let name = id.rsplit_once(':').map_or(id, |(name, _)| name);
    name.strip_prefix("functions.").unwrap_or(name)
}
