//! Tests of skips and seeks, or *moves*. The real steps run against a model of Kafka, in which the
//! group `g` has committed the offsets 50, 60 and 70 of the topic `t`, whose log is 10..100.
//!
//! Queue `a` of the service `orders` has that group, and queue `b` has another.

use std::cell::RefCell;

use super::harness::{TICK, TestFleet, Value, assert_has, assert_reason, json};
use crate::api::override_status::OverrideStatus;
use crate::domain::dead_letters::{Arrival, EffectivePolicy};
use crate::domain::journal::Event;
use crate::domain::machine::Position;
use crate::domain::moves::{MoveJob, MoveStep};
use crate::events::{Millis, Topic};
use crate::observe::moves::model::Model;
use crate::observe::moves::run;

struct Scene {
    fleet: TestFleet,
    kafka: RefCell<Model>,
    /// Whether the group's member leaves while queue `a` has a total of 0.
    obeys: bool,
}

fn skip(offset: i64) -> Value {
    json!({"command": "skip", "group": "g", "topic": "t", "partition": 0, "offset": offset})
}

fn seek(to: &str) -> Value {
    json!({"command": "seek", "group": "g", "to": to})
}

fn with(mut request: Value, field: &str, value: impl Into<Value>) -> Value {
    request[field] = value.into();
    request
}

impl Scene {
    fn new(config: &str) -> Self {
        let mut fleet = TestFleet::orders(config);
        let queues = json!([{"name": "a", "group": "g"}, {"name": "b", "group": "other"}]);
        fleet.register(json!({"instance": "one", "queues": queues}));
        Self { fleet, kafka: Model::new(10..100, &[50, 60, 70]), obeys: true }
    }

    fn total(&self) -> &Value {
        &self.fleet.control()["queues"]["a"]["consumers"]
    }

    fn offsets(&self) -> Vec<i64> {
        self.kafka.borrow().offsets()
    }

    /// Runs a job against the model, and returns the event with its answer.
    fn execute(&self, job: &MoveJob) -> Event {
        self.kafka.borrow_mut().now = self.fleet.now;
        if self.obeys {
            self.kafka.borrow_mut().members = usize::from(*self.total() != 0);
        }
        Event::MoveAnswer(Box::new(run(job, &self.kafka)))
    }

    /// Lets one tick pass, and runs and answers its jobs.
    fn step(&mut self) {
        self.fleet.move_jobs.clear();
        self.fleet.run(TICK);
        for job in std::mem::take(&mut self.fleet.move_jobs) {
            let answer = self.execute(&job);
            self.fleet.apply(self.fleet.now, [answer]);
        }
    }

    fn run(&mut self, ms: Millis) {
        (0..ms / TICK).for_each(|_| self.step());
    }

    /// Sends an override, and takes its move up to `step`.
    fn start(&mut self, request: Value, step: MoveStep) {
        self.fleet.send_raw(request);
        while self.fleet.driver.fleet().moves().next().unwrap().step < step {
            self.step();
        }
    }

    /// Sends an override, and returns the last decision that follows from it.
    fn finish(&mut self, request: Value) -> Value {
        self.fleet.send_raw(request);
        self.run(3_000);
        self.last()
    }

    fn last(&self) -> Value {
        self.fleet.decisions.iter().rfind(|one| one["group"].is_string()).unwrap().clone()
    }

    fn state(&self, id: &str) -> Value {
        let own = self.fleet.decisions.iter().filter(|one| one["overrideId"] == id);
        let decisions = serde_json::from_value(own.cloned().collect()).unwrap();
        json!(OverrideStatus::new(id.into(), decisions, None).state)
    }

    #[track_caller]
    fn assert_ended(&self, offsets: [i64; 3]) {
        assert_eq!(self.offsets(), offsets);
        assert_ne!(*self.total(), 0, "the queue is still stopped");
        assert!(!self.fleet.stored.keys().any(|key| key.contains("move")));
    }
}

