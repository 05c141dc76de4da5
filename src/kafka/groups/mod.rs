//! Looks at consumer groups and their topics from outside. Only a [`Renewal`] joins a group.
//!
//! rdkafka has no safe form of these calls, so they go through its C bindings.
#![allow(unsafe_code)]

mod consumers;
mod native;
mod pipeline;
mod reader;
mod renewal;
mod rights;
mod topics;

pub use consumers::{Commits, Membership, Protocol};
pub use pipeline::{Answer, Inspector};
pub use reader::{First, Reader};
pub use renewal::Renewal;
pub use rights::{Operation, Rights};
pub use topics::{Edge, Layout, Retention, is_missing};
