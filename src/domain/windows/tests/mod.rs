//! Tests of a *shard*, the state machine that aggregates business metrics into windows. Tasks that
//! read the input send it *partials*, which are aggregates of some events, and *watermarks*, the
//! broker times up to which they have read.
//!
//! Unless a test configures otherwise, a window lasts a minute and `metrics.grace` is 5 s. Part 0
//! of a window has its on-time events, and later parts have late ones.

mod backfill;
mod limits;
mod merging;
mod restore;
mod stuck;

use std::collections::BTreeMap;
use std::sync::Arc;

use base64::Engine;
use proptest::prelude::*;
use serde_json::{Value, json};

use super::series::fnv1a;
use super::*;
use crate::config::Config;
use crate::domain::journal::Event;
use crate::domain::limits::{Limit, Tenant};
use crate::domain::machine::{Entry, StateChange, decode, encode};
use crate::domain::metrics::{MetricReading, MetricSettings};
use crate::domain::settings::Settings;
use crate::domain::tests::fixed;
use crate::events::{Metric, MetricWindow, Millis, Span};
use crate::runtime::batch::{Batch, Output, ShardMessage};
use crate::runtime::drivers::windows::WindowsDriver;
use crate::runtime::shard::ShardDriver;
use weir_testkit::json::includes;

/// The start of each test, which is on a whole hour.
const START: Millis = 1_766_620_800_000;
const MINUTE: Millis = 60_000;
const DAY: Millis = 1_440 * MINUTE;

/// One window shard that two ingest tasks feed. Every entry and state record is serialized.
struct Fixture {
    settings: Arc<Settings>,
    shard: WindowsDriver,
    /// The last value of each key on the state topic.
    state: BTreeMap<String, Vec<u8>>,
    /// Every record on the state topic, in order.
    log: Vec<(String, Option<Vec<u8>>)>,
    now: Millis,
    offset: i64,
    windows: Vec<MetricWindow>,
    /// The number of events and the cause of each rejection.
    rejected: Vec<(u64, String)>,
    /// The figures of the last 1, 5 and 15 minutes, which the shard sends to the *fleet shard* for
    /// the rules to read.
    readings: Vec<MetricReading>,
    /// The limits that were reported, each once.
    limits: Vec<(Limit, Tenant)>,
}

impl Fixture {
    fn new(config: &str) -> Self {
        // This is partition 1 of a journal with two. Partition 0 is the fleet shard's.
        let (shard, state) = (WindowsDriver::new(1, 2), BTreeMap::new());
        let mut fixture = Self {
            settings: Arc::default(),
            shard,
            state,
            log: Vec::new(),
            now: START,
            offset: 0,
            windows: Vec::new(),
            rejected: Vec::new(),
            readings: Vec::new(),
            limits: Vec::new(),
        };
        fixture.configure(config);
        fixture
    }

    /// Puts new settings in force. `config` is the TOML that follows `[metrics]`.
    fn configure(&mut self, config: &str) {
        let mut settings = Config::parse(&format!("[metrics]\n{config}"), &[]).unwrap().settings;
        // The shard gets 3.5 MiB of this.
        settings.memory.limit = bytesize::ByteSize::mib(32);
        self.settings = settings.into();
        self.apply([Event::Configure(Box::new((*self.settings).clone()))], self.now);
    }

    fn apply(&mut self, events: impl IntoIterator<Item = Event>, at: Millis) {
        let mut effects = Batch::default();
        for event in events {
            self.shard.apply(
                decode(&encode(&Entry::observed(at, event))).unwrap(),
                self.now,
                &mut effects,
            );
        }
        self.shard.tick(self.now, &mut effects);
        for StateChange { key, value } in effects.state_changes {
            self.log.push((key.clone(), value.clone()));
            match value {
                Some(value) => self.state.insert(key, value),
                None => self.state.remove(&key),
            };
        }
        for output in effects.outputs {
            match output {
                Output::Window(window) => self.windows.push(*window),
                Output::RejectedPartial { partial, error, .. } => {
                    self.rejected.push((partial.aggregate.count, error.to_string()))
                }
                other => panic!("{other:?}"),
            }
        }
        for ShardMessage { entry, .. } in effects.messages {
            match entry.event {
                Event::MetricReading(reading) => self.readings.push(*reading),
                Event::Limit(report) => {
                    let limit = (report.limit, report.tenant);
                    self.limits.retain(|earlier| *earlier != limit);
                    self.limits.push(limit);
                }
                other => panic!("{other:?}"),
            }
        }
    }

