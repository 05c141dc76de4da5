//! Tests of the Rust client: pausing, resuming and scaling by *control records*, the commands that
//! Weir writes to its control topic. Each has a sequence number, its *generation*.
//!
//! No Weir runs. The fixture writes those records for the service `orders`, whose queue `work`
//! reads four partitions. `fixture.seen` has the records that were handled, and `expect_all` waits
//! until it has all that were produced.

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use tokio::sync::Semaphore;
use weir::client::Queue;

use crate::fixture::{Fixture, control, paused, running};
use weir_testkit::wait_until;

#[test]
fn pausing_under_load_stops_handlers_commits_and_neither_skips_nor_repeats() {
    let fixture = Fixture::new();
    fixture.produce(1_000);
    let client = fixture.run("a", fixture.slow_queue(Duration::from_millis(2)));
    let mut at_pause = 0;
    for round in 0..4 {
        wait_until("progress", || fixture.seen.count() > at_pause);
        fixture.command(paused(2 * round + 1));
        assert!(fixture.applied(&client, 2 * round + 1).paused("work"));
        at_pause = fixture.seen.count();
        wait_until("the commit", || fixture.committed() == at_pause);
        fixture.wait_heartbeats(2);
        assert_eq!(fixture.seen.count(), at_pause);
        fixture.produce(20);
        fixture.command(running(2 * round + 2));
    }
    fixture.expect_all();
    assert_eq!(fixture.seen.count(), 1_080);
}

#[test]
fn a_pause_is_not_reported_while_a_handler_runs() {
    let fixture = Fixture::new();
    let gate = Arc::new(Semaphore::new(0));
    let (seen, permits) = (fixture.seen.clone(), gate.clone());
    let blocked = fixture.queue_with(async move |record| {
        seen.add(record);
        permits.acquire().await?.forget();
        Ok(())
    });
    let idle = Queue::new("idle", [fixture.topic("work")], async |_| Ok(())).consumers(0);
    fixture.produce(8);
    let client = fixture.start(fixture.builder("a").queue(blocked).queue(idle));
    wait_until("a handler", || fixture.seen.count() == 1);

    fixture
        .command(json!({"command": "pause", "service": "orders", "generation": 1, "paused": true}));
    let halfway = fixture.until(&client, |applied| applied.paused("idle"));
    assert_eq!((halfway.paused("work"), halfway.generation()), (false, None));
    let mut beats = fixture.tail("heartbeats");
    beats.expect(json!({"generation": null, "queues": [{"paused": false}, {"paused": true}]}));

    gate.add_permits(8);
    beats.expect(json!({"generation": 1, "queues": [{"paused": true}, {"paused": true}]}));
    assert_eq!(fixture.seen.count(), 1);
}

#[test]
fn a_pause_outlasts_the_poll_interval_without_leaving_the_group() {
    let fixture = Fixture::new();
    fixture.command(paused(1));
    fixture.produce(8);
    let queue = fixture.queue().property("session.timeout.ms", "6000");
    let _client = fixture.run("a", queue.property("max.poll.interval.ms", "6000"));
    let members = fixture.expect_members(1);
    // A heartbeat comes every 200 ms, so this takes 9 s.
    fixture.wait_heartbeats(45);
    assert_eq!((fixture.expect_members(1), fixture.seen.count()), (members, 0));

    fixture.command(running(2));
    fixture.expect_all();
}

#[test]
fn a_pause_holds_through_rebalances_and_ends_on_partitions_that_come_back() {
    let fixture = Fixture::new();
    fixture.command(paused(1));
    fixture.produce(40);
    let a = fixture.run("a", fixture.queue());
    fixture.expect_members(1);
    let b = fixture.run("b", fixture.queue());
    fixture.tail("heartbeats").expect(json!({"instance": "b", "queues": [{"backlog": 20}]}));
    assert_eq!(fixture.seen.count(), 0);

    fixture.command(running(2));
    fixture.applied(&a, 2);
    fixture.expect_all();
    fixture.stop(&b);
    fixture.produce(40);
    fixture.expect_all();
}

