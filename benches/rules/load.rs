//! The load of the rules benchmark: services that send heartbeats, each with two queues whose
//! consumer groups commit while records arrive.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::producer::FutureRecord;
use serde_json::json;

use crate::harness::cleanup::remove_groups_and_topics;
use crate::harness::commits::Committer;
use crate::harness::repeat::EverySecond;
use weir_testkit::TIMEOUT;
use weir_testkit::kafka::{Sender, config, create_topic};
use weir_testkit::weir::Setup;

const QUEUES: [&str; 2] = ["work", "events"];
const TEAMS: [&str; 4] = ["payments", "search", "mail", "risk"];
const PARTITIONS: i32 = 3;
const GROUPS_PER_TOPIC: usize = 50;
/// The seconds between a group's commits, and between an instance's heartbeats.
const PERIOD: usize = 5;

/// The groups and topics are deleted when this is dropped.
pub struct Load {
    topics: Vec<String>,
    pub groups: Vec<String>,
    traffic: Vec<EverySecond>,
}

impl Load {
    /// Starts the load. The name of each group and topic begins with `prefix`.
    pub fn start(setup: &Setup, prefix: &str, services: usize) -> Self {
        let names = |count| Vec::from_iter((0..count).map(|index| format!("{prefix}-{index}")));
        let groups: Vec<String> = names(services * QUEUES.len());
        let topics = names(groups.len().div_ceil(GROUPS_PER_TOPIC));
        topics.iter().for_each(|topic| create_topic(topic, PARTITIONS, &[]));
        // A new broker creates `__consumer_offsets` when a client first looks for a coordinator.
        let client: BaseConsumer = config().set("group.id", prefix).create().unwrap();
        client.committed(TIMEOUT).ok();
        let readers = topics.iter().flat_map(|topic| [topic; GROUPS_PER_TOPIC]).cloned();
        let pairs: Vec<_> = groups.iter().cloned().zip(readers).collect();

        let registrations = pairs.chunks(QUEUES.len()).enumerate().map(|(number, own)| {
            let queues = QUEUES.iter().zip(own).map(
                |(name, (group, topic))| json!({"name": name, "group": group, "topics": [topic]}),
            );
            json!({"service": service(number), "instance": "pod", "dependencies": ["db"],
                   "labels": {"team": TEAMS[number % TEAMS.len()]}, "queues": Vec::from_iter(queues)})
        });
        setup.send_all("registrations", registrations);

        let end = Arc::new(AtomicI64::new(0));
        let traffic = vec![
            beat(setup.clone(), services),
            produce(topics.clone(), end.clone()),
            commit(pairs, end),
        ];
        Self { topics, groups, traffic }
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.traffic.clear();
        remove_groups_and_topics(&self.groups, &self.topics);
    }
}

fn service(number: usize) -> String {
    format!("service-{number:04}")
}

fn beat(setup: Setup, services: usize) -> EverySecond {
    let mut second = 0;
    EverySecond::start(move || {
        let queues =
            QUEUES.map(|name| json!({"name": name, "consumers": 2, "backlog": second % 7}));
        let heartbeat = |number| {
            json!({"service": service(number), "instance": "pod", "queues": queues,
                   "gauges": {"load": 0.5, "errors": second % 3}, "dependencies": {"cache": "up"}})
        };
        setup.send_all("heartbeats", (second % PERIOD..services).step_by(PERIOD).map(heartbeat));
        second += 1;
    })
}

/// Writes a record a second to each partition, and keeps their end offset in `end`.
fn produce(topics: Vec<String>, end: Arc<AtomicI64>) -> EverySecond {
    let sender = Sender::new();
    EverySecond::start(move || {
        sender.send_all(topics.iter().flat_map(|topic| {
            (0..PARTITIONS).map(|index| FutureRecord::to(topic).partition(index).payload(&b"w"[..]))
        }));
        end.fetch_add(1, Ordering::SeqCst);
    })
}

/// Commits `end` for each group and its topic in turn.
fn commit(pairs: Vec<(String, String)>, end: Arc<AtomicI64>) -> EverySecond {
    let (mut committer, mut turn) = (Committer::connect(), 0);
    EverySecond::start(move || {
        for (group, topic) in pairs.iter().skip(turn).step_by(PERIOD) {
            committer.commit(group, topic, PARTITIONS, end.load(Ordering::SeqCst));
        }
        turn = (turn + 1) % PERIOD;
    })
}
