//! Relaying and then aggregating equals aggregating, on good and damaged streams, at any cut.

#[path = "support/relaying.rs"]
mod relaying;
#[path = "support/streams.rs"]
mod streams;

use fastrand::Rng;
use streams::{random_limits, random_stream};
use tokenwire_core::Limits;

#[test]
fn relaying_changes_no_response() {
    for seed in 0..3_000 {
        let rng = &mut Rng::with_seed(seed);
        let mut stream = random_stream(rng);
        // Most random streams never finish a choice, and would only test the report of a cut.
        if rng.u8(..8) > 0 {
            stream.extend(b"data: [DONE]\n\n");
        }
        let reads: Vec<_> = stream.chunks(rng.usize(1..300)).collect();
        relaying::check(&stream, &reads, random_limits(rng));
    }
}

#[test]
fn a_stream_that_fails_before_its_header_is_relayed_alike_at_any_cut() {
    let stream = concat!(
        r#"data: {"type":"response.output_item.added","output_index":0,"#,
        r#""item":{"type":"message","role":"assistant","content":[]}}"#,
        "\n\ndata: {",
    );
    let reads: Vec<_> = stream.as_bytes().chunks(1).collect();
    relaying::check(stream.as_bytes(), &reads, Limits::DEFAULT);
}

#[test]
fn no_answer_begins_after_an_early_failure() {
    let stream = concat!(
        "data: {\"error\" 1}\n\nevent: message_start\n",
        r#"data: {"type":"message_start","message":{"id":"a","model":"m","content":[]}}"#,
        "\n\n",
    );
    let reads: Vec<_> = stream.as_bytes().chunks(1).collect();
    relaying::check(stream.as_bytes(), &reads, Limits::DEFAULT);
}