#[test]
fn scaling_up_down_and_to_zero_under_load_loses_nothing() {
    let fixture = Fixture::new();
    let client = fixture.run("a", fixture.slow_queue(Duration::from_millis(2)).consumers(2));
    // A record gives each instance's count of consumers. One that it omits runs its own count.
    let steps = [(json!({"a": 4}), 4), (json!({"a": 1}), 1), (json!({"a": 0}), 0)];
    let unlisted = (json!({"b": 7}), 2);
    for (generation, (instances, count)) in (1..).zip(steps.into_iter().chain([unlisted])) {
        fixture.produce(300);
        fixture.command(control(generation, json!({"instances": instances})));
        assert_eq!(fixture.applied(&client, generation).consumers("work"), count);
        fixture.expect_members(count as usize);
    }
    fixture.expect_all();
}

#[test]
fn a_group_of_the_new_protocol_is_paused_and_resumed_too() {
    let fixture = Fixture::new();
    let seen = fixture.seen.clone();
    let queue = Queue::new("work", [fixture.topic("work")], async move |record| {
        seen.add(record);
        Ok(())
    });
    let queue = queue.group(&fixture.prefix).property("group.protocol", "consumer").consumers(2);
    fixture.command(paused(1));
    fixture.produce(40);
    let _client = fixture.run("a", queue);
    fixture.tail("heartbeats").expect(json!({"queues": [{"paused": true, "backlog": 40}]}));
    assert_eq!(fixture.seen.count(), 0);
    fixture.command(running(2));
    fixture.expect_all();
}

#[test]
fn garbled_and_foreign_records_change_nothing_and_a_tombstone_restores_the_default() {
    let fixture = Fixture::new();
    let mut novel = control(1, json!({"paused": true, "throttle": 3, "instances": {"a": 2}}));
    (novel["command"], novel["mood"]) = (json!("hibernate"), json!("calm"));
    fixture.command(novel);
    // A client reads only partition 0, and only the records whose key is its service's name.
    let noise = || {
        fixture.write_control(0, "orders", Some("{\"paused\":fal"));
        fixture.write_control(0, "orders", Some("{}"));
        fixture.write_control(0, "orders-2", Some(&running(8).to_string()));
        fixture.write_control(1, "orders", Some(&running(9).to_string()));
    };
    noise();
    let client = fixture.run("a", fixture.queue());
    let applied = fixture.applied(&client, 1);
    noise();
    fixture.wait_heartbeats(5);
    assert!(applied.paused("work"));
    assert_eq!(client.applied(), applied);

    fixture.write_control(0, "orders", None);
    let default = fixture.until(&client, |applied| applied.control.is_none());
    assert_eq!((default.paused("work"), default.consumers("work")), (false, 1));
}

#[test]
fn a_throttled_queue_commits_nothing_past_a_failing_record_and_stops_at_a_total_of_zero() {
    let fixture = Fixture::new();
    fixture.command(control(1, json!({"rate": 200})));
    fixture.produce(40);
    let seen = fixture.seen.clone();
    let queue = fixture.queue_with(async move |record| {
        if (record.partition(), record.offset()) == (0, 3) {
            return Err("it is poison".into());
        }
        seen.add(record);
        Ok(())
    });
    let hour = Duration::from_secs(3_600);
    let client = fixture.run("a", queue.retry_backoff(hour, hour));
    assert_eq!(fixture.applied(&client, 1).rate("work"), Some(200.0));
    fixture.tail("heartbeats").expect(json!({"queues": [{"processed": 33, "failed": 1}]}));

    fixture.command(control(2, json!({"rate": 200, "consumers": 0})));
    fixture.applied(&client, 2);
    fixture.expect_members(0);
    assert_eq!(fixture.commits(), [3, 10, 10, 10]);
}
