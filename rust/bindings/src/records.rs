//! Makes instances of the package's slotted dataclasses without running their `__init__`, which
//! only stores its arguments and takes four times as long, and reads them without looking up names.

use pyo3::exceptions::PyTypeError;
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::sync::critical_section::with_critical_section;
use pyo3::types::PyType;

use crate::arguments::Any;
use crate::imports::{self, Import};

/// A dataclass whose first `N` fields are given. Any others get their defaults.
pub struct Record<const N: usize> {
    class: &'static Import,
    layout: PyOnceLock<Layout<N>>,
}

struct Layout<const N: usize> {
    class: Py<PyType>,
    offsets: [isize; N],
    /// The offset and default of each field after the first `N`.
    defaults: Vec<(isize, Py<PyAny>)>,
}

/// The first `N` fields of one instance.
pub struct Slots<'a, 'py, const N: usize> {
    instance: &'a Any<'py>,
    offsets: &'a [isize; N],
}

impl<'py, const N: usize> Slots<'_, 'py, N> {
    /// The field at `position`, unless it has been deleted.
    #[inline(always)]
    pub fn get(&self, position: usize) -> Option<Any<'py>> {
        let Self { instance, offsets } = *self;
        // SAFETY: the offset is that of an object slot of the instance's class, which is null or
        // holds a reference. Whoever replaces that needs the GIL or the same critical section.
        with_critical_section(instance, || unsafe {
            let slot = instance.as_ptr().byte_offset(offsets[position]);
            Bound::from_borrowed_ptr_or_opt(instance.py(), slot.cast::<*mut ffi::PyObject>().read())
        })
    }
}

/// Converts values to an array of Python objects.
macro_rules! fields {
    ($py:expr, [$($field:expr),+ $(,)?]) => {
        [$(pyo3::IntoPyObjectExt::into_bound_py_any($field, $py)?),+]
    };
}

/// Calls [`Record::make`] with values that convert to Python.
macro_rules! record {
    ($record:expr, $py:expr, $values:tt) => {
        $record.make($py, $crate::records::fields!($py, $values))
    };
}
pub(crate) use {fields, record};

/// Whether the `known` references to `object` are all that there are.
#[inline(always)]
pub fn is_unshared(object: &Any<'_>, known: isize) -> bool {
    // SAFETY: `object` is alive.
    unsafe { ffi::Py_REFCNT(object.as_ptr()) == known }
}

impl<const N: usize> Record<N> {
    pub const fn new(class: &'static Import) -> Self {
        Self { class, layout: PyOnceLock::new() }
    }

    #[inline]
    pub fn make<'py>(&self, py: Python<'py>, fields: [Any<'py>; N]) -> PyResult<Any<'py>> {
        let layout = self.layout.get_or_try_init(py, || self.find_layout(py))?;
        // SAFETY: each offset is that of an object slot of `class` itself. The new instance's
        // slots are null and no one else has it yet; each slot takes over one reference.
        unsafe {
            let instance = ffi::PyType_GenericAlloc(layout.class.as_ptr().cast(), 0);
            let instance = Bound::from_owned_ptr_or_err(py, instance)?;
            let slot = |offset| instance.as_ptr().byte_offset(offset).cast::<*mut ffi::PyObject>();
            for (&offset, field) in layout.offsets.iter().zip(fields) {
                slot(offset).write(field.into_ptr());
            }
            for (offset, default) in &layout.defaults {
                slot(*offset).write(default.clone_ref(py).into_ptr());
            }
            Ok(instance)
        }
    }

    /// Gives `instance` these fields, if it is of this very class and its `known` references are all
    /// that there are. Otherwise the fields are handed back.
    #[inline(always)]
    pub fn refill<'py>(
        &self,
        instance: &Any<'py>,
        known: isize,
        fields: [Any<'py>; N],
    ) -> Option<[Any<'py>; N]> {
        let py = instance.py();
        let fits = |layout: &&Layout<N>| {
            layout.defaults.is_empty() && instance.is_exact_instance(layout.class.bind(py))
        };
        let Some(layout) =
            self.layout.get(py).filter(fits).filter(|_| is_unshared(instance, known))
        else {
            return Some(fields);
        };
        for (&offset, field) in layout.offsets.iter().zip(fields) {
            // SAFETY: the offset is that of an object slot of the instance's class, and no one else
            // has the instance. The slot takes over one reference, and gives up its own unless the
            // attribute had been deleted.
            unsafe {
                let slot = instance.as_ptr().byte_offset(offset).cast::<*mut ffi::PyObject>();
                ffi::Py_XDECREF(slot.replace(field.into_ptr()));
            }
        }
        None
    }

    /// The fields of `instance`, if it is of this very class. A subclass might compute them.
    #[inline(always)]
    pub fn slots<'a, 'py>(&'a self, instance: &'a Any<'py>) -> Option<Slots<'a, 'py, N>> {
        let py = instance.py();
        let Layout { class, offsets, .. } =
            self.layout.get_or_try_init(py, || self.find_layout(py)).ok()?;
        (instance.get_type_ptr() == class.as_ptr().cast()).then_some(Slots { instance, offsets })
    }

    #[inline]
    pub fn is_class_of(&self, object: &Any<'_>) -> PyResult<bool> {
        let py = object.py();
        object.is_instance(self.layout.get_or_try_init(py, || self.find_layout(py))?.class.bind(py))
    }

    #[cold]
    fn find_layout(&self, py: Python<'_>) -> PyResult<Layout<N>> {
        let class = self.class.get(py)?.clone().cast_into::<PyType>()?;
        let fields: Vec<Any<'_>> = imports::DATACLASS_FIELDS.call(py, (&class,))?.extract()?;
        let Some((given, others)) = fields.split_first_chunk::<N>() else {
            return Err(PyTypeError::new_err(format!(
                "{} has fewer than {N} fields",
                self.class.name
            )));
        };
        let mut offsets = [0; N];
        for (offset, field) in offsets.iter_mut().zip(given) {
            *offset = self.slot_offset(&class, field)?;
        }
        let mut defaults = Vec::new();
        for field in others {
            let default = field.getattr("default")?;
            if default.is(imports::DATACLASS_MISSING.get(py)?) {
                let name = field.getattr("name")?;
                let message = format!("{}.{name} has no constant default", self.class.name);
                return Err(PyTypeError::new_err(message));
            }
            defaults.push((self.slot_offset(&class, field)?, default.unbind()));
        }
        Ok(Layout { class: class.unbind(), offsets, defaults })
    }

    fn slot_offset(&self, class: &Bound<'_, PyType>, field: &Any<'_>) -> PyResult<isize> {
        let name: String = field.getattr("name")?.extract()?;
        // A field that is read through a property has its slot under a private name.
        let slot = class.getattr(format!("_{name}")).or_else(|_| class.getattr(&name))?;
        let slot_type = imports::MEMBER_DESCRIPTOR.get(class.py())?;
        if !slot.is_exact_instance(slot_type)
            || !class.is_subclass(&slot.getattr("__objclass__")?)?
        {
            return Err(PyTypeError::new_err(format!("{}.{name} is not a slot", self.class.name)));
        }
        // SAFETY: `slot` has just been checked to be a member descriptor.
        Ok(unsafe { (*(*slot.as_ptr().cast::<ffi::PyMemberDescrObject>()).d_member).offset })
    }
}
