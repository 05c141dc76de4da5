//! Tests that a flood of service names locks out no real service, and causes few outputs. A service
//! is *steady* once its heartbeats keep coming. A *family* is the names that look alike, and the
//! *reserve* is the room beyond the limit that only small families may use.
//!
//! Weir lets in 1,000 new names at once, and then 500 a second. The messages of the others *wait*,
//! or are only remembered. A test's message that names no service is from `orders`.

use std::ops::Range;

use super::harness::*;
use crate::domain::fleet::families::{MAX_SERVICES, MAX_SERVICES_WITH_RESERVE};
use crate::domain::fleet::services::Services;
use crate::domain::journal::Event;
use crate::domain::settings::Settings;
use crate::events::{Heartbeat, Topic};

/// Returns a heartbeat whose long interval keeps its instance looking alive.
fn beat(service: &str, instance: usize) -> Event {
    let beat = Heartbeat::new(service.parse().unwrap(), instance.to_string().parse().unwrap());
    Event::Heartbeat(Heartbeat { heartbeat_interval_ms: Some(3_600_000), ..beat })
}

/// Sends one heartbeat for each number, under a name of its own.
fn flood(fleet: &mut TestFleet, numbers: Range<usize>) {
    fleet.apply(fleet.now, numbers.map(|number| beat(&format!("job-{number}"), 0)));
}

/// Returns a name that is a family of its own, by writing each digit of `id` as a letter.
fn unrelated_name(id: usize) -> String {
    id.to_string().bytes().map(|digit| char::from(digit - b'0' + b'a')).collect()
}

fn stored_waiting(fleet: &TestFleet) -> usize {
    fleet.stored.keys().filter(|key| key.contains("waitingMessage")).count()
}

/// Sends as many names as Weir accepts. Only heartbeats are applied, so no timeout is checked
/// meanwhile.
fn fill(fleet: &mut TestFleet) {
    for first in (0..MAX_SERVICES).step_by(1_000) {
        fleet.now += 2_000;
        flood(fleet, first..first + 1_000);
    }
    assert_eq!(fleet.driver.fleet().services().heard_count(), MAX_SERVICES);
}

/// Returns whether a heartbeat or registration of the service has been let in.
fn has(fleet: &TestFleet, name: &str) -> bool {
    fleet.driver.fleet().services().get_known(name).is_some()
}

#[test]
fn a_flood_waits_or_is_only_remembered_and_a_later_service_overtakes_it() {
    let mut fleet = TestFleet::new("");
    flood(&mut fleet, 0..100_000);
    // Each name that is let in has two health events: one of its instance, and one of its service.
    assert_eq!((fleet.health.len(), fleet.rejected.len()), (2_000, 0));
    assert_eq!(stored_waiting(&fleet), 10_000);
    assert!(fleet.stored.len() < 12_010, "{}", fleet.stored.len());
    let tenant = json!({"kind": "service-family", "name": "job-#"});
    assert_has(fleet.decision(), json!({"limit": "services", "tenant": tenant}));

    fleet.register(json!({"instance": "one", "version": "7"}));
    fleet.heartbeat(json!({"instance": "one"}));
    fleet.run(TICK);
    assert_has(&fleet.view()["instances"][0], json!({"status": "up", "version": "7"}));
    assert!(fleet.health.len() < 2_510, "{}", fleet.health.len());
}

#[test]
fn a_service_in_the_midst_of_a_flood_is_let_in_by_its_second_heartbeat_or_by_a_pause() {
    let mut fleet = TestFleet::new("");
    flood(&mut fleet, 0..2_000);
    for service in ["orders", "billing"] {
        fleet.heartbeat(json!({"service": service, "instance": "one"}));
    }
    // Unrelated names that came later are ahead of the two.
    fleet.apply(fleet.now, (0..2_000).map(|id| beat(&unrelated_name(id), 0)));
    fleet.run(1_000);
    assert!(!has(&fleet, "orders") && !has(&fleet, "billing"));

    fleet.heartbeat(json!({"instance": "one"}));
    let answer = fleet.send_override(json!({"command": "pause", "service": "billing"}));
    assert_has(&answer, json!({"changed": true, "reason": "pause ordered"}));
    assert!(has(&fleet, "orders") && has(&fleet, "billing"));
}

