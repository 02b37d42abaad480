//! Relaying and then aggregating equals aggregating, whole and cut, and a failure stays a failure.
#![no_main]

#[path = "../../core/tests/support/relaying.rs"]
mod relaying;

use tokenwire_fuzz::Case;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some(case) = Case::new(input) else { return };
    relaying::check(case.body, &case.cut(), case.limits);
});
