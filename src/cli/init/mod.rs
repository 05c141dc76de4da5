//! `weir init` looks at a cluster, and writes a first config file for it.

mod command;
mod starter;

pub use command::{Args, run};
