//! The `[dead_letters]`, `[alarms]` and `[notifications]` sections of the configuration.

pub mod alarms;
pub mod failure_headers;
pub mod letters;
pub mod notifications;
pub mod receiver;
pub mod retry_policy;
pub mod route;
pub mod secret;
pub mod target;
pub mod validation;
