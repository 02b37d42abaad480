//! Numbers from Python: scalars, nested sequences, and buffers of any stride and byte order.

use std::ops::Range;

use pyo3::buffer::PyUntypedBuffer;
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{
    PyBool, PyByteArray, PyBytes, PyDict, PyFloat, PyInt, PyList, PyString, PyTuple,
};

use crate::arguments::{Any, attempt, iterate};
use crate::errors::wrong_type;
use crate::imports;

/// More numbers than any step has. A broadcast array can claim a size that no memory holds.
const MAX_ITEMS: usize = 1 << 28;

pub trait Number: Copy + Default {
    const WANTED: &'static str;
    /// What `None` or a masked item stands for.
    const PADDING: Self;
    const TAKES_FLOATS: bool;

    fn from_integer(value: i64) -> Self;
    fn from_float(value: f64) -> Self;
}

impl Number for i64 {
    const WANTED: &'static str = "integers";
    const PADDING: Self = -1;
    const TAKES_FLOATS: bool = false;

    fn from_integer(value: i64) -> Self {
        value
    }

    fn from_float(value: f64) -> Self {
        value as Self
    }
}

impl Number for f64 {
    const WANTED: &'static str = "numbers";
    const PADDING: Self = Self::NAN;
    const TAKES_FLOATS: bool = true;

    fn from_integer(value: i64) -> Self {
        value as Self
    }

    fn from_float(value: f64) -> Self {
        value
    }
}

/// Up to two dimensions, row by row.
#[derive(Debug, Default)]
pub struct Array<T> {
    pub items: Vec<T>,
    pub dimensions: usize,
    /// The length of the last dimension, unless there are `bounds`.
    pub width: usize,
    /// For rows that differ in length or are all empty: where each starts, and where the last ends.
    pub bounds: Vec<usize>,
}

impl<T: Number> Array<T> {
    /// Where a row is in `items`.
    #[inline]
    pub fn row(&self, row: usize) -> Range<usize> {
        match &*self.bounds {
            [] => row * self.width..(row + 1) * self.width,
            bounds => bounds[row]..bounds[row + 1],
        }
    }

    pub fn has_height(&self, rows: usize) -> bool {
        match self.bounds.len() {
            0 => self.items.len() == rows * self.width,
            bounds => bounds == rows + 1,
        }
    }

    pub fn read(name: &str, given: &Any<'_>) -> PyResult<Self> {
        Self::read_within(name, given, 2)
    }

    /// A number or one dimension of them.
    pub fn read_flat(name: &str, given: &Any<'_>) -> PyResult<Vec<T>> {
        Ok(Self::read_within(name, given, 1)?.items)
    }

    fn read_within(name: &str, given: &Any<'_>, dimensions: usize) -> PyResult<Self> {
        if let Some(number) = plain_number(given) {
            return Ok(Self::scalar(number));
        }
        let array = if let Ok(list) = given.cast::<PyList>() {
            Self::from_items(name, list.iter(), dimensions)?
        } else if let Ok(tuple) = given.cast::<PyTuple>() {
            Self::from_items(name, tuple.iter(), dimensions)?
        } else {
            Self::from_other(name, given, dimensions)?
        };
        if array.dimensions > dimensions { Err(too_deep(name)) } else { Ok(array) }
    }

    fn scalar(number: T) -> Self {
        Self { items: vec![number], dimensions: 0, width: 1, bounds: Vec::new() }
    }

