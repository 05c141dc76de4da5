//! Creates Weir's topics from the definitions in `topics/`, and checks those that already exist.

mod create;
mod definitions;
mod problems;
mod replication;

pub use create::{Shards, create_service_control, ensure};
pub use definitions::TopicOptions;
pub use problems::TopicProblem;
