//! Tests of lag measurements and statuses, on one simulated consumer group.
//!
//! In a partition's sample, `open` is the first offset of an open transaction. `next` is the first
//! offset from the commit on that may hold a record, and `timestamp` is that record's.
//!
//! In a measurement, `held` is the lag behind an open transaction, and `skew` is the largest lag of
//! a partition divided by the mean. `retention_ms` is the time left until an unread record may be
//! deleted. `Stalled` means that records wait a whole window with no commit, and `Stopped` that
//! they wait with no consumer.

mod evidence;
mod pauses;
mod rhythm;
mod stops;

use std::collections::BTreeMap;
use std::sync::Arc;

use proptest::prelude::*;

use super::*;
use crate::domain::tests::fixed;
use crate::events::GroupStatus::{Growing, Ok, Paused, Rewound, Stalled, Stopped, Unknown};
use crate::events::{GroupLag, GroupName, GroupStatus, GroupType, Millis};

/// The time at which each test starts.
const EPOCH: Millis = 1_800_000_000_000;
const HOUR: Millis = 3_600_000;

/// The group `g` on the topics `a` and `b`, which have one partition each. It is sampled once a
/// second at the default settings, so `lag.window` is 45 samples.
struct Fixture {
    lag: Lag,
    settings: LagSettings,
    now: Millis,
    group: GroupSample,
    paused: Vec<&'static str>,
    /// Whether the instances confirm that they have stopped consuming the `paused` topics.
    request: PauseRequest,
    /// The throttle of all topics, in records a second.
    rate: Option<f64>,
    /// Each group's stored status as JSON, which is all that survives `restart`.
    stored: BTreeMap<GroupName, String>,
}