#[test]
fn every_message_that_waits_survives_a_takeover_and_is_applied_once() {
    let mut fleet = TestFleet::new("");
    flood(&mut fleet, 0..1_500);
    // The first 40 registrations skip the wait.
    for id in 1_400..1_440 {
        fleet.register(json!({"service": format!("job-{id}"), "instance": "0"}));
    }
    fleet.register(json!({"instance": "one", "description": "Takes orders", "version": "6"}));
    fleet.register(json!({"instance": "one", "version": "7"}));
    fleet.heartbeat(json!({"instance": "one", "status": "down"}));
    assert!(!has(&fleet, "orders") && !has(&fleet, "job-1499"));

    fleet.take_over(0);
    assert_eq!(fleet.service().metadata().description(), Some("Takes orders"));
    assert_has(&fleet.view()["instances"][0], json!({"version": "7", "status": "down"}));
    assert_eq!((fleet.driver.fleet().services().heard_count(), fleet.rejected.len()), (1_501, 0));
    assert_eq!(stored_waiting(&fleet), 0);
}

#[test]
fn a_registration_in_the_midst_of_a_lasting_flood_goes_first() {
    let mut fleet = TestFleet::new("");
    flood(&mut fleet, 0..2_000);
    fleet.register(json!({"instance": "one"}));
    fleet.now += 100;
    flood(&mut fleet, 2_000..4_000);
    assert!(has(&fleet, "orders"));
}

#[test]
fn messages_that_are_too_many_to_wait_are_let_in_early_while_the_fleet_has_room() {
    let mut fleet = TestFleet::new("");
    let instances = (0..15).flat_map(|instance| (0..3_000).map(move |name| (name, instance)));
    fleet.apply(START, instances.map(|(name, instance)| beat(&format!("svc-{name}"), instance)));
    assert!((1..25_000).contains(&stored_waiting(&fleet)), "{}", stored_waiting(&fleet));
    for _ in 0..2 {
        fleet.advance_without_input(2_000);
    }
    assert_eq!(
        (fleet.driver.fleet().services().instance_count(), fleet.rejected.len()),
        (45_000, 0)
    );
}

#[test]
fn a_restored_service_whose_heartbeats_cannot_be_read_is_not_evicted() {
    let mut fleet = TestFleet::orders("");
    // Partition 0, which has the heartbeats of `orders`, cannot be read from now on.
    fleet.stick(Topic::Heartbeats, 0);
    fleet.take_over(0);
    fleet.run(60_000);
    let services = fleet.driver.fleet().services();
    assert_eq!(services.expendable(services.row("orders").unwrap()), None);
}

#[test]
fn a_full_fleet_evicts_the_names_that_were_heard_once_and_none_that_matters() {
    // `ERRORS` is a rule, which is made to name the service `ruled`.
    let mut fleet = TestFleet::orders(&ERRORS.replace("\"orders\"", "\"ruled\""));
    // This heartbeat is sent at each tick until it is removed.
    fleet.heartbeats.insert("failed".into(), json!({"service": "failed", "instance": "x"}));
    for service in ["ruled", "paused"] {
        fleet.heartbeat(json!({"service": service, "instance": "x"}));
    }
    fleet.send_override(json!({"command": "pause", "service": "paused"}));
    fleet.run(2_000);
    fleet.heartbeats.remove("failed");
    fleet.run(20_000);
    assert_eq!(fleet.views["failed"]["status"], "down");

    fill(&mut fleet);
    fleet.now += 2_000;
    fleet.heartbeat(json!({"service": "newcomer", "instance": "x"}));
    fleet.register(json!({"service": "registered", "instance": "x"}));
    let answer = fleet.send_override(json!({"command": "pause", "service": "unheard"}));
    assert_has(&answer, json!({"changed": true}));
    for name in ["orders", "ruled", "paused", "failed", "newcomer", "registered", "job-9999"] {
        assert!(has(&fleet, name), "{name}");
    }
    assert_eq!((has(&fleet, "job-0"), &fleet.views["job-0"]), (false, &Value::Null));
    assert!(!fleet.stored.keys().any(|key| key.contains("\"job-0\"")));
    assert_eq!((fleet.rejected.len(), fleet.controls.len()), (0, 2));

    // The evicted service returns with its second heartbeat, and is steady from then on.
    fleet.heartbeat(json!({"service": "job-0", "instance": "x"}));
    let services = fleet.driver.fleet().services();
    assert_eq!(services.expendable(services.row("job-0").unwrap()), None);
}

