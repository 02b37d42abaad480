//! Random chat and completions streams, good and damaged.

use fastrand::Rng;
use tokenwire_core::{Limit, Limits};

/// Chunk shapes. Each `$` and letter is a place for a value of that kind.
const SHAPES: &[&str] = &[
    r#"{"id":"c","choices":[{"index":0,"delta":{"content":$s},"finish_reason":null}]}"#,
    r#"{"id":$s,"created":$i,"choices":[{"index":$i,"delta":{"content":$s}}],"obfuscation":$s}"#,
    r#"{"choices":[{"index":$i,"delta":{"role":"tool","reasoning":$s,"reasoning_content":$s}}]}"#,
    r#"{"choices":[{"delta":{"refusal":$s,"token_id":$i},"text":$s,"message":$v}],"usage":$u}"#,
    r#"{"choices":[{"index":$i,"text":$s,"logprobs":$g,"token_ids":$a}],"object":"text_completion"}"#,
    r#"{"choices":[{"index":$i,"delta":{"content":$s},"logprobs":{"content":[$e]}}],"k":1}"#,
    r#"{"choices":[{"logprobs":{"content":[$e,$e]},"index":$i,"delta":{}}],"k":2}"#,
    r#"{"choices":[{"delta":{"tool_calls":[{"index":0,"function":{"arguments":$s}}]}}]}"#,
    r#"{"choices":[{"delta":{"tool_calls":[{"id":"t$i","function":{"name":"f","arguments":$s}}]}}]}"#,
    r#"{"choices":[{"delta":{"audio":{"data":$s},"annotations":$a}}],"nvext":{"completion_token_ids":$a}}"#,
    r#"{"choices":[{"delta":{"reasoning_details":[{"index":$i,"type":"t","text":$s}]}}]}"#,
    r#"{"choices":[{"delta":{"content":$s,"content":$s},"usage":$u}],"x_groq":{"usage":$u}}"#,
    r#"{"choices":[{"index":$i,"message":{"content":$s},"finish_reason":"stop"}]}"#,
    r#"{"choices":[{"delta":{"tool_calls":[{"index":$i,"id":"t$i","function":{"arguments":$s}}]}}]}"#,
    r#"{"choices":[{"delta":{"content":$s},"logprobs":-0.5,"top_logprobs":{"a":-1}}]}"#,
    r#"{"choices":[{"index":$i,"delta":{"content":$s,"token_id":$i},"message":{"content":$s}}]}"#,
    r#"{"choices":[{"delta":{"token_id":$i,"token_id":$i,"annotations":$a},"message":$v}]}"#,
    r#"{"choices":[{"delta":{"content":$s},"content_filter_results":$f}]}"#,
    r#"{"choices":[{"delta":{"thinking_blocks":[{"thinking":$s,"signature":$s}],"reasoning_text":$s}}]}"#,
    r#"{"choices":[{"delta":{"provider_specific_fields":{"citation":$v,"results":$a}}}]}"#,
    r#"{"choices":[{"delta":{"function_call":{"arguments":$s},"reasoning_items":[{"id":$i}]}}]}"#,
    r#"{"choices":[{"index":$i,"delta":{"reasoning":$s,"reasoning_details":[{"text":$s,"index":0}]}}]}"#,
    r#"{"choices":[{"delta":{"reasoning_details":[{"id":"r$i","summary":$s,"signature":""}]}}]}"#,
    r#"{"choices":[{"delta":{"reasoning_details":[{"index":0,"signature":$s}]}}]}"#,
    r#"{"choices":[{"delta":{"thinking_blocks":[{"thinking":$s}],"thinking_blocks":[{"data":$s}]}}]}"#,
    r#"{"created":$i,"k":$i,"choices":[{"k":$v,"delta":{"content":$s,"k":$s,"reasoning":$v}}]}"#,
    r#"{"k":$i,"choices":[{"k":1,"delta":{"content":$s,"k":"a"}}],"k":2}"#,
    r#"{"choices":[{"delta":{"tool_calls":[{"index":$i,"function":{"arguments":$s}}]}}]}"#,
    r#"{"choices":[{"delta":{"tool_calls":[{"index":0,"k":$i,"function":{"name":"f"}}]}}]}"#,
    r#"{"choices":[{"delta":{"tool_calls":[{"index":$i,"id":"u$i","function":{"name":"g"}}]}}]}"#,
    r#"{"choices":[{"delta":{"content":"","reasoning_content":$s}}],"obfuscation":$s}"#,
    r#"{"choices":[{"delta":{"content":null,"reasoning":$s}}]}"#,
    r#"{"choices":[{"delta":{"content":$s,"tool_calls":[{"index":1,"function":{"arguments":$s}}]}}]}"#,
];

