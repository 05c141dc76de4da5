//! Whatever happens, all that matters is stored and every override is answered.

use proptest::prelude::*;
use proptest::sample::select;

use super::rig::*;
use crate::domain::fleet::Fleet;
use crate::domain::fleet::service::{Instance, InstanceRecord};
use crate::domain::tests::fixed;

const LISTED: &str = r#"
[[service]]
name = "orders"
queues = [{ name = "c" }]
instances = [{ name = "one", health_url = "http://127.0.0.1:81" }]
"#;

#[derive(Clone, Debug)]
enum Step {
    Beat(i64, Value),
    Register(i64, Value),
    Order(i64, Value),
    Probe(&'static str),
    Configure(String),
    Run(i64),
    CutOff(i64),
    Crash(i64),
}

fn member() -> impl Strategy<Value = Value> {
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

fn order() -> impl Strategy<Value = Value> {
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
    let targeted = (select(commands), targets).prop_map(|(mut order, (service, queue))| {
        order["service"] = json!(service);
        if !queue.is_empty() {
            order["queue"] = json!(queue);
        }
        order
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

fn configs() -> Vec<String> {
    let whole = ERRORS.replace("queue = \"a\"", "try_after = '2s'\ntry_for = '2s'");
    let scale = ERRORS.replace("\"pause\"", "'scale'\nconsumers = 3");
    let fleet = "[fleet]\nexpire_after = '20s'\nlong_pause = '5s'\napply_within = '2s'";
    [whole, scale, format!("{ERRORS}{LISTED}"), String::new()]
        .map(|rest| format!("{fleet}{rest}"))
        .into()
}

fn step() -> impl Strategy<Value = Step> {
    let (delay, pause) = (|| select(&[0, 0, 0, 5_000][..]), || select(&[500, 3_000, 17_000][..]));
    prop_oneof![
        6 => (delay(), member()).prop_map(|(delay, beat)| Step::Beat(delay, beat)),
        2 => (delay(), member()).prop_map(|(delay, new)| Step::Register(delay, new)),
        6 => (delay(), order()).prop_map(|(delay, order)| Step::Order(delay, order)),
        1 => select(&["up", "down", "unknown"][..]).prop_map(Step::Probe),
        1 => select(configs()).prop_map(Step::Configure),
        5 => pause().prop_map(Step::Run),
        1 => pause().prop_map(Step::CutOff),
        1 => pause().prop_map(Step::Crash),
    ]
}

fn durable(fleet: &Fleet) -> impl PartialEq + std::fmt::Debug + '_ {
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

fn take(rig: &mut Rig, step: Step) {
    match step {
        Step::Beat(delay, beat) => rig.beat_at(rig.now - delay, beat),
        Step::Register(delay, new) => rig.register_at(rig.now - delay, new),
        Step::Order(delay, order) => {
            let answer = rig.send_at(rig.now - delay, &order.to_string());
            // The answer to a copy of the order before is that order's answer.
            let is_copy =
                answer.is_null() && rig.decisions.iter().any(|it| it["overrideId"] == "p");
            assert!(answer["source"] == "override" || (is_copy && order["id"] == "p"), "{answer}");
        }
        Step::Probe(status) => {
            rig.probes(&json!({"health": {"service": "orders", "instance": "one"}}), status, 3);
        }
        Step::Configure(config) => rig.configure(&config),
        Step::Run(ms) => rig.run(ms),
        Step::CutOff(ms) => rig.cut_off(ms),
        Step::Crash(ms) => rig.crash(ms),
    }
}

proptest! {
    #![proptest_config(fixed(256))]

    #[test]
    fn after_any_prefix_a_restored_fleet_equals_the_running_one(
        config in select(configs()),
        steps in prop::collection::vec(step(), 1..40),
    ) {
        let mut rig = Rig::new(&config);
        for step in steps {
            take(&mut rig, step);
            let restored = rig.restored();
            prop_assert_eq!(durable(restored.fleet()), durable(rig.fleet.fleet()));
            for service in restored.fleet().services().iter() {
                let name = service.name().as_str();
                let Some(control) = service.desired().control() else { continue };
                let published = rig.controls.iter().rfind(|control| control["service"] == name);
                prop_assert_eq!(Some(&json!(control)), published);
                let desired = service.next_change(rig.now).after;
                for (queue, wanted) in &desired.queues {
                    let total = control.queues.get(queue).and_then(|queue| queue.consumers);
                    prop_assert_eq!(total, wanted.consumers);
                    prop_assert_eq!(control.pauses(queue), desired.pauses(queue));
                }
            }
        }
    }
}
