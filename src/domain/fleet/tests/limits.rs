//! Past a limit an input is rejected with its cause, and the next is taken.

use super::rig::*;
use crate::domain::fleet::services::{MAX_INSTANCES_PER_SERVICE, MAX_SERVICES};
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
    assert_eq!(rig.fleet.fleet().services().instance_count(), 2);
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
    for round in 0..250 {
        let name = format!("name-{round}");
        rig.order(json!({"command": "pause", "queue": name, "ttl": "500ms"}));
        rig.set("one", "dependencies", json!({name: "up"}));
        rig.run(500);
    }
    let service = rig.service();
    assert_eq!((service.queue_names().len(), service.dependencies().names().count()), (2, 1));
    assert_eq!(service.confirmations().pending().len(), 200);
}

#[test]
fn a_repeated_registration_is_neither_stored_nor_shown_again() {
    let mut rig = Rig::orders("");
    let registration = json!({"instance": "one", "url": "http://127.0.0.1:1"});
    rig.register(registration.clone());
    let stored = rig.stored.clone();
    rig.run(60_000);
    rig.views.clear();
    rig.register(registration);
    assert_eq!((rig.stored == stored, rig.views.len()), (true, 0));
}

#[test]
fn the_views_of_a_large_fleet_are_rebuilt_in_turns_and_all_at_once_after_a_restore() {
    let beat = |number: usize| {
        let (service, instance) = (format!("s{:03}", number / 200), number.to_string());
        Event::Heartbeat(Heartbeat::new(service.parse().unwrap(), instance.parse().unwrap()))
    };
    let shown = |rig: &mut Rig| {
        let names = std::mem::take(&mut rig.views).into_keys();
        Vec::from_iter(names.filter_map(|name| name.strip_prefix('s')?.parse::<u32>().ok()))
    };
    let mut rig = Rig::new("");
    rig.apply(START, (0..20_400).map(beat));
    assert_eq!(shown(&mut rig), Vec::from_iter(0..100), "changes have a budget too");
    for turn in [0..100, 100..102, 0..100] {
        rig.cut_off(1_000);
        assert_eq!(shown(&mut rig), Vec::from_iter(turn));
    }
    rig.crash(0);
    assert_eq!(shown(&mut rig).len(), 102);
}
