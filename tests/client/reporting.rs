//! Tests of the Rust client: registrations and heartbeats.
//!
//! `fixture.builder("a")` builds the instance `a` of the service `orders`, with a heartbeat every
//! 200 ms. The fixture's queue is named `work`.

use std::process::Command;
use std::time::Duration;

use serde_json::json;
use weir::client::Client;
use weir::events::{DependencyStatus, Heartbeat, limits, parse_event};

use crate::fixture::{Fixture, paused};
use weir_testkit::process::Process;

#[test]
fn the_registration_says_all_that_the_builder_was_told() {
    let fixture = Fixture::new();
    let builder =
        fixture.builder("a").description("Takes orders").version("1.4.0").dependency("db");
    let builder = builder.url("http://127.0.0.1:8081").health_path("/health").metrics_path("/m");
    let _client = fixture.start(builder.queue(fixture.queue().consumers(2)));
    let expected = json!({
        "service": "orders", "instance": "a", "description": "Takes orders", "version": "1.4.0",
        "url": "http://127.0.0.1:8081", "healthUrl": "/health", "metricsUrl": "/m",
        "heartbeatIntervalMs": 200, "dependencies": ["db"],
        "capabilities": ["retry-topic", "replay", "unlisted-share", "throttle"],
        "queues": [{"name": "work", "group": fixture.prefix, "topics": [fixture.topic("work")],
                    "consumers": 2}]});
    assert_eq!(fixture.tail("registrations").expect(json!({})), expected);
}

/// Runs itself again as a child, because a test cannot safely set its own environment.
#[test]
fn a_pod_takes_its_url_prefix_and_id_from_its_environment() {
    const NAME: &str = "reporting::a_pod_takes_its_url_prefix_and_id_from_its_environment";
    if std::env::var_os("PLAY_THE_POD").is_some() {
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let _client = runtime.block_on(Client::builder("orders").port(8081).start()).unwrap();
        return std::thread::sleep(weir_testkit::TIMEOUT);
    }
    let fixture = Fixture::new();
    for (ip, url) in [("127.0.0.1", "http://127.0.0.1:8081"), ("::1", "http://[::1]:8081")] {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["--exact", NAME]).env("PLAY_THE_POD", "1");
        let pod = Process::spawn(command.env("POD_IP", ip).env("WEIR_PREFIX", &fixture.prefix));
        let instance = format!("{}-{}", gethostname::gethostname().display(), pod.id());
        fixture.tail("registrations").expect(json!({"url": url, "instance": instance}));
    }
}

#[test]
fn beats_count_work_and_the_backlog_that_builds_in_a_pause() {
    let fixture = Fixture::new();
    fixture.produce(20);
    let client = fixture.run("a", fixture.slow_queue(Duration::from_millis(10)));
    let mut beats = fixture.tail("heartbeats");
    let beat = beats.expect(json!({"status": "up", "ready": true, "heartbeatIntervalMs": 200,
        "queues": [{"name": "work", "paused": false, "consumers": 1, "processed": 20, "backlog": 0}]}));
    assert!(beat["queues"][0]["busyMs"].as_f64().unwrap() >= 200.0, "{beat}");

    // The 1 is the generation of the control record.
    fixture.command(paused(1));
    fixture.applied(&client, 1);
    fixture.produce(12);
    beats.expect(json!({"queues": [{"paused": true, "processed": 20, "backlog": 12}]}));
}

#[test]
fn a_command_and_a_change_of_readiness_are_reported_without_waiting_for_the_next_beat() {
    let fixture = Fixture::new();
    let hourly = fixture.builder("a").heartbeat_interval(Duration::from_secs(3_600));
    let client = fixture.start(hourly.queue(fixture.queue()));
    let mut beats = fixture.tail("heartbeats");
    beats.expect(json!({"status": "up", "queues": [{"consumers": 1}]}));
    fixture.command(paused(7));
    beats.expect(json!({"generation": 7, "queues": [{"paused": true}]}));
    client.set_ready(false);
    beats.expect(json!({"status": "up", "ready": false}));
}

#[test]
fn no_gauge_or_dependency_can_spoil_the_heartbeat() {
    let fixture = Fixture::new();
    let client = fixture.start(fixture.builder("a"));
    client.set_gauge("ratio", 1.0);
    client.set_gauge("ratio", f64::NAN);
    client.set_gauge("rate", f64::INFINITY);
    client.set_gauge("line\nbreak", 1.0);
    (0..200).for_each(|n| client.set_gauge(&format!("g{n}"), 1.0));
    client.set_gauge("g0", 14.0);
    client.set_dependency("", DependencyStatus::Up);
    client.set_dependency("db", DependencyStatus::Down);

    let beat = fixture.tail("heartbeats").expect(json!({"dependencies": {"db": "down"}}));
    let beat: Heartbeat = parse_event(&beat.to_string()).unwrap();
    assert_eq!((beat.gauges.len(), beat.gauges["g0"]), (limits::GAUGES, 14.0));
    assert!(beat.gauges.keys().all(|name| name.starts_with('g')));
}
