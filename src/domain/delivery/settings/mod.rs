//! The `[dead_letters]` and `[alarms]` sections of the configuration.

pub mod alarms;
pub mod letters;
pub mod receiver;
pub mod retry_policy;
pub mod route;
pub mod secret;
pub mod target;
pub mod validation;
