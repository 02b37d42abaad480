//! The types in which all APIs meet: a conversation on the way in, and events on the way out.

pub mod conversation;
pub mod event;
pub mod response;
