//! An actor of the simulation that plays an autoscaled queue under a steady load, with its one
//! instance and the lag poller.
//!
//! The queue starts with twice the consumers that it needs. Weir must scale it down, and never
//! below that need, whatever measurements it misses. The queue's group soon turns into a Streams
//! group, whose members the poller cannot see. The poller also reports a share group.

use super::{Actor, Env, Mode, check_down_events, controls};
use crate::domain::journal::{Entry, Event, FLEET};
use crate::domain::lag::{GroupSample, LagSample, PartitionSample, TopicSample};
use crate::events::{GroupLag, GroupStatus, GroupType, Millis, Topic};
use crate::runtime::batch::Output;
use crate::simulation::STEP;
use crate::simulation::faults::{Fault, Flaw};

const PARTITIONS: u32 = 4;
/// Each partition gets a record in this time, and a handler takes `HANDLING_TIME` for it. So two
/// consumers are busy for 60% of their time, and one cannot keep up.
const RECORD_INTERVAL: Millis = 50;
const HANDLING_TIME: Millis = 15;
const NEEDED_CONSUMERS: u32 = 2;
/// The offset from which the queue's group is a Streams group.
const STREAMS_FROM: i64 = 100;

const CONFIG: &str = "[[autoscale]]
service = 'bill*'
queue = '*'
min = 0
target_age = '8s'
settle = '2s'
down_after = '6s'
";
const REGISTRATION: &str = r#"{"service":"billing","instance":"b","heartbeatIntervalMs":2000,
    "queues":[{"name":"bills","group":"billing","topics":["bills"]}]}"#;

#[derive(Default)]
pub struct AutoscaledQueue {
    started_at: Option<Millis>,
    /// The queue's number of consumers in Weir's last command.
    total: Option<u32>,
    /// The version number of that command, which heartbeats repeat to confirm it.
    generation: u64,
    next_heartbeat_at: Millis,
    next_sample_at: Millis,
    /// The offset that the poller last read.
    polled: i64,
    /// Until this time the lag poller reads no offsets.
    stalled_until: Millis,
    /// Until this time the lag poller gets the end offset of partition 0 only.
    unreadable_until: Millis,
}

impl AutoscaledQueue {
    fn consumers(&self) -> u32 {
        self.total.unwrap_or(PARTITIONS)
    }

    fn send_heartbeat(&self, offset: i64, env: &mut Env) {
        let processed = offset * i64::from(PARTITIONS);
        let heartbeat = format!(
            r#"{{"service":"billing","instance":"b","generation":{},"queues":[{{"name":"bills",
                "consumers":{},"processed":{processed},"busyMs":{}}}]}}"#,
            self.generation,
            self.consumers(),
            processed * HANDLING_TIME
        );
        env.send(Topic::Heartbeats, heartbeat);
    }

    fn send_lag_sample(&mut self, offset: i64, env: &mut Env) {
        self.stalled_until = env.fault_end(Fault::PollerStalls, self.stalled_until);
        self.unreadable_until = env.fault_end(Fault::LagUnreadable, self.unreadable_until);
        // `StaleSamples` is a bug that is planted to test the checks: a stalled poller passes off
        // its last offsets as new.
        let is_stalled = env.is_ongoing(self.stalled_until);
        if !env.is_weir_up() || (is_stalled && env.flaw != Some(Flaw::StaleSamples)) {
            return;
        }
        if !is_stalled {
            self.polled = offset;
        }
        let is_read = |partition| partition == 0 || !env.is_ongoing(self.unreadable_until);
        let partitions = (0..PARTITIONS as i32).map(|partition| PartitionSample {
            partition,
            committed: Some(self.polled),
            end: is_read(partition).then_some(self.polled),
            ..PartitionSample::default()
        });
        let (topic, partitions) = ("bills".into(), partitions.collect());
        let is_streams = offset >= STREAMS_FROM;
        let group = GroupSample {
            group_type: Some(if is_streams { GroupType::Streams } else { GroupType::Classic }),
            members: (!is_streams).then_some(self.consumers()),
            topics: vec![TopicSample { topic, partitions, ..TopicSample::default() }],
            ..GroupSample::new("billing".parse().expect("it is a name"))
        };
        let share = GroupSample {
            group_type: Some(GroupType::ShareOrStreams),
            ..GroupSample::new("mailers".parse().expect("it is a name"))
        };
        let sample = LagSample { at: env.now, groups: vec![group, share], gone: Vec::new() };
        env.send_to_shard((Topic::Journal, FLEET), Entry::observed(env.now, Event::Lag(sample)));
    }
}

/// Checks that Weir says nothing about members that it cannot see, nor about a share group's lag.
fn check_hidden_members(lag: &GroupLag, env: &mut Env) {
    let Some(group_type) = lag.group_type.filter(|it| it.hides_members()) else { return };
    assert!(lag.members.is_none() && lag.status != GroupStatus::Stopped, "a guess: {lag:?}");
    if group_type == GroupType::ShareOrStreams {
        assert!(lag.lag.is_none() && lag.status == GroupStatus::Unknown, "a guess: {lag:?}");
        env.count("share group not measured");
    } else if lag.lag.is_some() {
        env.count("Streams group measured");
    }
}

impl Actor for AutoscaledQueue {
    fn config(&self, _: Mode) -> String {
        CONFIG.into()
    }

    fn act(&mut self, env: &mut Env) {
        if !env.is_kafka_up() {
            return;
        }
        if self.started_at.is_none() {
            env.send(Topic::Registrations, REGISTRATION.into());
        }
        // Producers keep their records through an outage, and the consumers catch up at once.
        let offset = (env.now - *self.started_at.get_or_insert(env.now)) / RECORD_INTERVAL;
        // An actor has one turn in each `STEP`. Being due half a step early, it never misses one.
        if self.next_heartbeat_at <= env.now {
            self.next_heartbeat_at = env.now + 2_000 - STEP / 2;
            self.send_heartbeat(offset, env);
        }
        if self.next_sample_at <= env.now {
            self.next_sample_at = env.now + 1_000 - STEP / 2;
            self.send_lag_sample(offset, env);
        }
    }

    fn check(&mut self, outputs: &[Output], env: &mut Env) {
        // The instance never dies, so any report that it is down is false.
        check_down_events(outputs, |_| false);
        for output in outputs {
            if let Output::Lag(lag) = output {
                check_hidden_members(lag, env);
            }
        }
        for control in controls(outputs) {
            let before = self.consumers();
            (self.total, self.generation) = (control.queues["bills"].consumers, control.generation);
            assert!(self.consumers() >= NEEDED_CONSUMERS, "a false scale-down: {control:?}");
            assert!(self.total.is_some() && self.consumers() <= before, "no cause: {control:?}");
            env.count("scaled down");
        }
    }

    fn outstanding(&self, _: &Env) -> Option<String> {
        (self.consumers() > NEEDED_CONSUMERS)
            .then(|| format!("{} consumers still run", self.consumers()))
    }

    /// The stored state of the service and of its instance may remain when the run ends.
    fn may_keep(&self, key: &str) -> bool {
        [r#"{"service":"billing"}"#, r#"{"instance":["billing","b"]}"#].contains(&key)
    }
}
