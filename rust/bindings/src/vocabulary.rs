//! Gives Python the core's table of tokens as `Vocabulary`, and its incremental decoding of ids as
//! `Detokenizer`.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyString};
use tokenwire_core::tokens::vocabulary as core;

use crate::arguments::{self, Any};
use crate::arrays::{plain_number, token_ids};
use crate::errors::{OrRaise, wrong_type};
use crate::imports;

/// Each unused id takes room in the table, so one wild id in a mapping must not size it.
const MAX_UNUSED_IDS: usize = 1 << 20;

/// A tokenizer flattened to a table from each id to its bytes. It cannot encode text.
///
/// Make one with `from_file`, `from_tokenizer` or `from_bytes`, once for each model. It is
/// immutable, so threads can share it, and it can be pickled. `len()` gives the number of ids.
#[pyclass(frozen, module = "tokenwire")]
pub struct Vocabulary(pub Arc<core::Vocabulary>);

impl Vocabulary {
    pub fn shared(given: &Any<'_>) -> PyResult<Arc<core::Vocabulary>> {
        let vocabulary =
            given.cast::<Self>().map_err(|_| wrong_type("vocabulary", "a Vocabulary", given))?;
        Ok(Arc::clone(&vocabulary.get().0))
    }
}

#[pymethods]
impl Vocabulary {
    /// Reads a tokenizer.json, or the one in a model's folder.
    ///
    /// Args:
    ///     path: The file or the folder.
    ///
    /// Raises:
    ///     OSError: The file cannot be read.
    ///     ValueError: It is damaged, its decoder cannot work a token at a time, or it is in another
    ///         format. The message then says what to do.
    #[staticmethod]
    fn from_file<'py>(path: &Any<'py>) -> PyResult<Any<'py>> {
        let load = path.py().get_type::<Self>().getattr("_from_json")?;
        imports::READ_TOKENIZER_FILE.call(path.py(), (path, load))
    }

    /// Copies the tokens of another package's tokenizer, so that they decode as they do there.
    ///
    /// Args:
    ///     tokenizer: A `tokenizers.Tokenizer`, compiled or not, a fast tokenizer of `transformers`,
    ///         a `tiktoken.Encoding`, a `SentencePieceProcessor` or a tokenizer of `mistral_common`.
    ///
    /// Raises:
    ///     TypeError: It is none of those.
    ///     ValueError: Its decoder cannot work a token at a time.
    #[staticmethod]
    fn from_tokenizer(tokenizer: &Any<'_>) -> PyResult<Self> {
        let read = imports::READ_TOKENIZER.call(tokenizer.py(), (tokenizer,))?;
        if let Ok(text) = read.cast::<PyBytes>() {
            return Self::_from_json(tokenizer.get_type().name()?.as_any(), text);
        }
        let (tokens, special, first_forms): (Any<'_>, Any<'_>, Option<Any<'_>>) = read.extract()?;
        let Some(first_forms) = first_forms else {
            return Self::from_bytes(&tokens, Some(&special), false);
        };
        let (tokens, first_forms) = (listed_tokens(&tokens)?, listed_tokens(&first_forms)?);
        let vocabulary = core::Vocabulary::from_tokens(&tokens, &token_ids("special", &special)?)
            .and_then(|vocabulary| vocabulary.with_first_forms(&first_forms));
        Ok(Self(Arc::new(vocabulary.or_raise(tokenizer.py())?)))
    }

    /// `name` stands for the tokenizer.json in messages.
    #[staticmethod]
    fn _from_json(name: &Any<'_>, text: &Bound<'_, PyBytes>) -> PyResult<Self> {
        let text = text.as_bytes();
        match name.py().detach(|| core::Vocabulary::from_tokenizer_json(text)) {
            Ok(vocabulary) => Ok(Self(Arc::new(vocabulary))),
            Err(error) => Err(PyValueError::new_err(format!("{name}: {error}"))),
        }
    }

    /// Makes a vocabulary from the bytes of each token.
    ///
    /// Args:
    ///     tokens: Each id's bytes in order, or a mapping between bytes and ids in either direction.
    ///     special: The ids that `skip_special_tokens` hides.
    ///     strip_leading_space: Whether the first token of a text loses its leading space, as it
    ///         must in a SentencePiece vocabulary, whether that comes from a GGUF file or not.
    ///
    /// Raises:
    ///     TypeError: A token is not bytes, or the tokens have no order.
    ///     ValueError: An id is given twice or is far beyond the others, or a token is too large.
    #[staticmethod]
    #[pyo3(
        signature = (tokens, *, special=None, strip_leading_space=false),
        text_signature = "(tokens, *, special=(), strip_leading_space=False)"
    )]
    fn from_bytes(
        tokens: &Any<'_>,
        special: Option<&Any<'_>>,
        strip_leading_space: bool,
    ) -> PyResult<Self> {
        // A cast to `PyMapping` would swallow an interrupt that came during its check.
        let by_id = if imports::MAPPING.is_class_of(tokens)? {
            mapped_tokens(tokens)?
        } else {
            listed_tokens(tokens)?
        };
        let special = special.map(|ids| token_ids("special", ids)).transpose()?.unwrap_or_default();
        let mut vocabulary = core::Vocabulary::from_tokens(&by_id, &special);
        if strip_leading_space {
            let stripped: Vec<_> =
                by_id.iter().map(|it| it.strip_prefix(b" ").unwrap_or(it)).collect();
            vocabulary = vocabulary.and_then(|vocabulary| vocabulary.with_first_forms(&stripped));
        }
        Ok(Self(Arc::new(vocabulary.or_raise(tokens.py())?)))
    }

    /// Returns the bytes that a token has in the middle of a text.
    ///
    /// Args:
    ///     id: The token's id. An id beyond the vocabulary has no bytes.
    ///
    /// Raises:
    ///     ValueError: The id is negative.
    fn token_bytes(&self, id: &Any<'_>) -> PyResult<&[u8]> {
        Ok(self.0.bytes(arguments::count("id", id)?))
    }

    fn __len__(&self) -> usize {
        self.0.len()
    }

    fn __eq__(&self, other: &Self) -> bool {
        self.0 == other.0
    }

    fn __hash__(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        (self.0.len(), self.0.bytes(self.0.len() as i64 / 2)).hash(&mut hasher);
        hasher.finish()
    }

    fn __repr__(&self) -> String {
        format!("Vocabulary(tokens={})", self.0.len())
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> PyResult<(Any<'py>, (Vec<u8>,))> {
        Ok((imports::LOAD_VOCABULARY.get(py)?.clone(), (self.0.store(),)))
    }
}

