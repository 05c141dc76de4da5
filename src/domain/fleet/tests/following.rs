//! What the decisions of a real fleet say of one override.

use super::rig::{Rig, Value, has, json};
use crate::api::override_status::OverrideStatus;

fn followed(rig: &Rig, id: &str) -> Value {
    let its = rig.decisions.iter().filter(|decision| decision["overrideId"] == id);
    let decisions = serde_json::from_value(its.cloned().collect()).unwrap();
    let mut followed = OverrideStatus::new(id.into(), decisions, None);
    if followed.service().is_some() {
        followed.count(&serde_json::from_value(rig.view().clone()).unwrap());
    }
    json!(followed)
}

fn obey(rig: &mut Rig, instances: &[&str]) {
    let generation = rig.control()["generation"].clone();
    instances.iter().for_each(|id| rig.set(id, "generation", generation.clone()));
    rig.run(1_000);
}

#[test]
fn neither_its_expiry_nor_an_earlier_use_of_its_id_passes_for_its_answer() {
    let mut rig = Rig::orders("");
    rig.order(json!({"command": "pause", "ttl": "5s", "id": "x"}));
    obey(&mut rig, &["one"]);
    let halfway = json!({"state": "pending", "detail": "applied by 1 of 2 live instances"});
    has(&followed(&rig, "x"), halfway.clone());
    obey(&mut rig, &["two"]);
    rig.run(10_000);
    assert_eq!(rig.stopped(), "");
    has(&followed(&rig, "x"), json!({"state": "applied", "answer": {"command": "pause"}}));

    rig.order(json!({"command": "scale", "consumers": 4, "id": "x"}));
    obey(&mut rig, &["two"]);
    has(&followed(&rig, "x"), halfway);
    has(&followed(&rig, "x"), json!({"instances": {"waiting": ["one"]}, "final": false}));
}

#[test]
fn every_command_comes_to_a_final_state_once_the_instances_obey() {
    let mut rig = Rig::orders("");
    for (id, (mut order, state)) in [
        (json!({"command": "resume"}), "done"),
        (json!({"command": "pause"}), "applied"),
        (json!({"command": "pause"}), "applied"),
        (json!({"command": "resume"}), "applied"),
        (json!({"command": "scale", "queue": "a", "consumers": 0}), "applied"),
        (json!({"command": "clear"}), "applied"),
        (json!({"command": "clear"}), "done"),
        (json!({"command": "freeze"}), "done"),
        (json!({"command": "clear"}), "applied"),
        (json!({"command": "unfreeze"}), "done"),
        (json!({"command": "forget"}), "done"),
    ]
    .into_iter()
    .enumerate()
    {
        order["id"] = id.to_string().into();
        rig.order(order);
        obey(&mut rig, &["one", "two"]);
        has(&followed(&rig, &id.to_string()), json!({"state": state, "final": true}));
    }
    let late = json!({"command": "pause", "service": "orders", "ttl": "1s", "id": "late"});
    rig.send_at(rig.now - 2_000, &late.to_string());
    has(&followed(&rig, "late"), json!({"state": "done", "answer": {"changed": false}}));
}

#[test]
fn what_is_undone_before_the_instances_had_it_is_never_confirmed() {
    let scale = |consumers| json!({"command": "scale", "queue": "a", "consumers": consumers});
    for (mut first, mut second) in
        [(json!({"command": "pause"}), json!({"command": "resume"})), (scale(4), scale(6))]
    {
        let mut rig = Rig::orders("");
        (first["id"], second["id"]) = ("first".into(), "second".into());
        rig.order(first);
        obey(&mut rig, &["one"]);
        rig.order(second);
        obey(&mut rig, &["one", "two"]);
        has(&followed(&rig, "first"), json!({"state": "superseded", "final": true}));
        has(&followed(&rig, "second"), json!({"state": "applied"}));
    }
}

#[test]
fn switching_a_rule_off_is_followed_until_the_instances_have_resumed() {
    let mut rig = Rig::orders(
        "[[rule]]\nname = 'r'\nservice = 'orders'\nwhen = 'instances.live > 0'\naction = 'pause'",
    );
    rig.run(20_000);
    obey(&mut rig, &["one", "two"]);
    rig.send(json!({"command": "disable-rule", "rule": "r", "id": "off"}));
    obey(&mut rig, &["one"]);
    has(&followed(&rig, "off"), json!({"state": "pending", "answer": {"command": "disable-rule"}}));
    obey(&mut rig, &["two"]);
    has(&followed(&rig, "off"), json!({"state": "applied"}));
}
