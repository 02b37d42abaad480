//! What must hold of any text in any format. The seeded test and the fuzz target share it.

use std::sync::Arc;

use tokenwire_core::decode::{Step, StopConditions};
use tokenwire_core::markup::{
    ParserOptions, Parsers, reasoning_parser_names, tool_call_parser_names,
};
use tokenwire_core::model::event::Cause;
use tokenwire_core::pipeline::aggregate::{Aggregator, OnError};
use tokenwire_core::pipeline::generate::{Generator, Settings};
use tokenwire_core::syntax::json;
use tokenwire_core::tokens::vocabulary::Vocabulary;
use tokenwire_core::{Limit, Limits};

/// Pieces of the bodies of calls, separated by `~`.
const WORDS: &str = "{\"name\": \"f\", ~\"arguments\": ~\"parameters\": {~{\"tool_name\":\"f\",~\"args\":~\
    \"id\": ~\"s\": \"~\": \"~\"}}~{~}~[~]~,~\"~'~\\\"~\\ud83c~\\~null~True~1.5~é~水~ and ~\n~STOP~f(s=~\
    '''~)~s:~functions.f:0~to=functions.f~<![CDATA[~]]>~&amp;";
const TOOLS: &str = r#"[{"type":"function","function":{"name":"f","parameters":{"properties":{
    "n":{"type":["integer","null"]},"o":{"type":["object","array"]},"s":{"type":["string","null"]}}}}}]"#;

/// The bytes of an input that choose the formats and the options. The rest are tokens.
pub const HEAD_BYTES: usize = 3;

struct Case {
    head: [u8; HEAD_BYTES],
    vocabulary: Arc<Vocabulary>,
}

fn parsers([tools, reasoning, flags]: [u8; HEAD_BYTES]) -> Parsers {
    let pick = |names: Vec<&'static str>, byte| names[usize::from(byte) % names.len()];
    let choices: [&[u8]; 4] = [b"", b"", b"\"required\"", br#"{"function":{"name":"f"}}"#];
    let options = ParserOptions {
        tool_call_parser: Some(pick(tool_call_parser_names().collect(), tools)),
        reasoning_parser: (flags & 1 != 0)
            .then(|| pick(reasoning_parser_names().collect(), reasoning)),
        tool_choice: choices[usize::from(flags >> 1 & 3)],
        allows_one_call: flags & 24 == 24,
        ..ParserOptions::default()
    };
    let mut parsers = Parsers::new(&options, &Limits::DEFAULT).unwrap().unwrap();
    parsers.read_tools(TOOLS.as_bytes());
    parsers
}

/// The formats' own markers with their holes filled, and pieces of bodies.
fn words(parsers: &Parsers) -> Vec<String> {
    let mut words: Vec<String> = WORDS.split('~').map(Into::into).collect();
    for marker in parsers.markers() {
        let holes =
            [("$name", "f"), ("$id", "f"), ("$suffix", ""), ("$_", "1"), ("$type", "\"false\"")];
        let marker =
            holes.iter().fold(marker.to_owned(), |text, (hole, word)| text.replace(hole, word));
        let marker = marker.split('^').next().unwrap_or_default();
        words.extend(["s", "o"].map(|key| marker.replace("$key", key)));
    }
    words
}

impl Case {
    /// What a client makes of the steps, without the calls' random ids.
    fn message<'a>(&self, steps: impl IntoIterator<Item = Step<'a>>) -> (String, Vec<String>) {
        let flags = self.head[2];
        let strings = if flags & 96 == 96 { vec!["STOP".into(), "</x".into()] } else { vec![] };
        let settings = Settings {
            id: Some("id".into()),
            vocabulary: Some(self.vocabulary.clone()),
            stop: StopConditions { strings, ..StopConditions::default() },
            parsers: Some(parsers(self.head)),
            ..Settings::default()
        };
        let (mut generator, out) = (Generator::new(settings).unwrap(), &mut Vec::new());
        let finish = Some(if flags < 128 { Cause::Eos } else { Cause::Length });
        for step in steps.into_iter().chain([Step { finish, ..Step::default() }]) {
            match step.ids.first().and_then(|&id| generator.try_plain_step(0, id, None)) {
                Some(frame) => frame.write(out),
                None => drop(generator.step(&step, out).unwrap()),
            }
        }
        generator.close(out);
        let mut client = Aggregator::new(Limits::DEFAULT, OnError::Raise);
        client.feed(out);
        let answer = client.finish().unwrap().listed_choices()[0];
        let calls = answer.calls.listed();
        let names: Vec<_> = calls.iter().map(|call| &call.name).collect();
        let arguments = calls.iter().map(|call| call.arguments(true).to_string()).collect();
        (
            format!("{:?}", (&answer.reasoning, &answer.content, names, &answer.finish_reason)),
            arguments,
        )
    }
}

fn text_step(text: &str) -> Step<'_> {
    Step { text: Some(text), tokens: Some(1), ..Step::default() }
}

/// The text gives the same message in one piece, a token at a time and a character at a time, and
/// the arguments of each call are JSON unless the answer says that it was cut. Returns the number of calls.
pub fn check(input: &[u8]) -> usize {
    let Some((&head, bytes)) = input.split_first_chunk() else { return 0 };
    let words = words(&parsers(head));
    let ascii = (0..128).map(|byte| vec![byte]);
    let tokens: Vec<_> = ascii.chain(words.iter().map(|word| word.clone().into_bytes())).collect();
    let case = Case { head, vocabulary: Arc::new(Vocabulary::from_tokens(&tokens, &[]).unwrap()) };
    let id = |&byte: &u8| {
        if byte < 128 { byte.into() } else { 128 + i64::from(byte - 128) % words.len() as i64 }
    };
    let ids: Vec<_> = bytes.iter().map(id).collect();
    let text =
        String::from_utf8(ids.iter().flat_map(|&id| case.vocabulary.bytes(id)).copied().collect())
            .unwrap();

    let whole = case.message([text_step(&text)]);
    assert_eq!(
        whole,
        case.message(text.split_inclusive(|_| true).map(text_step)),
        "{head:?} {text:?}"
    );
    assert_eq!(
        whole,
        case.message(ids.chunks(1).map(|ids| Step { ids, ..Step::default() })),
        "{head:?} {text:?}"
    );
    // A message with a header may end within its call, though another follows it.
    let has_messages =
        parsers(head).markers().any(|it| it == "<|message|>" || it == "<|end_message|>");
    let may_be_cut = match whole.0.ends_with("\"length\")") {
        true if has_messages => usize::MAX,
        is_cut => usize::from(is_cut),
    };
    for arguments in whole.1.iter().rev().skip(may_be_cut) {
        let checked =
            json::check(arguments.as_bytes(), &Limits::DEFAULT.with(Limit::JsonDepth, 512));
        assert!(
            checked.is_ok() || arguments.matches(['[', '{']).count() > 500,
            "{head:?} {text:?} {arguments:?}"
        );
    }
    whole.1.len()
}
