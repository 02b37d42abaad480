//! What holds for a reader of any bytes. The property test and the fuzz targets both check it.

use tokenwire_core::Limits;
use tokenwire_core::api::ReaderOptions;
use tokenwire_core::model::event::{Api, Deltas};
use tokenwire_core::pipeline::aggregate::{Aggregator, Expected, OnError};
use tokenwire_core::syntax::json;

/// Checks that the fast path reads `body`, and `reads`, a cut of it, as the full parser does.
pub fn check(api: Api, body: &[u8], reads: &[&[u8]], limits: Limits, keeps_body: bool) {
    let new = |skips_template| {
        let options = ReaderOptions { keeps_body, skips_template, ..Default::default() };
        Aggregator::new(limits, OnError::Raise).reading(Expected::Only(api), options)
    };
    let (mut oracle, mut whole, mut cut) = (new(true), new(false), new(false));
    let (mut expected, mut deltas) = (Deltas::default(), Deltas::default());
    oracle.feed_to(body, &mut expected);
    let _ = oracle.finish_to(&mut expected);
    whole.feed(body);
    let _ = whole.finish();
    reads.iter().for_each(|read| cut.feed_to(read, &mut deltas));
    let _ = cut.finish_to(&mut deltas);

    let context = body.escape_ascii();
    assert_eq!(deltas.as_slice(), expected.as_slice(), "{context}");
    for fast in [whole, cut] {
        assert_eq!(fast.error(), oracle.error(), "{context}");
        assert_eq!(fast.response(), oracle.response(), "{context}");
        assert_eq!(fast.events(), oracle.events(), "{context}");
        if keeps_body && oracle.error().is_none() {
            let kept = fast.body();
            assert!(kept == oracle.body(), "the bodies differ: {context}");
            assert!(kept.is_none_or(|it| json::check(&it, &Limits::NONE).is_ok()), "{context}");
        }
    }
}
