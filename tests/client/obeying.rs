//! Pause, resume and scale.

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use tokio::sync::Semaphore;
use weir::client::Queue;

use crate::world::{World, control, paused, running};
use weir_testkit::wait_until;

#[test]
fn pausing_under_load_stops_handlers_commits_and_neither_skips_nor_repeats() {
    let world = World::new();
    world.produce(1_000);
    let client = world.run("a", world.slow_queue(Duration::from_millis(2)));
    let mut at_pause = 0;
    for round in 0..4 {
        wait_until("progress", || world.seen.count() > at_pause);
        world.command(paused(2 * round + 1));
        assert!(world.applied(&client, 2 * round + 1).paused("work"));
        at_pause = world.seen.count();
        wait_until("the commit", || world.committed() == at_pause);
        world.pass_beats(2);
        assert_eq!(world.seen.count(), at_pause);
        world.produce(20);
        world.command(running(2 * round + 2));
    }
    world.expect_all();
    assert_eq!(world.seen.count(), 1_080);
}

#[test]
fn a_pause_is_not_reported_while_a_handler_runs() {
    let world = World::new();
    let gate = Arc::new(Semaphore::new(0));
    let (seen, permits) = (world.seen.clone(), gate.clone());
    let blocked = world.queue_with(async move |record| {
        seen.add(record);
        permits.acquire().await?.forget();
        Ok(())
    });
    let idle = Queue::new("idle", [world.topic("work")], async |_| Ok(())).consumers(0);
    world.produce(8);
    let client = world.start(world.builder("a").queue(blocked).queue(idle));
    wait_until("a handler", || world.seen.count() == 1);

    world
        .command(json!({"command": "pause", "service": "orders", "generation": 1, "paused": true}));
    let halfway = world.until(&client, |applied| applied.paused("idle"));
    assert_eq!((halfway.paused("work"), halfway.generation()), (false, None));
    let mut beats = world.tail("heartbeats");
    beats.expect(json!({"generation": null, "queues": [{"paused": false}, {"paused": true}]}));

    gate.add_permits(8);
    beats.expect(json!({"generation": 1, "queues": [{"paused": true}, {"paused": true}]}));
    assert_eq!(world.seen.count(), 1);
}

#[test]
fn a_pause_outlasts_the_poll_interval_without_leaving_the_group() {
    let world = World::new();
    world.command(paused(1));
    world.produce(8);
    let queue = world.queue().property("session.timeout.ms", "6000");
    let _client = world.run("a", queue.property("max.poll.interval.ms", "6000"));
    let members = world.expect_members(1);
    world.pass_beats(45);
    assert_eq!((world.expect_members(1), world.seen.count()), (members, 0));

    world.command(running(2));
    world.expect_all();
}

#[test]
fn a_pause_holds_through_rebalances_and_ends_on_partitions_that_come_back() {
    let world = World::new();
    world.command(paused(1));
    world.produce(40);
    let a = world.run("a", world.queue());
    world.expect_members(1);
    let b = world.run("b", world.queue());
    world.tail("heartbeats").expect(json!({"instance": "b", "queues": [{"backlog": 20}]}));
    assert_eq!(world.seen.count(), 0);

    world.command(running(2));
    world.applied(&a, 2);
    world.expect_all();
    world.stop(&b);
    world.produce(40);
    world.expect_all();
}

#[test]
fn scaling_up_down_and_to_zero_under_load_loses_nothing() {
    let world = World::new();
    let client = world.run("a", world.slow_queue(Duration::from_millis(2)).consumers(2));
    let steps = [(json!({"a": 4}), 4), (json!({"a": 1}), 1), (json!({"a": 0}), 0)];
    let unlisted = (json!({"b": 7}), 2);
    for (generation, (instances, count)) in (1..).zip(steps.into_iter().chain([unlisted])) {
        world.produce(300);
        world.command(control(generation, json!({"instances": instances})));
        assert_eq!(world.applied(&client, generation).consumers("work"), count);
        world.expect_members(count as usize);
    }
    world.expect_all();
}

#[test]
fn a_group_of_the_new_protocol_is_paused_and_resumed_too() {
    let world = World::new();
    let seen = world.seen.clone();
    let queue = Queue::new("work", [world.topic("work")], async move |record| {
        seen.add(record);
        Ok(())
    });
    let queue = queue.group(&world.prefix).property("group.protocol", "consumer").consumers(2);
    world.command(paused(1));
    world.produce(40);
    let _client = world.run("a", queue);
    world.tail("heartbeats").expect(json!({"queues": [{"paused": true, "backlog": 40}]}));
    assert_eq!(world.seen.count(), 0);
    world.command(running(2));
    world.expect_all();
}

#[test]
fn garbled_and_foreign_records_change_nothing_and_a_tombstone_restores_the_default() {
    let world = World::new();
    let mut novel = control(1, json!({"paused": true, "throttle": 3, "instances": {"a": 2}}));
    (novel["command"], novel["mood"]) = (json!("hibernate"), json!("calm"));
    world.command(novel);
    let noise = || {
        world.write_control(0, "orders", Some("{\"paused\":fal"));
        world.write_control(0, "orders", Some("{}"));
        world.write_control(0, "orders-2", Some(&running(8).to_string()));
        world.write_control(1, "orders", Some(&running(9).to_string()));
    };
    noise();
    let client = world.run("a", world.queue());
    let applied = world.applied(&client, 1);
    noise();
    world.pass_beats(5);
    assert!(applied.paused("work"));
    assert_eq!(client.applied(), applied);

    world.write_control(0, "orders", None);
    let default = world.until(&client, |applied| applied.control.is_none());
    assert_eq!((default.paused("work"), default.consumers("work")), (false, 1));
}
