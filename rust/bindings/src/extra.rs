//! The `extra` of a response, a choice or a message, whose objects are made when it is first read.
//!
//! Providers add large objects that few callers look at, and making them can take as long as reading
//! the whole stream. Until then the slot holds their JSON. `tokenwire._types.responses` makes `extra` a
//! property that reads the slot through [`read_extra`].

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::critical_section::with_critical_section;
use tokenwire_core::model::response::Field;
use tokenwire_core::syntax::json::write::Json;

use crate::arguments::Any;
use crate::from_json::trusted_value;

/// The JSON object of an `extra` that has not been read.
#[pyclass(frozen, module = "tokenwire._native")]
struct UnreadExtra(Vec<u8>);

/// What stands in the slot for these members until they are read.
pub fn unread<'py, 'f>(
    py: Python<'py>,
    members: impl Iterator<Item = (&'f [u8], &'f Field)>,
) -> PyResult<Any<'py>> {
    let mut text = Vec::with_capacity(1000);
    text.raw("{");
    members.for_each(|(key, field)| field.write(text.key(key)));
    text.raw("}");
    Ok(Bound::new(py, UnreadExtra(text))?.into_any())
}

/// The fields that OpenAI does not define.
#[pyfunction]
#[pyo3(signature = (part, /))]
pub fn read_extra<'py>(part: &Any<'py>) -> PyResult<Any<'py>> {
    let slot = intern!(part.py(), "_extra");
    let held = part.getattr(slot)?;
    let Ok(unread) = held.cast_exact::<UnreadExtra>() else { return Ok(held) };
    let dict = trusted_value(part.py(), &unread.get().0)?;
    // Another thread may have read or set it meanwhile, and all callers must get the same dict.
    with_critical_section(part, || {
        if part.getattr(slot)?.is(&held) {
            part.setattr(slot, dict)?;
        }
        part.getattr(slot)
    })
}
