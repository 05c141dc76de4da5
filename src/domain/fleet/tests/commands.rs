//! Shares of consumers, and whether instances follow.

use super::rig::*;

fn shares(rig: &Rig) -> &Value {
    &rig.control()["queues"]["a"]["instances"]
}

#[test]
fn a_total_is_split_evenly_and_moves_once_the_instances_settle() {
    let mut rig = Rig::orders("");
    rig.order(json!({"command": "scale", "queue": "a", "consumers": 7}));
    assert_eq!(shares(&rig), &json!({"one": 4, "two": 3}));
    rig.launch("extra");
    rig.run(3_000);
    rig.launch("more");
    rig.run(4_500);
    assert_eq!(rig.controls.len(), 1);
    rig.run(500);
    assert_eq!(shares(&rig), &json!({"one": 2, "two": 2, "extra": 2, "more": 1}));
    has(rig.control(), json!({"command": "scale", "generation": 2}));
}

#[test]
fn shares_move_in_the_end_even_if_instances_never_settle() {
    let mut rig = Rig::orders("");
    rig.order(json!({"command": "scale", "queue": "a", "consumers": 100}));
    for number in 0..15 {
        assert_eq!(rig.controls.len(), 1);
        rig.launch(&format!("new-{number}"));
        rig.run(4_000);
    }
    assert_eq!(shares(&rig).as_object().unwrap().len(), 17);
}

#[test]
fn only_instances_that_run_the_queue_get_a_share() {
    let mut rig = Rig::orders("");
    rig.beats.insert("three".into(), json!({"instance": "three", "queues": [{"name": "b"}]}));
    rig.run(6_000);
    rig.order(json!({"command": "scale", "queue": "a", "consumers": 6}));
    assert_eq!(shares(&rig), &json!({"one": 3, "two": 3}));
    rig.set("three", "queues", json!([{"name": "a"}]));
    rig.run(5_000);
    assert_eq!(shares(&rig), &json!({"one": 2, "two": 2, "three": 2}));
}

#[test]
fn the_share_of_an_instance_that_left_goes_to_the_others() {
    let mut rig = Rig::orders("");
    rig.order(json!({"command": "scale", "queue": "a", "consumers": 6}));
    rig.set("two", "status", json!("stopping"));
    rig.run(5_000);
    assert_eq!(shares(&rig), &json!({"one": 6}));
}

#[test]
fn a_scale_of_a_service_that_is_not_there_yet_applies_when_it_appears() {
    let mut rig = Rig::new("");
    says(&rig.order(json!({"command": "scale", "consumers": 4})), "no known queue");
    rig.launch("one");
    assert_eq!(shares(&rig), &json!({"one": 4}));
}

#[test]
fn the_later_scale_wins_unless_it_is_for_another_queue() {
    let mut rig = Rig::orders("");
    rig.order(json!({"command": "scale", "queue": "a", "consumers": 9}));
    rig.order(json!({"command": "scale", "consumers": 2}));
    let answer = rig.order(json!({"command": "scale", "queue": "b", "consumers": 5, "ttl": "1s"}));
    has(&answer, json!({"consumers": 5, "previousConsumers": 2}));
    has(rig.control(), json!({"queues": {"a": {"consumers": 2}, "b": {"consumers": 5}}}));
    rig.run(1_000);
    has(rig.control(), json!({"queues": {"b": {"consumers": 2}}}));
}

#[test]
fn a_decision_for_the_whole_service_has_the_total_that_its_queues_share() {
    let mut rig = Rig::orders("");
    let mut scale = |order: Value| {
        let answer = rig.order(order);
        (answer["previousConsumers"].as_u64(), answer["consumers"].as_u64())
    };
    assert_eq!(scale(json!({"command": "scale", "consumers": 2})), (None, Some(2)));
    assert_eq!(scale(json!({"command": "scale", "consumers": 4})), (Some(2), Some(4)));
    scale(json!({"command": "scale", "queue": "a", "consumers": 9}));
    assert_eq!(scale(json!({"command": "pause"})), (None, None));
    assert_eq!(scale(json!({"command": "scale", "consumers": 3})), (None, Some(3)));
}

