//! What a client does before it consumes.

use std::time::Duration;

use rdkafka::producer::Producer;
use serde_json::json;
use weir::client::{Builder, Client, Obey, Queue};
use weir::events::InstanceStatus;

use crate::world::{World, control, paused, running};
use weir_testkit::TIMEOUT;

const SHORT: Duration = Duration::from_millis(300);

#[test]
fn a_service_that_starts_paused_consumes_nothing_and_acts_on_no_history() {
    let world = World::new();
    world.produce(40);
    for generation in 1..50 {
        world.command(control(generation, json!({"instances": {"a": 3}})));
    }
    world.begin_command("orders", paused(50)).commit_transaction(TIMEOUT).unwrap();
    world.begin_command("orders", running(51)).abort_transaction(TIMEOUT).unwrap();

    let client = world.run("a", world.queue());
    let first = world.until(&client, |applied| applied.generation().is_some());
    assert_eq!((first.generation(), first.paused("work")), (Some(50), true));
    world.expect_members(1);
    world.pass_beats(8);
    assert_eq!(world.seen.count(), 0);

    world.command(running(52));
    world.expect_all();
}

#[test]
fn a_pause_behind_an_open_transaction_is_waited_for() {
    let world = World::new();
    world.produce(8);
    world.command(running(1));
    let open = world.begin_command("billing", running(1));
    world.command(paused(2));

    let client = world.run("a", world.queue());
    world.pass_beats(12);
    assert_eq!(client.applied().status, InstanceStatus::Starting);

    open.commit_transaction(TIMEOUT).unwrap();
    assert!(world.applied(&client, 2).paused("work"));
    assert_eq!(world.seen.count(), 0);
}

#[test]
fn past_the_timeout_it_still_holds_and_says_why() {
    let world = World::new();
    world.produce(8);
    world.command(running(1));
    let open = world.begin_command("orders", paused(2));

    let client = world.start(world.builder("a").control_timeout(SHORT).queue(world.queue()));
    let problem = format!(
        "cannot read {}: an open transaction hides its last records",
        world.topic("control")
    );
    let holding = json!({"status": "starting", "ready": false, "problem": problem});
    world.tail("heartbeats").expect(holding);
    world.pass_beats(5);
    assert_eq!((client.applied().consumers("work"), client.applied().generation()), (0, None));

    open.commit_transaction(TIMEOUT).unwrap();
    let applied = world.applied(&client, 2);
    assert_eq!((applied.paused("work"), applied.problem, world.seen.count()), (true, None, 0));
}

#[test]
fn without_weir_it_runs_and_registers_and_obeys_once_it_can() {
    let world = World::without_weir();
    world.produce(8);
    // Makes librdkafka conclude at once that the topics do not exist.
    let builder = world.builder("a").property("topic.metadata.propagation.max.ms", "1");
    let client = world.start(builder.queue(world.queue()));
    world.expect_all();

    world.create_inputs();
    world.create_control();
    world.command(paused(1));
    assert!(world.applied(&client, 1).paused("work"));
    world.tail("registrations").expect(json!({"service": "orders", "instance": "a"}));
    world.tail("heartbeats").expect(json!({"generation": 1}));
}

#[test]
fn told_to_hold_it_consumes_only_once_the_control_topic_is_read() {
    let world = World::without_weir();
    world.create_inputs();
    world.produce(8);
    let builder = world.builder("a").obey(Obey::OrHold).control_timeout(SHORT);
    let client = world.start(builder.queue(world.queue()));
    world.pass_beats(10);
    world.tail("heartbeats").expect(json!({"status": "starting", "ready": false}));
    assert_eq!((world.seen.count(), client.applied().consumers("work")), (0, 0));
    world
        .until(&client, |now| now.problem.as_ref().is_some_and(|it| it.contains("does not exist")));

    world.create_control();
    world.expect_all();
}

#[test]
fn with_obeying_off_a_pause_has_no_effect() {
    let world = World::new();
    world.command(paused(1));
    world.produce(8);
    let client = world.start(world.builder("a").obey(Obey::Never).queue(world.queue()));
    world.expect_all();
    assert_eq!(client.applied().generation(), None);
}

#[test]
fn bad_settings_fail_the_start_and_say_where() {
    let world = World::without_weir();
    let refusal =
        |builder: Builder| world.runtime.block_on(builder.start()).unwrap_err().to_string();
    let base = || world.builder("a");
    let no_topics = Queue::new("work", [""; 0], async |_| Ok(()));
    let cases = [
        (Client::builder(" "), "service: the name is empty"),
        (base().prefix("my weir"), "prefix: \"my weir\""),
        (base().heartbeat_interval(Duration::ZERO), "heartbeatIntervalMs"),
        (base().property("no.such", "1"), "no.such"),
        (base().uncontrolled(" ", "group"), "uncontrolled: the name is empty"),
        (base().retry_concurrency(0), "retry_concurrency"),
        (base().control_topic("my retries"), "control_topic: \"my retries\" is no topic"),
        (base().queue(world.queue().dead_letter_after(0)), "dead_letter_after"),
        (base().queue(world.queue().target("")), "queue \"work\": target"),
        (base().queue(no_topics), "queue \"work\": it has no topic"),
        (base().queue(world.queue()).queue(world.queue()), "listed twice"),
        (base().queue(world.queue().retry_backoff(Duration::ZERO, SHORT)), "retry_backoff"),
        (base().queue(world.queue().property("max.poll.interval.ms", "5")), "queue \"work\""),
    ];
    for (builder, expected) in cases {
        let refusal = refusal(builder);
        assert!(refusal.contains(expected), "{expected:?} is not in {refusal:?}");
    }
}
