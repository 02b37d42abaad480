//! Any text grows the same value however it is cut, and is whole exactly if it is JSON.
#![no_main]

#[path = "../../core/tests/support/growing.rs"]
mod growing;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    growing::check(&String::from_utf8_lossy(input));
});
