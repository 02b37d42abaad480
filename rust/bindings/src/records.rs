//! Making instances of the package's slotted dataclasses without running their `__init__`, which
//! only stores its arguments and takes four times as long.

use pyo3::exceptions::PyTypeError;
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyType;

use crate::arguments::Any;

/// A dataclass with `N` fields.
pub struct Record<const N: usize> {
    module: &'static str,
    name: &'static str,
    layout: PyOnceLock<(Py<PyType>, [isize; N])>,
}

/// Calls [`Record::make`] with values that convert to Python.
macro_rules! record {
    ($record:expr, $py:expr, [$($field:expr),+ $(,)?]) => {
        $record.make($py, [$(pyo3::IntoPyObjectExt::into_bound_py_any($field, $py)?),+])
    };
}
pub(crate) use record;

impl<const N: usize> Record<N> {
    pub const fn new(module: &'static str, name: &'static str) -> Self {
        Self { module, name, layout: PyOnceLock::new() }
    }

    #[inline]
    pub fn make<'py>(&self, py: Python<'py>, fields: [Any<'py>; N]) -> PyResult<Any<'py>> {
        let (class, offsets) = self.layout.get_or_try_init(py, || self.find_layout(py))?;
        // SAFETY: each offset is that of an object slot of `class` itself. The new instance's
        // slots are null and no one else has it yet; each slot takes over one reference.
        unsafe {
            let instance = ffi::PyType_GenericAlloc(class.as_ptr().cast(), 0);
            let instance = Bound::from_owned_ptr_or_err(py, instance)?;
            for (&offset, field) in offsets.iter().zip(fields) {
                instance
                    .as_ptr()
                    .byte_offset(offset)
                    .cast::<*mut ffi::PyObject>()
                    .write(field.into_ptr());
            }
            Ok(instance)
        }
    }

    #[inline]
    pub fn is_class_of(&self, object: &Any<'_>) -> PyResult<bool> {
        let py = object.py();
        object.is_instance(self.layout.get_or_try_init(py, || self.find_layout(py))?.0.bind(py))
    }

    #[cold]
    fn find_layout(&self, py: Python<'_>) -> PyResult<(Py<PyType>, [isize; N])> {
        let class = py.import(self.module)?.getattr(self.name)?.cast_into::<PyType>()?;
        let names: [String; N] = class.getattr("__match_args__")?.extract()?;
        let slot_type = py.import("types")?.getattr("MemberDescriptorType")?;
        let mut offsets = [0; N];
        for (offset, name) in offsets.iter_mut().zip(names) {
            let slot = class.getattr(&name)?;
            if !slot.is_exact_instance(&slot_type)
                || !class.is_subclass(&slot.getattr("__objclass__")?)?
            {
                return Err(PyTypeError::new_err(format!("{}.{name} is not a slot", self.name)));
            }
            // SAFETY: `slot` has just been checked to be a member descriptor.
            *offset =
                unsafe { (*(*slot.as_ptr().cast::<ffi::PyMemberDescrObject>()).d_member).offset };
        }
        Ok((class.unbind(), offsets))
    }
}
