//! XML's entities and CDATA sections, which a few formats use in attributes and values.

use std::borrow::Cow;

use crate::markup::input::{Decided, Input};

/// `&amp;` comes last, so that replacing them in turn decodes nothing twice.
const ENTITIES: [(&str, &str); 5] =
    [("&lt;", "<"), ("&gt;", ">"), ("&quot;", "\""), ("&apos;", "'"), ("&amp;", "&")];

/// The text of an attribute.
pub(in crate::markup) fn attribute(written: &str) -> Cow<'_, str> {
    let decode = |text: String, (entity, character): (&str, &str)| text.replace(entity, character);
    if written.contains('&') {
        ENTITIES.into_iter().fold(written.into(), decode).into()
    } else {
        written.into()
    }
}

/// Consumes an entity, a marker of CDATA or a character within CDATA, and returns what it stands for.
pub(super) fn read<'a>(
    input: &mut Input<'a>,
    is_in_cdata: &mut bool,
) -> Decided<Option<Cow<'a, str>>> {
    let marker = if *is_in_cdata { "]]>" } else { "<![CDATA[" };
    if input.starts_with(marker)? {
        input.take(marker.len());
        *is_in_cdata = !*is_in_cdata;
        return Ok(Some("".into()));
    }
    if *is_in_cdata {
        return Ok(Some(input.take_character().into()));
    }
    for (entity, character) in ENTITIES {
        if input.starts_with(entity)? {
            input.take(entity.len());
            return Ok(Some(character.into()));
        }
    }
    Ok(input.find(&["&#$id;"])?.and_then(|found| {
        let (digits, radix) =
            found.holes.id.strip_prefix('x').map_or((found.holes.id, 10), |hex| (hex, 16));
        let character = char::from_u32(u32::from_str_radix(digits, radix).ok()?)?;
        *input = found.rest;
        Some(character.to_string().into())
    }))
}
