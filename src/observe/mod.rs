//! The lag poller, which reads consumer groups' offsets, and the prober, which checks URLs and
//! dependencies. Both run on the one node that decides for all services. They only measure, and
//! `domain` interprets the results. That node also runs `moves`, the requests of a skip or a seek.

pub mod lag;
pub mod moves;
pub mod probes;
