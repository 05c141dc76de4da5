//! Kafka client settings and admin calls.

mod cluster;

pub use cluster::{Cluster, Logged};
