use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::*;
use crate::config::Config;
use crate::domain::delivery::{AlarmHash, Call, CallResult, Job, Work};
use crate::events::parse_event;
use crate::runtime::batch::Output;
use weir_testkit::kafka::holds;

mod history;

const T: Millis = 1_766_620_800_000;
const ROUTE: &str = "\n[[alarms.route]]\ngroup = 'fire'";

/// One shard in virtual time, with the receivers a, b and c.
struct Rig {
    now: Millis,
    alarms: Alarms,
    state: BTreeMap<String, Vec<u8>>,
    rows: BTreeMap<String, Value>,
    hashes: BTreeMap<String, BTreeMap<String, String>>,
    jobs: Vec<Job>,
    outcomes: Vec<Value>,
}

fn settings(group: &str) -> crate::domain::settings::Settings {
    let receivers = ["a", "b", "c"].map(|name| {
        format!("[[alarms.receiver]]\nname = '{name}'\ntopic = '{name}'\nconcurrency = 20\n")
    });
    Config::parse(&format!("{}[[alarms.group]]\nname = 'fire'\n{group}", receivers.concat()), &[])
        .unwrap()
        .settings
}

fn alarm(id: impl ToString) -> Value {
    json!({"messageId": id.to_string(), "signalCode": "FA", "senderId": "panel-7", "criteriaIndex": 3, "ttlMs": 10_000})
}

fn with(mut alarm: Value, key: &str, value: impl Into<Value>) -> Value {
    alarm[key] = value.into();
    alarm
}

/// The receivers in `up` take each alarm, those in `hanging` time out, and the others refuse.
fn world(up: &'static str, hanging: &'static str) -> impl Fn(&str) -> Option<bool> {
    move |receiver| (!hanging.contains(receiver)).then(|| up.contains(receiver))
}

impl Rig {
    /// `group` follows the name of the group `fire`.
    fn new(group: &str) -> Self {
        let (state, rows, hashes, jobs, outcomes) = Default::default();
        let mut rig = Self {
            now: T,
            alarms: Alarms::new(1, 2, &settings(group).alarms),
            state,
            rows,
            hashes,
            jobs,
            outcomes,
        };
        rig.crash();
        rig
    }

    fn crash(&mut self) {
        self.alarms = Alarms::new(1, 2, &self.alarms.stock.settings);
        self.state.iter().for_each(|(key, value)| self.alarms.restore(key, value).unwrap());
        self.alarms.start(self.now);
        self.alarms.follow_queue(true, self.now);
    }

    fn send(&mut self, alarms: impl IntoIterator<Item = Value>) {
        self.apply(
            alarms
                .into_iter()
                .map(|alarm| Event::Alarm(Box::new(parse_event(&alarm.to_string()).unwrap())))
                .collect(),
        );
    }

    fn apply(&mut self, events: Vec<Event>) {
        let mut effects = Batch::default();
        events.into_iter().for_each(|event| {
            self.alarms.apply(Entry::observed(self.now, event), self.now, &mut effects)
        });
        self.alarms.settle(self.now, &mut effects);
        self.outcomes.extend(effects.outputs.iter().filter_map(|output| {
            if let Output::Outcome(one) = output { Some(json!(one)) } else { None }
        }));
        for (key, value) in effects.stored {
            self.state.remove(&key);
            self.state.extend(value.map(|value| (key, value)));
        }
        for Row { name, content } in effects.rows {
            self.rows.remove(&name);
            self.rows
                .extend(content.map(|(_, json)| (name, serde_json::from_slice(&json).unwrap())));
        }
        for work in effects.work {
            let Work::Alarm(message) = work else { panic!() };
            let hash: BTreeMap<_, _> = message
                .fields
                .into_iter()
                .map(|(name, value)| (name, String::from_utf8(value).unwrap()))
                .collect();
            self.jobs.extend(message.queued.iter().map(|attempt| {
                serde_json::from_str::<Job>(&hash[&AlarmHash::field(*attempt)]).unwrap()
            }));
            self.hashes.insert(message.id, hash);
        }
    }

