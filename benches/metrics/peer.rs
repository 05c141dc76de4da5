//! Builds, warms up and runs the Kafka Streams jobs of `benches/streams`. They are the *peer* with
//! which the business-metrics benchmark compares Weir.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

use super::input::{Format, Input, PARTITIONS};
use super::measure::{Bench, Contestant, Figures};
use super::totals::await_windows;
use crate::harness::cleanup::remove_topics;
use weir_testkit::kafka::{brokers, create_topic};
use weir_testkit::unique;

const PROJECT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/streams");
const WARM_UP_EVENTS: u64 = 1_000_000;
/// The JIT compiler is still busy during a JVM's second job, so there are three warm-up runs.
const WARM_UP_RUNS: u32 = 3;

/// One of the two jobs, with the JVM options that it runs under. `DSL` is written in the
/// Streams DSL. `TUNED` uses the Processor API, and aggregates before it re-keys, as Weir does.
pub struct Variant {
    name: &'static str,
    java: &'static str,
}

pub const DSL: Variant =
    Variant { name: "dsl", java: "-XX:+UseSerialGC -Xms320m -Xmx320m -Xmn240m" };
pub const TUNED: Variant =
    Variant { name: "tuned", java: "-XX:+UseSerialGC -Xms256m -Xmx256m -Xmn96m" };

/// Builds the jobs, and loads the topic on which the JVM warms up.
pub fn prepare(events: u64) -> Input {
    let mut maven = Command::new("mvn");
    maven.args(["-B", "-q", "compile", "dependency:copy-dependencies"]).current_dir(PROJECT);
    let built = maven.output().expect("cannot run mvn: `dev/setup run` installs it");
    assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stdout));
    let topic = unique("warm-up");
    create_topic(&topic, PARTITIONS, &[("message.timestamp.type", "LogAppendTime")]);
    Input::load(topic, Format::Json, events.min(WARM_UP_EVENTS))
}

impl Variant {
    /// Starts a JVM and warms it up. The options in `java` come last, so they override the variant's
    /// own.
    pub fn start<'a>(
        &self,
        bench: &'a Bench,
        java: &str,
        warm_up: &Input,
        input: &'a Input,
    ) -> Contestant<'a> {
        let state = TempDir::new().unwrap();
        let mut command = Command::new("java");
        command.args(self.java.split_whitespace()).args(java.split_whitespace());
        command.args([
            "-XX:+ExitOnOutOfMemoryError",
            "-Dorg.slf4j.simpleLogger.defaultLogLevel=error",
        ]);
        // Otherwise glibc keeps an arena for each thread that an earlier job had.
        command.env("MALLOC_ARENA_MAX", "2");
        command.args(["-cp", &format!("{PROJECT}/target/classes:{PROJECT}/target/dependency/*")]);
        command.args(["weir.peer.Peer", self.name, &brokers()]).arg(state.path());
        let process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut jvm = Jvm { process, _state: state };

        let name = format!("Streams, {} {java}", self.name);
        // `attach` would run a profiler on the JVM.
        let unwatched = Bench { runs: 1, attach: None };
        for _ in 0..WARM_UP_RUNS {
            jvm.run(&unwatched, "(warm-up)", warm_up);
        }
        Box::new(move || jvm.run(bench, name.trim_end(), input))
    }
}

struct Jvm {
    process: Child,
    _state: TempDir,
}

impl Jvm {
    /// Runs a new application, from the beginning of the input.
    fn run(&mut self, bench: &Bench, name: &str, input: &Input) -> Figures {
        let application = unique("peer");
        let output = format!("{application}-out");
        create_topic(&output, 3, &[]);
        // This resets the peak to the current resident memory, which leaves out the JIT compiler's
        // bursts.
        std::fs::write(format!("/proc/{}/clear_refs", self.process.id()), "5").unwrap();
        let figures = bench.time(name, self.process.id(), input.events, || {
            // This line on the JVM's standard input starts a job, and the next one stops it.
            self.write_line(&format!("{application} {} {output}", input.topic));
            await_windows(&output, input);
        });
        self.write_line("stop");
        let lines = BufReader::new(self.process.stdout.as_mut().unwrap()).lines();
        assert!(lines.map_while(Result::ok).any(|line| line == "stopped"), "the peer has ended");
        remove_topics(|topic| topic.starts_with(&format!("{application}-")));
        figures
    }

    fn write_line(&mut self, line: &str) {
        writeln!(self.process.stdin.as_mut().unwrap(), "{line}").unwrap();
    }
}

impl Drop for Jvm {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}
