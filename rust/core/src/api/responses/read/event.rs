//! Parses one event, and tells from its type what it is.

use crate::Limits;
use crate::api::responses::item::PartKind;
use crate::syntax::json::{Reader, Result};
use crate::tokens::logprobs::{Budget, Logprobs};
use crate::{Error, syntax::json};

/// The members of an event, or of an unstreamed body, as JSON. One that is missing or `null` is empty.
#[derive(Clone, Copy, Debug, Default)]
pub struct WireEvent<'a> {
    pub kind: &'a [u8],
    pub sequence_number: &'a [u8],
    pub obfuscation: &'a [u8],
    pub output_index: &'a [u8],
    pub item_id: &'a [u8],
    /// Its `content_index` or `summary_index`.
    pub part_index: &'a [u8],
    pub delta: &'a [u8],
    /// The whole text of a part, under whichever name.
    pub text: &'a [u8],
    pub logprobs: &'a [u8],
    pub part: &'a [u8],
    pub annotation: &'a [u8],
    pub item: &'a [u8],
    pub response: &'a [u8],
    pub error: &'a [u8],
    /// The `message` or `detail` of an error that is not nested.
    pub message: &'a [u8],
    /// It has the members of a response object.
    pub is_response: bool,
}

impl<'a> WireEvent<'a> {
    pub fn read(reader: &mut Reader<'a>) -> Result<Self> {
        let mut event = Self::default();
        reader.object(|reader, key| {
            let value = reader.skip()?;
            let member = match &*key.bytes() {
                _ if value == b"null" => return Ok(()),
                b"type" => &mut event.kind,
                b"sequence_number" => &mut event.sequence_number,
                b"obfuscation" => &mut event.obfuscation,
                b"output_index" => &mut event.output_index,
                b"item_id" => &mut event.item_id,
                b"content_index" | b"summary_index" => &mut event.part_index,
                b"delta" => &mut event.delta,
                b"text" | b"refusal" | b"arguments" | b"input" => &mut event.text,
                b"logprobs" => &mut event.logprobs,
                b"part" => &mut event.part,
                b"annotation" => &mut event.annotation,
                b"item" => &mut event.item,
                b"response" => &mut event.response,
                b"error" => &mut event.error,
                b"message" | b"detail" => &mut event.message,
                key => {
                    event.is_response |=
                        key == b"output" || (key == b"object" && value == b"\"response\"");
                    return Ok(());
                }
            };
            *member = value;
            Ok(())
        })?;
        reader.end().map(|()| event)
    }
}

/// What an event's type means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Meaning {
    /// The response is under way.
    Running,
    /// The response has ended with this status, unless it says a worse one itself.
    Ended(&'static str),
    ItemAdded,
    ItemDone,
    PartAdded,
    PartDone,
    Delta(PartKind),
    TextDone(PartKind),
    Annotation,
    KeepAlive,
    Error,
    Unknown,
}

impl Meaning {
    pub fn of_type(name: &str) -> Self {
        let Some(name) = name.strip_prefix("response.") else {
            return match name {
                "error" => Self::Error,
                "keepalive" | "ping" => Self::KeepAlive,
                _ => Self::Unknown,
            };
        };
        match name.rsplit_once('.').unwrap_or((name, "")) {
            ("created" | "queued" | "in_progress", "") => Self::Running,
            ("completed" | "done", "") => Self::Ended("completed"),
            ("incomplete", "") => Self::Ended("incomplete"),
            ("failed", "") => Self::Ended("failed"),
            ("cancelled", "") => Self::Ended("cancelled"),
            ("error", "") => Self::Error,
            ("output_item", "added") => Self::ItemAdded,
            ("output_item", "done") => Self::ItemDone,
            ("content_part" | "reasoning_part" | "reasoning_summary_part", "added") => {
                Self::PartAdded
            }
            ("content_part" | "reasoning_part" | "reasoning_summary_part", "done") => {
                Self::PartDone
            }
            ("output_text.annotation" | "output_text_annotation", "added") => Self::Annotation,
            (part, "delta") => part_kind(part).map_or(Self::Unknown, Self::Delta),
            (part, "done") => part_kind(part).map_or(Self::Unknown, Self::TextDone),
            _ => Self::Unknown,
        }
    }
}

/// The kind of text that an event's type, or a part's, names.
pub fn part_kind(name: &str) -> Option<PartKind> {
    match name {
        "reasoning" => Some(PartKind::Reasoning),
        "summary_text" | "reasoning_summary" => Some(PartKind::Summary),
        _ => PartKind::ALL.into_iter().find(|kind| kind.event_name() == name),
    }
}

/// The logprobs of one piece of text.
pub struct Scores {
    pub rows: Logprobs,
    /// The same as chat's `logprobs` object.
    pub object: Vec<u8>,
}

impl Scores {
    /// Reads a checked `logprobs` list, unless it is missing or empty.
    pub fn read(list: &[u8], limits: &Limits) -> std::result::Result<Option<Self>, Error> {
        if !list.starts_with(b"[") || json::is_blank(list) {
            return Ok(None);
        }
        let (mut rows, object) = (Logprobs::default(), [b"{\"content\":", list, b"}"].concat());
        let mut reader = Reader::trusted(&object);
        match rows.read(&mut reader, Budget::new(limits)) {
            Ok(()) => Ok(Some(Self { rows, object })),
            Err(fault) => Err(reader.explain(fault, "the logprobs of a text", limits)),
        }
    }
}
