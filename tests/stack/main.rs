//! The `weir` program on real Kafka and Redis, as services and operators see it.

#[path = "../support/floods.rs"]
mod floods;
#[path = "../support/weir.rs"]
mod harness;
#[path = "../support/mod.rs"]
mod support;

mod access;
mod accidents;
mod adopting;
mod alarm_history;
mod alarms;
mod autoscaling;
mod avro;
mod commanding;
mod configuring;
mod confirming;
mod console;
mod copies;
mod doctor;
mod finding;
mod fleet;
mod https;
mod inputs;
mod keeping_offsets;
mod lag;
mod lag_verdicts;
mod letter_safety;
mod letters;
mod metrics;
mod monitoring;
mod operating;
mod outages;
mod reading;
mod realerting;
mod replicas;
mod replication;
mod retrying;
mod secrets;
mod secured;
mod selecting;
mod service_topics;
mod spec;
mod starting;
mod stored;
mod story;
mod streaming;
mod trying;
mod undoing;