#[test]
fn steady_names_that_fill_the_fleet_keep_out_only_their_own_family_and_evict_nobody() {
    let mut fleet = TestFleet::new("");
    // This service has been steady, and has then failed.
    for status in ["up", "down"] {
        fleet.now += 2_000;
        fleet.heartbeat(json!({"service": "failed", "instance": "x", "status": status}));
    }
    for first in (1..MAX_SERVICES).step_by(1_000) {
        for _ in 0..2 {
            fleet.now += 2_000;
            flood(&mut fleet, first..MAX_SERVICES.min(first + 1_000));
        }
    }
    fleet.heartbeat(json!({"service": "late", "instance": "x"}));
    fleet.register(json!({"service": "job-scheduler", "instance": "x"}));
    assert_eq!(fleet.rejected.len(), 0);

    for _ in 0..2 {
        fleet.now += 2_000;
        flood(&mut fleet, MAX_SERVICES..MAX_SERVICES + 100);
    }
    assert!(["failed", "late", "job-scheduler", "job-1"].iter().all(|name| has(&fleet, name)));
    // Only the second heartbeat of each name is rejected.
    assert_eq!((fleet.rejected.len(), stored_waiting(&fleet)), (100, 0));
    assert!(fleet.rejected[0].contains("the limit is 10000 services"));
    assert_reason(fleet.decision(), "of the family \"job-#\"");

    // A second flood takes only a part of the reserve: 1,600 of its 2,000 places.
    for first in [0, 1_000] {
        fleet.now += 2_000;
        fleet.apply(fleet.now, (first..first + 1_000).map(|id| beat(&format!("task-{id}"), 0)));
    }
    fleet.now += 2_000;
    fleet.heartbeat(json!({"service": "later", "instance": "x"}));
    assert!(["failed", "late", "later"].iter().all(|name| has(&fleet, name)));
    assert!(fleet.driver.fleet().services().heard_count() < 11_610);
}

#[test]
fn steady_names_with_nothing_in_common_fill_the_reserve_and_an_override_still_gets_a_name_in() {
    let mut fleet = TestFleet::new("");
    // This service has been steady, and has then fallen silent.
    fleet.heartbeats.insert("failed".into(), json!({"service": "failed", "instance": "x"}));
    fleet.run(4_000);
    fleet.heartbeats.remove("failed");
    fleet.run(20_000);
    assert_eq!(fleet.views["failed"]["status"], "down");
    for first in (1..MAX_SERVICES_WITH_RESERVE).step_by(1_000) {
        for _ in 0..2 {
            fleet.now += 2_000;
            let ids = first..MAX_SERVICES_WITH_RESERVE.min(first + 1_000);
            fleet.apply(fleet.now, ids.map(|id| beat(&unrelated_name(id), 0)));
        }
    }
    for service in ["late", "orders"] {
        fleet.heartbeat(json!({"service": service, "instance": "x"}));
    }
    assert!(has(&fleet, "failed"), "a service that is down is not evicted");
    assert_reason(fleet.decision(), "too many service names, such as \"late\"");
    assert_has(&fleet.send_override(json!({"command": "pause"})), json!({"changed": true}));
    fleet.advance_without_input(60_000);
    assert_eq!((fleet.rejected.len(), stored_waiting(&fleet)), (0, 0));
    fleet.heartbeat(json!({"service": "late", "instance": "x"}));
    assert!(fleet.rejected[0].contains("list it as a [[service]]"), "{:?}", fleet.rejected);
    assert_eq!(
        (has(&fleet, "orders"), has(&fleet, "late"), fleet.rejected.len()),
        (true, false, 1)
    );
    fleet.configure("[[service]]\nname = 'late'");
    fleet.heartbeat(json!({"service": "late", "instance": "x"}));
    assert_eq!((fleet.views["late"]["status"].as_str(), fleet.rejected.len()), (Some("up"), 1));
}

#[test]
fn a_new_service_in_a_lasting_flood_of_any_names_loses_nothing() {
    let in_own_family: fn(usize) -> String = |id| format!("shop-{}", unrelated_name(id));
    for name in [unrelated_name, in_own_family] {
        // With this limit, the fleet's memory is full at about 1,700 names.
        let (mut fleet, mut settings) = (TestFleet::new(""), Settings::default());
        settings.memory.limit = bytesize::ByteSize::mib(64);
        fleet.apply(START, [Event::Configure(Box::new(settings))]);
        let mut ids = 0..;
        let mut go_on = |fleet: &mut TestFleet, among: Option<Event>| {
            fleet.now += 2_000;
            let flood = ids.by_ref().take(1_100).map(|id| beat(&name(id), 0));
            fleet.apply(fleet.now, among.into_iter().chain(flood));
        };
        (0..2).for_each(|_| go_on(&mut fleet, None));
        fleet.now += 1_000;
        fleet.register(json!({"service": "shop-silent", "instance": "x"}));
        for _ in 0..2 {
            go_on(&mut fleet, Some(beat("shop-orders", 0)));
        }
        assert!(has(&fleet, "shop-orders") && has(&fleet, "shop-silent"));
        // Meanwhile every name of the flood that is in the fleet is evicted.
        (0..2).for_each(|_| go_on(&mut fleet, None));
        assert!(has(&fleet, "shop-orders") && has(&fleet, "shop-silent"));
        assert!(!has(&fleet, &name(3_000)));
        assert_eq!(fleet.rejected, [""; 0]);
    }
}