#[test]
fn a_seek_stops_only_its_groups_queues_and_its_undo_brings_the_offsets_back() {
    let mut scene = Scene::new("");
    scene.start(with(seek("2026-01-01T00:01:00Z"), "id", "s"), MoveStep::Stopping);
    assert_has(
        scene.fleet.control(),
        json!({"queues": {"a": {"unlisted": 0}, "b": {"consumers": null}}}),
    );
    assert_eq!(scene.state("s"), "pending");
    scene.run(2_000);
    scene.assert_ended([60, 60, 60]);
    assert_eq!(scene.state("s"), "applied");
    let done = scene.last();
    assert_reason(&done, "moved 2 of 3 partitions, with 10 records to repeat and 10 to pass over");
    assert_eq!(done["undoCommand"], "weir seek g --offsets t:0:50,t:2:70");
    let metadata =
        Vec::from_iter(scene.kafka.borrow().commits.values().map(|it| it.metadata.clone()));
    assert_eq!(metadata, ["own", "own", ""], "only a rewind drops the metadata");

    scene.finish(done["undo"].clone());
    scene.assert_ended([50, 60, 70]);
}

#[test]
fn an_undo_is_accepted_though_an_old_commit_lay_outside_the_log() {
    let mut scene = Scene { kafka: Model::new(10..100, &[5, 60, 700]), ..Scene::new("") };
    let done = scene.finish(seek("2026-01-01T00:01:20Z"));
    scene.assert_ended([80; 3]);
    scene.finish(done["undo"].clone());
    scene.assert_ended([10, 60, 100]);
}

#[test]
fn a_seek_moves_only_what_it_selects() {
    let one = with(with(seek("earliest"), "topic", "t"), "partition", 1);
    let given = json!({"command": "seek", "group": "g", "offsets": [{"topic": "t", "partition": 2, "offset": 100}]});
    for (request, offsets) in [
        (seek("Latest"), [100; 3]),
        (seek("2030-01-01T00:00:00Z"), [100; 3]),
        (one, [50, 10, 70]),
        (given, [50, 60, 100]),
    ] {
        let mut scene = Scene::new("");
        assert_eq!(scene.finish(request)["command"], "applied");
        scene.assert_ended(offsets);
    }
}

#[test]
fn a_dry_run_counts_and_stops_nothing() {
    let mut scene = Scene::new("");
    let decision = scene.finish(with(with(seek("earliest"), "dryRun", true), "id", "d"));
    assert_has(
        &decision,
        json!({"command": "seek", "dryRun": true, "changed": false, "undo": null}),
    );
    assert_has(&decision["offsets"][2], json!({"from": 70, "to": 10, "repeated": 60, "passed": 0}));
    assert_eq!(scene.state("d"), "done");
    scene.finish(with(skip(50), "dryRun", true));
    scene.assert_ended([50, 60, 70]);
    assert!(scene.fleet.controls.is_empty() && scene.kafka.borrow().letters.is_empty());
}

#[test]
fn a_takeover_before_or_after_any_step_finishes_the_move_once() {
    use MoveStep::{Checking, Keeping, Moving, Stopping};
    for step in [Checking, Stopping, Keeping, Moving] {
        for has_run in [false, true] {
            for (request, offsets, letters) in
                [(skip(50), [51, 60, 70], 1), (seek("earliest"), [10; 3], 0)]
            {
                let mut scene = Scene::new("");
                scene.start(request, step);
                let job = scene.fleet.move_jobs.pop().unwrap();
                if has_run {
                    scene.execute(&job);
                }
                // The outage outlasts every deadline.
                scene.fleet.take_over(3_600_000);
                scene.run(4_000);
                scene.assert_ended(offsets);
                assert_eq!(scene.fleet.decisions_of("applied").len(), 1, "{step} {has_run}");
                assert_eq!(scene.last()["offsets"][0]["from"], 50);
                let mut kept = scene.kafka.borrow().letters.clone();
                kept.dedup();
                assert_eq!(kept.len(), letters);
            }
        }
    }
}

#[test]
fn a_commit_that_fails_halfway_is_finished_before_the_consumers_return() {
    let mut scene = Scene::new("");
    scene.kafka.borrow_mut().fails_after = Some(1);
    scene.start(seek("latest"), MoveStep::Moving);
    scene.step();
    assert_eq!((scene.offsets(), scene.total().as_u64()), (vec![100, 60, 70], Some(0)));
    let answer = scene.fleet.send_raw(json!({"command": "clear", "group": "g"}));
    assert_reason(&answer, "past calling off");
    scene.step();
    scene.assert_ended([100; 3]);
}