#[test]
fn a_pause_is_applied_once_every_instance_has_it_and_is_at_rest() {
    let mut rig = Rig::orders("");
    rig.order(json!({"command": "pause", "queue": "a", "id": "p"}));
    rig.order(json!({"command": "scale", "queue": "b", "consumers": 2}));
    rig.set("one", "generation", json!(2));
    rig.set("two", "queues", json!([{"name": "a", "paused": false}]));
    rig.set("two", "generation", json!(1));
    assert!(rig.decided("applied").is_empty());
    rig.set("two", "queues", json!([{"name": "a", "paused": true}]));
    rig.run(1_000);
    assert_eq!(rig.decided("applied").len(), 1);
    has(rig.decision(), json!({"command": "applied", "overrideId": "p", "generation": 1}));
    has(rig.view(), json!({"control": "pending"}));
}

#[test]
fn a_repeated_pause_is_confirmed_and_a_resume_without_effect_is_not() {
    let mut rig = Rig::orders("");
    rig.order(json!({"command": "pause", "id": "first"}));
    ["one", "two"].iter().for_each(|id| rig.set(id, "generation", json!(1)));
    rig.order(json!({"command": "pause", "id": "second"}));
    has(rig.decision(), json!({"command": "applied", "overrideId": "second"}));
    rig.order(json!({"command": "resume", "pauseId": "first"}));
    assert_eq!(rig.decided("applied").len(), 2);
}

#[test]
fn an_instance_that_does_not_follow_is_named_once_and_shown_as_overdue() {
    let mut rig = Rig::orders("");
    rig.order(json!({"command": "pause"}));
    rig.set("one", "generation", json!(1));
    rig.run(30_000);
    assert!(rig.decided("overdue").is_empty());
    rig.run(10_000);
    assert_eq!(rig.decided("overdue").len(), 1);
    let reason = "pause not applied by 1 instance within 30s";
    has(rig.decision(), json!({"instances": ["two"], "reason": reason, "at": START + 30_500}));
    has(&rig.view()["instances"][0], json!({"control": "applied"}));
    has(&rig.view()["instances"][1], json!({"control": "overdue"}));
    rig.set("two", "status", json!("stopping"));
    has(rig.decision(), json!({"command": "applied"}));
}

#[test]
fn an_unlisted_instance_gets_the_largest_share_which_is_zero_only_for_a_total_of_zero() {
    let unlisted = |rig: &mut Rig, total: u32| {
        rig.order(json!({"command": "scale", "queue": "a", "consumers": total}));
        rig.control()["queues"]["a"]["unlisted"].as_u64()
    };
    let mut rig = Rig::orders("");
    assert_eq!([7, 1, 0].map(|total| unlisted(&mut rig, total)), [4, 1, 0].map(Some));
    rig.order(json!({"command": "clear"}));
    has(rig.control(), json!({"queues": {"a": {"unlisted": null}}}));
    let mut deserted = Rig::new("");
    assert_eq!([7, 0].map(|total| unlisted(&mut deserted, total)), [1, 0].map(Some));
}

#[test]
fn a_stored_record_without_an_unlisted_share_is_published_again_with_one() {
    let mut rig = Rig::orders("");
    rig.order(json!({"command": "scale", "queue": "a", "consumers": 5}));
    let record = rig.stored.get_mut(r#"{"service":"orders"}"#).unwrap();
    let text = String::from_utf8(record.clone()).unwrap();
    *record = text.replace(r#""unlisted":3,"#, "").into_bytes();
    rig.crash(0);
    let queue = json!({"consumers": 5, "unlisted": 3, "instances": {"one": 3, "two": 2}});
    has(rig.control(), json!({"generation": 2, "queues": {"a": queue}}));
    rig.crash(0);
    assert_eq!(rig.controls.len(), 2);
}

#[test]
fn an_instance_that_names_no_queue_takes_no_share_from_those_that_do() {
    let mut rig = Rig::orders("");
    rig.beats.insert("web".into(), json!({"instance": "web"}));
    rig.run(6_000);
    rig.order(json!({"command": "scale", "queue": "a", "consumers": 6}));
    assert_eq!(shares(&rig), &json!({"one": 3, "two": 3}));
}
