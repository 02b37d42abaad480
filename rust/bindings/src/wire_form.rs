//! The wire form of the dataclasses of `tokenwire._types.responses`, for `to_dict` and `to_json`.
//!
//! Those are called *parts* here. A caller may have edited or subclassed one, so its attributes are
//! read anew each time. [`members`] alone decides what a part's object holds, and both forms use it.

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBytes, PyDict, PyInt, PyList, PyString, PyType};
use tokenwire_core::syntax::json::write::Json;

use crate::arguments::Any;
use crate::extra::read_extra;
use crate::imports;
use crate::logprobs::Logprobs;
use crate::to_json::{Encoder, RawJson, Strictness, check_depth};

/// The classes whose wire form differs from their attributes.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Plain,
    Response,
    ChatChoice,
    CompletionChoice,
    Message,
    ToolCall,
}

/// What is the same for all parts of one class.
#[pyclass(frozen)]
struct Layout {
    kind: Kind,
    /// The name of each field that is a member, and whether it is written even when it is `None`.
    fields: Vec<(Py<PyString>, bool)>,
    /// `extra` is the property that calls [`read_extra`], which is quicker to call directly.
    has_lazy_extra: bool,
}

impl Layout {
    /// The layout of the value's class, if it is a part.
    fn of<'py>(value: &Any<'py>) -> PyResult<Option<Bound<'py, Self>>> {
        static BY_CLASS: PyOnceLock<Py<PyDict>> = PyOnceLock::new();
        let (py, class) = (value.py(), value.get_type());
        let by_class = BY_CLASS.get_or_init(py, || PyDict::new(py).unbind()).bind(py);
        if let Some(layout) = by_class.get_item(&class)? {
            return Ok(Some(layout.cast_into()?));
        }
        if !class.is_subclass(imports::PART.get(py)?)? {
            return Ok(None);
        }
        let layout = Bound::new(py, Self::find(&class)?)?;
        by_class.set_item(class, &layout)?;
        Ok(Some(layout))
    }

    #[cold]
    fn find(class: &Bound<'_, PyType>) -> PyResult<Self> {
        let (py, mut kind, mut fields) = (class.py(), Kind::Plain, Vec::new());
        for (base, its_kind) in [
            (&imports::RESPONSE, Kind::Response),
            (&imports::CHAT_CHOICE, Kind::ChatChoice),
            (&imports::COMPLETION_CHOICE, Kind::CompletionChoice),
            (&imports::MESSAGE, Kind::Message),
            (&imports::TOOL_CALL, Kind::ToolCall),
        ] {
            if class.is_subclass(base.get(py)?)? {
                kind = its_kind;
            }
        }
        let required = class.getattr("_required")?;
        for field in imports::DATACLASS_FIELDS.call(py, (class,))?.try_iter()? {
            let name: String = field?.getattr("name")?.extract()?;
            if name != "extra" && !(kind == Kind::Message && name == "reasoning_field") {
                fields.push((PyString::intern(py, &name).unbind(), required.contains(&name)?));
            }
        }
        let ours = imports::READ_EXTRA.get(py)?;
        let getter = class.getattr("extra").and_then(|property| property.getattr("fget"));
        Ok(Self { kind, fields, has_lazy_extra: getter.is_ok_and(|it| it.is(ours)) })
    }
}

/// What a part's wire form takes from the part that holds it.
#[derive(Clone, Default)]
struct Context<'py> {
    depth: usize,
    raw_logprobs: bool,
    /// vLLM's chat responses give the prompt once, at the top, and each choice only borrows it.
    shared_prompt: Option<Any<'py>>,
    has_legacy_logprobs: bool,
    is_custom_call: bool,
}

impl Context<'_> {
    fn within_list(&self) -> PyResult<Self> {
        check_depth(self.depth)?;
        Ok(Self { depth: self.depth + 1, ..self.clone() })
    }
}

/// One member of a part's object. An extra's value is plain data, and is not looked into.
struct Member<'py> {
    key: Any<'py>,
    value: Any<'py>,
    is_extra: bool,
}

struct Members<'py>(Vec<Member<'py>>);

impl<'py> Members<'py> {
    fn push(&mut self, key: &Bound<'py, PyString>, value: Any<'py>) {
        self.0.push(Member { key: key.clone().into_any(), value, is_extra: false });
    }

