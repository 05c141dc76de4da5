//! `weir letters` finds dead letters, and replays or discards them.

mod bulk;
mod command;
mod common;
mod list;
mod show;

pub use command::{Command, run};
pub use common::summary;
