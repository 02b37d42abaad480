//! Any request is refused, or goes to each API and parses there with its texts, calls and results.
#![no_main]

#[path = "../../core/tests/support/requesting.rs"]
mod requesting;

use tokenwire_core::api::request::Server;

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    let server = Server::ALL.get(body.len() % (Server::ALL.len() + 2));
    for api in requesting::APIS {
        requesting::check(api, body, server);
    }
});
