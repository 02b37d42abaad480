//! Our JSON reader and writer against serde_json.

#[path = "support/growing.rs"]
mod growing;

use fastrand::Rng;
use serde_json::Value;
use tokenwire_core::Limits;
use tokenwire_core::syntax::json;
use tokenwire_core::syntax::json::write::{Json, compact_text};

#[test]
fn accepts_and_reads_what_serde_json_does() {
    let words = r#"{ } [ ] , : " "k": "a" \ \n \u00e9 é 0 12 - .5 e1 true null nul"#;
    let words: Vec<_> = words.split(' ').chain([" ", "\n"]).collect();
    let mut accepted = 0;
    for seed in 0..300_000 {
        let mut rng = Rng::with_seed(seed);
        let text: String = (0..rng.usize(1..7)).map(|_| *rng.choice(&words).unwrap()).collect();
        let ours = json::check(text.as_bytes(), &Limits::DEFAULT).ok().map(compact_text);
        match serde_json::from_str::<Value>(&text) {
            Ok(theirs) => {
                assert_eq!(serde_json::from_str::<Value>(&ours.unwrap()).unwrap(), theirs);
                accepted += 1;
            }
            Err(error) => {
                assert!(ours.is_none() || error.to_string().contains("out of range"), "{text}")
            }
        }
    }
    assert!(accepted > 10_000);
}

#[test]
fn long_strings_end_where_serde_json_says() {
    let usual = ["a", "n", "t", "é", "words and more", r"\n", r"\t", r#"\""#];
    let others = [r"\\", r"\r", r"\/", r"\b", r"\f", r"\u00e9", r"\", r"\x", "\"", "\n", "\\\n"];
    let mut accepted = 0;
    for seed in 0..60_000 {
        let mut rng = Rng::with_seed(seed);
        let inside: String = (0..rng.usize(..60))
            .map(|_| {
                *if rng.u8(..12) == 0 { rng.choice(&others) } else { rng.choice(&usual) }.unwrap()
            })
            .collect();
        let text = format!("\"{inside}\"{}", " ".repeat(rng.usize(..40)));
        let ours = json::check(text.as_bytes(), &Limits::DEFAULT).ok().and_then(json::as_text);
        assert_eq!(
            ours.as_deref(),
            serde_json::from_str::<String>(&text).ok().as_deref(),
            "{text}"
        );
        accepted += usize::from(ours.is_some());
    }
    assert!((10_000..50_000).contains(&accepted), "{accepted}");
}

#[test]
fn partial_json_reads_as_whole_json_does_at_every_cut() {
    let words = r#"{ } [ ] , : " "k": "a" \ \n \u00e9 \ud83c \udf75 é 0 12 - .5 e1 true nul NaN"#;
    let words: Vec<_> = words.split(' ').chain([" ", "\n", "Infinity", "[[", "]]"]).collect();
    let frames = [("", ""), ("[1,", "]"), (r#"{"k":[[{"a":"#, "}]]}"), (r#"[""#, r#"",{}]"#)];
    let mut accepted = 0;
    for seed in 0..40_000 {
        let mut rng = Rng::with_seed(seed);
        let middle: String = (0..rng.usize(1..5)).map(|_| *rng.choice(&words).unwrap()).collect();
        let (start, end) = rng.choice(frames).unwrap();
        accepted += usize::from(growing::check(&format!("{start}{middle}{end}")));
    }
    assert!(accepted > 4_000, "only {accepted} of the texts were JSON");
}

#[test]
fn strings_round_trip_with_any_character_at_any_offset() {
    for character in ('\0'..='\u{7f}').chain(['é', '水', '🍵']) {
        for (before, after) in (0..18).flat_map(|before| [(before, 0), (before, 9)]) {
            let text = format!("{}{character}{}", "!".repeat(before), "#".repeat(after));
            let mut written = Vec::new();
            written.string(&text);
            assert_eq!(serde_json::from_slice::<String>(&written).unwrap(), text);
            assert_eq!(json::as_text(&serde_json::to_vec(&text).unwrap()).unwrap(), text);
        }
    }
}

#[test]
fn a_number_reads_as_serde_json_reads_it_whatever_follows() {
    for seed in 0..100_000 {
        let mut rng = Rng::with_seed(seed);
        let number: String = (0..rng.usize(..12))
            .map(|_| char::from(*rng.choice(b"0123456789901-.e/:").unwrap()))
            .collect();
        let text = format!(
            "{number}{}{}",
            rng.choice([",", "]", "}"]).unwrap(),
            "7".repeat(rng.usize(..9))
        );
        let read = |read: &dyn Fn(&mut json::Reader<'_>) -> Option<u32>| {
            let mut reader = json::Reader::trusted(text.as_bytes());
            read(&mut reader).filter(|_| reader.position() == number.len())
        };
        if number != "-0" {
            assert_eq!(read(&|it| it.integer().ok()), serde_json::from_str(&number).ok(), "{text}");
        }
        match serde_json::from_str::<serde_json::Number>(&number) {
            Err(error) if error.to_string().contains("out of range") => {}
            theirs => assert_eq!(
                read(&|it| it.skip().ok().map(|_| 0)).is_some(),
                theirs.is_ok(),
                "{text}"
            ),
        }
    }
}
