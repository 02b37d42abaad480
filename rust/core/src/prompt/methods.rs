//! The methods of Python's strings, dicts and lists that templates call.
//!
//! As in transformers' sandbox, no method changes a value.

use minijinja::value::{Kwargs, Tuple, ValueKind, from_args};
use minijinja::{Error, ErrorKind, State, Value};

use super::python::{self, charge, failure, is_space};
use super::values::List;

pub fn call(
    state: &mut State<'_, '_>,
    value: &Value,
    name: &str,
    args: &[Value],
) -> Result<Value, Error> {
    if let Some(text) = value.as_str() {
        return of_string(state, text, name, args);
    }
    if name == "get" && value.kind() == ValueKind::Map {
        let (key, default): (&Value, Option<&Value>) = from_args(args)?;
        let found = Some(value.get_item(key)?).filter(|it| !it.is_undefined());
        return Ok(found.or(default.cloned()).unwrap_or(().into()));
    }
    state.consume_fuel(value.len().unwrap_or(0) as u64)?;
    let each = |make: &dyn Fn(Value) -> Result<Value, Error>| {
        value.try_iter()?.map(make).collect::<Result<Vec<_>, _>>().map(Value::from)
    };
    match (value.kind(), name, args) {
        (ValueKind::Map, "keys", []) => each(&Ok),
        (ValueKind::Map, "values", []) => each(&|key| value.get_item(&key)),
        (ValueKind::Map, "items", []) => {
            each(&|key| Ok(Tuple::from(vec![key.clone(), value.get_item(&key)?]).into()))
        }
        (ValueKind::Seq, "count", [item]) => {
            Ok(value.try_iter()?.filter(|it| it == item).count().into())
        }
        (ValueKind::Seq, "index", [item]) => value
            .try_iter()?
            .position(|it| it == *item)
            .map(Value::from)
            .ok_or_else(|| failure("the item is not in the list")),
        _ => Err(ErrorKind::UnknownMethod.into()),
    }
}

/// `text` without the given characters, or else white space, at its start and its end.
pub fn strip<'a>(mut text: &'a str, characters: Option<&str>, [start, end]: [bool; 2]) -> &'a str {
    let is_stripped = |it: char| characters.map_or_else(|| is_space(it), |all| all.contains(it));
    if start {
        text = text.trim_start_matches(is_stripped);
    }
    if end { text.trim_end_matches(is_stripped) } else { text }
}

/// `text.replace(old, new, count)`.
pub fn replace(
    state: &State<'_, '_>,
    text: &str,
    old: &str,
    new: &str,
    count: Option<i64>,
) -> Result<String, Error> {
    let count = count.and_then(|it| usize::try_from(it).ok()).unwrap_or(usize::MAX);
    charge(
        state,
        text.len() + text.matches(old).take(count).count().saturating_mul(new.len() + 8),
    )?;
    Ok(text.replacen(old, new, count))
}

/// `separator.join(map(str, items))`.
pub fn join(
    state: &State<'_, '_>,
    separator: &str,
    items: impl Iterator<Item = Value>,
) -> Result<String, Error> {
    let mut joined = String::new();
    for (position, item) in items.enumerate() {
        let item = python::text(state, &item)?;
        charge(state, 64 + separator.len() + item.len())?;
        joined.extend([if position > 0 { separator } else { "" }, &item]);
    }
    Ok(joined)
}

/// The lines of `text` as `str.splitlines` finds them, each with its line break.
pub fn lines(mut text: &str) -> impl Iterator<Item = (&str, &str)> {
    const BREAKS: [char; 10] =
        ['\n', '\r', '\x0b', '\x0c', '\x1c', '\x1d', '\x1e', '\u{85}', '\u{2028}', '\u{2029}'];
    std::iter::from_fn(move || {
        let (line, rest) = Some(text)
            .filter(|it| !it.is_empty())?
            .split_at(text.find(BREAKS).unwrap_or(text.len()));
        let length = if rest.starts_with("\r\n") {
            2
        } else {
            rest.chars().next().map_or(0, char::len_utf8)
        };
        text = &rest[length..];
        Some((line, &rest[..length]))
    })
}

