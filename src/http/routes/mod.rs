//! The handlers, grouped by what they serve. A handler's doc comment goes into the OpenAPI spec.

pub mod alarms;
pub mod burrow;
pub mod cluster;
pub mod console;
pub mod decisions;
pub mod fleet;
pub mod health;
pub mod history;
pub mod identity;
mod letter_content;
pub mod letter_export;
pub mod letter_repair;
pub mod letters;
pub mod metrics;
pub mod overview;
pub mod peek;
pub mod publish;
pub mod replicas;
pub mod scrape;
pub mod search;
pub mod stream;
pub mod timeline;
