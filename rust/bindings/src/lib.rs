//! `tokenwire._native`: converts between Python and the core, and nothing else.

mod aggregator;
mod arguments;
mod arrays;
mod conversation;
mod episode;
mod errors;
mod extra;
mod fast_path;
mod from_json;
mod generator;
mod imports;
mod loads;
mod logprobs;
mod partial_json;
mod prompt;
mod records;
mod relay;
mod response;
mod rollouts;
mod sglang;
mod sse;
mod stop;
mod to_json;
mod top_logprobs;
mod usage;
mod vllm_steps;
mod vocabulary;
mod wire_form;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::{
        aggregator::{DeltaAggregator, aggregate_bytes},
        conversation::Conversation,
        episode::{BegunTurn, TurnTree},
        errors::{convert_error, error_status, http_error},
        extra::read_extra,
        generator::{DeltaGenerator, step_batch, wire_finish_reason},
        loads::loads,
        logprobs::{Logprobs, load_logprobs},
        partial_json::PartialJSON,
        prompt::{ChatTemplate, Encoder, Jinja, parser_names},
        relay::Relay,
        rollouts::rollout_rows,
        sglang::StreamReader,
        sse::{SSEDecoder, encode_sse},
        stop::StopMatcher,
        to_json::dumps,
        top_logprobs::top_k,
        vllm_steps::VllmReader,
        vocabulary::{Detokenizer, Vocabulary, load_vocabulary},
        wire_form::{wire_dict, wire_json},
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    #[pymodule_init]
    fn install_fast_paths(module: &pyo3::Bound<'_, pyo3::types::PyModule>) -> pyo3::PyResult<()> {
        crate::fast_path::install::<DeltaAggregator, ()>(module.py())?;
        crate::fast_path::install::<DeltaAggregator, crate::aggregator::ForDeltas>(module.py())?;
        crate::fast_path::install::<SSEDecoder, ()>(module.py())?;
        crate::fast_path::install::<Relay, ()>(module.py())?;
        crate::fast_path::install::<DeltaGenerator, ()>(module.py())?;
        crate::fast_path::install::<DeltaGenerator, crate::generator::ForPush>(module.py())?;
        crate::fast_path::install::<StopMatcher, ()>(module.py())
    }
}
