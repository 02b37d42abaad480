//! The syntax of a response, whatever API it belongs to: JSON, server-sent events, the framing of
//! a body, and the template that lets a reader compare an event instead of parsing it.

pub mod body;
pub mod json;
pub mod sse;
pub mod template;
