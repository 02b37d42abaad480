//! A fast path into the methods that are called once a token or an event.
//!
//! PyO3's argument handling costs about as much as their work. So a call with one positional
//! argument is first offered to a [`FastPath`], and any call that it declines goes to PyO3.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::OnceLock;

use pyo3::exceptions::PyTypeError;
use pyo3::panic::PanicException;
use pyo3::prelude::*;
use pyo3::pyclass::boolean_struct::False;
use pyo3::{PyClass, ffi};

use crate::arguments::Any;
use crate::imports;

/// Where a class keeps the function that PyO3 made for the method.
pub type Original = OnceLock<ffi::PyCFunctionFastWithKeywords>;

/// A fast path into one method. `M` tells apart the fast paths of a class that has several.
pub trait FastPath<M = ()>: PyClass<Frozen = False> {
    const METHOD: &'static str;

    fn original() -> &'static Original;

    /// The method's result, or nothing if the method itself should now be called.
    fn attempt<'py>(&mut self, _argument: &Any<'py>) -> Option<Any<'py>> {
        None
    }

    /// Like `attempt`, for a fast path that can fail after it has changed the object.
    #[inline(always)]
    fn try_attempt<'py>(&mut self, argument: &Any<'py>) -> Option<PyResult<Any<'py>>> {
        self.attempt(argument).map(Ok)
    }
}

/// Puts the fast path in front of the class's method, which keeps its signature and docstring.
pub fn install<T: FastPath<M>, M>(py: Python<'_>) -> PyResult<()> {
    let class = py.get_type::<T>();
    let method = class.getattr(T::METHOD)?;
    if !method.is_exact_instance(imports::METHOD_DESCRIPTOR.get(py)?) {
        return Err(PyTypeError::new_err(format!("{} is not a native method", T::METHOD)));
    }
    // SAFETY: `method` has just been checked to be a method descriptor. Its flags say which member
    // of the union is set, and `call` has that type. The new definition is never freed.
    let replacement = unsafe {
        let mut definition = *(*method.as_ptr().cast::<ffi::PyMethodDescrObject>()).d_method;
        if definition.ml_flags != ffi::METH_FASTCALL | ffi::METH_KEYWORDS
            || T::original().set(definition.ml_meth.PyCFunctionFastWithKeywords).is_err()
        {
            return Ok(());
        }
        definition.ml_meth.PyCFunctionFastWithKeywords = call::<T, M>;
        let definition = Box::leak(Box::new(definition));
        Bound::from_owned_ptr_or_err(py, ffi::PyDescr_NewMethod(class.as_type_ptr(), definition))?
    };
    class.setattr(T::METHOD, replacement)
}

unsafe extern "C" fn call<T: FastPath<M>, M>(
    this: *mut ffi::PyObject,
    arguments: *const *mut ffi::PyObject,
    count: ffi::Py_ssize_t,
    keywords: *mut ffi::PyObject,
) -> *mut ffi::PyObject {
    // SAFETY: CPython calls a method attached, with an instance of the descriptor's class and
    // `count` live arguments. `install` has set the original, which takes the same call.
    unsafe {
        if count == 1 && keywords.is_null() {
            let py = Python::assume_attached();
            let this = Borrowed::from_ptr(py, this).cast_unchecked::<T>();
            let argument = Borrowed::from_ptr(py, *arguments);
            let attempt = || PyClassGuardMut::try_from(&*this).ok()?.try_attempt(&argument);
            match catch_unwind(AssertUnwindSafe(attempt)) {
                Ok(Some(Ok(result))) => return result.into_ptr(),
                Ok(Some(Err(error))) => return raise(py, error),
                Ok(None) => {}
                Err(_) => return raise(py, PanicException::new_err("tokenwire has a bug")),
            }
        }
        T::original().get().unwrap_unchecked()(this, arguments, count, keywords)
    }
}

#[cold]
fn raise(py: Python<'_>, error: PyErr) -> *mut ffi::PyObject {
    error.restore(py);
    std::ptr::null_mut()
}
