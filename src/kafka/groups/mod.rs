//! Looks at consumer groups and their topics from outside: it joins no group and commits nothing.
//!
//! rdkafka has no safe form of these calls, so they go through its C bindings.
#![allow(unsafe_code)]

mod consumers;
mod native;
mod pipeline;
mod reader;
mod rights;
mod topics;

pub use consumers::{Commits, Membership};
pub use pipeline::{Answer, Inspector};
pub use reader::{First, Reader};
pub use rights::{Operation, Rights};
pub use topics::{Edge, Layout, Retention};
