//! Random runs of each format's markers parse alike however they are cut.

#[path = "support/parsing.rs"]
mod parsing;

use fastrand::Rng;

#[test]
fn any_text_in_any_format_parses_alike_at_every_cut() {
    let mut calls = 0;
    for seed in 0..8_000 {
        let rng = &mut Rng::with_seed(seed);
        let mut input = vec![0; parsing::HEAD_BYTES];
        rng.fill(&mut input);
        let tokens = rng.usize(..40);
        input.extend(
            (0..tokens).map(|_| if rng.u8(..10) == 0 { rng.u8(..128) } else { rng.u8(128..) }),
        );
        calls += parsing::check(&input);
    }
    assert!(calls > 400, "only {calls} of the texts were calls");
}
