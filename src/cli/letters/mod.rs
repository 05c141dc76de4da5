//! `weir letters` finds dead letters, and replays, discards, edits, exports or imports them.

mod bulk;
mod command;
mod common;
mod edit;
mod export;
mod import;
mod list;
mod show;

pub use command::{Command, run};
pub use common::summary;
