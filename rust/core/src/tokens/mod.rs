//! What concerns single tokens: their bytes, their logprobs, and stop strings that span them.

pub(crate) mod classes;
pub mod logprobs;
pub mod stop;
pub mod vocabulary;
