//! Tests which way a replayed Kafka record goes: to the consumer that failed, or to its topic.

use serde_json::{Value, json};

use super::rig::Rig;
use crate::domain::dead_letters::TopicReaders;
use crate::domain::delivery::CallResult;
use crate::domain::journal::Event;

/// Returns a rig whose service has the queues `work` and `patterned`, which take replays, and `old`.
fn with_queues(config: &str) -> Rig {
    let mut rig = Rig::new(config);
    let consumers = json!({"hasClient": true, "queues": {
        "work": {"group": "own", "topics": ["in"], "takesReplays": true, "instances": ["b"]},
        "patterned": {"group": "wide", "takesReplays": true, "instances": ["b"]},
        "old": {"group": "legacy", "topics": ["other"]}}});
    rig.service.consumers = serde_json::from_value(consumers).unwrap();
    rig
}

fn record(id: &str, topic: &str, group: Option<&str>) -> Value {
    let mut letter = json!({"id": id, "service": "s", "record": {"topic": topic, "group": group}});
    letter["returned"] = (!id.starts_with("adopted")).into();
    if id.starts_with("skipped") {
        letter["exception"] = "weir.Skipped".into();
    }
    letter
}

/// Makes a dry run of a replay of all letters. Returns its answer, and the override that confirms it.
fn dry_run(rig: &mut Rig, to_topic: bool) -> (Value, Value) {
    let mut replay = json!({"command": "replay", "all": true, "toTopic": to_topic, "dryRun": true});
    rig.send_override(replay.clone());
    rig.advance(100);
    rig.apply(Event::TopicReaders(Box::<TopicReaders>::default()));
    let answer = rig.decisions.pop().unwrap();
    (replay["dryRun"], replay["selection"]) = (false.into(), answer["selection"].clone());
    (answer, replay)
}

/// Replays one letter, and returns the dry run's words with the queue or the topic that got it.
fn replay(mut rig: Rig, letter: Value, to_topic: bool) -> (String, String) {
    rig.send([letter]);
    let (answer, confirmation) = dry_run(&mut rig, to_topic);
    rig.send_override(confirmation);
    rig.crash();
    rig.advance(2_000);
    assert_eq!(answer["signals"]["toTopic"], rig.jobs.len(), "{answer}");
    assert_eq!(answer["signals"]["toConsumer"], rig.commands.len(), "{answer}");
    let queue = |(_, retry): &(_, crate::events::Retry)| json!(retry.letter.queue).to_string();
    let way = rig.commands.first().map_or("topic".into(), queue);
    (answer["reason"].as_str().unwrap().into(), way.replace('"', ""))
}

#[test]
fn an_edited_record_goes_the_way_that_a_replay_would() {
    for (mut rig, commands, jobs) in [(with_queues(""), 1, 0), (Rig::new(""), 0, 1)] {
        let mut edit = record("edit", "in", Some("own"));
        edit["replaces"] = json!({"id": "handed"});
        rig.send([record("handed", "in", Some("own")), edit]);
        rig.crash();
        rig.advance(2_000);
        assert_eq!((rig.commands.len(), rig.jobs.len()), (commands, jobs));
    }
}

#[test]
fn an_imported_record_goes_the_way_that_a_replay_would_after_a_crash() {
    for (mut rig, commands, jobs) in [(with_queues(""), 1, 0), (Rig::new(""), 0, 1)] {
        let mut import = record("handed", "in", Some("own"));
        import["imported"] = json!({"replay": true});
        rig.send([import]);
        rig.crash();
        rig.advance(2_000);
        assert_eq!((rig.commands.len(), rig.jobs.len()), (commands, jobs));
    }
}

#[test]
fn a_record_goes_the_way_that_its_dry_run_says() {
    let (own, foreign) = (Some("own"), Some("foreign"));
    let mut named = record("skipped", "in", foreign);
    named["queue"] = "patterned".into();
    for (config, letter, way, words) in [
        ("", record("adopted", "in", own), "work", "1 to the consumer that failed"),
        ("", record("skipped", "in", own), "work", "in the queue work"),
        ("", record("handed", "in", own), "work", "in the queue work"),
        ("", named, "patterned", "in the queue patterned"),
        ("", record("adopted", "in", None), "work", "in the queue work"),
        ("", record("adopted", "any", Some("wide")), "patterned", "in the queue patterned"),
        ("", record("adopted", "in", foreign), "topic", "no single queue"),
        ("", record("adopted", "other", own), "topic", "no single queue"),
        ("", record("skipped", "other", Some("legacy")), "topic", "does not offer replays"),
        ("", record("handed", "other", Some("legacy")), "null", "own retry handling"),
        ("mode = 'topic'", record("adopted", "in", own), "topic", "a policy says so"),
        ("mode = 'topic'", record("handed", "in", own), "topic", "a policy says so"),
        ("topic = 'elsewhere'", record("adopted", "in", own), "topic", "a policy says so"),
        ("mode = 'control'", record("adopted", "in", foreign), "topic", "no single queue"),
        ("mode = 'control'", record("handed", "in", own), "null", "own retry handling"),
    ] {
        let (reason, taken) = replay(with_queues(config), letter.clone(), false);
        assert!(taken == way && reason.contains(words), "{config} {letter}: {taken}, {reason}");
        let (reason, taken) = replay(with_queues(config), letter, true);
        assert!(taken == "topic" && reason.contains("the replay asks for that"), "{reason}");
    }
    for id in ["adopted", "skipped", "handed"] {
        let (reason, taken) = replay(Rig::new(""), record(id, "in", own), false);
        assert!(taken == "topic" && reason.contains("knows no client"), "{id}: {reason}");
    }
}

