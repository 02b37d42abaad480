//! Model text gives the same message a token at a time, in one piece and a character at a time.
#![no_main]

use std::sync::{Arc, LazyLock};

use tokenwire_core::Limits;
use tokenwire_core::aggregate::{Aggregator, OnError};
use tokenwire_core::decode::{Step, StopConditions};
use tokenwire_core::event::Cause;
use tokenwire_core::generate::{Generator, Settings};
use tokenwire_core::markup::Parsers;
use tokenwire_core::tokens::vocabulary::Vocabulary;

/// The tokens that follow the 128 ASCII characters, separated by `~`.
const WORDS: &str = "<think>~</think>~<tool_call>~</tool_call>~<|python_tag|>~<function=~\
    </function>~<parameter=~</parameter>~\n</~</~tool~_call>~\"name\"~\"arguments\"~\
    \"parameters\"~\"type\"~{\"name\": \"f\", ~\"arguments\": {~<function=f>\n~<parameter=n>\n~\
    <parameter=o>~<parameter=s>~\": \"~\"}}~\\\"~\\ud83c~null~true~é~水~ and ~STOP";
const TOOLS: &str = r#"[{"type":"function","function":{"name":"f","parameters":{"properties":{
    "n":{"type":["integer","null"]},"o":{"type":"object"},"s":{"type":"string"}}}}}]"#;

static VOCABULARY: LazyLock<Arc<Vocabulary>> = LazyLock::new(|| {
    let ascii = (0..128).map(|byte| vec![byte]);
    let tokens: Vec<_> = ascii.chain(WORDS.split('~').map(Vec::from)).collect();
    Arc::new(Vocabulary::from_tokens(&tokens, &[]).unwrap())
});

fn generator(choice: u8) -> Generator {
    let reasoning = [None, Some("think"), Some("think_open")][usize::from(choice % 3)];
    let tools = ["hermes", "qwen3_xml", "llama3_json"][usize::from(choice / 3 % 3)];
    let mut parsers = Parsers::new(reasoning, Some(tools), &Limits::DEFAULT).unwrap();
    parsers.as_mut().unwrap().read_schemas(TOOLS.as_bytes());
    let strings = if choice < 128 { vec![] } else { vec!["STOP".into(), "</x".into()] };
    let settings = Settings {
        id: Some("id".into()),
        vocabulary: Some(VOCABULARY.clone()),
        stop: StopConditions { strings, ..StopConditions::default() },
        parsers,
        ..Settings::default()
    };
    Generator::new(settings).unwrap()
}

/// What a client makes of the steps, without the calls' random ids.
fn message<'a>(choice: u8, steps: impl IntoIterator<Item = Step<'a>>) -> String {
    let (mut generator, out) = (generator(choice), &mut Vec::new());
    for step in steps.into_iter().chain([Step { finish: Some(Cause::Eos), ..Step::default() }]) {
        match step.ids.first().and_then(|&id| generator.try_bare_step(0, id)) {
            Some(frame) => frame.write(out),
            None => drop(generator.step(&step, out).unwrap()),
        }
    }
    generator.close(out);
    let mut client = Aggregator::new(Limits::DEFAULT, OnError::Raise);
    client.feed(out);
    let answer = client.finish().unwrap().listed_choices()[0];
    let calls = answer.calls.listed().into_iter().map(|call| (&call.name, call.arguments(true)));
    let calls: Vec<_> = calls.collect();
    format!("{:?}", (&answer.reasoning, &answer.content, calls, &answer.finish_reason))
}

fn text_step(text: &str) -> Step<'_> {
    Step { text: Some(text), tokens: Some(1), ..Step::default() }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&choice, tokens)) = input.split_first() else { return };
    let id = |&byte: &u8| i64::from(if byte < 128 { byte } else { 128 + (byte - 128) % 40 });
    let ids: Vec<_> = tokens.iter().map(id).collect();
    let text = ids.iter().flat_map(|&id| VOCABULARY.bytes(id)).copied().collect();
    let text = String::from_utf8(text).unwrap();

    let whole = message(choice, [text_step(&text)]);
    assert_eq!(whole, message(choice, text.split_inclusive(|_| true).map(text_step)), "{text:?}");
    let steps = ids.chunks(1).map(|ids| Step { ids, ..Step::default() });
    assert_eq!(whole, message(choice, steps), "{text:?}");
});
