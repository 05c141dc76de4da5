//! A sample of every public event with every field set, for the tests that compare Weir's types
//! with their Avro schemas. A field that is added to a type must be added here. The values
//! are arbitrary, and need not make sense together.

use serde::Serialize;
use serde_json::{Value, json};

use crate::events::*;

/// The time of the samples, which is in December 2026.
pub const AT: Millis = 1_798_000_000_123;

/// Parses `text` into the type of the field that it is assigned to. `some` does so for an optional
/// field.
fn text<T: std::str::FromStr<Err: std::fmt::Debug>>(text: &str) -> T {
    text.parse().unwrap()
}

fn some<T: std::str::FromStr<Err: std::fmt::Debug>>(word: &str) -> Option<T> {
    Some(text(word))
}

pub fn value(event: impl Serialize) -> Value {
    serde_json::to_value(event).unwrap()
}

/// Returns each sample under the name of its file in `schemas/`. The outputs come last, in the
/// order of `schemas::OUTPUTS`.
pub fn all() -> [(&'static str, Value); 16] {
    [
        ("registration", value(registration())),
        ("heartbeat", value(heartbeat())),
        ("override", value(override_event())),
        ("metric", value(metric())),
        ("dead-letter", value(letter())),
        ("result", value(result())),
        ("alarm", value(alarm())),
        ("control", value(control())),
        ("retry", value(retry())),
        ("notice", value(notice())),
        ("health", value(health())),
        ("group-lag", value(lag())),
        ("decision", value(decision())),
        ("metric-window", value(window())),
        ("outcome", value(outcome())),
        ("rejected", value(rejected())),
    ]
}

pub fn registration() -> Registration {
    let topics = vec![text("orders.new")];
    Registration {
        service: text("orders"),
        instance: text("a"),
        description: some("Takes orders in Zürich"),
        version: some("1.2"),
        url: some("http://orders"),
        port: Some(8080),
        health_url: some("/health"),
        metrics_url: some("/metrics"),
        heartbeat_interval_ms: Some(1_000),
        dependencies: vec![text("db")],
        queues: vec![QueueSpec {
            name: text("new"),
            group: some("g"),
            topics,
            consumers: Some(2),
            replay: Some(false),
            throttle: Some(false),
            per_instance: Some(true),
            retries: vec![RetryTopics { group: text("g-retry"), topics: vec![text("t-retry")] }],
        }],
        capabilities: vec![text("retry-topic")],
        labels: [(text("team"), text("payments"))].into(),
    }
}

pub fn heartbeat() -> Heartbeat {
    Heartbeat {
        service: text("orders"),
        instance: text("a"),
        status: InstanceStatus::Starting,
        ready: Some(false),
        generation: Some(7),
        heartbeat_interval_ms: Some(1_000),
        queues: vec![QueueReport {
            name: text("new"),
            paused: Some(true),
            paused_by_application: Some(true),
            consumers: Some(2),
            backlog: Some(5_000_000_000),
            processed: Some(9),
            failed: Some(3),
            busy_ms: Some(1.5),
        }],
        dependencies: [(text("db"), DependencyStatus::Overloaded)].into(),
        gauges: [(text("heap"), 0.5)].into(),
        problem: some("the control topic is forbidden"),
        uncontrolled: vec![UncontrolledConsumer {
            name: text("totals"),
            kind: some("kafka-streams"),
            group: some("orders-totals"),
        }],
    }
}

fn override_event() -> Override {
    Override {
        command: Command::Pause,
        service: some("orders"),
        queue: some("new"),
        rule: some("slow"),
        group: some("orders-app"),
        topic: some("orders.new"),
        partition: Some(3),
        offset: Some(1_042),
        to: some("earliest"),
        offsets: Some(vec![text("orders.new:3:900")]),
        pause_id: some("p"),
        override_id: some("o"),
        consumers: Some(2),
        force: Some(true),
        direct: Some(true),
        letters: Some(vec![text("pay-17")]),
        filter: Some(LetterFilter {
            state: Some(LetterState::Parked),
            target: some("gateway"),
            status: some("503"),
            id: some("c-9"),
            row: some("0123456789abcdef"),
            error: some("busy"),
            since: Some(AT),
            until: Some(AT + 1),
        }),
        all: Some(true),
        overflow: Some(true),
        to_topic: Some(true),
        rate: Some(10.5),
        dry_run: Some(true),
        selection: some("1-2-0123456789abcdef"),
        limited: Some(true),
        ttl: some("90s"),
        reason: some("deploy"),
        by: some("kim"),
        id: some("o"),
    }
}

pub fn metric() -> Metric<'static> {
    Metric {
        id: Some("e1".into()),
        event_type: "Order.Ackn".into(),
        timestamp: Some(AT),
        duration: Some(250.5),
        duration_ms: None,
        steps: vec![("store".into(), 3.25), ("validation".into(), 46.0)],
        owner_id: Some("o1".into()),
        owner_type: Some("order".into()),
        correlation_id: Some("c1".into()),
        user_id: Some("u1".into()),
    }
}