    fn from_other(name: &str, given: &Any<'_>, dimensions: usize) -> PyResult<Self> {
        let refused = given.is_instance_of::<PyBool>()
            || given.is_instance_of::<PyString>()
            || given.is_instance_of::<PyBytes>()
            || given.is_instance_of::<PyByteArray>()
            || given.is_instance_of::<PyDict>();
        if refused {
            return Err(wrong_type(name, T::WANTED, given));
        }
        if given.is_instance_of::<PyInt>() {
            let integer =
                given.extract().map_err(|_| PyValueError::new_err(format!("{name} is too large")));
            return Ok(Self::scalar(T::from_integer(integer?)));
        }
        if let Some(buffer) = attempt(given.py(), PyUntypedBuffer::get(given))?
            && !is_masked_array(given)?
        {
            return Self::from_buffer(name, &buffer);
        }
        // Tensors and numpy's scalars. A masked array lists its masked items as `None`.
        match attempt(given.py(), given.call_method0("tolist"))? {
            Some(plain) if !plain.hasattr("tolist")? => Self::read_within(name, &plain, dimensions),
            _ => {
                let items = iterate(name, T::WANTED, given)?;
                Self::from_items(name, items.collect::<PyResult<Vec<_>>>()?.into_iter(), dimensions)
            }
        }
    }

    fn from_items<'py>(
        name: &str,
        items: impl ExactSizeIterator<Item = Any<'py>>,
        dimensions: usize,
    ) -> PyResult<Self> {
        let inner = dimensions.checked_sub(1).ok_or_else(|| too_deep(name))?;
        let (height, mut nones) = (items.len(), 0);
        let (mut numbers, mut cells, mut bounds) =
            (Vec::with_capacity(height), Vec::new(), Vec::new());
        for (position, item) in items.enumerate() {
            if let Some(number) = plain_number(&item) {
                numbers.push(number);
            } else if item.is_none() {
                numbers.push(T::PADDING);
                nones += 1;
            } else {
                match Self::read_within(name, &item, inner)? {
                    scalar if scalar.dimensions == 0 => numbers.extend(scalar.items),
                    row => {
                        bounded(name, 1, cells.len() + row.items.len())?;
                        // Among rows, `None` is an empty one.
                        bounds.resize(position + 1, cells.len());
                        cells.extend(row.items);
                    }
                }
            }
        }
        if bounds.is_empty() {
            return Ok(Self { width: numbers.len(), items: numbers, dimensions: 1, bounds });
        }
        if numbers.len() > nones {
            return Err(PyValueError::new_err(format!("{name} mixes numbers and rows")));
        }
        bounds.resize(height + 1, cells.len());
        let width = bounds[1];
        if width > 0 && bounds.windows(2).all(|row| row[1] - row[0] == width) {
            bounds.clear();
        }
        Ok(Self { items: cells, dimensions: 2, width, bounds })
    }

    fn from_buffer(name: &str, buffer: &PyUntypedBuffer) -> PyResult<Self> {
        let (height, width) = match *buffer.shape() {
            [] => (1, 1),
            [width] => (1, width),
            [height, width] => (height, width),
            _ => return Err(too_deep(name)),
        };
        let mut items = Vec::with_capacity(bounded(name, height, width)?);
        let (big_endian, code) = match *buffer.format().to_bytes() {
            [b'>' | b'!', code] => (true, code),
            [b'<', code] => (false, code),
            [b'@' | b'=', code] | [code] => (cfg!(target_endian = "big"), code),
            _ => (false, 0),
        };
        let grid = Grid { buffer, height, width, big_endian };
        let (integer, float) = (T::from_integer, T::from_float);
        let (signed, unsigned) = (b"bhilqn".contains(&code), b"BHILQN".contains(&code));
        match (buffer.item_size(), code) {
            _ if height * width == 0 => {}
            _ if buffer.suboffsets().is_some() => {
                return Err(PyTypeError::new_err(format!("{name} is indirect")));
            }
            (8, _) if signed => grid.copy(&mut items, |b| integer(i64::from_le_bytes(b))),
            (4, _) if signed => grid.copy(&mut items, |b| integer(i32::from_le_bytes(b).into())),
            (2, _) if signed => grid.copy(&mut items, |b| integer(i16::from_le_bytes(b).into())),
            (1, _) if signed => grid.copy(&mut items, |b| integer(i8::from_le_bytes(b).into())),
            (8, _) if unsigned => {
                grid.copy(&mut items, |b| {
                    integer(u64::from_le_bytes(b).try_into().unwrap_or(i64::MAX))
                });
            }
            (4, _) if unsigned => grid.copy(&mut items, |b| integer(u32::from_le_bytes(b).into())),
            (2, _) if unsigned => grid.copy(&mut items, |b| integer(u16::from_le_bytes(b).into())),
            (1, _) if unsigned => grid.copy(&mut items, |[byte]| integer(byte.into())),
            (8, b'd') if T::TAKES_FLOATS => grid.copy(&mut items, |b| float(f64::from_le_bytes(b))),
            (4, b'f') if T::TAKES_FLOATS => {
                grid.copy(&mut items, |b| float(f32::from_le_bytes(b).into()))
            }
            _ => {
                let wanted = if T::TAKES_FLOATS { "float32 or float64" } else { "an integer type" };
                let found = buffer.format().to_string_lossy();
                return Err(PyTypeError::new_err(format!(
                    "{name} must be of {wanted}, not of format {found:?}"
                )));
            }
        }
        Ok(Self { items, dimensions: buffer.dimensions(), width, bounds: Vec::new() })
    }
}

