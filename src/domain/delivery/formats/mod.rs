//! Turns an alarm or a notification into the body that a receiver gets.
//!
//! `message` has the words, which all formats share. `builtin` puts them into the shape that Slack,
//! Teams, Alertmanager or PagerDuty takes, and `template` into one that the config file gives.

pub mod builtin;
pub mod message;
pub mod sample;
pub mod template;
#[cfg(test)]
mod tests;