impl Fixture {
    fn new() -> Self {
        let topic = |name: &str| TopicSample {
            topic: name.to_owned(),
            id: Some(1),
            partitions: vec![PartitionSample {
                committed: Some(0),
                start: Some(0),
                end: Some(0),
                ..PartitionSample::default()
            }],
            ..TopicSample::default()
        };
        let mut group: GroupSample = serde_json::from_str(r#"{"group":"g","members":1}"#).unwrap();
        group.topics = vec![topic("a"), topic("b")];
        Self {
            lag: Lag::default(),
            settings: LagSettings::default(),
            now: EPOCH,
            group,
            paused: Vec::new(),
            request: PauseRequest::Confirmed,
            rate: None,
            stored: BTreeMap::new(),
        }
    }

    /// Returns the only partition of the topic `a`.
    fn a(&mut self) -> &mut PartitionSample {
        &mut self.group.topics[0].partitions[0]
    }

    /// Advances the clock by a second, and applies the group's current offsets as a sample.
    fn sample(&mut self) -> LagChanges {
        self.now += 1_000;
        let sample = LagSample { at: self.now, groups: vec![self.group.clone()], gone: Vec::new() };
        let request = |_: &GroupName, topic: &str| {
            if self.paused.contains(&topic) { self.request } else { PauseRequest::None }
        };
        let changes = self.lag.apply(
            &self.settings,
            sample,
            &request,
            &|_, _| self.rate,
            &|_, _| Default::default(),
            self.now,
        );
        for name in &changes.stored {
            let json =
                self.lag.stored_status(name).map(|status| serde_json::to_string(status).unwrap());
            self.stored.remove(name);
            self.stored.extend(json.map(|json| (name.clone(), json)));
        }
        changes
    }

    /// Simulates another node that takes over after five seconds with only the stored status.
    fn restart(&mut self) {
        (self.lag, self.now) = (Lag::default(), self.now + 5_000);
        for (name, json) in &self.stored {
            self.lag.restore(name.clone(), serde_json::from_str(json).unwrap());
        }
        self.lag.start(self.now);
    }

    /// Runs for `seconds`. Each second, topic `a` gets `input` records and its commit moves by
    /// `output`.
    fn run(&mut self, seconds: u32, input: i64, output: i64) -> Arc<GroupLag> {
        for _ in 0..seconds {
            let a = self.a();
            a.end = a.end.map(|end| end + input);
            a.committed = a.committed.map(|committed| committed + output).min(a.end);
            self.sample();
        }
        self.lag.group("g").unwrap().clone()
    }

    fn queue(&self, topic: &str) -> QueueLag {
        self.lag.queue("g", &[topic.to_owned()]).unwrap()
    }
}

#[test]
fn work_that_waits_a_whole_window_is_a_stall() {
    let mut fixture = Fixture::new();
    fixture.run(600, 0, 0);
    assert_eq!(fixture.run(45, 1, 0).status, Ok);
    let measured = fixture.run(1, 1, 0);
    assert_eq!(
        (measured.status, measured.age_ms, measured.skew),
        (Stalled, Some(45_000), Some(2.0))
    );
    assert_eq!(measured.reason, "records on a/0 have waited 45s with no commit");
    let queue = fixture.queue("a");
    assert_eq!(
        (queue.stalled_partitions, queue.stalled_lag, fixture.queue("b").status),
        (1, 46, Ok)
    );
    assert_eq!(fixture.run(1, 0, 1).status, Ok);
}

#[test]
fn a_record_that_waits_out_its_backoff_has_no_age_and_stalls_only_a_window_after_it_is_due() {
    let mut fixture = Fixture::new();
    fixture.run(1, 0, 0);
    (fixture.a().next, fixture.a().due) = (Some(0), Some(fixture.now + 600_000));
    let waiting = fixture.run(599, 1, 0);
    assert_eq!((waiting.status, waiting.lag, waiting.age_ms), (Ok, Some(599), Some(0)));
    let due = fixture.run(45, 0, 0);
    assert_eq!((due.status, due.age_ms), (Ok, Some(44_000)));
    assert_eq!(fixture.run(1, 0, 0).status, Stalled);
}

#[test]
fn a_backlog_that_shrinks_has_rates_and_a_drain_time() {
    let mut fixture = Fixture::new();
    fixture.a().end = Some(10_000);
    let first = fixture.run(1, 0, 0);
    assert_eq!((first.produce_rate, first.consume_rate, first.drain_ms), (None, None, None));
    let measured = fixture.run(60, 50, 150);
    assert_eq!((measured.produce_rate, measured.consume_rate), (Some(50.0), Some(150.0)));
    assert_eq!((measured.status, measured.lag, measured.drain_ms), (Ok, Some(4_000), Some(40_000)));
}

#[test]
fn lag_that_rises_through_the_window_is_growing_until_it_turns() {
    let mut fixture = Fixture::new();
    assert_eq!(fixture.run(40, 100, 80).status, Ok);
    assert_eq!(fixture.run(10, 100, 80).status, Growing);
    assert_eq!(fixture.run(20, 100, 130).status, Ok);
}

#[test]
fn a_pause_is_not_a_stall_and_a_resume_gets_a_new_window() {
    let mut fixture = Fixture::new();
    fixture.paused = vec!["a"];
    assert_eq!(fixture.run(600, 10, 0).status, Paused);
    assert_eq!(fixture.queue("b").status, Ok);
    fixture.paused.clear();
    assert_eq!(fixture.run(45, 10, 0).status, Unknown);
    assert_eq!(fixture.run(1, 10, 0).status, Stalled);
}

#[test]
fn a_pause_counts_as_stalled_after_half_of_a_short_retention() {
    let mut fixture = Fixture::new();
    fixture.group.topics[0].retention_ms = Some(200_000);
    fixture.paused = vec!["a", "b"];
    fixture.run(1, 0, 0);
    assert_eq!(fixture.run(100, 1, 0).status, Paused);
    let measured = fixture.run(1, 1, 0);
    assert_eq!((measured.status, measured.retention_ms), (Stalled, Some(100_000)));
}

#[test]
fn a_log_at_its_size_limit_loses_records_at_the_rate_of_its_input() {
    let mut fixture = Fixture::new();
    fixture.group.topics[0].size_limited = true;
    assert_eq!(fixture.run(100, 10, 5).retention_ms, None);
    fixture.a().start = Some(200);
    assert_eq!(fixture.run(1, 10, 0).retention_ms, Some(30_000));
}

#[test]
fn consumers_that_come_back_get_a_new_window() {
    let mut fixture = Fixture::new();
    fixture.group.members = Some(0);
    assert_eq!(fixture.run(5, 0, 0).status, Ok);
    assert_eq!(fixture.run(1, 1, 0).status, Stopped);
    fixture.run(100, 1, 0);
    fixture.group.members = Some(1);
    assert_eq!(fixture.run(45, 1, 0).status, Unknown);
    assert_eq!(fixture.run(1, 1, 1).status, Ok);
}

#[test]
fn a_stopped_group_stays_so_while_its_members_are_unknown() {
    let mut fixture = Fixture::new();
    fixture.group.members = Some(0);
    fixture.run(2, 1, 0);
    fixture.group.members = None;
    let measured = fixture.run(1, 1, 0);
    assert_eq!((measured.status, measured.members), (Stopped, None));
}

#[test]
fn a_group_that_commits_without_members_is_judged_by_its_commits() {
    let mut fixture = Fixture::new();
    // Standalone consumers assign their own partitions, and never join the group.
    (fixture.group.members, fixture.group.standalone) = (Some(0), true);
    assert_eq!(fixture.run(3, 10, 0).status, Unknown);
    fixture.run(1, 10, 20);
    assert_eq!(fixture.run(44, 10, 0).status, Ok);
    assert_eq!(fixture.run(1, 10, 0).status, Stopped);
}

#[test]
fn an_unassigned_partition_is_stopped() {
    let mut fixture = Fixture::new();
    fixture.a().unassigned = true;
    let measured = fixture.run(50, 1, 0);
    assert_eq!(
        (measured.status, &*measured.reason),
        (Stopped, "records wait on a/0, which no member holds")
    );
}

#[test]
fn a_consumer_that_reads_past_an_open_transaction_is_not_held() {
    let mut fixture = Fixture::new();
    *fixture.a() =
        PartitionSample { committed: Some(8), end: Some(10), open: Some(5), ..*fixture.a() };
    let measured = fixture.run(50, 0, 0);
    assert_eq!((measured.status, measured.lag, measured.held), (Stalled, Some(2), Some(0)));
}

#[test]
fn a_commit_past_the_end_is_no_lag_and_is_named() {
    let mut fixture = Fixture::new();
    fixture.a().committed = Some(7);
    fixture.sample();
    let measured = fixture.lag.group("g").unwrap();
    assert_eq!(measured.lag, Some(0));
    assert!(measured.reason.contains("past the end"));
}

#[test]
fn a_lower_commit_is_a_rewind_for_one_window_unless_the_topic_is_new() {
    for (id, status) in [(1, Rewound), (2, Unknown)] {
        let mut fixture = Fixture::new();
        fixture.run(20, 100, 100);
        fixture.a().committed = Some(0);
        fixture.group.topics[0].id = Some(id);
        let measured = fixture.run(1, 0, 0);
        assert_eq!((measured.status, measured.consume_rate), (status, None));
        assert_eq!(fixture.run(44, 0, 1).status, if id == 1 { Rewound } else { Ok });
        assert_eq!(fixture.run(1, 0, 1).status, Ok);
    }
}

#[test]
fn an_unreadable_partition_makes_the_figures_partial_and_hides_no_alarm() {
    let mut fixture = Fixture::new();
    fixture.group.topics[1].partitions[0].end = None;
    fixture.group.topics[1].error = Some("no leader".to_owned());
    fixture.sample();
    let measured = fixture.run(5, 1, 0);
    assert_eq!((measured.status, measured.partial, measured.lag), (Unknown, true, Some(5)));
    assert_eq!(measured.reason, "the figures are partial: b/0 could not be read: no leader");
    assert_eq!((fixture.queue("b").lag, fixture.queue("a").partial), (None, false));
    assert_eq!((fixture.queue("c").status, fixture.queue("c").lag), (Unknown, None));
    assert_eq!(fixture.run(50, 1, 0).status, Stalled);
}

#[test]
fn an_old_backlog_without_a_believable_timestamp_has_no_age_at_first() {
    for timestamp in [None, Some(0), Some(EPOCH / 1_000), Some(EPOCH + HOUR)] {
        let mut fixture = Fixture::new();
        *fixture.a() = PartitionSample { end: Some(9), next: Some(0), timestamp, ..*fixture.a() };
        assert_eq!(fixture.run(45, 0, 0).age_ms, None);
        assert_eq!(fixture.run(1, 0, 0).age_ms, Some(45_000));
    }
}

#[test]
fn an_old_backlog_is_dated_from_the_last_record_that_was_read() {
    let mut fixture = Fixture::new();
    let timestamp = Some(EPOCH + 1_000 - HOUR);
    *fixture.a() = PartitionSample { end: Some(100), next: Some(0), timestamp, ..*fixture.a() };
    assert_eq!(fixture.run(1, 0, 0).age_ms, Some(HOUR as u64));
    (fixture.a().next, fixture.a().timestamp) = (None, None);
    assert_eq!(fixture.run(1, 0, 50).age_ms, Some(HOUR as u64 / 2 + 1_000));
}

#[test]
fn a_burst_keeps_its_age_through_hours_of_later_traffic() {
    let mut fixture = Fixture::new();
    fixture.run(100, 1, 1);
    fixture.run(3_600, 0, 0);
    fixture.run(1, 50_000, 25_000);
    let age = fixture.run(7_200, 3, 0).age_ms.unwrap();
    assert!(age.abs_diff(7_200_000) < 10_000, "{age}");
}

#[test]
fn a_group_without_samples_turns_unknown_and_is_later_dropped() {
    let mut fixture = Fixture::new();
    fixture.run(30, 1, 0);
    let name = || vec!["g".parse().unwrap()];
    // At these settings a sample is valid for 15 s, and the group is dropped 5 minutes after that.
    assert_eq!(fixture.lag.expire(&fixture.settings, fixture.now + 500), LagChanges::default());
    assert_eq!(fixture.lag.expire(&fixture.settings, fixture.now + 16_000).changed, name());
    let measured = fixture.lag.group("g").unwrap();
    assert_eq!((measured.status, measured.lag, measured.partitions[0].lag), (Unknown, None, None));
    assert_eq!((fixture.queue("a").status, fixture.queue("a").lag), (Unknown, None));
    assert_eq!(fixture.lag.expire(&fixture.settings, fixture.now + HOUR).gone, name());
    assert!(fixture.lag.queue("g", &[]).is_none() && !fixture.lag.tracks_arrivals());
}

#[test]
fn time_without_samples_does_not_count_towards_a_stall() {
    let mut fixture = Fixture::new();
    fixture.run(30, 1, 0);
    fixture.now += 120_000;
    let measured = fixture.run(1, 0, 0);
    assert_eq!((measured.status, measured.lag), (Unknown, Some(30)));
}

#[test]
fn a_sample_from_long_ago_gives_no_figures() {
    let mut fixture = Fixture::new();
    let sample = LagSample { at: EPOCH, groups: vec![fixture.group.clone()], gone: Vec::new() };
    // The closures say: no pause, no throttle, and no reason from an instance for a wait.
    fixture.lag.apply(
        &fixture.settings,
        sample,
        &|_, _| PauseRequest::None,
        &|_, _| None,
        &|_, _| Default::default(),
        EPOCH + HOUR,
    );
    assert!(fixture.lag.group("g").is_none());
}

#[test]
fn unchanged_figures_are_published_every_ten_seconds() {
    let mut fixture = Fixture::new();
    fixture.run(60, 0, 0);
    // `changed` lists the groups whose figures are to be published.
    assert_eq!((0..30).filter(|_| !fixture.sample().changed.is_empty()).count(), 3);
    fixture.a().end = Some(1);
    assert_eq!(fixture.sample().changed.len(), 1);
}

#[test]
fn at_the_limit_a_new_group_replaces_the_longest_silent() {
    let mut fixture = Fixture::new();
    fixture.settings.max_groups = 2;
    let gone = ["g", "h", "i"].map(|name| {
        fixture.group.group = name.parse().unwrap();
        fixture.sample().gone
    });
    assert_eq!(gone, [vec![], vec![], vec!["g".parse().unwrap()]]);
}

#[test]
fn a_stored_sample_is_read_whatever_was_added_to_it() {
    // `p`, `c`, `s` and `e` are the partition, its commit, and the log's start and end.
    let stored = r#"{"at":5,"new":1,"groups":[{"group":"g","new":1,
        "topics":[{"topic":"a","new":1,"partitions":[{"p":3,"c":4,"s":0,"e":9,"new":1}]}]}]}"#;
    let sample: LagSample = serde_json::from_str(stored).unwrap();
    let expected = r#"{"at":5,"groups":[{"group":"g","topics":[{"topic":"a","partitions":[{"p":3,"c":4,"s":0,"e":9}]}]}]}"#;
    assert_eq!(serde_json::to_string(&sample).unwrap(), expected);
}

