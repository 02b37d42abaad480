//! The Responses reader's fast path gives what its full parser gives, whole and cut.
#![no_main]

#[path = "../../core/tests/support/reading.rs"]
mod reading;

use tokenwire_core::model::event::Api;
use tokenwire_fuzz::Case;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some(case) = Case::new(input) else { return };
    reading::check(Api::Responses, case.body, &case.cut(), case.limits, case.flag);
});
