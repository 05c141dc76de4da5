//! The lag poller and the prober, which run on the node that owns the fleet shard. They only
//! measure, and `domain` interprets the results.

pub mod lag;
pub mod probes;
