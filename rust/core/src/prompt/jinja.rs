//! minijinja, set up to write what jinja2 writes under transformers.
//!
//! A template comes from a stranger. It has no loader, so it can read no file, and its work is
//! bounded by fuel, which also pays for each byte that it makes.

use std::fmt::Write;

use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Kwargs, Rest, ValueKind};
use minijinja::{AutoEscape, Environment, Error, ErrorKind, Output, State, Value};

use super::methods;
use super::python::{self, JsonStyle, Speller, charge, failure};
use super::values::{Method, Number, Values};

/// Why a template wrote no prompt.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fault {
    /// It called `raise_exception` with this message.
    Raised(String),
    /// It did something that cannot be done, such as adding a number to a text.
    Broke(String),
    /// It did more work than the size of its input allows.
    Exhausted,
}

impl std::fmt::Display for Fault {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Raised(message) => f.write_str(message),
            Self::Broke(message) => write!(f, "the chat template failed: {message}"),
            Self::Exhausted => {
                f.write_str("the chat template went past its limit on work and output")
            }
        }
    }
}

impl std::error::Error for Fault {}

/// A compiled template.
#[derive(Debug)]
pub struct Jinja(Environment<'static>);

const NAME: &str = "template";

impl Jinja {
    /// Compiles a template.
    pub fn new(source: &str) -> Result<Self, crate::Error> {
        let mut environment = environment();
        let syntax = SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build();
        let compiled = syntax.and_then(|syntax| {
            environment.set_syntax(syntax);
            environment.add_template_owned(NAME, translated(source))
        });
        compiled.map_err(|it| {
            crate::Error::Argument(format!("the chat template cannot be compiled: {it}"))
        })?;
        Ok(Self(environment))
    }

    /// Renders the variables in a JSON object as they are, with nothing fitted or masked.
    pub fn render_json(&self, variables: &[u8]) -> Result<String, Fault> {
        let context = Values::default().json(variables);
        let messages = context.get_attr("messages").ok().and_then(|it| it.len());
        self.render(context, variables.len(), messages.unwrap_or(0))
    }

    /// Renders a context that holds about so many bytes and messages.
    pub(super) fn render(
        &self,
        context: Value,
        bytes: usize,
        messages: usize,
    ) -> Result<String, Fault> {
        // Real templates look back over all messages for each one, and join their text piece by piece.
        let (size, count) = (bytes as u64, messages as u64);
        let quadratic = count.saturating_mul(count * 40 + size / 32).min(400_000_000);
        let mut environment = self.0.clone();
        environment.set_fuel(Some(2_000_000 + 10 * size + 2000 * count + quadratic));
        let mut out = Bounded {
            text: Vec::with_capacity(bytes + 4096),
            most: (1 << 20) + 16 * bytes + 1024 * messages,
        };
        let rendered = environment
            .get_template(NAME)
            .and_then(|it| it.render_captured_to(context, &mut out).map(drop));
        match rendered {
            Ok(()) => Ok(String::from_utf8(out.text).unwrap_or_default()),
            Err(error) => Err(fault(&error)),
        }
    }
}

fn fault(error: &Error) -> Fault {
    let causes = std::iter::successors(Some(error as &dyn std::error::Error), |it| it.source());
    for cause in causes {
        match (cause.downcast_ref::<Fault>(), cause.downcast_ref::<Error>().map(Error::kind)) {
            (Some(raised), _) => return raised.clone(),
            (_, Some(ErrorKind::OutOfFuel | ErrorKind::WriteFailure)) => return Fault::Exhausted,
            _ => {}
        }
    }
    Fault::Broke(error.to_string())
}

struct Bounded {
    text: Vec<u8>,
    most: usize,
}

impl std::io::Write for Bounded {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        if self.text.len() + bytes.len() > self.most {
            return Err(std::io::ErrorKind::OutOfMemory.into());
        }
        self.text.extend_from_slice(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

/// Says in minijinja's language what it would otherwise read differently from jinja2.
fn translated(source: &str) -> String {
    let source = source.replace("\r\n", "\n").replace('\r', "\n");
    let (mut out, mut rest) = (String::new(), &*source);
    while let Some((start, length)) = next_tag(rest) {
        let (before, tag) = (&rest[..start], &rest[start..start + length]);
        let inside =
            tag[2..length - 2].trim_matches(|it: char| it.is_whitespace() || "+-".contains(it));
        out += before;
        match &tag[..2] {
            // This marks the assistant's text for training, and is only a scope.
            "{%" if inside == "generation" || inside == "endgeneration" => {
                out += &tag.replace("generation", "with")
            }
            // Python escapes as HTML whatever is added to a text that is marked safe.
            "{{" if inside.replace(' ', "").contains("|safe+") => {
                let [left, right] = [&tag[2..], &tag[length - 3..]]
                    .map(|it| if it.starts_with('-') { '-' } else { '+' });
                let _ =
                    write!(out, "{{%{left} autoescape true +%}}{tag}{{%+ endautoescape {right}%}}");
            }
            _ => out += tag,
        }
        rest = &rest[start + length..];
    }
    out + rest
}

/// The start and the length of the next tag. Strings within it may hold its closer.
fn next_tag(text: &str) -> Option<(usize, usize)> {
    let bytes = text.as_bytes();
    let start = bytes.windows(2).position(|it| matches!(it, b"{{" | b"{%" | b"{#"))?;
    let closer = [if bytes[start + 1] == b'{' { b'}' } else { bytes[start + 1] }, b'}'];
    let (mut at, mut quote) = (start + 2, None);
    while quote.is_some() || bytes.get(at..at + 2)? != closer {
        match (*bytes.get(at)?, quote) {
            _ if closer[0] == b'#' => {}
            (b'\\', Some(_)) => at += 1,
            (byte @ (b'"' | b'\''), None) => quote = Some(byte),
            (byte, Some(open)) if byte == open => quote = None,
            _ => {}
        }
        at += 1;
    }
    Some((start, at + 2 - start))
}

fn environment() -> Environment<'static> {
    let mut environment = Environment::new();
    environment.set_auto_escape_callback(|_| AutoEscape::None);
    environment.set_formatter(print);
    environment.set_unknown_method_callback(methods::call);
    environment.remove_global("debug");
    environment.add_function(
        "raise_exception",
        |state: &State, message: Value| -> Result<Value, Error> {
            Err(failure("raised").with_source(Fault::Raised(python::text(state, &message)?.into())))
        },
    );
    environment.add_function("strftime_now", |state: &State, pattern: &str| {
        let mut text = String::new();
        charge(state, 1024 + 64 * pattern.len())?;
        let written = write!(
            text,
            "{}",
            chrono::Local::now().format(&pattern.replace("%Z", "").replace("%z", ""))
        );
        written.map(|()| text).map_err(|_| failure("the format of the time is not valid"))
    });
    add_filters(&mut environment);
    add_tests(&mut environment);
    environment
}

fn print(out: &mut Output<'_>, state: &mut State<'_, '_>, value: &Value) -> Result<(), Error> {
    let mut text = python::text(state, value)?;
    charge(state, text.len())?;
    if !matches!(state.auto_escape(), AutoEscape::None) && !value.is_safe() {
        let entities =
            [('&', "&amp;"), ('<', "&lt;"), ('>', "&gt;"), ('\'', "&#39;"), ('"', "&#34;")];
        text =
            entities.into_iter().fold(text, |text, (it, entity)| text.replace(it, entity).into());
    }
    out.write_str(&text).map_err(Error::from)
}

fn add_filters(environment: &mut Environment<'static>) {
    environment.add_filter("tojson", to_json);
    environment.add_filter("indent", indent);
    environment.add_filter("string", |state: &State, value: &Value| match value.kind() {
        ValueKind::String => Ok(value.clone()),
        _ => python::text(state, value).map(Value::from),
    });
    environment.add_filter("safe", |state: &State, value: &Value| {
        let text = python::text(state, value)?;
        charge(state, text.len()).map(|()| Value::from_safe_string(text.into()))
    });
    environment.add_filter("trim", |state: &State, value: &Value, characters: Option<&str>| {
        let text = python::text(state, value)?;
        charge(state, text.len())?;
        Ok::<_, Error>(match methods::strip(&text, characters, [true; 2]) {
            whole if value.as_str().is_some_and(|it| it.len() == whole.len()) => value.clone(),
            trimmed => trimmed.into(),
        })
    });
    for (name, change) in
        [("upper", str::to_uppercase as fn(&str) -> String), ("lower", str::to_lowercase)]
    {
        environment.add_filter(name, move |state: &State, value: &Value| {
            let text = python::text(state, value)?;
            charge(state, 4 * text.len()).map(|()| change(&text))
        });
    }
    environment.add_filter(
        "replace",
        |state: &State, value: &Value, old: &Value, new: &Value, count: Option<i64>| {
            let [text, old, new] = [value, old, new].map(|it| python::text(state, it));
            methods::replace(state, &text?, &old?, &new?, count)
        },
    );
    environment.add_filter(
        "join",
        |state: &State, items: &Value, separator: Option<&str>, named: Kwargs| {
            let (separator, key) =
                (separator.or(named.get("d")?), named.get::<Option<Value>>("attribute")?);
            let pick = |item: Value| {
                key.as_ref().map_or(item.clone(), |key| item.get_item(key).unwrap_or_default())
            };
            methods::join(state, separator.unwrap_or_default(), items.try_iter()?.map(pick))
        },
    );
    for name in ["length", "count"] {
        environment.add_filter(name, |state: &State, value: &Value| match value.len() {
            Some(length) => charge(state, value.as_str().map_or(0, str::len)).map(|()| length),
            None if value.is_undefined() => Ok(0),
            None => Err(failure(format!("a value of type {} has no length", value.kind()))),
        });
    }
    environment.add_filter("items", |state: &mut State, value: &Value| {
        match value.is_undefined() {
            true => Ok(Value::from(Vec::<Value>::new())),
            false => methods::call(state, value, "items", &[]),
        }
    });
}

/// transformers' own `tojson`, which is `json.dumps` and escapes no HTML.
fn to_json(
    state: &State<'_, '_>,
    value: &Value,
    given: Rest<Value>,
    named: Kwargs,
) -> Result<String, Error> {
    let option = |position: usize, name| {
        let value =
            named.get::<Option<Value>>(name).ok().flatten().or(given.get(position).cloned());
        value.filter(|it| !it.is_none())
    };
    let indent = option(1, "indent").map(|it| {
        it.as_str().map_or(" ".repeat(it.as_usize().unwrap_or(0).min(256)), String::from)
    });
    let separators = option(2, "separators")
        .map(|it| [0, 1].map(|at| it.get_item_by_index(at).unwrap_or_default()));
    let usual = if indent.is_some() { [",", ": "] } else { JsonStyle::USUAL.separators };
    let style = JsonStyle {
        is_ascii: option(0, "ensure_ascii").is_some_and(|it| it.is_true()),
        indent: indent.as_deref().filter(|it| it.len() <= 256),
        separators: separators
            .as_ref()
            .map_or(usual, |it| it.each_ref().map(|it| it.as_str().unwrap_or_default())),
        sorts_keys: option(3, "sort_keys").is_some_and(|it| it.is_true()),
    };
    Speller::run(state, |it| it.json(value, &style, 0))
}

fn indent(
    state: &State<'_, '_>,
    text: &str,
    given: Rest<Value>,
    named: Kwargs,
) -> Result<String, Error> {
    let option = |position: usize, name| {
        named.get::<Option<Value>>(name).ok().flatten().or(given.get(position).cloned())
    };
    let width = option(0, "width").unwrap_or(4.into());
    let indent =
        width.as_str().map_or(" ".repeat(width.as_usize().unwrap_or(0).min(256)), String::from);
    let [has_first, has_blank] = [(1, "first"), (2, "blank")]
        .map(|(at, name)| option(at, name).is_some_and(|it| it.is_true()));
    let mut out = String::new();
    for (position, (line, _)) in methods::lines(&format!("{text}\n")).enumerate() {
        let is_indented = if position == 0 { has_first } else { has_blank || !line.is_empty() };
        charge(state, 64 + indent.len() + line.len())?;
        out.extend([
            if position > 0 { "\n" } else { "" },
            if is_indented { &indent } else { "" },
            line,
        ]);
    }
    Ok(out)
}

fn add_tests(environment: &mut Environment<'static>) {
    use ValueKind::{Bool, Iterable, Map, Seq, String, Undefined};
    let spelled = |value: &Value| value.downcast_object_ref::<Number>().map(Number::is_integer);
    for name in ["sequence", "iterable"] {
        environment.add_test(name, |value: &Value| {
            matches!(value.kind(), Undefined | String | Seq | Map | Iterable)
        });
    }
    environment.add_test("number", move |value: &Value| {
        value.is_number() || value.kind() == Bool || spelled(value).is_some()
    });
    environment
        .add_test("integer", move |value: &Value| spelled(value).unwrap_or(value.is_integer()));
    environment.add_test("float", move |value: &Value| {
        spelled(value).map_or(value.is_number() && !value.is_integer(), |it| !it)
    });
    environment
        .add_test("callable", |value: &Value| value.downcast_object_ref::<Method>().is_some());
}
