//! The subject of the business-metrics benchmark: the real `weir` program, started afresh for each
//! run on the same input topic.

use rdkafka::admin::AdminOptions;
use redis::Commands;

use super::input::{Input, WINDOW_MS};
use super::measure::{Bench, Figures};
use super::totals::await_windows;
use weir_testkit::kafka::{admin, block_on};
use weir_testkit::weir::{Setup, Weir};
use weir_testkit::{TIMEOUT, stack_variable, wait_until};

pub struct Subject(pub Setup);

impl Subject {
    /// Starts Weir once, so that it creates the input topic.
    pub fn new() -> Self {
        let config = format!("[metrics]\nwindow = \"{WINDOW_MS}ms\"\ngrace = \"{WINDOW_MS}ms\"");
        let subject = Self(Setup::new().config(&config));
        subject.stop_and_clean(subject.0.start());
        subject
    }

    /// Returns the name of the input topic.
    pub fn input(&self) -> String {
        self.0.topic("metrics")
    }

    pub fn measure(&self, bench: &Bench, input: &Input) -> Figures {
        bench.repeat(|| {
            let weir = self.0.spawn();
            let name = format!("Weir, {}", input.format.name());
            let figures = bench.time(&name, weir.id(), input.events, || self.await_windows(input));
            self.stop_and_clean(weir);
            figures
        })
    }

    pub fn await_windows(&self, input: &Input) {
        await_windows(&self.0.topic("metric-windows"), input);
    }

    /// Stops the node and deletes all that it wrote, so that the next one starts from the
    /// beginning.
    pub fn stop_and_clean(&self, mut weir: Weir) {
        assert!(weir.terminate().success());
        let (own, admin) = (self.0.topic(""), admin());
        let groups = admin.inner().fetch_group_list(None, TIMEOUT).unwrap();
        for group in groups.groups().iter().filter(|group| group.name().starts_with(&own)) {
            wait_until(&format!("{} to be empty", group.name()), || {
                block_on(admin.delete_groups(&[group.name()], &AdminOptions::new())).unwrap()[0]
                    .is_ok()
            });
        }
        remove_topics(|name| name.starts_with(&own) && name != self.input());
        let mut redis = redis::Client::open(stack_variable("WEIR_REDIS_URL")).unwrap();
        let keys: Vec<String> = redis.keys(format!("*{}[^0-9]*", self.0.prefix)).unwrap();
        if !keys.is_empty() {
            let () = redis.del(keys).unwrap();
        }
    }
}

/// Deletes the chosen topics, and waits until the broker no longer lists them.
pub fn remove_topics(chosen: impl Fn(&str) -> bool) {
    let admin = admin();
    wait_until("topics to be deleted", || {
        let metadata = admin.inner().fetch_metadata(None, TIMEOUT).unwrap();
        let names = metadata.topics().iter().map(|topic| topic.name());
        let left: Vec<_> = names.filter(|name| chosen(name)).collect();
        if !left.is_empty() {
            block_on(admin.delete_topics(&left, &AdminOptions::new())).unwrap();
        }
        left.is_empty()
    });
}