    /// Lets time pass in steps of 50 ms. Gives the receiver of each call that has ended.
    fn serve(&mut self, time: Millis, takes: impl Fn(&str) -> Option<bool>) -> String {
        let mut called = String::new();
        for _ in 0..time / 50 {
            self.now += 50;
            let mut reports = Vec::new();
            self.jobs.retain(|job| {
                let Call::Alarm { receiver, .. } = &job.call else { panic!() };
                let answer = match takes(receiver) {
                    Some(true) => CallResult::success(),
                    Some(false) => CallResult { status: Some(503), ..CallResult::failure("busy") },
                    None if self.now >= job.deadline - crate::domain::delivery::QUEUE_WAIT => {
                        CallResult::failure("no answer")
                    }
                    None => return true,
                };
                called += receiver;
                reports.push(Event::Report(Report {
                    subject: job.subject.clone(),
                    attempt: job.attempt,
                    answer,
                }));
                false
            });
            self.apply([reports, vec![Event::Watermark]].concat());
        }
        called
    }

    #[track_caller]
    fn expect(&mut self, pattern: Value) {
        let outcomes = Value::Array(std::mem::take(&mut self.outcomes));
        assert!(holds(&outcomes, &pattern), "{outcomes:#}");
    }
}

#[test]
fn it_fails_over_in_order_and_leaves_nothing_behind() {
    let mut rig = Rig::new(&format!("receivers = ['a', 'b', 'c']{ROUTE}"));
    rig.send([alarm(1)]);
    let hash = json!(rig.hashes.values().next());
    let wanted = json!({"id": "1", "signalCode": "FA", "criteriaIndex": "3", "senderId": "panel-7", "destinationGroup": "fire",
        "state": "processing", "phase": "first", "destination": "a", "currentQueue": "alarms", "ttlMs": "10000"});
    assert!(holds(&hash, &wanted), "{hash:#}");
    assert_eq!(rig.serve(1_000, world("bc", "")), "ab");
    rig.expect(json!([{"kind": "alarm", "id": "1", "outcome": "dispatched", "final": true, "receiver": "b", "attempts": 2}]));
    let row = rig.rows.values().next().unwrap();
    assert!(
        holds(
            row,
            &json!({"state": "dispatched", "receivedAt": T, "processingAt": T, "dispatchedAt": T + 100})
        ),
        "{row:#}"
    );
    rig.serve(9_000, world("", ""));
    assert_eq!((rig.rows.len(), rig.state.len()), (0, 1));
    rig.now += 600_000;
    rig.serve(50, world("", ""));
    // Its record stays for the list of recent alarms, until later ones take its place.
    let first = rig.state.keys().next().unwrap().clone();
    rig.send((2..2 + MAX_RECENT).map(alarm));
    rig.serve(1_000, world("a", ""));
    assert_eq!((rig.state.len(), rig.state.contains_key(&first)), (MAX_RECENT, false));
}

#[test]
fn sending_to_all_repeats_only_at_the_receiver_that_failed() {
    let mut rig = Rig::new(&format!("receivers = ['a', 'b']\nmode = 'all'{ROUTE}"));
    rig.send([alarm(1)]);
    assert_eq!(rig.serve(500, world("a", "")), "abb");
    rig.expect(json!([]));
    rig.crash();
    assert_eq!(rig.serve(2_000, world("ab", "")), "b");
    rig.expect(json!([{"outcome": "dispatched", "receiver": "b"}]));
}

#[test]
fn a_resend_is_one_alarm_also_past_its_ttl_and_other_content_is_another() {
    let mut rig = Rig::new(&format!("receivers = ['a']{ROUTE}"));
    let others = [
        with(alarm(1), "senderId", "panel-8"),
        with(alarm(1), "signalCode", "BA"),
        with(alarm(1), "criteriaIndex", 4),
    ];
    rig.send(
        [alarm(1), with(alarm(1), "messageId", 1), with(alarm(1), "ttlMs", 9_000)]
            .into_iter()
            .chain(others),
    );
    assert_eq!(rig.serve(20_000, world("a", "")), "aaaa");
    rig.crash();
    rig.send([alarm(1)]);
    assert_eq!(rig.serve(1_000, world("a", "")), "");
}

