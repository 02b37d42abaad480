//! A number, a truth value or a null, in any spelling that JSON or Python has.

use std::borrow::Cow;

use crate::Limits;
use crate::syntax::json::{self, Kind};

/// The kind and the JSON of `word`, unless it can only be a string.
pub(super) fn scalar(word: &str) -> Option<(Kind, Cow<'_, str>)> {
    let spellings = [
        ("true", Kind::Bool, "true"),
        ("false", Kind::Bool, "false"),
        ("null", Kind::Null, "null"),
        ("none", Kind::Null, "null"),
    ];
    if let Some((_, kind, json)) = spellings.into_iter().find(|it| it.0.eq_ignore_ascii_case(word))
    {
        return Some((kind, json.into()));
    }
    // This also leaves out NaN and the infinities, which JSON lacks.
    let unsigned = word.strip_prefix(['+', '-']).unwrap_or(word);
    if !unsigned.starts_with(|first: char| first.is_ascii_digit() || first == '.') {
        return None;
    }
    if json::check(word.as_bytes(), &Limits::DEFAULT).is_ok() {
        return Some((Kind::Number, word.into()));
    }
    let sign = if word.starts_with('-') { "-" } else { "" };
    Some((Kind::Number, format!("{sign}{}", python_number(&unsigned.replace('_', ""))?).into()))
}

fn python_number(digits: &str) -> Option<String> {
    let radix = match digits.as_bytes() {
        [b'0', b'x' | b'X', ..] => 16,
        [b'0', b'o' | b'O', ..] => 8,
        [b'0', b'b' | b'B', ..] => 2,
        // A leading zero is more likely a part of a code than of a number.
        [b'0', b'0'..=b'9', ..] => return None,
        _ if digits.bytes().all(|byte| byte.is_ascii_digit()) => return Some(digits.into()),
        _ => {
            return digits
                .parse()
                .ok()
                .filter(|it: &f64| it.is_finite())
                .map(|it| format!("{it:?}"));
        }
    };
    u128::from_str_radix(&digits[2..], radix).ok().map(|number| number.to_string())
}

#[cfg(test)]
mod tests {
    use super::scalar;

    #[test]
    fn words_become_json_or_stay_text() {
        let json = |word| scalar(word).map(|found| found.1.into_owned()).unwrap_or_default();
        let words = ["True", "None", "-1.50e3", "+7", "1_000", ".5", "-5.", "0x1F", "0b11"];
        assert_eq!(
            words.map(json),
            ["true", "null", "-1.50e3", "7", "1000", "0.5", "-5.0", "31", "3"]
        );
        for word in
            ["", "NaN", "-Infinity", "007", "1 2", "1.2.3", ".", "-", "0x", "3 days", "+1e999"]
        {
            assert_eq!(json(word), "", "{word}");
        }
    }
}