#[test]
fn a_former_owners_job_undoes_nothing_that_consumers_have_done_since() {
    let mut scene = Scene::new("");
    scene.start(seek("earliest"), MoveStep::Moving);
    let late = scene.fleet.move_jobs.pop().unwrap();
    scene.step();
    scene.obeys = false;
    // Within the job's lease the commits differ from the old ones, and after it they need not.
    for (wait, offsets) in [(0, [20, 30, 40]), (6_000, [50, 60, 70])] {
        scene.run(wait);
        (0..).zip(offsets).for_each(|(at, offset)| scene.kafka.borrow_mut().commit(at, offset));
        let answer = scene.execute(&late);
        scene.fleet.apply(scene.fleet.now, [answer]);
        scene.assert_ended(offsets);
        assert_eq!(scene.last()["command"], "applied");
    }
}

#[test]
fn the_stop_outranks_all_else_and_leaves_it_as_it_was() {
    let mut scene = Scene::new("");
    scene.fleet.register(
        json!({"service": "audit", "instance": "x", "queues": [{"name": "a", "group": "g"}]}),
    );
    for request in [
        json!({"command": "scale", "consumers": 4}),
        json!({"command": "resume", "force": true, "ttl": "1h"}),
        json!({"command": "pause", "queue": "a"}),
        json!({"command": "freeze"}),
    ] {
        scene.fleet.send_override(request);
    }
    let queue_of = |scene: &Scene, service: &str| {
        let control = scene.fleet.controls.iter().rfind(|one| one["service"] == service);
        control.unwrap()["queues"]["a"].clone()
    };
    scene.start(seek("latest"), MoveStep::Stopping);
    scene.fleet.register(
        json!({"service": "late", "instance": "x", "queues": [{"name": "a", "group": "g"}]}),
    );
    scene.fleet.run(TICK);
    for service in ["orders", "audit", "late"] {
        assert_eq!(queue_of(&scene, service)["consumers"], 0, "{service}");
    }
    scene.run(2_000);
    assert_has(&queue_of(&scene, "orders"), json!({"paused": true, "consumers": 4}));
    assert_has(&queue_of(&scene, "audit"), json!({"paused": false, "consumers": null}));
}

#[test]
fn a_scale_is_neither_undone_nor_confirmed_by_the_stop() {
    let scale = |id: &str, total: u32| json!({"command": "scale", "queue": "a", "consumers": total, "id": id});
    let obey = |fleet: &mut TestFleet, share: u32| {
        let generation = fleet.control()["generation"].clone();
        for id in ["one", "two"] {
            fleet.set_field(id, "queues", json!([{"name": "a", "consumers": share}]));
            fleet.set_field(id, "generation", generation.clone());
        }
    };
    let mut scene = Scene::new("fleet.apply_within = '10s'");
    scene.obeys = false;
    scene.fleet.send_override(scale("first", 2));
    scene.start(seek("latest"), MoveStep::Stopping);
    obey(&mut scene.fleet, 0);
    scene.fleet.take_over(1_000);
    scene.run(30_000);
    assert_eq!(scene.state("first"), "pending");

    let answer = scene.fleet.send_override(scale("second", 4));
    assert_has(&answer, json!({"changed": true, "consumers": 4}));
    assert_eq!(scene.state("first"), "superseded");
    scene.run(15_000);
    scene.obeys = true;
    scene.run(2_000);
    scene.assert_ended([100; 3]);
    assert_eq!(scene.state("second"), "pending");
    obey(&mut scene.fleet, 2);
    assert_eq!(scene.state("second"), "applied");
}

#[test]
fn the_autoscaler_holds_and_keeps_its_replicas() {
    let mut scene = Scene::new("[[autoscale]]\nservice = 'orders'\nqueue = 'a'\nmin = 0");
    scene.fleet.send_override(json!({"command": "scale", "queue": "a", "consumers": 3}));
    scene.obeys = false;
    scene.start(seek("latest"), MoveStep::Stopping);
    scene.run(5_000);
    let autoscale = &scene.fleet.view()["queues"][0]["autoscale"];
    assert_has(autoscale, json!({"hold": "overruled", "replicas": 3}));
    assert_reason(autoscale, "stopped for a seek of group g");
}

