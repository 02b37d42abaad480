//! The SSE decoder gives the same blocks whole and cut, and the data that a naive reader finds.
#![no_main]

use tokenwire_core::syntax::sse::{Decoder, Keep};
use tokenwire_core::{Error, Limits};
use tokenwire_fuzz::Case;

/// A block's data, and everything else about it.
type Seen = Result<(Option<Vec<u8>>, String), Error>;

fn decode(reads: Vec<&[u8]>, limits: &Limits, keep: Keep) -> Vec<Seen> {
    let (mut decoder, mut seen) = (Decoder::new(limits, keep), Vec::new());
    for mut read in reads {
        while !read.is_empty() {
            match decoder.advance(&mut read) {
                Ok(true) => {
                    let all = (decoder.block(), decoder.last_id(), decoder.retry());
                    seen.push(Ok((all.0.data().map(Vec::from), format!("{all:?}"))));
                }
                Ok(false) => {}
                Err(error) => seen.push(Err(error)),
            }
        }
    }
    seen
}

fn naive_data(body: &[u8]) -> Vec<Vec<u8>> {
    let body = body.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(body);
    let text: String = body.iter().map(|&byte| char::from(byte)).collect();
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let (mut events, mut lines) = (Vec::new(), Vec::new());
    for line in text.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n')) {
        let (field, value) = line.split_once(':').unwrap_or((line, ""));
        if field == "data" {
            lines.push(value.strip_prefix(' ').unwrap_or(value));
        } else if line.is_empty() && !lines.is_empty() {
            events.push(std::mem::take(&mut lines).join("\n").chars().map(|c| c as u8).collect());
        }
    }
    events
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some(case) = Case::new(input) else { return };
    let keep = if case.flag { Keep::AllComments } else { Keep::Strays };
    let whole = decode(case.whole(), &case.limits, keep);
    assert_eq!(whole, decode(case.cut(), &case.limits, keep));
    if let Ok(blocks) = whole.into_iter().collect::<Result<Vec<_>, _>>() {
        let data: Vec<_> = blocks.into_iter().filter_map(|(data, _)| data).collect();
        assert_eq!(data, naive_data(case.body));
    }
});
