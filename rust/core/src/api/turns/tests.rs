//! Tables of events, each with what the writer is told at that very event.

use super::*;
use crate::model::event::Member;

/// Spells a block as `<name `, its text, any `#signature`, and `>`, or `!>` if it is not whole.
#[derive(Default)]
struct Transcript(String);

impl BlockWriter for Transcript {
    fn open(&mut self, block: Block, call: &CallHead<'_>) {
        self.0 += &match block {
            Block::Call(_) => format!("<{}{} ", call.name, call.id),
            _ => format!("<{block:?} "),
        };
    }

    fn text(&mut self, text: &str) {
        assert!(!text.is_empty());
        self.0 += text;
    }

    fn signature(&mut self, signature: &Signature) {
        self.0 += &format!("#{}{}{}", signature.signature, signature.data, signature.id);
    }

    fn note(&mut self, _: Note<'_>) {}

    fn close(&mut self, is_whole: bool) {
        self.0 += if is_whole { ">" } else { "!>" };
    }
}

/// Takes one step, which is a word and its text. `f` and `g` are the calls 0 and 1.
fn take(sequencer: &mut Sequencer, step: &str, writer: &mut Transcript) -> Result<(), Error> {
    let (word, text) = step.split_once(' ').unwrap_or((step, ""));
    let block = |word| match word {
        "f" => Block::Call(0),
        "g" => Block::Call(1),
        "think" => Block::Reasoning,
        "say" => Block::Content,
        _ => panic!("unknown step {step}"),
    };
    let named = CallHead { number: usize::from(text == "g"), name: text, ..CallHead::default() };
    let field =
        |place, key| ChoiceEvent::Note(Note::Field(place, Member { key, value: text.as_bytes() }));
    let details = format!(r#"[{{"signature":"{text}"}}]"#);
    let event = match word {
        "call" => ChoiceEvent::OpenCall(named),
        "custom" => ChoiceEvent::OpenCall(CallHead { kind: "custom", ..named }),
        "id" => ChoiceEvent::OpenCall(CallHead { id: text, ..CallHead::default() }),
        "legacy" => field(Place::Message, b"function_call"),
        "blocks" => field(Place::Message, b"thinking_blocks"),
        "extra" => field(Place::Call(0), b"extra_content"),
        "native" => ChoiceEvent::Note(Note::Native(Member { key: b"block", value: b"{}" })),
        "sign" => ChoiceEvent::Note(Note::Signatures(details.as_bytes())),
        "close" => ChoiceEvent::Close(block(text)),
        "finish" => ChoiceEvent::Finish(Finish { reason: text, ..Finish::default() }),
        "end" => return sequencer.end(writer),
        "fail" => {
            sequencer.abandon(writer);
            return Ok(());
        }
        _ => ChoiceEvent::Text(block(word), text),
    };
    sequencer.push(event, writer)
}

/// Each row has steps and what each of them writes, both separated by `|`.
fn check(table: &[(&str, &str)]) {
    for (steps, expected) in table {
        let mut sequencer = Sequencer::new(Limits::DEFAULT);
        let written = steps.split('|').map(|step| {
            let mut writer = Transcript::default();
            if take(&mut sequencer, step, &mut writer).is_err() {
                writer.0 += "ERROR";
            }
            writer.0
        });
        assert_eq!(written.collect::<Vec<_>>().join("|"), *expected, "{steps}");
    }
}

#[test]
fn blocks_in_turn_wait_for_nothing() {
    check(&[
        ("think a|think b|say c|end", "<Reasoning a|b|><Content c|>"),
        ("call f|f [1|f ]|call g|g [2]|say c|end", "<f |[1|]|><g |[2]|><Content c|>"),
        (r#"call f|f ["]|f "]|call g|end"#, r#"<f |["]|"]|><g |>"#),
        ("call f|f {}|call g|g [2|end", "<f |||{}><g [2|!>"),
        ("call f|f [1]|close f|call g|end", "<f |[1]|>|<g |>"),
        // Servers give `{}` to a call that was cut before its first argument.
        ("call f|f {}|close f|call g|end", "<f |||{}><g |>"),
        ("custom f|f {}|f {}]|close f|call g|end", "<f |{}|{}]||><g |>"),
        ("say a|finish stop|say b|end", "<Content a||b|>"),
    ]);
}

#[test]
fn interleaved_blocks_take_turns() {
    check(&[
        ("call f|call g|g [2|f [1|f ]|g ]|end", "<f |||[1|]><g [2|]|>"),
        ("call f|f [1|say a|say b|f ]|end", "<f |[1|||]><Content ab|>"),
        ("call f|call g|g [2]|finish tool_calls|end", "<f |||><g [2]|>"),
        ("custom f|f [1]|call g|f x|end", "<f |[1]||x|><g >"),
        ("call f|f a]|call g|f b|end", "<f |a]||b|><g >"),
        ("call f|f {}|call g|g {}|g [2]|f [1]|end", "<f |||||[1]><g [2]|>"),
    ]);
}

#[test]
fn arguments_are_sent_once() {
    check(&[
        (r#"call f|f {}|f {"a":|f 1}|end"#, r#"<f ||{"a":|1}|>"#),
        (r#"call f|f {"a":1}|f {}|end"#, r#"<f |{"a":1}||>"#),
        ("call f|f {}|f {}|end", "<f |||{}>"),
        (r#"call f|f {"a":1,"b":2}|f {"b": 2, "a": 1}|end"#, r#"<f |{"a":1,"b":2}||>"#),
        (r#"call f|f {"a|f {"a":|f {"a":1}|call g|end"#, r#"<f |{"a|||":1}><g |>"#),
        (r#"call f|f {"a|f {"a":"}|f {"a":"}"}|end"#, r#"<f |{"a|||":"}"}>"#),
        (r#"call f|f {"a":|f {"a":1}|call g|f }|end"#, r#"<f |{"a":|||{"a":1}}><g |>"#),
        (r#"call f|f {"a":1}|call g|f {"b":2}|end"#, r#"<f |{"a":1}|><g ||>ERROR"#),
    ]);
}

#[test]
fn a_call_waits_for_its_name() {
    check(&[
        ("id 1|f [1|call f|f ]|end", "||<f1 [1|]|>"),
        ("id 1|id 2|call f|id 3|end", "||<f2 ||>"),
        ("id 1|f [1]|end", "||<1 [1]>"),
        (r#"legacy {"name":"h","arguments":"["}|legacy {"arguments":"]"}|end"#, "<h [|]|>"),
    ]);
}

#[test]
fn each_signature_is_written_once() {
    check(&[
        ("think a|sign s|think b|sign t|end", "<Reasoning a|#s|><Reasoning b|#t|>"),
        ("sign s|say a|end", "<Reasoning #s|><Content a|>"),
        ("think a|say b|sign s|end", "<Reasoning a|><Content b|><Reasoning #s|>"),
        (r#"think a|sign s|sign s|blocks [{"signature":"s"}]|end"#, "<Reasoning a|#s|||>"),
        ("sign s|close think|sign s|end", "<Reasoning #s|>|<Reasoning #s|>"),
        ("think a|close think|sign s|end", "<Reasoning a||><Reasoning #s|>"),
        (
            r#"id 1|call f|extra {"google":{"thought_signature":"s"}}|f [1]|end"#,
            "|<f1 ||[1]><Reasoning #s1|>",
        ),
    ]);
}

#[test]
fn a_cut_block_is_never_whole() {
    check(&[
        ("think a|say b|finish length|end", "<Reasoning a|><Content b||!>"),
        ("say a|close say|finish length|end", "<Content a||!>|"),
        ("say a|close say|say b|close say|finish stop", "<Content a||><Content b||>"),
        ("native|say a|close say", "|<Content a|>"),
        ("call f|f [1|close f|finish length|end", "<f |[1||!>|"),
        ("call f|f [1]|finish length|end", "<f |[1]||>"),
        ("call f|f [1|call g|g [2]|finish length|end", "<f |[1|||!><g [2]|>"),
        ("say a|fail", "<Content a|"),
        ("call f|f [1|say a|fail", "<f |[1||!><Content a"),
    ]);
}

#[test]
fn only_what_is_kept_answers_to_the_limit() {
    let run = |first: &str, steps: [&str; 2]| {
        let mut sequencer = Sequencer::new(Limits::DEFAULT.with(Limit::ResponseBytes, 2000));
        let mut steps = [first].into_iter().chain(steps.into_iter().cycle().take(5000));
        steps.try_for_each(|step| take(&mut sequencer, step, &mut Transcript::default()))
    };
    assert_eq!(run("say a", ["think a", "say b"]), Ok(()));
    for steps in [["say a", "say b"], ["think a", "say b"], ["f [", "f 1,"]] {
        assert_eq!(run("call f", steps), Err(Error::Limit(Limit::ResponseBytes, 2000)));
    }
}

/// Any of these would take minutes if each step looked at all the earlier ones.
#[test]
fn long_runs_finish() {
    let spaces = format!("f {{{}}}", " ".repeat(1 << 20));
    for (first, step) in [(&*spaces, "f  "), ("f  ", "f  "), ("f [", "f []"), ("f [", "g 1")] {
        let (mut sequencer, writer) = (Sequencer::new(Limits::DEFAULT), &mut Transcript::default());
        for step in
            ["call f", "call g", first].into_iter().chain(std::iter::repeat_n(step, 100_000))
        {
            take(&mut sequencer, step, writer).unwrap();
        }
        sequencer.abandon(writer);
        assert!(writer.0.contains("><g "));
    }
}