#[test]
fn a_resend_that_waited_while_weir_was_down_is_still_known_as_one() {
    let mut rig = Rig::new(&format!("receivers = ['a']{ROUTE}"));
    rig.send([alarm(1)]);
    assert_eq!(rig.serve(100, world("a", "")), "a");
    rig.now += 3_600_000;
    rig.crash();
    // The shard is back before the prompt lane is.
    rig.apply(Vec::new());
    let resend = Event::Alarm(Box::new(parse_event(&alarm(1).to_string()).unwrap()));
    let mut effects = Batch::default();
    rig.alarms.apply(Entry::observed(T + 5_000, resend), rig.now, &mut effects);
    assert_eq!(effects.outputs, []);
    assert_eq!(rig.serve(100, world("a", "")), "");
    assert_eq!(rig.alarms.stock.find(rig.hashes.keys().next().unwrap()), None);
}

#[test]
fn an_alarms_id_is_fit_for_a_header_and_never_changes() {
    let id = |text: &str| alarm_id(&parse_event(&alarm(text).to_string()).unwrap());
    assert_eq!(id("a-1"), "a-1-9c54da1a3194");
    assert!(id("ž.1").starts_with("__1-") && id("ž.1") != id("ž/1"));
}

#[test]
fn the_first_route_that_matches_counts_and_the_alarm_may_name_its_group() {
    let settings = settings(
        "receivers = ['a']\nttl = '5s'\n[[alarms.group]]\nname = 'guard'\nreceivers = ['b']\n\
         [[alarms.route]]\nsignal_code = ['fa', 'FB']\nsender = 'panel-*'\ncriteria = 3\ngroup = 'fire'\npriority = 'URGENT'\n\
         [[alarms.route]]\nsignal_code = 'FA'\ngroup = 'guard'\nttl = '1m'",
    );
    let route = |alarm: Value| {
        json!(
            settings
                .alarms
                .route(&parse_event(&with(alarm, "ttlMs", Value::Null).to_string()).unwrap())
        )
    };
    assert_eq!(route(alarm(1)), json!(["fire", "urgent", "5s"]));
    assert_eq!(
        route(with(alarm(1), "criteriaIndex", Value::Null)),
        json!(["guard", "normal", "1m"])
    );
    assert_eq!(
        route(with(alarm(1), "destinationGroup", "guard")),
        json!(["guard", "urgent", "30s"])
    );
    assert_eq!(route(with(alarm(1), "destinationGroup", "fier"))[0], "fire");
    assert_eq!(route(with(alarm(1), "signalCode", "BA")), json!([null, "normal", "30s"]));
}

#[test]
fn one_with_no_route_escalates_at_once_and_is_delivered_when_a_route_comes() {
    let mut rig = Rig::new("receivers = ['a']");
    rig.send([alarm(1)]);
    rig.expect(json!([{"outcome": "escalated", "final": false, "reason": "no route matches it"}]));
    rig.apply(vec![Event::Configure(Box::new(settings(&format!("receivers = ['a']{ROUTE}"))))]);
    assert_eq!(rig.serve(100, world("a", "")), "a");

    let mut rig = Rig::new("receivers = ['a']\n[alarms]\nescalate_to = ['c']");
    rig.send([alarm(1)]);
    rig.serve(100, world("ac", ""));
    rig.expect(json!([{"outcome": "escalated"}, {"outcome": "dispatched", "receiver": "c"}]));
}

#[test]
fn after_its_rounds_it_escalates_on_time_even_without_redis_and_is_still_delivered() {
    let mut rig = Rig::new(&format!("receivers = ['a']\nrounds = 2\nescalate_to = ['c']{ROUTE}"));
    rig.send([alarm(1)]);
    assert!(!rig.serve(15_000, world("c", "")).contains('c'));
    assert_eq!(rig.hashes.values().next().unwrap()["phase"], "retry");
    rig.alarms.follow_queue(false, rig.now);
    rig.jobs.clear();
    assert_eq!(rig.serve(10_000, world("c", "")), "");
    rig.expect(json!([{"outcome": "escalated", "at": T + 20_000, "status": 503}]));
    rig.alarms.follow_queue(true, rig.now);
    rig.serve(200, world("c", ""));
    rig.expect(json!([{"outcome": "dispatched", "receiver": "c"}]));
}

