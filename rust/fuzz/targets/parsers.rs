//! Model text in any format gives the same message however it is cut, with valid arguments.
#![no_main]

#[path = "../../core/tests/support/parsing.rs"]
mod parsing;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    parsing::check(input);
});