    /// The position of a field. Their names are interned, and so must `key` be.
    fn position(&self, key: &Bound<'py, PyString>) -> Option<usize> {
        self.0.iter().position(|member| member.key.is(key))
    }

    fn remove(&mut self, key: &Bound<'py, PyString>) -> Option<Any<'py>> {
        Some(self.0.remove(self.position(key)?).value)
    }

    fn rename(&mut self, key: &Bound<'py, PyString>, new_key: &Bound<'py, PyString>) {
        if let Some(position) = self.position(key) {
            self.0[position].key = new_key.clone().into_any();
        }
    }

    /// An extra takes the place of a field that is `None`, and gives way to any other.
    fn add_extras(&mut self, extras: &Bound<'py, PyDict>) -> PyResult<()> {
        let fields = self.0.len();
        // A copy, because iterating over a dict that something changes meanwhile would panic.
        for (key, value) in extras.copy()? {
            let name = key.cast::<PyString>().ok().and_then(|key| key.to_str().ok());
            let is_named_so = |field: &&mut Member<'py>| {
                field.key.cast::<PyString>().is_ok_and(|it| name.is_some_and(|name| it == name))
            };
            match self.0[..fields].iter_mut().find(is_named_so) {
                Some(field) if !field.value.is_none() && !field.is_extra => {}
                Some(field) => (field.value, field.is_extra) = (value, true),
                None => self.0.push(Member { key, value, is_extra: true }),
            }
        }
        Ok(())
    }
}

/// The members of a part's object, in order, and the context of the parts among them.
fn members<'py>(
    part: &Any<'py>,
    layout: &Layout,
    outer: &Context<'py>,
) -> PyResult<(Members<'py>, Context<'py>)> {
    check_depth(outer.depth)?;
    let py = part.py();
    let mut members = Members(Vec::with_capacity(layout.fields.len() + 4));
    for (name, is_required) in &layout.fields {
        let value = part.getattr(name)?;
        if *is_required || !value.is_none() {
            members.push(name.bind(py), value);
        }
    }
    let extras = match layout.has_lazy_extra {
        true => read_extra(part)?,
        false => part.getattr(intern!(py, "extra"))?,
    };
    let extras = match extras.cast_into::<PyDict>() {
        Ok(dict) => dict,
        Err(other) => py.get_type::<PyDict>().call1((other.into_inner(),))?.cast_into()?,
    };
    let mut inner =
        Context { depth: outer.depth + 1, raw_logprobs: outer.raw_logprobs, ..Context::default() };
    let prompt = intern!(py, "prompt_token_ids");
    match layout.kind {
        Kind::Response => {
            let (id, object) = (intern!(py, "id"), intern!(py, "object"));
            if members.position(id).is_none() {
                members.0.insert(
                    0,
                    Member {
                        key: id.clone().into_any(),
                        value: py.None().into_bound(py),
                        is_extra: false,
                    },
                );
            }
            // It counts as an extra so that a real one of this name replaces it.
            let (key, value) = (object.clone().into_any(), part.getattr(object)?);
            members.0.insert(1, Member { key, value, is_extra: true });
            inner.shared_prompt = extras.get_item(prompt)?;
        }
        Kind::ChatChoice | Kind::CompletionChoice => {
            inner.has_legacy_logprobs = layout.kind == Kind::CompletionChoice;
            if let (Some(shared), Some(position)) = (&outer.shared_prompt, members.position(prompt))
                && let own = &members.0[position].value
                && shared.is_truthy()?
                && (own.is(shared) || own.eq(shared)?)
            {
                members.remove(prompt);
            }
        }
        Kind::Message => {
            let long = intern!(py, "reasoning_content");
            if let Some(position) = members.position(long)
                && let key = part.getattr(intern!(py, "reasoning_field"))?
                && key.ne(long)?
            {
                members.push(intern!(py, "reasoning"), members.0[position].value.clone());
                if key.ne(intern!(py, "both"))? {
                    members.remove(long);
                }
            }
        }
        Kind::ToolCall if part.getattr(intern!(py, "type"))?.eq(intern!(py, "custom"))? => {
            members.rename(intern!(py, "function"), intern!(py, "custom"));
            inner.is_custom_call = true;
        }
        Kind::Plain if outer.is_custom_call => {
            members.rename(intern!(py, "arguments"), intern!(py, "input"));
        }
        Kind::ToolCall | Kind::Plain => {}
    }
    if !extras.is_empty() {
        members.add_extras(&extras)?;
    }
    Ok((members, inner))
}

