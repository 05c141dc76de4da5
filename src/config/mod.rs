//! The config file: reading it, checking it, and saying on which line it is wrong.
//!
//! The file is strict, so a misspelt key is an error. The part of it that all nodes must agree on
//! becomes [`Settings`](crate::domain::settings::Settings), which is stored in Kafka. There,
//! unknown keys are tolerated.

mod access;
mod connect;
mod cut_off;
mod file;
mod include;
#[cfg(test)]
mod include_tests;
mod kafka_properties;
mod lines;
mod load;
mod merge;
mod rule_checks;
mod secrets;
mod sources;
#[cfg(test)]
mod tests;
mod tls;
mod watcher;

pub use access::{Access, Caller, Role, check_host_pattern, read_token};
#[cfg(test)]
pub use file::File;
pub use load::{Config, Process};
pub use watcher::ConfigWatcher;
