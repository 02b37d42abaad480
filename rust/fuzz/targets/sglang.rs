//! SGLang's two readers give the same result and the same error, whole and cut. The aggregator's
//! also gives the same whether it compares what a frame repeats or parses it again.
#![no_main]

#[path = "../../core/tests/support/reading.rs"]
mod reading;

use tokenwire_core::api::sglang::StreamReader;
use tokenwire_core::model::event::Api;
use tokenwire_core::syntax::json;
use tokenwire_fuzz::Case;

fn read(case: &Case<'_>, reads: Vec<&[u8]>) -> String {
    let (mut reader, mut outputs) = (StreamReader::new(case.flag, case.limits), Vec::new());
    reads.into_iter().for_each(|data| reader.feed(data, &mut outputs));
    reader.flush(&mut outputs);
    for output in &outputs {
        assert!([0, output.ids.len()].contains(&output.logprobs.len()));
        assert!([0, output.ids.len()].contains(&output.top.len()));
        for list in output.prompt_logprobs.iter().flatten().filter(|list| !list.is_empty()) {
            assert!(json::check(list, &case.limits).is_ok());
        }
    }
    // As text, NaN equals itself.
    format!("{outputs:?} {:?}", reader.error())
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some(case) = Case::new(input) else { return };
    assert_eq!(read(&case, case.whole()), read(&case, case.cut()));
    reading::check(Api::Sglang, case.body, &case.cut(), case.limits, case.flag);
});