#[test]
fn one_that_expired_while_weir_was_down_is_escalated_and_delivered_at_the_cost_of_no_attempt() {
    let mut rig = Rig::new(&format!("receivers = ['a']{ROUTE}"));
    rig.send([alarm(1)]);
    rig.jobs.clear();
    rig.now += 3_600_000;
    rig.crash();
    assert_eq!(rig.serve(200, world("a", "")), "a");
    rig.expect(json!([{"outcome": "escalated"}, {"outcome": "dispatched", "attempts": 1}]));
}

#[test]
fn a_hanging_receiver_delays_only_the_first_seconds_alarms_and_is_used_again_on_its_return() {
    let mut rig = Rig::new(&format!("receivers = ['a', 'b']{ROUTE}"));
    for id in 0..300 {
        rig.send([alarm(id)]);
        rig.serve(100, world("b", "a"));
    }
    let slow = rig
        .outcomes
        .iter()
        .filter(|one| one["at"].as_i64().unwrap() - one["receivedAt"].as_i64().unwrap() > 50);
    assert_eq!((rig.outcomes.len(), slow.count()), (300, 11));
    for id in 300..400 {
        rig.send([alarm(id)]);
        rig.serve(100, world("ab", ""));
    }
    rig.send([alarm(400)]);
    assert_eq!(rig.serve(100, world("ab", "")), "a");
}

#[test]
fn an_urgent_alarm_passes_a_backlog_which_does_not_spill_to_the_next_receiver() {
    let mut rig = Rig::new(&format!(
        "receivers = ['a', 'b']\n[[alarms.route]]\nsignal_code = 'PA'\ngroup = 'fire'\npriority = 'urgent'{ROUTE}"
    ));
    rig.send((0..1_000).map(alarm));
    rig.send([with(alarm("panic"), "signalCode", "PA")]);
    assert_eq!(rig.serve(5_000, world("ab", "")), "a".repeat(1_001));
    assert_eq!(rig.outcomes.iter().position(|outcome| outcome["id"] == "panic"), Some(20));
}

#[test]
fn what_nobody_takes_is_abandoned_in_the_end_or_to_make_room() {
    let mut rig = Rig::new(&format!(
        "receivers = ['a']{ROUTE}\n[alarms]\nmax_alarms = 2\ngive_up_after = '30s'"
    ));
    rig.send((1..=3).map(alarm));
    rig.expect(json!([{"id": "1", "outcome": "escalated"}, {"id": "1", "outcome": "abandoned", "final": true}]));
    rig.serve(40_000, world("", ""));
    rig.expect(json!([{"outcome": "escalated"}, {"outcome": "escalated"}, {"outcome": "abandoned", "at": T + 40_000}, {"outcome": "abandoned"}]));
}

#[test]
fn an_id_is_free_again_after_its_time_whatever_else_is_remembered_and_at_once_if_abandoned() {
    let mut rig = Rig::new(&format!("receivers = ['a']{ROUTE}\n[alarms]\ngive_up_after = '5s'"));
    rig.send([with(alarm("long"), "ttlMs", 86_400_000), alarm(1)]);
    assert_eq!(rig.serve(100, world("a", "")), "aa");
    rig.now += 3_600_000;
    rig.crash();
    rig.send([with(alarm("long"), "ttlMs", 86_400_000), alarm(1)]);
    assert_eq!(rig.serve(100, world("a", "")), "a");

    rig.send([alarm(2)]);
    rig.serve(16_000, world("", ""));
    assert_eq!(rig.outcomes.drain(..).next_back().unwrap()["outcome"], "abandoned");
    rig.send([alarm(2)]);
    rig.crash();
    rig.serve(5_000, world("a", ""));
    rig.expect(json!([{"id": "2", "outcome": "dispatched"}]));
}

#[test]
fn no_urgent_alarm_makes_room_for_a_normal_one() {
    let mut rig = Rig::new(&format!(
        "receivers = ['a']\n[[alarms.route]]\nsignal_code = 'PA'\ngroup = 'fire'\npriority = 'urgent'{ROUTE}\n[alarms]\nmax_alarms = 1"
    ));
    rig.send([with(alarm(1), "signalCode", "PA"), alarm(2)]);
    rig.expect(json!([{"id": "2"}, {"id": "2", "outcome": "abandoned"}]));
}

