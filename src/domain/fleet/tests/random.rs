//! A property test of the *fleet*, the state machine for all services: after any sequence of
//! inputs, a node that takes over rebuilds the same stored state, and every override has been
//! answered with a decision.

use proptest::prelude::*;
use proptest::sample::select;

use super::harness::*;
use crate::domain::fleet::Fleet;
use crate::domain::fleet::service::{Instance, InstanceRecord};
use crate::domain::tests::fixed;

/// A config file that lists the service `orders`, with a queue and a probed instance.
const LISTED: &str = r#"
[[service]]
name = "orders"
queues = [{ name = "c" }]
instances = [{ name = "one", health_url = "http://127.0.0.1:81" }]
"#;

/// One input to the fleet. A number is in milliseconds: how late a message arrives, or how much
/// time passes.
#[derive(Clone, Debug)]
enum Step {
    Heartbeat(i64, Value),
    Register(i64, Value),
    Override(i64, Value),
    Probe(&'static str),
    Configure(String),
    Run(i64),
    CutOff(i64),
    TakeOver(i64),
}

fn instance_message() -> impl Strategy<Value = Value> {
    let names =
        (select(&["orders", "orders", "billing"][..]), select(&["one", "two", "three"][..]));
    let status = select(&["up", "up", "up", "starting", "down", "stopping"][..]);
    (names, status, select(&["a", "b", "c"][..]), 0..12, 0..4).prop_map(
        |((service, instance), status, queue, errors, generation)| {
            json!({"service": service, "instance": instance, "status": status,
                "queues": [{"name": queue}], "gauges": {"errors": errors}, "generation": generation,
                "healthUrl": (errors > 8).then_some("http://127.0.0.1:82")})
        },
    )
}

fn request() -> impl Strategy<Value = Value> {
    let commands = vec![
        json!({"command": "pause"}),
        json!({"command": "pause", "id": "p", "ttl": "3s"}),
        json!({"command": "resume"}),
        json!({"command": "resume", "pauseId": "p"}),
        json!({"command": "resume", "force": true, "ttl": "8s"}),
        json!({"command": "scale", "consumers": 5}),
        json!({"command": "scale", "consumers": 0, "ttl": "3s"}),
        json!({"command": "clear"}),
        json!({"command": "clear", "overrideId": "p"}),
        json!({"command": "forget"}),
    ];
    let targets = (select(&["orders", "orders", "billing"][..]), select(&["", "", "a", "c"][..]));
    let targeted = (select(commands), targets).prop_map(|(mut request, (service, queue))| {
        request["service"] = json!(service);
        if !queue.is_empty() {
            request["queue"] = json!(queue);
        }
        request
    });
    let switches = select(vec![
        json!({"command": "freeze", "ttl": "3s"}),
        json!({"command": "freeze", "service": "orders", "ttl": "8s"}),
        json!({"command": "unfreeze"}),
        json!({"command": "disable-rule", "rule": "errors", "ttl": "8s"}),
        json!({"command": "enable-rule", "rule": "errors"}),
    ]);
    prop_oneof![5 => targeted, 1 => switches]
}

/// Returns config files, most with a variant of `ERRORS`: the rule `errors`, which pauses queue `a`
/// of `orders` while the gauge `errors` is above 5.
fn configs() -> Vec<String> {
    // This rule pauses the whole service, and lets one consumer run on trial after 2 s.
    let whole = ERRORS.replace("queue = \"a\"", "try_after = '2s'\ntry_for = '2s'");
    let scale = ERRORS.replace("\"pause\"", "'scale'\nconsumers = 3");
    let fleet = "[fleet]\nexpire_after = '20s'\nlong_pause = '5s'\napply_within = '2s'";
    let schedule = "\n[[schedule]]\nname = 'often'\ncron = '* * * * *'\nfor = '10s'\nservice = '*'";
    let scheduled = format!("{ERRORS}{schedule}\naction = 'scale'\nconsumers = 2");
    [whole, scale, scheduled, format!("{ERRORS}{LISTED}"), String::new()]
        .map(|rest| format!("{fleet}{rest}"))
        .into()
}

fn step() -> impl Strategy<Value = Step> {
    let (delay, pause) = (|| select(&[0, 0, 0, 5_000][..]), || select(&[500, 3_000, 17_000][..]));
    prop_oneof![
        6 => (delay(), instance_message()).prop_map(|(delay, beat)| Step::Heartbeat(delay, beat)),
        2 => (delay(), instance_message()).prop_map(|(delay, new)| Step::Register(delay, new)),
        6 => (delay(), request()).prop_map(|(delay, request)| Step::Override(delay, request)),
        1 => select(&["up", "down", "unknown"][..]).prop_map(Step::Probe),
        1 => select(configs()).prop_map(Step::Configure),
        5 => pause().prop_map(Step::Run),
        1 => pause().prop_map(Step::CutOff),
        1 => pause().prop_map(Step::TakeOver),
    ]
}

fn stored_state(fleet: &Fleet) -> impl PartialEq + std::fmt::Debug + '_ {
    // The time of a registration that changes nothing is not stored.
    let record =
        |instance: &Instance| InstanceRecord { registered_at: 0, ..instance.record.clone() };
    let services = fleet.services().iter().map(|service| {
        let instances = service.membership().instances().iter();
        let instances: Vec<_> = instances.map(|(id, instance)| (id, record(instance))).collect();
        (service.name(), service.record(), service.membership().counts(), instances)
    });
    (
        fleet.settings(),
        fleet.overrides(),
        fleet.dependencies().published(),
        fleet.services().instance_count(),
        services.collect::<Vec<_>>(),
    )
}

