//! Parses the JSONPath (RFC 9535) of one value, such as `$.rows[0]['first name']`.

use crate::syntax::json::{self, Fault, Result};
use crate::{Limit, Limits};

/// Arguments are written and dropped by recursion, so their depth has a bound under any limits.
const MAX_STEPS: usize = 512;

const NOT_A_PATH: Fault = Fault::Expected(&"a jsonPath that names one argument");

/// The way from an object or an array to one of its values.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    Key(String),
    Index(usize),
}

/// The steps of `path`. The first is always a key, because arguments are an object.
pub fn parse(path: &str, limits: &Limits) -> Result<Vec<Step>> {
    let (mut steps, mut rest) = (Vec::new(), path.strip_prefix('$').ok_or(NOT_A_PATH)?);
    while !rest.is_empty() {
        if steps.len() >= limits.get(Limit::JsonDepth).min(MAX_STEPS) {
            return Err(Fault::Limit(Limit::JsonDepth));
        }
        let (step, after) = split_step(rest).ok_or(NOT_A_PATH)?;
        steps.push(step);
        rest = after;
    }
    if matches!(steps.first(), Some(Step::Key(_))) { Ok(steps) } else { Err(NOT_A_PATH) }
}

fn split_step(path: &str) -> Option<(Step, &str)> {
    match path.as_bytes() {
        [b'.', b'[', ..] => split_step(&path[1..]),
        [b'.', ..] => {
            let (key, rest) =
                path[1..].split_at(path[1..].find(['.', '[']).unwrap_or(path.len() - 1));
            (!key.is_empty()).then(|| (Step::Key(key.to_owned()), rest))
        }
        [b'[', quote @ (b'\'' | b'"'), ..] => {
            let (key, rest) = split_quoted(&path[2..], char::from(*quote))?;
            Some((Step::Key(key), rest.strip_prefix(']')?))
        }
        [b'[', ..] => {
            let (digits, rest) = path[1..].split_once(']')?;
            // Gaps are filled with nulls, so an index may not be larger than any answer could be.
            let index = digits.parse().ok().filter(|&index| index < 1 << 20)?;
            Some((Step::Index(index), rest))
        }
        _ => None,
    }
}

/// Decodes a key up to its closing quote. Its escapes are JSON's, and also `\'`.
fn split_quoted(text: &str, quote: char) -> Option<(String, &str)> {
    let (mut string, mut characters) = (String::from('"'), text.chars());
    loop {
        match characters.next()? {
            end if end == quote => break,
            '"' => string.push_str("\\\""),
            '\\' => match characters.next()? {
                '\'' => string.push('\''),
                escaped => string.extend(['\\', escaped]),
            },
            plain => string.push(plain),
        }
    }
    string.push('"');
    Some((json::as_text(string.as_bytes())?.into_owned(), characters.as_str()))
}