#[test]
fn a_receiver_whose_hanging_calls_take_up_its_room_is_passed_over_also_after_a_takeover() {
    let mut rig = Rig::new(&format!("receivers = ['a', 'b']{ROUTE}"));
    rig.send((0..19).map(alarm));
    rig.jobs.clear();
    for id in 19..60 {
        rig.send([alarm(id)]);
        assert_eq!(rig.serve(50, world("ab", "")), "a");
    }
    rig.send([alarm(60)]);
    rig.jobs.clear();
    rig.send([alarm(61)]);
    assert_eq!(rig.serve(50, world("ab", "")), "b");
    rig.crash();
    rig.send([alarm(62)]);
    assert_eq!(rig.serve(1_500, world("b", "a")), "b");
}

#[test]
fn alarms_that_a_receiver_always_refuses_hold_up_no_others() {
    let mut rig = Rig::new(&format!("receivers = ['a']{ROUTE}"));
    rig.send((0..20).map(alarm));
    rig.serve(20_000, world("", ""));
    for (id, patience) in [("fresh", 2_500), ("next", 50)] {
        rig.outcomes.clear();
        rig.send([alarm(id)]);
        for step in 0..200 {
            let is_good =
                |job: &Job| matches!(&job.subject, Subject::Alarm(own) if own.starts_with(id));
            let good: Vec<_> = rig.jobs.extract_if(.., |job| is_good(job)).collect();
            rig.serve(50, world("", ""));
            let report = |job: Job| Report {
                subject: job.subject,
                attempt: job.attempt,
                answer: CallResult::success(),
            };
            rig.apply(good.into_iter().map(report).map(Event::Report).collect());
            assert!(step * 50 < patience || rig.outcomes.len() == 1, "{id} waits");
        }
    }
}

#[test]
fn an_escalation_reaches_somebody_who_did_not_have_the_alarm() {
    let mut rig = Rig::new(&format!(
        "receivers = ['a', 'b']\nmode = 'all'{ROUTE}\n[alarms]\nescalate_to = ['a', 'c']"
    ));
    rig.send([alarm(1)]);
    rig.serve(11_000, world("ac", ""));
    rig.expect(json!([{"outcome": "escalated"}, {"outcome": "dispatched", "receiver": "c"}]));
}

#[test]
fn one_whose_group_is_removed_escalates_at_once() {
    let mut rig = Rig::new(&format!("receivers = ['a']{ROUTE}"));
    rig.send([alarm(1)]);
    let mut without = settings("receivers = ['a']");
    without.alarms.group.clear();
    rig.apply(vec![Event::Configure(Box::new(without))]);
    rig.expect(json!([{"outcome": "escalated", "at": T}]));
}

#[test]
fn the_route_to_another_group_makes_no_alarm_less_pressing() {
    let settings = settings(
        "receivers = ['a']\npriority = 'urgent'\nttl = '5s'\n[[alarms.group]]\nname = 'misc'\nreceivers = ['b']\n\
         [[alarms.route]]\ngroup = 'misc'\npriority = 'normal'\nttl = '1h'",
    );
    let named = with(with(alarm(1), "ttlMs", Value::Null), "destinationGroup", "fire");
    let route = settings.alarms.route(&parse_event(&named.to_string()).unwrap());
    assert_eq!(json!(route), json!(["fire", "urgent", "5s"]));
}

#[test]
fn a_report_that_waited_in_the_journal_counts_from_when_it_was_made() {
    let mut rig = Rig::new(&format!("receivers = ['a']{ROUTE}"));
    rig.send([alarm(1)]);
    let Job { subject, attempt, .. } = rig.jobs.remove(0);
    let report = Event::Report(Report { subject, attempt, answer: CallResult::success() });
    rig.alarms.apply(Entry::observed(T + 30, report), T + 3_600_000, &mut Batch::default());
    assert_eq!(rig.alarms.health.values().next().unwrap().latency_ms, Some(30.0));
}