fn listed_tokens(tokens: &Any<'_>) -> PyResult<Vec<Vec<u8>>> {
    let wanted = "a list of bytes in id order, or a mapping";
    // A set's order is arbitrary. A mapping's keys count as a set, but they do have an order.
    if imports::SET.is_class_of(tokens)? && !imports::KEYS_VIEW.is_class_of(tokens)? {
        return Err(wrong_type("tokens", wanted, tokens));
    }
    let items = arguments::iterate("tokens", wanted, tokens)?;
    items.map(|token| Ok(arguments::bytes("each of tokens", &token?)?.into_owned())).collect()
}

/// An id that the mapping leaves out gets no bytes.
fn mapped_tokens(mapping: &Any<'_>) -> PyResult<Vec<Vec<u8>>> {
    let items = mapping.call_method0("items")?.try_iter()?.collect::<PyResult<Vec<_>>>()?;
    let mut by_id = Vec::new();
    for item in &items {
        let (key, value): (Any<'_>, Any<'_>) = item.extract()?;
        let (id, token) = if key.hasattr("__index__")? { (key, value) } else { (value, key) };
        let token = arguments::bytes("each of tokens", &token)?.into_owned();
        let id: usize = arguments::count("each id in tokens", &id)?;
        if id >= items.len() + MAX_UNUSED_IDS {
            let message = format!("tokens has the id {id}, but only {} entries", items.len());
            return Err(PyValueError::new_err(message));
        }
        by_id.resize(by_id.len().max(id + 1), None);
        if by_id[id].replace(token).is_some() {
            return Err(PyValueError::new_err(format!("tokens has the id {id} twice")));
        }
    }
    Ok(by_id.into_iter().map(Option::unwrap_or_default).collect())
}

/// Stored pickles name this function, so it stays.
#[pyfunction]
pub fn load_vocabulary(py: Python<'_>, stored: &[u8]) -> PyResult<Vocabulary> {
    Ok(Vocabulary(Arc::new(core::Vocabulary::load(stored).or_raise(py)?)))
}

/// Turns token ids into text as they come, holding back only an unfinished character.
///
/// Args:
///     vocabulary: The model's tokens.
///     prompt: The ids that came before. After a prompt, the first token keeps its leading space.
///     skip_special_tokens: Whether special tokens are left out of the text.
///
/// Raises:
///     TypeError: `vocabulary` is not a `Vocabulary`, or `prompt` is not ids.
///     ValueError: An id of the prompt is negative.
#[pyclass(module = "tokenwire")]
pub struct Detokenizer {
    vocabulary: Arc<core::Vocabulary>,
    state: core::Detokenizer,
    skip_special_tokens: bool,
}

#[pymethods]
impl Detokenizer {
    #[new]
    #[pyo3(
        signature = (vocabulary, *, prompt=None, skip_special_tokens=true),
        text_signature = "(vocabulary, *, prompt=(), skip_special_tokens=True)"
    )]
    fn new(
        vocabulary: &Any<'_>,
        prompt: Option<&Any<'_>>,
        skip_special_tokens: bool,
    ) -> PyResult<Self> {
        let vocabulary = Vocabulary::shared(vocabulary)?;
        let prompt = prompt.map(|ids| token_ids("prompt", ids)).transpose()?.unwrap_or_default();
        let state = core::Detokenizer::after(&vocabulary, &prompt, skip_special_tokens);
        Ok(Self { vocabulary, state, skip_special_tokens })
    }

    /// Takes more ids, and returns the text that they complete.
    ///
    /// Args:
    ///     ids: One id, a sequence of ids, or an array of any integer type.
    ///
    /// Raises:
    ///     TypeError: The ids are not integers.
    ///     ValueError: An id is negative, or the ids have more than one dimension.
    fn push<'py>(&mut self, ids: &Any<'py>) -> PyResult<Bound<'py, PyString>> {
        let (shows, scratch) = (|_: &[u8]| !self.skip_special_tokens, &mut String::new());
        if let Some(id @ 0..) = plain_number(ids) {
            return Ok(PyString::new(
                ids.py(),
                self.state.push(&self.vocabulary, id, shows, scratch),
            ));
        }
        let mut text = String::new();
        for id in token_ids("ids", ids)? {
            text.push_str(self.state.push(&self.vocabulary, id, shows, scratch));
        }
        Ok(PyString::new(ids.py(), &text))
    }

    /// Ends the text. Returns U+FFFD if a character is unfinished, and otherwise `""`.
    fn flush(&mut self) -> &'static str {
        self.state.flush()
    }
}
