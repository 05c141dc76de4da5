//! Runs the Java programs in tests/frameworks, which use Spring Kafka and Kafka Streams, and a
//! Kafka Connect worker.

use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use crate::command::stdout_of;
use crate::process::Process;
use crate::{ROOT, kafka};

/// Runs `class` from its source against the shared broker. `property` is a system property, as
/// `name=value`. The program keeps its files in `scratch`.
pub fn run_java(class: &str, property: &str, scratch: &TempDir) -> Process {
    let mut java = java("frameworks", scratch);
    java.args([format!("-Dbrokers={}", kafka::brokers()), format!("-D{property}")]);
    Process::spawn(java.arg(format!("{ROOT}/tests/frameworks/{class}.java")))
}

/// Runs a distributed Kafka Connect worker with this file of properties.
pub fn run_connect_worker(properties: &Path, scratch: &TempDir) -> Process {
    let class = "org.apache.kafka.connect.cli.ConnectDistributed";
    Process::spawn(java("connect", scratch).arg(class).arg(properties))
}

/// Begins a command with the class path that `dev/stack PROJECT` prints.
fn java(project: &str, scratch: &TempDir) -> Command {
    let classpath = stdout_of(Command::new(format!("{ROOT}/dev/stack")).arg(project));
    let mut java = Command::new("java");
    java.args(["-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData", "-Xmx256m"])
        .args(["-Dorg.slf4j.simpleLogger.defaultLogLevel=error", "-cp", classpath.trim()])
        .arg(format!("-Djava.io.tmpdir={}", scratch.path().display()));
    java
}
