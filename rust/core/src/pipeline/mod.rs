//! What Python drives: each of these joins a source of events to where they go.

pub mod aggregate;
pub mod generate;
pub mod relay;
pub mod rollouts;
pub mod vllm_steps;
