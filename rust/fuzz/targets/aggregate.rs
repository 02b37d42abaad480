//! The aggregator's fast path gives what its full parser gives, whole and cut.
#![no_main]

use tokenwire_core::model::event::Deltas;
use tokenwire_core::pipeline::aggregate::{Aggregator, OnError};
use tokenwire_core::tokens::logprobs::Logprobs;
use tokenwire_fuzz::Case;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some(case) = Case::new(input) else { return };
    let on_error = if case.flag { OnError::Record } else { OnError::Raise };
    let new = || Aggregator::new(case.limits, on_error);
    let mut oracle = new().without_fast_path();
    let (mut expected, mut deltas) = (Deltas::default(), Deltas::default());
    oracle.feed_to(case.body, &mut expected);
    let _ = oracle.finish();

    let (mut whole, mut cut) = (new(), new());
    whole.feed(case.body);
    case.cut().into_iter().for_each(|read| cut.feed_to(read, &mut deltas));
    assert_eq!(deltas.as_slice(), expected.as_slice());
    for mut fast in [whole, cut] {
        let _ = fast.finish();
        assert_eq!(fast.error(), oracle.error());
        assert_eq!(fast.response(), oracle.response());
        assert_eq!(fast.events(), oracle.events());
    }
    for choice in oracle.response().listed_choices() {
        let Some(logprobs) = &choice.logprobs else { continue };
        let logprobs = logprobs.joined();
        assert_eq!(logprobs.text_offsets().len(), logprobs.len());
        assert_eq!(Logprobs::load(&logprobs.store()).as_ref(), Ok(&*logprobs));
    }
});