fn of_string(
    state: &mut State<'_, '_>,
    text: &str,
    name: &str,
    args: &[Value],
) -> Result<Value, Error> {
    if let ("startswith" | "endswith", [affixes]) = (name, args) {
        let has = |affix: &str| {
            if name == "startswith" { text.starts_with(affix) } else { text.ends_with(affix) }
        };
        return Ok(match affixes.as_str() {
            Some(affix) => has(affix),
            None => affixes.try_iter()?.take(1 << 16).any(|it| it.as_str().is_some_and(has)),
        }
        .into());
    }
    charge(state, text.len())?;
    let word = || from_args::<(&str,)>(args).map(|(it,)| it);
    let position = |at: Option<usize>| at.map_or(-1, |at| text[..at].chars().count() as i64).into();
    let all = |test: fn(char) -> bool| (!text.is_empty() && text.chars().all(test)).into();
    let has = |test: fn(char) -> bool| text.chars().any(test);
    Ok(match name {
        "strip" | "lstrip" | "rstrip" => {
            let (characters,): (Option<&str>,) = from_args(args)?;
            charge(state, text.len().saturating_mul(characters.map_or(0, |it| it.len() / 64)))?;
            strip(text, characters, [name != "rstrip", name != "lstrip"]).into()
        }
        "split" | "rsplit" => {
            let (separator, most, named): (Option<&str>, Option<i64>, Kwargs) = from_args(args)?;
            let most = most.or(named.get("maxsplit")?).and_then(|it| usize::try_from(it).ok());
            let parts = split(
                text,
                separator.or(named.get("sep")?),
                most.unwrap_or(text.len()),
                name == "rsplit",
            )?;
            strings(state, parts)?
        }
        "splitlines" => {
            let keeps = args.first().is_some_and(Value::is_true);
            strings(
                state,
                lines(text)
                    .map(|(line, end)| [line, if keeps { end } else { "" }].concat())
                    .collect(),
            )?
        }
        "partition" | "rpartition" => {
            let separator = word()?;
            let parts = match if name == "partition" {
                text.split_once(separator)
            } else {
                text.rsplit_once(separator)
            } {
                Some((before, after)) => [before, separator, after],
                None if name == "partition" => [text, "", ""],
                None => ["", "", text],
            };
            Tuple::from(parts.map(Value::from).to_vec()).into()
        }
        "replace" => {
            let (old, new, count): (&str, &str, Option<i64>) = from_args(args)?;
            replace(state, text, old, new, count)?.into()
        }
        "join" => join(state, text, from_args::<(&Value,)>(args)?.0.try_iter()?)?.into(),
        "format" => format(state, text, args)?.into(),
        "removeprefix" => text.strip_prefix(word()?).unwrap_or(text).into(),
        "removesuffix" => text.strip_suffix(word()?).unwrap_or(text).into(),
        "count" => text.matches(word()?).count().into(),
        "find" => position(text.find(word()?)),
        "rfind" => position(text.rfind(word()?)),
        "index" => {
            position(Some(text.find(word()?).ok_or_else(|| failure("substring not found"))?))
        }
        "lower" => text.to_lowercase().into(),
        "upper" => text.to_uppercase().into(),
        "capitalize" => state.apply_filter("capitalize", &[text.into()])?,
        "title" => {
            let (mut titled, mut is_within) = (String::new(), false);
            for it in text.chars() {
                if is_within {
                    titled.extend(it.to_lowercase())
                } else {
                    titled.extend(it.to_uppercase())
                }
                is_within = it.is_lowercase() || it.is_uppercase();
            }
            titled.into()
        }
        "isspace" => all(is_space),
        "isalpha" => all(char::is_alphabetic),
        "isalnum" => all(char::is_alphanumeric),
        "isdigit" | "isdecimal" | "isnumeric" => all(char::is_numeric),
        "islower" => (has(char::is_lowercase) && !has(char::is_uppercase)).into(),
        "isupper" => (has(char::is_uppercase) && !has(char::is_lowercase)).into(),
        _ => return Err(ErrorKind::UnknownMethod.into()),
    })
}

fn strings(state: &State<'_, '_>, parts: Vec<impl Into<Value>>) -> Result<Value, Error> {
    state.consume_fuel(parts.len() as u64)?;
    Ok(List(parts.into_iter().map(Into::into).collect()).into())
}

/// Splits at most `most` times, at `separator` or else at runs of white space.
fn split<'a>(
    text: &'a str,
    separator: Option<&str>,
    most: usize,
    is_backward: bool,
) -> Result<Vec<&'a str>, Error> {
    let mut parts = Vec::new();
    match separator {
        Some("") => return Err(failure("empty separator")),
        Some(separator) if is_backward => {
            parts.extend(text.rsplitn(most.saturating_add(1), separator))
        }
        Some(separator) => parts.extend(text.splitn(most.saturating_add(1), separator)),
        None => {
            let mut rest = strip(text, None, [!is_backward, is_backward]);
            while !rest.is_empty() {
                let cut = if is_backward {
                    rest.rsplit_once(is_space).map(|(a, b)| (b, a))
                } else {
                    rest.split_once(is_space)
                };
                let (part, others) = cut.filter(|_| parts.len() < most).unwrap_or((rest, ""));
                parts.push(part);
                rest = strip(others, None, [!is_backward, is_backward]);
            }
        }
    }
    if is_backward {
        parts.reverse();
    }
    Ok(parts)
}

/// `str.format`, for fields that are empty, a position or a name.
fn format(state: &State<'_, '_>, mut pattern: &str, args: &[Value]) -> Result<String, Error> {
    let (mut out, mut next) = (String::new(), args.iter());
    while let Some(at) = pattern.find(['{', '}']) {
        let (brace, rest) = pattern[at..].split_at(1);
        out += &pattern[..at];
        if let Some(rest) = rest.strip_prefix(brace) {
            out += brace;
            pattern = rest;
            continue;
        }
        let (field, rest) = rest
            .split_once('}')
            .filter(|_| brace == "{")
            .ok_or_else(|| failure("a single brace in a format"))?;
        let value = match field.parse::<usize>() {
            _ if field.is_empty() => next.next().cloned(),
            Ok(position) => args.get(position).cloned(),
            Err(_) => {
                args.last().and_then(|it| it.get_attr(field).ok()).filter(|it| !it.is_undefined())
            }
        };
        let value = value.ok_or_else(|| failure(format!("cannot format the field {{{field}}}")))?;
        let text = python::text(state, &value)?;
        charge(state, 64 + text.len())?;
        out += &text;
        pattern = rest;
    }
    Ok(out + pattern)
}