    /// Returns the partials of one batch, which the broker appended at the time `appended`.
    fn fold(&mut self, appended: Millis, events: impl IntoIterator<Item = Value>) -> Vec<Event> {
        let mut fold = Fold::new(self.settings.clone());
        for event in events {
            self.offset += 1;
            if let Err(error) =
                fold.add(&Metric::parse(&event.to_string()).unwrap(), appended, 0, self.offset)
            {
                self.rejected.push((1, error.to_string()));
            }
        }
        fold.into_partials().map(|partial| Event::Partial(partial.into())).collect()
    }

    fn send_at(&mut self, appended: Millis, events: impl IntoIterator<Item = Value>) {
        let partials = self.fold(appended, events);
        self.apply(partials, appended);
    }

    fn send(&mut self, events: impl IntoIterator<Item = Value>) {
        self.send_at(self.now, events);
    }

    /// Advances the time, and the watermarks of both tasks with it.
    fn advance(&mut self, ms: Millis) {
        self.now += ms;
        self.apply([Event::MetricsWatermark(0), Event::MetricsWatermark(1)], self.now - 1);
    }

    /// Replaces the shard with one that is restored from the state topic.
    fn crash(&mut self) {
        self.shard = WindowsDriver::new(1, 2);
        self.state.iter().for_each(|(key, value)| self.shard.restore(key, Some(value)).unwrap());
        self.shard.start(self.now);
    }

    /// Checks the windows that were published since the last call against a pattern.
    #[track_caller]
    fn expect_windows(&mut self, pattern: Value) {
        let published = json!(std::mem::take(&mut self.windows));
        assert!(includes(&published, &pattern), "{published:#}");
    }
}

fn event(event_type: &str, duration: f64) -> Value {
    json!({"eventType": event_type, "duration": duration})
}

fn event_at(timestamp: Millis) -> Value {
    json!({"eventType": "A", "timestamp": timestamp})
}

#[test]
fn a_window_closes_when_the_watermark_of_every_task_passes_its_end_and_grace() {
    let mut fixture = Fixture::new("");
    fixture.send([event("A", 10.0), json!({"eventType": "A", "metrics": {"x": 0}})]);
    fixture.send_at(
        START + MINUTE + 4_999,
        [json!({"eventType": "A", "timestamp": START + MINUTE - 1, "duration": 5_000, "id": "slow"})],
    );
    fixture.advance(MINUTE + 4_999);
    fixture.now += 60 * MINUTE;
    fixture.apply([Event::MetricsWatermark(0)], fixture.now);
    fixture.expect_windows(json!([]));

    fixture.apply([Event::MetricsWatermark(1)], START + MINUTE + 4_999);
    fixture.expect_windows(json!([{
        "eventType": "A", "start": START, "end": START + MINUTE, "part": 0, "late": false, "count": 3,
        "duration": {"count": 2, "sum": 5_010, "min": 10, "max": 5_000, "mean": 2_505, "p90": 5_000, "p99": 5_000},
        "steps": {"x": {"count": 1, "sum": 0, "p50": 0}},
        "slowest": [{"id": "slow", "duration": 5_000, "timestamp": START + MINUTE - 1}, {"duration": 10}],
    }]));
}

#[test]
fn late_events_linger_for_one_grace_and_follow_the_first_part() {
    let mut fixture = Fixture::new("");
    fixture.now = START + 10 * MINUTE;
    fixture.send_at(START + MINUTE + 5_000, [event_at(START)]);
    fixture.now += MINUTE;
    fixture.send_at(START, [event_at(START), event_at(START)]);
    fixture.expect_windows(json!([]));
    fixture.advance(0);
    fixture.expect_windows(
        json!([{"part": 0, "late": false, "count": 2}, {"part": 1, "late": true, "count": 1}]),
    );

    fixture.send([event_at(START)]);
    fixture.advance(4_999);
    fixture.crash();
    fixture.send([event_at(START + 1)]);
    fixture.advance(0);
    fixture.expect_windows(json!([]));
    assert_eq!(fixture.shard.next_timer(), Some(fixture.now + 1));
    fixture.advance(1);
    fixture.expect_windows(json!([{"start": START, "part": 2, "late": true, "count": 2}]));
}

