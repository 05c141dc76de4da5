//! The lag poller, which reads consumer groups' offsets, and the prober, which checks URLs and
//! dependencies. Both run on the one node that decides for all services. They only measure, and
//! `domain` interprets the results. `peek` reads a group's next records, on any node. That node also runs `moves`, the requests of a skip or a seek,
//! and `connect`, the calls to Kafka Connect.

pub mod connect;
pub mod lag;
pub mod moves;
pub mod peek;
pub mod probes;
