//! `tokenwire._native`: converts between Python and the core, and nothing else.

mod aggregator;
mod arguments;
mod errors;
mod from_json;
mod imports;
mod logprobs;
mod records;
mod response;
mod sse;
mod stop;
mod to_json;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::{
        aggregator::DeltaAggregator,
        from_json::loads,
        logprobs::{Logprobs, load_logprobs},
        sse::{SSEDecoder, encode_sse},
        stop::StopMatcher,
        to_json::{RawJson, dumps},
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
