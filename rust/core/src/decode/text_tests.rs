//! Tables for stops and parsers. Each row is run whole, at every cut, and a character at a time.

use super::{TextRules, TextState};
use crate::Limits;
use crate::markup::{End, ParserOptions, Parsers};
use crate::model::event::{Block, ChoiceEvent, ChoiceId, Event, Sink};

const TOOLS: &str = r#"[{"name":"f","parameters":{"properties":{"n":{"type":"integer"}}}}]"#;

/// Spells events as text, with a label wherever the block changes, so that cuts leave no trace.
#[derive(Default)]
struct Transcript {
    text: String,
    block: Option<Block>,
}

fn label(block: Block) -> String {
    match block {
        Block::Call(number) => format!("call {number}"),
        other => format!("{other:?}").to_lowercase(),
    }
}

impl Sink for Transcript {
    fn event(&mut self, event: Event<'_>) {
        let Event::Choice(_, event) = event else { panic!("{event:?}") };
        match event {
            ChoiceEvent::Text(block, text) => {
                assert!(!text.is_empty());
                if self.block.replace(block) != Some(block) {
                    self.text += &format!("[{}]", label(block));
                }
                self.text += text;
            }
            ChoiceEvent::OpenCall(head) => {
                assert!(head.id.starts_with("call_") && head.kind == "function");
                self.block = Some(Block::Call(head.number));
                self.text += &format!("[call {} {}]", head.number, head.name);
            }
            ChoiceEvent::Close(block) => self.text += &format!("[/{}]", label(block)),
            other => panic!("{other:?}"),
        }
    }
}

fn rules(reasoning: Option<&str>, tools: Option<&str>) -> TextRules {
    let options = ParserOptions {
        reasoning_parser: reasoning,
        tool_call_parser: tools,
        ..ParserOptions::default()
    };
    let mut parsers = Parsers::new(&options, &Limits::DEFAULT).unwrap();
    parsers.iter_mut().for_each(|parsers| parsers.read_tools(TOOLS.as_bytes()));
    TextRules::new(&["STOP".into()], false, parsers, &Limits::DEFAULT).unwrap()
}

fn transcribe<'a>(rules: &TextRules, pieces: impl IntoIterator<Item = &'a str>) -> String {
    let (mut state, mut sink) = (TextState::new(rules, None), Transcript::default());
    let choice = ChoiceId::default();
    pieces.into_iter().find_map(|piece| state.push(rules, piece, true, 1, choice, &mut sink));
    state.finish(rules, End::Natural, choice, &mut sink);
    sink.text
}

#[track_caller]
fn check(rules: &TextRules, rows: &[(&str, &str)]) {
    for &(text, expected) in rows {
        for (cut, _) in text.char_indices() {
            let (head, tail) = text.split_at(cut);
            assert_eq!(transcribe(rules, [head, tail]), expected, "{head:?} {tail:?}");
        }
        assert_eq!(transcribe(rules, text.split_inclusive(|_| true)), expected, "{text:?}");
    }
}

#[test]
fn reasoning_is_closed_by_its_marker_and_cut_by_a_stop() {
    let rows = [
        ("<think>é</think>b", "[reasoning]é[/reasoning][content]b"),
        ("<think></think>b", "[/reasoning][content]b"),
        ("<think>a</thi", "[reasoning]a</thi"),
        ("<think>aSTOP</think>b", "[reasoning]a"),
        ("a<think>bSTO", "[content]a<think>bSTO"),
    ];
    check(&rules(Some("think"), None), &rows);
    check(
        &rules(Some("think_open"), None),
        &[("a</think>b", "[reasoning]a[/reasoning][content]b")],
    );
}

#[test]
fn json_calls_keep_their_arguments_as_written() {
    let rows = [
        (
            r#"a<tool_call>{"name":"f","arguments":{"n": 1}}</tool_call>"#,
            r#"[content]a[call 0 f]{"n": 1}[/call 0]"#,
        ),
        (r#"<tool_call>{"arguments":[],"name":"f"}</tool_call>"#, "[call 0 f][][/call 0]"),
        (
            r#"<tool_call>{"name":"f"}</tool_call> <tool_call>{"name":"g"}"#,
            "[call 0 f]{}[/call 0][call 1 g]{}[/call 1]",
        ),
        ("<tool_call>no call", "[content]<tool_call>no call"),
    ];
    check(&rules(None, Some("hermes")), &rows);
    let rows = [
        (r#"{"name":"f","parameters":{}}"#, "[call 0 f]{}[/call 0]"),
        (r#"{"name":"Ann"}"#, r#"[content]{"name":"Ann"}"#),
    ];
    check(&rules(None, Some("llama3_json")), &rows);
}

#[test]
fn tagged_values_have_the_types_of_their_schema() {
    let rows = [
        (
            "<tool_call><function=f><parameter=n>\n1\n</parameter><parameter=s>1</parameter></function>",
            r#"[call 0 f]{"n": 1, "s": "1"}[/call 0]"#,
        ),
        ("<tool_call><function=f><parameter=s>cut", r#"[call 0 f]{"s": "cut[/call 0]"#),
    ];
    check(&rules(None, Some("qwen3_xml")), &rows);
}

#[test]
fn text_after_a_finish_repeats_nothing() {
    let rules = rules(Some("think"), Some("hermes"));
    for held in ["ST", "<thi", "a<tool", "<tool_call>{\"na"] {
        let (mut state, mut sink) = (TextState::new(&rules, None), Transcript::default());
        for piece in [held, "!"] {
            state.push(&rules, piece, true, 1, ChoiceId::default(), &mut sink);
            state.finish(&rules, End::Cut, ChoiceId::default(), &mut sink);
        }
        assert_eq!(sink.text, format!("[content]{held}!"));
    }
}

#[test]
fn parsed_calls_and_other_calls_never_share_a_number() {
    let rules = rules(None, Some("hermes"));
    let (mut state, mut sink) = (TextState::new(&rules, None), Transcript::default());
    assert_eq!(state.number_for_call(0), 0);
    state.push(&rules, r#"<tool_call>{"name":"f"}"#, true, 1, ChoiceId::default(), &mut sink);
    assert_eq!(sink.text, "[call 1 f]{}[/call 1]");
    assert_eq!(state.number_for_call(1), 2);
}
