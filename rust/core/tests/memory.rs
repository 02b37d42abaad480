//! What is allocated and kept, counted exactly.

use std::sync::Arc;

use allocation_counter::{AllocationInfo, measure};
use tokenwire_core::Limits;
use tokenwire_core::api::Request;
use tokenwire_core::api::request::Target;
use tokenwire_core::decode::{OutputOptions, Step, StopConditions};
use tokenwire_core::model::event::Api;
use tokenwire_core::pipeline::aggregate::{Aggregator, OnError};
use tokenwire_core::pipeline::generate::{Generator, Settings};
use tokenwire_core::tokens::logprobs::Scores;
use tokenwire_core::tokens::stop::{Cursor, StopSet};
use tokenwire_core::tokens::vocabulary::Vocabulary;

fn event(choice: &str, beside: &str) -> String {
    format!("data: {{\"id\":\"c\",\"choices\":[{{\"index\":0,{choice}}}]{beside}}}\n\n")
}

/// `bytes_current` is what the aggregator keeps.
fn reading(stream: &str, read_size: usize) -> AllocationInfo {
    let mut aggregator = Aggregator::new(Limits::DEFAULT, OnError::Raise);
    let used = measure(|| stream.as_bytes().chunks(read_size).for_each(|r| aggregator.feed(r)));
    assert_eq!(aggregator.error(), None);
    used
}

