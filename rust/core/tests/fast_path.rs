//! The fast path must give what the full parser gives, on good and damaged streams, at any cut.

#[path = "support/streams.rs"]
mod streams;

use fastrand::Rng;
use streams::{random_limits, random_stream};
use tokenwire_core::model::event::{Event, Sink};
use tokenwire_core::pipeline::aggregate::{Aggregator, OnError};

/// A sink that writes down every event.
#[derive(Default, PartialEq)]
struct Transcript(Vec<String>);

impl Sink for Transcript {
    fn event(&mut self, event: Event<'_>) {
        self.0.push(format!("{event:?}"));
    }
}

#[test]
fn fast_path_equals_full_parser() {
    for seed in 0..15_000 {
        let rng = &mut Rng::with_seed(seed);
        let stream = random_stream(rng);
        let limits = random_limits(rng);
        let on_error = if rng.bool() { OnError::Record } else { OnError::Raise };
        let mut oracle = Aggregator::new(limits, on_error).without_fast_path();
        let mut expected_events = Transcript::default();
        oracle.feed_to(&stream, &mut expected_events);
        let _ = oracle.finish();

        for (read_size, watch) in
            [(stream.len(), false), (stream.len(), true), (rng.usize(1..300), true)]
        {
            let (mut fast, mut events) = (Aggregator::new(limits, on_error), Transcript::default());
            for read in stream.chunks(read_size) {
                if watch { fast.feed_to(read, &mut events) } else { fast.feed(read) }
            }
            let _ = fast.finish();
            let context = || format!("seed {seed}: {}", String::from_utf8_lossy(&stream));
            assert_eq!(fast.error(), oracle.error(), "{}", context());
            assert_eq!(fast.response(), oracle.response(), "{}", context());
            assert!(!watch || events == expected_events, "{}", context());
        }
    }
}
