//! An override ends, repeats and extends just what its sender meant.

use super::rig::*;

fn standing(rig: &Rig, field: &str) -> Vec<Value> {
    let all = rig.view()["overrides"].as_array().unwrap().iter();
    all.map(|one| one.pointer(field).cloned().unwrap_or_default()).collect()
}

#[test]
fn each_standing_override_has_an_id_that_ends_it_alone_also_after_a_restore() {
    let orders = [
        json!({"command": "pause", "queue": "a", "id": "shared"}),
        json!({"command": "scale", "queue": "a", "consumers": 3, "id": "shared"}),
        json!({"command": "pause", "by": "ana"}),
        json!({"command": "pause", "by": "ben"}),
        json!({"command": "freeze", "id": "own"}),
        json!({"command": "resume", "queue": "b", "force": true, "ttl": "1h"}),
    ];
    for index in 0..orders.len() {
        let mut rig = Rig::orders("");
        orders.iter().for_each(|order| drop(rig.order(order.clone())));
        let mut ids = standing(&rig, "/id");
        assert_eq!(ids[4], "own");
        rig.crash(0);
        let answer = rig.order(json!({"command": "clear", "overrideId": ids.remove(index)}));
        has(&answer, json!({"changed": true}));
        let mut left = Vec::from_iter(orders.iter().map(|order| order["command"].clone()));
        left.remove(index);
        assert_eq!(standing(&rig, "/override/command"), left);
    }
}

#[test]
fn a_resume_by_the_shown_id_leaves_other_pauses_and_an_unknown_id_ends_nothing() {
    let mut rig = Rig::orders("");
    rig.order(json!({"command": "pause"}));
    rig.order(json!({"command": "pause", "queue": "a"}));
    let answer = rig.order(json!({"command": "clear", "overrideId": "typo"}));
    has(&answer, json!({"changed": false}));
    says(&answer, r#"no override there has the id "typo""#);
    rig.order(json!({"command": "resume", "pauseId": standing(&rig, "/id")[0]}));
    assert_eq!(rig.stopped(), "a");
}

#[test]
fn a_copy_of_the_last_order_is_dropped_but_an_id_can_be_used_again() {
    let mut rig = Rig::orders("");
    let pause = json!({"command": "pause", "id": "p"});
    let resume = json!({"command": "resume", "id": "r"});
    for order in [&pause, &resume, &pause] {
        has(&rig.order(order.clone()), json!({"changed": true}));
        assert_eq!(rig.order(order.clone()), Value::Null);
    }
    rig.run(11_000);
    says(&rig.order(pause), "already paused");
}

#[test]
fn a_short_pause_that_is_repeated_to_keep_it_alive_never_lapses() {
    let mut rig = Rig::orders("");
    for _ in 0..20 {
        rig.order(json!({"command": "pause", "id": "lease", "ttl": "3s"}));
        rig.run(1_000);
    }
    assert!(rig.controls.iter().all(|control| control["paused"] == true));
}

#[test]
fn an_order_that_moves_only_the_end_is_a_change_and_is_confirmed() {
    for mut order in [json!({"command": "pause"}), json!({"command": "scale", "consumers": 4})] {
        let mut rig = Rig::orders("");
        (order["id"], order["ttl"]) = ("first".into(), "5m".into());
        rig.order(order.clone());
        (order["id"], order["ttl"]) = ("second".into(), "4h".into());
        let answer = rig.order(order.clone());
        has(&answer, json!({"changed": true, "expiresAt": rig.now + 14_400_000}));
        let command = order["command"].as_str().unwrap();
        assert_eq!(answer["reason"], format!("{command} ordered; it ends in 4h, instead of in 5m"));
        ["one", "two"].iter().for_each(|id| rig.set(id, "generation", json!(2)));
        has(rig.decision(), json!({"command": "applied", "overrideId": "second"}));
    }
}

#[test]
fn an_expiry_is_by_weir_and_names_who_gave_the_order() {
    let mut rig = Rig::orders(ERRORS);
    rig.order(json!({"command": "pause", "by": "ana", "ttl": "1s"}));
    let off = json!({"command": "disable-rule", "rule": "errors", "by": "ana", "ttl": "1s"});
    has(&rig.send(off), json!({"service": "orders", "rule": "errors", "by": "ana"}));
    rig.run(1_000);
    for command in ["resume", "enable-rule"] {
        has(rig.decided(command)[0], json!({"service": "orders", "by": "Weir"}));
        says(rig.decided(command)[0], "expired after 1s; ana had ordered it");
    }
}

#[test]
fn a_rule_is_quiet_only_when_it_is_free_to_fire_and_its_condition_is_false() {
    let mut rig = Rig::orders(ERRORS);
    let expect = |rig: &mut Rig, expected: Value| {
        rig.run(1_000);
        has(&rig.view()["rules"][0], expected);
    };
    expect(&mut rig, json!({"state": "no-data", "heldBy": null}));
    rig.errors(0);
    expect(&mut rig, json!({"state": "quiet"}));
    rig.send(json!({"command": "freeze", "by": "ana"}));
    rig.errors(9);
    expect(
        &mut rig,
        json!({"state": "frozen", "holds": true, "heldBy": {"override": {"by": "ana"}}}),
    );
    rig.send(json!({"command": "disable-rule", "rule": "errors", "by": "ben"}));
    expect(&mut rig, json!({"state": "disabled", "heldBy": {"override": {"by": "ben"}}}));
}
