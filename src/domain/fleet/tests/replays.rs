//! Tests what the *fleet*, the state machine for all services, tells the shards of dead letters
//! about the queues that take replayed records.

use serde_json::{Value, json};

use super::harness::TestFleet;
use crate::domain::journal::Event;

/// Returns what a shard that asks about the service `orders` is told of its consumers.
fn consumers(fleet: &mut TestFleet) -> Value {
    let reading = json!({"shard": 0, "shards": 2, "services": {}, "interests": {"orders": []}});
    fleet.apply(fleet.now, [Event::LetterReading(serde_json::from_value(reading).unwrap())]);
    fleet.conditions["services"]["orders"]["consumers"].clone()
}

#[test]
fn a_queue_takes_replays_through_a_rolling_upgrade_and_while_its_service_is_down() {
    let mut fleet = TestFleet::orders("[fleet]\nexpire_after = '1s'");
    let offers = |fleet: &mut TestFleet| {
        let queues = &consumers(fleet)["queues"];
        json!([queues["a"]["takesReplays"], queues["a"]["instances"], queues["b"]["takesReplays"]])
    };
    assert_eq!(offers(&mut fleet), json!([false, [], false]));

    let upgraded = json!({"instance": "one", "capabilities": ["retry-topic", "replay"],
        "queues": [{"name": "a"}, {"name": "b", "replay": false}]});
    fleet.register(upgraded.clone());
    fleet.register(json!({"instance": "two", "queues": [{"name": "a"}, {"name": "b"}]}));
    assert_eq!(offers(&mut fleet), json!([true, ["one"], false]));

    fleet.register(upgraded);
    fleet.heartbeats.clear();
    fleet.run(30_000);
    fleet.take_over(0);
    fleet.run(1_000);
    assert_eq!(offers(&mut fleet), json!([true, [], false]));
    assert_eq!(consumers(&mut fleet)["hasClient"], true);
}
