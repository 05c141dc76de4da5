//! `weir pause` and the other commands that send one override.

mod command;
mod direct;
mod moves;
mod progress;
mod send;

pub use command::{Command, run};
pub use send::{Attribution, acknowledge, post_override};