#[test]
fn a_burst_of_unrelated_names_keeps_to_the_rate_and_a_name_without_a_place_returns() {
    let mut fleet = TestFleet::new("");
    fleet.apply(START, (0..30_000).map(|id| beat(&unrelated_name(id), 0)));
    fleet.heartbeat(json!({"instance": "one"}));
    assert_eq!((fleet.health.len(), stored_waiting(&fleet)), (2_000, MAX_SERVICES_WITH_RESERVE));
    assert_reason(fleet.decision(), "list it as a [[service]]");
    fleet.now += 1_000;
    fleet.heartbeat(json!({"instance": "one"}));
    assert_eq!((has(&fleet, "orders"), fleet.rejected.len()), (true, 0));

    // More services register than may skip the wait, while all its places are taken.
    fleet.apply(fleet.now, (40_000..41_000).map(|id| beat(&unrelated_name(id), 0)));
    let names = Vec::from_iter((50_000..50_050).map(unrelated_name));
    names.iter().for_each(|name| fleet.register(json!({"service": name, "instance": "x"})));
    fleet.advance_without_input(100);
    assert!(names.iter().all(|name| has(&fleet, name)) && fleet.rejected.is_empty());
}

#[test]
fn steady_unrelated_names_that_fill_the_memory_stop_no_deployment_and_no_named_service() {
    let mut fleet = TestFleet::orders("[memory]\nlimit = '256MiB'\n[[service]]\nname = 'listed'");
    fleet.run(2_000);
    // Each of these instances counts as about 400 KB, and the last ones as 20 KB.
    let long = json!({"name": "stream", "kind": "k".repeat(2_000), "group": "g".repeat(2_000)});
    let fat = |id: usize, instance: usize| {
        let streams = vec![&long; if id < 240 { 24 } else { 1 }];
        let beat = json!({"service": unrelated_name(id), "instance": instance.to_string(),
            "uncontrolled": streams, "heartbeatIntervalMs": 3_600_000});
        Event::Heartbeat(serde_json::from_value(beat).unwrap())
    };
    for _ in 0..2 {
        fleet.now += 2_000;
        fleet.apply(fleet.now, (0..300).map(|id| fat(id, 0)));
    }
    assert!(!fleet.rejected.is_empty());
    fleet.rejected.clear();
    fleet.apply(fleet.now, (0..100).map(|instance| beat("orders", instance)));
    assert_eq!(fleet.rejected, [""; 0]);

    // The flood's names then grow into all of the reserve.
    fleet.apply(fleet.now, (0..200).map(|id| fat(id, 1)));
    fleet.rejected.clear();
    fleet.send_override(json!({"command": "pause", "service": "paused"}));
    for service in ["listed", "paused"] {
        fleet.apply(fleet.now, (0..500).map(|instance| beat(service, instance)));
    }
    assert_eq!(fleet.rejected, [""; 0]);
    let memory = fleet.driver.fleet().services().memory();
    assert!(memory.used > memory.capacity / 4 * 5, "{memory:?}");
}

#[test]
fn waiting_names_stay_out_while_the_fleet_is_late_and_a_returning_one_does_not() {
    let mut fleet = TestFleet::new("");
    flood(&mut fleet, 0..3_000);
    let heard = |fleet: &TestFleet| fleet.driver.fleet().services().heard_count();
    fleet.now += 2_000;
    fleet.apply(START + TICK, [Event::Tick]);
    flood(&mut fleet, 2_000..2_001);
    assert_eq!(heard(&fleet), 1_001);
    fleet.run(6_000);
    assert_eq!(heard(&fleet), 3_000);
}

#[test]
fn overrides_of_ever_new_names_keep_out_no_override_of_another_new_service() {
    let mut services = Services::default();
    // `admit` is called for the service that an override names.
    let mut admit = |name: &str| services.admit(&name.parse().unwrap()).is_ok();
    assert_eq!((0..=MAX_SERVICES).filter(|id| admit(&format!("job-{id}"))).count(), MAX_SERVICES);
    assert!(admit("orders"));
}

#[test]
fn a_flood_of_names_makes_no_steady_services_view_stale() {
    let mut fleet = TestFleet::orders("");
    fleet.run(2_000);
    flood(&mut fleet, 0..1_000);
    for _ in 0..3 {
        fleet.views.clear();
        fleet.advance_without_input(1_000);
        // One refresh renders the views of at most 500 services that were heard only once.
        let jobs = fleet.views.keys().filter(|name| name.starts_with("job-")).count();
        // The API keeps two entries for each service: its details and a summary.
        assert_eq!((fleet.views.contains_key("orders"), jobs), (true, 2 * 500));
    }
}
