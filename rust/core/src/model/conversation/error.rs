//! Why a request is refused.

use crate::syntax::json::Value;

/// A refusal that names the field at fault as the client wrote it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RequestError {
    /// What is wrong.
    pub message: Box<str>,
    /// The path of the field.
    pub param: Option<Box<str>>,
    /// The code by which a client knows what to do next.
    pub code: Option<&'static str>,
}

impl RequestError {
    /// `fault` continues a sentence that starts with `param`.
    #[cold]
    pub fn new(param: &str, fault: &str) -> Self {
        Self { message: format!("{param} {fault}").into(), param: Some(param.into()), code: None }
    }

    /// The value is not what it must be.
    #[cold]
    pub fn mismatch(value: Value<'_>, wanted: &str) -> Self {
        let found = crate::excerpt(value.string().map_or(value.json(), |it| it.raw()));
        let found = if value.string().is_some() { &found } else { &found.replacen('\'', "", 2) };
        Self::new(&value.path(), &format!("must be {wanted}, not {found}"))
    }

    /// The model should see this value, or it changes what is asked, and it cannot be sent on.
    #[cold]
    pub fn unsupported(value: Value<'_>, why: &str) -> Self {
        let kind = value.get("type").and_then(Value::string);
        let kind = kind.map(|it| format!("({}) ", crate::excerpt(it.raw()))).unwrap_or_default();
        let error = Self::new(&value.path(), &format!("{kind}is not supported, because {why}"));
        Self { code: Some("unsupported_parameter"), ..error }
    }
}

impl std::fmt::Display for RequestError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for RequestError {}