/// Such an array's buffer has its items without their mask.
fn is_masked_array(given: &Any<'_>) -> PyResult<bool> {
    Ok(!given.is_exact_instance(imports::NDARRAY.get(given.py())?)
        && imports::MASKED_ARRAY.is_class_of(given)?)
}

struct Grid<'a> {
    buffer: &'a PyUntypedBuffer,
    height: usize,
    width: usize,
    big_endian: bool,
}

impl Grid<'_> {
    /// `N` is the buffer's item size. `convert` gets little-endian bytes.
    #[inline]
    fn copy<T, const N: usize>(&self, items: &mut Vec<T>, convert: impl Fn([u8; N]) -> T) {
        let (row_stride, stride) = match *self.buffer.strides() {
            [row_stride, stride] => (row_stride, stride),
            [stride] => (0, stride),
            _ => (0, 0),
        };
        let start = self.buffer.buf_ptr().cast::<[u8; N]>();
        for row in 0..self.height as isize {
            items.extend((0..self.width as isize).map(|column| {
                // SAFETY: the exporter keeps an item of N bytes at every index within its shape
                // for as long as the buffer is held, and byte arrays need no alignment.
                let mut bytes =
                    unsafe { start.byte_offset(row * row_stride + column * stride).read() };
                if self.big_endian {
                    bytes.reverse();
                }
                convert(bytes)
            }));
        }
    }
}

#[inline]
pub fn plain_number<T: Number>(given: &Any<'_>) -> Option<T> {
    if given.is_exact_instance_of::<PyInt>() {
        return given.extract().ok().map(T::from_integer);
    }
    given
        .cast::<PyFloat>()
        .ok()
        .filter(|_| T::TAKES_FLOATS)
        .map(|float| T::from_float(float.value()))
}

/// One id, bare or as a list's only item: what an engine gives at nearly every step.
#[inline]
pub fn lone_id(given: &Any<'_>) -> Option<i64> {
    plain_number(given).or_else(|| {
        let list = given.cast_exact::<PyList>().ok().filter(|list| list.len() == 1)?;
        plain_number(&list.get_item(0).ok()?)
    })
}

fn bounded(name: &str, height: usize, width: usize) -> PyResult<usize> {
    let size = height.checked_mul(width).filter(|&size| size <= MAX_ITEMS);
    size.ok_or_else(|| PyValueError::new_err(format!("{name} has too many items")))
}

fn too_deep(name: &str) -> PyErr {
    PyValueError::new_err(format!("{name} has too many dimensions"))
}

/// Token ids: an int or one dimension of them, none negative.
pub fn token_ids(name: &str, given: &Any<'_>) -> PyResult<Vec<i64>> {
    let ids = Array::read_flat(name, given)?;
    check_ids(name, &ids).map(|()| ids)
}

pub fn check_ids(name: &str, ids: &[i64]) -> PyResult<()> {
    match ids.iter().find(|&&id| id < 0) {
        Some(id) => {
            Err(PyValueError::new_err(format!("{name} must not be negative, None or masked: {id}")))
        }
        None => Ok(()),
    }
}
