//! The count of instances that is offered to those who scale pods.

use serde_json::{Value, json};

use super::pilot::{DB_RULE, Pilot, cruising};
use super::world::{World, steady};

fn asleep() -> Pilot {
    let mut pilot = cruising("min = 0");
    pilot.run(150, steady(0.0));
    pilot.beat("stopping");
    pilot.is_alive = false;
    pilot.run(10, steady(0.0));
    assert_eq!(pilot.view().replicas, Some(0));
    pilot
}

fn with_pods(config: &str, pods: u32, each: u32) -> Pilot {
    let mut pilot = Pilot::new(config, World::new(pods * each, 1));
    (pilot.pods, pilot.own_count) = (pods, each);
    pilot
}

fn unread_partition(group: &mut Value) {
    group["topics"][0]["partitions"][0]["e"] = Value::Null;
}

fn no_partitions(group: &mut Value) {
    group["topics"] = json!([]);
}

#[test]
fn replicas_go_to_zero_and_wake_on_lag_that_is_not_paused() {
    let mut pilot = cruising("min = 0\nconsumers_per_instance = 4");
    assert_eq!(pilot.view().replicas, Some(1));
    pilot.run(150, steady(0.0));
    assert_eq!(pilot.view().replicas, Some(0));
    pilot.beat("stopping");
    pilot.is_alive = false;
    pilot.order(json!({"command": "pause", "service": "s"}));
    pilot.run(60, steady(5.0));
    assert_eq!(pilot.view().replicas, Some(0));
    pilot.order(json!({"command": "resume", "service": "s"}));
    pilot.run(2, steady(0.0));
    assert_eq!(pilot.view().replicas, Some(1));
    pilot.is_alive = true;
    pilot.run(200, steady(0.0));
    assert_eq!((pilot.world.lag(), pilot.view().replicas), (0, Some(0)));
    pilot.run(3, steady(5.0));
    assert_eq!(pilot.view().replicas, Some(1));
}

#[test]
fn replicas_do_not_follow_instances_that_have_died() {
    for is_paused in [false, true] {
        let mut pilot = with_pods("", 6, 1);
        pilot.run(180, steady(250.0));
        pilot.is_alive = false;
        if is_paused {
            pilot.order(json!({"command": "pause", "service": "s"}));
        }
        pilot.run(28, steady(250.0));
        assert_eq!(pilot.view().replicas, Some(6), "{:?}", pilot.view());
    }
}

#[test]
fn a_service_that_never_ran_gets_its_min_or_one_for_its_lag() {
    for (config, rate, replicas) in [("min = 2", 0.0, 2), ("min = 0", 5.0, 1), ("min = 0", 0.0, 0)]
    {
        let mut pilot = Pilot::new(config, World::new(0, 1));
        pilot.is_alive = false;
        pilot.order(json!({"command": "freeze"}));
        pilot.run(60, steady(rate));
        assert_eq!(pilot.view().replicas, Some(replicas), "{config}: {:?}", pilot.view());
    }
}

#[test]
fn zero_is_not_offered_while_the_lag_is_unknown() {
    let troubles: [fn(&mut Pilot); 2] =
        [|pilot| pilot.is_sampled = false, |pilot| pilot.distort = unread_partition];
    for trouble in troubles {
        let mut pilot = asleep();
        trouble(&mut pilot);
        pilot.run(90, steady(0.0));
        assert_eq!((pilot.view().wanted, pilot.view().replicas), (Some(0), None));
    }
}

#[test]
fn it_wakes_on_partial_lag_and_for_a_group_that_has_no_partitions() {
    for (distort, rate) in [(unread_partition as fn(&mut Value), 5.0), (no_partitions, 0.0)] {
        let mut never_ran = Pilot::new("min = 0", World::new(0, 1));
        never_ran.is_alive = false;
        for mut pilot in [asleep(), never_ran] {
            pilot.distort = distort;
            pilot.run(60, steady(rate));
            assert_eq!(pilot.view().replicas, Some(1), "{:?}", pilot.view());
        }
    }
}

#[test]
fn instances_that_follow_the_answer_stay_as_many_whatever_each_runs() {
    for config in ["", "consumers_per_instance = 1", "consumers_per_instance = 8"] {
        for (pods, each) in [(1, 2), (3, 2), (4, 1), (2, 5)] {
            let mut pilot = with_pods(config, pods, each);
            for _ in 0..4 {
                pilot.run(15, steady(0.0));
                pilot.pods = pilot.view().replicas.unwrap();
                assert_eq!(pilot.pods, pods, "{each} each, with {config:?}");
            }
        }
    }
}

#[test]
fn a_total_is_divided_by_the_instances_own_count_also_after_a_restart() {
    for (config, replicas) in [("", 6), ("consumers_per_instance = 4", 3)] {
        let mut pilot = with_pods(config, 3, 2);
        pilot.run(20, steady(250.0));
        pilot.order(json!({"command": "scale", "service": "s", "queue": "q", "consumers": 12}));
        pilot.crash();
        pilot.run(20, steady(250.0));
        assert_eq!((pilot.view().wanted, pilot.view().replicas), (Some(12), Some(replicas)));
    }
}

#[test]
fn a_slow_start_keeps_the_instances_until_fewer_have_been_enough() {
    let mut pilot = with_pods(DB_RULE, 3, 2);
    pilot.run(60, steady(250.0));
    pilot.db = "down";
    pilot.run(20, steady(0.0));
    pilot.db = "up";
    for second in 0..60 {
        pilot.run(1, steady(0.0));
        assert_eq!(pilot.view().replicas, Some(3), "at {second}: {:?}", pilot.view());
        if second == 20 {
            pilot.crash();
        }
    }
    assert_eq!(pilot.world.consumers, 1);
    pilot.run(120, steady(0.0));
    assert_eq!(pilot.view().replicas, Some(1));
}

#[test]
fn an_operators_total_beats_the_instances_that_an_outage_keeps() {
    let mut pilot = with_pods(DB_RULE, 3, 2);
    pilot.run(60, steady(250.0));
    pilot.db = "down";
    pilot.run(20, steady(0.0));
    pilot.order(json!({"command": "scale", "service": "s", "queue": "q", "consumers": 2}));
    pilot.run(2, steady(0.0));
    assert_eq!(pilot.view().replicas, Some(1));
}
