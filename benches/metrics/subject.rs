//! The subject of the business-metrics benchmark: the real `weir` program, started afresh for each
//! run on the same input topic.

use super::input::{Input, WINDOW_MS};
use super::measure::{Bench, Figures};
use super::totals::await_windows;
use crate::harness::cleanup::remove_installation;
use weir_testkit::weir::{Setup, Weir};

pub struct Subject(pub Setup);

impl Subject {
    /// Starts Weir once, so that it creates the input topic.
    pub fn new() -> Self {
        Self::with_config("")
    }

    /// Does the same, with further sections in the config file.
    pub fn with_config(more: &str) -> Self {
        let config =
            format!("[metrics]\nwindow = \"{WINDOW_MS}ms\"\ngrace = \"{WINDOW_MS}ms\"\n{more}");
        let subject = Self(Setup::new().config(&config));
        subject.stop_and_clean([subject.0.start()]);
        subject
    }

    /// Returns the name of the input topic.
    pub fn input(&self) -> String {
        self.0.topic("metrics")
    }

    pub fn measure(&self, bench: &Bench, name: &str, input: &Input) -> Figures {
        let weir = self.0.spawn();
        let figures = bench.time(name, weir.id(), input.events, || self.await_windows(input));
        self.stop_and_clean([weir]);
        figures
    }

    pub fn await_windows(&self, input: &Input) {
        await_windows(&self.0.topic("metric-windows"), input);
    }

    /// Stops the nodes and deletes all that they wrote, so that the next one starts from the
    /// beginning.
    pub fn stop_and_clean(&self, nodes: impl IntoIterator<Item = Weir>) {
        for mut node in nodes {
            assert!(node.terminate().success());
        }
        // The input topic is kept.
        remove_installation(&self.0, |topic| topic == self.input());
    }
}