#[test]
fn a_member_that_stays_is_named_and_the_service_runs_again_at_the_deadline() {
    for (request, deadline) in
        [(seek("latest"), 120_000), (with(seek("latest"), "ttl", "50s"), 50_000)]
    {
        let mut scene = Scene::new("");
        scene.obeys = false;
        scene.start(with(request, "id", "s"), MoveStep::Stopping);
        scene.run(deadline - 2_000);
        assert_eq!((scene.state("s"), scene.total().as_u64()), (json!("overdue"), Some(0)));
        assert_reason(&scene.last(), "the member app-0");
        scene.run(3_000);
        scene.assert_ended([50, 60, 70]);
        assert_eq!(scene.state("s"), "rejected");
        assert!(scene.fleet.rejected[0].contains("the member app-0; nothing was moved"));
    }
}

#[test]
fn a_group_without_a_client_is_moved_once_it_is_empty() {
    let kafka = Model::new(10..100, &[50, 60, 70]);
    let mut scene = Scene { fleet: TestFleet::new(""), kafka, obeys: false };
    assert_reason(&scene.finish(skip(50)), "waits until the group is empty");
    scene.run(130_000);
    scene.kafka.borrow_mut().members = 0;
    scene.run(2_000);
    scene.assert_ended([51, 60, 70]);
    assert_eq!(scene.kafka.borrow().letters[0].service.as_str(), "g");
}

#[test]
fn a_group_has_one_move_at_a_time_and_a_clear_calls_it_off() {
    for clear in [
        json!({"command": "clear", "group": "g"}),
        json!({"command": "clear", "service": "orders"}),
        json!({"command": "clear", "service": "orders", "overrideId": "s"}),
    ] {
        let mut scene = Scene::new("");
        let request = with(seek("latest"), "id", "s");
        scene.start(request.clone(), MoveStep::Stopping);
        assert_reason(&scene.fleet.send_raw(skip(50)), "a seek of this group is under way");
        assert_eq!(scene.fleet.send_raw(request), Value::Null, "a sender's retry is no conflict");
        scene.fleet.send_raw(json!({"command": "clear", "service": "orders", "queue": "b"}));
        scene.fleet.send_raw(json!({"command": "clear", "group": "g", "overrideId": "another"}));
        assert_eq!(*scene.total(), 0);

        let answer = scene.fleet.send_raw(clear);
        assert_eq!(answer["reason"], "clear ordered; the seek of group g is called off");
        scene.run(2_000);
        scene.assert_ended([50, 60, 70]);
        assert_eq!(scene.state("s"), "superseded");
    }
}

#[test]
fn a_limited_token_does_not_call_off_the_move_of_a_shared_group() {
    for (command, is_direct) in [("clear", false), ("resume", true)] {
        for is_shared in [false, true] {
            let mut scene = Scene::new("");
            if is_shared {
                let queues = json!([{"name": "q", "group": "g"}]);
                scene
                    .fleet
                    .register(json!({"service": "other", "instance": "x", "queues": queues}));
            }
            scene.start(seek("latest"), MoveStep::Stopping);
            let request = json!({"command": command, "service": "orders", "direct": is_direct});
            scene.fleet.send_raw(with(request, "limited", true));
            assert_eq!(scene.fleet.driver.fleet().moves().count(), usize::from(is_shared));
        }
    }
}

#[test]
fn the_seek_of_a_limited_token_leaves_out_topics_that_are_only_assigned() {
    for (is_limited, offsets) in [(true, vec![10; 3]), (false, vec![10; 6])] {
        let mut scene = Scene::new("");
        scene.kafka.borrow_mut().assigned_topics = vec!["foreign".into()];
        scene.finish(with(seek("earliest"), "limited", is_limited));
        assert_eq!(scene.offsets(), offsets);
    }
}

#[test]
fn what_cannot_be_done_is_refused_before_anything_is_stopped() {
    let at = |partition: i32, offset: i64| {
        let offsets = json!([{"topic": "t", "partition": partition, "offset": offset}]);
        json!({"command": "seek", "group": "g", "offsets": offsets})
    };
    for (config, request, cause) in [
        ("", with(seek("latest"), "group", "typo"), "Kafka has no group \"typo\""),
        ("", with(seek("latest"), "topic", "u"), "does not consume the topic u"),
        ("", at(3, 50), "t has no partition 3"),
        ("", at(0, 9), "offset 9 is outside t/0, which starts at 10 and ends at 100"),
        ("", at(0, 101), "offset 101 is outside"),
        ("", skip(49), "offset 49 is not the group's commit, which is 50 on t/0"),
        ("", skip(52), "it has yet to commit offset 50 of t/0"),
        ("[dead_letters]\nmax_bytes = 400", skip(50), "the limit is 400"),
    ] {
        let mut scene = Scene::new(config);
        assert_reason(&scene.finish(with(request, "id", "s")), cause);
        assert_eq!((scene.state("s"), scene.fleet.rejected.len()), (json!("rejected"), 1));
        assert!(scene.fleet.controls.is_empty());
        scene.assert_ended([50, 60, 70]);
    }
}