#[test]
fn events_that_a_slow_broker_clock_calls_in_time_are_late_once_the_window_is_out() {
    let mut fixture = Fixture::new("");
    fixture.send([event_at(START)]);
    fixture.advance(2 * MINUTE);
    fixture.send_at(START + MINUTE, [event_at(START)]);
    fixture.advance(5_000);
    fixture.expect_windows(json!([{"part": 0, "late": false}, {"part": 1, "late": true}]));
}

#[test]
fn a_part_number_is_not_used_again_after_its_window_is_evicted() {
    let mut fixture = Fixture::new("keep = '10m'");
    fixture.advance(2 * MINUTE);
    for _ in 0..3 {
        fixture.send([event_at(START)]);
        fixture.advance(5_000);
        fixture.advance(30 * MINUTE);
        // The record `forgotten` holds the highest part number of any evicted window.
        assert_eq!(fixture.state.keys().collect::<Vec<_>>(), ["\"forgotten\"", "\"settings\""]);
        fixture.crash();
    }
    fixture.expect_windows(json!([{"part": 1}, {"part": 2}, {"part": 3}]));
}

#[test]
fn windows_from_before_and_after_a_change_of_size_stay_apart() {
    let mut fixture = Fixture::new("");
    fixture.send([event_at(START)]);
    fixture.configure("window = '10s'");
    fixture.send([event_at(START), event_at(START)]);
    fixture.advance(2 * MINUTE);
    fixture.expect_windows(
        json!([{"end": START + 10_000, "count": 2}, {"end": START + MINUTE, "count": 1}]),
    );
}

#[test]
fn only_chosen_event_types_are_grouped_by_owner_type() {
    let mut fixture = Fixture::new("by_owner_type = ['Order.*']");
    let of = |event_type, owner_type: Option<&str>| json!({"eventType": event_type, "ownerType": owner_type});
    fixture.send([
        of("Order.A", Some("x")),
        of("Order.A", Some("y")),
        of("Order.A", None),
        of("Pay", Some("x")),
        of("Pay", Some("y")),
    ]);
    fixture.advance(2 * MINUTE);
    fixture.expect_windows(json!([{"ownerType": null, "count": 1}, {"ownerType": "x"}, {"ownerType": "y"}, {"eventType": "Pay", "ownerType": null, "count": 2}]));
}

#[test]
fn an_objective_is_counted_exactly_and_the_fleet_gets_each_rolling_window() {
    let mut fixture =
        Fixture::new("[[metrics.objective]]\nevent_type = 'A'\nthreshold = '100ms'\ntarget = 0.9");
    for minute in 0..20 {
        fixture.send([
            event("A", 100.0),
            event("A", if minute == 19 { 100.001 } else { 1.0 }),
            event("B", 1.0),
            event_at(fixture.now),
        ]);
        fixture.advance(MINUTE);
    }
    fixture.advance(5_000);
    let reading = json!(fixture.readings.pop());
    let expected = json!({"eventType": "A", "recent": {
        "1m": {"start": START + 19 * MINUTE, "end": START + 20 * MINUTE, "count": 3, "objective": {"good": 1, "total": 2, "ratio": 0.5, "burnRate": 5}},
        "5m": {"count": 15, "objective": {"good": 9, "total": 10, "burnRate": 1}},
        "15m": {"count": 45, "duration": {"count": 30}},
    }});
    assert!(includes(&reading, &expected), "{reading:#}");
    assert!(fixture.readings.iter().all(|reading| reading.event_type.as_str() == "A"));

    fixture.crash();
    fixture.advance(1_000);
    assert_eq!(json!(fixture.readings.pop()), reading);
    fixture.advance(2 * MINUTE);
    assert!(includes(
        &json!(fixture.readings.pop()),
        &json!({"recent": {"1m": {"count": 0, "duration": null}, "5m": {"count": 9}}})
    ));
}

#[test]
fn a_rolling_window_that_is_longer_than_the_retention_is_omitted() {
    let mut fixture = Fixture::new(
        "keep = '6m'\n[[metrics.objective]]\nevent_type = 'A'\nthreshold = '1s'\ntarget = 0.9",
    );
    for _ in 0..10 {
        fixture.send([event("A", 1.0)]);
        fixture.advance(MINUTE);
    }
    assert_eq!(fixture.readings.pop().unwrap().recent.keys().collect::<Vec<_>>(), ["1m", "5m"]);
}

