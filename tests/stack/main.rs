//! The `weir` program on real Kafka and Redis, as services and operators see it.

#[path = "../support/floods.rs"]
mod floods;
#[path = "../support/weir.rs"]
mod harness;
#[path = "../support/mod.rs"]
mod support;

mod adopting;
mod alarms;
mod autoscaling;
mod avro;
mod configuring;
mod console;
mod copies;
mod fleet;
mod inputs;
mod lag;
mod letters;
mod metrics;
mod monitoring;
mod operating;
mod outages;
mod reading;
mod retrying;
mod spec;
mod starting;
mod story;
mod streaming;
mod trying;