fn control() -> Control {
    let queue = QueueControl {
        paused: true,
        consumers: Some(2),
        instances: [(text("a"), 2)].into(),
        unlisted: Some(2),
        rate: Some(50.5),
        partition_rates: [(text("orders.new"), vec![50.0, 0.5])].into(),
        source: "override".into(),
        reason: some("deploy"),
        expires_at: Some(AT),
    };
    Control {
        command: "pause".into(),
        service: text("orders"),
        generation: 7,
        issued_at: AT,
        paused: true,
        source: Some("override".into()),
        reason: some("deploy"),
        expires_at: Some(AT),
        queues: [(text("new"), queue)].into(),
    }
}

pub fn health() -> Health {
    let window =
        HealthWindow { availability: Some(0.5), missed_beats: 1, flaps: 2, observed_ms: u32::MAX };
    Health {
        kind: HealthKind::Window,
        service: some("orders"),
        instance: some("a"),
        queue: some("new"),
        dependency: some("db"),
        version: some("1.2"),
        status: "up".into(),
        previous: "down".into(),
        ready: Some(true),
        reason: text("it \"beats\""),
        windows: [(text("1m"), window)].into(),
        at: AT,
    }
}

fn lag() -> GroupLag {
    GroupLag {
        group: text("g"),
        status: GroupStatus::Growing,
        reason: text("behind"),
        lag: Some(1),
        age_ms: Some(2),
        drain_ms: Some(3),
        at: AT,
        partial: true,
        members: Some(4),
        group_type: Some(GroupType::Consumer),
        produce_rate: Some(5.0),
        consume_rate: Some(6.5),
        skew: Some(1.5),
        retention_ms: Some(7),
        lost: Some(8),
        held: Some(9),
        upper_bound: true,
        offsets_at_risk: some("no right"),
        partitions: vec![PartitionLag {
            topic: text("orders.new"),
            partition: 1,
            committed: Some(2),
            end: Some(3),
            lag: Some(1),
            age_ms: Some(4),
            status: GroupStatus::Ok,
            start: Some(1),
            produce_rate: Some(5.5),
            consume_rate: Some(6.5),
            drain_ms: Some(7),
            retention_ms: Some(8),
            lost: Some(9),
            held: Some(10),
            upper_bound: true,
        }],
    }
}

fn decision() -> Decision {
    let signals = json!({"lag": 12, "rate": 0.5, "paused": true, "status": "true", "age": null});
    Decision {
        service: some("orders"),
        queue: some("new"),
        group: some("orders-app"),
        rule: some("slow"),
        command: "scale".into(),
        source: "rule:slow".into(),
        reason: text("behind"),
        changed: true,
        dry_run: true,
        incomplete: true,
        selection: some("1-2-0123456789abcdef"),
        signals: serde_json::from_value(signals).unwrap(),
        generation: Some(7),
        consumers: Some(4),
        previous_consumers: Some(2),
        rate: Some(50.5),
        instances: vec![text("a")],
        offsets: vec![crate::events::OffsetChange {
            topic: text("orders.new"),
            partition: 3,
            from: Some(900),
            to: 902,
            repeated: 0,
            passed: 2,
        }],
        letter: some("skip-1"),
        undo: Some(crate::events::OffsetUndo {
            command: Command::Seek,
            group: text("orders-app"),
            offsets: vec![text("orders.new:3:900")],
        }),
        undo_command: some("weir seek orders-app --offsets orders.new:3:900"),
        override_id: some("o"),
        by: some("kim"),
        expires_at: Some(AT),
        limit: some("letters"),
        tenant: Some(DecisionTenant { kind: text("service"), name: some("orders") }),
        at: AT,
    }
}

