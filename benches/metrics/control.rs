//! A part of the business-metrics benchmark: the latency of overrides (pauses and resumes) while
//! Weir works through a large backlog of events, compared with their latency afterwards.

use std::time::Duration;

use rdkafka::Message;
use rdkafka::consumer::BaseConsumer;
use serde_json::json;
use weir::events::Control;

use super::input::Input;
use super::measure::{Bench, Figures};
use super::subject::Subject;
use super::totals::follow;
use crate::harness::latency::{Latencies, random_gap};
use crate::harness::overrides::send;
use weir_testkit::TIMEOUT;
use weir_testkit::kafka::Sender;
use weir_testkit::weir::Setup;

/// With fewer samples than this, the 99th percentile is too noisy to compare with its target.
pub const SAMPLES: usize = 200;
/// The first overrides are not counted, because they wait for Weir to start and connect.
const WARM_UP: usize = 4;

/// The cost of draining the backlog, and the latencies of overrides during and after that.
pub struct Backlog {
    pub figures: Figures,
    pub draining: Latencies,
    /// The number of samples in `draining`.
    pub samples: usize,
    pub idle: Latencies,
}

pub fn beside_backlog(bench: &Bench, subject: &Subject, input: &Input) -> Backlog {
    let weir = subject.0.spawn();
    let (mut draining, mut idle, mut samples) = (Latencies::default(), Latencies::default(), 0);
    let (figures, mut probe) = std::thread::scope(|scope| {
        let (process, work) = (weir.id(), || subject.await_windows(input));
        // The backlog has ten times as many events as the benchmark's other inputs.
        let drain = scope.spawn(move || bench.time("Weir, ten times", process, input.events, work));
        let mut probe = Probe::new(&subject.0);
        while !drain.is_finished() {
            draining.add(probe.sample());
            samples += 1;
        }
        (drain.join().unwrap(), probe)
    });
    (0..samples.clamp(SAMPLES, 2 * SAMPLES)).for_each(|_| idle.add(probe.sample()));
    subject.stop_and_clean([weir]);
    Backlog { figures, draining, samples, idle }
}

/// Pauses and resumes one service in turn.
pub struct Probe {
    overrides: String,
    sender: Sender,
    control: BaseConsumer,
    paused: bool,
}

impl Probe {
    pub fn new(setup: &Setup) -> Self {
        let (control, overrides) = (follow(&setup.topic("control")), setup.topic("overrides"));
        let mut probe = Self { overrides, sender: Sender::new(), control, paused: false };
        for _ in 0..WARM_UP {
            probe.sample();
        }
        probe
    }

    /// Returns the time from producing an override until Weir's command to the service is read,
    /// committed, from the control topic.
    pub fn sample(&mut self) -> Duration {
        random_gap();
        self.paused = !self.paused;
        let command = if self.paused { "pause" } else { "resume" };
        let body = json!({"command": command, "service": "orders"}).to_string();
        let started = send(&self.sender, &self.overrides, &body);
        loop {
            assert!(started.elapsed() < TIMEOUT, "no control record followed {body}");
            let Some(Ok(record)) = self.control.poll(TIMEOUT) else { continue };
            let control: Control = serde_json::from_slice(record.payload().unwrap()).unwrap();
            if control.paused == self.paused {
                return started.elapsed();
            }
        }
    }
}
