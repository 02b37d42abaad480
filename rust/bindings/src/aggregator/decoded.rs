//! The chunks that `DeltaAggregator` takes already decoded.

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use tokenwire_core::model::event::Sink;
use tokenwire_core::pipeline::aggregate::{Aggregator, SideEvent};

use crate::arguments::{self, Any};
use crate::errors::wrong_type;
use crate::imports;
use crate::to_json::{Strictness, encode};

/// A chunk as JSON, or the named event or error that an `Annotated` holds.
pub enum Decoded {
    Chunk(Vec<u8>),
    Event(SideEvent),
}

impl Decoded {
    /// Reads the argument `name`, or says that it must be `wanted`.
    pub fn read(name: &str, wanted: &str, given: &Any<'_>) -> PyResult<Self> {
        if given.is_instance_of::<PyDict>() || !imports::ANNOTATED.is_class_of(given)? {
            return chunk_json(name, wanted, given).map(Self::Chunk);
        }
        let parts = imports::UNPACK_ANNOTATED.call(given.py(), (given,))?;
        let (event, data, id) = (parts.get_item(0)?, parts.get_item(1)?, parts.get_item(2)?);
        if event.is_none() {
            return chunk_json("an Annotated's data", "a dict or an SDK chunk", &data)
                .map(Self::Chunk);
        }
        let data = if data.is_none() { Vec::new() } else { encode(&data, Strictness::Lossless)? };
        Ok(Self::Event(SideEvent {
            name: arguments::text("event", &event)?.into_owned(),
            data: String::from_utf8_lossy(&data).into_owned(),
            id: arguments::optional_text("id", (!id.is_none()).then_some(&id))?.map(Into::into),
            comments: arguments::texts("comment", &parts.get_item(3)?)?,
        }))
    }

    pub fn push_to(&self, aggregator: &mut Aggregator, sink: &mut impl Sink) {
        match self {
            Self::Chunk(json) => aggregator.push(json, sink),
            Self::Event(event) => aggregator.push_event(event, sink),
        }
    }
}

fn chunk_json(name: &str, wanted: &str, chunk: &Any<'_>) -> PyResult<Vec<u8>> {
    // `None` is what the `openai` package makes of a `data: null` frame.
    if chunk.is_none() {
        return Ok(b"null".to_vec());
    }
    match encode(chunk, Strictness::Lossless) {
        Ok(text) if text.starts_with(b"{") => Ok(text),
        Err(error) if chunk.is_instance_of::<PyDict>() => Err(error),
        // The object's own conversion failed or was interrupted, which says nothing of its type.
        Err(error) if !error.is_instance_of::<PyTypeError>(chunk.py()) => Err(error),
        _ => Err(wrong_type(name, wanted, chunk)),
    }
}