#[test]
fn a_skip_is_refused_if_the_consumer_gets_past_the_record_while_it_stops() {
    let mut scene = Scene::new("");
    scene.start(skip(50), MoveStep::Stopping);
    scene.kafka.borrow_mut().commit(0, 53);
    scene.run(2_000);
    assert_reason(&scene.last(), "which is 53 on t/0; nothing was moved");
    scene.assert_ended([53, 60, 70]);
    assert!(scene.kafka.borrow().letters.is_empty());
}

#[test]
fn a_skip_takes_the_next_record_that_a_consumer_gets_and_a_repeat_takes_none() {
    for offset in [50, 52] {
        let mut scene = Scene::new("");
        scene.kafka.borrow_mut().gaps = [50, 51, 53].into();
        assert_reason(&scene.finish(skip(offset)), "past the record at offset 52 of t/0");
        assert_eq!(scene.finish(skip(offset))["command"], "refused");
        scene.assert_ended([53, 60, 70]);
    }

    let mut scene = Scene::new("");
    scene.kafka.borrow_mut().commits.pop_first();
    assert_has(&scene.finish(skip(10)), json!({"command": "applied", "undo": null}));
    scene.assert_ended([11, 60, 70]);
    scene.kafka.borrow_mut().commit(0, 100);
    assert_reason(&scene.finish(skip(100)), "no committed record waits");
}

#[test]
fn a_skipped_record_is_parked_whatever_the_policy_says() {
    let mut scene = Scene::new("[dead_letters.policy.default]\nverdict = 'retry'");
    let done = scene.finish(with(skip(50), "by", "kim"));
    let letter = scene.kafka.borrow().letters[0].clone();
    let record = json!({"topic": "t", "partition": 0, "offset": 50, "group": "g"});
    assert_has(
        &json!(letter),
        json!({"id": done["letter"], "service": "orders", "queue": "a", "error": "skipped by kim", "record": record}),
    );
    let (settings, from) =
        (&scene.fleet.driver.fleet().settings().letters, Position(Topic::DeadLetters, 0, 0));
    let arrival = Arrival::new(letter, Some(from), (0, 0), settings, || unreachable!("it fits"));
    let decision =
        arrival.decide(&EffectivePolicy::new(&arrival.head.kind, None, settings), settings);
    assert_eq!(decision.reason(), "an operator has moved its group past it");
}

#[test]
fn a_direct_resume_calls_off_a_seek_and_never_stops_the_service_again() {
    let mut scene = Scene { obeys: false, ..Scene::new("") };
    scene.kafka.borrow_mut().members = 1;
    scene.fleet.send_override(json!({"command": "pause"}));
    scene.fleet.send_raw(seek("earliest"));
    scene.run(2_000);
    assert_eq!(*scene.total(), 0);
    let count = scene.fleet.controls.len();
    scene.fleet.send_override(json!({"command": "resume", "direct": true}));
    scene.obeys = true;
    scene.run(2_000);
    assert_eq!((scene.fleet.controls.len(), &*scene.fleet.paused_queues()), (count + 1, ""));
    assert_eq!((scene.total(), scene.offsets()), (&Value::Null, vec![50, 60, 70]));
}

#[test]
fn the_repeat_of_a_finished_seek_is_dropped_after_an_order_for_another_group() {
    let mut scene = Scene::new("");
    let request = with(seek("earliest"), "id", "s");
    scene.finish(request.clone());
    scene.assert_ended([10, 10, 10]);
    scene.kafka.borrow_mut().commit(0, 20);
    scene.fleet.send_raw(json!({"command": "clear", "group": "other"}));
    scene.finish(request);
    scene.assert_ended([20, 10, 10]);
}
