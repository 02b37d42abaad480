//! Readers and translations, on the fuzzers' seeds with events lost, repeated, moved and damaged.

#[path = "support/reading.rs"]
mod reading;
#[path = "support/streams.rs"]
mod streams;
#[path = "support/translating.rs"]
mod translating;

use std::fs;

use fastrand::Rng;
use streams::{random_limits, random_stream};
use tokenwire_core::Limits;
use tokenwire_core::decode::StopConditions;
use tokenwire_core::model::event::Api;
use tokenwire_core::pipeline::relay::{Options, Relay};

/// Every API has a folder of seeds under its name, but completions, which chat's code reads.
fn seeded_apis() -> impl Iterator<Item = Api> {
    Api::ALL.into_iter().filter(|&api| api != Api::Completions)
}

fn seeds(api: Api) -> Vec<String> {
    let folder = format!("{}/../fuzz/seeds/translate/{}", env!("CARGO_MANIFEST_DIR"), api.name());
    let mut paths: Vec<_> =
        fs::read_dir(&folder).expect(&folder).map(|it| it.unwrap().path()).collect();
    paths.sort();
    paths.iter().map(|path| fs::read_to_string(path).unwrap()).collect()
}

fn disturbed(seeds: &[String], rng: &mut Rng) -> Vec<u8> {
    let events_of_any = |rng: &mut Rng| -> Vec<&str> {
        seeds[rng.usize(..seeds.len())].split_inclusive("\n\n").collect()
    };
    let mut events = events_of_any(rng);
    for _ in 0..rng.usize(..4) {
        let (here, there) = (rng.usize(..events.len()), rng.usize(..events.len()));
        match rng.u8(..5) {
            0 => events[here] = "",
            1 => events.swap(here, there),
            2 => {
                let others = events_of_any(rng);
                events.insert(here, rng.choice(others).unwrap());
            }
            _ => events.insert(here, events[here]),
        }
    }
    let mut stream = events.concat().into_bytes();
    if !stream.is_empty() && rng.u8(..3) == 0 {
        let place = rng.usize(..stream.len());
        stream[place] = *rng.choice(b"\n\r \"\\,]}01x\xff").unwrap();
    }
    stream
}

#[test]
fn cuts_and_the_fast_path_change_no_reading() {
    for api in seeded_apis().filter(|api| !api.has_chunks()) {
        let seeds = seeds(api);
        for seed in 0..1_000 {
            let rng = &mut Rng::with_seed(seed);
            let stream = disturbed(&seeds, rng);
            let reads: Vec<_> = stream.chunks(rng.usize(1..300)).collect();
            reading::check(api, &stream, &reads, random_limits(rng), rng.bool());
        }
    }
}

#[test]
fn long_runs_of_deltas_translate_the_same_by_the_fast_path() {
    for stream in seeded_apis().flat_map(seeds) {
        let times = |event: &str| match event.contains("delta") && !event.contains("message_") {
            true => 13,
            false => 1,
        };
        let stream: String =
            stream.split_inclusive("\n\n").map(|it| it.repeat(times(it))).collect();
        translating::check(stream.as_bytes(), &[stream.as_bytes()], Limits::DEFAULT);
    }
}

#[test]
fn a_keep_alive_between_deltas_changes_no_response() {
    let delta = "data: {\"choices\":[{\"index\":0,\"delta\":{\"content\":\"a\"}}]}\n\n";
    for to in Api::ALL.into_iter().filter(|api| api.has_blocks()) {
        let options = Options { to: Some(to), ..Options::default() };
        let mut relay = Relay::new(options, StopConditions::default(), None).unwrap();
        let out = &mut Vec::new();
        for _ in 0..3 {
            (0..3).for_each(|_| relay.feed(delta.as_bytes(), out));
            relay.keep_alive(out);
        }
        relay.feed(b"data: [DONE]\n\n", out);
        assert_eq!(relay.response().listed_choices()[0].content.settled(), "a".repeat(9));
    }
}

#[test]
fn translating_changes_no_answer() {
    let seeds: Vec<_> = seeded_apis().map(seeds).collect();
    for seed in 0..1_000 {
        let rng = &mut Rng::with_seed(seed);
        let stream = match seeds.get(rng.usize(..=seeds.len())) {
            Some(seeds) => disturbed(seeds, rng),
            None => [random_stream(rng), b"data: [DONE]\n\n".into()].concat(),
        };
        let reads: Vec<_> = stream.chunks(rng.usize(1..300)).collect();
        translating::check(&stream, &reads, random_limits(rng));
    }
}
