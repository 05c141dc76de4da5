//! Kafka client settings and admin calls.

mod cluster;
#[cfg(feature = "server")]
pub mod groups;

pub use cluster::{Cluster, Logged};
