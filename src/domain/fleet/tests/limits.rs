//! Past a limit an input is rejected with its cause, and the next is taken.

use super::rig::*;
use crate::domain::fleet::{MAX_INSTANCES_PER_SERVICE, MAX_SERVICES};
use crate::domain::journal::Event;
use crate::events::Heartbeat;

#[test]
fn services_and_instances_are_bounded() {
    let beat = |service: usize, instance: usize| {
        let (service, instance) = (service.to_string(), instance.to_string());
        Event::Heartbeat(Heartbeat::new(service.parse().unwrap(), instance.parse().unwrap()))
    };
    let mut rig = Rig::new("");
    rig.apply(START, (0..=MAX_INSTANCES_PER_SERVICE).map(|instance| beat(0, instance)));
    rig.apply(START, (1..=MAX_SERVICES).map(|service| beat(service, 0)));
    rig.order(json!({"command": "pause"}));
    let services = "10001 services: the limit is 10000";
    assert_eq!(
        rig.rejected,
        ["10001 instances of one service: the limit is 10000", services, services]
    );
    has(&rig.order(json!({"command": "pause", "service": "7"})), json!({"changed": true}));
}

#[test]
fn the_queues_of_a_service_are_bounded() {
    let mut rig = Rig::orders("");
    let queues: Vec<_> = (0..99).map(|name| json!({"name": name})).collect();
    rig.register(json!({"instance": "three", "queues": queues}));
    assert!(rig.rejected[0].starts_with("101 queues of one service"), "{:?}", rig.rejected);
    assert_eq!(rig.fleet.instance_count, 2);
}

#[test]
fn standing_overrides_are_bounded_and_can_still_be_ended() {
    let mut rig = Rig::orders("");
    for id in 0..=200 {
        rig.order(json!({"command": "pause", "id": id}));
    }
    assert_eq!(rig.rejected, ["201 standing overrides (resume or clear some): the limit is 200"]);
    rig.order(json!({"command": "resume", "force": true, "ttl": "1m"}));
    assert_eq!(rig.stopped(), "");
}

#[test]
fn names_that_are_no_longer_used_leave_nothing_behind() {
    let mut rig = Rig::orders("");
    for round in 0..150 {
        let name = format!("name-{round}");
        rig.order(json!({"command": "pause", "queue": name, "ttl": "500ms"}));
        rig.set("one", "dependencies", json!({name: "up"}));
        rig.run(500);
    }
    let service = &rig.fleet.services["orders"];
    assert_eq!((service.queue_names().len(), service.reported.len()), (2, 1));
    assert_eq!(service.record.awaited.len(), 200);
}
