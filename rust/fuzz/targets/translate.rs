//! Translating and then aggregating gives the same text and calls, and a failure stays a failure.
#![no_main]

#[path = "../../core/tests/support/translating.rs"]
mod translating;

use tokenwire_fuzz::Case;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some(case) = Case::new(input) else { return };
    translating::check(case.body, &case.cut(), case.limits);
});
