//! Annotations and encrypted reasoning, in chat's terms.

use super::{CHOICE, Reader};
use crate::api::responses::item::{PartKind, WholePart};
use crate::api::responses::native::Native;
use crate::api::responses::object::integer;
use crate::api::turns::{OPENAI_FORMAT, Signature};
use crate::model::event::{Member, Place, Sink};
use crate::model::response::Builder;
use crate::syntax::json::{self, pick, text, write::Json};

/// Appends one value to a list of the message.
pub fn append(key: &str, value: &[u8], builder: &mut Builder<'_, impl Sink>) {
    let value = &[b"[", value, b"]"].concat();
    builder.member(CHOICE, Place::Message, Member { key: key.as_bytes(), value });
}

impl Reader {
    /// Adds an annotation of the part that starts `offset` characters into the choice's content.
    pub(super) fn add_annotation(
        &mut self,
        number: usize,
        annotation: &[u8],
        offset: usize,
        builder: &mut Builder<'_, impl Sink>,
    ) {
        self.items.list[number].annotation_count += 1;
        Native::Select(number).send(builder.sink);
        Native::Annotation(annotation).send(builder.sink);
        let is_url = text(pick(annotation, ["type"])[0]) == "url_citation";
        let mut out = Vec::new();
        out.raw(if is_url { r#"{"type":"url_citation","url_citation":{"# } else { "{" });
        json::members(annotation, |key, value| match (&*key.bytes(), integer(value)) {
            (b"type", _) if is_url => {}
            (key @ (b"start_index" | b"end_index" | b"index"), Some(index)) => {
                out.key(key).integer(index.saturating_add(offset as i64));
            }
            (key, _) => _ = out.key(key).raw(value),
        });
        append("annotations", out.raw(if is_url { "}}" } else { "}" }), builder);
    }

    /// Adds the `reasoning_details` from which a signed item can be sent back, unless it has been.
    pub(super) fn add_signature(
        &mut self,
        number: usize,
        item: &[u8],
        parts: &[WholePart<'_>],
        builder: &mut Builder<'_, impl Sink>,
    ) {
        let keys = ["id", "format", "signature", "encrypted_content"];
        let [id, format, signature, data] = pick(item, keys).map(|it| text(it).into_owned());
        let is_unsigned = signature.is_empty() && data.is_empty();
        if is_unsigned || std::mem::replace(&mut self.items.list[number].has_signature, true) {
            return;
        }
        let signatures = Signature::in_envelope(&data).unwrap_or_else(|| {
            let format = if format.is_empty() { OPENAI_FORMAT.into() } else { format };
            vec![Signature { format, id, signature, data }]
        });
        let mut details = Vec::new();
        for (position, signature) in signatures.iter().enumerate() {
            let parts = if position == 0 { parts } else { &[] };
            // A signature stands beside the text that it signs, and a payload after it.
            for part in parts.iter().filter(|it| !signature.data.is_empty() && !it.text.is_empty())
            {
                let key = if part.kind == PartKind::Summary { "summary" } else { "text" };
                details.comma().raw("{").key("type").string(format!("reasoning.{key}"));
                details.key(key).string(&*part.text);
                for (key, value) in [("id", &signature.id), ("format", &signature.format)] {
                    if !value.is_empty() {
                        details.key(key).string(value);
                    }
                }
                self.close_detail(&mut details);
            }
            signature.open_detail(details.comma());
            if signature.data.is_empty() {
                details.key("text").string(parts.iter().map(|it| &*it.text).collect::<String>());
            }
            self.close_detail(&mut details);
        }
        append("reasoning_details", &details, builder);
    }

    fn close_detail(&mut self, details: &mut Vec<u8>) {
        details.key("index").integer(self.detail_count).raw("}");
        self.detail_count += 1;
    }
}