fn window() -> MetricWindow {
    let times = Distribution {
        count: 4,
        sum: 10.0,
        min: 1.0,
        max: 4.0,
        mean: 2.5,
        p50: 2.0,
        p90: 3.5,
        p95: 3.75,
        p99: 4.0,
        sketch: some("AAEC"),
    };
    MetricWindow {
        event_type: text("Order.Ackn"),
        owner_type: some("order"),
        start: AT,
        end: AT + 60_000,
        part: 1,
        late: true,
        incomplete: true,
        count: 4,
        duration: Some(times.clone()),
        steps: [(text("store"), times)].into(),
        slowest: vec![SlowEvent {
            id: some("e1"),
            duration: 4.0,
            timestamp: AT,
            owner_id: some("o1"),
            correlation_id: some("c1"),
            user_id: some("u1"),
        }],
        objective: Some(Attainment {
            threshold_ms: 3.0,
            target: 0.875,
            good: 3,
            total: 4,
            ratio: 0.75,
            burn_rate: 2.0,
        }),
    }
}

fn rejected() -> Rejected {
    Rejected {
        topic: text("weir.metrics"),
        partition: 1,
        offset: 2,
        count: Some(3),
        offsets: vec![OffsetRange { partition: 1, first: 2, last: 4 }],
        error: text("not JSON"),
        value: text("\0{"),
        at: AT,
    }
}

fn letter() -> DeadLetter {
    let request = Request {
        method: text("POST"),
        url: text("/pay"),
        headers: [(text("accept"), text("*/*"))].into(),
        body: some("{}"),
        body_base64: Some(vec![0xff, 0]),
    };
    let record = KafkaRecord {
        topic: some("orders.new"),
        partition: Some(1),
        offset: Some(5_000_000_000),
        group: some("g"),
        key: Some(Vec::new()),
        value: Some(vec![0, 0xfe]),
        headers: [Some(vec![0x80]), None].map(|value| Header { key: text("a"), value }).into(),
    };
    DeadLetter {
        id: text("pay-17"),
        service: text("accounts"),
        target: some("gateway"),
        queue: some("payments"),
        status: Some(503),
        sent: Some(true),
        origin: Origin::External,
        auth: Auth::User,
        idempotency_key: some("k"),
        error: some("busy"),
        exception: some("Busy"),
        retry_after_ms: Some(2_000),
        correlation_id: some("c1"),
        order_key: some("kim"),
        policy: some("patient"),
        returned: Some(false),
        replaces: Some(Replaces { id: text("pay-16"), by: some("kim"), reason: some("typo") }),
        imported: Some(Imported {
            replay: Some(true),
            adopted: Some(true),
            masked: Some(vec![text("payload")]),
        }),
        unproven_topic: Some(true),
        request: Some(request),
        record: Some(record),
        payload: Payload::new(&json!({"amount": 1.5, "note": null})).ok(),
    }
}

fn retry() -> Retry {
    Retry {
        command: text("retry"),
        service: text("accounts"),
        instance: text("a"),
        id: text("pay-17"),
        attempt: 1,
        deadline: AT,
        letter: DeadLetter::new(text("accounts"), text("pay-17")),
    }
}

fn result() -> AttemptResult {
    AttemptResult {
        id: text("pay-17"),
        service: text("accounts"),
        attempt: u32::MAX,
        ok: false,
        status: Some(503),
        sent: Some(true),
        error: some("busy"),
        exception: some("Busy"),
        retry_after_ms: Some(2_000),
    }
}

fn alarm() -> Alarm {
    Alarm {
        message_id: text("1041"),
        signal_code: text("FA"),
        sender_id: text("panel-7"),
        criteria_index: Some(3),
        destination_group: some("fire"),
        ttl_ms: Some(30_000),
        text: some("hall"),
    }
}

fn notice() -> Notice {
    Notice {
        alarm_id: text("1041-9f3c"),
        message_id: text("1041"),
        signal_code: text("FA"),
        sender_id: text("panel-7"),
        criteria_index: Some(3),
        destination_group: some("fire"),
        text: some("hall"),
        priority: Priority::Urgent,
        escalated: true,
        received_at: AT,
    }
}

fn outcome() -> Outcome {
    Outcome {
        kind: OutcomeKind::Alarm,
        id: text("1041"),
        service: some("accounts"),
        sender_id: some("panel-7"),
        alarm_id: some("1041-9f3c"),
        outcome: Ending::Dispatched,
        is_final: true,
        attempts: 2,
        correlation_id: some("c1"),
        target: some("gateway"),
        destination_group: some("fire"),
        receiver: some("north"),
        status: Some(200),
        error: some("busy"),
        reason: text("taken"),
        received_at: AT,
        processing_at: Some(AT + 1),
        at: AT + 2,
    }
}