#[test]
fn the_shard_of_an_event_type_never_changes() {
    // This is the 64-bit FNV-1a hash, XORed with its own upper half.
    assert_eq!(fnv1a("a"), 0xaf63_dc4c_8601_ec8c ^ 0xaf63_dc4c);
    // Of three partitions, only 1 and 2 hold windows.
    let in_first = (0..1_000).filter(|n| shard_of(&format!("Type.{n}"), 3) == 1).count();
    assert!((450..550).contains(&in_first), "{in_first}");
}

#[test]
fn events_are_read_as_people_type_them() {
    let clean = r#"{"id":"1041","eventType":"A","timestamp":1798189200123,"duration":250.5,"metrics":{"x":5},"correlationId":"c","userId":"17"}"#;
    let typed = r#"{"id":1041,"event_type":" A ","timestamp":"2026-12-25T10:00:00.123+01:00","duration":"250.5",
        "metrics":{"x":"5","y":null},"correlation_id":"\u0063","userId":17,"ownerId":null,"ownerType":"","extra":[{}]}"#;
    assert_eq!(Metric::parse(typed).unwrap(), Metric::parse(clean).unwrap());

    let many: BTreeMap<_, _> = (0..51).map(|step| (step.to_string(), 1)).collect();
    for (fields, cause) in [
        (r#""timestamp":250"#, "timestamp: 250 is before 1973"),
        (r#""timestamp":"2026-12-25T10:00:00""#, "nor a time with its offset"),
        (r#""timestamp":1766620800000000"#, "looks like micro- or nanoseconds"),
        (r#""timestamp":1766620860001"#, "60 s in the future"),
        (r#""duration":-1"#, "duration: -1 is negative"),
        (r#""duration":"30M""#, "duration: \"30M\" is no duration"),
        (r#""duration":1766620800000"#, "duration: 1766620800000 is not between"),
        (r#""metrics":{"x":-1}"#, "metrics.x: -1 is not between"),
        (r#""metrics":{"x":1,"x":2}"#, "given twice"),
        (r#""metrics":[1]"#, "an object from step names"),
        (&format!("\"metrics\":{}", json!(many)), "51 steps in one event: the limit is 50"),
        (&format!("\"userId\":\"{}\"", "u".repeat(256)), "userId: 256 bytes: the limit is 255"),
    ] {
        let error = Metric::parse(&format!("{{\"eventType\":\"A\",{fields}}}"))
            .and_then(|event| event.time(START))
            .unwrap_err();
        assert!(error.to_string().contains(cause), "{fields}: {error}");
    }
}

proptest! {
    #![proptest_config(fixed(64))]

    #[test]
    fn batches_and_crashes_change_no_figure_and_percentiles_are_within_1_percent(
        batches in prop::collection::vec((prop::collection::vec(0_u32..45, 1..60), any::<bool>()), 1..6),
    ) {
        let mut fixture = Fixture::new("");
        let mut values = Vec::new();
        for (powers, crashes) in batches {
            let batch: Vec<f64> = powers.iter().map(|power| 1.7_f64.powi(*power as i32).floor() - 1.0).collect();
            fixture.send(batch.iter().map(|ms| event("A", *ms)));
            values.extend(batch);
            if crashes {
                fixture.crash();
            }
        }
        fixture.advance(2 * MINUTE);
        values.sort_by(f64::total_cmp);
        let times = fixture.windows[0].duration.clone().unwrap();
        prop_assert_eq!((times.count as usize, times.sum, times.min, Some(&times.max)), (values.len(), values.iter().sum(), values[0], values.last()));
        for (percent, given) in [(50, times.p50), (90, times.p90), (95, times.p95), (99, times.p99)] {
            let exact = values[(values.len() * percent).div_ceil(100) - 1];
            prop_assert!((given - exact).abs() <= exact / 100.0, "p{percent} is {given}, not {exact}");
        }
        let bytes = base64::engine::general_purpose::STANDARD.decode(times.sketch.unwrap()).unwrap();
        let sketch = sketches_ddsketch::DDSketch::from_java_bytes(&bytes).unwrap();
        prop_assert_eq!((sketch.count(), sketch.sum()), (values.len(), Some(times.sum)));
    }
}