fn values(kind: char) -> &'static [&'static str] {
    match kind {
        's' => &[
            r#""a""#,
            r#"" the""#,
            r#""""#,
            r#""\"\n""#,
            r#""é""#,
            r#""\ud83c""#,
            r#""\udf75""#,
            r#""{}""#,
        ],
        'i' => &["0", "0", "0", "1", "2"],
        'a' => &["[1]", "[2,3]", "[]", "[[[4]]]"],
        'u' => &[r#"{"total_tokens":$i}"#, r#"{"total_tokens":$i}"#, r#"{"total_tokens":null}"#],
        'e' => &[
            r#"{"token":"a","logprob":-0.5,"bytes":[97],"top_logprobs":[{"token":"d","logprob":-1e-3,"bytes":[100]}]}"#,
            r#"{"token":$s,"logprob":NaN,"bytes":[97],"top_logprobs":[],"id":$i}"#,
        ],
        'f' => &[
            r#"{"hate":{"filtered":false,"severity":"safe"}}"#,
            r#"{"hate":{"filtered":true,"severity":"low"}}"#,
            r#"{"lists":[{"id":"a","filtered":true},{"filtered":false}]}"#,
        ],
        'g' => &[
            r#"{"tokens":[$s],"token_logprobs":[-1],"top_logprobs":[{$s:-2}],"text_offset":[$i]}"#,
        ],
        _ => &["null", "$s", "$a", "$u", "{}", "7"],
    }
}

fn fill(shape: &str, rng: &mut Rng) -> String {
    let mut parts = shape.split('$');
    let mut text = parts.next().unwrap().to_owned();
    for part in parts {
        let kind = if rng.u8(..60) == 0 { 'v' } else { part.chars().next().unwrap() };
        text += &fill(rng.choice(values(kind)).unwrap(), rng);
        text += &part[1..];
    }
    text
}

/// A few runs, each of like chunks or of several shapes in turn, with up to two bytes of damage.
pub fn random_stream(rng: &mut Rng) -> Vec<u8> {
    let ending = rng.choice(["\n\n", "\n\n", "\r\n\r\n", "\r\r"]).unwrap();
    let mut stream = Vec::new();
    for _ in 0..rng.usize(1..5) {
        let count = if rng.u8(..4) == 0 { rng.usize(2..5) } else { 1 };
        let shapes: Vec<_> = (0..count).map(|_| rng.choice(SHAPES).unwrap()).collect();
        for _ in 0..rng.usize(1..8 * count) {
            let shape = rng.choice(&shapes).unwrap();
            stream.extend(format!("data: {}{ending}", fill(shape, rng)).bytes());
        }
    }
    for _ in 0..rng.usize(..3) {
        let (place, byte) = (rng.usize(..stream.len()), *rng.choice(b"\n\r \"\\,]}0\xff").unwrap());
        if rng.bool() { stream.insert(place, byte) } else { stream[place] = byte }
    }
    stream
}

/// Mostly the defaults, and else one limit that a random stream may pass.
pub fn random_limits(rng: &mut Rng) -> Limits {
    match rng.u8(..8) {
        0 => Limits::DEFAULT.with(Limit::EventBytes, rng.usize(60..200)),
        1 => Limits::DEFAULT.with(Limit::ResponseBytes, rng.usize(500..1500)),
        2 => Limits::DEFAULT.with(Limit::JsonDepth, rng.usize(3..10)),
        _ => Limits::DEFAULT,
    }
}