#[test]
fn a_record_never_goes_to_a_topic_that_its_sender_was_not_known_to_consume() {
    let marked = |id, group| {
        let mut letter = record(id, "in", Some(group));
        letter["unprovenTopic"] = true.into();
        letter
    };
    assert_eq!(replay(with_queues(""), marked("adopted", "own"), true).1, "work");
    let redirected = with_queues("topic = 'elsewhere'");
    assert_eq!(replay(redirected, marked("adopted", "own"), false).1, "topic");

    for config in ["", "verdict = 'retry'", "mode = 'topic'"] {
        let (mut rig, mut letter) = (with_queues(config), marked("imported", "foreign"));
        letter["imported"] = json!({"adopted": true, "replay": true});
        rig.send([letter, marked("adopted", "foreign")]);
        rig.advance(3_000);
        assert_eq!(rig.rows["imported"]["cause"], "refused", "{config}");
        let (_, confirmation) = dry_run(&mut rig, true);
        rig.send_override(confirmation);
        rig.crash();
        rig.advance(3_000);
        assert_eq!(rig.rows["adopted"]["cause"], "refused", "{config}");
        assert_eq!((rig.commands.len(), rig.jobs.len()), (0, 0), "{config}");
    }
}

#[test]
fn a_record_waits_for_a_queue_that_is_paused_or_down() {
    let mut rig = with_queues("");
    rig.send([record("adopted", "in", Some("own"))]);
    let (_, confirmation) = dry_run(&mut rig, false);
    let running = rig.service.clone();
    rig.service.paused_queues.insert("work".parse().unwrap());
    rig.advance(100);
    rig.send_override(confirmation);
    rig.advance(2_000);
    rig.service = running.clone();
    rig.service.consumers.queues.get_mut("work").unwrap().instances.clear();
    rig.advance(2_000);
    assert_eq!((rig.commands.len(), rig.jobs.len()), (0, 0));

    rig.service = running;
    rig.serve(2_000, |retry| {
        assert_eq!(retry.instance.as_str(), "b");
        CallResult::success()
    });
    assert_eq!(rig.rows["adopted"]["outcome"], "succeeded");
}

#[test]
fn a_token_is_rejected_once_the_way_has_changed() {
    for takes_replays in [true, false] {
        let mut rig = with_queues("");
        let offer = |rig: &mut Rig, offers| {
            rig.service.consumers.queues.get_mut("work").unwrap().takes_replays = offers;
            rig.advance(100);
        };
        offer(&mut rig, takes_replays);
        rig.send([record("adopted", "in", Some("own"))]);
        let (_, confirmation) = dry_run(&mut rig, false);
        offer(&mut rig, !takes_replays);
        rig.send_override(confirmation);
        rig.advance(1_000);
        assert!(rig.rejected[0].contains("going to the topic"), "{:?}", rig.rejected);
        assert_eq!(rig.rows["adopted"]["state"], "parked");
    }
}

#[test]
fn a_replayed_record_is_repeated_only_if_it_may_have_missed_its_consumer() {
    let mut rig = with_queues("timeout = '1s'");
    rig.send([record("skipped", "in", Some("own"))]);
    let replay = json!({"command": "replay", "all": true});
    rig.send_override(replay.clone());
    let answers = rig.serve(8_000, |retry| CallResult {
        exception: Some(if retry.attempt < 3 { "NotStarted" } else { "Boom" }.into()),
        ..CallResult::failure("no")
    });
    assert_eq!((answers.len(), &rig.rows["skipped"]["state"]), (3, &json!("parked")));

    // A record that crashes the instance gets no answer.
    rig.send_override(replay);
    rig.advance(20_000);
    assert_eq!((rig.commands.len(), &rig.rows["skipped"]["state"]), (2, &json!("parked")));
    assert!(rig.jobs.is_empty());
}

#[test]
fn a_policy_retries_an_adopted_record_at_its_consumer_too() {
    let mut rig = with_queues("verdict = 'retry'");
    rig.send([record("adopted-1", "in", Some("own")), record("adopted-2", "in", Some("foreign"))]);
    rig.serve(4_000, |_| CallResult::success());
    rig.expect_outcomes(json!([{"id": "adopted-1", "outcome": "succeeded"}]));
    assert_eq!(rig.jobs.len(), 1);
}