#[test]
fn a_bad_setting_is_named() {
    let error = |text: &str| toml::from_str::<LagSettings>(text).unwrap().validate().unwrap_err();
    assert!(error("interval = '1ms'").to_string().starts_with("lag.interval"));
    assert!(error("groups = ['']").to_string().starts_with("lag.groups"));
    assert!(toml::from_str::<LagSettings>("intervall = '1s'").is_err());
    assert!(LagSettings::default().validate().is_ok());
}

proptest! {
    #![proptest_config(fixed(256))]

    #[test]
    fn a_consumer_that_keeps_up_is_ok_however_seldom_it_commits(
        period in 1..44u32,
        rate in 1..10_000i64,
        late in prop::collection::vec(0.0..1.0f64, 12),
    ) {
        let mut fixture = Fixture::new();
        fixture.sample();
        for late in late {
            for _ in 1..period {
                prop_assert_eq!(fixture.run(1, rate, 0).status, Ok);
            }
            let a = fixture.a();
            a.committed = a.end.map(|end| end + rate - (late * rate as f64) as i64);
            prop_assert_eq!(fixture.run(1, rate, 0).status, Ok);
        }
    }

    #[test]
    fn any_offsets_give_a_lag_within_the_log(
        steps in prop::collection::vec(
            (-5_000..20_000i64, prop::array::uniform5(prop::option::of(0..50i64))),
            1..80,
        ),
    ) {
        let mut fixture = Fixture::new();
        for (jump, [committed, start, end, open, next]) in steps {
            fixture.now += jump;
            *fixture.a() = PartitionSample { committed, start, end, open, next, ..*fixture.a() };
            fixture.sample();
            let queue = fixture.queue("a");
            prop_assert!(queue.lag <= end.map(|end| (end - start.unwrap_or(0)).max(0) as u64));
            prop_assert!(queue.produce_rate.is_none_or(|rate| rate.is_finite() && rate >= 0.0));
        }
    }
}