fn apply_step(fleet: &mut TestFleet, step: Step) {
    match step {
        Step::Heartbeat(delay, beat) => fleet.heartbeat_at(fleet.now - delay, beat),
        Step::Register(delay, new) => fleet.register_at(fleet.now - delay, new),
        Step::Override(delay, request) => {
            let answer = fleet.send_raw_at(fleet.now - delay, &request.to_string());
            // A duplicate of the previous override gets no answer of its own.
            let is_duplicate = answer.is_null()
                && fleet.decisions.iter().any(|decision| decision["overrideId"] == "p");
            assert!(
                answer["source"] == "override" || (is_duplicate && request["id"] == "p"),
                "{answer}"
            );
        }
        Step::Probe(status) => {
            fleet.probe_repeatedly(
                &json!({"health": {"service": "orders", "instance": "one"}}),
                status,
                3,
            );
        }
        Step::Configure(config) => fleet.configure(&config),
        Step::Run(ms) => fleet.run(ms),
        Step::CutOff(ms) => fleet.advance_without_input(ms),
        Step::TakeOver(ms) => fleet.take_over(ms),
    }
}

proptest! {
    #![proptest_config(fixed(96))]

    #[test]
    fn after_any_prefix_a_restored_fleet_equals_the_running_one(
        config in select(configs()),
        steps in prop::collection::vec(step(), 1..40),
    ) {
        let mut fleet = TestFleet::new(&config);
        for step in steps {
            apply_step(&mut fleet, step);
            let restored = fleet.restored();
            prop_assert_eq!(stored_state(restored.fleet()), stored_state(fleet.driver.fleet()));
            for service in restored.fleet().services().iter() {
                let name = service.name().as_str();
                let Some(control) = service.desired().control() else { continue };
                let published = fleet.controls.iter().rfind(|control| control["service"] == name);
                prop_assert_eq!(Some(&json!(control)), published);
                // This is the control record that the restored fleet would want now.
                let desired = service.next_change(fleet.now).after;
                for (queue, wanted) in &desired.queues {
                    let total = control.queues.get(queue).and_then(|queue| queue.consumers);
                    prop_assert_eq!(total, wanted.consumers);
                    prop_assert_eq!(control.pauses(queue), desired.pauses(queue));
                }
            }
        }
    }
}
