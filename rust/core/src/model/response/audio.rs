//! Audio that arrives as pieces of base64.

use std::borrow::Cow;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_PAD_INDIFFERENT};

/// Makes one base64 text of joined pieces. A decoder stops at the first padding, so pieces that
/// have their own are decoded and encoded again. Text that is not base64 is left as it is.
pub(crate) fn without_inner_padding(joined: Cow<'_, str>) -> Cow<'_, str> {
    if !joined.trim_end_matches('=').contains('=') {
        return joined;
    }
    let mut bytes = Vec::with_capacity(joined.len());
    let mut pieces = joined.split('=').filter(|piece| !piece.is_empty());
    match pieces.try_for_each(|piece| STANDARD_PAD_INDIFFERENT.decode_vec(piece, &mut bytes)) {
        Ok(()) => Cow::Owned(STANDARD.encode(bytes)),
        Err(_) => joined,
    }
}