#[test]
fn a_logprob_entry_keeps_at_most_48_bytes() {
    let entry = r#""token":" word","logprob":-0.5,"bytes":[32,119,111,114,100]"#;
    let top = vec![format!("{{{entry}}}"); 5].join(",");
    let logprobs = format!(r#"{{"content":[{{{entry},"top_logprobs":[{top}]}}]}}"#);
    let event = event(&format!(r#""delta":{{}},"logprobs":{logprobs}"#), "");
    for tokens in (1000..2100).step_by(50) {
        let each = reading(&event.repeat(tokens), 4096).bytes_current as usize / (6 * tokens);
        assert!(each <= 48, "{each} bytes an entry at {tokens} tokens");
    }
}

#[test]
fn bytes_that_only_pass_through_are_not_kept() {
    let filler = "x".repeat(500);
    let passing = [
        format!(": {filler}\n\n"),
        format!(": {filler}\n"),
        event(r#""delta":{"content":""}"#, &format!(r#","obfuscation":"{filler}""#)),
        event(r#""delta":{}"#, &format!(r#","usage":{{"total_tokens":1}},"note":["{filler}"]"#)),
    ];
    for piece in passing {
        let peak = |count| reading(&piece.repeat(count), 997).bytes_max;
        assert_eq!(peak(10_000), peak(1000), "{piece}");
    }
}

#[test]
fn awkward_streams_allocate_in_proportion_to_their_size() {
    let dripped =
        |size: usize| event(&format!(r#""delta":{{"content":"{}"}}"#, "q".repeat(size * 80)), "");
    let fragments = |size: usize| {
        let call = |n| format!(r#"{{"index":{},"function":{{"arguments":"ab"}}}}"#, n % 7);
        (0..size)
            .map(|n| event(&format!(r#""delta":{{"tool_calls":[{}]}}"#, call(n)), ""))
            .collect()
    };
    let keys = |size| (0..size).map(|n| event(r#""delta":{}"#, &format!(",\"k{n}\":1"))).collect();
    for stream in [&dripped as &dyn Fn(usize) -> String, &fragments, &keys] {
        let [usual, tenfold] = [10_000, 100_000].map(|size| reading(&stream(size), 1024));
        // Buffers double, so ten times the input may take up to twenty times the room.
        assert!(tenfold.bytes_total < 20 * usual.bytes_total, "{usual:?} {tenfold:?}");
    }
}

#[test]
fn a_stop_that_always_nearly_matches_allocates_nothing() {
    let stops = StopSet::new(&["a".repeat(60_000) + "b"], &Limits::DEFAULT).unwrap();
    let (mut cursor, mut sent) = (Cursor::default(), 0);
    let used = measure(|| {
        for _ in 0..100_000 {
            let scan = stops.scan(&mut cursor, "aaaa", true);
            sent += scan.released.len() + scan.passed.len();
        }
    });
    assert_eq!((sent, used.count_total), (400_000 - 60_000, 0));
}

fn settings(vocabulary: &Arc<Vocabulary>, logprobs: Option<usize>) -> Settings {
    let strings = ["\nUser:", "</answer>", "<|im_start|>", "###"].map(String::from).into();
    Settings {
        model: "HuggingFaceTB/SmolLM2-135M-Instruct".into(),
        vocabulary: Some(Arc::clone(vocabulary)),
        prompts: vec![vec![0; 4000]],
        stop: StopConditions { strings, ..StopConditions::default() },
        output: OutputOptions { logprobs, ..OutputOptions::default() },
        ..Settings::default()
    }
}

fn generator(vocabulary: &Arc<Vocabulary>, logprobs: Option<usize>) -> Box<Generator> {
    Box::new(Generator::new(settings(vocabulary, logprobs)).unwrap())
}

#[test]
fn a_generator_holds_at_most_2_kib_however_long_it_runs() {
    let tokens: [&[u8]; 6] = [b" word", b"\n", b"<", b"\xe6\xb0", b"\xb4", &[b'x'; 900]];
    let vocabulary = Arc::new(Vocabulary::from_tokens(&tokens, &[]).unwrap());
    let scores = Scores { values: &[-1.0], ..Scores::default() };
    let (out, mut kept) = (&mut Vec::with_capacity(1 << 16), Vec::with_capacity(3));
    let mut held = |logprobs, steps| {
        let used = measure(|| {
            let mut generator = generator(&vocabulary, logprobs);
            for id in (0..6).cycle().take(steps) {
                let step = Step { ids: &[id], scores: Some(scores), ..Step::default() };
                assert_eq!(generator.step(&step, out), Ok(false));
                out.clear();
            }
            kept.push(generator);
        });
        used.bytes_current
    };
    // The first logprob builds the vocabulary's own table.
    held(Some(0), 1);
    for logprobs in [None, Some(0)] {
        let bytes = held(logprobs, 100_000);
        // Python's object header takes the rest.
        assert!(bytes <= 2048 - 48, "{bytes} bytes with logprobs {logprobs:?}");
    }
}

#[test]
fn a_generator_of_ids_or_continuous_usage_holds_at_most_2_kib() {
    let vocabulary = Arc::new(Vocabulary::from_tokens(&[" word", "\n", "<"], &[]).unwrap());
    let out = &mut Vec::with_capacity(1 << 16);
    for (ids, usage) in [(true, false), (false, true)] {
        let mut kept = None;
        let used = measure(|| {
            let mut settings = settings(&vocabulary, None);
            settings.output.token_ids = ids;
            (settings.include_usage, settings.continuous_usage) = (usage, usage);
            let generator = kept.insert(Box::new(Generator::new(settings).unwrap()));
            for id in [0, 1, 2, 0].into_iter().cycle().take(20_000) {
                if generator.try_step_with_numbers(0, id, None, out).is_none() {
                    generator.step(&Step { ids: &[id], ..Step::default() }, out).unwrap();
                }
                out.clear();
            }
        });
        assert!(used.bytes_current <= 2048 - 48, "{} bytes, ids: {ids}", used.bytes_current);
    }
}

#[test]
fn a_token_of_text_allocates_nothing() {
    let vocabulary = Arc::new(Vocabulary::from_tokens(&[" word", "\n", "<"], &[]).unwrap());
    let (mut generator, out) = (generator(&vocabulary, None), &mut Vec::new());
    let mut round = || {
        for id in [0, 1, 2, 0] {
            generator.step(&Step { ids: &[id], ..Step::default() }, out).unwrap();
        }
        out.clear();
    };
    round();
    assert_eq!(measure(|| (0..1000).for_each(|_| round())).count_total, 0);
}

/// A request in which one thing is `size` times as long and another `size` times as many.
fn crowded_requests(size: usize) -> [(Api, String); 5] {
    let many = |item: &str| {
        (0..size).map(|n| item.replace('#', &n.to_string())).collect::<Vec<_>>().join(",")
    };
    let (long, tools) = ("x".repeat(size * 8), many(r#"{"type":"function","name":"f#"}"#));
    let space = format!(
        r#""tools":[{{"type":"namespace","name":"{}","description":"{long}","tools":[{tools}]}}]"#,
        "n".repeat(64)
    );
    let choice = format!(r#""tool_choice":{{"type":"allowed_tools","tools":[{tools}]}}"#);
    let call =
        format!(r#"{{"type":"function_call","call_id":"a","name":"f","arguments":"{long}"}}"#);
    let outputs = many(r#"{"type":"function_call_output","call_id":"a","output":"x"}"#);
    let calls = many(r#"{"id":"a","function":{"name":"f"}}"#);
    let deep = |inner: String| {
        let key = "k".repeat(100);
        (0..50).fold(inner, |it, _| format!(r#"{{"properties":{{"{key}":{it}}}}}"#))
    };
    let schema = deep(format!(r#"{{"anyOf":[{}]}}"#, many(r#"{"pattern":"\\p"}"#)));
    let secrets = deep(format!("{{{}}}", many(r#""encrypted_#":1"#)));
    let in_messages = |block: &str, schema: &str| {
        let tools = format!(r#""tools":[{{"name":"f","input_schema":{schema}}}]"#);
        format!(r#""max_tokens":1,"messages":[{{"role":"user","content":[{block}]}}],{tools}"#)
    };
    [
        (Api::Responses, format!(r#""input":"x",{space},{choice}"#)),
        (Api::Responses, format!(r#""input":[{call},{outputs}]"#)),
        (Api::Chat, format!(r#""messages":[{{"role":"assistant","tool_calls":[{calls}]}}]"#)),
        (Api::Messages, in_messages(r#"{"type":"text","text":"x"}"#, &schema)),
        (
            Api::Messages,
            in_messages(&format!(r#"{{"type":"mcp_tool_result","a":{secrets}}}"#), "{}"),
        ),
    ]
    .map(|(api, members)| (api, format!(r#"{{"model":"m",{members}}}"#)))
}

#[test]
fn a_request_takes_memory_in_proportion_to_its_size() {
    for (api, body) in [500, 4000].into_iter().flat_map(crowded_requests) {
        for target in [Api::Chat, Api::Messages, Api::Responses] {
            let used = measure(|| {
                let request = Request::parse(api, body.clone(), &Limits::DEFAULT).unwrap();
                let written = request.write(&Target { api: target, server: None, model: None });
                let _kept = (written.unwrap().dropped(), request.client());
            });
            let ratio = used.bytes_max / body.len() as u64;
            assert!(ratio <= 50, "{ratio} times to {target:?}: {}", &body[..80]);
        }
    }
}
