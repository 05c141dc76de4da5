//! The command line of `weir forward`, which POSTs a topic's records to a URL.

use std::process::Command;

use crate::kafka::brokers;
use crate::weir::program;

/// Builds the command for a service with the queue `work`, whose group is `SERVICE.work`. `prefix`
/// starts the names of Weir's topics, which need not exist.
pub fn forward(prefix: &str, service: &str, topic: &str, url: &str) -> Command {
    let mut command = program(&["forward", "--service", service, "--queue", "work"]);
    command.args(["--topic", topic, "--to", url, "--prefix", prefix, "--brokers", &brokers()]);
    command
}