/// What the value of a field is.
enum Value<'a, 'py> {
    Part(Bound<'py, Layout>),
    Parts(&'a Bound<'py, PyList>),
    Logprobs(&'a Logprobs),
    Data,
}

impl<'a, 'py> Value<'a, 'py> {
    #[inline]
    fn of(value: &'a Any<'py>) -> PyResult<Self> {
        Ok(
            if value.is_exact_instance_of::<PyString>()
                || value.is_exact_instance_of::<PyInt>()
                || value.is_none()
            {
                Self::Data
            } else if let Ok(list) = value.cast::<PyList>() {
                match list.iter().next() {
                    Some(first) if Layout::of(&first)?.is_some() => Self::Parts(list),
                    _ => Self::Data,
                }
            } else if let Ok(logprobs) = value.cast_exact::<Logprobs>() {
                Self::Logprobs(logprobs.get())
            } else {
                Layout::of(value)?.map_or(Self::Data, Self::Part)
            },
        )
    }
}

fn to_object<'py>(value: &Any<'py>, context: &Context<'py>) -> PyResult<Any<'py>> {
    let py = value.py();
    match Value::of(value)? {
        Value::Part(layout) => {
            let ((members, inner), dict) =
                (members(value, layout.get(), context)?, PyDict::new(py));
            for Member { key, value, is_extra } in members.0 {
                dict.set_item(key, if is_extra { value } else { to_object(&value, &inner)? })?;
            }
            Ok(dict.into_any())
        }
        Value::Parts(list) => {
            let (inner, items) = (context.within_list()?, PyList::empty(py));
            list.iter().try_for_each(|item| items.append(to_object(&item, &inner)?))?;
            Ok(items.into_any())
        }
        Value::Logprobs(logprobs) if context.raw_logprobs => {
            Ok(Bound::new(py, RawJson(logprobs.json(context.has_legacy_logprobs)))?.into_any())
        }
        Value::Logprobs(logprobs) => logprobs.to_dict(py, context.has_legacy_logprobs),
        Value::Data => Ok(match value.cast::<PyList>() {
            Ok(list) => list.get_slice(0, list.len()).into_any(),
            Err(_) => value.clone(),
        }),
    }
}

fn write<'py>(value: &Any<'py>, context: &Context<'py>, json: &mut Encoder) -> PyResult<()> {
    match Value::of(value)? {
        Value::Part(layout) => {
            let (members, inner) = members(value, layout.get(), context)?;
            json.out.raw("{");
            for Member { key, value, is_extra } in &members.0 {
                json.key(key)?;
                if *is_extra {
                    json.value(value, inner.depth)?
                } else {
                    write(value, &inner, json)?
                }
            }
            json.out.raw("}");
        }
        Value::Parts(list) => {
            let inner = context.within_list()?;
            json.out.raw("[");
            for item in list {
                json.out.comma();
                write(&item, &inner, json)?;
            }
            json.out.raw("]");
        }
        Value::Logprobs(logprobs) => _ = json.out.raw(logprobs.json(context.has_legacy_logprobs)),
        Value::Data => json.value(value, context.depth)?,
    }
    Ok(())
}

/// A part's wire form as dicts and lists. With `raw_logprobs`, those stay JSON text for `dumps`.
#[pyfunction]
#[pyo3(signature = (part, /, *, raw_logprobs = false))]
pub fn wire_dict<'py>(part: &Any<'py>, raw_logprobs: bool) -> PyResult<Any<'py>> {
    to_object(part, &Context { raw_logprobs, ..Context::default() })
}

/// A part's wire form as compact, strict JSON.
#[pyfunction]
#[pyo3(signature = (part, /))]
pub fn wire_json<'py>(part: &Any<'py>) -> PyResult<Bound<'py, PyBytes>> {
    let mut json = Encoder { out: Vec::with_capacity(1024), strictness: Strictness::Strict };
    write(part, &Context::default(), &mut json)?;
    Ok(PyBytes::new(part.py(), &json.out))
}
