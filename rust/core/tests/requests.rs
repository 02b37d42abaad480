//! The fuzzer's check of requests, on its seeds with their values shuffled.

#[path = "support/requesting.rs"]
mod requesting;

use serde_json::Value;
use tokenwire_core::api::request::Server;

const SEEDS: [&str; 3] = [
    include_str!("../../fuzz/seeds/requests/chat.json"),
    include_str!("../../fuzz/seeds/requests/messages.json"),
    include_str!("../../fuzz/seeds/requests/responses.json"),
];

/// The JSON pointer of each value within `value`.
fn pointers(value: &Value, outer: &str, found: &mut Vec<String>) {
    let items = value.as_array().into_iter().flatten().enumerate();
    let members = value.as_object().into_iter().flatten().map(|(key, it)| (key.clone(), it));
    for (key, inner) in items.map(|(at, it)| (at.to_string(), it)).chain(members) {
        found.push(format!("{outer}/{key}"));
        pointers(inner, &format!("{outer}/{key}"), found);
    }
}

#[test]
fn a_request_is_refused_or_arrives_whole() {
    let mut rng = fastrand::Rng::with_seed(1);
    let odd = serde_json::json!([null, "", " ", [], {}, 0, true, "{\"a\":", "\"\n水"]);
    for (api, seed) in requesting::APIS.into_iter().zip(SEEDS) {
        assert_eq!(requesting::check(api, seed.as_bytes(), None), 2);
        let (seed, mut places) = (serde_json::from_str::<Value>(seed).unwrap(), Vec::new());
        pointers(&seed, "", &mut places);
        let mut translations = 0;
        for _ in 0..2000 {
            let mut body = seed.clone();
            for _ in 0..rng.usize(1..4) {
                // A value from as deep in the request is the likeliest to be taken.
                let place = rng.choice(&places).unwrap();
                let depth = |it: &str| it.matches('/').count();
                let peers: Vec<_> = places.iter().filter(|it| depth(it) == depth(place)).collect();
                let new = match rng.u8(..3) {
                    0 => rng.choice(odd.as_array().unwrap()),
                    _ => seed.pointer(rng.choice(peers).unwrap()),
                };
                if let Some(old) = body.pointer_mut(place) {
                    *old = new.unwrap().clone();
                }
            }
            let server = Server::ALL.get(rng.usize(..2 * Server::ALL.len()));
            translations += requesting::check(api, body.to_string().as_bytes(), server);
        }
        assert!(translations > 1000, "{api:?}: {translations}");
    }
}
